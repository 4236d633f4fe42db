"""Several datasets read as one, with one numbering of classes and one of words."""

import collections
import functools
import hashlib
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.dataset.manifest import ClassInfo, Contents, Manifest, ShardIds, Split, load_manifest
from transforms_lib.dataset.reader import Dataset, open_dataset
from transforms_lib.dataset.record import Record
from transforms_lib.dataset.schema import JSON
from transforms_lib.errors import InputError
from transforms_lib.images.geometry import Fit
from transforms_lib.images.resizing import VOID, WIDE_VOID, void_of
from transforms_lib.json_values import Json
from transforms_lib.sources.splits import meaning_of
from transforms_lib.storage.cache import Cache
from transforms_lib.text.subwords import Subwords
from transforms_lib.text.vocabulary import SPECIAL_TOKENS, Vocabulary

if TYPE_CHECKING:
    import pyarrow as pa

Weights = Mapping[Any, float]  # by the path of each dataset
Paths = storage.PathLike | Weights


class Mixture(Dataset):
    """The records of each part in turn. `manifest` has the joined classes, in which the first part keeps its own."""

    def __init__(self, parts: Sequence[Dataset], weights: Sequence[float]) -> None:
        self.parts, self.weights = parts, weights
        self.path, self.split = " + ".join(part.path for part in parts), parts[0].split
        self.starts = [0, *itertools.accumulate(map(len, parts))]
        classes, self._labels = _joined_classes([part.manifest.classes for part in parts])
        first, manifests = parts[0].manifest, [part.manifest for part in parts]
        self.manifest = replace(
            first,
            settings=_shared_settings(manifests),
            contents=_joined_contents([each.contents for each in manifests], classes),
            classes=classes,
            keypoint_names=self._keypoint_names(),
            special_token_ids=next((each.special_token_ids for each in manifests if each.special_token_ids), UNSET),
            splits={self.split: Split()},
        )
        for part in parts:
            self.manifest.splits[self.split].add(part.manifest.splits[part.split])

    def _keypoint_names(self) -> dict[int, list[str]]:
        joined: dict[int, list[str]] = {}
        for part, labels in zip(self.parts, self._labels, strict=True):
            for label, names in part.manifest.keypoint_names.items():
                if joined.setdefault(labels[label], names) != names:
                    name = next(item.name for item in part.manifest.classes if item.label == label)
                    raise InputError(
                        f"Class {name!r} has other keypoints in {part.path} than earlier in the mixture. "
                        "Give it another name with --rename, or the same keypoints."
                    )
        return joined

    def require_shards(self) -> None:
        for part in self.parts:
            part.require_shards()

    @cached_property
    def ids(self) -> ShardIds:
        joined = ShardIds()
        for part in self.parts:
            for shard in part.shards:
                joined.extend(replace(part.snapshot.ids(shard.ids), size=UNSET))
        return joined

    @property
    def digest(self) -> str:
        return hashlib.sha256(" ".join(part.digest for part in self.parts).encode()).hexdigest()[:16]

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        """The first subword tokenizer among the parts, or else the words of all, in the order of the parts."""
        own = [part.vocabulary for part in self.parts if part.vocabulary]
        if subwords := next((each for each in own if isinstance(each, Subwords)), None):
            return subwords
        words = itertools.chain(SPECIAL_TOKENS, *(each.tokens for each in own))
        return Vocabulary(dict.fromkeys(words)) if own else None

    def to_arrow(self) -> "pa.Table":
        raise InputError("A mixture has no one table. Call to_arrow on each of its `parts`.")

    def read(self, positions: Iterable[int]) -> Iterator[Record]:
        for number, places in itertools.groupby(map(self.locate, positions), operator.itemgetter(0)):
            for record in self.parts[number].read(position for _, position in places):
                yield _MixedRecord(record, self, self.parts[number], self._labels[number])


class _MixedRecord(Record):
    """A part's record in the mixture's numbering, with the keypoints and fields that it lacks left empty."""

    def __init__(self, stored: Record, mixture: Mixture, part: Dataset, labels: dict[int, int]) -> None:
        about, contents = stored.annotation, mixture.manifest.contents
        for item in about.objects:
            item.label, item.fields = labels[item.label], dict.fromkeys(contents.object_fields or ()) | item.fields
            if contents.keypoints:
                own = item.keypoints or []
                item.keypoints = own + [0.0] * (3 * contents.keypoints - len(own))
        if isinstance(about.label, int):
            about.label = labels.get(about.label, about.label)
        about.labels = about.labels and [labels[label] for label in about.labels]
        super().__init__(stored.encoded, part.manifest.contents, stored.split)
        self._contents = contents
        self.fields = dict.fromkeys(contents.fields or ()) | stored.fields
        del self.tokens  # for the property below
        self._stored, self._mixture, self._part, self._labels = stored, mixture, part, labels

    @cached_property
    def tokens(self) -> list[list[int]]:  # type: ignore[override]
        vocabulary = self._mixture.vocabulary
        return list(map(vocabulary.encode, self.captions)) if vocabulary else []

    @cached_property
    def pixels(self) -> np.ndarray:
        """Always in 8 bits, since the parts' floats may differ in their normalisation."""
        return self._part.manifest.normalization.undo(self._stored.pixels)

    @cached_property
    def class_mask(self) -> np.ndarray | None:
        if (mask := self._stored.class_mask) is None:
            return None
        void, dtype = (WIDE_VOID, np.uint16) if self._contents.wide_masks else (VOID, np.uint8)
        table = np.append(np.arange(void_of(mask)), void)
        held = [label for label in self._labels if 0 <= label < void_of(mask)]
        table[held] = [self._labels[label] for label in held]
        return table.astype(dtype)[mask]


def open_paths(
    paths: Paths, split: str | None, format: str | None, cache: storage.PathLike | None, cache_size: float | str | None
) -> Dataset:
    """One dataset, or a Mixture of `{path: weight}`."""
    opened = functools.partial(open_dataset, format=format, cache=cache, cache_size=cache_size)
    if not isinstance(paths, Mapping):
        return opened(paths, split)
    for path, weight in paths.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise InputError(f"The weight of {path} is {weight!r}. Give a number, 0 or more.")
    if not any(paths.values()):
        raise InputError("The mixture has no dataset with a weight above 0. Give one, as in {path: 1}.")
    parts = [opened(path, _own_name(split, path)) for path in paths]
    if cache and (cached := [part.snapshot for part in parts if part.snapshot.cache]):
        # Caches of their own would each remove the others' files.
        shared = Cache(cache, cache_size, [file.sha256 for part in parts for file in part.manifest.all_files])
        for snapshot in cached:
            snapshot.cache = shared
    return Mixture(parts, list(map(float, paths.values())))


def parts_of(dataset: Dataset) -> Sequence[Dataset]:
    return dataset.parts if isinstance(dataset, Mixture) else [dataset]


def _own_name(split: str | None, path: storage.PathLike) -> str | None:
    """`train` also stands for a dataset's `train2017`, if no other of its splits means the same."""
    names = load_manifest(storage.absolute(path)).splits
    alike = [name for name in names if split and meaning_of(name) == split]
    return alike[0] if split not in names and len(alike) == 1 else split


def _joined_classes(tables: Sequence[Sequence[ClassInfo]]) -> tuple[list[ClassInfo], list[dict[int, int]]]:
    """And for each table, the joined label of each of its own. Namesakes within a table stay apart."""
    joined: dict[tuple[str, int], ClassInfo] = {}
    renumberings = []
    for table in tables:
        is_first, namesakes, labels = not joined, collections.Counter[str](), {}
        next_labels = itertools.count(max((item.label for item in joined.values()), default=0) + 1)
        next_indexes = itertools.count(sum(item.index is not None for item in joined.values()))
        for item in table:
            namesakes[item.name] += 1
            key = item.name, namesakes[item.name]
            if key not in joined:
                joined[key] = item if is_first else replace(item, label=next(next_labels), index=None)
            if joined[key].index is None and item.index is not None:
                joined[key] = replace(joined[key], index=next(next_indexes))
            labels[item.label] = joined[key].label
        renumberings.append(labels)
    return list(joined.values()), renumberings


def _shared_settings(manifests: Sequence[Manifest]) -> Json:
    """With no float encoding, and with no resize unless all have the same."""
    first = manifests[0].settings
    fits = {Fit.of(each.made_with) for each in manifests}
    unshared = {"encoding", *(Fit._fields if len(fits) > 1 else ())}
    return {
        name: value
        for name, value in first.items()
        if name not in unshared and all(each.settings.get(name) == value for each in manifests)
    }


def _joined_contents(parts: Sequence[Contents], classes: Sequence[ClassInfo]) -> Contents:
    """Nothing can stand for a lacking instance mask or oriented box, so those are kept only if all have them."""
    class_masks = any(part.class_masks for part in parts)
    is_wide = any(part.wide_masks for part in parts) or any(item.label >= VOID for item in classes)
    return Contents(
        captions=any(part.captions for part in parts),
        masks=all(part.masks for part in parts),
        class_masks=class_masks,
        keypoints=max(part.keypoints for part in parts),
        image_labels=any(part.image_labels for part in parts),
        fields=_joined_types([part.fields or {} for part in parts]),
        object_fields=_joined_types([part.object_fields or {} for part in parts]),
        multi_label=any(part.multi_label for part in parts),
        corners=all(part.corners for part in parts),
        wide_masks=class_masks and is_wide,
    )


def _joined_types(parts: Sequence[dict[str, str]]) -> dict[str, str]:
    kinds = {name: {part[name] for part in parts if name in part} for name in itertools.chain(*parts)}
    return {
        name: min(own) if len(own) == 1 else "float" if own == {"int", "float"} else JSON for name, own in kinds.items()
    }
