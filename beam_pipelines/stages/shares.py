"""The steps of `sources.sharing` on a cluster. Each worker sees a batch of the files, or a share of the keys."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from beam_pipelines.stages.listing import ListFiles
from beam_pipelines.stages.sums import unite
from transforms_lib.sources import detection, shares
from transforms_lib.sources.catalog import merge_catalogs
from transforms_lib.sources.files.listing import converted_folders
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.reading import Reading

_SENT = beam.typehints.KV[int, Any]


class ReadInShares(beam.PTransform):
    """From one Request to parcels of Samples, and the one Catalog."""

    def expand(self, request: beam.PCollection) -> Any:
        files, prepared = request | _Prepare()
        reading = AsSingleton(prepared)

        def step(function: Any, known: Any) -> Any:
            return beam.FlatMap(_take, function, known).with_outputs("rows", "catalogs", main="samples")

        read = (
            prepared | "Parts" >> beam.FlatMap(_parts) | "Spread" >> beam.GroupByKey() | "Read" >> step(_read, reading)
        )
        told = read.catalogs | "Tell" >> beam.CombineGlobally(_merge_catalogs).without_defaults()
        knowing = AsSingleton(prepared | "Know" >> beam.Map(Reading.knowing, AsList(told)))
        joined = _shares("Join", read.rows, files.join) | "Join" >> step(shares.join, knowing)
        found = _shares("Find", joined.rows, files.find) | "Find" >> step(shares.find, knowing)
        said = (read.catalogs, joined.catalogs, found.catalogs) | "Catalogs" >> beam.Flatten()
        merged = said | "Merge" >> beam.CombineGlobally(_merge_catalogs).without_defaults()
        catalog = prepared | "Catalog" >> beam.Map(Reading.catalog, AsList(merged))
        samples = (read.samples, found.samples) | "Samples" >> beam.Flatten()
        return samples | "Follow" >> beam.Map(_follow, reading, AsSingleton(catalog)), catalog


class _Prepare(beam.PTransform):
    """From one Request to its files, dealt to their shares, and the one Reading."""

    def expand(self, requests: beam.PCollection) -> Any:
        request = AsSingleton(requests)
        origins = requests | "Locate" >> beam.Map(_locate)
        files = origins | "Folders" >> beam.FlatMap(_folders, request) | ListFiles()
        converted = files | "FindConverted" >> beam.Map(converted_folders) | "Converted" >> beam.CombineGlobally(unite)
        listed = AsSingleton(origins | "Listed" >> beam.Map(_listed, AsSingleton(converted), request))
        batches = (files | "Pack" >> beam.Map(_pack), origins | "NoFiles" >> beam.Map(_no_files)) | beam.Flatten()
        overviews = batches | "Overview" >> beam.Map(_overview, listed)
        overview = overviews | "Overviews" >> beam.CombineGlobally(_merge_overviews).without_defaults()
        detected = AsSingleton(overview | "Detect" >> beam.Map(_detect, request))
        indexes = batches | "Index" >> beam.Map(_indexes, listed, detected) | "Indexes" >> beam.CombineGlobally(unite)
        prepared = overview | "Open" >> beam.Map(_open, detected, AsSingleton(indexes), request)
        # Two outputs, since Flink's job server can't fuse a collection that goes into two Flattens.
        deal = beam.FlatMap(_deal, listed, AsSingleton(prepared)).with_outputs("join", main="find")
        return batches | "Deal" >> deal, prepared


def _locate(request: Any) -> Any:
    return detection.locate(request.source, request.settings)


def _folders(origin: Any, request: Any) -> list[str]:
    return detection.folders_to_list(origin, request.settings)


def _listed(origin: Any, converted: Any, request: Any) -> Any:
    return shares.Listed(origin, converted | request.others)


def _no_files(_: Any) -> Any:
    """So that an empty source has an overview too."""
    return shares.pack_files([])


def _pack(files: Any) -> Any:
    return shares.pack_files(files)


def _overview(files: Any, listed: Any) -> Any:
    return listed.overview(files)


def _merge_overviews(overviews: Iterable[Any]) -> Any:
    present = list(filter(None, overviews))
    return Overview.merged(present) if present else None


def _detect(overview: Any, request: Any) -> Any:
    return detection.detect(overview, request.settings, request.recorded_format)


def _indexes(files: Any, listed: Any, detected: Any) -> Any:
    return listed.indexes(files, detected)


def _open(overview: Any, detected: Any, indexes: Any, request: Any) -> Any:
    return Reading.of(detected, overview, indexes, request)


def _deal(files: Any, listed: Any, reading: Any) -> Iterator[Any]:
    for sent in listed.deal(files, reading):
        yield sent
        if reading.source.joins_files:
            yield TaggedOutput("join", sent)


def _parts(reading: Any) -> list[tuple[int, Any]]:
    return list(enumerate(reading.source.parts()))


def _shares(step: str, *sent: beam.PCollection) -> beam.PCollection:
    for collection in sent:
        collection.element_type = _SENT
    return sent | f"{step}Mail" >> beam.Flatten() | f"{step}Shares" >> beam.GroupByKey()


def _read(parts: Iterable[Any], reading: Reading) -> shares.Outputs:
    [part] = parts
    return shares.read(part, reading)


def _take(group: Any, step: Any, reading: Any) -> Iterator[Any]:
    outputs = step(group[1], reading)
    yield from outputs.samples
    yield from (TaggedOutput("rows", sent) for sent in outputs.rows)
    yield from (TaggedOutput("catalogs", catalog) for catalog in outputs.catalogs)


def _follow(samples: Any, reading: Any, catalog: Any) -> Any:
    return shares.follow(samples, reading, catalog)


def _merge_catalogs(catalogs: Iterable[Any]) -> Any:
    return merge_catalogs(catalogs)
