"""The steps of `sources.reading` on a cluster. Each worker sees a batch of the files, or a share of the keys."""

import collections
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from beam_pipelines.stages.listing import ListFiles
from beam_pipelines.stages.sums import unite
from transforms_lib.records import Sample
from transforms_lib.sources import detecting
from transforms_lib.sources.catalog import Catalog, merge_catalogs
from transforms_lib.sources.listing import Listings, converted_folders
from transforms_lib.sources.overview import Overview
from transforms_lib.sources.reading import Reading
from transforms_lib.sources.source import Row
from transforms_lib.storage import File

_HELD_FOR_PARCELS = 50_000
_PARCEL = beam.typehints.KV[int, bytes]  # a share's number, and some of its rows or files


class ReadInShares(beam.PTransform):
    """From one Request to the Samples and the one Catalog."""

    def expand(self, request: beam.PCollection) -> Any:
        listings, prepared = request | _Prepare()
        reading = AsSingleton(prepared)

        def step(function: Any) -> Any:
            return beam.FlatMap(function, reading).with_outputs("rows", "catalogs", main="samples")

        files = listings | "Deal" >> beam.FlatMap(_deal, reading).with_outputs("join", "find")
        read = prepared | "Parts" >> beam.FlatMap(_parts) | "Spread" >> beam.GroupByKey() | "Read" >> step(_read)
        joined = _shares("Join", read.rows, files.join) | "Join" >> step(_join)
        found = _shares("Find", joined.rows, files.find) | "Find" >> step(_find)
        read.samples.element_type = found.samples.element_type = Sample
        said = (read.catalogs, joined.catalogs, found.catalogs) | "Catalogs" >> beam.Flatten()
        merged = said | "Merge" >> beam.CombineGlobally(_merge_catalogs).without_defaults()
        catalog = prepared | "Catalog" >> beam.Map(Reading.catalog, AsList(merged))
        return (read.samples, found.samples) | "Samples" >> beam.Flatten(), catalog


class _Prepare(beam.PTransform):
    """From one Request to batches of its files, as Listings, and the one Reading."""

    def expand(self, requests: beam.PCollection) -> Any:
        request = AsSingleton(requests)
        origins = requests | "Locate" >> beam.Map(_locate)
        origin = AsSingleton(origins)
        files = origins | "Folders" >> beam.FlatMap(_folders, request) | ListFiles()
        converted = files | "FindConverted" >> beam.Map(converted_folders) | "Converted" >> beam.CombineGlobally(unite)
        listed = files | "Sift" >> beam.Map(_sift, origin, AsSingleton(converted), request)
        listings = (listed, origins | "NoFiles" >> beam.Map(_no_files)) | "Listings" >> beam.Flatten()
        overviews = listings | "Overview" >> beam.Map(_overview, origin)
        overview = overviews | "Overviews" >> beam.CombineGlobally(_merge_overviews).without_defaults()
        detected = AsSingleton(overview | "Detect" >> beam.Map(_detect, request))
        indexes = listings | "Index" >> beam.Map(_indexes, origin, detected) | "Indexes" >> beam.CombineGlobally(unite)
        return listings, overview | "Open" >> beam.Map(_open, detected, AsSingleton(indexes), request)


def _locate(request: Any) -> Any:
    return detecting.locate(request.source, request.settings)


def _folders(origin: Any, request: Any) -> list[str]:
    return detecting.folders_to_list(origin, request.settings)


def _sift(files: Any, origin: Any, converted: Any, request: Any) -> Any:
    return origin.listings(files, converted | request.others)


def _no_files(_: Any) -> Any:
    """So that an empty source has an overview too."""
    return Listings({}, {})


def _overview(listings: Any, origin: Any) -> Any:
    return Overview.of(origin, listings)


def _merge_overviews(overviews: Iterable[Any]) -> Any:
    present = list(filter(None, overviews))
    return Overview.merged(present) if present else None


def _detect(overview: Any, request: Any) -> Any:
    return detecting.detect(overview, request.settings, request.recorded_format)


def _indexes(listings: Any, origin: Any, detected: Any) -> Any:
    return detected.indexes_in(origin, listings)


def _open(overview: Any, detected: Any, indexes: Any, request: Any) -> Any:
    return Reading.of(detected, overview, indexes, request)


def _parts(reading: Any) -> list[tuple[int, Any]]:
    return list(enumerate(reading.source.parts()))


def _deal(listings: Any, reading: Any) -> Iterator[Any]:
    for parcel in _parcels(listings.files(), reading, "find"):
        yield TaggedOutput("find", parcel)
        if reading.source.joins_files:
            yield TaggedOutput("join", parcel)


def _shares(step: str, *parcels: beam.PCollection) -> beam.PCollection:
    for collection in parcels:
        collection.element_type = _PARCEL
    return parcels | f"{step}Parcels" >> beam.Flatten() | f"{step}Shares" >> beam.GroupByKey()


def _read(numbered: Any, reading: Any) -> Iterator[Any]:
    _, [part] = numbered
    return _sent_on(reading.read(part), reading, "join")


def _join(share: Any, reading: Any) -> Iterator[Any]:
    return _sent_on(reading.join(*_opened(share[1], reading)), reading, "find")


def _find(share: Any, reading: Any) -> Iterator[Any]:
    return _sent_on(reading.find(*_opened(share[1], reading)), reading, "")


def _merge_catalogs(catalogs: Iterable[Any]) -> Any:
    return merge_catalogs(catalogs)


def _sent_on(items: Iterable[Row | Sample | Catalog], reading: Reading, next_step: str) -> Iterator[Any]:
    rows = []
    for item in items:
        if isinstance(item, Row):
            rows.append(item)
        else:
            yield TaggedOutput("catalogs", item) if isinstance(item, Catalog) else item
        if len(rows) == _HELD_FOR_PARCELS:
            yield from (TaggedOutput("rows", parcel) for parcel in _parcels(rows, reading, next_step))
            rows = []
    yield from (TaggedOutput("rows", parcel) for parcel in _parcels(rows, reading, next_step))


def _parcels(items: Iterable[File | Row], reading: Reading, step: str) -> list[tuple[int, bytes]]:
    """A runner pays for each element, so those for one share travel together."""
    shares = collections.defaultdict(list)
    for item in items:
        shares[reading.share_of(item, step)].append(item)
    return [(number, pickle.dumps(share, pickle.HIGHEST_PROTOCOL)) for number, share in shares.items()]


def _opened(parcels: Iterable[bytes], reading: Reading) -> tuple[list[Row], Listings]:
    items = [item for parcel in parcels for item in pickle.loads(parcel)]
    files = (item for item in items if isinstance(item, File))
    return [item for item in items if isinstance(item, Row)], reading.source.origin.listings(files)
