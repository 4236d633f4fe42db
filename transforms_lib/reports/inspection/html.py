"""The page that `inspect --html` writes: its charts, its choice of images, and the start of the ledger."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.dataset.manifest import LedgerLine
from transforms_lib.dataset.whole_images import whole_id
from transforms_lib.iterables import grouped
from transforms_lib.json_values import Json
from transforms_lib.reports import page
from transforms_lib.reports.inspection.statistics import (
    EXAMPLES_OF_A_CLASS,
    PARALLEL_READS,
    Inspection,
    RecordRef,
    SplitCounts,
)
from transforms_lib.reports.pictures import Figure, close_ups, embedding, sharp_crops
from transforms_lib.reports.record_pictures import figure_of, visible_image

LINES_OF_A_REASON = 400  # between the splits
GALLERY_IMAGES = 48
ENOUGH_PICTURES, MOST_PICTURES = 100, 1000
NOTED_IMAGES = 24
NOTED_OF_A_REASON = 4
REPEATED_IMAGES = 12
_MOST_CAPTION_BINS = 16
MOST_CLASSES = 2_000
_LARGE_SIDE, _SMALL_SIDE = 640, 320
_MOST_LARGE_PICTURES = 200
_SHARP_PIXELS = 30_000_000  # of a page, for the crops of small objects
MOST_BOXES = 100_000  # of a page; dense images make for fewer pictures, each of them whole


def first_lines(inspection: Inspection) -> list[LedgerLine]:
    """Of each reason in each split."""
    ledger, splits = inspection.ledger, inspection.manifest.splits
    lines = []
    for reason in dict.fromkeys(item.reason for item in inspection.manifest.ledger):
        found = [spans for split in splits if len(spans := ledger.find(split, reason))] or [ledger.find(reason=reason)]
        for spans in found:
            lines += ledger.lines(spans[: max(1, LINES_OF_A_REASON // len(found))])
    return lines


def by_written_image(lines: list[LedgerLine]) -> dict[tuple[str, str], list[LedgerLine]]:
    """By split and id."""
    notes: dict[tuple[str, str], list[LedgerLine]] = {}
    for line in lines:
        if line.action != "dropped_image":
            notes.setdefault((line.split, line.id), []).append(line)
    return notes


def gallery_places(inspection: Inspection) -> list[RecordRef]:
    """A varied few, then for each class the image in which it is largest, and the next largest while there is room."""
    examples: dict[int, list[tuple[float, RecordRef]]] = defaultdict(list)
    for split, tally in inspection.tallies.items():
        for share, label, position in tally.examples:
            examples[label].append((-share, RecordRef(split, position)))
    commonest_first = sorted(map(sorted, examples.values()), key=len, reverse=True)
    chosen = dict.fromkeys(_varied_places(inspection))
    for turn in range(EXAMPLES_OF_A_CLASS):
        for largest_first in commonest_first:
            if turn < len(largest_first) and len(chosen) < (ENOUGH_PICTURES if turn else MOST_PICTURES):
                chosen[largest_first[turn][1]] = None
    return list(chosen)


def _varied_places(inspection: Inspection) -> list[RecordRef]:
    """An equal number from each split, which between them show as many classes and kinds of label as they can."""
    filled = {name: tally for name, tally in inspection.tallies.items() if tally.records}
    each = max(1, GALLERY_IMAGES // len(filled))
    columns = [[RecordRef(name, at) for at in _varied(dict(tally.candidates), each)] for name, tally in filled.items()]
    return [column[row] for row in range(each) for column in columns if row < len(column)]


def _varied(candidates: dict[int, set[Hashable]], count: int) -> list[int]:
    """Each time, one with the trait shown least so far. Counting traits instead would pick only crowded scenes."""
    holders = grouped((trait, position) for position, traits in candidates.items() for trait in traits)
    shown: Counter[Hashable] = Counter()
    chosen: list[int] = []
    while holders and len(chosen) < count:
        trait = min(holders, key=lambda trait: (shown[trait], isinstance(trait, int), len(holders[trait]), str(trait)))
        chosen.append(holders[trait][0])
        shown.update(candidates[chosen[-1]])
        for held in candidates[chosen[-1]]:
            holders[held].remove(chosen[-1])
            if not holders[held]:
                del holders[held]
    return chosen


def noted_places(inspection: Inspection, notes: dict[tuple[str, str], list[LedgerLine]]) -> list[RecordRef]:
    """A few written images for each reason of the ledger in each split."""
    places = {
        (split, source_id): RecordRef(split, position)
        for split in {split for split, _ in notes} & inspection.datasets.keys()
        for position, image_id in enumerate(inspection.datasets[split].ids.id)
        if (split, source_id := whole_id(image_id, inspection.manifest)) in notes
    }
    shown: Counter[tuple[str, str]] = Counter()
    chosen = []
    for key in filter(places.__contains__, notes):
        reasons = {(line.split, line.reason) for line in notes[key]}
        if (turn := min(shown[reason] for reason in reasons)) < NOTED_OF_A_REASON:
            shown.update(reasons)
            chosen.append((turn, key))
    return [places[key] for _, key in sorted(chosen)[:NOTED_IMAGES]]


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


def draw(inspection: Inspection, places: list[RecordRef]) -> dict[RecordRef, Figure]:
    """The first of these places, for as long as the page has room."""
    manifest, ledger = inspection.manifest, inspection.ledger
    side = _LARGE_SIDE if len(places) <= _MOST_LARGE_PICTURES else _SMALL_SIDE
    names = {place: (place.split, whole_id(inspection.id_at(place), manifest)) for place in places}
    notes = by_written_image(ledger.lines(ledger.find(keys=["/".join(name) for name in names.values()])))

    def figure_at(place: RecordRef) -> Figure:
        dataset = inspection.datasets[place.split]
        record = dataset[place.position]
        figure = figure_of(record, manifest, notes.get(names[place], []))
        crop, (window, _, boxes, *_) = embedding(visible_image(record, dataset), record.size), figure.picture
        crops = sharp_crops(boxes, record.size, side, crop, _SHARP_PIXELS // len(places))
        picture = figure.picture._replace(crops=crops, close_ups=close_ups(boxes, window, crop))
        return figure._replace(picture=picture, attributes={**figure.attributes, "data-key": "/".join(names[place])})

    figures: list[Figure] = []
    for start in range(0, len(places), 2 * PARALLEL_READS):
        if sum(len(figure.picture.boxes) for figure in figures) < MOST_BOXES:
            figures += storage.in_threads(figure_at, places[start : start + 2 * PARALLEL_READS], threads=PARALLEL_READS)
    return dict(zip(places, figures, strict=False))


def render_page(inspection: Inspection, summary: Json) -> str:
    lines = first_lines(inspection)
    shown, noted = gallery_places(inspection), noted_places(inspection, by_written_image(lines))
    repeated = [places[0] for places in inspection.repeats[:REPEATED_IMAGES]]
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(shown, noted, repeated))
    figures = draw(inspection, list(dict.fromkeys(filter(None, in_turns))))
    repeats = zip(repeated, summary["repeats"], strict=False)
    classes = sorted(summary["classes"], key=lambda item: -sum(item["counts"].values()))
    return page.render(
        "inspection.html",
        summary=summary,
        name=inspection.path.rpartition("/")[2],
        manifest=inspection.manifest,
        gallery=[figures[place] for place in shown if place in figures],
        noted=[figures[place] for place in noted if place in figures],
        repeats=[(figures[place], copies) for place, copies in repeats if place in figures],
        pictured={figure.attributes["data-key"] for figure in figures.values()},
        classes=classes[:MOST_CLASSES],
        commonest={name: max((item["counts"][name] for item in classes), default=0) for name in inspection.tallies},
        charts=charts(inspection.tallies),
        lines=lines,
        split_colours=dict(zip(inspection.tallies, itertools.cycle(page.SPLIT_COLOURS))),
        colour_of=page.colour_of,
    )
