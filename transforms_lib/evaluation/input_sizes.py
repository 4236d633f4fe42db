"""The size at which the network saw each image, for outputs that do not say."""

from collections.abc import Sequence
from typing import NamedTuple

from transforms_lib.evaluation import placement
from transforms_lib.evaluation.batches import unknown_image
from transforms_lib.evaluation.image_names import AMBIGUOUS, ImageNames, kinds_ruled_out
from transforms_lib.evaluation.job import Job
from transforms_lib.images.geometry import Size
from transforms_lib.records import Sample


class SizedImage(NamedTuple):
    id: str
    file_name: str
    size: Size | None


class Candidates(NamedTuple):
    """What an output's name may stand for, until it is known which kind of name all the outputs have."""

    name: str
    sizes: list[Size | str]  # under each of ImageNames' readings, or why there is none
    ruled_out: set[int]


def sized_image(job: Job, sample: Sample, stored: Sequence[float] | None) -> SizedImage:
    """`stored` is the image's placement in the job's dataset, if it has one there."""
    unstored = (0, 0) if job.classes else (sample.width, sample.height)
    width, height = map(int, stored[placement.SOURCE]) if stored else unstored
    size = job.fit.geometry((width, height)).canvas if job.fit and width and height else None
    return SizedImage(sample.id, sample.file_name, size)


def candidates_for(names: Sequence[str], images: Sequence[SizedImage]) -> list[Candidates]:
    """`images` must include all that have the names' key among theirs."""
    known = ImageNames([image.id for image in images], [image.file_name for image in images])
    return [_candidates(name, known.readings(name), images) for name in names]


def _candidates(name: str, readings: list[int | None], images: Sequence[SizedImage]) -> Candidates:
    unsized = f"is for image {name!r}, whose size is unknown or which was dropped. State its size, or remove it."
    sizes = [
        unknown_image(name, found) if found is None or found == AMBIGUOUS else images[found].size or unsized
        for found in readings
    ]
    return Candidates(name, sizes, kinds_ruled_out(readings))
