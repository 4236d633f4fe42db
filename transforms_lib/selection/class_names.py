"""Join the classes of several sources, or renamed ones, by name, and warn of names that nearly match."""

import collections
import dataclasses
import difflib
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from transforms_lib.dataset.manifest import ClassInfo
from transforms_lib.errors import InputError, some_of
from transforms_lib.iterables import grouped
from transforms_lib.records import Sample
from transforms_lib.selection.classes import Use, build_classes, loose_name, mask_meanings, uses_in
from transforms_lib.selection.merge import source_of
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import Catalog, Category, merge_catalogs
from transforms_lib.sources.parsers.class_names import VOC_NAMES
from transforms_lib.sources.splits import meaning_of
from transforms_lib.sources.survey import box_traits, refuse_normalised

_SHORTEST_MISSPELT = 6  # shorter words differ by a letter all the time: `horse` and `house`
_SHOWN = 20
Renames = Mapping[str, str]


def unmatched(flag: str, names: Iterable[str], present: Collection[str]) -> list[str]:
    lacking = [name for name in names if name not in present]
    if not lacking:
        return []
    loose = {loose_name(name): name for name in sorted(present)}
    close = ((name, difflib.get_close_matches(loose_name(name), loose, 1, 0.8)) for name in lacking[:_SHOWN])
    hints = [f"{name!r} (is it {loose[found[0]]!r}?)" if found else repr(name) for name, found in close]
    return [f"{flag} has names that match no class of the source: {some_of(hints + lacking[_SHOWN:], _SHOWN)}."]


def near_matches(holders: Mapping[str, set[str]]) -> list[str]:
    """`holders` has the sources of each class. A source that has both of two names means two things by them."""
    by_spelling = grouped((spelling, name) for name in sorted(holders) for spelling in _spellings(name))
    pairs = {pair for names in by_spelling.values() for pair in itertools.combinations(names, 2)}
    apart = sorted((one, other) for one, other in pairs if holders[one].isdisjoint(holders[other]))
    if not apart:
        return []
    shown = some_of((f"{one!r} and {other!r}" for one, other in apart), _SHOWN)
    return [f"These classes have nearly the same names, and were kept apart: {shown}. Join any with --rename OLD=NEW."]


def _spellings(name: str) -> set[str]:
    """Two names share one of these if they differ by case, separators, a plural or one letter."""
    word = loose_name(name)
    shortened = (word[:at] + word[at + 1 :] for at, letter in enumerate(word) if letter.isalpha())
    return {word, word.removesuffix("s"), *(shortened if len(word) >= _SHORTEST_MISSPELT else ())}


def renamed(sample: Sample, renames: Renames) -> Sample:
    """Without the source's own numbers, since the joined table has them all by name."""
    objects = [replace(item, name=renames.get(item.name or "", item.name), label=None) for item in sample.objects]
    classes = (renames.get(name, name) for name in sample.classes)
    return replace(sample.with_classes(classes), objects=objects, keypoint_names={})


@dataclasses.dataclass
class Usage:
    """What the samples of one source say of its classes. It adds up in any order."""

    used: set[Use] = dataclasses.field(default_factory=set)
    keypoint_names: set[tuple[str, tuple[str, ...]]] = dataclasses.field(default_factory=set)  # with the class
    keypoint_counts: set[tuple[str, int]] = dataclasses.field(default_factory=set)
    traits: set[str] = dataclasses.field(default_factory=set)
    splits: set[str] = dataclasses.field(default_factory=set)
    boxed_splits: set[str] = dataclasses.field(default_factory=set)

    def add(self, sample: Sample) -> None:
        self.used |= uses_in(sample)
        self.keypoint_names.update(sample.keypoint_names.items())
        posed = (item for item in sample.objects if item.keypoints and any(item.keypoints))
        self.keypoint_counts.update((item.name or "", len(item.keypoints or ()) // 3) for item in posed)
        self.splits.add(sample.split)
        if sample.classes:
            self.used.update((name, None) for name in sample.classes)
            self.traits.add("image_labels")
        if sample.class_mask:
            self.traits.add("class_masks")
        if any(item.box for item in sample.objects):
            self.boxed_splits.add(sample.split)
            self.traits.update(box_traits(sample, self.traits))

    def merge(self, other: "Usage") -> None:
        for name, ours in vars(self).items():
            ours |= getattr(other, name)


@dataclasses.dataclass
class Usages:
    names: Sequence[str]  # of the sources, in order
    by_source: dict[str, Usage] = dataclasses.field(default_factory=lambda: collections.defaultdict(Usage))

    def add(self, sample: Sample) -> None:
        self.by_source[source_of(sample.id, self.names)].add(sample)

    def merge(self, other: "Usages") -> None:
        for name, usage in other.by_source.items():
            self.by_source[name].merge(usage)


class _Source(NamedTuple):
    name: str  # empty where there is only one
    catalog: Catalog
    usage: Usage
    classes: list[ClassInfo]  # as it would have them alone
    is_numbered: bool

    @classmethod
    def of(cls, name: str, catalog: Catalog, usage: Usage) -> "_Source":
        refuse_normalised(name or "the source", usage.traits)  # which the other sources' boxes would hide
        stated = {
            *(use for use in usage.used if use[0] not in catalog.renumbered),
            *((item.name, item.label) for item in catalog.categories),
        }
        labels = [label for _, label in stated if label is not None]
        if len(set(labels)) < len(labels):  # its files disagree
            unnumbered = [replace(item, label=None) for item in catalog.categories]
            by_name = dataclasses.replace(usage, used={(name, None) for name, _ in usage.used})
            return cls.of(name, replace(catalog, categories=unnumbered), by_name)
        classes = build_classes(catalog, usage.used, image_labels="image_labels" in usage.traits).classes
        return cls(name, catalog, usage, classes, bool(labels) or tuple(item.name for item in classes) == VOC_NAMES)

    @property
    def has_class_masks(self) -> bool:
        return "class_masks" in self.usage.traits

    @property
    def mask_classes(self) -> dict[int, str]:
        is_known = self.has_class_masks and self.name in self.catalog.mask_classes
        return mask_meanings(self.catalog, self.usage.used, self.name) if is_known else {}

    def qualified(self, class_name: str) -> str:
        return f"{self.name}/{class_name}" if self.name else class_name


def join_classes(catalogs: Iterable[Catalog], said: Usages, settings: Settings) -> Catalog:
    """The first source that numbers its classes keeps its numbers; or the first with class masks, to spare them."""
    renames = dict(settings.rename)
    names, usages = said.names, said.by_source
    by_source = grouped((next(iter(catalog.formats), ""), catalog) for catalog in catalogs)
    sources = [_Source.of(name, merge_catalogs(by_source[name]), usages.get(name, Usage())) for name in names or [""]]
    if len(present := [source for source in sources if source.name in usages]) > 1:
        _refuse_mixed_tasks(present)
        _refuse_numbers_for_names(present, settings)
        _refuse_false_backgrounds(present, settings)
        _refuse_some_masks(present, settings)
    members = collections.defaultdict(list)  # by the name in the end
    for source in sources:
        for item in source.classes:
            if item.index is not None:
                members[renames.get(item.name, item.name)].append((source, item.name))
    numbered = (source for source in sources if source.is_numbered)
    first = min(numbered, key=lambda source: not source.has_class_masks, default=None)
    labels = _labels(first, members, renames) if first else dict.fromkeys(sorted(members))
    parent = next((name for name in labels if name not in members and name.strip("_").lower() != "background"), "")
    keypoints = _keypoint_names(sources, renames)
    whole = merge_catalogs(catalog for own in by_source.values() for catalog in own)
    holders = {name: {source.name for source, _ in own} for name, own in members.items()}
    own_names = {item.name for source in sources for item in source.classes}
    shown = {each.name: each.display_name for each in whole.categories}
    regions = [each for each in whole.categories if each.is_region and each.name not in members]
    return replace(
        whole,
        format="+".join(sorted(set(whole.formats.values()))) or whole.format,
        categories=[
            *(
                Category(name, label, parent, keypoints.get(name, ()), display_name=shown.get(name, ""))
                for name, label in labels.items()
            ),
            *regions,
        ],
        named_as_voc=False,
        renumbered=[],
        numbered_from_zero=all(source.catalog.numbered_from_zero for source in ([first] if first else sources)),
        joined={name: [source.qualified(old) for source, old in own] for name, own in members.items() if len(own) > 1},
        mask_classes={
            source.name: {index: renames.get(name, name) for index, name in source.mask_classes.items()}
            for source in sources
            if source.mask_classes
        },
        notices=[
            *whole.notices,
            *unmatched("--rename", renames, own_names),
            *near_matches(holders),
            *(
                f"{source.name or 'The source'} does not say which class each index of its masks is, so they stay."
                for source in sources
                if source.has_class_masks and not source.mask_classes
            ),
        ],
    )


def _labels(first: _Source, names: Iterable[str], renames: Renames) -> dict[str, int | None]:
    """Of classes that join, the one that had the name already gives the number."""
    labels: dict[str, int] = {}
    for item in sorted(first.classes, key=lambda item: (item.index is None, item.name in renames)):
        labels.setdefault(renames.get(item.name, item.name), item.label)
    if first.catalog.numbered_from_zero and len(labels) < len(first.classes):  # where a label is a model's channel
        labels = {name: label for label, name in enumerate(sorted(labels, key=labels.__getitem__))}
    new = enumerate(sorted(set(names).difference(labels)), max(labels.values()) + 1)
    return {**labels, **{name: label for label, name in new}}


def _refuse_mixed_tasks(sources: list[_Source]) -> None:
    kinds = {"image_labels" in source.usage.traits: source.name for source in sources}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} has a class for each whole image and {kinds[False]} does not, so no loader could read "
            "them as one dataset. Convert them apart."
        )


def _refuse_numbers_for_names(sources: list[_Source], settings: Settings) -> None:
    classed = [source for source in sources if source.classes]
    for source in classed if len(classed) > 1 and not settings.classes else ():
        if source.catalog.is_nameless and not dict(settings.rename).keys() >= {item.name for item in source.classes}:
            raise InputError(
                f"{source.name} has only numbers for its classes, which may mean others than in the other sources. "
                "Put a classes.txt with their names in it, or give --classes FILE if one list serves all."
            )


def _refuse_false_backgrounds(sources: list[_Source], settings: Settings) -> None:
    """Images that no one has put boxes on would teach a detector that there is nothing in them."""
    boxed = {split for source in sources for split in source.usage.boxed_splits}
    for source in sources if boxed and not settings.keep_unannotated else ():
        splits = {meaning_of(split) for each in source.catalog.decisions.values() for split in each.unlabelled_splits}
        if not source.usage.boxed_splits and (source.has_class_masks or not source.classes):
            splits = source.usage.splits
        if mixed := sorted(splits - ({"test"} - boxed)):
            raise InputError(
                f"No one has labelled objects in split {mixed[0]!r} of {source.name}, so beside the other sources its "
                "images would be backgrounds. If they are, give --keep-unannotated. Otherwise convert them apart."
            )


def _refuse_some_masks(sources: list[_Source], settings: Settings) -> None:
    stored = [source.name for source in sources if any(each.masks for each in source.catalog.decisions.values())]
    left = [source.name for source in sources if source.catalog.has_masks and source.catalog.format != "voc"]
    if stored and left and settings.masks is None:
        raise InputError(
            f"The masks of {stored[0]} are stored and those of {left[0]} are not, so its objects would get empty "
            "ones. Give --masks or --no-masks."
        )


def _keypoint_names(sources: list[_Source], renames: Renames) -> dict[str, tuple[str, ...]]:
    """Raises InputError where classes that join have other keypoints, by their names or else by their number."""
    named: dict[str, tuple[str, tuple[str, ...]]] = {}
    counted: dict[str, tuple[str, int]] = {}
    for source in sources:
        declared = {(item.name, item.keypoints) for item in source.catalog.categories if item.keypoints}
        counts = dict(sorted(source.usage.keypoint_counts))
        for old, keypoints in sorted(declared | source.usage.keypoint_names):
            counts[old] = len(keypoints)
            other, theirs = named.setdefault(renames.get(old, old), (source.qualified(old), keypoints))
            if theirs != keypoints:
                raise _other_keypoints(other, ", ".join(theirs), source.qualified(old), ", ".join(keypoints))
        for old, count in counts.items():
            other, their_count = counted.setdefault(renames.get(old, old), (source.qualified(old), count))
            if their_count != count:
                raise _other_keypoints(other, f"{their_count} in number", source.qualified(old), str(count))
    return {name: keypoints for name, (_, keypoints) in named.items()}


def _other_keypoints(one: str, ones: str, other: str, others: str) -> InputError:
    return InputError(
        f"The keypoints of {one} are {ones}, and those of {other} are {others}, so they can't be one class. "
        "Put them in one order, or give the classes different names."
    )
