"""Captions to words, and words to counts."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue
from msgspec.structs import replace

from beam_pipelines.stages.parallel import ParallelMap
from transforms_lib.records import Sample
from transforms_lib.sources.splits import is_training
from transforms_lib.text.subwords import Subwords
from transforms_lib.text.tokenizer import tokenize_all

_SMALLEST_BATCH = 400


@dataclasses.dataclass(eq=False)
class TokenizeCaptions(beam.PTransform):
    """Fills in the samples' `words`; or their `tokens`, where a tokenizer has the numbers already."""

    subwords: Subwords | None = None

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        split = functools.partial(tokenize_all, split=self.subwords.encode) if self.subwords else tokenize_all
        tokenize = ParallelMap(split).on_part(
            _captions, _with_tokens if self.subwords else _with_words, _SMALLEST_BATCH
        )
        return samples | "Tokenize" >> tokenize.with_output_types(Sample)


def _captions(sample: Sample) -> list[str] | None:
    return sample.captions if sample.captions and not sample.dropped else None


def _with_words(sample: Sample, words: list[list[str]]) -> Sample:
    return replace(sample, words=words)


def _with_tokens(sample: Sample, tokens: list[list[int]]) -> Sample:
    return replace(sample, tokens=tokens)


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

    def finish_bundle(self) -> Iterator[WindowedValue]:
        for word, count in self._all.items():
            yield GlobalWindows.windowed_value((word, (self._training[word], count)))


def _add_counts(counts: Iterable[tuple[int, int]]) -> tuple[int, int]:
    pairs = list(counts)
    return sum(training for training, _ in pairs), sum(everywhere for _, everywhere in pairs)
