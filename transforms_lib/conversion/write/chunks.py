"""Encode samples as one batch for each output format, and count what was written and dropped."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

from transforms_lib import arrays
from transforms_lib.conversion.fields import FieldKinds
from transforms_lib.conversion.reasons import ASKED_FOR, MISSING, changed_file
from transforms_lib.conversion.repairs import NO_OBJECTS, count_cut, is_empty
from transforms_lib.conversion.step import step_key, step_recipe
from transforms_lib.conversion.write import tiles
from transforms_lib.conversion.write.record import EncodedImage, Renderer
from transforms_lib.dataset.formats.base import Format, format_class
from transforms_lib.dataset.manifest import Contents, Counts, LedgerLine, ShardIds
from transforms_lib.dataset.schema import store_fields
from transforms_lib.dataset.snapshot import image_digest
from transforms_lib.errors import UnusableImageError
from transforms_lib.images.tiles import are_tiny
from transforms_lib.records import EncodedRecord, Note, Sample
from transforms_lib.settings.conversion import Settings

T = TypeVar("T")
Batches = dict[str, Any]  # by format, for its writer


@dataclasses.dataclass(frozen=True)
class Encoder:
    formats: dict[str, Format]
    contents: Contents
    split: str

    @classmethod
    def of(cls, settings: Settings, contents: Contents, split: str, clashing_ids: frozenset[str]) -> "Encoder":
        formats = {name: format_class(name)(contents, settings.encoding, clashing_ids) for name in settings.format}
        return cls(formats, contents, split)

    def encode(self, records: Sequence[EncodedRecord]) -> Batches:
        for record in records:
            store_fields(record, self.contents)
        return {name: format.encode(records, self.split) for name, format in self.formats.items()}

    def encode_packed(self, records: bytes) -> Batches:
        return self.encode(arrays.unpack(records, list[EncodedRecord]))


class Chunk(msgspec.Struct):
    batches: Batches = {}
    records: bytes = b""  # packed, in place of the batches, where there is no encoder yet
    fields: FieldKinds = msgspec.field(default_factory=FieldKinds)  # of those records
    ids: ShardIds = msgspec.field(default_factory=ShardIds)
    counts: Counts = msgspec.field(default_factory=Counts)
    ledger: list[LedgerLine] = []
    step_drops: int = 0
    step_results: dict[bytes, bytes] = {}  # by `step_key`
    cut_boxes: int = 0  # that lost a good part to an edge of the source image
    tiny_boxes: int = 0  # that the resize has made so
    members: list[str] = []  # the ids of its samples, written or not
    whole_images: list[bytes] = []  # a line for each that was cut into tiles

    def add(self, other: "Chunk") -> "Chunk":
        """All but its records. Returns the other."""
        self.members += other.members
        self.fields.merge(other.fields)
        self.ids.extend(other.ids)
        self.counts.add(other.counts)
        self.ledger += other.ledger
        self.step_drops += other.step_drops
        self.step_results |= other.step_results
        self.cut_boxes += other.cut_boxes
        self.tiny_boxes += other.tiny_boxes
        self.whole_images += other.whole_images
        return other


def render_chunk(
    renderer: Renderer, encoder: Encoder | None, samples: list[Sample], contents: Iterable[bytes | None]
) -> Chunk:
    """Each stage runs for all the samples before the next: a codec in between would empty the CPU's caches."""
    notes, chunk = [list(sample.notes) for sample in samples], Chunk(members=[sample.id for sample in samples])
    items, records = zip(samples, contents, notes, strict=True), list[EncodedRecord]()
    render: Any = functools.partial(tiles.cut, renderer) if renderer.settings.tile else renderer.image
    recipe = renderer.step and step_recipe(renderer.settings, renderer.step)
    for sample, made, own_notes in zip(samples, [_rendered(render, *item) for item in items], notes, strict=True):
        image = made.image if isinstance(made, tiles.Tiles) else made
        if renderer.settings.tile:
            own = _account_for_tiles(chunk, sample, made, own_notes)
        else:
            own = [record] if (record := image and _record(renderer, image, own_notes)) else []
            _account(chunk, sample, own, own_notes)
        records += own
        if image and recipe:
            chunk.step_results[step_key(recipe, sample)] = image.sample.step_result
        if image and own and own_notes:
            chunk.cut_boxes += count_cut(image.sample.objects, image.frame)
        if (last := image.sample if image else sample).step_result and last.dropped:
            chunk.step_drops += own_notes[-1].reason not in ASKED_FOR
    if renderer.settings.resize == "bucket" and records:
        chunk.ids.size = [(each.annotation.width, each.annotation.height) for each in records]
    chunk.tiny_boxes = _count_tiny(records)
    if encoder:
        chunk.batches = encoder.encode(records)
    else:
        chunk.records = arrays.pack(records)
        for record in records:
            chunk.fields.add(samples[0].split, record.annotation)
    return chunk


def _rendered(
    render: Callable[[Sample, bytes | None, list[Note]], T], sample: Sample, data: bytes | None, notes: list[Note]
) -> T | None:
    if sample.dropped:
        return None
    try:
        return render(sample, data, notes)
    except UnusableImageError as error:
        reason, detail = error.reason, error.detail
        if reason != MISSING and (changed := changed_file(sample)):
            reason, detail = MISSING, f"could not be read, as its {changed} was removed or changed during the run"
        notes[:] = [*sample.notes, Note("dropped_image", reason, f"{sample.file_name} {detail}")]
        return None


def _record(renderer: Renderer, image: EncodedImage, notes: list[Note]) -> EncodedRecord | None:
    if image.sample.dropped:
        return None
    record = renderer.record(image, notes)
    if renderer.settings.drop_empty and is_empty(image.sample, record.annotation.objects):
        notes.append(Note("dropped_image", *NO_OBJECTS))
        return None
    return record


def _count_tiny(records: list[EncodedRecord]) -> int:
    shrunk = [each.annotation for each in records if each.annotation.scale != (1, 1)]
    boxes = np.array([item.box for each in shrunk for item in each.objects]).reshape(-1, 4)
    scales = np.repeat([max(each.scale) for each in shrunk], [len(each.objects) for each in shrunk])
    return int(are_tiny(boxes, scales).sum()) if len(boxes) else 0


def _account_for_tiles(chunk: Chunk, sample: Sample, cut: tiles.Tiles | None, notes: list[Note]) -> list[EncodedRecord]:
    """Each tile counts as an image that was read, and each part of an object as an object."""
    records, empty, held = (cut.records, cut.empty, cut.held) if cut else ([], [], 0)
    _account(chunk, sample, records, notes)
    chunk.ledger += (LedgerLine(sample.split, name, "dropped_image", *NO_OBJECTS) for name in empty)
    chunk.whole_images += [msgspec.json.encode(cut.whole) + b"\n"] if cut and records else []
    more = Counts(
        read=max(len(records) + len(empty) - 1, 0),
        dropped=len(empty),
        objects_read=sum(len(record.annotation.objects) for record in records) - held,
        source_images=int(sample.listed),
        source_objects=sample.objects_read or 0,
        source_images_written=int(bool(records)),
    )
    chunk.counts.add(more)
    return records


def _account(chunk: Chunk, sample: Sample, records: list[EncodedRecord], notes: list[Note]) -> None:
    """Read, written and dropped are counted each from its own evidence, so that the commit can check them."""
    counts = chunk.counts
    counts.read += sample.listed
    counts.objects_read += sample.objects_read or 0
    for record in records:
        counts.written += 1
        counts.objects += len(record.annotation.objects)
        counts.captions += len(sample.captions)
        counts.captioned_images += bool(sample.captions)
        chunk.ids.id.append(record.annotation.id)
        chunk.ids.captions.append(len(sample.captions))
        chunk.ids.digest.append(image_digest(record.image))
    for position, note in enumerate(notes):
        line = LedgerLine.of(sample.split, sample.id, note)
        if note.action == "dropped_image":
            dropped_in_placing = sum(other.action == "dropped_object" for other in notes[len(sample.notes) : position])
            line.objects = len(sample.objects) - dropped_in_placing
            counts.dropped += 1
            counts.objects_dropped += line.objects
        elif note.action == "dropped_object" and note.reason != "caption_of_unknown_image":
            counts.objects_dropped += 1
        chunk.ledger.append(line)
