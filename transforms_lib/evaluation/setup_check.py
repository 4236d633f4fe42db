"""Try the usual causes of a mysteriously low score on a sample, and warn of one that explains it."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from transforms_lib.detection.detections import Detections
from transforms_lib.errors import some_of
from transforms_lib.evaluation.metrics.matching import best_of_each_image, outcomes
from transforms_lib.evaluation.metrics.ranking import score_voc
from transforms_lib.evaluation.tables import Truth
from transforms_lib.images.geometry import Fit, Geometry
from transforms_lib.prediction.classes import NO_CLASS
from transforms_lib.prediction.postprocess import Postprocess, with_classes

_SAMPLE_IMAGES, _MOST_AN_IMAGE = 300, 300
_LOWEST_SCORE = 0.02
_LOOSE, _TIGHT = 0.5, 0.85  # only a tight match shows boxes that are a few pixels off
_BETTER_BY_FACTOR, _BETTER_BY_AT_LEAST = 1.3, 0.05
_NEARLY_AS_GOOD = 0.9


Placing = Callable[[int], Geometry]  # an image's way to the network, by its position


@dataclasses.dataclass(frozen=True)
class Candidate:
    """The detections that are to be scored, how they are to be read, and the other readings that are worth a try."""

    found: Detections  # of the scored images, in their order
    scored: np.ndarray  # for each image, whether it counts
    postprocess: Postprocess
    device: str = "cpu"  # where they were decoded; several, with commas between, if the workers differed
    max_det: int | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    other_placings: Mapping[str, Placing] = dataclasses.field(default_factory=dict)  # by the flags that give them
    other_classes: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    class_remedy: str = "list the model's classes in order in a file, and give it as --names"  # for any other order


def in_order(detections: Detections, scored: np.ndarray) -> Detections:
    rows = np.flatnonzero(scored[detections.images])
    return detections[rows[np.argsort(detections.images[rows], kind="stable")]]


class _Trial(NamedTuple):
    advice: list[str]
    detections: Detections
    loose_ap: float


def check_setup(truth: Truth, given: Candidate) -> list[str]:
    """The warnings that came with the detections, and at most one of a reading that scores far better."""
    return [*given.warnings, *_better_reading(truth, given)]


def aps_by_classes(truth: Truth, given: Candidate, readings: Mapping[str, np.ndarray]) -> dict[str, float]:
    """AP50 on a sample, for each way to read the channels as classes."""
    truth, given, _ = _sample(truth, given)
    placed = given.postprocess.in_source_pixels(given.found)
    return {name: _ap(truth, with_classes(placed, order[placed.classes]), _LOOSE) for name, order in readings.items()}


def is_clearly_better(ap: float, than: float) -> bool:
    return ap >= max(than * _BETTER_BY_FACTOR, than + _BETTER_BY_AT_LEAST)


def _sample(truth: Truth, given: Candidate) -> tuple[Truth, Candidate, np.ndarray]:
    images = np.unique(truth.images)
    images = images[:: len(images) // _SAMPLE_IMAGES + 1]
    truth = truth.objects(np.isin(truth.images, images))
    sampled = np.isin(given.found.images, images) & (given.found.scores >= _LOWEST_SCORE)
    return (
        truth,
        dataclasses.replace(given, found=best_of_each_image(given.found.only_boxes()[sampled], _MOST_AN_IMAGE)),
        images,
    )


def _better_reading(truth: Truth, given: Candidate) -> Iterator[str]:
    truth, given, images = _sample(truth, given)
    trials = list(_trials(truth, given, images))
    enough = _NEARLY_AS_GOOD * max(trial.loose_ap for trial in trials)
    rivals = [(trial, _ap(truth, trial.detections, _TIGHT)) for trial in trials if trial.loose_ap >= enough]
    # Of those that are advised in as few words, the one that scores best.
    enough = _NEARLY_AS_GOOD * max(trial.loose_ap + tight_ap for trial, tight_ap in rivals)
    good = [(trial, tight_ap) for trial, tight_ap in rivals if trial.loose_ap + tight_ap >= enough]
    best, tight_ap = min(good, key=lambda pair: (len(pair[0].advice), -pair[0].loose_ap - pair[1]))
    for iou, ap in ((_LOOSE, best.loose_ap), (_TIGHT, tight_ap)) if best.advice else ():
        given_ap = _ap(truth, trials[0].detections, iou)
        if is_clearly_better(ap, given_ap):
            yield (
                f"Check the set-up. On {len(images):,} images, AP{iou * 100:.0f} is {given_ap:.3f} as given, and "
                f"{ap:.3f} with {' and with '.join(best.advice)}. The figures reported are those of the given settings."
            )
            return


def _trials(truth: Truth, given: Candidate, images: np.ndarray) -> Iterator[_Trial]:
    """Each way to place the boxes with each way to read the classes, and first both as given."""
    for fit_advice, placed in _placings(given, images):
        tried = set()
        for class_advice, classes in _classings(truth, placed, given):
            if classes.tobytes() not in tried:
                tried.add(classes.tobytes())
                found = with_classes(placed, classes)
                yield _Trial(list(filter(None, [fit_advice, class_advice])), found, _ap(truth, found, _LOOSE))


def _ap(truth: Truth, detections: Detections, iou: float) -> float:
    return score_voc(truth, detections, iou).figures["mAP"]


def _placings(given: Candidate, images: np.ndarray) -> Iterator[tuple[str, Detections]]:
    """The detections in source pixels: as given, then under each other way to fit an image."""
    yield "", (own := given.postprocess).in_source_pixels(given.found)
    tried = [own.geometries and {image: own.geometries[image] for image in images.tolist()}]
    for flags, place in given.other_placings.items():
        others = {image: place(image) for image in images.tolist()}
        if others not in tried:
            tried.append(others)
            yield flags, dataclasses.replace(own, geometries=others).in_source_pixels(given.found)


def _classings(truth: Truth, placed: Detections, given: Candidate) -> Iterator[tuple[str, np.ndarray]]:
    """The detections' classes: as given, then under each other reading of the channels."""
    names, channels, remedy = truth.class_names, given.postprocess.class_of_channel, given.class_remedy
    yield "", channels[placed.classes]
    yield from ((flags, order[placed.classes]) for flags, order in given.other_classes.items())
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
