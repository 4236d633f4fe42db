"""Models that give each pixel a class, as DeepLab and SegFormer do."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from transforms_lib.detection.heads import Head, shapes_of
from transforms_lib.detection.shapes import Shapes
from transforms_lib.images.geometry import Geometry
from transforms_lib.images.resizing import VOID, WIDE_VOID, void_for
from transforms_lib.settings.prediction import PredictionSettings

_VALUES_AT_ONCE = 1 << 20  # which stay in a processor's cache


@dataclasses.dataclass(frozen=True)
class SemanticModel(Head):
    """N × C × h × w logits over the input, where one channel is for the second of two classes; or N × h × w classes."""

    num_classes: int  # 0 where the outputs do not say

    @classmethod
    def chooser(cls, settings: PredictionSettings, classes: int | None) -> Callable[[Sequence[Tensor]], Self]:
        return lambda outputs: cls(max(2, outputs[0].shape[1]) if outputs[0].ndim == 4 else 0)

    def class_mask(self, values: Tensor, geometry: Geometry) -> np.ndarray:
        """The channel of each pixel of the source, from one image's output. What the model did not see is void."""
        if values.ndim not in (2, 3) or not values.numel() or (values.ndim == 2 and not _are_classes(values)):
            raise ValueError(
                f"expected C × h × w logits or h × w classes for an image, but got {shapes_of([values[None]])}"
            )
        if not values.float().abs().amax().isfinite():
            raise ValueError("it has NaN or an infinity")
        xs, ys = (
            ((np.arange(int(side)) + 0.5) * scale + offset) / canvas
            for side, scale, offset, canvas in zip(
                geometry.source, geometry.scale, geometry.offset, geometry.canvas, strict=True
            )
        )
        is_wide = max(self.num_classes - 1, int(values.max()) if values.ndim == 2 else 0) >= VOID
        mask = (_nearest if values.ndim == 2 else _bilinear)(values, xs, ys).astype(np.uint16 if is_wide else np.uint8)
        mask[(ys < 0) | (ys > 1)] = mask[:, (xs < 0) | (xs > 1)] = void_for(is_wide)
        return mask

    @classmethod
    def recognises(cls, shapes: Shapes) -> bool:
        shape = shapes.outputs[0] if shapes.outputs and not shapes.tables else ()
        return len(shape) == 3 and shape[0] is not None and max(2, shape[0]) == shapes.classes


def _are_classes(values: Tensor) -> bool:
    return bool(((values >= 0) & (values <= WIDE_VOID) & (values == values.long())).all())


def _nearest(classes: Tensor, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    rows, columns = (
        (at * side).astype(int).clip(0, side - 1) for at, side in zip((ys, xs), classes.shape, strict=True)
    )
    return classes.long().numpy(force=True).astype(np.uint16)[rows][:, columns]


def _bilinear(logits: Tensor, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """A few rows at a time, since all channels at the source's size could take gigabytes."""
    logits = logits.float()
    if len(logits) == 1:
        logits = torch.cat([torch.full_like(logits, 0.5 if 0 <= logits.min() <= logits.max() <= 1 else 0), logits])
    logits = logits.permute(1, 2, 0).contiguous()
    (above, below, down), (left, right, across) = _taps(ys, logits, 0), _taps(xs, logits, 1)
    mask = torch.empty((len(ys), len(xs)), dtype=torch.int32, device=logits.device)
    step = max(1, _VALUES_AT_ONCE * (1 if logits.device.type == "cpu" else 64) // (len(xs) * logits.shape[2]))
    for rows in (slice(start, start + step) for start in range(0, len(ys), step)):
        lines = torch.lerp(logits[above[rows]], logits[below[rows]], down[rows, None, None])
        mask[rows] = (
            torch.lerp(lines.index_select(1, left), lines.index_select(1, right), across[:, None]).max(2).indices
        )
    return mask.numpy(force=True)


def _taps(fractions: np.ndarray, logits: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """The two cells between which each place lies, and the weight of the second."""
    last = logits.shape[axis] - 1
    places = torch.from_numpy((fractions * (last + 1) - 0.5).clip(0, last).astype(np.float32)).to(logits.device)
    return places.long(), (places.long() + 1).clamp(max=last), places.frac()
