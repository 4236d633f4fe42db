"""A record of a shard as a sample: its image, class mask and id are found here, and the rest is read as any row."""

import dataclasses
import hashlib
import posixpath
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from transforms_lib.errors import InputError, some_of
from transforms_lib.json_values import Fields
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.container import bad_record
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.columns.cells import AmbiguousNumberError, as_field, is_binary
from transforms_lib.sources.columns.class_names import ClassNames
from transforms_lib.sources.columns.roles import ROLES, Columns, has_boxes
from transforms_lib.sources.columns.rows import RowReader, Values
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.files.unpacking import looks_like_image
from transforms_lib.sources.parsers.delimited import plain
from transforms_lib.sources.splits import meaning_of, safe_split
from transforms_lib.sources.values import to_id
from transforms_lib.storage.base import File

Entry = Fields  # a record's members, features or columns

_USUAL = {  # the surest first
    "image": ("image", "encoded", "jpg", "jpeg", "png", "webp", "img", "image_raw", "image_bytes"),
    "id": ("__key__", "source_id", "image_id", "id", "key"),
    "file_name": ("file_name", "filename", "image_name"),
    "mask": (
        *("seg.png", "mask.png", "segmentation/class/encoded", "class_mask", "segmentation_mask", "mask"),
        *("segmentation", "annotation", "label"),
    ),
}
_OTHER_WORDS = {"label": "class", "box": "bbox"}


class Found(NamedTuple):
    """A record of a shard."""

    key: str  # for one that is damaged
    place: str  # for the ledger
    entry: Callable[[], Entry]  # raises ValueError if the record is damaged
    store: Callable[[bytes], File]  # for its images


def with_roles_of_shards(settings: Settings) -> Settings:
    columns = tuple((_OTHER_WORDS.get(role, role), name) for role, name in settings.columns)
    if strange := sorted(dict(columns).keys() - _USUAL.keys() - ROLES.keys()):
        raise InputError(f"--columns {strange[0]}= is no role in a shard. Give one of: {', '.join(_USUAL | ROLES)}.")
    return dataclasses.replace(settings, columns=columns)


def spread(entry: Entry, given: Iterable[str] = ()) -> Entry:
    """With what is within a struct as `outer.inner`, unless the struct is an image, or may have a role."""
    if isinstance(entry.get("json"), dict):  # which is how WebDataset, and Parquet made from it, hold the rest
        entry = entry.pop("json") | entry
    kept = {*ROLES["caption"], *ROLES["objects"], *ROLES["bbox"], *map(plain, given)}
    for name in [name for name, value in entry.items() if isinstance(value, dict) and plain(name) not in kept]:
        if not entry[name].keys() & {"bytes", "counts"} and not has_boxes(entry[name]):
            entry.update({f"{name}.{inner}": value for inner, value in entry.pop(name).items()})
    return entry


class RecordReader(RowReader):
    """`split_column` is the one that the shards were found to have."""

    def __init__(self, shard: Part, settings: Settings, names: ClassNames, split_column: str) -> None:
        of_rows = tuple((role, name) for role, name in settings.columns if role not in _USUAL)
        of_rows += (("split", split_column),) if split_column else ()
        super().__init__(shard.name, dataclasses.replace(settings, columns=of_rows), names)
        self._shard, self._given = shard, dict(settings.columns)
        self._absent, self._seen = set(self._given.values()), set[str]()
        self._has_labels = self._leaves_masks = False
        self._first_left: list[str] | None = None  # the names that went unread in the first record

    def read(self, records: Iterable[Found]) -> Iterator[Sample | Catalog]:
        """A ValueError from `records` itself is passed on, after the catalog of those before it."""
        try:
            yield from map(self._sample_or_drop, records)
        except InputError:
            raise
        except ValueError:
            yield self.catalog()
            raise
        yield self.catalog()

    def _sample_or_drop(self, record: Found) -> Sample:
        try:
            return self._sample(spread(record.entry(), self._given.values()), record)
        except InputError:
            raise
        except (ValueError, AmbiguousNumberError) as error:
            return bad_record(self._shard, record.key, record.place, error)

    def _sample(self, entry: Entry, record: Found) -> Sample:
        if self._absent:
            self._note_names(entry)
        sample, image_name = Sample("", "", "", None), self._image_name(entry)
        image, path = _payload(entry.pop(image_name, None))
        sample.file_name = _text(entry.pop(self._find(entry, "file_name", str), None)) or path
        sample.id = _text(entry.pop(self._find(entry, "id", str | int), None)) or posixpath.basename(sample.file_name)
        self._read_mask(entry, sample, record.store)
        sample = self._with_labels(sample, entry, f"{self._shard.name}, {record.place}")
        if image is None:
            sample.id, cause = sample.id or record.key, f"; it names {path}, which is not within it" if path else ""
            return sample.with_drop("missing_image", f"{self._shard.name} has no image for record {sample.id}{cause}")
        if isinstance(image, File):  # a member of a tar file, which has a name
            sample.file_name = sample.file_name or f"{posixpath.basename(record.key)}.{image_name}"
        elif not sample.id:
            sample.id, sample.former_id = hashlib.sha256(image).hexdigest()[:16], record.key
        sample.image = image if isinstance(image, File) else record.store(image)
        return sample

    def _with_labels(self, sample: Sample, entry: Entry, place: str) -> Sample:
        self.box_format = "xyxy" if "content_width" in entry else None  # a shard of our own, by itself
        columns = self.columns_of(entry, "record")
        if (split := self.split_of(columns, entry)) and meaning_of(split) != meaning_of(self._shard.split):
            sample.split = safe_split(split)
        is_one = not isinstance(entry.get(columns.roles.get("class", "")), list)
        if is_one or not columns.has_objects:  # a record is a whole image, so one class beside its boxes is its own too
            sample = sample.with_classes(name for name, _ in self.classes_of(columns, entry))
        elif not columns.box:
            columns = columns.without("class", "class_id")  # nothing tells whose they are, so they are named as unread
        self.fill(sample, columns, entry, place)
        if sample.objects:  # without them a stated size is of no use, and is often that before some resize
            sample.width, sample.height = self.size_of(columns, entry)
        self._has_labels |= bool(columns.has_objects or sample.captions or sample.classes or sample.class_mask)
        self._first_left = columns.others if self._first_left is None else self._first_left
        return sample

    def fields_of(self, columns: Columns, values: Values) -> Fields:
        sides = (columns.roles.get(role) for role in ("width", "height", "split"))
        return super().fields_of(columns, values) | as_field({name: values[name] for name in sides if name})

    def catalog(self) -> Catalog:
        if self._absent and self._seen:
            raise InputError(
                f"No record of {self._shard.name} has the {min(self._absent)!r} that --columns names. "
                f"They have: {some_of(sorted(self._seen), 20)}."
            )
        catalog = super().catalog()
        catalog.has_masks |= self._leaves_masks
        if self._first_left is not None and not (self._has_labels or self._leaves_masks):
            others = f" They have {some_of(sorted(self._first_left), 12)}; see --columns." if self._first_left else ""
            catalog.notices.append(f"Split {self._shard.split!r} has shards whose records have no labels.{others}")
        return catalog

    def _note_names(self, entry: Entry) -> None:
        self._seen.update(entry)
        for name, value in entry.items():
            first = value[0] if isinstance(value, list) and value else value
            inner = [key for own in first for key in (own, f"{name}.{own}")] if isinstance(first, dict) else []
            found = set(map(plain, [name, *map(str, inner)]))
            self._absent = {wanted for wanted in self._absent if plain(wanted) not in found}

    def _find(self, entry: Entry, role: str, kind: type | types.UnionType) -> str:
        """The name of the value that has this role and is of this kind, in any case of letters. Else empty."""
        if given := self._given.get(role):
            return given if given in entry and (entry[given] is None or isinstance(entry[given], kind)) else ""
        names = {name.lower(): name for name in entry if name not in self._given.values()}
        return next(
            (names[name] for name in _USUAL[role] if name in names and isinstance(entry[names[name]], kind)), ""
        )

    def _image_name(self, entry: Entry) -> str:
        binary = {name: value for name, value in entry.items() if _payload(value)[0] is not None}
        if name := self._find(binary, "image", object):
            return name
        if (name := self._find(entry, "image", dict | None)) or "image" in self._given:
            return name  # which is absent from this record
        masks = self._find(entry, "mask", File | bytes | dict)
        images = [name for name, value in entry.items() if name != masks and _is_image(value)]
        if len(images) > 1:
            raise InputError(
                f"The records of {self._shard.name} have several images: {some_of(images, 6)}. "
                f"Choose one, as with --columns image={images[0]}."
            )
        return images[0] if images else ""

    def _read_mask(self, entry: Entry, sample: Sample, store: Callable[[bytes], File]) -> None:
        name = self._find(entry, "mask", File | bytes | dict)
        if name and _is_image(entry[name]) and (mask := _payload(entry.pop(name))[0]) is not None:
            self._leaves_masks = self.settings.masks is False
            sample.class_mask = None if self._leaves_masks else mask if isinstance(mask, File) else store(mask)


def _payload(value: Any) -> tuple[File | bytes | None, str]:
    """An image and its name. Hugging Face has them as `bytes` and `path`."""
    data, path = (value.get("bytes"), _text(value.get("path"))) if isinstance(value, dict) else (value, "")
    return data if is_binary(data) else None, path


def _is_image(value: object) -> bool:
    data = value.get("bytes") if isinstance(value, dict) else value
    return isinstance(data, File) or (isinstance(data, bytes) and looks_like_image(data))


def _text(value: object) -> str:
    return to_id(value) if isinstance(value, str | int) else ""
