"""One record as a picture, with its boxes, masks and keypoints as layers over it."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageFilter

from transforms_lib.images import masks
from transforms_lib.images.resizing import VOID
from transforms_lib.records import StoredObject
from transforms_lib.reports import page
from transforms_lib.reports.inspection.pixels import visible_image
from transforms_lib.shards.dataset import Dataset
from transforms_lib.shards.record import Record

SIDE = 384
MOST_OBJECTS = 100

_CLEAR, _VOID_SHADE = len(page.PALETTE), len(page.PALETTE) + 1  # in a mask layer, after the class colours
# A light fill inside a solid edge, so that a mask is plain to see and the pixels keep their colour.
_FILLS = [*(f"{colour}38" for colour in page.PALETTE), "#00000000", "#ffffff99"]
_EDGES = [*(f"{colour}ff" for colour in page.PALETTE), *_FILLS[_CLEAR:]]


class Keypoint(NamedTuple):
    x: float
    y: float
    visible: bool
    name: str


class Exhibit(NamedTuple):
    split: str
    id: str
    picture: page.Picture
    objects: int
    mask_layers: list[str]  # data URIs
    keypoints: list[Keypoint]
    classes: list[tuple[str, str]]  # the name and colour of the image's class, or of those in its class mask
    captions: list[str]


def exhibit(dataset: Dataset, position: int) -> Exhibit:
    record, manifest = dataset[position], dataset.manifest
    objects = record.annotation.objects[:MOST_OBJECTS]
    boxes = [page.Box(item.box, _label(item), page.colour_of(item.label), _is_doubtful(item)) for item in objects]
    return Exhibit(
        dataset.split,
        record.id,
        page.picture(visible_image(record, dataset), boxes, SIDE),
        len(record.annotation.objects),
        _mask_layers(record, objects),
        [point for item in objects for point in _keypoints(item, manifest.keypoint_names.get(item.label, []))],
        _whole_image_classes(record, {item.label: item.name for item in manifest.classes}),
        record.captions,
    )


def _is_doubtful(item: StoredObject) -> bool:
    return item.crowd or item.difficult


def _label(item: StoredObject) -> str:
    return item.name + (" (crowd)" if item.crowd else " (difficult)" if item.difficult else "")


def _keypoints(item: StoredObject, names: list[str]) -> list[Keypoint]:
    points = np.reshape(item.keypoints or [], (-1, 3)).tolist()
    return [
        Keypoint(x, y, visibility > 1, names[number] if number < len(names) else str(number))
        for number, (x, y, visibility) in enumerate(points)
        if visibility
    ]


def _whole_image_classes(record: Record, names: dict[int, str]) -> list[tuple[str, str]]:
    labels = [] if record.label is None else [record.label]
    if record.class_mask is not None:
        labels += [label for label in np.unique(record.class_mask).tolist() if label not in (0, VOID)]
    return [(names.get(label, f"class {label}"), page.colour_of(label)) for label in labels]


def _mask_layers(record: Record, objects: list[StoredObject]) -> list[str]:
    layers = []
    if record.class_mask is not None:
        shades = np.arange(256, dtype=np.uint8) % len(page.PALETTE)
        shades[[0, VOID]] = _CLEAR, _VOID_SHADE
        layers.append(shades[record.class_mask])
    if masked := [item for item in objects if item.mask]:
        layer = np.full((record.annotation.height, record.annotation.width), _CLEAR, np.uint8)
        for item in sorted(masked, key=lambda item: -item.area):  # so that a table does not hide what is on it
            layer[masks.decode_rle(item.mask) > 0] = item.label % len(page.PALETTE)
        layers.append(layer)
    return list(map(_layer_uri, layers))


def _layer_uri(shades: np.ndarray) -> str:
    small = Image.fromarray(shades)
    small.thumbnail((SIDE, SIDE), Image.Resampling.NEAREST, reducing_gap=None)
    is_edge = np.asarray(small.filter(ImageFilter.MinFilter(5))) != np.asarray(small.filter(ImageFilter.MaxFilter(5)))
    layer = Image.fromarray(np.asarray(small) + is_edge * np.uint8(len(_FILLS)))
    layer.putpalette([part for shade in _FILLS + _EDGES for part in ImageColor.getrgb(shade)], "RGBA")
    return page.data_uri(layer, "png")
