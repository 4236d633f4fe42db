"""Join what the model gave, decoded or as a results file, to the truth's images."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from transforms_lib.detection.tables import Detections
from transforms_lib.errors import InputError
from transforms_lib.evaluation import placement, results_file
from transforms_lib.evaluation.batches import DecodedBatch, unknown_image
from transforms_lib.evaluation.channels import NO_CLASS
from transforms_lib.evaluation.image_names import AMBIGUOUS
from transforms_lib.evaluation.job import Job
from transforms_lib.evaluation.settings import SUFFIXES
from transforms_lib.evaluation.setup_check import Unmapped
from transforms_lib.evaluation.subject import Subject, as_rle, unknown_size
from transforms_lib.images import masks
from transforms_lib.sources.catalog import some_of


class Gathered(NamedTuple):
    found: Unmapped  # in the order of the truth's images
    scored: np.ndarray  # for each image, whether it counts


def gather_batches(job: Job, subject: Subject, batches: Sequence[DecodedBatch]) -> Gathered:
    if not batches:
        raise InputError(
            f"{job.outputs} has no {', '.join(SUFFIXES)} file. Give a folder of saved outputs, or a COCO results file."
        )
    batches = sorted(batches, key=lambda batch: (batch.paths[0], batch.names[0]))  # the same on every runner
    paths = [path for batch in batches for path in batch.paths]
    images = _find_images(subject, paths, [name for batch in batches for name in batch.names])
    _refuse_repeats(subject, paths, images)
    scored = subject.members & np.isin(np.arange(len(subject.members)), images)
    if not job.settings.subset and (missing := np.flatnonzero(subject.members & ~scored).tolist()):
        raise InputError(
            f"{job.outputs} has no output for {len(missing):,} of the truth's images: "
            f"{some_of(subject.truth.image_ids[image] for image in missing)}. Add them, or give --subset."
        )
    placements, fit = subject.placements.copy(), job.fit
    for image, geometry in zip(images, (row for batch in batches for row in batch.geometries), strict=True):
        if geometry is not None:
            placements[image], fit = geometry, None
    if unsized := np.flatnonzero(scored & np.isnan(placements[:, 0])).tolist():
        raise unknown_size(job, subject.truth.image_ids[unsized[0]])
    if job.rescaled:
        placements = placement.restated(placements, subject.sizes)
    rows = np.concatenate([batch.rows for batch in batches]).astype(float)
    owners = images.repeat(np.concatenate([batch.counts for batch in batches]))
    detections = _in_order(Detections(owners, rows[:, 5].astype(int), rows[:, :4], rows[:, 4]), scored)
    return Gathered(Unmapped(detections, subject.channels.classes, placements, fit), scored)


def gather_results(job: Job, subject: Subject) -> Gathered:
    results = results_file.read_results(job.outputs)
    ids = list(dict.fromkeys(result.image_id for result in results))
    image_of = dict(zip(ids, _find_images(subject, [job.outputs] * len(ids), list(map(str, ids))), strict=True))
    images = np.array([image_of[result.image_id] for result in results], int)
    rles = _masks(job, subject, results, images) if job.settings.iou_type == "segm" else None
    classes = _classes(job, subject, results)
    detections = Detections(images, classes, *results_file.boxes_and_scores(job.outputs, results), rles)
    scored = subject.members & (np.isin(np.arange(len(subject.members)), images) | (not job.settings.subset))
    channels = np.arange(len(subject.labels))
    return Gathered(Unmapped(_in_order(detections[classes != NO_CLASS], scored), channels, None), scored)


def _in_order(detections: Detections, scored: np.ndarray) -> Detections:
    rows = np.flatnonzero(scored[detections.images])
    return detections[rows[np.argsort(detections.images[rows], kind="stable")]]


def _find_images(subject: Subject, paths: Sequence[str], names: Sequence[str]) -> np.ndarray:
    images = subject.names.find_all(names)
    for path, name, image in zip(paths, names, images, strict=True):
        if image is None or image == AMBIGUOUS:
            raise InputError(f"{path} {unknown_image(name, image)}")
    return np.array(images, int)


def _refuse_repeats(subject: Subject, paths: Sequence[str], images: np.ndarray) -> None:
    first: dict[int, int] = {}
    for position, image in enumerate(images.tolist()):
        if first.setdefault(image, position) != position:
            raise InputError(
                f"Image {subject.truth.image_ids[image]} has outputs twice, in {paths[first[image]]} and "
                f"{paths[position]}. Save each image once, into an empty folder."
            )


def _classes(job: Job, subject: Subject, results: Sequence[results_file.Result]) -> np.ndarray:
    class_of = dict.fromkeys(subject.placeholder_labels, NO_CLASS)
    class_of |= {label: index for index, label in enumerate(subject.labels)}
    if unknown := sorted({result.category_id for result in results} - class_of.keys()):
        raise InputError(
            f"{job.outputs} has category ids that the truth lacks: {some_of(map(str, unknown))}. "
            "Write the truth's own ids, not the positions of the classes."
        )
    return np.array([class_of[result.category_id] for result in results], int)


def _masks(job: Job, subject: Subject, results: Sequence[results_file.Result], images: np.ndarray) -> np.ndarray:
    """Also gives each result its mask's bounds for a box."""
    rles = []
    for result, image in zip(results, images, strict=True):
        segmentation = msgspec.json.encode(result.segmentation)
        width, height = subject.sizes[image].tolist()
        rles.append(as_rle(segmentation, (width, height), job.outputs, str(result.image_id)))
        x1, y1, x2, y2 = masks.bounds(segmentation)
        result.bbox = x1, y1, x2 - x1, y2 - y1
    return np.array(rles, object)
