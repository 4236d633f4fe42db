"""Of images that look alike, keeps one for each picture, with the labels of them all."""

import collections
import hashlib
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from transforms_lib.errors import InputError
from transforms_lib.images.decoding import read_contents
from transforms_lib.iterables import grouped
from transforms_lib.parallel.parcels import SAMPLES, Parcel, has_fields, pack_samples
from transforms_lib.records import Sample
from transforms_lib.selection.duplicates import Copies, Rank
from transforms_lib.selection.filters import as_copy_of

_BUCKETS = 256
_SLACK = 1.5  # pixels of the smaller image, by which formats and resizing may move a box

IsUsable = Callable[[Sample, bool | None], bool]  # of a sample, and of what the earlier dataset found


def _is_copy(sample: Sample, copies: Copies) -> bool:
    return not sample.dropped and f"{sample.split}/{sample.id}" in copies


def without_copies(samples: list[Sample], copies: Copies) -> list[Sample]:
    return [sample for sample in samples if not _is_copy(sample, copies)]


def deal_copies(samples: list[Sample], copies: Copies) -> list[tuple[int, Parcel]]:
    bests = ((copies[f"{each.split}/{each.id}"][0], each) for each in samples if _is_copy(each, copies))
    buckets = grouped((zlib.crc32(best.encode()) % _BUCKETS, sample) for best, sample in bests)
    return list(SAMPLES.pack_each(buckets, verbatim=has_fields(samples)).items())


class _Copy(NamedTuple):
    rank: Rank
    sample: Sample
    names: tuple[str, ...]  # of its objects, in order
    boxes: np.ndarray  # theirs, as fractions
    stated: Sequence[object]  # and as they were given, which a copy of another size may have left unscaled
    mask: bytes  # a digest of its class mask


def keep_one(parcels: list[Parcel], copies: Copies, is_usable: IsUsable, by_embedding: bool) -> Iterator[Parcel]:
    """Copies `by_embedding` may be crops or mirror images. So their labels neither tell them apart nor are joined."""
    samples, alike = list(SAMPLES.unpack_all(parcels)), collections.defaultdict(list)
    for sample, mask in zip(samples, read_contents([sample.class_mask for sample in samples]), strict=True):
        best, rank = copies[f"{sample.split}/{sample.id}"]
        size = (sample.width, sample.height) if sample.width and sample.height else rank.size
        objects = sorted(sample.in_pixels(*size).objects, key=lambda item: item.name or "")
        boxes = np.array([item.box for item in objects], float).reshape(-1, 4) / (size * 2)
        names = tuple(item.name or "" for item in objects)
        stated, digest = [item.box for item in objects], hashlib.sha256(mask).digest() if mask else b""
        alike[best].append(_Copy(rank, sample, names, boxes, stated, digest))
    pictures = (picture for own in alike.values() for picture in _pictures(sorted(own, key=_rank), by_embedding))
    return pack_samples(sample for picture in pictures for sample in _with_one_kept(picture, is_usable, by_embedding))


def _rank(copy: _Copy) -> Rank:
    return copy.rank


def _pictures(alike: list[_Copy], by_embedding: bool) -> list[list[_Copy]]:
    """The same bytes are one picture. Other files are, if they have the same objects, classes and mask."""
    files = grouped((copy.rank.digest, copy) for copy in alike)
    found = collections.defaultdict[object, list[tuple[_Copy, list[_Copy]]]](list)  # by all but the places of the boxes
    for same in files.values():
        fullest = _refuse_conflicts(same)
        others = found[fullest.names, fullest.mask, frozenset(name for copy in same for name in copy.sample.classes)]
        if picture := next((own for other, own in others if _have_the_same_objects(fullest, other)), None):
            picture += same
        else:
            others.append((fullest, same))
    return [alike] if by_embedding else [sorted(picture, key=_rank) for own in found.values() for _, picture in own]


def _refuse_conflicts(same: Sequence[_Copy]) -> _Copy:
    """Gives one that has the objects, if any has."""
    boxed, masked = [copy for copy in same if copy.names], [copy for copy in same if copy.mask]
    conflicts = itertools.chain(
        ((boxed[0], other, "objects") for other in boxed[1:] if not _have_the_same_objects(boxed[0], other)),
        ((masked[0], other, "class masks") for other in same if masked and other.mask != masked[0].mask),
    )
    for one, other, labels in conflicts:
        raise InputError(
            f"{one.rank.name} and {other.rank.name} are the same file with different {labels}, so --dedupe would lose "
            "the labels of one. Correct them, or list the wrong one in a file for --exclude."
        )
    return (boxed or same)[0]


def _have_the_same_objects(one: _Copy, other: _Copy) -> bool:
    if one.names != other.names or one.stated == other.stated:
        return one.names == other.names
    slack = np.tile(_SLACK / np.minimum(one.rank.size, other.rank.size), 2)
    is_near = (np.abs(one.boxes[:, None] - other.boxes) <= slack).all(axis=2) & np.equal.outer(one.names, other.names)
    return bool(is_near.any(axis=0).all() and is_near.any(axis=1).all())


def _with_one_kept(picture: list[_Copy], is_usable: IsUsable, by_embedding: bool) -> Iterator[Sample]:
    """One that writing would drop can't stand for the others. It goes on, to be dropped for its own reason."""
    while len(picture) > 1 and not is_usable(picture[0].sample, picture[0].rank.is_usable):
        yield picture.pop(0).sample
    keeper, *others = picture
    yield _joined(
        keeper.sample, [copy.sample for copy in others if copy.rank.digest == keeper.rank.digest or not by_embedding]
    )
    firsts = [(keeper.sample.split, keeper.sample.id, keeper.rank.group)]  # of each split
    for copy in others:
        yield as_copy_of(copy.sample, list(firsts))
        if all(split != copy.sample.split for split, *_ in firsts):
            firsts.append((copy.sample.split, copy.sample.id, copy.rank.group))


def _joined(keeper: Sample, others: list[Sample]) -> Sample:
    for other in others:
        captions = [*keeper.captions, *(text for text in dict.fromkeys(other.captions) if text not in keeper.captions)]
        keeper = replace(keeper.with_classes([*keeper.classes, *other.classes]), captions=captions)
        if other.objects and not keeper.objects:  # so they are the same file. The objects stay in both counts
            keeper.objects_read = (keeper.objects_read or 0) + len(other.objects)
            for name in ("objects", "width", "height", "normalized", "keypoint_names"):
                setattr(keeper, name, getattr(other, name))
    return keeper
