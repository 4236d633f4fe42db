"""A callable, or `module:name` of one."""

import contextlib
import copy
import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from transforms_lib.errors import InputError
from transforms_lib.prediction.models.base import Model, Network, first_line, type_name
from transforms_lib.prediction.models.description import Description, Input
from transforms_lib.settings.prediction import PredictionSettings


class FunctionModel(Model):
    def __init__(self, given: str | Callable[[Tensor], object], extra: str) -> None:
        super().__init__(given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__), extra)
        self._given = given

    def describe(self) -> Description:
        """Only torchvision's R-CNNs say anything. The function need not be at hand where a job is launched."""
        with contextlib.suppress(InputError):
            function: Any = self._import() if isinstance(self._given, str) else self._given
            if _is_rcnn(function):
                heads = function.roi_heads
                task = "segm" if heads.has_mask() else "keypoints" if heads.has_keypoint() else None
                return Description(head="end2end", task=task)
        return Description()

    def load(self, settings: PredictionSettings, device: torch.device, threads: int) -> Network:
        function, input = self._import() if isinstance(self._given, str) else self._given, Input()
        if isinstance(function, torch.nn.Module):
            weights = next((item for item in function.parameters() if item.is_floating_point()), None)
            is_elsewhere = weights is not None and weights.device != device
            is_one_of_several = "," in (settings.device or "")  # which must not share a module's caches
            if is_elsewhere or is_one_of_several or any(part.training for part in function.modules()):
                function = copy.deepcopy(function).to(device).eval()  # the user's own may be in mid-training
            input = input if weights is None else Input(dtype=type_name(weights))
        return _Function(function, settings, device, input)

    def _import(self) -> Callable[[Tensor], object]:
        if os.getcwd() not in sys.path:  # as `python -m` would have it
            sys.path.append(os.getcwd())
        try:
            function = pkgutil.resolve_name(self.name)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"{self.name} can't be imported ({first_line(error)}). Name a module that is installed, or is in the "
                "current folder, and a function in it."
            ) from None
        if not callable(function) or isinstance(function, type):
            raise InputError(f"{self.name} is not a function or a model. Name one that takes a batch of images.")
        return function


class _Function(Network):
    def __init__(
        self, function: Callable[[Tensor], object], settings: PredictionSettings, device: torch.device, input: Input
    ) -> None:
        super().__init__(settings, device, input)
        self._function = function
        self.can_move = isinstance(function, torch.nn.Module)  # a plain function's weights stay where they are

    def run(self, batch: Tensor) -> object:
        function: Any = self._function
        is_stock = _is_rcnn(function) and type(function).forward.__module__.startswith("torchvision.")
        return _with_small_masks(function, batch) if is_stock and self._settings.task == "segm" else function(batch)


def _is_rcnn(function: object) -> bool:
    return any(kind.__name__ == "GeneralizedRCNN" for kind in type(function).__mro__)


def _with_small_masks(model: Any, batch: Tensor) -> list[dict[str, Tensor]]:
    """Its own steps but the last, which would draw each mask as floats at the size of the image."""
    images, _ = model.transform(batch)
    features = model.backbone(images.tensors)
    features = {"0": features} if isinstance(features, Tensor) else features
    found, _ = model.roi_heads(features, model.rpn(images, features)[0], images.image_sizes)
    masks = [each.pop("masks") for each in found]
    found = model.transform.postprocess(found, images.image_sizes, [batch.shape[2:]] * len(batch))
    return [each | {"masks": own} for each, own in zip(found, masks, strict=True)]
