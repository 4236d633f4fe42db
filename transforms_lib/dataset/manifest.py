"""manifest.json, whose presence means that a dataset is whole, and the small files that it names."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.images.normalization import Normalization
from transforms_lib.json_values import Json
from transforms_lib.records import Action, FilteredObject, Note
from transforms_lib.settings.conversion import FORMATS, Settings
from transforms_lib.text.subwords import TOKENIZER, SpecialIds, Subwords
from transforms_lib.text.vocabulary import Vocabulary

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
LEDGER = "ledger.jsonl"
VOCABULARY = Vocabulary.file_name
KEPT_IDS = "ids/kept.json"
REMOVED = "ids/removed.json"
_BLOCK = 4 << 20


class ClassInfo(msgspec.Struct, frozen=True):
    label: int
    index: int | None  # a detector's channel; None for a background or an unused parent
    name: str
    display_name: str | UnsetType = UNSET  # where the name is a code, such as a synset


class Contents(msgspec.Struct, frozen=True):
    """What the records hold besides an image and boxes."""

    captions: bool = False
    masks: bool = False
    class_masks: bool = False
    keypoints: int = 0  # for each object
    image_labels: bool = False
    fields: dict[str, str] | UnsetType = UNSET  # the type of each of the user's own
    object_fields: dict[str, str] | UnsetType = UNSET
    multi_label: bool | UnsetType = UNSET  # whether some image has several classes
    corners: bool | UnsetType = UNSET  # of an oriented box, for each object
    wide_masks: bool | UnsetType = UNSET  # whether class masks have 16 bits

    @property
    def single_label(self) -> bool:
        return self.image_labels and not self.multi_label

    def has(self, name: str | None) -> bool:
        return name is None or bool(getattr(self, name))


class StepInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """The user's own function that each image went through."""

    code: str  # a digest
    version: str | None
    helpers: str | None = None  # the digest of what it reaches through modules, once that is known to have changed


class SourceInfo(msgspec.Struct, frozen=True):
    path: str
    format: str


class Decisions(msgspec.Struct, frozen=True, omit_defaults=True):
    """The answer to each question about a source that its files leave open. One that did not arise is left out."""

    format: str
    splits: tuple[str, ...] = ()
    unlabelled_splits: tuple[str, ...] = ()  # whose images no one has labelled, so they are no backgrounds
    predicted_splits: tuple[str, ...] = ()  # whose labels are a model's
    ids: str | None = None  # what they are made of
    box_format: str | None = None
    box_units: Literal["pixels", "fractions"] | None = None
    class_separator: str | None = None  # where a cell lists several classes of an image
    masks: bool | None = None  # whether those that the source has are stored
    keypoints: dict[str, tuple[str, ...]] = {}  # their order by class, where the source names points one by one
    federated: bool = False  # as LVIS is: each image was checked for only some of the classes
    pixel_range: tuple[float, float] | None = None
    background: int | None = None


class FileEntry(msgspec.Struct):
    path: str  # relative to the dataset
    bytes: int
    sha256: str


class ShardEntry(FileEntry):
    format: str
    records: int
    index: str  # where each record lies in the shard
    ids: str  # the shard's ShardIds


class ShardIds(msgspec.Struct):
    """A column for each thing that a reader needs to know of all records before it opens one."""

    id: list[str] = []
    captions: list[int] = []  # how many
    digest: list[str] = []  # the CRC-32C of the stored image, then that of its first half
    size: list[tuple[int, int]] | UnsetType = UNSET  # width and height, only where images are in buckets

    def extend(self, other: "ShardIds") -> None:
        if other.size and self.size is UNSET:
            self.size = []
        for column in self.__struct_fields__:
            if more := getattr(other, column):
                getattr(self, column).extend(more)

    def only(self, kept: Sequence[bool]) -> "ShardIds":
        columns = msgspec.structs.astuple(self)
        return ShardIds(*(column and list(itertools.compress(column, kept)) for column in columns))


def ids_path(split: str, number: int) -> str:
    return f"ids/{split}-{number:05}.json"


def read_ids_file(folder: str, split: str, number: int) -> ShardIds:
    """Unchecked. Raises FileNotFoundError or msgspec.DecodeError."""
    return msgspec.json.decode(storage.read(storage.join(folder, ids_path(split, number))), type=ShardIds)


class Counts(msgspec.Struct, kw_only=True):
    read: int = 0
    written: int = 0
    dropped: int = 0
    objects_read: int = 0
    objects: int = 0  # written
    objects_dropped: int = 0
    captions: int = 0
    captioned_images: int = 0
    # With --tile the counts above are of tiles and of the parts of objects, and these are of what was cut.
    source_images: int | UnsetType = UNSET
    source_objects: int | UnsetType = UNSET
    source_images_written: int | UnsetType = UNSET

    def add(self, other: "Counts") -> None:
        for name in Counts.__struct_fields__:
            if (more := getattr(other, name)) is not UNSET:
                setattr(self, name, (getattr(self, name) or 0) + more)

    @property
    def uncut(self) -> tuple[int, int]:
        """The images and the objects that were read."""
        return self.source_images or self.read, self.source_objects or self.objects_read

    @property
    def whole_images(self) -> int:
        """That were written."""
        return self.source_images_written or self.written


class Split(Counts, kw_only=True):
    most_objects: int = 0  # in one image, before any filter
    shards: list[ShardEntry] = []
    predicted: bool | UnsetType = UNSET  # whether some of its labels are a model's


class LedgerLine(msgspec.Struct, omit_defaults=True):
    split: str
    id: str
    action: Action
    reason: str
    detail: str
    objects: int = 0  # on a dropped image: the objects that went with it
    object: FilteredObject | None = None
    status: int | None = None  # of a download that failed, if a server answered
    may_pass: bool | None = None  # of any download that failed

    @classmethod
    def of(cls, split: str, image_id: str, note: Note, objects: int = 0) -> "LedgerLine":
        more = note.object, note.status, note.may_pass
        return cls(split, image_id, note.action, note.reason, note.detail, objects, *more)


class ReasonCount(msgspec.Struct):
    action: Action
    reason: str
    count: int
    example: str

    @classmethod
    def of(cls, line: LedgerLine) -> "ReasonCount":
        return cls(line.action, line.reason, 1, f"{line.split}/{line.id}: {line.detail}")


class Manifest(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    source: str | None
    source_format: str | None
    sources: dict[str, SourceInfo] | UnsetType = UNSET  # of a merge, which has no one `source`, by their names
    parent: str | UnsetType = UNSET  # the dataset that was chosen for reuse, from a folder of them
    updates: list[str] | UnsetType = UNSET  # the FIXES that have replaced some of its labels, in order
    settings: Json
    decisions: dict[str, Decisions] | UnsetType = UNSET  # by the name of each source, which is empty for an only one
    step: StepInfo | UnsetType = UNSET
    step_helpers: str | UnsetType = UNSET  # that digest as it is now
    codecs: dict[str, str]
    normalization: Normalization  # baked in by the float encodings, else for the reader to apply
    contents: Contents
    classes: list[ClassInfo]
    keypoint_names: dict[int, list[str]]  # by label
    special_token_ids: SpecialIds | UnsetType = UNSET  # where tokenizer.json stands in for vocab.json
    splits: dict[str, Split]
    ledger: list[ReasonCount]
    repeated_across_splits: int  # distinct images that more than one split holds
    files: list[FileEntry]  # all but the shards
    staging: str | UnsetType = UNSET  # while a replacement's files are swapped in: the folder that they lie in

    @property
    def made_with(self) -> Settings:
        return Settings.from_recorded(self.settings)

    @property
    def formats(self) -> list[str]:
        """The quickest to read first."""
        return [name for name in FORMATS if name in self.made_with.format]

    @property
    def all_files(self) -> list[FileEntry]:
        return [*(shard for split in self.splits.values() for shard in split.shards), *self.files]

    @property
    def follows_source(self) -> bool:
        """Whether its source, read again, gives the same ids, splits and labels."""
        return not (self.sources or self.updates or self.made_with.rename or self.made_with.stratify)

    @property
    def source_paths(self) -> dict[str, str]:
        """By name, as `decisions`. The path is empty where the samples were the user's own."""
        return {name: each.path for name, each in (self.sources or {}).items()} or {"": self.source or ""}

    @property
    def decided(self) -> dict[str, Decisions]:
        """`decisions`, or what can be told of them where the release that wrote it recorded none."""
        if self.decisions is not UNSET:
            return self.decisions
        formats = {name: each.format for name, each in (self.sources or {}).items()} or {"": self.source_format or ""}
        masks, box_format = None if self.made_with.masks else False, self.made_with.box_format
        return {name: Decisions(format, box_format=box_format, masks=masks) for name, format in formats.items()}

    def is_predicted(self, split: str) -> bool:
        """Where the manifest does not say, the scores that --conf stored do."""
        has_scores = self.made_with.conf is not None and "score" in (self.contents.object_fields or ())
        stated = self.splits[split].predicted
        return has_scores and not self.sources if stated is UNSET else stated

    def has_settings(self, values: dict[str, object]) -> bool:
        return msgspec.json.encode(values) == msgspec.json.encode(self.settings)

    def vocabulary(self, read: Callable[[str], bytes]) -> Vocabulary | None:
        """`read` gives a file of the dataset by its name."""
        if self.special_token_ids:
            return Subwords(read(TOKENIZER), self.special_token_ids)
        return Vocabulary(msgspec.json.decode(read(VOCABULARY))["tokens"]) if self.contents.captions else None

    def shard_count(self, split: str) -> int:
        """In each format."""
        return len({shard.ids for shard in self.splits[split].shards})

    def staged(self, folder: str, but: Collection[str] = ()) -> "Manifest":
        """With its paths in `folder`, if one is named."""
        return self._moved(lambda path: path if path in but else f"{folder}/{path}", folder) if folder else self

    def settled(self) -> "Manifest":
        """With every file under its own name."""
        return self._moved(lambda path: path.removeprefix(f"{self.staging}/"), UNSET) if self.staging else self

    def _moved(self, move: Callable[[str], str], staging: str | UnsetType) -> "Manifest":
        moved = self.copy()
        moved.staging = staging
        for file in moved.all_files:
            file.path = move(file.path)
            if isinstance(file, ShardEntry):
                file.index, file.ids = move(file.index), move(file.ids)
        return moved

    def copy(self) -> "Manifest":
        """It shares no split or entry with this one."""
        return msgspec.json.decode(self.to_json(), type=Manifest)

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


class _Versioned(msgspec.Struct):
    format_version: int


def has_manifest(folder: str) -> bool:
    return storage.stat(storage.join(folder, MANIFEST)) is not None


def find_manifest(dataset: str) -> Manifest | None:
    return read_manifest_file(storage.join(dataset, MANIFEST)) if has_manifest(dataset) else None


def standing_manifest(output: str) -> Manifest | None:
    """Of a folder to write to. Someone else's manifest.json is refused elsewhere, and by name."""
    try:
        return find_manifest(output)
    except InputError:
        return None


def load_manifest(dataset: str) -> Manifest:
    manifest = find_manifest(dataset)
    if manifest is None:
        raise InputError(
            f"{dataset} has no {MANIFEST}, so it is not a finished dataset. "
            "Give the OUTPUT of `shardwright convert`; if that run was stopped, run it again."
        )
    return manifest


def read_manifest_file(path: str) -> Manifest:
    content = storage.read_text(path)
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade shardwright."
            )
        return msgspec.json.decode(content, type=Manifest)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged, or is not shardwright's ({error}). Check the path.") from None


_DECODER = msgspec.json.Decoder(LedgerLine)


def read_ledger(folder: str, reasons: Collection[str]) -> Iterator[LedgerLine]:
    """The lines with these reasons. The caller may take reasons out as it reads, and reading ends with the last."""
    path, rest = storage.join(folder, LEDGER), b""
    try:
        for block in storage.blocks(path, _BLOCK) if reasons else ():
            lines, _, rest = (rest + block).rpartition(b"\n")
            # Searching the bytes is far quicker than parsing them, and a long ledger is mostly one reason.
            if any(f'"{reason}"'.encode() in lines for reason in reasons):
                yield from (line for line in _DECODER.decode_lines(lines) if line.reason in reasons)
            if not reasons:
                return
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Run `shardwright verify`.") from None
