"""What a model gave, decoded, joined to the ground truth's images."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from transforms_lib.dataset.reader import Unreadable, warn_of_unreadable
from transforms_lib.detection import shapes
from transforms_lib.detection.detections import Detections
from transforms_lib.errors import InputError, some_of
from transforms_lib.evaluation.ground_truth import GroundTruth
from transforms_lib.evaluation.image_names import find_images
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.setup_check import Candidate, in_order, padded_fits, usual_fits
from transforms_lib.images.geometry import Fit, Geometry
from transforms_lib.images.tiles import Window, whole_of
from transforms_lib.prediction.postprocess import DecodedBatch, Postprocess, RunEvidence
from transforms_lib.prediction.protocols import protocol_of
from transforms_lib.settings.prediction import NUMBERINGS, SUFFIXES

Geometries = dict[int, Geometry]  # by image


def gather_decoded(plan: EvaluationPlan, truth: GroundTruth, given: Sequence[DecodedBatch | Unreadable]) -> Candidate:
    unreadable = [item for item in given if isinstance(item, Unreadable)]
    warnings = warn_of_unreadable(unreadable, int(truth.usable.sum()), plan.settings.max_dropped)
    batches = [item for item in given if isinstance(item, DecodedBatch)]
    batches.sort(key=lambda batch: (batch.paths[0], batch.names[0]))  # the same on every runner
    if plan.settings.tile and not plan.model:
        batches = list(whole_batches(plan, truth, batches))
    paths, names = ([each for batch in batches for each in getattr(batch, column)] for column in ("paths", "names"))
    images, scored = covered_images(plan, truth, paths, names)
    saved = dict(zip(images, (geometry for batch in batches for geometry in batch.geometries), strict=True))
    placed = [] if plan.settings.head_spec.task else np.flatnonzero(scored).tolist()
    geometries = {
        image: plan.mapping_back(truth.images[image], truth.geometries[image], saved[image]) for image in placed
    }
    fit = plan.fit if plan.fit and plan.fit.size and not any(saved.values()) else None
    place = functools.partial(_refitted, geometries)
    rows = dict(zip(images, (batch.grid_rows for batch in batches for _ in batch.names), strict=True))
    if not plan.model:
        geometries, of_rows = _checked_by_rows(plan, fit, geometries, rows, place)
        warnings += of_rows
    evidence, channels = RunEvidence.of(batches), max(batch.channels for batch in batches)
    settings, starts = plan.settings, itertools.accumulate((len(batch.names) for batch in batches), initial=0)
    parts = [
        dataclasses.replace(batch.found, images=batch.found.images + start)
        for batch, start in zip(batches, starts, strict=False)
    ]
    found = Detections.joined(parts)
    found = evidence.as_probabilities(found) if settings.task == "classifier" else found
    classes = truth.classes.of_channels(channels, settings, evidence.confident)
    return Candidate(
        in_order(dataclasses.replace(found, images=np.array(images)[found.images]), scored),
        scored,
        Postprocess(classes, geometries, evidence.are_fractions(settings), protocol_of(settings)),
        device=",".join(sorted({batch.device for batch in batches})),
        warnings=(*warnings, *evidence.warnings(plan.model, plan.settings)),
        max_det=batches[0].max_det,
        other_classes={f"--numbering {kind}": truth.classes.of_numbers(range(channels), kind) for kind in NUMBERINGS},
        other_placings={flags: functools.partial(place, each) for flags, each in usual_fits(fit).items()}
        if fit
        else {},
    )


def whole_batches(plan: EvaluationPlan, truth: GroundTruth, batches: Sequence[DecodedBatch]) -> Iterator[DecodedBatch]:
    """From the saved outputs of tiles."""
    from transforms_lib.prediction.tiled_outputs import merged  # which loads shapely

    stored = {image.id: geometry for image, geometry in zip(truth.images, truth.geometries, strict=True)}
    placed = []
    for batch in batches:
        names = zip(batch.names, batch.geometries, strict=True)
        geometries = [saved or tile_geometry(plan, name, stored.get(whole_of(name)[0])) for name, saved in names]
        placed.append(batch._replace(geometries=geometries))
    settings = plan.settings.with_defaults(single_label=not (plan.dataset and plan.dataset.contents.multi_label))
    return merged(placed, settings, RunEvidence.of(batches).were_fractions(settings))


def tile_geometry(plan: EvaluationPlan, name: str, whole: Geometry | None) -> Geometry | None:
    """From an image of the dataset to the network, by the fit."""
    if not whole:
        return None
    window = whole_of(name)[1] or Window(0, 0, *whole.source)
    return window.cut(whole.source).then((plan.fit or Fit()).geometry(window.size))


def covered_images(
    plan: EvaluationPlan, truth: GroundTruth, paths: Sequence[str], names: Sequence[str]
) -> tuple[list[int], np.ndarray]:
    """The image of each output, which lies at that path under that name; and for each image, whether it is scored."""
    if not names:
        raise InputError(
            f"{plan.outputs} has no {', '.join(SUFFIXES)} file. "
            "Give a model, a folder of saved outputs, or a COCO results file."
        )
    images = find_images(truth.images, paths, names)
    first: dict[int, int] = {}
    for position, image in enumerate(images):
        if first.setdefault(image, position) != position:
            raise InputError(
                f"Image {truth.images[image].id} has outputs twice, in {paths[first[image]]} and "
                f"{paths[position]}. Save each image once, into an empty folder."
            )
    scored = truth.usable & np.isin(np.arange(len(truth.images)), images)
    if not (plan.settings.subset or plan.model) and (missing := np.flatnonzero(truth.usable & ~scored).tolist()):
        raise InputError(
            f"{plan.outputs} has no output for {len(missing):,} of the truth's images: "
            f"{some_of(truth.images[image].id for image in missing)}. Add them, or give --subset."
        )
    return images, scored


def _refitted(geometries: Geometries, fit: Fit, image: int) -> Geometry:
    return fit.geometry(geometries[image].source)


def _checked_by_rows(
    plan: EvaluationPlan,
    fit: Fit | None,
    geometries: Geometries,
    rows: Mapping[int, int],
    place: Callable[[Fit, int], Geometry],
) -> tuple[Geometries, list[str]]:
    """A warning where the outputs are those of another input size. A protocol takes the letterbox that they show."""
    of_grids = set(filter(shapes.is_of_grids, set(rows.values())))
    checked = [image for image in geometries if rows[image] in of_grids]
    odd = next((image for image in checked if not shapes.anchors_for(rows[image], geometries[image].canvas)), None)
    if odd is None:
        return geometries, []
    side = shapes.square_for(rows[odd]) if len(of_grids) == 1 else None
    remedy = f"They are those of {side}x{side}. Check --size" if side else "Check --size, --resize and --stride"
    for flags, other in padded_fits(fit).items() if fit else ():
        if all(shapes.anchors_for(rows[image], place(other, image).canvas) for image in checked):
            if protocol_of(plan.settings).rect_batch:
                return {image: place(other, image) for image in geometries}, []
            remedy = f"They are those of Ultralytics' letterbox, which pads to a multiple of the stride. Give {flags}"
            break
    width, height = geometries[odd].canvas
    return geometries, [
        f"The outputs have {rows[odd]:,} rows where the input is said to be {width}x{height}, which no usual model "
        f"gives, so the figures are probably wrong. {remedy}."
    ]
