"""A run of samples to the bytes that each format appends. This is all the work that a worker process does."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import google_crc32c
import msgspec

from transforms_lib import storage
from transforms_lib.converting.rendering import EncodedImage, Renderer
from transforms_lib.converting.screening import NO_OBJECTS, is_empty
from transforms_lib.errors import UnusableImageError
from transforms_lib.records import EncodedRecord, Note, Sample
from transforms_lib.shards.format import Framed, Placed
from transforms_lib.shards.formats import FORMATS
from transforms_lib.shards.manifest import Counts, LedgerLine, ShardIds

_PARALLEL_FETCHES = 16
_SAMPLES = msgspec.msgpack.Decoder(list[Sample])


class Chunk(msgspec.Struct):
    data: dict[str, bytes] = {}  # by format
    records: dict[str, list[Placed]] = {}  # by format, with offsets within `data`
    ids: ShardIds = msgspec.field(default_factory=ShardIds)
    counts: Counts = msgspec.field(default_factory=Counts)
    ledger: list[LedgerLine] = []


def render_chunk(renderer: Renderer, packed_samples: bytes) -> Chunk:
    """Each step runs for all the samples before the next: a codec in between would empty the CPU's caches."""
    samples = _SAMPLES.decode(packed_samples)
    notes = [list(sample.notes) for sample in samples]
    images = [_image(renderer, *item) for item in zip(samples, _fetch(samples), notes, strict=True)]
    chunk, records = Chunk(), []
    for sample, image, own_notes in zip(samples, images, notes, strict=True):
        record = image and _record(renderer, sample, image, own_notes)
        _account(chunk, sample, record, own_notes)
        if record:
            records.append(record)
    for name in renderer.settings.format:
        framed = [FORMATS[name].encode(record, samples[0].split, renderer.contents) for record in records]
        chunk.data[name], chunk.records[name] = _join(framed)
    return chunk


def _fetch(samples: list[Sample]) -> Iterable[bytes | None]:
    if not any(sample.image and storage.scheme(sample.image.path) for sample in samples):
        return map(_read_image, samples)
    with ThreadPoolExecutor(_PARALLEL_FETCHES) as threads:  # a request takes ten times as long as a resize
        return list(threads.map(_read_image, samples))


def _read_image(sample: Sample) -> bytes | None:
    try:
        return storage.content(sample.image) if sample.image and not sample.dropped else None
    except FileNotFoundError:
        return None


def _image(renderer: Renderer, sample: Sample, data: bytes | None, notes: list[Note]) -> EncodedImage | None:
    if sample.dropped:
        return None
    try:
        if data is None:
            raise UnusableImageError("missing_image", "is gone, or is a link to nothing")
        return renderer.image(sample, data, notes)
    except UnusableImageError as error:
        notes[:] = [*sample.notes, Note("dropped_image", error.reason, f"{sample.file_name} {error.detail}")]
        return None


def _record(renderer: Renderer, sample: Sample, image: EncodedImage, notes: list[Note]) -> EncodedRecord | None:
    record = renderer.record(sample, image, notes)
    if renderer.settings.drop_empty and is_empty(sample, record.annotation.objects):
        notes.append(Note("dropped_image", *NO_OBJECTS))
        return None
    return record


def _account(chunk: Chunk, sample: Sample, record: EncodedRecord | None, notes: list[Note]) -> None:
    """Read, written and dropped are counted each from its own evidence, so that the commit can check them."""
    counts = chunk.counts
    counts.read += sample.listed
    counts.objects_read += sample.objects_read or 0
    if record:
        counts.written += 1
        counts.objects += len(record.annotation.objects)
        counts.captions += len(sample.captions)
        counts.captioned_images += bool(sample.captions)
        chunk.ids.id.append(sample.id)
        chunk.ids.captions.append(len(sample.captions))
        chunk.ids.digest.append(_digest(record.image))
    for position, note in enumerate(notes):
        line = LedgerLine(sample.split, sample.id, note.action, note.reason, note.detail)
        if note.action == "dropped_image":
            dropped_in_placing = sum(other.action == "dropped_object" for other in notes[len(sample.notes) : position])
            line.objects = len(sample.objects) - dropped_in_placing
            counts.dropped += 1
            counts.objects_dropped += line.objects
        elif note.action == "dropped_object" and note.reason != "caption_of_unknown_image":
            counts.objects_dropped += 1
        chunk.ledger.append(line)


def _digest(image: bytes) -> str:
    """64 bits, which is enough to notice repeats, at a fraction of SHA-256's cost."""
    return f"{google_crc32c.value(image):08x}{google_crc32c.value(image[: len(image) // 2]):08x}"


def _join(framed: list[Framed]) -> tuple[bytes, list[Placed]]:
    placed, offset = [], 0
    for pieces, members in framed:
        placed.append(Placed(offset, sum(map(len, pieces)), members))
        offset += placed[-1].length
    return b"".join(piece for pieces, _ in framed for piece in pieces), placed
