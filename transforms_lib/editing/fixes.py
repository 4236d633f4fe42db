"""Bring one image's objects up to date with what a labelling tool returns.

A tool rounds coordinates, reorders shapes and forgets what it can't show. So each returned object is paired with a
stored one, which keeps every part that no one has changed.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from transforms_lib.conversion.repairs import DECIMALS, place_objects
from transforms_lib.dataset.manifest import Contents
from transforms_lib.export.cvat import FLAGS
from transforms_lib.images import masks
from transforms_lib.images.boxes import box_ious
from transforms_lib.images.geometry import Fit, Geometry
from transforms_lib.iterables import grouped
from transforms_lib.records import Annotation, Note, Object, StoredObject, object_of
from transforms_lib.sources.values import to_flag

_ROUNDING, _ROUNDED_SHARE = 0.02, 2e-4  # pixels, and the share of an object's size that a rounded angle moves it by
_SAME_OBJECT = 0.5  # the least IoU


def updated_objects(
    stored: Annotation, returned: list[Object], drawn: Geometry, contents: Contents, notes: list[Note]
) -> list[StoredObject]:
    """Those that were there keep their order, and new ones follow. `drawn` maps the tool's pixels to the record's."""
    geometry = Geometry.of(stored)
    fixes = [fix for item in returned for fix in _placed(item, drawn, geometry, contents, notes)]
    fixes = _regrouped(fixes, stored.objects)
    partners = _partners(stored.objects, fixes)
    kept = [_updated(stored.objects[old], fixes[new], drawn, contents) for old, new in sorted(partners.items())]
    added = [fixes[at] for at in sorted(set(range(len(fixes))).difference(partners.values()))]
    return kept + [item for fix in added for item in _stored(fix, drawn, contents, notes)]


def _placed(item: Object, drawn: Geometry, stored: Geometry, contents: Contents, notes: list[Note]) -> list[Object]:
    """In the record's pixels, with only the parts that it came with."""
    if contents.corners and not item.corners and (quad := masks.quadrilateral(item.segmentation)):
        item = replace(item, corners=quad, segmentation=None)
    has = Contents(masks=contents.masks and bool(item.segmentation), corners=contents.corners and bool(item.corners))
    has = replace(has, keypoints=contents.keypoints if any(item.keypoints or ()) else 0)
    if (
        (item.segmentation and not contents.masks)
        or (item.corners and not contents.corners)
        or (any(item.keypoints or ()) and not contents.keypoints)
    ):
        notes.append(Note("repaired", "only_box_kept", f"{item.name!r} has a shape that the dataset does not store"))
    placed = [object_of(each) for each in place_objects([item], drawn, has, notes)]
    for fix in placed:
        fix.fields = item.fields
        x1, y1, x2, y2 = stored.clip_boxes(np.array([fix.box]))[0].tolist()
        if x1 >= x2 or y1 >= y2:
            notes.append(Note("dropped_object", "box_outside", f"{item.name!r} was drawn on the padding"))
            return []
        fix.box = x1, y1, x2, y2
    return placed


def _regrouped(fixes: list[Object], stored: Sequence[StoredObject]) -> list[Object]:
    """In CVAT a box and its mask are a group. Whoever gave just one of them another class meant both."""
    groups = grouped(((fix.fields or {}).get("group_id") or f"none {number}", fix) for number, fix in enumerate(fixes))
    for group in groups.values():
        if len(group) == 2 and bool(group[0].segmentation) != bool(group[1].segmentation):
            box, mask = sorted(group, key=lambda fix: bool(fix.segmentation))
            was = {stored[at].name for at in _partners(stored, [mask])}
            if changed := [fix for fix in group if was and fix.name not in was]:
                group[:] = [replace(box, name=changed[0].name, label=changed[0].label, segmentation=mask.segmentation)]
    return [fix for group in groups.values() for fix in group]


def _partners(stored: Sequence[StoredObject], fixes: Sequence[Object]) -> dict[int, int]:
    """The place of each stored object's fix, where it has one: the closest first, and of equals one of its class."""
    if not (stored and fixes):
        return {}
    ours, theirs = np.array([item.box for item in stored])[:, None], np.array([item.box for item in fixes])[None]
    overlaps = box_ious(ours, theirs)
    same_mask = grouped((object_of(item).segmentation, at) for at, item in enumerate(stored))
    for at, fix in enumerate(fixes):  # which may be far smaller than its box
        overlaps[same_mask[fix.segmentation] if fix.segmentation else [], at] += 1
    is_unmoved = np.abs(ours - theirs).max(2) <= _ROUNDING
    overlaps = np.where(is_unmoved, np.ceil(overlaps.round(2)).clip(1), overlaps)
    pairs = np.argwhere(overlaps >= _SAME_OBJECT).tolist()
    partners: dict[int, int] = {}
    taken = set()
    for old, new in sorted(pairs, key=lambda pair: (-overlaps[*pair], stored[pair[0]].name != fixes[pair[1]].name)):
        if old not in partners and new not in taken:
            partners[old] = new
            taken.add(new)
    return partners


def _updated(old: StoredObject, fix: Object, drawn: Geometry, contents: Contents) -> StoredObject:
    was, new = object_of(old), replace(old, **_flags(fix, old))
    slack = _ROUNDING * max(1, *drawn.scale) + _ROUNDED_SHARE * max(old.box[2] - old.box[0], old.box[3] - old.box[1])
    if fix.name != old.name:
        new.name, new.label = fix.name or "", fix.label or 0
    has_new_mask = fix.segmentation not in (None, was.segmentation)
    has_new_corners = bool(fix.corners and was.corners) and not _same_points(fix.corners, was.corners, slack)
    is_moved = np.abs(np.subtract(fix.box, old.box)).max() > slack  # type: ignore[arg-type]
    if is_moved and fix.segmentation and not has_new_mask:  # a tool that has no box for a mask gives its bounds
        is_moved = np.abs(np.subtract(fix.box, masks.bounds(fix.segmentation))).max() > _ROUNDING  # type: ignore[arg-type]
    if has_new_mask or has_new_corners or is_moved:
        keeps_mask = not (fix.segmentation or fix.corners)
        [placed] = _stored(replace(fix, segmentation=was.segmentation) if keeps_mask else fix, drawn, contents, [])
        new.box, new.mask, new.corners = placed.box if is_moved else old.box, placed.mask, placed.corners
        new.area = old.area if old.mask and new.mask == old.mask else placed.area
    if old.keypoints and fix.keypoints:
        new.keypoints = _updated_keypoints(
            old.keypoints, fix.keypoints, slack, states_visibility="occluded" in (fix.fields or ())
        )
    if new != old and "score" in old.fields:  # it is a person's now
        new.fields = old.fields | {"score": None}
    return new


def _flags(fix: Object, old: StoredObject | None) -> dict[str, bool]:
    """As CVAT's attributes state them. Other tools can set a flag, but may just have no way to say that it was set."""
    stated = {own: (fix.fields or {}).get(f"attributes.{name}") for name, own in FLAGS.items()}
    return {
        own: getattr(fix, own) or bool(old and getattr(old, own)) if value is None else to_flag(value)
        for own, value in stated.items()
    }


def _same_points(one: list[float] | None, other: list[float] | None, slack: float) -> bool:
    """In any order."""
    distances = np.abs(np.reshape(one or [], (-1, 1, 2)) - np.reshape(other or [], (1, -1, 2))).max(2)
    return bool(max(distances.min(0).max(), distances.min(1).max()) <= slack)


def _updated_keypoints(old: list[float], new: list[float], slack: float, states_visibility: bool) -> list[float]:
    ours, theirs = np.reshape(old, (-1, 3)), np.reshape(new, (-1, 3))
    is_still = (np.abs(ours - theirs)[:, :2].max(1) <= slack) & (theirs[:, 2] > 0) & (ours[:, 2] > 0)
    kept = slice(2 if states_visibility else 3)
    theirs[is_still, kept] = ours[is_still, kept]
    return theirs.round(DECIMALS).ravel().tolist()


def _stored(fix: Object, drawn: Geometry, contents: Contents, notes: list[Note]) -> list[StoredObject]:
    """With every part that the dataset's objects have."""
    item = replace(fix, fields=None, **_flags(fix, None))
    placed = place_objects([item], Fit().geometry(drawn.canvas), contents, notes)
    for each in placed:
        each.fields = dict.fromkeys(contents.object_fields or ())
    return placed
