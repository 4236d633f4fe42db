"""Files of saved outputs in, detections in network pixels out. The one step that needs torch."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import torch

from transforms_lib.detection.coding import Size
from transforms_lib.detection.darknet import read_darknet_cfg
from transforms_lib.detection.heads import YoloHead
from transforms_lib.detection.models import AnchorModel, DecodedModel, Model, Yolov8Model, YoloxModel
from transforms_lib.detection.saved_outputs import SavedImage, read_outputs
from transforms_lib.detection.saved_outputs import read_names as read_names
from transforms_lib.detection.suppression import UnusableValues, detect
from transforms_lib.errors import InputError, ShardwrightError
from transforms_lib.evaluation.outputs import DecodedBatch, OutputFile
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.settings import EvaluationSettings

_BATCH_BYTES = 512 << 20
_NO_FIT = (
    "does not say how its image was fitted to the network, and a guess would give a wrong score. "
    "Give --resize and --size, or a --dataset that was converted with them."
)
_ANCHOR_FREE: dict[str, Callable[[int], Model]] = {"yolox": YoloxModel, "yolov8": Yolov8Model, "decoded": DecodedModel}


class Decoder:
    def __init__(self, plan: EvaluationPlan, channels: int, one_thread: bool) -> None:
        if one_thread:  # as other processes have the other cores
            torch.set_num_threads(1)
        self._settings = plan.settings
        self._fixed_size = plan.fit.fixed_size if plan.fit else None
        self._device = _device(plan.settings.device)
        self._model = _model(plan.settings, channels)

    def decode(self, files: Iterable[OutputFile]) -> list[DecodedBatch]:
        images = (
            (image, self._input_size(image, file)) for file in files for image in read_outputs(file.file, file.name)
        )
        try:
            return [self._decode_batch(batch, size) for batch, size in self._batches(images)]
        except torch.OutOfMemoryError:
            raise ShardwrightError(f"{self._device} ran out of memory. Lower --batch-size or --workers.") from None

    def _input_size(self, image: SavedImage, file: OutputFile) -> Size:
        if image.geometry is not None:
            return image.geometry.canvas
        size = self._fixed_size or (file.sizes or {}).get(image.name, _NO_FIT)
        if isinstance(size, str):
            raise InputError(f"{image.path} {size}")
        return size

    def _batches(self, images: Iterable[tuple[SavedImage, Size]]) -> Iterator[tuple[list[SavedImage], Size]]:
        """Runs of images whose tensors can be stacked."""
        for (size, _), sized in itertools.groupby(images, _kind):
            run = (image for image, _ in sized)
            for first in run:
                room = _BATCH_BYTES // max(1, sum(tensor.nbytes for tensor in first.tensors))
                more = max(0, min(self._settings.batch_size, room) - 1)
                yield [first, *itertools.islice(run, more)], size

    def _decode_batch(self, images: list[SavedImage], size: Size) -> DecodedBatch:
        heads = zip(*(image.tensors for image in images), strict=True)
        outputs = [torch.stack(tensors).to(self._device, non_blocking=True) for tensors in heads]
        try:
            kept = detect(self._model, outputs, size, **self._settings.nms_rules)
        except UnusableValues as error:
            raise InputError(
                f"{images[error.image].path}: the outputs for {images[error.image].name!r} have NaN, an infinite "
                "box or a probability outside 0 to 1. Check --head, and whether the model overflowed."
            ) from None
        except ValueError as error:
            raise InputError(
                f"{images[0].path} does not fit: {error}. Check --cfg or --head, and --size; if the model's "
                "classes are not the truth's, list them with --names."
            ) from None
        rows = torch.cat([kept.boxes, kept.scores[..., None], kept.classes[..., None]], dim=2).numpy(force=True)
        found = rows[..., 4] > 0
        paths, names, _, geometries = zip(*images, strict=True)
        return DecodedBatch(paths, names, geometries, found.sum(1), rows[found], str(self._device))


def _kind(sized: tuple[SavedImage, Size]) -> tuple[Size, list[tuple[torch.Size, torch.dtype]]]:
    image, size = sized
    return size, [(tensor.shape, tensor.dtype) for tensor in image.tensors]


def _device(name: str | None) -> torch.device:
    device = torch.device(name or "cuda")
    problem = _why_unusable(device) if device.type == "cuda" else None
    if problem and name:
        raise InputError(
            f"--device {name} was asked for, as it is by default on Dataflow, but where the decoding runs {problem}. "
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


def _model(settings: EvaluationSettings, num_classes: int) -> Model:
    if settings.cfg:
        heads = read_darknet_cfg(settings.cfg).heads
        if heads[0].num_classes != num_classes:
            raise InputError(
                f"{settings.cfg} has {heads[0].num_classes} classes, but {settings.names or 'the truth'} has "
                f"{num_classes}. List the model's classes in channel order with --names."
            )
        return AnchorModel(heads)
    if not settings.anchors:
        return _ANCHOR_FREE[str(settings.head)](num_classes)
    count = len(settings.anchors) // 2
    masks = settings.anchor_masks or [range(count)[start : start + 3] for start in range(0, count, 3)]
    scale_x_y, new_coords = (2, True) if settings.head == "yolov5" else (1, False)
    try:
        return AnchorModel(
            [
                YoloHead(settings.anchors, mask, num_classes, scale_x_y=scale_x_y, new_coords=new_coords)
                for mask in masks
            ]
        )
    except ValueError as error:
        raise InputError(f"--anchor-masks does not fit --anchors: {error}. Correct one of them.") from None
