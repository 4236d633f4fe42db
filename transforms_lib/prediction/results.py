"""COCO's results format, and the end of `predict`, which joins its checkpoints into detections.json one at a time."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from transforms_lib.dataset.manifest import Manifest
from transforms_lib.dataset.reader import Unreadable, open_dataset, warn_of_unreadable
from transforms_lib.dataset.whole_images import spans_of
from transforms_lib.detection.detections import Detections, as_xywh
from transforms_lib.json_values import Json
from transforms_lib.prediction.checkpoints import Piece, read_piece
from transforms_lib.prediction.classes import ClassMapping, pixel_classes
from transforms_lib.prediction.image_results import (
    PREDICTIONS_HEADER,
    channel_names,
    encode_predictions,
    write_class_masks,
)
from transforms_lib.prediction.plan import PredictionPlan
from transforms_lib.prediction.postprocess import DecodedBatch, Postprocess, RunEvidence
from transforms_lib.prediction.protocols import protocol_of
from transforms_lib.sources.files.listing import RUN_OF_PREDICT
from transforms_lib.sources.parsers.predictions import DETECTIONS, MASKS, NAMES, PREDICTIONS, Result, Run


def finish(classes: ClassMapping | None, pieces: Iterable[Piece], plan: PredictionPlan) -> Json:
    """Write the files, and return what `shardwright predict --json` prints."""
    settings, pieces = plan.settings, sorted(pieces)
    dataset = open_dataset(str(settings.dataset), settings.split)
    ids = list(spans_of(dataset))
    json_id = dict(zip(ids, as_json_ids(ids, dataset.manifest.source_format), strict=True))
    unreadable: list[Unreadable] = []
    devices, channels, counts = set[str](), {0}, list[int]()

    def batches() -> Iterator[DecodedBatch]:
        unreadable.clear()
        for result in (read_piece(piece, plan) for piece in pieces):
            unreadable.extend(result.unreadable)
            channels.update(batch.channels for batch in result.batches)
            devices.update(batch.device for batch in result.batches)
            yield from result.batches

    def results() -> Iterator[bytes]:
        yield b"["
        for batch in batches():
            found, labels = _detections(batch, plan, evidence, classes)
            if len(found):
                yield b"," * bool(counts) + encode_results(found, [json_id[name] for name in batch.names], labels)[1:-1]
                counts.append(len(found))
        yield b"]"

    def rows() -> Iterator[bytes]:
        yield PREDICTIONS_HEADER
        for batch in batches():
            names = channel_names(batch.channels, plan.model.names, classes, settings)
            yield encode_predictions(evidence.as_probabilities(batch.found), batch.names, names)

    evidence = RunEvidence.of(batches())
    warnings = warn_of_unreadable(unreadable, plan.images, settings.max_dropped)
    warnings += evidence.warnings(plan.model, settings)
    contents: dict[str, Iterable[bytes]] = {
        NAMES: [f"{name}\n".encode() for name in plan.model.names],
        DETECTIONS: results(),
        PREDICTIONS: rows(),
    }
    plan.folder.replace({name: contents[name] for name in plan.files})
    if settings.task == "semantic":
        write_class_masks(batches(), plan, ids)
    named = _class_names(plan, classes, max(channels))
    run = Run(str(settings.dataset), dataset.split, dataset.digest, plan.name, settings.task, named)
    plan.folder.commit(RUN_OF_PREDICT, msgspec.json.encode(run))
    numbering = _numbering(plan, dataset.manifest)
    if numbering == "dataset" and not settings.head_spec.task:
        warnings.append(
            f"{settings.dataset} numbered its classes afresh, and its source is gone or no longer fits it, so the "
            "category ids are the dataset's labels. Score them against it, with --dataset."
        )
    return {
        "output": settings.out,
        "images": plan.images - len(unreadable),
        "images_resumed": sum(piece.stop - piece.start for piece in pieces if piece.resumed),
        "unreadable": dict(sorted(unreadable)),
        "detections": sum(counts),
        **({"predictions": MASKS if settings.task == "semantic" else PREDICTIONS} if settings.head_spec.task else {}),
        "category_ids": numbering,
        "device": ",".join(sorted(devices)),
        "notes": list(plan.model.notes),
        "warnings": [*warnings, *plan.model.warnings, *(classes.warnings if classes else ())],
    }


def _class_names(plan: PredictionPlan, classes: ClassMapping | None, channels: int) -> dict[int, str]:
    """By the numbers that the results have."""
    settings, own = plan.settings, plan.model.names
    if settings.task == "semantic" and plan.classes:
        labels = pixel_classes(plan.classes, settings.reduce_zero_label)
        return {label - settings.reduce_zero_label: name for label, name in labels.items()}
    if classes and settings.task != "classifier":
        return dict(zip(classes.category_ids, classes.names, strict=True))
    return dict(enumerate(channel_names(channels or len(own), own, classes, settings)))


def _numbering(plan: PredictionPlan, manifest: Manifest) -> str:
    """What the category ids are, as `--numbering` names it."""
    renumbered = manifest.made_with.classes or manifest.sources or manifest.made_with.rename
    return "index" if not plan.classes else "dataset" if renumbered and not plan.source else "source"


def _detections(
    batch: DecodedBatch, plan: PredictionPlan, evidence: RunEvidence, classes: ClassMapping | None
) -> tuple[Detections, Sequence[int]]:
    """In source pixels, and the category id of each class."""
    settings, channels = plan.settings, range(batch.channels)
    of_channel = classes.of_channels(batch.channels, settings, evidence.confident) if classes else np.array(channels)
    geometries = {image: geometry for image, geometry in enumerate(batch.geometries) if geometry}
    postprocess = Postprocess(of_channel, geometries, evidence.are_fractions(settings), protocol_of(settings))
    return postprocess(batch.found).rounded(), classes.category_ids if classes else channels


def encode_results(detections: Detections, image_ids: Sequence[int | str], labels: Sequence[int]) -> bytes:
    ids = np.array(image_ids, object)[detections.images].tolist()
    categories = np.array(labels, object)[detections.classes].tolist()
    # Tuples made from columns: half a million lists would keep the garbage collector busy for seconds.
    boxes = zip(*as_xywh(detections.boxes).round(4).T.tolist(), strict=True)
    masks = [None] * len(detections) if detections.masks is None else detections.masks
    points, corners = (
        [None] * len(detections) if column is None else [row.ravel().tolist() for row in column]
        for column in (detections.keypoints, detections.corners)
    )
    rows = ids, categories, detections.scores.tolist(), boxes, masks, points, corners
    return msgspec.json.encode(list(map(Result, *rows)))


def as_json_ids(ids: Sequence[str], source_format: str | None) -> Sequence[int | str]:
    """Numbers, as pycocotools wants, if all can be. VOC's are names."""
    return list(map(int, ids)) if source_format != "voc" and all(map(_is_plain_number, ids)) else ids


def _is_plain_number(image_id: str) -> bool:
    return image_id.isascii() and image_id.isdigit() and len(image_id) < 19 and str(int(image_id)) == image_id
