"""What each kind of loader counts as one item, and the order of the items before any shuffle."""

import copy
from collections.abc import Callable

import numpy as np

from transforms_lib.dataset.manifest import Manifest, ShardIds
from transforms_lib.dataset.reader import Dataset
from transforms_lib.errors import InputError
from transforms_lib.images.geometry import Fit, Size
from transforms_lib.sources.splits import is_training

Items = np.ndarray  # int64 (N, 2): the position of a record, and the number of one of its captions (else 0)

CAPTION_SIDE = 224  # of the caption loaders' default crop and resize
_BEFORE_CROP = 256


def each_record(dataset: Dataset) -> Items:
    return _whole(np.arange(len(dataset)))


def each_labelled_image(dataset: Dataset) -> Items:
    if not dataset.manifest.contents.image_labels:
        raise InputError(
            f"{dataset.path} has no class for whole images. Convert class folders, or load it for detection."
        )
    return each_record(dataset)


def each_masked_image(dataset: Dataset) -> Items:
    if not dataset.manifest.contents.class_masks:
        raise InputError(f"{dataset.path} has no class masks. Convert a source that has them, for VOC with --masks.")
    return each_record(dataset)


def each_caption(dataset: Dataset) -> Items:
    counts = np.array(_captioned(dataset).captions)
    records = np.repeat(np.arange(len(counts)), counts)
    return np.column_stack([records, np.arange(len(records)) - (np.cumsum(counts) - counts)[records]])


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


def _whole(records: np.ndarray) -> Items:
    return np.column_stack([records, np.zeros_like(records)])


def _captioned(dataset: Dataset) -> ShardIds:
    ids = copy.copy(dataset).ids  # a copy caches them, so that they are not sent to every worker
    if not any(ids.captions):
        raise InputError(
            f"Split {dataset.split!r} of {dataset.path} has no captions. "
            "Convert a source that has them, such as COCO with its captions_*.json."
        )
    return ids


def _id_order(image_id: str) -> tuple[bool, int, str]:
    is_number = image_id.isascii() and image_id.isdigit()
    return not is_number, int(image_id) if is_number else 0, image_id
