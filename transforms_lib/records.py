"""What flows through the pipeline (a Sample, with no pixels) and what a shard stores (a Record)."""

import hashlib
from typing import Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from transforms_lib.storage import File

Action = Literal["repaired", "dropped_object", "dropped_image"]


class Note(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A repair or a drop, on its way to the ledger."""

    action: Action
    reason: str
    detail: str


class Object(msgspec.Struct, array_like=True, gc=False):
    """One annotated object as the source states it, in source pixels and unrepaired."""

    name: str | None  # None for a category that the source does not define
    box: tuple[float, float, float, float] | None  # x1, y1, x2, y2; NaN for a coordinate that is lacking
    label: int | None = None  # the source's own number for the class, until the plan numbers it
    area: float | None = None
    crowd: bool = False
    difficult: bool = False
    truncated: bool = False
    pose: str = "Unspecified"
    segmentation: bytes | None = None  # COCO's polygons or RLE, as JSON
    keypoints: list[float] | None = None  # flat x, y, visibility
    fields: dict[str, Any] | None = None  # the user's own


class Sample(msgspec.Struct, array_like=True, gc=False):
    """One image and all that is known of it without opening it."""

    split: str
    id: str
    file_name: str
    image: File | None  # None if it was not found; `notes` then says why
    width: int = 0  # as the annotation states it; 0 where it does not
    height: int = 0
    objects: list[Object] = []
    captions: list[str] = []
    class_name: str | None = None  # the class of the whole image
    class_mask: File | None = None
    notes: list[Note] = []
    listed: bool = True  # False where this only carries annotations of an image that the source lacks
    objects_read: int | None = None  # planning fills in the rest
    previous_shard: int | None = None  # in the dataset that is reused
    words: list[list[str]] = []
    tokens: list[list[int]] = []
    label: int | None = None
    fields: dict[str, Any] = {}  # the user's own
    normalized: bool = False  # whether coordinates are fractions of the image's sides, and areas of its area

    @property
    def dropped(self) -> bool:
        return not self.listed or (bool(self.notes) and any(note.action == "dropped_image" for note in self.notes))

    def with_drop(self, reason: str, detail: str) -> "Sample":
        return msgspec.structs.replace(self, notes=[*self.notes, Note("dropped_image", reason, detail)])


class StoredObject(msgspec.Struct, gc=False):
    box: list[float]  # x1, y1, x2, y2 in stored pixels
    label: int
    name: str
    area: float
    crowd: bool
    difficult: bool
    truncated: bool
    pose: str
    mask: dict[str, Any] | UnsetType = UNSET  # COCO RLE: {"size": [height, width], "counts": "..."}
    keypoints: list[float] | UnsetType = UNSET  # flat x, y, visibility


class Annotation(msgspec.Struct, gc=False):
    """All of a record but its pixels, which is also WebDataset's KEY.json."""

    id: str
    file_name: str
    width: int
    height: int
    source_width: int
    source_height: int
    scale: tuple[float, float]  # stored = source × scale + offset
    offset: tuple[float, float]
    content_width: int
    content_height: int
    objects: list[StoredObject]
    captions: list[str]
    tokens: list[list[int]]
    label: int | UnsetType = UNSET  # class folders only
    name: str | UnsetType = UNSET


class EncodedRecord(msgspec.Struct, gc=False):
    """A record as both formats hold it."""

    annotation: Annotation
    encoding: str
    image: bytes  # raw and floats: little-endian H×W×C with no header
    class_mask: bytes | None = None  # PNG of class indices, 255 for void


def source_id(image_id: str) -> int:
    """The id where it is a number, else the first 53 bits of its SHA-256, which a float64 holds exactly."""
    if image_id.isascii() and image_id.isdigit() and len(image_id) < 20 and int(image_id) < 1 << 63:
        return int(image_id)
    return int.from_bytes(hashlib.sha256(image_id.encode()).digest()[:8]) >> 11
