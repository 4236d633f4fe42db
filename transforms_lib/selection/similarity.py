"""Pairs of embeddings whose cosine reaches a threshold, by locality-sensitive hashing with random hyperplanes.

A sketch says on which side of each plane an embedding lies, and two differ in a share of their bits that is their
angle over π. A table brings together the sketches that agree in some of those bits. There are enough tables for over
99% of the pairs that are just at the threshold to meet in one, whatever the embeddings are like.

Planes and bits come from a hash and all sums are of whole numbers, so every machine finds the same pairs.
"""

import functools
import hashlib
import math
from typing import NamedTuple

import numpy as np

BITS = 1024
_WORDS = BITS // 64
_SCALE = 1 << 13  # of a unit vector, at which float32 holds every sum exactly for up to 16,384 dimensions
_MEETING = 0.01  # the chance, at most, that a pair at the threshold meets in one table
_MEETINGS = 5.5  # that such a pair can expect in all of them
_MOST_KEY_BITS = 96
_DEVIATIONS = 3.5  # of a sketch's distance, within which it leaves the cosine in doubt
_TABLES_A_SHARE = 8
_ROWS_AT_ONCE = 1 << 13
_ROUNDING = 1e-6


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float64)
    return vectors / np.sqrt(np.square(vectors).sum(axis=1, keepdims=True))


def sketches_of(vectors: np.ndarray) -> np.ndarray:
    """N × D, none of them all zeros, to N × 16 words."""
    whole = np.rint(unit_vectors(vectors) * _SCALE).astype(np.float32)
    return np.packbits(whole @ _planes(vectors.shape[1]) > 0, axis=1).view("<u8")


def _drawn(name: str, count: int, dtype: str) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(name.encode()).digest(count * np.dtype(dtype).itemsize), dtype)


@functools.lru_cache(2)
def _planes(dimensions: int) -> np.ndarray:
    """Each number is the sum of four dice, which is near enough to a normal distribution."""
    dice = _drawn("planes", dimensions * BITS * 4, "u1").reshape(dimensions, BITS, 4) & 15
    return dice.sum(axis=2, dtype=np.float32) - 30


class Search(NamedTuple):
    similarity: float
    key_bits: int
    tables: int
    surely_near: float  # in bits
    surely_far: float

    @classmethod
    def of(cls, similarity: float) -> "Search":
        share = max(math.acos(similarity) / math.pi, 1 / BITS)
        deviation = math.sqrt(share * (1 - share) / BITS)
        agreeing = 1 - share - deviation  # as all tables draw on the same bits, one pair may be unlucky in them all
        key_bits = min(math.ceil(math.log(_MEETING) / math.log(agreeing)), _MOST_KEY_BITS)
        near, far = (BITS * (share + sign * _DEVIATIONS * deviation) for sign in (-1, 1))
        return cls(similarity, key_bits, math.ceil(_MEETINGS / agreeing**key_bits), max(near, 0), far)

    @property
    def shares(self) -> range:
        """Of the work, which need not wait for each other."""
        return range(0, self.tables, _TABLES_A_SHARE)

    def candidates(self, share: int, sketches: np.ndarray, references: int | None = None) -> tuple[np.ndarray, int]:
        """Rows of a sketch's place and an earlier one's that may be alike; and how many pairs were compared.

        Each is compared with the first of its key, and then with the next. It drops out once it is surely like one,
        so a crowd of copies costs no more than their number. With `references`, pairs join one of so many first
        sketches to one of the rest.
        """
        words, tables = np.ascontiguousarray(sketches.T), range(share, min(share + _TABLES_A_SHARE, self.tables))
        places, keys = map(np.concatenate, zip(*(_meeting(self._keys(words, table)) for table in tables), strict=True))
        found, compared = [np.empty((0, 2), np.int64)], 0
        while len(places):
            is_first = np.concatenate([[True], keys[1:] != keys[:-1]])
            firsts = places[is_first][np.cumsum(is_first) - 1]
            stays = ~is_first if references is None else ~is_first & (firsts < references)
            judged = np.flatnonzero(stays if references is None else stays & (places >= references))
            distances = _distances(sketches, places[judged], firsts[judged])
            alike = judged[distances <= self.surely_far]
            found.append(np.column_stack([places[alike], firsts[alike]]))
            stays[judged[distances <= self.surely_near]] = False
            places, keys, compared = places[stays], keys[stays], compared + len(judged)
        return distinct_pairs(found), compared

    def _keys(self, words: np.ndarray, table: int) -> np.ndarray:
        is_chosen = np.zeros(BITS, bool)
        is_chosen[np.argsort(_drawn(f"bits {table}", BITS, "<u8"))[: self.key_bits]] = True
        keys = np.full(words.shape[1], table, np.uint64)
        masks, mixers = np.packbits(is_chosen).view("<u8"), _drawn("mixers", _WORDS, "<u8") | np.uint64(1)
        for word, mask, mixer in zip(words, masks, mixers, strict=True):
            if mask:
                keys = (keys ^ (keys >> np.uint64(32)) ^ (word & mask)) * mixer
        return keys

    def are_alike(self, vectors: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """By the cosine itself."""
        cosines = [np.empty(0)]
        for start in range(0, len(pairs), _ROWS_AT_ONCE):
            ones, others = (unit_vectors(vectors[side]) for side in pairs[start : start + _ROWS_AT_ONCE].T)
            cosines.append((ones * others).sum(axis=1))
        return np.concatenate(cosines) >= self.similarity - _ROUNDING


def _meeting(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places that share a key, by key and then in order; and their keys."""
    low = np.uint64((1 << len(keys).bit_length()) - 1)  # the place goes into these bits, as one sort is quickest
    ordered = np.sort(keys & ~low | np.arange(len(keys), dtype=np.uint64))
    keys = ordered & ~low
    repeats = np.concatenate([[False], keys[1:] == keys[:-1], [False]])
    is_shared = (repeats[1:] | repeats[:-1])[: len(keys)]
    return (ordered[is_shared] & low).astype(np.int64), keys[is_shared]


def _distances(sketches: np.ndarray, ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    distances = np.empty(len(ones), np.uint16)
    for start in range(0, len(ones), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        differing = sketches.take(ones[part], axis=0) ^ sketches.take(others[part], axis=0)
        counts = np.bitwise_count(differing) if hasattr(np, "bitwise_count") else np.unpackbits(differing.view("u1"), 1)
        distances[part] = np.einsum("ij->i", counts, dtype=np.uint16)
    return distances


def distinct_pairs(found: list[np.ndarray]) -> np.ndarray:
    pairs = np.concatenate([np.empty((0, 2), np.int64), *found])
    joined = np.sort(pairs[:, 0] << 32 | pairs[:, 1])
    return np.column_stack(np.divmod(joined[np.diff(joined, prepend=-1) > 0], 1 << 32))
