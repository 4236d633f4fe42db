"""From a model's tensors to detections in the pixels of its input, on the device."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from transforms_lib.detection.detections import NOTHING, OF_INPUT, Detections
from transforms_lib.detection.greedy import Rules
from transforms_lib.detection.heads import MisreadError
from transforms_lib.detection.heads.semantic import SemanticModel
from transforms_lib.detection.labels import Labels, split_outputs
from transforms_lib.detection.nms import UnusableValues, suppress
from transforms_lib.detection.predictions import Predictions
from transforms_lib.detection.saved_outputs import SavedImage
from transforms_lib.detection.saved_outputs import read_names as read_names
from transforms_lib.detection.saved_outputs import read_outputs as read_outputs
from transforms_lib.errors import InputError
from transforms_lib.images.encoding import encode_png
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.images.polygons import corners_of, enclosing_boxes
from transforms_lib.images.tiles import whole_of
from transforms_lib.prediction.devices import choose_device, out_of_memory
from transforms_lib.prediction.postprocess import DecodedBatch
from transforms_lib.prediction.protocols import protocol_of
from transforms_lib.settings.prediction import PredictionSettings
from transforms_lib.settings.registry import head_class

_LIKELY, _MOST_IN_A_TILE = 0.1, 10_000  # a score, and a number of detections
_BATCH_BYTES = 512 << 20
_AS_FRACTIONS = 1, 1  # the input size that leaves them so, for `Postprocess` to scale

Sized = tuple[SavedImage, Size]  # and the size of its input


def decode_all(
    images: Iterable[Sized], settings: PredictionSettings, channels: int, one_thread: bool, room: int = 0
) -> list[DecodedBatch]:
    if one_thread:  # as other processes have the other cores
        torch.set_num_threads(1)
    decoder = Decoder(settings, channels, choose_device(settings.device), room=room)
    return list(itertools.starmap(decoder.decode, decoder.batches(images)))


class Decoder:
    """`channels` is the number of classes that the model should have, if that is known."""

    def __init__(
        self,
        settings: PredictionSettings,
        channels: int | None,
        device: torch.device,
        gives: str | None = None,
        room: int = 0,
    ) -> None:
        """`gives` is the model's own task, where that may not be the one that is wanted. `room` is a Protocol's."""
        self._has_room = bool(room and settings.tile)
        self._settings, self._device, self._gives = settings, device, gives or settings.task
        self._classes = channels if settings.numbering in (None, "index") else None
        self._head_for = head_class(settings.head).chooser(settings, self._classes)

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
        batch = DecodedBatch(paths, names, geometries, NOTHING, str(self._device), 0, 0, self._settings.max_det)
        try:
            outputs = [torch.stack(each).to(self._device, non_blocking=True) for each in zip(*tensors, strict=True)]
            own = batch._replace(geometries=list(map(self._own_geometry, names, geometries)))
            decoded = self._whole(own, outputs) if self._settings.head_spec.task else self._objects(own, outputs, size)
            return decoded._replace(geometries=geometries)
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
                f"{paths[0]} does not fit: {error}. Check --cfg or --head, --iou-type, --size and --stride; if the "
                "model's classes are not the truth's, list them with --names."
            ) from None

    def _own_geometry(self, name: str, geometry: Geometry | None) -> Geometry | None:
        """The masks of a tile are made at its own size."""
        window = whole_of(name)[1] if self._settings.tile else None
        return window.rest_of(geometry) if window and geometry else geometry

    def _whole(self, batch: DecodedBatch, outputs: list[Tensor]) -> DecodedBatch:
        head, settings = self._head_for(outputs), self._settings
        if isinstance(head, SemanticModel):
            masks = [
                encode_png(head.class_mask(*pair))
                for pair in zip(outputs[0], filter(None, batch.geometries), strict=True)
            ]
            return batch._replace(channels=head.num_classes, class_masks=masks)
        most = head.num_classes if settings.tile else settings.max_det
        return batch._replace(channels=head.num_classes, found=head.classify(outputs, settings.single_label, most))

    def _objects(self, batch: DecodedBatch, outputs: list[Tensor], size: Size) -> DecodedBatch:
        settings, spec = self._settings, self._settings.head_spec
        outputs, labels = split_outputs(outputs, spec, self._classes, self._gives)
        head = self._head_for(outputs)
        predictions = head.predictions(outputs, _AS_FRACTIONS if settings.has_fractions else size)
        angles = labels.columns[..., 0] if self._gives == "obb" and labels.columns is not None else None
        if spec.needs_nms or settings.iou != 1:
            predictions = dataclasses.replace(predictions, angles=angles)
        kept = self._suppress(predictions, Rules(**settings.nms_rules, probiou=protocol_of(settings).probiou))
        head.refuse_misreading(outputs)
        is_real = kept[..., 4] > 0
        images, rows, values = (
            is_real.nonzero()[:, 0],
            kept[is_real][:, 6].long(),
            kept[is_real].numpy(force=True).astype(float),
        )
        found = Detections(images.numpy(force=True), values[:, 5].astype(int), values[:, :4], values[:, 4])
        if angles is not None:
            corners = corners_of(found.boxes, angles[images, rows].float().numpy(force=True))
            found = dataclasses.replace(
                found, boxes=enclosing_boxes(corners), corners=corners if settings.task == "obb" else None
            )
        elif settings.task == "keypoints":
            found = dataclasses.replace(found, keypoints=labels.keypoints(images, rows))
        elif settings.task == "segm":
            found = dataclasses.replace(
                found, masks=np.array(list(self._masks(batch, labels, found, rows, size)), object)
            )
        grid_rows = outputs[0].shape[spec.axis_of_rows] if spec.axis_of_rows else 0
        return batch._replace(found=found, channels=head.num_classes, grid_rows=grid_rows)

    def _suppress(self, predictions: Predictions, rules: Rules) -> Tensor:
        """A tile that is full of likely detections keeps them all."""
        kept = suppress(predictions, rules)
        if not self._has_room or not (is_full := kept[:, -1, 4] >= _LIKELY).any():
            return kept
        more = suppress(predictions, dataclasses.replace(rules, conf=max(rules.conf, _LIKELY), max_det=_MOST_IN_A_TILE))
        more[~is_full] = torch.nn.functional.pad(kept[~is_full], (0, 0, 0, _MOST_IN_A_TILE - rules.max_det))
        return more

    def _masks(
        self, batch: DecodedBatch, labels: Labels, found: Detections, rows: Tensor, size: Size
    ) -> Iterator[Mapping[str, object]]:
        """Each becomes run lengths before the next is made."""
        erodes = protocol_of(self._settings).erodes_masks
        for image, geometry in enumerate(batch.geometries):
            own = np.flatnonzero(found.images == image)
            boxes = found.boxes[own] * (size * 2 if self._settings.has_fractions else 1)
            for patch in labels.masks(image, rows[own], boxes, size):
                yield (
                    patch.unmapped(geometry, erodes).as_rle(geometry.source)
                    if geometry
                    else patch.as_rle(size) | {OF_INPUT: True}
                )


def _kind(sized: Sized) -> tuple[Size, list[tuple[torch.Size, torch.dtype]]]:
    image, size = sized
    return size, [(tensor.shape, tensor.dtype) for tensor in image.tensors]
