"""The regions of one of Label Studio's tasks, as objects. Their coordinates are percentages of the image's sides."""

import collections
import dataclasses
import math

import numpy as np

from transforms_lib.iterables import grouped
from transforms_lib.records import Object, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.formats.label_studio.tasks import Result, Task
from transforms_lib.sources.parsers.documents import as_list
from transforms_lib.sources.parsers.shapes import (
    Keypoint,
    Point,
    drop_object,
    ellipse,
    flat_keypoints,
    name_region,
    outlined,
    painted,
    posed,
    rotate_box,
    turned,
)
from transforms_lib.sources.values import to_name, to_number, to_side


def keypoint_names(tasks: list[Task]) -> tuple[str, ...]:
    """An export does not say their order, so it is that of the alphabet."""
    regions = (region for task in tasks for region in _regions(task).values())
    return tuple(sorted({name for region in regions if _is_point(region[0].value) for name in _names(region)[:1]}))


@dataclasses.dataclass
class RegionReader:
    keypoint_names: tuple[str, ...]
    settings: Settings
    unread: set[str] = dataclasses.field(default_factory=set)  # controls that say more of a region than its class

    def add_objects(self, task: Task, sample: Sample, place: str) -> None:
        sizes = ((to_side(result.width), to_side(result.height)) for result in task.results or ())
        sample.width, sample.height = next(filter(all, sizes), (0, 0))
        objects, points = {}, []
        for number, (key, region) in enumerate(_regions(task).items(), 1):
            sample.normalized = not sample.width
            try:
                if _is_point(region[0].value):
                    points.append((region, _point(region[0].value, sample)))
                else:
                    objects[key] = self._object(region, sample)
            except ValueError as error:
                drop_object(sample, "bad_label", f"{place}, region {number}, {error}")
        for result in task.results or ():
            if not result.is_region and result.kind == "other" and not result.answers():
                drop_object(
                    sample, "unsupported_shape", f"{place} has a result of {result.control!r} that is no region"
                )
        sample.objects = list(objects.values())
        self._add_keypoints(points, objects, sample, place)

    def _object(self, region: list[Result], sample: Sample) -> Object:
        value, names = region[0].value, _names(region)
        item = Object(names[0] if names else None, None)
        [degrees] = _numbers(value, "rotation") if value.get("rotation") else [0.0]
        if (degrees or "rle" in value) and not 0 < sample.width * sample.height <= self.settings.max_pixels:
            raise ValueError("needs original_width and original_height, within --max-pixels")
        if "rle" in value:
            size = sample.width, sample.height
            item = painted(item.name, _brush(value["rle"], size), size)
        elif "points" in value:
            pairs = (dict(zip("xy", as_list(pair), strict=False)) for pair in as_list(value["points"]))
            item = outlined(item.name, [[_point(pair, sample) for pair in pairs]])
        elif "radiusX" in value:
            centre = _point(value, sample)
            outline = ellipse(centre, _point(value, sample, "radiusX", "radiusY"))
            item = outlined(item.name, [turned(outline, degrees, centre)])
        else:
            (x, y), (width, height) = _point(value, sample), _point(value, sample, "width", "height")
            item.box = x, y, x + width, y + height
            rotate_box(item, degrees, pivot=(x, y))
        answers = {result.control: said for result in region if (said := result.answers()) and said != names}
        self.unread.update(answers)
        item.fields = answers if answers and self.settings.fields else None
        name_region(sample, item, names)
        return item

    def _add_keypoints(
        self, points: list[tuple[list[Result], Point]], objects: dict[str, Object], sample: Sample, place: str
    ) -> None:
        """A point belongs to its parent, or else to the only region that it could. With no region, all make one."""
        owned: dict[str, dict[str, Keypoint]] = collections.defaultdict(dict)
        for region, (x, y) in points:
            name, parent = next(iter(_names(region)), None), region[0].parent
            holders = (key for key, item in objects.items() if len(objects) == 1 or _holds(item, x, y))
            owners = [parent] if parent in objects else list(holders) if objects else [""]
            if name is not None and len(owners) == 1 and name not in owned[owners[0] or ""]:
                owned[owners[0] or ""][name] = x, y, 2
            else:
                drop_object(sample, "unsupported_shape", f"{place} has a point {name!r} that belongs to no one region")
        for key, own in owned.items():
            keypoints = [own.get(name, (0, 0, 0)) for name in self.keypoint_names]
            if key in objects:
                item = objects[key]
                item.keypoints = flat_keypoints(keypoints)
            else:
                item = posed(points[0][0][0].control, keypoints)
                sample.objects.append(item)
            if item.name:
                sample.keypoint_names[item.name] = self.keypoint_names


def _regions(task: Task) -> dict[str, list[Result]]:
    return grouped((result.id, result) for result in task.results or () if result.is_region)


def _names(region: list[Result]) -> list[str]:
    """Its labels, or else its choices. One from a control that offers no labels has that control's name."""
    labels = [names for result in region for key, names in result.value.items() if key.endswith("labels")]
    stated = labels or [result.answers() for result in region if result.kind == "choices"][:1]
    names = (to_name(name) for names in stated or [region[0].control] for name in as_list(names))
    return list(dict.fromkeys(filter(None, names)))


def _is_point(value: dict[str, object]) -> bool:
    """Its `width` is that of the dot."""
    return not value.keys() & {"height", "radiusX", "points", "rle", "rectanglelabels"}


def _holds(item: Object, x: float, y: float) -> bool:
    return item.box is not None and item.box[0] <= x <= item.box[2] and item.box[1] <= y <= item.box[3]


def _numbers(value: dict[str, object], *keys: str) -> list[float]:
    numbers = [to_number(value.get(key)) for key in keys]
    if not math.isfinite(sum(numbers)):
        raise ValueError(f"does not have a number for {' and '.join(keys)}")
    return numbers


def _point(value: dict[str, object], sample: Sample, across: str = "x", down: str = "y") -> Point:
    x, y = _numbers(value, across, down)
    return round(x * (sample.width or 1) / 100, 9), round(y * (sample.height or 1) / 100, 9)


def _brush(rle: object, size: tuple[int, int]) -> np.ndarray:
    """The painted pixels, from a stream of bits that packs an RGBA image.

    After the number of values come the width of a value and four widths for a count. Each run then says whether it
    repeats one value or lists them, which width its count has, and that count.
    """
    try:
        bits, at = "".join(f"{byte:08b}" for byte in bytes(as_list(rle))), 0
    except (TypeError, ValueError):
        raise ValueError("has a brush that is not a list of bytes") from None

    def take(length: int) -> int:
        nonlocal at
        if (at := at + length) > len(bits):
            raise ValueError("has a brush that is cut short")
        return int(bits[at - length : at], 2)

    total, word, widths = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != 4 * size[0] * size[1]:
        raise ValueError(f"has a brush of another size than {size[0]}x{size[1]}")
    pixels, done = np.zeros(total // 4, bool), 0
    while done < total:
        repeats, count = take(1), take(widths[take(2)]) + 1
        for length in [count] if repeats else [1] * count:
            if take(word) >= 1 << (word - 1):  # the edge of a stroke fades out
                pixels[done // 4 : (done + length) // 4] = True  # those whose alpha is among these values
            done += length
    return pixels.reshape(size[::-1])
