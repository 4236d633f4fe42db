"""Write an export's files a piece at a time. The indexes, by which tools find a dataset, come last."""

import collections
import dataclasses
import functools
import io
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import msgspec
import numpy as np
from PIL import Image

from transforms_lib import storage
from transforms_lib.dataset.record import Record
from transforms_lib.errors import ShardwrightError
from transforms_lib.export import job as claim
from transforms_lib.export import target as names
from transforms_lib.export.job import SCRATCH, ExportJob, Piece, lines_path
from transforms_lib.export.target import Entry, explain, losses_in
from transforms_lib.images.encoding import DTYPES, FLOAT_ENCODINGS, encode_png
from transforms_lib.json_values import Json
from transforms_lib.storage import folders
from transforms_lib.storage.names import folded

_UPLOADS, _BYTES_WAITING = 16, 8 << 20
Place = tuple[Piece, int]  # and the record's position


@dataclasses.dataclass
class Tally:
    images: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # by split
    objects: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    losses: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    labels: set[int] = dataclasses.field(default_factory=set)
    files: int = 0

    def count(self, split: str, record: Record, entry: Entry) -> None:
        self.images[split] += 1
        self.objects[split] += len(record.annotation.objects) - entry.objects_left_out
        self.losses += entry.losses
        self.labels.update(item.label for item in record.annotation.objects)
        self.files += len(entry.files)

    def merge(self, other: "Tally") -> None:
        self.images += other.images
        self.objects += other.objects
        self.losses += other.losses
        self.labels |= other.labels
        self.files += other.files


def wanted_names(piece: Piece, job: ExportJob) -> Iterator[tuple[str, Place]]:
    """What each record must have to itself: a file name in its folder, and a number there."""
    folder = job.target.image_folder(piece.split)
    for position, record in job.rival_records(piece):
        name = names.wanted_name(piece.split, record.annotation)
        yield f"{folder}/{folded(name.stem)}", (piece, position)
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
    tally = Tally()
    lines: dict[str, list[bytes]] = collections.defaultdict(list)
    waiting: dict[str, bytes] = {}
    for position, record in job.records(piece):
        entry = _entry(job, piece.split, record, position if position in to_rename else None)
        tally.count(piece.split, record, entry)
        for name, own in entry.lines.items():
            lines[name] += own
        waiting |= entry.files
        if sum(map(len, waiting.values())) > _BYTES_WAITING:
            _store(waiting, job)
            waiting = {}
    _store(waiting | ({lines_path(piece): msgspec.msgpack.encode(lines)} if lines else {}), job)
    return tally


def _store(files: dict[str, bytes], job: ExportJob) -> None:
    write = functools.partial(storage.write, scratch=job.path(SCRATCH))
    paths = list(map(job.path, files))
    storage.in_threads(write, paths, files.values(), threads=_UPLOADS if storage.scheme(job.output) else 1)
    storage.in_threads(folders.sync, paths)  # together, so that they share the journal's commits
    folders.sync_names(job.output, files)


def _entry(job: ExportJob, split: str, record: Record, position: int | None) -> Entry:
    """With a `position`, under a name of its own."""
    about, target = record.annotation, job.target
    if position is not None and target.comes_back:
        position = names.lasting_number(split, about.id)
    name = names.wanted_name(split, about) if position is None else names.own_name(split, about, position)
    image_file = name.stem + job.image_extension
    entry = target.entry(record, name, image_file)
    entry.files[target.image_path(record, split, image_file)] = _image(job, record)
    entry.losses.update(losses_in(record, target.holds))
    entry.losses.update(renamed=position is not None, float_pixels=record.encoded.encoding in FLOAT_ENCODINGS)
    entry.losses.update(lossless_pixels=_is_compressed_anew(job, record))
    return entry


def _image(job: ExportJob, record: Record) -> bytes:
    encoding = record.encoded.encoding
    if encoding not in DTYPES and not _is_compressed_anew(job, record):
        return record.encoded.image
    pixels = job.target.manifest.normalization.undo(record.pixels)
    return _best_jpeg(pixels) if job.target.needs_jpeg else encode_png(pixels)


def _is_compressed_anew(job: ExportJob, record: Record) -> bool:
    return job.target.needs_jpeg and record.encoded.encoding != "jpeg"


def _best_jpeg(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=100, subsampling=0)
    return file.getvalue()


def finish(tally: Tally, job: ExportJob) -> Json:
    """The summary. A runner may repeat this step."""
    try:
        finished = claim.read_finished(job) or _write_indexes(tally, job)
    except FileNotFoundError:  # the same export, from another machine, may have finished and tidied meanwhile
        if not (theirs := claim.read_finished(job)):
            raise job.folder.removed() from None
        finished = theirs
    claim.tidy(job)
    return located(finished.summary, job)


def located(summary: dict[str, object], job: ExportJob) -> Json:
    """The stored summary has no paths, so that an export's bytes are the same wherever it lies."""
    return {"dataset": job.dataset, "output": job.output, **summary}


def _write_indexes(tally: Tally, job: ExportJob) -> claim.Finished:
    indexes = job.target.indexes(functools.partial(_lines, job))
    found, size = claim.count_files(job, but=indexes)
    if found != tally.files:
        raise ShardwrightError(
            f"{tally.files:,} files were written to {job.output}, and it holds {found:,}. "
            "Move any that are yours, and run the command again."
        )
    size += sum(job.folder.write(name, parts).size for name, parts in indexes.items())
    folders.sync_names(job.output, indexes)
    finished = claim.Finished(job.fingerprint, found + len(indexes), size, _summary(tally, job))
    job.folder.commit(claim.FINISHED, msgspec.json.encode(finished))
    return finished


def _lines(job: ExportJob, split: str, name: str) -> Iterator[bytes]:
    for piece in job.pieces(split):
        yield from msgspec.msgpack.decode(storage.read(job.path(claim.lines_path(piece)))).get(name, ())


def _summary(tally: Tally, job: ExportJob) -> Json:
    unused = sum(item.index is not None and item.label not in tally.labels for item in job.target.manifest.classes)
    losses = dict(sorted((tally.losses + Counter(unused_classes=0 if job.target.lists_classes else unused)).items()))
    return {
        "to": job.settings.to,
        "splits": {name: {"images": tally.images[name], "objects": tally.objects[name]} for name in job.splits},
        "not_held": losses,
        "warnings": [*explain(losses, job.target), *job.target.warnings(), *job.warnings],
    }
