"""Which classes the category ids of a results file stand for."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from transforms_lib.errors import InputError
from transforms_lib.evaluation.ground_truth import GroundTruth
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.setup_check import aps_by_classes, is_clearly_better
from transforms_lib.prediction.classes import NO_CLASS
from transforms_lib.prediction.coco_classes import COCO_NAMES
from transforms_lib.prediction.postprocess import RawDetections
from transforms_lib.settings.prediction import NUMBERINGS
from transforms_lib.sources.catalog import some_of

_OF_ULTRALYTICS = ("index-from-1", "coco", "source", "index", "dataset")  # the likeliest first
_ENOUGH_OBJECTS = 10  # to tell a numbering from a model's mistakes


def with_numbering(
    raw: RawDetections,
    plan: EvaluationPlan,
    truth: GroundTruth,
    numbers: Sequence[int],
    stated: Collection[int],
    is_of_ultralytics: bool,
) -> RawDetections:
    """`numbers` has the category id of each channel, and `stated` those that the file uses.

    The format says that they are the truth's ids. That is in doubt only where they can't be, where the truth has none
    of its own, or where the file or `--names` tells of a model's own order. Then the matches decide.
    """
    settings, classes = plan.settings, truth.classes
    meanings = {kind: classes.numbered(kind) for kind in (_OF_ULTRALYTICS if is_of_ultralytics else NUMBERINGS)}
    if settings.names and not settings.numbering:  # which then lists the classes by ascending id
        meanings["source"] = dict(zip(sorted(classes.category_ids), classes.of_channel.tolist(), strict=False))
    orders = {kind: np.array([own.get(number, NO_CLASS) for number in numbers], int) for kind, own in meanings.items()}
    fitting = [kind for kind, own in meanings.items() if own.keys() >= set(stated)]
    kind, is_open = settings.numbering or "source", is_of_ultralytics or bool(settings.names)
    if not settings.numbering and fitting and (is_open or "source" not in fitting or truth.source_format == "yolo"):
        aps = aps_by_classes(truth.table, raw, {each: orders[each] for each in (*fitting, "source")})
        best = max(fitting, key=aps.__getitem__)
        is_telling = "source" not in fitting or len(truth.table.images) >= _ENOUGH_OBJECTS
        is_same = all(meanings[best][number] == meanings["source"].get(number) for number in stated)
        if not is_same and (is_open or (is_telling and is_clearly_better(aps[best], aps["source"]))):
            kind, said = best, f"The category ids were taken as {NUMBERINGS[best]}, as with --numbering {best}."
            notes, warnings = ((said,), raw.warnings) if is_open else ((), (said, *raw.warnings))
            raw = dataclasses.replace(raw, notes=notes, warnings=warnings)
    if unknown := sorted(set(stated) - meanings[kind].keys()):
        lacked = f"{plan.outputs} has category ids that the truth lacks: {some_of(map(str, unknown))}."
        of_larger_model = classes.left_out | (COCO_NAMES.keys() if len(classes.names) < len(COCO_NAMES) else set())
        if not settings.numbering and not of_larger_model.issuperset(unknown):
            raise InputError(f"{lacked} {_remedy(fitting)}. Or write the truth's own ids.")
        raw = dataclasses.replace(raw, warnings=(*raw.warnings, f"{lacked} Their detections are not scored."))
    return dataclasses.replace(raw, class_of_channel=orders[kind])


def _remedy(fitting: Collection[str]) -> str:
    if kind := next((kind for kind in NUMBERINGS if kind in fitting), None):
        return f"They fit --numbering {kind}, which takes them as {NUMBERINGS[kind]}"
    return "If the model has more classes, say how they are numbered with --numbering and --names"
