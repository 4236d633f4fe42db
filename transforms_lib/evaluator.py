"""The figures of `shardwright evaluate`, inside a training loop."""

import collections
import dataclasses
import heapq
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from transforms_lib import storage
from transforms_lib.detection.detections import NOTHING, Detections
from transforms_lib.detection.heads.classifier import ClassifierModel
from transforms_lib.detection.heads.semantic import SemanticModel
from transforms_lib.detection.output_writer import as_array, detection_rows, geometry_of
from transforms_lib.errors import InputError, some_of
from transforms_lib.evaluation.class_masks import Counted, Prediction, TrueImage, TrueMasks
from transforms_lib.evaluation.ground_truth import read_ground_truth
from transforms_lib.evaluation.image_scores import ImageEvaluation, score_classes, score_pixels
from transforms_lib.evaluation.plan import IN_MEMORY, EvaluationPlan
from transforms_lib.evaluation.scores import Evaluation, score
from transforms_lib.evaluation.setup_check import Candidate, in_order
from transforms_lib.evaluation.tasks import task_of
from transforms_lib.images.encoding import decode_png, encode_png
from transforms_lib.images.geometry import Geometry
from transforms_lib.images.resizing import WIDE_VOID
from transforms_lib.images.tiles import Window, whole_of
from transforms_lib.json_values import Json
from transforms_lib.loaders.mixture import Mixture
from transforms_lib.loaders.pytorch.examples import HandedOut, label_sums
from transforms_lib.loaders.pytorch.frameworks import from_all_ranks, rank_and_world
from transforms_lib.prediction.classes import NO_CLASS
from transforms_lib.prediction.postprocess import DecodedBatch, Postprocess, as_probabilities
from transforms_lib.reports.score_pictures import WORST_IMAGES
from transforms_lib.reports.scores import scores_folder, write_scores
from transforms_lib.settings.evaluation import EvaluationSettings, ScoringSettings
from transforms_lib.settings.options import options_of

_SETTINGS = {*options_of(ScoringSettings), "truth", "images", "source_format", "columns", "box_format"} - {"fail_under"}
_HEADS = {"detection": None, "segmentation": "semantic", "classification": "classifier"}  # by the kind of loader
K = TypeVar("K")
V = TypeVar("V")


class Evaluator:
    """Scores a model on the split of a loader of detection, segmentation or classification, in source pixels.

    `settings` are those of `evaluate` that concern scoring, such as `iou_type="segm"`, `metric="voc"` or `truth=`.
    """

    def __init__(self, loader: object, **settings: object) -> None:
        examples = getattr(getattr(loader, "dataset", loader), "examples", None)
        if examples is None or examples.kind.name not in _HEADS:
            raise InputError(
                f"Evaluator can't tell the truth from a {type(loader).__name__}. "
                "Give a detection_loader, a segmentation_loader or a classification_loader."
            )
        if unknown := sorted(settings.keys() - _SETTINGS):
            raise InputError(f"Evaluator has no setting {unknown[0]}=. Choose from: {', '.join(sorted(_SETTINGS))}.")
        dataset, head = examples.dataset, _HEADS[examples.kind.name]
        if isinstance(dataset, Mixture):
            raise InputError("Evaluator scores one dataset, and the loader has a mixture. Give it a loader of each.")
        if head and examples.collate_fn:
            raise InputError("Evaluator can't tell the images of a collate_fn's batches. Leave that out of its loader.")
        given = EvaluationSettings.of(dataset=dataset.path, split=dataset.split, out=".", head=head, **settings)
        given = given if head else given.with_defaults(iou_type="bbox")
        self._examples = examples
        if head:
            examples.handed_out = collections.deque()
        self._plan = EvaluationPlan.of(IN_MEMORY, given)
        self._truth = read_ground_truth(self._plan)
        self._true_masks = TrueMasks(self._plan)
        self._positions = {image.id: position for position, image in enumerate(self._truth.images)}
        self._classes = {own: self._truth.classes.of_label[stored] for stored, own in examples.kind.numbers.items()}
        names = examples.dataset.manifest.keypoint_names
        self._keypoint_names = {own: names.get(stored, ()) for stored, own in examples.kind.numbers.items()}
        self.reset()

    def reset(self) -> None:
        self._found: dict[int, Detections] = {}  # by image, with the loader's labels for classes
        self._counted: dict[int, Counted] = {}  # by image
        self._worst: dict[int, tuple[float, bytes]] = {}  # the share of wrong pixels and the mask, for the report
        self._tiles: dict[str, DecodedBatch] = {}  # by id, in their own pixels, where the dataset is of tiles
        self._evaluation: Evaluation | ImageEvaluation | None = None

    def update(self, predictions: Any, targets: Any) -> None:
        """For each image, `boxes`, `scores` and `labels`, in the batch's pixels and the loader's numbering.

        With a loader of classes or class masks, give the model's logits and the batch's labels, in the loader's order.
        An image that comes again, as where ranks are given equal shares, counts once.
        """
        self._evaluation = None
        if self._plan.settings.head:
            self._update_whole(predictions, targets)
            return
        if isinstance(predictions, Mapping) or len(predictions) != len(targets):
            raise InputError(
                f"There are {len(targets)} targets, and the predictions are not a list of as many. "
                "Give a dict for each image, as a torchvision detector returns in eval mode."
            )
        for prediction, target in zip(predictions, targets, strict=True):
            position, window = self._place_of(target.get("id", ""))
            if position is None:
                raise InputError(
                    f"Split {self._plan.split!r} has no image with the id of a target, {target.get('id')!r}. "
                    "Give the targets as they come from the Evaluator's own loader."
                )
            geometry = Geometry.from_array(geometry_of(target))
            if window:
                self._add_tile(
                    target["id"], found=self._in_source_pixels(prediction, window.rest_of(geometry), position)
                )
            else:
                geometry = self._plan.mapping_back(self._truth.images[position], None, geometry)
                self._found[position] = self._in_source_pixels(prediction, geometry, position)

    def _place_of(self, name: str) -> tuple[int | None, Window | None]:
        image, window = whole_of(name) if self._plan.settings.tile else (name, None)
        return self._positions.get(image), window

    def _add_tile(self, name: str, found: Detections = NOTHING, class_masks: Sequence[bytes] = ()) -> None:
        image, window = whole_of(name)
        whole = self._truth.geometries[self._positions[image]]
        assert window and whole
        found, place = dataclasses.replace(found, images=np.zeros(len(found), int)), window.cut(whole.source)
        self._tiles[name] = DecodedBatch([IN_MEMORY], [name], [place], found, "cpu", 0, 0, None, class_masks)

    def _update_whole(self, predictions: Any, labels: Any) -> None:
        if isinstance(predictions, Mapping):  # as torchvision's models and those of `transformers` give them
            predictions = predictions.get("out", predictions.get("logits"))
        try:
            outputs = torch.as_tensor(predictions).detach()
            if len(outputs) != len(labels):
                raise ValueError(f"expected them for {len(labels)} images, but got {len(outputs)}")
            handed = list(map(self._identified, label_sums(torch.as_tensor(labels))))
            names = [self._examples.dataset.ids.id[each.position] for each in handed]
            if self._plan.settings.task == "classifier":
                self._classify(outputs, names)
            for name, values, each in zip(names, outputs, handed, strict=True):
                if each.geometry is not None:
                    self._segment(
                        name, values, Geometry.from_array(geometry_of({"id": name, "geometry": each.geometry}))
                    )
        except InputError:
            raise
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"The predictions do not fit: {error}. Give the model's logits for the batch.") from None

    def _identified(self, label_sum: float) -> HandedOut:
        while self._examples.handed_out:
            if (handed := self._examples.handed_out.popleft()).label_sum == label_sum:
                return handed
        raise InputError(
            "These labels are not of a batch that the Evaluator's own loader has just given. "
            "Give each batch's labels once, unchanged and in their order."
        )

    def _classify(self, outputs: torch.Tensor, names: list[str]) -> None:
        head, is_tiled = ClassifierModel(max(self._classes) + 1), self._plan.settings.tile
        found = head.classify([outputs], self._is_single_label, head.num_classes if is_tiled else None)
        for number, name in enumerate(names):
            own = found[found.images == number]
            if is_tiled:
                self._add_tile(name, own)
            else:
                image = self._positions[name]
                self._found[image] = dataclasses.replace(own, images=np.full(len(own), image))

    @property
    def _is_single_label(self) -> bool:
        return not self._examples.dataset.manifest.contents.multi_label

    def _segment(self, name: str, values: torch.Tensor, geometry: Geometry) -> None:
        """The channels are the loader's labels."""
        head = SemanticModel(max(2, len(values)) if values.ndim == 3 else 0)
        if window := self._place_of(name)[1]:
            self._add_tile(name, class_masks=[encode_png(head.class_mask(values, window.rest_of(geometry)))])
        else:
            self._count(self._positions[name], head.class_mask(values, geometry))

    def _count(self, image: int, mask: np.ndarray) -> None:
        self._counted[image] = counted = self._true_masks.count(self._true(image), Prediction("", mask))
        actual, predicted, counts = counted.cells[:, counted.cells[0] != WIDE_VOID]
        wrong = counts[actual != predicted].sum() / max(counts.sum(), 1)
        if len(self._worst) < WORST_IMAGES or wrong > min(self._worst.values())[0]:
            offered = self._worst | {image: (wrong, encode_png(mask))}
            self._worst = dict(heapq.nlargest(WORST_IMAGES, offered.items(), key=lambda item: item[1][0]))

    def _merge_tiles(self) -> None:
        """Those of all ranks, for each image of which every tile has been seen."""
        from transforms_lib.prediction.tiled_outputs import merged  # which loads shapely

        tiles, settings = (
            _of_all_ranks(self._tiles),
            self._plan.settings.with_defaults(single_label=self._is_single_label),
        )
        lacking = {whole_of(name)[0] for name in self._examples.dataset.ids.id if name not in tiles}
        for whole in merged(
            (tile for name, tile in tiles.items() if whole_of(name)[0] not in lacking), settings, False
        ):
            image = self._positions[whole.names[0]]
            if whole.class_masks:
                self._count(image, decode_png(whole.class_masks[0]))
                continue
            back = self._plan.mapping_back(self._truth.images[image], None, whole.geometries[0])
            found = dataclasses.replace(whole.found, images=np.full(len(whole.found), image))
            self._found[image] = Postprocess(np.zeros(0), {image: back}).in_source_pixels(found).rounded()

    def _true(self, image: int) -> TrueImage:
        return TrueImage(image, self._truth.images[image], self._truth.geometries[image])

    def _in_source_pixels(self, prediction: Mapping[str, Any], geometry: Geometry, position: int) -> Detections:
        task, image_id = task_of(self._plan.settings.task), self._truth.images[position].id
        if task.label == "corners" and "corners" in prediction and "boxes" not in prediction:
            prediction = {**prediction, "boxes": np.zeros((len(prediction["corners"]), 4))}  # which follow from them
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

    def compute(self) -> Json:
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

    def _evaluate(self) -> Evaluation | ImageEvaluation:
        if self._plan.settings.tile:
            self._merge_tiles()
        found, counted, worst = _of_all_ranks(self._found), _of_all_ranks(self._counted), _of_all_ranks(self._worst)
        if not (found or counted):
            raise InputError("There are no predictions to score. Call update before compute.")
        scored, warnings = self._truth.usable & np.isin(np.arange(len(self._truth.images)), [*found, *counted]), []
        if unseen := int((self._truth.usable & ~scored).sum()):
            warnings.append(f"{unseen:,} images of the split have no predictions, and are left out.")
        if found:
            self._evaluation = self._score(found, scored, warnings)
        else:

            def masks(image: int) -> tuple[np.ndarray, np.ndarray] | None:
                if image not in worst:
                    return None
                return self._true_masks.beside(self._true(image), decode_png(worst[image][1]))

            self._evaluation = score_pixels(self._plan, self._truth, list(counted.values()), masks, warnings)
        return self._evaluation

    def _score(
        self, found: dict[int, Detections], scored: np.ndarray, warnings: list[str]
    ) -> Evaluation | ImageEvaluation:
        table = Detections.joined(list(found.values()))
        labels = sorted(self._classes, key=self._classes.__getitem__)
        strays = sorted(set(table.classes.tolist()) - set(labels))
        channel_of = {label: channel for channel, label in enumerate([*labels, *strays])}
        table = dataclasses.replace(table, classes=np.array([channel_of[n] for n in table.classes.tolist()], int))
        if strays:
            warnings.append(f"Labels that are no class of the loader's are not scored: {some_of(map(str, strays))}.")
        raw = Candidate(
            in_order(table, scored),
            scored,
            Postprocess(np.array([self._classes.get(label, NO_CLASS) for label in channel_of])),
            warnings=tuple(warnings),
            class_remedy="give the loader the model's numbering with labels=",
        )
        if self._plan.settings.task != "classifier":
            return score(self._plan, self._truth, raw)
        raw = dataclasses.replace(raw, found=as_probabilities(raw.found, table.scores.min(), table.scores.max()))
        return score_classes(self._plan, self._truth, raw, not self._is_single_label)


def _of_all_ranks(by_image: dict[K, V]) -> dict[K, V]:
    return {image: each for of_rank in from_all_ranks(by_image)[::-1] for image, each in of_rank.items()}
