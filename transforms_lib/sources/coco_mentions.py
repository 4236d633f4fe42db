"""What one COCO file says of each image."""

import collections
import math
import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from transforms_lib.errors import InputError
from transforms_lib.records import Object, Sample
from transforms_lib.sources import coco_json
from transforms_lib.sources.catalog import Catalog, Category
from transforms_lib.sources.coco_json import Annotation, Document, MaskAnnotation
from transforms_lib.sources.values import to_flag, to_id, to_name, to_number, to_side

_NO_BOX = (math.nan,) * 4
_UNDEFINED = Category("")


class AnnotationFile(NamedTuple):
    path: str
    split: str
    with_keypoints: bool  # whether its split has a file that adds keypoints

    @property
    def adds_keypoints(self) -> bool:
        return adds_keypoints(self.path)


class Mention(msgspec.Struct, gc=False):
    file: AnnotationFile
    sample: Sample  # with no image file yet
    ids: list[tuple[str, str]] | None  # of each object and its category, where keypoints are joined by them


def adds_keypoints(path: str) -> bool:
    return posixpath.basename(path).startswith("person_keypoints_")


def read_mentions(file: AnnotationFile, masks: bool) -> tuple[Catalog, Iterator[Mention]]:
    document, has_masks = coco_json.load(file.path, masks)
    categories = _categories(document, file.path)
    annotations = collections.defaultdict(list)
    for annotation in document.annotations or ():
        image_id = annotation.image_id
        annotations[str(image_id) if type(image_id) is int else to_id(image_id)].append(annotation)
    samples = _samples(file, document.images)
    for image_id in sorted(annotations.keys() - samples.keys()):
        samples[image_id] = Sample(file.split, image_id, "", None, listed=False)
    # Annotations are taken out as they become objects, which frees their memory as we go.
    mentions = (_mention(file, sample, annotations.pop(sample.id, []), categories) for sample in samples.values())
    return Catalog(categories=list(categories.values()), has_masks=has_masks), mentions


def one_id_for_two_files(places: str, first: Sample, second: Sample) -> InputError:
    return InputError(
        f"In {places}, image id {first.id} stands for both {first.file_name} and {second.file_name}, "
        "so its annotations could belong to either. Give each an id of its own."
    )


def _categories(document: Document[Any], path: str) -> dict[str, Category]:
    categories: dict[str, Category] = {}
    for stated in document.categories or ():
        key = to_id(stated.id)
        label = int(key) if re.fullmatch(r"-?[0-9]{1,18}", key) else None
        parent = to_name(stated.supercategory or "")
        category = Category(to_name(stated.name), label, parent, tuple(stated.keypoints or ()))
        if categories.setdefault(key, category).name != category.name:
            raise InputError(
                f"{path} gives category id {key} to both {categories[key].name!r} and {category.name!r}. "
                "Give each an id of its own."
            )
    return categories


def _samples(file: AnnotationFile, images: list[coco_json.Image]) -> dict[str, Sample]:
    samples: dict[str, Sample] = {}
    for image in images:
        name = image.file_name or str(image.coco_url or "")
        sample = Sample(file.split, to_id(image.id), name, None, to_side(image.width), to_side(image.height))
        if samples.setdefault(sample.id, sample).file_name != name:
            raise one_id_for_two_files(file.path, samples[sample.id], sample)
    return samples


def _mention(
    file: AnnotationFile, sample: Sample, annotations: list[Annotation], categories: dict[str, Category]
) -> Mention:
    sample.captions = [str(item.caption) for item in annotations if item.caption is not None]
    annotations = [item for item in annotations if item.caption is None or item.category_id is not None]
    sample.objects = [_object(item, categories) for item in annotations]
    ids = [(to_id(item.id), to_id(item.category_id)) for item in annotations] if file.with_keypoints else None
    return Mention(file, sample, ids)


def _object(annotation: Annotation, categories: dict[str, Category]) -> Object:
    key, area, crowd = annotation.category_id, annotation.area, annotation.iscrowd
    category = categories.get(str(key) if type(key) is int else to_id(key), _UNDEFINED)
    item = Object(
        None if category is _UNDEFINED else category.name,
        _box(annotation.bbox),
        category.label,
        area if type(area) is float or area is None else to_number(area),
        crowd != 0 and to_flag(crowd),
    )
    if annotation.keypoints:
        item.keypoints = _keypoints(annotation.keypoints)
    if isinstance(annotation, MaskAnnotation):
        item.segmentation = bytes(annotation.segmentation)
    return item


def _box(bbox: Any) -> tuple[float, float, float, float] | None:
    if not bbox:
        return None
    if type(bbox) is not list or len(bbox) != 4:
        return _NO_BOX
    try:
        x, y, width, height = map(float, bbox)
    except (TypeError, ValueError, OverflowError):
        x, y, width, height = map(to_number, bbox)
    return x, y, x + width, y + height


def _keypoints(stated: Any) -> list[float] | None:
    if not stated:
        return None
    return list(map(to_number, stated)) if isinstance(stated, list) else [math.nan]
