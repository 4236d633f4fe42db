"""Read one file of saved model outputs. No file can run code, or ask for more memory than the limit."""

import contextlib
import functools
import io
import math
import pickle
import posixpath
import struct
import zipfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import deflate
import numpy as np
import torch

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.images.geometry import Geometry

MAX_BYTES = 2 << 30  # of a file, and of the tensors in it once unpacked
_LONGEST_HEADER = 10_000  # numpy's own limit
Arrays = dict[str, Any]  # those of one file: arrays, tensors, or lists of ids


class SavedImage(NamedTuple):
    path: str
    name: str  # from the file's `ids`, else the file's own name less its extension
    tensors: list[torch.Tensor]  # with no batch axis
    geometry: Geometry | None


def read_outputs(file: storage.File, name: str) -> list[SavedImage]:
    """The images of a batch with `ids`, or else the one image called `name`."""
    with _reading(file) as data:
        return _images(file.path, name, _READERS[_suffix(file)](data))


def read_names(file: storage.File, name: str) -> list[str]:
    """Those that `read_outputs` gives, without unpacking the tensors of an .npz file."""
    with _reading(file) as data:
        ids = (_NPZ_IDS if _suffix(file) == ".npz" else _READERS[_suffix(file)])(data).get("ids")
        return [name] if ids is None else _names(ids)


def _suffix(file: storage.File) -> str:
    return posixpath.splitext(file.path)[1].lower()


@contextlib.contextmanager
def _reading(file: storage.File) -> Iterator[bytes]:
    try:
        _check_size(file.size)
        yield storage.read(file.path)
    except _Unfit as error:
        raise InputError(f"{file.path} {error}.") from None
    except FileNotFoundError:
        raise InputError(f"{file.path} has gone since the folder was listed. Run again.") from None


class _Unfit(Exception):
    """The cause and the remedy, to follow the file's name."""


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise _Unfit(f"holds {size:,} bytes, and the limit is {MAX_BYTES >> 30} GiB a file. Save smaller batches")


def _images(path: str, name: str, arrays: dict[str, object]) -> list[SavedImage]:
    ids, geometry = arrays.pop("ids", None), arrays.pop("geometry", None)
    tensors = [_as_tensor(key, array) for key, array in arrays.items() if getattr(array, "ndim", 0) >= 2]
    if len(arrays) == 1 and ids is None:  # a classifier's values for one image have only one axis
        tensors = [_as_tensor(key, array) for key, array in arrays.items() if getattr(array, "ndim", 0)]
    if not tensors:
        raise _Unfit("has no tensor of two or more axes. Save the model's outputs in it")
    if ids is None:
        names = [name]
        tensors = [tensor if tensor.ndim > 2 and len(tensor) == 1 else tensor[None] for tensor in tensors]
    else:
        names = _names(ids)
    if any(len(tensor) != len(names) for tensor in tensors):
        sizes = [len(tensor) for tensor in tensors]
        raise _Unfit(f"has {len(names)} ids, but tensors for {sizes} images. Save one id for each image")
    geometries = [None] * len(names) if geometry is None else _geometries(geometry, len(names))
    return [
        SavedImage(path, name, [tensor[index] for tensor in tensors], geometries[index])
        for index, name in enumerate(names)
    ]


def _names(ids: object) -> list[str]:
    values = ids if isinstance(ids, list | tuple) else np.asarray(ids).reshape(-1).tolist()
    if not all(isinstance(value, str | bytes | int) for value in values):
        raise _Unfit("has `ids` that are neither text nor whole numbers. Save them as one or the other")
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values]


def _geometries(geometry: object, images: int) -> list[Geometry]:
    try:
        rows = np.asarray(geometry).astype(np.float64).reshape(images, 8)
        if np.isfinite(rows).all() and rows[:, :2].all() and (rows[:, 4:] >= 1).all():
            return list(map(Geometry.from_array, rows))
    except (TypeError, ValueError):
        pass
    raise _Unfit("has a `geometry` that is not a scale, offset and two sizes for each image. Save it again")


def _as_tensor(key: str, array: Any) -> torch.Tensor:
    if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.dtype.itemsize <= 8:
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
    if isinstance(array, torch.Tensor) and array.is_floating_point() and array.element_size() > 1:
        return array.detach()
    raise _Unfit(f"has {key!r} as {array.dtype}. Save outputs as 16, 32 or 64-bit floats, dequantised if need be")


def _refusing_damage(reader: Callable[[bytes], Arrays]) -> Callable[[bytes], Arrays]:
    def read(data: bytes) -> Arrays:
        try:
            return reader(data)
        except (_Unfit, MemoryError, ImportError):
            raise
        except Exception as error:  # the parsers raise a dozen kinds of error for damaged bytes
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise _Unfit(f"is damaged, or not what its extension says ({cause}). Save it again") from None

    return read


def _npy(data: bytes) -> np.ndarray:
    """A view of the bytes. `np.load` would first allocate whatever the header asks for."""
    header = data[: data.find(b"\n", 12, _LONGEST_HEADER) + 1]
    shape, fortran_order, dtype = _npy_header(header)
    if dtype.hasobject:
        raise _Unfit("holds pickled objects, which are never loaded. Save plain arrays, with ids as text")
    _check_size(math.prod(shape) * dtype.itemsize)
    values = np.frombuffer(data, dtype, math.prod(shape), len(header))
    return values.reshape(shape, order="F" if fortran_order else "C")


@functools.lru_cache(maxsize=16)  # every file of a folder has the same few
def _npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    stream, npy = io.BytesIO(header), np.lib.format
    return (npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0)(stream)


def _archive(data: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(data))
    _check_size(sum(member.file_size for member in archive.infolist()))
    return archive


def _npz(data: bytes, only: str | None = None) -> Arrays:
    archive = _archive(data)
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    return {key: _npy(_unzip(archive, member, data)) for key, member in members.items() if only in (None, key)}


def _unzip(archive: zipfile.ZipFile, member: zipfile.ZipInfo, data: bytes) -> bytes:
    """With libdeflate, in half of zlib's time: inflating is the largest cost of an image."""
    if member.compress_type != zipfile.ZIP_DEFLATED:
        return archive.open(member).read(member.file_size)
    start = member.header_offset + 30 + sum(struct.unpack_from("<HH", data, member.header_offset + 26))
    content = bytes(deflate.deflate_decompress(data[start : start + member.compress_size], member.file_size))
    if deflate.crc32(content) != member.CRC:
        raise zipfile.BadZipFile(f"the checksum of {member.filename} is wrong")
    return content


def _pt(data: bytes) -> Arrays:
    _archive(data)
    try:
        content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise _Unfit("holds pickled objects, which are never loaded. Save tensors, in a list or dict") from None
    arrays: Arrays = {}
    for key, value in content.items() if isinstance(content, dict) else [("output", content)]:
        is_list = isinstance(value, list | tuple) and key not in ("ids", "geometry")
        arrays.update({f"{key}{index}": item for index, item in enumerate(value)} if is_list else {key: value})
    _check_size(sum(value.nbytes for value in arrays.values() if isinstance(value, torch.Tensor)))
    return arrays


def _safetensors(data: bytes) -> Arrays:
    import safetensors.torch

    return dict(sorted(safetensors.torch.load(data).items()))


_NPZ_IDS = _refusing_damage(functools.partial(_npz, only="ids"))
_READERS = {
    ".npz": _refusing_damage(_npz),
    ".npy": _refusing_damage(lambda data: {"output": _npy(data)}),
    ".pt": _refusing_damage(_pt),
    ".safetensors": _refusing_damage(_safetensors),
}
