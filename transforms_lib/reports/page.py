"""What the HTML pages share: templates that escape all text, and pictures that need no other file."""

import base64
import functools
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jinja2
from PIL import Image

# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")


class Box(NamedTuple):
    corners: Sequence[float]  # x1, y1, x2, y2 in the picture's full size
    label: str
    colour: str
    dashed: bool = False


class Picture(NamedTuple):
    """For the `picture` macro of `macros.html`, which draws the boxes as SVG, so labels stay text."""

    uri: str
    width: int
    height: int
    boxes: list[Box]

    @property
    def letter(self) -> float:
        return max(self.width, self.height) / 26

    def labels(self) -> Iterator[tuple[float, float, str]]:
        """x, y and text of the labels that cover no earlier one. Every box also has its own as a tooltip."""
        taken: list[tuple[float, float, float]] = []
        for box in self.boxes:
            left, top, _, bottom = box.corners
            length = 0.6 * self.letter * len(box.label)
            x = max(0, min(left + self.letter / 5, self.width - length))
            y = max((bottom if box.dashed else top) - self.letter / 4, self.letter)
            if all(abs(y - line) > self.letter or x > end or x + length < start for start, end, line in taken):
                taken.append((x, x + length, y))
                yield round(x, 1), round(y, 1), box.label


def render(template: str, **values: Any) -> str:
    """Fill a template of `templates/`. Pages extend `base.html`, with blocks `title`, `style` and `body`."""
    return _environment().get_template(template).render(values)


def colour_of(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def picture(image: Image.Image, boxes: Iterable[Box] = (), side: int = 400) -> Picture:
    return Picture(thumbnail_uri(image, side), image.width, image.height, list(boxes))


def thumbnail_uri(image: Image.Image, side: int = 400) -> str:
    """A JPEG data URI of the image, reduced to fit `side`."""
    small = image.convert("RGB")
    small.thumbnail((side, side))
    return data_uri(small, "jpeg", quality=80)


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
    return environment
