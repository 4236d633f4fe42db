"""What `--dedupe` learns of each image, and keeps beside the dataset so that a later run need not open it again."""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator

import msgspec
import numpy as np

from transforms_lib import storage
from transforms_lib.errors import UnusableImageError
from transforms_lib.images.decoding import SourceImage, read_contents
from transforms_lib.images.flattening import Flattening
from transforms_lib.images.geometry import Size
from transforms_lib.records import Sample
from transforms_lib.selecting import likeness
from transforms_lib.settings import Settings
from transforms_lib.shards.manifest import STATE

_GROUPS = 32  # each is one file
_BATCH = 32
_VERSION = 1  # raise this when keys or hashes are made in another way


class Hashes(msgspec.Struct, array_like=True, gc=False):
    file: tuple[int, str, int | None]  # its size, stamp and offset, which say whether these still hold
    age: int = 0  # how many datasets before this one, each reusing the last, have had the image
    sizes: tuple[Size, ...] = ()  # as stored, and upright
    keys: bytes = b""  # of 8 bytes each; copies share one
    hash: bytes = b""  # only of an image that shares a key


class Candidate(msgspec.Struct, array_like=True, gc=False):
    split: str
    id: str
    image: storage.File
    stated: Size
    has_labels: bool
    hashes: Hashes

    @classmethod
    def of(cls, sample: Sample, image: storage.File) -> "Candidate":
        has_labels = bool(sample.objects or sample.captions or sample.class_mask) or sample.class_name is not None
        hashes = Hashes((image.size, image.stamp, image.offset))
        return cls(sample.split, sample.id, image, (sample.width, sample.height), has_labels, hashes)

    @property
    def name(self) -> str:
        return f"{self.split}/{self.id}"

    @property
    def number(self) -> int:
        """Stands for the name."""
        return int.from_bytes(hashlib.blake2b(self.name.encode(), digest_size=8).digest())

    @property
    def group(self) -> int:
        return zlib.crc32(self.id.encode()) % _GROUPS


# Candidates travel packed, and in batches.
pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder(list[Candidate]).decode
_Saved = list[tuple[str, Hashes]]  # by id. One id may stand for another file in another split


def deal_candidates(samples: list[Sample]) -> list[tuple[int, bytes]]:
    groups = collections.defaultdict(list)
    for each in (Candidate.of(sample, sample.image) for sample in samples if sample.image and not sample.dropped):
        groups[each.group].append(each)
    return [(group, pack(own)) for group, own in groups.items()]


@dataclasses.dataclass(frozen=True)
class Hasher:
    settings: Settings
    output: str
    reused: str | None

    def recall(self, group: int, packed: Iterable[bytes]) -> Iterator[bytes]:
        """A group's candidates in batches, with all that earlier runs have learnt of them."""
        earlier, own = (self._load(dataset, group) for dataset in (self.reused, self.output))
        ages = {image_id: hashes.age + 1 for image_id, hashes in earlier}
        known = {(image_id, hashes.file): hashes for image_id, hashes in (*earlier, *own)}
        candidates = itertools.chain.from_iterable(map(unpack, packed))
        while batch := list(itertools.islice(candidates, _BATCH)):
            for each in batch:
                each.hashes = known.get((each.id, each.hashes.file), each.hashes)
                each.hashes.age = ages.get(each.id, 0)
            yield pack(batch)

    def save(self, group: int, batches: Iterable[bytes]) -> None:
        saved = sorted(((each.id, each.hashes) for batch in batches for each in unpack(batch)), key=pack)
        storage.write(self._path(self.output, group), pack(saved))

    def with_keys(self, packed: bytes) -> bytes:
        batch = unpack(packed)
        if self.settings.dedupe == "near":
            self._open([each for each in batch if not each.hashes.keys], _sketch)
        else:
            for each in batch:
                each.hashes.keys = each.image.size.to_bytes(8, "little")
        return pack(batch)

    def with_hashes(self, packed: bytes, suspects: np.ndarray) -> bytes:
        """`suspects` are the sorted numbers of the candidates that share a key."""
        batch = unpack(packed)
        lacking = [each for each in among(batch, suspects) if not each.hashes.hash]
        self._open(lacking, _hash_pixels if self.settings.dedupe == "near" else _hash_bytes)
        return pack(batch)

    def _open(self, batch: list[Candidate], learn: Callable[[Hashes, SourceImage, bytes], None]) -> None:
        """An image that can't be read is no one's copy. Writing will drop it, and say why."""
        flattening = Flattening(self.settings.pixel_range, self.settings.background)
        for each, data in zip(batch, read_contents([each.image for each in batch]), strict=True):
            with contextlib.suppress(UnusableImageError):
                image = SourceImage(data or b"", self.settings.max_pixels, flattening)
                each.hashes.sizes = image.stored_size, image.upright_size
                learn(each.hashes, image, data or b"")

    def _load(self, dataset: str | None, group: int) -> _Saved:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            if dataset:
                return msgspec.msgpack.decode(storage.read(self._path(dataset, group)), type=_Saved)
        return []

    def _path(self, dataset: str, group: int) -> str:
        settings = self.settings
        recipe = zlib.crc32(pack([_VERSION, settings.pixel_range, settings.background, settings.max_pixels]))
        return storage.join(dataset, STATE, "hashes", f"{settings.dedupe}-{recipe:08x}-{group:02}")


def among(batch: list[Candidate], numbers: np.ndarray) -> list[Candidate]:
    own = np.array([each.number for each in batch], np.uint64)
    return list(itertools.compress(batch, numbers.searchsorted(own, "right") > numbers.searchsorted(own, "left")))


def _sketch(hashes: Hashes, image: SourceImage, _: bytes) -> None:
    hashes.keys, hashes.hash = likeness.sketch(image)


def _hash_pixels(hashes: Hashes, image: SourceImage, _: bytes) -> None:
    hashes.hash = likeness.perceptual_hash(image)


def _hash_bytes(hashes: Hashes, _: SourceImage, data: bytes) -> None:
    hashes.hash = hashlib.sha256(data).digest()
