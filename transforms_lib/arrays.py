"""Arrays among the user's own fields: which values count as one, and how they travel in MessagePack."""

from typing import Any, TypeVar

import msgspec
import numpy as np

FLOAT32 = np.dtype("<f4")
_EXTENSION = 1
T = TypeVar("T")


def as_array(value: Any) -> np.ndarray | None:
    """Of a numpy array or a tensor whose floats have 32 bits or fewer, which is what every format holds exactly."""
    if not (getattr(value, "ndim", 0) and str(value.dtype).endswith(("float32", "float16")) and all(value.shape)):
        return None
    return np.array(value.detach().cpu().float().numpy() if hasattr(value, "detach") else value, FLOAT32, order="C")


def array_of(data: bytes, shape: tuple[int, ...]) -> np.ndarray:
    return np.frombuffer(data, FLOAT32).reshape(shape).copy()  # torch warns of one that is read-only


def _to_extension(value: Any) -> msgspec.msgpack.Ext:
    is_ready = isinstance(value, np.ndarray) and value.dtype == FLOAT32 and value.ndim
    if (array := value if is_ready else as_array(value)) is None:
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    return msgspec.msgpack.Ext(_EXTENSION, msgspec.msgpack.encode((array.tobytes(), array.shape)))


def _from_extension(_: int, data: memoryview) -> np.ndarray:
    return array_of(*msgspec.msgpack.decode(data))


def pack(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_to_extension)


def unpack(data: bytes, type: type[T]) -> T:
    return msgspec.msgpack.decode(data, type=type, ext_hook=_from_extension)
