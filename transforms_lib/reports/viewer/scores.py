"""The findings of `evaluate`, laid over a dataset: which images have which error, and the boxes and words for each."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms_lib.errors import InputError, some_of
from transforms_lib.evaluation.analysis.findings import (
    CAUSES,
    CORRECT,
    EXCUSED,
    PROBLEMS,
    Errors,
    ImageFindings,
    ObjectFindings,
    read_findings,
)
from transforms_lib.images.geometry import Geometry
from transforms_lib.images.tiles import TILE_SUFFIX
from transforms_lib.reports.findings import box_of, confusions_in_words, suspect_boxes, suspect_in_words
from transforms_lib.reports.ledger import keys_of
from transforms_lib.reports.pictures import Box, whole
from transforms_lib.reports.viewer.index import Index

SCORED, NO_ERROR, ANY_ERROR, FALSE, MISSED, SUSPECT = (
    "scored",
    "no error",
    "any error",
    "false",
    "missed",
    "suspect label",
)


class Scores:
    def __init__(self, folder: str, index: Index) -> None:
        self.findings = findings = read_findings(folder)
        self._index = index
        self._image_of = self._match()  # for each record, its image in the findings, or -1
        self._counts = np.bincount(self._image_of + 1, minlength=len(findings.image_ids) + 1)[1:]  # of records
        self._firsts = np.full(len(self._counts) + 1, len(self._image_of))
        np.minimum.at(self._firsts, self._image_of, np.arange(len(self._image_of)))
        lacking = np.flatnonzero(findings.scored & (self._counts == 0))
        if len(lacking) == findings.scored.sum():
            raise InputError(f"{folder} has the scores of no image of {index.snapshot.folder}. Check --scores.")
        ids = some_of((findings.image_ids[image] for image in lacking[:3]), count=len(lacking))
        self.warnings = [f"The dataset lacks images that were scored: {ids}."] * bool(len(lacking))

    def _match(self) -> np.ndarray:
        """An id may be in several splits. The scores are of one, unless a holdout has since divided that."""
        index, ids, matches = self._index, pa.array(self.findings.image_ids, pa.string()), {}
        for split, numbers in index.splits.items():
            found = pc.index_in(index.source_keys[numbers.start : numbers.stop], keys_of(split, ids)).fill_null(-1)
            matches[split] = np.where(np.append(self.findings.scored, False)[found], found, -1)
        merits = {split: (found >= 0).sum() for split, found in matches.items() if (found >= 0).any()}
        order = sorted(merits, key=lambda split: (split != self.findings.split, -merits[split]))
        image_of = np.full(len(index.keys), -1)
        for split in order if index.manifest.made_with.holdout else order[:1]:
            numbers = index.splits[split]
            image_of[numbers.start : numbers.stop] = np.where(np.isin(matches[split], image_of), -1, matches[split])
        return image_of

    @property
    def choices(self) -> list[str]:
        """For the filter."""
        findings = self.findings
        causes = range(len(CAUSES)) if findings.conf is not None else np.unique(findings.errors().causes)
        suspects = [f"{SUSPECT}: {PROBLEMS[problem]}" for problem in np.unique(findings.suspects.problems)]
        sides = [FALSE, MISSED] * (findings.conf is not None)
        return [SCORED, NO_ERROR, ANY_ERROR, *sides, *(CAUSES[cause] for cause in causes), SUSPECT, *suspects]

    def merits(self, choice: str, conf: float | None, class_name: str | None) -> np.ndarray:
        """For each record, 0 unless it is chosen. The most errors, or the surest suspect, has the highest."""
        if choice in (SCORED, NO_ERROR):
            return (self._image_of >= 0) & (choice == SCORED or self.merits(ANY_ERROR, conf, class_name) == 0)
        if choice.startswith(SUSPECT):
            numbers = self._suspects(choice, class_name)
            rows, weights = self.findings.suspects.rows[numbers], len(self.findings.suspects.rows) - numbers
        else:
            errors = self.findings.errors(conf)
            rows = errors.rows[self._are_chosen(errors, choice, class_name)]
            weights = np.ones(len(rows), int)
        records, of = self._records_of(rows)
        if isinstance(self.findings, ImageFindings) and not choice.startswith(SUSPECT):
            is_semantic = self.findings.metric == "semantic"
            weights = self.findings.cells.counts[rows] if is_semantic else 1 + self.findings.scores[rows]
        merits = np.zeros(len(self._image_of))
        (np.maximum if choice.startswith(SUSPECT) else np.add).at(merits, records, weights[of].astype(float))
        return merits

    def _are_chosen(self, errors: Errors, choice: str, class_name: str | None) -> np.ndarray:
        if choice not in (ANY_ERROR, FALSE, MISSED, *CAUSES):
            raise InputError(f"There is no error {choice!r}.")
        chosen = self._are_of(class_name, errors.classes, errors.other_classes)
        if choice in CAUSES:
            return chosen & (errors.causes == CAUSES.index(choice))
        return chosen if choice == ANY_ERROR else chosen & (errors.are_missed == (choice == MISSED))

    def _suspects(self, choice: str, class_name: str | None) -> np.ndarray:
        suspects = self.findings.suspects
        problems = [at for at, name in enumerate(PROBLEMS) if choice in (SUSPECT, f"{SUSPECT}: {name}")]
        return np.flatnonzero(
            np.isin(suspects.problems, problems) & self._are_of(class_name, suspects.classes, suspects.labels)
        )

    def _are_of(self, class_name: str | None, classes: np.ndarray, others: np.ndarray) -> np.ndarray:
        is_named = np.array([*(class_name in (None, name) for name in self.findings.class_names), False])
        return is_named[classes] | is_named[others]

    def _records_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a record and a place in `rows`. A box is in each tile that it reaches into."""
        first, counts = (column[self.findings.images[rows]] for column in (self._firsts, self._counts))
        of = np.arange(len(rows)).repeat(counts)
        records = first[of] + np.arange(len(of)) - (counts.cumsum() - counts)[of]
        if self._index.manifest.made_with.tile and self.findings.boxes is not None:
            boxes, windows = self.findings.boxes[rows[of]], self._windows[records]
            inside = ((boxes[:, :2] < windows[:, 2:]) & (boxes[:, 2:] > windows[:, :2])).all(1)
            return records[inside], of[inside]
        return records, of

    @functools.cached_property
    def _windows(self) -> np.ndarray:
        return np.column_stack(
            [side.cast(pa.int64()) for side in pc.extract_regex(self._index.keys, f"{TILE_SUFFIX}$").flatten()]
        )

    def shown(
        self, number: int, geometry: Geometry, choice: str, conf: float | None, class_name: str | None
    ) -> tuple[list[Box], list[str]]:
        """A record's boxes in its stored pixels, with those that were asked for first, and what to say of it."""
        findings, image = self.findings, self._image_of[number]
        if image < 0:
            return [], []
        rows = np.flatnonzero(findings.images == int(image))
        if isinstance(findings, ImageFindings):
            of_tile = ["In the whole image:"] * bool(self._index.manifest.made_with.tile)
            return [], of_tile + confusions_in_words(findings, rows, findings.class_names)
        suspects = self._suspects(choice if choice.startswith(SUSPECT) else SUSPECT, class_name)
        suspects = suspects[findings.images[findings.suspects.rows[suspects]] == image].tolist()
        placed = {each: list(_placed(suspect_boxes(findings, each), geometry)) for each in suspects}
        if choice.startswith(SUSPECT):
            words = [suspect_in_words(findings, each) for each in suspects if placed[each]]
            return [box for boxes in placed.values() for box in boxes], words
        boxes = list(_placed(self._outcomes(findings, rows, choice, conf, class_name), geometry))
        counts = ", ".join(f"{sum(box.key == key for box in boxes):,} {key}" for key in ("correct", FALSE, MISSED))
        doubts = sum(map(bool, placed.values()))
        return boxes, [counts + f"; {doubts:,} suspect" * bool(doubts)]

    def _outcomes(
        self, findings: ObjectFindings, rows: np.ndarray, choice: str, conf: float | None, class_name: str | None
    ) -> list[Box]:
        own = findings.errors(conf, among=rows)
        is_chosen = self._are_chosen(own, ANY_ERROR if choice in ("", SCORED, NO_ERROR) else choice, class_name)
        boxes = []
        for place in np.argsort(~is_chosen, kind="stable").tolist():
            box = box_of(findings, own.rows[place])
            label, kind = f"{box.label}: {CAUSES[own.causes[place]]}", box.kind + " dim" * (not is_chosen[place])
            boxes.append(box._replace(label=label, kind=kind))
        kinds, kept = findings.kinds[rows], findings.table.scores[rows] >= (findings.conf if conf is None else conf)
        return boxes + [box_of(findings, row) for row in rows[kept & np.isin(kinds, (CORRECT, EXCUSED))].tolist()]


def _placed(boxes: list[Box], geometry: Geometry) -> Iterator[Box]:
    """From source pixels. Those that lie in another tile, or outside a crop, are left out."""
    transform = "matrix({} 0 0 {} {} {})".format(*geometry.scale, *geometry.offset)
    for box in boxes:
        moved = box._replace(corners=geometry.map_boxes(np.array(box.corners))[0].tolist(), transform=transform)
        if moved.touches(whole(geometry.canvas)):
            yield moved
