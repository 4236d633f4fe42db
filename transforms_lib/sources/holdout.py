"""Splits carved out of the training split."""

import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Sequence

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.sources.catalog import Catalog, Part
from transforms_lib.sources.splits import is_training

Holdout = Sequence[tuple[str, float]]


def with_holdout(found: Iterable[Part | Catalog], holdout: Holdout) -> Iterator[Part | Catalog]:
    carved: list[str] = []
    for item in found:
        if isinstance(item, Catalog) and item.splits:
            carved = _splits_to_carve(item.splits, holdout)
        yield item if isinstance(item, Catalog) else _CarvedPart(item, carved, holdout)
    yield Catalog(splits=[name for name, _ in holdout])


@dataclasses.dataclass
class _CarvedPart:
    part: Part
    carved: list[str]
    holdout: Holdout

    def read(self) -> Iterator[Sample | Catalog]:
        for item in self.part.read():
            if isinstance(item, Sample) and item.split in self.carved:
                item.split = held_out_split(item.id, self.holdout) or item.split
            yield item


def held_out_split(image_id: str, holdout: Holdout) -> str | None:
    """From the id alone, so that an image never changes side as the dataset grows."""
    point = int.from_bytes(hashlib.sha256(b"holdout:" + image_id.encode()).digest()[:8]) / 2**64
    for name, fraction in sorted(holdout):
        if point < fraction:
            return name
        point -= fraction
    return None


def _splits_to_carve(splits: list[str], holdout: Holdout) -> list[str]:
    for name, _ in holdout:
        if name in splits:
            raise InputError(
                f"--holdout {name} would mix with the source's own split {name!r}. "
                "Choose another name, or leave that split out with --split."
            )
    training = splits if len(splits) == 1 else list(filter(is_training, splits))
    if not training:
        raise InputError(f"--holdout needs a training split, and these are {', '.join(splits)}. Pick one with --split.")
    return training
