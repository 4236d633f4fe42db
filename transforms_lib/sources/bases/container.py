"""The base of sources whose files hold their images: shards, whose names give their splits."""

import collections
import posixpath
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.source import Evidence, Row, Source, Strength
from transforms_lib.sources.catalog import Catalog, Examples
from transforms_lib.sources.files.listing import IMAGE_EXTENSIONS, Listings, Origin, Part
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.files.unpacking import Images
from transforms_lib.sources.splits import is_usual_split, safe_split, split_of
from transforms_lib.sources.survey import Survey

NUMBERED = re.compile(r"[-_](\d+)-of-(\d+)")
_HUB_NAME = re.compile(r"([\w-]+)-\d{5}-of-\d{5}")  # Hugging Face's: the split, then the numbers
_TFDS_NAME = re.compile(r"\w+-(\w+)\.tfrecord-\d+-of-\d+")  # the dataset, then the split
_SHARD_NUMBER = re.compile(r"(?<=[a-z])(?!(?:19|20)\d\d$)\d+$")  # as in train07, and not the year in train2017
MAX_RECORD_BYTES = 512 << 20
_TOTAL = re.compile(r"(?<=\d)-of-\d+")  # which changes as shards are added
_SHARDS_PEEKED = 6
_STRAY_IMAGES = 20  # such as the figures of a readme


def splits_of(names: Sequence[str], root_name: str) -> list[str]:
    """Where some shards name their split, one that names none is not for training: it has a split of its own."""
    named = [_split_of(name) for name in names]
    if any(named):
        return [split or _own_split(name) for name, split in zip(names, named, strict=True)]
    return [root_name.lower() if is_usual_split(root_name) else "train"] * len(names)


def _split_of(name: str) -> str | None:
    file_name = posixpath.basename(name)
    if stated := _TFDS_NAME.match(file_name):
        return safe_split(stated[1])
    if (stated := _HUB_NAME.match(file_name)) and is_usual_split(re.split("[-_]", stated[1])[0]):
        return safe_split(stated[1].lower())
    split = split_of(name)
    return split and _SHARD_NUMBER.sub("", split)


def _own_split(name: str) -> str:
    folder, file_name = posixpath.split(name)
    words = re.sub(r"[-_]?\d.*", "", file_name.partition(".")[0])
    is_plain = words.lower() in ("", "data", "shard", "part")
    return safe_split((posixpath.basename(folder) if is_plain else words) or "unnamed")


def missing_shards(names: Iterable[str]) -> Iterator[str]:
    """Notices for each set of the form NAME-00002-of-00008 that is not whole."""
    sets = collections.defaultdict(set)
    for name in names:
        if found := NUMBERED.search(name):
            sets[name[: found.start()], int(found[2])].add(int(found[1]))
    for (prefix, total), numbers in sets.items():
        if len(numbers) < total:
            yield f"Only {len(numbers):,} of the {total:,} shards {prefix}-* are there. Fetch the rest if you want all."


class Container(Source):
    """Reads each shard by itself. An id is SHARD/KEY, and the splits come from the shards' names and folders.

    A source gives `suffixes`, `recognises` and `read_shard`.
    """

    suffixes: ClassVar[tuple[str, ...]]
    ids = "shard and key, or content"
    records_say_split = False
    scratch: str | None = None  # where images are unpacked; None where no pixels will be needed

    @classmethod
    @abstractmethod
    def recognises(cls, shard: Part) -> bool:
        """From its first records. It must not raise on a file of another kind."""

    @abstractmethod
    def read_shard(self, shard: Part, images: Images) -> Iterable[Sample | Catalog]:
        """A sample for each record, with its key as `id` and `images.add(...)` as its image.

        For a damaged record, yield `bad_record(...)`. A ValueError says that the rest of the shard can't be read.
        """

    @classmethod
    def is_shard(cls, name: str) -> bool:
        return name.lower().endswith(cls.suffixes)

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return cls.is_shard(part.name)

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        if only := overview.origin.only:
            return Evidence(only.name) if cls.recognises(only) else None
        if has_manifest(overview):
            return None
        shards = [part for group in overview.groups.values() for part in group.largest if cls.is_shard(part.name)]
        shards.sort(key=lambda part: (part.name.count("/"), -part.file.size, part.name))
        if found := next(filter(cls.recognises, shards[:_SHARDS_PEEKED]), None):
            return Evidence(found.name, Strength.HINT if _has_loose_dataset(overview, shards) else Strength.LABELS)
        return None

    @classmethod
    def folders_to_list(cls, origin: Origin) -> list[str]:
        return []

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        self.shards = self.choose(indexes)
        if not self.shards:
            raise InputError(f"{self.origin.root} has no {self.title}. Check the path and --source-format.")
        self.catalog.splits = sorted({*self.catalog.splits, *(shard.split for shard in self.shards)})
        if not self.origin.only:
            self.catalog.notices += missing_shards(shard.name for shard in self.parts())

    def choose(self, indexes: list[Part]) -> list[Part]:
        """The shards, each with its split."""
        shards = [self.origin.only] if self.origin.only else [part for part in indexes if self.is_shard(part.name)]
        splits = splits_of([shard.name for shard in shards], posixpath.basename(self.origin.root))
        return [shard._replace(split=split) for shard, split in zip(shards, splits, strict=True)]

    def parts(self) -> list[Part]:
        return [shard for shard in self.shards if self.records_say_split or self.wants(shard.split)]

    def would_read(self, part: Part) -> bool:
        return self.is_shard(part.name)

    def read(self, part: Part) -> Iterator[Sample | Row | Catalog]:
        images = Images(part, self.scratch, self.settings)
        return images.when_stored(self._named(part, self._to_the_end(part, images)))

    def id_of(self, shard: Part, key: str) -> str:
        suffix = "|".join(map(re.escape, self.suffixes))
        return f"{re.sub(f'(?i)(?:{suffix})$', '', shard.name)}/{key}"

    def _to_the_end(self, shard: Part, images: Images) -> Iterator[Sample | Catalog]:
        records = 0
        try:
            for item in self.read_shard(shard, images):
                records += isinstance(item, Sample)
                yield item
            yield Catalog(survey=Survey(shard_records={(shard.split, records)}))
        except InputError:
            raise
        except ValueError as error:
            yield bad_record(shard, "rest", f"after {records:,} records", f"{error}, so any more that it had are lost")
            skipped = {"ends of shards that are damaged or cut short": Examples.of([shard.name])}
            yield Catalog(skipped=skipped, survey=Survey(cut_shards={(shard.split, shard.name, records)}))

    def _named(self, shard: Part, items: Iterable[Sample | Catalog]) -> Iterator[Sample | Row | Catalog]:
        """A sample that has a `former_id` is named by its content, so it must meet its copies in other shards."""
        former, keys = self.id_of(shard, ""), collections.Counter[str]()
        prefix = _TOTAL.sub("", former)
        for number, item in enumerate(items):
            if isinstance(item, Catalog):
                yield item
                continue
            by_content = bool(item.former_id)
            keys[key := item.former_id or item.id] += 1
            distinct = key if keys[key] == 1 else f"{key}#{keys[key]}"
            item.split, item.file_name = item.split or shard.split, item.file_name or key
            item.id, item.former_id = item.id if by_content else prefix + distinct, former and former + distinct
            yield Row(shard, number, item) if by_content else item

    def join(self, rows: Iterable[Row], listings: Listings) -> Iterator[Row]:
        ids = collections.Counter[tuple[str, str]]()
        for row in sorted(rows, key=lambda row: (row.part.name, row.number)):
            ids[key := (row.sample.split, row.sample.id)] += 1
            row.sample.id += f"#{ids[key]}" if ids[key] > 1 else ""
            yield row

    def conclude(self, catalog: Catalog) -> Catalog:
        """A shard that is cut may have been as long as the longest that is whole."""
        whole = catalog.survey.shard_records
        for split, name, read in sorted(catalog.survey.cut_shards):
            counts = [count for own, count in whole if own == split] or [count for _, count in whole]
            catalog.lost_records[name] = split, max(0, max(counts) - read - 1) if counts else None
        return catalog


def bad_record(shard: Part, key: str, place: str, problem: object) -> Sample:
    return Sample("", key, "", None).with_drop("bad_record", f"{shard.name}, {place}: {problem}")


def has_manifest(overview: Overview) -> bool:
    """Whether the source is a dataset that we wrote."""
    return any(
        part.name == "manifest.json" and re.match(rb'\s*\{\s*"format_version":\s*\d+,\s*"source"', part.peek())
        for part in overview.groups.get(("", ".json"), (0, 0, []))[2]
    )


def _has_loose_dataset(overview: Overview, shards: list[Part]) -> bool:
    """Whether there are so many image files that the shards are more likely a copy of them than the dataset."""
    loose = {key: group for key, group in overview.groups.items() if key[1] in IMAGE_EXTENSIONS}
    if overview.origin.images or sum(group.files for group in loose.values()) > _STRAY_IMAGES:
        return True
    dwarfed = sum(shard.file.size for shard in shards) > max(1 << 20, 100 * sum(each.size for each in loose.values()))
    return len({folder for folder, _ in loose}) > 1 and not dwarfed
