"""A user's function of each decoded image and its sample, which runs in the worker processes."""

import contextlib
import copy
import dataclasses
import functools
import hashlib
import pickle
import traceback
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace
from PIL import Image

from transforms_lib import arrays
from transforms_lib.conversion.code_digest import code_digest, helpers_digest
from transforms_lib.conversion.fields import clean_fields
from transforms_lib.conversion.fingerprints import digest, encode_sample
from transforms_lib.dataset.manifest import StepInfo
from transforms_lib.errors import InputError
from transforms_lib.json_values import Fields
from transforms_lib.parallel.process import by_value
from transforms_lib.records import Note, Sample
from transforms_lib.settings.conversion import Settings

StepFunction = Callable[[Image.Image, Sample], Sample]
BatchFunction = Callable[[list[Image.Image], list[Sample]], Sequence[Sample]]


@dataclasses.dataclass(frozen=True)
class Step:
    info: StepInfo
    pickled: bytes = dataclasses.field(repr=False)
    helpers: str | None

    @classmethod
    def of(cls, function: StepFunction | None, version: str | int | None) -> "Step | None":
        if function is None and version is None:
            return None
        if not callable(function):
            raise InputError(f"step can't be {function!r}. Give a function of an image and a sample.")
        try:
            pickled = by_value(function)
        except Exception as error:  # an object's own way of pickling may raise anything
            raise InputError(
                f"The step can't be sent to the workers: {error}. "
                "Have it make such things itself, in a function under `functools.cache`."
            ) from error
        helpers = helpers_digest(function)
        info = StepInfo(code_digest(function), None if version is None else str(version), helpers)
        return cls(info, pickled, helpers)

    def following(self, earlier: StepInfo | None, its_helpers: str | None) -> "Step":
        """A stored dataset may not say what its helpers were. They are then taken to be the same."""
        if earlier and its_helpers in (None, self.helpers):
            return dataclasses.replace(self, info=replace(self.info, helpers=earlier.helpers))
        return self

    def __call__(self, image: Image.Image, sample: Sample) -> Sample:
        """The sample with the step's fields, or with its drop as the last note."""
        with blaming(f"The step failed on {_about(sample)}"):
            result = _load(self.pickled)(image, copy.deepcopy(sample))  # so that changes made in place show too
        return accepted(sample, result)


@contextlib.contextmanager
def blaming(failure: str, frames: int = 100) -> Iterator[None]:
    """For a call of the user's own code, whose last `frames` the message shows."""
    try:
        yield
    except Exception as error:
        trace = "".join(traceback.format_tb(error.__traceback__)[2:][-frames:])
        raise InputError(f"{failure}: {type(error).__name__}: {error}\n{trace}") from error


def _about(sample: Sample) -> str:
    return f"image {sample.split}/{sample.id} ({sample.file_name})"


def accepted(sample: Sample, result: object) -> Sample:
    """What a step made of a sample, if it is allowed to."""
    if not isinstance(result, Sample):
        raise InputError(f"The step returned {type(result).__name__} for {_about(sample)}. Return the sample.")
    if result.dropped and result.listed:
        drop = next(note for note in result.notes if note.action == "dropped_image")
        return sample.with_drop(str(drop.reason), str(drop.detail))
    if changed := _changes(sample, result):
        raise InputError(
            f"The step changed the {' and '.join(changed)} of {_about(sample)}. It may only set fields, of the image "
            "or of its objects, or drop the image. Change anything else in a Beam step before PlanShards."
        )
    return clean_fields(result)


def step_recipe(settings: Settings, step: Step | None) -> str:
    return digest([settings.values("records"), step and step.info])


def step_key(recipe: str, sample: Sample) -> bytes:
    """Of all that a step's result depends on."""
    return hashlib.blake2b(recipe.encode() + b"".join(encode_sample(sample)), digest_size=16).digest()


def pack_result(before: Sample, after: Sample) -> bytes:
    objects = [item.fields for item in after.objects]
    return arrays.pack((after.fields, objects, after.notes[len(before.notes) :]))


def with_result(sample: Sample, packed: bytes) -> Sample:
    fields, of_objects, notes = arrays.unpack(packed, tuple[Fields, list[Fields | None], list[Note]])
    objects = [replace(item, fields=own) for item, own in zip(sample.objects, of_objects, strict=True)]
    return replace(sample, fields=fields, objects=objects, notes=[*sample.notes, *notes])


def _changes(before: Sample, after: Sample) -> list[str]:
    def shown(sample: Sample, name: str) -> str:
        """As text, in which NaN equals itself."""
        value = getattr(sample, name)
        return repr([replace(item, fields=None) for item in value] if name == "objects" else value)

    return [name for name in Sample.__struct_fields__ if name != "fields" and shown(before, name) != shown(after, name)]


@functools.lru_cache(4)
def _load(pickled: bytes) -> StepFunction:
    return pickle.loads(pickled)
