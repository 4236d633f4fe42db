"""From hashes to the images that are copies. No step compares all pairs, or needs more than a share of the keys.

suspects   the images that share a key with another
links      each suspect to a better copy, among those of one key
copies     each linked image to the best of its copies
"""

import collections
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from transforms_lib.images.geometry import Size
from transforms_lib.selection import perceptual_hash
from transforms_lib.selection.hashes import Candidate, among, pack, unpack
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.splits import standing_of

LONGEST_CHAIN = 2  # of likenesses from a copy to its keeper; or a slow video would come to one frame
REFERENCE, REFERENCE_STANDING = "--decontaminate", -1  # the split of that source's images, which come before all


class Rank(NamedTuple):
    """The lowest is kept. What follows the name only describes the image."""

    standing: int
    history: int  # 0 if it was trained on, or in a split of the source's; 1 if held out; 2 if it is new
    lacks_labels: bool
    fewer_pixels: int
    fewer_bytes: int
    name: str
    group: str
    is_carved: bool
    size: Size
    digest: bytes
    is_usable: bool | None  # as the earlier dataset found this very file


Link = tuple[Rank, Rank, int]  # a copy, a better one, and a length, which is 0 where their hashes are equal
Copies = dict[str, tuple[str, Rank]]  # by the name of each image that has a copy: that of the best, and its own rank


def deal_keys(packed: bytes, shares: int) -> Iterator[tuple[int, bytes]]:
    """For each share, rows of a key and a candidate's number."""
    if batch := [each for each in unpack(packed) if each.hashes.keys]:
        keys = _keys(batch)
        numbers = np.array([each.number for each in batch], np.uint64)
        rows = np.stack([keys.ravel(), numbers.repeat(keys.shape[1])], axis=1)
        owners = rows[:, 0] % np.uint64(shares)
        yield from ((share, rows[owners == share].tobytes()) for share in np.unique(owners).tolist())


def find_suspects(parcels: Iterable[bytes]) -> np.ndarray:
    keys, numbers = np.frombuffer(b"".join(parcels), np.uint64).reshape(-1, 2).T
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.unique(numbers[counts[places] > 1])


def deal_suspects(packed: bytes, suspects: np.ndarray, shares: int, settings: Settings) -> Iterator[tuple[int, bytes]]:
    parcels = collections.defaultdict(list)
    for each in among(unpack(packed), suspects):
        if may_stand_for_copies(each, settings):
            for share in {key % shares for key in _keys([each])[0].tolist()} if shares > 1 else {0}:
                parcels[share].append(each)
    return ((share, pack(parcel)) for share, parcel in parcels.items())


def may_stand_for_copies(candidate: Candidate, settings: Settings) -> bool:
    """Not if writing will drop it."""
    is_misstated = all(candidate.stated) and candidate.stated not in candidate.hashes.sizes
    return bool(candidate.image and candidate.hashes.hash) and not (is_misstated and settings.size_mismatch == "drop")


def _keys(batch: list[Candidate]) -> np.ndarray:
    """A row for each candidate, and a column for each band."""
    keys = np.frombuffer(b"".join(each.hashes.keys for each in batch), "<u8").reshape(len(batch), -1)
    return keys + np.arange(keys.shape[1], dtype=np.uint64)


def find_links(share: int, parcels: Iterable[bytes], shares: int, carved: Collection[str], settings: Settings) -> bytes:
    """Packed, as there may be several for each copy."""
    ranked = sorted(((rank_of(each, carved), each) for parcel in parcels for each in unpack(parcel)), key=_first)
    ranks, batch = [rank for rank, _ in ranked], [each for _, each in ranked]
    hashes = np.frombuffer(b"".join(each.hashes.hash for each in batch), np.uint8).reshape(len(batch), -1)
    sides = np.array([min(each.hashes.sizes[0]) for each in batch])
    pairs = set[tuple[int, int, int]]()
    for band, keys in enumerate(_keys(batch).T):
        firsts: dict[tuple[int, bytes], int] = {}
        own = np.flatnonzero(keys % np.uint64(shares) == share)
        for place, key in zip(own.tolist(), keys[own].tolist(), strict=True):
            if (first := firsts.setdefault((key, batch[place].hashes.hash), place)) != place:
                pairs.add((place, first, 0))
        if settings.dedupe == "near":
            distinct = np.array(list(firsts.values()), int)
            pairs.update((*pair, 1) for pair in _alike(distinct, keys[distinct], hashes, sides, band))
    return pack([(ranks[copy], ranks[better], length) for copy, better, length in pairs])


def _first(pair: tuple[Rank, Candidate]) -> Rank:
    return pair[0]


def _alike(
    places: np.ndarray, keys: np.ndarray, hashes: np.ndarray, sides: np.ndarray, band: int
) -> Iterator[tuple[int, int]]:
    """Compare each with the best that has its key. Those that differ get finer keys, so no crowd stays one for long."""
    for number in range(perceptual_hash.ROUNDS):
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        best = places[firsts[groups]]
        places, keys, best = (values[places != best] for values in (places, keys, best))
        if not len(places):
            return
        alike = perceptual_hash.are_alike(hashes[best], hashes[places], np.minimum(sides[best], sides[places]))
        yield from zip(places[alike].tolist(), best[alike].tolist(), strict=True)
        places = places[~alike]
        keys = perceptual_hash.finer_keys(keys[~alike], hashes[places], band, number)


def rank_of(candidate: Candidate, carved: Collection[str]) -> Rank:
    hashes, size = candidate.hashes, candidate.hashes.sizes[-1]
    return Rank(
        REFERENCE_STANDING if candidate.split == REFERENCE else standing_of(candidate.split),
        int(bool(candidate.side)) if candidate.is_written else 2,
        not candidate.has_labels,
        -size[0] * size[1],
        -hashes.file[0],
        candidate.name,
        candidate.group,
        candidate.split in carved,
        size,
        hashes.digest,
        candidate.is_written if candidate.before and candidate.before.file == hashes.file else None,
    )


def find_copies(packed: Iterable[bytes]) -> Copies:
    chains: dict[Rank, tuple[int, Rank]] = {}  # each one's length, and its keeper
    links = {link for some in packed for link in msgspec.msgpack.decode(some, type=list[Link])}
    for copy, better, length in sorted(links):
        before, keeper = chains.get(better, (0, better))
        if before + length <= LONGEST_CHAIN:
            chains[copy] = min((before + length, keeper), chains.get(copy, (LONGEST_CHAIN + 1, copy)))
    return {each.name: (best.name, each) for copy, (_, best) in chains.items() for each in (copy, best)}
