"""A model's results, kept beside the dataset under a hash of each image's content, in a file for each bucket.

A bucket has the keys that start with its bits, and a larger dataset has buckets of more bits. So any bucket's
results are in one file of a smaller dataset, or in a few files of a larger one.
"""

import contextlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

import msgspec

from transforms_lib import storage
from transforms_lib.storage.output_folder import STATE

FOLDER = f"{STATE}/results"
IMAGES_A_BUCKET = 1024  # at most, on average. It is the work that a stopped run loses


class Bucket(NamedTuple):
    bits: int
    number: int

    @classmethod
    def of(cls, key: bytes, bits: int) -> "Bucket":
        return cls(bits, int.from_bytes(key[:8]) >> (64 - bits))

    @property
    def file_name(self) -> str:
        return f"{self.bits}-{self.number}"

    def overlapping(self, bits: int) -> list["Bucket"]:
        first, count = self.number << bits >> self.bits, 1 << max(bits - self.bits, 0)
        return [Bucket(bits, number) for number in range(first, first + count)]


def bits_for(images: int) -> int:
    return (max(images - 1, 0) // IMAGES_A_BUCKET).bit_length()


class Saved(msgspec.Struct):
    writer: str  # all of whose results came from one model
    results: dict[bytes, bytes]
    ids: dict[bytes, list[str]]  # of the images that have each


class Cache(NamedTuple):
    folder: str
    bits: tuple[int, ...]  # of the buckets that it has

    @classmethod
    def at(cls, dataset: str, name: str) -> "Cache":
        folder = storage.join(dataset, FOLDER, name.replace(" ", "-"))
        heads = {file.partition("-")[0] for file in storage.listing(folder)}
        return cls(folder, tuple(sorted(int(head) for head in heads if head.isdecimal())))

    def read(self, bucket: Bucket) -> Iterator[Saved]:
        names = (each.file_name for bits in self.bits for each in bucket.overlapping(bits))
        return filter(None, (_read(storage.join(self.folder, name)) for name in names))

    def write(self, bucket: Bucket, saved: Saved) -> None:
        storage.write(storage.join(self.folder, bucket.file_name), msgspec.msgpack.encode(saved))

    def keep_only(self, file_names: Collection[str]) -> None:
        stale = storage.listing(self.folder).keys() - set(file_names)
        storage.in_threads(storage.delete, [storage.join(self.folder, name) for name in stale])


def _read(path: str) -> Saved | None:
    """A damaged file only costs the work of making its results again."""
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.msgpack.decode(storage.read(path), type=Saved)
    return None


def forget(dataset: str, ids: Collection[str]) -> None:
    """Take the results of these images out of all the dataset's caches."""
    for file in storage.listing(storage.join(dataset, FOLDER)).values():
        saved = _read(file.path)
        if saved and (keys := [key for key, own in saved.ids.items() if any(each in ids for each in own)]):
            for key in keys:
                del saved.results[key], saved.ids[key]
            storage.write(file.path, msgspec.msgpack.encode(saved))
