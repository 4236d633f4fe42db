"""Write the files and the receipt of one shard, unless a receipt shows that they are already there."""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.plan import Plan, PlannedShard
from transforms_lib.conversion.plan.sizes import stored_bytes
from transforms_lib.conversion.reasons import merge_reasons
from transforms_lib.conversion.reuse.receipts import (
    IDS,
    WHOLE_IMAGES,
    Receipt,
    ShardDone,
    WrittenFile,
    find_receipt,
    index_role,
    receipt_path,
)
from transforms_lib.conversion.write.adoption import find_done, shard_fingerprint, with_step_results
from transforms_lib.conversion.write.chunks import Batches, Chunk, Encoder, render_chunk
from transforms_lib.conversion.write.record import Renderer
from transforms_lib.dataset.formats.base import Shard, Sink
from transforms_lib.dataset.manifest import Contents, ReasonCount, ShardIds
from transforms_lib.dataset.schema import fields_of, restore_fields
from transforms_lib.dataset.snapshot import BlockSums, checksums_path, copy_checksums
from transforms_lib.errors import ShardwrightError, StorageError
from transforms_lib.images.decoding import read_contents
from transforms_lib.iterables import batched
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import FORMATS
from transforms_lib.storage.output_folder import Draft, OutputFolder, copy_file

CHUNK_BYTES = 2 << 20
_CHUNK_SAMPLES = 64


class Destination(NamedTuple):
    output: str
    folder: str  # the output, or where its replacement is built
    claim: str  # the plan that must still have the output

    def store(
        self, paths: dict[str, str], encoder: Encoder, batches: Iterable[Batches], total: Chunk
    ) -> dict[str, WrittenFile]:
        """One shard's files, by role. `total` is read once all the batches have been."""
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
                drafts[IDS].write(msgspec.json.encode(total.ids))
            if WHOLE_IMAGES in paths:
                drafts[WHOLE_IMAGES].write(b"".join(total.whole_images))
            OutputFolder(self.output).check_claim(self.claim)
        files = {role: WrittenFile(paths[role], draft.size, draft.sha256) for role, draft in drafts.items()}
        for name in sums:
            storage.write(storage.join(self.output, checksums_path(files[name].sha256)), sums[name].to_bytes())
        return files


@dataclasses.dataclass
class ShardFiles:
    job: Job
    plan: Plan
    folder: str

    def encoder(self, split: str, contents: Contents) -> Encoder:
        return Encoder.of(self.job.settings, contents, split, self.plan.clashing_ids.get(split, frozenset()))

    def store(self, number: int, encoder: Encoder, batches: Iterable[Batches], total: Chunk) -> dict[str, WrittenFile]:
        paths = self.plan.paths(encoder.split, number)
        return Destination(self.job.output, self.folder, self.plan.fingerprint).store(paths, encoder, batches, total)

    def issue(self, receipt: Receipt) -> Receipt:
        paths = self.plan.paths(receipt.split, receipt.number)
        stamped = storage.in_threads(self._stamped, receipt.files.values(), [paths[role] for role in receipt.files])
        receipt.files = dict(zip(receipt.files, stamped, strict=True))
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
            ids, *whole_images = (
                storage.read(storage.join(self.folder, receipt.files[role].path))
                for role in (IDS, WHOLE_IMAGES)
                if role in receipt.files
            )
            total = Chunk(ids=msgspec.json.decode(ids, type=ShardIds), whole_images=whole_images)
            files = self.store(receipt.number, encoder, batches, total)
            receipt = self.issue(replace(receipt, files=files, contents=contents))
        return ShardDone(done.plan, receipt.brief(), reused=False)

    def _encode_again(self, receipt: Receipt, stored: Contents, encoder: Encoder) -> Iterator[Batches]:
        name = next(name for name in FORMATS if name in self.plan.formats)
        reader = self.encoder(receipt.split, stored).formats[name].reader(Shard(self.folder, receipt.entry(name)))
        records = reader.read(range(len(reader)))
        size = max(1, CHUNK_BYTES * len(reader) // max(1, receipt.files[name].bytes))
        for batch in batched(records, size):
            for record in batch:
                restore_fields(record.annotation, stored)
                record.annotation.fields = fields_of(record, stored)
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


class Heading(NamedTuple):
    split: str
    number: int
    fingerprint: str


@dataclasses.dataclass
class ShardWriter(ShardFiles):
    advance: Callable[[int], None]  # told of each number of images done

    def finish(self, shard: PlannedShard) -> ShardDone:
        with self.job.folder.noticing_removal():
            return self.adopt(shard) or self.write(shard)

    def open(self, shard: PlannedShard) -> tuple[Heading, list[Sample]]:
        samples = shard.samples(self.plan)
        heading = Heading(shard.split, shard.number, shard_fingerprint(self.job, self.plan, samples))
        return heading, with_step_results(self.job, shard, samples)

    def adopt(self, shard: PlannedShard) -> ShardDone | None:
        """The same shard from an earlier attempt, from the dataset being replaced or from the one being reused."""
        if not (found := find_done(self.job, self.plan, shard)):
            return None
        (origin, receipt), paths = found, self.plan.paths(shard.split, shard.number)
        self.job.folder.check_claim(self.plan.fingerprint)
        for role, file in receipt.files.items():
            copy_file(storage.join(origin, file.path), storage.join(self.folder, paths[role]))
        if not storage.is_below(origin, self.job.output):
            shards = (file for role, file in receipt.files.items() if role in self.plan.formats)
            copy_checksums(shards, origin, self.job.output)
        self.advance(receipt.counts.uncut[0])
        return ShardDone(self.plan.fingerprint, self.issue(receipt).brief(), reused=True)

    def write(self, shard: PlannedShard) -> ShardDone:
        heading, samples = self.open(shard)
        return self.assemble(heading, self.render(shard.split, list(self.runs(samples))))

    def runs(self, samples: list[Sample], at_least: int = 1) -> Iterator[list[Sample]]:
        """Short enough to keep little in memory."""
        typical = max((stored_bytes(sample, self.job.settings) for sample in samples[:20]), default=1)
        size = max(1, min(_CHUNK_SAMPLES, CHUNK_BYTES // typical, len(samples) // at_least))
        return batched(samples, size)

    def render(self, split: str, runs: list[list[Sample]]) -> Iterator[Chunk]:
        renderer = Renderer(self.job.settings, self.plan.contents, self.job.step)
        encoder = None if self.job.step else self.encoder(split, self.plan.contents)
        contents = read_contents([None if sample.dropped else sample.image for run in runs for sample in run])
        for run in runs:
            chunk = render_chunk(renderer, encoder, run, itertools.islice(contents, len(run)))
            self.advance(chunk.counts.uncut[0])
            yield chunk

    def assemble(self, heading: Heading, chunks: Iterable[Chunk]) -> ShardDone:
        (split, number, _), total = heading, Chunk()
        if self.job.step:  # whose fields have no types until all its records are made, so they wait on disk
            with tempfile.TemporaryFile() as spool:
                lengths = [spool.write(total.add(chunk).records) for chunk in chunks]
                spool.seek(0)
                encoder = self.encoder(split, total.fields.typed(self.plan.contents))
                files = self.store(number, encoder, map(encoder.encode_packed, map(spool.read, lengths)), total)
        else:
            encoder = self.encoder(split, self.plan.contents)
            files = self.store(number, encoder, (total.add(chunk).batches for chunk in chunks), total)
        reasons = merge_reasons(map(ReasonCount.of, total.ledger))
        receipt = Receipt(*heading, total.counts, reasons, files, total.members, total.ledger)
        receipt = replace(receipt, contents=encoder.contents, fields=total.fields, step_drops=total.step_drops)
        receipt.step_results = msgspec.msgpack.encode(total.step_results) if total.step_results else b""
        receipt.cut_boxes, receipt.tiny_boxes = total.cut_boxes, total.tiny_boxes
        return ShardDone(self.plan.fingerprint, self.issue(receipt).brief(), reused=False)
