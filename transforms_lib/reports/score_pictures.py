"""What report.html shows at any threshold: the counts, the images with the most errors, and the suspect labels."""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from transforms_lib import storage
from transforms_lib.dataset.reader import Dataset, open_dataset
from transforms_lib.dataset.whole_images import overview_of, spans_of
from transforms_lib.detection.detections import Detections
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.evaluation.analysis import Analysis
from transforms_lib.evaluation.analysis.errors import find_suspects
from transforms_lib.evaluation.metrics.matching import IGNORED, NO_OBJECT
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.scores import Evaluation
from transforms_lib.evaluation.tables import Truth
from transforms_lib.evaluation.tasks import task_of
from transforms_lib.images.decoding import SourceImage
from transforms_lib.images.geometry import Geometry
from transforms_lib.records import Sample
from transforms_lib.reports import page
from transforms_lib.reports.page import visible_image
from transforms_lib.settings.conversion import Settings

_STEPS = 1000
MOST_BOXES = 500  # of detections, and as many of objects
WORST_IMAGES, SUSPECTS = 12, 6
_TRIES = 4  # for each picture, where images can't be read
_SIDE = 960
_KINDS = {NO_OBJECT: "false", IGNORED: "ignored"}


def thresholds_of(analysis: Analysis) -> np.ndarray:
    """Thousandths, unless scores lie outside 0 to 1, and those that metrics.json names for all classes."""
    scores = analysis.matches.detections.scores
    low, high = np.floor(scores.min(initial=0)), np.ceil(scores.max(initial=1))
    named = [analysis.conf, analysis.metrics.get("at_precision", {}).get("conf", analysis.conf)]
    return np.union1d(low + (high - low) * np.arange(_STEPS + 1) / _STEPS, named)


def levels_of(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The place of the highest threshold that keeps each score, or -1."""
    return thresholds.searchsorted(scores, side="right") - 1


def count_by_level(analysis: Analysis, thresholds: np.ndarray, pictured: Collection[int]) -> dict[str, Any]:
    matches = analysis.matches
    truth, found = matches.truth, matches.detections
    levels, hits, false = levels_of(found.scores, thresholds), matches.claimed >= 0, matches.false()
    in_pictures = np.isin(found.images, list(pictured))
    objects = np.bincount(truth.images[truth.counted], minlength=len(truth.image_ids))
    # An object is confused from the level of the mistaken detection down to that of the one that finds it.
    mistaken = np.flatnonzero(matches.mistaken_by >= 0)
    by = matches.mistaken_by[mistaken]
    pairs = truth.classes[mistaken] * len(truth.class_names) + found.classes[by]
    ends = np.minimum(levels[by], levels_of(matches.found_with[mistaken], thresholds))
    return {
        "thresholds": thresholds.tolist(),
        "names": truth.class_names,
        "objects": truth.objects_per_class().tolist(),
        "hits": _table(found.classes[hits], levels[hits]),
        "falses": _table(found.classes[false], levels[false]),
        "confusions": _table(np.tile(pairs, 2), np.append(levels[by], ends), np.repeat([1, -1], len(pairs))),
        "image_objects": {image: int(objects[image]) for image in pictured},
        "image_hits": _table(found.images[hits & in_pictures], levels[hits & in_pictures]),
        "image_falses": _table(found.images[false & in_pictures], levels[false & in_pictures]),
    }


def _table(keys: np.ndarray, levels: np.ndarray, counts: np.ndarray | None = None) -> list[list[int]]:
    """Columns of key, level and count, with a row for each pair of the first two."""
    span = levels.max(initial=0) + 2
    cells, cell = np.unique(keys * span + levels + 1, return_inverse=True)
    return np.array([cells // span, cells % span - 1, np.bincount(cell, counts)], int).tolist()


class Figure(NamedTuple):
    image: int
    id: str
    picture: page.Picture
    left_out: int  # boxes


class Pixels:
    """The scored images, from their source or else from the dataset."""

    def __init__(self, plan: EvaluationPlan, samples: Sequence[Sample]) -> None:
        self._plan, self._samples = plan, samples

    def first_of(self, images: Iterable[int], count: int) -> Iterator[tuple[int, Image.Image]]:
        """The place and the pixels of the first that can be shown."""
        samples = enumerate(self._samples[image] for image in images)
        tried = itertools.islice(((at, each) for at, each in samples if each.image or self._dataset), _TRIES * count)
        read = ((place, _source_pixels(sample) or _stored_pixels(self._dataset, sample)) for place, sample in tried)
        return itertools.islice(((place, pixels) for place, pixels in read if pixels), count)

    @cached_property
    def _dataset(self) -> Dataset | None:
        path = self._plan.settings.dataset
        return open_dataset(path, self._plan.split) if path else None


class Pictures:
    def __init__(self, evaluation: Evaluation, thresholds: np.ndarray) -> None:
        self._samples, self._thresholds = evaluation.truth.images, thresholds
        self._matches, self._conf = evaluation.analysis.matches, evaluation.analysis.conf
        self._pixels, self._task = Pixels(evaluation.plan, self._samples), task_of(evaluation.plan.settings.task)

    def worst(self) -> list[Figure]:
        errors = self._matches.errors_per_image(self._conf)
        images = np.argsort(-errors, kind="stable")[: np.count_nonzero(errors)].tolist()
        at_hand = self._pixels.first_of(images, WORST_IMAGES)
        return [self._figure(images[place], pixels, *self._outcomes(images[place])) for place, pixels in at_hand]

    def suspects(self) -> Iterator[tuple[Figure, str]]:
        """Each with what is suspected, in words."""
        truth, (rows, objects) = self._matches.truth, find_suspects(self._matches, self._conf)
        images = self._matches.detections.images[rows].tolist()
        for place, pixels in self._pixels.first_of(images, SUSPECTS):
            detected, doubted = self._detection(rows[place], "false"), objects[place]
            others = np.setdiff1d(np.flatnonzero(truth.images == images[place]), [doubted])
            boxes = [detected, *([self._object(doubted, "missed", "labelled ")] if doubted >= 0 else [])]
            words = f"{boxes[1].label if doubted >= 0 else 'no label'}, but the model sees {detected.label}"
            boxes += (self._object(row, "ignored") for row in others[:MOST_BOXES])
            yield self._figure(images[place], pixels, boxes, len(others[MOST_BOXES:])), words

    def _outcomes(self, image: int) -> tuple[list[page.Box], int]:
        """The boxes for every threshold, errors first, and how many more there are."""
        matches = self._matches
        rows, objects = (np.flatnonzero(table.images == image) for table in (matches.detections, matches.truth))
        objects = objects[np.argsort(matches.found_with[objects], kind="stable")]
        counted, boxes = matches.truth.counted, []
        for row in rows[:MOST_BOXES]:
            kind = _KINDS.get(matches.claimed[row], "correct")
            boxes.append(self._at_level(self._detection(row, kind), matches.detections.scores[row]))
        for row in objects[:MOST_BOXES]:
            missed = self._at_level(self._object(row, "missed", "missed "), matches.found_with[row])
            boxes.append(missed if counted[row] else self._object(row, "ignored"))
        boxes.sort(key=lambda box: box.kind not in ("false", "missed"))
        return boxes, len(rows) + len(objects) - len(boxes)

    def _at_level(self, box: page.Box, score: np.ndarray) -> page.Box:
        return box._replace(attributes={"data-level": levels_of(score, self._thresholds)})

    def _detection(self, row: int, kind: str) -> page.Box:
        found, names = self._matches.detections, self._matches.truth.class_names
        return self._drawn(found, row, f"{names[found.classes[row]]} {found.scores[row]:.2f}", kind)

    def _object(self, row: int, kind: str, prefix: str = "") -> page.Box:
        truth = self._matches.truth
        return self._drawn(truth, row, prefix + truth.class_names[truth.classes[row]], kind)

    def _drawn(self, table: Truth | Detections, row: int, label: str, kind: str) -> page.Box:
        return page.Box(
            table.boxes[row].tolist(), label, kind, {}, page.path_of(self._task.lines(table, row), closed=False)
        )

    def _figure(self, image: int, pixels: Image.Image, boxes: list[page.Box], left_out: int) -> Figure:
        sample = self._samples[image]
        size = (sample.width, sample.height) if sample.width and sample.height else pixels.size
        return Figure(image, sample.id, page.Picture(page.thumbnail_uri(pixels, _SIDE), *size, boxes), left_out)


def _source_pixels(sample: Sample) -> Image.Image | None:
    with contextlib.suppress(UnusableImageError, FileNotFoundError):
        source = SourceImage(storage.content(sample.image) if sample.image else b"", Settings.max_pixels)
        only_as_stored = (sample.width, sample.height) == source.stored_size != source.upright_size
        return source.decode(turn=source.orientation != 1 and not only_as_stored)
    return None


def _stored_pixels(dataset: Dataset | None, sample: Sample) -> Image.Image | None:
    """The part of the record's canvas on which the source lies."""
    if dataset:
        with contextlib.suppress(InputError):
            if dataset.manifest.made_with.tile:
                return Image.fromarray(overview_of(dataset, spans_of(dataset)[sample.id], _SIDE))
            record = dataset.get(sample.id)
            _, (width, height), (x, y), _ = Geometry.of(record.annotation)
            return visible_image(record, dataset).crop((x, y, x + width, y + height))
    return None
