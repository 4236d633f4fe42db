"""The steps of `reading.py`, from parcels to parcels. A cluster's pipeline takes them, and so does `read_here`."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from transforms_lib import storage
from transforms_lib.iterables import batched, by_weight, grouped
from transforms_lib.parallel import workers
from transforms_lib.parallel.parcels import SAMPLES, Packer, Parcel, changed_batch, each_changed, has_fields, weight_of
from transforms_lib.parallel.process import Portable
from transforms_lib.records import Sample
from transforms_lib.sources import decisions
from transforms_lib.sources.bases.source import Row
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.detection import Detected, detect, folders_to_list, locate
from transforms_lib.sources.files.listing import Listings, Origin, Part, converted_folders
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.reading import Reading, Request
from transforms_lib.storage.base import Branch, File

FILES_A_BATCH = 10_000
_PARCELS_OF_ROWS_HELD = 10  # so that each share gets a parcel worth its trip
_FILES, _ROWS = Packer(File), Packer(Row)

T = TypeVar("T")
R = TypeVar("R")
Item = TypeVar("Item", File, Row)


class Mail(NamedTuple):
    """A parcel for one share."""

    kind: Literal["files", "rows"]
    parcel: Parcel


Sent = tuple[int, Mail]  # to the share of this number


class Outputs(NamedTuple):
    rows: list[Sent]
    samples: list[Parcel]
    catalogs: list[Catalog]


class Listed(NamedTuple):
    """What becomes of each batch of a source's files."""

    origin: Origin
    left_out: set[str]  # how those paths start that are not the source's

    def overview(self, files: Parcel) -> Overview:
        return Overview.of(self.origin, self._listings(files))

    def indexes(self, files: Parcel, detected: Detected) -> set[Part]:
        return detected.indexes_in(self.origin, self._listings(files))

    def deal(self, files: Parcel, reading: Reading) -> list[Sent]:
        return _sent("files", _FILES, self._listings(files).files(), reading, "find")

    def _listings(self, files: Parcel) -> Listings:
        return self.origin.listings(_FILES.unpack(files), self.left_out)


def pack_files(files: Sequence[File]) -> Parcel:
    return _FILES.pack(files, verbatim=not all(file.path.isascii() for file in files))  # as a name may be no Unicode


def read(part: Part, reading: Reading) -> Outputs:
    return _outputs(reading.read(part), reading, "join")


def join(mail: Iterable[Mail], reading: Reading) -> Outputs:
    return _outputs(reading.join(*_opened(mail, reading)), reading, "find")


def find(mail: Iterable[Mail], reading: Reading) -> Outputs:
    return _outputs(reading.find(*_opened(mail, reading)), reading, "")


def follow(samples: Parcel, reading: Reading, catalog: Catalog) -> Parcel:
    """The samples as the catalog's decisions have them."""
    if not decisions.changes_samples(reading.source, catalog):
        return samples
    return changed_batch(samples, each_changed, decisions.follow, reading.source, catalog.decisions[""])


def _opened(mail: Iterable[Mail], reading: Reading) -> tuple[list[Row], Listings]:
    parcels = grouped(mail)
    return list(_ROWS.unpack_all(parcels["rows"])), reading.source.origin.listings(_FILES.unpack_all(parcels["files"]))


def _weight(item: Row | Sample | Catalog) -> float:
    if isinstance(item, Sample):
        return weight_of(item)
    return weight_of(item.sample) / _PARCELS_OF_ROWS_HELD if isinstance(item, Row) else 0


def _outputs(items: Iterable[Row | Sample | Catalog], reading: Reading, next_step: str) -> Outputs:
    outputs = Outputs([], [], [])
    for batch in by_weight(items, _weight):
        outputs.catalogs.extend(item for item in batch if isinstance(item, Catalog))
        rows = [item for item in batch if isinstance(item, Row)]
        outputs.rows.extend(_sent("rows", _ROWS, rows, reading, next_step, has_fields(row.sample for row in rows)))
        if samples := [item for item in batch if isinstance(item, Sample)]:
            outputs.samples.append(SAMPLES.pack(samples, verbatim=has_fields(samples)))
    return outputs


def _sent(
    kind: Literal["rows", "files"],
    packer: Packer[Item],
    items: Iterable[Item],
    reading: Reading,
    step: str,
    verbatim: bool = False,
) -> list[Sent]:
    shares = grouped((reading.share_of(item, step), item) for item in items)
    return [(number, Mail(kind, parcel)) for number, parcel in packer.pack_each(shares, verbatim=verbatim).items()]


def read_here(request: Request) -> Iterator[Parcel | Catalog]:
    """On this machine's cores: parcels of the source's samples, and last its catalog.

    Beam would take a second to set up the cluster's steps, which is most of a small run.
    """
    origin = locate(request.source, request.settings)
    listed, batches = Listed(origin, set(request.others)), []
    for own, converted in _list_all(folders_to_list(origin, request.settings)):
        batches += own
        listed.left_out.update(converted)
    batches = batches or [pack_files([])]
    overview = Overview.merged(_each(listed.overview, batches))
    detected = detect(overview, request.settings, request.recorded_format)
    indexes = set[Part]().union(*_each(listed.indexes, batches, detected=detected))
    reading = Reading.of(detected, overview, indexes, request)
    dealt = list(itertools.chain.from_iterable(_each(listed.deal, batches, reading=reading)))
    work: Sequence[Any] = reading.source.parts()
    catalogs, samples = [], []
    for step, files_for_next in ((read, dealt if reading.source.joins_files else []), (join, dealt), (find, [])):
        sent = list(files_for_next)
        for outputs in _each(step, work, reading=reading):
            sent += outputs.rows
            catalogs += outputs.catalogs
            samples += outputs.samples
        work, reading = _by_share(sent), reading.knowing(catalogs)
    catalog = reading.catalog(catalogs)
    is_changed = decisions.changes_samples(reading.source, catalog)
    yield from _each(follow, samples, reading=reading, catalog=catalog) if is_changed else samples
    yield catalog


def read_whole(request: Request) -> Iterator[Sample | Catalog]:
    """The source's samples, and last its catalog."""
    for item in read_here(request):
        yield from [item] if isinstance(item, Catalog) else SAMPLES.unpack(item)


def _list(branches: list[Branch]) -> tuple[list[Parcel], set[str], list[Branch]]:
    """About a batch of their files, the converted datasets among those, and the branches that are left."""
    files = list[File]()
    while branches and len(files) < FILES_A_BATCH:
        for found in storage.explore(branches.pop(), FILES_A_BATCH, wholly=False):
            (files if isinstance(found, File) else branches).append(found)  # type: ignore[arg-type]
    batches = list(map(pack_files, batched(files, FILES_A_BATCH)))
    return batches, converted_folders(files), branches


def _list_all(folders: list[str]) -> Iterator[tuple[list[Parcel], set[str]]]:
    """In rounds, of which a small source needs only the first."""
    work = [list(map(Branch, folders))]
    while work:
        left = []
        for batches, converted, branches in _each(_list, work):
            yield batches, converted
            left += branches
        listers = max(4 * workers.current().count, sum(bool(branch.paths) for branch in left))
        work = [left[first::listers] for first in range(min(listers, len(left)))]


def _each(function: Callable[..., R], items: Sequence[object], **arguments: object) -> Iterator[R]:
    """On every core, unless there is only one item."""
    call, pool = functools.partial(function, **arguments), workers.current()
    return pool.map(Portable(call), items) if len(items) > 1 and pool.count > 1 else map(call, items)


def _by_share(sent: Iterable[Sent]) -> list[list[Mail]]:
    shares = grouped(sent)
    return [shares[number] for number in sorted(shares)]
