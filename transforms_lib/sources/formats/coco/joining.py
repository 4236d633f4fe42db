"""What the COCO files of one split say of an image, joined into one sample."""

import collections
import itertools
from collections.abc import Sequence

from msgspec.structs import replace

from transforms_lib.records import Object, Sample
from transforms_lib.sources.formats.coco.layout import adds_keypoints
from transforms_lib.sources.merging import counted_twice, one_id_for_two_files
from transforms_lib.sources.source import Row


def join_files(rows: list[Row]) -> Sample:
    """The rows come file by file, and piece by piece."""
    rows = [_join_pieces(list(own)) for _, own in itertools.groupby(rows, lambda row: row.part.name)]
    if len(rows) == 1:
        return rows[0].sample
    rows.sort(key=lambda row: adds_keypoints(row.part.name))
    joined = replace(_listing(rows).sample)
    joined.captions = [caption for row in rows for caption in row.sample.captions]
    joined.objects = _objects(rows)
    joined.notes = [note for row in rows if not adds_keypoints(row.part.name) for note in row.sample.notes]
    for row in rows:
        joined.fields = row.sample.fields | joined.fields
        joined.keypoint_names = row.sample.keypoint_names | joined.keypoint_names
    return joined


def _join_pieces(rows: list[Row]) -> Row:
    first = _listing(rows)
    sample, keys = replace(first.sample, objects=[], captions=[], notes=[]), list[str]()
    for _, _, piece, _, own_keys in rows:
        sample.objects += piece.objects
        sample.captions += piece.captions
        sample.notes += piece.notes
        keys += own_keys
        if piece.keypoint_names:
            sample.keypoint_names = sample.keypoint_names | piece.keypoint_names
    return Row(first.part, first.number, sample, (), keys)


def _listing(rows: list[Row]) -> Row:
    """The first that lists the image, as opposed to only annotating it."""
    first, *others = [row for row in rows if row.sample.listed] or rows
    for other in others:
        if other.sample.file_name != first.sample.file_name:
            places = " and ".join(dict.fromkeys((first.part.file.path, other.part.file.path)))
            raise one_id_for_two_files(places, first.sample, other.sample)
    return first


def _objects(rows: list[Row]) -> list[Object]:
    owners = [row for row in rows if row.sample.objects and not adds_keypoints(row.part.name)]
    if len(owners) > 1:
        raise counted_twice(owners[0].part.file.path, owners[1].part.file.path, sample=owners[0].sample)
    objects = [item for owner in owners for item in owner.sample.objects]
    keys = [key for owner in owners for key in owner.object_keys]
    for row in rows:
        if adds_keypoints(row.part.name):
            objects += _add_keypoints(row, keys, objects)
    return objects


def _add_keypoints(posed: Row, keys: Sequence[str], objects: list[Object]) -> list[Object]:
    """Give each object the keypoints of the posed object with its id, and return those that match none."""
    waiting = collections.defaultdict(list)
    for key, item in zip(keys, objects, strict=False):
        waiting[key].append(item)
    unmatched = []
    for key, stated in zip(posed.object_keys, posed.sample.objects, strict=True):
        if matches := waiting[key]:
            # The box tells apart the objects of a repeated id. As text, since NaN equals nothing.
            same = (place for place, item in enumerate(matches) if repr(item.box) == repr(stated.box))
            matches.pop(next(same, 0) if len(matches) > 1 else 0).keypoints = stated.keypoints
        else:
            unmatched.append(stated)
    return unmatched
