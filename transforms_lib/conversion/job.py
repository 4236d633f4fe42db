"""One conversion: its settings, and the small files that they name, read once by the launcher."""

import dataclasses
import functools
from collections.abc import Callable

from transforms_lib import storage
from transforms_lib.conversion.repairs import screen
from transforms_lib.conversion.reuse.earlier import Earlier, find_reused, lasting_sides
from transforms_lib.conversion.step import BatchFunction, Step, StepFunction
from transforms_lib.dataset.manifest import (
    VOCABULARY,
    Decisions,
    Manifest,
    find_manifest,
    standing_manifest,
)
from transforms_lib.errors import InputError
from transforms_lib.prediction.models import ModelName
from transforms_lib.records import Sample
from transforms_lib.selection.classes import ChosenClasses, read_chosen_classes
from transforms_lib.selection.hashes import Hasher
from transforms_lib.selection.merge import Sources, name_sources, source_paths
from transforms_lib.selection.removed import Removed
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.parsers import NLTK
from transforms_lib.settings.prediction import PredictionSettings
from transforms_lib.storage.folders import resolved
from transforms_lib.storage.output_folder import STATE, OutputFolder
from transforms_lib.text.subwords import Subwords
from transforms_lib.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class Models:
    """As they were given. They may hold gigabytes, so they do not travel with the job, but only to their own stage."""

    embed: ModelName | None = None
    batch_step: BatchFunction | None = None
    step_version: str | int | None = None

    def __bool__(self) -> bool:
        return self.embed is not None or self.batch_step is not None

    def __reduce__(self) -> tuple[object, ...]:
        return Models, ()


@dataclasses.dataclass(frozen=True)
class Job:
    source: str | tuple[str, ...] | None  # several to merge; None where the samples come from the user's own transform
    output: str
    settings: Settings
    chosen_classes: ChosenClasses | None = None
    vocabulary: Vocabulary | None = None  # of --tokenizer or --vocab, else of the dataset that is reused
    old: Manifest | None = None  # of the dataset that is reused
    has_lock: bool = False  # whether the launcher keeps every other run out of the output
    step: Step | None = None
    reused: str | None = None  # the folder of `old`
    parent: str | None = None  # where --reuse names a folder of datasets: the one chosen, or "" for none
    earlier: Earlier | None = None
    removed: Removed = dataclasses.field(default_factory=Removed)  # from the dataset that is reused, or the output
    models: Models = Models()

    @classmethod
    def of(
        cls,
        source: Sources | None,
        output: storage.PathLike,
        *,
        step: StepFunction | None = None,
        batch_step: BatchFunction | None = None,
        step_version: str | int | None = None,
        **given: object,
    ) -> "Job":
        """`step(image, sample)` is called for each decoded image, and returns the sample.

        `batch_step(images, samples)` does the same for a batch. The rest are settings, and `embed` may be a callable.
        """
        if callable(embed := given.get("embed")):
            given["embed"] = getattr(embed, "__name__", type(embed).__name__)
        settings = Settings.of(**given)
        models = Models(embed if callable(embed) else settings.embed, batch_step, step_version)
        paths, output = () if source is None else source_paths(source), storage.absolute(output)
        reused, parent = find_reused(settings.reuse, output) if settings.reuse else (None, None)
        old, vocabulary = find_manifest(reused) if reused else None, settings.vocab
        standing = standing_manifest(output)
        removed = Removed.read(output, standing) | Removed.read(reused or "", old)
        if old and old.updates and reused not in list(map(resolved, paths)):
            raise InputError(
                f"{reused} has labels from --update, which a run on the source would lose. "
                "Convert that dataset itself, or once the source has the fixes, reuse the one that was updated."
            )
        if reused and old and old.staging:
            reused = storage.join(reused, old.staging)
        if reused and old and old.contents.captions and not old.special_token_ids:
            vocabulary = vocabulary or storage.join(reused, VOCABULARY)
        if old and old.made_with.stratify and settings.holdout:  # or its images would change sides
            settings = dataclasses.replace(settings, stratify=True)
        chosen = read_chosen_classes(settings.classes) if settings.classes else None
        words = Vocabulary.load(vocabulary) if vocabulary else None
        words = words if settings.tokenizer == NLTK else Subwords.load(settings.tokenizer)
        own = paths if len(paths) > 1 else next(iter(paths), None)
        if old and settings.min_count > old.made_with.min_count and words and not settings.vocab:
            raise InputError(
                f"The words of the dataset to reuse keep their ids, so --min-count can't rise from "
                f"{old.made_with.min_count} to {settings.min_count}. Keep it, or convert without --reuse."
            )
        own_step = None if step is None and batch_step is not None else Step.of(step, step_version)
        job = cls(own, output, settings, chosen, words, old, step=own_step, reused=reused, parent=parent)
        job = dataclasses.replace(job, removed=removed, models=models)
        if not (earlier := job._find_earlier(standing)):
            return job
        following = job.step and job.step.following(earlier.step, earlier.step_helpers)
        return dataclasses.replace(job, earlier=earlier, step=following)

    def _find_earlier(self, standing: Manifest | None) -> Earlier | None:
        """A dataset that is overwritten from other sources has no bearing on this one."""
        folder, manifest = self.reused, self.old
        if not (folder and manifest):
            if not (manifest := standing):
                return None
            folder = storage.join(self.output, manifest.staging or "").rstrip("/")
            if self.settings.overwrite and set(manifest.source_paths.values()).isdisjoint(self.sources or [""]):
                return None
        earlier = Earlier.of(folder, manifest, self.merged or {"": next(iter(self.sources), "")})
        if self.settings.overwrite and not self.old and not manifest.has_settings(self.settings.recorded()):
            formats = {name: Decisions(each.format) for name, each in earlier.decisions.items()}
            earlier = dataclasses.replace(earlier, decisions=formats)  # the rest may have come from a flag that is gone
        return dataclasses.replace(earlier, sides=lasting_sides(manifest, self.settings, self.old is not None))

    @property
    def folder(self) -> OutputFolder:
        return OutputFolder(self.output)

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.source,) if isinstance(self.source, str) else self.source or ()

    @property
    def merged(self) -> dict[str, str]:
        """The sources by name, where there are several."""
        return name_sources(self.sources) if len(self.sources) > 1 else {}

    @property
    def hasher(self) -> Hasher:
        if not self.earlier:
            return Hasher(self.settings, self.output, None, str, ())
        return Hasher(self.settings, self.output, self.earlier.folder, self.earlier.id_for, self.earlier.sides)

    @property
    def reference_hasher(self) -> Hasher:
        """For --decontaminate, which has no bearing on the sides."""
        settings = dataclasses.replace(self.settings, dedupe=self.settings.dedupe or "near")
        return Hasher(settings, self.output, self.earlier.folder if self.earlier else None, str, (), "decontaminate-")

    @property
    def placement(self) -> PredictionSettings:
        """Where its models run."""
        return PredictionSettings(out=self.output, device=self.settings.device, accelerator=self.settings.accelerator)

    @property
    def makes_shards(self) -> bool:
        """A dry run does too, to see which it could reuse."""
        return self.old is not None or not self.settings.dry_run

    @functools.cached_property
    def screen(self) -> Callable[[Sample], Sample]:
        names = frozenset(self.chosen_classes.names) if self.chosen_classes else None
        lists = self.earlier.lists if self.earlier else ()
        return functools.partial(screen, chosen_names=names, drop_empty=self.settings.drop_empty, lists=lists)

    @property
    def subwords(self) -> Subwords | None:
        return self.vocabulary if isinstance(self.vocabulary, Subwords) else None

    @property
    def old_shard_counts(self) -> dict[str, int]:
        """Of the shards that keep their records, which none does where --shards has changed."""
        if not self.old or self.settings.shards not in (None, self.old.made_with.shards):
            return {}
        return {name: self.old.shard_count(name) for name in self.old.splits}


def unpacked_in(output: str) -> str:
    """Where a run keeps the images that it unpacked from containers, until every shard is written."""
    return storage.join(output, STATE, "unpacked")
