"""What a dataset was made from, kept so that a later run can tell whether anything differs, and what."""

import hashlib
import operator

import msgspec
from msgspec import UNSET, UnsetType

from transforms_lib.dataset.manifest import StepInfo
from transforms_lib.json_values import Json
from transforms_lib.records import Object, Sample, builtin
from transforms_lib.settings.options import flag

# Stored receipts rest on these rows, so they never change. An attribute that came later is added by name, and only
# where it is set, which leaves the fingerprints of all that does not use it as they were.
_SAMPLE_ROW = (
    *("split", "id", "file_name", "image", "width", "height", "objects", "captions", "class_name", "class_mask"),
    *("notes", "listed", "objects_read", "previous_shard", "words", "tokens", "label"),
)
_OBJECT_ROW = Object.__struct_fields__[:10]  # `name` to `keypoints`, whose order is released as that of its arguments
_OBJECTS_AT, _NOTES_AT = map(_SAMPLE_ROW.index, ("objects", "notes"))
_sample_row, _object_row = operator.attrgetter(*_SAMPLE_ROW), operator.itemgetter(slice(len(_OBJECT_ROW)))
_IN_NO_SHARD = ("keypoint_names", "mask_values", "former_id", "group", "copy_of", "step_result", "url", "checksum")
_LATER_IN_SAMPLE = sorted(set(Sample.__struct_fields__).difference(_SAMPLE_ROW, _IN_NO_SHARD))
_LATER_IN_OBJECT = {
    name: operator.attrgetter(name) for name in sorted({*Object.__struct_fields__} - {*_OBJECT_ROW, "score"})
}
_pack = msgspec.msgpack.encode
_pack_sorted = msgspec.msgpack.Encoder(order="deterministic", enc_hook=builtin).encode  # an array counts as its list


def encode_sample(sample: Sample) -> tuple[bytes, bytes]:
    """The annotations, and the files' sizes and stamps. Neither says where the source lies."""
    row = list(_sample_row(msgspec.structs.replace(sample, image=None, class_mask=None, previous_shard=None)))
    row[_OBJECTS_AT] = list(map(_object_row, map(msgspec.structs.astuple, sample.objects)))
    row[_NOTES_AT] = [(note.action, note.reason, note.detail) for note in sample.notes]
    row += [(name, value) for name in _LATER_IN_SAMPLE if (value := getattr(sample, name))]
    for name, get in _LATER_IN_OBJECT.items():
        if any(map(get, sample.objects)):
            row.append((f"objects.{name}", list(map(get, sample.objects))))
    files = [
        (file.size, file.stamp) if file.offset is None or file.sha256 else (file.size, file.stamp, file.offset)
        for file in (sample.image, sample.class_mask)
        if file
    ]
    return (_pack_sorted if len(row) > len(_SAMPLE_ROW) else _pack)(row), _pack((sample.id, files))


def digest(value: object) -> str:
    """Of any value that JSON can hold, whose dicts must be built in a fixed order."""
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:32]


class SplitIdentity(msgspec.Struct):
    read: int
    objects: int
    annotations: str
    images: str


class Identity(msgspec.Struct):
    settings: Json  # as JSON has them
    splits: dict[str, SplitIdentity]
    classes: str
    vocabulary: str
    step: StepInfo | UnsetType = UNSET

    def differences(self, now: "Identity") -> list[str]:
        found = [
            f"{flag(name)} was {_shown(self.settings.get(name))} and is {_shown(now.settings.get(name))}"
            for name in self.settings | now.settings
            if self.settings.get(name) != now.settings.get(name)
        ]
        if found:  # settings change what is read too, which would be reported as other annotations
            return found
        for name in sorted(self.splits.keys() | now.splits.keys()):
            if change := _split_change(self.splits.get(name), now.splits.get(name)):
                found.append(f"split {name!r} {change}")
        if self.step != now.step:
            found.append("the step, what it binds or its step_version differs")
        if self.classes != now.classes:
            found.append("the classes differ")
        if self.vocabulary != now.vocabulary:
            found.append("the vocabulary differs")
        return found


def _shown(value: object) -> str:
    return "not given" if value is None or value == [] else msgspec.json.encode(value).decode()


def _split_change(then: SplitIdentity | None, now: SplitIdentity | None) -> str | None:
    if then is None or now is None:
        return "is new" if now else "is gone"
    if (then.read, then.objects) != (now.read, now.objects):
        return f"had {then.read:,} images and {then.objects:,} objects, and has {now.read:,} and {now.objects:,}"
    if then.annotations != now.annotations:
        return "has other annotations"
    return "has image files of another size or change time" if then.images != now.images else None
