"""From a model's tensors to detections in the pixels of its input, on the device."""

import itertools
from collections.abc import Iterable, Iterator

import torch

from transforms_lib.detection.detections import Detections
from transforms_lib.detection.heads import MisreadError
from transforms_lib.detection.nms import UnusableValues, detect
from transforms_lib.detection.saved_outputs import SavedImage
from transforms_lib.detection.saved_outputs import read_names as read_names
from transforms_lib.detection.saved_outputs import read_outputs as read_outputs
from transforms_lib.errors import InputError, ShardwrightError
from transforms_lib.images.geometry import Size
from transforms_lib.prediction.postprocess import DecodedBatch
from transforms_lib.settings.prediction import PredictionSettings
from transforms_lib.settings.registry import head_class

_BATCH_BYTES = 512 << 20
_AS_FRACTIONS = 1, 1  # the input size that leaves them so, for `RawDetections` to scale

Sized = tuple[SavedImage, Size]  # and the size of its input


def decode_all(
    images: Iterable[Sized], settings: PredictionSettings, channels: int, one_thread: bool
) -> list[DecodedBatch]:
    if one_thread:  # as other processes have the other cores
        torch.set_num_threads(1)
    decoder = Decoder(settings, channels, choose_device(settings.device))
    return list(itertools.starmap(decoder.decode, decoder.batches(images)))


class Decoder:
    """`channels` is the number of classes that the model should have, if that is known."""

    def __init__(self, settings: PredictionSettings, channels: int | None, device: torch.device) -> None:
        self._settings, self._device = settings, device
        classes = channels if settings.numbering in (None, "index") else None
        self._head_for = head_class(settings.head).chooser(settings, classes)

    def batches(self, images: Iterable[Sized]) -> Iterator[tuple[list[SavedImage], Size]]:
        """Runs of images whose tensors can be stacked."""
        for (size, _), sized in itertools.groupby(images, _kind):
            run = (image for image, _ in sized)
            for first in run:
                room = _BATCH_BYTES // max(1, sum(tensor.nbytes for tensor in first.tensors))
                more = max(0, min(self._settings.batch_size or room, room) - 1)
                yield [first, *itertools.islice(run, more)], size

    def decode(self, images: list[SavedImage], size: Size) -> DecodedBatch:
        paths, names, tensors, geometries = zip(*images, strict=True)
        try:
            outputs = [torch.stack(each).to(self._device, non_blocking=True) for each in zip(*tensors, strict=True)]
            head = self._head_for(outputs)
            kept = detect(
                head, outputs, _AS_FRACTIONS if self._settings.has_fractions else size, **self._settings.nms_rules
            )
            head.refuse_misreading(outputs)
        except torch.OutOfMemoryError:
            raise out_of_memory(self._device) from None
        except UnusableValues as error:
            raise InputError(
                f"{paths[error.image]}: the outputs for {names[error.image]!r} have NaN, an infinite "
                "box or a probability outside 0 to 1. Check --head, and whether the model overflowed."
            ) from None
        except MisreadError as error:
            raise InputError(f"{paths[0]}: the outputs {error}.") from None
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"{paths[0]} does not fit: {error}. Check --cfg or --head, --size and --stride; if the model's "
                "classes are not the truth's, list them with --names."
            ) from None
        rows = torch.cat([kept.boxes, kept.scores[..., None], kept.classes[..., None]], dim=2).numpy(force=True)
        is_real, axis = rows[..., 4] > 0, self._settings.head_spec.axis_of_rows
        rows = rows[is_real].astype(float)
        found = Detections(is_real.nonzero()[0], rows[:, 5].astype(int), rows[:, :4], rows[:, 4])
        about = str(self._device), head.num_classes, outputs[0].shape[axis] if axis else 0, self._settings.max_det
        return DecodedBatch(paths, names, geometries, found, *about)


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
