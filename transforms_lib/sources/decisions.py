"""Answers each question about a source once, from all of its evidence, or stops where that does not settle it."""

import collections
import math

from msgspec.structs import replace

from transforms_lib.dataset.manifest import Decisions
from transforms_lib.errors import InputError, some_of
from transforms_lib.iterables import grouped
from transforms_lib.records import Object, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.source import Source
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.parsers.shapes import corners, drop_object, outlined, to_corners
from transforms_lib.sources.splits import meaning_of
from transforms_lib.sources.survey import LARGEST_FRACTION, UNSIZED, Counts, Survey, weigh_boxes

_NEARLY_ALL = 0.95
_ENOUGH_TO_TELL, _ENOUGH_WITHOUT_SIZES = 3, 50  # boxes
_MANY_CROWDS = 10
_SAY_WHICH = "Say which with --box-format xywh|xyxy|cxcywh."


def decide(source: Source, catalog: Catalog, earlier: Decisions | None, with_pixels: bool) -> Decisions:
    """`earlier` is what a run on this source has decided before, which stands unless the files now contradict it."""
    survey, settings = catalog.survey, source.settings
    earlier = earlier if earlier and earlier.format == catalog.format else None
    has_masks = source.stores_masks and survey.total["outlines"] > 0
    decisions = Decisions(
        catalog.format or "",
        tuple(catalog.splits),
        tuple(split for split in catalog.splits if _is_unlabelled(split, survey.counts[split])),
        tuple(split for split in catalog.splits if source.is_predicted(split, survey)),
        source.ids,
        class_separator=(earlier and earlier.class_separator) or _class_separator(survey.class_lists),
        masks=True if has_masks else False if catalog.has_masks and settings.masks is False else None,
        keypoints=_keypoints(survey, earlier.keypoints if earlier else {}),
        federated=catalog.is_federated,
    )
    if source.has_open_boxes and _boxes(survey.total):
        decisions = _with_boxes(decisions, source, survey, earlier)
    if with_pixels and (examples := [own for kind, own in sorted(survey.examples.items()) if kind != UNSIZED]):
        from transforms_lib.sources.pixels import with_pixel_decisions  # the codecs are slow to load

        images = [example.image for own in examples for example in own]
        decisions = with_pixel_decisions(decisions, images, settings, earlier)
    return decisions


def _is_unlabelled(split: str, counts: Counts) -> bool:
    return meaning_of(split) == "test" and counts["no label file"] > 0 and not counts["label file"]


def _class_separator(cells: set[str]) -> str | None:
    """What divides `car person` and not `traffic light`: the parts stand alone too, or recur in many mixtures."""
    for separator in "|;, ":
        lists = [parts for cell in cells if len(parts := _parts(cell, separator)) > 1]
        stand_alone = sum(cells.issuperset(parts) for parts in lists)
        are_mixtures = len(lists) > 2 * len(set().union(*lists)) and len(set(map(len, lists))) > 1
        if lists and (separator == "|" or 2 * stand_alone > len(lists) or are_mixtures):
            return separator
    return None


def _parts(cell: str, separator: str) -> list[str]:
    return list(filter(None, map(str.strip, cell.split(separator))))


def _keypoints(survey: Survey, earlier: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """In the order of the alphabet, after those that have their place already."""
    names = grouped(sorted(survey.keypoints))
    return {name: tuple(dict.fromkeys([*earlier.get(name, ()), *points])) for name, points in names.items()}


def _boxes(counts: Counts) -> int:
    return counts["pixels"] + counts["fractions"] + counts["either"]


def _with_boxes(decisions: Decisions, source: Source, survey: Survey, earlier: Decisions | None) -> Decisions:
    total, path = survey.total, source.origin.path
    are_fractions = total["fractions"] > total["pixels"] or not total["pixels"]
    if not (total["fractions"] or total["pixels"]) and earlier and earlier.box_units:
        are_fractions = earlier.box_units == "fractions"
    for split, counts in sorted(survey.counts.items()) if not are_fractions else ():
        if counts["fractions"] > counts["pixels"] or counts["fractions"] >= max(_ENOUGH_TO_TELL, counts["pixels"] / 10):
            raise InputError(
                f"The boxes of {path} are in pixels, but {counts['fractions']:,} of split {split!r} look like "
                "fractions of the image. Put them all in one unit, or give each file of labels as a SOURCE."
            )
    box_format = source.settings.box_format
    if survey.assumes_box_format:
        box_format = _box_format(source, survey, are_fractions, earlier.box_format if earlier else None)
    return replace(decisions, box_format=box_format, box_units="fractions" if are_fractions else "pixels")


def _box_format(source: Source, survey: Survey, are_fractions: bool, earlier: str | None) -> str:
    """x, y, width, height, unless the boxes speak against that."""
    counts, path = survey.total, source.origin.path
    if are_fractions and not earlier:
        raise InputError(
            f"The boxes of {path} lie within 0-1, so they look normalised, and such fractions may start with a "
            f"corner or the centre. {_SAY_WHICH}"
        )
    if are_fractions or (earlier and counts[earlier] >= _NEARLY_ALL * _boxes(counts)):
        return earlier or "xywh"
    if counts["area of xyxy"] >= _NEARLY_ALL * _boxes(counts):
        return "xyxy"
    unsized = survey.examples.get(UNSIZED, [])
    is_varied = len({example.objects[0].box for example in unsized}) >= _ENOUGH_TO_TELL
    if counts["xyxy"] == _boxes(counts) >= _ENOUGH_WITHOUT_SIZES and is_varied:
        raise InputError(
            f"The boxes of {path} all look like two corners, and not like a corner and a size. {_SAY_WHICH}"
        )
    if unsized and _fitting(counts) and not earlier:  # a nightly run opens no old image
        counts = _with_real_sizes(survey)
    over = counts["over the edge"]
    is_many = over >= max(_ENOUGH_TO_TELL, _boxes(counts) / 4) or (2 * over > _boxes(counts) and not source.usual_xywh)
    if is_many and (fitting := _fitting(counts)):
        raise InputError(
            f"Of {_boxes(counts):,} boxes of {path}, {over:,} leave their images if they are x, y, width, height. "
            f"They fit as {fitting}. {_SAY_WHICH}"
        )
    return "xywh"


def _fitting(counts: Counts) -> str | None:
    return next((name for name in ("xyxy", "cxcywh") if counts[name] >= _NEARLY_ALL * _boxes(counts)), None)


def _with_real_sizes(survey: Survey) -> Counts:
    from transforms_lib.images.decoding import read_sizes  # the codecs are slow to load

    examples, counts = survey.examples[UNSIZED], Counts()
    for example, size in zip(examples, read_sizes([example.image for example in examples]), strict=True):
        weigh_boxes(counts, example.objects, *(size or (0, 0)))
    return counts


def refuse_doubtful(source: Source, survey: Survey, decisions: Decisions) -> None:
    """Stop where the labels were read as they stand, but are unlikely to mean that."""
    settings, total, path = source.settings, survey.total, source.origin.path
    if total["scored"] and settings.conf is None and {"score", "confidence"}.isdisjoint(settings.fields):
        raise InputError(
            f"{total['scored']:,} objects of {path} have a score, so they are a model's detections. To take them for "
            "labels, give the least score to keep, as in --conf 0.25. To score them, use `shardwright evaluate`."
        )
    crowds, objects = total["crowds"], total["objects"]
    are_many = crowds == objects > 1 or (2 * crowds > objects and crowds >= _MANY_CROWDS)
    if not settings.crowds and (total["brushed crowds"] or are_many):
        raise InputError(
            f"{crowds:,} of the {objects:,} objects of {path} are marked as crowds, which training "
            "skips. CVAT marks every brush mask so. Clear the marks with --crowds objects, or give --crowds keep."
        )
    for split, counts in sorted(survey.counts.items()) if not settings.keep_unannotated else ():
        bare, images = counts["no label file"], counts["no label file"] + counts["label file"]
        if 2 * bare > images and split not in decisions.unlabelled_splits:
            raise InputError(
                f"{bare:,} of the {images:,} images of split {split!r} in {path} have no label file. Check where the "
                "labels lie. If these are backgrounds, give --keep-unannotated; or leave them out with --split."
            )
    _refuse_unread_splits(path, survey, settings, decisions)


def _refuse_unread_splits(path: str, survey: Survey, settings: Settings, decisions: Decisions) -> None:
    """A column whose first rows were all of one split."""
    values = collections.defaultdict(set)
    for column, split in survey.split_values:
        values[column].add(split)
    for column, splits in sorted(values.items()) if len(decisions.splits) == 1 else ():
        if "" not in splits and len(set(map(meaning_of, splits))) > 1 and column not in settings.fields:
            raise InputError(
                f"The column {column!r} of {path} holds {some_of(sorted(splits))}, and all would be one split. "
                f"Follow it with --columns split={column}, or only store it with --fields {column}."
            )


def changes_samples(source: Source, catalog: Catalog) -> bool:
    """Most sources are what their readers assumed, and are spared a pass over the samples."""
    [decided] = catalog.decisions.values()
    has_other_boxes = decided.box_units == "fractions" or _other_format(source, decided)
    has_own_pixels = decided.pixel_range or decided.background is not None
    has_own_labels = decided.keypoints or decided.class_separator
    return bool(has_other_boxes or has_own_pixels or has_own_labels or _fills_boxes(source, decided))


def _fills_boxes(source: Source, decided: Decisions) -> bool:
    """With --masks the reader has done so."""
    return bool(decided.masks and source.fills_boxes and source.settings.masks is None)


def _other_format(source: Source, decided: Decisions) -> str | None:
    return decided.box_format if not source.settings.box_format and decided.box_format != "xywh" else None


def follow(sample: Sample, source: Source, decided: Decisions) -> Sample:
    """Make a sample as it was read into what the decisions say that it is."""
    if box_format := _other_format(source, decided):
        for item in sample.objects:
            item.box = item.box and to_corners([round(number, 9) for number in _as_stated(item)], box_format)
    if decided.box_units == "fractions" and (sample.objects or source.is_table):
        _as_fractions(sample)
    for item in sample.objects if _fills_boxes(source, decided) else ():
        if item.box and item.area is None and not item.segmentation:
            filled = outlined(None, [corners(item.box)])
            item.area, item.segmentation = filled.area, filled.segmentation
    if separator := decided.class_separator:
        sample = sample.with_classes(part for name in sample.classes for part in _parts(name, separator))
    if decided.keypoints and sample.keypoint_names:
        _order_keypoints(sample, decided.keypoints)
    if decided.pixel_range or decided.background is not None:
        from transforms_lib.sources.pixels import follow_pixel_decisions

        follow_pixel_decisions(sample, decided, source.settings)
    return sample


def _as_stated(item: Object) -> list[float]:
    x1, y1, x2, y2 = item.box or (0, 0, 0, 0)
    return [x1, y1, x2 - x1, y2 - y1]


def _as_fractions(sample: Sample) -> None:
    stated, pixels = sample.objects, sample.width * sample.height
    sample.objects, sample.normalized = [], True
    for item in stated:
        if item.box and math.isfinite(sum(item.box)) and max(_as_stated(item)) > LARGEST_FRACTION:
            drop_object(sample, "bad_line", f"the box {list(item.box)} is in pixels, though the others are fractions")
        else:
            item.area = item.area / pixels if item.area and item.area > 1 and pixels else None  # given in pixels
            sample.objects.append(item)


def _order_keypoints(sample: Sample, orders: dict[str, tuple[str, ...]]) -> None:
    for item in sample.objects:
        if item.keypoints and item.name in orders:
            names = sample.keypoint_names[item.name]
            points = {name: item.keypoints[3 * at : 3 * at + 3] for at, name in enumerate(names)}
            item.keypoints = [value for name in orders[item.name] for value in points.get(name, (0.0, 0.0, 0.0))]
    sample.keypoint_names = {name: orders[name] for name in sample.keypoint_names}
