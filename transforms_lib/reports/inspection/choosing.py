"""Which images the page shows."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from transforms_lib.dataset.manifest import LedgerLine
from transforms_lib.reports.inspection.counting import EXAMPLES_OF_A_CLASS
from transforms_lib.reports.inspection.reading import Inspection, RecordRef

GALLERY_IMAGES = 48
ENOUGH_PICTURES, MOST_PICTURES = 100, 1000
NOTED_IMAGES = 24
NOTED_OF_A_REASON = 4
REPEATED_IMAGES = 12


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
