"""What `predict` writes for whole images: a classifier's predictions.csv, and a PNG for each class mask."""

import io
import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, PngImagePlugin

from transforms_lib import storage
from transforms_lib.detection.detections import Detections
from transforms_lib.errors import InputError
from transforms_lib.images.encoding import decode_png
from transforms_lib.images.resizing import VOID, void_of
from transforms_lib.prediction.classes import NO_CLASS, ClassMapping, pixel_classes, pixel_labels
from transforms_lib.prediction.plan import PredictionPlan
from transforms_lib.prediction.postprocess import DecodedBatch
from transforms_lib.settings.prediction import PredictionSettings
from transforms_lib.sources.parsers.predictions import mask_names
from transforms_lib.text.tables import as_text, encode_csv

PREDICTIONS_HEADER = b"image_id,class,score\r\n"


def channel_names(
    channels: int, own: Sequence[str], classes: ClassMapping | None, settings: PredictionSettings
) -> list[str]:
    """As the dataset calls each, or else as the model does, or else its number."""
    mapped = classes.of_numbers(range(channels), settings.numbering or "index") if classes else [NO_CLASS] * channels
    others = itertools.chain(own, map(str, range(len(own), channels)))
    return [
        classes.names[at] if classes and at != NO_CLASS else other for at, other in zip(mapped, others, strict=False)
    ]


def encode_predictions(found: Detections, image_ids: Sequence[str], names: Sequence[str]) -> bytes:
    columns = as_text(image_ids)[found.images], as_text(names)[found.classes], found.scores
    return encode_csv(zip(*(column.tolist() for column in columns), strict=True))


def write_class_masks(batches: Iterable[DecodedBatch], plan: PredictionPlan, ids: Sequence[str]) -> None:
    """With the dataset's labels where the model's classes are those, and otherwise with its channels."""
    names, classes = mask_names(ids), pixel_classes(plan.classes or (), plan.settings.reduce_zero_label)
    storage.in_threads(storage.delete, plan.folder.earlier_masks())
    for batch in batches:
        masks = list(map(decode_png, batch.class_masks))
        try:
            channels = batch.channels or len(plan.model.names) or len(classes) or VOID
            labels = pixel_labels(channels, classes, plan.model.names, plan.settings.reduce_zero_label)
        except ValueError as error:
            raise InputError(f"{plan.name} {error}") from None
        labels = np.where(labels == NO_CLASS, NO_CLASS, labels - plan.settings.reduce_zero_label)
        paths = [plan.folder.file(names[name]) for name in batch.names]
        storage.in_threads(lambda path, mask, labels=labels: storage.write(path, _png(mask, labels)), paths, masks)


def _png(channels: np.ndarray, labels: np.ndarray) -> bytes:
    table = np.full(void_of(channels) + 1, NO_CLASS)
    table[: len(labels)] = labels[: len(table)]
    dtype = np.uint16 if labels.max() >= VOID else np.uint8
    about, file = PngImagePlugin.PngInfo(), io.BytesIO()
    about.add_text("Software", "shardwright")  # by which a later run knows it for ours
    mask = table.astype(dtype)[channels]  # NO_CLASS wraps to the void
    Image.fromarray(mask).save(file, "PNG", compress_level=3, pnginfo=about)
    return file.getvalue()
