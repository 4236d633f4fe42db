"""`batch_step=`: a user's function of a list of decoded images and their samples."""

import copy
import functools
import threading

from msgspec.structs import replace
from PIL import Image

from transforms_lib.conversion.code_digest import code_digest, helpers_digest
from transforms_lib.conversion.fingerprints import encode_sample
from transforms_lib.conversion.models.base import BatchModel, Compute
from transforms_lib.conversion.step import BatchFunction, accepted, blaming, pack_result, with_result
from transforms_lib.conversion.write.record import Opened
from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings.prediction import PredictionSettings


class BatchStep(BatchModel):
    name = "batch steps"
    holds_whole_images = True

    def __init__(self, function: BatchFunction | None, version: str | int | None) -> None:
        if not callable(function):
            raise InputError(f"batch_step can't be {function!r}. Give a function of images and samples.")
        self._function, self._code = function, (code_digest(function), helpers_digest(function), str(version))

    def recipe(self, sample: Sample) -> object:
        return self._code, encode_sample(replace(sample, columns={}))[0]

    def prepare(self, opened: Opened) -> Image.Image:
        return opened.for_step()

    def load(self, placement: PredictionSettings) -> Compute:
        return functools.partial(self._call, threading.Lock())

    def _call(self, lock: threading.Lock, samples: list[Sample], images: list[Image.Image]) -> list[bytes]:
        sized = zip(samples, (image.size for image in images), strict=True)
        given = [replace(sample.in_pixels(*size), width=size[0], height=size[1]) for sample, size in sized]
        about = f"{len(given)} images, such as {given[0].split}/{given[0].id}"
        with lock, blaming(f"The batch step failed on {about}"):
            results = self._function(images, copy.deepcopy(given))
            results = list(results) if hasattr(results, "__iter__") else []
        if len(results) != len(given):
            raise InputError(
                f"The batch step returned {len(results)} samples for {about}. "
                "Return them all in order, and drop one with `sample.with_drop(reason)`."
            )
        return [pack_result(before, accepted(before, after)) for before, after in zip(given, results, strict=True)]

    def apply(self, sample: Sample, result: bytes) -> Sample:
        """A sample that it dropped keeps the result, which marks that as no fault of the source."""
        sample = with_result(sample, result)
        return replace(sample, step_result=result) if sample.dropped else sample
