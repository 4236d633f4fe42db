"""Several sources as one: each has a name that leads its ids, and their splits join by meaning."""

import collections
import dataclasses
import itertools
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.detection import detect
from transforms_lib.sources.files.listing import Origin
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.reading import Request
from transforms_lib.sources.splits import meaning_of, refuse_unknown_splits, safe_split

_FOLDER_OF_LABELS = re.compile(r"annot\w*|xmls?|labels", re.IGNORECASE)
_FILES_PEEKED = 1000

Sources = storage.PathLike | Sequence[storage.PathLike]


def source_paths(given: Sources) -> tuple[str, ...]:
    paths = tuple(map(storage.absolute, [given] if isinstance(given, str | os.PathLike) else given))
    if not paths:
        raise InputError("The list of sources is empty. Give a path.")
    if repeated := [path for path, count in collections.Counter(paths).items() if count > 1]:
        raise InputError(f"{repeated[0]} is given twice as a SOURCE. Give it once.")
    return paths


def name_sources(paths: Sequence[str]) -> dict[str, str]:
    """Each path by its last part, or by as many last parts as tell it from the others."""

    def tail(path: str, parts: int) -> str:
        return "/".join(path.split("/")[-parts:])

    def name(path: str) -> str:
        lengths = (n for n in itertools.count(1) if sum(tail(other, n) == tail(path, n) for other in paths) == 1)
        return tail(path, next(lengths))

    return {name(path): path for path in paths}


def source_of(image_id: str, names: Iterable[str]) -> str:
    """Empty where there is only one."""
    return max((name for name in names if image_id.startswith(f"{name}/")), key=len, default="")


def apart_from(request: Request, paths: Collection[str]) -> Request:
    """For one of sources that may share a folder. A folder of labels stands for the dataset that it belongs to."""
    own, settings = request.source, dataclasses.replace(request.settings, split=())
    if storage.stat(own):
        return request._replace(settings=settings)
    apart = (path for path in paths if not storage.is_below(own, path))
    others = frozenset(path if storage.stat(path) else storage.join(path, "") for path in apart)
    if _FOLDER_OF_LABELS.fullmatch(posixpath.basename(own)) and not settings.images:
        listings = Origin(own).listings(storage.glance(own, _FILES_PEEKED), others)
        detected = detect(Overview.of(Origin(own), listings), settings, request.recorded_format)
        own, settings = posixpath.dirname(own), dataclasses.replace(settings, source_format=detected.format)
    return request._replace(source=own, settings=settings, others=others)


def _is_wanted(split: str, wanted: Sequence[str]) -> bool:
    return not wanted or not {split, meaning_of(split)}.isdisjoint(map(safe_split, wanted))


def merged_samples(samples: list[Sample], source: str, wanted: Sequence[str]) -> list[Sample]:
    """`wanted` names splits as the source does, or by their meaning."""
    chosen = (sample for sample in samples if _is_wanted(sample.split, wanted))
    return [replace(sample, id=f"{source}/{sample.id}", split=meaning_of(sample.split)) for sample in chosen]


def merged_catalogs(named: Iterable[tuple[str, Catalog]], wanted: Sequence[str]) -> list[Catalog]:
    """Still one for each source, since each numbers its classes in its own way."""
    catalogs = dict(named)
    splits = {split for catalog in catalogs.values() for split in catalog.splits}
    refuse_unknown_splits(wanted, splits.union(map(meaning_of, splits)), "The merged dataset")
    return [
        replace(
            catalog,
            formats={source: catalog.format or ""},
            splits=sorted({meaning_of(split) for split in catalog.splits if _is_wanted(split, wanted)}),
            notices=[f"{source}: {warning}" for warning in catalog.warnings()],
            skipped={},
            unread_columns=dict.fromkeys(catalog.unread_columns, False),  # which its warnings have named
            decisions={source: catalog.decisions[""]},
            mask_classes={source: catalog.mask_classes[""]} if catalog.mask_classes else {},
            lost_records={
                f"{source}/{name}": (meaning_of(own), lost) for name, (own, lost) in catalog.lost_records.items()
            },
        )
        for source, catalog in catalogs.items()
    ]
