"""One export: what is read, where it goes, and the pieces into which the work is cut."""

import dataclasses
import pkgutil
import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple

from transforms_lib import storage
from transforms_lib.conversion.fingerprints import digest
from transforms_lib.dataset.manifest import load_manifest
from transforms_lib.dataset.reader import Dataset, open_dataset
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError
from transforms_lib.export.names import folded
from transforms_lib.export.target import Target
from transforms_lib.settings.export import TARGETS, ExportSettings
from transforms_lib.sources.files.listing import UNFINISHED_EXPORT
from transforms_lib.sources.splits import safe_split
from transforms_lib.storage.output_folder import OutputFolder

RECORDS_A_PIECE = 200


class Piece(NamedTuple):
    split: str
    start: int


@dataclasses.dataclass(frozen=True)
class ExportJob:
    dataset: str
    output: str
    settings: ExportSettings
    splits: dict[str, Dataset]
    target: Target
    fingerprint: str  # of all that decides the files

    @classmethod
    def of(cls, dataset: storage.PathLike, output: storage.PathLike, **given: Any) -> "ExportJob":
        settings, dataset = ExportSettings.of(**given), storage.absolute(dataset)
        manifest = load_manifest(dataset)
        splits = {name: open_dataset(dataset, name) for name in sorted(set(settings.split or manifest.splits))}
        if len(set(map(folded, splits))) < len(splits) or any(name != safe_split(name) for name in splits):
            raise InputError(f"The splits {', '.join(splits)} can't each name a folder. Export one at a time: --split.")
        target = pkgutil.resolve_name(TARGETS[settings.to])(manifest, list(splits), settings)
        shards = {name: [shard.sha256 for shard in split.shards] for name, split in splits.items()}
        fingerprint = digest([settings.to, settings.task, shards, manifest.classes, manifest.keypoint_names])
        return cls(dataset, storage.absolute(output), settings, splits, target, fingerprint)

    def pieces(self, *splits: str) -> Iterator[Piece]:
        """Of these splits, or else of all."""
        for name in splits or self.splits:
            yield from (Piece(name, start) for start in range(0, len(self.splits[name]), RECORDS_A_PIECE))

    def records(self, piece: Piece) -> Iterator[tuple[int, Record]]:
        """Each with its position among those of all the splits."""
        split = self.splits[piece.split]
        before = sum(len(other) for name, other in self.splits.items() if name < piece.split)
        return enumerate(
            split.read(range(len(split))[piece.start : piece.start + RECORDS_A_PIECE]), before + piece.start
        )

    @property
    def folder(self) -> OutputFolder:
        return OutputFolder(self.output, claim=posixpath.basename(UNFINISHED_EXPORT))

    @property
    def image_extension(self) -> str:
        return ".jpg" if self.target.manifest.settings["encoding"] == "jpeg" or self.target.needs_jpeg else ".png"

    def path(self, name: str) -> str:
        return storage.join(self.output, name)
