"""The images that share a value of a field, and their figures. No slice is matched again."""

import collections
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from transforms_lib.errors import InputError, some_of
from transforms_lib.evaluation.analysis.outcomes import Outcomes, bootstrap_draws, interval_of
from transforms_lib.json_values import Fields, Json, flattened
from transforms_lib.records import Sample
from transforms_lib.selection.holdout import group_in_name
from transforms_lib.sources.catalog import FEDERATED_FIELDS, MASK_SUM, OF_OBJECTS
from transforms_lib.sources.values import to_id

NO_VALUE = "(none)"
_MOST_SLICES, _MOST_NUMBERS, _MOST_WHOLE_NUMBERS, _RANGES = 500, 10, 50, 5
_NOT_THE_USERS = (OF_OBJECTS, MASK_SUM, *FEDERATED_FIELDS)
_RESAMPLES = 200
_LONGEST_VALUE = 200
_EDGES = re.compile(r"(.+):(-?[\d.]+(?:,-?[\d.]+)*)")


class Slice(NamedTuple):
    field: str
    value: str
    images: np.ndarray  # for each, whether it is in the slice


def described(images: Sequence[Sample], scored: np.ndarray) -> list[Fields]:
    """Each scored image's own fields, those that all its objects share, and its file name and size."""
    rows = list[Fields]()
    for image in itertools.compress(images, scored):
        own = {name: value for name, value in image.fields.items() if name not in _NOT_THE_USERS}
        sides = {"width": image.width or None, "height": image.height or None}
        values = flattened(image.fields.get(OF_OBJECTS, {}) | own)
        flat = {name: value for name, value in values if _is_usable(value)}
        rows.append({name: side for name, side in sides.items() if side} | flat | {"file_name": image.file_name})
    return rows


def _is_usable(value: object) -> bool:
    return value not in (None, "", []) and value == value and len(str(value)) <= _LONGEST_VALUE  # so not NaN


def values_of(images: Sequence[Fields], ids: Sequence[str], name: str, flag: str) -> list[Any]:
    """Those of a field, or the first group of an expression in the file names. None where there is none."""
    if "(" in name and not any(name in image for image in images):
        paths = (str(image.get("file_name", "")) for image in images)
        values = [group_in_name(name, path, own) or None for path, own in zip(paths, ids, strict=True)]
        problem = "matches the name of no image. Correct it."
    else:
        values = [image.get(name) for image in images]
        known = sorted({key for image in images for key in image})
        problem = f"is no field of the images. They have: {some_of(known, 20) or 'none that were saved'}."
    if all(value is None for value in values):
        raise InputError(f"{flag} {name} {problem}")
    return values


def slices_of(images: Sequence[Sample], scored: np.ndarray, by: Sequence[str]) -> dict[str, Slice]:
    """By the value, or where there are several fields, by FIELD=VALUE."""
    fields, places, slices = described(images, scored) if by else [], np.flatnonzero(scored), {}
    for given in by:
        name, edges = found.groups() if (found := _EDGES.fullmatch(given)) else (given, "")
        values = values_of(fields, [images[place].id for place in places.tolist()], name, "--by")
        members = _members(name, values, edges)
        if len(members) > _MOST_SLICES:
            raise InputError(
                f"--by {name} has {len(members):,} values, and the limit is {_MOST_SLICES}. Choose another."
            )
        for value, rows in members.items():
            chosen = np.isin(np.arange(len(scored)), places[rows])
            slices[f"{name}={value}" if len(by) > 1 else value] = Slice(name, value, chosen)
    return slices


def _members(name: str, values: list[object], edges: str) -> dict[str, list[int]]:
    """Many numbers are put in ranges of about equal size. An image with a list is in the slice of each item."""
    stated = [value for value in values if value is not None]
    numbers = {_number(value) for value in stated}
    are_numbers = all(map(math.isfinite, numbers))
    if edges and not (are_numbers and all(math.isfinite(_number(edge)) for edge in edges.split(","))):
        raise InputError(f"--by {name}:{edges} asks for ranges, and not all its values are numbers. Give only {name}.")
    cuts = sorted(set(map(float, edges.split(",")))) if edges else []
    most = _MOST_WHOLE_NUMBERS if are_numbers and all(map(float.is_integer, numbers)) else _MOST_NUMBERS
    if not edges and are_numbers and len(numbers) > most:
        fifths = np.quantile(list(map(_number, stated)), np.arange(1, _RANGES) / _RANGES, method="higher")
        cuts = sorted(set(fifths.tolist()) - {min(numbers)}) or [sorted(numbers)[1]]
    members = collections.defaultdict(list)
    for row, value in enumerate(values):
        if value is None:
            members[1, 0.0, NO_VALUE].append(row)
        elif cuts:
            place = int(np.searchsorted(cuts, _number(value), "right"))
            members[0, float(place), _range(cuts, place)].append(row)
        else:
            for item in dict.fromkeys(map(as_text, value if isinstance(value, list) else [value])):
                members[0, _number(item) if are_numbers else 0.0, item].append(row)
    return {key[-1]: rows for key, rows in sorted(members.items())}


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else to_id(value)


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _range(cuts: list[float], place: int) -> str:
    low, high = (f"{cuts[at]:.12g}" if 0 <= at < len(cuts) else "" for at in (place - 1, place))
    return f"{low} to under {high}" if low and high else f"under {high}" if high else f"{low} or more"


def score_slices(
    slices: Mapping[str, Slice], scored: np.ndarray, outcomes: Outcomes, figures: Callable[[np.ndarray], Json]
) -> Json:
    """For metrics.json. `figures` gives those of some images, and the interval is that of the first."""
    entries = {}
    for key, (field, value, images) in slices.items():
        own = outcomes.of_images(images[scored])
        count, figure = len(own.image_ids), own.resampler()
        draws = bootstrap_draws(count, _RESAMPLES, seed=0)
        values = [figure(drawn) for drawn in draws if drawn[own.objects[0]].any()] if count > 1 else []
        entries[key] = {"field": field, "value": value, "images": count, **figures(images)}
        entries[key]["interval"] = interval_of(values) if values else None
    return {"slices": entries} if entries else {}


def weakest_first(metrics: Json) -> tuple[str, list[Json]]:
    """The name of the first figure, and the slices by it. Those with nothing to score come last."""
    name = next(name for name, value in metrics.items() if isinstance(value, float))
    return name, sorted(metrics.get("slices", {}).values(), key=lambda each: (each[name] < 0, each[name]))
