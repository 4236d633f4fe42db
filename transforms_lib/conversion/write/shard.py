"""Write one shard in every format, unless a receipt shows that it is already there."""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.conversion.plan.plan import PlannedShard
from transforms_lib.conversion.plan.sizes import stored_bytes
from transforms_lib.conversion.reasons import merge_reasons
from transforms_lib.conversion.reuse.receipts import Receipt, ShardDone
from transforms_lib.conversion.write.adoption import find_done, shard_fingerprint, with_step_results
from transforms_lib.conversion.write.chunks import Chunk, render_chunk
from transforms_lib.conversion.write.record import Renderer
from transforms_lib.conversion.write.shard_files import CHUNK_BYTES, ShardFiles
from transforms_lib.dataset.checksums import checksums_path
from transforms_lib.dataset.manifest import ReasonCount
from transforms_lib.images.decoding import read_contents
from transforms_lib.records import Sample
from transforms_lib.storage.output_folder import copy_file

_CHUNK_SAMPLES = 64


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
            self._copy_checksums(receipt, origin)
        self.advance(receipt.counts.read)
        return ShardDone(self.plan.fingerprint, self.issue(receipt).brief(), reused=True)

    def _copy_checksums(self, receipt: Receipt, origin: str) -> None:
        for name in (checksums_path(file.sha256) for role, file in receipt.files.items() if role in self.plan.formats):
            with contextlib.suppress(FileNotFoundError):  # not every shard has them
                storage.copy(storage.join(origin, name), storage.join(self.job.output, name))

    def write(self, shard: PlannedShard) -> ShardDone:
        heading, samples = self.open(shard)
        return self.assemble(heading, self.render(shard.split, list(self.runs(samples))))

    def runs(self, samples: list[Sample], at_least: int = 1) -> Iterator[list[Sample]]:
        """Short enough to keep little in memory."""
        typical = max((stored_bytes(sample, self.job.settings) for sample in samples[:20]), default=1)
        size = max(1, min(_CHUNK_SAMPLES, CHUNK_BYTES // typical, len(samples) // at_least))
        return (samples[start : start + size] for start in range(0, len(samples), size))

    def render(self, split: str, runs: list[list[Sample]]) -> Iterator[Chunk]:
        renderer = Renderer(self.job.settings, self.plan.contents, self.job.step)
        encoder = None if self.job.step else self.encoder(split, self.plan.contents)
        contents = read_contents([None if sample.dropped else sample.image for run in runs for sample in run])
        for run in runs:
            chunk = render_chunk(renderer, encoder, run, itertools.islice(contents, len(run)))
            self.advance(chunk.counts.read)
            yield chunk

    def assemble(self, heading: Heading, chunks: Iterable[Chunk]) -> ShardDone:
        (split, number, _), total = heading, Chunk()
        if self.job.step:  # whose fields have no types until all its records are made, so they wait on disk
            with tempfile.TemporaryFile() as spool:
                lengths = [spool.write(total.add(chunk).records) for chunk in chunks]
                spool.seek(0)
                encoder = self.encoder(split, total.fields.typed(self.plan.contents))
                files = self.store(number, encoder, map(encoder.encode_packed, map(spool.read, lengths)), total.ids)
        else:
            encoder = self.encoder(split, self.plan.contents)
            files = self.store(number, encoder, (total.add(chunk).batches for chunk in chunks), total.ids)
        lines = total.ledger
        reasons = (ReasonCount(line.action, line.reason, 1, f"{split}/{line.id}: {line.detail}") for line in lines)
        receipt = Receipt(*heading, total.counts, merge_reasons(reasons), files, total.members, lines)
        receipt = replace(receipt, contents=encoder.contents, fields=total.fields, step_drops=total.step_drops)
        receipt.step_results = msgspec.msgpack.encode(total.step_results) if total.step_results else b""
        receipt.cut_boxes = total.cut_boxes
        return ShardDone(self.plan.fingerprint, self.issue(receipt).brief(), reused=False)
