"""A dataset's records as the images that a model is given."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from transforms_lib.evaluation.settings import EvaluationSettings
from transforms_lib.evaluation.unreadable import Unreadable, read_past_damage
from transforms_lib.images.encoding import FLOAT_ENCODINGS
from transforms_lib.images.geometry import Fit, Geometry
from transforms_lib.images.resizing import grey_level, resize
from transforms_lib.settings import Settings
from transforms_lib.shards.dataset import open_dataset
from transforms_lib.shards.record import Record


class FittedImage(NamedTuple):
    id: str
    pixels: np.ndarray  # H × W × 3, RGB
    geometry: Geometry  # from the source


class Images:
    def __init__(self, settings: EvaluationSettings) -> None:
        self._dataset = open_dataset(str(settings.dataset), settings.split)
        self._fit, self._interpolation = settings.fit or Fit(crop=settings.crop), settings.interpolation
        self._fill = grey_level(Settings.fill if settings.fill is None else settings.fill)

    def read(self, positions: range) -> Iterator[FittedImage | Unreadable]:
        records = read_past_damage(self._dataset, positions)
        return (self._fitted(item) if isinstance(item, Record) else item for item in records)

    def _fitted(self, record: Record) -> FittedImage | Unreadable:
        try:
            pixels = record.pixels
        except (OSError, ValueError, SyntaxError) as error:  # the last is Pillow's for what is no JPEG
            return Unreadable(record.id, f"it does not decode ({error})")
        if record.encoded.encoding in FLOAT_ENCODINGS:
            pixels = self._dataset.manifest.normalization.undo(pixels)
        # The dataset's own padding goes first, so that the model gets only the kind that it knows.
        stored = Geometry.of(record.annotation)
        left, top, right, bottom = stored.content
        pixels, fitting = pixels[top:bottom, left:right], self._fit.geometry((right - left, bottom - top))
        if fitting.scaled != fitting.source:
            pixels = resize(Image.fromarray(pixels), fitting, self._interpolation)
        geometry = stored.cropped(left, top, fitting.source).then(fitting)
        return FittedImage(record.id, fitting.place(pixels, self._fill), geometry)
