"""What a model found in each tile of an image and in the whole of it, as one result for that image.

Two detections of different views are one object if they agree in the part of the image that both views show. Two of the
same view never are, so neighbours stay apart. An object is taken from a tile that shows all of it, if there is one.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from transforms_lib.detection.detections import Detections
from transforms_lib.images.boxes import TINY, box_areas, box_ious, box_sides, shared_boxes
from transforms_lib.images.geometry import Size
from transforms_lib.images.patches import Patch
from transforms_lib.images.polygons import enclosing_boxes
from transforms_lib.images.tiles import Window
from transforms_lib.records import Rle

_NEAR_EDGE = 0.01  # of a tile's side, within which a box is taken to be cut by the edge
_AGREEMENT = 0.5  # the IoU of two views of one object
_MOSTLY = 0.7  # of a box, to lie within another
_CLOSE = 0.8  # the IoU at which joined parts are believed over the whole image's coarser view
_COARSE = 0.05  # of the image's side. The whole image's view of a shorter object is too blurred to add anything
_COMPARABLE, _AS_SURE = 0.5, 0.9  # ratios of scores
_OUTWARDS = np.array([-1, -1, 1, 1])


class View(NamedTuple):
    window: Window
    found: Detections  # in the window's pixels


def merge_classes(views: Sequence[View], single_label: bool) -> Detections:
    """The mean probability of each class, best first; or where an image may have several, its highest value."""
    found = Detections.joined([view.found for view in views])
    classes, of_class = np.unique(found.classes, return_inverse=True)
    scores = np.bincount(of_class, found.scores) / len(views)
    if not single_label:
        scores = _greatest(of_class, found.scores, True, len(classes))
    order = np.argsort(-scores, kind="stable")
    return Detections(np.zeros_like(classes), classes[order], np.zeros((len(classes), 4)), scores[order])


def merge_objects(views: Sequence[View], size: Size, overlap: float) -> Detections:
    """In the image's pixels, best first."""
    sightings = _Sightings(views, size)
    objects = sightings.objects(sightings.groups(abut=overlap < 3 * _NEAR_EDGE))
    kept = np.flatnonzero(~sightings.are_redundant(objects))
    kept = kept[np.argsort(-objects.scores[kept], kind="stable")]
    merged = sightings.found[objects.leaders[kept]]
    merged = dataclasses.replace(merged, boxes=objects.boxes[kept], scores=objects.scores[kept])
    return sightings.with_labels(merged, objects.leaders[kept].tolist(), objects.parts)


class _Objects(NamedTuple):
    leaders: np.ndarray  # the row of each one's best detection
    boxes: np.ndarray
    scores: np.ndarray
    is_open: np.ndarray  # whether it ends at a seam
    is_sharp: np.ndarray  # whether tiles have seen all its sides
    parts: dict[int, list[int]]  # by the leader, where it is joined from several rows


class _Sightings:
    """The detections of all views, in one table. Masks stay in their windows' pixels until they are kept."""

    def __init__(self, views: Sequence[View], size: Size) -> None:
        views = sorted(views, key=lambda view: view.window.size == size)  # with that of the whole image last
        self._size, self._views = size, np.arange(len(views)).repeat([len(view.found) for view in views])
        self._windows = windows = np.array([view.window for view in views], float)[self._views]
        found, origins = Detections.joined([view.found for view in views]), windows[:, None, :2]
        self.found = dataclasses.replace(
            found,
            images=np.zeros(len(found), int),
            boxes=found.boxes + windows[:, [0, 1, 0, 1]],
            corners=None if found.corners is None else found.corners + origins,
            keypoints=None if found.keypoints is None else found.keypoints + np.pad(origins, ((0, 0), (0, 0), (0, 1))),
        )
        is_seam = windows != (0, 0, *size)
        self._is_whole = ~is_seam.any(1) & (len(views) > 1)
        self._margins = 1 + _NEAR_EDGE * box_sides(windows).max(1, keepdims=True) * ~self._is_whole[:, None]
        self._cut = is_seam & ((windows - self.found.boxes) * _OUTWARDS <= self._margins)  # on each side

    def groups(self, abut: bool) -> np.ndarray:
        """For each detection, a row that stands for all those of its object. Tiles `abut` if they hardly overlap."""
        found = self.found
        first, second = _touching(found.boxes + self._cut * self._margins * _OUTWARDS, found.classes, self._size)
        first, second = (each[self._views[first] < self._views[second]] for each in (first, second))
        shared = shared_boxes(self._windows[first], self._windows[second])
        reach = abut * np.minimum(self._margins[first], self._margins[second])  # by which what is cut is taken to go on
        reach = np.tile(box_sides(shared) < 2 * reach, 2) * reach * _OUTWARDS
        one, other = (
            shared_boxes(found.boxes[rows] + reach * self._cut[rows], shared + reach) for rows in (first, second)
        )
        agreement = box_ious(one, other)
        meet = reach.any(1) & self._cut[first].any(1) & self._cut[second].any(1)  # of which one may be a mere tip
        smaller = np.minimum(box_areas(one), box_areas(other)).clip(TINY)
        agreement[meet] = (box_areas(shared_boxes(one, other)) / smaller)[meet]
        pairs = np.flatnonzero(agreement >= _AGREEMENT)
        merit, has_whole = agreement * np.sqrt(found.scores[first] * found.scores[second]), self._is_whole[second]
        # The whole image's view may blur two objects into one, so it comes last, and joins only the largest.
        pairs = pairs[np.lexsort((-(merit * np.where(has_whole, box_areas(one), 1))[pairs], has_whole[pairs]))]
        groups, members = np.arange(len(found)), dict[int, dict[int, int]]()  # rows by view, by group
        views = self._views.tolist()
        for row, other_row in zip(first[pairs].tolist(), second[pairs].tolist(), strict=True):
            group, joining = int(groups[row]), int(groups[other_row])
            ours, theirs = (members.setdefault(each, {views[each]: each}) for each in (group, joining))
            if ours.keys().isdisjoint(theirs) and not (self._is_whole[other_row] and len(theirs) > 1):
                ours |= theirs
                groups[list(theirs.values())] = group
        return groups

    def objects(self, groups: np.ndarray) -> _Objects:
        found, in_tile, outwards = self.found, ~self._is_whole, self.found.boxes * _OUTWARDS
        reaches, seen = (
            _greatest(groups, outwards, in_tile[:, None]),
            _greatest(groups, outwards, in_tile[:, None] & ~self._cut),
        )
        has_tiles = np.isfinite(reaches[:, 0])
        unions = np.where(has_tiles[:, None], reaches * _OUTWARDS, found.boxes)[groups]
        is_open = (seen[groups] < reaches[groups] - self._margins.max(initial=0)).any(1)
        is_sharp, likeness = has_tiles[groups] & ~is_open, box_ious(unions, found.boxes)
        if (is_other := self._is_whole & is_sharp & (likeness < _AGREEMENT)).any():
            return self.objects(_apart(groups, is_other))
        is_complete = (
            in_tile & ~self._cut.any(1) & (reaches[groups] <= self._windows * _OUTWARDS + self._margins).all(1)
        )
        order = np.lexsort((-found.scores, in_tile, ~is_complete, groups))
        starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
        leaders, ends = order[starts], np.append(starts[1:], len(order))
        is_believed = in_tile | is_sharp | (likeness >= _CLOSE)
        is_joined = (is_believed & ~is_complete)[leaders] & (ends - starts > 1)
        members = (order[start:end] for start, end in zip(starts[is_joined], ends[is_joined], strict=True))
        return _Objects(
            leaders,
            np.where(is_joined[:, None], unions[leaders], found.boxes[leaders]),
            _greatest(groups, found.scores, True)[groups[leaders]],
            (is_open & in_tile)[leaders],
            is_sharp[leaders],
            {int(rows[0]): rows[in_tile[rows]].tolist() for rows in members},
        )

    def are_redundant(self, objects: _Objects) -> np.ndarray:
        """A stray part of another object, which is added to its `parts`; or a blur of what the tiles see sharply."""
        leaders, boxes, scores, is_open, is_sharp, parts = objects
        inner, outer = _touching(boxes, self.found.classes[leaders], self._size)
        areas = box_areas(boxes)
        is_within = (box_areas(shared_boxes(boxes[inner], boxes[outer])) >= _MOSTLY * areas[inner]) & (
            areas[inner] < areas[outer]
        )
        explains = is_within & is_sharp[inner] & (scores[inner] >= _AS_SURE * scores[outer])
        around = _greatest(outer, boxes[inner] * _OUTWARDS, explains[:, None], len(leaders))
        is_explained = box_ious(np.where(np.isfinite(around), around * _OUTWARDS, 0), boxes) >= _MOSTLY
        is_blurred = box_sides(boxes).max(1) < _COARSE * max(self._size)
        is_idle = self._is_whole[leaders] & ~is_sharp & (is_explained | is_blurred) & ~np.isin(leaders, list(parts))
        is_part = is_within & is_open[inner] & ~is_idle[outer] & (scores[outer] >= _COMPARABLE * scores[inner])
        for part, host in zip(leaders[inner[is_part]].tolist(), leaders[outer[is_part]].tolist(), strict=True):
            if host in parts and self.found.scores[part] >= _COMPARABLE * self.found.scores[host]:
                parts[host] += parts.get(part, [part])
        return is_idle | np.isin(np.arange(len(leaders)), inner[is_part])

    def with_labels(self, merged: Detections, leaders: list[int], parts: dict[int, list[int]]) -> Detections:
        """In place. Points are those of the whole image's view where it has any, since a part can't place them all."""
        found = self.found
        for at, leader in enumerate(leaders):
            rows = parts.get(leader, [])
            if merged.masks is not None:
                merged.masks[at] = self._mask(leader, rows)
            if rows and found.corners is not None and merged.corners is not None and not self._is_whole[leader]:
                merged.corners[at] = cv2.boxPoints(
                    cv2.minAreaRect(found.corners[rows].reshape(-1, 2).astype(np.float32))
                )
            if rows and found.keypoints is not None and merged.keypoints is not None and not self._is_whole[leader]:
                points = found.keypoints[sorted(rows, key=lambda row: -box_areas(found.boxes[row]))]
                merged.keypoints[at] = points[points[..., 2].argmax(0), np.arange(points.shape[1])]
        return merged if merged.corners is None else dataclasses.replace(merged, boxes=enclosing_boxes(merged.corners))

    def _mask(self, leader: int, rows: list[int]) -> Rle:
        """The parts' masks, and where no part's tile reaches, that of the whole image."""
        patches = list(map(self._patch, rows or [leader]))
        if rows and self._is_whole[leader]:
            patches.append(
                functools.reduce(Patch.without, self._windows[rows].astype(int).tolist(), self._patch(leader))
            )
        return Patch.union(patches).as_rle(self._size)

    def _patch(self, row: int) -> Patch:
        left, top, columns = Patch.of_rle(np.asarray(self.found.masks)[row])
        return Patch(left + int(self._windows[row, 0]), top + int(self._windows[row, 1]), columns)


def _greatest(
    groups: np.ndarray, values: np.ndarray, counts: np.ndarray | bool, length: int | None = None
) -> np.ndarray:
    """For each group, of the values that count; or minus infinity."""
    greatest = np.full((len(groups) if length is None else length, *values.shape[1:]), -np.inf)
    np.maximum.at(greatest, groups, np.where(counts, values, -np.inf))
    return greatest


def _apart(groups: np.ndarray, leaving: np.ndarray) -> np.ndarray:
    """With these rows as groups of their own. Each group is again called by one of its rows."""
    _, first, group = np.unique(2 * groups + leaving, return_index=True, return_inverse=True)
    return first[group]


def _touching(boxes: np.ndarray, classes: np.ndarray, size: Size) -> Iterator[np.ndarray]:
    """The two rows of each pair of one class, both ways round, in order."""
    apart = boxes.clip(-size[0], 2 * max(size)) + np.outer(classes * 4 * max(size), (1, 0, 1, 0))
    shapes = shapely.box(*apart.T)
    pairs = shapely.STRtree(shapes).query(shapes)
    return iter(pairs[:, np.lexsort(pairs[::-1])])
