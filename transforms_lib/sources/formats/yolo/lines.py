"""One YOLO label file. A line is a class, and then a box, a box with keypoints, an oriented box or a polygon."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator

from transforms_lib.errors import InputError
from transforms_lib.records import Note, Object, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.files.listing import PEEK_BYTES, Part
from transforms_lib.sources.formats.yolo.config import Config
from transforms_lib.sources.parsers.shapes import drop_object, oriented, outlined, to_corners
from transforms_lib.storage.prefetch import map_ahead

MAX_CLASS = 99_999
_FURTHEST = 2  # times the image's side; a larger coordinate is in pixels
_SHOWN = 60
_LINES_A_FILE, _ENOUGH_POINTS = 20, 3
_SEPARATOR = re.compile(r'[\s;"]+')


def read_lines(label: Part, sample: Sample, config: Config, settings: Settings) -> None:
    sample.normalized = not config.pixel_format
    lines = label.text().splitlines()
    if sample.normalized and (boxes := _plain_boxes(lines, config.names)):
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
        if item.fields and not settings.fields and settings.conf is None:
            sample.notes.append(Note("repaired", "field_left_out", f"{label.name}, line {number} has a confidence"))
        if item.keypoints and (names := config.keypoint_names.get(item.label or 0)):
            sample.keypoint_names[item.name] = names


def with_meaning_of_lines(config: Config, labels: list[Part], settings: Settings) -> Config:
    """What the numbers of all the files mean, from a fair sample of them."""
    lines = [(label.name, values[1:]) for label, own in zip(labels, _each_read(labels), strict=True) for values in own]
    if 2 * len(large := [name for name, rest in lines if max(rest[:4]) > _FURTHEST]) > len(lines):
        if not settings.box_format:
            raise InputError(
                f"The numbers in {large[0]} and other label files look like pixels, and YOLO has fractions of the "
                "image. To read them as pixels, say what a box's four numbers are with --box-format cxcywh|xywh|xyxy."
            )
        config = dataclasses.replace(config, pixel_format=settings.box_format)
    if config.keypoint_shape or not (long := [rest for _, rest in lines if len(rest) > 5]):
        return config
    if 2 * sum(map(_has_visibilities, long)) > len(long):
        return dataclasses.replace(config, long_lines="keypoints")
    posed = [rest for rest in long if len(rest) == len(long[0]) and len(rest) % 2 == 0 and _lie_in_box(rest, 2)]
    points = len(long[0]) // 2 - 2
    if len(posed) >= 0.9 * len(long) and len(posed) * points >= _ENOUGH_POINTS and not settings.masks:
        raise InputError(
            f"Each line of the label files looks like a box and {points} keypoints, but could be a polygon. "
            f"Add `kpt_shape: [{points}, 2]` to a data.yaml that names the classes, or give --masks for polygons."
        )
    return dataclasses.replace(config, long_lines="corners" if all(len(rest) == 8 for rest in long) else "polygons")


def _each_read(labels: list[Part]) -> Iterator[list[list[float]]]:
    return map_ahead(_sound_lines, labels, [label.file for label in labels])


def _sound_lines(label: Part) -> list[list[float]]:
    """Reading will report the others."""
    found = []
    with contextlib.suppress(InputError, FileNotFoundError):
        for line in label._replace(length=min(label.file.size, PEEK_BYTES)).text().splitlines()[:_LINES_A_FILE]:
            with contextlib.suppress(ValueError):
                found.append(_numbers(line))
    return [values for values in found if len(values) > 4 and math.isfinite(sum(values))]


def _has_visibilities(rest: list[float]) -> bool:
    """A polygon's corners on the image's edges are 0 and 1 too, but they do not lie in a box of its first numbers."""
    visibilities = rest[6::3]
    if len(rest) % 3 != 1 or not set(visibilities) <= {0, 1, 2}:
        return False
    return len(rest) % 2 == 1 or 2 in visibilities or not any(rest[4:]) or _lie_in_box(rest, 3)


def _lie_in_box(rest: list[float], each: int) -> bool:
    """Whether the first four numbers are a box within the image, which holds most of the points that follow."""
    x, y, width, height = rest[:4]
    points = [point for point in zip(rest[4::each], rest[5::each], strict=False) if max(point) > 0]
    inside = sum(abs(across - x) <= width * 0.55 and abs(down - y) <= height * 0.55 for across, down in points)
    fits = min(x, 1 - x) >= width / 2 - 0.01 and min(y, 1 - y) >= height / 2 - 0.01
    return fits and inside >= 0.75 * len(points)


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
    each = _numbers_a_keypoint(rest, config) if len(rest) > 4 else 0
    is_polygon = len(rest) > 5 and not each
    if max(map(abs, rest if is_polygon else rest[:4])) > _FURTHEST and not config.pixel_format:
        raise ValueError("looks like pixels, and fractions of the image are expected")
    if is_polygon:
        points = list(zip(rest[0::2], rest[1::2], strict=True))
        item = (
            oriented(name, points) if config.long_lines == "corners" and len(points) == 4 else outlined(name, [points])
        )
    else:
        item = Object(name, to_corners(rest[:4], config.pixel_format or "cxcywh"))
    item.label = int(label)
    if each:
        item.keypoints = rest[4:] if each == 3 else _with_visibility(rest[4:])
    elif len(rest) == 5:
        item.score, item.fields = rest[4], {"confidence": rest[4]}
    return item


def _numbers_a_keypoint(rest: list[float], config: Config) -> int:
    """0 where the line has no keypoints."""
    after_box = rest[4:]
    if config.keypoint_shape:
        count, each = config.keypoint_shape
        if len(after_box) != count * each:
            raise ValueError(f"has {len(after_box)} numbers after its box, and kpt_shape asks for {count * each}")
        return each
    if config.long_lines == "keypoints" and len(after_box) > 1:
        if len(after_box) % 3:
            raise ValueError("does not have x, y and visibility for each keypoint, as the other lines do")
        return 3
    if config.long_lines is None and _has_visibilities(rest):  # the sample had no such line
        return 3
    if len(after_box) % 2 and len(after_box) > 1:
        raise ValueError("is neither a box, a box with keypoints, nor a polygon")
    return 0


def _with_visibility(flat: list[float]) -> list[float]:
    """One that is not labelled is written as negative, or as 0, 0."""
    points = zip(flat[0::2], flat[1::2], strict=True)
    return [value for x, y in points for value in ((x, y, 2.0) if min(x, y) >= 0 and (x or y) else (0.0, 0.0, 0.0))]
