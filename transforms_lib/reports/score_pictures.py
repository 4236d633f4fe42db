"""The pictures of report.html: the images with the most errors at any threshold, and the suspect labels."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
from PIL import Image

from transforms_lib import storage
from transforms_lib.dataset.reader import Dataset, open_dataset
from transforms_lib.dataset.whole_images import overview_of, spans_of
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.evaluation.analysis.findings import OBJECT, UNCOUNTED, ObjectFindings
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.images.decoding import SourceImage
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.records import Sample
from transforms_lib.reports.findings import box_of, suspect_boxes, suspect_in_words
from transforms_lib.reports.pictures import Cropper, Figure, Picture, around, embedding, sharp_crops, whole
from transforms_lib.reports.record_pictures import visible_image
from transforms_lib.reports.score_counts import levels_of
from transforms_lib.settings.conversion import Settings

WORST_IMAGES = 12  # at one threshold
MOST_WORST = 36  # for all thresholds together
MOST_DETECTIONS = 300  # of an image, or twice its objects if that is more
MOST_SUSPECTS = 400
_SUSPECT_PIXELS = 40_000_000  # that are read for them, once there are a few
_FEWEST_SUSPECTS = 24
UNREADABLE = "The image can't be read."
_SIDE, _SUSPECT_SIDE, _OVERVIEW_SIDE = 640, 384, 4096
_SUSPECT_MARGIN = 40
_SHARP_PIXELS = 250_000  # of each picture, for the crops of small errors
_UNKNOWN_SIZE = 640, 480
_THREADS = 4
T = TypeVar("T")


class Pixels:
    """The scored images, from their source or else from the dataset."""

    def __init__(self, plan: EvaluationPlan, samples: Sequence[Sample]) -> None:
        self._plan, self.samples = plan, samples
        self.are_at_hand = False  # whether any could be read

    def drawn(self, images: Iterable[int], draw: Callable[[int, Size, Cropper | None], T]) -> list[T]:
        """What `draw` makes of each image's number, its size, and its pixels if they can be read."""

        def read_and_draw(image: int) -> T:
            sample = self.samples[image]
            pixels = _source_pixels(sample) or self._stored_pixels(sample)
            self.are_at_hand = self.are_at_hand or bool(pixels)
            stated = sample.width and sample.height and (sample.width, sample.height)
            size = stated or (pixels.size if pixels else _UNKNOWN_SIZE)
            return draw(image, size, embedding(pixels, size) if pixels else None)

        return storage.in_threads(read_and_draw, list(images), threads=_THREADS)

    def size_of(self, image: int) -> int:
        """In pixels, as far as is known before it is read."""
        return self.samples[image].width * self.samples[image].height or _UNKNOWN_SIZE[0] * _UNKNOWN_SIZE[1]

    def _stored_pixels(self, sample: Sample) -> Image.Image | None:
        """The part of the record's canvas on which the source lies."""
        if self._plan.settings.dataset:
            with contextlib.suppress(InputError):
                if self._dataset.manifest.made_with.tile:
                    return Image.fromarray(overview_of(self._dataset, self._spans[sample.id], _OVERVIEW_SIDE))
                record = self._dataset.get(sample.id)
                _, (width, height), (x, y), _ = Geometry.of(record.annotation)
                return visible_image(record, self._dataset).crop((x, y, x + width, y + height))
        return None

    @cached_property
    def _dataset(self) -> Dataset:
        return open_dataset(str(self._plan.settings.dataset), self._plan.split)

    @cached_property
    def _spans(self) -> dict[str, range]:
        return spans_of(self._dataset)


def _source_pixels(sample: Sample) -> Image.Image | None:
    with contextlib.suppress(UnusableImageError, FileNotFoundError):
        source = SourceImage(storage.content(sample.image) if sample.image else b"", Settings.max_pixels)
        only_as_stored = (sample.width, sample.height) == source.stored_size != source.upright_size
        return source.decode(turn=source.orientation != 1 and not only_as_stored)
    return None


def choose_worst(by_level: Sequence[list[int]], level: int) -> list[int]:
    """All the worst at this level, and then those that rank highest over the others."""
    merit: dict[int, float] = collections.defaultdict(float)
    for images in by_level:
        for place, image in enumerate(images):
            merit[image] += 1 / (1 + place)
    return list(dict.fromkeys([*by_level[level], *sorted(merit, key=lambda image: -merit[image])]))[:MOST_WORST]


def worst_figures(findings: ObjectFindings, pixels: Pixels, images: list[int], thresholds: np.ndarray) -> list[Figure]:
    """With the boxes for every threshold."""

    def draw(image: int, size: Size, crop: Cropper | None) -> Figure:
        rows = np.flatnonzero(findings.images == image)
        found, objects = np.split(rows, [np.count_nonzero(findings.kinds[rows] < OBJECT)])
        most, boxes = max(MOST_DETECTIONS, 2 * len(objects)), {}
        for row in [*found[:most].tolist(), *objects.tolist()]:
            level = {"data-level": levels_of(findings.table.scores[row], thresholds)}
            boxes[row] = box_of(findings, row)._replace(attributes={} if findings.kinds[row] == UNCOUNTED else level)
        wrong = [boxes[row] for row in findings.errors(among=rows).rows.tolist() if row in boxes]
        picture = Picture(
            whole(size), sharp_crops(wrong, size, _SIDE, crop, _SHARP_PIXELS) if crop else [], [*boxes.values()]
        )
        cut = [f"Only the best {most:,} of its {len(found):,} detections are drawn."] * (len(found) > most)
        words = [UNREADABLE] * (not crop) + cut
        return Figure(findings.image_ids[image], picture, words=words, attributes={"data-image": image})

    return pixels.drawn(images, draw)


def affordable_suspects(images: np.ndarray, pixels: Pixels) -> dict[int, list[int]]:
    """The numbers of the first suspects, by their image."""
    chosen: dict[int, list[int]] = collections.defaultdict(list)
    left = _SUSPECT_PIXELS
    for number, image in enumerate(images[:MOST_SUSPECTS].tolist()):
        left -= 0 if image in chosen else pixels.size_of(image)
        if left < 0 and number >= _FEWEST_SUSPECTS:
            break
        chosen[image].append(number)
    return chosen


def suspect_figures(findings: ObjectFindings, pixels: Pixels) -> list[Figure]:
    """Each is a crop round the detection, with the labels that are in it."""
    chosen = affordable_suspects(findings.images[findings.suspects.rows], pixels)
    objects = np.flatnonzero(findings.kinds >= OBJECT)

    def draw(image: int, size: Size, crop: Cropper | None) -> dict[int, Figure]:
        rows, figures = objects[findings.images[objects] == image].tolist(), {}
        labels = {row: box_of(findings, row, ("ignored", "other labels")) for row in rows}
        for number in chosen[image]:
            boxes = suspect_boxes(findings, number)
            corners = np.reshape([box.corners for box in boxes], (-1, 2))
            window = around([*corners.min(0), *corners.max(0)], whole(size), _SUSPECT_MARGIN)
            boxes += (
                box for row, box in labels.items() if row != findings.suspects.doubted[number] and box.touches(window)
            )
            picture = Picture(window, [crop(window, _SUSPECT_SIDE)] if crop else [], boxes)
            words = [suspect_in_words(findings, number), *[UNREADABLE] * (not crop)]
            figures[number] = Figure(findings.image_ids[image], picture, words=words)
        return figures

    figures = collections.ChainMap(*pixels.drawn(chosen, draw))
    return [figures[number] for number in sorted(figures)]
