"""One record as a picture, with its boxes, masks, keypoints and dropped objects as layers over it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageColor

from transforms_lib.dataset.manifest import LedgerLine
from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.record import Record
from transforms_lib.images import masks
from transforms_lib.images.geometry import Geometry
from transforms_lib.images.poses import Pose, pose
from transforms_lib.images.resizing import void_of
from transforms_lib.records import StoredObject
from transforms_lib.reports import page
from transforms_lib.reports.page import mask_shares, visible_image

_NUMBER = r"(-?[\d.]+(?:e[+-]\d+)?)"
_DESCRIBED = re.compile(rf"(.*) at \[{', '.join([_NUMBER] * 4)}\] ")  # as by `conversion.repairs.describe`
_STATED_SIZE = re.compile(r"states (\d+)x(\d+)")
_FARTHEST_FRACTION = 1.5
_LEAST_SHARE = 0.03  # of the picture's longer side, so that a box with no area, or outside, can be seen
MOST_OBJECTS = 100

_CLEAR, _VOID_SHADE = len(page.PALETTE), len(page.PALETTE) + 1  # in a mask layer, after the class colours
# A light fill inside a solid edge, so that a mask is plain to see and the pixels keep their colour.
_FILLS = [*(f"{colour}38" for colour in page.PALETTE), "#00000000", "#ffffff99"]
_EDGES = [*(f"{colour}ff" for colour in page.PALETTE), *_FILLS[_CLEAR:]]


def dropped_boxes(notes: list[LedgerLine], geometry: Geometry) -> Iterator[page.Box]:
    for line in notes:
        if line.reason == "size_rescaled" and (stated := _STATED_SIZE.search(line.detail)):
            geometry = geometry._replace(source=(int(stated[1]), int(stated[2])))
    least = _LEAST_SHARE * max(geometry.canvas)
    for line in notes:
        if line.action == "dropped_object" and (described := _DESCRIBED.match(line.detail)):
            corners = np.array(described.groups()[1:], float).reshape(2, 2)
            are_fractions = 0 < corners.max() <= _FARTHEST_FRACTION  # as a source such as YOLO states them
            low, high = np.sort(geometry.map_points(corners * geometry.source if are_fractions else corners), axis=0)
            low = low.clip(0, np.subtract(geometry.canvas, least).clip(0))
            high = np.minimum(np.maximum(high, low + least), geometry.canvas)
            yield page.Box([*low.tolist(), *high.tolist()], f"dropped {described[1]}: {line.reason}", "dropped", {})


class Exhibit(NamedTuple):
    split: str
    id: str
    picture: page.Picture
    objects: int
    drawn: int  # of the objects
    labels: list[int]  # of all that it shows
    mask_layers: list[str]  # data URIs
    poses: list[Pose]
    classes: list[tuple[str, str]]  # the name and colour of the image's class, or of those in its class mask
    captions: list[str]
    notes: list[LedgerLine]


def exhibit(dataset: Dataset, position: int, notes: list[LedgerLine], side: int) -> Exhibit:
    record, manifest = dataset[position], dataset.manifest
    about, names = record.annotation, {item.label: item.name for item in manifest.classes}
    objects = _one_of_each_class_first(about.objects)[:MOST_OBJECTS]
    boxes = [*dropped_boxes(notes, Geometry.of(about)), *map(_box, objects)]
    whole = [*record.image_labels, *mask_shares(record)]
    return Exhibit(
        dataset.split,
        record.id,
        page.Picture(page.thumbnail_uri(visible_image(record, dataset), side), about.width, about.height, boxes),
        len(about.objects),
        len(objects),
        sorted({*whole, *(item.label for item in objects)}),
        _mask_layers(record, objects, side),
        [pose(item.keypoints, manifest.keypoint_names.get(item.label, [])) for item in objects if item.keypoints],
        [(names.get(label, f"class {label}"), page.colour_of(label)) for label in whole],
        record.captions,
        notes,
    )


def _one_of_each_class_first(objects: list[StoredObject]) -> list[StoredObject]:
    """Where not all can be drawn, so that a picture has the classes that it was chosen for."""
    if len(objects) <= MOST_OBJECTS:
        return objects
    largest = {item.label: item for item in sorted(objects, key=lambda item: item.area)}
    return sorted(objects, key=lambda item: item is not largest[item.label])


def _box(item: StoredObject) -> page.Box:
    doubt = " (crowd)" if item.crowd else " (difficult)" if item.difficult else ""
    attributes = {"data-label": item.label, "style": f"--colour: {page.colour_of(item.label)}"}
    return page.Box(
        item.box,
        item.name + doubt,
        "doubtful" if doubt else "",
        attributes,
        page.path_of([item.corners] if item.corners else []),
    )


def _mask_layers(record: Record, objects: list[StoredObject], side: int) -> list[str]:
    layers = []
    if record.class_mask is not None:
        shades = (np.arange(void_of(record.class_mask) + 1) % len(page.PALETTE)).astype(np.uint8)
        shades[[0, -1]] = _CLEAR, _VOID_SHADE
        layers.append(shades[record.class_mask])
    if masked := [item for item in objects if item.mask]:
        layer = np.full((record.annotation.height, record.annotation.width), _CLEAR, np.uint8)
        for item in sorted(masked, key=lambda item: -item.area):  # so that a table does not hide what is on it
            layer[masks.decode_rle(item.mask) > 0] = item.label % len(page.PALETTE)
        layers.append(layer)
    return [_layer_uri(layer, side) for layer in layers]


def _layer_uri(shades: np.ndarray, side: int) -> str:
    small = Image.fromarray(shades)
    small.thumbnail((side, side), Image.Resampling.NEAREST, reducing_gap=None)
    is_edge = cv2.morphologyEx(np.asarray(small), cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) > 0
    layer = Image.fromarray(np.asarray(small) + is_edge * np.uint8(len(_FILLS)))
    layer.putpalette([part for shade in _FILLS + _EDGES for part in ImageColor.getrgb(shade)], "RGBA")
    return page.data_uri(layer, "png")
