"""The figures of `shardwright evaluate`, inside a training loop."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from transforms_lib import storage
from transforms_lib.augment.targets import mirrored_order
from transforms_lib.conversion.reuse import kept_ids
from transforms_lib.detection.output_writer import as_array, detection_rows, geometry_of
from transforms_lib.errors import InputError
from transforms_lib.evaluation.ground_truth import (
    GroundTruth,
    TruthCounts,
    gather_ground_truth,
    ids_elsewhere,
)
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.scores import Evaluation, score
from transforms_lib.evaluation.stored_truth import read_stored
from transforms_lib.evaluation.tables import Detections
from transforms_lib.images.geometry import Geometry
from transforms_lib.images.masks import encode_rle
from transforms_lib.loaders.pytorch.frameworks import from_all_ranks, rank_and_world
from transforms_lib.prediction.classes import NO_CLASS, map_classes
from transforms_lib.prediction.postprocess import RawDetections, in_order
from transforms_lib.records import Sample
from transforms_lib.reports.scores import scores_folder, write_scores
from transforms_lib.settings.evaluation import ScoringSettings
from transforms_lib.settings.options import options_of
from transforms_lib.settings.prediction import EvaluationSettings
from transforms_lib.sources.catalog import Catalog, some_of
from transforms_lib.sources.reading import Request
from transforms_lib.sources.shares import read_whole

_MASK_THRESHOLD = 0.5
_SETTINGS = {*options_of(ScoringSettings), "truth", "images", "source_format", "columns", "box_format"} - {"fail_under"}
_RESULTS = "predictions.json"  # they are scored as a results file would be


def in_source_pixels(prediction: Mapping[str, Any], geometry: Geometry, iou_type: str, image_id: str) -> Detections:
    """Rounded as in detections.json, so that the file gives the same figures again."""
    rows, masks, keypoints = detection_rows(prediction, image_id), None, None
    boxes = geometry.unmap_boxes(rows[:, :4]).round(4)
    if iou_type == "segm":
        planes = _part(prediction, "masks", len(rows), image_id)
        masks = np.array([_as_rle(plane, geometry, image_id) for plane in planes], object)
        boxes = np.array([coco_mask.toBbox(rle) for rle in masks]).reshape(-1, 4)  # as for a results file
        boxes[:, 2:] += boxes[:, :2]
    if iou_type == "keypoints":
        points = _part(prediction, "keypoints", len(rows), image_id)[..., :2]
        unmapped = ((points - np.array(geometry.offset)) / geometry.scale).round(4)
        keypoints = np.concatenate([unmapped, np.ones_like(unmapped[..., :1])], axis=-1)
    return Detections(np.zeros(len(rows), int), rows[:, 5].astype(int), boxes, rows[:, 4].round(9), masks, keypoints)


def _part(prediction: Mapping[str, Any], key: str, count: int, image_id: str) -> np.ndarray:
    if key not in prediction or len(prediction[key]) != count:
        raise InputError(
            f"The prediction for image {image_id} lacks {key} for its {count} boxes. Add them, or score boxes."
        )
    return as_array(prediction[key])


def _as_rle(plane: np.ndarray, geometry: Geometry, image_id: str) -> dict[str, Any]:
    """From H×W or 1×H×W, of truth values or probabilities."""
    width, height = geometry.canvas
    if plane.shape not in ((height, width), (1, height, width)):
        raise InputError(
            f"A mask for image {image_id} has shape {plane.shape}, and the loader's image is {width}x{height}. "
            "Give masks of the image's size."
        )
    return encode_rle(geometry.unmap_mask(plane.reshape(height, width) > _MASK_THRESHOLD))


def read_ground_truth(plan: EvaluationPlan) -> GroundTruth:
    assert plan.dataset
    shards = [read_stored(shard, plan) for shard in range(plan.dataset.shards)]
    stored = [pair for shard in shards for pair in shard.images]
    samples, catalog = [sample for sample, _ in stored], Catalog(format=plan.dataset.source_format)
    if plan.source:
        samples, catalog = _read_source(plan, plan.source)
    counts = TruthCounts()
    for sample in samples:
        counts.add(sample)
    counts.check(plan, catalog)
    geometries = {sample.id: geometry for sample, geometry in stored}
    classes = map_classes(plan, catalog, counts.classes)
    return gather_ground_truth(plan, classes, catalog, samples, geometries, [shard.annotations for shard in shards])


def _read_source(plan: EvaluationPlan, source: str) -> tuple[list[Sample], Catalog]:
    *read, catalog = read_whole(Request(source, plan.reading, plan.decisions.get(""), is_truth=True))
    assert isinstance(catalog, Catalog)
    samples = [item for item in read if isinstance(item, Sample) and plan.covers(item.split)]
    kept, elsewhere = kept_ids.find_here(samples, plan.converted) if plan.converted else {}, ids_elsewhere(plan)
    samples = [kept_ids.with_kept_id(sample, kept) for sample in samples]
    return [sample for sample in samples if sample.id not in elsewhere], catalog


class Evaluator:
    """Scores a detector on the split of a `detection_loader`, in source pixels and against all of its objects.

    `settings` are those of `evaluate` that concern scoring, such as `iou_type="segm"`, `metric="voc"` or `truth=`.
    """

    def __init__(self, loader: Any, **settings: Any) -> None:
        examples = getattr(getattr(loader, "dataset", loader), "examples", None)
        if examples is None or not examples.kind.has_target:
            raise InputError(f"Evaluator can't tell the truth from a {type(loader).__name__}. Give a detection_loader.")
        if unknown := sorted(settings.keys() - _SETTINGS):
            raise InputError(f"Evaluator has no setting {unknown[0]}=. Choose from: {', '.join(sorted(_SETTINGS))}.")
        given = EvaluationSettings.of(dataset=examples.dataset.path, split=examples.dataset.split, out=".", **settings)
        self._plan = EvaluationPlan.of(_RESULTS, given)
        self._truth = read_ground_truth(self._plan)
        self._positions = {image.id: position for position, image in enumerate(self._truth.images)}
        self._classes = {own: self._truth.classes.of_label[stored] for stored, own in examples.kind.numbers.items()}
        names = examples.dataset.manifest.keypoint_names
        self._keypoint_names = {own: names.get(stored, ()) for stored, own in examples.kind.numbers.items()}
        self.reset()

    def reset(self) -> None:
        self._found: dict[int, Detections] = {}  # by image, with the loader's labels for classes
        self._evaluation: Evaluation | None = None

    def update(self, predictions: Sequence[Mapping[str, Any]], targets: Sequence[Mapping[str, Any]]) -> None:
        """For each image, `boxes`, `scores` and `labels`, in the batch's pixels and the loader's numbering.

        An image that comes again, as where ranks are given equal shares, counts once.
        """
        if isinstance(predictions, Mapping) or len(predictions) != len(targets):
            raise InputError(
                f"There are {len(targets)} targets, and the predictions are not a list of as many. "
                "Give a dict for each image, as a torchvision detector returns in eval mode."
            )
        self._evaluation = None
        for prediction, target in zip(predictions, targets, strict=True):
            position = self._positions.get(target.get("id", ""))
            if position is None:
                raise InputError(
                    f"Split {self._plan.split!r} has no image with the id of a target, {target.get('id')!r}. "
                    "Give the targets as they come from the Evaluator's own loader."
                )
            image = self._truth.images[position]
            geometry = self._plan.mapping_back(image, None, Geometry.from_array(geometry_of(target)))
            found = in_source_pixels(prediction, geometry, self._plan.settings.iou_type, image.id)
            if found.keypoints is not None and geometry.scale[0] < 0:  # in a mirror, the left eye is the right one
                for points, label in zip(found.keypoints, found.classes.tolist(), strict=True):
                    order = mirrored_order(tuple(self._keypoint_names.get(label, ())))[: len(points)]
                    points[: len(order)] = points[order]
            self._found[position] = found

    def compute(self) -> dict[str, Any]:
        """The content of metrics.json, for the images that any rank has seen. Every rank must call it."""
        return self._evaluate().metrics()

    def save(self, dir: storage.PathLike) -> None:
        """Rank 0 writes the files of `evaluate --out`. Every rank must call it, unless `compute` came just before."""
        evaluation = self._evaluation or self._evaluate()
        if rank_and_world()[0] == 0:
            settings = dataclasses.replace(self._plan.settings, out=storage.absolute(dir))
            plan = dataclasses.replace(self._plan, settings=settings)
            with scores_folder(plan).locked():
                write_scores(dataclasses.replace(evaluation, plan=plan))

    def _evaluate(self) -> Evaluation:
        found = {image: each for of_rank in from_all_ranks(self._found)[::-1] for image, each in of_rank.items()}
        if not found:
            raise InputError("There are no predictions to score. Call update before compute.")
        table = _joined(found)
        labels = sorted(self._classes, key=self._classes.__getitem__)
        strays = sorted(set(table.classes.tolist()) - set(labels))
        channel_of = {label: channel for channel, label in enumerate([*labels, *strays])}
        table = dataclasses.replace(table, classes=np.array([channel_of[n] for n in table.classes.tolist()], int))
        scored = self._truth.usable & np.isin(np.arange(len(self._truth.images)), list(found))
        warnings = []
        if unseen := int((self._truth.usable & ~scored).sum()):
            warnings.append(f"{unseen:,} images of the split have no predictions, and are left out.")
        if strays:
            warnings.append(f"Labels that are no class of the loader's are not scored: {some_of(map(str, strays))}.")
        raw = RawDetections(
            in_order(table, scored),
            scored,
            np.array([self._classes.get(label, NO_CLASS) for label in channel_of]),
            warnings=tuple(warnings),
            class_remedy="give the loader the model's numbering with labels=",
        )
        self._evaluation = score(self._plan, self._truth, raw)
        return self._evaluation


def _joined(found: Mapping[int, Detections]) -> Detections:
    tables = [dataclasses.replace(table, images=np.full(len(table), image)) for image, table in found.items()]
    filled = [table for table in tables if len(table)] or tables[:1]
    columns = {name: [getattr(table, name) for table in filled] for name in vars(tables[0])}
    return Detections(**{name: np.concatenate(parts) for name, parts in columns.items() if parts[0] is not None})
