"""The images of a dataset of tiles, each as one again. Their labels lie beside the shards, as they were uncut."""

import itertools
import math
from collections.abc import Iterable, Iterator

import cv2
import msgspec
import numpy as np

from transforms_lib.dataset.manifest import Manifest
from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.record import Record
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.images.resizing import void_for
from transforms_lib.images.tiles import Window, joined, whole_of
from transforms_lib.records import WholeImage, whole_images_path


def read_whole_images(dataset: Dataset, shard: int) -> list[WholeImage]:
    content = dataset.snapshot.read_whole(whole_images_path(dataset.shards[shard].ids))
    return msgspec.json.Decoder(WholeImage).decode_lines(content)


def whole_id(record_id: str, manifest: Manifest) -> str:
    """That by which the ledger and the scores know a record: for a tile, its whole image's."""
    return whole_of(record_id)[0] if manifest.settings.get("tile") else record_id


def spans_of(dataset: Dataset) -> dict[str, range]:
    """By each whole image's id, in order, where its records are."""
    ids = (whole_id(name, dataset.manifest) for name in dataset.ids.id)
    spans, start = {}, 0
    for name, own in itertools.groupby(ids):
        spans[name] = range(start, start := start + len(list(own)))
    return spans


def content_of(record: Record, dataset: Dataset) -> tuple[np.ndarray, Geometry]:
    """RGB pixels with no padding, and the way to them from the source."""
    pixels, stored = dataset.manifest.normalization.undo(record.pixels), Geometry.of(record.annotation)
    left, top, right, bottom = map(round, stored.content)
    return pixels[top:bottom, left:right], stored.cropped(left, top, (right - left, bottom - top))


class Overview:
    """An image put together from its tiles, at no more than `longest` pixels. What no tile shows is black."""

    def __init__(self, source: Size, longest: int) -> None:
        scale = min(1, longest / max(source))
        size = math.ceil(source[0] * scale), math.ceil(source[1] * scale)
        self.geometry, self.pixels = Geometry(source, size, (0, 0), size), np.zeros((*size[::-1], 3), np.uint8)

    def add(self, window: Window, pixels: np.ndarray) -> None:
        place = Window(*self.geometry.map_boxes(np.array(window))[0].round().astype(int).tolist())
        if min(place.size):
            self.pixels[place.slices] = cv2.resize(pixels, place.size, interpolation=cv2.INTER_AREA)


def overview_of(dataset: Dataset, span: range, longest: int) -> np.ndarray:
    overview = None
    for window, record in _placed(dataset.read(span)):
        overview = overview or Overview(Geometry.of(record.annotation).source, longest)
        overview.add(window, content_of(record, dataset)[0])
    assert overview
    return overview.pixels


def class_mask_of(dataset: Dataset, span: range, size: Size) -> np.ndarray | None:
    void = void_for(dataset.manifest.contents.wide_masks)
    tiles = (
        (window, window.rest_of(Geometry.of(record.annotation)).unmap_mask(record.class_mask, void))
        for window, record in _placed(dataset.read(span))
        if record.class_mask is not None
    )
    return joined(size, tiles, void)


def _placed(tiles: Iterable[Record]) -> Iterator[tuple[Window, Record]]:
    return ((window, record) for record in tiles if (window := whole_of(record.id)[1]))
