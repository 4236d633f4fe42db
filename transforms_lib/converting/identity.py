"""What a dataset was made from, kept so that a later run can tell whether anything differs, and what."""

import hashlib
from typing import Any

import msgspec

from transforms_lib.options import flag


def digest(value: Any) -> str:
    """Of any value that JSON can hold, whose dicts must be built in a fixed order."""
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:32]


class SplitIdentity(msgspec.Struct):
    read: int
    objects: int
    annotations: str
    images: str


class Identity(msgspec.Struct):
    settings: dict[str, Any]  # as JSON has them
    splits: dict[str, SplitIdentity]
    classes: str
    vocabulary: str

    def differences(self, now: "Identity") -> list[str]:
        found = [
            f"{flag(name)} was {_shown(self.settings[name])} and is {_shown(value)}"
            for name, value in now.settings.items()
            if self.settings.get(name, value) != value  # an older release did not have every setting
        ]
        if found:  # settings change what is read too, which would be reported as other annotations
            return found
        for name in sorted(self.splits.keys() | now.splits.keys()):
            if change := _split_change(self.splits.get(name), now.splits.get(name)):
                found.append(f"split {name!r} {change}")
        if self.classes != now.classes:
            found.append("the classes differ")
        if self.vocabulary != now.vocabulary:
            found.append("the vocabulary differs")
        return found


def _shown(value: Any) -> str:
    return "not given" if value is None or value == [] else msgspec.json.encode(value).decode()


def _split_change(then: SplitIdentity | None, now: SplitIdentity | None) -> str | None:
    if then is None or now is None:
        return "is new" if now else "is gone"
    if (then.read, then.objects) != (now.read, now.objects):
        return f"had {then.read:,} images and {then.objects:,} objects, and has {now.read:,} and {now.objects:,}"
    if then.annotations != now.annotations:
        return "has other annotations"
    return "has image files of another size or change time" if then.images != now.images else None
