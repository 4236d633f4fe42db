"""What flows through the pipeline (a Sample, with no pixels) and what a shard stores (a Record)."""

import hashlib
import io
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.arrays import as_array
from transforms_lib.errors import InputError
from transforms_lib.json_values import Fields
from transforms_lib.storage.base import File

if TYPE_CHECKING:
    from PIL import Image

S = TypeVar("S", "Sample", "Object")
Action = Literal["repaired", "dropped_object", "dropped_image"]
# A name such as "int64", [the type of a list's items], or the types of a struct's members.
ArrowType: TypeAlias = str | list["ArrowType"] | dict[str, "ArrowType"]

EMBEDDING = "embedding"  # the field that `--embed` fills

_POLYGONS = msgspec.json.Decoder(list[list[float] | float], strict=False)


class FilteredObject(msgspec.Struct, frozen=True, gc=False):
    """A sound object that a filter left out, in source pixels. It still counts in a score."""

    name: str
    label: int | None
    box: tuple[float, float, float, float]
    area: float | None
    crowd: bool
    difficult: bool


class Note(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A repair or a drop, on its way to the ledger."""

    action: Action
    reason: str
    detail: str
    object: FilteredObject | None = None
    status: int | None = None  # of a download that failed, if a server answered
    may_pass: bool | None = None  # whether such a failure is worth another try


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
    fields: Fields | None = None  # the user's own
    score: float | None = None  # where a model made it. Reading turns it into a field
    corners: list[float] | None = None  # of an oriented box, in turn round it: x1, y1 to x4, y4

    @property
    def outline(self) -> bytes | None:
        """What its mask is drawn from."""
        return self.segmentation or (msgspec.json.encode([self.corners]) if self.corners else None)

    def in_pixels(self, width: int, height: int) -> "Object":
        """From fractions of an image of this size."""
        sides = width, height
        return replace(
            self,
            box=self.box and tuple(map(_pixel, self.box, sides * 2)),
            corners=self.corners and list(map(_pixel, self.corners, sides * 4)),
            area=self.area and self.area * width * height,
            segmentation=self.segmentation and _scale_polygons(self.segmentation, sides),
            keypoints=self.keypoints
            and [value if at % 3 == 2 else _pixel(value, sides[at % 3]) for at, value in enumerate(self.keypoints)],
        )


def _pixel(fraction: float, side: int) -> float:
    """What is past an edge by under half a pixel, or by what rounding to three decimals explains, is on the edge."""
    inside = min(max(fraction, 0.0), 1.0)
    return (inside if abs(fraction - inside) < max(0.5 / side, 0.001) else fraction) * side


def _scale_polygons(segmentation: bytes, sides: tuple[int, int]) -> bytes:
    def scaled(parts: list[Any]) -> list[Any]:
        return [scaled(part) if isinstance(part, list) else part * sides[at % 2] for at, part in enumerate(parts)]

    try:
        return msgspec.json.encode(scaled(_POLYGONS.decode(segmentation)))
    except msgspec.DecodeError:  # RLE, which has a size of its own, or a fault that drawing will report
        return segmentation


class Sample(msgspec.Struct, array_like=True, gc=False):
    """One image and all that is known of it without opening it."""

    split: str
    id: str
    file_name: str
    image: File | None  # None if it was not found, and `notes` says why. A user's own may have a path or bytes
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
    fields: Fields = {}  # the user's own
    normalized: bool = False  # whether coordinates are fractions of the image's sides, and areas of its area
    keypoint_names: dict[str, tuple[str, ...]] = {}  # by class name
    mask_colors: bytes = b""  # R, G and B for each class, where `class_mask` does not hold indices
    mask_labels: bytes = b""  # the label of each of its indices, where those differ
    mask_values: bytes = b""  # the indices that stand for a class, where the source names its classes
    class_names: list[str] = []  # in the place of `class_name`, where the image has several classes
    labels: list[int] = []  # in the place of `label`, where any image of the dataset has several
    pixel_range: tuple[float, float] | None = None  # black and white, where the source's images settled them
    background: int | None = None  # the same for the grey that lies beneath what is transparent
    former_id: str = ""  # the id that earlier releases gave it, or a path that ends in that id
    group: str = ""  # shared by images that stay on one side of a holdout
    copy_of: list[tuple[str, str, str]] = []  # the split, id and group of better copies, the best first
    step_result: bytes = b""  # what the step made of this very sample in an earlier run
    wide_mask: bool = False  # whether `class_mask` and its two tables have 16 bits, for over 255 classes
    url: str = ""  # from which `--fetch` gets its image, where it has none
    checksum: str = ""  # that the source states for that download
    columns: Fields = {}  # of the source, stored or not, for `--where`. Names are in lower case
    where: str = ""  # the part of that expression which needs the step's fields

    @property
    def classes(self) -> list[str]:
        """Those of the whole image."""
        return self.class_names if self.class_name is None else [self.class_name]

    def with_classes(self, names: Iterable[str]) -> "Sample":
        distinct = list(dict.fromkeys(names))
        one, several = (distinct[0], []) if len(distinct) == 1 else (None, distinct)
        return replace(self, class_name=one, class_names=several)

    @property
    def dropped(self) -> bool:
        return not self.listed or (bool(self.notes) and any(note.action == "dropped_image" for note in self.notes))

    def open(self) -> "Image.Image":
        """Its image in RGB, turned by any EXIF tag unless the sample states the size that it has in the file."""
        from PIL import Image, ImageOps  # here, since reading annotations needs no codec

        given: Any = self.image
        if given is None:
            raise InputError(f"Sample {self.id} has no image yet." if self.url else f"Sample {self.id} has no image.")
        try:
            content = storage.content(given) if isinstance(given, File) else given
            content = content if isinstance(content, bytes) else storage.read(storage.absolute(given))
            image = Image.open(io.BytesIO(content))
            upright = ImageOps.exif_transpose(image)
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"The image of sample {self.id} can't be opened: {error}") from None
        return (image if (self.width, self.height) == image.size != upright.size else upright).convert("RGB")

    def with_drop(self, reason: str, detail: str = "") -> "Sample":
        return replace(self, notes=[*self.notes, Note("dropped_image", reason, detail)])

    def with_fields(self, /, **values: object) -> "Sample":
        """With these added to its own fields. A value is a bool, int, float or str, a list or array, or None."""
        return replace(self, fields=self.fields | builtin(values, keeps_arrays=True))

    def in_pixels(self, width: int, height: int) -> "Sample":
        """With its fractions turned into pixels of an image of this size. One that is in pixels stays as it is."""
        if not self.normalized:
            return self
        objects = [item.in_pixels(width, height) for item in self.objects]
        return replace(self, width=width, height=height, objects=objects, normalized=False)


def checked(sample: Sample) -> Sample:
    """One of the user's own making, with Python's own values for arrays and their scalars. Raises InputError."""
    if not isinstance(sample, Sample):
        raise InputError(f"A {type(sample).__name__} stands where a Sample belongs.")
    about = f"sample {sample.id}"
    for name in ("image", "class_mask"):
        if not isinstance(value := getattr(sample, name), File | str | os.PathLike | bytes | None):
            raise _wrong_type(name, about, value, "a path, or the bytes of an image file")
    if not (isinstance(sample.objects, list | tuple) and all(isinstance(item, Object) for item in sample.objects)):
        raise _wrong_type("objects", about, sample.objects, "a list of Object")
    objects = [_typed(_with_json_outline(item), f"an object of {about}") for item in sample.objects]
    typed = _typed(replace(sample, image=None, class_mask=None, objects=[]), about)
    return replace(typed, image=sample.image, class_mask=sample.class_mask, objects=objects)


def _with_json_outline(item: Object) -> Object:
    is_unpacked = isinstance(item.segmentation, list | dict)
    return replace(item, segmentation=_JSON.encode(item.segmentation)) if is_unpacked else item


def _typed(struct: S, about: str) -> S:
    """Its own fields may hold anything, until they are screened."""
    if not isinstance(struct.fields, dict) and (struct.fields is not None or isinstance(struct, Sample)):
        raise _wrong_type("fields", about, struct.fields, "a dict")
    bare = replace(struct, fields={})
    if (typed := _as_type(bare, type(struct))) is not UNSET:
        return replace(typed, fields=struct.fields)
    wrong = next(
        each for each in msgspec.structs.fields(bare) if _as_type(getattr(bare, each.name), each.type) is UNSET
    )
    wanted = wrong.type.__name__ if wrong.type in (str, int, bool, bytes) else str(wrong.type)
    raise _wrong_type(wrong.name, about, getattr(bare, wrong.name), _IN_WORDS.get(wanted, f"a value of type {wanted}"))


def _as_type(value: object, kind: object) -> Any:
    try:
        return msgspec.msgpack.decode(_MESSAGE_PACK.encode(value), type=kind)
    except (TypeError, ValueError, OverflowError):
        return UNSET


def _wrong_type(name: str, about: str, value: object, wanted: str) -> InputError:
    return InputError(f"`{name}` of {about} is {value!a:.80}, of type {type(value).__name__}. Give {wanted}.")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value) if isinstance(value, str) else os.fspath(value)


_JSON, _MESSAGE_PACK = msgspec.json.Encoder(enc_hook=_plain), msgspec.msgpack.Encoder(enc_hook=_plain)
_IN_WORDS = {"list[str]": "a list of str", "tuple[float, float, float, float] | None": "four numbers: x1, y1, x2, y2"}


def builtin(value: object, keeps_arrays: bool = False) -> Any:
    """With arrays, tensors, their scalars, tuples and mappings as Python's own values, which a shuffle can carry."""
    if isinstance(value, Mapping):
        return {key: builtin(item, keeps_arrays) for key, item in value.items()}
    if keeps_arrays and (array := as_array(value)) is not None:
        return array
    if isinstance(value, list | tuple):
        return list(map(builtin, value))
    return value.tolist() if hasattr(value, "tolist") else value


class Rle(TypedDict):
    """A mask as COCO's compressed run lengths."""

    size: list[int]  # the height first
    counts: str


class Stored(NamedTuple):
    """Declares a stored field. Every format, and what its stock readers are told, follows from the two tables below."""

    type: ArrowType | None  # None where it depends on the dataset
    key: str = ""  # in a TFRecord; none for a field that `dataset.formats.features` spreads over several
    needs: str | None = None  # the field of Contents without which a dataset lacks it
    length: int | None = None  # of a list that always has the same

    @property
    def value_type(self) -> str:
        return str(self.type[0] if isinstance(self.type, list) else self.type)


_RLE = {"size": ["int64"], "counts": "string"}


class StoredObject(msgspec.Struct, gc=False, omit_defaults=True):
    box: Annotated[list[float], Stored(["float64"])]  # x1, y1, x2, y2 in stored pixels
    label: Annotated[int, Stored("int64", "image/object/class/label")]
    name: Annotated[str, Stored("string", "image/object/class/text")]
    area: Annotated[float, Stored("float64", "image/object/area")]
    crowd: Annotated[bool, Stored("bool", "image/object/is_crowd")]
    difficult: Annotated[bool, Stored("bool", "image/object/difficult")]
    truncated: Annotated[bool, Stored("bool", "image/object/truncated")]
    pose: Annotated[str, Stored("string", "image/object/view")]
    mask: Annotated[Rle | UnsetType, Stored(_RLE, needs="masks")] = UNSET
    keypoints: Annotated[list[float] | UnsetType, Stored(["float64"], needs="keypoints")] = UNSET  # x, y, visibility
    fields: Annotated[Fields, Stored(None, needs="object_fields")] = {}
    corners: Annotated[list[float] | UnsetType, Stored(["float64"], needs="corners")] = UNSET  # not clipped


def object_of(item: StoredObject) -> Object:
    x1, y1, x2, y2 = item.box
    return Object(
        *(item.name, (x1, y1, x2, y2), item.label, item.area, item.crowd, item.difficult, item.truncated, item.pose),
        segmentation=msgspec.json.encode(item.mask) if item.mask else None,
        keypoints=item.keypoints or None,
        fields=item.fields or None,
        corners=item.corners or None,
    )


class Annotation(msgspec.Struct, gc=False, omit_defaults=True):
    """All of a record but its pixels, which is also WebDataset's KEY.json. Stored = source × scale + offset."""

    id: Annotated[str, Stored("string", "image/id")]
    file_name: Annotated[str, Stored("string", "image/filename")]
    width: Annotated[int, Stored("int64", "image/width")]
    height: Annotated[int, Stored("int64", "image/height")]
    source_width: Annotated[int, Stored("int64", "image/source_width")]
    source_height: Annotated[int, Stored("int64", "image/source_height")]
    scale: Annotated[tuple[float, float], Stored(["float64"], "image/scale", length=2)]
    offset: Annotated[tuple[float, float], Stored(["float64"], "image/offset", length=2)]
    content_width: Annotated[int, Stored("int64", "image/content_width")]
    content_height: Annotated[int, Stored("int64", "image/content_height")]
    objects: Annotated[list[StoredObject], Stored(None)]
    captions: Annotated[list[str], Stored(["string"])]
    tokens: Annotated[list[list[int]], Stored([["int64"]])]
    label: Annotated[int | UnsetType, Stored("int64", "image/class/label", "single_label")] = UNSET
    name: Annotated[str | UnsetType, Stored("string", "image/class/text", "single_label")] = UNSET
    labels: Annotated[list[int] | UnsetType, Stored(["int64"], "image/class/labels", "multi_label")] = UNSET
    names: Annotated[list[str] | UnsetType, Stored(["string"], "image/class/texts", "multi_label")] = UNSET
    fields: Annotated[Fields, Stored(None, needs="fields")] = {}

    @property
    def classes(self) -> list[str]:
        """Those of the whole image."""
        return [self.name] if isinstance(self.name, str) else self.names or []


class EncodedRecord(msgspec.Struct, gc=False):
    """A record as every format holds it."""

    annotation: Annotation
    encoding: str
    image: bytes  # raw and floats: little-endian H×W×C with no header
    class_mask: bytes | None = None  # PNG of class indices, with the highest of its 8 or 16 bits for void
    arrays: dict[str, bytes] = {}  # the image's fields of that type, less those that are null: little-endian float32


class WholeImage(msgspec.Struct, gc=False, omit_defaults=True):
    """The labels of an image that was cut into tiles, in its own pixels."""

    annotation: Annotation
    class_mask_crc: int | None = None  # of its pixels


def whole_images_path(ids_path: str) -> str:
    """Of a shard's, beside its ids."""
    return ids_path.removesuffix(".json") + ".whole.jsonl"


def source_id(image_id: str) -> int:
    """The id where it is a number, else the first 53 bits of its SHA-256, which a float64 holds exactly."""
    if image_id.isascii() and image_id.isdigit() and len(image_id) < 20 and int(image_id) < 1 << 63:
        return int(image_id)
    return int.from_bytes(hashlib.sha256(image_id.encode()).digest()[:8]) >> 11
