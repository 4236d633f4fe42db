"""What the COCO files of one split say of an image, joined into one sample."""

import collections

from msgspec.structs import replace

from transforms_lib.records import Object, Sample
from transforms_lib.sources.bases.image_rows import counted_twice, one_id_for_two_files
from transforms_lib.sources.formats.coco.layout import adds_keypoints
from transforms_lib.sources.formats.coco.samples import Stated


def join_files(files: list[Stated]) -> Sample:
    if len(files) == 1:
        return files[0].sample
    files = sorted(files, key=lambda file: adds_keypoints(file.part.name))
    joined = replace(_listing(files).sample)
    joined.captions = [caption for file in files for caption in file.sample.captions]
    joined.objects = _objects(files)
    joined.notes = [note for file in files if not adds_keypoints(file.part.name) for note in file.sample.notes]
    for file in files:
        joined.fields = file.sample.fields | joined.fields
        joined.keypoint_names = file.sample.keypoint_names | joined.keypoint_names
    return joined


def _listing(files: list[Stated]) -> Stated:
    """The first that lists the image, as opposed to only annotating it."""
    first, *others = [file for file in files if file.sample.listed] or files
    for other in others:
        if other.sample.file_name != first.sample.file_name:
            raise one_id_for_two_files(f"{first.part.file.path} and {other.part.file.path}", first.sample, other.sample)
    return first


def _objects(files: list[Stated]) -> list[Object]:
    owners = [file for file in files if file.sample.objects and not adds_keypoints(file.part.name)]
    if len(owners) > 1:
        raise counted_twice(owners[0].part.file.path, owners[1].part.file.path, sample=owners[0].sample)
    objects = [item for owner in owners for item in owner.sample.objects]
    keys = [key for owner in owners for key in owner.object_keys]
    for file in files:
        if adds_keypoints(file.part.name):
            objects += _add_keypoints(file, keys, objects)
    return objects


def _add_keypoints(posed: Stated, keys: list[str], objects: list[Object]) -> list[Object]:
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
