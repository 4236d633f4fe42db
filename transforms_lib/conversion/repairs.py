"""The repairs and drops that need no image, made before planning so that shards come out even."""

import math
import re
from collections.abc import Collection

from msgspec.structs import replace

from transforms_lib.conversion.fields import clean_fields
from transforms_lib.images import masks
from transforms_lib.records import Note, Object, Sample

NO_OBJECTS = "no_objects", "it has no objects"
_BLANK = re.compile(r"[\s\0\u200b-\u200f\u2060\ufeff]*")  # with the spaces that have no width
_BLANK_CAPTION = Note("repaired", "empty_caption", "a caption with no text was left out")


def screen(sample: Sample, chosen_names: Collection[str] | None, drop_empty: bool) -> Sample:
    """Afterwards every object has a chosen name and a finite, ordered box with an area, and fields are clean."""
    sample = clean_fields(sample)
    if sample.objects_read is None:
        unread = sum(note.action == "dropped_object" for note in sample.notes) if sample.notes else 0
        sample = replace(sample, objects_read=len(sample.objects) + unread)
    if not sample.listed:
        return replace(sample, objects=[], captions=[], notes=[*sample.notes, *_orphan_notes(sample)])
    if sample.dropped:
        return sample
    if chosen_names is not None and sample.classes:
        if not (chosen := [name for name in sample.classes if name in chosen_names]):
            return sample.with_drop("class_not_chosen", f"{sample.classes[0]!r} is not among --classes")
        sample = sample.with_classes(chosen)
    notes = list(sample.notes)
    objects = [kept for item in sample.objects if (kept := _screen_object(item, sample, chosen_names, notes))]
    captions = [text for text in sample.captions if not _BLANK.fullmatch(text)]
    notes += [_BLANK_CAPTION] * (len(sample.captions) - len(captions))
    sample = replace(sample, objects=objects, captions=captions, notes=notes)
    return sample.with_drop(*NO_OBJECTS) if drop_empty and is_empty(sample, objects) else sample


def is_empty(sample: Sample, objects: Collection[object]) -> bool:
    return not objects and not sample.classes


def describe(item: Object) -> str:
    corners = ", ".join(f"{value:g}" for value in item.box or ())
    return f"{'an object' if item.name is None else repr(item.name)}{f' at [{corners}]' if corners else ''}"


def _orphan_notes(sample: Sample) -> list[Note]:
    cause = f"belongs to image {sample.id}, which the source does not list"
    return [
        *(Note("dropped_object", "unknown_image", f"{describe(item)} {cause}") for item in sample.objects),
        *(Note("dropped_object", "caption_of_unknown_image", f"{text!r} {cause}") for text in sample.captions),
    ]


def _screen_object(
    item: Object, sample: Sample, chosen_names: Collection[str] | None, notes: list[Note]
) -> Object | None:
    box = item.box
    if item.name is None:
        fault = "unknown_category", "has no class that the source defines"
    elif chosen_names is not None and item.name not in chosen_names:
        fault = "class_not_chosen", "is not among --classes"
    elif box is None and (bounded := _with_box_from_mask(item, sample.normalized)):
        notes.append(Note("repaired", "box_from_mask", f"{describe(bounded)} had a segmentation but no box"))
        return _screen_object(bounded, sample, chosen_names, notes)
    elif box is None or not math.isfinite(box[0] + box[1] + box[2] + box[3]):
        fault = "invalid_box", "does not have four finite coordinates"
    elif box[0] < box[2] and box[1] < box[3]:
        return _with_sound_keypoints(item, notes) if item.keypoints else item
    elif box[0] == box[2] or box[1] == box[3]:
        fault = "empty_box", "has no area"
    else:
        notes.append(Note("repaired", "corners_swapped", f"{describe(item)} had its corners swapped"))
        (x1, x2), (y1, y2) = sorted(box[0::2]), sorted(box[1::2])
        return _screen_object(replace(item, box=(x1, y1, x2, y2)), sample, chosen_names, notes)
    notes.append(Note("dropped_object", fault[0], f"{describe(item)} {fault[1]}"))
    return None


def _with_box_from_mask(item: Object, normalized: bool) -> Object | None:
    try:
        return replace(item, box=masks.bounds(item.segmentation or b"null", normalized))
    except masks.BadMaskError:
        return None


MAX_KEYPOINTS = 1000  # for each object; every object of a dataset is padded to the most that any has


def _with_sound_keypoints(item: Object, notes: list[Note]) -> Object:
    values = item.keypoints or []
    if len(values) % 3 == 0 and len(values) <= 3 * MAX_KEYPOINTS and math.isfinite(sum(values)):
        visibilities = values[2::3]
        if set(visibilities) <= {0, 1, 2}:
            return item
    detail = f"{describe(item)} has keypoints that are not up to {MAX_KEYPOINTS} triples of x, y and 0, 1 or 2"
    notes.append(Note("repaired", "keypoints_left_out", detail))
    return replace(item, keypoints=None)
