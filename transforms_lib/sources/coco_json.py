"""One COCO file as typed records."""

import json
import re
from typing import Any, Generic, TypeVar

import msgspec

from transforms_lib import storage
from transforms_lib.errors import InputError

_HAS_MASKS = re.compile(rb'"segmentation"\s*:\s*(?:\{|\[[\s\[]*\d)')
Id = int | float | str


class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: Any = None  # all that LVIS gives
    width: Any = None
    height: Any = None


class Category(msgspec.Struct):
    id: Id
    name: Id
    supercategory: Any = None
    keypoints: list[str] | None = None


class Annotation(msgspec.Struct, gc=False):
    """Its values are of any type, so that one bad annotation costs one object and not the file."""

    id: Any = None
    image_id: Any = None
    category_id: Any = None
    bbox: Any = None
    area: Any = None
    iscrowd: Any = False
    keypoints: Any = None
    caption: Any = None


class MaskAnnotation(Annotation, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw(b"null")


A = TypeVar("A", bound=Annotation)


class Document(msgspec.Struct, Generic[A]):
    images: list[Image]
    annotations: list[A] | None = None
    categories: list[Category] | None = None


def load(path: str, masks: bool) -> tuple[Document[Any], bool]:
    """The document, and whether it has masks. Those are most of a file, so they are skipped where possible."""
    data = storage.read(path)
    try:
        try:
            return _decode(data, masks)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            wrong_shape = isinstance(error, msgspec.ValidationError) and "out of range" not in str(error)
            if wrong_shape or "truncated" in str(error):
                raise
            # Python's own parser is slower, but takes any BOM, 1e999, and NaN as Python's own writer emits it.
            data = msgspec.json.encode(json.loads(data))
            return _decode(data, masks)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} {_what_it_is(data, error)}") from None
    except UnicodeError as error:
        raise InputError(f"{path} is not Unicode text ({error}). Save it as UTF-8.") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} {_why_not_json(data, error)}") from None


def _decode(data: bytes, masks: bool) -> tuple[Document[Any], bool]:
    has_masks = bool(_HAS_MASKS.search(data))
    if not masks:
        document = msgspec.json.decode(data, type=Document[Annotation])
        if not has_masks or all(annotation.bbox for annotation in document.annotations or ()):
            return document, has_masks
        del document
    return msgspec.json.decode(data, type=Document[MaskAnnotation]), has_masks


def _why_not_json(data: bytes, error: Exception) -> str:
    if not data.strip():
        return "is empty. Export or download it again."
    text = error.doc.strip() if isinstance(error, json.JSONDecodeError) else ""
    if (text.startswith(("{", "[")) and not text.endswith(("}", "]"))) or "truncated" in str(error):
        return f"looks cut short: its JSON does not end ({error}). Export or download it again."
    return f"is not valid JSON ({error}). Correct it there, or export it again."


def _what_it_is(data: bytes, error: msgspec.ValidationError) -> str:
    start = data[: 1 << 16].lstrip()
    if start.startswith(b"[") and b'"image_id"' in start:
        return "looks like a list of results, not COCO annotations. Give it to `shardwright evaluate` as OUTPUTS."
    if start.startswith(b"["):
        return "is a JSON list, such as Label Studio's own export, not COCO annotations. Export as COCO."
    if b'"shapes"' in start:
        return "looks like a LabelMe file, not COCO annotations. Convert it with labelme2coco first."
    return f"is not COCO annotations: {error}. Correct that, or export as COCO."
