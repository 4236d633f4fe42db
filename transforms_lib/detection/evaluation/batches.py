"""What goes into the decoding step and what comes out of it, for the steps that have no torch."""

import dataclasses
import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from transforms_lib import storage
from transforms_lib.detection.evaluation.image_names import AMBIGUOUS, ImageNames
from transforms_lib.detection.evaluation.settings import SUFFIXES
from transforms_lib.errors import InputError
from transforms_lib.images.geometry import Size

_GROUP_BYTES = 128 << 20


class OutputFile(NamedTuple):
    file: storage.File
    name: str  # its path below the folder, less the extension


class DecodedBatch(NamedTuple):
    paths: Sequence[str]  # this and the next three have an entry for each image
    names: Sequence[str]
    geometries: Sequence[np.ndarray | None]
    counts: np.ndarray
    rows: np.ndarray  # for each detection: x1, y1, x2, y2 in network pixels, score, channel


@dataclasses.dataclass(frozen=True)
class DecodingPlan:
    """What decoding needs of the truth. It grows with the images only if their input sizes differ."""

    num_classes: int
    sizes: Sequence[Size | None]  # of the network's input: none, one for all images, or one for each of `names`
    names: ImageNames | None = None

    def input_size(self, path: str, name: str) -> Size:
        if not self.sizes:
            raise InputError(
                f"{path} does not say how its image was fitted to the network, and a guess would give a wrong "
                "score. Give --resize and --size, or a --dataset that was converted with them."
            )
        position = self.names.find(name) if self.names else 0
        if position is None or position == AMBIGUOUS:
            raise unknown_image(path, name, position)
        if size := self.sizes[position]:
            return size
        raise InputError(f"{path} is for image {name!r}, whose size is unknown or which was dropped. Remove it.")


def unknown_image(path: str, name: str, position: int | None) -> InputError:
    if position == AMBIGUOUS:
        return InputError(f"{path} is for {name!r}, which fits several images. Name outputs by image id.")
    return InputError(
        f"{path} is for image {name!r}, which the truth does not have. "
        "Check --truth and --split, and name outputs by image id or file stem."
    )


def list_outputs(outputs: str) -> list[OutputFile]:
    """The tensor files at or below `outputs`. Hidden ones, such as macOS leaves beside each file, are not."""
    single = storage.stat(outputs)
    folder = posixpath.dirname(outputs) if single else outputs
    found = []
    for file in [single] if single else storage.walk(outputs):
        name, suffix = posixpath.splitext(file.path.removeprefix(folder).lstrip("/"))
        if suffix.lower() in SUFFIXES and "/." not in f"/{name}":
            found.append(OutputFile(file, name))
    if not found:
        raise InputError(
            f"{outputs} has no {', '.join(SUFFIXES)} file. Give a folder of saved outputs, or a COCO results file."
        )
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
