"""What the layouts of labelling tools share: one folder of images, colours for the classes, and turned rectangles."""

import colorsys
import math
import re
from typing import NamedTuple

import numpy as np

from transforms_lib.dataset.manifest import Manifest
from transforms_lib.dataset.record import Record
from transforms_lib.export.target import Target
from transforms_lib.records import StoredObject

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_SQUARE = 0.01  # pixels, by which the corners of a rectangle may be off
_GOLDEN = (math.sqrt(5) - 1) / 2  # as a step round the hues, it keeps any number of them apart


class Rectangle(NamedTuple):
    """Turned clockwise about its first corner."""

    x: float
    y: float
    width: float
    height: float
    degrees: float = 0

    @classmethod
    def of(cls, item: StoredObject) -> "Rectangle | None":
        """None for an oriented box whose corners are not square."""
        if not item.corners:
            x1, y1, x2, y2 = item.box
            return cls(x1, y1, x2 - x1, y2 - y1)
        first, second, third, fourth = np.reshape(item.corners, (4, 2)) @ (1, 1j)
        if abs(first + third - second - fourth) > _SQUARE or abs(abs(third - first) - abs(fourth - second)) > _SQUARE:
            return None
        if ((fourth - first) * np.conj(second - first)).imag < 0:  # they go round anticlockwise
            first, second, fourth = second, first, third
        degrees = round(float(np.angle(second - first, deg=True)), 6) % 360
        return cls(first.real, first.imag, abs(second - first), abs(fourth - first), degrees)

    @property
    def centre(self) -> tuple[float, float]:
        middle = complex(self.x, self.y) + complex(self.width, self.height) / 2 * np.exp(
            1j * math.radians(self.degrees)
        )
        return middle.real, middle.imag


def in_xml(name: str) -> str:
    return NOT_IN_XML.sub("_", name)


def color_of(number: int) -> str:
    return "#" + bytes(round(255 * part) for part in colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.7, 0.9)).hex()


class LabellingTool(Target):
    comes_back = True

    def image_folder(self, split: str) -> str:
        return "images"

    @property
    def class_names(self) -> list[str]:
        return list(dict.fromkeys(in_xml(item.name) for item in self.manifest.classes))

    def classes_of(self, record: Record) -> list[str]:
        """Those of the whole image."""
        return list(map(in_xml, record.annotation.classes))


def point_names(manifest: Manifest, label: int) -> list[str]:
    """Numbers stand in where the dataset does not name its keypoints."""
    count, named = manifest.contents.keypoints, manifest.keypoint_names
    return list(map(in_xml, named.get(label, ()))) if named else [str(at) for at in range(1, count + 1)]
