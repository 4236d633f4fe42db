"""A module for each kind of score. `settings.registry.TASKS` lists them, and `boxes` has the base of the others."""

import functools
import pkgutil

from transforms_lib.evaluation.tasks.boxes import Boxes
from transforms_lib.settings.registry import TASKS


@functools.cache
def task_of(iou_type: str) -> Boxes:
    return pkgutil.resolve_name(f"{__name__}.{TASKS[iou_type]}")()
