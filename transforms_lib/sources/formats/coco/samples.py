"""From COCO's files to one sample for each image. Annotations may lie anywhere, so they are first dealt by image id.

Samples are made only once a bucket is whole, so that their cost does not depend on the file's order.
"""

import collections
import itertools
import math
import operator
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from transforms_lib.errors import InputError
from transforms_lib.iterables import grouped
from transforms_lib.records import Object, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.image_rows import counted_twice, one_id_for_two_files
from transforms_lib.sources.bases.source import Row
from transforms_lib.sources.catalog import FEDERATED_FIELDS, Category
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.formats.coco.document import Annotation, Document, Image, adds_keypoints, segments_of
from transforms_lib.sources.formats.coco.panoptic import SegmentMaps
from transforms_lib.sources.parsers.shapes import rotate_box, to_corners
from transforms_lib.sources.values import to_flag, to_id, to_name, to_number, to_side

_NO_BOX = (math.nan,) * 4
_UNDEFINED = Category("")
_DIGIT = re.compile(rb"\d")


class Dealt(Annotation, array_like=True, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw()  # empty where it was skipped


_BUCKET = msgspec.json.Decoder(Document[Dealt])  # not MessagePack, which holds neither raw JSON nor every integer


def deal(part: Part, document: Document[Annotation], count: int) -> Iterator[Row]:
    buckets = collections.defaultdict[int, Document[Annotation]](lambda: Document([], [], document.categories))

    def bucket(image_id: object) -> Any:
        return buckets[zlib.crc32(to_id(image_id).encode()) % count]

    for image in document.images:
        bucket(image.id).images.append(image)
    for image_id, annotations in itertools.groupby(document.annotations or (), operator.attrgetter("image_id")):
        bucket(image_id).annotations += map(msgspec.structs.astuple, annotations)
    for number, own in buckets.items():
        yield Row(part, 0, Sample(part.split, f"{part.split} {number}", "", None), entries=msgspec.json.encode(own))


def gather(rows: Iterable[Row]) -> Iterator[list[tuple[Part, Document[Dealt]]]]:
    """For each bucket, what each file has in it."""
    ordered = sorted(rows, key=lambda row: (row.sample.id, row.part.name, row.part.start))
    for _, bucket in itertools.groupby(ordered, lambda row: row.sample.id):
        yield [_of_one_file(list(own)) for _, own in itertools.groupby(bucket, lambda row: row.part.name)]


def _of_one_file(rows: list[Row]) -> tuple[Part, Document[Dealt]]:
    pieces = [_BUCKET.decode(row.entries) for row in rows]
    images = [image for piece in pieces for image in piece.images]
    annotations = list(itertools.chain.from_iterable(piece.annotations or () for piece in pieces))
    return rows[0].part, Document(images, annotations, pieces[0].categories)


class Stated(NamedTuple):
    part: Part
    sample: Sample
    object_keys: Sequence[str]  # by which another file may add to each of its objects


def read_samples(
    part: Part,
    document: Document[Annotation],
    categories: dict[str, Category],
    maps: SegmentMaps,
    keep_ids: bool,
    settings: Settings,
) -> Iterator[Stated]:
    """`keep_ids` is for a split in which a file adds keypoints to another's objects."""
    annotations = collections.defaultdict[str, list[Annotation]](list)
    for image_id, own in itertools.groupby(document.annotations or (), operator.attrgetter("image_id")):
        annotations[to_id(image_id)] += own
    samples = _samples(part, document.images, settings.fetch)
    for image_id in annotations.keys() - samples.keys():
        samples[image_id] = Sample(part.split, image_id, "", None, listed=False)
    keypoint_names = {item.name: item.keypoints for item in categories.values() if item.keypoints}
    for sample in samples.values():
        stated = (
            _fill(sample, annotations[sample.id], categories, maps, settings.box_format)
            if sample.id in annotations
            else []
        )
        if keypoint_names:
            posed = {item.name for item in sample.objects if item.keypoints}
            sample.keypoint_names = {name: keypoint_names[name] for name in keypoint_names.keys() & posed}
        keys = [f"{to_id(item.id)}\n{to_id(item.category_id)}" for item in stated] if keep_ids else ()
        yield Stated(part, sample, keys)


def read_categories(document: Document[Annotation], path: str) -> dict[str, Category]:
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


def _samples(file: Part, images: list[Image], with_urls: bool) -> dict[str, Sample]:
    samples: dict[str, Sample] = {}
    for image in images:
        name = image.file_name or str(image.coco_url or "")
        sample = Sample(file.split, to_id(image.id), name, None, to_side(image.width), to_side(image.height))
        sample.url = str(image.coco_url or "") if with_urls else ""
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
                rotate_box(item, annotation.rotation)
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


def _box(bbox: object, box_format: str | None) -> tuple[float, float, float, float] | None:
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


def _keypoints(stated: object) -> list[float] | None:
    if not stated:
        return None
    return list(map(to_number, stated)) if isinstance(stated, list) else [math.nan]


def join_files(files: list[Stated]) -> Sample:
    if len(files) == 1:
        return files[0].sample
    files = sorted(files, key=lambda file: adds_keypoints(file.part.name))
    joined = replace(_listing(files).sample)
    joined.captions = [caption for file in files for caption in file.sample.captions]
    joined.objects = _objects(files)
    joined.notes = [note for file in files if not adds_keypoints(file.part.name) for note in file.sample.notes]
    for file in files:
        joined.fields = file.sample.fields | joined.fields
        joined.keypoint_names = file.sample.keypoint_names | joined.keypoint_names
    return joined


def _listing(files: list[Stated]) -> Stated:
    """The first that lists the image, as opposed to only annotating it."""
    first, *others = [file for file in files if file.sample.listed] or files
    for other in others:
        if other.sample.file_name != first.sample.file_name:
            raise one_id_for_two_files(f"{first.part.file.path} and {other.part.file.path}", first.sample, other.sample)
    return first


def _objects(files: list[Stated]) -> list[Object]:
    owners = [file for file in files if file.sample.objects and not adds_keypoints(file.part.name)]
    if len(owners) > 1:
        raise counted_twice(owners[0].part.file.path, owners[1].part.file.path, sample=owners[0].sample)
    objects = [item for owner in owners for item in owner.sample.objects]
    keys = [key for owner in owners for key in owner.object_keys]
    for file in files:
        if adds_keypoints(file.part.name):
            objects += _add_keypoints(file, keys, objects)
    return objects


def _add_keypoints(posed: Stated, keys: list[str], objects: list[Object]) -> list[Object]:
    """Give each object the keypoints of the posed object with its id, and return those that match none."""
    waiting = grouped(zip(keys, objects, strict=False))
    unmatched = []
    for key, stated in zip(posed.object_keys, posed.sample.objects, strict=True):
        if matches := waiting[key]:
            # The box tells apart the objects of a repeated id. As text, since NaN equals nothing.
            same = (place for place, item in enumerate(matches) if repr(item.box) == repr(stated.box))
            matches.pop(next(same, 0) if len(matches) > 1 else 0).keypoints = stated.keypoints
        else:
            unmatched.append(stated)
    return unmatched
