"""TFRecord files of `tf.train.Example`, read without TensorFlow.

The Object Detection API and the ImageNet scripts write `image/object/bbox/xmin` and the like. TFDS writes
`objects/bbox`, flat, and says in features.json which are boxes.
"""

import contextlib
import functools
import itertools
import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from transforms_lib import errors, storage
from transforms_lib.errors import InputError
from transforms_lib.iterables import batched
from transforms_lib.sources.bases.container import MAX_RECORD_BYTES
from transforms_lib.sources.columns.records import Entry, Found
from transforms_lib.sources.columns.roles import CORNERS
from transforms_lib.sources.columns.shards import ColumnShards
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.files.unpacking import Images, Stream, looks_like_image
from transforms_lib.sources.values import to_side
from transforms_lib.storage.base import File

HEADER = 12
_LONGEST_SEARCH = 16 << 20  # for a sound header, after a damaged one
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
_NAME = re.compile(r"(?:\.(?:tfrecords?|tfrec|tfr|records?)(?:[-_]\d+)?|[-_]\d+-of-\d+)(?:\.(?:gz|zlib|zz?))?$", re.I)
_PACKED = ("", ".gz", ".zlib")
_RECORDS_PEEKED = 4
_RECORDS_FOR_SHAPES = 32
_MAX_DESCRIPTION_BYTES = 16 << 20


class Frame(NamedTuple):
    start: int  # in the file, once that is unpacked
    payload: bytes = b""
    offset: int | None = None  # of the payload, where it can be read later
    fault: str = ""


def is_tfrecord(file: File) -> bool:
    return is_header(Stream(file, peeking=True, is_plain=is_header).read(HEADER))


def frames(file: File, *, peeking: bool = False) -> Iterator[Frame]:
    """Raises ValueError where the rest is lost."""
    stream = Stream(file, peeking=peeking, is_plain=is_header)
    while header := stream.read(HEADER):
        if not is_header(header):
            start = stream.position - len(header)
            header = _next_header(stream, header, start)
            yield Frame(start, fault=f"{stream.position - HEADER - start:,} bytes are no record")
        start, length = stream.position - HEADER, int.from_bytes(header[:8], "little")
        if length > MAX_RECORD_BYTES:
            stream.skip(length + 4)
            yield Frame(start, fault=f"it is over the limit of {MAX_RECORD_BYTES >> 20} MB")
            continue
        offset, payload = stream.offset(), stream.exactly(length)
        is_sound = stream.exactly(4) == _checksum(payload)
        yield Frame(start, payload, offset) if is_sound else Frame(start, fault="its checksum is wrong")


def is_header(data: bytes) -> bool:
    return data[8:HEADER] == _checksum(data[:8])


def _next_header(stream: Stream, header: bytes, start: int) -> bytes:
    while (byte := stream.read(1)) and stream.position - start < _LONGEST_SEARCH:
        header = header[1:] + byte
        if header[4:8] == b"\0\0\0\0" and any(header[:4]) and is_header(header):
            return header
    raise ValueError(f"it is damaged or cut short at byte {start:,}")


def _checksum(data: bytes) -> bytes:
    from transforms_lib.dataset.formats import tfrecord  # here, since every source is loaded to tell the format

    return tfrecord._checksum(data)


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
    boxes = list(batched(flat, 4))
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
    seen = objects.get("keypoint/visibility") or [2] * len(objects.get("keypoint/x", ()))
    for name, prefix, more in (("keypoints", "keypoint/", [seen]), ("corners", "corners/", [])):
        if points := list(_points(objects, prefix, len(boxes), more)):
            objects[name] = points
    if "name" not in objects and objects.get("label") == [entry.get("class/label")] * len(boxes):  # as in ImageNet
        objects["name"] = [entry.get("class/synset") or entry.get("class/text")] * len(boxes)
    return objects


def _points(objects: Features, prefix: str, count: int, more: list[list[object]]) -> Iterator[list[Any]]:
    """Every object has as many. `more` has any further values of each point."""
    columns = [objects.get(f"{prefix}x", []), objects.get(f"{prefix}y", []), *more]
    if count and columns[0] and len(set(map(len, columns))) == 1 and len(columns[0]) % count == 0:
        for name in [name for name in objects if name.startswith(prefix)]:
            del objects[name]
        flat = [value for point in zip(*columns, strict=True) for value in point]
        yield from (flat[start : start + len(flat) // count] for start in range(0, len(flat), len(flat) // count))


def _are_numbers(values: list[object]) -> bool:
    return not values or isinstance(values[0], int | float)


def box_forms(described: object, key: str = "") -> Iterator[tuple[str, str]]:
    """From TFDS's features.json, which says what is a box, and in which form."""
    if not isinstance(described, dict):
        return
    if str(described.get("pythonClassName", described.get("type"))).endswith("BBoxFeature"):
        stated = described.get("boundingBox")
        yield key, str((isinstance(stated, dict) and stated.get("bboxFormat")) or "REL_YXYX")
    is_named = isinstance(described.get("features"), dict)
    for name, inner in (described["features"] if is_named else described).items():
        yield from box_forms(inner, f"{key}/{name}".lstrip("/") if is_named else key)


class TfRecord(ColumnShards):
    title = "TFRecord shards"
    suffixes = tuple(f".{name}{end}" for name in ("tfrecord", "tfrecords", "tfrec", "record") for end in _PACKED)

    @classmethod
    def is_shard(cls, name: str) -> bool:
        return bool(_NAME.search(name))

    @classmethod
    def recognises(cls, shard: Part) -> bool:
        with errors.peeking():
            if is_tfrecord(shard.file):
                first = itertools.islice(frames(shard.file, peeking=True), _RECORDS_PEEKED)
                values = (value for frame in first for each in _features(frame).values() for value in each[:1])
                return any(isinstance(value, bytes) and looks_like_image(value) for value in values)
        return False

    def records(self, shard: Part, images: Images) -> Iterator[Found]:
        return _found(shard, images)


def _found(shard: Part, images: Images) -> Iterator[Found]:
    boxes, listed, number = dict(box_forms(_beside(shard, "features.json"))), _listed(shard), -1
    for number, frame in enumerate(frames(shard.file)):
        entry = functools.partial(_entry, frame, listed, boxes)
        store = functools.partial(images.within, record=frame.payload, offset=frame.offset)
        yield Found(str(number), f"record {number} at byte {frame.start:,}", entry, store)
    if number + 1 < (expected := _stated_length(shard)):
        raise ValueError(f"it is cut short, since dataset_info.json gives it {expected:,} records")


def _entry(frame: Frame, listed: set[str], boxes: BoxForms) -> Entry:
    if frame.fault:
        raise ValueError(frame.fault)
    return to_entry(parse(frame.payload), listed, boxes)


def _features(frame: Frame) -> Features:
    try:
        return parse(frame.payload)
    except ValueError:
        return {}


def _listed(shard: Part) -> set[str]:
    first: list[Frame] = []
    with contextlib.suppress(ValueError):  # which reading will report
        for frame in itertools.islice(frames(shard.file, peeking=True), _RECORDS_FOR_SHAPES):
            first.append(frame)
    return listed_in(map(_features, first))


def _beside(shard: Part, name: str) -> Any:
    """One of the files in which TFDS describes a dataset, or None."""
    path = storage.join(posixpath.dirname(shard.file.path), name)
    try:
        return json.loads(storage.read(path, 0, _MAX_DESCRIPTION_BYTES)) if storage.stat(path) else None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Restore it, or move it away.") from None


def _stated_length(shard: Part) -> int:
    """A file that was cut between two records looks whole, unless TFDS has counted them."""
    with contextlib.suppress(LookupError, TypeError):
        if found := re.search(r"-(\w+)\.tfrecord-(\d+)-of-\d+$", shard.name):
            splits = {split["name"]: split for split in _beside(shard, "dataset_info.json")["splits"]}
            return to_side(splits[found[1]]["shardLengths"][int(found[2])])
    return 0
