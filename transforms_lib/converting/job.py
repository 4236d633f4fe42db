"""One conversion: its settings, and the small files that they name, read once by the launcher."""

import contextlib
import dataclasses
from typing import Any

from transforms_lib import storage
from transforms_lib.classes import ChosenClasses, read_chosen_classes
from transforms_lib.converting.step import Step, StepFunction
from transforms_lib.errors import InputError
from transforms_lib.settings import Settings
from transforms_lib.shards.manifest import VOCABULARY, Manifest, find_manifest
from transforms_lib.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class Job:
    source: str | None  # None where the samples come from the user's own transform
    output: str
    settings: Settings
    chosen_classes: ChosenClasses | None = None
    vocabulary: Vocabulary | None = None  # of --vocab, else of the dataset that is reused
    old: Manifest | None = None  # of the dataset that is reused
    has_lock: bool = False  # whether the launcher keeps every other run out of the output
    step: Step | None = None

    @classmethod
    def of(
        cls,
        source: storage.PathLike | None,
        output: storage.PathLike,
        *,
        step: StepFunction | None = None,
        step_version: str | int | None = None,
        **given: Any,
    ) -> "Job":
        """`step(image, sample)` is called for each decoded image, and returns the sample. The rest are settings."""
        settings = Settings.of(**given)
        source, output = None if source is None else storage.absolute(source), storage.absolute(output)
        if settings.reuse and storage.lies_in(output, settings.reuse):
            raise InputError(
                f"--reuse leaves {settings.reuse} untouched, so OUTPUT must lie elsewhere. "
                "To replace a dataset where it is, use --overwrite."
            )
        old = find_manifest(settings.reuse) if settings.reuse else None
        vocabulary = settings.vocab
        if settings.reuse and old and old.contents.captions:
            vocabulary = vocabulary or storage.join(settings.reuse, VOCABULARY)
        chosen = read_chosen_classes(settings.classes) if settings.classes else None
        words = Vocabulary.load(vocabulary) if vocabulary else None
        return cls(source, output, settings, chosen, words, old, step=Step.of(step, step_version))

    @property
    def recorded_format(self) -> str | None:
        """The source's format when the output, or the dataset that is reused, was written."""
        with contextlib.suppress(InputError):  # someone else's manifest.json is refused later, and by name
            if earlier := find_manifest(self.output) or self.old:
                return earlier.source_format
        return None

    @property
    def old_shard_counts(self) -> dict[str, int]:
        splits = self.old.splits if self.old else {}
        return {name: len({shard.ids for shard in split.shards}) for name, split in splits.items()}
