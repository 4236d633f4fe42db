"""The text of a Darknet cfg, and what it says besides its heads. This module needs no torch."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.errors import InputError

_BETA = 0.6


class Section(NamedTuple):
    name: str
    line: int
    values: dict[str, str]

    def numbers(self, key: str, default: str | None = None) -> list[float]:
        """Between commas or spaces: the published cfg of YOLOv4-P7 lacks some of its commas."""
        text = self.values.get(key, default)
        if text is None:
            raise ValueError(f"`{key}` is missing")
        try:
            return [float(part) for part in re.split(r"[,\s]+", text.rstrip(", \t"))]
        except ValueError:
            raise ValueError(f"expected numbers for `{key}`, but got {text!r}") from None

    def integer(self, key: str, default: str | None = None) -> int:
        return int(self.numbers(key, default)[0])


class Cfg:
    def __init__(self, path: storage.PathLike) -> None:
        self.path = storage.absolute(path)
        sections = _sections(storage.read_text(self.path))
        if not any(section.name == "yolo" for section in sections[1:]):
            raise InputError(
                f"{self.path} has no [yolo] section after [net]. Give the cfg of a YOLOv3 or YOLOv4 model."
            )
        net, *self.layers = sections
        with self.reading(net):
            self.input_size = net.integer("width"), net.integer("height")
            self.letterboxes = bool(net.integer("letter_box", "0"))
        last = [layer for layer in self.layers if layer.name == "yolo"][-1]  # whose NMS Darknet applies to all
        self.nms_kind = last.values.get("nms_kind")
        with self.reading(last):
            betas = {"diounms": last.numbers("beta_nms", str(_BETA))[0], "greedynms": _BETA}
        self.diou = betas.get(str(self.nms_kind))  # the exponent of the DIoU that Darknet's NMS then uses

    @contextlib.contextmanager
    def reading(self, section: Section) -> Iterator[None]:
        try:
            yield
        except (ValueError, ArithmeticError) as error:
            where = f"{self.path}, [{section.name}] at line {section.line}"
            raise InputError(f"{where}: {error}. Correct it there.") from None


def _sections(text: str) -> list[Section]:
    sections: list[Section] = []
    for number, line in enumerate(text.splitlines(), 1):
        line = line.partition("#")[0].partition(";")[0].strip()
        if line.startswith("["):
            sections.append(Section(line.strip("[] \t").lower(), number, {}))
        elif sections and "=" in line:
            key, _, value = line.partition("=")
            sections[-1].values.setdefault(key.strip().lower(), value.strip())  # Darknet too takes the first
    return sections
