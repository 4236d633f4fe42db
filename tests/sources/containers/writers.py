"""Shards as other people's writers make them, and what reading them gives."""

import hashlib
import io
import json
import struct
import tarfile
import zipfile

import google_crc32c
import pyarrow as pa
import pyarrow.parquet as pq

from shardwright import Settings
from tests.making import encoded, picture, put
from transforms_lib import storage
from transforms_lib.dataset.formats import example
from transforms_lib.sources.reading import Request
from transforms_lib.sources.shares import read_whole

JPEGS = [encoded(picture(seed=seed)) for seed in range(12)]


def content_id(image):
    """Of a record that has no name."""
    return hashlib.sha256(image).hexdigest()[:16]


class Read:
    def __init__(self, source, scratch=None, **settings):
        request = Request(str(source), Settings.of(**settings), scratch=scratch and str(scratch))
        *self.samples, self.catalog = read_whole(request)
        self.kept = {sample.id: sample for sample in self.samples if not sample.dropped}
        self.drops = {sample.id: sample.notes[-1] for sample in self.samples if sample.dropped}
        self.warnings = " ".join(self.catalog.warnings())
        self.classes = sorted((category.label, category.name) for category in self.catalog.categories)

    @property
    def only(self):
        [sample] = self.samples
        return sample

    @property
    def images(self):
        return {key: storage.content(sample.image) for key, sample in self.kept.items()}


def tar(path, members, mode="w", **options):
    """`members` are names with their bytes, text or JSON, or with the TarInfo of a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as file:
        for name, content in members.items():
            if isinstance(content, tarfile.TarInfo):
                content.name = name
                file.addfile(content)
                continue
            data = (
                content
                if isinstance(content, bytes)
                else (content if isinstance(content, str) else json.dumps(content)).encode()
            )
            info = tarfile.TarInfo(name)
            info.size = len(data)
            file.addfile(info, io.BytesIO(data))
    return path


def zip_of(folder, path, top="", method=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as file:
        for each in sorted(folder.rglob("*")):
            file.write(each, top + str(each.relative_to(folder)))
    return path


def tfrecord(path, examples):
    """Without TensorFlow, which is slow to load. test_stock_writers.py has the real one."""

    def masked(data):
        crc = google_crc32c.value(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    pieces = []
    for features in examples:
        lists = {key: value if isinstance(value, list) else [value] for key, value in features.items()}
        lists = {
            key: [each.encode() if isinstance(each, str) else each for each in values] for key, values in lists.items()
        }
        kinds = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
        kind_of = {key: kinds[type(values[0]) if values else float] for key, values in lists.items()}
        payload = b"".join(example.serialize(lists, kind_of))
        length = struct.pack("<Q", len(payload))
        pieces += length, masked(length), payload, masked(payload)
    return put(path, b"".join(pieces))


def parquet(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, **options)
    return path
