"""A COCO results file, read and written."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.evaluation.classes import NO_CLASS, ClassMapping
from transforms_lib.evaluation.coco_classes import COCO_NAMES
from transforms_lib.evaluation.ground_truth import GroundTruth, as_rle
from transforms_lib.evaluation.keypoints import listed_keypoints, read_keypoints
from transforms_lib.evaluation.metrics.tables import Detections, as_xywh
from transforms_lib.evaluation.outputs import find_images
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.raw_detections import Placing, RawDetections, in_order, usual_fits
from transforms_lib.evaluation.settings import NUMBERINGS
from transforms_lib.images import masks
from transforms_lib.images.geometry import Fit
from transforms_lib.options import MAX_SIDE
from transforms_lib.sources.catalog import some_of

_NOT_FINITE = re.compile(r"[\[:,]\s*(NaN|-?Infinity)\s*[,}\]]")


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
    path, settings = plan.outputs, plan.settings
    results = _parse_results(path)
    ids = list(dict.fromkeys(result.image_id for result in results))
    image_of = dict(zip(ids, find_images(truth.images, [path] * len(ids), list(map(str, ids))), strict=True))
    images = np.array([image_of[result.image_id] for result in results], int)
    rles = _masks(path, truth, results, images) if plan.reading.masks else None
    keypoints = read_keypoints(path, truth.table, results)
    numbers, warnings = _category_ids(plan, truth.classes, {result.category_id for result in results})
    channel_of = {number: channel for channel, number in enumerate(numbers)}
    channels = np.array([channel_of[result.category_id] for result in results], int)
    scored = truth.usable & (np.isin(np.arange(len(truth.images)), images) | (not settings.subset))
    table = in_order(Detections(images, channels, *_boxes_and_scores(path, results), rles, keypoints), scored)
    table = _best(table, settings.conf, settings.max_det)
    placings = _placings(plan, truth, table)
    place = placings.pop(f"--boxes {settings.boxes}", None)
    if settings.boxes != "source" and not place:
        raise InputError(
            f"--boxes {settings.boxes} needs the size of every image, and `resized` also how each was resized. "
            "Give --dataset, or --images with --resize and --size."
        )
    return RawDetections(
        table,
        scored,
        truth.classes.of_numbers(numbers, settings.numbering or "source"),
        place and {image: place(image) for image in np.flatnonzero(scored).tolist()},
        warnings=warnings,
        other_placings=placings,
        other_classes={f"--numbering {kind}": truth.classes.of_numbers(numbers, kind) for kind in NUMBERINGS},
        class_remedy="correct the category ids",
    )


def _parse_results(path: str) -> list[_Result]:
    """A list of results, or a whole COCO document whose annotations have scores."""
    text = storage.read_text(path)
    try:
        content = msgspec.json.decode(text, type=list[_Result] | _Document, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        if found := _NOT_FINITE.search(text):
            raise InputError(
                f"{path} has {found[1]} for a number, at character {found.start(1):,}, as when a model overflows. "
                "Write finite boxes and scores, with no NaN."
            ) from None
        raise InputError(
            f"{path} is not a COCO results file: {error}. Expected a JSON list of entries with image_id, "
            "category_id, bbox and score."
        ) from None
    return content.annotations if isinstance(content, _Document) else content


def _category_ids(plan: EvaluationPlan, classes: ClassMapping, stated: set[int]) -> tuple[list[int], tuple[str, ...]]:
    """Those of the truth's classes, in their order, and then the file's others; and a warning of these."""
    class_of = classes.numbered(plan.settings.numbering or "source")
    real = sorted((number for number, index in class_of.items() if index != NO_CLASS), key=class_of.__getitem__)
    unknown = sorted(stated - class_of.keys())
    of_larger_model = classes.left_out | (COCO_NAMES.keys() if len(classes.names) < len(COCO_NAMES) else set())
    lacked = f"{plan.outputs} has category ids that the truth lacks: {some_of(map(str, unknown))}."
    if not plan.settings.numbering and not of_larger_model.issuperset(unknown):
        fitting = next((kind for kind in NUMBERINGS if stated <= classes.numbered(kind).keys()), None)
        remedy = f"They fit --numbering {fitting}, which takes them as {NUMBERINGS[fitting]}" if fitting else None
        other = "If the model has more classes, say how they are numbered with --numbering and --names"
        raise InputError(f"{lacked} {remedy or other}. Or write the truth's own ids.")
    warnings = (f"{lacked} Their detections are not scored.",) if unknown else ()
    return [*real, *sorted(stated.difference(real))], warnings


def _best(table: Detections, conf: float | None, max_det: int | None) -> Detections:
    """Of detections in the order of their images."""
    if conf is not None:
        table = table[table.scores > conf]
    if max_det is None:
        return table
    ranks = np.arange(len(table)) - np.searchsorted(table.images, table.images)
    return table[np.sort(np.lexsort((-table.scores, table.images))[ranks < max_det])]


def _placings(plan: EvaluationPlan, truth: GroundTruth, table: Detections) -> dict[str, Placing]:
    """The frames other than the source's that the boxes may be in, by their flags."""
    sizes = [(image.width, image.height) for image in truth.images]
    if plan.settings.iou_type != "bbox" or not all(all(sizes[image]) for image in np.flatnonzero(truth.usable)):
        return {}

    def fitted(fit: Fit) -> Placing:
        return lambda image: fit.geometry(sizes[image])

    placings = {"--boxes fractions": fitted(Fit("stretch", (1, 1)))}
    if plan.fit:
        return placings | {"--boxes resized": lambda at: plan.mapping_back(truth.images[at], truth.geometries[at])}
    farthest = np.quantile(table.boxes[:, 2:].max(1), 0.97) if len(table) else 0  # a few may overshoot the input
    side = 32 * min(max(1, round(farthest / 32)), MAX_SIDE // 32)
    fits = usual_fits(Fit(size=(side, side)))
    return placings | {
        f"--boxes resized {flags} --size {side}": fitted(fit) for flags, fit in fits.items() if not fit.stride
    }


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


def as_json_ids(ids: Sequence[str], source_format: str | None) -> Sequence[int | str]:
    """Numbers, as pycocotools wants, if all can be. VOC's are names."""
    return list(map(int, ids)) if source_format != "voc" and all(map(_is_plain_number, ids)) else ids


def _is_plain_number(image_id: str) -> bool:
    return image_id.isascii() and image_id.isdigit() and len(image_id) < 19 and str(int(image_id)) == image_id
