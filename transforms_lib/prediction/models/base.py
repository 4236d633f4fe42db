"""What all kinds of MODEL have in common: a `Model` is light, and once loaded it is a `Network`."""

import abc
import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from transforms_lib import storage
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.images.batch_decoder import decode_batch, normalize_on_device
from transforms_lib.images.deferred import Deferred
from transforms_lib.images.normalization import Normalization
from transforms_lib.prediction.devices import SideStream
from transforms_lib.prediction.models.description import Description, Input
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.prediction import PredictionSettings

Pixels = np.ndarray | Tensor  # H × W × 3, or 3 × H × W from `Network.decode`


class Network(abc.ABC):
    """A loaded model. Several threads call it, and it takes one call at a time unless it is `concurrent`."""

    concurrent = False
    most: int | None = None  # images for one call
    can_move = True  # whether another copy can be loaded on any device

    def __init__(self, settings: PredictionSettings, device: torch.device, input: Input) -> None:
        self.device, self._input = device, input
        self._settings, self._normalization = settings, _normalization(settings)
        self._lock, self._side = threading.Lock(), SideStream(device)

    def decode(self, images: Sequence[Deferred]) -> list[Tensor | UnusableImageError]:
        with self._side.entered():
            return decode_batch(images, self.device)

    def __call__(self, images: Sequence[Pixels]) -> list[list[Tensor]]:
        """From RGB images of one size to the output tensors of each. A batch too large for the memory is halved."""
        fixed, outputs = self._input.shape[0], list[list[Tensor]]()
        while len(outputs) < len(images):
            some = images[len(outputs) : len(outputs) + (fixed or self.most or len(images))]
            try:
                outputs += self._outputs([*some, *[some[-1]] * ((fixed or 0) - len(some))])[: len(some)]
            except torch.OutOfMemoryError:
                if fixed or len(some) == 1:
                    raise
                self.most = min(self.most or len(some), len(some) // 2)
        return outputs

    def _outputs(self, images: Sequence[Pixels]) -> list[list[Tensor]]:
        batch, half = self.prepare(images), self._settings.half
        with (
            contextlib.nullcontext() if self.concurrent else self._lock,
            torch.no_grad(),
            torch.autocast(self.device.type, torch.float16) if half else contextlib.nullcontext(),
        ):
            each = _for_each_image(self.run(batch), len(images), self._settings.task)
        return [[tensor.float() for tensor in own] for own in each] if half else each

    def prepare(self, images: Sequence[Any]) -> Any:
        with self._side.entered():
            if isinstance(images[0], Tensor):
                pixels = torch.stack(list(images)).to(self.input_device)
            else:
                pixels = torch.from_numpy(np.stack(images)).to(self.input_device).permute(0, 3, 1, 2)
        pixels, wanted = self._side.hand_over(pixels), self._normalization
        if self._input.dtype == "uint8":
            pixels = pixels.flip(1) if wanted.bgr else pixels
        else:
            pixels = normalize_on_device(pixels, wanted)
        pixels = pixels.permute(0, 2, 3, 1) if self._input.channels_last else pixels
        return pixels.to(getattr(torch, self._input.dtype)).contiguous()

    @property
    def input_device(self) -> torch.device:
        return self.device

    @abc.abstractmethod
    def run(self, batch: Any) -> object: ...


def _normalization(settings: PredictionSettings) -> Normalization:
    stated = Settings(normalize=settings.normalize, mean=settings.mean, std=settings.std, bgr=bool(settings.bgr))
    wanted, scale = Normalization.of(stated), settings.input_scale or 1
    return Normalization(tuple(value * scale for value in wanted.mean), wanted.std, wanted.bgr, wanted.divisor / scale)


def _for_each_image(outputs: object, images: int, task: str) -> list[list[Tensor]]:
    """From a tensor, or a sequence or mapping of them, or torchvision's list of a dictionary for each image."""
    if isinstance(outputs, list | tuple) and outputs and isinstance(outputs[0], Mapping) and "boxes" in outputs[0]:
        each = [_finished(found, task) for found in outputs]
        lengths = [len(each)]
    else:
        if isinstance(outputs, Mapping):
            named = {"logits", "pred_boxes"} <= outputs.keys()
            outputs = [outputs["logits"], outputs["pred_boxes"]] if named else list(outputs.values())
        items = outputs if isinstance(outputs, list | tuple) else [outputs]
        tensors = [_as_tensor(item) for item in items if getattr(item, "ndim", 0) >= 2 - (task == "classifier")]
        each, lengths = list(map(list, zip(*tensors, strict=False))), [len(tensor) for tensor in tensors]
    if set(lengths) != {images}:
        raise ValueError(f"expected tensors whose first axis is for the {images} images, but got {lengths or 'none'}")
    return each


def _finished(found: Mapping[str, object], task: str) -> list[Tensor]:
    """As the head `end2end` reads them."""
    boxes, *rest = (_as_tensor(found[key]) for key in ("boxes", "scores", "labels"))
    if task == "keypoints":
        rest.append(torch.nn.functional.pad(_as_tensor(found["keypoints"])[..., :2], (0, 1), value=1).flatten(1))
    masks = [torch.as_tensor(found["masks"]).flatten(0, -3)] if task == "segm" else []
    return [torch.column_stack([boxes.reshape(-1, 4), *rest]), *masks]


def _as_tensor(values: object) -> Tensor:
    tensor = torch.as_tensor(values)
    return tensor if tensor.is_floating_point() else tensor.float()


def type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


class Model(abc.ABC):
    """Not loaded yet, and so light enough to send to a worker."""

    path: str | None = None  # that the workers must reach
    can_halve = True  # whether --half can change its precision

    def __init__(self, name: str, extra: str) -> None:
        self.name, self.extra = name, extra

    @abc.abstractmethod
    def describe(self) -> Description: ...

    @abc.abstractmethod
    def load(self, settings: PredictionSettings, device: torch.device, threads: int) -> Network:
        """`threads` is the number of cores that one call should use, where calls may run side by side."""

    def describe_encoder(self) -> Description:
        """For a model that is to give a vector for each image."""
        return self.describe()

    def load_encoder(self, settings: PredictionSettings, device: torch.device, threads: int) -> Network:
        return self.load(settings, device, threads)


class FileModel(Model):
    def __init__(self, name: str, extra: str) -> None:
        super().__init__(storage.absolute(name), extra)
        self.path = self.name

    @contextlib.contextmanager
    def loading(self, kind: str) -> Iterator[None]:
        if not storage.stat(self.name):
            raise InputError(f"{self.name} does not exist. Check the path.")
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each library has errors of its own
            raise InputError(f"{self.name} can't be loaded as {kind} ({first_line(error)}). Export it again.") from None


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
