"""The settings of an evaluation, completed from the converted dataset where they name one."""

import dataclasses

from transforms_lib.errors import InputError
from transforms_lib.evaluation.settings import EvaluationSettings, is_json
from transforms_lib.images.geometry import Fit
from transforms_lib.settings import Settings
from transforms_lib.shards.manifest import ClassInfo, Manifest, load_manifest


@dataclasses.dataclass(frozen=True)
class Job:
    outputs: str
    settings: EvaluationSettings
    source: str
    reading: Settings  # how to read the source
    split: str | None
    fit: Fit | None  # None where only the outputs can say
    classes: tuple[ClassInfo, ...] = ()  # the dataset's
    shards: int = 0  # of the dataset's split, in one format
    rescaled: bool = False  # whether the truth's boxes are in its stated frames, where those are not the images'
    images: int = 0  # in the dataset's split

    @property
    def is_results_file(self) -> bool:
        return is_json(self.outputs)


def plan_job(outputs: str, settings: EvaluationSettings) -> Job:
    if not is_json(outputs) and not (settings.cfg or settings.head):
        raise InputError(f"Nothing says what kind of outputs {outputs} holds. Give --cfg FILE or --head NAME.")
    if not is_json(outputs) and settings.iou_type == "segm":
        raise InputError(f"{outputs} can give only boxes. --iou-type segm is for a COCO results file.")
    reading = Settings(
        split=(settings.split,) if settings.split else (),
        images=settings.images,
        source_format=settings.source_format,
        masks=settings.iou_type == "segm",
    )
    job = Job(outputs, settings, settings.truth or "", reading, settings.split, settings.fit)
    return _from_dataset(job, load_manifest(settings.dataset)) if settings.dataset else job


def _from_dataset(job: Job, manifest: Manifest) -> Job:
    dataset, converted = job.settings.dataset, manifest.settings
    split = job.split or (next(iter(manifest.splits)) if len(manifest.splits) == 1 else None)
    if split not in manifest.splits:
        problem = f"has no split {split!r}" if split else "has several splits"
        raise InputError(f"{dataset} {problem}. Give --split one of: {', '.join(manifest.splits)}.")
    source = job.source or manifest.source
    if not source:
        raise InputError(f"{dataset} does not record its source. Give that as --truth.")
    if not manifest.classes:
        raise InputError(f"{dataset} has no classes, so it has no boxes to score against. Check --dataset.")
    holdout = tuple((name, fraction) for name, fraction in converted["holdout"])
    splits = converted["split"] if holdout else [split]
    reading = dataclasses.replace(
        job.reading,
        split=() if is_json(source) else tuple(splits),
        images=job.reading.images or (None if job.source else converted.get("images")),
        source_format=job.reading.source_format or (None if job.source else manifest.source_format),
        holdout=holdout,
        keep_unannotated=converted["keep_unannotated"],
    )
    fit = _fit_of(converted)
    if fit and job.fit and fit != job.fit:
        raise InputError(
            f"{dataset} was resized in another way than --resize and --size say. Leave them out; if a loader "
            "resized the images again, give its targets to OutputWriter."
        )
    shards = len(manifest.splits[split].shards) // len(converted["format"])
    classes, rescaled = tuple(manifest.classes), converted["size_mismatch"] == "rescale"
    images = manifest.splits[split].written
    return Job(job.outputs, job.settings, source, reading, split, fit or job.fit, classes, shards, rescaled, images)


def _fit_of(converted: dict) -> Fit | None:
    if not (converted["resize"] or converted["crop"]):
        return None
    size = tuple(converted["size"]) if converted["size"] else None
    return Fit(converted["resize"], size, converted["align"], converted["round"], converted["crop"])
