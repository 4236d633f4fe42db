"""The detections of each piece of a dataset (a run of its records), in a file from which a stopped run resumes."""

import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from transforms_lib import storage
from transforms_lib.dataset.reader import Unreadable, open_dataset
from transforms_lib.detection.detections import Detections
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.json_values import Json
from transforms_lib.prediction.images import Images
from transforms_lib.prediction.plan import PredictionPlan
from transforms_lib.prediction.postprocess import DecodedBatch


class Piece(NamedTuple):
    start: int
    stop: int
    resumed: bool = False
    canvases: tuple[Size | None, ...] = ()  # of its images, under --rect-batch


class PieceResult(NamedTuple):
    writer: str  # the same for all that one loaded model gave
    batches: list[DecodedBatch]
    unreadable: list[Unreadable]


def cut_pieces(plan: PredictionPlan) -> Iterator[Piece]:
    """A run that has nothing to resume first removes the tensors of any earlier one, which would be read as its own."""
    open_dataset(str(plan.settings.dataset), plan.settings.split).require_shards()
    if plan.settings.raw and not storage.glance(storage.join(plan.state, plan.key), 1):
        for file in storage.walk(plan.raw):
            if posixpath.basename(file.path).startswith("batch-") and file.path.endswith(".npz"):
                storage.delete(file.path)
    images, count = Images(plan.settings), 1 if plan.settings.tile else plan.settings.rect_batch or 1
    step, canvases = images.for_a_piece, images.shared_canvases(count) if count > 1 else []
    return (
        Piece(start, min(start + step, plan.images), canvases=tuple(canvases[start : start + step]))
        for start in range(0, plan.images, step)
    )


def write_piece(piece: Piece, result: PieceResult, plan: PredictionPlan) -> None:
    batches = [batch._replace(found=_packed(batch.found)) for batch in result.batches]  # type: ignore[arg-type]
    storage.write(_path(piece, plan), msgspec.msgpack.encode(result._replace(batches=batches)))


def read_piece(piece: Piece, plan: PredictionPlan) -> PieceResult:
    """Raises FileNotFoundError for one that is not done, and ValueError for one that is damaged."""
    writer, batches, unreadable = msgspec.msgpack.decode(storage.read(_path(piece, plan)))
    return PieceResult(writer, list(map(_as_batch, batches)), [Unreadable(*item) for item in unreadable])


def decoded_in(piece: Piece, plan: PredictionPlan) -> list[DecodedBatch | Unreadable]:
    result = read_piece(piece, plan)
    return [*result.batches, *result.unreadable]


def clear_pieces(result: dict[str, object], plan: PredictionPlan) -> Json:
    """Once the run has its `result`, which is handed on."""
    storage.clear(plan.state)
    return result


def _packed(found: Detections) -> list[object]:
    """A decoder's numbers have only 32 bits."""
    rows = np.column_stack([found.images, found.classes, found.boxes, found.scores])
    arrays = (rows, found.keypoints, found.corners)
    packed = [None if each is None else (each.shape, each.astype(np.float32).tobytes()) for each in arrays]
    return [*packed, None if found.masks is None else found.masks.tolist()]


def _as_batch(fields: list[Any]) -> DecodedBatch:
    paths, names, geometries, (*packed, rles), *about = fields
    rows, keypoints, corners = (
        each and np.frombuffer(each[1], np.float32).reshape(each[0]).astype(float) for each in packed
    )
    masks = None if rles is None else np.array(rles, object)
    found = Detections(
        rows[:, 0].astype(int), rows[:, 1].astype(int), rows[:, 2:6], rows[:, 6], masks, keypoints, corners
    )
    return DecodedBatch(paths, names, [Geometry(*map(tuple, parts)) for parts in geometries], found, *about)


def _path(piece: Piece, plan: PredictionPlan) -> str:
    return storage.join(plan.state, plan.key, f"{piece.start:010}.msgpack")
