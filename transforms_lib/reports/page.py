"""What the HTML pages and the viewer share: templates that escape all text, and the colours of classes."""

import functools
import hashlib

import cv2
import jinja2
import numpy as np

# Okabe and Ito's, which stay apart for colour-blind readers.
SPLIT_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
_CLASS_COLOURS = 256
_RESERVED = [(255, 59, 48), (255, 255, 255), (128, 128, 128), (0, 0, 0)]  # for what is dropped, false or void
_EDITION = "<body data-edition>"


def render(template: str, **values: object) -> str:
    """Fill a template of `templates/`. Pages extend `base.html`, with blocks `title`, `style`, `body` and `script`.

    A page holds a digest of itself, by which it can tell after a reload that another has taken its place.
    """
    page = _environment().get_template(template).render(values)
    digest = hashlib.sha256(page.encode(errors="replace")).hexdigest()[:16]
    return page.replace(_EDITION, f'<body data-edition="{digest}">', 1)


def colour_of(label: int) -> str:
    return _class_colours()[label % _CLASS_COLOURS]


@functools.cache
def _class_colours() -> list[str]:
    """Each is as far as it can be from all before it, as the eye sees them (Glasbey et al., 2007)."""
    grid = np.indices((16, 16, 16)).reshape(3, -1).T * 17
    rgb = np.vstack([_RESERVED, grid]).astype(np.uint8)
    lab = cv2.cvtColor(rgb[None] / np.float32(255), cv2.COLOR_RGB2Lab)[0]
    chroma = 0.045 * np.hypot(lab[:, 1], lab[:, 2]).clip(1)
    lab[:, 1:] *= (1.5 * np.log1p(chroma) / chroma)[:, None]  # as DIN99 does, for vivid colours
    is_fit = (lab[:, 0] > 45) & (chroma > 1.5)  # dark and pale ones are lost on a photograph
    distances, chosen = np.where(is_fit, np.inf, 0), list[int]()
    for turn in range(len(_RESERVED) + _CLASS_COLOURS):
        chosen.append(turn if turn < len(_RESERVED) else int(distances.argmax()))
        distances = np.minimum(distances, np.square(lab - lab[chosen[-1]]).sum(1))
    return [f"#{rgb[place].tobytes().hex()}" for place in chosen[len(_RESERVED) :]]


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
