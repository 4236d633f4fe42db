"""Many samples, rows or files as one element of a pipeline, since a runner pays for each element.

A cluster's shuffle goes through disk, so there a parcel is its bytes. Beam's local runner holds every element in the
memory of the main process, so there the bytes go to a temporary file, and the parcel only says where they are.
"""

import contextlib
import contextvars
import itertools
import operator
import os
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar

from transforms_lib import arrays
from transforms_lib.errors import StorageError
from transforms_lib.iterables import by_weight
from transforms_lib.records import Sample

K = TypeVar("K")
T = TypeVar("T")

Parcel = bytes | tuple[str, int, int]  # or a file, an offset and a length
Batch = Parcel | list[Sample]  # the second where they are not packed yet

LEAST_SPILLED = 1 << 16
_FIELDS = operator.attrgetter("fields")
_OBJECTS_A_PARCEL = 16_000
_SAMPLE_IN_OBJECTS = 8  # what a sample costs to handle, less its objects

_folder: contextvars.ContextVar[str | None] = contextvars.ContextVar("parcels", default=None)


@contextlib.contextmanager
def spilling_to(folder: str) -> Iterator[None]:
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


class Total(Protocol):
    """Of samples. It adds up in any order."""

    def add(self, sample: Sample, /) -> None: ...

    def merge(self, other: Self, /) -> None: ...


class Packer(Generic[T]):
    """Lists of one type travel as MessagePack, which is several times quicker than pickle."""

    def __init__(self, item_type: type[T]) -> None:
        self._type = list[item_type]  # type: ignore[valid-type]

    def pack(self, items: Sequence[T], *, verbatim: bool = False) -> Parcel:
        return self.pack_each({None: items}, verbatim=verbatim)[None]

    def pack_each(self, groups: Mapping[K, Sequence[T]], *, verbatim: bool = False) -> dict[K, Parcel]:
        """`verbatim` is for values that MessagePack would refuse or change."""
        encode: Callable[[object], bytes] = pickle.dumps if verbatim else arrays.pack
        return dict(zip(groups, _stowed(list(map(encode, groups.values()))), strict=True))

    def unpack(self, parcel: Parcel) -> list[T]:
        data = _content(parcel)
        return pickle.loads(data) if data.startswith(pickle.PROTO) else arrays.unpack(data, self._type)

    def unpack_all(self, parcels: Iterable[Parcel]) -> Iterator[T]:
        return itertools.chain.from_iterable(map(self.unpack, parcels))


SAMPLES = Packer(Sample)


def discard(parcels: Iterable[Parcel]) -> None:
    """Free the disk of parcels from `pack`, which each have a file to themselves."""
    for parcel in parcels:
        if not isinstance(parcel, bytes):
            os.unlink(parcel[0])


def samples_in(batch: Batch) -> list[Sample]:
    return batch if isinstance(batch, list) else SAMPLES.unpack(batch)


def of_batch(batch: Batch, function: Callable[..., T], *arguments: Any) -> T:
    return function(samples_in(batch), *arguments)


def changed_batch(batch: Batch, change: Callable[..., Iterable[Sample]], *arguments: Any) -> Parcel:
    samples = list(change(samples_in(batch), *arguments))
    return SAMPLES.pack(samples, verbatim=has_fields(samples))


def each_changed(samples: list[Sample], change: Callable[..., Sample], *arguments: Any) -> list[Sample]:
    return [change(sample, *arguments) for sample in samples]


def count_of(samples: list[Sample], counts: Callable[[Sample], bool]) -> int:
    return sum(map(counts, samples))


def total_of(samples: list[Sample], new_total: Callable[[], Total]) -> Total:
    total = new_total()
    for sample in samples:
        total.add(sample)
    return total


def pack_samples(samples: Iterable[Sample]) -> Iterator[Parcel]:
    """In parcels of the usual size."""
    return (SAMPLES.pack(batch, verbatim=has_fields(batch)) for batch in by_weight(samples, weight_of))


def has_fields(samples: Iterable[Sample]) -> bool:
    """Until they are screened, the user's own fields may hold any value, so such samples are packed verbatim."""
    return any(sample.fields or any(map(_FIELDS, sample.objects)) for sample in samples)


def weight_of(sample: Sample) -> float:
    """The share of a parcel that it fills."""
    return (_SAMPLE_IN_OBJECTS + len(sample.objects) + len(sample.captions)) / _OBJECTS_A_PARCEL


def _stowed(pieces: list[bytes]) -> Sequence[Parcel]:
    folder, lengths = _folder.get(), list(map(len, pieces))
    if folder is None or sum(lengths) < LEAST_SPILLED:
        return pieces
    path = os.path.join(folder, uuid.uuid4().hex)
    with _blaming_the_folder(path):
        os.makedirs(folder, exist_ok=True)
        with open(path, "wb") as file:
            file.writelines(pieces)
    return [(path, end - length, length) for end, length in zip(itertools.accumulate(lengths), lengths, strict=True)]


def _content(parcel: Parcel) -> bytes:
    if isinstance(parcel, bytes):
        return parcel
    path, offset, length = parcel
    with _blaming_the_folder(path), open(path, "rb") as file:
        file.seek(offset)
        return file.read(length)


@contextlib.contextmanager
def _blaming_the_folder(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Could not use the temporary folder {os.path.dirname(path)}: {error}") from error
