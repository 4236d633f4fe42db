"""The detection heads of a Darknet cfg."""

from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.detection.cfg import Cfg, Section
from transforms_lib.detection.yolo_layer import YoloHead


class DarknetConfig(NamedTuple):
    heads: list[YoloHead]  # in the cfg's order, each with the stride that its place in the network gives it
    input_size: tuple[int, int]  # width, height


def read_darknet_cfg(path: storage.PathLike) -> DarknetConfig:
    """Read anchors, masks, classes, `ignore_thresh`, `scale_x_y` and `new_coords` of each `[yolo]` layer."""
    cfg, heads = Cfg(path), []
    strides: list[float] = []
    for section in cfg.layers:
        with cfg.reading(section):
            strides.append(_stride(section, strides))
            if section.name == "yolo":
                heads.append(_head(section, round(strides[-1])))
    return DarknetConfig(heads, cfg.input_size)


def _stride(section: Section, earlier: list[float]) -> float:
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


def _head(section: Section, stride: int) -> YoloHead:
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
