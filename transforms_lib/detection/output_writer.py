"""Save a model's outputs from one's own loop, in the form that `evaluate` reads."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from transforms_lib import storage
from transforms_lib.detection.detections import LABELS
from transforms_lib.errors import InputError

_FILE_BYTES = 64 << 20  # small files spread evenly over workers, and keep their memory low


class OutputWriter:
    """Files are named after their ids, so several processes can share a folder and a rerun replaces them."""

    def __init__(self, dir: storage.PathLike, iou_type: str | None = None) -> None:
        """With an `iou_type` of segm or keypoints, those of torchvision's dictionaries are saved beside the boxes."""
        self.dir, self._label = storage.absolute(dir), LABELS.get(str(iou_type))

    def add(self, ids: Iterable[object], heads: Any, targets: Sequence[Mapping[str, object]] | None = None) -> None:
        """Save one batch. `heads` is the model's output: a tensor, a sequence or dictionary of them, or as in
        torchvision a dictionary of `boxes`, `scores` and `labels` for each image, which is saved for `--head end2end`.

        With the `targets` of `detection_loader`, each image's geometry is saved too.
        """
        arrays = {"ids": np.array([str(item.item() if hasattr(item, "item") else item) for item in ids])}
        arrays |= {
            f"head{index}": as_array(head) for index, head in enumerate(_as_list(heads, arrays["ids"], self._label))
        }
        if targets is not None:
            arrays["geometry"] = np.array(list(map(geometry_of, targets)))
        images = len(arrays["ids"])
        for name, array in arrays.items():
            if array.shape[:1] != (images,):
                raise ValueError(f"expected {name} for {images} images, one for each id, but got {array.shape}")
        step = max(1, images * _FILE_BYTES // max(1, sum(array.nbytes for array in arrays.values())))
        for start in range(0, images, step):
            self._write({name: array[start : start + step] for name, array in arrays.items()})

    def _write(self, arrays: dict[str, Any]) -> None:
        digest = hashlib.sha256(json.dumps(arrays["ids"].tolist()).encode()).hexdigest()
        with storage.writing(storage.join(self.dir, f"batch-{digest[:20]}.npz")) as file:
            np.savez(file, **arrays)


def geometry_of(target: Mapping[str, object]) -> np.ndarray:
    geometry = as_array(target.get("geometry", np.nan))
    if not np.isfinite(geometry).all():
        raise InputError(
            f"Image {target.get('id')} has no geometry that leads back to its source, so it can't be scored. "
            "That is lost in a turn, a warp, a mosaic, or a function that moves the boxes and not `geometry`. "
            "To score, use transforms that only resize, pad, crop and flip."
        )
    return geometry


def detection_rows(prediction: Mapping[str, object], image_id: object) -> np.ndarray:
    """float64 N × 6: corners, score and label."""
    try:
        boxes, scores, labels = (as_array(prediction[key]).astype(float) for key in ("boxes", "scores", "labels"))
        rows = np.column_stack([boxes.reshape(len(scores), 4), scores, labels]).reshape(len(scores), 6)
    except (KeyError, IndexError, TypeError, ValueError):
        raise InputError(
            f"The prediction for image {image_id} can't be read. Give a dict of N × 4 boxes, N scores and N labels."
        ) from None
    if not np.isfinite(rows).all() or (rows[:, 2:4] < rows[:, :2]).any():
        raise InputError(
            f"The prediction for image {image_id} has NaN, an infinity or a box of negative size. "
            "Give boxes as x1, y1, x2, y2, and check whether the model overflowed."
        )
    return rows


def _as_list(heads: Any, ids: np.ndarray, label: str | None) -> Sequence[object]:
    if isinstance(heads, torch.Tensor | np.ndarray):
        return [heads]
    parts = list(heads.values() if isinstance(heads, Mapping) else heads)
    if parts and all(isinstance(part, Mapping) for part in parts):
        if len(parts) != len(ids):
            raise ValueError(f"expected predictions for {len(ids)} images, one for each id, but got {len(parts)}")
        tables = list(map(detection_rows, parts, ids))
        tables = list(map(_with_keypoints, tables, parts)) if label == "keypoints" else tables
        masks = [as_array(part["masks"]) > 0.5 for part in parts if label == "masks"]
        planes = [each.reshape(len(each), *each.shape[-2:]) for each in masks]
        return [_padded(tables), *([_padded(planes, np.float16)] if planes else [])]
    # In (predictions, [feature maps]), as YOLOv5 and later give in eval mode, the first says it all.
    nested = [part for part in parts if isinstance(part, list | tuple) and part and isinstance(part[0], torch.Tensor)]
    own = [part for part in parts if not isinstance(part, Mapping | None) and not any(part is each for each in nested)]
    return own or [tensor for part in nested for tensor in part]


def _with_keypoints(rows: np.ndarray, prediction: Mapping[str, object]) -> np.ndarray:
    points = as_array(prediction["keypoints"])[..., :2]
    return np.hstack(
        [rows, np.pad(points, ((0, 0), (0, 0), (0, 1)), constant_values=1).reshape(len(rows), 3 * points.shape[1])]
    )


def _padded(tables: Sequence[np.ndarray], dtype: type = np.float32) -> np.ndarray:
    """With rows whose score is 0."""
    if len({table.shape[1:] for table in tables}) > 1:
        raise ValueError("expected masks of one size in a batch. Add images of other sizes one at a time")
    padded: np.ndarray = np.zeros((len(tables), max(1, *map(len, tables)), *tables[0].shape[1:]), dtype)
    for rows, table in zip(padded, tables, strict=True):
        rows[: len(table)] = table
    return padded


def as_array(values: object) -> np.ndarray:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)  # numpy lacks bfloat16
