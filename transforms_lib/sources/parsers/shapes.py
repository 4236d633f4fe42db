"""The shapes that labelling tools draw, as objects: the box that encloses each, and its outline for `--masks`."""

import math
from collections.abc import Sequence

import msgspec

from transforms_lib.records import Note, Object, Sample

Point = tuple[float, float]
Polygon = Sequence[Point]
Box = tuple[float, float, float, float]

_ELLIPSE_POINTS = 64  # a multiple of four, so that the outline reaches its box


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


def rotate_box(sample: Sample, item: Object, degrees: float, pivot: Point | None = None) -> None:
    """Give an object the box that encloses its own once that is turned clockwise, by default about its centre."""
    if item.box is None or not math.isfinite(degrees) or degrees % 360 == 0:
        return
    x1, y1, x2, y2 = item.box
    outline = outlined(item.name, [turned(corners(item.box), degrees, pivot or ((x1 + x2) / 2, (y1 + y2) / 2))])
    item.box, item.area, item.segmentation = outline.box, outline.area, outline.segmentation
    detail = f"{item.name!r} is turned by {degrees:g}°, and is stored as the box that encloses it"
    sample.notes = [*sample.notes, Note("repaired", "rotated_box", detail)]


def drop_object(sample: Sample, reason: str, detail: str) -> None:
    """For a line, row or shape that gives no object. It counts as one that was read and dropped."""
    sample.notes = [*sample.notes, Note("dropped_object", reason, detail)]
