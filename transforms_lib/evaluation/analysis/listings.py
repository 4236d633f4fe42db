"""errors.csv and suspects.csv."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from transforms_lib.evaluation.analysis.error_types import BOTH, CLS, MEANINGS, MISS, error_types
from transforms_lib.evaluation.analysis.matches import Matches
from transforms_lib.evaluation.analysis.suspects import Suspects
from transforms_lib.evaluation.tables import as_xywh

_BOX = ("x", "y", "width", "height")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_CAUSES = np.array([*MEANINGS.values(), "low score"], object)
_LOW_SCORE = len(MEANINGS)


def errors_csv(matches: Matches, conf: float) -> bytes:
    """The false detections, the surest first, and then the missed objects."""
    truth, found, errors = matches.truth, matches.detections, error_types(matches)
    ids, names = _as_text(truth.image_ids), _as_text([*truth.class_names, ""])
    rows = np.flatnonzero(matches.false(conf))
    other = np.where(np.isin(errors.types[rows], (CLS, BOTH)), errors.objects[rows], -1)
    false = _rows(
        ids[found.images[rows]],
        np.full(len(rows), "false"),
        _CAUSES[errors.types[rows]],
        names[found.classes[rows]],
        found.scores[rows],
        *_sides(found.boxes[rows]),
        names[np.append(truth.classes, -1)[other]],
    )
    objects = np.flatnonzero(matches.missed(conf))
    # The cause is a detection that was kept, if any came close. Otherwise it may be one that was not.
    close, low = errors.mended_by[objects], matches.found_with[objects]
    scores, classes, types = (np.append(column, -1)[close] for column in (found.scores, found.classes, errors.types))
    causes = (close >= 0) & (scores >= conf), np.isfinite(low)
    missed = _rows(
        ids[truth.images[objects]],
        np.full(len(objects), "missed"),
        _CAUSES[np.select(causes, [types, _LOW_SCORE], MISS)],
        names[truth.classes[objects]],
        np.select(causes, [scores.astype(object), low.astype(object)], np.array(None)),
        *_sides(truth.boxes[objects]),
        names[np.where(causes[0] & (types == CLS), classes, -1)],
    )
    return _encode(
        ("image_id", "error", "cause", "class", "score", *_BOX, "other_class"), itertools.chain(false, missed)
    )


def suspects_csv(matches: Matches, suspects: Suspects) -> bytes:
    """The box is the label's where there is one, and otherwise the detection's."""
    truth, found, labelled = matches.truth, matches.detections[suspects.detections], suspects.objects >= 0
    names, boxes = _as_text([*truth.class_names, ""]), found.boxes.copy()
    boxes[labelled] = truth.boxes[suspects.objects[labelled]]
    rows = _rows(
        _as_text(truth.image_ids)[found.images],
        np.where(labelled, "wrong label", "missing label"),
        names[np.append(truth.classes, -1)[suspects.objects]],
        names[found.classes],
        found.scores,
        *_sides(boxes),
    )
    return _encode(("image_id", "problem", "label", "detected", "score", *_BOX), rows)


def _as_text(values: list[str]) -> np.ndarray:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    return np.array([f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text for text in values], object)


def _sides(boxes: np.ndarray) -> np.ndarray:
    return as_xywh(boxes).astype(float).round(2).T


def _rows(*columns: np.ndarray) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.tolist() for column in columns), strict=True)


def _encode(header: tuple[str, ...], rows: Iterable[tuple[Any, ...]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(itertools.chain([header], rows))
    return text.getvalue().encode(errors="backslashreplace")
