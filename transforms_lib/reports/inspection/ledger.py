"""The first lines of each reason, from a ledger of any length."""

from collections import Counter

from transforms_lib.dataset.ledger import read_ledger
from transforms_lib.dataset.manifest import LedgerLine, Manifest

LINES_OF_A_REASON = 200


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
