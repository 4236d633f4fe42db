"""Batches for TensorFlow, made of its own ops alone. Images are float32 (B, H, W, 3), normalised once."""

import functools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from transforms_lib.augment.geometric import Sides, width_and_height
from transforms_lib.dataset.reader import Dataset, open_dataset
from transforms_lib.errors import InputError
from transforms_lib.json_values import Json
from transforms_lib.loaders import order
from transforms_lib.loaders.items import (
    CAPTION_SIDE,
    ITEMS,
    Items,
    chosen_kind,
    has_buckets,
    shapes_of,
    size_before_crop,
    trains_by_default,
)
from transforms_lib.loaders.tfdata import files, reading
from transforms_lib.loaders.tfdata.images import ImageOps
from transforms_lib.loaders.tfdata.kinds import KINDS
from transforms_lib.storage.base import PathLike

__all__ = ["load"]


def load(
    path: PathLike,
    split: str | None = None,
    batch_size: int = 32,
    *,
    kind: str | None = None,
    train: bool | None = None,
    shuffle: bool | None = None,
    seed: int = 0,
    epoch: int = 0,
    labels: str = "stored",
    resize: Sides | None = None,
    crop: Sides | None = None,
    flip: bool = False,
    normalize: bool = True,
    drop_last: bool = False,
    input_context: tf.distribute.InputContext | None = None,
    local_copy: PathLike | None = None,
) -> tf.data.Dataset:
    """One epoch of `kind` batches: caption, image_captions, detection, classification or segmentation.

    Each new pass over a shuffled dataset has a new order; `seed` and `epoch` fix the series.
    `resize`, `crop` and `flip` together replace the kind's default. `local_copy` is a folder
    to fetch the shards into and keep. Without it, a store that TensorFlow can't read is fetched into a temporary one.
    """
    if isinstance(path, Mapping):
        raise InputError("tf.data reads one dataset, and only the PyTorch loaders mix several. Merge their sources.")
    order.require_at_least(0, seed=seed, epoch=epoch)
    order.require_at_least(1, batch_size=batch_size)
    dataset = _open(path, split)
    kind = chosen_kind(dataset, kind)
    train = trains_by_default(kind, dataset.split) if train is None else train
    items = _share(ITEMS[kind](dataset), input_context, equal=train)
    by_shape = has_buckets(dataset) and resize is None and crop is None
    if by_shape and train and _pipeline(input_context)[1] > 1:
        raise InputError(
            f"{path} is in buckets, so input pipelines would differ in their shapes and their numbers of batches. "
            "Pass resize= or crop=, or use a PyTorch loader."
        )
    image_ops = ImageOps(dataset.manifest, normalize, **_moves(dataset, kind, train, resize, crop, flip))
    maker = KINDS[kind](dataset, train, labels, image_ops)
    mixed_seed = int(np.random.SeedSequence([seed, epoch, _pipeline(input_context)[0]]).generate_state(1)[0])
    paths = files.readable_paths(dataset, items[:, 0], local_copy)
    shuffle = train if shuffle is None else shuffle
    records = reading.read(dataset, paths, items, mixed_seed, shuffle, files.reads_in_place(dataset, local_copy))
    examples = records.map(maker.example, num_parallel_calls=tf.data.AUTOTUNE)
    options = tf.data.Options()
    if input_context:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    batch = functools.partial(maker.batch, size=batch_size, drop_last=drop_last)
    if by_shape:
        sizes = np.bincount(shapes_of(dataset)[items[:, 0]])
        count = (sizes // batch_size if drop_last else -(-sizes // batch_size)).sum()
        batches = examples.group_by_window(_shape_key, lambda _, alike: batch(alike), batch_size)
        batches = batches.apply(tf.data.experimental.assert_cardinality(count))
    else:
        batches = batch(examples)
    return batches.prefetch(tf.data.AUTOTUNE).with_options(options)


def _shape_key(image: tf.Tensor, _: object) -> tf.Tensor:
    shape = tf.shape(image, tf.int64)
    return shape[0] * 2**32 + shape[1]


def _open(path: PathLike, split: str | None) -> Dataset:
    if "tfrecord" not in open_dataset(path, split).manifest.made_with.format:
        raise InputError(f"{path} has no TFRecord shards, which tf.data needs. Convert with --format tfrecord.")
    return open_dataset(path, split, format="tfrecord")


def _pipeline(context: tf.distribute.InputContext | None) -> tuple[int, int]:
    return (context.input_pipeline_id, context.num_input_pipelines) if context else (0, 1)


def _share(items: Items, context: tf.distribute.InputContext | None, equal: bool) -> Items:
    places = order.portion(len(items), *_pipeline(context), equal)
    return items.take(np.arange(places.start, places.stop), axis=0, mode="wrap")


def _moves(dataset: Dataset, kind: str, train: bool, resize: Sides | None, crop: Sides | None, flip: bool) -> Json:
    is_default = resize is None and crop is None and not flip
    if is_default and kind in ("caption", "image_captions") and not has_buckets(dataset):
        before = size_before_crop(dataset.manifest)
        resize, crop, flip = (before and before[::-1], CAPTION_SIDE, True) if train else (CAPTION_SIDE, None, False)
    return {
        "resize": None if resize is None else width_and_height(resize),
        "crop": None if crop is None else width_and_height(crop),
        "flip": flip,
    }
