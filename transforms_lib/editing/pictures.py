"""For `remove`: what an image shows, from its record or else from where the dataset read it."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Collection, Iterable

import cv2
import numpy as np

from transforms_lib.conversion.fetch.packs import downloaded
from transforms_lib.conversion.reuse.earlier import prefixed
from transforms_lib.dataset.manifest import Manifest
from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.record import Record
from transforms_lib.dataset.whole_images import content_of
from transforms_lib.errors import ShardwrightError
from transforms_lib.images.decoding import read_contents
from transforms_lib.images.geometry import Fit, Geometry, Size
from transforms_lib.images.tiles import windows
from transforms_lib.records import Sample
from transforms_lib.selection.removed import Picture, Region, Shown, is_side_of, region_of, views
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.reading import Request
from transforms_lib.sources.shares import read_whole

Image = tuple[str, str]  # split, and id of the whole image


def shown_in(record: Record, dataset: Dataset) -> Shown:
    geometry = Geometry.of(record.annotation)
    shortest = min(record.annotation.content_width, record.annotation.content_height)

    @functools.cache
    def pixels(side: int) -> np.ndarray:
        content, scale = content_of(record, dataset)[0], 2 * side / shortest
        return content if scale >= 1 else cv2.resize(content, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    return Shown(geometry.source, region_of(geometry), pixels)


def find_in_sources(dataset: str, manifest: Manifest, images: Collection[Image]) -> dict[Image, Picture]:
    """For those that a filter left out, and whose copies may have been stored. A source may be gone or changed."""
    found, settings = {}, manifest.made_with

    def look_among(samples: Iterable[Sample], source: str = "") -> None:
        for sample, (split, image_id) in ((each, image) for each in samples for image in images):
            if image_id == prefixed(source, sample.id) and is_side_of(split, sample.split, settings):
                for shown in views(sample, next(read_contents([sample.image])) or b"", settings):
                    found[split, image_id] = shown.as_picture(split, image_id, _stored_region(shown.size, settings))

    look_among(downloaded(dataset, {image_id for _, image_id in images}))
    for name, path in manifest.source_paths.items():
        with contextlib.suppress(ShardwrightError), tempfile.TemporaryDirectory() as scratch:
            reading = dataclasses.replace(settings, source_format=manifest.decided[name].format or None, split=())
            read = read_whole(Request(path, reading, manifest.decided[name], scratch)) if path else ()
            look_among((each for each in read if isinstance(each, Sample) and each.image), name)
    return found


def _stored_region(size: Size, settings: Settings) -> Region:
    """Of an image of this size, or of its middle tile."""
    if settings.tile:
        tiles = windows(size, settings.tile, settings.overlap)
        return region_of(tiles[len(tiles) // 2].cut(size))
    return region_of(Fit.of(settings).geometry(size))
