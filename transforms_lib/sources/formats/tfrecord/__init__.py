"""TFRecord files of `tf.train.Example`, read without TensorFlow."""

import contextlib
import functools
import itertools
import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from transforms_lib import errors, storage
from transforms_lib.errors import InputError
from transforms_lib.sources.bases.column_shards import ColumnShards
from transforms_lib.sources.columns.records import Entry, Found
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.files.unpacking import Images, looks_like_image
from transforms_lib.sources.formats.tfrecord import features
from transforms_lib.sources.formats.tfrecord.framing import Frame, frames, is_tfrecord
from transforms_lib.sources.parsers.values import to_side

_NAME = re.compile(r"(?:\.(?:tfrecords?|tfrec|tfr|records?)(?:[-_]\d+)?|[-_]\d+-of-\d+)(?:\.(?:gz|zlib|zz?))?$", re.I)
_PACKED = ("", ".gz", ".zlib")
_RECORDS_PEEKED = 4
_RECORDS_FOR_SHAPES = 32
_MAX_DESCRIPTION_BYTES = 16 << 20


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
    boxes, listed, number = dict(features.box_forms(_beside(shard, "features.json"))), _listed(shard), -1
    for number, frame in enumerate(frames(shard.file)):
        entry = functools.partial(_entry, frame, listed, boxes)
        store = functools.partial(images.within, record=frame.payload, offset=frame.offset)
        yield Found(str(number), f"record {number} at byte {frame.start:,}", entry, store)
    if number + 1 < (expected := _stated_length(shard)):
        raise ValueError(f"it is cut short, since dataset_info.json gives it {expected:,} records")


def _entry(frame: Frame, listed: set[str], boxes: features.BoxForms) -> Entry:
    if frame.fault:
        raise ValueError(frame.fault)
    return features.to_entry(features.parse(frame.payload), listed, boxes)


def _features(frame: Frame) -> features.Features:
    try:
        return features.parse(frame.payload)
    except ValueError:
        return {}


def _listed(shard: Part) -> set[str]:
    first: list[Frame] = []
    with contextlib.suppress(ValueError):  # which reading will report
        for frame in itertools.islice(frames(shard.file, peeking=True), _RECORDS_FOR_SHAPES):
            first.append(frame)
    return features.listed_in(map(_features, first))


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
