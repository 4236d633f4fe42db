"""Captions to words, and words to counts."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from msgspec.structs import replace

from transforms_lib import workers
from transforms_lib.records import Sample
from transforms_lib.sources.splits import is_training
from transforms_lib.text.tokenizer import tokenize_all

_SAMPLES_HELD = 10_000
_CAPTIONS_A_BATCH = 2_000


class TokenizeCaptions(beam.PTransform):
    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        return samples | "Tokenize" >> beam.ParDo(_Tokenize())


class _Tokenize(beam.DoFn):
    """Holds captioned samples back until there are enough to spread over the local workers."""

    def start_bundle(self) -> None:
        self._held: list[Sample] = []

    def process(self, sample: Sample) -> Iterable[Sample]:
        if not sample.captions or sample.dropped:
            return [sample]
        self._held.append(sample)
        return self._release() if len(self._held) >= _SAMPLES_HELD else []

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(GlobalWindows.windowed_value, self._release())

    def _release(self) -> Sequence[Sample]:
        held, self._held = self._held, []
        captions = [caption for sample in held for caption in sample.captions]
        words = iter(workers.current().map_batches(tokenize_all, captions, _CAPTIONS_A_BATCH))
        return [replace(sample, words=[next(words) for _ in sample.captions]) for sample in held]


class CountWords(beam.PTransform):
    """Samples to (word, (its count in the training splits, its count in all))."""

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        return samples | "Tally" >> beam.ParDo(_Tally()) | "Sum" >> beam.CombinePerKey(_add_counts)


class _Tally(beam.DoFn):
    """Counts a bundle's words first, since an element for each word of each caption is most of the cost."""

    def start_bundle(self) -> None:
        self._training: collections.Counter[str] = collections.Counter()
        self._all: collections.Counter[str] = collections.Counter()

    def process(self, sample: Sample) -> Iterable[tuple[str, tuple[int, int]]]:
        if sample.words:
            words = [word for caption in sample.words for word in caption]
            self._all.update(words)
            self._training.update(words if is_training(sample.split) else ())
        return []

    def finish_bundle(self) -> Iterator[Any]:
        for word, count in self._all.items():
            yield GlobalWindows.windowed_value((word, (self._training[word], count)))


def _add_counts(counts: Iterable[tuple[int, int]]) -> tuple[int, int]:
    pairs = list(counts)
    return sum(training for training, _ in pairs), sum(everywhere for _, everywhere in pairs)
