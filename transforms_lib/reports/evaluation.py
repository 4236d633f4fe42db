"""report.html: the figures of an evaluation, and where the model goes wrong."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from transforms_lib import storage
from transforms_lib.errors import UnusableImageError
from transforms_lib.evaluation.metrics.matching import CONFIDENT, Outcomes, outcomes
from transforms_lib.evaluation.metrics.tables import RECALLS
from transforms_lib.evaluation.scores import Evaluation
from transforms_lib.images.decoding import SourceImage
from transforms_lib.images.geometry import Geometry
from transforms_lib.options import flag, options_of
from transforms_lib.records import Sample
from transforms_lib.reports import page
from transforms_lib.settings import Settings
from transforms_lib.shards.dataset import Dataset, open_dataset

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
    settings, per_class = evaluation.plan.settings, evaluation.analysis.scores.per_class
    results = outcomes(evaluation.analysis.matches.truth, evaluation.detections, settings.match_iou)
    classes = _class_rows(evaluation)
    return page.render(
        "evaluation.html",
        plan=evaluation.plan,
        metrics=evaluation.metrics(),
        figures=evaluation.analysis.scores.figures,
        classes=classes,
        mean_curve=_curve(np.mean([score.precisions for score in per_class.values()] or [0 * RECALLS], axis=0)),
        curves=list(zip(classes[:_CURVES], page.PALETTE, strict=False)),
        curve_iou=0.5 if evaluation.analysis.metrics["metric"] == "coco" else settings.match_iou,
        confident=CONFIDENT,
        confusion=_confusion(results, evaluation.analysis.matches.truth.class_names),
        worst=list(itertools.islice(_worst_images(evaluation, results), _WORST_IMAGES)),
        colours={"truth": _TRUTH_COLOUR, "detection": _DETECTION_COLOUR},
        settings={flag(name): getattr(settings, name) for name in options_of(settings) if _matters(evaluation, name)},
    )


def _matters(evaluation: Evaluation, name: str) -> bool:
    """Only what bears on the figures, so that the page is the same wherever it is made."""
    settings = evaluation.plan.settings
    if name in ("out", "workers", "batch_size", "device", "accelerator"):
        return False
    if name in ("conf", "iou", "max_det"):
        return not evaluation.plan.is_results_file
    return getattr(settings, name) != getattr(type(settings), name)


def _class_rows(evaluation: Evaluation) -> list[_ClassRow]:
    """The most frequent first."""
    names, objects = (
        evaluation.analysis.matches.truth.class_names,
        evaluation.analysis.matches.truth.objects_per_class().tolist(),
    )
    found = np.bincount(evaluation.detections.classes, minlength=len(names)).tolist()
    rows = [
        _ClassRow(names[index], objects[index], found[index], score.ap, _curve(score.precisions))
        for index, score in evaluation.analysis.scores.per_class.items()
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
    errors = np.stack([np.bincount(results.images[kind], minlength=len(evaluation.truth.images)) for kind in kinds])
    totals = errors.sum(0)
    order = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)].tolist()
    images, plan = evaluation.truth.images, evaluation.plan
    pixels_of: Callable[[Sample], Image.Image | None] = _source_pixels
    if plan.source:
        order = [image for image in order if images[image].image]
    else:
        pixels_of = functools.partial(_stored_pixels, open_dataset(plan.truth_path, plan.split))
    for image in order[: 4 * _WORST_IMAGES]:
        if pixels := pixels_of(images[image]):
            yield _BadImage(images[image].id, _picture(evaluation, image, pixels), *errors[:, image].tolist())


def _source_pixels(sample: Sample) -> Image.Image | None:
    try:
        source = SourceImage(storage.content(sample.image) if sample.image else b"", Settings.max_pixels)
        only_as_stored = (sample.width, sample.height) == source.stored_size != source.upright_size
        return source.decode(turn=source.orientation != 1 and not only_as_stored)
    except (UnusableImageError, FileNotFoundError):
        return None


def _stored_pixels(dataset: Dataset, sample: Sample) -> Image.Image | None:
    """The part of the record's canvas on which the source lies. A float encoding has no picture."""
    record = dataset.get(sample.id)
    _, (width, height), (x, y), _ = Geometry.of(record.annotation)
    return record.image.crop((x, y, x + width, y + height)) if isinstance(record.image, Image.Image) else None


def _picture(evaluation: Evaluation, image: int, pixels: Image.Image) -> page.Picture:
    stated = evaluation.truth.images[image].width, evaluation.truth.images[image].height
    table = evaluation.analysis.matches.truth
    names, truth = table.class_names, table.objects(table.images == image)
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
