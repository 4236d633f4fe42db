"""What the COCO files of one split say of an image, joined into one sample."""

import collections

from transforms_lib.records import Object, Sample
from transforms_lib.sources.formats.coco.layout import adds_keypoints
from transforms_lib.sources.formats.coco.samples import SampleWithIds
from transforms_lib.sources.merging import counted_twice, one_id_for_two_files
from transforms_lib.sources.source import Row


def join_files(rows: list[Row]) -> Sample:
    if len(rows) == 1 and type(rows[0].sample) is Sample:
        return rows[0].sample
    rows = sorted(rows, key=lambda row: adds_keypoints(row.part.name))
    first, *others = [row for row in rows if row.sample.listed] or rows
    for other in others:
        if other.sample.file_name != first.sample.file_name:
            raise one_id_for_two_files(f"{first.part.file.path} and {other.part.file.path}", first.sample, other.sample)
    joined = Sample(*(getattr(first.sample, name) for name in Sample.__struct_fields__))
    joined.captions = [caption for row in rows for caption in row.sample.captions]
    joined.objects = _objects(rows)
    joined.notes = [note for row in rows if not adds_keypoints(row.part.name) for note in row.sample.notes]
    for row in rows:
        joined.fields = row.sample.fields | joined.fields
        joined.keypoint_names = row.sample.keypoint_names | joined.keypoint_names
    return joined


def _objects(rows: list[Row]) -> list[Object]:
    owners = [row for row in rows if row.sample.objects and not adds_keypoints(row.part.name)]
    if len(owners) > 1:
        raise counted_twice(owners[0].part.file.path, owners[1].part.file.path, sample=owners[0].sample)
    objects = [item for owner in owners for item in owner.sample.objects]
    ids = [pair for owner in owners if isinstance(owner.sample, SampleWithIds) for pair in owner.sample.ids]
    for row in rows:
        if isinstance(row.sample, SampleWithIds) and adds_keypoints(row.part.name):
            objects += _add_keypoints(row.sample, ids, objects)
    return objects


def _add_keypoints(posed: SampleWithIds, ids: list[tuple[str, str]], objects: list[Object]) -> list[Object]:
    """Give each object the keypoints of the posed object with its id, and return those that match none."""
    waiting = collections.defaultdict(list)
    for pair, item in zip(ids, objects, strict=False):
        waiting[pair].append(item)
    unmatched = []
    for pair, stated in zip(posed.ids, posed.objects, strict=True):
        if matches := waiting[pair]:
            # The box tells apart the objects of a repeated id. As text, since NaN equals nothing.
            same = (place for place, item in enumerate(matches) if repr(item.box) == repr(stated.box))
            matches.pop(next(same, 0) if len(matches) > 1 else 0).keypoints = stated.keypoints
        else:
            unmatched.append(stated)
    return unmatched
