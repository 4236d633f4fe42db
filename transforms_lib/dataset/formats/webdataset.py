"""WebDataset: plain tar files in which the members of a record share a key."""

import hashlib
import io
import re
import tarfile
import zlib
from collections.abc import Sequence

import msgspec
import numpy as np

from transforms_lib.dataset.formats import stock_metadata
from transforms_lib.dataset.formats.base import Format, Reader, Shard, Sink, Span, Writer
from transforms_lib.dataset.manifest import Contents, Manifest
from transforms_lib.dataset.schema import (
    IN_WEBDATASET_CARD,
    annotation_type,
    array_shapes,
    arrow_type,
    encode_arrays,
    filled_array,
    in_order,
    shape_of,
    without_arrays,
)
from transforms_lib.images.encoding import DTYPES
from transforms_lib.records import Annotation, ArrowType, EncodedRecord

Batch = tuple[bytes, list[list[tuple[str, int, int]]]]  # the records, and the name, offset and size of their members

_IMAGE_EXTENSIONS = {"jpeg": "jpg", "png": "png", **dict.fromkeys(DTYPES, "npy")}
_BLOCK = tarfile.BLOCKSIZE
_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 135), slice(148, 154)  # in a member's header
_BLANK_HEADER = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
_BLANK_SUM = int(_BLANK_HEADER[_CHECKSUM], 8) - sum(_BLANK_HEADER[_SIZE])
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_KEY = 80  # with its extension, a name then fits a plain header
_PLAIN_NAME = re.compile(r"[a-z0-9_-]{1,15}")
_ANNOTATION = msgspec.json.Decoder(Annotation)


def record_key(split: str, image_id: str, clashes: bool = False) -> str:
    """Readable, free of dots and slashes, and unique in the dataset.

    It `clashes` where a split of a shorter name would have it too, as `a` with `b_c` has that of `a_b` with `c`.
    """
    key = f"{split}_{image_id}"
    if len(key) <= _LONGEST_KEY and not _UNSAFE.search(key) and not clashes:
        return key
    digest = hashlib.sha256(f"{split}/{image_id}".encode()).hexdigest()[:16]
    return f"{_UNSAFE.sub('_', key)[: _LONGEST_KEY - 17]}-{digest}"


def _array_extension(field: str) -> str:
    """Readers lower an extension's case, and the header has little room for it."""
    return f"{field}.npy" if _PLAIN_NAME.fullmatch(field) else f"array-{zlib.crc32(field.encode()):08x}.npy"


class WebDataset(Format):
    name = "webdataset"
    metadata_paths = ("webdataset/README.md",)

    @staticmethod
    def file_name(split: str, number: int, total: int) -> str:
        return f"{split}-{number:05}.tar"

    def encode(self, records: Sequence[EncodedRecord], split: str) -> Batch:
        pieces: list[bytes] = []
        placed, offset = [], 0
        for record in records:
            image_id = record.annotation.id
            key, members = record_key(split, image_id, image_id in self.clashing_ids), []
            for extension, data in _members(record, self.contents).items():
                name, padding = f"{key}.{extension}", bytes(-len(data) % _BLOCK)
                pieces += _header(name, len(data)), data, padding
                members.append((name, offset + _BLOCK, len(data)))
                offset += _BLOCK + len(data) + len(padding)
            placed.append(members)
        return b"".join(pieces), placed

    def writer(self, sink: Sink) -> Writer:
        return _Writer(sink)

    def reader(self, shard: Shard) -> Reader:
        return _Reader(self, shard)

    def metadata(self, manifest: Manifest) -> list[bytes]:
        contents, encoding = self.contents, self.encoding
        columns: dict[str, ArrowType] = {
            _IMAGE_EXTENSIONS[encoding]: [[[DTYPES[encoding].name]]] if encoding in DTYPES else "image",
            "json": in_order(annotation_type(without_arrays(contents)), IN_WEBDATASET_CARD),
            **({"txt": "string"} if contents.captions else {}),
            **({"cls": "int64"} if contents.single_label else {}),
            **({"seg.png": "image"} if contents.class_masks else {}),
            **{
                _array_extension(name): arrow_type(kind)
                for name, kind in (contents.fields or {}).items()
                if shape_of(kind)
            },
            "__key__": "string",
            "__url__": "string",
        }
        text = "WebDataset shards, described by `../manifest.json`."
        return [stock_metadata.dataset_card(manifest, "{split}-{number}.tar", columns, text)]


class _Writer(Writer):
    def __init__(self, sink: Sink) -> None:
        self._sink, self._size = sink, 0
        self._lines: list[str] = []

    def add(self, batch: Batch) -> None:
        data, records = batch
        self._lines += (
            " ".join(f"{name.partition('.')[2]} {self._size + offset} {size} {name}" for name, offset, size in members)
            for members in records
        )
        self._sink(data)
        self._size += len(data)

    def close(self) -> bytes:
        """The index is in the form that NVIDIA DALI reads."""
        self._sink(bytes(2 * _BLOCK))
        return "\n".join([f"v1.2 {len(self._lines)}", *self._lines, ""]).encode()


class _Reader(Reader):
    def decode(self, number: int, data: bytes) -> EncodedRecord:
        members, offset = {}, 0
        while offset < len(data):  # by hand, since `tarfile` takes longer over a header than a loader can spare
            header, offset = data[offset : offset + _BLOCK], offset + _BLOCK
            size = int(header[_SIZE], 8)
            members[header[_NAME].rstrip(b"\0").partition(b".")[2].decode()] = data[offset : offset + size]
            offset += size + -size % _BLOCK
        try:
            annotation = _ANNOTATION.decode(members["json"])
            encoding, image = _image(members)
            arrays = {name: _load(members[_array_extension(name)]) for name in array_shapes(self.format.contents)}
        except (KeyError, msgspec.DecodeError) as error:
            raise ValueError(f"a record's members are damaged ({error})") from None
        return EncodedRecord(annotation, encoding, image, members.get("seg.png"), encode_arrays(arrays))

    def parse_index(self, index: bytes) -> list[Span]:
        spans = []
        for fields in map(bytes.split, index.splitlines()[1:]):
            start = int(fields[1]) - _BLOCK
            spans.append((start, int(fields[-3]) + int(fields[-2]) - start))
        return spans


def _header(name: str, size: int) -> bytes:
    """`tarfile`'s own, with the three fields that vary filled in: a tenth of the time that it takes over one."""
    header, name_bytes, size_bytes = bytearray(_BLANK_HEADER), name.encode(), b"%011o" % size
    header[: len(name_bytes)], header[_SIZE] = name_bytes, size_bytes
    header[_CHECKSUM] = b"%06o" % (_BLANK_SUM + sum(name_bytes) + sum(size_bytes))
    return bytes(header)


def _members(record: EncodedRecord, contents: Contents) -> dict[str, bytes]:
    annotation = record.annotation
    members = {
        _IMAGE_EXTENSIONS[record.encoding]: _with_header(record),
        "json": msgspec.json.encode(annotation),
    }
    if contents.captions:  # even where it is empty, since readers want the same members in every record
        members["txt"] = "".join(annotation.captions[:1]).encode()
    if isinstance(annotation.label, int):
        members["cls"] = b"%d" % annotation.label
    if record.class_mask:
        members["seg.png"] = record.class_mask
    for name, shape in array_shapes(contents).items():
        members[_array_extension(name)] = _save(filled_array(record, name, shape))
    return members


def _with_header(record: EncodedRecord) -> bytes:
    if record.encoding not in DTYPES:
        return record.image
    shape = record.annotation.height, record.annotation.width, 3
    return _save(np.frombuffer(record.image, DTYPES[record.encoding]).reshape(shape))


def _save(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def _load(data: bytes) -> np.ndarray:
    return np.load(io.BytesIO(data), allow_pickle=False)


def _image(members: dict[str, bytes]) -> tuple[str, bytes]:
    if "npy" not in members:
        return ("png", members["png"]) if "png" in members else ("jpeg", members["jpg"])
    pixels = _load(members["npy"])
    return {dtype: name for name, dtype in DTYPES.items()}[pixels.dtype], pixels.tobytes()
