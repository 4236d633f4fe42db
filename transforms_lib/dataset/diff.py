"""What differs between two stored datasets. A record is known by its split and its id, and no pixels are decoded."""

import collections
import dataclasses
import hashlib
import math
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from transforms_lib import storage
from transforms_lib.dataset.manifest import Manifest, load_manifest
from transforms_lib.dataset.reader import open_dataset
from transforms_lib.json_values import Json
from transforms_lib.records import EncodedRecord, builtin
from transforms_lib.settings.conversion import Settings

KINDS = ("added", "removed", "changed")
_GROUPS = 256
_FLOAT32 = {"rel_tol": 1e-6, "abs_tol": 1e-3}  # what a TFRecord does to a coordinate

Aspects = Json


class Side(NamedTuple):
    path: str
    manifest: Manifest
    format: str  # that is read

    def shards(self) -> dict[tuple[str, int], str]:
        """The checksum of each, by its split and number."""
        return {
            (name, number): shard.sha256
            for name, split in self.manifest.splits.items()
            for number, shard in enumerate(shard for shard in split.shards if shard.format == self.format)
        }


class Piece(NamedTuple):
    is_new: bool
    path: str
    format: str
    split: str
    shard: int


@dataclasses.dataclass
class Changes:
    """It adds up in any order."""

    counts: collections.Counter[tuple[str, str]] = dataclasses.field(default_factory=collections.Counter)  # by split
    aspects: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # of those changed
    moved: int = 0
    ids: list[tuple[str, str, str]] = dataclasses.field(default_factory=list)  # kind, split and id

    def merge(self, other: "Changes") -> None:
        self.counts += other.counts
        self.aspects += other.aspects
        self.moved += other.moved
        self.ids += other.ids


class Comparison(NamedTuple):
    old: Side
    new: Side

    @classmethod
    def of(cls, old: storage.PathLike, new: storage.PathLike) -> "Comparison":
        """In a format that both have, if there is one."""
        paths = storage.absolute(old), storage.absolute(new)
        manifests = list(map(load_manifest, paths))
        stored = [manifest.formats for manifest in manifests]
        common = [name for name in stored[0] if name in stored[1]]
        return cls(*map(Side, paths, manifests, ((common or own)[0] for own in stored)))

    @property
    def is_exact(self) -> bool:
        return self.old.format == self.new.format

    def pieces(self) -> list[Piece]:
        """The shards to read, which are not those that both have."""
        shards = [side.shards() for side in self]
        same = set.intersection(*({(split, checksum) for (split, _), checksum in own.items()} for own in shards))
        return [
            Piece(side is self.new, side.path, side.format, split, number)
            for side, own in zip(self, shards, strict=True)
            for (split, number), checksum in own.items()
            if (split, checksum) not in same
        ]

    def summary(self, changes: Changes, with_ids: bool) -> Json:
        """What `shardwright diff --json` prints."""
        old, new = self.old.manifest, self.new.manifest
        splits = {
            name: {kind: changes.counts[name, kind] for kind in KINDS} for name in sorted(old.splits | new.splits)
        }
        for name, counts in splits.items():
            written = new.splits[name].written if name in new.splits else 0
            counts["unchanged"] = written - counts["added"] - counts["changed"]
        ids: dict[str, dict[str, list[str]]] = {kind: {} for kind in KINDS}
        for kind, split, image_id in sorted(changes.ids):
            ids[kind].setdefault(split, []).append(image_id)
        return {
            **{kind: sum(counts[kind] for counts in splits.values()) for kind in (*KINDS, "unchanged")},
            "moved": changes.moved,
            "changed_in": dict(sorted(changes.aspects.items())),
            "splits": splits,
            "classes": _class_changes(old, new),
            "settings": _setting_changes(old, new),
            **({"ids": ids} if with_ids else {}),
        }


def read_piece(piece: Piece) -> list[tuple[int, bytes]]:
    """Its records' aspects, packed by groups of ids."""
    dataset, groups = open_dataset(piece.path, piece.split, format=piece.format), collections.defaultdict(list)
    for record in dataset.read(dataset.positions_in(piece.shard)):
        entry = piece.is_new, piece.split, record.id, _aspects(record.encoded, record.fields)
        groups[zlib.crc32(record.id.encode()) % _GROUPS].append(entry)
    return [(group, msgspec.msgpack.encode(entries)) for group, entries in groups.items()]


def _aspects(record: EncodedRecord, fields: dict[str, object]) -> Aspects:
    """Without the numbers of classes and words, or what a record has only because another record needs it."""
    about = msgspec.to_builtins(record.annotation) | {"fields": builtin(fields)}
    for owner in (about, *about["objects"]):
        owner.pop("label", None)
        owner["fields"] = {name: value for name, value in owner.get("fields", {}).items() if value is not None}
        points = owner.pop("keypoints", ())
        owner["keypoints"] = [(at, *points[at : at + 3]) for at in range(0, len(points), 3) if points[at + 2]]
    return {
        "image": [hashlib.sha256(record.image).digest(), about["width"], about["height"]],
        "class_mask": record.class_mask and hashlib.sha256(record.class_mask).digest(),
        "class": [about["name"]] if "name" in about else about.get("names", []),
        **{name: about[name] for name in ("file_name", "objects", "captions", "fields")},
    }


def compare(parcels: Iterable[bytes], is_exact: bool, with_ids: bool) -> Changes:
    """For all that both datasets have of one group of ids."""
    sides: tuple[dict[tuple[str, str], Aspects], ...] = {}, {}
    for parcel in parcels:
        for is_new, split, image_id, aspects in msgspec.msgpack.decode(parcel):
            sides[is_new][split, image_id] = aspects
    (old, new), changes = sides, Changes()
    found = {"added": new.keys() - old.keys(), "removed": old.keys() - new.keys(), "changed": set()}
    for key in old.keys() & new.keys():
        if differing := [name for name, then in old[key].items() if not _is_same(then, new[key][name], is_exact)]:
            found["changed"].add(key)
            changes.aspects.update(differing)
    changes.moved = len(set.intersection(*({key[1] for key in found[kind]} for kind in ("added", "removed"))))
    changes.counts.update((split, kind) for kind, keys in found.items() for split, _ in keys)
    changes.ids = [(kind, *key) for kind, keys in found.items() for key in keys] if with_ids else []
    return changes


def _is_same(one: Any, other: Any, is_exact: bool) -> bool:
    if is_exact or one == other or type(one) is not type(other):
        return bool(one == other)
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(_is_same(one[key], other[key], False) for key in one)
    if isinstance(one, list):
        return len(one) == len(other) and all(_is_same(*pair, False) for pair in zip(one, other, strict=True))
    return isinstance(one, float) and math.isclose(one, other, **_FLOAT32)


def _class_changes(old: Manifest, new: Manifest) -> dict[str, list[str]]:
    then, now = ({item.name for item in manifest.classes} for manifest in (old, new))
    renumbered = {item.name for item in set(old.classes).difference(new.classes)} & now
    return {"added": sorted(now - then), "removed": sorted(then - now), "renumbered": sorted(renumbered)}


def _setting_changes(old: Manifest, new: Manifest) -> dict[str, Json]:
    """A manifest leaves out some that are at their defaults."""
    changes = {}
    for name in sorted(old.settings | new.settings):
        default = msgspec.json.decode(msgspec.json.encode(getattr(Settings, name, None)))
        then, now = (manifest.settings.get(name, default) for manifest in (old, new))
        if then != now:
            changes[name] = {"old": then, "new": now}
    return changes
