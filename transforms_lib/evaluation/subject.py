"""What the detections are scored against: the truth, its images and the model's classes."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from transforms_lib import storage
from transforms_lib.classes import ClassTable, build_classes
from transforms_lib.detection.tables import Truth, as_xywh
from transforms_lib.errors import InputError
from transforms_lib.evaluation import placement
from transforms_lib.evaluation.channels import Channels
from transforms_lib.evaluation.image_names import ImageNames
from transforms_lib.evaluation.job import Job
from transforms_lib.evaluation.outline import Outline, is_readable, is_usable, no_boxes, real_classes
from transforms_lib.images import masks
from transforms_lib.images.geometry import Size
from transforms_lib.records import Sample
from transforms_lib.sources.catalog import Catalog, some_of


@dataclasses.dataclass(frozen=True)
class Subject:
    truth: Truth
    format: str | None
    names: ImageNames
    members: np.ndarray  # this and the next three have an entry for each image; False where it is left out
    files: list[storage.File | None]
    sizes: np.ndarray  # width and height; 0 where unknown
    placements: np.ndarray  # NaN where only the outputs can say
    labels: list[int]  # the category id of each class
    placeholder_labels: list[int]  # of a background or an unused parent
    channels: Channels
    warnings: list[str]


def build_subject(
    job: Job, outline: Outline, samples: Sequence[Sample], stored: Mapping[str, Sequence[float]]
) -> Subject:
    """`stored` has the placement of each image of the converted dataset, if the job has one."""
    catalog, table = outline.catalog, outline.table
    samples = sorted(filter(outline.includes, samples), key=_as_pycocotools_ranks)
    truth, warnings = _truth(job, samples, table)
    members = np.array([sample.id in stored if job.classes else is_readable(sample) for sample in samples], bool)
    if strangers := sorted(stored.keys() - truth.image_ids):
        raise InputError(
            f"{job.settings.dataset} has images that {job.source} lacks: {some_of(strangers)}. "
            "Give the source that it was converted from as --truth."
        )
    if not members.all():
        why = "were dropped in conversion" if job.classes else "have no readable annotation"
        left_out = [sample.id for sample, member in zip(samples, members, strict=True) if not member]
        warnings.append(f"Left out {len(left_out):,} images that {why}: {some_of(left_out)}.")
    sizes = np.array([(sample.width, sample.height) for sample in samples])
    return Subject(
        truth=truth,
        format=catalog.format,
        names=ImageNames(truth.image_ids, [sample.file_name for sample in samples]),
        members=members,
        files=[sample.image for sample in samples],
        sizes=sizes,
        placements=_placements(job, truth.image_ids, sizes, stored),
        labels=_source_labels(table, catalog),
        placeholder_labels=[item.label for item in table.classes if item.index is None],
        channels=outline.channels,
        warnings=warnings,
    )


def _as_pycocotools_ranks(sample: Sample) -> tuple[int, str]:
    """Numbers by value, for that is how pycocotools settles equal scores in different images."""
    return len(sample.id) if sample.id.isdigit() else 0, sample.id


def _truth(job: Job, samples: Sequence[Sample], table: ClassTable) -> tuple[Truth, list[str]]:
    real = real_classes(table)
    index_of, names = {label: index for index, (_, label) in enumerate(real)}, {name for name, _ in real}
    stated = [(image, item) for image, sample in enumerate(samples) for item in sample.objects]
    unusable = [samples[image].id for image, item in stated if not is_usable(item)]
    kept = [(image, item) for image, item in stated if item.name in names and is_usable(item)]
    if not kept:
        raise no_boxes(job)
    boxes = np.array([item.box for _, item in kept], float)
    areas = np.array([item.area for _, item in kept], float)
    truth = Truth(
        image_ids=[sample.id for sample in samples],
        class_names=[name for name, _ in real],
        images=np.array([image for image, _ in kept]),
        classes=np.array([index_of[table.label_of(str(item.name), item.label)] for _, item in kept]),
        boxes=boxes,
        areas=np.where(np.isfinite(areas), areas, as_xywh(boxes)[:, 2:].prod(1)),
        ignored=np.array([item.crowd or item.difficult for _, item in kept]),
    )
    if job.settings.iou_type == "segm":
        rles = [as_rle(item.segmentation, _size(samples[image]), job.source, samples[image].id) for image, item in kept]
        truth = dataclasses.replace(truth, masks=np.array(rles))
    where = some_of(dict.fromkeys(unusable))
    return truth, [f"Left out {len(unusable):,} objects with no box or no class, in {where}."] if unusable else []


def _size(sample: Sample) -> Size:
    return sample.width, sample.height


def as_rle(segmentation: bytes | None, size: Size, path: str, image_id: str) -> dict[str, object]:
    try:
        if not 0 < math.prod(size) < 1 << 28:
            raise masks.BadMaskError(f"the image's size is given as {size[0]}x{size[1]}")
        return masks.encode_rle(masks.draw(segmentation or b"null", size)[0])
    except masks.BadMaskError as error:
        raise InputError(
            f"{path}: a mask of image {image_id} can't be scored, as {error}. Correct it, or score boxes."
        ) from None


def unknown_size(job: Job, image_id: str) -> InputError:
    return InputError(
        f"{job.source} states no size for image {image_id}, and the image can't be read, so its boxes can't be "
        "mapped back. State its width and height, or give --images."
    )


def _source_labels(table: ClassTable, catalog: Catalog) -> list[int]:
    """The source's own category ids, even where a conversion numbered the classes afresh."""
    own = build_classes(catalog, ()) if catalog.categories else table
    names = {item.name for item in own.classes}
    return [own.label_of(name, label) if name in names else label for name, label in real_classes(table)]


def _placements(job: Job, ids: list[str], sizes: np.ndarray, stored: Mapping[str, Sequence[float]]) -> np.ndarray:
    rows = np.array([stored.get(image_id, [np.nan] * 8) for image_id in ids], float)
    if job.fit is None or job.is_results_file:
        return np.full_like(rows, np.nan)
    if job.settings.fit is None:
        return rows
    if not stored and not sizes.all(1).any():
        raise unknown_size(job, ids[0])
    return placement.fitted(job.fit, np.nan_to_num(rows[:, placement.SOURCE]).astype(int) if stored else sizes)
