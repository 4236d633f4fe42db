"""Serialised records, in order or shuffled. A damaged or replaced shard stops the pass with its cause."""

import numpy as np
import tensorflow as tf

from transforms_lib import storage
from transforms_lib.dataset.manifest import MANIFEST
from transforms_lib.dataset.reader import Dataset
from transforms_lib.loaders.items import Items

_BYTES_A_CHECK = 16 << 20
_MOST_RECORDS_A_CHECK = 1024
_LONGEST_RUN = 64 << 20  # bytes: what TensorFlow fetches from gs:// at a time, however little is wanted
_FEWEST_RUNS = 256  # so that a small dataset is well mixed too
_OPEN_RUNS = 16
_SHUFFLE_BYTES = 256 << 20


def with_end_marked(records: tf.data.Dataset) -> tf.data.Dataset:
    """Where a file can be read no further, there is an empty record, which no shard has."""
    return records.ignore_errors(log_warning=True).concatenate(tf.data.Dataset.from_tensors(b""))


def checked(
    records: tf.data.Dataset, dataset: Dataset, names: tf.Tensor, record_bytes: int, in_place: bool
) -> tf.data.Dataset:
    """From record, caption and shard, to record and caption. They are held back a few at a time to be checked.

    A commit changes the manifest before any shard. So if it is the same after a read, what was read was ours.
    """
    snapshot = dataset.snapshot
    path = storage.join(snapshot.folder, MANIFEST)
    opened = storage.read(path) if in_place else None
    if opened and snapshot.is_replaced(*(shard.path for shard in dataset.shards)):
        raise snapshot.replaced()

    def check(records: tf.Tensor, captions: tf.Tensor, shards: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if opened:
            tf.debugging.Assert(tf.io.read_file(path) == opened, [str(snapshot.replaced())])
        unread = tf.boolean_mask(shards, tf.strings.length(records) == 0)
        cause = " can't be read: it is truncated or corrupted, or see TensorFlow's log. Run `shardwright verify`."
        tf.debugging.Assert(tf.size(unread) == 0, [tf.gather(names, unread[:1]) + cause])
        return records, captions

    size = max(1, min(_BYTES_A_CHECK // record_bytes, _MOST_RECORDS_A_CHECK))
    return records.batch(size).map(check).unbatch()


def read(dataset: Dataset, paths: list[str], items: Items, seed: int, shuffle: bool, in_place: bool) -> tf.data.Dataset:
    """Elements are a record, the number of a caption, and a seed for stateless random ops.

    `in_place` says that the paths are the dataset's own files, which another may replace, and not copies.
    """
    record_bytes = max(1, sum(shard.bytes for shard in dataset.shards) // max(1, len(dataset)))
    longest = max(1, min(_LONGEST_RUN // record_bytes, len(items) // _FEWEST_RUNS)) if shuffle else len(dataset)
    if shuffle:  # a run then holds one caption of each of its images
        items = items[np.lexsort(items.T)]
    table = _runs(dataset, items, max(1, longest))
    runs = tf.data.Dataset.from_tensor_slices(tuple(table.T))  # as rows to `tf.unstack`, TensorFlow 2.22 crashes
    names = tf.constant(paths, tf.string)

    def read_run(shard: tf.Tensor, offset: tf.Tensor, count: tf.Tensor, caption: tf.Tensor) -> tf.data.Dataset:
        records = with_end_marked(_records_from(names[shard], offset))
        return records.take(count).map(lambda record: (record, caption, shard))

    if shuffle:
        records = runs.shuffle(max(1, len(table)), seed).interleave(read_run, _OPEN_RUNS, num_parallel_calls=_OPEN_RUNS)
    else:
        records = runs.flat_map(read_run)
    records = checked(records, dataset, names, record_bytes, in_place)
    if shuffle:
        records = records.shuffle(max(1, _SHUFFLE_BYTES // record_bytes), seed + 1)
    seeds = tf.data.Dataset.random(seed + 2, rerandomize_each_iteration=True)
    counted = records.apply(tf.data.experimental.assert_cardinality(len(items)))
    return tf.data.Dataset.zip(counted, seeds).map(lambda item, item_seed: (*item, item_seed))


def _runs(dataset: Dataset, items: Items, longest: int) -> np.ndarray:
    """Rows of shard, offset, count and caption, for items that follow each other in one file."""
    records, captions = items.T
    follows = (np.diff(records, prepend=-2) == 1) & (np.diff(captions, prepend=0) == 0)
    firsts = np.flatnonzero(~follows | (records % longest == 0) | np.isin(records, dataset.starts))
    places = map(dataset.locate, records[firsts].tolist())
    starts = np.array([(shard, dataset.reader(shard).spans[number][0]) for shard, number in places], np.int64)
    return np.column_stack([starts.reshape(-1, 2), np.diff(firsts, append=len(items)), captions[firsts]])


def _records_from(path: tf.Tensor, offset: tf.Tensor) -> tf.data.Dataset:
    """`tf.data.TFRecordDataset` can only start at the beginning of a file; the op beneath it can seek."""
    variant = tf.raw_ops.TFRecordDatasetV2(filenames=path, compression_type="", buffer_size=0, byte_offsets=offset)
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
