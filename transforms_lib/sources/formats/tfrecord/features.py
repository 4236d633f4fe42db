"""The features of a `tf.train.Example`, under the names that all shards are read by.

The Object Detection API and the ImageNet scripts write `image/object/bbox/xmin` and the like. TFDS writes
`objects/bbox`, flat, and says in features.json which are boxes.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from transforms_lib.sources.columns.records import Entry
from transforms_lib.sources.columns.roles import CORNERS
from transforms_lib.sources.files.unpacking import looks_like_image

Features = dict[str, list[Any]]
BoxForms = Mapping[str, str]  # TFDS's, by feature

_OF_OBJECTS = "image/object/"
_SIDES = ("bbox/xmin", "bbox/ymin", "bbox/xmax", "bbox/ymax")
_RENAMED = {"class/label": "label", "bbox/label": "label", "class/text": "name", "bbox/label_text": "name"}
_OF_NO_USE = (
    "format",
    "key/sha256",
    "colorspace",
    "channels",
    "segmentation/class/format",
    "caption/tokens",
    "caption/lengths",
)


def parse(payload: bytes) -> Features:
    from google.protobuf.message import DecodeError

    from transforms_lib.dataset.formats import example  # here, since every source is loaded to tell the format

    try:
        entries = example._Example.FromString(payload).features.feature
    except DecodeError:
        raise ValueError("it is no tf.train.Example") from None
    features = ((entry.key, entry.value) for entry in entries)
    return {
        key: list(map(_decoded, value.bytes_list.value)) or list(value.float_list.value or value.int64_list.value)
        for key, value in sorted(features, key=lambda feature: feature[0])
    }


def _decoded(value: bytes) -> bytes | str:
    try:
        return value if looks_like_image(value) or b"\0" in value else value.decode()
    except UnicodeDecodeError:
        return value


def listed_in(examples: Iterable[Features]) -> set[str]:
    """Every feature is a list. These have more than one value in some example, so one value is a list too."""
    return {key for features in examples for key, values in features.items() if len(values) > 1}


def to_entry(features: Features, listed: set[str], boxes: BoxForms) -> Entry:
    entry: Entry = {}
    objects: Features = {}
    boxes = boxes or {key: "REL_YXYX" for key in features if key == "objects/bbox"}
    groups = {key.rpartition("/")[0] for key in boxes} - {""}
    for key, values in features.items():
        group, _, last = key.rpartition("/")
        if key in boxes:
            (entry.setdefault(group, {}) if group else entry).update(_tfds_boxes(values, boxes[key]))
        elif key.startswith(_OF_OBJECTS):
            objects[_RENAMED.get(name := key.removeprefix(_OF_OBJECTS), name)] = values
        elif group in groups or group == "captions":
            entry.setdefault(group, {})[last] = values
        elif (name := key.removeprefix("image/")) not in _OF_NO_USE and values:
            entry[name] = values if key in listed or len(values) > 1 else values[0]
    if objects:
        entry["objects"] = _objects(objects, entry)
    return entry


def _tfds_boxes(flat: list[Any], form: str) -> Features:
    if len(flat) % 4 or not _are_numbers(flat):
        raise ValueError("its boxes are not of four numbers each")
    boxes = [flat[start : start + 4] for start in range(0, len(flat), 4)]
    if form.endswith("YXYX"):
        boxes = [[x1, y1, x2, y2] for y1, x1, y2, x2 in boxes]
    elif form == "XYWH":
        boxes = [[x, y, x + width, y + height] for x, y, width, height in boxes]
    return {CORNERS: boxes}


def _objects(objects: Features, entry: Entry) -> Features:
    sides = [objects.pop(name, []) for name in _SIDES]
    if len(set(map(len, sides))) > 1 or not all(map(_are_numbers, sides)):
        raise ValueError(f"its boxes have {', '.join(str(len(side)) for side in sides)} numbers for their four sides")
    boxes = list(map(list, zip(*sides, strict=True)))
    objects[CORNERS] = boxes  # fractions by the rule, but often pixels
    if keypoints := list(_keypoints(objects, len(boxes))):
        objects["keypoints"] = keypoints
    if "name" not in objects and objects.get("label") == [entry.get("class/label")] * len(boxes):  # as in ImageNet
        objects["name"] = [entry.get("class/synset") or entry.get("class/text")] * len(boxes)
    return objects


def _keypoints(objects: Features, count: int) -> Iterator[list[Any]]:
    """Every object has as many."""
    xs, ys = objects.get("keypoint/x", []), objects.get("keypoint/y", [])
    seen = objects.get("keypoint/visibility") or [2] * len(xs)
    if count and xs and len(xs) == len(ys) == len(seen) and len(xs) % count == 0:
        for name in [name for name in objects if name.startswith("keypoint/")]:
            del objects[name]
        flat, length = [value for point in zip(xs, ys, seen, strict=True) for value in point], 3 * len(xs) // count
        yield from (flat[start : start + length] for start in range(0, len(flat), length))


def _are_numbers(values: list[Any]) -> bool:
    return not values or isinstance(values[0], int | float)


def box_forms(described: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """From TFDS's features.json, which says what is a box, and in which form."""
    if not isinstance(described, dict):
        return
    if str(described.get("pythonClassName", described.get("type"))).endswith("BBoxFeature"):
        stated = described.get("boundingBox")
        yield key, str((isinstance(stated, dict) and stated.get("bboxFormat")) or "REL_YXYX")
    is_named = isinstance(described.get("features"), dict)
    for name, inner in (described["features"] if is_named else described).items():
        yield from box_forms(inner, f"{key}/{name}".lstrip("/") if is_named else key)
