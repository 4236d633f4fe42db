"""What an export's metadata and the names of its outputs tell of its publisher, its head and its classes."""

import ast
import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from transforms_lib.errors import InputError
from transforms_lib.prediction.classes import NO_NAME
from transforms_lib.prediction.models.description import Description
from transforms_lib.settings.options import size

_TASKS = {
    "detect": "bbox",
    "segment": "segm",
    "pose": "keypoints",
    "obb": "obb",
    "semantic": "semantic",
    "classify": "classifier",
}


def with_metadata(plain: Description, outputs: Collection[str], metadata: Mapping[str, str], name: str) -> Description:
    try:
        if set(outputs) >= {"dets", "labels"} and _has_rfdetrs_shapes(plain):
            return _of_rfdetr(plain, metadata)
        task = metadata.get("task", "detect") if "stride" in metadata else "detect"
        if task not in _TASKS:
            raise InputError(
                f"{name} was exported for the task {task!r}. Give a model for one of: {', '.join(_TASKS)}."
            )
        return _for_task(_of_ultralytics(plain, metadata), _TASKS[task])
    except InputError:
        raise
    except (KeyError, ValueError):
        raise InputError(f"{name} has metadata, such as `names`, that makes no sense. Export it again.") from None


def _of_ultralytics(plain: Description, metadata: Mapping[str, str]) -> Description:
    """It writes each value as Python prints it. YOLOv5 writes only `names` and `stride`."""
    keys = "names", "imgsz", "stride", "args", "batch", "end2end"
    names, sides, stride, args, batch, is_end2end = (_literal(metadata.get(key)) for key in keys)
    listed = [names[number] for number in range(len(names))] if isinstance(names, dict | list) else ()
    has_nms = isinstance(args, dict) and bool(args.get("nms"))
    kind = f"{metadata.get('head')} {metadata.get('description')}".lower().replace("-", "")
    is_rtdetr, is_theirs = "rtdetr" in kind and len(plain.outputs) == 1, isinstance(stride, int) and bool(listed)
    if has_nms and isinstance(batch, int) and not plain.input.shape[0]:  # its loop over the images is unrolled
        plain = plain._replace(input=plain.input._replace(shape=(batch, *plain.input.shape[1:])))
    return plain._replace(
        names=tuple(map(str, listed)),
        head="rtdetr" if is_rtdetr else "end2end" if has_nms or is_end2end is True else None,
        size=size(sides)[::-1] if sides else None,
        stride=stride if is_theirs else None,
        protocol=("ultralytics" if sides or "task" in metadata else "yolov5") if is_theirs else None,
        has_threshold=has_nms,
    )


def _for_task(about: Description, task: str) -> Description:
    if task == "classifier":  # which it validates with torchvision's transforms, and no normalisation
        return about._replace(head=task, protocol=None, settings=(("input_scale", 1),))
    if task == "semantic":
        return about._replace(head=task)
    return about if task == "bbox" else about._replace(head=about.head or "yolov8", task=task)


def _literal(text: str | None) -> Any:
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text or "None")
    return None


class _RfDetr(msgspec.Struct):
    class_id_to_name: dict[int, str] = {}
    means: tuple[float, ...] | None = None
    stds: tuple[float, ...] | None = None
    num_select: int | None = None


def _has_rfdetrs_shapes(plain: Description) -> bool:
    """MMDeploy's outputs have the same names, and one label for each box."""
    return all(len(shape) >= 2 for shape in plain.outputs)


def _of_rfdetr(plain: Description, metadata: Mapping[str, str]) -> Description:
    """Only later releases write any metadata."""
    stated = msgspec.json.decode(metadata.get("rfdetr_inference", "{}"), type=_RfDetr)
    columns = plain.outputs[1][-1] or 0
    names = tuple(stated.class_id_to_name.get(column, NO_NAME) for column in range(columns))
    settings = ("mean", stated.means), ("std", stated.stds), ("max_det", stated.num_select)
    return plain._replace(
        names=names * bool(stated.class_id_to_name), head="rtdetr", protocol="rfdetr", settings=settings
    )
