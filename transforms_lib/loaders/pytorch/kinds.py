"""The options of a loader, and what comes with the images in each kind of batch."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from multiprocessing.context import BaseContext
from typing import Any, TypeAlias

import numpy as np
import torch

from transforms_lib.augment import targets
from transforms_lib.augment.compose import Compose
from transforms_lib.augment.geometric import RandomCrop, RandomHorizontalFlip, Resize
from transforms_lib.augment.targets import Target
from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError
from transforms_lib.images.deferred import Deferred
from transforms_lib.images.geometry import Geometry
from transforms_lib.images.resizing import void_for
from transforms_lib.loaders.items import CAPTION_SIDE, ITEMS, Items, each_captioned_image, has_buckets, size_before_crop
from transforms_lib.loaders.labels import (
    Caption,
    CaptionForm,
    Fields,
    column,
    detection_numbering,
    mask_numbering,
    numbering,
)
from transforms_lib.loaders.pytorch.tensors import Placed, padded_stack
from transforms_lib.records import source_id
from transforms_lib.storage.base import PathLike
from transforms_lib.text.vocabulary import Vocabulary

_TARGET_KEYS = (*targets.ARRAYS, *targets.BOOKKEEPING, targets.BOX_FORMAT, "id", "image_id", "im_info")
Label: TypeAlias = Any  # of one example, which each kind has its own type for
Example = tuple[Any, ...]  # pixels, a label, and perhaps fields; or all of that but the pixels
Batch = tuple[Any, ...]  # the same for several


@dataclass(frozen=True, kw_only=True)
class Options:
    train: bool | None = None  # by default, whether a word of the split's name starts with "train"
    shuffle: bool | None = None  # as `train`
    reshuffle: bool = True  # each whole pass moves on to the next epoch
    seed: int = 0
    transform: object = "default"  # or None for none. It gets 8-bit RGB whatever the encoding
    mosaic: float = 0  # the share of training images that are made of four
    normalize: bool = True  # False gives RGB on the 0-1 scale
    labels: str = "stored"  # or "index", or "index+1"
    text: bool = False  # captions as they are stored, in the place of token ids
    tokenizer: object = None  # of Hugging Face, or its name or file
    max_length: int | None = None  # in tokens
    captions: str = "all"  # or "one" for each image, chosen anew each epoch
    fields: Sequence[str] | str = ()  # the user's own, or "all"
    epoch_size: int | None = None  # in items over all ranks; by default as many as there are
    balance: str | None = None  # "class" draws each class equally often
    batch_by: str | None = "default"  # "shape", as for buckets, or None
    drop_last: bool = False
    collate_fn: Callable[[list[Example]], Any] | None = None  # of finished examples, as a MapDataset's
    pin_memory: bool | None = None  # by default, only on the way to a GPU
    device: torch.device | str | int | None = None
    decode: str = "auto"  # which is "cpu"; or "gpu", on `device`
    rank: int | None = None  # these two come from torch.distributed, if it is initialised when a pass starts
    world_size: int | None = None
    num_workers: int = 0
    prefetch_factor: int | None = None  # these two go to torch's DataLoader
    multiprocessing_context: str | BaseContext | None = None
    format: str | None = None
    run_length: int = 8  # neighbouring records that a shuffle reads in one request
    cache: PathLike | None = None  # a local folder for what is read from an object store
    cache_size: float | str | None = None  # bytes, or as in "50GB"


class Kind(ABC):
    name: str
    own_options: tuple[str, ...] = ()
    has_target = False  # whether the label goes through the transform with its image
    numbering = staticmethod(numbering)
    vocabulary: Vocabulary | None = None  # where it is not the dataset's

    def __init__(self, dataset: Dataset, train: bool, options: Options) -> None:
        for name in {*_Captioned.own_options, *Detection.own_options} - set(self.own_options):
            if getattr(options, name) != getattr(Options, name):
                raise InputError(f"{name}= does nothing for {self.name} batches. Leave it out.")
        if options.batch_by not in ("default", "shape", None):
            raise InputError(f'batch_by={options.batch_by!r} is not known. Give "shape" or None.')
        self.train = train
        self.by_shape = options.batch_by == "shape" or (options.batch_by == "default" and has_buckets(dataset))
        self.numbers = self.numbering(dataset, options.labels)
        self.fields = Fields(dataset, options.fields, self.name == Detection.name)

    def items(self, dataset: Dataset) -> Items:
        return ITEMS[self.name](dataset)

    def default_transform(self) -> Compose:
        return Compose([])

    @abstractmethod
    def label(self, record: Record, caption: int) -> Label: ...

    def completed(self, record: Record, label: Label) -> Example:
        """All of an example but its image."""
        fields = {name: record.fields[name] for name in self.fields.of_images}
        return (label, fields) if fields else (label,)

    def of_one_size(self, examples: Iterable[Example]) -> Iterable[Example]:
        """Where this kind pads the examples of a batch."""
        return examples

    def collate(self, labels: Sequence[object], fields: Sequence[dict[str, object]] = ()) -> Batch:
        """All of a batch but its images."""
        types = self.fields.of_images
        columns = [{name: column([each[name] for each in fields], types[name]) for name in types}] if fields else []
        return *self._collate(labels), *columns

    def _collate(self, labels: Sequence[object]) -> Batch:
        return (list(labels),)


class _Captioned(Kind):
    own_options = ("text", "tokenizer", "max_length", "captions")

    def __init__(self, dataset: Dataset, train: bool, options: Options) -> None:
        super().__init__(dataset, train, options)
        if options.captions not in ("all", "one"):
            raise InputError(f'captions={options.captions!r} is not known. Give "all" or "one".')
        self._takes_one = options.captions == "one"
        self.form = CaptionForm(dataset, options.text, options.tokenizer, options.max_length)
        self.vocabulary = self.form.vocabulary
        self._before_crop = size_before_crop(dataset.manifest)

    def items(self, dataset: Dataset) -> Items:
        """In stored order where they are shuffled in runs, and one caption stands for its image."""
        if self._takes_one and self.name == Captions.name:
            return np.sort(each_captioned_image(dataset), axis=0)
        return super().items(dataset)

    def default_transform(self) -> Compose:
        if self.by_shape:
            return Compose([])
        size = CAPTION_SIDE, CAPTION_SIDE
        shrink = [Resize(self._before_crop[::-1])] if self._before_crop else []
        return Compose([*shrink, RandomCrop(size), RandomHorizontalFlip()] if self.train else [Resize(size)])

    def _any_caption(self, record: Record) -> Caption:
        return self.form(record, random.randrange(len(record.captions)))


class Captions(_Captioned):
    name = "caption"

    def label(self, record: Record, caption: int) -> Caption:
        return self._any_caption(record) if self._takes_one else self.form(record, caption)

    def _collate(self, labels: Sequence[Label]) -> Batch:
        if self.form.is_text:
            return (list(labels),)
        lengths = [len(tokens) for tokens in labels]
        padded = [tokens + [self.form.pad_id] * (max(lengths) - len(tokens)) for tokens in labels]
        return np.array(padded, np.int64), lengths


class ImageCaptions(_Captioned):
    name = "image_captions"

    def label(self, record: Record, caption: int) -> list[Caption]:
        if self._takes_one:
            return [self._any_caption(record)]
        return [self.form(record, number) for number in range(len(record.captions))]


class Classification(Kind):
    name = "classification"

    def __init__(self, dataset: Dataset, train: bool, options: Options) -> None:
        super().__init__(dataset, train, options)
        self._is_multi_label = bool(dataset.manifest.contents.multi_label)

    def label(self, record: Record, caption: int) -> int | np.ndarray:
        """Where images may have several classes, 1 or 0 for each number, as binary cross entropy takes them."""
        if self._is_multi_label:
            ticked = np.zeros(max(self.numbers.values()) + 1, np.float32)
            ticked[[self.numbers[label] for label in record.image_labels]] = 1
            return ticked
        if record.label not in self.numbers:
            raise InputError(f"Image {record.id} has no class of its own. Give it one, or convert with --exclude.")
        return self.numbers[record.label]

    def _collate(self, labels: Sequence[Label]) -> tuple[np.ndarray]:
        return (np.stack(labels) if self._is_multi_label else np.array(labels, np.int64),)


class Detection(Kind):
    name = "detection"
    own_options = ("mosaic",)
    has_target = True
    numbering = staticmethod(detection_numbering)

    def __init__(self, dataset: Dataset, train: bool, options: Options) -> None:
        super().__init__(dataset, train, options)
        self._keypoint_names = dataset.manifest.keypoint_names
        contents = dataset.manifest.contents
        self._has_wide_masks = contents.wide_masks
        self._image_keys, self._object_keys = self.fields.keys(
            {*_TARGET_KEYS} - {"" if contents.corners else "corners"}
        )

    def label(self, record: Record, caption: int) -> Target:
        about = record.annotation
        geometry = Geometry.of(about)
        optional = {"masks": record.lazy_masks, "keypoints": record.keypoints, "corners": record.corners}
        optional["class_mask"] = record.class_mask
        target = {
            "id": record.id,
            "boxes": record.boxes,
            "labels": record.labels,
            "area": np.array([item.area for item in about.objects], np.float32),
            "iscrowd": np.array([item.crowd for item in about.objects], np.int64),
            "geometry": geometry.to_array(),
            "content": np.array(geometry.content),
            "keypoint_names": self._keypoint_names,
            **{key: value for key, value in optional.items() if value is not None},
            **{key: record.fields[name] for name, key in self._image_keys.items()},
            **{key: record.object_fields[name] for name, key in self._object_keys.items()},
            **({"per_object": list(self._object_keys.values())} if self._object_keys else {}),
        }
        wanted = [item.label in self.numbers and not (self.train and item.crowd) for item in about.objects]
        return targets.select(target, np.array(wanted, bool))

    def completed(self, record: Record, label: Target) -> tuple[Target]:
        target: Target = {"id": record.id, **targets.drawn(label)}
        target.pop("keypoint_names", None)
        target.pop("per_object", None)
        if self._has_wide_masks and "class_mask" in target:  # torch can do little with 16 unsigned bits
            target["class_mask"] = np.asarray(target["class_mask"], np.int32)
        left, top, right, bottom = target.pop("content")
        if "labels" in target:
            target["labels"] = np.array(list(map(self._number, np.asarray(target["labels"]).tolist())), np.int64)
        for name, key in self._image_keys.items():
            value = column([target.get(key, record.fields[name])], self.fields.of_images[name])
            target[key] = value.reshape(value.shape[1:]) if isinstance(value, np.ndarray) else value[0]
        for name, key in self._object_keys.items():
            if key in target:
                target[key] = column(target[key], self.fields.of_objects[name])
        target["image_id"] = np.array(source_id(target["id"]), np.int64)
        target["im_info"] = np.array([bottom - top, right - left, np.abs(target["geometry"][:2]).max()], np.float32)
        return (target,)

    def _number(self, label: int) -> int:
        if label not in self.numbers:
            raise InputError(
                f"The transform gave label {label}, which the dataset lacks. "
                "Leave labels as they are stored, and renumber them with labels= or after the loader."
            )
        return self.numbers[label]


class Segmentation(Kind):
    name = "segmentation"
    has_target = True
    numbering = staticmethod(mask_numbering)

    def __init__(self, dataset: Dataset, train: bool, options: Options) -> None:
        super().__init__(dataset, train, options)
        self._dtype = np.dtype(np.uint16 if dataset.manifest.contents.wide_masks else np.uint8)
        self.void = void_for(dataset.manifest.contents.wide_masks)

    def label(self, record: Record, caption: int) -> Target:
        geometry, mask = Geometry.of(record.annotation), record.class_mask
        mask = np.full(record.size[::-1], self.void, self._dtype) if mask is None else mask
        return {
            "id": record.id,
            "class_mask": mask,
            "geometry": geometry.to_array(),
            "content": np.array(geometry.content),
        }

    def completed(self, record: Record, label: Target) -> Example:
        if "class_mask" not in label:
            raise InputError("The transform returned a target with no `class_mask`. Return the one that it was given.")
        mask = Placed(
            np.asarray(label["class_mask"], self._dtype), np.asarray(label.get("geometry", np.full(8, np.nan)))
        )
        return super().completed(record, mask)

    def of_one_size(self, examples: Iterable[Example]) -> Iterable[Example]:
        """At the right and the bottom, with the void."""
        examples = list(examples)
        height, width = np.max([placed.masks.shape for _, placed, *_ in examples], axis=0).tolist()
        for pixels, (mask, geometry), *rest in examples:
            if mask.shape != (height, width):
                padding = (0, height - mask.shape[0]), (0, width - mask.shape[1])
                is_deferred = isinstance(pixels, Deferred)
                pixels = pixels.cropped(0, 0, (width, height)) if is_deferred else np.pad(pixels, (*padding, (0, 0)))
                mask = np.pad(mask, padding, constant_values=self.void)
                geometry = np.append(geometry[:-2], (width, height))
            yield pixels, Placed(mask, geometry), *rest

    def _collate(self, labels: Sequence[Label]) -> Batch:
        """Of a worker's examples, or of those that a MapDataset has given out."""
        if isinstance(labels[0], Placed):
            return (Placed(*map(np.stack, zip(*labels, strict=True))),)
        return (padded_stack(labels, self.void),)


KINDS: dict[str, type[Kind]] = {
    kind.name: kind for kind in (Captions, ImageCaptions, Classification, Detection, Segmentation)
}
