"""Read a source on a cluster. Each worker sees a batch of the files, or a share of the keys."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeAlias

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, DoOutputsTuple, PCollection, TaggedOutput

from beam_pipelines.stages.base import ByRunner, Reduce, Stage
from beam_pipelines.stages.batches import KEYED, SourceBatches, unite
from transforms_lib import storage
from transforms_lib.iterables import batched
from transforms_lib.parallel.parcels import Parcel
from transforms_lib.sources import detection, shares
from transforms_lib.sources.catalog import Catalog, merge_catalogs
from transforms_lib.sources.detection import Detected
from transforms_lib.sources.files.listing import Origin, Part, converted_folders
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.reading import Reading, Request
from transforms_lib.sources.shares import Listed
from transforms_lib.storage.base import Branch, File

_ROUNDS = 5  # Beam has no loops. Each round cuts a range of keys into ten or more, or goes one folder deeper.
_LISTERS = 4096  # small folders share one, which makes fuller batches

Step = Callable[..., shares.Outputs]  # of parts or of mail, and the Reading
_Branches: TypeAlias = TaggedOutput[Literal["branches"], tuple[int, Branch]]
_ToJoin: TypeAlias = TaggedOutput[Literal["join"], shares.Sent]
_Rows: TypeAlias = TaggedOutput[Literal["rows"], shares.Sent]
_Catalogs: TypeAlias = TaggedOutput[Literal["catalogs"], Catalog]


class ListFiles(ByRunner):
    """From folders' paths to lists of the Files below them, with each file once."""

    def __init__(self) -> None:
        super().__init__(beam.Map(_walk), _ListInRounds())


class _ListInRounds(Stage):
    def expand(self, folders: PCollection[str]) -> PCollection[list[File]]:
        batches = []
        branches = folders | "Root" >> beam.Map(_whole_folder)
        for number in range(1, _ROUNDS + 1):
            explore = beam.FlatMap(_explore, shares.FILES_A_BATCH, wholly=number == _ROUNDS)
            spread = branches | f"Spread{number}" >> beam.GroupByKey()
            found = spread | f"List{number}" >> explore.with_outputs("branches", main="files")
            branches = found.branches
            batches.append(found.files)
        return batches | "Join" >> beam.Flatten()


def _walk(folder: str) -> list[File]:
    return storage.walk(folder)


def _whole_folder(folder: str) -> tuple[int, Branch]:
    return _keyed(Branch(folder))


def _keyed(branch: Branch) -> tuple[int, Branch]:
    return zlib.crc32(ascii((branch.folder, branch.after, branch.paths[:1])).encode()) % _LISTERS, branch


def _explore(group: tuple[int, Iterable[Branch]], most: int, wholly: bool) -> Iterator[list[File] | _Branches]:
    found = (item for branch in group[1] for item in storage.explore(branch, most, wholly=wholly))
    for batch in batched(found, most):
        yield from (TaggedOutput("branches", _keyed(item)) for item in batch if isinstance(item, Branch))
        if files := [item for item in batch if isinstance(item, File)]:
            yield files


class ReadInShares(Stage):
    """From one Request to parcels of Samples, and the one Catalog."""

    def expand(self, request: PCollection[Request]) -> SourceBatches:
        files, prepared = request | _Prepare()
        reading = AsSingleton(prepared)

        def step(function: Step, known: AsSingleton) -> beam.PTransform:
            return beam.FlatMap(_take, function, known).with_outputs("rows", "catalogs", main="samples")

        read = (
            prepared | "Parts" >> beam.FlatMap(_parts) | "Spread" >> beam.GroupByKey() | "Read" >> step(_read, reading)
        )
        told = read.catalogs | "Tell" >> beam.CombineGlobally(merge_catalogs).without_defaults()
        knowing = AsSingleton(prepared | "Know" >> beam.Map(Reading.knowing, AsList(told)))
        joined = _shares("Join", read.rows, files.join) | "Join" >> step(shares.join, knowing)
        found = _shares("Find", joined.rows, files.find) | "Find" >> step(shares.find, knowing)
        said = (read.catalogs, joined.catalogs, found.catalogs) | "Catalogs" >> beam.Flatten()
        merged = said | "Merge" >> beam.CombineGlobally(merge_catalogs).without_defaults()
        catalog = prepared | "Catalog" >> beam.Map(Reading.catalog, AsList(merged))
        samples = (read.samples, found.samples) | "Samples" >> beam.Flatten()
        return samples | "Follow" >> beam.Map(shares.follow, reading, AsSingleton(catalog)), catalog


class _Prepare(Stage):
    """From one Request to its files, dealt to their shares, and the one Reading."""

    def expand(self, requests: PCollection[Request]) -> tuple[DoOutputsTuple, PCollection[Reading]]:
        request = AsSingleton(requests)
        origins = requests | "Locate" >> beam.Map(_locate)
        files = origins | "Folders" >> beam.FlatMap(_folders, request) | ListFiles()
        converted = files | "FindConverted" >> beam.Map(converted_folders) | "Converted" >> Reduce(unite)
        listed = AsSingleton(origins | "Listed" >> beam.Map(_listed, AsSingleton(converted), request))
        batches = (
            files | "Pack" >> beam.Map(shares.pack_files),
            origins | "NoFiles" >> beam.Map(_no_files),
        ) | beam.Flatten()
        overviews = batches | "Overview" >> beam.Map(_overview, listed)
        overview = overviews | "Overviews" >> beam.CombineGlobally(_merge_overviews).without_defaults()
        detected = AsSingleton(overview | "Detect" >> beam.Map(_detect, request))
        indexes = batches | "Index" >> beam.Map(_indexes, listed, detected) | "Indexes" >> Reduce(unite)
        prepared = overview | "Open" >> beam.Map(_open, detected, AsSingleton(indexes), request)
        # Two outputs, since Flink's job server can't fuse a collection that goes into two Flattens.
        deal = beam.FlatMap(_deal, listed, AsSingleton(prepared)).with_outputs("join", main="find")
        return batches | "Deal" >> deal, prepared


def _locate(request: Request) -> Origin:
    return detection.locate(request.source, request.settings)


def _folders(origin: Origin, request: Request) -> list[str]:
    return detection.folders_to_list(origin, request.settings)


def _listed(origin: Origin, converted: set[str], request: Request) -> Listed:
    return Listed(origin, converted | request.others)


def _no_files(_: Origin) -> Parcel:
    """So that an empty source has an overview too."""
    return shares.pack_files([])


def _overview(files: Parcel, listed: Listed) -> Overview:
    return listed.overview(files)


def _merge_overviews(overviews: Iterable[Any]) -> Any:
    """Beam also merges none at all, and would then take None for a possible result."""
    present = list(filter(None, overviews))
    return Overview.merged(present) if present else None


def _detect(overview: Overview, request: Request) -> Detected:
    return detection.detect(overview, request.settings, request.recorded_format)


def _indexes(files: Parcel, listed: Listed, detected: Detected) -> set[Part]:
    return listed.indexes(files, detected)


def _open(overview: Overview, detected: Detected, indexes: set[Part], request: Request) -> Reading:
    return Reading.of(detected, overview, indexes, request)


def _deal(files: Parcel, listed: Listed, reading: Reading) -> Iterator[shares.Sent | _ToJoin]:
    for sent in listed.deal(files, reading):
        yield sent
        if reading.source.joins_files:
            yield TaggedOutput("join", sent)


def _parts(reading: Reading) -> list[tuple[int, Part]]:
    return list(enumerate(reading.source.parts()))


def _shares(step: str, *sent: PCollection[shares.Sent]) -> PCollection[tuple[int, Iterable[shares.Mail]]]:
    for collection in sent:
        collection.element_type = KEYED
    return sent | f"{step}Mail" >> beam.Flatten() | f"{step}Shares" >> beam.GroupByKey()


def _read(parts: Iterable[Part], reading: Reading) -> shares.Outputs:
    [part] = parts
    return shares.read(part, reading)


def _take(group: tuple[int, Iterable[object]], step: Step, reading: Reading) -> Iterator[Parcel | _Rows | _Catalogs]:
    outputs = step(group[1], reading)
    yield from outputs.samples
    yield from (TaggedOutput("rows", sent) for sent in outputs.rows)
    yield from (TaggedOutput("catalogs", catalog) for catalog in outputs.catalogs)
