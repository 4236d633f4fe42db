"""What became of each prediction and each label, in a form that needs no truth: for the CSV files and the pictures.

They are kept in outcomes.npz, from which the viewer reads them.
"""

import dataclasses
import io
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from transforms_lib import storage
from transforms_lib.detection.detections import LABELS, Detections, as_xywh
from transforms_lib.errors import InputError
from transforms_lib.evaluation.analysis.errors import (
    BOTH,
    CLS,
    MEANINGS,
    MISS,
    MOST_SUSPECTS,
    error_types,
    find_suspects,
)
from transforms_lib.evaluation.analysis.matches import Matches
from transforms_lib.evaluation.analysis.outcomes import FINDINGS, NAME
from transforms_lib.evaluation.confusions import NONE, Confusions
from transforms_lib.evaluation.metrics.matching import IGNORED, NO_OBJECT
from transforms_lib.text.tables import as_text, encode_csv

CORRECT, FALSE, EXCUSED, OBJECT, UNCOUNTED = range(5)  # three kinds of detection, and two of object
CAUSES = (*MEANINGS.values(), "low score")
_LOW_SCORE = len(MEANINGS)
PROBLEMS = ("wrong label", "poor fit", "missing label")
WRONG_LABEL, POOR_FIT, MISSING_LABEL = range(len(PROBLEMS))
_BOX = ("x", "y", "width", "height")
_FAINTEST_MASK = 0.05  # the many detections that score less are drawn as boxes


class Errors(NamedTuple):
    """The false detections, the surest first, and then what was missed."""

    rows: np.ndarray
    are_missed: np.ndarray
    causes: np.ndarray  # places in CAUSES
    classes: np.ndarray
    other_classes: np.ndarray  # with which they were confused, or NONE
    scores: np.ndarray  # NaN where there is none


class Suspects(NamedTuple):
    """The surest first."""

    rows: np.ndarray
    problems: np.ndarray  # places in PROBLEMS
    doubted: np.ndarray  # the row of the label in doubt, or else the suspect's own
    labels: np.ndarray  # the class of that label, or NONE
    classes: np.ndarray
    scores: np.ndarray


class Findings(msgspec.Struct, tag=True):
    split: str | None
    image_ids: list[str]
    class_names: list[str]
    scored: np.ndarray  # for each image, whether it counts
    suspects: Suspects
    conf: float | None  # at which errors are listed, where another can be chosen

    @property
    def images(self) -> np.ndarray:
        """Of each row."""
        raise NotImplementedError

    @property
    def boxes(self) -> np.ndarray | None:
        return None

    def errors(self, conf: float | None = None) -> Errors:
        raise NotImplementedError

    def files(self) -> dict[str, bytes]:
        """The box of a suspect is its label's where there is one, and otherwise the detection's."""
        ids, names = as_text(self.image_ids), as_text([*self.class_names, ""])
        errors, suspects = self.errors(), self.suspects
        error_rows = _rows(
            ids[self.images[errors.rows]],
            np.where(errors.are_missed, "missed", "false"),
            np.array(CAUSES, object)[errors.causes],
            names[errors.classes],
            np.where(np.isnan(errors.scores), np.array(None), errors.scores),
            *self._sides(errors.rows),
            names[errors.other_classes],
        )
        suspect_rows = _rows(
            ids[self.images[suspects.rows]],
            np.array(PROBLEMS)[suspects.problems],
            names[suspects.labels],
            names[suspects.classes],
            suspects.scores,
            *self._sides(suspects.doubted),
        )
        return {
            "errors.csv": encode_csv(
                [("image_id", "error", "cause", "class", "score", *_BOX, "other_class"), *error_rows]
            ),
            "suspects.csv": encode_csv([("image_id", "problem", "label", "detected", "score", *_BOX), *suspect_rows]),
        }

    def _sides(self, rows: np.ndarray) -> np.ndarray:
        return np.full((4, len(rows)), "") if self.boxes is None else as_xywh(self.boxes[rows]).astype(float).round(2).T

    def packed(self) -> bytes:
        return msgspec.msgpack.encode(self, enc_hook=_pack_array)


class ObjectFindings(Findings):
    """A row for each detection, the surest first, and then one for each object."""

    table: Detections  # an object has the score of the detection that finds it, or -inf
    kinds: np.ndarray
    types: np.ndarray  # of a detection's error
    partners: np.ndarray  # the row of the object that gives it that type; for an object, of a near miss; or -1
    ious: np.ndarray  # of a detection with that object

    @classmethod
    def of(cls, matches: Matches, scored: np.ndarray, conf: float) -> "ObjectFindings":
        truth, found, errors = matches.truth, matches.detections, error_types(matches)
        shape = {label: getattr(truth, label)} if (label := LABELS.get(found.iou_type)) else {}
        table = Detections.joined(
            [found, Detections(truth.images, truth.classes, truth.boxes, matches.found_with, **shape)]
        )
        if table.masks is not None:
            table.masks[np.flatnonzero(found.scores < min(_FAINTEST_MASK, conf))] = None
        if table.keypoints is not None:
            table.keypoints[: len(found), :, 2] = 2  # all of a detection's are scored
        outcomes = np.select([matches.claimed == NO_OBJECT, matches.claimed == IGNORED], [FALSE, EXCUSED], CORRECT)
        rows, objects, fits = find_suspects(matches, conf)
        labels, classes = np.append(truth.classes, NONE)[objects], found.classes[rows]
        problems = np.select([objects < 0, fits], [MISSING_LABEL, WRONG_LABEL], POOR_FIT)
        doubted = np.where(objects < 0, rows, len(found) + objects)
        return cls(
            None,
            truth.image_ids,
            truth.class_names,
            scored,
            Suspects(rows, problems, doubted, labels, classes, found.scores[rows]),
            conf,
            table,
            kinds=np.append(outcomes, np.where(truth.counted, OBJECT, UNCOUNTED)).astype(np.int8),
            types=np.append(errors.types, np.full(len(truth.images), MISS)).astype(np.int8),
            partners=np.append(np.where(errors.objects < 0, -1, len(found) + errors.objects), errors.mended_by),
            ious=errors.ious.astype(np.float32),
        )

    @property
    def images(self) -> np.ndarray:
        return self.table.images

    @property
    def boxes(self) -> np.ndarray:
        return self.table.boxes

    def errors(self, conf: float | None = None, among: np.ndarray | slice = slice(None)) -> Errors:
        conf, scores, classes = self.conf if conf is None else conf, self.table.scores, self.table.classes
        kinds, is_kept = self.kinds[among], scores[among] >= conf
        places = np.flatnonzero((kinds == FALSE) & is_kept), np.flatnonzero((kinds == OBJECT) & ~is_kept)
        false, missed = places if isinstance(among, slice) else (among[each] for each in places)
        # The cause is a detection that was kept, if any came close. Otherwise it may be one that was not.
        near = self.partners[missed]
        tests = (near >= 0) & (scores[near] >= conf), np.isfinite(scores[missed])
        why = np.select(tests, [self.types[near], _LOW_SCORE], MISS)
        rows, causes = np.append(false, missed), np.append(self.types[false], why)
        return Errors(
            rows,
            np.arange(len(rows)) >= len(false),
            causes,
            classes[rows],
            np.where(np.isin(causes, (CLS, BOTH)), classes[self.partners[rows]], NONE),
            np.append(scores[false], np.select(tests, [scores[near], scores[missed]], np.nan)),
        )

    def packed(self) -> bytes:
        images, classes, partners = (each.astype(np.int32) for each in (self.images, self.table.classes, self.partners))
        table = dataclasses.replace(self.table, images=images, classes=classes, boxes=self.boxes.astype(np.float32))
        return Findings.packed(msgspec.structs.replace(self, table=table, partners=partners))


class ImageFindings(Findings):
    """Of the classes of whole images, or of their pixels. A row is one of `cells`."""

    metric: str
    cells: Confusions
    scores: np.ndarray  # as in `Verdict`

    @staticmethod
    def suspects_at(rows: np.ndarray, cells: Confusions, scores: np.ndarray) -> Suspects:
        rows = rows[:MOST_SUSPECTS]
        problems = np.where(cells.actual[rows] == NONE, MISSING_LABEL, WRONG_LABEL)
        return Suspects(rows, problems, rows, cells.actual[rows], cells.predicted[rows], scores[rows])

    @property
    def images(self) -> np.ndarray:
        return self.cells.images

    def errors(self, conf: float | None = None) -> Errors:
        rows = np.flatnonzero(self.cells.wrong)
        rows = rows[np.argsort(-self.scores[rows], kind="stable")]
        _, actual, predicted, _ = self.cells.where(rows)
        missed = predicted == NONE
        classes, others = np.where(missed, actual, predicted), np.where(missed, NONE, actual)
        return Errors(rows, missed, np.where(missed, MISS, CLS), classes, others, self.scores[rows])


def read_findings(folder: str) -> ObjectFindings | ImageFindings:
    path = storage.join(folder, NAME)
    try:
        with np.load(io.BytesIO(storage.read(path))) as stored:
            return msgspec.msgpack.decode(
                stored[FINDINGS].data, type=ObjectFindings | ImageFindings, dec_hook=_unpack_array
            )
    except (FileNotFoundError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error, msgspec.DecodeError):
        raise InputError(
            f"{path} is missing, damaged or from an earlier release, so these scores can't be shown. "
            "Give the --out of `shardwright evaluate`, and if this is that, run it again."
        ) from None


def _pack_array(array: np.ndarray | np.generic) -> object:
    if not array.ndim:
        return array.item()
    return array.dtype.str, array.shape, array.tolist() if array.dtype == object else array.tobytes()


def _unpack_array(_: type, packed: tuple[str, list[int], bytes]) -> np.ndarray:
    dtype, shape, values = packed
    return np.frombuffer(values, dtype).reshape(shape) if isinstance(values, bytes) else np.array(values, object)


def _rows(*columns: np.ndarray) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.tolist() for column in columns), strict=True)
