"""What was read from an object store, kept on a local disk for every process of a machine.

A file is known by its SHA-256, so nothing here is ever stale. A full cache drops the files of other datasets, and
then keeps what it has: each epoch reads everything once in a new order, so to swap blocks would gain nothing.
"""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

import google_crc32c
from filelock import FileLock

from transforms_lib.errors import InputError
from transforms_lib.storage.base import PathLike, absolute, scheme

BLOCK = 1 << 20
_LOCKS = 256  # so that readers of one block wait for one request, and those of others seldom do
_SUM_BYTES, _COUNT_BYTES = 4, 8
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)


class Cache:
    """It holds no open file, so it can be pickled and forked freely."""

    def __init__(self, folder: PathLike, size: float | str | None, wanted: Collection[str]) -> None:
        """`wanted` are the digests of the dataset's files. With no `size`, it may take half of the disk's free room."""
        if scheme(absolute(folder)):
            raise InputError(f"cache={folder!r} is in an object store, and would save nothing. Give a local folder.")
        self._folder, self._wanted = Path(absolute(folder), "shardwright-cache"), frozenset(wanted)
        self._size = 0 if size is None else _bytes(size)
        try:
            (self._folder / "locks").mkdir(parents=True, exist_ok=True)
            with self._lock("count"):
                used = _COUNT_BYTES + sum(map(_bytes_in, self._files()))  # afresh, as a process may have been killed
                self._size = self._size or (shutil.disk_usage(self._folder).free + used) // 2
                self._set_used(self._evicted(used, self._files(), self._size))
        except OSError as error:
            raise InputError(f"cache={folder!r} can't be written ({error}). Give another folder.") from None

    def read(self, digest: str, size: int, start: int, length: int, fetch: Callable[[int, int], bytes]) -> bytes:
        """A range of a file of `size` bytes. Whole blocks are fetched where they can be kept, and else no more."""
        pieces, end = [], min(start + length, size)
        while start < end:
            first = start - start % BLOCK
            whole = min(BLOCK, size - first)
            block = self._kept(digest, str(first // BLOCK), whole, lambda: fetch(first, whole))  # noqa: B023
            stop = min(end, first + BLOCK)
            pieces.append(fetch(start, stop - start) if block is None else block[start - first : stop - first])
            start = stop
        return b"".join(pieces)

    def whole(self, digest: str, name: str, size: int, fetch: Callable[[], bytes]) -> bytes:
        """A small file of up to `size` bytes, or something that belongs to one."""
        data = self._kept(digest, name, size, fetch)
        return fetch() if data is None else data

    def forget(self, digest: str) -> None:
        with self._lock("count"):
            self._set_used(self._evicted(self._used(), [self._folder / digest], 0))

    def _kept(self, digest: str, name: str, size: int, fetch: Callable[[], bytes]) -> bytes | None:
        """None where it is not here, and there is no room for it."""
        path = self._folder / digest / name
        data = _load(path)
        if data is None and self._make_room(size):
            with self._lock(google_crc32c.value(f"{digest}/{name}".encode()) % _LOCKS):
                if (data := _load(path)) is None:
                    data = fetch()
                    self._store(path, data)
        return data

    def _make_room(self, size: int) -> bool:
        most = self._size - size - _SUM_BYTES
        with self._lock("count"):
            if (used := self._used()) > most >= _COUNT_BYTES:
                others = [file for file in self._folder.iterdir() if len(file.name) == 64 and self._is_other(file)]
                self._set_used(used := self._evicted(used, others, most))
            return used <= most

    def _store(self, path: Path, data: bytes) -> None:
        """A reader that meets it half written finds its checksum wrong, and waits for the lock."""
        content = data + _sum(data)
        with self._lock("count"), suppress(OSError):  # a full disk only makes the cache smaller
            used = self._used() + len(content) - (path.stat().st_size if path.exists() else 0)
            if used <= self._size:
                self._set_used(used)
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)

    def _evicted(self, used: int, files: Collection[Path] | Iterator[Path], most: int) -> int:
        """Other datasets' files go first, from the oldest. Gives the bytes that are then in use."""
        for file in sorted(filter(Path.exists, files), key=lambda at: (not self._is_other(at), at.stat().st_mtime)):
            if used > most:
                used -= _bytes_in(file)
                shutil.rmtree(file)
        return used

    def _is_other(self, file: Path) -> bool:
        return file.name not in self._wanted

    def _files(self) -> Iterator[Path]:
        return self._folder.glob("[0-9a-f]" * 64)

    def _used(self) -> int:
        with suppress(FileNotFoundError):  # someone has emptied the folder
            return max(_COUNT_BYTES, int.from_bytes((self._folder / "used").read_bytes()))
        return _COUNT_BYTES

    def _set_used(self, used: int) -> None:
        with open(os.open(self._folder / "used", os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(max(used, 0).to_bytes(_COUNT_BYTES))

    def _lock(self, name: object) -> FileLock:
        return FileLock(self._folder / "locks" / str(name), poll_interval=0.002)


def _load(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    data = content[:-_SUM_BYTES]
    return data if _sum(data) == content[-_SUM_BYTES:] else None


def _sum(data: bytes) -> bytes:
    return google_crc32c.extend(1, data).to_bytes(_SUM_BYTES)


def _bytes_in(folder: Path) -> int:
    return sum(entry.stat().st_size for entry in os.scandir(folder))


def _bytes(size: float | str) -> int:
    found = _SIZE.fullmatch(f"{size:.0f}" if isinstance(size, float) else str(size).strip())
    count = found and float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index((found[2] or " ").lower())
    if not count or count < 1:
        raise InputError(f'cache_size={size!r} is not a size. Give a number of bytes, or text such as "50GB".')
    return int(count)
