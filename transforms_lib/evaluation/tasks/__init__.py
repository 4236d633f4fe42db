"""A module for each kind of score. `settings.registry.TASKS` lists them, and `base` has what they all provide."""

import functools
import pkgutil

from transforms_lib.evaluation.tasks.base import Task
from transforms_lib.evaluation.tasks.boxes import Boxes
from transforms_lib.settings.registry import TASKS


@functools.cache
def task_named(name: str) -> Task:
    return pkgutil.resolve_name(f"{__name__}.{TASKS[name]}")()


def task_of(iou_type: str) -> Boxes:
    """For a kind of detection."""
    task = task_named(iou_type)
    assert isinstance(task, Boxes)
    return task
