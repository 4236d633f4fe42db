"""Detections as the model gave them, and how they are to be read."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from transforms_lib.evaluation.metrics.tables import Detections
from transforms_lib.images.geometry import Fit, Geometry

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
    # For the set-up check: other readings, each by the flags that give it, and how to mend any other order of classes.
    other_placings: Mapping[str, Placing] = dataclasses.field(default_factory=dict)
    other_classes: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    class_remedy: str = "give the model's order with --names"

    def in_source_pixels(self) -> Detections:
        if self.geometries is None:
            return self.table
        images, starts = np.unique(self.table.images, return_index=True)
        boxes = self.table.boxes.copy()
        for image, own in zip(images.tolist(), np.split(boxes, starts)[1:], strict=True):
            geometry = self.geometries[image]
            are_fractions = (own[:, :2] + own[:, 2:]).max() <= 2 * _FARTHEST_FRACTION
            own[:] = geometry.unmap_boxes(own * (geometry.canvas * 2) if are_fractions else own)
        return dataclasses.replace(self.table, boxes=boxes)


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
