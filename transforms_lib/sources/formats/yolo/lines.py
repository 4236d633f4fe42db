"""One YOLO label file. A line is a class, and then a box, a box with keypoints, or a polygon."""

import math
import re

from transforms_lib.records import Note, Object, Sample
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.formats.yolo.config import Config
from transforms_lib.sources.parsers.shapes import drop_object, outlined

MAX_CLASS = 99_999
_FURTHEST = 2  # times the image's side; a larger coordinate is in pixels
_SHOWN = 60
_SEPARATOR = re.compile(r'[\s;"]+')


def read_lines(label: Part, sample: Sample, config: Config, keeps_fields: bool) -> None:
    sample.normalized = True
    lines = label.text().splitlines()
    if boxes := _plain_boxes(lines, config.names):
        sample.objects = boxes
        return
    for number, line in enumerate(lines, start=1):
        try:
            item = _object(_numbers(line), config)
        except ValueError as error:
            drop_object(sample, "bad_line", f"{label.name}, line {number}: {line[:_SHOWN].strip()!r} {error}")
            continue
        if item is None:
            continue
        if item.name is None:
            detail = f"{label.name}, line {number}: class {item.label} is not among the {len(config.names):,} names"
            drop_object(sample, "unknown_category", detail)
            continue
        sample.objects.append(item)
        if item.fields and not keeps_fields:
            sample.notes.append(Note("repaired", "field_left_out", f"{label.name}, line {number} has a confidence"))
        if item.keypoints and (names := config.keypoint_names.get(item.label or 0)):
            sample.keypoint_names[item.name] = names


def _plain_boxes(lines: list[str], names: dict[int, str]) -> list[Object]:
    """Most files have nothing but sound boxes, which this reads in a third of the time. Empty for any other."""
    boxes = []
    try:
        for label, *values in map(str.split, lines):
            x, y, width, height = map(float, values)
            if not (0 <= x <= 1 and 0 <= y <= 1 and 0 <= width <= 1 and 0 <= height <= 1):
                return []
            box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            boxes.append(Object(names[int(label)], box, int(label)))
    except (ValueError, KeyError):
        return []
    return boxes


def _numbers(line: str) -> list[float]:
    try:
        return list(map(float, line.split()))
    except ValueError:
        values = list(filter(None, _SEPARATOR.split(line.partition("#")[0])))
    has_decimal_commas = len(values) > 1 and "." not in line and not values[0].endswith(",")
    values = [value.replace(",", ".") for value in values] if has_decimal_commas else ",".join(values).split(",")
    try:
        return list(map(float, filter(None, values)))
    except ValueError:
        raise ValueError("is not all numbers") from None


def _object(values: list[float], config: Config) -> Object | None:
    if not values:
        return None
    label, *rest = values
    if not (0 <= label <= MAX_CLASS and label.is_integer()):
        raise ValueError(f"does not start with a class from 0 to {MAX_CLASS:,}")
    if len(rest) < 4 or not math.isfinite(sum(rest)):
        raise ValueError("does not have four finite numbers after its class")
    name = config.names.get(int(label)) if config.names else str(int(label))
    each = _numbers_a_keypoint(rest[4:], config) if len(rest) > 4 else 0
    is_polygon = len(rest) > 5 and not each
    if max(map(abs, rest if is_polygon else rest[:4])) > _FURTHEST:
        raise ValueError("looks like pixels, and fractions of the image are expected")
    if is_polygon:
        item = outlined(name, [list(zip(rest[0::2], rest[1::2], strict=True))])
    else:
        x, y, width, height = rest[:4]
        item = Object(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    item.label = int(label)
    if each:
        item.keypoints = rest[4:] if each == 3 else _with_visibility(rest[4:])
    elif len(rest) == 5:
        item.fields = {"confidence": rest[4]}
    return item


def _numbers_a_keypoint(after_box: list[float], config: Config) -> int:
    """0 where the line has no keypoints. Without kpt_shape, their visibilities tell them from a polygon."""
    if config.keypoint_shape:
        count, each = config.keypoint_shape
        if len(after_box) != count * each:
            raise ValueError(f"has {len(after_box)} numbers after its box, and kpt_shape asks for {count * each}")
        return each
    visibilities, is_odd = after_box[2::3], len(after_box) % 2
    could_be = len(after_box) % 3 == 0 and set(visibilities) <= {0, 1, 2}
    if could_be and (is_odd or 2 in visibilities or len(visibilities) >= 4 or not any(after_box)):
        return 3
    if is_odd and len(after_box) > 1:
        raise ValueError("is neither a box, a box with keypoints, nor a polygon")
    return 0


def _with_visibility(flat: list[float]) -> list[float]:
    """One that is not labelled is written as negative, or as 0, 0."""
    points = zip(flat[0::2], flat[1::2], strict=True)
    return [value for x, y in points for value in ((x, y, 2.0) if min(x, y) >= 0 and (x or y) else (0.0, 0.0, 0.0))]
