"""The detection heads of a Darknet cfg."""

from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.detection.heads import YoloHead
from transforms_lib.errors import InputError


class DarknetConfig(NamedTuple):
    heads: list[YoloHead]  # in the cfg's order, each with the stride that its place in the network gives it
    input_size: tuple[int, int]  # width, height


class _Section(NamedTuple):
    name: str
    line: int
    values: dict[str, str]

    def numbers(self, key: str, default: str | None = None) -> list[float]:
        text = self.values.get(key, default)
        if text is None:
            raise ValueError(f"`{key}` is missing")
        try:
            return [float(part) for part in text.rstrip(",").split(",")]
        except ValueError:
            raise ValueError(f"expected numbers for `{key}`, but got {text!r}") from None

    def integer(self, key: str, default: str | None = None) -> int:
        return int(self.numbers(key, default)[0])


def read_darknet_cfg(path: storage.PathLike) -> DarknetConfig:
    """Read anchors, masks, classes, `ignore_thresh`, `scale_x_y` and `new_coords` of each `[yolo]` layer."""
    path = storage.absolute(path)
    sections = _sections(storage.read_text(path))
    if not any(section.name == "yolo" for section in sections[1:]):
        raise InputError(f"{path} has no [yolo] section after [net]. Give the cfg of a YOLOv3 or YOLOv4 model.")
    strides: list[float] = []
    heads = []
    section = sections[0]
    try:
        input_size = section.integer("width"), section.integer("height")
        for section in sections[1:]:
            strides.append(_stride(section, strides))
            if section.name == "yolo":
                heads.append(_head(section, round(strides[-1])))
    except (ValueError, ArithmeticError) as error:
        raise InputError(f"{path}, [{section.name}] at line {section.line}: {error}. Correct it there.") from None
    return DarknetConfig(heads, input_size)


def _sections(text: str) -> list[_Section]:
    sections: list[_Section] = []
    for number, line in enumerate(text.splitlines(), 1):
        line = "".join(line.partition("#")[0].partition(";")[0].split())
        if line.startswith("["):
            sections.append(_Section(line.strip("[]").lower(), number, {}))
        elif sections and "=" in line:
            key, _, value = line.partition("=")
            sections[-1].values.setdefault(key.lower(), value)  # Darknet too takes the first
    return sections


def _stride(section: _Section, earlier: list[float]) -> float:
    """How many input pixels one cell of this layer's output spans."""
    previous = earlier[-1] if earlier else 1
    if section.name in ("route", "scale_channels"):
        layer = section.integer("layers" if section.name == "route" else "from")
        if not -len(earlier) <= layer < len(earlier):
            raise ValueError(f"there is no layer {layer} before it")
        return previous if section.integer("scale_wh", "0") else earlier[layer]
    if section.name == "upsample" or section.integer("reverse", "0"):
        return previous / section.integer("stride", "2")
    return previous * section.integer("stride_x", section.values.get("stride", "1"))


def _head(section: _Section, stride: int) -> YoloHead:
    anchors = section.numbers("anchors")
    every_anchor = ",".join(map(str, range(len(anchors) // 2)))
    return YoloHead(
        anchors,
        [int(index) for index in section.numbers("mask", every_anchor)],
        section.integer("classes"),
        ignore_thresh=section.numbers("ignore_thresh", "0.5")[0],
        scale_x_y=section.numbers("scale_x_y", "1")[0],
        new_coords=bool(section.integer("new_coords", "0")),
        stride=stride,
    )
