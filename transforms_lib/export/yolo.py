"""YOLO: data.yaml, images/SPLIT/ and labels/SPLIT/, with a line for each object, in fractions of the image."""

import itertools

import cv2
import numpy as np
import yaml

from transforms_lib.augment.targets import mirrored_order, tell_sides
from transforms_lib.dataset.manifest import Manifest
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError
from transforms_lib.export.target import Entry, Indexes, Lines, Name, Target
from transforms_lib.images.masks import decode_rle
from transforms_lib.json_values import Json
from transforms_lib.records import StoredObject
from transforms_lib.settings.export import ExportSettings
from transforms_lib.sources.parsers.shapes import corners

_POINTS_COMPARED = 64  # of each ring, in looking for a short seam
# The first that a dataset has is its default.
_NEEDS = {"segment": "masks", "obb": "corners", "pose": "keypoints", "detect": None}


def rings_of(mask: np.ndarray) -> list[np.ndarray]:
    """The outline (N, 2) of each part and each hole, along the edges of the pixels."""
    left, top, width, height = cv2.boundingRect(mask)
    # OpenCV joins the centres of the outermost pixels. At twice the size, each of those is nearest to one corner.
    doubled = mask[top : top + height, left : left + width].repeat(2, axis=0).repeat(2, axis=1)
    contours = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0] if width else ()
    rings = ((contour[:, 0] + 1) // 2 + (left, top) for contour in contours)
    return [ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)] for ring in rings]


def joined(rings: list[np.ndarray]) -> np.ndarray:
    """Out along one side of each ring and back along the other, so that each seam is walked twice and has no area."""
    outward, back, entrance = [], [], 0
    for ring, following in itertools.pairwise(rings):
        ring = np.roll(ring, -entrance, axis=0)
        way_out, entrance = _nearest(ring, following)
        outward.append(ring[: way_out + 1])
        back += [ring[:1], ring[way_out:]]
    last = np.roll(rings[-1], -entrance, axis=0)
    return np.concatenate([*outward, last, last[:1], *reversed(back)])[:-1]


def _nearest(one: np.ndarray, other: np.ndarray) -> tuple[int, int]:
    step, other_step = (1 + len(ring) // _POINTS_COMPARED for ring in (one, other))
    distances = np.abs(one[::step, None] - other[None, ::other_step]).sum(axis=2)
    row, column = divmod(int(distances.argmin()), distances.shape[1])
    return row * step, column * other_step


class Yolo(Target):
    title = "YOLO"

    def __init__(self, manifest: Manifest, splits: list[str], settings: ExportSettings) -> None:
        super().__init__(manifest, splits, settings)
        self._task = settings.task or next(task for task, kind in _NEEDS.items() if manifest.contents.has(kind))
        if not manifest.contents.has(needed := _NEEDS[self._task]):
            raise InputError(f"--task {self._task} needs {needed}, and the dataset has none. Give --task detect.")
        self.holds = frozenset([needed] if needed else [])
        self._indexes = {item.label: item.index for item in manifest.classes if item.index is not None}

    def image_folder(self, split: str) -> str:
        return f"images/{split}"

    def label_folders(self, split: str) -> dict[str, str]:
        return {f"labels/{split}": ".txt"}

    def entry(self, record: Record, name: Name, image_file: str) -> Entry:
        about, entry, lines = record.annotation, Entry(), []
        for item in about.objects:
            if item.crowd or item.label not in self._indexes:
                entry.losses["crowds" if item.crowd else "background"] += 1
                entry.objects_left_out += 1
            else:
                numbers = [self._indexes[item.label], *self._fractions(item, about.width, about.height, entry)]
                lines.append(" ".join(f"{number:.8f}".rstrip("0").rstrip(".") for number in numbers) + "\n")
        entry.files[f"labels/{name.split}/{name.stem}.txt"] = "".join(lines).encode()
        return entry

    def _fractions(self, item: StoredObject, width: int, height: int, entry: Entry) -> list[float]:
        if self._task == "segment":
            return (_polygon(item, entry) / (width, height)).ravel().tolist()
        if self._task == "obb":
            points = np.reshape(item.corners or [], (4, 2)) / (width, height)
            entry.losses["corners_clipped"] += bool((abs(points - points.clip(0, 1)) * (width, height) > 0.5).any())
            return points.clip(0, 1).ravel().tolist()
        x1, y1, x2, y2 = item.box
        box = [(x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height]
        if self._task == "pose":
            return box + (np.reshape(item.keypoints or [], (-1, 3)) / (width, height, 1)).ravel().tolist()
        return box

    def indexes(self, lines: Lines) -> Indexes:
        """With no `path`, so that the folder can be moved."""
        others = {f"{split}_split": split for split in self.splits if split not in self.roles.values()}
        content: Json = {key: self.image_folder(split) for key, split in (self.roles | others).items()}
        names = {item.index: item.name for item in self.manifest.classes if item.index is not None}
        content |= {"nc": len(names), "names": dict(sorted(names.items()))}
        content |= self._pose() if self._task == "pose" else {}
        texts = itertools.chain(names.values(), *self.manifest.keypoint_names.values())
        is_plain = all(map(str.isprintable, texts))  # unescaped, U+0085 and its like would be read as line breaks
        return {"data.yaml": [yaml.safe_dump(content, sort_keys=False, allow_unicode=is_plain).encode()]}

    def _pose(self) -> Json:
        count, by_label = self.manifest.contents.keypoints, self.manifest.keypoint_names
        names = {index: by_label[label] for label, index in self._indexes.items() if label in by_label}
        orders = {(*mirrored_order(tuple(own)), *range(len(own), count)) for own in names.values()}
        serves_all = len(orders) == 1 and all(map(tell_sides, names.values()))
        flip = {"flip_idx": list(min(orders))} if serves_all else {}
        return {"kpt_shape": [count, 3], **flip, **({"kpt_names": names} if names else {})}

    def warnings(self) -> list[str]:
        warnings = [
            f"Split {split!r} is not YOLO's train, val or test. To use it, name {self.image_folder(split)} as one."
            for split in self.splits
            if split not in self.roles.values()
        ]
        for role in sorted({"train", "val"} - self.roles.keys()):
            warnings.append(f"data.yaml has no `{role}`, which training needs. Add one, or convert with --holdout.")
        return warnings


def _polygon(item: StoredObject, entry: Entry) -> np.ndarray:
    rings = rings_of(decode_rle(item.mask))
    if not rings:
        entry.losses["masks_empty"] += 1
        return np.array(corners(tuple(item.box)))  # type: ignore[arg-type]
    polygon = joined(rings)
    entry.losses["masks_joined"] += len(rings) > 1
    entry.losses["boxes_moved"] += bool(np.abs(np.r_[polygon.min(axis=0), polygon.max(axis=0)] - item.box).max() > 1)
    return polygon
