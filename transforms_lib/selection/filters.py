"""The filters. What one leaves out goes to the ledger, and is no fault of the source."""

import dataclasses
import hashlib
import re
from array import array
from collections.abc import Collection, Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.errors import InputError, some_of
from transforms_lib.images.decoding import read_sizes
from transforms_lib.records import Note, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.options import flag
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.parsers import delimited
from transforms_lib.sources.splits import standing_of
from transforms_lib.text.tables import from_text

Copy = tuple[str, str, str]  # as in `Sample.copy_of`
_COPY_OF = re.compile(r"it is a copy of ([^/]+)/(.*), which is kept", re.DOTALL)
FILTERED = frozenset(
    "not_chosen excluded too_small captions_too_long where_false contaminated duplicate over_limit removed".split()  # noqa: SIM905
)


def is_filtered(sample: Sample) -> bool:
    return any(note.action == "dropped_image" and note.reason in FILTERED for note in sample.notes)


def leave_out(sample: Sample, reason: str, detail: str) -> Sample:
    """This takes the place of any fault, as a missing image does not matter if it is not wanted."""
    if not sample.listed or is_filtered(sample):
        return sample
    notes = [note for note in sample.notes if note.action != "dropped_image"]
    return replace(sample, notes=[*notes, Note("dropped_image", reason, detail)])


@dataclasses.dataclass(frozen=True)
class IdLists:
    only: frozenset[str] | None
    exclude: frozenset[str]

    @classmethod
    def read(cls, settings: Settings) -> "IdLists":
        return cls(read_ids(settings.only) if settings.only else None, read_ids(settings.exclude))

    def choose(self, sample: Sample) -> Sample:
        if not self.exclude.isdisjoint(_names(sample)):
            return leave_out(sample, "excluded", "--exclude lists it")
        if self.only is not None and self.only.isdisjoint(_names(sample)):
            return leave_out(sample, "not_chosen", "--only does not list it")
        return sample

    def matched(self, samples: list[Sample]) -> set[tuple[str, str]]:
        """The lines that name a sample; and with its id, those that would have named it in an earlier release."""
        names = {name for sample in samples if sample.listed for name in _names(sample)}
        former = ((end, each.id) for each in samples if self.exclude for end in path_ends(each.former_id))
        lines = names & self.exclude | names & (self.only or frozenset())
        return {(line, "") for line in lines} | {pair for pair in former if pair[0] in self.exclude}

    def unmatched(self, pairs: Collection[tuple[str, str]]) -> Catalog:
        matched = {line for line, now in pairs if not now}
        if stale := min((pair for pair in pairs if pair[0] not in matched), default=None):
            raise InputError(
                f"--exclude lists {stale[0]}, which is no image's id, but may mean {stale[1]}. "
                "Put that id in its place, or take the line out."
            )
        lacking = {name: sorted((getattr(self, name) or frozenset()).difference(matched)) for name in vars(self)}
        return Catalog(
            notices=[
                f"{flag(name)} lists {len(ids):,} ids that match no image: {some_of(ids)}."
                for name, ids in lacking.items()
                if ids
            ]
        )


def _names(sample: Sample) -> tuple[str, ...]:
    return names_of(sample.split, sample.id)


def path_ends(path: str) -> list[str]:
    """The longest first."""
    return [path, *(path[at + 1 :] for at, character in enumerate(path) if character == "/")] if path else []


def read_ids(path: str | None) -> frozenset[str]:
    """From a list with one on each line, or from the column `image_id` of a table such as suspects.csv."""
    lines = re.split("\r\n?|\n", storage.read_text(path) if path else "")
    header = delimited.find_header(lines, _is_id_column)
    if header and (column := next(filter(_is_id_column, header.names), None)):
        lines = [from_text(entry.values.get(column, "")) for entry in delimited.entries(lines, header)]
    elif _is_id_column(lines[0]):
        lines = list(map(from_text, lines[1:]))
    return frozenset(map(str.strip, lines)) - {""}


def _is_id_column(name: str) -> bool:
    return delimited.plain(name) == "imageid"


def names_of(split: str, image_id: str) -> tuple[str, str]:
    """By which a list of ids may name an image."""
    return image_id.strip(), f"{split}/{image_id}".strip()


def without_long_captions(sample: Sample, most_words: int) -> Sample:
    """An image goes too, if that leaves nothing said of it."""
    long = [text for text in sample.captions if len(text.split()) > most_words]
    if not long or sample.dropped:
        return sample
    notes = [Note("repaired", "caption_too_long", f"{text!r} has {len(text.split())} words") for text in long]
    sample = replace(
        sample, captions=[text for text in sample.captions if text not in long], notes=sample.notes + notes
    )
    if sample.captions or sample.objects or sample.class_mask or sample.classes:
        return sample
    return leave_out(sample, "captions_too_long", f"it has only captions of over {most_words} words")


def without_small_images(samples: list[Sample], settings: Settings) -> Iterator[Sample]:
    measured = read_sizes([_image_to_measure(sample, settings) for sample in samples])
    for sample, size in zip(samples, measured, strict=True):
        width, height = size or (sample.width, sample.height)
        is_small = 0 < min(width, height) < (settings.min_size or 0)  # a size of 0 is not known
        detail = f"it is {width}x{height}, and --min-size is {settings.min_size}"
        yield leave_out(sample, "too_small", detail) if is_small else sample


def _image_to_measure(sample: Sample, settings: Settings) -> storage.File | None:
    """A stated size will do where an image of any other size is dropped."""
    is_known = sample.width and sample.height and settings.size_mismatch == "drop"
    return None if is_known or sample.dropped else sample.image


def turn_of(image_id: str) -> int:
    """Its place in the queue, by a hash that has no bearing on its split or its shard."""
    return int.from_bytes(hashlib.sha256(b"limit:" + image_id.encode()).digest()[:8]) >> 1  # as Beam has no uint64


@dataclasses.dataclass
class Queues:
    """For `--limit`: eight bytes for each usable image of each split."""

    turns: dict[str, array] = dataclasses.field(default_factory=dict)
    stand_ins: list[tuple[str, str, list[Copy]]] = dataclasses.field(default_factory=list)  # split, id, better copies

    def add(self, sample: Sample) -> None:
        if not sample.dropped:
            self.turns.setdefault(sample.split, array("Q")).append(turn_of(sample.id))
        elif _may_stand_in(sample):
            self.turns.setdefault(sample.split, array("Q"))
            self.stand_ins.append((sample.split, sample.id, sample.copy_of))

    def merge(self, other: "Queues") -> None:
        self.stand_ins += other.stand_ins
        for split, turns in other.turns.items():
            self.turns.setdefault(split, array("Q")).extend(turns)

    def last_turns(self, limit: str) -> dict[str, int]:
        """For the splits that have more than the limit. A share is rounded, and is at least one image."""
        last: dict[str, int] = {}
        for split in sorted(self.turns, key=lambda split: (standing_of(split), split)):
            turns = self.turns[split]
            count = max(1, int(len(turns) * float(limit[:-1]) / 100 + 0.5)) if limit.endswith("%") else int(limit)
            needed = (own for at, own, betters in self.stand_ins if at == split and not _within(betters, last))
            turns = turns + array("Q", map(turn_of, needed))
            if count < len(turns):
                last[split] = int(np.partition(np.frombuffer(turns, np.uint64), count - 1)[count - 1])
        return last


def _may_stand_in(sample: Sample) -> bool:
    """For better copies in other splits, if the limit cuts those."""
    return bool(sample.copy_of) and all(standing_of(split) < standing_of(sample.split) for split, *_ in sample.copy_of)


def _within(copies: list[Copy], last_turns: Mapping[str, int]) -> list[Copy]:
    return [copy for copy in copies if copy[0] not in last_turns or turn_of(copy[1]) <= last_turns[copy[0]]]


def within_limit(sample: Sample, last_turns: Mapping[str, int]) -> Sample:
    is_wanted = not sample.copy_of or _may_stand_in(sample)
    if sample.copy_of:
        sample = as_copy_of(sample, _within(sample.copy_of, last_turns))
    is_over = not (is_wanted and _within([(sample.split, sample.id, "")], last_turns))
    return leave_out(sample, "over_limit", "its split is full by --limit") if is_over else sample


def as_copy_of(sample: Sample, betters: list[Copy]) -> Sample:
    """Dropped for the first of these. With none, it is no longer dropped as a copy."""
    sample = replace(sample, copy_of=betters, notes=[note for note in sample.notes if note.reason != "duplicate"])
    detail = betters and f"it is a copy of {betters[0][0]}/{betters[0][1]}, which is kept"
    return leave_out(sample, "duplicate", detail) if detail else sample


def kept_copy_in(detail: str) -> tuple[str, str] | None:
    """The split and the id that `as_copy_of` names. Stored ledgers have them only in these words."""
    return (found[1], found[2]) if (found := _COPY_OF.search(detail)) else None
