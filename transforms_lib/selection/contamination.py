"""`--decontaminate`: the training images that are copies of another source's, which is called the reference."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec

from transforms_lib.errors import InputError, some_of
from transforms_lib.records import Sample
from transforms_lib.selection.duplicates import REFERENCE, REFERENCE_STANDING, Link
from transforms_lib.selection.filters import leave_out
from transforms_lib.selection.hashes import unpack
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.splits import meaning_of


def as_references(samples: list[Sample], fields: Collection[str]) -> Iterator[Sample]:
    """Only the pictures count, and these fields. So a fault in their labels does not."""
    for sample in (sample for sample in samples if sample.listed):
        reference = Sample(REFERENCE, f"{sample.split}/{sample.id}", sample.file_name, sample.image)
        reference.pixel_range, reference.background = sample.pixel_range, sample.background
        yield reference.with_fields(**{name: value for name, value in sample.fields.items() if name in fields})


def in_training(samples: list[Sample]) -> list[Sample]:
    return [sample for sample in samples if meaning_of(sample.split) not in ("val", "test")]


def ids_in(references: list[Sample]) -> list[str]:
    return [sample.id for sample in references]


def compared_in(packed: bytes) -> list[str]:
    return [each.id for each in unpack(packed) if each.split == REFERENCE and each.hashes.keys]


def with_unread(catalog: Catalog, listed: Iterable[str], compared: Iterable[str], source: str) -> Catalog:
    """Raises InputError if there was nothing to compare with."""
    if not (usable := set(compared)):
        raise InputError(f"--decontaminate {source} has no image that can be read. Check the path and its images.")
    if not (unread := sorted(set(listed) - usable)):
        return catalog
    notice = f"{len(unread):,} images of {source} can't be read, so copies of them may remain: {some_of(unread)}."
    return msgspec.structs.replace(catalog, notices=[*catalog.notices, notice])


def find_originals(packed: Iterable[bytes]) -> dict[str, str]:
    """By the name of each training image that is a copy: the reference's own name for what it copies."""
    originals: dict[str, str] = {}
    links = (link for some in packed for link in msgspec.msgpack.decode(some, type=list[Link]))
    for copy, better, length in sorted(link for link in links if link[0].standing != REFERENCE_STANDING):
        if better.standing == REFERENCE_STANDING:
            originals.setdefault(copy.name, better.name.partition("/")[2])
        elif length == 0 and better.name in originals:
            originals.setdefault(copy.name, originals[better.name])
    return originals


def without_copies(sample: Sample, originals: Mapping[str, str]) -> Sample:
    original = not sample.dropped and originals.get(f"{sample.split}/{sample.id}")
    return leave_out(sample, "contaminated", f"it is a copy of {original} in --decontaminate") if original else sample
