"""A results file of COCO's or DOTA's as detections: its images, its coverage, and the classes of its category ids."""

import collections
import dataclasses
import re
from collections.abc import Collection, Sequence

import msgspec
import numpy as np

from transforms_lib import storage
from transforms_lib.detection.coco_classes import COCO_NAMES
from transforms_lib.detection.detections import Detections
from transforms_lib.errors import InputError, some_of
from transforms_lib.evaluation.ground_truth import GroundTruth
from transforms_lib.evaluation.image_names import AMBIGUOUS, ImageNames, find_images
from transforms_lib.evaluation.metrics.matching import best_of_each_image
from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.result_kinds import DOTA_FILE
from transforms_lib.evaluation.setup_check import (
    Candidate,
    Placing,
    aps_by_classes,
    in_order,
    is_clearly_better,
    usual_fits,
)
from transforms_lib.evaluation.tasks import task_of
from transforms_lib.images.geometry import Fit
from transforms_lib.images.tiles import whole_of
from transforms_lib.prediction.classes import NO_CLASS, ClassMapping, match_names
from transforms_lib.prediction.postprocess import Postprocess
from transforms_lib.settings.options import MAX_SIDE
from transforms_lib.settings.prediction import NUMBERINGS, is_json
from transforms_lib.sources.parsers.predictions import Result

_OF_ULTRALYTICS = ("index-from-1", "coco", "source", "index", "dataset")  # the likeliest first
_ENOUGH_OBJECTS = 10  # to tell a numbering from a model's mistakes
_NOTICEABLE_SHARE, _FEW_IMAGES = 0.1, 5
_NOT_FINITE = re.compile(r"[\[:,]\s*(NaN|-?Infinity)\s*[,}\]]")


def with_numbering(
    raw: Candidate,
    plan: EvaluationPlan,
    truth: GroundTruth,
    numbers: Sequence[int],
    stated: Collection[int],
    is_of_ultralytics: bool,
) -> Candidate:
    """`numbers` has the category id of each channel, and `stated` those that the file uses.

    The format says that they are the truth's ids. That is in doubt only where they can't be, where the truth has none
    of its own, or where the file or `--names` tells of a model's own order. Then the matches decide.
    """
    settings, classes = plan.settings, truth.classes
    meanings = {kind: classes.numbered(kind) for kind in (_OF_ULTRALYTICS if is_of_ultralytics else NUMBERINGS)}
    if settings.names and not settings.numbering:  # which then lists the classes by ascending id
        meanings["source"] = dict(zip(sorted(classes.category_ids), classes.of_channel.tolist(), strict=False))
    orders = {kind: np.array([own.get(number, NO_CLASS) for number in numbers], int) for kind, own in meanings.items()}
    fitting = [kind for kind, own in meanings.items() if own.keys() >= set(stated)]
    kind, is_open = settings.numbering or "source", is_of_ultralytics or bool(settings.names)
    if not settings.numbering and fitting and (is_open or "source" not in fitting or truth.source_format == "yolo"):
        aps = aps_by_classes(truth.table, raw, {each: orders[each] for each in (*fitting, "source")})
        best = max(fitting, key=aps.__getitem__)
        is_telling = "source" not in fitting or len(truth.table.images) >= _ENOUGH_OBJECTS
        is_same = all(meanings[best][number] == meanings["source"].get(number) for number in stated)
        if not is_same and (is_open or (is_telling and is_clearly_better(aps[best], aps["source"]))):
            kind, said = best, f"The category ids were taken as {NUMBERINGS[best]}, as with --numbering {best}."
            notes, warnings = ((said,), raw.warnings) if is_open else ((), (said, *raw.warnings))
            raw = dataclasses.replace(raw, notes=notes, warnings=warnings)
    if unknown := sorted(set(stated) - meanings[kind].keys()):
        lacked = f"{plan.outputs} has category ids that the truth lacks: {some_of(map(str, unknown))}."
        of_larger_model = classes.left_out | (COCO_NAMES.keys() if len(classes.names) < len(COCO_NAMES) else set())
        if not settings.numbering and not of_larger_model.issuperset(unknown):
            raise InputError(f"{lacked} {_remedy(fitting)}. Or write the truth's own ids.")
        raw = dataclasses.replace(raw, warnings=(*raw.warnings, f"{lacked} Their detections are not scored."))
    return dataclasses.replace(raw, postprocess=dataclasses.replace(raw.postprocess, class_of_channel=orders[kind]))


def _remedy(fitting: Collection[str]) -> str:
    if kind := next((kind for kind in NUMBERINGS if kind in fitting), None):
        return f"They fit --numbering {kind}, which takes them as {NUMBERINGS[kind]}"
    return "If the model has more classes, say how they are numbered with --numbering and --names"


class _Image(msgspec.Struct):
    id: int | str


class _Document(msgspec.Struct):
    annotations: list[Result]
    images: list[_Image] | None = None  # that the model ran on


def read_results(plan: EvaluationPlan, truth: GroundTruth) -> Candidate:
    path, settings = plan.outputs, plan.settings
    document, unscored = (_parse_results(path), []) if is_json(path) else _read_dota(path, truth.classes)
    results = document.annotations
    if settings.tile and results and whole_of(str(results[0].image_id))[1]:
        raise InputError(
            f"{path} has results for tiles, and scores are those of whole images. Give the model itself, or its "
            "outputs as OutputWriter saves them, which are then merged."
        )
    images = _images_of(results, truth, path)
    owners = [truth.images[image] if truth.usable[image] else None for image in images] if plan.task.label else []
    own = task_of(settings.task).from_results(results, owners, truth.table, path)
    numbers, channels = _channels(results, truth.classes)
    scored = truth.usable & (_seen(plan, truth, images, document.images) | (not settings.subset))
    table = in_order(Detections(images, channels, *_boxes_and_scores(path, results), **own), scored)
    table = table if settings.conf is None else table[table.scores >= settings.conf]
    table = best_of_each_image(table, settings.max_det) if settings.max_det else table
    placings = _placings(plan, truth, table)
    place = placings.pop(f"--boxes {settings.boxes}", None)
    if settings.boxes != "source" and not place:
        raise InputError(
            f"--boxes {settings.boxes} needs the size of every image, and `resized` also how each was resized. "
            "Give --dataset, or --images with --resize and --size."
        )
    geometries = place and {image: place(image) for image in np.flatnonzero(scored).tolist()}
    raw = Candidate(
        table,
        scored,
        Postprocess(truth.classes.of_numbers(numbers, "source"), geometries),
        max_det=settings.max_det,
        other_placings=placings,
        other_classes={f"--numbering {kind}": truth.classes.of_numbers(numbers, kind) for kind in NUMBERINGS},
    )
    stated = {numbers[channel] for channel in np.unique(channels).tolist()}
    if is_json(path):
        raw = with_numbering(raw, plan, truth, numbers, stated, is_of_ultralytics=_name_their_files(results))
    of_coverage = (
        ()
        if settings.subset and document.images
        else _check_coverage(plan, truth, images, raw.postprocess.class_of_channel[channels])
    )
    return dataclasses.replace(raw, warnings=(*raw.warnings, *unscored, *of_coverage))


def _name_their_files(results: Sequence[Result]) -> bool:
    return bool(results) and all(isinstance(result.file_name, str) for result in results)


def _images_of(results: Sequence[Result], truth: GroundTruth, path: str) -> np.ndarray:
    """By their files' names where they give those, since a stem that is a number may be another image's id."""
    if _name_their_files(results):
        names = list(dict.fromkeys(result.file_name for result in results))
        known = ImageNames(("", image.file_name) for image in truth.images)
        image_of = dict(zip(names, known.find_all([name.replace("\\", "/") for name in names]), strict=True))
        if {None, AMBIGUOUS}.isdisjoint(image_of.values()):
            return np.array([image_of[result.file_name] for result in results], int)
    ids = list(dict.fromkeys(result.image_id for result in results))
    by_id = dict(zip(ids, find_images(truth.images, [path] * len(ids), list(map(str, ids))), strict=True))
    return np.array([by_id[result.image_id] for result in results], int)


def _channels(results: Sequence[Result], classes: ClassMapping) -> tuple[list[int], np.ndarray]:
    """The truth's category ids and then the file's others, and the position of each result's among them."""
    numbers = [*classes.category_ids, *sorted({result.category_id for result in results} - {*classes.category_ids})]
    channel_of = {number: channel for channel, number in enumerate(numbers)}
    return numbers, np.array([channel_of[result.category_id] for result in results], int)


def _seen(plan: EvaluationPlan, truth: GroundTruth, images: np.ndarray, listed: list[_Image] | None) -> np.ndarray:
    """For each image, whether the file shows that the model ran on it."""
    ids = [str(image.id) for image in listed or ()] if plan.settings.subset else []
    return np.isin(
        np.arange(len(truth.images)), np.union1d(images, find_images(truth.images, [plan.outputs] * len(ids), ids))
    )


def _check_coverage(
    plan: EvaluationPlan, truth: GroundTruth, images: np.ndarray, classes: np.ndarray
) -> tuple[str, ...]:
    """Warnings. A list of results does not tell an image in which nothing was found from one that was never seen."""
    settings, count = plan.settings, len(truth.images)
    entries = np.bincount(images, minlength=count)
    findable = truth.table.counted & (np.isin(truth.table.classes, classes) | (not len(classes)))
    with_objects = np.bincount(truth.table.images[findable], minlength=count) > 0
    blank = np.flatnonzero((truth.usable if settings.subset else with_objects) & (entries == 0)).tolist()
    problem = f"{plan.outputs} has nothing for {len(blank):,} images: {some_of(truth.images[at].id for at in blank)}."
    if settings.subset:
        warning = f"{problem} They are left out, which raises the score if the model saw any. If so, use --only FILE."
        return (warning,) * bool(blank)
    if settings.subset is False or settings.only or len(blank) < _NOTICEABLE_SHARE * with_objects.sum():
        return ()
    remedy = "If the model did not run on them, give --subset or --only. If it found nothing there, give --no-subset."
    # A model that often finds nothing also often finds just one thing.
    if len(images) and len(blank) > 3 * np.count_nonzero(entries == 1) + _FEW_IMAGES:
        raise InputError(f"{problem} {remedy}")
    return (f"{problem} Their objects count as missed. {remedy}",)


def _parse_results(path: str) -> _Document:
    """A list of results, or a whole COCO document whose annotations have scores."""
    text = storage.read_text(path)
    try:
        content = msgspec.json.decode(text, type=list[Result] | _Document, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        if found := _NOT_FINITE.search(text):
            raise InputError(
                f"{path} has {found[1]} for a number, at character {found.start(1):,}, as when a model overflows. "
                "Write finite boxes and scores, with no NaN."
            ) from None
        raise InputError(
            f"{path} is not a COCO results file: {error}. Expected a JSON list of entries with image_id, "
            "category_id, bbox and score."
        ) from None
    return content if isinstance(content, _Document) else _Document(content)


def _read_dota(path: str, classes: ClassMapping) -> tuple[_Document, list[str]]:
    """The devkit's Task1_CLASS.txt files, with an image, a score and four corners on each line; and a warning."""
    files = {
        file.path: found[1]
        for file in filter(None, [storage.stat(path), *storage.walk(path)])
        if (found := DOTA_FILE.search(file.path))
    }
    if repeated := [name for name, count in collections.Counter(files.values()).items() if count > 1]:
        raise InputError(f"{path} has Task1_{repeated[0]}.txt in several folders. Give the folder of one run.")
    results, strangers = [], set()
    for (file, name), index in zip(files.items(), match_names(files.values(), classes.names), strict=True):
        for number, line in enumerate(storage.read_text(file).splitlines(), 1):
            if words := line.rsplit(None, 9):
                try:
                    score, *corners = (float(words[at]) for at in range(1, 10))
                except (ValueError, IndexError):
                    raise InputError(
                        f"{file}, line {number}, is not an image, a score and eight coordinates. Correct it."
                    ) from None
                if index == NO_CLASS:
                    strangers.add(name)
                else:
                    results.append(Result(words[0].strip(), classes.category_ids[index], score, poly=corners))
    unscored = f"{path} has classes that the truth lacks, which are not scored: {some_of(sorted(strangers))}."
    return _Document(results), [unscored] * bool(strangers)


def _placings(plan: EvaluationPlan, truth: GroundTruth, table: Detections) -> dict[str, Placing]:
    """The frames other than the source's that the boxes may be in, by their flags."""
    sizes = [(image.width, image.height) for image in truth.images]
    if plan.task.label or not all(all(sizes[image]) for image in np.flatnonzero(truth.usable)):
        return {}

    def fitted(fit: Fit) -> Placing:
        return lambda image: fit.geometry(sizes[image])

    placings = {"--boxes fractions": fitted(Fit("stretch", (1, 1)))}
    if plan.fit:
        return placings | {"--boxes resized": lambda at: plan.mapping_back(truth.images[at], truth.geometries[at])}
    farthest = np.quantile(table.boxes[:, 2:].max(1), 0.97) if len(table) else 0  # a few may overshoot the input
    side = 32 * min(max(1, round(farthest / 32)), MAX_SIDE // 32)
    fits = usual_fits(Fit(size=(side, side)))
    return placings | {
        f"--boxes resized {flags} --size {side}": fitted(fit) for flags, fit in fits.items() if not fit.stride
    }


def _boxes_and_scores(path: str, results: Sequence[Result]) -> tuple[np.ndarray, np.ndarray]:
    lacking = (np.nan,) * 4
    boxes = np.array([result.bbox or lacking for result in results], float).reshape(-1, 4)
    scores = np.array([result.score for result in results], float)
    unusable = np.flatnonzero(~(np.isfinite(boxes).all(1) & np.isfinite(scores) & (boxes[:, 2:] >= 0).all(1)))
    if len(unusable):
        raise InputError(
            f"{path}: entry {unusable[0]} has no bbox, a negative size, or a value that is not finite. "
            "Give each a bbox of x, y, width and height, or score masks with --iou-type segm."
        )
    boxes[:, 2:] += boxes[:, :2]
    return boxes, scores
