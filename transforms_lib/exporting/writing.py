"""The work on one piece: first the names that its records want, and then their files."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec

from transforms_lib import storage
from transforms_lib.exporting import names
from transforms_lib.exporting.job import ExportJob, Piece
from transforms_lib.exporting.losses import losses_in
from transforms_lib.exporting.output import SCRATCH, lines_path
from transforms_lib.exporting.target import Entry
from transforms_lib.images.encoding import DTYPES, FLOAT_ENCODINGS, encode_png
from transforms_lib.shards.record import Record

_PARALLEL_UPLOADS = 8
Place = tuple[Piece, int]  # and the record's position


@dataclasses.dataclass
class Tally:
    written: collections.Counter[tuple[str, str]] = dataclasses.field(default_factory=collections.Counter)  # by split
    losses: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    files: int = 0

    def merge(self, other: "Tally") -> None:
        self.written += other.written
        self.losses += other.losses
        self.files += other.files

    add = merge


def wanted_names(piece: Piece, job: ExportJob) -> Iterator[tuple[str, Place]]:
    """What each record must have to itself: a file name in its folder, and a number there."""
    folder = job.target.image_folder(piece.split)
    for position, record in job.records(piece):
        name = names.wanted_name(piece.split, record.annotation)
        yield f"{folder}/{names.folded(name.stem)}", (piece, position)
        if job.target.numbers_images:
            yield f"{folder}#{name.number}", (piece, position)


def contested(places: Iterable[Place]) -> Iterator[Place]:
    """Those that want one name, if there are several."""
    rest = iter(places)
    first = list(itertools.islice(rest, 2))
    return itertools.chain(first, rest) if len(first) > 1 else iter(())


def write_piece(work: tuple[Piece, Collection[int]], job: ExportJob) -> Tally:
    """A piece, and the positions of its records whose names are contested. A second attempt writes the same bytes."""
    piece, to_rename = work
    tally, lines = Tally(), collections.defaultdict(list)
    entries = (_entry(job, piece.split, record, at if at in to_rename else None) for at, record in job.records(piece))
    scratch = job.path(SCRATCH)
    with ThreadPoolExecutor(_PARALLEL_UPLOADS) as threads:
        each = threads.map if storage.scheme(job.output) else map
        while batch := list(itertools.islice(entries, _PARALLEL_UPLOADS if storage.scheme(job.output) else 1)):
            files = [file for entry, _ in batch for file in entry.files.items()]
            list(each(lambda file: storage.write(job.path(file[0]), file[1], scratch=scratch), files))
            for entry, written in batch:
                tally.add(Tally(written, entry.losses, len(entry.files)))
                for name, own in entry.lines.items():
                    lines[name] += own
    if lines:
        storage.write(lines_path(job, piece), msgspec.msgpack.encode(lines))
    return tally


def _entry(
    job: ExportJob, split: str, record: Record, position: int | None
) -> tuple[Entry, collections.Counter[tuple[str, str]]]:
    about, target = record.annotation, job.target
    name = names.wanted_name(split, about) if position is None else names.own_name(split, about, position)
    image_file = name.stem + job.image_extension
    entry = target.entry(record, name, image_file)
    entry.files[f"{target.image_folder(split)}/{image_file}"] = _image(job, record)
    entry.losses.update(losses_in(record, target.holds))
    entry.losses.update(renamed=position is not None, float_pixels=record.encoded.encoding in FLOAT_ENCODINGS)
    objects = len(about.objects) - entry.objects_left_out
    return entry, collections.Counter({(split, "images"): 1, (split, "objects"): objects})


def _image(job: ExportJob, record: Record) -> bytes:
    if record.encoded.encoding not in DTYPES:
        return record.encoded.image
    is_normalized = record.encoded.encoding in FLOAT_ENCODINGS
    return encode_png(job.target.manifest.normalization.undo(record.pixels) if is_normalized else record.pixels)
