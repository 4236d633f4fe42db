"""A picture with labels over it, as `macros.html` draws it in SVG, and the pixels that a page must hold for it."""

import base64
import collections
import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from transforms_lib.dataset.manifest import LedgerLine
from transforms_lib.images.geometry import Size
from transforms_lib.images.patches import Patch
from transforms_lib.images.poses import Pose
from transforms_lib.images.tiles import Window
from transforms_lib.reports.page import colour_of

_SMALL_SHARE = 1 / 8  # of a picture's longer side, under which an object needs more pixels than its thumbnail has
_TINY_SHARE = 1 / 20  # and under which it can't be made out before the picture is enlarged
_LEAST_MARGIN = 20  # pixels round an object
_CROP_SIDE, _CLOSE_UPS = 512, 4


class Box(NamedTuple):
    corners: Sequence[float]  # x1, y1, x2, y2 in the picture's full size
    label: str
    kind: str  # its classes, for the page's style
    key: str  # its entry in the picture's key
    colour: str = ""  # where its kind has none
    attributes: Mapping[str, object] = {}  # for the page's script
    path: str = ""  # of SVG: an outline or a pose
    transform: str = ""  # from the path's pixels to the picture's

    @property
    def side(self) -> float:
        return max(self.corners[2] - self.corners[0], self.corners[3] - self.corners[1])

    @property
    def rect(self) -> str:
        """Its SVG, which a template takes several times as long over. A side of 0 would not be drawn at all."""
        x1, y1, x2, y2 = self.corners
        numbers = min(x1, x2), min(y1, y2), max(abs(x2 - x1), 0.01), max(abs(y2 - y1), 0.01)
        return '<rect x="{:.2f}" y="{:.2f}" width="{:.2f}" height="{:.2f}"/>'.format(*numbers)

    def touches(self, window: Window) -> bool:
        x1, y1, x2, y2 = self.corners
        return x1 <= window.right and y1 <= window.bottom and x2 >= window.left and y2 >= window.top


class Crop(NamedTuple):
    window: Window
    uri: str


Cropper = Callable[[Window, int], Crop]  # a part of an image, reduced to fit a side


class Picture(NamedTuple):
    window: Window  # the part of the image that it shows
    crops: Sequence[Crop]  # its pixels, with the sharper ones last
    boxes: Sequence[Box]
    poses: Sequence[Pose] = ()
    close_ups: Sequence[tuple[Crop, Box]] = ()
    full: str = ""  # the address of all its pixels, for the enlarged view

    @property
    def stacked(self) -> list[Box]:
        """The small over the large, so that each can be pointed at."""
        return sorted(self.boxes, key=lambda box: ("region" not in box.kind, -box.side))

    @property
    def key(self) -> list[tuple[Box, int]]:
        """A box for each entry, and how many there are."""
        counts = collections.Counter(box.key for box in self.boxes if box.key)
        examples = {box.key: box for box in self.boxes}
        return [(examples[entry], count) for entry, count in counts.items()]


class Figure(NamedTuple):
    """A picture and what is said beneath it."""

    id: str
    picture: Picture
    about: str = ""
    classes: Sequence[tuple[str, str]] = ()  # the name and colour of each class of the whole image
    words: Sequence[str] = ()
    captions: Sequence[str] = ()
    notes: Sequence[LedgerLine] = ()
    attributes: Mapping[str, object] = {}


def whole(size: Size) -> Window:
    return Window(0, 0, *size)


def path_of(lines: Iterable[np.ndarray]) -> str:
    """For `Box.path`, from the points (N, 2) of each line."""
    return "".join(_steps(line) if line.dtype.kind == "i" else _points(line) for line in lines)


def _points(line: np.ndarray) -> str:
    return "M" + " ".join(f"{value:.1f}".removesuffix(".0") for value in line.ravel().tolist())


def _steps(line: np.ndarray) -> str:
    """A mask's outline has a step at nearly every pixel, which is shortest as a move across or down."""
    moves = (f"h{x}" * bool(x) + f"v{y}" * bool(y) for x, y in np.diff(line, axis=0).tolist())
    return "M{} {}{}".format(*line[0].tolist(), "".join(moves))


def regions(mask: np.ndarray, name_of: Callable[[int], str | None], size: Size, kind: str = "") -> Iterator[Box]:
    """The outline of each value of a class mask that has a name, in a picture of this size."""
    scale = f"scale({size[0] / mask.shape[1]:g} {size[1] / mask.shape[0]:g})" * (mask.shape[::-1] != size)
    starts = np.append(True, mask.ravel()[1:] != mask.ravel()[:-1])  # far fewer to sort than the pixels
    for value in np.unique(mask.ravel()[starts]).tolist():
        if name := name_of(value):
            own = mask == value
            (top, bottom), (left, right) = (np.flatnonzero(own.any(axis))[[0, -1]].tolist() for axis in (1, 0))
            path = path_of(Patch(left, top, own[top : bottom + 1, left : right + 1].T).outlines())
            yield Box(whole(size), name, f"region {kind}", name, colour_of(value), {"data-label": value}, path, scale)


def around(corners: Sequence[float], within: Window, least_margin: float = _LEAST_MARGIN) -> Window:
    """An object with enough of its surroundings to tell what it is."""
    x1, y1, x2, y2 = corners
    side = max(x2 - x1, y2 - y1)
    side += 2 * max(side / 2, least_margin)
    width, height = (min(math.ceil(side), most) for most in within.size)
    left = min(max(round((x1 + x2 - width) / 2), within.left), within.right - width)
    top = min(max(round((y1 + y2 - height) / 2), within.top), within.bottom - height)
    return Window(left, top, left + width, top + height)


def close_ups(boxes: Sequence[Box], window: Window, crop: Cropper) -> list[tuple[Crop, Box]]:
    """Of the first few boxes that are too small to be made out."""
    tiny = [box for box in boxes if 0 < box.side < _TINY_SHARE * max(window.size) and box.touches(window)]
    return [(crop(around(box.corners, window), _CROP_SIDE), box) for box in in_turns(tiny)[:_CLOSE_UPS]]


def in_turns(boxes: Sequence[Box]) -> list[Box]:
    """The first of each entry of the key, then the second of each, and so on."""
    seen, turns = collections.Counter[str](), []
    for box in boxes:
        seen[box.key] += 1
        turns.append(seen[box.key])
    return [boxes[place] for place in np.argsort(turns, kind="stable")]


def embedding(image: Image.Image, size: Size) -> Cropper:
    """Crops as data URIs, of an image that stands for one of this size."""
    scale = np.tile(np.divide(image.size, size), 2)

    def crop(window: Window, side: int) -> Crop:
        part = image if window == whole(size) else image.crop(tuple(np.multiply(window, scale).tolist()))
        return Crop(window, "data:image/jpeg;base64," + base64.b64encode(as_jpeg(part, side)).decode())

    return crop


def as_jpeg(image: Image.Image, side: int) -> bytes:
    """Reduced to fit `side`."""
    scale, encoded = min(1, side / max(*image.size, 1)), io.BytesIO()
    width, height = (max(1, round(length * scale)) for length in image.size)
    small = image.resize((width, height), reducing_gap=2) if min(image.size) else Image.new("RGB", (1, 1))
    small.convert("RGB").save(encoded, "jpeg", quality=75 if max(small.size) > 256 else 88, optimize=True)
    return encoded.getvalue()


def sharp_crops(boxes: Sequence[Box], size: Size, side: int, crop: Cropper, pixels: int) -> list[Crop]:
    """A thumbnail that fits `side`, and over it up to this many pixels at full size, where the small objects are."""
    frame = whole(size)
    if max(size) <= 1.25 * side:
        return [crop(frame, max(size))]
    windows: list[Window] = []
    left = pixels
    for box in in_turns([box for box in boxes if box.side < _SMALL_SHARE * max(size) and box.touches(frame)]):
        if not any(_holds(window, box.corners) for window in windows):
            window = around(box.corners, frame)
            if (left := left - min(max(window.size), _CROP_SIDE) ** 2) < 0:
                break
            windows.append(window)
    if 2 * (pixels - left) > math.prod(size) <= pixels:  # they would cost as much as the whole image
        return [crop(frame, max(size))]
    return [crop(frame, side), *(crop(window, _CROP_SIDE) for window in sorted(windows, key=lambda at: -at.size[0]))]


def _holds(window: Window, corners: Sequence[float]) -> bool:
    x1, y1, x2, y2 = corners
    return window.left <= x1 and window.top <= y1 and x2 <= window.right and y2 <= window.bottom
