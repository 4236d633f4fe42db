"""Which of a record's values is its image, its class, and so on: by its usual names, or as `--columns` says."""

import datetime
import decimal
from collections.abc import Sequence
from typing import Any, NamedTuple

from transforms_lib.errors import InputError
from transforms_lib.sources.catalog import some_of
from transforms_lib.storage import File

Entry = dict[str, Any]  # a record's members, features or columns

_USUAL = {  # the surest first
    "image": ("image", "encoded", "jpg", "jpeg", "png", "webp", "img", "image_raw", "image_bytes"),
    "id": ("__key__", "source_id", "image_id", "id", "key"),
    "file_name": ("file_name", "filename", "image_name"),
    "class": ("cls", "label", "class/label", "class", "labels", "category", "class_id", "category_id", "target"),
    "caption": ("captions", "caption", "txt", "text", "sentences", "sentences_raw", "sentence"),
    "mask": (
        *("seg.png", "mask.png", "segmentation/class/encoded", "class_mask", "segmentation_mask", "mask"),
        *("segmentation", "annotation", "label"),
    ),
    "split": (),  # only by --columns
    "objects": ("objects", "annotations", "faces", "instances", "detections"),
    "bbox": ("bbox", "bboxes", "boxes", "box"),
}
_OTHER_WORDS = {"label": "class", "box": "bbox"}
_DEEPEST = 32


class Unread(NamedTuple):
    """Stands for a value of a kind that is never read, such as a pickle or a video."""

    size: int


class Roles:
    def __init__(self, columns: Sequence[tuple[str, str]], shard_name: str) -> None:
        self._given = {_OTHER_WORDS.get(role, role): name for role, name in columns}
        self._absent, self._seen, self._shard_name = set(self._given.values()), set[str](), shard_name
        if strange := sorted(self._given.keys() - _USUAL.keys()):
            raise InputError(f"--columns {strange[0]}= is no role in a shard. Give one of: {', '.join(_USUAL)}.")

    def given(self, role: str) -> str | None:
        return self._given.get(role)

    def find(self, entry: Entry, role: str, kind: Any, usual: Sequence[str] = ()) -> str:
        """The name of the value that has this role and is of this kind, in any case of letters. Else empty."""
        if self._given:
            self._seen.update(entry)
        if given := self._given.get(role):
            if given in entry and (entry[given] is None or isinstance(entry[given], kind)):
                self._absent.discard(given)
                return given
            return ""
        names = entry if all(map(str.islower, entry)) else {name.lower(): name for name in entry}
        for name in usual or _USUAL[role]:
            if name in names:
                own = name if names is entry else names[name]
                if isinstance(entry[own], kind) and own not in self._given.values():
                    return own
        return ""

    def take(self, entry: Entry, role: str, kind: Any) -> tuple[str, Any]:
        name = self.find(entry, role, kind)
        return name, entry.pop(name) if name else None

    def spread(self, entry: Entry) -> None:
        """Name what is within a struct as `outer.inner`, unless the struct is an image or has a role."""
        kept = (*_USUAL["caption"], *self._given.values())
        for name in [name for name, value in entry.items() if isinstance(value, dict)]:
            if name not in kept and not entry[name].keys() & {"bytes", "counts"}:
                entry.update({f"{name}.{inner}": value for inner, value in entry.pop(name).items()})

    def refuse_absent(self) -> None:
        if self._absent and self._seen:
            raise InputError(
                f"No record of {self._shard_name} has a {min(self._absent)!r} of the kind that --columns says. "
                f"They have: {some_of(sorted(self._seen), 20)}."
            )


def is_binary(value: Any) -> bool:
    return isinstance(value, bytes | File)


def plain(value: Any, depth: int = 0) -> Any:
    """As a user's own field: without what is binary."""
    if depth > _DEEPEST:
        raise ValueError(f"its values are nested past the limit of {_DEEPEST} levels")
    if isinstance(value, dict):
        return {
            name: plain(item, depth + 1) for name, item in value.items() if not isinstance(item, bytes | File | Unread)
        }
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value if not is_binary(item)]
    if isinstance(value, decimal.Decimal):
        return float(value)
    return value if isinstance(value, str | int | float | datetime.date | datetime.time | None) else str(value)
