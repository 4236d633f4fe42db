"""The pictures that were taken down, which stay out of every dataset that descends from the one that had them.

A dataset keeps only a perceptual hash of each. It is of the part that was stored, so it fits the source's file and any
resized or recompressed copy, whatever their names.
"""

import contextlib
import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.dataset.manifest import REMOVED, Manifest
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.images.decoding import SourceImage, read_contents
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.images.to_rgb import Flattening
from transforms_lib.iterables import grouped
from transforms_lib.records import Note, Sample
from transforms_lib.selection import perceptual_hash
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.splits import is_training, meaning_of
from transforms_lib.storage.output_folder import STATE

TAKEN_DOWN = Note("dropped_image", "removed", "it was taken down with `shardwright remove`")
CLEARED = f"{STATE}/cleared"
WHOLE = 0.0, 0.0, 1.0, 1.0
_SAME_SHAPE = 0.03  # by which the aspect ratio of a copy may differ
_LEAST_SIDE = 192  # of the part that is hashed, in decoded pixels
_SLACK = 1e-3

Region = tuple[float, float, float, float]  # x1, y1, x2, y2 as fractions of a picture


class Picture(msgspec.Struct, frozen=True, omit_defaults=True, order=True):
    """One that has no hash was never stored, and is known only by its id."""

    split: str
    id: str
    hash: bytes = b""
    signature: bytes = b""
    size: Size = (0, 0)  # of its source's file
    region: Region = WHOLE  # that the hash is of
    side: int = 0  # the shortest of that region, in the pixels that were hashed


class Shown(NamedTuple):
    """What a file or a record shows of its picture."""

    size: Size
    region: Region
    pixels: Callable[[int], np.ndarray]  # of the region, with about this shortest side or more

    def part(self, region: Region) -> np.ndarray | None:
        """Its pixels, if it shows all of that region."""
        origin, extent = np.array(self.region[:2] * 2), np.tile(np.subtract(self.region[2:], self.region[:2]), 2)
        part = (np.array(region) - origin) / extent
        if part.min() < -_SLACK or part.max() > 1 + _SLACK:
            return None
        pixels = self.pixels(math.ceil(_LEAST_SIDE / min(part[2:] - part[:2])))
        left, top, right, bottom = (part.clip(0, 1) * (pixels.shape[1::-1] * 2)).round().astype(int)
        return pixels[top:bottom, left:right] if left < right and top < bottom else None

    def as_picture(self, split: str, image_id: str, region: Region | None = None) -> Picture:
        if (pixels := self.part(region := region or self.region)) is None:
            return Picture(split, image_id)
        hashes = perceptual_hash.hash_of_pixels(pixels, pixels.shape[1::-1]), perceptual_hash.signature(pixels)
        return Picture(split, image_id, *hashes, self.size, region, min(pixels.shape[:2]))


def region_of(geometry: Geometry) -> Region:
    """That which its canvas shows."""
    box = geometry.unmap_boxes(np.array(geometry.content, float))[0]
    x1, y1, x2, y2 = (box / (geometry.source * 2)).round(4).tolist()
    return x1, y1, x2, y2


@dataclasses.dataclass(frozen=True)
class Removed:
    pictures: tuple[Picture, ...] = ()

    @classmethod
    def of(cls, pictures: Iterable[Picture]) -> "Removed":
        return cls(tuple(sorted(set(pictures))))

    @classmethod
    def read(cls, folder: str, manifest: Manifest | None) -> "Removed":
        """`folder` is the dataset's own, even while a replacement is staged."""
        name = next((file.path for file in manifest.files if file.path.endswith(REMOVED)), None) if manifest else None
        if not name:
            return cls()
        path = storage.join(folder, name)
        try:
            return cls.of(msgspec.json.decode(storage.read(path), type=list[Picture]))
        except (FileNotFoundError, msgspec.DecodeError):
            raise InputError(f"{path} is missing or damaged, so removed pictures would return. Restore it.") from None

    def __bool__(self) -> bool:
        return bool(self.pictures)

    def __or__(self, other: "Removed") -> "Removed":
        return Removed.of(self.pictures + other.pictures)

    def to_json(self) -> bytes:
        return msgspec.json.encode(self.pictures) + b"\n"

    @functools.cached_property
    def by_id(self) -> dict[str, list[Picture]]:
        return grouped((each.id, each) for each in self.pictures)

    @functools.cached_property
    def _by_region(self) -> dict[Region, tuple[list[Picture], np.ndarray, np.ndarray]]:
        """With their hashes, and the logarithms of their aspect ratios."""
        return {
            region: (
                own,
                np.array([np.frombuffer(each.hash, np.uint8) for each in own]),
                np.log([each.size[0] / each.size[1] for each in own]),
            )
            for region, own in grouped((each.region, each) for each in self.pictures if each.hash).items()
        }

    def includes(self, shown: Shown) -> bool:
        """Only an image that has the shape of a removed one is decoded."""
        for region, (pictures, hashes, shapes) in self._by_region.items():
            fitting = np.flatnonzero(np.abs(shapes - math.log(shown.size[0] / shown.size[1])) <= _SAME_SHAPE)
            if not len(fitting) or (pixels := shown.part(region)) is None:
                continue
            own = np.frombuffer(perceptual_hash.hash_of_pixels(pixels, pixels.shape[1::-1]), np.uint8)
            sides = np.minimum([pictures[at].side for at in fitting], min(pixels.shape[:2]))
            alike = perceptual_hash.are_alike(hashes[fitting], own[None], sides)
            for at, side in zip(fitting[alike], sides[alike], strict=True):
                if perceptual_hash.have_same_detail(pictures[at].signature, perceptual_hash.signature(pixels), side):
                    return True
        return False


class Cleared:
    """The files that were compared with a list of removed pictures, so that a later run need not open them again.

    Each is 8 bytes, and the name under which they are saved says which list it was.
    """

    def __init__(self, removed: Removed) -> None:
        self.name = f"{CLEARED}/{hashlib.sha256(removed.to_json()).hexdigest()[:32]}"

    def load(self, folders: Iterable[str]) -> bytes:
        for folder in folders:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                return storage.read(storage.join(folder, self.name))
        return b""

    def save(self, folder: str, parts: Iterable[bytes]) -> None:
        storage.write(storage.join(folder, self.name), np.sort(np.frombuffer(b"".join(parts), "<u8")).tobytes())
        for file in storage.walk(storage.join(folder, CLEARED)):
            if not file.path.endswith(self.name):
                storage.delete(file.path)


def _mark(sample: Sample) -> bytes:
    assert sample.image
    file = sample.image.sha256 or (sample.id, sample.image.size, sample.image.stamp, sample.image.offset)
    return hashlib.blake2b(msgspec.msgpack.encode(file), digest_size=8).digest()


def _leaves_a_trace(sample: Sample) -> bool:
    """Whether its image would be stored, or the ledger would quote its caption."""
    return bool(sample.image) and (
        not sample.dropped or any(note.reason == "caption_too_long" for note in sample.notes)
    )


def marks_of(samples: list[Sample]) -> list[bytes]:
    """Of those that `keep_out` has let in."""
    return [b"".join(_mark(sample) for sample in samples if _leaves_a_trace(sample))]


def keep_out(samples: list[Sample], removed: Removed, marks: bytes, settings: Settings) -> Iterator[Sample]:
    cleared = np.frombuffer(marks, "<u8", len(marks) // 8)
    files = [each.image if _leaves_a_trace(each) and not _is_among(each, cleared) else None for each in samples]
    for sample, content in zip(samples, read_contents(files), strict=True):
        is_shown = content and any(map(removed.includes, views(sample, content, settings)))
        yield taken_down(sample) if is_shown or is_named(sample, removed, settings) else sample


def is_named(sample: Sample, removed: Removed, settings: Settings) -> bool:
    """An id counts only where no pixels can be compared, since it may have passed to another picture."""
    namesakes = (each for each in removed.by_id.get(sample.id, ()) if is_side_of(each.split, sample.split, settings))
    return sample.listed and any(sample.dropped or not sample.image or not each.hash for each in namesakes)


def is_side_of(stored: str, read: str, settings: Settings) -> bool:
    """Whether a dataset's split may have the images of this one of its source."""
    return meaning_of(stored) == meaning_of(read) or (stored in dict(settings.holdout) and is_training(read))


def taken_down(sample: Sample) -> Sample:
    """Its other notes could quote it, so they keep only what the counts need."""
    dropped = [Note(note.action, note.reason, "") for note in sample.notes if note.action == "dropped_object"]
    return replace(sample, captions=[], fields={}, notes=[*dropped, TAKEN_DOWN])


def _is_among(sample: Sample, cleared: np.ndarray) -> bool:
    mark = np.frombuffer(_mark(sample), "<u8")[0]
    return bool(cleared.searchsorted(mark, "right") > cleared.searchsorted(mark))


def views(sample: Sample, content: bytes, settings: Settings) -> Sequence[Shown]:
    """As it is stored and upright, since its labels may have chosen either. One that can't be read has none."""
    flattening = Flattening.of(settings, sample.pixel_range, sample.background)
    try:
        image = SourceImage(content, settings.max_pixels, flattening)
    except UnusableImageError:
        return []
    return [shown_by(image, turn) for turn in sorted({False, image.orientation != 1})]


def shown_by(image: SourceImage, turn: bool) -> Shown:
    size = image.upright_size if turn else image.stored_size

    @functools.cache
    def pixels(side: int) -> np.ndarray:
        scale = min(1, side / min(size))
        wanted = round(size[0] * scale), round(size[1] * scale)
        try:
            quick = image.decode_quickly(wanted, turn)
            return np.asarray(image.decode(turn)) if quick is None else quick
        except UnusableImageError:  # writing will drop it, and say why
            return np.empty((0, 0, 3), np.uint8)

    return Shown(size, WHOLE, pixels)
