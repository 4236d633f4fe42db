"""What a head gives besides boxes: masks, keypoints or angles. They are made only for the rows that NMS keeps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from transforms_lib.detection.heads import shapes_of
from transforms_lib.images.geometry import Size
from transforms_lib.images.patches import Patch
from transforms_lib.settings.registry import HeadSpec

_PLANES_AT_ONCE = 64
_FINISHED = 6  # the fields of a detection that names its class


class Labels(NamedTuple):
    columns: Tensor | None = None  # N × M × E: a mask's coefficients, keypoints or an angle
    planes: Tensor | None = None  # N × P × h × w: the prototypes for those coefficients, or else a mask for each row
    are_logits: bool = True

    def masks(self, image: int, rows: Tensor, boxes: np.ndarray, canvas: Size) -> Iterator[Patch]:
        assert self.planes is not None
        planes, listed = self.planes[image], iter(boxes.tolist())
        for some in rows.split(_PLANES_AT_ONCE):
            if self.columns is None:
                own = planes[some].float()
            else:
                own = (self.columns[image, some].float() @ planes.flatten(1).float()).unflatten(1, planes.shape[1:])
            if not own.sum().isfinite():
                raise ValueError("its masks have NaN or an infinity")
            for plane, box in zip(own.numpy(force=True), listed, strict=False):
                if self.are_logits:
                    yield Patch.of_plane(plane, box, canvas)
                else:
                    yield _whole(plane) if plane.shape[::-1] == canvas else _pasted(plane, box, canvas)

    def keypoints(self, images: Tensor, rows: Tensor) -> np.ndarray:
        """n × k × 3. Only a score lies within 0 to 1 throughout, so the values tell whether a point has one."""
        assert self.columns is not None
        thirds = self.columns[..., 2::3]
        has_scores = self.columns.shape[2] % 3 == 0 and bool(((thirds - 0.5).abs() <= 0.51).all())
        if not has_scores and self.columns.shape[2] % 2:
            raise ValueError("expected x, y and perhaps a score from 0 to 1 for each keypoint")
        points = self.columns[images, rows].unflatten(1, (-1, 2 + has_scores)).double()
        if not points.isfinite().all():
            raise ValueError("its keypoints have NaN or an infinity")
        return torch.nn.functional.pad(points, (0, 3 - points.shape[2]), value=1).numpy(force=True)


def split_outputs(
    outputs: Sequence[Tensor], spec: HeadSpec, classes: int | None, task: str
) -> tuple[list[Tensor], Labels]:
    """The tensors that the head reads, and the rest. `task` is that of the model, whatever is wanted of it."""
    tables, planes = ([each for each in outputs if each.ndim == axes] for axes in (3, 4))
    if spec.before_classes is None or not tables:
        if task == "bbox" or (task == "segm" and spec.units == "fractions" and planes):
            return list(outputs), Labels(planes=planes[0] if planes else None)
        raise ValueError(f"this head gives only boxes, and not what --iou-type {task} needs")
    is_finished, axis = spec.before_classes == _FINISHED, 1 if spec.axis_of_rows == 2 else 2
    table, prototypes = tables[0].movedim(axis, 2), planes[0].shape[1] if planes else 0
    spare = table.shape[2] - spec.before_classes - (0 if is_finished else classes or 1)
    if planes and is_finished and not spare and prototypes == table.shape[1]:
        return [tables[0]], Labels(planes=planes[0], are_logits=False)
    count = {"bbox": prototypes * (spare == prototypes), "segm": prototypes, "keypoints": spare, "obb": 1}[task]
    if task == "bbox" and not count:
        return list(outputs), Labels()
    if not 0 < count <= table.shape[2] - spec.before_classes or (task == "keypoints" and count % 2 and count % 3):
        raise ValueError(f"expected boxes with what --iou-type {task} needs, but got {shapes_of(outputs)}")
    table, columns = table[..., :-count], table[..., -count:]
    if task == "obb" and is_finished:  # which then has a centre and a size
        table = torch.cat(
            [table[..., :2] - table[..., 2:4] / 2, table[..., :2] + table[..., 2:4] / 2, table[..., 4:]], 2
        )
    return [table.movedim(2, axis)], Labels(columns, planes[0] if planes else None)


def _whole(plane: np.ndarray) -> Patch:
    left, top, width, height = cv2.boundingRect((inside := plane > 0.5).view(np.uint8))
    return Patch(left, top, inside[top : top + height, left : left + width].T)


def _pasted(plane: np.ndarray, box: list[float], canvas: Size) -> Patch:
    """Mask R-CNN's mask of a box. torchvision gives it a border of one cell, and then takes whole pixels."""
    corners, sides = np.reshape(box, (2, 2)), np.array(plane.shape[::-1])
    half = (corners[1] - corners[0]) / 2 * (sides + 2) / sides
    low, high = (corners.mean(0) + np.array([-half, half])).clip(-max(canvas), 2 * max(canvas)).astype(int)
    scaled = cv2.resize(np.pad(plane, 1), tuple((high - low + 1).clip(1).tolist()), interpolation=cv2.INTER_LINEAR)
    return Patch(int(low[0]), int(low[1]), scaled.T > 0.5)
