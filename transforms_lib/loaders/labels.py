"""The numbers that a loader gives to classes."""

from transforms_lib.dataset.reader import Dataset
from transforms_lib.errors import InputError

_FIRST_NUMBER = {"index": 0, "index+1": 1}


def numbering(dataset: Dataset, labels: str) -> dict[int, int]:
    """From stored label to the loader's. A background has no index, and so is only in "stored"."""
    classes = dataset.manifest.classes
    if labels == "stored":
        return {item.label: item.label for item in classes}
    if labels not in _FIRST_NUMBER:
        raise InputError(f'labels={labels!r} is not known. Give "stored", "index" or "index+1".')
    return {item.label: item.index + _FIRST_NUMBER[labels] for item in classes if item.index is not None}


def detection_numbering(dataset: Dataset, labels: str) -> dict[int, int]:
    if dataset.manifest.contents.image_labels:
        raise InputError(f"{dataset.path} holds class folders, which have no boxes. Load it for classification.")
    manifest = dataset.manifest
    has_objects = any(split.objects for split in manifest.splits.values())
    for item in manifest.classes:
        is_ground = manifest.contents.class_masks and (not has_objects or item.name.strip("_").lower() == "background")
        if labels == "stored" and item.label == 0 and item.index is not None and not is_ground:
            raise InputError(
                f"Class {item.name!r} of {dataset.path} has label 0, which detectors take for background. "
                'Pass labels="index+1", or labels="index" for a detector with no background class.'
            )
    return numbering(dataset, labels)
