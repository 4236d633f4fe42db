"""The files and the receipt of a planned shard."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.plan import Plan
from transforms_lib.conversion.reuse.receipts import (
    IDS,
    Receipt,
    ShardDone,
    WrittenFile,
    find_receipt,
    index_role,
    receipt_path,
)
from transforms_lib.conversion.write.chunks import Batches, Encoder
from transforms_lib.dataset.checksums import BlockSums, checksums_path
from transforms_lib.dataset.field_types import restore_fields
from transforms_lib.dataset.formats.base import Shard, Sink
from transforms_lib.dataset.manifest import Contents, ShardIds
from transforms_lib.errors import ShardwrightError, StorageError
from transforms_lib.settings.conversion import FORMATS
from transforms_lib.storage.output_folder import Draft, OutputFolder

CHUNK_BYTES = 2 << 20


@dataclasses.dataclass
class ShardFiles:
    job: Job
    plan: Plan
    folder: str

    def encoder(self, split: str, contents: Contents) -> Encoder:
        return Encoder.of(self.job.settings, contents, split, self.plan.clashing_ids.get(split, frozenset()))

    def store(self, number: int, encoder: Encoder, batches: Iterable[Batches], ids: ShardIds) -> dict[str, WrittenFile]:
        """By role. `ids` is read once all the batches have been."""
        paths = self.plan.paths(encoder.split, number)
        with contextlib.ExitStack() as stack:
            drafts = {
                role: stack.enter_context(OutputFolder(self.folder).drafting(name)) for role, name in paths.items()
            }
            sums = {name: BlockSums() for name in encoder.formats if paths}
            writers = {name: encoder.formats[name].writer(_sink(drafts[name], sums[name])) for name in sums}
            for batch in batches:
                for name, writer in writers.items():
                    writer.add(batch[name])
            for name, writer in writers.items():
                drafts[index_role(name)].write(writer.close())
            if paths:
                drafts[IDS].write(msgspec.json.encode(ids))
            self.job.folder.check_claim(self.plan.fingerprint)
        files = {role: WrittenFile(paths[role], draft.size, draft.sha256) for role, draft in drafts.items()}
        for name in sums:
            storage.write(storage.join(self.job.output, checksums_path(files[name].sha256)), sums[name].to_bytes())
        return files

    def issue(self, receipt: Receipt) -> Receipt:
        paths = self.plan.paths(receipt.split, receipt.number)
        receipt.files = {role: self._stamped(file, paths[role]) for role, file in receipt.files.items()}
        path = storage.join(self.folder, receipt_path(receipt.split, receipt.number))
        storage.write(path, msgspec.json.encode(receipt))
        return receipt

    def whole_receipt(self, brief: Receipt) -> Receipt:
        whole = find_receipt(self.folder, brief.split, brief.number)
        if whole is None or whole.fingerprint != brief.fingerprint:
            raise ShardwrightError(f"Something else changed the receipts in {self.folder} during this run. Run again.")
        return whole

    def retype(self, done: ShardDone, contents: Contents) -> ShardDone:
        """Write a shard again from its own records, if a step's fields have other types in it than in the dataset."""
        if not done.receipt.files or done.receipt.contents == contents:
            return done
        receipt = self.whole_receipt(done.receipt)  # which an earlier attempt at the commit may have renewed
        if receipt.contents and receipt.contents != contents and receipt.is_at(self.folder):
            encoder = self.encoder(receipt.split, contents)
            batches = self._encode_again(receipt, receipt.contents, encoder)
            ids = msgspec.json.decode(storage.read(storage.join(self.folder, receipt.files[IDS].path)), type=ShardIds)
            files = self.store(receipt.number, encoder, batches, ids)
            receipt = self.issue(replace(receipt, files=files, contents=contents))
        return ShardDone(done.plan, receipt.brief(), reused=False)

    def _encode_again(self, receipt: Receipt, stored: Contents, encoder: Encoder) -> Iterator[Batches]:
        name = next(name for name in FORMATS if name in self.plan.formats)
        reader = self.encoder(receipt.split, stored).formats[name].reader(Shard(self.folder, receipt.entry(name)))
        records = reader.read(range(len(reader)))
        size = max(1, CHUNK_BYTES * len(reader) // max(1, receipt.files[name].bytes))
        while batch := list(itertools.islice(records, size)):
            for record in batch:
                restore_fields(record.annotation, stored)
            yield encoder.encode(batch)

    def _stamped(self, file: WrittenFile, name: str) -> WrittenFile:
        path = storage.join(self.folder, name)
        found = storage.stat(path)
        if found is None:
            raise StorageError(f"{path} was removed as soon as it was written. Run again.")
        return replace(file, path=name, stamp=found.stamp)


def _sink(draft: Draft, sums: BlockSums) -> Sink:
    def write(data: bytes) -> None:
        draft.write(data)
        sums.update(data)

    return write
