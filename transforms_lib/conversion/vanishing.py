"""Images that were listed, and then gone or part written when they were read. Such a drop is tried again."""

from collections.abc import Iterable

from transforms_lib import storage
from transforms_lib.dataset.manifest import LedgerLine
from transforms_lib.records import Sample

MISSING = "missing_image"


def was_listed(file: storage.File | None) -> bool:
    """A link to nothing has no stamp."""
    return bool(file and file.stamp)


def changed_file(sample: Sample) -> str | None:
    """One of the sample's files that no longer has the length that it was listed with."""
    for file in (sample.image, sample.class_mask):
        if file and file.stamp and file == storage.File(file.path, file.size, file.stamp):  # and not a part of one
            now = storage.stat(file.path)
            if now is None or now.size != file.size:
                return "image" if file is sample.image else "class mask"
    return None


def has_vanished(samples: Iterable[Sample], ledger: Iterable[LedgerLine]) -> bool:
    """Whether a shard's ledger misses an image that this run has listed."""
    missing = {line.id for line in ledger if line.reason == MISSING}
    return any(sample.id in missing and not sample.dropped and was_listed(sample.image) for sample in samples)
