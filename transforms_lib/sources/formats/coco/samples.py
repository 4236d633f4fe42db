"""What one COCO file says of each image."""

import collections
import itertools
import math
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from transforms_lib.errors import InputError
from transforms_lib.records import Object, Sample
from transforms_lib.sources.bases.image_rows import one_id_for_two_files
from transforms_lib.sources.catalog import FEDERATED_FIELDS, Category
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.formats.coco.buckets import Dealt
from transforms_lib.sources.formats.coco.document import Annotation, Document, Image, segments_of
from transforms_lib.sources.formats.coco.panoptic import SegmentMaps
from transforms_lib.sources.parsers.shapes import rotate_box, to_corners
from transforms_lib.sources.parsers.values import to_flag, to_id, to_name, to_number, to_side

_NO_BOX = (math.nan,) * 4
_UNDEFINED = Category("")
_DIGIT = re.compile(rb"\d")


class Stated(NamedTuple):
    part: Part
    sample: Sample
    object_keys: Sequence[str]  # by which another file may add to each of its objects


def read_samples(
    part: Part,
    document: Document[Any],
    categories: dict[str, Category],
    maps: SegmentMaps,
    keep_ids: bool,
    box_format: str | None,
) -> Iterator[Stated]:
    """`keep_ids` is for a split in which a file adds keypoints to another's objects."""
    annotations = collections.defaultdict[str, list[Annotation]](list)
    for image_id, own in itertools.groupby(document.annotations or (), operator.attrgetter("image_id")):
        annotations[to_id(image_id)] += own
    samples = _samples(part, document.images)
    for image_id in annotations.keys() - samples.keys():
        samples[image_id] = Sample(part.split, image_id, "", None, listed=False)
    keypoint_names = {item.name: item.keypoints for item in categories.values() if item.keypoints}
    for sample in samples.values():
        stated = _fill(sample, annotations[sample.id], categories, maps, box_format) if sample.id in annotations else []
        if keypoint_names:
            posed = {item.name for item in sample.objects if item.keypoints}
            sample.keypoint_names = {name: keypoint_names[name] for name in keypoint_names.keys() & posed}
        keys = [f"{to_id(item.id)}\n{to_id(item.category_id)}" for item in stated] if keep_ids else ()
        yield Stated(part, sample, keys)


def read_categories(document: Document[Any], path: str) -> dict[str, Category]:
    categories: dict[str, Category] = {}
    for stated in document.categories or ():
        key = to_id(stated.id)
        label = int(key) if re.fullmatch(r"-?[0-9]{1,18}", key) else None
        parent = to_name(stated.supercategory or "")
        category = Category(
            to_name(stated.name), label, parent, tuple(stated.keypoints or ()), str(stated.frequency or "")
        )
        if categories.setdefault(key, category).name != category.name:
            raise InputError(
                f"{path} gives category id {key} to both {categories[key].name!r} and {category.name!r}. "
                "Give each an id of its own."
            )
    return categories


def _samples(file: Part, images: list[Image]) -> dict[str, Sample]:
    samples: dict[str, Sample] = {}
    for image in images:
        name = image.file_name or str(image.coco_url or "")
        sample = Sample(file.split, to_id(image.id), name, None, to_side(image.width), to_side(image.height))
        if image.own_fields:
            sample.fields = image.own_fields
        elif image.neg_category_ids is not None:
            sample.fields = {name: getattr(image, name) for name in FEDERATED_FIELDS}
        if samples.setdefault(sample.id, sample).file_name != name:
            raise one_id_for_two_files(file.file.path, samples[sample.id], sample)
    return samples


def _fill(
    sample: Sample,
    annotations: list[Annotation],
    categories: dict[str, Category],
    maps: SegmentMaps,
    box_format: str | None,
) -> list[Annotation]:
    """Returns the annotation of each object."""
    stated = []
    for annotation in annotations:
        if annotation.caption is not None:
            sample.captions.append(str(annotation.caption))
            if annotation.category_id is None:
                continue
        if annotation.segments_info is None:
            stated.append(annotation)
            sample.objects.append(item := _object(annotation, categories, box_format))
            if annotation.attributes and not _DIGIT.search(item.segmentation or b""):  # an outline is already turned
                rotate_box(sample, item, annotation.rotation)
        else:
            segments = segments_of(annotation)
            objects = [_object(segment, categories, box_format) for segment in segments]
            maps.add_masks(annotation.file_name, [segment.id for segment in segments], objects)
            stated += segments
            sample.objects += objects
    return stated


def _object(annotation: Annotation, categories: dict[str, Category], box_format: str | None) -> Object:
    key, area, crowd = annotation.category_id, annotation.area, annotation.iscrowd
    category = categories.get(str(key) if type(key) is int else to_id(key), _UNDEFINED)
    item = Object(
        None if category is _UNDEFINED else category.name,
        _box(annotation.bbox, box_format),
        category.label,
        area if type(area) is float or area is None else to_number(area),
        crowd != 0 and to_flag(crowd),
    )
    if annotation.own_fields:
        item.fields = annotation.own_fields
    if annotation.score is not None and math.isfinite(score := to_number(annotation.score)):
        item.score = score
    if annotation.keypoints:
        item.keypoints = _keypoints(annotation.keypoints)
    if isinstance(annotation, Dealt) and annotation.segmentation:
        item.segmentation = bytes(annotation.segmentation)
    return item


def _box(bbox: Any, box_format: str | None) -> tuple[float, float, float, float] | None:
    if not bbox:
        return None
    if type(bbox) is not list or len(bbox) != 4:
        return _NO_BOX
    x, y, width, height = bbox
    try:
        x, y, width, height = x * 1.0, y * 1.0, width * 1.0, height * 1.0  # twice as quick as `float`
    except (TypeError, OverflowError):
        x, y, width, height = map(to_number, bbox)
    return to_corners((x, y, width, height), box_format) if box_format else (x, y, x + width, y + height)


def _keypoints(stated: Any) -> list[float] | None:
    if not stated:
        return None
    return list(map(to_number, stated)) if isinstance(stated, list) else [math.nan]
