"""Save a model's outputs from one's own loop, in the form that `evaluate` reads."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from transforms_lib import storage

_FILE_BYTES = 64 << 20  # small files spread evenly over workers, and keep their memory low


class OutputWriter:
    """Files are named after their ids, so several processes can share a folder and a rerun replaces them."""

    def __init__(self, dir: storage.PathLike) -> None:
        self.dir = storage.absolute(dir)

    def add(self, ids: Any, heads: Any, targets: Sequence[Mapping[str, Any]] | None = None) -> None:
        """Save one batch. `heads` is the model's output: a tensor, or a sequence or dictionary of them.

        With the `targets` of `detection_loader`, each image's geometry is saved too.
        """
        arrays = {"ids": np.array([str(item.item() if hasattr(item, "item") else item) for item in ids])}
        arrays |= {f"head{index}": _as_array(head) for index, head in enumerate(_as_list(heads))}
        if targets is not None:
            arrays["geometry"] = np.array([_as_array(target["geometry"]) for target in targets])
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


def _as_list(heads: Any) -> list[Any]:
    if isinstance(heads, torch.Tensor | np.ndarray):
        return [heads]
    return list(heads.values() if isinstance(heads, Mapping) else heads)


def _as_array(values: Any) -> np.ndarray:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)  # numpy lacks bfloat16
