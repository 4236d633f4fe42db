"""Samples from a user's own pipeline: their images as files that any worker can read, and what they say of classes."""

import hashlib
import os
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.conversion.reasons import MISSING
from transforms_lib.dataset.manifest import Decisions, load_manifest
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError
from transforms_lib.parallel.parcels import SAMPLES, Parcel, has_fields, weight_of
from transforms_lib.records import Sample, checked
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import Catalog, merge_catalogs
from transforms_lib.sources.files.unpacking import PACK_BYTES
from transforms_lib.sources.formats.dataset import describe_classes
from transforms_lib.sources.values import is_url
from transforms_lib.storage.base import SHA256, File

_FILES = ("image", "class_mask")
HAS_OUTLINES = ""  # stands among the paths of datasets for a sample that has instance masks


def as_sample(element: Any, settings: Settings) -> Sample:
    """From a Sample or a Record. With a narrower type Beam would refuse anything else, in words of its own."""
    sample = checked(element.to_sample() if isinstance(element, Record) else element)
    image: Any = sample.image
    if isinstance(image, str) and is_url(image):
        sample = replace(sample, image=None, url=image.strip())
    if sample.url and not (sample.image or sample.dropped or settings.fetch):
        raise InputError(f"Sample {sample.id} names its image by URL. Download such images with fetch=True.")
    return sample


def weight_with_bytes(sample: Sample) -> float:
    """The share of a batch that it fills."""
    given: list[Any] = [sample.image, sample.class_mask]
    return weight_of(sample) + sum(len(each) for each in given if isinstance(each, bytes)) / PACK_BYTES


def set_aside(samples: list[Sample], scratch: str) -> Parcel:
    """With a File for each path, and for all their bytes, which go to one file in `scratch`.

    Those have their hash as their stamp, so no fingerprint depends on how the samples came in batches.
    """
    given: list[Any] = [getattr(sample, name) for sample in samples for name in _FILES]
    hashes = {each: hashlib.sha256(each).hexdigest() for each in given if isinstance(each, bytes)}
    paths = list({each for each in given if isinstance(each, str | os.PathLike)})
    files = dict[Any, File | None](zip(paths, storage.in_threads(_look_up, paths), strict=True))
    if hashes:
        pack, offset = storage.join(scratch, hashlib.sha256("".join(hashes.values()).encode()).hexdigest()[:32]), 0
        with storage.writing(pack) as file:
            for content, sha256 in hashes.items():
                files[content] = File(pack, len(content), SHA256 + sha256, offset)
                offset += file.write(content)
    return SAMPLES.pack([_with_files(sample, files) for sample in samples], verbatim=has_fields(samples))


def _look_up(path: storage.PathLike) -> File | None:
    return storage.stat(storage.absolute(path))


def _with_files(sample: Sample, files: dict[object, File | None]) -> Sample:
    for name, reason in zip(_FILES, (MISSING, "bad_class_mask"), strict=True):
        if (given := getattr(sample, name)) in files:
            sample = replace(sample, **{name: files[given]})
            if not (files[given] or sample.dropped):
                sample = sample.with_drop(reason, f"there is no {given}")
    return sample


def origins_of(element: object) -> list[str]:
    """What `catalog_of` needs to know of it."""
    if isinstance(element, Record):
        return [element.origin] if element.origin else [HAS_OUTLINES] * (element.lazy_masks is not None)
    objects = element.objects if isinstance(element, Sample) and isinstance(element.objects, list | tuple) else ()
    return [HAS_OUTLINES] * any(getattr(item, "segmentation", None) for item in objects)


def catalog_of(origins: Collection[str], settings: Settings) -> Catalog:
    """Records keep the classes of their datasets, and labels stay marked as a model's. Masks are stored unasked."""
    manifests = [load_manifest(path) for path in sorted(origins) if path != HAS_OUTLINES]
    has_masks = HAS_OUTLINES in origins or any(each.contents.masks for each in manifests)
    decided = [decisions for each in manifests for decisions in each.decided.values()]
    decisions = Decisions(
        "",
        unlabelled_splits=tuple(sorted({split for each in decided for split in each.unlabelled_splits})),
        predicted_splits=tuple(
            sorted({split for each in manifests for split in each.splits if each.is_predicted(split)})
        ),
        masks=True if has_masks and settings.masks is not False else None,
    )
    catalog = merge_catalogs(describe_classes(Catalog(), each) for each in manifests)
    return replace(catalog, decisions={"": decisions} if decisions != Decisions("") else {})
