"""Shards at paths that TensorFlow's own file systems can open."""

import functools
import hashlib
import logging
import os
import shutil
import tempfile

import numpy as np
import tensorflow as tf

from transforms_lib import storage
from transforms_lib.dataset.manifest import ShardEntry
from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.snapshot import Snapshot
from transforms_lib.errors import InputError

_FETCHED_AT_ONCE = 8
_BLOCK = 32 << 20


def reads_in_place(dataset: Dataset, local_copy: storage.PathLike | None) -> bool:
    return local_copy is None and _tensorflow_reads(storage.scheme(dataset.path))


def readable_paths(dataset: Dataset, records: np.ndarray, local_copy: storage.PathLike | None) -> list[str]:
    """One for each shard. Where they are copies, only the shards that hold `records` are fetched."""
    if reads_in_place(dataset, local_copy):
        dataset.snapshot.require([shard.path for shard in dataset.shards], lengths=False)  # TensorFlow reports a cut
        return [dataset.snapshot.path(shard.path) for shard in dataset.shards]
    folder = _scratch(os.getpid()).name if local_copy is None else storage.absolute(local_copy)
    # A copy is named by its checksum, so one of an earlier dataset is never taken for it.
    paths = [storage.join(folder, f"{shard.sha256}.tfrecord") for shard in dataset.shards]
    needed = np.unique(np.searchsorted(dataset.starts, records, side="right") - 1).tolist()
    if absent := {paths[number]: dataset.shards[number] for number in needed if not storage.stat(paths[number])}:
        _fetch(dataset, absent, folder)
    return paths


def _tensorflow_reads(scheme: str) -> bool:
    if scheme == "gs" and os.environ.get("STORAGE_EMULATOR_HOST"):
        return False  # it ignores that, and would ask Google
    return scheme in tf.io.gfile.get_registered_schemes()


@functools.cache
def _scratch(process: int) -> tempfile.TemporaryDirectory[str]:
    """It serves every epoch, and goes when the process ends."""
    return tempfile.TemporaryDirectory(prefix="shardwright-")


def _fetch(dataset: Dataset, shards: dict[str, ShardEntry], folder: str) -> None:
    size = sum(shard.bytes for shard in shards.values())
    if storage.scheme(dataset.path) and not storage.scheme(folder):
        os.makedirs(folder, exist_ok=True)
        if size > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"tf.data needs a copy of {size / 1e6:,.0f} MB of {dataset.path}, and {folder} has room for "
                f"{free / 1e6:,.0f} MB. Pass local_copy=DIR on a larger disk, or mount the bucket."
            )
    logging.getLogger(__name__).warning("Copying %s MB of %s to %s.", f"{size / 1e6:,.0f}", dataset.path, folder)
    storage.in_threads(functools.partial(_copy, dataset.snapshot), shards.values(), shards, threads=_FETCHED_AT_ONCE)


def _copy(snapshot: Snapshot, shard: ShardEntry, path: str) -> None:
    sha256 = hashlib.sha256()
    with storage.writing(path) as file:
        for start in range(0, shard.bytes, _BLOCK):
            block = snapshot.read(shard.path, start, _BLOCK)
            sha256.update(block)
            file.write(block)
        snapshot.check_sha256(shard.path, sha256.hexdigest())
