"""How many bytes records will take, which decides the number of shards before any is made."""

import bisect
import dataclasses
import math

from transforms_lib import storage
from transforms_lib.conversion.plan.layout import BUCKETS, SHARD_BYTES, order_key
from transforms_lib.errors import UnusableImageError
from transforms_lib.images.decoding import SourceImage, read_contents
from transforms_lib.images.encoding import DTYPES
from transforms_lib.images.geometry import Fit, Size
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings

_BYTES_A_PIXEL = {"jpeg": 0.5, "png": 1.7, "raw": 3, "float16": 6, "float32": 12}
_BYTES_A_RECORD = 2000
_PIXELS_A_BYTE = 3  # of a photograph as it usually comes
_MEASURED = 200  # images of each split
_PROBED = 48
_USUAL_SIZE = 640, 480
_LARGEST_GUESSED_SHARD = 250_000_000


def stored_bytes(sample: Sample, settings: Settings) -> int:
    """A guess, from the input and the settings alone."""
    file_size = sample.image.size if sample.image else 0
    if settings.encoding == "jpeg" and not (settings.resize or settings.crop):
        return _BYTES_A_RECORD + int(file_size / (1 - settings.overlap) ** 2 if settings.tile else file_size)
    side = 1 + int((file_size * _PIXELS_A_BYTE) ** 0.5)
    return _record_bytes((sample.width or side, sample.height or side), settings)


def _record_bytes(source: Size, settings: Settings) -> int:
    count = 1
    if side := settings.tile:
        step = side * (1 - settings.overlap)
        count = math.prod(1 + math.ceil(max(min(length, settings.max_pixels) - side, 0) / step) for length in source)
        source = min(source[0], side), min(source[1], side)
    pixels = min(math.prod(Fit.of(settings).geometry(source).canvas), settings.max_pixels)
    return count * (_BYTES_A_RECORD + int(pixels * _BYTES_A_PIXEL[settings.encoding]))


@dataclasses.dataclass
class Unsized:
    """Samples of no stated size that are stored uncompressed. A file's length says little of how large they will be."""

    count: int = 0
    guessed_bytes: int = 0
    chosen: list[tuple[bytes, storage.File]] = dataclasses.field(default_factory=list)  # those of the lowest hashes

    def add(self, sample: Sample, settings: Settings) -> None:
        if settings.encoding not in DTYPES or (sample.width and sample.height) or Fit.of(settings).fixed_size:
            return
        if sample.image:
            self.count += 1
            self.guessed_bytes += stored_bytes(sample, settings)
            bisect.insort(self.chosen, (order_key(sample.id, 0), sample.image), key=_rank)
            del self.chosen[_MEASURED:]

    def __add__(self, other: "Unsized") -> "Unsized":
        chosen = sorted([*self.chosen, *other.chosen], key=_rank)[:_MEASURED]
        return Unsized(self.count + other.count, self.guessed_bytes + other.guessed_bytes, chosen)

    def excess_bytes(self, settings: Settings) -> int:
        """Over the guess, judging by the headers of the chosen images."""
        if not self.chosen:
            return 0
        measured = sum(_measured_bytes(data, settings) for data in read_contents([file for _, file in self.chosen]))
        return measured * self.count // len(self.chosen) - self.guessed_bytes


def _rank(item: tuple[bytes, storage.File]) -> bytes:
    return item[0]


def _measured_bytes(data: bytes | None, settings: Settings) -> int:
    try:
        return _record_bytes(SourceImage(data or b"", settings.max_pixels).stored_size, settings)
    except UnusableImageError:
        return 0


@dataclasses.dataclass
class Probe:
    """A few samples that stand for all in a dry run's estimate. Larger ones are likelier to be chosen."""

    count: int = 0  # of all
    guessed_bytes: int = 0
    chosen: list[tuple[float, str, str, Sample]] = dataclasses.field(default_factory=list)  # by rising priority
    absent: int = 0  # images, with the sums of their stated sides
    absent_width: int = 0
    absent_height: int = 0

    def add(self, sample: Sample, guess: int, bucket: int) -> None:
        """With its `stored_bytes`, and the bucket of its hash."""
        self.count += 1
        self.guessed_bytes += guess
        if sample.image and sample.image.path:  # which one that a dry run has left in its container lacks
            self._offer((guess * BUCKETS / (bucket + 1), sample.split, sample.id + sample.file_name, sample))

    def add_absent(self, sample: Sample) -> None:
        self.absent += 1
        self.absent_width += sample.width or _USUAL_SIZE[0]
        self.absent_height += sample.height or _USUAL_SIZE[1]

    def merge(self, other: "Probe") -> None:
        for name in ("count", "guessed_bytes", "absent", "absent_width", "absent_height"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for item in other.chosen:
            self._offer(item)

    def _offer(self, item: tuple[float, str, str, Sample]) -> None:
        if len(self.chosen) < _PROBED or item[0] > self.chosen[0][0]:
            bisect.insort(self.chosen, item, key=lambda each: each[:3])
            del self.chosen[:-_PROBED]

    def weighted(self, settings: Settings) -> list[tuple[Sample, float]]:
        """Each with the number of samples that it stands for, by priority sampling."""
        threshold = self.chosen[0][0] if len(self.chosen) == _PROBED else 0
        return [(item[-1], max(1, threshold / stored_bytes(item[-1], settings))) for item in self.chosen]

    def absent_bytes(self, settings: Settings) -> int:
        size = self.absent_width // max(1, self.absent) or 1, self.absent_height // max(1, self.absent) or 1
        return self.absent * _record_bytes(size, settings)


def count_shards(guessed_bytes: int, unsized: Unsized, settings: Settings) -> int:
    """The guess stands unless it is far too low, since any other number makes other shards of the same input."""
    guessed, size = math.ceil(guessed_bytes / SHARD_BYTES), guessed_bytes + unsized.excess_bytes(settings)
    return guessed if size <= guessed * _LARGEST_GUESSED_SHARD else math.ceil(size / SHARD_BYTES)
