"""One export: what is read, who may write to its folder, and how a whole one is told from one that was stopped."""

import bisect
import collections
import contextlib
import dataclasses
import pkgutil
import posixpath
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import msgspec

from transforms_lib import storage
from transforms_lib.conversion.fingerprints import digest
from transforms_lib.dataset.manifest import load_manifest
from transforms_lib.dataset.reader import Dataset, open_dataset
from transforms_lib.dataset.record import Record
from transforms_lib.dataset.whole_images import whole_id
from transforms_lib.errors import InputError, some_of
from transforms_lib.export.predicted import Predicted
from transforms_lib.export.target import Target
from transforms_lib.json_values import Json
from transforms_lib.selection.filters import names_of, read_ids
from transforms_lib.settings.export import TARGETS, ExportSettings
from transforms_lib.sources.files.listing import UNFINISHED_EXPORT
from transforms_lib.sources.splits import safe_split
from transforms_lib.storage.names import folded
from transforms_lib.storage.output_folder import STATE, Claim, OutputFolder

RECORDS_A_PIECE = 200
EXPORT_STATE = f"{STATE}-export"
SCRATCH = f"{EXPORT_STATE}/scratch"
FINISHED = f"{EXPORT_STATE}/finished.json"
_FILES_LISTED = 10_000


class Piece(NamedTuple):
    split: str
    start: int


@dataclasses.dataclass(frozen=True)
class ExportJob:
    dataset: str
    output: str
    settings: ExportSettings
    splits: dict[str, Dataset]  # that are exported
    target: Target
    fingerprint: str  # of all that decides the files
    rivals: dict[str, Dataset]  # the splits whose images may contest a name
    chosen: dict[str, list[int]] | None  # with --only, the positions in each split, in order
    predicted: Predicted | None
    warnings: list[str]

    @classmethod
    def of(cls, dataset: storage.PathLike, output: storage.PathLike, **given: object) -> "ExportJob":
        settings, dataset = ExportSettings.of(**given), storage.absolute(dataset)
        manifest, predicted, chosen, warnings = load_manifest(dataset), None, None, list[str]()
        splits = {name: open_dataset(dataset, name) for name in sorted(set(settings.split or manifest.splits))}
        if settings.predictions:
            predicted = Predicted.read(settings.predictions, settings.conf, manifest)
            name = predicted.split_among({name: set(own.ids.id) for name, own in splits.items()}, settings.predictions)
            manifest, splits = predicted.manifest, {name: splits[name]}
        if settings.only:
            chosen, warnings = _chosen(splits, settings.only)
            splits = {name: splits[name] for name in chosen}
            predicted = predicted and predicted.only(
                {splits[name].ids.id[at] for name in chosen for at in chosen[name]}
            )
        if len(set(map(folded, splits))) < len(splits) or any(name != safe_split(name) for name in splits):
            raise InputError(f"The splits {', '.join(splits)} can't each name a folder. Export one at a time: --split.")
        target = pkgutil.resolve_name(TARGETS[settings.to])(manifest, list(splits), settings)
        shards = {name: [shard.sha256 for shard in split.shards] for name, split in splits.items()}
        deciding: list[object] = [settings.to, settings.task, shards, manifest.classes, manifest.keypoint_names]
        deciding += [chosen] if chosen else []
        deciding += [sorted(predicted.detections.items()), predicted.image_classes] if predicted else []
        rivals = {name: open_dataset(dataset, name) for name in manifest.splits} if target.comes_back else splits
        output = storage.absolute(output)
        return cls(dataset, output, settings, splits, target, digest(deciding), rivals, chosen, predicted, warnings)

    @property
    def images(self) -> int:
        return sum(map(len, (self.chosen or self.splits).values()))

    def pieces(self, *splits: str) -> Iterator[Piece]:
        """Those that have records to export, of these splits or else of all."""
        return filter(self._positions, _pieces({name: self.splits[name] for name in splits or self.splits}))

    def rival_pieces(self) -> Iterator[Piece]:
        return _pieces(self.rivals) if self.target.comes_back else self.pieces()

    def _positions(self, piece: Piece) -> Sequence[int]:
        if self.chosen is None:
            return self._span(piece)
        own = self.chosen[piece.split]
        return own[bisect.bisect_left(own, piece.start) : bisect.bisect_left(own, piece.start + RECORDS_A_PIECE)]

    def _span(self, piece: Piece) -> range:
        return range(len(self.rivals[piece.split]))[piece.start : piece.start + RECORDS_A_PIECE]

    def records(self, piece: Piece) -> Iterator[tuple[int, Record]]:
        """Those to export, each with its position among those of all the splits."""
        numbered = self._numbered(piece, self._positions(piece))
        return ((at, self.predicted.in_place_of(record) if self.predicted else record) for at, record in numbered)

    def rival_records(self, piece: Piece) -> Iterator[tuple[int, Record]]:
        return self._numbered(piece, self._span(piece) if self.target.comes_back else self._positions(piece))

    def _numbered(self, piece: Piece, positions: Sequence[int]) -> Iterator[tuple[int, Record]]:
        before = sum(len(other) for name, other in self.rivals.items() if name < piece.split)
        return zip((before + at for at in positions), self.rivals[piece.split].read(positions), strict=True)

    def has(self, piece: Piece) -> bool:
        return piece.split in self.splits and bool(self._positions(piece))

    @property
    def folder(self) -> OutputFolder:
        return OutputFolder(self.output, claim=posixpath.basename(UNFINISHED_EXPORT))

    @property
    def image_extension(self) -> str:
        return ".jpg" if self.target.manifest.made_with.encoding == "jpeg" or self.target.needs_jpeg else ".png"

    def path(self, name: str) -> str:
        return storage.join(self.output, name)


def _pieces(splits: dict[str, Dataset]) -> Iterator[Piece]:
    return (Piece(name, start) for name, own in splits.items() for start in range(0, len(own), RECORDS_A_PIECE))


def _chosen(splits: dict[str, Dataset], path: str) -> tuple[dict[str, list[int]], list[str]]:
    """And warnings. The id of an image also stands for its tiles."""
    wanted, chosen, holders = read_ids(path), collections.defaultdict(list), collections.defaultdict(set)
    for name, split in splits.items():
        for position, own in enumerate(split.ids.id):
            whole = whole_id(own, split.manifest)
            if lines := wanted.intersection((*names_of(name, own), *names_of(name, whole))):
                chosen[name].append(position)
                for line in lines:
                    holders[line].add(name)
    if not chosen:
        raise InputError(f"{path} lists no image of {some_of(splits)}. Check --only and --split.")
    warnings = []
    if unknown := sorted(wanted - holders.keys()):
        warnings.append(f"--only lists {len(unknown):,} ids that match no image: {some_of(unknown)}.")
    if shared := sorted(line for line, names in holders.items() if len(names) > 1):
        warnings.append(f"{len(shared):,} ids are in several splits: {some_of(shared)}. Choose with --split.")
    return dict(chosen), warnings


class Finished(msgspec.Struct):
    fingerprint: str
    files: int
    bytes: int
    summary: Json


def refuse_unfit(job: ExportJob) -> None:
    if storage.lies_in(job.output, job.dataset):
        raise _unfit(job, "lies in the dataset")
    job.folder.refuse_if_file()


def check_output(job: ExportJob) -> Json | None:
    """The summary, if the folder already is this export. Whatever the flags, we never write among other files."""
    if finished := read_finished(job):
        if finished.fingerprint != job.fingerprint:
            raise _unfit(job, "holds another export")
        if (finished.files, finished.bytes) != count_files(job):
            raise _unfit(job, "holds this export, but files were added, changed or removed since")
        tidy(job)
        return finished.summary
    resuming = _is_claimed(job)
    ours = _kinds_of_file(job) if resuming else set()
    indexes = job.target.indexes(lambda *_: iter(())) if resuming else {}
    for name, _ in _files(job):
        if name not in indexes and (posixpath.dirname(name), posixpath.splitext(name)[1]) not in ours:
            raise _unfit(job, f"holds files that are not this export's, such as {name}")
    return None


def claim_output(job: ExportJob) -> None:
    while not _is_claimed(job):
        with contextlib.suppress(FileExistsError):
            job.folder.write_claim(Claim(job.fingerprint), exclusive=True)


def _unfit(job: ExportJob, cause: str) -> InputError:
    return InputError(f"OUT {job.output} {cause}. Choose a new or empty folder.")


def _is_claimed(job: ExportJob) -> bool:
    """Raises if it is so by another export."""
    if not storage.stat(job.path(job.folder.claim_name)):
        return False
    if (claim := job.folder.find_claim()) is None or claim.plan != job.fingerprint:
        raise _unfit(job, "is claimed by another export, which has not finished")
    return True


def _kinds_of_file(job: ExportJob) -> set[tuple[str, str]]:
    """Each as a folder and an extension."""
    images = {(folder, job.image_extension) for split in job.splits for folder in job.target.image_folders(split)}
    return images.union(*(job.target.label_folders(split).items() for split in job.splits))


def _files(job: ExportJob) -> Iterator[tuple[str, int]]:
    """The name and size of each, less our state and the system's litter, without holding them all."""
    start = len(storage.join(job.output, ""))
    for file in storage.explore(storage.Branch(job.output), _FILES_LISTED, wholly=True):
        if isinstance(file, storage.File):
            name = file.path[start:]
            if not name.startswith((f"{STATE}/", f"{EXPORT_STATE}/")) and not storage.is_system_file(name):
                yield name, file.size


def count_files(job: ExportJob, but: Collection[str] = ()) -> tuple[int, int]:
    """How many there are, and their bytes."""
    count = total = 0
    for name, size in _files(job):
        if name not in but:
            count, total = count + 1, total + size
    return count, total


def read_finished(job: ExportJob) -> Finished | None:
    return job.folder.find(FINISHED, Finished)


def lines_path(piece: Piece) -> str:
    """Where a piece leaves its lines for the indexes."""
    return f"{SCRATCH}/{piece.split}-{piece.start}.msgpack"


def tidy(job: ExportJob) -> None:
    job.folder.remove_claim()
    storage.clear(job.path(SCRATCH))
