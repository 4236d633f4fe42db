"""The downloads that a dataset keeps, so that no later run asks for them again or loses one whose link has died.

A pack is one file: the images as they came, an index of them, and that index's length. Failures have packs of their
own. A pack's name has the time at which it was written, and the bits with which all its keys start.
"""

import contextlib
import dataclasses
import hashlib
import itertools
import posixpath
import threading
import time
import uuid
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec

from transforms_lib import storage
from transforms_lib.conversion.fetch.responses import Failure
from transforms_lib.records import Sample
from transforms_lib.selection.removed import TAKEN_DOWN, Removed, is_named, views
from transforms_lib.settings.conversion import Settings
from transforms_lib.storage import folders
from transforms_lib.storage.base import SHA256, File
from transforms_lib.storage.output_folder import STATE

DOWNLOADS = f"{STATE}/downloads"
REMOVED = Failure(TAKEN_DOWN.reason, TAKEN_DOWN.detail)
PACK_BYTES = 32 << 20
URL_KEY_BYTES = 12
_SUFFIX = ".pack"
_LENGTH_BYTES = 8


def key_of(url: str, checksum: str) -> bytes:
    return _hash(url, URL_KEY_BYTES) + _hash(checksum, 4)


def _hash(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=size).digest()


class Entry(msgspec.Struct, array_like=True, gc=False):
    key: bytes
    ids: list[tuple[str, str]]  # the splits and ids of the samples that name it, for a takedown
    failure: Failure | None = None
    offset: int = 0
    size: int = 0
    sha256: bytes = b""


class Pack(NamedTuple):
    file: File
    entries: list[Entry]

    @property
    def name(self) -> str:
        return posixpath.basename(self.file.path)

    def image(self, entry: Entry) -> File:
        return File(self.file.path, entry.size, SHA256 + entry.sha256.hex(), entry.offset)


def list_packs(dataset: str) -> list[File]:
    """The oldest first."""
    return [file for file in storage.walk(storage.join(dataset, DOWNLOADS)) if file.path.endswith(_SUFFIX)]


def may_hold(file: File, prefix: str) -> bool:
    """Whether this pack may have keys that start with these bits."""
    own = file.path.removesuffix(_SUFFIX).rpartition("-")[2]
    return own.startswith(prefix) or prefix.startswith(own)


def read_index(file: File) -> Pack:
    """One that is gone or damaged has no entries, so they are fetched again."""
    try:
        end = max(0, file.size - _LENGTH_BYTES)
        length = int.from_bytes(storage.read(file.path, end, _LENGTH_BYTES))
        index = storage.read(file.path, end - length, length) if 0 < length <= end else b""
        return Pack(file, msgspec.msgpack.decode(index, type=list[Entry]))
    except (FileNotFoundError, msgspec.DecodeError):
        return Pack(file, [])


class _Draft:
    """A pack that is being written. It takes its name only once it is finished."""

    def __init__(self, path: str) -> None:
        self._path, self._entries, self.size = path, list[Entry](), 0
        self._stack = contextlib.ExitStack()
        self._file = self._stack.enter_context(storage.writing(path))

    def add(self, entry: Entry, content: bytes) -> None:
        self._entries.append(msgspec.structs.replace(entry, offset=self.size, size=len(content)))
        self._write(content)

    def finish(self) -> Pack:
        index = msgspec.msgpack.encode(self._entries)
        self._write(index + len(index).to_bytes(_LENGTH_BYTES))
        self._stack.close()
        return Pack(File(self._path, self.size, ""), self._entries)

    def _write(self, data: bytes) -> None:
        with self._stack as stack:  # which a failure unwinds
            self.size += self._file.write(data)
            self._stack = stack.pop_all()


def contents_of(pack: Pack, entries: list[Entry]) -> Iterable[tuple[Entry, bytes]]:
    whole = storage.read(pack.file.path) if entries else b""
    return ((entry, whole[entry.offset : entry.offset + entry.size]) for entry in entries)


@dataclasses.dataclass
class PackWriter:
    dataset: str
    prefix: str
    written: list[Pack] = dataclasses.field(default_factory=list)
    _drafts: dict[bool, _Draft] = dataclasses.field(default_factory=dict)  # by whether it is of failures

    def add(self, entry: Entry, content: bytes = b"") -> None:
        if content and not entry.sha256:
            entry.sha256 = hashlib.sha256(content).digest()
        if (has_failed := bool(entry.failure)) not in self._drafts:
            name = f"{time.time_ns():016x}{uuid.uuid4().hex[:8]}-{self.prefix}{_SUFFIX}"
            self._drafts[has_failed] = _Draft(storage.join(self.dataset, DOWNLOADS, name))
        self._drafts[has_failed].add(entry, content)
        if self._drafts[has_failed].size >= PACK_BYTES:
            self.flush()

    def flush(self) -> None:
        while self._drafts:
            self.written.append(pack := self._drafts.popitem()[1].finish())
            threading.Thread(target=folders.sync, args=[pack.file.path]).start()  # while more arrive


def downloaded(dataset: str, ids: Collection[str]) -> Iterator[Sample]:
    """The images with these ids that it has downloaded, whether or not they were then stored."""
    for pack in map(read_index, list_packs(dataset)):
        named = ((name, entry) for entry in pack.entries if not entry.failure for name in entry.ids if name[1] in ids)
        yield from (Sample(*name, "", pack.image(entry)) for name, entry in named)


def shows_removed(content: bytes, removed: Removed, settings: Settings) -> bool:
    return bool(removed) and any(map(removed.includes, views(Sample("", "", "", None), content, settings)))


def forget(dataset: str, removed: Removed, settings: Settings) -> None:
    """For a takedown: delete these pictures' downloads and those of their copies. None is then fetched again."""

    def screened(entry: Entry, content: bytes) -> tuple[Entry, bytes]:
        samples = (Sample(*name, "", File("", len(content), "") if content else None) for name in entry.ids)
        if any(is_named(each, removed, settings) for each in samples) or shows_removed(content, removed, settings):
            return Entry(entry.key, entry.ids, REMOVED), b""
        return entry, content

    def rewrite(file: File) -> None:
        pack = read_index(file)
        contents = list(itertools.starmap(screened, contents_of(pack, pack.entries)))
        if not contents:  # it is damaged, and could hold anything
            storage.delete(file.path)
        elif [entry for entry, _ in contents] != pack.entries:
            draft = _Draft(file.path)
            for each in contents:
                draft.add(*each)
            folders.sync(draft.finish().file.path)

    storage.in_threads(rewrite, list_packs(dataset), threads=4)
