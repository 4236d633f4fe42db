"""report.html: the figures of an evaluation, and where the model goes wrong."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from transforms_lib import storage
from transforms_lib.detection.confusion import CONFIDENT, Outcomes, outcomes
from transforms_lib.detection.tables import RECALLS
from transforms_lib.errors import UnusableImageError
from transforms_lib.evaluation.judging import Evaluation
from transforms_lib.images.decoding import SourceImage
from transforms_lib.options import flag, options_of
from transforms_lib.reports import page
from transforms_lib.settings import Settings

_CURVES = 6
_CONFUSED_CLASSES = 24
_WORST_IMAGES = 12
_BOXES_IN_A_PICTURE = 60  # of each kind
_TRUTH_COLOUR, _DETECTION_COLOUR = "#00e5ff", "#ffa000"


class _ClassRow(NamedTuple):
    name: str
    objects: int
    detections: int
    ap: float
    curve: str


class _Confusion(NamedTuple):
    names: list[str]
    single_classes: int  # how many of the names stand for one class
    counts: list[list[int]]  # actual by predicted
    shades: list[list[float]]


class _BadImage(NamedTuple):
    id: str
    picture: page.Picture
    missed: int
    false: int
    confused: int


def render_report(evaluation: Evaluation) -> str:
    settings, per_class = evaluation.job.settings, evaluation.scores.per_class
    results = outcomes(evaluation.truth, evaluation.detections, settings.match_iou)
    classes = _class_rows(evaluation)
    return page.render(
        "evaluation.html",
        job=evaluation.job,
        metrics=evaluation.metrics(),
        figures=evaluation.scores.figures,
        classes=classes,
        mean_curve=_curve(np.mean([score.precisions for score in per_class.values()] or [0 * RECALLS], axis=0)),
        curves=list(zip(classes[:_CURVES], page.PALETTE, strict=False)),
        curve_iou=0.5 if evaluation.metric == "coco" else settings.match_iou,
        confident=CONFIDENT,
        confusion=_confusion(results, evaluation.truth.class_names),
        worst=list(itertools.islice(_worst_images(evaluation, results), _WORST_IMAGES)),
        colours={"truth": _TRUTH_COLOUR, "detection": _DETECTION_COLOUR},
        settings={flag(name): getattr(settings, name) for name in options_of(settings) if _matters(evaluation, name)},
    )


def _matters(evaluation: Evaluation, name: str) -> bool:
    """Only what bears on the figures, so that the page is the same wherever it is made."""
    settings = evaluation.job.settings
    if name in ("out", "workers", "batch_size", "device", "accelerator"):
        return False
    if name in ("conf", "iou", "max_det"):
        return not evaluation.job.is_results_file
    return getattr(settings, name) != getattr(type(settings), name)


def _class_rows(evaluation: Evaluation) -> list[_ClassRow]:
    """The most frequent first."""
    names, objects = evaluation.truth.class_names, evaluation.truth.objects_per_class().tolist()
    found = np.bincount(evaluation.detections.classes, minlength=len(names)).tolist()
    rows = [
        _ClassRow(names[index], objects[index], found[index], score.ap, _curve(score.precisions))
        for index, score in evaluation.scores.per_class.items()
    ]
    return sorted(rows, key=lambda row: -row.objects)


def _curve(precisions: np.ndarray) -> str:
    """SVG points in a square of 100, without those inside a level run."""
    heights = (100 * (1 - precisions)).round(1)
    bends = np.flatnonzero(np.diff(heights, prepend=np.inf) != 0)
    return " ".join(f"{step},{heights[step]:g}" for step in np.unique([*bends, *bends[1:] - 1, len(heights) - 1]))


def _confusion(results: Outcomes, class_names: list[str]) -> _Confusion:
    seen = np.concatenate([results.actual, results.predicted])
    frequency = np.bincount(seen[seen >= 0], minlength=len(class_names))
    shown = np.argsort(-frequency, kind="stable")[: min(_CONFUSED_CLASSES, np.count_nonzero(frequency))]
    names = [class_names[index] for index in shown]
    names += ["(other classes)", "(nothing)"] if np.count_nonzero(frequency) > len(shown) else ["(nothing)"]
    place = np.full(len(class_names) + 1, len(shown))
    place[shown], place[-1] = np.arange(len(shown)), len(names) - 1
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (place[results.actual], place[results.predicted]), 1)
    shades = counts / counts.sum(1, keepdims=True).clip(1)
    return _Confusion(names, len(shown), counts.tolist(), shades.round(2).tolist())


def _worst_images(evaluation: Evaluation, results: Outcomes) -> Iterator[_BadImage]:
    """Those with the most errors first, passing over any that can't be shown."""
    missed, false = results.predicted < 0, results.actual < 0
    kinds = missed, false, ~missed & ~false & (results.actual != results.predicted)
    errors = np.stack([np.bincount(results.images[kind], minlength=len(evaluation.truth.image_ids)) for kind in kinds])
    totals = errors.sum(0)
    order = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)].tolist()
    at_hand = [(image, file) for image in order if (file := evaluation.subject.files[image])]
    for image, file in at_hand[: 4 * _WORST_IMAGES]:
        try:
            picture = _picture(evaluation, image, storage.read(file.path))
        except (UnusableImageError, FileNotFoundError):
            continue
        yield _BadImage(evaluation.truth.image_ids[image], picture, *errors[:, image].tolist())


def _picture(evaluation: Evaluation, image: int, content: bytes) -> page.Picture:
    source, stated = SourceImage(content, Settings.max_pixels), tuple(evaluation.subject.sizes[image].tolist())
    only_as_stored = stated == source.stored_size != source.upright_size
    pixels = source.decode(turn=source.orientation != 1 and not only_as_stored)
    names, truth = evaluation.truth.class_names, evaluation.truth.objects(evaluation.truth.images == image)
    found = evaluation.detections[(evaluation.detections.images == image) & (evaluation.detections.scores >= CONFIDENT)]
    detected = [
        page.Box(box, f"{names[index]} {score:.2f}", _DETECTION_COLOUR)
        for box, index, score in zip(found.boxes.tolist(), found.classes, found.scores, strict=True)
    ]
    actual = [
        page.Box(box, names[index], _TRUTH_COLOUR, dashed=True)
        for box, index in zip(truth.boxes.tolist(), truth.classes, strict=True)
    ]
    width, height = stated if all(stated) else pixels.size
    boxes = detected[:_BOXES_IN_A_PICTURE] + actual[:_BOXES_IN_A_PICTURE]
    return page.Picture(page.thumbnail_uri(pixels, 560), width, height, boxes)
