"""`--where`: the columns that a sample has, and the samples that a condition leaves out."""

import difflib
import math
from collections.abc import Callable, Collection, Iterator, Sequence

import pyarrow as pa
from msgspec.structs import replace

from transforms_lib.errors import InputError, some_of
from transforms_lib.images.decoding import read_sizes
from transforms_lib.json_values import Fields, flattened
from transforms_lib.records import EMBEDDING, Sample, builtin
from transforms_lib.selection.expressions import Condition, UnfitRowError, conditions_of
from transforms_lib.selection.filters import is_filtered, leave_out

SIZE = ("width", "height")
_FLAGS = ("crowd", "difficult", "truncated")
_OBJECT = pa.struct({"name": pa.string(), "box": pa.list_(pa.float64()), **dict.fromkeys(_FLAGS, pa.bool_())})
# For a source that has no column of the name.
_OF_EVERY_IMAGE: dict[str, Callable[[Sample], object]] = {
    "id": lambda sample: sample.id,
    "split": lambda sample: sample.split,
    "file_name": lambda sample: sample.file_name,
    "caption": lambda sample: next(iter(sample.captions), None),
    "captions": lambda sample: sample.captions,
    "classes": lambda sample: sample.classes,
    "objects": lambda sample: [{name: getattr(item, name) for name in _OBJECT.names} for item in sample.objects],
}


def columns_in(expression: str) -> set[str]:
    return {name for condition in conditions_of(expression) for name in condition.columns}


def _values(sample: Sample) -> Fields:
    """A column of the source comes before a computed field of its name, which is not known as early."""
    return {name.lower(): value for name, value in flattened(sample.fields)} | sample.columns


def names_in(samples: list[Sample]) -> set[str]:
    return {name for sample in samples for name in _values(sample)}


def with_sizes(samples: list[Sample]) -> Iterator[Sample]:
    """Among their columns. An image is opened only if nothing states its size."""
    stated = [{"width": each.width, "height": each.height} | _stated_size(each) for each in samples]
    unknown = [
        None if all(size.values()) or each.dropped else each.image for each, size in zip(samples, stated, strict=True)
    ]
    for sample, size, measured in zip(samples, stated, read_sizes(unknown), strict=True):
        size = dict(zip(SIZE, measured, strict=True)) | _stated_size(sample) if measured else size
        yield replace(sample, columns=sample.columns | size)


def _stated_size(sample: Sample) -> Fields:
    return {name: sample.columns[name] for name in SIZE if sample.columns.get(name)}


def filtered(samples: list[Sample], expression: str, known: Collection[str], is_late: bool = False) -> list[Sample]:
    """By those conditions whose columns are `known`, which means that some sample has them.

    Unless it `is_late`, and so faults may have cost a sample its columns, a missing image can be unwanted too.
    """
    samples = list(samples)
    for condition in _decidable(expression, known):
        places = [place for place, sample in enumerate(samples) if _is_judged(sample, condition, is_late)]
        for place, sample in zip(places, _judged([samples[place] for place in places], condition, known), strict=True):
            samples[place] = sample
    return samples


def _decidable(expression: str, known: Collection[str]) -> list[Condition]:
    return [each for each in conditions_of(expression) if each.columns <= {*known, *_OF_EVERY_IMAGE}]


def _is_judged(sample: Sample, condition: Condition, is_late: bool) -> bool:
    """An image that can't be measured is left for writing to drop, and to say why."""
    if (
        not sample.listed
        or is_filtered(sample)
        or any(sample.columns.get(name) == 0 for name in condition.columns.intersection(SIZE))
    ):
        return False
    faults = {note.reason for note in sample.notes if note.action == "dropped_image"}
    return not faults or (faults == {"missing_image"} and not is_late)


def _judged(samples: Sequence[Sample], condition: Condition, known: Collection[str]) -> Iterator[Sample]:
    rows = [_row(sample, condition.columns, known) for sample in samples]
    try:
        verdicts = condition.holds_for(rows, {"objects": pa.list_(_OBJECT)})
    except UnfitRowError as error:
        sample = samples[error.place]
        raise InputError(
            f"--where {condition.sql} fails on image {sample.split}/{sample.id}{_shown(rows[error.place])}: {error}. "
            "Correct it. TRY_CAST(column AS DOUBLE) makes a number of text."
        ) from None
    for sample, row, holds in zip(samples, rows, verdicts, strict=True):
        yield sample if holds else leave_out(sample, "where_false", f"it fails {condition.sql:.200}{_shown(row)}")


def _row(sample: Sample, names: Collection[str], known: Collection[str]) -> Fields:
    """NaN is null, as SQL would take it for the greatest of all numbers."""
    values = _values(sample)
    row = {
        name: builtin(values.get(name) if name in known else _OF_EVERY_IMAGE[name](sample)) for name in sorted(names)
    }
    return {name: None if isinstance(value, float) and math.isnan(value) else value for name, value in row.items()}


def _shown(row: dict[str, object]) -> str:
    return "".join(f", with {name} = {value!r:.80}" for name, value in row.items())


def checked(known: set[str], expression: str, embeds: bool) -> set[str]:
    """Where no step is left that could add a field. So a slip is told before any image is fetched or embedded."""
    to_come = {*SIZE, EMBEDDING} if embeds else set(SIZE)
    if not columns_in(expression) <= {*known, *to_come, *_OF_EVERY_IMAGE}:
        raise _no_such_column(columns_in(expression), known | to_come, "no image has", "")
    return known


def undecided(known: Collection[str], expression: str) -> str:
    """What is left for the step's fields."""
    return " AND ".join(each.sql for each in conditions_of(expression) if each not in _decidable(expression, known))


def awaiting_step(sample: Sample, expression: str, known: Collection[str]) -> Sample:
    """With just what is `undecided` and its columns, which then count in its fingerprint."""
    names, values = sorted(columns_in(expression).intersection(known)) if expression else [], _values(sample)
    return replace(sample, where=expression, columns={name: values.get(name) for name in names})


def after_step(sample: Sample) -> Sample:
    known = names_in([sample])
    if not columns_in(sample.where) <= {*known, *_OF_EVERY_IMAGE}:
        about = f"neither the source nor the step gives image {sample.split}/{sample.id}"
        raise _no_such_column(columns_in(sample.where), known, about, " Have the step set it, if only to None.")
    return filtered([sample], sample.where, known, is_late=True)[0]


def _no_such_column(named: set[str], known: Collection[str], lack: str, remedy: str) -> InputError:
    present = sorted({*known, *_OF_EVERY_IMAGE, *SIZE})
    name = min(named.difference(present))
    close = difflib.get_close_matches(name, present, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"There are {some_of(present, 40)}. Text goes in 'single quotes'."
    return InputError(f"--where names the column {name!r}, which {lack}. {hint}{remedy}")
