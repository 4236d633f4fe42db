"""Try the usual causes of a mysteriously low score on a sample, and warn of one that explains it."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from transforms_lib.detection.confusion import outcomes
from transforms_lib.detection.tables import Detections, Truth
from transforms_lib.detection.voc_scoring import score_voc
from transforms_lib.evaluation import placement
from transforms_lib.evaluation.channels import NO_CLASS
from transforms_lib.images.geometry import Fit
from transforms_lib.sources.catalog import some_of

_SAMPLE_IMAGES = 300
_LOWEST_SCORE = 0.02
_BETTER_BY_FACTOR, _BETTER_BY_AT_LEAST = 1.3, 0.05
_NEARLY_AS_GOOD = 0.9
_FITS = {
    "--resize letterbox --align top-left": ("letterbox", "top-left"),
    "--resize letterbox --align center": ("letterbox", "center"),
    "--resize stretch": ("stretch", "top-left"),
}


@dataclasses.dataclass(frozen=True)
class Unmapped:
    """Detections as the model gave them, and the settings that were given to read them by."""

    detections: Detections  # in network pixels, with channels for classes
    channels: np.ndarray
    placements: np.ndarray | None  # None for boxes that are in source pixels already
    fit: Fit | None = None  # None where the outputs themselves gave the placements

    def source_boxes(self) -> np.ndarray:
        if self.placements is None:
            return self.detections.boxes
        return placement.to_source(self.detections.boxes, self.placements[self.detections.images])


def check_setup(truth: Truth, given: Unmapped) -> list[str]:
    """At most one warning. Of alternatives that score about the same, it names the simplest."""
    images = np.unique(truth.images)
    images = images[:: len(images) // _SAMPLE_IMAGES + 1]
    truth = truth.objects(np.isin(truth.images, images))
    sampled = np.isin(given.detections.images, images) & (given.detections.scores >= _LOWEST_SCORE)
    given = dataclasses.replace(given, detections=given.detections[sampled])
    trials = [
        (_ap50(truth, dataclasses.replace(placed, classes=classes)), [fit_advice, class_advice])
        for fit_advice, placed in _placings(given, images)
        for class_advice, classes in _classings(truth, placed, given)
    ]
    given_ap, best_ap = trials[0][0], max(ap for ap, _ in trials)
    if best_ap < max(given_ap * _BETTER_BY_FACTOR, given_ap + _BETTER_BY_AT_LEAST):
        return []
    good = [(ap, list(filter(None, advice))) for ap, advice in trials if ap >= best_ap * _NEARLY_AS_GOOD]
    ap, advice = min(good, key=lambda trial: len(trial[1]))
    return [
        f"Check the set-up. On {len(images):,} images, AP50 is {given_ap:.3f} as given, and {ap:.3f} with "
        f"{' and with '.join(advice)}. The figures reported are those of the given settings."
    ]


def _ap50(truth: Truth, detections: Detections) -> float:
    return score_voc(truth, detections[detections.classes != NO_CLASS]).figures["mAP"]


def _placings(given: Unmapped, images: np.ndarray) -> Iterator[tuple[str, Detections]]:
    """The detections in source pixels: as given, then under each other way to fit an image."""
    yield "", dataclasses.replace(given.detections, boxes=given.source_boxes())
    if given.fit is None or given.fit.size is None or given.placements is None:
        return
    sizes = given.placements[images, placement.SOURCE].astype(int)
    for flags, (resize, align) in _FITS.items():
        placements = given.placements.copy()
        placements[images] = placement.fitted(given.fit._replace(resize=resize, align=align), sizes)
        if not np.array_equal(placements[images], given.placements[images]):
            boxes = dataclasses.replace(given, placements=placements).source_boxes()
            yield flags, dataclasses.replace(given.detections, boxes=boxes)


def _classings(truth: Truth, placed: Detections, given: Unmapped) -> Iterator[tuple[str, np.ndarray]]:
    """The detections' classes: as given, then under each other reading of the channels."""
    names, channels = truth.class_names, given.channels
    remedy = "correct the category ids" if given.placements is None else "give the model's order with --names"
    yield "", channels[placed.classes]
    orders = {"the classes in the truth's own order": np.arange(len(names))}
    orders["the classes in alphabetical order"] = np.argsort(names)
    orders["each class taken for the next one"] = np.append(channels[1:], NO_CLASS)
    orders["each class taken for the one before, as after a background class"] = np.append(NO_CLASS, channels[:-1])
    for advice, order in orders.items():
        if len(order) == len(channels):
            yield f"{advice} ({remedy})", order[placed.classes]
    # Any other order is learnt from the matches, for each half of the images from the other half.
    odd = np.unique(placed.images, return_inverse=True)[1] % 2 == 1
    from_even, from_odd = (_learn_order(truth, placed[half], channels) for half in (~odd, odd))
    moved = np.flatnonzero((from_even == from_odd) & (from_even != channels)).tolist()
    examples = f", such as {some_of(f'{channel} for {names[from_even[channel]]}' for channel in moved)}"
    classes = np.where(odd, from_even[placed.classes], from_odd[placed.classes])
    yield f"the classes in another order{examples if moved else ''} ({remedy})", classes


def _learn_order(truth: Truth, placed: Detections, channels: np.ndarray) -> np.ndarray:
    """For each channel, the class that its confident boxes most often cover."""
    _, actual, channel = outcomes(truth, placed, iou=0.5)
    matched = (actual >= 0) & (channel >= 0)
    pairs, votes = np.unique([channel[matched], actual[matched]], axis=1, return_counts=True)
    order = channels.copy()
    for channel, index in pairs.T[np.argsort(votes, kind="stable")]:
        order[channel] = index
    return order
