"""Shards at paths that TensorFlow's own file systems can open."""

import os

import tensorflow as tf

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.shards.dataset import Dataset
from transforms_lib.shards.manifest import ShardEntry


def readable_paths(dataset: Dataset, local_copy: storage.PathLike | None) -> list[str]:
    if local_copy is not None:
        return [_fetch(dataset, shard, storage.absolute(local_copy)) for shard in dataset.shards]
    remedy = "Pass local_copy=DIR to fetch the shards first, or mount the bucket."
    scheme = storage.scheme(dataset.path)
    if scheme not in tf.io.gfile.get_registered_schemes():
        raise InputError(f"This TensorFlow has no file system for {scheme}://. {remedy}")
    if scheme == "gs" and os.environ.get("STORAGE_EMULATOR_HOST"):
        raise InputError(
            f"TensorFlow ignores STORAGE_EMULATOR_HOST, and would look for {dataset.path} at Google. {remedy}"
        )
    return [storage.join(dataset.path, shard.path) for shard in dataset.shards]


def _fetch(dataset: Dataset, shard: ShardEntry, folder: str) -> str:
    """A copy is named by its checksum, so one of an earlier dataset is never taken for it."""
    path = storage.join(folder, f"{shard.sha256}.tfrecord")
    if storage.stat(path) is None:
        storage.copy(storage.join(dataset.path, shard.path), path)
    return path
