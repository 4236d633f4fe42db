"""What each kind of loader counts as one item, the items' order before any shuffle, and their shapes and classes."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from transforms_lib import storage
from transforms_lib.dataset.manifest import Manifest, ShardIds
from transforms_lib.dataset.reader import Dataset
from transforms_lib.errors import InputError
from transforms_lib.images.geometry import Fit, Size
from transforms_lib.loaders.mixture import parts_of
from transforms_lib.sources.splits import is_training

if TYPE_CHECKING:
    import pyarrow as pa

Items = np.ndarray  # int64 (N, 2): the position of a record, and the number of one of its captions (else 0)

CAPTION_SIDE = 224  # of the caption loaders' default crop and resize
_BEFORE_CROP = 256
NO_CLASS = -1
T = TypeVar("T")


def each_record(dataset: Dataset) -> Items:
    return _whole(np.arange(len(dataset)))


def each_labelled_image(dataset: Dataset) -> Items:
    for part in parts_of(dataset):
        if not part.manifest.contents.image_labels:
            raise InputError(
                f"{part.path} has no class for whole images. Convert class folders, or load it for detection."
            )
    return each_record(dataset)


def each_masked_image(dataset: Dataset) -> Items:
    for part in parts_of(dataset):
        if not part.manifest.contents.class_masks:
            raise InputError(f"{part.path} has no class masks. Convert a source that has them, for VOC with --masks.")
    return each_record(dataset)


def each_caption(dataset: Dataset) -> Items:
    return np.column_stack(unrolled(np.array(_captioned(dataset).captions)))


def each_captioned_image(dataset: Dataset) -> Items:
    """By ascending id: numbers first, and as numbers."""
    ids = _captioned(dataset)
    return _whole(np.array(sorted(np.flatnonzero(ids.captions), key=lambda record: _id_order(ids.id[record]))))


ITEMS: dict[str, Callable[[Dataset], Items]] = {
    "caption": each_caption,
    "image_captions": each_captioned_image,
    "detection": each_record,
    "classification": each_labelled_image,
    "segmentation": each_masked_image,
}


def chosen_kind(dataset: Dataset, kind: str | None) -> str:
    """With none given, that which suits what the dataset holds."""
    if kind is None:
        contents = dataset.manifest.contents
        if contents.image_labels:
            return "classification"
        has_objects = any(split.objects for split in dataset.manifest.splits.values())
        return "caption" if contents.captions and not has_objects else "detection"
    if kind not in ITEMS:
        raise InputError(f"kind={kind!r} is not known. Give one of: {', '.join(ITEMS)}.")
    return kind


def trains_by_default(kind: str, split: str) -> bool:
    return kind != "image_captions" and is_training(split)


def size_before_crop(manifest: Manifest) -> Size | None:
    """What a caption's image must be stretched to, if anything, for the default crop to leave most of it."""
    stored = stored_size(manifest)
    if stored and max(stored) <= _BEFORE_CROP:
        return None
    width, height = stored or (_BEFORE_CROP, _BEFORE_CROP)
    return min(width, _BEFORE_CROP), min(height, _BEFORE_CROP)


def stored_size(manifest: Manifest) -> Size | None:
    """Width and height, where all images share them."""
    return Fit.of(manifest.made_with).fixed_size


def has_buckets(dataset: Dataset) -> bool:
    return any(part.manifest.made_with.resize == "bucket" for part in parts_of(dataset))


def shapes_of(dataset: Dataset) -> np.ndarray:
    """For each record, a number that those of the same width and height share."""
    sizes = np.concatenate([np.reshape(_sizes(part), (-1, 2)) for part in parts_of(dataset)]).astype(np.int64)
    return np.unique(sizes[:, 0] << 32 | sizes[:, 1], return_inverse=True)[1]


def _sizes(part: Dataset) -> np.ndarray:
    if fixed := stored_size(part.manifest):
        return np.tile(fixed, (len(part), 1))
    if len(listed := copy.copy(part).ids.size or []) == len(part):
        return np.array(listed)
    return np.concatenate(_from_labels(part, lambda table: np.column_stack([table["width"], table["height"]])))


def classes_of(dataset: Dataset) -> np.ndarray:
    """Rows of a record and one of its classes, by its own dataset's label, in order. One with none has NO_CLASS."""
    each = [labels for part in parts_of(dataset) for shard in _from_labels(part, _classes) for labels in shard]
    if not any(each):
        raise InputError(f'{dataset.path} has no classes of images or objects. Leave out balance="class".')
    return np.array([(record, label) for record, labels in enumerate(each) for label in labels or [NO_CLASS]])


def _classes(table: "pa.Table") -> list[list[int]]:
    """Those of whole images, or else those of objects that are no crowds."""
    if "label" in table.column_names:
        return [[] if label is None else [label] for label in table["label"].to_pylist()]
    if "labels" in table.column_names:
        return [labels or [] for labels in table["labels"].to_pylist()]
    objects, each = table["objects"].combine_chunks(), [set[int]() for _ in range(len(table))]
    columns = objects.value_parent_indices(), objects.flatten().field("label"), objects.flatten().field("crowd")
    for record, label, is_crowd in zip(*(column.to_pylist() for column in columns), strict=True):
        if not is_crowd:
            each[record].add(label)
    return list(map(sorted, each))


def _from_labels(part: Dataset, take: Callable[["pa.Table"], T]) -> list[T]:
    """For each shard. Only Parquet gives its labels without its images, so it is read wherever it is stored."""
    if part.format != "parquet" and "parquet" in part.manifest.made_with.format:
        part = Dataset(part.path, part.split, "parquet")
    return list(storage.in_threads(lambda shard: take(part.reader(shard).to_arrow()), range(len(part.shards))))


def unrolled(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each number as often as its count, and which time that is."""
    numbers = np.repeat(np.arange(len(counts)), counts)
    return numbers, np.arange(len(numbers)) - (np.cumsum(counts) - counts)[numbers]


def _whole(records: np.ndarray) -> Items:
    return np.column_stack([records, np.zeros_like(records)])


def _captioned(dataset: Dataset) -> ShardIds:
    for part in parts_of(dataset):
        if not part.manifest.splits[part.split].captions:
            raise InputError(
                f"Split {part.split!r} of {part.path} has no captions. "
                "Convert a source that has them, such as COCO with its captions_*.json."
            )
    return copy.copy(dataset).ids  # a copy caches them, so that they are not sent to every worker


def _id_order(image_id: str) -> tuple[bool, int, str]:
    is_number = image_id.isascii() and image_id.isdigit()
    return not is_number, int(image_id) if is_number else 0, image_id
