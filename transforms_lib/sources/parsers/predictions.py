"""The folder that `predict` wrote, read back as labels for the records that the model ran on."""

import collections
import math
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
import numpy as np

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.images import masks
from transforms_lib.images.geometry import Geometry
from transforms_lib.records import Object, source_id
from transforms_lib.sources.files.listing import RUN_OF_PREDICT, Part, is_image, stem_of
from transforms_lib.sources.parsers import delimited
from transforms_lib.sources.parsers.shapes import flat_keypoints, to_corners
from transforms_lib.sources.values import to_number
from transforms_lib.storage.names import folded, safe_stem
from transforms_lib.storage.output_folder import OutputFolder
from transforms_lib.text.tables import from_text

DETECTIONS, NAMES, PREDICTIONS, MASKS = "detections.json", "names.txt", "predictions.csv", "masks"
_SEEN = 0.5  # the least confidence of a keypoint that is labelled


class Result(msgspec.Struct, gc=False, omit_defaults=True):
    """An entry of COCO's results format."""

    image_id: int | str
    category_id: int
    score: float
    bbox: tuple[float, float, float, float] | None = None
    segmentation: Any = None
    keypoints: Any = None
    poly: Any = None  # the corners of an oriented box
    file_name: Any = None  # Ultralytics adds it

    def as_object(self, name: str | None, geometry: Geometry) -> Object:
        """In the pixels of a record that went through this geometry."""
        box = geometry.map_boxes(np.array(to_corners(self.bbox or [math.nan] * 4, "xywh")))
        x1, y1, x2, y2 = geometry.clip_boxes(box)[0].round(4).tolist()
        item = Object(name, (x1, y1, x2, y2), self.category_id, score=self.score)
        if self.segmentation:
            runs, _ = masks.trace(msgspec.json.encode(self.segmentation), geometry.source)
            runs = masks.map_runs(runs, geometry)
            item.area = float(runs[1::2].sum())
            item.segmentation = msgspec.json.encode(masks.rle_of(runs, geometry.canvas))
        if self.keypoints:
            points = geometry.map_keypoints(np.reshape(self.keypoints, (-1, 3))).round(4).tolist()
            item.keypoints = flat_keypoints([(x, y, 2 * (confidence >= _SEEN)) for x, y, confidence in points])
        if self.poly:
            item.corners = geometry.map_points(np.reshape(self.poly, (4, 2))).round(4).ravel().tolist()
        return item


class Run(msgspec.Struct, frozen=True):
    """What the results of `predict` do not say of themselves."""

    dataset: str
    split: str
    digest: str  # of that split
    model: str
    task: str
    classes: dict[int, str]  # by category id, or by the value in a class mask

    @classmethod
    def find(cls, folder: str) -> "Run | None":
        return OutputFolder(folder).find(RUN_OF_PREDICT, cls)


def read_detections(folder: str) -> dict[str, list[Result]]:
    """By image id."""
    path, by_image = storage.join(folder, DETECTIONS), collections.defaultdict(list)
    try:
        for result in msgspec.json.decode(storage.read_text(path), type=list[Result]):
            by_image[str(result.image_id)].append(result)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is not a list of detections ({error}). Run `shardwright predict` again.") from None
    return by_image


def read_class_scores(folder: str) -> dict[str, dict[str, float]]:
    """A classifier's, by image id and class."""
    part = Part.at(path := storage.join(folder, PREDICTIONS))
    columns = "image_id", "class", "score"
    header = part and delimited.find_header(delimited.lines_of(part), columns.__contains__)
    if not (part and header and set(header.names).issuperset(columns)):
        raise InputError(
            f"{path} is missing, or lacks the columns {', '.join(columns)}. Run `shardwright predict` again."
        )
    scores: dict[str, dict[str, float]] = collections.defaultdict(dict)
    for place, row, fault in delimited.entries(delimited.lines_of(part), header):
        if fault or math.isnan(score := to_number(row.get("score"))):
            raise InputError(f"{path}, {place}, {fault or 'has no score'}. Correct it.")
        scores[from_text(row["image_id"])][from_text(row["class"])] = score
    return scores


def likely_classes(scores: dict[str, float], conf: float, several: bool) -> list[str]:
    """The best, or with `several` all, of those that score `conf` or more."""
    ranked = sorted((name for name in scores if scores[name] >= conf), key=lambda name: -scores[name])
    return ranked if several else ranked[:1]


def mask_names(ids: Sequence[str]) -> dict[str, str]:
    """By image id. The stems are those of the images' files if all can be, or else the numbers that loaders give."""
    stems: Collection[str] = [stem_of(name) if is_image(name) else name for name in ids]
    if len(set(map(folded, stems))) < len(ids) or any(stem != safe_stem(stem) for stem in stems):
        stems = [str(source_id(name)) for name in ids]
    return {name: f"{MASKS}/{stem}.png" for name, stem in zip(ids, stems, strict=True)}
