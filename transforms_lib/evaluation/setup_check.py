"""Try the usual causes of a mysteriously low score on a sample, and warn of one that explains it."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from transforms_lib.evaluation.classes import NO_CLASS
from transforms_lib.evaluation.detections import RawDetections
from transforms_lib.evaluation.metrics.matching import outcomes
from transforms_lib.evaluation.metrics.tables import Detections, Truth
from transforms_lib.evaluation.metrics.voc import score_voc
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


def check_setup(truth: Truth, given: RawDetections) -> list[str]:
    """At most one warning. Of alternatives that score about the same, it names the simplest."""
    images = np.unique(truth.images)
    images = images[:: len(images) // _SAMPLE_IMAGES + 1]
    truth = truth.objects(np.isin(truth.images, images))
    sampled = np.isin(given.table.images, images) & (given.table.scores >= _LOWEST_SCORE)
    given = dataclasses.replace(given, table=given.table[sampled])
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


def _placings(given: RawDetections, images: np.ndarray) -> Iterator[tuple[str, Detections]]:
    """The detections in source pixels: as given, then under each other way to fit an image."""
    yield "", given.in_source_pixels()
    if given.fit is None or given.fit.size is None or given.geometries is None:
        return
    sampled = {image: given.geometries[image] for image in images.tolist()}
    for flags, (resize, align) in _FITS.items():
        fit = given.fit._replace(resize=resize, align=align)
        others = {image: fit.geometry(geometry.source) for image, geometry in sampled.items()}
        if others != sampled:
            yield flags, dataclasses.replace(given, geometries=others).in_source_pixels()


def _classings(truth: Truth, placed: Detections, given: RawDetections) -> Iterator[tuple[str, np.ndarray]]:
    """The detections' classes: as given, then under each other reading of the channels."""
    names, channels = truth.class_names, given.class_of_channel
    remedy = "correct the category ids" if given.geometries is None else "give the model's order with --names"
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
