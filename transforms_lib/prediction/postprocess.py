"""From detections as a model gave them to the source's pixels and the truth's classes."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from transforms_lib.detection.detections import CONFIDENT, Detections
from transforms_lib.images.geometry import Geometry
from transforms_lib.prediction.classes import NO_CLASS, RunModel
from transforms_lib.prediction.protocols import Protocol
from transforms_lib.settings.prediction import PredictionSettings

_NOTICEABLE_SCORE = 0.02
_FARTHEST_FRACTION = 1.5  # of a box's centre


class DecodedBatch(NamedTuple):
    paths: Sequence[str]  # this and the next two have an entry for each image
    names: Sequence[str]
    geometries: Sequence[Geometry | None]
    found: Detections  # by position in the batch, in the pixels of the model's input, with channels for classes
    device: str
    channels: int  # the model's classes
    grid_rows: int  # of an image's output, where that may tell the size of the input; else 0
    max_det: int | None


@dataclasses.dataclass
class RunEvidence:
    """What a whole run's detections say of how they are to be read, which no one image could."""

    farthest_centre: float = 0
    lowest_score: float = math.inf
    confident: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)  # by channel

    @classmethod
    def of(cls, batches: Iterable[DecodedBatch]) -> "RunEvidence":
        seen = cls()
        for found in (batch.found for batch in batches):
            centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
            seen.farthest_centre = max(seen.farthest_centre, centres.max(initial=0))
            seen.lowest_score = min(seen.lowest_score, found.scores.min(initial=math.inf))
            seen.confident.update(found.classes[found.scores >= CONFIDENT].tolist())
        return seen

    def are_fractions(self, settings: PredictionSettings) -> bool:
        units = settings.head_spec.units
        return units == "fractions" or (units == "either" and self.farthest_centre <= _FARTHEST_FRACTION)

    def warnings(self, model: RunModel | None, settings: PredictionSettings) -> list[str]:
        if not (model and model.has_threshold and self.lowest_score > (settings.conf or 0) + _NOTICEABLE_SCORE):
            return []
        lowest = f", and none scores below {self.lowest_score:.2f}" * math.isfinite(self.lowest_score)
        return [
            f"The model was exported with nms=True, which builds in a threshold on its detections{lowest}. "
            "That lowers AP. Export it without nms=True, or with conf=0.001."
        ]


@dataclasses.dataclass(frozen=True)
class Postprocess:
    """How one run's detections are to be read. They must come in the order of their images."""

    class_of_channel: np.ndarray
    geometries: dict[int, Geometry] | None = None  # by image; None for boxes that are in source pixels already
    are_fractions: bool = False  # of the model's input
    protocol: Protocol = dataclasses.field(default_factory=Protocol)

    def __call__(self, found: Detections) -> Detections:
        """Less those of no class."""
        return with_classes(self.in_source_pixels(found), self.class_of_channel[found.classes])

    def in_source_pixels(self, found: Detections) -> Detections:
        if self.geometries is None:
            return found
        images, starts = np.unique(found.images, return_index=True)
        boxes = found.boxes.copy()
        for image, own in zip(images.tolist(), np.split(boxes, starts)[1:], strict=True):
            geometry = self.protocol.way_back(self.geometries[image])
            scaled = own * (geometry.canvas * 2) if self.are_fractions else own
            own[:] = geometry.unmap_boxes(scaled, self.protocol.clips)
        return dataclasses.replace(found, boxes=boxes)


def with_classes(found: Detections, classes: np.ndarray) -> Detections:
    return dataclasses.replace(found, classes=classes)[classes != NO_CLASS]
