"""Decoded batches of tiles, as a batch for each whole image."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from transforms_lib.errors import InputError
from transforms_lib.images.encoding import decode_png, encode_png
from transforms_lib.images.geometry import Fit, Geometry, Size
from transforms_lib.images.resizing import void_of
from transforms_lib.images.tiles import Window, joined, whole_of
from transforms_lib.prediction.merging import View, merge_classes, merge_objects
from transforms_lib.prediction.postprocess import DecodedBatch, Postprocess
from transforms_lib.prediction.protocols import protocol_of
from transforms_lib.settings.prediction import PredictionSettings


def merged(
    batches: Iterable[DecodedBatch], settings: PredictionSettings, are_fractions: bool
) -> Iterator[DecodedBatch]:
    """In source pixels. The batches must hold all the tiles of an image, or none."""
    of_image: dict[str, dict[Window, tuple[DecodedBatch, int, Geometry]]] = collections.defaultdict(dict)
    for batch in batches:
        for at, (name, geometry) in enumerate(zip(batch.names, batch.geometries, strict=True)):
            if not geometry:
                raise InputError(f"{batch.paths[at]} does not say where {name} lies. Give OutputWriter the targets.")
            image, window = whole_of(name)
            if (
                of_image[image].setdefault(window or Window(0, 0, *_size(geometry)), (batch, at, geometry))[0]
                is not batch
            ):
                raise InputError(f"{batch.paths[at]} has outputs for {name} again. Save each tile once.")
    for image, tiles in of_image.items():
        tiles = dict(sorted(tiles.items(), key=lambda item: item[0]))
        first, at, geometry = next(iter(tiles.values()))
        size = _size(geometry)
        whole = DecodedBatch(
            [first.paths[at]], [image], [Fit().geometry(size)], first.found[:0], first.device, first.channels, 0, None
        )
        if settings.task == "semantic":
            masks = ((window, decode_png(batch.class_masks[at])) for window, (batch, at, _) in tiles.items())
            mask = joined(size, masks, void_of(decode_png(first.class_masks[at])))
            assert mask is not None
            yield whole._replace(class_masks=[encode_png(mask)])
            continue
        views = [_view(window, *tile, settings, are_fractions) for window, tile in tiles.items()]
        if settings.task == "classifier":
            found = merge_classes(views, bool(settings.single_label))
        else:
            found = merge_objects(views, size, settings.tile_overlap)
        yield whole._replace(found=found)


def _size(geometry: Geometry) -> Size:
    return round(geometry.source[0]), round(geometry.source[1])


def _view(
    window: Window, batch: DecodedBatch, at: int, geometry: Geometry, settings: PredictionSettings, are_fractions: bool
) -> View:
    found = batch.found[slice(*np.searchsorted(batch.found.images, [at, at + 1]))]
    if not settings.head_spec.task:
        protocol = protocol_of(settings)._replace(clips=True)
        found = Postprocess(np.zeros(0), {at: window.rest_of(geometry)}, are_fractions, protocol).in_source_pixels(
            found
        )
    return View(window, dataclasses.replace(found, images=np.zeros_like(found.images)))
