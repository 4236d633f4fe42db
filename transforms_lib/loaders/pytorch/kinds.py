"""What comes with the images in each kind of batch.

Workers make it from arrays and lists, which are cheap to send; `finish` makes tensors in the main process.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from transforms_lib.images.transforms import Compose, RandomCrop, RandomHorizontalFlip, Resize, targets
from transforms_lib.images.transforms.targets import Target
from transforms_lib.loaders.items import CAPTION_SIDE
from transforms_lib.loaders.labels import detection_numbering, numbering
from transforms_lib.records import source_id
from transforms_lib.shards.dataset import Dataset
from transforms_lib.shards.record import Record


class Kind(ABC):
    name: str
    has_target = False  # whether the label goes through the transform with its image

    def __init__(self, dataset: Dataset, train: bool, labels: str) -> None:
        self.train = train
        self.numbers = (detection_numbering if self.has_target else numbering)(dataset, labels)
        self.keypoint_names = dataset.manifest.keypoint_names

    def default_transform(self) -> Compose:
        return Compose([])

    @abstractmethod
    def label(self, record: Record, caption: int) -> Any: ...

    def collate(self, labels: Sequence[Any]) -> Any:
        return list(labels)

    @abstractmethod
    def finish(self, labels: Any, device: torch.device) -> tuple[Any, ...]: ...


class _Captioned(Kind):
    def default_transform(self) -> Compose:
        size = CAPTION_SIDE, CAPTION_SIDE
        return Compose([RandomCrop(size), RandomHorizontalFlip()] if self.train else [Resize(size)])


class Captions(_Captioned):
    name = "caption"

    def label(self, record: Record, caption: int) -> list[int]:
        return record.tokens[caption]

    def collate(self, labels: Sequence[list[int]]) -> tuple[np.ndarray, list[int]]:
        lengths = [len(tokens) for tokens in labels]
        return np.array([tokens + [0] * (max(lengths) - len(tokens)) for tokens in labels], np.int64), lengths

    def finish(self, labels: tuple[np.ndarray, list[int]], device: torch.device) -> tuple[torch.Tensor, list[int]]:
        return _tensor(labels[0], device), labels[1]


class ImageCaptions(_Captioned):
    name = "image_captions"

    def label(self, record: Record, caption: int) -> list[list[int]]:
        return record.tokens

    def finish(self, labels: list[list[list[int]]], device: torch.device) -> tuple[list[list[list[int]]]]:
        return (labels,)


class Classification(Kind):
    name = "classification"

    def label(self, record: Record, caption: int) -> int:
        return self.numbers[record.labels[0]]

    def finish(self, labels: list[int], device: torch.device) -> tuple[torch.Tensor]:
        return (_tensor(np.array(labels, np.int64), device),)


class Detection(Kind):
    name = "detection"
    has_target = True

    def label(self, record: Record, caption: int) -> Target:
        about = record.annotation
        left, top = max(about.offset[0], 0), max(about.offset[1], 0)
        sizes = about.source_width, about.source_height, about.width, about.height
        optional = {"masks": record.masks, "keypoints": record.keypoints, "class_mask": record.class_mask}
        target = {
            "id": record.id,
            "boxes": record.boxes,
            "labels": record.labels,
            "area": np.array([item.area for item in about.objects], np.float32),
            "iscrowd": np.array([item.crowd for item in about.objects], np.int64),
            "geometry": np.array([*about.scale, *about.offset, *sizes], np.float64),
            "content": np.array([left, top, left + about.content_width, top + about.content_height]),
            "keypoint_names": self.keypoint_names,
            **{key: value for key, value in optional.items() if value is not None},
        }
        wanted = [item.label in self.numbers and not (self.train and item.crowd) for item in about.objects]
        return targets.select(target, np.array(wanted, bool))

    def collate(self, labels: Sequence[Target]) -> list[Target]:
        return [self._completed(dict(target)) for target in labels]

    def _completed(self, target: Target) -> Target:
        del target["keypoint_names"]
        left, top, right, bottom = target.pop("content")
        return target | {
            "labels": np.array([self.numbers[label] for label in target["labels"].tolist()], np.int64),
            "image_id": np.array(source_id(target["id"]), np.int64),
            "im_info": np.array([bottom - top, right - left, np.abs(target["geometry"][:2]).max()], np.float32),
        }

    def finish(self, labels: list[Target], device: torch.device) -> tuple[list[Target]]:
        return ([{key: _field(key, value, device) for key, value in target.items()} for target in labels],)


def _field(key: str, value: Any, device: torch.device) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    # Only the host reads the geometry, and not every device has float64.
    return _tensor(value, torch.device("cpu") if key == "geometry" else device)


def _tensor(values: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(device, non_blocking=True)
