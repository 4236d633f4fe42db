"""Uncompressed TFRecord files of `tf.train.Example`."""

import functools
import struct
from collections.abc import Sequence

import google_crc32c

from transforms_lib.dataset.formats import example, features, stock_metadata
from transforms_lib.dataset.formats.base import Format, Reader, Shard, Sink, Span, Writer, span_index
from transforms_lib.dataset.manifest import Manifest
from transforms_lib.records import EncodedRecord

Batch = tuple[bytes, list[int]]  # the records, and the length of each


class TFRecord(Format):
    name = "tfrecord"
    metadata_paths = ("tfrecord/label_map.pbtxt", "tfrecord/dataset_info.json", "tfrecord/features.json")

    @staticmethod
    def file_name(split: str, number: int, total: int) -> str:
        return f"{split}-{number:05}-of-{total:05}.tfrecord"

    def encode(self, records: Sequence[EncodedRecord], split: str) -> Batch:
        schema = features.schema(self.contents)
        kinds = {key: feature.kind for key, feature in schema.items()}
        framed = [_frame(example.serialize(features.to_features(record, schema), kinds)) for record in records]
        return b"".join(piece for pieces in framed for piece in pieces), [sum(map(len, pieces)) for pieces in framed]

    def writer(self, sink: Sink) -> Writer:
        return _Writer(sink)

    def reader(self, shard: Shard) -> Reader:
        return _Reader(self, shard)

    def metadata(self, manifest: Manifest) -> list[bytes]:
        return [
            stock_metadata.label_map(manifest),
            stock_metadata.tfds_info(manifest),
            stock_metadata.tfds_features(manifest),
        ]


def _frame(payload: list[bytes]) -> list[bytes]:
    length = struct.pack("<Q", sum(map(len, payload)))
    return [length + _checksum(length), *payload, _checksum(*payload)]


def _checksum(*pieces: bytes) -> bytes:
    crc = functools.reduce(google_crc32c.extend, pieces, 0)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


class _Writer(Writer):
    def __init__(self, sink: Sink) -> None:
        self._sink, self._size = sink, 0
        self._spans: list[Span] = []

    def add(self, batch: Batch) -> None:
        data, lengths = batch
        self._sink(data)
        for length in lengths:
            self._spans.append((self._size, length))
            self._size += length

    def close(self) -> bytes:
        """The index is in the form that NVIDIA DALI reads."""
        return span_index(self._spans)


class _Reader(Reader):
    @functools.cached_property
    def _kinds(self) -> dict[str, example.Kind]:
        return features.kinds_to_read(self.format.contents)

    def decode(self, number: int, data: bytes) -> EncodedRecord:
        payload = data[12:-4]
        if data[8:12] != _checksum(data[:8]) or data[-4:] != _checksum(payload):
            raise ValueError("a record's checksum is wrong")
        return features.from_features(example.parse(payload, self._kinds))
