"""A dataset's records as the truth, or as the proof that its source still has the labels that were converted."""

import collections
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from transforms_lib.conversion.repairs import TOO_SMALL, place_objects, screen
from transforms_lib.dataset.manifest import Contents, LedgerLine, read_ledger
from transforms_lib.dataset.reader import Unreadable, read_past_damage
from transforms_lib.dataset.whole_images import read_whole_images
from transforms_lib.errors import InputError, some_of
from transforms_lib.evaluation.plan import EvaluationPlan, records_serve
from transforms_lib.images.geometry import Fit, Geometry
from transforms_lib.images.resizing import mask_sum
from transforms_lib.records import Annotation, Note, Object, Sample, StoredObject, WholeImage
from transforms_lib.sources.catalog import MASK_SUM

_BOX_DECIMALS, _AREA_DECIMALS = 3, 2  # which undo the float32 of a TFRecord
_SAME_PIXELS, _SAME_SHARE = 0.01, 1e-3
_ANNOTATIONS = msgspec.msgpack.Decoder(list[Annotation])


Filtered = Mapping[str, list[LedgerLine]]  # the objects that --min-box left out, by image


class StoredShard(NamedTuple):
    images: list[tuple[Sample, Geometry]]  # with their objects only if they serve as the truth
    annotations: bytes  # packed, where they must prove the source


def read_stored(shard: int, plan: EvaluationPlan) -> StoredShard:
    images, annotations = [], []
    for item in _whole_images(shard, plan):
        if isinstance(item, Unreadable):  # the model's step names it, and it is not scored
            images.append((Sample(str(plan.split), item.id, "", None), Fit().geometry((0, 0))))
            continue
        stored = item.annotation
        images.append((_as_sample(replace(stored, objects=[]) if plan.source else stored, plan), Geometry.of(stored)))
        if plan.dataset and (plan.checks_source or plan.dataset.contents.fields):
            objects = [_scored_parts(each, plan.task.label) for each in stored.objects if plan.checks_source]
            fields = stored.fields | ({MASK_SUM: item.class_mask_crc} if _checks_masks(plan) else {})
            annotations.append(replace(stored, objects=objects, captions=[], tokens=[], fields=fields))
    return StoredShard(images, msgspec.msgpack.encode(annotations))


def _whole_images(shard: int, plan: EvaluationPlan) -> Iterator[WholeImage | Unreadable]:
    from transforms_lib.dataset.reader import open_dataset

    dataset = open_dataset(str(plan.settings.dataset), plan.split)
    if dataset.manifest.made_with.tile:
        yield from read_whole_images(dataset, shard)
        return
    positions = dataset.positions_in(shard)
    for item in read_past_damage(dataset, positions) if plan.model else dataset.read(positions):
        if isinstance(item, Unreadable):
            yield item
        else:
            yield WholeImage(item.annotation, mask_sum(item.class_mask) if _checks_masks(plan) else None)


def _checks_masks(plan: EvaluationPlan) -> bool:
    return plan.checks_source and plan.task.label == "class_masks"


def _scored_parts(item: StoredObject, label: str | None) -> StoredObject:
    parts = {"masks": "mask", "keypoints": "keypoints", "corners": "corners"}
    return replace(item, fields={}, **{name: msgspec.UNSET for own, name in parts.items() if own != label})


def _as_sample(stored: Annotation, plan: EvaluationPlan) -> Sample:
    geometry = Geometry.of(stored)
    objects = list(_in_source_pixels(stored, geometry, plan)) if stored.objects else []
    sample = Sample(str(plan.split), stored.id, stored.file_name, None, *geometry.source, objects)
    sample.fields = stored.fields
    return sample.with_classes(stored.classes)


def _in_source_pixels(stored: Annotation, geometry: Geometry, plan: EvaluationPlan) -> Iterator[Object]:
    boxes = geometry.unmap_boxes(np.array([item.box for item in stored.objects])).round(_BOX_DECIMALS)
    states_areas = plan.dataset and plan.dataset.source_format == "coco"
    for item, box in zip(stored.objects, boxes.tolist(), strict=True):
        area = round(item.area / math.prod(geometry.scale), _AREA_DECIMALS)
        is_of_box = math.isclose(area, (box[2] - box[0]) * (box[3] - box[1]), rel_tol=_SAME_SHARE)
        is_unstated = is_of_box and not states_areas and plan.task.share_of_box != 1
        unmapped = Object(item.name, tuple(box), item.label, None if is_unstated else area, item.crowd, item.difficult)
        plan.task.from_stored(unmapped, item, geometry)
        yield unmapped


def as_converted(
    plan: EvaluationPlan, samples: Sequence[Sample], packed: Iterable[bytes]
) -> tuple[Sequence[Sample], list[str]]:
    """The labels as they were converted, before any filter of objects, and a warning if the source has others now."""
    stored = [annotation for part in packed for annotation in _ANNOTATIONS.decode(part)]
    fields = {each.id: each.fields for each in stored if each.fields}  # which a step may have added
    samples = [replace(each, fields=each.fields | fields[each.id]) if each.id in fields else each for each in samples]
    if not plan.dataset or plan.settings.truth:
        return samples, []
    filtered = collections.defaultdict(list)
    for line in read_ledger(plan.dataset.folder, [TOO_SMALL] if plan.dataset.min_box else []):
        if line.split == plan.split:
            filtered[line.id].append(line)
    if not plan.source:
        return [_unfiltered(sample, filtered, plan) for sample in samples], []
    now = {sample.id: sample for sample in samples if sample.listed}
    if plan.task.label == "class_masks":  # which are compared where they are read
        return [now.get(each.id) or _as_sample(each, plan) for each in stored], []
    if not (changed := sorted(each.id for each in stored if not _gives(now.get(each.id), each, filtered, plan))):
        return samples, []
    cause = f"The source of {plan.settings.dataset} now has other labels for {some_of(changed)}"
    warning = records_serve(plan, cause)
    return [_unfiltered(_as_sample(each, plan), filtered, plan) for each in stored], [warning]


def _unfiltered(sample: Sample, filtered: Filtered, plan: EvaluationPlan) -> Sample:
    lines = filtered.get(sample.id, [])
    objects = [Object(**msgspec.structs.asdict(line.object)) for line in lines if line.object]
    if lines and not plan.settings.head_spec.task and (len(objects) < len(lines) or plan.task.label):
        raise InputError(
            f"{plan.settings.dataset} lacks the objects that --min-box left out, which a model must find too. "
            "Give its source's labels as --truth, or if it was merged or renamed, convert it without --min-box."
        )
    return replace(sample, objects=sample.objects + objects)


def _gives(sample: Sample | None, stored: Annotation, filtered: Filtered, plan: EvaluationPlan) -> bool:
    """Whether converting the sample again would give the stored objects."""
    assert plan.dataset
    if sample is None:
        return False
    geometry, notes = Geometry.of(stored), list[Note]()
    if plan.dataset.rescaled and sample.width and sample.height:
        geometry = geometry._replace(source=(sample.width, sample.height))
    names = plan.dataset.names if plan.reading.classes else None
    objects = screen(replace(sample, notes=[]), names, drop_empty=False).in_pixels(*geometry.source).objects
    label = plan.task.label
    scored = Contents(**{label: getattr(plan.dataset.contents, label)}) if label else Contents()
    placed = place_objects(objects, geometry, scored, notes, plan.dataset.min_box)
    too_small = [note.detail for note in notes if note.reason == TOO_SMALL]
    if len(placed) != len(stored.objects) or too_small != [line.detail for line in filtered.get(stored.id, ())]:
        return False
    return all(map(_is_same, placed, stored.objects))


def _is_same(one: StoredObject, other: StoredObject) -> bool:
    ours, theirs = ([*item.box, *(item.keypoints or ()), *(item.corners or ())] for item in (one, other))
    return (
        (one.name, one.crowd, one.difficult, one.mask) == (other.name, other.crowd, other.difficult, other.mask)
        and math.isclose(one.area, other.area, rel_tol=_SAME_SHARE, abs_tol=_SAME_PIXELS)
        and len(ours) == len(theirs)
        and math.dist(ours, theirs) <= _SAME_PIXELS
    )
