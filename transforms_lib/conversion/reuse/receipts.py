"""The proof that a shard is done. Retries, resuming, `--overwrite` and `--reuse` all rest on it."""

import msgspec

from transforms_lib import storage
from transforms_lib.conversion.fields import FieldKinds
from transforms_lib.dataset.formats.base import format_class
from transforms_lib.dataset.manifest import Contents, Counts, FileEntry, LedgerLine, ReasonCount, ShardEntry, ids_path
from transforms_lib.dataset.verify import sha256_of
from transforms_lib.storage.output_folder import STATE

IDS, WHOLE_IMAGES = "ids", "whole images"


class WrittenFile(FileEntry):
    stamp: str = ""

    def is_at(self, path: str) -> bool:
        """By its stamp; or by its checksum, where a copy has given it a new stamp."""
        file = storage.stat(path)
        if file is None or file.size != self.bytes:
            return False
        return file.stamp == self.stamp or sha256_of(path) == self.sha256


class Receipt(msgspec.Struct):
    split: str
    number: int
    fingerprint: str  # of all that went in
    counts: Counts
    reasons: list[ReasonCount]
    files: dict[str, WrittenFile]  # by role, as in `shard_paths`
    members: list[str] = []  # the ids planned here, written or not
    ledger: list[LedgerLine] = []
    contents: Contents | None = None  # that the files were written for
    fields: FieldKinds = msgspec.field(default_factory=FieldKinds)  # as a step left them
    step_drops: int = 0  # under reasons that `max_dropped` would otherwise count
    step_results: bytes = b""  # a chunk's, packed
    cut_boxes: int = 0
    tiny_boxes: int = 0

    def brief(self) -> "Receipt":
        """Less all that grows with the number of records."""
        return msgspec.structs.replace(self, members=[], ledger=[], step_results=b"")

    def is_at(self, folder: str) -> bool:
        return all(file.is_at(storage.join(folder, file.path)) for file in self.files.values())

    def entry(self, format: str) -> ShardEntry:
        file, beside = self.files[format], (self.files[index_role(format)].path, self.files[IDS].path)
        return ShardEntry(file.path, file.bytes, file.sha256, format, self.counts.written, *beside)


class ShardDone(msgspec.Struct):
    """What the commit hears of a shard: its brief receipt."""

    plan: str
    receipt: Receipt
    reused: bool


def index_role(format: str) -> str:
    return f"{format}-index"


def shard_paths(formats: tuple[str, ...], split: str, number: int, total: int) -> dict[str, str]:
    """The files of one shard, by role. A group of samples that were set aside has none."""
    if number < 0:
        return {}
    return {
        **{name: format_class(name).shard_path(split, number, total) for name in formats},
        **{index_role(name): format_class(name).index_path(split, number, total) for name in formats},
        IDS: ids_path(split, number),
    }


def receipt_path(split: str, number: int) -> str:
    return f"{STATE}/receipts/{split}.{number}.json"


def find_receipt(dataset: str, split: str, number: int) -> Receipt | None:
    try:
        return msgspec.json.decode(storage.read(storage.join(dataset, receipt_path(split, number))), type=Receipt)
    except (FileNotFoundError, msgspec.DecodeError):  # either way, the shard is written again
        return None
