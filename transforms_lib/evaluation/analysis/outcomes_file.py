"""outcomes.npz: enough of an evaluation to score any sample of its images again, with no boxes and no truth."""

import io
import json
import zipfile
import zlib
from typing import NamedTuple

import numpy as np

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.evaluation.analysis.matches import Matches
from transforms_lib.evaluation.metrics.scorers import IOUS

NAME = "outcomes.npz"


class Outcomes(NamedTuple):
    rules: str  # in words
    image_ids: list[str]  # of those that were scored
    class_names: list[str]
    objects: np.ndarray  # the image and the class of each that counts, as two rows
    detections: np.ndarray  # likewise, ranked
    claimed: np.ndarray  # IoU × detection: 0 for a hit, NO_OBJECT or IGNORED
    errors: np.ndarray  # of each image, at the threshold of errors.csv


def encode(matches: Matches, scored: np.ndarray, conf: float) -> bytes:
    truth, found, (metric, iou) = matches.truth.objects(matches.truth.counted), matches.detections, matches.rules
    rules = f"{metric} for {found.iou_type}" if not matches.rules.are_vocs else f"{metric} at IoU {iou:g}"
    words = rules, [truth.image_ids[image] for image in np.flatnonzero(scored)], truth.class_names
    place, small = scored.cumsum() - 1, np.min_scalar_type(max(len(scored), len(truth.class_names)))
    content = io.BytesIO()
    np.savez(
        content,
        words=np.frombuffer(json.dumps(words).encode(), np.uint8),
        objects=np.array([place[truth.images], truth.classes], small),
        detections=np.array([place[found.images], found.classes], small),
        claimed=matches.claimed_at([iou] if matches.rules.are_vocs else IOUS).clip(max=0).astype(np.int8),
        errors=matches.errors_per_image(conf)[scored],
    )
    return content.getvalue()


def read(folder: str) -> Outcomes:
    path = storage.join(folder, NAME)
    try:
        with np.load(io.BytesIO(storage.read(path))) as arrays:
            rules, image_ids, class_names = json.loads(arrays["words"].tobytes())
            return Outcomes(rules, image_ids, class_names, *(arrays[name] for name in Outcomes._fields[3:]))
    except (FileNotFoundError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is missing or damaged, so these scores can't be compared. "
            f"Run `shardwright evaluate` on {storage.join(folder, 'detections.json')} to write it."
        ) from None
