"""Stored shards whose ledgers show a fault that would not happen now. Only those are written again."""

import re
from collections.abc import Iterable, Sequence

from transforms_lib import storage
from transforms_lib.dataset.manifest import LedgerLine, ReasonCount
from transforms_lib.errors import UnusableImageError
from transforms_lib.images.decoding import SourceImage
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings

_UNOPENED = re.compile(r"(?:is not an image|needs shardwright's `heic` extra)$")
# No run gives these words any more.
_CORRECTED = {
    "corrupt_image": re.compile(r"does not decode \([^()]*MAX_TEXT_(?:CHUNK|MEMORY)\)$"),
    "empty_mask": re.compile(r"got `array` - at `\$\[\d+\]\[\d+\]`\)$"),
}


def has_lost_alpha(ledger: Iterable[LedgerLine | ReasonCount], settings: Settings) -> bool:
    return settings.background is None and any(line.reason == "alpha_dropped" for line in ledger)


def is_corrected(samples: Iterable[Sample], ledger: Sequence[LedgerLine], settings: Settings) -> bool:
    if has_lost_alpha(ledger, settings):
        return True
    if any(line.reason in _CORRECTED and _CORRECTED[line.reason].search(line.detail) for line in ledger):
        return True
    unopened = {line.id for line in ledger if line.action == "dropped_image" and _UNOPENED.search(line.detail)}
    return any(
        _opens(sample.image, settings.max_pixels) for sample in samples if sample.id in unopened and sample.image
    )


def _opens(file: storage.File, max_pixels: int) -> bool:
    """As HEIC does once its extra is installed."""
    try:
        return bool(SourceImage(storage.content(file), max_pixels))
    except (UnusableImageError, FileNotFoundError):
        return False
