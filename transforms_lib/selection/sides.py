"""Chooses the side of each group that can't be left to chance. One worker does this, and hears only of those.

A group may have copies in another, may have had a side in an earlier dataset, or may be needed for the balance.
"""

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from transforms_lib.errors import InputError
from transforms_lib.iterables import grouped
from transforms_lib.records import Sample
from transforms_lib.selection import strata
from transforms_lib.selection.duplicates import Copies
from transforms_lib.selection.hashes import Candidate, unpack
from transforms_lib.selection.holdout import TRAINING, Holdout, group_of, holdout_point, side_by_chance, stated_group
from transforms_lib.settings.conversion import Settings

_TOLERANCE = 1.5  # times its share, by which chance may leave a side of stated groups too large or too small

Vanished = Mapping[bytes, list[tuple[bytes, str]]]  # by their keys: the hash, if known, and the side of old pictures


class Member(NamedTuple):
    """A usable image of a training split."""

    group: str
    classes: dict[str, int]  # only with --stratify
    is_grouped: bool  # by --group-by


def members_in(samples: list[Sample], carved: Collection[str], settings: Settings) -> Iterator[bytes]:
    usable = (sample for sample in samples if sample.split in carved and not sample.dropped)
    yield msgspec.msgpack.encode(
        [
            Member(
                group_of(sample, settings),
                dict(strata.classes_in(sample, settings)) if settings.stratify else {},
                bool(stated_group(sample, settings)),
            )
            for sample in usable
        ]
    )


def vanished_in(packed: bytes) -> Iterator[tuple[bytes, bytes, str]]:
    """The keys, hash and side of each picture that is no longer under its old id."""
    for each in unpack(packed):
        if each.before and each.side is not None and not each.is_as_before:
            yield each.before.keys, each.before.hash, each.side


def by_keys(vanished: Iterable[tuple[bytes, bytes, str]]) -> Vanished:
    return grouped((keys, (own_hash, side)) for keys, own_hash, side in vanished)


def pins_in(packed: bytes, carved: Collection[str], vanished: Vanished, settings: Settings) -> Iterator[bytes]:
    """The groups of these candidates that have had a side, with that side; but not those that chance will give it."""
    pins = set()
    for each in (each for each in unpack(packed) if each.image and each.split in carved):
        if (side := _earlier_side(each, vanished)) is not None:
            is_alone = each.group == each.id and not (each.hashes.hash or settings.stratify or settings.group_by)
            if not (is_alone and side == side_by_chance(each.group, settings.holdout)):
                pins.add((each.group, side))
    yield msgspec.msgpack.encode(sorted(pins))


def _earlier_side(candidate: Candidate, vanished: Vanished) -> str | None:
    """A picture is known by its content first, since an id may have passed to another."""
    own = candidate.hashes.hash
    alike = () if candidate.is_as_before else vanished.get(candidate.hashes.keys, ())
    return min((side for other, side in alike if other == own or not (other and own)), default=candidate.side)


def choose_sides(members: Iterable[bytes], pins: Iterable[bytes], copies: Copies, settings: Settings) -> dict[str, str]:
    """By group. Where copies were on several sides, they all go to training, which has seen the picture."""
    leaders, settled = _leaders(copies), dict[str, str]()
    for group, side in itertools.chain.from_iterable(map(msgspec.msgpack.decode, pins)):
        leader = leaders.get(group, group)
        settled[leader] = min(side, settled.get(leader, side))
    images = [each for packed in members for each in msgspec.msgpack.decode(packed, type=list[Member])]
    if settings.group_by and 2 * (lacking := sum(not each.is_grouped for each in images)) > len(images):
        problem = "have no such field" if settings.group_field else "have a file name that it does not match"
        raise InputError(
            f"--group-by {settings.group_by}: {lacking:,} of the {len(images):,} training images {problem}."
        )
    led = [(leaders.get(each.group, each.group), each.classes) for each in images]
    if settings.stratify:
        sides = strata.stratify(led, settings.holdout, settled)
    else:
        sides = settled | _near_their_shares(collections.Counter(group for group, _ in led), settings.holdout, settled)
    by_chance = {} if settings.stratify else {one: side_by_chance(one, settings.holdout) for one in leaders.values()}
    return sides | {group: sides.get(one, by_chance.get(one, TRAINING)) for group, one in leaders.items()}


def _leaders(copies: Copies) -> dict[str, str]:
    """For each group that has the same file as another, the first of all that are so connected."""
    leaders: dict[str, str] = {}

    def leader_of(group: str) -> str:
        while (above := leaders.setdefault(group, group)) != group:
            leaders[group], group = leaders[above], above
        return group

    firsts: dict[bytes, str] = {}
    for _, copy in copies.values():
        if copy.is_carved:
            first, second = sorted(map(leader_of, (copy.group, firsts.setdefault(copy.digest, copy.group))))
            leaders[second] = first
    return {group: leader_of(group) for group in list(leaders)}


def _near_their_shares(sizes: Mapping[str, int], holdout: Holdout, settled: Mapping[str, str]) -> dict[str, str]:
    """By chance, unless so few groups leave a side far from its share. Then as few as will mend that are moved."""
    sides = {group: settled.get(group, side_by_chance(group, holdout)) for group in sizes}
    free, total = sorted(sizes.keys() - settled.keys(), key=holdout_point), sum(sizes.values())
    counts = collections.Counter[str]()
    for group, side in sides.items():
        counts[side] += sizes[group]
    for name, share in sorted(holdout):
        wanted, is_short = share * total, counts[name] < share * total
        old, new = (TRAINING, name) if is_short else (name, TRAINING)
        for group in free if is_short else reversed(free):
            if wanted / _TOLERANCE <= counts[name] <= wanted * _TOLERANCE and counts[TRAINING]:
                break
            after = counts[name] + (sizes[group] if is_short else -sizes[group])
            is_nearer = not counts[new] or abs(after - wanted) < abs(counts[name] - wanted)
            if sides[group] == old and is_nearer and counts[old] > sizes[group]:
                sides[group] = new
                counts.update({new: sizes[group], old: -sizes[group]})
    return sides
