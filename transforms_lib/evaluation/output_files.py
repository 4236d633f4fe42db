"""Files of saved outputs, in groups for the workers. Only a process that opens them loads torch."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.evaluation.image_names import name_key
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.images.geometry import Size
from transforms_lib.prediction.postprocess import DecodedBatch
from transforms_lib.prediction.protocols import Scenes
from transforms_lib.settings.prediction import SUFFIXES

_GROUP_BYTES = 128 << 20
_NO_FIT = (
    "does not say how its image was fitted to the network, and a guess would give a wrong score. "
    "Give --resize and --size, or a --dataset that was converted with them."
)


class OutputFile(NamedTuple):
    file: storage.File
    name: str  # its path below the folder, less the extension
    sizes: Mapping[str, Size | str] | None = None  # where input sizes differ: by image name, or why there is none


def group_outputs(
    files: Iterable[storage.File], outputs: str, batch_size: int, suffixes: tuple[str, ...] = SUFFIXES
) -> Iterator[list[OutputFile]]:
    """Units of work: a batch of the tensor files at or below `outputs`, or fewer where they are large."""
    group: list[OutputFile] = []
    size = 0
    for file in sorted(files, key=lambda file: file.path):
        folder = posixpath.dirname(outputs) if file.path == outputs else outputs
        name, suffix = posixpath.splitext(file.path.removeprefix(folder).lstrip("/"))
        if suffix.lower() in suffixes and "/." not in f"/{name}":  # macOS leaves a hidden file beside each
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
    settings = scenes.completed(plan.settings, plan.room)
    fixed = (1, 1) if settings.has_fractions and settings.task != "segm" else plan.fit.fixed_size if plan.fit else None
    decoding = torch_decoding()
    saved = ((image, file) for file in group for image in decoding.read_outputs(file.file, file.name))
    sized = (
        (image, image.geometry.canvas if image.geometry else _size(image.path, image.name, file, fixed))
        for image, file in saved
    )
    return decoding.decode_all(sized, settings, channels, one_thread, plan.room)


def _size(path: str, name: str, file: OutputFile, fixed: Size | None) -> Size:
    size = fixed or (file.sizes or {}).get(name, _NO_FIT)
    if isinstance(size, str):
        raise InputError(f"{path} {size}")
    return size


def read_names(group: Sequence[OutputFile]) -> list[tuple[str, tuple[str, str]]]:
    """For each image that the files hold: the key of its name, then the group's key and the name."""
    names = (name for file in group for name in torch_decoding().read_names(file.file, file.name))
    return [(name_key(name), (group_key(group), name)) for name in names]


def torch_decoding() -> ModuleType:
    try:
        from transforms_lib.prediction import decoding
    except ImportError as error:
        raise InputError(f"Decoding outputs needs shardwright's `torch` extra ({error}). Install it.") from None
    return decoding
