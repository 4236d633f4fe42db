"""A model's tensors in, detections in network pixels out. The one step of an evaluation that needs torch."""

import itertools
from collections.abc import Iterable, Iterator

import torch

from transforms_lib.detection.nms import UnusableValues, detect
from transforms_lib.detection.predictions import Size
from transforms_lib.detection.saved_outputs import SavedImage, read_outputs
from transforms_lib.detection.saved_outputs import read_names as read_names
from transforms_lib.errors import InputError, ShardwrightError
from transforms_lib.evaluation.heads import Heads
from transforms_lib.evaluation.misreadings import Misread, refuse_misreading
from transforms_lib.evaluation.output_files import DecodedBatch, OutputFile
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.settings.prediction import QUERY_HEADS, EvaluationSettings

_BATCH_BYTES = 512 << 20
_AS_FRACTIONS = 1, 1  # the input size that leaves them so, for `RawDetections` to scale
_NO_FIT = (
    "does not say how its image was fitted to the network, and a guess would give a wrong score. "
    "Give --resize and --size, or a --dataset that was converted with them."
)
_AXIS_OF_ROWS = {"yolov8": 2, "decoded": 1}  # of the heads that are decoded without regard to the input's size

Sized = tuple[SavedImage, Size]  # and the size of its input


def decode_files(
    files: Iterable[OutputFile], plan: EvaluationPlan, channels: int, one_thread: bool
) -> list[DecodedBatch]:
    if one_thread:  # as other processes have the other cores
        torch.set_num_threads(1)
    decoder = Decoder(plan.settings, channels, choose_device(plan.settings.device))
    size = _AS_FRACTIONS if plan.settings.head in QUERY_HEADS else plan.fit.fixed_size if plan.fit else None
    images = ((image, _input_size(image, file, size)) for file in files for image in read_outputs(file.file, file.name))
    return list(itertools.starmap(decoder.decode, decoder.batches(images)))


def _input_size(image: SavedImage, file: OutputFile, fixed: Size | None) -> Size:
    if image.geometry is not None:
        return image.geometry.canvas
    size = fixed or (file.sizes or {}).get(image.name, _NO_FIT)
    if isinstance(size, str):
        raise InputError(f"{image.path} {size}")
    return size


class Decoder:
    """`channels` is the number of classes that the model should have, if that is known."""

    def __init__(self, settings: EvaluationSettings, channels: int | None, device: torch.device) -> None:
        self._settings, self._device, self._heads = settings, device, Heads(settings, channels)

    def batches(self, images: Iterable[Sized]) -> Iterator[tuple[list[SavedImage], Size]]:
        """Runs of images whose tensors can be stacked."""
        for (size, _), sized in itertools.groupby(images, _kind):
            run = (image for image, _ in sized)
            for first in run:
                room = _BATCH_BYTES // max(1, sum(tensor.nbytes for tensor in first.tensors))
                more = max(0, min(self._settings.batch_size or room, room) - 1)
                yield [first, *itertools.islice(run, more)], size

    def decode(self, images: list[SavedImage], size: Size) -> DecodedBatch:
        head, (paths, names, tensors, geometries) = self._settings.head, zip(*images, strict=True)
        try:
            outputs = [torch.stack(each).to(self._device, non_blocking=True) for each in zip(*tensors, strict=True)]
            model, channels = self._heads.model_for(outputs)
            kept = detect(model, outputs, _AS_FRACTIONS if head in QUERY_HEADS else size, **self._settings.nms_rules)
            refuse_misreading(head, outputs)
        except torch.OutOfMemoryError:
            raise out_of_memory(self._device) from None
        except UnusableValues as error:
            raise InputError(
                f"{paths[error.image]}: the outputs for {names[error.image]!r} have NaN, an infinite "
                "box or a probability outside 0 to 1. Check --head, and whether the model overflowed."
            ) from None
        except Misread as error:
            raise InputError(f"{paths[0]}: the outputs {error}.") from None
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"{paths[0]} does not fit: {error}. Check --cfg or --head, --size and --stride; if the model's "
                "classes are not the truth's, list them with --names."
            ) from None
        rows = torch.cat([kept.boxes, kept.scores[..., None], kept.classes[..., None]], dim=2).numpy(force=True)
        found = rows[..., 4] > 0
        grid_rows = outputs[0].shape[_AXIS_OF_ROWS[head]] if head in _AXIS_OF_ROWS else 0
        return DecodedBatch(
            paths,
            names,
            geometries,
            found.sum(1),
            rows[found],
            str(self._device),
            channels,
            grid_rows,
            self._settings.max_det,
        )


def out_of_memory(device: torch.device) -> ShardwrightError:
    return ShardwrightError(f"{device} ran out of memory. Lower --batch-size or --workers.")


def _kind(sized: Sized) -> tuple[Size, list[tuple[torch.Size, torch.dtype]]]:
    image, size = sized
    return size, [(tensor.shape, tensor.dtype) for tensor in image.tensors]


def choose_device(name: str | None) -> torch.device:
    device = torch.device(name or "cuda")
    problem = _why_unusable(device) if device.type == "cuda" else None
    if problem and name:
        raise InputError(
            f"--device {name} was asked for, as it is by default on Dataflow, but where the work runs {problem}. "
            "Give it a GPU with a driver that suits its torch, or give --device cpu."
        )
    return torch.device("cpu") if problem else device


def _why_unusable(device: torch.device) -> str | None:
    """Only using a GPU tells: torch counts one whose driver is too old, or for which it has no kernels."""
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        return f"torch sees {count or 'no'} CUDA devices"
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        return f"torch {torch.__version__} can't use the GPU ({str(error).strip().splitlines()[0]})"
    return None
