"""The figures of `shardwright evaluate`, inside a training loop."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from transforms_lib import storage
from transforms_lib.detection.detections import Detections
from transforms_lib.detection.output_writer import as_array, detection_rows, geometry_of
from transforms_lib.errors import InputError, some_of
from transforms_lib.evaluation.ground_truth import (
    read_ground_truth,
)
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.scores import Evaluation, score
from transforms_lib.evaluation.setup_check import Candidate, in_order
from transforms_lib.images.geometry import Geometry
from transforms_lib.loaders.pytorch.frameworks import from_all_ranks, rank_and_world
from transforms_lib.prediction.classes import NO_CLASS
from transforms_lib.prediction.postprocess import Postprocess
from transforms_lib.reports.scores import scores_folder, write_scores
from transforms_lib.settings.evaluation import EvaluationSettings, ScoringSettings
from transforms_lib.settings.options import options_of

_SETTINGS = {*options_of(ScoringSettings), "truth", "images", "source_format", "columns", "box_format"} - {"fail_under"}
_RESULTS = "predictions.json"  # they are scored as a results file would be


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
            self._found[position] = self._in_source_pixels(prediction, geometry, position)

    def _in_source_pixels(self, prediction: Mapping[str, Any], geometry: Geometry, position: int) -> Detections:
        task, image_id = self._plan.task, self._truth.images[position].id
        rows = detection_rows(prediction, image_id)
        images, boxes = np.full(len(rows), position), geometry.unmap_boxes(rows[:, :4])
        found = Detections(images, rows[:, 5].astype(int), boxes, rows[:, 4]).rounded()
        if not task.label:
            return found
        try:
            if task.label not in prediction or len(prediction[task.label]) != len(rows):
                raise ValueError(f"lacks {task.label} for its {len(rows)} boxes. Add them, or score boxes.")
            return task.from_prediction(found, as_array(prediction[task.label]), geometry, self._keypoint_names)
        except ValueError as error:
            raise InputError(f"The prediction for image {image_id} {error}") from None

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
        table = Detections.joined(list(found.values()))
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
        raw = Candidate(
            in_order(table, scored),
            scored,
            Postprocess(np.array([self._classes.get(label, NO_CLASS) for label in channel_of])),
            warnings=tuple(warnings),
            class_remedy="give the loader the model's numbering with labels=",
        )
        self._evaluation = score(self._plan, self._truth, raw)
        return self._evaluation
