"""A loaded model at work. Each thread takes a piece from its records to its detections, so reading overlaps inference.

Threads are enough, since the codecs, ONNX Runtime and torch all release the interpreter's lock. So there is one
copy of the model on each device, and no pixels pass between processes.
"""

import contextlib
import itertools
import queue
import threading
import traceback
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple

import numpy as np
import torch

from transforms_lib.dataset.reader import Unreadable
from transforms_lib.detection.detections import Detections
from transforms_lib.detection.output_writer import OutputWriter
from transforms_lib.detection.saved_outputs import SavedImage
from transforms_lib.errors import InputError, ShardwrightError, UnusableImageError
from transforms_lib.images.batch_decoder import require_codec
from transforms_lib.images.encoding import decode_png
from transforms_lib.images.geometry import Size
from transforms_lib.images.tiles import whole_of
from transforms_lib.iterables import batched, grouped
from transforms_lib.parallel.workers import cpu_count
from transforms_lib.prediction.checkpoints import Piece, PieceResult, read_piece, write_piece
from transforms_lib.prediction.decoding import Decoder
from transforms_lib.prediction.devices import choose_devices, out_of_memory
from transforms_lib.prediction.images import FittedImage, Images
from transforms_lib.prediction.models.base import Model, Network, first_line
from transforms_lib.prediction.plan import PredictionPlan
from transforms_lib.prediction.postprocess import DecodedBatch, RunEvidence

_PIXELS_A_CALL = 1 << 25  # 400 MB of floats
_COMPARED_ROWS, _TOLERANCE = 10, 1e-3  # a GPU's results depend a little on the batch


class _Replica(NamedTuple):
    """The model and its head on one device."""

    network: Network
    decoder: Decoder


def _load(model: Model, plan: PredictionPlan, threads: int) -> list[_Replica]:
    settings = plan.settings
    first, *others = choose_devices(settings.device)
    networks = [model.load(settings, first, threads)]
    if settings.decode == "gpu":
        require_codec()
        if networks[0].device.type == "cpu" and not settings.device:
            raise InputError(f"--decode gpu was asked for, but {plan.name} has no GPU to run on. Leave it out.")
    is_listed = "," in (settings.device or "")
    if is_listed or (networks[0].can_move and networks[0].device == first):
        networks += (model.load(settings, device, threads) for device in others)
    return [
        _Replica(network, Decoder(settings, plan.channels, network.device, plan.model.task, plan.model.room))
        for network in networks
    ]


class Detector:
    def __init__(self, model: Model, plan: PredictionPlan) -> None:
        settings = plan.settings
        self._plan, self._images, self._writer = plan, Images(settings), uuid.uuid4().hex
        self._cores = settings.workers or cpu_count()
        pieces = max(1, plan.images // self._images.for_a_piece)
        self._replicas = _load(model, plan, max(1, self._cores // pieces))
        self._is_same: dict[str, bool] = {}  # whether the model of an earlier writer is this one
        self._comparing = threading.Lock()

    def run(self, pieces: Sequence[Piece]) -> Iterator[Piece]:
        """Each piece, once its file is written."""
        concurrent, stopped = self._replicas[0].network.concurrent, threading.Event()
        # One model call may use all cores, and then a further thread reads ahead for it.
        threads = max(self._cores, len(self._replicas)) + (0 if concurrent else len(self._replicas))
        free = queue.SimpleQueue[_Replica]()  # a place for each thread, so that a quicker device takes more pieces
        for replica in itertools.islice(itertools.cycle(self._replicas), threads):
            free.put(replica)

        def finish(piece: Piece) -> Piece:
            replica = free.get()
            try:
                return self._finish(replica, piece, stopped)
            finally:
                free.put(replica)

        with _torch_threads(1 if concurrent else self._cores), ThreadPoolExecutor(threads) as pool:
            try:
                for done in as_completed([pool.submit(finish, piece) for piece in pieces]):
                    yield done.result()
            finally:
                stopped.set()

    def _finish(self, replica: _Replica, piece: Piece, stopped: threading.Event) -> Piece:
        if stopped.is_set():
            return piece
        if self._is_done(replica, piece):
            return piece._replace(resumed=True)
        images = self._images.read(range(piece.start, piece.stop), piece.canvases)
        batches, unreadable = self._decoded(replica, images, stopped, self._plan.settings.raw)
        if sum(len(batch.names) for batch in batches) + len(unreadable) == piece.stop - piece.start:
            write_piece(piece, PieceResult(self._writer, batches, unreadable), self._plan)
        return piece

    def _decoded(
        self,
        replica: _Replica,
        images: Iterator[FittedImage | Unreadable],
        stopped: threading.Event,
        saves: bool = False,
    ) -> tuple[list[DecodedBatch], list[Unreadable]]:
        """Of whole images. If the run is stopped, some are lacking."""
        settings, batches, unreadable = self._plan.settings, [], list[Unreadable]()
        while not stopped.is_set() and (read := list(itertools.islice(images, settings.batch_size))):
            read = _with_pixels(replica.network, read) if settings.decode == "gpu" else read
            unreadable += (image for image in read if isinstance(image, Unreadable))
            fitted = [image for image in read if isinstance(image, FittedImage)]
            for outputs, size in self._outputs(replica, fitted, stopped):
                batches.append(replica.decoder.decode(outputs, size))
                if saves:
                    self._save(outputs)
        if not settings.tile:
            return batches, unreadable
        from transforms_lib.prediction.tiled_outputs import merged  # which loads shapely

        wholes = () if stopped.is_set() else merged(batches, settings, RunEvidence.of(batches).were_fractions(settings))
        return [whole for whole in wholes if whole.names[0] not in dict(unreadable)], unreadable

    def _outputs(
        self, replica: _Replica, images: list[FittedImage], stopped: threading.Event
    ) -> Iterator[tuple[list[SavedImage], Size]]:
        for size, alike in grouped((image.geometry.canvas, image) for image in images).items():
            step = max(1, _PIXELS_A_CALL // (size[0] * size[1]))
            for some in batched(alike, step):
                if not stopped.is_set():
                    outputs = self._infer(replica.network, some, size)
                    yield from replica.decoder.batches((output, size) for output in outputs)

    def _infer(self, network: Network, images: list[FittedImage], size: Size) -> list[SavedImage]:
        name, settings = self._plan.name, self._plan.settings
        most = None if "segm" in (settings.task, self._plan.model.task) else settings.head_spec.tensors
        try:
            outputs = network([image.pixels for image in images])
        except torch.OutOfMemoryError:
            raise out_of_memory(network.device) from None
        except (ShardwrightError, MemoryError):
            raise
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise InputError(
                f"{name} failed on {len(images)} images of {size[0]}x{size[1]}, such as {images[0].id}: "
                f"{type(error).__name__} at {place.filename}:{place.lineno}, {first_line(error).rstrip('.')}. "
                "Check the model, --resize, --size and --batch-size."
            ) from None
        pairs = zip(images, outputs, strict=True)
        return [SavedImage(name, image.id, tensors[:most], image.geometry) for image, tensors in pairs]

    def _save(self, outputs: list[SavedImage]) -> None:
        _, ids, tensors, geometries = zip(*outputs, strict=True)
        heads = [torch.stack(head) for head in zip(*tensors, strict=True)]
        OutputWriter(self._plan.raw).add(ids, heads, [{"geometry": geometry.to_array()} for geometry in geometries])

    def _is_done(self, replica: _Replica, piece: Piece) -> bool:
        """A model's name says nothing of its weights, so one image of each earlier writer is run again."""
        try:
            kept = read_piece(piece, self._plan)
        except (FileNotFoundError, ValueError):
            return False
        if kept.unreadable:  # which may have been restored since
            return False
        with self._comparing:
            if kept.writer not in self._is_same:
                fullest = max(kept.batches, key=lambda batch: len(batch.found))
                self._is_same[kept.writer] = self._gives_again(replica, piece, fullest)
            return self._is_same[kept.writer]

    def _gives_again(self, replica: _Replica, piece: Piece, kept: DecodedBatch) -> bool:
        fullest = int(np.bincount(kept.found.images, minlength=1).argmax())
        expected = _best_rows(kept.found[kept.found.images == fullest])
        name, images = kept.names[fullest], self._images.read(range(piece.start, piece.stop), piece.canvases)
        own = (image for image in images if name in (image.id, whole_of(image.id)[0]))
        for again in self._decoded(replica, own, threading.Event())[0]:
            if kept.class_masks:
                masks = decode_png(kept.class_masks[fullest]), decode_png(again.class_masks[0])
                return bool(np.not_equal(*masks).mean() <= _TOLERANCE)
            found = _best_rows(again.found)
            return found.shape == expected.shape and np.allclose(found, expected, _TOLERANCE, _TOLERANCE)
        return False


def _with_pixels(network: Network, read: list[FittedImage | Unreadable]) -> list[FittedImage | Unreadable]:
    """Of images that were left for the device to decode."""
    fitted = [image for image in read if isinstance(image, FittedImage)]
    try:
        decoded = zip(fitted, network.decode([image.pixels for image in fitted]), strict=True)
    except torch.OutOfMemoryError:
        raise out_of_memory(network.device) from None
    return [
        *(image for image in read if isinstance(image, Unreadable)),
        *(
            Unreadable(image.id, f"it {made.detail}")
            if isinstance(made, UnusableImageError)
            else image._replace(pixels=made)
            for image, made in decoded
        ),
    ]


def _best_rows(found: Detections) -> np.ndarray:
    return np.column_stack([found.boxes, found.scores, found.classes])[:_COMPARED_ROWS]


@contextlib.contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(min(count, before))
    try:
        yield
    finally:
        torch.set_num_threads(before)
