"""What `--dedupe` and `--holdout` learn of each image.

It is kept beside the dataset, so that a later run need not open the image again, and knows it under any name.
"""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.arrays import FLOAT32
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.images.decoding import SourceImage, read_contents
from transforms_lib.images.geometry import Size
from transforms_lib.images.to_rgb import Flattening
from transforms_lib.iterables import batched, grouped
from transforms_lib.records import EMBEDDING, Sample
from transforms_lib.selection import perceptual_hash
from transforms_lib.selection.holdout import group_of
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.splits import meaning_of
from transforms_lib.storage.output_folder import STATE

_BUCKETS = 32  # each is one file
_BATCH = 32
_HEAD_BYTES = 4096
_VERSION = 2  # raise this when keys or hashes are made in another way


class Hashes(msgspec.Struct, array_like=True, gc=False):
    file: tuple[int, str, int | None]  # its size, stamp and offset, which say whether these still hold
    sizes: tuple[Size, ...] = ()  # as stored, and upright
    keys: bytes = b""  # of 8 bytes each; copies share one
    hash: bytes = b""  # only of an image that shares a key
    digest: bytes = b""  # of the file, wherever there is a hash


class Member(NamedTuple):
    """An image of the earlier dataset."""

    meaning: str  # of the split that its source gave it
    id: str
    side: str | None  # None if it has no bearing on this run's holdout
    is_written: bool | None  # None if it was left out before it was opened


class Candidate(msgspec.Struct, array_like=True, gc=False):
    split: str
    id: str
    image: storage.File | None  # None for a picture that only earlier datasets had
    hashes: Hashes
    group: str = ""
    stated: Size = (0, 0)
    has_labels: bool = False
    flattening: tuple[tuple[float, float] | None, int | None] = (None, None)  # the sample's range and ground
    embedding: bytes = b""  # only where copies are found by that, and unless it is null or all zeros
    earlier_id: str | None = None  # the rest is what the earlier dataset has under that id
    side: str | None = None
    is_written: bool | None = None
    before: Hashes | None = None

    @property
    def is_as_before(self) -> bool:
        if not (self.image and self.before) or self.before.keys != self.hashes.keys:
            return False
        return self.before.hash == self.hashes.hash or not (self.before.hash and self.hashes.hash)

    @property
    def name(self) -> str:
        return f"{self.split}/{self.id}"

    @property
    def number(self) -> int:
        """Stands for the name."""
        return int.from_bytes(hashlib.blake2b(self.name.encode(), digest_size=8).digest())


def bucket_of(image_id: str) -> int:
    """The same whatever the image's source is called."""
    return zlib.crc32(image_id.rpartition("/")[2].encode()) % _BUCKETS


# Candidates travel packed, and in batches.
pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder(list[Candidate]).decode
_Saved = list[tuple[str, str, Hashes, str | None]]  # as a Member's first two; and the side of a picture that is gone
Dealt = tuple[Literal["candidates", "members"], bytes]


def deal_members(members: Iterable[Member]) -> list[tuple[int, Dealt]]:
    buckets = grouped((bucket_of(member.id), member) for member in members)
    return [(bucket, ("members", pack(own))) for bucket, own in buckets.items()]


@dataclasses.dataclass(frozen=True)
class Hasher:
    settings: Settings
    output: str
    earlier: str | None
    earlier_id: Callable[[str], str | None]
    sides: Collection[str]  # those of the earlier datasets that images keep
    purpose: str = ""  # starts the names of its files

    def deal_candidates(self, samples: list[Sample], splits: Collection[str] | None) -> list[tuple[int, Dealt]]:
        buckets = collections.defaultdict(list)
        for sample in samples:
            if (image := sample.image) and not sample.dropped and (splits is None or sample.split in splits):
                each = Candidate(sample.split, sample.id, image, Hashes((image.size, image.stamp, image.offset)))
                each.group, each.stated = group_of(sample, self.settings), (sample.width, sample.height)
                each.has_labels = bool(sample.objects or sample.captions or sample.class_mask or sample.classes)
                each.earlier_id = self.earlier_id(sample.id)
                each.flattening = sample.pixel_range, sample.background
                each.embedding = _embedding(sample) if self.settings.dedupe == "embedding" else b""
                buckets[bucket_of(sample.id)].append(each)
        return [(bucket, ("candidates", pack(own))) for bucket, own in buckets.items()]

    def recall(self, bucket: int, dealt: Iterable[Dealt]) -> Iterator[bytes]:
        """A bucket's candidates in batches, with all that earlier runs have learnt of them."""
        parcels = grouped(dealt)
        listed = (msgspec.msgpack.decode(packed, type=list[Member]) for packed in parcels["members"])
        members = {(member.meaning, member.id): member for member in itertools.chain.from_iterable(listed)}
        candidates = self._recalled(bucket, itertools.chain.from_iterable(map(unpack, parcels["candidates"])), members)
        return map(pack, batched(candidates, _BATCH))

    def _recalled(
        self, bucket: int, candidates: Iterable[Candidate], members: dict[tuple[str, str], Member]
    ) -> Iterator[Candidate]:
        earlier = self._load(self.earlier, bucket)
        saved = {(meaning, image_id): (hashes, side) for meaning, image_id, hashes, side in earlier}
        own = {(image_id, hashes.file): hashes for _, image_id, hashes, _ in self._load(self.output, bucket)}
        met = set()
        for each in candidates:
            key = meaning_of(each.split), each.earlier_id or ""
            each.before, side = saved.get(key, (None, None))
            _, _, each.side, each.is_written = members.get(key, (*key, side if side in self.sides else None, None))
            if each.before and each.before.file == each.hashes.file:
                each.hashes = each.before
            else:
                each.hashes = own.get((each.id, each.hashes.file), each.hashes)
            met.add(id(each.before))
            yield each
        for meaning, image_id, hashes, side in earlier:
            side = members[meaning, image_id].side if side is None and (meaning, image_id) in members else side
            if id(hashes) not in met and hashes.keys and side in self.sides:
                yield Candidate(meaning, image_id, None, Hashes(hashes.file), side=side, before=hashes)

    def save(self, bucket: int, batches: Iterable[bytes]) -> None:
        every = [each for batch in batches for each in unpack(batch)]
        gone = [each for each in every if each.before and each.side is not None and not each.is_as_before]
        saved = sorted(((meaning_of(each.split), each.id, each.before, each.side) for each in gone), key=pack)
        saved += sorted(
            ((meaning_of(each.split), each.id, each.hashes, None) for each in every if each.image), key=pack
        )
        storage.write(self._path(self.output, bucket), pack(saved))

    def with_keys(self, packed: bytes) -> bytes:
        batch = unpack(packed)
        lacking = [each for each in batch if each.image and not each.hashes.keys]
        if self.settings.dedupe == "near":
            self._open(lacking, _sketch)
            return pack(batch)
        for each, head in zip(
            lacking, read_contents([each.image and _head(each.image) for each in lacking]), strict=True
        ):
            size = each.hashes.file[0].to_bytes(8)
            each.hashes.keys = hashlib.blake2b(size + head, digest_size=8).digest() if head else b""
        return pack(batch)

    def with_hashes(self, packed: bytes, suspects: np.ndarray) -> bytes:
        """`suspects` are the sorted numbers of the candidates that share a key."""
        batch = unpack(packed)
        needed = batch if self.settings.dedupe == "embedding" else among(batch, suspects)  # to be ranked
        lacking = [each for each in needed if each.image and not each.hashes.hash]
        self._open(lacking, _hash_pixels if self.settings.dedupe == "near" else _hash_bytes)
        return pack(batch)

    def _open(self, batch: list[Candidate], learn: Callable[[Hashes, SourceImage, bytes], None]) -> None:
        """An image that can't be read is no one's copy. Writing will drop it, and say why."""
        for each, data in zip(batch, read_contents([each.image for each in batch]), strict=True):
            with contextlib.suppress(UnusableImageError):
                image = SourceImage(
                    data or b"", self.settings.max_pixels, Flattening.of(self.settings, *each.flattening)
                )
                each.hashes.sizes = image.stored_size, image.upright_size
                learn(each.hashes, image, data or b"")
                each.hashes.digest = each.hashes.hash and hashlib.sha256(data or b"").digest()[:16]

    def _load(self, dataset: str | None, bucket: int) -> _Saved:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            if dataset:
                return msgspec.msgpack.decode(storage.read(self._path(dataset, bucket)), type=_Saved)
        return []

    def _path(self, dataset: str, bucket: int) -> str:
        settings = self.settings
        recipe = zlib.crc32(pack([_VERSION, settings.pixel_range, settings.background, settings.max_pixels]))
        return storage.join(
            dataset, STATE, "hashes", f"{self.purpose}{settings.dedupe or 'exact'}-{recipe:08x}-{bucket:02}"
        )


def _embedding(sample: Sample) -> bytes:
    try:
        vector = np.asarray(sample.fields[EMBEDDING], FLOAT32)
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"Image {sample.split}/{sample.id} has no field `{EMBEDDING}` of numbers, which --dedupe embedding needs. "
            "Add --embed MODEL."
        ) from None
    return vector.tobytes() if np.isfinite(vector).all() and vector.any() else b""


def _head(file: storage.File) -> storage.File:
    return file if file.json_key else replace(file, offset=file.offset or 0, size=min(file.size, _HEAD_BYTES))


def among(batch: list[Candidate], numbers: np.ndarray) -> list[Candidate]:
    own = np.array([each.number for each in batch], np.uint64)
    return list(itertools.compress(batch, numbers.searchsorted(own, "right") > numbers.searchsorted(own, "left")))


def _sketch(hashes: Hashes, image: SourceImage, _: bytes) -> None:
    hashes.keys, hashes.hash = perceptual_hash.sketch(image)


def _hash_pixels(hashes: Hashes, image: SourceImage, _: bytes) -> None:
    hashes.hash = perceptual_hash.perceptual_hash(image)


def _hash_bytes(hashes: Hashes, _: SourceImage, data: bytes) -> None:
    hashes.hash = hashlib.sha256(data).digest()
