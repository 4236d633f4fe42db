"""From candidates with embeddings to the links between copies. Only the embeddings of likely copies come together.

sketch    each candidate, with what decides its rank
index     all the sketches, the best image first
suspects  the candidates of the pairs that a search of the index gives
links     those pairs whose cosine bears the sketches out
"""

import struct
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from transforms_lib.arrays import FLOAT32
from transforms_lib.errors import InputError
from transforms_lib.selection import similarity
from transforms_lib.selection.duplicates import LONGEST_CHAIN, REFERENCE_STANDING, Rank, may_stand_for_copies, rank_of
from transforms_lib.selection.hashes import Candidate, among, pack, unpack
from transforms_lib.selection.similarity import Search
from transforms_lib.settings.conversion import Settings

_FAR = 1 << 62


class _Sketched(NamedTuple):
    orders: list[bytes]  # which sort as their ranks do
    numbers: bytes
    sketches: bytes
    lengths: dict[int, str]  # of the embeddings, each with an image


class Index(NamedTuple):
    numbers: np.ndarray  # of the candidates
    sketches: np.ndarray
    references: int  # how many of the first are those of --decontaminate


def sketch(packed: bytes, settings: Settings) -> Iterator[bytes]:
    batch = [each for each in unpack(packed) if each.embedding and may_stand_for_copies(each, settings)]
    for length in {len(each.embedding) for each in batch}:
        own = [each for each in batch if len(each.embedding) == length]
        numbers = np.array([each.number for each in own], np.uint64).tobytes()
        orders, sketches = [_order(rank_of(each, ())) for each in own], similarity.sketches_of(_vectors(own))
        yield pack(_Sketched(orders, numbers, sketches.tobytes(), {length // FLOAT32.itemsize: own[0].name}))


def _order(rank: Rank) -> bytes:
    head = rank.standing - REFERENCE_STANDING, rank.history, rank.lacks_labels
    return struct.pack(">3B2Q", *head, _FAR + rank.fewer_pixels, _FAR + rank.fewer_bytes) + rank.name.encode()


def _vectors(batch: list[Candidate]) -> np.ndarray:
    return np.frombuffer(b"".join(each.embedding for each in batch), FLOAT32).reshape(len(batch), -1)


def index_of(parts: Iterable[bytes]) -> Index:
    every = [msgspec.msgpack.decode(part, type=_Sketched) for part in parts]
    if len(lengths := {length: name for part in every for length, name in part.lengths.items()}) > 1:
        seen = " and ".join(f"{length} in {name}" for length, name in sorted(lengths.items()))
        raise InputError(f"The embeddings have several lengths: {seen}. Make them all anew with --embed.")
    orders = [order for part in every for order in part.orders]
    places = sorted(range(len(orders)), key=orders.__getitem__)
    numbers = np.frombuffer(b"".join(part.numbers for part in every), np.uint64)
    sketches = np.frombuffer(b"".join(part.sketches for part in every), "<u8").reshape(-1, similarity.BITS // 64)
    return Index(numbers[places], sketches[places], sum(order[0] == 0 for order in orders))


def search_share(share: int, index: Index, search: Search, only_references: bool) -> np.ndarray:
    return search.candidates(share, index.sketches, index.references if only_references else None)[0]


def numbered_pairs(found: list[np.ndarray], index: Index) -> np.ndarray:
    return index.numbers[similarity.distinct_pairs(found)]


def suspects_in(packed: bytes, numbers: np.ndarray) -> Iterator[bytes]:
    """`numbers` are sorted."""
    if batch := [each for each in among(unpack(packed), numbers) if each.embedding and each.image]:
        yield pack(batch)


def find_links(pairs: np.ndarray, parcels: Iterable[bytes], carved: Collection[str], search: Search) -> bytes:
    """Each is as long as a chain may be, so an image is dropped only for one that is like it and is kept."""
    batch = sorted((each for parcel in parcels for each in unpack(parcel)), key=lambda each: each.number)
    if not batch:
        return pack([])
    places = np.array([each.number for each in batch], np.uint64).searchsorted(pairs)
    ranks = [rank_of(each, carved) for each in batch]
    alike = places[search.are_alike(_vectors(batch), places)].tolist()
    return pack([(ranks[copy], ranks[better], LONGEST_CHAIN) for copy, better in alike])
