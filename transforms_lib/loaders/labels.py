"""The form in which a loader gives class numbers, captions and the user's own fields."""

import os
import tempfile
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.record import Record
from transforms_lib.dataset.schema import shape_of
from transforms_lib.errors import InputError
from transforms_lib.loaders.mixture import Mixture, parts_of
from transforms_lib.loaders.order import require_at_least
from transforms_lib.text.subwords import TOKENIZER, SpecialIds, Subwords
from transforms_lib.text.vocabulary import Vocabulary

_FIRST_NUMBER = {"index": 0, "index+1": 1}
Caption = str | list[int]
_DTYPES = {"bool": np.bool_, "int": np.int64, "float": np.float64}


def numbering(dataset: Dataset, labels: str) -> dict[int, int]:
    """From stored label to the loader's. A background has no index, and so is only in "stored"."""
    classes = dataset.manifest.classes
    if labels == "stored":
        return {item.label: item.label for item in classes}
    if labels not in _FIRST_NUMBER:
        raise InputError(f'labels={labels!r} is not known. Give "stored", "index" or "index+1".')
    return {item.label: item.index + _FIRST_NUMBER[labels] for item in classes if item.index is not None}


def detection_numbering(dataset: Dataset, labels: str) -> dict[int, int]:
    for part in parts_of(dataset):
        if part.manifest.contents.image_labels:
            raise InputError(f"{part.path} holds class folders, which have no boxes. Load it for classification.")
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


def mask_numbering(dataset: Dataset, labels: str) -> dict[int, int]:
    if labels != "stored":
        raise InputError("labels= does nothing for segmentation batches. Leave it out, or convert with --classes.")
    return numbering(dataset, labels)


def stored_pad_id(dataset: Dataset) -> int:
    """Without reading the vocabulary."""
    special = dataset.manifest.special_token_ids
    return special.pad if special else Vocabulary.pad_token_id


class CaptionForm:
    def __init__(self, dataset: Dataset, text: bool, tokenizer: object, max_length: int | None) -> None:
        if text and (tokenizer is not None or max_length is not None):
            raise InputError("text=True gives captions as they are stored. Leave out it, or tokenizer and max_length.")
        if max_length is not None:
            require_at_least(2, max_length=max_length)
        self.is_text, self._max_length = text, max_length
        self.vocabulary: Vocabulary | None = None if tokenizer is None else _subwords(tokenizer)
        if isinstance(dataset, Mixture) and not (text or self.vocabulary):  # whose parts' stored ids differ
            self.vocabulary = dataset.vocabulary
        self.pad_id = self.vocabulary.pad_token_id if self.vocabulary else stored_pad_id(dataset)
        special = dataset.manifest.special_token_ids
        stored_end = special.eos if special else Vocabulary.eos_token_id
        self._end_id = self.vocabulary.eos_token_id if self.vocabulary else stored_end

    def __call__(self, record: Record, number: int) -> Caption:
        if self.is_text:
            return record.captions[number]
        ids = self.vocabulary.encode(record.captions[number]) if self.vocabulary else record.tokens[number]
        if self._max_length is None or len(ids) <= self._max_length:
            return ids
        return [*ids[: self._max_length - 1], ids[-1]] if ids[-1] == self._end_id else ids[: self._max_length]


def _subwords(tokenizer: Any) -> Subwords:
    """From a name or a path, a tokenizer of `transformers`, or one of `tokenizers`."""
    if isinstance(tokenizer, Subwords):
        return tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        return Subwords.load(tokenizer)
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        raise InputError(
            f"tokenizer={type(tokenizer).__name__} has no tokenizer.json behind it. Give a fast Hugging Face "
            "tokenizer, its name or its file, or pass text=True and tokenize each batch yourself."
        )
    if backend is tokenizer:  # which does not say what its special tokens are for, any more than a file does
        with tempfile.TemporaryDirectory() as folder:
            backend.save(os.path.join(folder, TOKENIZER))
            return Subwords.load(folder)
    copied = type(backend).from_str(backend.to_str())
    copied.no_truncation()  # `transformers` leaves the last call's settings behind
    pad, bos, eos, sep, unk = (getattr(tokenizer, f"{role}_token_id") for role in ("pad", "bos", "eos", "sep", "unk"))
    end = sep if eos is None else eos
    return Subwords(copied.to_str().encode(), SpecialIds((end or 0) if pad is None else pad, bos, end, unk))


class Fields:
    """The chosen fields of images, and of objects where the batch has objects."""

    def __init__(self, dataset: Dataset, names: Sequence[str] | str, with_objects: bool) -> None:
        contents = dataset.manifest.contents
        of_images, of_objects = contents.fields or {}, (with_objects and contents.object_fields) or {}
        known = list(of_images | of_objects)
        names = [names] if isinstance(names, str) else list(names)
        names = known if names == ["all"] and "all" not in known else names
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"{dataset.path} has no field {unknown[0]!r} of {'images or objects' if with_objects else 'images'}. "
                + (f"Choose from: {', '.join(known)}." if known else "Convert with --fields.")
            )
        self.of_images = {name: of_images[name] for name in names if name in of_images}
        self.of_objects = {name: of_objects[name] for name in names if name in of_objects}

    def __bool__(self) -> bool:
        return bool(self.of_images or self.of_objects)

    def keys(self, taken: Collection[str]) -> tuple[dict[str, str], dict[str, str]]:
        """In a target, of images and of objects: a field's name, or where that is taken, its key in tf.data."""
        clashing = {*taken, *(self.of_images.keys() & self.of_objects.keys())}
        return (
            {name: f"field/{name}" if name in clashing else name for name in self.of_images},
            {name: f"object_field/{name}" if name in clashing else name for name in self.of_objects},
        )


def column(values: Any, kind: str) -> Any:
    """An array where one can hold them: a float that is lacking is NaN, and other types have no such value."""
    if shape := shape_of(kind):
        return np.stack([np.full(shape, np.nan, np.float32) if each is None else each for each in values])
    if kind not in _DTYPES or not isinstance(values, list) or (kind != "float" and None in values):
        return values
    return np.array(values, _DTYPES[kind])
