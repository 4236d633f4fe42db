"""The steps in which any source is read. No step needs more than a share of the files.

    overview ▸ detect    what the files look like, and so which source they are
    indexes ▸ parts      the few files that speak of many images
    read                 each part, by one worker
    join                 rows meet each other, and the files that have the same key
    find                 samples meet their images, and what no one claimed is counted

The results are the same however the keys are shared out. `sharing.py` deals them out.
"""

import dataclasses
import functools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.bases.container import Container
from transforms_lib.sources.bases.source import Row, Source
from transforms_lib.sources.catalog import Catalog, Examples, merge_catalogs
from transforms_lib.sources.detecting import Detected
from transforms_lib.sources.files.listing import Listings, undecodable_name
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.splits import refuse_unknown_splits
from transforms_lib.storage import File

FILES_A_SHARE = 8000
_LABEL_BYTES_A_SHARE = 8 << 20

T = TypeVar("T")


class Request(NamedTuple):
    source: str
    settings: Settings
    recorded_format: str | None = None
    scratch: str | None = None  # where a container's images may be unpacked; None where no pixels will be needed
    others: frozenset[str] = frozenset()  # how the paths start of the files that another source of a merge reads


@dataclasses.dataclass
class Reading:
    """A source, with all that is the same for every format."""

    source: Source
    shares: int

    @classmethod
    def of(cls, detected: Detected, overview: Overview, indexes: Iterable[Part], request: Request) -> "Reading":
        settings = request.settings
        source = detected.source_class(overview, sorted(indexes, key=lambda part: part.name), settings)
        if isinstance(source, Container):
            source.scratch = request.scratch
        source.catalog.format = detected.format
        source.catalog.notices += detected.notices
        if overview.undecodable:
            source.catalog.skipped["files whose names are not UTF-8"] = _unused_undecodable(source, overview)
        if source.catalog.splits:  # else they are known only at the end
            refuse_unknown_splits(settings.split, source.catalog.splits, source.origin.path)
        files = overview.count() + sum(group.files for group in overview.image_groups.values())
        tables = set() if isinstance(source, Container) else {part.file for part in source.parts()}
        return cls(source, 1 + files // FILES_A_SHARE + sum(file.size for file in tables) // _LABEL_BYTES_A_SHARE)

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
        return self._chosen(
            Row(part, number, item) if isinstance(item, Sample) and item.image is None else item
            for number, item in enumerate(self.source.read(part))
        )

    def join(self, rows: Iterable[Row], listings: Listings) -> Iterator[Row | Catalog]:
        return self.source.join(rows, listings)

    def find(self, rows: Iterable[Row], listings: Listings) -> Iterator[Sample | Catalog]:
        return self._chosen(self._find(rows, listings))

    def _find(self, rows: Iterable[Row], listings: Listings) -> Iterator[Sample | Catalog]:
        finder, claimed = functools.cache(lambda: self.source.finder(listings)), set[File]()  # few sidecars need one
        for row in rows:
            is_sought = row.sample.image is None and not row.sample.dropped
            claimed.update(self.source.find_image(row, finder()) if is_sought else row.claims)
            yield row.sample
        images = self.source.images_in(listings)
        yield from self.source.unclaimed({name: file for name, file in images.items() if file not in claimed}, listings)

    def _chosen(self, items: Iterable[T]) -> Iterator[T | Catalog]:
        """Only the splits, fields and masks that were asked for."""
        settings, splits, has_masks = self.source.settings, dict[str, bool]({"": False}), False
        drops_masks = self.source.drops_unwanted_masks and not settings.masks
        for item in items:
            if not isinstance(item, Sample):
                yield item
            elif splits.get(item.split) or splits.setdefault(item.split, self.source.wants(item.split)):
                _keep_fields(item, settings.fields)
                has_masks |= drops_masks and _drop_masks(item)
                yield item
        yield Catalog(splits=sorted(splits.keys() - {""}), has_masks=has_masks)

    def catalog(self, said: Iterable[Catalog]) -> Catalog:
        catalog, settings = merge_catalogs([self.source.catalog, *said]), self.source.settings
        refuse_unknown_splits(settings.split, catalog.splits, self.source.origin.path)
        catalog.splits = list(filter(self.source.wants, catalog.splits))
        return catalog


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


def _keep_fields(sample: Sample, names: tuple[str, ...]) -> None:
    if names == ("all",):
        return
    if sample.fields:
        sample.fields = _only(sample.fields, names)
    for item in sample.objects:
        if item.fields:
            item.fields = _only(item.fields, names) or None


def _only(fields: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """`attributes` also stands for `attributes.occluded`."""
    return {name: value for name, value in fields.items() if name in names or name.partition(".")[0] in names}
