"""The one table of classes that serves all the splits of a dataset."""

import collections
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.dataset.manifest import ClassInfo, find_manifest, read_manifest_file
from transforms_lib.errors import InputError, some_of
from transforms_lib.iterables import grouped
from transforms_lib.records import Sample
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.parsers.class_names import VOC_NAMES, read_class_names

# Darknet's coco.names has VOC's words for these classes.
_COCO_WORDS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}

Use = tuple[str, int | None]  # a class as an object states it: its name, and its number if the source has one


class ChosenClasses(NamedTuple):
    """What `--classes` names: a finished table, or only the names in order."""

    names: tuple[str, ...]
    table: tuple[ClassInfo, ...] | None = None


def read_chosen_classes(choice: str) -> ChosenClasses:
    if choice == "voc":
        return ChosenClasses(VOC_NAMES, tuple(_voc_table()))
    manifest = read_manifest_file(choice) if choice.lower().endswith(".json") else None
    if manifest := manifest or (None if storage.stat(choice) else find_manifest(choice)):
        return ChosenClasses(tuple(item.name for item in manifest.classes), tuple(manifest.classes))
    if not (file := Part.at(choice)):
        raise InputError(f"{choice} does not exist. Check the path.")
    numbered, states_numbers = read_class_names(file)
    names = tuple(numbered.values())
    if not names:
        raise InputError(f"{choice} lists no class. Put one name on each line.")
    if states_numbers:
        return ChosenClasses(names, tuple(_with_indexes(list(numbered.items()), ())))
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise InputError(f"{choice} lists {repeated[0]!r} twice, so it has no one number. List each class once.")
    return ChosenClasses(names)


class ClassTable:
    def __init__(self, classes: Sequence[ClassInfo]) -> None:
        self.classes = sorted(classes, key=lambda item: item.label)
        real_last = sorted(self.classes, key=lambda item: (item.index is not None, -item.label))
        self._labels: dict[Use, int] = {(item.name, None): item.label for item in real_last}
        self._labels |= {(item.name, item.label): item.label for item in self.classes}

    def label_of(self, name: str, stated_label: int | None = None) -> int:
        """The source's own number tells apart two classes of one name."""
        label = self._labels.get((name, stated_label))
        return self._labels[name, None] if label is None else label

    def warnings(self) -> list[str]:
        labels = grouped((item.name, str(item.label)) for item in self.classes if item.index is not None)
        shared = [f"{name!r} ({', '.join(numbers)})" for name, numbers in labels.items() if len(numbers) > 1]
        return [f"Classes that share a name are kept apart by id: {some_of(shared)}."] if shared else []


def loose_name(name: str) -> str:
    """Without case or separators, and in COCO's word for it."""
    word = re.sub(r"[\s_/-]", "", name.casefold())
    return _COCO_WORDS.get(word, word)


def uses_in(sample: Sample) -> set[Use]:
    return {(item.name, item.label) for item in sample.objects if item.name is not None}


def build_classes(
    catalog: Catalog,
    used: Collection[Use],
    chosen: ChosenClasses | None = None,
    earlier: Sequence[ClassInfo] = (),
    image_labels: bool = False,
) -> ClassTable:
    """Number the classes. Those of an `earlier` table keep their numbers, unless others were `chosen`."""
    used_names = {name for name, _ in used}
    categories = [each for each in catalog.categories if not each.is_region or each.name in used_names]
    table = _numbered(replace(catalog, categories=categories), used, chosen, earlier, image_labels)
    shown = {each.name: each.display_name for each in categories if each.display_name}
    return ClassTable([replace(item, display_name=shown.get(item.name, item.display_name)) for item in table])


def _numbered(
    catalog: Catalog,
    used: Collection[Use],
    chosen: ChosenClasses | None,
    earlier: Sequence[ClassInfo],
    image_labels: bool,
) -> Sequence[ClassInfo]:
    first = 0 if image_labels or catalog.numbered_from_zero else 1
    if chosen:
        listed = list(enumerate(chosen.names, first))
        return chosen.table or _with_indexes(listed, _unreal(listed, catalog, used, by_name=True))
    used = {(name, None if name in catalog.renumbered else label) for name, label in used}
    stated = {*used, *((category.name, category.label) for category in catalog.categories)}
    numbered = {(label, name) for name, label in stated if label is not None}
    unnumbered = sorted({name for name, _ in stated} - {name for _, name in numbered})
    if (
        numbered
        and catalog.numbered_from_zero
        and not catalog.categories
        and all(str(n) == name for n, name in numbered)
    ):
        labelled = [(label, str(label)) for label in range(max(numbered)[0] + 1)]  # so that each keeps its channel
    elif numbered:
        _refuse_clashes(numbered)
        labelled = [*numbered, *enumerate(unnumbered, max(numbered)[0] + 1)]
    elif catalog.named_as_voc and set(unnumbered) <= set(VOC_NAMES[1:]):
        labelled = list(enumerate(VOC_NAMES))
    else:
        labelled = list(enumerate(unnumbered, first))
    fresh = _with_indexes(labelled, _unreal(labelled, catalog, used, by_name=not numbered))
    return _append(earlier, fresh, keep_labels=bool(numbered)) if earlier else fresh


def mask_meanings(catalog: Catalog, used: Collection[Use], source: str = "") -> dict[int, str]:
    """The class of each index of a source's masks: by its own numbers, unless the masks were seen to have others."""
    own, seen = {item.label: item.name for item in build_classes(catalog, used).classes}, catalog.mask_classes[source]
    return own if seen.items() <= own.items() else seen


def _voc_table() -> list[ClassInfo]:
    return _with_indexes(list(enumerate(VOC_NAMES)), {0})


def _with_indexes(labelled: list[tuple[int, str]], unreal: Collection[int]) -> list[ClassInfo]:
    real = sorted(label for label, _ in labelled if label not in unreal)
    indexes = {label: index for index, label in enumerate(real)}
    return [ClassInfo(label, indexes.get(label), name) for label, name in sorted(labelled)]


def _unreal(labelled: list[tuple[int, str]], catalog: Catalog, used: Collection[Use], by_name: bool) -> set[int]:
    """The labels of a background, or of a parent of all the others, that no object has; and of ignored regions."""
    regions = {category.name for category in catalog.categories if category.is_region}
    of_regions = {label for label, name in labelled if name in regions}
    if catalog.numbered_from_zero:
        return of_regions
    used_names = {name for name, label in used if by_name or label is None}
    parents = collections.Counter(category.parent for category in catalog.categories)
    own = grouped(((category.name, category.label), category.parent) for category in catalog.categories)

    def is_placeholder(name: str, label: int) -> bool:
        others = len(catalog.categories) - len(own[name, label])
        return name.strip("_").lower() == "background" or 0 < others == parents[name] - own[name, label].count(name)

    return of_regions | {
        label
        for label, name in labelled
        if name not in used_names and (name, label) not in used and is_placeholder(name, label)
    }


def _refuse_clashes(numbered: set[tuple[int, str]]) -> None:
    names: dict[int, str] = {}
    for label, name in sorted(numbered):
        if names.setdefault(label, name) != name:
            raise InputError(
                f"Category id {label} is {names[label]!r} in one of the source's files and {name!r} in another, "
                "and one table must serve all splits. Number the classes by name with --classes FILE."
            )


def with_classes(table: Sequence[ClassInfo], names: Iterable[str]) -> list[ClassInfo]:
    """The table, followed by those of these classes that it lacks."""
    known = {item.name for item in table}
    fresh = _with_indexes(list(enumerate((name for name in dict.fromkeys(names) if name not in known), 1)), ())
    return _append(table, fresh, keep_labels=False) if table else fresh


def _append(earlier: Sequence[ClassInfo], fresh: list[ClassInfo], keep_labels: bool) -> list[ClassInfo]:
    classes = list(earlier)
    known = collections.Counter(item.name for item in earlier)
    exact = {(item.name, item.label) for item in earlier}
    labels, real = {item.label for item in earlier}, sum(item.index is not None for item in earlier)
    highest = max(labels)
    for item in sorted(fresh, key=lambda item: (item.name, item.label) not in exact):
        known[item.name] -= 1
        if known[item.name] < 0:
            label = item.label if keep_labels and item.label not in labels else highest + 1
            classes.append(ClassInfo(label, None if item.index is None else real, item.name))
            labels.add(label)
            highest, real = max(highest, label), real + (item.index is not None)
    return classes
