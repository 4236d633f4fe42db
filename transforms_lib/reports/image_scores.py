"""report.html for a classifier or for class masks: the classes, their confusions, and the worst images."""

from collections.abc import Iterator, Sequence

import numpy as np

from transforms_lib.evaluation.analysis.slices import weakest_first
from transforms_lib.evaluation.confusions import NONE, shares
from transforms_lib.evaluation.image_scores import ImageEvaluation
from transforms_lib.images.geometry import Size
from transforms_lib.reports import page
from transforms_lib.reports.findings import confusions_in_words
from transforms_lib.reports.pictures import Box, Cropper, Figure, Picture, regions, whole
from transforms_lib.reports.score_pictures import UNREADABLE, WORST_IMAGES, Pixels, affordable_suspects

_SIDE, _SUSPECT_SIDE = 960, 384
_MASKED_SUSPECTS = 24  # each needs its masks to be read again
_MEASURES = {"semantic": "IoU", "classification": "accuracy", "multilabel": "AP"}
_LAYERS = {
    "errors": "the wrong pixels, as predicted",
    "predicted": "the prediction",
    "labelled": "the labels",
    "photo": "only the image",
}


def render_image_report(evaluation: ImageEvaluation, settings: dict[str, object]) -> str:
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
    metrics, pixels = evaluation.metrics(), Pixels(evaluation.plan, evaluation.truth.images)
    wrong = {image: np.flatnonzero(cells.images == image) for image in worst[:WORST_IMAGES]}
    suspected = evaluation.findings.suspects.rows
    chosen = affordable_suspects(cells.images[suspected[: _MASKED_SUSPECTS if has_masks else None]], pixels)
    doubted = {image: suspected[numbers] for image, numbers in chosen.items()}
    worst_figures = _figures(evaluation, pixels, titles, wrong, _SIDE)
    suspect_figures = _figures(evaluation, pixels, titles, doubted, _SIDE if has_masks else _SUSPECT_SIDE)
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
        worst=worst_figures if pixels.are_at_hand else [],
        suspects=suspect_figures if pixels.are_at_hand else [],
        has_errors=bool(worst),
        suspected=len(np.unique(cells.images[suspected])),
        settings=settings,
    )


def _figures(
    evaluation: ImageEvaluation, pixels: Pixels, titles: Sequence[str], rows: dict[int, np.ndarray], side: int
) -> list[Figure]:
    """`rows` has the confusions to tell of for each image."""

    def draw(image: int, size: Size, crop: Cropper | None) -> Figure:
        picture = Picture(whole(size), [crop(whole(size), side)] if crop else [], [])
        words = confusions_in_words(evaluation.findings, rows[image], titles) + [UNREADABLE] * (not crop)
        return Figure(pixels.samples[image].id, picture, words=words)

    figures = []
    for image, figure in zip(rows, pixels.drawn(rows, draw), strict=True):  # a head is not run in threads
        masks = evaluation.masks(image) if pixels.are_at_hand else None
        boxes = list(_layers(*masks, titles, figure.picture.window.size)) if masks else []
        figures.append(figure._replace(picture=figure.picture._replace(boxes=boxes)))
    return figures


def _layers(truth: np.ndarray, predicted: np.ndarray, titles: Sequence[str], size: Size) -> Iterator[Box]:
    step = -(-max(truth.shape) // _SIDE)
    truth, predicted = truth[::step, ::step], predicted[::step, ::step]
    errors = np.where((truth != predicted) & (truth != NONE), predicted, NONE)
    for name, mask in {"errors": errors, "predicted": predicted, "labelled": truth}.items():
        yield from regions(mask, lambda index: None if index == NONE else titles[index], size, f"layer {name}")
