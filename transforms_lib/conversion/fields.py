"""The user's own fields on their way in: their values made plain, and one type settled for each name."""

import datetime
import math
import operator
from collections.abc import Collection, Iterable

import msgspec
import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from transforms_lib.dataset.manifest import Contents
from transforms_lib.dataset.schema import JSON, array_type, item_type, list_of, shape_of
from transforms_lib.errors import InputError
from transforms_lib.json_values import Fields, flattened
from transforms_lib.records import Annotation, Note, Sample, builtin

MAX_FIELDS = 1000  # of images, and of objects; every record stores them all

_LONG = "int beyond 2**53"  # which a float can't hold
_EMPTY, _NULL = "empty list", "null"
_SCALARS = (bool, int, float, str)

Kinds = dict[str, dict[str, str]]  # for each field, the kinds of value that it has had, each with an image
_FIELDS = operator.attrgetter("fields")


def clean_fields(sample: Sample, lists: Collection[str] = ()) -> Sample:
    """With dicts flattened to `outer.inner`, only plain values, and a note for each NaN or infinity.

    An image's arrays stay arrays, but for the fields named in `lists`.
    """
    if not sample.fields and not any(map(_FIELDS, sample.objects)):  # `has_fields`, less a call for each sample
        return sample
    cleaner = _Cleaner(sample)
    fields = cleaner.fields(builtin(sample.fields, keeps_arrays=True), lists)
    objects = [
        replace(item, fields=cleaner.fields(builtin(item.fields))) if item.fields else item for item in sample.objects
    ]
    notes = [] if sample.dropped else cleaner.notes
    return replace(sample, fields=fields, objects=objects, notes=[*sample.notes, *notes])


class _Cleaner:
    def __init__(self, sample: Sample) -> None:
        self._image = f"{sample.split}/{sample.id}"
        self.notes: list[Note] = []

    def fields(self, given: dict[object, object], lists: Collection[str] = ()) -> Fields:
        fields = {}
        for name, value in flattened(given):
            if not name or name in fields:
                problem = "is given twice, as `a.b` also stands for `b` within `a`" if name else "has no name"
                raise self._refusal(name, f"{problem}. Rename it")
            fields[name] = self._value(name, builtin(value) if name in lists else value)
        return fields

    def _value(self, name: str, value: object) -> object:
        if isinstance(value, np.ndarray):
            faults = value[~np.isfinite(value)]
            return self._value(name, float(faults[0])) if len(faults) else value
        if isinstance(value, list):
            return [self._value(name, item) for item in value]
        if isinstance(value, dict):
            return {str(key): self._value(name, item) for key, item in value.items()}
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if value is not None and type(value) not in _SCALARS:
            raise self._refusal(name, f"is of type {type(value).__name__}. Give a bool, int, float, str or list")
        if isinstance(value, int) and not -(1 << 63) <= value < 1 << 63:
            raise self._refusal(name, f"is {value}, which does not fit in 64 bits with a sign. Give it as a str")
        if isinstance(value, float) and not math.isfinite(value):
            self.notes.append(Note("repaired", "field_not_finite", f"field {name!r} had {value}, which is now null"))
            return None
        return value

    def _refusal(self, name: str, problem: str) -> InputError:
        return InputError(f"Field {name!r} of image {self._image} {problem}, or leave it out.")


class FieldKinds(msgspec.Struct):
    """What the fields of some records have held. It adds up in any order."""

    of_images: Kinds = {}
    of_objects: Kinds = {}

    def add(self, split: str, image: Sample | Annotation) -> None:
        """Its fields must be clean."""
        for kinds, owners in ((self.of_images, [image]), (self.of_objects, image.objects)):
            for owner in owners:
                for name, value in owner.fields.items() if owner.fields else ():
                    _note_kind(kinds, name, _kind(value), f"{split}/{image.id}")

    def merge(self, other: "FieldKinds") -> None:
        for ours, theirs in ((self.of_images, other.of_images), (self.of_objects, other.of_objects)):
            for name, examples in theirs.items():
                for kind, example in examples.items():
                    _note_kind(ours, name, kind, example)

    def lacking(self, wanted: Iterable[str]) -> list[str]:
        names = [*self.of_images, *self.of_objects]
        return [one for one in wanted if not any(name == one or name.startswith(f"{one}.") for name in names)]

    def typed(self, contents: Contents) -> Contents:
        """Those contents, with the one type of each field. Raises InputError for a field that has none."""
        fields, object_fields = _types(self.of_images, "images"), _types(self.of_objects, "objects")
        return replace(contents, fields=fields or UNSET, object_fields=object_fields or UNSET)


def _note_kind(kinds: Kinds, name: str, kind: str, example: str) -> None:
    examples = kinds.setdefault(name, {})
    examples[kind] = min(example, examples.get(kind, example))


def _kind(value: object) -> str:
    if isinstance(value, np.ndarray):
        return array_type(value.shape)
    if isinstance(value, list):
        kinds = set(map(_kind, value))
        common = _common(kinds)
        return _EMPTY if not value else list_of(common) if common in ("bool", "int", _LONG, "float", "str") else JSON
    if isinstance(value, int) and abs(value) > 1 << 53:
        return _LONG
    return _NULL if value is None else type(value).__name__


def _common(kinds: set[str]) -> str | None:
    """The kind that holds the values of all these exactly, if there is one."""
    for wider in ("float", _LONG):
        if kinds == {"int", wider}:
            return wider
    return next(iter(kinds)) if len(kinds) == 1 else None


def _types(kinds: Kinds, owners: str) -> dict[str, str]:
    if len(kinds) > MAX_FIELDS:
        raise InputError(f"The {owners} have {len(kinds):,} fields, and the limit is {MAX_FIELDS:,}. Carry fewer.")
    return {name: _type(name, kinds[name], owners) for name in sorted(kinds)}


def _type(name: str, examples: dict[str, str], owners: str) -> str:
    """A field that is always null is str, and one that is always empty is list[str]."""
    kinds = set(examples) - {_NULL}
    if len(kinds) > 1:
        kinds = set(map(_as_list, kinds))
    if kinds and all(kind in (_EMPTY, JSON) or kind != item_type(kind) for kind in kinds):
        item = _common(set(map(item_type, kinds - {_EMPTY})) or {"str"})
        common = JSON if JSON in kinds else item and list_of(item)
    else:
        common = _common(kinds or {"str"})
    if common is None:
        seen = " and ".join(f"{kind} in {examples[kind]}" for kind in sorted(kinds))
        raise InputError(f"Field {name!r} of the {owners} is {seen}. Give it one type, or leave it out.")
    return common.replace(_LONG, "int")


def _as_list(kind: str) -> str:
    """For an array whose field has other shapes too."""
    return {0: kind, 1: list_of("float")}.get(len(shape_of(kind)), JSON)
