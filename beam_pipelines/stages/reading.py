"""A source to Samples: annotations only, and no pixels."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection, TaggedOutput

from beam_pipelines.stages.base import ByRunner, Reduce, Stage, labelled, temporary_folder
from beam_pipelines.stages.batches import SourceBatches, UnbatchSamples, map_batches
from beam_pipelines.stages.shares import ReadInShares
from transforms_lib.dataset.manifest import Decisions
from transforms_lib.errors import InputError
from transforms_lib.parallel.parcels import Parcel
from transforms_lib.records import Sample
from transforms_lib.selection import merge
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.reading import Request
from transforms_lib.sources.shares import read_here


class SourceSamples(NamedTuple):
    samples: PCollection[Sample]  # as the annotations state them
    catalog: PCollection[Catalog]  # one for each source


class ReadBatches(Stage):
    """As ReadSamples, but it gives batches of samples."""

    def __init__(
        self,
        source: merge.Sources | None,
        settings: Settings | None = None,
        *,
        earlier: Mapping[str, Decisions] | None = None,
        scratch: str | None = None,
        is_truth: bool = False,
    ) -> None:
        super().__init__()
        if source is None:
            raise InputError("ReadSamples needs a source. Give its path.")
        self._paths, self._settings = merge.source_paths(source), settings or Settings()
        self._earlier, self._scratch, self._is_truth = earlier or {}, scratch, is_truth

    def expand(self, begin: PBegin) -> SourceBatches:
        scratch = self._scratch or temporary_folder(begin)
        if len(self._paths) > 1:
            return self._merge(begin, scratch)
        request = Request(self._paths[0], self._settings, self._earlier.get(""), scratch, is_truth=self._is_truth)
        return begin | "Request" >> beam.Create([request], reshuffle=False) | _read_source()

    def _merge(self, begin: PBegin, scratch: str) -> SourceBatches:
        parcels, catalogs, wanted = [], [], self._settings.split
        for number, (name, path) in enumerate(merge.name_sources(self._paths).items(), 1):
            request = Request(path, self._settings, self._earlier.get(name), scratch)
            own, catalog = (
                begin
                | f"Request{number}" >> beam.Create([request], reshuffle=False)
                | f"Locate{number}" >> beam.Map(merge.apart_from, self._paths)
                | f"Source{number}" >> _read_source()
            )
            parcels.append(own | f"Name{number}" >> map_batches(merge.merged_samples, name, wanted))
            catalogs.append(catalog | f"NameCatalog{number}" >> beam.Map(_named, name))
        listed = catalogs | "Catalogs" >> beam.Flatten() | "ListCatalogs" >> Reduce(list)
        merged = listed | "MergeSplits" >> beam.FlatMap(merge.merged_catalogs, wanted)
        return parcels | "Parcels" >> beam.Flatten(), merged


class ReadSamples(ReadBatches):
    """Read the splits of a source, or of a list of them to merge. Gives a SourceSamples.

    The samples have the source's own splits. PlanShards carves out those of `settings.holdout`.
    `earlier` has the decisions of an earlier run, as in its manifest, which stand where the files leave a doubt.
    `scratch` is a folder that every worker reaches, for images that must be unpacked. By default it is a temporary one.
    """

    def default_label(self) -> str:
        return labelled("ReadSamples", *self._paths)

    def expand(self, begin: PBegin) -> SourceSamples:
        batches, catalog = super().expand(begin)
        return SourceSamples(batches | UnbatchSamples(), catalog)


def _read_source() -> Stage:
    return ByRunner(_ReadHere(), ReadInShares())


class _ReadHere(Stage):
    def expand(self, request: PCollection[Request]) -> SourceBatches:
        read = request | "Read" >> beam.FlatMap(_read_here).with_outputs("catalog", main="parcels")
        return read.parcels, read.catalog


def _named(catalog: Catalog, name: str) -> tuple[str, Catalog]:
    return name, catalog


def _read_here(request: Request) -> Iterator[Parcel | TaggedOutput[Literal["catalog"], Catalog]]:
    return (TaggedOutput("catalog", item) if isinstance(item, Catalog) else item for item in read_here(request))
