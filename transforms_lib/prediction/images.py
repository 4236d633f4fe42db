"""A dataset's records, or their tiles, as the images that a model is given."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from transforms_lib.dataset.reader import Unreadable, open_dataset, read_past_damage
from transforms_lib.dataset.record import Record
from transforms_lib.dataset.whole_images import Overview, content_of, spans_of
from transforms_lib.images.deferred import Deferred, Move
from transforms_lib.images.geometry import Fit, Geometry, Size
from transforms_lib.images.resizing import grey_level, resize
from transforms_lib.images.tiles import Window, whole_of, windows
from transforms_lib.prediction.protocols import fit_of
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.prediction import PredictionSettings

_BATCHES_OF_TILES = 4
_OVERSAMPLED = 2  # times the model's size, at which tiles are put together


class _UnreadableError(Exception):
    pass


class FittedImage(NamedTuple):
    id: str
    pixels: Any  # H × W × 3, RGB; under --decode gpu a Deferred, and then the tensor that is made of it
    geometry: Geometry  # from the source


class Images:
    """Positions are those of whole images, of which a dataset of tiles has fewer than records."""

    def __init__(self, settings: PredictionSettings) -> None:
        self._settings, self._dataset = settings, open_dataset(str(settings.dataset), settings.split)
        self._fit = fit_of(settings) or Fit(crop=settings.crop)
        self._interpolation = settings.interpolation or Settings.interpolation
        self._fill = grey_level(Settings.fill if settings.fill is None else settings.fill)
        self._spans = list(spans_of(self._dataset).items()) if self._dataset.manifest.made_with.tile else None

    @property
    def for_a_piece(self) -> int:
        """How many images are worked on together: a batch, or enough for their tiles to fill several."""
        batch = self._settings.batch_size or 1
        if not self._settings.tile:
            return batch
        first = next(read_past_damage(self._dataset, range(1)), None)
        size = (
            (first.annotation.content_width, first.annotation.content_height) if isinstance(first, Record) else (1, 1)
        )
        tiles = len(self._spans[0][1] if self._spans else self._windows(size))
        return math.ceil(_BATCHES_OF_TILES * batch / (tiles + 1))

    def read(self, positions: range, canvases: Sequence[Size | None] = ()) -> Iterator[FittedImage | Unreadable]:
        """An image that proves unreadable may have given some of its tiles already."""
        if self._spans is None:
            groups = ((item.id, iter([item])) for item in read_past_damage(self._dataset, positions))
        else:
            groups = (
                (name, read_past_damage(self._dataset, span)) for name, span in map(self._spans.__getitem__, positions)
            )
        for (name, items), canvas in itertools.zip_longest(groups, canvases):
            try:
                contents = map(self._content, items)
                views = self._stored_tiles(name, contents) if self._spans else self._new_tiles(next(contents))
                yield from (self._through(view, self._fit, canvas) for view in views)
            except _UnreadableError as error:
                yield Unreadable(name, str(error))

    def _content(self, item: Record | Unreadable) -> FittedImage:
        """The dataset's own padding goes first, so that the model gets only the kind that it knows."""
        if isinstance(item, Unreadable):
            raise _UnreadableError(item.cause)
        if self._settings.decode == "gpu" and item.encoded.encoding == "jpeg":
            stored = Geometry.of(item.annotation)
            left, top, right, bottom = map(round, stored.content)
            window = left, top, (right - left, bottom - top)
            return FittedImage(
                item.id, Deferred(item.encoded.image, item.size).cropped(*window), stored.cropped(*window)
            )
        try:
            return FittedImage(item.id, *content_of(item, self._dataset))
        except (OSError, ValueError, SyntaxError) as error:  # the last is Pillow's for what is no JPEG
            raise _UnreadableError(f"it does not decode ({error})") from None

    def _windows(self, size: Size) -> list[Window]:
        return windows(size, self._settings.tile, self._settings.tile_overlap) if self._settings.tile else []

    def _new_tiles(self, image: FittedImage) -> Iterator[FittedImage]:
        """And last the whole image. A tile is named for its place in the source."""
        tiles = self._windows(image.geometry.canvas)
        for window in tiles if len(tiles) > 1 else ():
            place = Window(*image.geometry.unmap_boxes(np.array(window))[0].round().astype(int).tolist())
            geometry = image.geometry.cropped(window.left, window.top, window.size)
            yield FittedImage(place.name(image.id), image.pixels[window.slices], geometry)
        if len(tiles) < 2:
            yield image
        elif self._settings.task != "semantic":
            yield image if self._fit.size else self._through(image, Fit("longest", tiles[0].size), None)

    def _stored_tiles(self, name: str, tiles: Iterator[FittedImage]) -> Iterator[FittedImage]:
        """And last the whole image, as they show it."""
        overview, longest = None, max(self._fit.size or (0,)) * _OVERSAMPLED
        for tile in tiles:
            yield tile
            window = whole_of(tile.id)[1]
            if window and window.size != tile.geometry.source and self._settings.task != "semantic":
                overview = overview or Overview(tile.geometry.source, longest or max(tile.geometry.canvas))
                overview.add(window, tile.pixels)
        if overview:
            yield FittedImage(name, overview.pixels, overview.geometry)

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

    def _through(self, image: FittedImage, fit: Fit, canvas: Size | None) -> FittedImage:
        fitting = fit.geometry(image.geometry.canvas, canvas)
        if self._settings.decode == "gpu":
            deferred = image.pixels if isinstance(image.pixels, Deferred) else Deferred.of_pixels(image.pixels)
            move = Move(fitting, self._interpolation, self._fill)
            return FittedImage(image.id, deferred.moved(move), image.geometry.then(fitting))
        pixels = (
            image.pixels if fitting.scaled == fitting.source else _resized(image.pixels, fitting, self._interpolation)
        )
        return FittedImage(image.id, fitting.place(pixels, self._fill), image.geometry.then(fitting))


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
