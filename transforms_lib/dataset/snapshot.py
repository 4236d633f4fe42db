"""A dataset as it was when it was opened. What is read through it is checked by the CRC-32C of each block.

They lie in the state folder under the shard's SHA-256, so they can't be taken for another shard's.
"""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import google_crc32c
import msgspec

from transforms_lib import storage
from transforms_lib.dataset.formats.base import Shard, Span, damaged
from transforms_lib.dataset.manifest import MANIFEST, FileEntry, Manifest, ShardIds, find_manifest, load_manifest
from transforms_lib.errors import InputError
from transforms_lib.records import EncodedRecord
from transforms_lib.storage.cache import Cache
from transforms_lib.storage.folders import resolved
from transforms_lib.storage.output_folder import STATE

CHECKSUMS = f"{STATE}/checksums"
BLOCK = 16 << 10
SUM_BYTES = 4


class BlockSums:
    """Takes a shard's bytes in pieces of any length."""

    def __init__(self) -> None:
        self._sums, self._rest = bytearray(), b""

    def update(self, data: bytes) -> None:
        lacking = BLOCK - len(self._rest)
        self._rest += data[:lacking]
        for start in range(lacking, len(data) + 1, BLOCK):
            self._sums += _sum(self._rest)
            self._rest = data[start : start + BLOCK]

    def to_bytes(self) -> bytes:
        """The file, which ends with its own checksum."""
        sums = bytes(self._sums) + block_sums(self._rest)
        return sums + _sum(sums)


def block_sums(data: bytes) -> bytes:
    return b"".join([_sum(data[start : start + BLOCK]) for start in range(0, len(data), BLOCK)])


def checksums_path(sha256: str) -> str:
    return f"{CHECKSUMS}/{sha256}"


def copy_checksums(shards: Iterable[FileEntry], origin: str, dataset: str) -> None:
    for name in (checksums_path(shard.sha256) for shard in shards):
        with contextlib.suppress(FileNotFoundError):  # not every shard has them
            storage.copy(storage.join(origin, name), storage.join(dataset, name))


def find_sums(dataset: str, sha256: str) -> bytes | None:
    """None where the shard has none, or they are damaged themselves."""
    try:
        content = storage.read(storage.join(dataset, checksums_path(sha256)))
    except FileNotFoundError:
        return None
    sums = content[:-SUM_BYTES]
    return sums if sums and _sum(sums) == content[-SUM_BYTES:] else None


def image_digest(image: bytes) -> str:
    """64 bits, which is enough to notice repeats, at a fraction of SHA-256's cost."""
    return f"{google_crc32c.value(image):08x}{google_crc32c.value(image[: len(image) // 2]):08x}"


def _sum(data: bytes) -> bytes:
    return google_crc32c.value(data).to_bytes(SUM_BYTES)


class Snapshot:
    def __init__(self, path: str) -> None:
        self.folder = resolved(path)  # so that a link may move on to another dataset
        self._seen = storage.stat(storage.join(self.folder, MANIFEST))
        stored = load_manifest(self.folder)
        self.manifest = stored.settled()
        self._staged = storage.join(self.folder, stored.staging) if stored.staging else None
        self._entries = self._current = _entries(self.manifest)
        self.cache: Cache | None = None

    def keep_in(self, folder: storage.PathLike, size: float | str | None) -> None:
        self.cache = Cache(folder, size, [file.sha256 for file in self._entries.values()])

    def path(self, name: str) -> str:
        return storage.join(self.folder_of(name), name)

    def folder_of(self, name: str) -> str:
        """Where a file is now. Those of a replacement wait in the state folder until all have their own names."""
        return self._staged if self._staged and storage.stat(storage.join(self._staged, name)) else self.folder

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        """Unchecked."""
        for folder in filter(None, (self._staged, self.folder)):
            try:
                return storage.read(storage.join(folder, name), start, length)
            except FileNotFoundError:
                continue
        raise self.fault(name, "it is missing")

    def read_whole(self, name: str) -> bytes:
        entry, fetch = self._entries[name], functools.partial(self._fetch_whole, name)
        return self.cache.whole(entry.sha256, "whole", entry.bytes, fetch) if self.cache else fetch()

    def _fetch_whole(self, name: str) -> bytes:
        data = self.read(name)
        self.check_sha256(name, hashlib.sha256(data).hexdigest())
        return data

    def ids(self, name: str) -> ShardIds:
        return msgspec.json.decode(self.read_whole(name), type=ShardIds)

    def check_sha256(self, name: str, sha256: str) -> None:
        if sha256 != self._entries[name].sha256:
            raise self.fault(name, "its checksum is not the manifest's")

    def require(self, names: Sequence[str], lengths: bool = True) -> None:
        """Raise now for a file that is missing or of the wrong length, and not part of the way through an epoch."""
        found = storage.in_threads(lambda name: storage.stat(self.path(name)), names)
        for name, file in zip(names, found, strict=True):
            if file is None:
                raise self.fault(name, "it is missing")
            if lengths and file.size != (size := self._entries[name].bytes):
                raise self.fault(name, "it is cut short" if file.size < size else "it is longer than it was written")

    def is_replaced(self, *names: str) -> bool:
        """A commit changes the manifest before any file. So if it still lists these, what was read of them was ours."""
        seen = storage.stat(storage.join(self.folder, MANIFEST))
        if seen != self._seen:
            manifest = find_manifest(self.folder)
            self._current = _entries(manifest.settled()) if manifest else {}
            self._seen = seen
        return any(self._current.get(name) != self._entries[name] for name in names)

    def replaced(self) -> InputError:
        return InputError(
            f"{self.folder} was replaced or removed after it was opened, so reading has stopped. Open it again. "
            "To leave readers undisturbed, write each version to a new folder, with --reuse."
        )

    def fault(self, name: str, cause: object) -> InputError:
        if self.cache:  # or the damage would outlive its repair
            self.cache.forget(self._entries[name].sha256)
        return self.replaced() if self.is_replaced(name) else damaged(self.folder, name, cause)


def is_whole(path: str) -> bool:
    try:
        dataset = Snapshot(path)
        dataset.require([file.path for file in dataset.manifest.all_files])
    except InputError:
        return False
    return True


def _entries(manifest: Manifest) -> dict[str, FileEntry]:
    return {file.path: file for file in manifest.all_files}


@dataclasses.dataclass
class CheckedShard(Shard):
    """Every byte is checked against the sums of its block.

    A shard that has none is checked by what every dataset has: each image by its digest, a pass over all the records
    by the shard's SHA-256, and each read by whether the manifest still lists the shard.
    """

    snapshot: Snapshot

    @cached_property
    def _sums(self) -> bytes | None:
        def fetch() -> bytes:
            return find_sums(self.folder, self.entry.sha256) or b""

        cache, size = self.snapshot.cache, (self.entry.bytes // BLOCK + 1) * SUM_BYTES
        return (cache.whole(self.entry.sha256, "sums", size, fetch) if cache else fetch()) or None

    @cached_property
    def _ids(self) -> ShardIds:
        return self.snapshot.ids(self.entry.ids)

    def index(self) -> bytes:
        return self.snapshot.read_whole(self.entry.index)

    def _fetch(self, start: int, length: int) -> bytes:
        if cache := self.snapshot.cache:
            return cache.read(self.entry.sha256, self.entry.bytes, start, length, self._fetch_checked)
        return self._fetch_checked(start, length)

    def _fetch_checked(self, start: int, length: int) -> bytes:
        name = self.entry.path
        if self._sums is None:
            data = self.snapshot.read(name, start, length)
            if self.snapshot.is_replaced(name):
                raise self.snapshot.replaced()
            return data
        first, end = start // BLOCK, -(-(start + length) // BLOCK)
        size = min(end * BLOCK, self.entry.bytes) - first * BLOCK
        blocks = self.snapshot.read(name, first * BLOCK, size)
        if block_sums(blocks) != self._sums[first * SUM_BYTES : end * SUM_BYTES]:
            wrong = f"a checksum is wrong within bytes {first * BLOCK:,} to {first * BLOCK + size:,}"
            raise self.damaged("it is cut short" if len(blocks) < size else wrong)
        return blocks[start % BLOCK : start % BLOCK + length]

    def read_all(self, spans: Sequence[Span]) -> Iterator[bytes]:
        if self._sums is not None:
            yield from super().read_all(spans)
            return
        sha256, done = hashlib.sha256(), 0
        for start, length in spans:
            is_last = start == spans[-1][0]
            data = self.read(done, (self.entry.bytes if is_last else start + length) - done)
            sha256.update(data)
            if is_last:
                self.snapshot.check_sha256(self.entry.path, sha256.hexdigest())
            yield data[start - done : start - done + length]
            done += len(data)

    def check(self, number: int, record: EncodedRecord) -> None:
        if self._sums is None:
            expected = self._ids.id[number], self._ids.digest[number]
            if (record.annotation.id, image_digest(record.image)) != expected:
                raise self.damaged(f"the checksum of image {expected[0]} is wrong")

    def damaged(self, cause: object) -> InputError:
        return self.snapshot.fault(self.entry.path, cause)
