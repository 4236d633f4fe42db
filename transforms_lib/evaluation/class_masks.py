"""Bring each predicted class mask to its true one, and count their pixels. Only those counts leave a worker."""

import collections
import functools
import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from transforms_lib import storage
from transforms_lib.dataset.reader import Dataset, open_dataset
from transforms_lib.dataset.whole_images import class_mask_of, spans_of
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.evaluation.ground_truth import GroundTruth
from transforms_lib.evaluation.image_names import ImageNames
from transforms_lib.evaluation.model_outputs import covered_images, tile_geometry
from transforms_lib.evaluation.output_files import OutputFile, torch_decoding
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.tasks.semantic import Semantic
from transforms_lib.images.class_masks import ClassMask, read_class_mask
from transforms_lib.images.encoding import decode_png
from transforms_lib.images.geometry import Geometry, Size
from transforms_lib.images.resizing import WIDE_VOID, map_mask, mask_sum, void_of
from transforms_lib.images.tiles import whole_of
from transforms_lib.prediction.checkpoints import Piece, read_piece
from transforms_lib.prediction.plan import PredictionPlan
from transforms_lib.prediction.postprocess import DecodedBatch
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import MOST_TILED_PIXELS
from transforms_lib.sources.catalog import MASK_SUM
from transforms_lib.sources.files.listing import stem_of

Place = list[OutputFile] | tuple[Piece, PredictionPlan]  # where some predictions lie


class Held(NamedTuple):
    place: Place
    outputs: list[tuple[str, str]]  # the path and the name of each


class TrueImage(NamedTuple):
    position: int
    sample: Sample
    stored: Geometry | None


class Work(NamedTuple):
    place: Place
    images: dict[str, TrueImage]  # by the name of the prediction


class Counted(NamedTuple):
    image: int
    cells: np.ndarray  # as `Semantic.count` gives them, with WIDE_VOID for either void
    channels: int = 0  # of the model, where its outputs say
    device: str = "cpu"
    is_changed: bool = False  # whether the source's mask is no longer the one that was converted


class Prediction(NamedTuple):
    name: str
    mask: np.ndarray
    channels: int = 0
    device: str = "cpu"


def held_in_files(group: list[OutputFile], plan: EvaluationPlan) -> list[Held]:
    if plan.is_results_file:
        return [Held(group, [(each.file.path, each.name) for each in group])]
    names = ((each, torch_decoding().read_names(each.file, each.name)) for each in group)
    return [Held([each], [(each.file.path, name) for name in own]) for each, own in names]


def share_out(plan: EvaluationPlan, truth: GroundTruth, held: Sequence[Held]) -> list[Work]:
    held = _by_whole_image(held) if plan.settings.tile and not (plan.model or plan.is_results_file) else held
    held = sorted((each for each in held if each.outputs), key=lambda each: each.outputs[0])
    paths, names = ([output[column] for each in held for output in each.outputs] for column in (0, 1))
    images, scored = covered_images(plan, truth, paths, _as_the_truth_has_them(names, truth.images))
    positions, work = iter(images), []
    for each in held:
        own = {name: at for (_, name), at in zip(each.outputs, positions, strict=False) if scored[at]}
        work.append(
            Work(each.place, {name: TrueImage(at, truth.images[at], truth.geometries[at]) for name, at in own.items()})
        )
    return [each for each in work if each.images]


def _by_whole_image(held: Sequence[Held]) -> list[Held]:
    """From files of saved outputs, which may each have tiles of several images."""
    files: dict[str, dict[str, OutputFile]] = collections.defaultdict(dict)
    for place, outputs in held:
        for path, name in outputs:
            files[whole_of(name)[0]][path] = place[0]  # type: ignore[assignment]
    return [Held(list(own.values()), [(min(own), image)]) for image, own in files.items()]


def _as_the_truth_has_them(names: Sequence[str], images: Sequence[Sample]) -> list[str]:
    """A file may be named as its true mask is, or may end otherwise than its image's, as Cityscapes allows."""
    known = ImageNames((image.id, image.file_name) for image in images)
    ids: dict[str, set[str]] = {}
    for image in images:
        stem = stem_of(image.file_name)
        for alias in {
            stem,
            stem.removesuffix("_leftImg8bit"),
            stem_of(image.class_mask.path) if image.class_mask else stem,
        }:
            ids.setdefault(alias, set()).add(image.id)

    def by_start(name: str) -> str:
        words = posixpath.basename(name).split("_")
        found = next(filter(None, (ids.get("_".join(words[:end])) for end in range(len(words), 0, -1))), ())
        return min(found) if len(found) == 1 else name

    return [by_start(name) if known.readings(name)[-1] is None else name for name in names]


def count_pixels(work: Work, plan: EvaluationPlan) -> list[Counted]:
    reader = TrueMasks(plan)
    return [reader.count(work.images[each.name], each) for each in predictions_in(work, plan)]


def predictions_in(work: Work, plan: EvaluationPlan) -> Iterator[Prediction]:
    if isinstance(work.place, tuple):
        yield from _in_batches(read_piece(*work.place).batches, work)
    elif plan.is_results_file:
        wanted = (each for each in work.place if each.name in work.images)
        yield from (Prediction(each.name, _read_file(each.file, work.images[each.name].sample)) for each in wanted)
    else:
        decoding = torch_decoding()
        saved = (image for each in work.place for image in decoding.read_outputs(each.file, each.name))
        placed = (
            image._replace(geometry=_geometry(plan, true, image.name, image.geometry))
            for image in saved
            if (true := work.images.get(whole_of(image.name)[0] if plan.settings.tile else image.name))
        )
        batches = decoding.decode_all(((image, (1, 1)) for image in placed), plan.settings, 0, False)
        if plan.settings.tile:
            from transforms_lib.prediction.tiled_outputs import merged  # which loads shapely

            batches = list(merged(batches, plan.settings, False))
        yield from _in_batches(batches, work)


def _geometry(plan: EvaluationPlan, true: TrueImage, name: str, saved: Geometry | None) -> Geometry | None:
    if plan.settings.tile:
        return saved or tile_geometry(plan, name, true.stored)
    return plan.mapping_back(true.sample, true.stored, saved)


def _in_batches(batches: Sequence[DecodedBatch], work: Work) -> Iterator[Prediction]:
    for batch in batches:
        for name, png in zip(batch.names, batch.class_masks, strict=True):
            if name in work.images:
                yield Prediction(name, decode_png(png), batch.channels, batch.device)


def _read_file(file: storage.File, true: Sample) -> np.ndarray:
    """In any form that the truth's own masks could have."""
    try:
        mask = ClassMask(storage.content(file), MOST_TILED_PIXELS)
        is_indices = not (mask.is_colored or (true.mask_colors and mask.has_white and mask.is_black_and_white))
        return mask.indices(b"" if is_indices else true.mask_colors)[0]
    except UnusableImageError as error:
        raise InputError(f"{file.path} {error.detail}. Save each prediction as a PNG of class numbers.") from None


class TrueMasks:
    def __init__(self, plan: EvaluationPlan) -> None:
        self._plan = plan

    def count(self, image: TrueImage, prediction: Prediction) -> Counted:
        predicted, (truth, is_changed) = prediction.mask, self.read(image)
        if truth is None:
            return Counted(image.position, np.zeros((3, 0), int), prediction.channels, prediction.device)
        cells = Semantic().count(truth, self.placed(image, predicted, truth.shape[::-1]))
        cells[0, cells[0] == void_of(truth)] = WIDE_VOID
        if truth.itemsize == 1 or not self._plan.is_results_file:  # beside 16 bits, a file's 255 is a class
            cells[1, cells[1] == void_of(predicted)] = WIDE_VOID
        return Counted(image.position, cells, prediction.channels, prediction.device, is_changed)

    def placed(self, image: TrueImage, predicted: np.ndarray, size: Size) -> np.ndarray:
        """At the size of the true mask."""
        own: Size = predicted.shape[1], predicted.shape[0]
        if own == size:
            return predicted
        geometry = self._plan.geometry(size, image.stored) if self._plan.fit else None
        if geometry and own == geometry.canvas:
            return geometry._replace(source=size).unmap_mask(predicted, void_of(predicted))
        if not self._plan.is_results_file:
            return map_mask(predicted, Geometry(own, size, (0, 0), size))
        raise InputError(
            f"The prediction for image {image.sample.id} is {own[0]}x{own[1]}, and its true mask {size[0]}x{size[1]}. "
            "Save it at that size, or say how the image was resized with --resize and --size."
        )

    def read(self, image: TrueImage) -> tuple[np.ndarray | None, bool]:
        """The source's mask if that is the one that was converted, else the record's; and whether it was another."""
        sample, stored, plan = image.sample, image.stored, self._plan
        is_checked, mask = stored is not None and MASK_SUM in sample.fields, None
        try:
            if sample.class_mask:
                mask = read_class_mask(sample, MOST_TILED_PIXELS, plan.reading.reduce_zero_label)[0]
        except UnusableImageError as error:
            if not is_checked:
                raise InputError(
                    f"Image {sample.id} of {plan.truth_path} {error.detail}. Correct it, or use --only."
                ) from None
        if not stored or (plan.source and not is_checked):
            return mask, False
        if is_checked and sample.fields[MASK_SUM] == mask_sum(
            None if mask is None else map_mask(mask, stored, void_of(mask))
        ):
            return mask, False
        if plan.dataset and plan.dataset.is_tiled:
            return class_mask_of(self._dataset, self._spans[sample.id], stored.source), is_checked
        mask = self._dataset.get(sample.id).class_mask
        return mask if mask is None or stored.is_identity else stored.unmap_mask(mask, void_of(mask)), is_checked

    def beside(self, image: TrueImage, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The true mask and the prediction at one size, for the report."""
        if (truth := self.read(image)[0]) is None:
            return None
        return truth, self.placed(image, predicted, (truth.shape[1], truth.shape[0]))

    @functools.cached_property
    def _spans(self) -> dict[str, range]:
        return spans_of(self._dataset)

    @functools.cached_property
    def _dataset(self) -> Dataset:
        return open_dataset(str(self._plan.settings.dataset), self._plan.split)


def read_again(plan: EvaluationPlan, work: Sequence[Work], image: int) -> tuple[np.ndarray, np.ndarray] | None:
    [(place, name, true)] = (
        (each.place, name, true) for each in work for name, true in each.images.items() if true.position == image
    )
    return TrueMasks(plan).beside(true, next(predictions_in(Work(place, {name: true}), plan)).mask)
