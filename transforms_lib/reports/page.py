"""What the HTML pages share: templates that escape all text, and pictures that need no other file."""

import base64
import functools
import io
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError
from transforms_lib.images.encoding import FLOAT_ENCODINGS
from transforms_lib.images.resizing import void_of

# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")


class Box(NamedTuple):
    corners: Sequence[float]  # x1, y1, x2, y2 in the picture's full size
    label: str
    kind: str  # its class, for the page's style
    attributes: dict[str, Any]  # for the page's script
    path: str = ""  # of SVG: an outline or a pose, which is drawn in the place of the box


class Picture(NamedTuple):
    """For the `picture` macro of `macros.html`, which draws the boxes as SVG, so labels stay text."""

    uri: str
    width: int
    height: int
    boxes: list[Box]  # where not all labels fit, the first go first


def render(template: str, **values: Any) -> str:
    """Fill a template of `templates/`. Pages extend `base.html`, with blocks `title`, `style`, `body` and `script`."""
    return _environment().get_template(template).render(values)


def path_of(lines: Iterable[Any], closed: bool = True) -> str:
    """For `Box.path`, from the points (N, 2) of each line."""
    points = (" ".join(f"{value:.1f}".removesuffix(".0") for value in np.ravel(line).tolist()) for line in lines)
    return "".join(f"M{each}{'Z' * closed}" for each in points)


def colour_of(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def thumbnail_uri(image: Image.Image, side: int) -> str:
    """A JPEG data URI of the image, reduced to fit `side`."""
    small = image.convert("RGB")
    small.thumbnail((side, side))
    return data_uri(small, "jpeg", quality=75, optimize=True)


def data_uri(image: Image.Image, format: str, **options: Any) -> str:
    encoded = io.BytesIO()
    image.save(encoded, format, **options)
    return f"data:image/{format};base64,{base64.b64encode(encoded.getvalue()).decode()}"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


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
    return {
        label: shares[label]
        for label in np.flatnonzero(shares).tolist()
        if label not in (0, void_of(record.class_mask))
    }


def count_levels(record: Record, dataset: Dataset) -> np.ndarray:
    """(3, 256): how many pixels have each level of red, green and blue. Padding is left out."""
    about = record.annotation
    left, top = (max(0, round(offset)) for offset in about.offset)
    content = visible_image(record, dataset).crop((left, top, left + about.content_width, top + about.content_height))
    return np.reshape(content.histogram(), (3, 256))
