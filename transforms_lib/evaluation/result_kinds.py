"""Tell another tool's results from a model's tensors, and which task they are for."""

import contextlib
import re

from transforms_lib import storage
from transforms_lib.errors import ShardwrightError
from transforms_lib.settings.evaluation import EvaluationSettings
from transforms_lib.settings.prediction import SUFFIXES, is_json

DOTA_FILE = re.compile(r"/Task1_([^/]+)\.txt$")
MASK_SUFFIXES = (".png", ".tif", ".tiff")
_GLANCED = 1000  # bytes of a file, or files of a folder


def task_of_results(outputs: str, settings: EvaluationSettings) -> str | None:
    """That which another tool's results are for, or None where the outputs are tensors."""
    if outputs.lower().endswith((".csv", ".tsv")):
        return "classifier"
    if is_json(outputs):
        with contextlib.suppress(OSError, ShardwrightError):  # a launcher need have no access to it
            is_open = not (settings.iou_type or settings.head_spec.task)
            if is_open and b'"poly"' in storage.read(outputs, 0, _GLANCED).replace(b"\0", b""):
                return "obb"
        return settings.task
    if settings.cfg or settings.protocol or settings.head not in (None, "semantic"):
        return None
    names = [file.path for file in filter(None, [storage.stat(outputs), *storage.glance(outputs, _GLANCED)])]
    if any(map(DOTA_FILE.search, names)):
        return "obb"
    has_tensors = any(name.lower().endswith(SUFFIXES) for name in names)
    return "semantic" if not has_tensors and any(name.lower().endswith(MASK_SUFFIXES) for name in names) else None
