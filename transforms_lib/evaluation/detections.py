"""Step 2: what the model gave, decoded or as a COCO results file, joined to the ground truth's images."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.evaluation.classes import NO_CLASS
from transforms_lib.evaluation.ground_truth import GroundTruth, as_rle
from transforms_lib.evaluation.keypoints import listed_keypoints, read_keypoints
from transforms_lib.evaluation.metrics.tables import Detections, as_xywh
from transforms_lib.evaluation.outputs import AMBIGUOUS, DecodedBatch, ImageNames, unknown_image
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.settings import SUFFIXES
from transforms_lib.images import masks
from transforms_lib.images.geometry import Fit, Geometry
from transforms_lib.sources.catalog import some_of


@dataclasses.dataclass(frozen=True)
class RawDetections:
    """Detections as the model gave them, and how they are to be read."""

    table: Detections  # in the order of the images, in network pixels, and with channels for classes
    scored: np.ndarray  # for each image, whether it counts
    class_of_channel: np.ndarray
    geometries: dict[int, Geometry] | None = None  # by scored image; None for boxes in source pixels
    fit: Fit | None = None  # None where the outputs themselves gave the geometries
    device: str = "cpu"  # where they were decoded; several, with commas between, if the workers differed

    def in_source_pixels(self) -> Detections:
        if self.geometries is None:
            return self.table
        images, starts = np.unique(self.table.images, return_index=True)
        boxes = self.table.boxes.copy()
        for image, own in zip(images.tolist(), np.split(boxes, starts)[1:], strict=True):
            own[:] = self.geometries[image].unmap_boxes(own)
        return dataclasses.replace(self.table, boxes=boxes)


def gather_decoded(plan: EvaluationPlan, truth: GroundTruth, batches: Sequence[DecodedBatch]) -> RawDetections:
    if not batches:
        raise InputError(
            f"{plan.outputs} has no {', '.join(SUFFIXES)} file. Give a folder of saved outputs, or a COCO results file."
        )
    batches = sorted(batches, key=lambda batch: (batch.paths[0], batch.names[0]))  # the same on every runner
    paths = [path for batch in batches for path in batch.paths]
    images = _find_images(truth, paths, [name for batch in batches for name in batch.names])
    _refuse_repeats(truth, paths, images)
    scored = truth.usable & np.isin(np.arange(len(truth.images)), images)
    if not plan.settings.subset and (missing := np.flatnonzero(truth.usable & ~scored).tolist()):
        raise InputError(
            f"{plan.outputs} has no output for {len(missing):,} of the truth's images: "
            f"{some_of(truth.images[image].id for image in missing)}. Add them, or give --subset."
        )
    saved = dict(zip(images, (geometry for batch in batches for geometry in batch.geometries), strict=True))
    geometries = {image: _geometry(plan, truth, image, saved[image]) for image in np.flatnonzero(scored).tolist()}
    rows = np.concatenate([batch.rows for batch in batches]).astype(float)
    owners = np.repeat(images, np.concatenate([batch.counts for batch in batches]))
    table = _in_order(Detections(owners, rows[:, 5].astype(int), rows[:, :4], rows[:, 4]), scored)
    fit, devices = None if any(saved.values()) else plan.fit, sorted({batch.device for batch in batches})
    return RawDetections(table, scored, truth.classes.of_channel, geometries, fit, ",".join(devices))


def _geometry(plan: EvaluationPlan, truth: GroundTruth, image: int, saved: Geometry | None) -> Geometry:
    """That which the outputs carry, else that of the plan's fit."""
    sample = truth.images[image]
    stated = sample.width, sample.height
    geometry = saved or plan.geometry(stated, truth.geometries[image])
    if geometry is None:
        raise InputError(
            f"{plan.truth_path} states no size for image {sample.id}, and the image can't be read, so its boxes "
            "can't be mapped back. State its width and height, or give --images."
        )
    return geometry._replace(source=stated) if plan.dataset and plan.dataset.rescaled else geometry


def _find_images(truth: GroundTruth, paths: Sequence[str], names: Sequence[str]) -> list[int]:
    images = []
    found = ImageNames((image.id, image.file_name) for image in truth.images).find_all(names)
    for path, name, image in zip(paths, names, found, strict=True):
        if image is None or image == AMBIGUOUS:
            raise InputError(f"{path} {unknown_image(name, image)}")
        images.append(image)
    return images


def _refuse_repeats(truth: GroundTruth, paths: Sequence[str], images: Sequence[int]) -> None:
    first: dict[int, int] = {}
    for position, image in enumerate(images):
        if first.setdefault(image, position) != position:
            raise InputError(
                f"Image {truth.images[image].id} has outputs twice, in {paths[first[image]]} and "
                f"{paths[position]}. Save each image once, into an empty folder."
            )


def _in_order(detections: Detections, scored: np.ndarray) -> Detections:
    rows = np.flatnonzero(scored[detections.images])
    return detections[rows[np.argsort(detections.images[rows], kind="stable")]]


class _Result(msgspec.Struct, gc=False, omit_defaults=True):
    image_id: int | str
    category_id: int
    score: float
    bbox: tuple[float, float, float, float] | None = None
    segmentation: Any = None
    keypoints: Any = None


class _Document(msgspec.Struct):
    annotations: list[_Result]


def read_results(plan: EvaluationPlan, truth: GroundTruth) -> RawDetections:
    path = plan.outputs
    results = _parse_results(path)
    ids = list(dict.fromkeys(result.image_id for result in results))
    image_of = dict(zip(ids, _find_images(truth, [path] * len(ids), list(map(str, ids))), strict=True))
    images = np.array([image_of[result.image_id] for result in results], int)
    rles = _masks(path, truth, results, images) if plan.reading.masks else None
    keypoints = read_keypoints(path, truth.table, results)
    classes = _classes(path, truth, results)
    table = Detections(images, classes, *_boxes_and_scores(path, results), rles, keypoints)[classes != NO_CLASS]
    scored = truth.usable & (np.isin(np.arange(len(truth.images)), images) | (not plan.settings.subset))
    return RawDetections(_in_order(table, scored), scored, np.arange(len(truth.classes.names)))


def _parse_results(path: str) -> list[_Result]:
    """A list of results, or a whole COCO document whose annotations have scores."""
    try:
        content = msgspec.json.decode(storage.read_text(path), type=list[_Result] | _Document, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a COCO results file: {error}. Expected a JSON list of entries with image_id, "
            "category_id, bbox and score, and no NaN."
        ) from None
    return content.annotations if isinstance(content, _Document) else content


def _classes(path: str, truth: GroundTruth, results: Sequence[_Result]) -> np.ndarray:
    class_of = truth.classes.of_category_id()
    if unknown := sorted({result.category_id for result in results} - class_of.keys()):
        raise InputError(
            f"{path} has category ids that the truth lacks: {some_of(map(str, unknown))}. "
            "Write the truth's own ids, not the positions of the classes."
        )
    return np.array([class_of[result.category_id] for result in results], int)


def _masks(path: str, truth: GroundTruth, results: Sequence[_Result], images: np.ndarray) -> np.ndarray:
    """Also gives each result its mask's bounds for a box. An image that is left out may have no size to draw in."""
    rles = np.full(len(results), None)
    for row, (result, image) in enumerate(zip(results, images, strict=True)):
        x1 = y1 = x2 = y2 = 0.0
        if truth.usable[image]:
            segmentation = msgspec.json.encode(result.segmentation)
            rles[row] = as_rle(segmentation, truth.images[image], path)
            x1, y1, x2, y2 = masks.bounds(segmentation)
        result.bbox = x1, y1, x2 - x1, y2 - y1
    return rles


def _boxes_and_scores(path: str, results: Sequence[_Result]) -> tuple[np.ndarray, np.ndarray]:
    lacking = (np.nan,) * 4
    boxes = np.array([result.bbox or lacking for result in results], float).reshape(-1, 4)
    scores = np.array([result.score for result in results], float)
    unusable = np.flatnonzero(~(np.isfinite(boxes).all(1) & np.isfinite(scores) & (boxes[:, 2:] >= 0).all(1)))
    if len(unusable):
        raise InputError(
            f"{path}: entry {unusable[0]} has no bbox, a negative size, or a value that is not finite. "
            "Give each a bbox of x, y, width and height, or score masks with --iou-type segm."
        )
    boxes[:, 2:] += boxes[:, :2]
    return boxes, scores


def encode_results(detections: Detections, image_ids: Sequence[int | str], labels: Sequence[int]) -> bytes:
    ids = np.array(image_ids, object)[detections.images].tolist()
    categories = np.array(labels, object)[detections.classes].tolist()
    # Tuples made from columns: half a million lists would keep the garbage collector busy for seconds.
    boxes = zip(*as_xywh(detections.boxes).round(4).T.tolist(), strict=True)
    masks = [None] * len(detections) if detections.masks is None else detections.masks
    rows = ids, categories, detections.scores.tolist(), boxes, masks, listed_keypoints(detections)
    return msgspec.json.encode(list(map(_Result, *rows)))
