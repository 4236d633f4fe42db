"""From detections as a model gave them to the source's pixels and the truth's classes."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from transforms_lib.detection.detections import CONFIDENT, OF_INPUT, Detections
from transforms_lib.images.geometry import Geometry
from transforms_lib.prediction.classes import NO_CLASS, RunModel
from transforms_lib.prediction.protocols import Protocol
from transforms_lib.records import Rle
from transforms_lib.settings.evaluation import EvaluationSettings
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
    class_masks: Sequence[bytes] = ()  # for each image, a PNG of the channel of each of its source's pixels


@dataclasses.dataclass
class RunEvidence:
    """What a whole run's detections say of how they are to be read, which no one image could."""

    farthest_centre: float = 0
    lowest_score: float = math.inf
    highest_score: float = 0
    confident: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)  # by channel

    @classmethod
    def of(cls, batches: Iterable[DecodedBatch]) -> "RunEvidence":
        seen = cls()
        for found in (batch.found for batch in batches):
            centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
            seen.farthest_centre = max(seen.farthest_centre, centres.max(initial=0))
            seen.lowest_score = min(seen.lowest_score, found.scores.min(initial=math.inf))
            seen.highest_score = max(seen.highest_score, found.scores.max(initial=0))
            seen.confident.update(found.classes[found.scores >= CONFIDENT].tolist())
        return seen

    def are_fractions(self, settings: PredictionSettings) -> bool:
        """Not once tiles are merged, which leaves source pixels."""
        return not settings.tile and self.were_fractions(settings)

    def were_fractions(self, settings: PredictionSettings) -> bool:
        """As the model gave them."""
        if isinstance(settings, EvaluationSettings) and settings.boxes != "source" and not settings.has_fractions:
            return settings.boxes == "fractions"
        units = settings.head_spec.units
        return units == "fractions" or (units == "either" and self.farthest_centre <= _FARTHEST_FRACTION)

    def as_probabilities(self, found: Detections) -> Detections:
        return as_probabilities(found, self.lowest_score, self.highest_score)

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
        placed = Detections(**{name: None if column is None else column.copy() for name, column in vars(found).items()})  # type: ignore[arg-type]
        images, starts, counts = np.unique(found.images, return_index=True, return_counts=True)
        for image, start, count in zip(images.tolist(), starts.tolist(), counts.tolist(), strict=True):
            self._place(placed[start : start + count], self.geometries[image])
        return placed

    def _place(self, own: Detections, exact: Geometry) -> None:
        """In place."""
        geometry = self.protocol.way_back(exact)
        units = geometry.canvas if self.are_fractions else (1, 1)
        own.boxes[:] = geometry.unmap_boxes(own.boxes * (units * 2), self.protocol.clips)
        if own.corners is not None:
            own.corners[:] = geometry.unmap_points(own.corners * units)
        if own.keypoints is not None:
            points = geometry.unmap_points(own.keypoints[..., :2] * units)
            own.keypoints[..., :2] = points.clip(0, geometry.source) if self.protocol.clips else points
        if own.masks is not None:
            own.masks[:] = [self._mask(rle, exact) for rle in own.masks]

    def _mask(self, rle: Rle, geometry: Geometry) -> Rle:
        size = rle["size"][1], rle["size"][0]
        if OF_INPUT not in rle and size == geometry.source:
            return rle
        from transforms_lib.images.patches import Patch  # which loads the codecs

        geometry = geometry if OF_INPUT in rle else Geometry(geometry.source, size, (0, 0), size)
        return (
            Patch.of_rle(rle).unmapped(geometry, self.protocol.erodes_masks and OF_INPUT in rle).as_rle(geometry.source)
        )


def as_probabilities(found: Detections, lowest: float, highest: float) -> Detections:
    """A classifier of several labels may give logits, as the range of a whole run's scores shows."""
    return (
        found
        if lowest >= 0 and highest <= 1
        else dataclasses.replace(found, scores=np.exp(-np.logaddexp(0, -found.scores)))
    )


def with_classes(found: Detections, classes: np.ndarray) -> Detections:
    return dataclasses.replace(found, classes=classes)[classes != NO_CLASS]
