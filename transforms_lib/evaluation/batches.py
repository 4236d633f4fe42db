"""What goes into the decoding step and what comes out of it, for the steps that have no torch."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from transforms_lib import storage
from transforms_lib.evaluation.image_names import AMBIGUOUS
from transforms_lib.evaluation.settings import SUFFIXES
from transforms_lib.images.geometry import Size

_GROUP_BYTES = 128 << 20


class OutputFile(NamedTuple):
    file: storage.File
    name: str  # its path below the folder, less the extension
    sizes: Mapping[str, Size | str] | None = None  # where input sizes differ: by image name, or why there is none


class DecodedBatch(NamedTuple):
    paths: Sequence[str]  # this and the next three have an entry for each image
    names: Sequence[str]
    geometries: Sequence[np.ndarray | None]
    counts: np.ndarray
    rows: np.ndarray  # for each detection: x1, y1, x2, y2 in network pixels, score, channel


def unknown_image(name: str, position: int | None) -> str:
    """To follow the path of the output."""
    if position == AMBIGUOUS:
        return f"is for {name!r}, which fits several images. Name outputs by image id."
    return (
        f"is for image {name!r}, which the truth does not have. "
        "Check --truth and --split, and name outputs by image id or file stem."
    )


def output_files(outputs: str, files: Iterable[storage.File]) -> list[OutputFile]:
    """The tensor files among those at or below `outputs`. Hidden ones, such as macOS leaves beside each, are not."""
    found = []
    for file in sorted(files, key=lambda file: file.path):
        folder = posixpath.dirname(outputs) if file.path == outputs else outputs
        name, suffix = posixpath.splitext(file.path.removeprefix(folder).lstrip("/"))
        if suffix.lower() in SUFFIXES and "/." not in f"/{name}":
            found.append(OutputFile(file, name))
    return found


def group_files(files: Sequence[OutputFile], batch_size: int) -> Iterator[list[OutputFile]]:
    """Units of work: a batch of files that hold an image each, or fewer files where they are large."""
    group: list[OutputFile] = []
    size = 0
    for file in files:
        group.append(file)
        size += file.file.size
        if len(group) == batch_size or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
