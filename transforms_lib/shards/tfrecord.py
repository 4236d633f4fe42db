"""Uncompressed TFRecord files of `tf.train.Example`."""

import functools
import struct
from collections.abc import Sequence

import google_crc32c

from transforms_lib.records import EncodedRecord
from transforms_lib.shards import example, features, stock_metadata
from transforms_lib.shards.format import Format, Framed, Placed, Span
from transforms_lib.shards.manifest import Contents, Manifest


def _checksum(*pieces: bytes) -> bytes:
    crc = functools.reduce(google_crc32c.extend, pieces, 0)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


class TFRecord(Format):
    name = "tfrecord"
    metadata_names = ("label_map.pbtxt", "dataset_info.json", "features.json")

    def file_name(self, split: str, number: int, total: int) -> str:
        return f"{split}-{number:05}-of-{total:05}.tfrecord"

    def encode(self, record: EncodedRecord, split: str, contents: Contents) -> Framed:
        payload = example.serialize(features.to_features(record, contents), features.KINDS)
        length = struct.pack("<Q", sum(map(len, payload)))
        return Framed([length + _checksum(length), *payload, _checksum(*payload)], [])

    def decode(self, data: bytes) -> EncodedRecord:
        payload = data[12:-4]
        if data[8:12] != _checksum(data[:8]) or data[-4:] != _checksum(payload):
            raise ValueError("a record's checksum is wrong")
        return features.from_features(example.parse(payload, features.KINDS))

    def write_index(self, records: Sequence[Placed]) -> bytes:
        return "".join(f"{record.offset} {record.length}\n" for record in records).encode()

    def read_index(self, index: bytes) -> list[Span]:
        numbers = list(map(int, index.split()))
        return list(zip(numbers[0::2], numbers[1::2], strict=True))

    def metadata(self, manifest: Manifest) -> list[bytes]:
        return [
            stock_metadata.label_map(manifest),
            stock_metadata.tfds_info(manifest),
            stock_metadata.tfds_features(manifest),
        ]
