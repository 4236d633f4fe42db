"""What the HTML pages share: templates that escape all text, and pictures that need no other file."""

import base64
import functools
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2
from PIL import Image

# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")


class Box(NamedTuple):
    corners: Sequence[float]  # x1, y1, x2, y2 in the picture's full size
    label: str
    kind: str  # its class, for the page's style
    attributes: dict[str, Any]  # for the page's script


class Picture(NamedTuple):
    """For the `picture` macro of `macros.html`, which draws the boxes as SVG, so labels stay text."""

    uri: str
    width: int
    height: int
    boxes: list[Box]  # where not all labels fit, the first go first


def render(template: str, **values: Any) -> str:
    """Fill a template of `templates/`. Pages extend `base.html`, with blocks `title`, `style`, `body` and `script`."""
    return _environment().get_template(template).render(values)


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
