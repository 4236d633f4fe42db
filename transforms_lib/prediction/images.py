"""A dataset's records as the images that a model is given."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from transforms_lib.dataset.reader import Unreadable, open_dataset, read_past_damage
from transforms_lib.dataset.record import Record
from transforms_lib.images.encoding import FLOAT_ENCODINGS
from transforms_lib.images.geometry import Fit, Geometry, Size
from transforms_lib.images.resizing import grey_level, resize
from transforms_lib.prediction.protocols import fit_of
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.prediction import PredictionSettings


class FittedImage(NamedTuple):
    id: str
    pixels: np.ndarray  # H × W × 3, RGB
    geometry: Geometry  # from the source


class Images:
    def __init__(self, settings: PredictionSettings) -> None:
        self._dataset = open_dataset(str(settings.dataset), settings.split)
        self._fit, self._interpolation = (
            fit_of(settings) or Fit(crop=settings.crop),
            settings.interpolation or Settings.interpolation,
        )
        self._fill = grey_level(Settings.fill if settings.fill is None else settings.fill)

    def read(self, positions: range, canvases: Sequence[Size | None] = ()) -> Iterator[FittedImage | Unreadable]:
        for item, canvas in itertools.zip_longest(read_past_damage(self._dataset, positions), canvases):
            yield self._fitted(item, canvas) if isinstance(item, Record) else item

    def shared_canvases(self, count: int) -> list[Size | None]:
        """For each image, the canvas that holds all of its batch, where batches of `count` go by aspect ratio."""
        shapes = {}
        for position, item in enumerate(read_past_damage(self._dataset, range(len(self._dataset)))):
            if isinstance(item, Record):
                stored = item.annotation
                shapes[stored.file_name, position] = stored.content_width, stored.content_height
        names, canvases = sorted(shapes), list[Size | None]([None] * len(self._dataset))
        order = np.argsort([shapes[name][1] / shapes[name][0] for name in names]).tolist()  # its ties as Ultralytics'
        for start in range(0, len(order), count):
            batch = [names[at] for at in order[start : start + count]]
            width, height = np.max([self._fit.geometry(shapes[name]).canvas for name in batch], axis=0).tolist()
            for _, position in batch:
                canvases[position] = width, height
        return canvases

    def _fitted(self, record: Record, canvas: Size | None) -> FittedImage | Unreadable:
        try:
            pixels = record.pixels
        except (OSError, ValueError, SyntaxError) as error:  # the last is Pillow's for what is no JPEG
            return Unreadable(record.id, f"it does not decode ({error})")
        if record.encoded.encoding in FLOAT_ENCODINGS:
            pixels = self._dataset.manifest.normalization.undo(pixels)
        # The dataset's own padding goes first, so that the model gets only the kind that it knows.
        stored = Geometry.of(record.annotation)
        left, top, right, bottom = stored.content
        pixels, fitting = pixels[top:bottom, left:right], self._fit.geometry((right - left, bottom - top), canvas)
        if fitting.scaled != fitting.source:
            pixels = _resized(pixels, fitting, self._interpolation)
        geometry = stored.cropped(left, top, fitting.source).then(fitting)
        return FittedImage(record.id, fitting.place(pixels, self._fill), geometry)


def _resized(pixels: np.ndarray, geometry: Geometry, interpolation: str) -> np.ndarray:
    """Unlike Pillow's filters, OpenCV's linear one and Darknet's do not smooth what they shrink."""
    if interpolation.startswith("opencv"):
        by_area = interpolation == "opencv-area" and max(geometry.scaled) < max(geometry.source)
        return cv2.resize(pixels, geometry.scaled, interpolation=cv2.INTER_AREA if by_area else cv2.INTER_LINEAR)
    if interpolation == "align-corners":
        steps = np.subtract(geometry.source, 1) / np.subtract(geometry.scaled, 1).clip(1)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        matrix = np.c_[np.diag(steps), [0, 0]]
        return cv2.warpAffine(pixels, matrix, geometry.scaled, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return resize(Image.fromarray(pixels), geometry, interpolation)
