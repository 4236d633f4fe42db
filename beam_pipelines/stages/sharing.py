"""A surveyed source to Samples. Files and annotations meet by name, a share of them in each worker."""

import collections
import dataclasses
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, TaggedOutput

from beam_pipelines.runtime.faults import Mailbox
from transforms_lib.records import Sample
from transforms_lib.sources import STEPS, Reading
from transforms_lib.sources.catalog import Catalog, merge_catalogs
from transforms_lib.sources.reader import Clue, Found
from transforms_lib.storage import File

_HELD_FOR_PARCELS = 50_000
_PARCEL = beam.typehints.KV[int, bytes]  # a share's number, and some of its clues or files


class ReadInShares(beam.PTransform):
    """From Surveyed to the Samples and the one Catalog."""

    def expand(self, surveyed: Any) -> Any:
        mailbox, reading = Mailbox.of(surveyed.reading), AsSingleton(surveyed.reading)
        parts = surveyed.reading | "Parts" >> beam.FlatMap(_parts, mailbox) | "Spread" >> beam.GroupByKey()
        files = surveyed.listings | "Deal" >> beam.FlatMap(_deal, reading).with_outputs(*STEPS)
        results = [parts | "Read" >> _with_outputs(_Read(mailbox), reading)]
        for step in STEPS:
            parcels = results[-1].clues, files[step]
            for collection in parcels:
                collection.element_type = _PARCEL
            shares = parcels | f"{step.title()}Parcels" >> beam.Flatten() | f"{step.title()}Shares" >> beam.GroupByKey()
            results.append(shares | step.title() >> _with_outputs(_Meet(step, mailbox), reading))
            results[-1].samples.element_type = Sample
        samples = [result.samples for result in results[1:]] | "Samples" >> beam.Flatten()
        catalogs = [surveyed.catalog, *(result.catalogs for result in results)] | "Catalogs" >> beam.Flatten()
        return samples, catalogs | "Catalog" >> beam.CombineGlobally(_merge).without_defaults()


def _with_outputs(function: beam.DoFn, reading: AsSingleton) -> Any:
    return beam.ParDo(function, reading).with_outputs("clues", "catalogs", main="samples")


def _parts(reading: Any, mailbox: Mailbox) -> list[tuple[int, Any]]:
    with mailbox.faults():
        return list(enumerate(reading.reader.parts()))


def _deal(listings: Any, reading: Any) -> Iterator[Any]:
    wanted = reading.reader.joins_files, reading.reader.finds_files
    for parcel in _parcels(listings.files(), reading):
        yield from (TaggedOutput(step, parcel) for step, wants in zip(STEPS, wanted, strict=True) if wants)


def _parcels(items: Iterable[File | Clue[Any]], reading: Reading) -> list[tuple[int, bytes]]:
    """A runner pays for each element, so those for one share travel together."""
    shares = collections.defaultdict(list)
    for item in items:
        shares[reading.share_of(item.path if isinstance(item, File) else item.name)].append(item)
    return [(number, pickle.dumps(share, pickle.HIGHEST_PROTOCOL)) for number, share in shares.items()]


def _sent_on(found: Iterable[Found], reading: Reading) -> Iterator[Any]:
    clues = []
    for item in found:
        if isinstance(item, Clue):
            clues.append(item)
        else:
            yield TaggedOutput("catalogs", item) if isinstance(item, Catalog) else item
        if len(clues) == _HELD_FOR_PARCELS:
            yield from (TaggedOutput("clues", parcel) for parcel in _parcels(clues, reading))
            clues = []
    yield from (TaggedOutput("clues", parcel) for parcel in _parcels(clues, reading))


@dataclasses.dataclass
class _Read(beam.DoFn):
    mailbox: Mailbox

    def process(self, numbered: Any, reading: Any) -> Iterator[Any]:
        _, [part] = numbered
        with self.mailbox.faults():
            yield from _sent_on(reading.reader.read(part), reading)


@dataclasses.dataclass
class _Meet(beam.DoFn):
    step: str
    mailbox: Mailbox

    def process(self, share: Any, reading: Any) -> Iterator[Any]:
        items = [item for parcel in share[1] for item in pickle.loads(parcel)]
        listings = reading.origin.listings(item for item in items if isinstance(item, File))
        clues = [item for item in items if isinstance(item, Clue)]
        with self.mailbox.faults():
            yield from _sent_on(reading.meet(self.step, listings, clues), reading)


def _merge(catalogs: Iterable[Any]) -> Any:
    return merge_catalogs(catalogs)
