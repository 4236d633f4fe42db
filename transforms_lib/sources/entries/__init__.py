"""From a record of named values to a Sample. Writers of shards agree on no schema, but they use the same few names."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.bases.container import bad_record
from transforms_lib.sources.catalog import Catalog, some_of
from transforms_lib.sources.columns.class_names import ClassNames, Declared
from transforms_lib.sources.entries.objects import ObjectReader
from transforms_lib.sources.entries.roles import Entry, Roles, Unread, is_binary, plain
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.files.unpacking import looks_like_image
from transforms_lib.sources.parsers.values import to_id, to_side
from transforms_lib.sources.splits import safe_split
from transforms_lib.storage import File

_LABEL_LIKE = re.compile(
    r"label|class|^cls|categor|caption|box|mask|seg|polygon|keypoint|annot|object|target|sentence|te?xt$|tags?$|^[xy]_?(min|max|1|2)$",
    re.I,
)
_MOST_NAMED = 20
_CLASS_NAMES = ("class/synset", "class/text", "class_name", "classname", "label_name")  # of the number beside them

Store = Callable[[bytes], File]


class Found(NamedTuple):
    """A record of a shard."""

    key: str  # for one that has no id and names no file
    place: str  # for the ledger
    entry: Callable[[], Entry]  # raises ValueError if the record is damaged
    store: Store  # for its images


class EntryReader:
    """Reads the records of one shard. It takes from each what it understands, and tells of the labels that are left."""

    def __init__(self, shard: Part, settings: Settings, declared: Declared) -> None:
        self._shard, self._settings = shard, settings
        self._roles, self._names = Roles(settings.columns, shard.name), ClassNames(declared)
        self._objects = ObjectReader(shard.name, settings, self._roles, self._names)
        self._unread: set[str] = set()
        self._has_masks = self._has_labels = self._other_splits = False
        self._first_left: list[str] | None = None  # the names that went unread in the first record

    def read(self, records: Iterable[Found]) -> Iterator[Sample | Catalog]:
        """A ValueError from `records` itself is passed on, after the catalog of those before it."""
        try:
            yield from map(self._sample_or_drop, records)
        except InputError:
            raise
        except ValueError:
            yield self._catalog()
            raise
        yield self._catalog()

    def _sample_or_drop(self, record: Found) -> Sample:
        try:
            return self._sample(record.entry(), record.key, record.store)
        except InputError:
            raise
        except ValueError as error:
            return bad_record(self._shard, record.key, record.place, error)

    def _sample(self, entry: Entry, key: str, store: Store) -> Sample:
        sample, roles = Sample("", "", "", None), self._roles
        if isinstance(entry.get("json"), dict):  # which is how WebDataset, and Parquet made from it, hold the rest
            entry = entry.pop("json") | entry
        self._objects.read(entry, sample)
        roles.spread(entry)
        image_name = self._image_name(entry)
        image, path = _payload(entry.pop(image_name, None))
        sample.file_name = _text(roles.take(entry, "file_name", str)[1]) or path
        sample.id = _text(roles.take(entry, "id", str | int)[1]) or posixpath.basename(sample.file_name) or key
        if split := _text(roles.take(entry, "split", str | int)[1]):
            sample.split = safe_split(split)
        self._other_splits |= isinstance(stated := entry.get("split"), str) and stated[:3] != self._shard.split[:3]
        if sample.objects:  # without them a stated size is of no use, and is often that before some resize
            sample.width, sample.height = to_side(entry.get("width")), to_side(entry.get("height"))
        self._read_mask(entry, sample, store)
        stated_class = self._read_class(entry, sample)
        self._read_captions(entry, sample)
        self._has_labels |= bool(sample.objects or sample.captions or sample.class_name is not None)
        self._unread.update(self._left_over(entry, [stated_class, sample.class_name, *_forms_of(sample.captions)]))
        if self._settings.fields:
            sample.fields = plain(entry)
        if image is None:
            cause = f"; it names {path}, which is not within it" if path else ""
            return sample.with_drop("missing_image", f"{self._shard.name} has no image for record {sample.id}{cause}")
        if isinstance(image, File):  # a member of a tar file, which has a name
            sample.file_name = sample.file_name or f"{posixpath.basename(key)}.{image_name}"
        sample.image = image if isinstance(image, File) else store(image)
        self._first_left = sorted(entry) if self._first_left is None else self._first_left
        return sample

    def _catalog(self) -> Catalog:
        self._objects.check_box_format()
        self._roles.refuse_absent()
        catalog = self._names.catalog()
        catalog.has_masks = self._has_masks or self._objects.has_masks
        catalog.notices = [
            f"The records' {name!r} may be labels, and was not read as such. Name it with --columns ROLE={name}, "
            f"where the role is class, caption, objects, bbox or mask, or carry it with --fields {name}."
            for name in sorted(self._unread | self._objects.unread)[:_MOST_NAMED]
        ]
        if self._first_left is not None and not (self._has_labels or self._has_masks or self._objects.found):
            others = f" They have {some_of(self._first_left, 12)}; see --columns." if self._first_left else ""
            catalog.notices.append(f"Split {self._shard.split!r} has shards whose records have no labels.{others}")
        if self._other_splits:
            catalog.notices.append(
                "The records' 'split' differs from their shards'. Follow it with --columns split=split."
            )
        return catalog

    def _image_name(self, entry: Entry) -> str:
        binary = {name: value for name, value in entry.items() if _payload(value)[0] is not None}
        if name := self._roles.find(binary, "image", object):
            return name
        if (name := self._roles.find(entry, "image", dict | None)) or self._roles.given("image"):
            return name  # which is absent from this record
        masks = self._roles.find(entry, "mask", File | bytes | dict)
        images = [name for name, value in entry.items() if name != masks and _is_image(value)]
        if len(images) > 1:
            raise InputError(
                f"The records of {self._shard.name} have several images: {some_of(images, 6)}. "
                f"Choose one, as with --columns image={images[0]}."
            )
        return images[0] if images else ""

    def _read_mask(self, entry: Entry, sample: Sample, store: Store) -> None:
        name = self._roles.find(entry, "mask", File | bytes | dict)
        if name and _is_image(entry[name]):
            mask, self._has_masks = _payload(entry.pop(name))[0], True
            if mask is not None and self._settings.masks:
                sample.class_mask = mask if isinstance(mask, File) else store(mask)

    def _read_class(self, entry: Entry, sample: Sample) -> Any:
        """Returns the class as it is stated."""
        name, value = self._roles.take(entry, "class", int | str | float)
        if not name and not self._roles.given("class"):
            declared = [name for name in self._names.declared if isinstance(entry.get(name), int)]
            if len(declared) > 1:
                raise InputError(
                    f"The records of {self._shard.name} have several classes: {some_of(declared, 6)}. "
                    f"Choose one, as with --columns class={declared[0]}."
                )
            name, value = (declared[0], entry.pop(declared[0])) if declared else ("", None)
        if isinstance(value, float) and not value.is_integer():
            entry[name] = value  # a score, which is no class
            return None
        beside = () if self._roles.given("class") else _CLASS_NAMES
        text = next((entry.pop(key) for key in beside if entry.get(key) and isinstance(entry[key], str)), None)
        sample.class_name, _ = self._names.of(name, value, text, of_image=True)
        return value

    def _read_captions(self, entry: Entry, sample: Sample) -> None:
        name, value = self._roles.take(entry, "caption", str | list | dict)
        texts = value.get("text", value.get("raw")) if isinstance(value, dict) else value
        texts = [texts] if isinstance(texts, str) else texts
        if isinstance(texts, list):
            texts = [_caption_in(text) if isinstance(text, dict) else text for text in texts if text is not None]
        if isinstance(texts, list) and all(isinstance(text, str) for text in texts):
            sample.captions = texts
        elif name:
            entry[name] = value

    def _left_over(self, entry: Entry, read: list[Any]) -> Iterator[str]:
        """The names of values that may be labels, and that neither repeat what was read nor are carried as fields."""
        fields = self._settings.fields
        for name, value in entry.items():
            if name in self._unread or value in (None, "", [], {}) or name in _CLASS_NAMES:
                continue
            if (
                isinstance(value, Unread)
                or _is_image(value)
                or (
                    _LABEL_LIKE.search(name)
                    and not (fields == ("all",) or {name, name.partition(".")[0]}.intersection(fields) or value in read)
                )
            ):
                yield name


def _payload(value: Any) -> tuple[File | bytes | None, str]:
    """An image and its name. Hugging Face has them as `bytes` and `path`."""
    data, path = (value.get("bytes"), _text(value.get("path"))) if isinstance(value, dict) else (value, "")
    return data if is_binary(data) else None, path


def _is_image(value: Any) -> bool:
    data = value.get("bytes") if isinstance(value, dict) else value
    return isinstance(data, File) or (isinstance(data, bytes) and looks_like_image(data))


def _text(value: Any) -> str:
    return to_id(value) if isinstance(value, str | int) else ""


def _forms_of(captions: list[str]) -> list[Any]:
    return [captions, *captions, "\n".join(captions)]


def _caption_in(value: dict[str, Any]) -> Any:
    return next((value[name] for name in ("caption", "text", "raw") if name in value), None)
