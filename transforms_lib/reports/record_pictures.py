"""A stored record as a figure: its labels and captions, and the objects that the ledger says it lost."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from transforms_lib.conversion.repairs import described_in
from transforms_lib.conversion.write.record import stated_size_in
from transforms_lib.dataset.manifest import LedgerLine, Manifest
from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError
from transforms_lib.images.geometry import Geometry
from transforms_lib.images.patches import Patch
from transforms_lib.images.poses import pose
from transforms_lib.images.resizing import void_of
from transforms_lib.records import StoredObject
from transforms_lib.reports.page import colour_of
from transforms_lib.reports.pictures import Box, Figure, Picture, path_of, regions, whole

_FARTHEST_FRACTION = 1.5


def visible_image(record: Record, dataset: Dataset) -> Image.Image:
    try:
        pixels = record.pixels
    except (OSError, ValueError) as error:
        raise InputError(
            f"Image {record.id} in split {dataset.split!r} of {dataset.path} can't be decoded ({error}). "
            "Run `shardwright verify`; if that finds nothing, convert again without --trust-images."
        ) from error
    return Image.fromarray(dataset.manifest.normalization.undo(pixels))


def unnamed_class(label: int, manifest: Manifest) -> str:
    return "background" if manifest.classes and not label else f"class {label}"


def labels_geometry(record: Record, notes: Sequence[LedgerLine]) -> Geometry:
    """From the frame in which the source's objects were drawn to the stored pixels."""
    geometry = Geometry.of(record.annotation)
    for line in notes:
        if line.reason == "size_rescaled" and (stated := stated_size_in(line.detail)):
            geometry = geometry._replace(source=stated)
    return geometry


def figure_of(record: Record, manifest: Manifest, notes: Sequence[LedgerLine]) -> Figure:
    """With no pixels yet. `notes` are all the ledger's lines about its image."""
    objects, names = record.annotation.objects, {item.label: item.name for item in manifest.classes}
    dropped = list(_dropped(notes, labels_geometry(record, notes), is_tile=bool(manifest.settings.get("tile"))))
    boxes = [*dropped, *map(_box, objects), *_regions(record, manifest)]
    poses = [pose(item.keypoints, manifest.keypoint_names.get(item.label, [])) for item in objects if item.keypoints]
    labels = {*record.image_labels, *(box.attributes["data-label"] for box in boxes if box.attributes)}
    return Figure(
        record.id,
        Picture(whole(record.size), [], boxes, [each for each in poses if each.points]),
        about="{} · {}×{}".format(record.split, *record.size),
        classes=[(names.get(label, f"class {label}"), colour_of(label)) for label in record.image_labels],
        captions=record.captions,
        notes=notes,
        attributes={"data-split": record.split, "data-labels": " ".join(sorted(map(str, labels)))},
    )


def _box(item: StoredObject) -> Box:
    name = item.name + (" (crowd)" if item.crowd else " (difficult)" if item.difficult else "")
    if item.corners:
        kind, lines = "shaped", [np.reshape(item.corners, (4, 2))[[0, 1, 2, 3, 0]].astype(float)]
    else:
        kind, lines = "masked", Patch.of_rle(item.mask).outlines() if item.mask else []
    kinds = f"stored {kind if lines else ''} {'doubtful' if item.crowd or item.difficult else ''}"
    return Box(item.box, name, kinds, name, colour_of(item.label), {"data-label": item.label}, path_of(lines))


def _regions(record: Record, manifest: Manifest) -> Iterator[Box]:
    if (mask := record.class_mask) is None:
        return
    classes, void = {item.label: item for item in manifest.classes}, void_of(mask)

    def name_of(label: int) -> str:
        return "void" if label == void else classes[label].name if label in classes else unnamed_class(label, manifest)

    for box in regions(mask, name_of, record.size):
        if box.attributes["data-label"] == void:
            yield box._replace(kind="region void", colour="", attributes={})
        else:
            yield box._replace(kind="region background") if box.label.strip("_").lower() == "background" else box


def _dropped(notes: Sequence[LedgerLine], geometry: Geometry, is_tile: bool) -> Iterator[Box]:
    """One that lay outside the image is drawn on the nearest edge, but not on that of every tile."""
    for line in notes:
        if line.action != "dropped_object" or not (described := described_in(line.detail)):
            continue
        corners = np.array(line.object.box if line.object else described[1], float).reshape(2, 2)
        are_fractions = not line.object and 0 < corners.max() <= _FARTHEST_FRACTION  # as YOLO states them
        corners = np.sort(corners * geometry.source if are_fractions else corners, axis=0).clip(0, geometry.source)
        placed = geometry.map_points(corners)
        box = Box(placed.ravel().tolist(), f"dropped {described[0]}", "dropped", f"dropped: {line.reason}")
        if not is_tile or box.touches(whole(geometry.canvas)):
            yield box._replace(corners=placed.clip(0, geometry.canvas).ravel().tolist())
