"""Detections as the model gave them, and how they are to be read."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from transforms_lib.evaluation.metrics.matching import CONFIDENT
from transforms_lib.evaluation.plan import RunModel
from transforms_lib.evaluation.tables import Detections
from transforms_lib.images.geometry import Fit, Geometry
from transforms_lib.prediction.protocols import Protocol
from transforms_lib.settings.prediction import QUERY_HEADS, EvaluationSettings

_OF_OPEN_UNITS = ("yolov8", "decoded", "end2end")  # the heads that decode their own boxes
_NOTICEABLE_SCORE = 0.02
_FARTHEST_FRACTION = 1.5  # of a box's centre

Placing = Callable[[int], Geometry]  # an image's way to the network, by its position


@dataclasses.dataclass(frozen=True)
class RawDetections:
    table: Detections  # in the order of the images, in network pixels, and with channels for classes
    scored: np.ndarray  # for each image, whether it counts
    class_of_channel: np.ndarray
    geometries: dict[int, Geometry] | None = None  # by scored image; None for boxes in source pixels
    device: str = "cpu"  # where they were decoded; several, with commas between, if the workers differed
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    are_fractions: bool = False  # of the network's input
    protocol: Protocol = dataclasses.field(default_factory=Protocol)
    max_det: int | None = None
    # For the set-up check: other readings, each by the flags that give it, and how to mend any other order of classes.
    other_placings: Mapping[str, Placing] = dataclasses.field(default_factory=dict)
    other_classes: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    class_remedy: str = "list the model's classes in order in a file, and give it as --names"

    def in_source_pixels(self) -> Detections:
        if self.geometries is None:
            return self.table
        images, starts = np.unique(self.table.images, return_index=True)
        boxes = self.table.boxes.copy()
        for image, own in zip(images.tolist(), np.split(boxes, starts)[1:], strict=True):
            geometry = self.protocol.way_back(self.geometries[image])
            own[:] = geometry.unmap_boxes(
                own * (geometry.canvas * 2) if self.are_fractions else own, self.protocol.clips
            )
        return dataclasses.replace(self.table, boxes=boxes)


@dataclasses.dataclass
class RunEvidence:
    """What a whole run's detections say of how they are to be read, which no one image could."""

    farthest_centre: float = 0
    lowest_score: float = math.inf
    confident: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)  # by channel

    @classmethod
    def of(cls, batches: Iterable[np.ndarray]) -> "RunEvidence":
        """From the rows of DecodedBatches."""
        found = cls()
        for rows in batches:
            found.farthest_centre = max(found.farthest_centre, (rows[:, :2] + rows[:, 2:4]).max(initial=0) / 2)
            found.lowest_score = min(found.lowest_score, rows[:, 4].min(initial=math.inf))
            found.confident.update(rows[rows[:, 4] >= CONFIDENT, 5].astype(int).tolist())
        return found

    def are_fractions(self, settings: EvaluationSettings) -> bool:
        if settings.head in QUERY_HEADS or settings.boxes != "source":
            return settings.head in QUERY_HEADS or settings.boxes == "fractions"
        return settings.head in _OF_OPEN_UNITS and self.farthest_centre <= _FARTHEST_FRACTION

    def warnings(self, model: RunModel | None, settings: EvaluationSettings) -> list[str]:
        if not (model and model.has_threshold and self.lowest_score > (settings.conf or 0) + _NOTICEABLE_SCORE):
            return []
        lowest = f", and none scores below {self.lowest_score:.2f}" * math.isfinite(self.lowest_score)
        return [
            f"The model was exported with nms=True, which builds in a threshold on its detections{lowest}. "
            "That lowers AP. Export it without nms=True, or with conf=0.001."
        ]


def in_order(detections: Detections, scored: np.ndarray) -> Detections:
    rows = np.flatnonzero(scored[detections.images])
    return detections[rows[np.argsort(detections.images[rows], kind="stable")]]


def usual_fits(given: Fit) -> dict[str, Fit]:
    """The ways in which models' inputs are brought to a size, by their flags."""
    plain = given._replace(resize="letterbox", stride=None, stride_pad=0)
    return {
        "--resize letterbox --align top-left": plain._replace(align="top-left"),
        "--resize letterbox --align center": plain._replace(align="center"),
        "--resize stretch": plain._replace(resize="stretch"),
        **padded_fits(given),
    }


def padded_fits(given: Fit) -> dict[str, Fit]:
    """Ultralytics' letterboxes: to predict, to validate, and to predict with a model of stride 64."""
    centred = given._replace(resize="letterbox", align="center", round="nearest", stride=32, stride_pad=0)
    flags = "--resize letterbox --align center --round nearest"
    return {
        f"{flags} --stride 32": centred,
        f"{flags} --stride 32 --stride-pad 0.5": centred._replace(stride_pad=0.5),
        f"{flags} --stride 64": centred._replace(stride=64),
    }
