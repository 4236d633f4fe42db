"""Files of saved outputs, and the image that each is named after. Only a process that opens the files loads torch."""

import dataclasses
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.tables import Detections
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.prediction.protocols import Scenes
from transforms_lib.records import Sample, source_id
from transforms_lib.settings.prediction import SUFFIXES

AMBIGUOUS = -1
_GROUP_BYTES = 128 << 20


class OutputFile(NamedTuple):
    file: storage.File
    name: str  # its path below the folder, less the extension
    sizes: Mapping[str, Size | str] | None = None  # where input sizes differ: by image name, or why there is none


class DecodedBatch(NamedTuple):
    paths: Sequence[str]  # this and the next three have an entry for each image
    names: Sequence[str]
    geometries: Sequence[Geometry | None]
    counts: np.ndarray
    rows: np.ndarray  # for each detection: x1, y1, x2, y2 in network pixels, score, channel
    device: str
    channels: int  # the model's classes
    grid_rows: int  # of an image's output, where that may tell the size of the input; else 0
    max_det: int | None


def table_of(batches: Sequence[DecodedBatch], images: Sequence[int]) -> Detections:
    """`images` has the position of each of the batches' images."""
    rows = np.concatenate([batch.rows for batch in batches]).astype(float)
    owners = np.repeat(images, np.concatenate([batch.counts for batch in batches]))
    return Detections(owners, rows[:, 5].astype(int), rows[:, :4], rows[:, 4])


def group_outputs(files: Iterable[storage.File], outputs: str, batch_size: int) -> Iterator[list[OutputFile]]:
    """Units of work: a batch of the tensor files at or below `outputs`, or fewer where they are large."""
    group: list[OutputFile] = []
    size = 0
    for file in sorted(files, key=lambda file: file.path):
        folder = posixpath.dirname(outputs) if file.path == outputs else outputs
        name, suffix = posixpath.splitext(file.path.removeprefix(folder).lstrip("/"))
        if suffix.lower() in SUFFIXES and "/." not in f"/{name}":  # macOS leaves a hidden file beside each
            group.append(OutputFile(file, name))
            size += file.size
        if len(group) == batch_size or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def group_key(group: Sequence[OutputFile]) -> str:
    return ascii(group[0].file.path)


def decode(
    group: Sequence[OutputFile], plan: EvaluationPlan, channels: int, scenes: Scenes, one_thread: bool
) -> list[DecodedBatch]:
    settings = dataclasses.replace(plan.settings, max_det=scenes.max_det(plan.settings.max_det, plan.room))
    return _decoding().decode_files(group, dataclasses.replace(plan, settings=settings), channels, one_thread)


def read_names(group: Sequence[OutputFile]) -> list[tuple[str, tuple[str, str]]]:
    """For each image that the files hold: the key of its name, then the group's key and the name."""
    names = (name for file in group for name in _decoding().read_names(file.file, file.name))
    return [(_name_key(name), (group_key(group), name)) for name in names]


def _decoding() -> ModuleType:
    try:
        from transforms_lib.prediction import decoding
    except ImportError as error:
        raise InputError(f"Decoding outputs needs shardwright's `torch` extra ({error}). Install it.") from None
    return decoding


def _stem(file_name: str) -> str:
    return posixpath.splitext(file_name)[0]


def _as_number(stem: str) -> str:
    return stem.lstrip("0") or "0" if stem.isdigit() else stem


_SPELLINGS: tuple[Callable[[str, str], tuple[str, ...]], ...] = (  # of an id and a file name, surest first
    lambda image_id, file_name: (image_id,),
    lambda image_id, file_name: (file_name, _stem(file_name)),
    lambda image_id, file_name: (posixpath.basename(file_name), _stem(posixpath.basename(file_name))),
    lambda image_id, file_name: (posixpath.basename(image_id), str(source_id(image_id))),
    lambda image_id, file_name: (_as_number(_stem(posixpath.basename(file_name))),),  # as Ultralytics writes a stem
)

Readings = Sequence[int | None]  # an image's position, AMBIGUOUS or None, for each way to read a name


class ImageNames:
    """An image answers to its id, its file's name or stem, and the loaders' numeric `image_id`."""

    def __init__(self, ids_and_file_names: Iterable[tuple[str, str]]) -> None:
        self._tables: list[dict[str, int]] = [{} for _ in _SPELLINGS]
        for position, (image_id, file_name) in enumerate(ids_and_file_names):
            for table, spell in zip(self._tables, _SPELLINGS, strict=True):
                for name in spell(image_id, file_name.replace("\\", "/")):
                    table[name] = position if table.get(name, position) == position else AMBIGUOUS

    @property
    def keys(self) -> set[str]:
        """Those of every name that the images answer to."""
        return {_name_key(name) for table in self._tables for name in table}

    def readings(self, name: str) -> Readings:
        """As each kind of name, and last as the surest kind that fits."""
        last = posixpath.basename(name)
        tried = name, last, last.lstrip("0") if last.isdigit() else last
        surest = (table[spelling] for spelling in tried for table in self._tables if spelling in table)
        return [*(table.get(name) for table in self._tables), next(surest, None)]

    def find_all(self, names: Sequence[str]) -> list[int | None]:
        readings = list(map(self.readings, names))
        kind = kind_of_names(set().union(*map(_kinds_ruled_out, readings)))
        return [each[kind] for each in readings]


def find_images(known: Sequence[Sample], paths: Sequence[str], names: Sequence[str]) -> list[int]:
    """The position of the image that each name, which is found at that path, stands for."""
    images = []
    found = ImageNames((image.id, image.file_name) for image in known).find_all(names)
    for path, name, image in zip(paths, names, found, strict=True):
        if image is None or image == AMBIGUOUS:
            raise InputError(f"{path} {_unknown_image(name, image)}")
        images.append(image)
    return images


def _name_key(name: str) -> str:
    """The same for all the spellings that are tried for a name, so that a join can bring it to its image."""
    return ascii(posixpath.basename(name).lstrip("0"))


def _kinds_ruled_out(readings: Readings) -> set[int]:
    """A name that fits no image rules out none, so that it is the one that is reported."""
    if readings[-1] is None:
        return set()
    return {kind for kind, found in enumerate(readings) if found is None or (kind and found == AMBIGUOUS)}


def kind_of_names(ruled_out: Collection[int]) -> int:
    """The first kind that all outputs' names are of, since the stem `2` may well belong to the image of id 1."""
    return next((kind for kind in range(len(_SPELLINGS)) if kind not in ruled_out), len(_SPELLINGS))


def _unknown_image(name: str, position: int | None) -> str:
    """To follow the path of the output."""
    if position == AMBIGUOUS:
        return f"is for {name!r}, which fits several images. Name outputs by image id."
    return (
        f"is for image {name!r}, which the truth does not have. "
        "Check --truth and --split, and name outputs by image id or file stem."
    )


class InputSizes(NamedTuple):
    """What an output's input size may be, until it is known which kind of name all the outputs have."""

    name: str
    by_kind: list[Size | str]  # or why there is none
    ruled_out: set[int]

    @classmethod
    def of(cls, name: str, readings: Readings, sizes: Sequence[Size | None]) -> "InputSizes":
        unsized = f"is for image {name!r}, whose size is unknown or which was dropped. State its size, or remove it."
        found = [_unknown_image(name, at) if at is None or at == AMBIGUOUS else sizes[at] or unsized for at in readings]
        return cls(name, found, _kinds_ruled_out(readings))
