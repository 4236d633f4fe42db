"""What the names of COCO's JSON files mean, and one file as typed records."""

import math
import posixpath
import re
from collections.abc import Sequence
from typing import Generic, TypeVar

import msgspec

from transforms_lib.errors import InputError
from transforms_lib.json_values import Fields
from transforms_lib.sources.catalog import OF_IMAGES
from transforms_lib.sources.files.listing import Part, folder_of
from transforms_lib.sources.parsers.documents import as_dict, as_list, decode_json
from transforms_lib.sources.splits import safe_split, split_named_in, split_of
from transforms_lib.sources.values import to_flag, to_number

_OFFICIAL = re.compile(r"(?:instances|captions|person_keypoints)_(.+)\.json", re.IGNORECASE)
_IMAGE_INFO = re.compile(r"image_info_(.+)\.json", re.IGNORECASE)
HAS_MASKS = re.compile(rb'"segmentation"\s*:\s*(?:\{|\[[\s\[]*\d)')
_NO_KEY = "<own fields>"  # for what is filled in afterwards
_IMAGE_KEYS = frozenset(("id", "file_name", "width", "height"))
_ANNOTATION_KEYS = frozenset(
    ("image_id", "category_id", "bbox", "area", "iscrowd", "keypoints", "num_keypoints", "caption", "segmentation")
)
Id = int | float | str


def dataset_folder(name: str) -> str:
    """That of a file which lies in it, in its `annotations/` or in a split folder. Empty for the source's own."""
    folders = name.split("/")[:-1]
    while folders and (folders[-1].lower() == "annotations" or split_named_in(folders[-1])):
        folders.pop()
    return "/".join(folders)


def is_official(name: str) -> bool:
    return bool(_OFFICIAL.fullmatch(posixpath.basename(name)))


def adds_keypoints(name: str) -> bool:
    return posixpath.basename(name).startswith("person_keypoints_")


def official_files(files: Sequence[Part], wanted_splits: Sequence[str]) -> list[Part]:
    """With the list of images of a wanted split that has no labels."""
    official = [file for file in files if is_official(file.name)]
    unlabelled = set(wanted_splits) - {official_split(file.name) for file in official}
    matches = ((file, _IMAGE_INFO.fullmatch(posixpath.basename(file.name))) for file in files if official)
    return sorted(official + [file for file, match in matches if match and match[1] in unlabelled], key=_name)


def _name(file: Part) -> str:
    return file.name


def official_split(name: str) -> str | None:
    file_name = posixpath.basename(name)
    match = _OFFICIAL.fullmatch(file_name) or _IMAGE_INFO.fullmatch(file_name)
    if match and match[1] == "default":  # as CVAT calls every export's one split
        return split_of(folder_of(name)) or "default"
    return safe_split(match[1]) if match else None


class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: object = None  # all that LVIS gives
    neg_category_ids: object = None  # this and the next are LVIS's
    not_exhaustive_category_ids: object = None
    width: object = None
    height: object = None
    own_fields: Fields | None = msgspec.field(default=None, name=_NO_KEY)


class Category(msgspec.Struct):
    id: Id
    name: Id
    supercategory: object = None
    keypoints: list[str] | None = None
    frequency: object = None  # LVIS's


class Annotation(msgspec.Struct, gc=False):
    """Its values are of any type, so that one bad annotation costs one object and not the file."""

    id: object = None
    image_id: object = None
    category_id: object = None
    bbox: object = None
    area: object = None
    iscrowd: object = False
    keypoints: object = None
    caption: object = None
    attributes: object = None  # CVAT's
    segments_info: object = None  # this and the next are panoptic
    file_name: object = None
    own_fields: Fields | None = msgspec.field(default=None, name=_NO_KEY)
    score: object = None  # in a model's results

    @property
    def is_brushed_crowd(self) -> bool:
        return to_flag(self.iscrowd) and "occluded" in as_dict(self.attributes)

    @property
    def rotation(self) -> float:
        """In degrees, clockwise about the centre of the box."""
        degrees = to_number(as_dict(self.attributes).get("rotation")) if self.attributes else 0
        return degrees if math.isfinite(degrees) else 0


class MaskAnnotation(Annotation, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw(b"null")


A = TypeVar("A", bound=Annotation, covariant=True)


class Document(msgspec.Struct, Generic[A]):
    images: list[Image]
    annotations: list[A] | None = None
    categories: list[Category] | None = None


class _UnparsedImages(msgspec.Struct):
    images: list[dict[str, msgspec.Raw]]


class _Unparsed(_UnparsedImages):
    annotations: list[dict[str, msgspec.Raw]] | None = None


def load(data: bytes, place: str, masks: bool, fields: tuple[str, ...]) -> tuple[Document[Annotation], bool]:
    """The document, and whether it has masks. Those are most of a file, so they are skipped where possible."""
    try:
        return decode_json(data, place, lambda clean: _decode(clean, masks, fields))
    except msgspec.ValidationError as error:
        raise InputError(f"{place} {_what_it_is(data, error)}") from None


def _decode(data: bytes, masks: bool, fields: tuple[str, ...]) -> tuple[Document[Annotation], bool]:
    has_masks = bool(HAS_MASKS.search(data))
    document: Document[Annotation] | None = None if masks else msgspec.json.decode(data, type=Document[Annotation])
    if document is None or (has_masks and any(map(_needs_mask, document.annotations or ()))):
        del document
        document = msgspec.json.decode(data, type=Document[MaskAnnotation])
    if fields:
        unparsed = msgspec.json.decode(data, type=_UnparsedImages if fields == OF_IMAGES else _Unparsed)
        _add_own_fields(document.images, unparsed.images, _IMAGE_KEYS)
        if isinstance(unparsed, _Unparsed):
            _add_own_fields(document.annotations or [], unparsed.annotations or [], _ANNOTATION_KEYS)
    return document, has_masks


def _needs_mask(annotation: Annotation) -> bool:
    """To stand in for its box, or to show that it is no turned box."""
    return not annotation.bbox or (annotation.attributes is not None and annotation.rotation % 360 != 0)


def segments_of(annotation: Annotation) -> list[Annotation]:
    """Those of a panoptic annotation, which is one for each image."""
    segments = []
    for stated in map(as_dict, as_list(annotation.segments_info)):
        own = {key: value for key, value in stated.items() if key not in _ANNOTATION_KEYS}
        values = (stated.get(key) for key in ("category_id", "bbox", "area", "iscrowd"))
        segments.append(Annotation(stated.get("id"), annotation.image_id, *values))
        segments[-1].own_fields = None if annotation.own_fields is None else own
    return segments


def _add_own_fields(
    entries: Sequence[Image | Annotation], unparsed: list[dict[str, msgspec.Raw]], known: frozenset[str]
) -> None:
    for entry, values in zip(entries, unparsed, strict=True):
        entry.own_fields = {key: msgspec.json.decode(value) for key, value in values.items() if key not in known}


def _what_it_is(data: bytes, error: msgspec.ValidationError) -> str:
    start = data[: 1 << 16].lstrip()
    if start.startswith(b"[") and b'"image_id"' in start:
        return "looks like a list of results, not COCO annotations. Give it to `shardwright evaluate` as OUTPUTS."
    if start.startswith(b"["):
        return "is a JSON list, not COCO annotations or another format that can be read. Export as COCO."
    if b'"shapes"' in start:
        return "looks like a labelme file, not COCO annotations. Read it with --source-format labelme."
    return f"is not COCO annotations: {error}. Correct that, or export as COCO."
