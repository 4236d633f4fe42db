"""A classifier's results from a CSV file.

It has a row for each image and class, perhaps with a score; or a column of scores for each class; or, as Kaggle asks,
each image's classes in one cell, the best first.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from transforms_lib.detection.detections import Detections
from transforms_lib.errors import InputError, some_of
from transforms_lib.evaluation.ground_truth import GroundTruth
from transforms_lib.evaluation.model_outputs import covered_images
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.setup_check import Candidate, in_order
from transforms_lib.prediction.classes import NO_CLASS, ClassMapping, match_names
from transforms_lib.prediction.postprocess import Postprocess
from transforms_lib.selection.classes import loose_name
from transforms_lib.sources.columns.cells import number_in
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.parsers.delimited import entries, find_header, lines_of, plain
from transforms_lib.sources.values import to_name
from transforms_lib.text.tables import from_text

_IMAGE = ("imageid", "id", "filename", "file", "image", "imagename", "path", "imagepath", "name")
_CLASS = (  # a prediction's before what may be the truth's
    *("prediction", "predictionstring", "predicted", "pred", "predictedclass", "predictedlabel", "predlabel"),
    *("predclass", "class", "label", "labels", "category", "categoryid", "classid", "classname"),
)
_SCORE = ("score", "confidence", "conf", "probability", "prob")

Row = tuple[str, str | None, float]  # an image, a class unless the image was given none, and a score


def read_table(plan: EvaluationPlan, truth: GroundTruth) -> Candidate:
    if not (part := Part.at(plan.outputs)):
        raise InputError(f"{plan.outputs} does not exist. Check the path.")
    rows = list(_rows(part, truth.classes.names))
    if not rows:
        raise InputError(f"{plan.outputs} has no predictions below its header. Write it again.")
    names = list(dict.fromkeys(image for image, _, _ in rows))
    images, scored = covered_images(plan, truth, [plan.outputs] * len(names), names)
    image_of, rows = dict(zip(names, images, strict=True)), [row for row in rows if row[1] is not None]
    words = sorted({str(word) for _, word, _ in rows})
    channel_of = {word: channel for channel, word in enumerate(words)}
    found = Detections(
        np.array([image_of[image] for image, _, _ in rows], int),
        np.array([channel_of[str(word)] for _, word, _ in rows], int),
        np.zeros((len(rows), 4)),
        np.array([score for _, _, score in rows], float),
    )
    classes, warnings = _classes_of(words, truth.classes, plan), list[str]()
    if strangers := [word for word, index in zip(words, classes, strict=True) if index == NO_CLASS]:
        lacked = f"{plan.outputs} has classes that the truth lacks: {some_of(strangers)}."
        if len(strangers) == len(words):
            raise InputError(f"{lacked} Write the truth's own, such as {some_of(truth.classes.names)}.")
        warnings.append(f"{lacked} They count as wrong.")
    return Candidate(in_order(found, scored), scored, Postprocess(classes), warnings=tuple(warnings))


def _classes_of(words: Sequence[str], classes: ClassMapping, plan: EvaluationPlan) -> np.ndarray:
    """By name or by the words of a synset, unless they are all numbers and not all names."""
    shown = [item.display_name or item.name for item in classes.table.classes if item.index is not None]
    by_name = np.array(match_names(words, classes.names), int)
    by_name = np.where(by_name == NO_CLASS, match_names(words, shown), by_name).astype(int)
    numbering = plan.settings.numbering or ("index" if plan.settings.names else None)
    if all(map(str.isdecimal, words)) and (numbering or NO_CLASS in by_name):
        return classes.of_numbers(map(int, words), numbering or "dataset")
    return by_name


def _rows(part: Part, class_names: Sequence[str]) -> Iterator[Row]:
    header = find_header(lines_of(part), lambda name: plain(name) in (*_IMAGE, *_CLASS, *_SCORE))
    if not header:
        raise InputError(f"{part.name} is not a table of predictions. Give it the columns image_id, class and score.")
    names = header.names
    image, label, score = _column(names, _IMAGE) or names[0], _column(names, _CLASS), _column(names, _SCORE)
    others = [name for name in names if name != image]
    of_classes = [name for name, at in zip(others, match_names(others, class_names), strict=True) if at != NO_CLASS]
    if not header.line or (not label and not of_classes and len(others) == 1):
        label, score, of_classes = others[0], others[1] if len(others) == 2 else None, []
        if len(others) > 2:
            raise InputError(f"{part.name} has no header. Add one, with image_id and the name of each column's class.")
    columns = of_classes if 2 * len(of_classes) > len(class_names) else [] if label else others
    known = set(map(loose_name, class_names))
    for entry in entries(lines_of(part), header):
        name, cell = from_text(entry.values.get(image, "")), to_name(from_text(entry.values.get(label or "", "")))
        scores = [number_in(entry.values.get(column), True) for column in columns or filter(None, [score])]
        if entry.fault or not all(map(math.isfinite, scores)):
            raise InputError(
                f"{part.name}, {entry.place}, {entry.fault or 'has a score that is no number'}. Correct it."
            )
        if scores:
            yield from ((name, word, value) for word, value in zip(columns or [cell], scores, strict=True))
        else:  # with scores that only rank them
            words = [cell] if loose_name(cell) in known else cell.split()
            yield from ((name, word or None, 1 / place) for place, word in enumerate(words or [""], 1))


def _column(names: Sequence[str], wanted: Iterable[str]) -> str | None:
    by_spelling = {plain(name): name for name in names}
    return next((by_spelling[each] for each in wanted if each in by_spelling), None)
