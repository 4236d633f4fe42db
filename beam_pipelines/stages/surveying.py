"""A source to its files and the way to read them. Each worker sees a batch of the files, and the rest are sums."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, TaggedOutput

from beam_pipelines.runtime.faults import Mailbox
from beam_pipelines.stages.listing import ListFiles
from beam_pipelines.stages.sums import unite
from transforms_lib import sources
from transforms_lib.settings import Settings
from transforms_lib.sources.listing import Origin, converted_folders
from transforms_lib.sources.survey import Survey


class Surveyed(NamedTuple):
    listings: beam.PCollection  # of Listings
    reading: beam.PCollection  # of one Reading
    catalog: beam.PCollection  # of one Catalog, with what the files' names tell


class SurveySource(beam.PTransform):
    """From one element of any kind to Surveyed."""

    def __init__(self, source: str, settings: Settings) -> None:
        super().__init__()
        self._source, self._settings = source, settings

    def expand(self, start: beam.PCollection) -> Any:
        settings, mailbox = self._settings, Mailbox.of(start)
        origin = start | "Locate" >> beam.Map(_locate, self._source, settings, mailbox)
        files = origin | "Folders" >> beam.FlatMap(Origin.folders) | ListFiles()
        converted = files | "FindConverted" >> beam.Map(converted_folders) | "Converted" >> beam.CombineGlobally(unite)
        listings = files | "Sift" >> beam.Map(_sift, AsSingleton(origin), AsSingleton(converted), mailbox)
        reading = (
            listings
            | "Survey" >> beam.Map(_survey, AsSingleton(origin), settings, mailbox)
            | "Surveys" >> beam.CombineGlobally(_merge_surveys)
            | "Recognise" >> beam.Map(_recognise, AsSingleton(origin), settings, mailbox)
        )
        learnt = (
            listings
            | "Look" >> beam.Map(_look, AsSingleton(reading))
            | "Seen" >> beam.CombineGlobally(unite)
            | "Learn" >> beam.FlatMap(_learn, AsSingleton(reading), mailbox).with_outputs("catalog", main="reading")
        )
        return Surveyed(listings, learnt.reading, learnt.catalog)


def _locate(_: Any, source: str, settings: Settings, mailbox: Mailbox) -> Any:
    with mailbox.faults():
        return sources.locate(source, settings)


def _sift(files: Any, origin: Any, converted: Any, mailbox: Mailbox) -> Any:
    with mailbox.faults():
        return origin.listings(files, converted)


def _survey(listings: Any, origin: Any, settings: Settings, mailbox: Mailbox) -> Any:
    with mailbox.faults():
        return sources.survey_of(listings, origin, settings)


def _merge_surveys(surveys: Iterable[Any]) -> Any:
    return Survey.merged(surveys)


def _recognise(survey: Any, origin: Any, settings: Settings, mailbox: Mailbox) -> Any:
    with mailbox.faults():
        return sources.Reading.of(origin, survey, settings)


def _look(listings: Any, reading: Any) -> Any:
    return reading.reader.look(listings)


def _learn(seen: Any, unlearnt: Any, mailbox: Mailbox) -> Iterator[Any]:
    reading = copy.deepcopy(unlearnt)  # a side input must not change
    with mailbox.faults():
        yield TaggedOutput("catalog", reading.learn(seen))
    yield reading
