"""The shapes, painted masks, lines and points of labelling tools, as objects with a box and a mask."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from transforms_lib.errors import some_of
from transforms_lib.records import Note, Object, Sample

Point = tuple[float, float]
Polygon = Sequence[Point]
Box = tuple[float, float, float, float]

_ELLIPSE_POINTS = 64  # a multiple of four, so that the outline reaches its box
UNNAMED = "object"  # the class of regions to which a source gives none

Keypoint = tuple[float, float, int]  # x, y and COCO's visibility


def bounds(points: Polygon) -> Box:
    """NaN where a coordinate is, or where there are no points."""
    xs, ys = [x for x, _ in points], [y for _, y in points]
    if not points or not math.isfinite(sum(xs) + sum(ys)):
        return (math.nan,) * 4
    return min(xs), min(ys), max(xs), max(ys)


def to_corners(numbers: Sequence[float], box_format: str | None) -> Box:
    x, y, third, fourth = numbers
    if box_format == "cxcywh":
        return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2
    return (x, y, third, fourth) if box_format == "xyxy" else (x, y, x + third, y + fourth)


def corners(box: Box) -> list[Point]:
    x1, y1, x2, y2 = box
    return [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]


def ellipse(centre: Point, radii: Point) -> list[Point]:
    angles = (math.tau * step / _ELLIPSE_POINTS for step in range(_ELLIPSE_POINTS))
    return [(centre[0] + radii[0] * math.cos(angle), centre[1] + radii[1] * math.sin(angle)) for angle in angles]


def turned(points: Polygon, degrees: float, pivot: Point) -> list[Point]:
    """Clockwise as the image is seen, since y points down."""
    turn, origin = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees))), complex(*pivot)
    moved = (origin + (complex(*point) - origin) * turn for point in points)
    return [(round(point.real, 9), round(point.imag, 9)) for point in moved]


def outlined(name: str | None, polygons: Sequence[Polygon]) -> Object:
    """One object of these polygons, with their area."""
    box = bounds([point for polygon in polygons for point in polygon])
    item = Object(name, box)
    if not math.isnan(box[0]):
        item.area = sum(map(_area, polygons))
        item.segmentation = msgspec.json.encode([[value for point in each for value in point] for each in polygons])
    return item


def _area(polygon: Polygon) -> float:
    following = [*polygon[1:], *polygon[:1]]
    return abs(sum(x1 * y2 - x2 * y1 for (x1, y1), (x2, y2) in zip(polygon, following, strict=True))) / 2


def oriented(name: str | None, points: Polygon) -> Object:
    """From the four corners of an oriented box."""
    return Object(name, bounds(points), area=_area(points), corners=[value for point in points for value in point])


def rotate_box(item: Object, degrees: float, pivot: Point | None = None) -> None:
    """Turn an object's box clockwise, by default about its centre."""
    if item.box is None or not math.isfinite(degrees) or degrees % 360 == 0:
        return
    x1, y1, x2, y2 = item.box
    box = oriented(item.name, turned(corners(item.box), degrees, pivot or ((x1 + x2) / 2, (y1 + y2) / 2)))
    item.box, item.area, item.corners, item.segmentation = box.box, box.area, box.corners, None


def drop_object(sample: Sample, reason: str, detail: str) -> None:
    """For a line, row or shape that gives no object. It counts as one that was read and dropped."""
    sample.notes = [*sample.notes, Note("dropped_object", reason, detail)]


def painted(name: str | None, patch: np.ndarray, size: tuple[int, int], corner: tuple[int, int] = (0, 0)) -> Object:
    """From the set pixels of a patch that lies at `corner` in an image of this width and height."""
    (width, height), (left, top) = size, corner
    patch = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    left, top = max(left, 0), max(top, 0)
    columns, rows = np.flatnonzero(patch.any(axis=0)), np.flatnonzero(patch.any(axis=1))
    if not len(rows):
        return Object(name, (0.0, 0.0, 0.0, 0.0))
    x1, y1, x2, y2 = int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1
    strip = np.zeros((x2 - x1, height), bool)  # COCO's runs go down the columns
    strip[:, top + y1 : top + y2] = patch[y1:y2, x1:x2].T
    edges = np.flatnonzero(np.diff(strip.ravel(), prepend=False, append=False)) + (left + x1) * height
    counts = np.trim_zeros(np.diff(edges, prepend=0, append=width * height), "b").tolist()
    return Object(
        name,
        (float(left + x1), float(top + y1), float(left + x2), float(top + y2)),
        area=float(strip.sum()),
        segmentation=msgspec.json.encode({"size": [height, width], "counts": counts}),
    )


def traced(name: str | None, points: Sequence[Point]) -> Object:
    """A line has a box, but nothing to fill."""
    return Object(name, bounds(points))


def posed(name: str | None, keypoints: Sequence[Keypoint]) -> Object:
    """Its box encloses the keypoints that are labelled."""
    box = bounds([(x, y) for x, y, visibility in keypoints if visibility])
    return Object(name, box, keypoints=flat_keypoints(keypoints))


def flat_keypoints(keypoints: Sequence[Keypoint]) -> list[float]:
    return [float(value) for point in keypoints for value in (point if point[2] else (0, 0, 0))]


def name_region(sample: Sample, item: Object, names: Sequence[str]) -> None:
    """Where a tool lets a region have several classes, it gets the first."""
    item.name = names[0] if names else None
    if len(names) > 1:
        detail = f"an object has the classes {some_of(map(repr, names))}, and is stored with the first"
        item.fields = {**(item.fields or {}), "classes": list(names)}
        sample.notes = [*sample.notes, Note("repaired", "several_classes", detail)]
