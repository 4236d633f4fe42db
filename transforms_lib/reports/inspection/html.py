"""The page that `inspect --html` writes: its charts, its choice of images, and the start of the ledger."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from transforms_lib import storage
from transforms_lib.dataset.manifest import LedgerLine, Manifest, read_ledger
from transforms_lib.reports import page
from transforms_lib.reports.inspection import gallery
from transforms_lib.reports.inspection.statistics import (
    EXAMPLES_OF_A_CLASS,
    PARALLEL_READS,
    Inspection,
    RecordRef,
    SplitCounts,
)

LINES_OF_A_REASON = 200
GALLERY_IMAGES = 48
ENOUGH_PICTURES, MOST_PICTURES = 100, 1000
NOTED_IMAGES = 24
NOTED_OF_A_REASON = 4
REPEATED_IMAGES = 12
_MOST_CAPTION_BINS = 16
MOST_CLASSES = 2_000
_LARGE_SIDE, _SMALL_SIDE = 640, 320
_MOST_LARGE_PICTURES = 200


def first_lines(dataset: str, manifest: Manifest) -> list[LedgerLine]:
    wanted = Counter({(item.action, item.reason): min(item.count, LINES_OF_A_REASON) for item in manifest.ledger})
    reasons, lines = {reason for _, reason in wanted}, []
    for line in read_ledger(dataset, reasons):
        if wanted[line.action, line.reason]:
            wanted[line.action, line.reason] -= 1
            lines.append(line)
            reasons.intersection_update(reason for _, reason in +wanted)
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
    holders: dict[Hashable, list[int]] = defaultdict(list)
    for position, traits in candidates.items():
        for trait in traits:
            holders[trait].append(position)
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
    """A few written images for each reason of the ledger."""
    places = {
        (split, image_id): RecordRef(split, position)
        for split in {split for split, _ in notes}
        for position, image_id in enumerate(inspection.datasets[split].ids.id)
        if (split, image_id) in notes
    }
    shown: Counter[str] = Counter()
    chosen = []
    for key in filter(places.__contains__, notes):
        reasons = {line.reason for line in notes[key]}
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


def render_page(inspection: Inspection, summary: dict[str, Any]) -> str:
    lines = first_lines(inspection.path, inspection.manifest)
    notes = by_written_image(lines)
    shown, noted = gallery_places(inspection), noted_places(inspection, notes)
    repeated = [places[0] for places in inspection.repeats[:REPEATED_IMAGES]]
    side = _LARGE_SIDE if len(shown) <= _MOST_LARGE_PICTURES else _SMALL_SIDE

    def draw(place: RecordRef) -> gallery.Exhibit:
        own = notes.get((place.split, inspection.id_at(place)), [])
        return gallery.exhibit(inspection.datasets[place.split], place.position, own, side)

    places = list({*shown, *noted, *repeated})
    exhibits = dict(zip(places, storage.in_threads(draw, places, threads=PARALLEL_READS), strict=True))
    classes = sorted(summary["classes"], key=lambda item: -sum(item["counts"].values()))
    return page.render(
        "inspection.html",
        summary=summary,
        name=inspection.path.rpartition("/")[2],
        manifest=inspection.manifest,
        gallery=[exhibits[place] for place in shown],
        noted=[exhibits[place] for place in noted],
        repeats=[(exhibits[place], copies) for place, copies in zip(repeated, summary["repeats"], strict=False)],
        classes=classes[:MOST_CLASSES],
        commonest={name: max(tally.classes.values(), default=0) for name, tally in inspection.tallies.items()},
        charts=charts(inspection.tallies),
        lines=lines,
        lines_of_a_reason=LINES_OF_A_REASON,
        split_colours={name: page.colour_of(number) for number, name in enumerate(inspection.tallies)},
        colour_of=page.colour_of,
    )
