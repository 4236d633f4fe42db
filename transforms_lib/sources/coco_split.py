"""The COCO files of one split, joined into samples."""

import collections
import dataclasses
import math
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from transforms_lib.errors import InputError
from transforms_lib.records import Object, Sample
from transforms_lib.sources import coco_json
from transforms_lib.sources.catalog import Catalog, Category
from transforms_lib.sources.coco_json import Annotation, Document, MaskAnnotation
from transforms_lib.sources.finding import ImageFinder, base_name
from transforms_lib.sources.values import to_flag, to_id, to_name, to_number, to_side
from transforms_lib.storage import File

_NO_BOX = (math.nan,) * 4
_UNDEFINED = Category("")


@dataclasses.dataclass
class _File:
    path: str
    images: list[coco_json.Image]
    categories: dict[str, Category]
    annotations: dict[str, list[Annotation]]  # by image id
    has_masks: bool

    @property
    def adds_keypoints(self) -> bool:
        return posixpath.basename(self.path).startswith("person_keypoints_")


@dataclasses.dataclass
class CocoSplit:
    split: str
    paths: list[str]
    files: list[File]  # among which the images are
    roots: list[str]
    image_folder: str  # where a base name is looked for
    bases: list[str]  # what a relative path may be relative to
    masks: bool

    def read(self) -> Iterator[Sample | Catalog]:
        sources = sorted(map(self._load, self.paths), key=lambda file: file.adds_keypoints)
        categories = [category for file in sources for category in file.categories.values()]
        yield Catalog(categories=categories, has_masks=any(file.has_masks for file in sources))
        finder = ImageFinder(self.files, self.roots)
        images = _join_images(sources)
        for image_id, image in images.items():
            name = _file_name(image)
            found = finder.by_path(name, self.bases) or finder.by_name(name, self.image_folder)
            file, notes = finder.settle(found, f"{self.image_folder}/{base_name(name)}")
            sample = Sample(self.split, image_id, name, file, to_side(image.width), to_side(image.height), notes=notes)
            yield _annotate(sample, sources)
        for image_id in sorted({image_id for file in sources for image_id in file.annotations}):  # those left over
            yield _annotate(Sample(self.split, image_id, "", None, listed=False), sources)

    def _load(self, path: str) -> _File:
        document, has_masks = coco_json.load(path, self.masks)
        annotations = collections.defaultdict(list)
        for annotation in document.annotations or ():
            image_id = annotation.image_id
            annotations[str(image_id) if type(image_id) is int else to_id(image_id)].append(annotation)
        return _File(path, document.images, _categories(document, path), annotations, has_masks)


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


def _file_name(image: coco_json.Image) -> str:
    return image.file_name or str(image.coco_url or "")


def _join_images(sources: list[_File]) -> dict[str, coco_json.Image]:
    images: dict[str, coco_json.Image] = {}
    for file in sources:
        for image in file.images:
            first = images.setdefault(to_id(image.id), image)
            if first is not image and _file_name(first) != _file_name(image):
                places = " and ".join(other.path for other in sources if other is file or first in other.images)
                raise InputError(
                    f"In {places}, image id {to_id(image.id)} stands for both {_file_name(first)} and "
                    f"{_file_name(image)}, so its annotations could belong to either. Give each an id of its own."
                )
    return images


def _annotate(sample: Sample, sources: list[_File]) -> Sample:
    """Move the image's annotations from the files to the sample, which frees their memory as we go."""
    first_path = ""
    first_annotations: list[Annotation] = []
    for file in sources:
        annotations = file.annotations.pop(sample.id, [])
        sample.captions += [str(item.caption) for item in annotations if item.caption is not None]
        annotations = [item for item in annotations if item.caption is None or item.category_id is not None]
        if annotations and file.adds_keypoints:
            annotations = _add_keypoints(annotations, first_annotations, sample.objects)
        elif annotations and first_path:
            raise InputError(
                f"Both {first_path} and {file.path} have objects for image {sample.id} of split {sample.split!r}, "
                "which would count them twice. Give the one file that you mean as SOURCE."
            )
        elif annotations:
            first_path, first_annotations = file.path, annotations
        sample.objects += [_object(item, file.categories) for item in annotations]
    return sample


def _add_keypoints(annotations: list[Annotation], owners: list[Annotation], objects: list[Object]) -> list[Annotation]:
    """Give each object the keypoints of the annotation with its id, and return those that match none."""
    waiting = collections.defaultdict(list)
    for owner, item in zip(owners, objects, strict=False):
        waiting[to_id(owner.id), to_id(owner.category_id)].append(item)
    unmatched = []
    for annotation in annotations:
        if matches := waiting[to_id(annotation.id), to_id(annotation.category_id)]:
            box = _box(annotation.bbox)  # which tells apart the objects of a repeated id
            match = next((item for item in matches if item.box == box), matches[0])
            matches[:] = [item for item in matches if item is not match]
            match.keypoints = _keypoints(annotation.keypoints)
        else:
            unmatched.append(annotation)
    return unmatched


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
