"""Histograms in which splits of different sizes can be compared."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from transforms_lib.reports.inspection.counting import SplitCounts

_MOST_CAPTION_BINS = 16


class Bar(NamedTuple):
    split: str
    total: int
    share: float  # of its split


class Chart(NamedTuple):
    name: str
    title: str
    bins: list[tuple[str, list[Bar]]]
    tallest: float


def charts(tallies: dict[str, SplitCounts]) -> list[Chart]:
    drawn = []
    if any(tally.box_sizes for tally in tallies.values()):
        drawn += [
            _chart(tallies, "box_sizes", "Box sizes: √area in stored pixels", int.bit_length, _octave),
            _chart(tallies, "box_shapes", "Box shapes: width to height", lambda log: min(max(log, -4), 4), _ratio),
            _chart(tallies, "objects_per_image", "Objects in an image", int.bit_length, _octave),
        ]
    if lengths := [length for tally in tallies.values() for length in tally.caption_lengths]:
        step = (max(lengths) - min(lengths)) // _MOST_CAPTION_BINS + 1
        title = "Caption lengths in tokens"
        drawn.append(_chart(tallies, "caption_lengths", title, lambda n: n // step, lambda n: _span(n * step, step)))
    return drawn


def _chart(
    tallies: dict[str, SplitCounts], name: str, title: str, bin_of: Callable[[int], int], label: Callable[[int], str]
) -> Chart:
    binned: dict[str, Counter[int]] = {split: Counter() for split in tallies}
    for split, tally in tallies.items():
        for value, count in getattr(tally, name).items():
            binned[split][bin_of(value)] += count
    used = [number for counts in binned.values() for number in counts]
    bins = [
        (label(number), [Bar(split, of[number], of[number] / max(of.total(), 1)) for split, of in binned.items()])
        for number in range(min(used), max(used) + 1)
    ]
    return Chart(name, title, bins, max(bar.share for _, bars in bins for bar in bars))


def _span(first: int, length: int) -> str:
    return str(first) if length <= 1 else f"{first}–{first + length - 1}"


def _octave(bits: int) -> str:
    first = (1 << bits) // 2
    return _span(first, first)


def _ratio(log: int) -> str:
    return f"{1 << max(log, 0)}:{1 << max(-log, 0)}" + ("+" if abs(log) == 4 else "")
