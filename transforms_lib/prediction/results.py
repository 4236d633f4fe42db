"""The end of `predict`: its pieces are joined into detections.json, one at a time."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from transforms_lib.dataset.manifest import Manifest, load_manifest
from transforms_lib.dataset.reader import Unreadable, open_dataset, warn_of_unreadable
from transforms_lib.evaluation.output_files import DecodedBatch, table_of
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.results_file import as_json_ids, encode_results
from transforms_lib.evaluation.tables import Detections
from transforms_lib.prediction.checkpoints import Piece, read_piece
from transforms_lib.prediction.classes import NO_CLASS, ClassMapping, share_a_class
from transforms_lib.prediction.plan import PredictionPlan, box_classes
from transforms_lib.prediction.postprocess import RawDetections, RunEvidence
from transforms_lib.prediction.protocols import protocol_of
from transforms_lib.prediction.results_folder import DETECTIONS, NAMES


def scoring_plan(plan: PredictionPlan) -> EvaluationPlan | None:
    """That by which `evaluate` would read the detections. None for a dataset that has none of the model's classes."""
    manifest = load_manifest(str(plan.settings.dataset))
    classes, names = box_classes(manifest), plan.model.names
    if not classes or (names and len(names) != len(classes) and not share_a_class(names, classes)):
        return None
    scoring = EvaluationPlan.of(plan.name, plan.settings, plan.model)
    # The source is read only for its category ids, which the labels still are unless `--classes` chose others.
    return scoring if manifest.made_with.classes else dataclasses.replace(scoring, source=None)


def finish(
    classes: ClassMapping | None, pieces: Iterable[Piece], plan: PredictionPlan, scoring: EvaluationPlan | None
) -> dict[str, Any]:
    """Write the files, and return what `shardwright predict --json` prints."""
    settings, pieces = plan.settings, sorted(pieces)
    dataset = open_dataset(str(settings.dataset), settings.split)
    json_id = dict(zip(dataset.ids.id, as_json_ids(dataset.ids.id, dataset.manifest.source_format), strict=True))
    unreadable: list[Unreadable] = []
    devices, counts = set[str](), list[int]()

    def batches() -> Iterator[DecodedBatch]:
        unreadable.clear()
        for result in (read_piece(piece, plan) for piece in pieces):
            unreadable.extend(result.unreadable)
            yield from result.batches

    def results() -> Iterator[bytes]:
        yield b"["
        for batch in batches():
            found, labels = _detections(batch, plan, evidence, scoring, classes)
            devices.add(batch.device)
            if len(found):
                yield b"," * bool(counts) + encode_results(found, [json_id[name] for name in batch.names], labels)[1:-1]
                counts.append(len(found))
        yield b"]"

    evidence = RunEvidence.of(batch.rows for batch in batches())
    warnings = warn_of_unreadable(unreadable, plan.images, settings.max_dropped)
    warnings += evidence.warnings(plan.model, settings)
    contents: dict[str, Iterable[bytes]] = {
        NAMES: [f"{name}\n".encode() for name in plan.model.names],
        DETECTIONS: results(),
    }
    plan.folder.replace({name: contents[name] for name in plan.files})
    numbering = _numbering(scoring, dataset.manifest)
    if numbering == "dataset":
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
        "category_ids": numbering,
        "device": ",".join(sorted(devices)),
        "notes": list(plan.model.notes),
        "warnings": [*warnings, *plan.model.warnings, *(classes.warnings if classes else ())],
    }


def _numbering(scoring: EvaluationPlan | None, manifest: Manifest) -> str:
    """What the category ids are, as `--numbering` names it."""
    renumbered = manifest.made_with.classes or manifest.sources or manifest.made_with.rename
    return "index" if not scoring else "dataset" if renumbered and not scoring.source else "source"


def _detections(
    batch: DecodedBatch,
    plan: PredictionPlan,
    evidence: RunEvidence,
    scoring: EvaluationPlan | None,
    classes: ClassMapping | None,
) -> tuple[Detections, Sequence[int]]:
    """In source pixels, and the category id of each class."""
    images = range(len(batch.names))
    of_channel = (
        classes.of_channels(batch.channels, scoring, evidence.confident)
        if classes and scoring
        else np.arange(batch.channels)
    )
    geometries = {image: geometry for image, geometry in enumerate(batch.geometries) if geometry}
    found = RawDetections(
        table_of([batch], images),
        np.ones(len(images), bool),
        of_channel,
        geometries,
        are_fractions=evidence.are_fractions(plan.settings),
        protocol=protocol_of(plan.settings),
    ).in_source_pixels()
    found = dataclasses.replace(
        found, classes=of_channel[found.classes], boxes=found.boxes.round(4), scores=found.scores.round(9)
    )
    return found[found.classes != NO_CLASS], classes.category_ids if classes else range(batch.channels)
