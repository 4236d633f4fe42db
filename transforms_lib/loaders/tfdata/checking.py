"""Stops a pass, with the cause, where a shard is damaged or the dataset was replaced. TensorFlow names neither."""

import tensorflow as tf

from transforms_lib import storage
from transforms_lib.dataset.manifest import MANIFEST
from transforms_lib.dataset.reader import Dataset

_BYTES_A_CHECK = 16 << 20
_MOST_RECORDS_A_CHECK = 1024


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
