"""What the COCO files of one split say of an image, joined into one sample."""

import collections

import msgspec

from transforms_lib.errors import InputError
from transforms_lib.records import Object, Sample
from transforms_lib.sources.coco_mentions import Mention, one_id_for_two_files


def join_mentions(mentions: list[Mention]) -> Sample:
    if len(mentions) == 1:
        return mentions[0].sample
    mentions = sorted(mentions, key=lambda mention: (mention.file.adds_keypoints, mention.file.path))
    first, *others = [mention for mention in mentions if mention.sample.listed] or mentions
    for other in others:
        if other.sample.file_name != first.sample.file_name:
            raise one_id_for_two_files(f"{first.file.path} and {other.file.path}", first.sample, other.sample)
    captions = [caption for mention in mentions for caption in mention.sample.captions]
    return msgspec.structs.replace(first.sample, captions=captions, objects=_objects(mentions))


def _objects(mentions: list[Mention]) -> list[Object]:
    owners = [mention for mention in mentions if mention.sample.objects and not mention.file.adds_keypoints]
    if len(owners) > 1:
        sample = owners[0].sample
        raise InputError(
            f"Both {owners[0].file.path} and {owners[1].file.path} have objects for image {sample.id} of split "
            f"{sample.split!r}, which would count them twice. Give the one file that you mean as SOURCE."
        )
    objects = [item for owner in owners for item in owner.sample.objects]
    ids = [pair for owner in owners for pair in owner.ids or ()]
    for mention in mentions:
        if mention.file.adds_keypoints:
            objects += _add_keypoints(mention, ids, objects)
    return objects


def _add_keypoints(mention: Mention, ids: list[tuple[str, str]], objects: list[Object]) -> list[Object]:
    """Give each object the keypoints of the mention's object with its id, and return those that match none."""
    waiting = collections.defaultdict(list)
    for pair, item in zip(ids, objects, strict=False):
        waiting[pair].append(item)
    unmatched = []
    for pair, stated in zip(mention.ids or (), mention.sample.objects, strict=True):
        if matches := waiting[pair]:
            # The box tells apart the objects of a repeated id. As text, since NaN equals nothing.
            same = (place for place, item in enumerate(matches) if repr(item.box) == repr(stated.box))
            matches.pop(next(same, 0) if len(matches) > 1 else 0).keypoints = stated.keypoints
        else:
            unmatched.append(stated)
    return unmatched
