"""An inspection as plain figures, each with a word on whether it is exact, and warnings for whoever trains on it."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np

from transforms_lib.conversion.reasons import REMEDIES
from transforms_lib.dataset.manifest import ClassInfo, Counts, Manifest, Split
from transforms_lib.errors import some_of
from transforms_lib.json_values import Json
from transforms_lib.reports.inspection.statistics import Inspection, SplitCounts
from transforms_lib.reports.record_pictures import unnamed_class
from transforms_lib.sources.splits import is_training

_MOST_NAMED = 12

_LISTED_IMAGE_SIZES = 3
_SMALL, _LARGE = 32, 96  # COCO's bounds on the square root of the area


def cautions(inspection: Inspection) -> list[str]:
    manifest = inspection.manifest
    found = [f"Split {name!r} has no images." for name, split in manifest.splits.items() if not split.written]
    if repeated := manifest.repeated_across_splits:
        found.append(f"Images in more than one split, which flatter any score measured on them: {repeated:,}.")
    return [*found, *_absent_classes(inspection)]


def _absent_classes(inspection: Inspection) -> Iterator[str]:
    labels = {name: {*tally.classes, *tally.mask_images} for name, tally in inspection.tallies.items()}
    whole = {name for name, tally in inspection.tallies.items() if tally.records == len(inspection.datasets[name])}
    training = list(filter(is_training, labels))
    trained = set().union(*(labels[name] for name in training))
    if training and whole.issuperset(training) and (untrained := set().union(*labels.values()) - trained):
        yield f"Classes in another split but not in {' or '.join(training)}: {_named(inspection, untrained)}."
    for name in labels:
        # A split with no labels at all is one to predict on.
        if name in whole and name not in training and labels[name] and (lacked := trained - labels[name]):
            yield f"Classes that {name} lacks, so that no score on it measures them: {_named(inspection, lacked)}."


def _named(inspection: Inspection, labels: set[int]) -> str:
    return some_of((repr(item.name) for item in inspection.manifest.classes if item.label in labels), _MOST_NAMED)


def summarise(inspection: Inspection) -> Json:
    manifest, tallies = inspection.manifest, inspection.tallies
    total = sum(split.written for split in manifest.splits.values())
    return {
        "path": inspection.path,
        "description": describe(manifest),
        "settings": manifest.settings,
        "contents": msgspec.to_builtins(manifest.contents),
        "basis": {
            "records": _basis(sum(tally.records for tally in tallies.values()), total),
            "pixels": _basis(sum(tally.decoded for tally in tallies.values()), total),
        },
        "splits": {name: _split(split, tallies[name]) for name, split in manifest.splits.items()},
        "classes": _classes(inspection),
        "class_counts": _class_counts(manifest),
        "repeated_across_splits": manifest.repeated_across_splits,
        "repeats": [
            [{"split": at.split, "id": inspection.id_at(at)} for at in places] for places in inspection.repeats
        ],
        "ledger": _ledger(inspection),
        "warnings": cautions(inspection),
    }


def _ledger(inspection: Inspection) -> list[Json]:
    """`objects` add up to those dropped from the splits, since a dropped image takes its objects with it."""
    manifest = inspection.manifest
    own = {
        item.reason: item.count
        for item in manifest.ledger
        if item.action == "dropped_object" and item.reason != "caption_of_unknown_image"
    }
    is_explained = sum(own.values()) == sum(split.objects_dropped for split in manifest.splits.values())
    lost = {
        "dropped_object": own,
        "dropped_image": {} if is_explained else inspection.ledger.objects_of_dropped_images(),
    }
    return [
        msgspec.to_builtins(item)
        | {"objects": lost.get(item.action, {}).get(item.reason, 0), "remedy": REMEDIES.get(item.reason, "")}
        for item in manifest.ledger
    ]


def describe(manifest: Manifest) -> str:
    total = sum(split.written for split in manifest.splits.values())
    contents, settings = manifest.contents, manifest.settings
    kinds = {
        "boxes": any(split.objects for split in manifest.splits.values()),
        "instance masks": contents.masks,
        "class masks": contents.class_masks,
        "keypoints": contents.keypoints,
        "oriented boxes": contents.corners,
        "captions": contents.captions,
        "image labels": contents.image_labels,
        "fields": contents.fields or contents.object_fields,
    }
    held = ", ".join(kind for kind, present in kinds.items() if present) or "no labels"
    predicted = ", ".join(filter(manifest.is_predicted, manifest.splits))
    origin = f"; the labels of {predicted} are a model's" if predicted else ""
    return f"{total:,} {settings['encoding']} images with {held}, as {' and '.join(settings['format'])}{origin}"


def _class_counts(manifest: Manifest) -> dict[str, str]:
    """What each count of a class is of, in words."""
    in_masks = "images whose mask has the class"
    if _has_only_masks(manifest):
        return {"counts": in_masks, "mask_pixels": "pixels"}
    own = {"counts": "images" if manifest.contents.image_labels else "objects"}
    return own | ({"mask_images": in_masks, "mask_pixels": "pixels"} if manifest.contents.class_masks else {})


def _basis(read: int, total: int) -> str:
    return "exact" if read == total else f"from a sample: {read:,} of {total:,} images"


def _split(split: Split, tally: SplitCounts) -> Json:
    return {
        **{name: count for name in Counts.__struct_fields__ if isinstance(count := getattr(split, name), int)},
        "shards": len(split.shards),
        "bytes": sum(shard.bytes for shard in split.shards),
        "records_sampled": tally.records,
        "images_decoded": tally.decoded,
        "image_sizes": [
            {"width": width, "height": height, "count": count}
            for (width, height), count in tally.image_sizes.most_common(_LISTED_IMAGE_SIZES)
        ],
        "images_without_objects": tally.objects_per_image[0],
        "box_sizes": _box_sizes(tally.box_sizes),
        "caption_lengths": _spread(tally.caption_lengths),
        "unknown_tokens": tally.unknown_tokens,
        "channels": _channels(tally.levels) if tally.decoded else None,
    }


def _spread(counts: Counter[int]) -> Json | None:
    if not counts:
        return None
    values = sorted(counts)
    middle = np.searchsorted(np.cumsum([counts[value] for value in values]), counts.total() / 2)
    return {"count": counts.total(), "min": values[0], "median": values[middle], "max": values[-1]}


def _box_sizes(sizes: Counter[int]) -> Json | None:
    spread = _spread(sizes)
    small = sum(count for size, count in sizes.items() if size < _SMALL)
    large = sum(count for size, count in sizes.items() if size >= _LARGE)
    return spread and spread | {"small": small, "medium": sizes.total() - small - large, "large": large}


def _channels(levels: np.ndarray) -> Json:
    values, shares = np.arange(256) / 255, levels / levels.sum(axis=1, keepdims=True)
    mean = shares @ values
    std = np.sqrt((shares * (values - mean[:, None]) ** 2).sum(axis=1))
    return {"mean": mean.round(6).tolist(), "std": std.round(6).tolist()}


def _classes(inspection: Inspection) -> list[Json]:
    """A background or an unused parent is listed only if something carries its label."""
    manifest, tallies, classes = inspection.manifest, inspection.tallies, []
    in_masks = set().union(*(tally.mask_images for tally in tallies.values()))
    unnamed = sorted(in_masks - {item.label for item in manifest.classes})
    columns = {"counts": "mask_images" if _has_only_masks(manifest) else "classes"}
    columns |= {name: name for name in ("mask_images", "mask_pixels") if manifest.contents.class_masks}
    for item in [*(ClassInfo(label, None, unnamed_class(label, manifest)) for label in unnamed), *manifest.classes]:
        counts = {
            key: {split: getattr(tally, column)[item.label] for split, tally in tallies.items()}
            for key, column in columns.items()
        }
        if item.index is not None or item.label in in_masks or any(counts["counts"].values()):
            classes.append(msgspec.to_builtins(item) | counts)
    return classes


def _has_only_masks(manifest: Manifest) -> bool:
    """Whether class masks are the only labels that have classes."""
    has_others = manifest.contents.image_labels or any(split.objects for split in manifest.splits.values())
    return manifest.contents.class_masks and not has_others
