"""The steps in which any source is read. No step needs more than a share of the files.

    overview ▸ detect    what the files look like, and so which source they are
    indexes ▸ parts      the few files that speak of many images
    read                 each part, by one worker
    join                 rows meet each other, and the files that have the same key
    find                 samples meet their images, and what no one claimed is counted
    decide               what the evidence of all the shares says, which the samples then follow

The results are the same however the keys are shared out. `shares.py` deals them out.
"""

import collections
import copy
import dataclasses
import functools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from transforms_lib.dataset.manifest import Decisions
from transforms_lib.errors import InputError
from transforms_lib.iterables import grouped
from transforms_lib.json_values import Fields, flattened
from transforms_lib.records import Sample, builtin
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.container import Container
from transforms_lib.sources.bases.source import Row, Source
from transforms_lib.sources.catalog import FEDERATED_FIELDS, OF_OBJECTS, Catalog, Examples, merge_catalogs
from transforms_lib.sources.decisions import decide, refuse_doubtful
from transforms_lib.sources.detection import Detected
from transforms_lib.sources.files.listing import Listings, Part, undecodable_name
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.parsers.shapes import drop_object
from transforms_lib.sources.splits import is_training, refuse_unknown_splits
from transforms_lib.sources.survey import Survey
from transforms_lib.sources.values import to_id
from transforms_lib.storage.base import File

FILES_A_SHARE = 8000
_LABEL_BYTES_A_SHARE, _SHARD_BYTES_A_SHARE = 8 << 20, 512 << 20

T = TypeVar("T")


class Request(NamedTuple):
    source: str
    settings: Settings
    earlier: Decisions | None = None  # of an earlier run on this source
    scratch: str | None = None  # where a container's images may be unpacked; None where no pixels will be needed
    others: frozenset[str] = frozenset()  # how the paths start of the files that another source of a merge reads
    is_truth: bool = False  # whether it is read to be scored against, and not to be stored

    @property
    def recorded_format(self) -> str | None:
        return self.earlier.format if self.earlier else None


@dataclasses.dataclass
class Reading:
    """A source, with all that is the same for every format."""

    source: Source
    shares: int
    request: Request

    @classmethod
    def of(cls, detected: Detected, overview: Overview, indexes: Iterable[Part], request: Request) -> "Reading":
        settings = request.settings
        if settings.masks is None and request.earlier and request.earlier.masks is False:
            settings = dataclasses.replace(settings, masks=False)
        if not settings.fields and detected.source_class.keeps_fields:
            settings = dataclasses.replace(settings, fields=("all",))
        request = request._replace(settings=settings)
        if (named := settings.group_field or settings.where) and settings.fields != ("all",):
            settings = dataclasses.replace(settings, fields=(*settings.fields, named))  # then they read them all
        source = detected.source_class(overview, sorted(indexes, key=lambda part: part.name), settings)
        if isinstance(source, Container):
            source.scratch = request.scratch
        source.catalog.format = detected.format
        source.catalog.notices += detected.notices
        source.catalog.unread_files += detected.unread_files
        if overview.undecodable:
            source.catalog.skipped["files whose names are not UTF-8"] = _unused_undecodable(source, overview)
        if source.catalog.splits:  # else they are known only at the end
            refuse_unknown_splits(settings.split, source.catalog.splits, source.origin.path)
        files = overview.count() + sum(group.files for group in overview.image_groups.values())
        size = sum(file.size for file in {part.file for part in source.parts()})
        size_a_share = _SHARD_BYTES_A_SHARE if isinstance(source, Container) else _LABEL_BYTES_A_SHARE
        return cls(source, max(1 + files // FILES_A_SHARE + size // size_a_share, source.fewest_shares), request)

    def knowing(self, said: Iterable[Catalog]) -> "Reading":
        """With what `read` has said of the whole source, for the steps after it."""
        source = copy.copy(self.source)
        source.stated_folders = set().union(*(catalog.survey.stated_folders for catalog in said))
        return dataclasses.replace(self, source=source)

    def share_of(self, item: File | Row, step: str) -> int:
        if self.shares == 1:
            return 0
        if isinstance(item, File):
            key = self.source.key(item.path)
        elif step == "join":
            key = item.sample.id or item.sample.file_name
            key = self.source.key(key) if self.source.joins_files else key
        else:
            key = self.source.key(item.claims[0].path if item.claims else item.sample.file_name or item.sample.id)
        return zlib.crc32(key.encode(errors="replace")) % self.shares

    def read(self, part: Part) -> Iterator[Row | Sample | Catalog]:
        return self._chosen(self._read(part))

    def _read(self, part: Part) -> Iterator[Row | Sample | Catalog]:
        source, paths = self.source, set[str]()
        origin = part.split if isinstance(source, Container) else part.name
        for number, item in enumerate(source.read(part)):
            if isinstance(item, Catalog):
                yield replace(item, categories=[replace(category, origin=origin) for category in item.categories])
            elif isinstance(item, Sample) and item.image is None:
                paths.add(item.file_name)
                yield Row(part, number, item)
            else:
                yield item
        yield source.folders_stated_in(paths)

    def join(self, rows: Iterable[Row], listings: Listings) -> Iterator[Row | Catalog]:
        return self.source.join(rows, listings)

    def find(self, rows: Iterable[Row], listings: Listings) -> Iterator[Sample | Catalog]:
        return self._chosen(_with_distinct_ids(self._find(rows, listings)))

    def _find(self, rows: Iterable[Row], listings: Listings) -> Iterator[Sample | Catalog]:
        finder, claimed = functools.cache(lambda: self.source.finder(listings)), set[File]()  # few sidecars need one
        for row in self.source.claim_images(rows, finder):
            if row.sample.image is None and not row.sample.dropped:
                self.source.take_image(row, finder())
            claimed.update(row.claims)
            yield row.sample
        images = self.source.images_in(listings)
        yield from self.source.unclaimed({name: file for name, file in images.items() if file not in claimed}, listings)

    def _chosen(self, items: Iterable[T]) -> Iterator[T | Catalog]:
        """Only the splits, objects, fields and masks that were asked for, and last a survey of them."""
        source, settings = self.source, self.request.settings
        splits, catalog = dict[str, bool]({"": False}), Catalog()
        drops_masks = source.drops_unwanted_masks and not source.stores_masks
        for item in items:
            if not isinstance(item, Sample):
                yield item
            elif splits.get(item.split) or splits.setdefault(item.split, source.wants(item.split)):
                catalog.is_federated |= FEDERATED_FIELDS[0] in item.fields
                item.group = value_of(item, settings.group_field) if settings.group_field else ""
                item.columns = _columns_of(item, settings.where.lower()) if settings.where else {}
                if self.request.is_truth:
                    _keep_fields_of_image(item)
                else:
                    _keep_fields(item, settings.fields)
                _keep_objects(item, settings)
                catalog.has_masks |= drops_masks and _drop_masks(item)
                source.survey(item, catalog.survey)
                yield item
        yield replace(catalog, splits=sorted(splits.keys() - {""}))

    def catalog(self, said: Iterable[Catalog]) -> Catalog:
        """Of the whole source, with the decisions."""
        source, request = self.source, self.request
        catalog = merge_catalogs([source.catalog, *said])
        refuse_unknown_splits(source.settings.split, catalog.splits, source.origin.path)
        catalog.splits = list(filter(source.wants, catalog.splits))
        decided = decide(source, catalog, request.earlier, with_pixels=not request.is_truth)
        if not request.is_truth:
            refuse_doubtful(source, catalog.survey, decided)
        catalog = source.conclude(_with_one_numbering(catalog))
        catalog = _without_zero_label(catalog, source) if source.settings.reduce_zero_label else catalog
        return replace(catalog, survey=Survey(), decisions={"": decided})


def value_of(sample: Sample, field: str) -> str:
    """As text, or empty. In a table of boxes, the objects have the fields."""
    for fields in (sample.fields, *(item.fields for item in sample.objects)):
        value: Any = fields
        for key in [field] if field in (fields or ()) else field.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return to_id(value)
    return ""


def _columns_of(sample: Sample, expression: str) -> Fields:
    """With values only for those that the expression may name. Where its objects differ in a field, that is a list."""
    of_objects = grouped((name, value) for item in sample.objects for name, value in flattened(item.fields or {}))
    shared = {name: own[0] if own.count(own[0]) == len(own) else own for name, own in of_objects.items()}
    named = ((name.lower(), value) for name, value in flattened(shared | sample.fields | sample.columns))
    return {name: _plain(value) if name.rpartition(".")[2] in expression else None for name, value in named}


def _plain(value: Any) -> Any:
    """Which any shuffle can carry."""
    is_long = isinstance(value, int) and value.bit_length() > 63
    return float(value) if is_long else msgspec.to_builtins(builtin(value), enc_hook=str)


def _with_one_numbering(catalog: Catalog) -> Catalog:
    """A class that two files number differently is one class, with the number that the training split gives it."""
    labels = collections.defaultdict[str, dict[str, set[int]]](dict)
    for category in catalog.categories:
        if category.label is not None and category.origin:
            labels[category.name].setdefault(category.origin, set()).add(category.label)
    names = {(category.label, category.name) for category in catalog.categories if category.label is not None}
    chosen = {}
    for name, by_origin in labels.items() if len(dict(names)) == len(names) else ():  # else numbers clash
        if all(len(own) == 1 for own in by_origin.values()) and len(set().union(*by_origin.values())) > 1:
            chosen[name] = min(by_origin[min(by_origin, key=lambda origin: (not is_training(origin), origin))])
    kept = {replace(each, origin="") for each in catalog.categories if chosen.get(each.name, each.label) == each.label}
    return replace(catalog, categories=sorted(kept, key=repr), renumbered=sorted(chosen))


def _without_zero_label(catalog: Catalog, source: Source) -> Catalog:
    if catalog.survey.total["objects"]:
        raise InputError(f"--reduce-zero-label is for class masks, and {source.origin.path} has objects. Leave it out.")
    categories = [replace(each, label=each.label and each.label - 1) for each in catalog.categories if each.label != 0]
    meanings = {name: {at - 1: text for at, text in own.items() if at} for name, own in catalog.mask_classes.items()}
    return replace(catalog, categories=categories, mask_classes=meanings, numbered_from_zero=True)


def _with_distinct_ids(items: Iterable[Sample | Catalog]) -> Iterator[Sample | Catalog]:
    """Files such as `images/1.jpg` and `1.jpg`, whose paths come to one id, have their whole paths instead."""
    paths = collections.defaultdict(list)
    for item in items:
        if isinstance(item, Sample) and item.former_id:
            paths[item.split, item.id].append(item)
        else:
            yield item
    for namesakes in paths.values():
        for sample in namesakes:
            sample.id = sample.former_id if len(namesakes) > 1 else sample.id
            yield sample


def _unused_undecodable(source: Source, overview: Overview) -> Examples:
    groups = overview.undecodable.values()
    parts = sorted(part for group in groups for part in group.largest)
    if needed := next(filter(source.would_read, parts), None):
        raise undecodable_name(needed)
    return Examples(sum(group.files for group in groups), Examples.of([ascii(part.name) for part in parts]).first)


def _drop_masks(sample: Sample) -> bool:
    """Whether it had any. One that must stand in for a box stays."""
    masked = [item for item in sample.objects if item.segmentation and item.box]
    for item in masked:
        item.segmentation = None
    return bool(masked)


def _keep_objects(sample: Sample, settings: Settings) -> None:
    for item in sample.objects if settings.crowds == "objects" else ():
        item.crowd = False
    if settings.conf is None:
        return
    stated, sample.objects = sample.objects, []
    for item in stated:
        if item.score is not None and item.score < settings.conf:
            drop_object(sample, "low_score", f"{item.name!r} scores {item.score:g}, and --conf is {settings.conf:g}")
        else:
            item.fields = item.fields if item.score is None else (item.fields or {}) | {"score": item.score}
            sample.objects.append(item)


def _keep_fields(sample: Sample, names: tuple[str, ...]) -> None:
    if names == ("all",):
        return
    if sample.fields:
        sample.fields = _only(sample.fields, names)
    for item in sample.objects:
        if item.fields:
            item.fields = _only(item.fields, names) or None


def _keep_fields_of_image(sample: Sample) -> None:
    """In a table of boxes the objects have them, so they include what all of those agree on."""
    if sample.objects and (first := sample.objects[0].fields):
        shared = {
            name: value
            for name, value in first.items()
            if all((item.fields or {}).get(name) == value for item in sample.objects)
        }
        sample.fields = {OF_OBJECTS: shared} | sample.fields
    for item in sample.objects:
        item.fields = None


def _only(fields: Fields, names: tuple[str, ...]) -> Fields:
    """`attributes` also stands for `attributes.occluded`."""
    return {name: value for name, value in fields.items() if name in names or name.partition(".")[0] in names}
