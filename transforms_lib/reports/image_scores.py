"""report.html for a classifier or for class masks: the classes, their confusions, and the worst images."""

import colorsys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageColor

from transforms_lib.evaluation.analysis.slices import weakest_first
from transforms_lib.evaluation.confusions import NONE, shares
from transforms_lib.evaluation.image_scores import ImageEvaluation
from transforms_lib.reports import page
from transforms_lib.reports.score_pictures import SUSPECTS, WORST_IMAGES, Pixels

_SIDE = 640
_MEASURES = {"semantic": "IoU", "classification": "accuracy", "multilabel": "AP"}
_LAYERS = {
    "errors": "the wrong pixels, as predicted",
    "predicted": "the prediction",
    "labelled": "the labels",
    "photo": "only the image",
}
_IN_WORDS, _IN_KEY = 3, 12  # confusions, and classes


class Exhibit(NamedTuple):
    id: str
    picture: page.Picture
    words: str
    layers: dict[str, str]  # data URIs
    classes: list[tuple[str, str]]  # the name and colour of those in the layers


def render_image_report(evaluation: ImageEvaluation, settings: dict[str, Any]) -> str:
    verdict, names, cells = evaluation.verdict, evaluation.names, evaluation.verdict.confusions
    shown = {item.name: item.display_name for item in evaluation.truth.classes.table.classes}
    titles = [f"{name} ({shown[name]})" if shown.get(name) else name for name in names]
    _, labelled, predicted = cells.totals(len(names)).astype(int).tolist()
    rows = zip(titles, labelled, predicted, verdict.per_class.tolist(), strict=True)
    images, has_masks = len(evaluation.scored), verdict.metric == "semantic"
    wrongness = np.bincount(cells.images, cells.wrong * (cells.counts if has_masks else 1 + verdict.scores), images)
    if has_masks:
        wrongness = np.nan_to_num(shares(wrongness, np.bincount(cells.images, cells.counts, images)))
    worst = np.argsort(-wrongness, kind="stable")[: np.count_nonzero(wrongness)].tolist()
    metrics = evaluation.metrics()
    return page.render(
        "image_evaluation.html",
        plan=evaluation.plan,
        metrics=metrics,
        figures=verdict.figures,
        sliced=weakest_first(metrics),
        measure=_MEASURES[verdict.metric],
        titles=dict(zip(names, titles, strict=True)),
        classes=sorted((row for row in rows if row[3] >= 0), key=lambda row: row[3]),
        layers=_LAYERS if has_masks else {},
        worst=list(_exhibits(evaluation, titles, worst, WORST_IMAGES)),
        suspects=list(
            _exhibits(evaluation, titles, cells.images[verdict.suspects].tolist(), SUSPECTS, verdict.suspects)
        ),
        settings=settings,
    )


def _exhibits(
    evaluation: ImageEvaluation, titles: Sequence[str], images: list[int], count: int, rows: np.ndarray | None = None
) -> Iterator[Exhibit]:
    """`rows` has the one confusion to tell of for each image. Otherwise it is the greatest few."""
    cells = evaluation.verdict.confusions
    for place, pixels in Pixels(evaluation.plan, evaluation.truth.images).first_of(images, count):
        own = np.flatnonzero((cells.images == images[place]) & cells.wrong) if rows is None else rows[place : place + 1]
        own = own[np.argsort(-cells.counts[own], kind="stable")][:_IN_WORDS]
        words = "; ".join(_in_words(evaluation, titles, row) for row in own.tolist())
        picture = page.Picture(page.thumbnail_uri(pixels, _SIDE), *pixels.size, [])
        layers, present = _layers(*masks) if (masks := evaluation.masks(images[place])) else ({}, [])
        key = [(titles[index], _colour(index)) for index in present]
        yield Exhibit(evaluation.truth.images[images[place]].id, picture, words, layers, key)


def _in_words(evaluation: ImageEvaluation, titles: Sequence[str], row: int) -> str:
    cells, score = evaluation.verdict.confusions, evaluation.verdict.scores[row]
    label, predicted = ([*titles, "no class"][column[row]] for column in (cells.actual, cells.predicted))
    if evaluation.verdict.metric == "semantic":
        return f"{score:.0%} of {label} is taken for {predicted}"
    return f"labelled {label}, but the model sees {predicted} ({score:.2f})"


def _colour(index: int) -> str:
    """A golden angle apart, so that neighbours differ however many classes there are."""
    levels = colorsys.hsv_to_rgb(index * 0.382 % 1, 0.9 - index % 3 * 0.2, 1 - index % 2 * 0.25)
    return "#" + bytes(round(255 * level) for level in levels).hex()


def _layers(truth: np.ndarray, predicted: np.ndarray) -> tuple[dict[str, str], list[int]]:
    """And the classes that fill most of them."""
    step = -(-max(truth.shape) // _SIDE)
    truth, predicted = truth[::step, ::step], predicted[::step, ::step]
    errors = np.where((truth != predicted) & (truth != NONE), predicted, NONE)
    present, counts = np.unique([truth, predicted], return_counts=True)
    colours = np.zeros((present.max() + 2, 4), np.uint8)  # the last, which is NONE, stays clear
    for index in present[present != NONE].tolist():
        colours[index] = *ImageColor.getrgb(_colour(index)), 170
    masks = {"errors": errors, "predicted": predicted, "labelled": truth}
    uris = {name: page.data_uri(Image.fromarray(colours[mask]), "png") for name, mask in masks.items()}
    return uris, [index for index in present[np.argsort(-counts, kind="stable")].tolist() if index != NONE][:_IN_KEY]
