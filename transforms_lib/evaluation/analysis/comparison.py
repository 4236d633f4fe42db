"""Whether one model is better than another, from the outcomes.npz that each evaluation leaves.

The bootstrap is not hotcoco's, whose interval is about a fifth narrower than that of drawing with replacement.
"""

import collections
import dataclasses
import io
import json
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from transforms_lib import storage
from transforms_lib.errors import InputError, some_of
from transforms_lib.evaluation.analysis.matches import Matches
from transforms_lib.evaluation.confusions import Confusions, Rankings, ious, mean
from transforms_lib.evaluation.metrics.coco import IOUS
from transforms_lib.evaluation.metrics.ranking import RECALL_POINTS, Ranking, mean_ap
from transforms_lib.settings.evaluation import ComparisonSettings
from transforms_lib.settings.options import parse_values

NAME = "outcomes.npz"
_METRICS = (*RECALL_POINTS, "semantic", "classification", "multilabel")
_LISTED = 20
_SAME_TRUTH = "Score both on the same truth and split."


class Outcomes(NamedTuple):
    rules: str  # in words
    image_ids: list[str]  # of those that were scored
    class_names: list[str]
    objects: np.ndarray  # the image and the class of each that counts, as two rows
    errors: np.ndarray  # of each image, at the threshold of errors.csv
    # Ranked `detections`, as `objects`, and what they `claimed` at each IoU. Or `confusions`, and a Verdict's arrays.
    arrays: dict[str, np.ndarray]


def encode(matches: Matches, scored: np.ndarray, conf: float) -> bytes:
    truth, found, (metric, iou) = matches.truth.objects(matches.truth.counted), matches.detections, matches.rules
    kind = "" if matches.rules.are_vocs and found.iou_type == "bbox" else f" for {found.iou_type}"
    place, small = scored.cumsum() - 1, np.min_scalar_type(max(len(scored), len(truth.class_names)))
    return pack(
        metric + kind + f" at IoU {iou:g}" * matches.rules.are_vocs,
        [truth.image_ids[image] for image in np.flatnonzero(scored)],
        truth.class_names,
        objects=np.array([place[truth.images], truth.classes], small),
        detections=np.array([place[found.images], found.classes], small),
        claimed=matches.claimed_at([matches.rules.least_iou] if matches.rules.are_vocs else IOUS)
        .clip(max=0)
        .astype(np.int8),
        errors=matches.errors_per_image(conf)[scored],
    )


def pack(rules: str, image_ids: list[str], class_names: list[str], **arrays: Any) -> bytes:
    content = io.BytesIO()
    np.savez(content, words=np.frombuffer(json.dumps((rules, image_ids, class_names)).encode(), np.uint8), **arrays)
    return content.getvalue()


def read(folder: str) -> Outcomes:
    path = storage.join(folder, NAME)
    try:
        with np.load(io.BytesIO(storage.read(path))) as arrays:
            rules, image_ids, class_names = json.loads(arrays["words"].tobytes())
            return Outcomes(rules, image_ids, class_names, arrays["objects"], arrays["errors"], dict(arrays))
    except (FileNotFoundError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is missing or damaged, so these scores can't be compared. "
            f"Run `shardwright evaluate` on {storage.join(folder, 'detections.json')} to write it."
        ) from None


class _Run:
    def __init__(self, folder: str) -> None:
        self.folder, self.metrics = folder, _read_metrics(folder)
        self.outcomes = outcomes = read(folder)
        self.errors = dict(zip(outcomes.image_ids, outcomes.errors.tolist(), strict=True))
        self.objects = collections.Counter(
            (outcomes.image_ids[image], outcomes.class_names[index]) for image, index in outcomes.objects.T.tolist()
        )
        self._figure = _resampler(self.metrics["metric"], outcomes)
        self._places = np.array(outcomes.image_ids, object).argsort().argsort()

    def figure(self, draws: np.ndarray) -> float:
        """With each image, in the order of their ids, counted as often as it was drawn."""
        return self._figure(draws[self._places])


def _resampler(metric: str, outcomes: Outcomes) -> Callable[[np.ndarray], float]:
    """From a weight for each image to the run's first figure."""
    arrays, classes = outcomes.arrays, len(outcomes.class_names)
    if metric == "multilabel":
        rankings = Rankings(arrays["scores"], arrays["labelled"])
        return lambda weights: mean(rankings.aps(weights))
    if metric == "semantic":
        return lambda weights: mean(ious(Confusions(*arrays["confusions"]).totals(classes, weights)))
    if metric == "classification":
        return lambda weights: 1 - float(weights @ outcomes.errors / weights.sum())
    images, ranking = arrays["detections"][0], Ranking(arrays["detections"][1], arrays["claimed"])

    def ap(weights: np.ndarray) -> float:
        objects = np.bincount(outcomes.objects[1], weights[outcomes.objects[0]], classes)
        return mean_ap(ranking.aps(objects, RECALL_POINTS[metric], weights[images]), objects)

    return ap


def compare(a: storage.PathLike, b: storage.PathLike, **settings: Any) -> dict[str, Any]:
    """What `shardwright compare --json` prints, for two folders that `evaluate` wrote. `delta` is B's less A's.

    `settings` are the command's flags by name: `resamples` and `seed`.
    """
    given = ComparisonSettings(**parse_values(ComparisonSettings, settings))
    first, second = _Run(storage.absolute(a)), _Run(storage.absolute(b))
    _refuse_unlike(first, second)
    figures = _changes(*({k: v for k, v in run.metrics.items() if isinstance(v, float)} for run in (first, second)))
    if not figures:
        raise InputError(f"No object counts in {first.folder} or {second.folder}, so there is no AP to compare.")
    return {
        "a": first.folder,
        "b": second.folder,
        "figure": (figure := next(iter(figures))),
        "delta": figures[figure]["delta"],
        "interval": _interval(first, second, given),
        **dataclasses.asdict(given),
        "images_compared": len(first.errors),
        "figures": figures,
        "classes": _greatest("name", _changes(first.metrics["per_class"], second.metrics["per_class"])),
        "images": _greatest("id", _changes(first.errors, second.errors)),
    }


def _read_metrics(folder: str) -> dict[str, Any]:
    path = storage.join(folder, "metrics.json")
    try:
        metrics = json.loads(storage.read_text(path)) if storage.stat(path) else None
    except json.JSONDecodeError:
        metrics = None
    if not (isinstance(metrics, dict) and metrics.get("metric") in _METRICS and "per_class" in metrics):
        raise InputError(f"{folder} has no whole metrics.json. Give the --out of a finished `shardwright evaluate`.")
    return metrics


def _refuse_unlike(first: _Run, second: _Run) -> None:
    both = f"{first.folder} and {second.folder}"
    if first.outcomes.rules != second.outcomes.rules:
        raise InputError(
            f"{both} were scored by different rules: {first.outcomes.rules}, and {second.outcomes.rules}. "
            "Score both with the same --metric, --iou-type and --match-iou."
        )
    if images := sorted(first.errors.keys() ^ second.errors.keys()):
        raise InputError(f"{both} can't be paired, as only one has these images: {some_of(images)}. {_SAME_TRUTH}")
    if images := sorted({image for (image, _), _ in first.objects.items() ^ second.objects.items()}):
        raise InputError(f"{both} were scored against different labels, in {some_of(images)}. {_SAME_TRUTH}")


def _interval(first: _Run, second: _Run, settings: ComparisonSettings) -> list[float]:
    random, count = np.random.default_rng(settings.seed), len(first.errors)
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(settings.resamples))
    return np.percentile([second.figure(drawn) - first.figure(drawn) for drawn in draws], [2.5, 97.5]).tolist()


def _changes(a: dict[str, float], b: dict[str, float]) -> dict[str, dict[str, float]]:
    """Of what both have a value for."""
    shared = (name for name in a if min(a[name], b.get(name, -1)) >= 0)
    return {name: {"a": a[name], "b": b[name], "delta": b[name] - a[name]} for name in shared}


def _greatest(key: str, changes: dict[str, dict[str, float]]) -> list[dict[str, Any]]:
    names = sorted((name for name in changes if changes[name]["delta"]), key=lambda name: -abs(changes[name]["delta"]))
    return [{key: name, **changes[name]} for name in names[:_LISTED]]
