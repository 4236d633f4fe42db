"""Check every file of a dataset against its manifest."""

import functools
import hashlib
import logging
from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.dataset.formats.base import Format, Shard
from transforms_lib.dataset.manifest import MANIFEST, FileEntry, Manifest, ShardEntry, load_manifest
from transforms_lib.json_values import Json
from transforms_lib.storage.output_folder import STATE

_PARALLEL_FILES = 8
_BLOCK = 8 << 20
_UNSETTLED = (
    "%s is being replaced, or that was stopped. Its files are in %s, where shardwright reads them. "
    "Before any other reader opens it, let the conversion end or run it again."
)


class Problem(NamedTuple):
    path: str
    problem: str  # missing, cut, altered, miscounted or stray
    detail: str


def verify(path: storage.PathLike) -> Json:
    """What `shardwright verify --json` prints."""
    root = storage.absolute(path)
    manifest = load_manifest(root)
    present = storage.listing(root)
    expected = manifest.all_files
    in_threads = functools.partial(storage.in_threads, threads=_PARALLEL_FILES)
    damaged = list(filter(None, in_threads(lambda entry: _check(entry, present.get(entry.path)), expected)))
    unsound = {problem.path for problem in damaged}
    shards = [entry for entry in expected if isinstance(entry, ShardEntry)]
    countable = [shard for shard in shards if not unsound & {shard.path, shard.index}]
    miscounted = list(filter(None, in_threads(lambda shard: _count(root, shard, manifest), countable)))
    known = {MANIFEST, *(entry.path for entry in expected)}
    if manifest.staging:  # then the others are the old dataset's, or copies under way
        known.update(present)
        logging.getLogger(__name__).warning(_UNSETTLED, root, manifest.staging)
    strays = [
        Problem(name, "stray", "the manifest does not list it")
        for name in present
        if name not in known and not name.startswith(f"{STATE}/") and not storage.is_system_file(name)
    ]
    problems = sorted([*damaged, *miscounted, *_check_totals(manifest), *strays])
    return {
        "ok": not problems,
        "files": len(expected),
        "records": sum(split.written for split in manifest.splits.values()),
        "problems": [problem._asdict() for problem in problems],
    }


def sha256_of(path: str) -> str:
    digest = hashlib.sha256()
    for block in storage.blocks(path, _BLOCK):
        digest.update(block)
    return digest.hexdigest()


def _check(entry: FileEntry, file: storage.File | None) -> Problem | None:
    if file is None or not file.stamp:
        return Problem(entry.path, "missing", f"expected {entry.bytes:,} bytes")
    if file.size != entry.bytes:
        kind = "cut" if file.size < entry.bytes else "altered"
        return Problem(entry.path, kind, f"has {file.size:,} bytes, expected {entry.bytes:,}")
    if sha256_of(file.path) != entry.sha256:
        return Problem(entry.path, "altered", "its SHA-256 is not the manifest's")
    return None


def _count(root: str, shard: ShardEntry, manifest: Manifest) -> Problem | None:
    """The index was written with the shard, and both have passed their checksums, so it counts for the shard."""
    records = len(Format.of(shard.format, manifest).reader(Shard(root, shard)))
    if records == shard.records:
        return None
    return Problem(shard.path, "miscounted", f"has {records:,} records, expected {shard.records:,}")


def _check_totals(manifest: Manifest) -> list[Problem]:
    problems = []
    for name, split in manifest.splits.items():
        for format in manifest.made_with.format:
            records = sum(shard.records for shard in split.shards if shard.format == format)
            if not records == split.written == split.read - split.dropped:
                counts = f"{split.read:,} read, {split.dropped:,} dropped and {split.written:,} written"
                problems.append(Problem(MANIFEST, "miscounted", f"{name} has {counts}, but {records:,} in {format}"))
    return problems
