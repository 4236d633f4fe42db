"""Whether one model is better than another, from the outcomes.npz that each evaluation leaves.

The bootstrap is not hotcoco's, whose interval is about a fifth narrower than that of drawing with replacement.
"""

import collections
import json

import numpy as np

from transforms_lib import storage
from transforms_lib.errors import InputError, ScoreTooLowError, some_of
from transforms_lib.evaluation.analysis.outcomes import Outcomes, bootstrap_draws, interval_of
from transforms_lib.evaluation.analysis.slices import as_text, values_of
from transforms_lib.evaluation.metrics.ranking import RECALL_POINTS
from transforms_lib.json_values import Json
from transforms_lib.settings.evaluation import ComparisonSettings
from transforms_lib.settings.options import parse_values

_METRICS = (*RECALL_POINTS, "semantic", "classification", "multilabel")
_LISTED = 20
_SAME_TRUTH = "Score both on the same truth and split."


class _Run:
    def __init__(self, folder: str) -> None:
        self.folder, self.metrics = folder, _read_metrics(folder)
        self.outcomes = outcomes = Outcomes.read(folder)
        self.errors = dict(zip(outcomes.image_ids, outcomes.arrays["errors"].tolist(), strict=True))
        self.objects = collections.Counter(
            (outcomes.image_ids[image], outcomes.class_names[index]) for image, index in outcomes.objects.T.tolist()
        )
        self._figure = outcomes.resampler()
        self._places = np.array(outcomes.image_ids, object).argsort().argsort()

    def figure(self, draws: np.ndarray) -> float:
        """With each image, in the order of their ids, counted as often as it was drawn."""
        return self._figure(draws[self._places])

    def groups(self, by: str | None) -> np.ndarray:
        """A number for each image, in the order of their ids. One that has no value is a group by itself."""
        ids = self.outcomes.image_ids
        values = values_of(self.outcomes.fields, ids, by, "--group-by") if by else [None] * len(ids)
        keys = [f" {name}" if value is None else f"={as_text(value)}" for name, value in zip(ids, values, strict=True)]
        return np.unique(np.array(keys, object), return_inverse=True)[1][self._places.argsort()]


def compare(a: storage.PathLike, b: storage.PathLike, **settings: object) -> Json:
    """What `shardwright compare --json` prints, for two folders that `evaluate` wrote. `delta` is B's less A's.

    `settings` are the command's flags by name. With `fail_if_worse`, it raises ScoreTooLowError if B is clearly worse.
    """
    given = ComparisonSettings(**parse_values(ComparisonSettings, settings))
    first, second = _Run(storage.absolute(a)), _Run(storage.absolute(b))
    _refuse_unlike(first, second)
    figures = _changes(*({k: v for k, v in run.metrics.items() if isinstance(v, float)} for run in (first, second)))
    if not figures:
        raise InputError(f"No object counts in {first.folder} or {second.folder}, so there is no AP to compare.")
    groups = first.groups(given.group_by)
    if given.group_by and not groups.any():
        raise InputError(f"--group-by {given.group_by} puts all the images in one group, so nothing can be resampled.")
    low, high = _interval(first, second, groups, given)
    result = {
        "a": first.folder,
        "b": second.folder,
        "figure": (figure := next(iter(figures))),
        "delta": figures[figure]["delta"],
        "interval": [low, high],
        "resamples": given.resamples,
        "seed": given.seed,
        **({"group_by": given.group_by, "groups": int(groups.max()) + 1} if given.group_by else {}),
        "images_compared": len(first.errors),
        "figures": figures,
        "classes": _greatest("name", _changes(first.metrics["per_class"], second.metrics["per_class"])),
        "images": _greatest("id", _changes(first.errors, second.errors)),
    }
    if given.fail_if_worse and high < 0:
        raise ScoreTooLowError(f"B is clearly worse: its {figure} is lower by {-high:.4f} to {-low:.4f}.", result)
    return result


def _read_metrics(folder: str) -> Json:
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


def _interval(first: _Run, second: _Run, groups: np.ndarray, settings: ComparisonSettings) -> list[float]:
    draws = (drawn[groups] for drawn in bootstrap_draws(int(groups.max()) + 1, settings.resamples, settings.seed))
    return interval_of([second.figure(drawn) - first.figure(drawn) for drawn in draws])


def _changes(a: dict[str, float], b: dict[str, float]) -> dict[str, dict[str, float]]:
    """Of what both have a value for."""
    shared = (name for name in a if min(a[name], b.get(name, -1)) >= 0)
    return {name: {"a": a[name], "b": b[name], "delta": b[name] - a[name]} for name in shared}


def _greatest(key: str, changes: dict[str, dict[str, float]]) -> list[Json]:
    names = sorted((name for name in changes if changes[name]["delta"]), key=lambda name: -abs(changes[name]["delta"]))
    return [{key: name, **changes[name]} for name in names[:_LISTED]]
