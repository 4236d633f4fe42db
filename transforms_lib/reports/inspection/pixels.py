"""A record's stored pixels as a person sees them, whatever the encoding."""

import numpy as np
from PIL import Image

from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError
from transforms_lib.images.encoding import FLOAT_ENCODINGS
from transforms_lib.images.resizing import VOID


def visible_image(record: Record, dataset: Dataset) -> Image.Image:
    try:
        pixels = record.pixels
    except (OSError, ValueError) as error:
        raise InputError(
            f"Image {record.id} in split {dataset.split!r} of {dataset.path} can't be decoded ({error}). "
            "Run `shardwright verify`; if that finds nothing, convert again without --trust-images."
        ) from error
    is_float = record.encoded.encoding in FLOAT_ENCODINGS
    return Image.fromarray(dataset.manifest.normalization.undo(pixels) if is_float else pixels)


def mask_shares(record: Record) -> dict[int, float]:
    """How much of the class mask each label fills, but for the background and the void."""
    if record.class_mask is None:
        return {}
    shares = np.bincount(record.class_mask.ravel()) / record.class_mask.size
    return {label: shares[label] for label in np.flatnonzero(shares).tolist() if label not in (0, VOID)}


def count_levels(record: Record, dataset: Dataset) -> np.ndarray:
    """(3, 256): how many pixels have each level of red, green and blue. Padding is left out."""
    about = record.annotation
    left, top = (max(0, round(offset)) for offset in about.offset)
    content = visible_image(record, dataset).crop((left, top, left + about.content_width, top + about.content_height))
    return np.reshape(content.histogram(), (3, 256))
