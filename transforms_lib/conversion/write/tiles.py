"""Cut an image into tiles, with every kind of label. It is decoded once, and its objects are repaired once."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from PIL import Image

from transforms_lib.conversion.repairs import DECIMALS, describe, is_empty
from transforms_lib.conversion.write.record import EncodedImage, Renderer
from transforms_lib.images import masks
from transforms_lib.images.boxes import box_areas
from transforms_lib.images.encoding import encode_png
from transforms_lib.images.geometry import Fit, Geometry, Size
from transforms_lib.images.polygons import visible_part
from transforms_lib.images.resizing import map_mask, mask_sum, resize, void_of
from transforms_lib.images.tiles import Window, windows
from transforms_lib.records import EncodedRecord, Note, Sample, StoredObject, WholeImage

IN_NO_TILE = "in_no_tile"


class Tiles(NamedTuple):
    image: EncodedImage  # with no pixels
    whole: WholeImage
    records: list[EncodedRecord]
    empty: list[str]  # the ids of those that --drop-empty leaves out
    held: int  # the objects that some tile holds


def cut(renderer: Renderer, sample: Sample, data: bytes | None, notes: list[Note]) -> Tiles:
    """Adds the repairs and dropped objects to `notes`. Raises UnusableImageError."""
    settings, opened = renderer.settings, renderer.open(sample, data, notes)
    fit, size = Fit.of(settings), opened.size
    fits = {window: fit.geometry(window.size) for window in windows(size, settings.tile or 0, settings.overlap)}
    renderer.refuse_too_large(next(iter(fits.values())), opened.frame)
    class_masks, crc = _cut_mask(renderer.class_mask(sample, opened, notes), size, fits)
    pixels = opened.image.decode_for_cutting(opened.turn)
    sample = renderer.finished(sample, opened, notes, np.asarray(pixels) if renderer.step else None)
    image = EncodedImage(b"", None, Fit().geometry(size), opened.frame, sample)
    whole = renderer.record(image, [] if sample.dropped else notes).annotation
    whole.fields = {name: value for name, value in whole.fields.items() if not isinstance(value, np.ndarray)}
    objects, records, empty = _Objects(whole.objects, size, settings.min_visible, settings.min_box or 0), [], []
    for window, geometry in () if sample.dropped else fits.items():
        parts = list(objects.within(window, geometry))
        named = replace(sample, id=window.name(sample.id), file_name=window.file_name(sample.file_name))
        if settings.drop_empty and is_empty(sample, parts):
            empty.append(named.id)
            continue
        encoded = renderer.encoded(_scaled(pixels, window, geometry, settings.interpolation), geometry)
        annotation = renderer.annotation(named, window.cut(size).then(geometry), parts)
        records.append(EncodedRecord(annotation, settings.encoding, encoded, class_masks.get(window)))
    notes += () if sample.dropped else objects.losses()
    records.sort(key=lambda record: not record.annotation.objects)  # for readers that take types from the first
    return Tiles(image, WholeImage(whole, crc), records, empty, int(objects.is_held.sum()))


def _cut_mask(
    mask: np.ndarray | None, size: Size, fits: dict[Window, Geometry]
) -> tuple[dict[Window, bytes], int | None]:
    """With the checksum of the whole."""
    if mask is None:
        return {}, None
    mask, void = map_mask(mask, Fit().geometry(size)), void_of(mask)
    return {at: encode_png(map_mask(mask[at.slices], own, void)) for at, own in fits.items()}, mask_sum(mask)


def _scaled(pixels: Image.Image | np.ndarray, window: Window, geometry: Geometry, interpolation: str) -> np.ndarray:
    if isinstance(pixels, Image.Image):
        return resize(pixels.crop(window), geometry, interpolation)
    tile = pixels[window.slices]
    return tile if geometry.scaled == window.size else resize(Image.fromarray(tile), geometry, interpolation)


class _Objects:
    """Those of the whole image, in its pixels. `least_side` is in those of a stored tile."""

    def __init__(self, objects: list[StoredObject], size: Size, least_share: float, least_side: float) -> None:
        self._objects, self._size, self._least_share, self._least_side = objects, size, least_share, least_side
        self._boxes = np.array([item.box for item in objects]).reshape(-1, 4)
        self._runs = [masks.unpack(item.mask["counts"]) if item.mask else None for item in objects]
        self.is_held = np.zeros(len(objects), bool)

    def within(self, window: Window, geometry: Geometry) -> Iterator[StoredObject]:
        """`geometry` is from the tile."""
        shown = self._boxes.clip(window[:2] * 2, window[2:] * 2)
        rows = np.flatnonzero((shown[:, 2:] > shown[:, :2]).all(1))
        shares = box_areas(shown[rows]) / box_areas(self._boxes[rows])
        for row, share in zip(rows.tolist(), shares.tolist(), strict=True):
            if part := self._part(row, shown[row], share, window, geometry):
                self.is_held[row] = True
                yield part

    def _part(self, row: int, box: np.ndarray, share: float, window: Window, geometry: Geometry) -> StoredObject | None:
        """How much of an object is shown, and its box, are told by its mask, or else its corners, or else its box."""
        item, runs, cut = self._objects[row], self._runs[row], window.cut(self._size)
        corners = np.reshape(item.corners or (), (-1, 2))
        is_cut, own = share < 1, None if runs is None else masks.map_runs(runs, cut)
        if is_cut and item.corners:
            share, corners, box = visible_part(corners, window)
        if is_cut and runs is not None and own is not None and runs[1::2].any():
            share = own[1::2].sum() / runs[1::2].sum()
            box = masks.bounds_of_runs(own, window.size) + window[:2] * 2
        placed = cut.then(geometry)
        box = placed.clip_boxes(placed.map_boxes(box))[0].round(DECIMALS)
        side = (box[2:] - box[:2]).min()
        if share < self._least_share or min(share, side) <= 0 or (is_cut and side < self._least_side):
            return None
        part = replace(item, box=box.tolist(), area=round(item.area * float(share) * math.prod(placed.scale), DECIMALS))
        if own is not None:
            part.mask = masks.rle_of(own if geometry.is_identity else masks.map_runs(own, geometry), geometry.canvas)
        if item.keypoints:
            points = geometry.map_keypoints(cut.map_keypoints(np.reshape(item.keypoints, (-1, 3))))
            part.keypoints = points.round(DECIMALS).ravel().tolist()
        if item.corners:
            part.corners = placed.map_points(corners).round(DECIMALS).ravel().tolist()
        return part

    def losses(self) -> Iterator[Note]:
        for item in (self._objects[row] for row in np.flatnonzero(~self.is_held)):
            yield Note("dropped_object", IN_NO_TILE, f"{describe(item)} shows too little in any one tile")
