"""Write one shard in every format, unless a receipt shows that it is already there."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from transforms_lib import storage, workers
from transforms_lib.converting.chunks import Chunk, Encoder, render_chunk
from transforms_lib.converting.drafts import copy_file
from transforms_lib.converting.reasons import merge_reasons
from transforms_lib.converting.receipts import (
    Receipt,
    ShardDone,
)
from transforms_lib.converting.rendering import Renderer
from transforms_lib.converting.reusing import find_done, shard_fingerprint
from transforms_lib.converting.shard_files import CHUNK_BYTES, ShardFiles
from transforms_lib.converting.sizing import stored_bytes
from transforms_lib.converting.state import check_claim, noticing_removal
from transforms_lib.records import Sample
from transforms_lib.shards.checksums import checksums_path
from transforms_lib.shards.manifest import ReasonCount

_CHUNK_SAMPLES = 64


@dataclasses.dataclass
class ShardWriter(ShardFiles):
    pool: workers.Workers
    advance: Callable[[int], None]  # told of each number of images done

    def finish(self, split: str, number: int, samples: list[Sample]) -> ShardDone:
        fingerprint = shard_fingerprint(self.job, self.plan, samples)
        with noticing_removal(self.job.output):
            receipt = self._adopt(split, number, samples, fingerprint)
            reused = receipt is not None
            if receipt is None:
                receipt = self._write(split, number, samples, fingerprint)
            else:
                self.advance(receipt.counts.read)
        return ShardDone(self.plan.fingerprint, receipt.brief(), reused)

    def _adopt(self, split: str, number: int, samples: list[Sample], fingerprint: str) -> Receipt | None:
        """The same shard from an earlier attempt, from the dataset being replaced or from the one being reused."""
        if not (found := find_done(self.job, self.folder, (split, number), samples, fingerprint)):
            return None
        (origin, receipt), paths = found, self.plan.paths(split, number)
        check_claim(self.job.output, self.plan.fingerprint)
        for role, file in receipt.files.items():
            copy_file(storage.join(origin, file.path), storage.join(self.folder, paths[role]))
        if not storage.is_below(origin, self.job.output):
            self._copy_checksums(receipt, origin)
        return self.issue(receipt)

    def _copy_checksums(self, receipt: Receipt, origin: str) -> None:
        for name in (checksums_path(file.sha256) for role, file in receipt.files.items() if role in self.plan.formats):
            with contextlib.suppress(FileNotFoundError):  # not every shard has them
                storage.copy(storage.join(origin, name), storage.join(self.job.output, name))

    def _write(self, split: str, number: int, samples: list[Sample], fingerprint: str) -> Receipt:
        total = Chunk()
        if self.job.step:  # whose fields have no types until all its records are made, so they wait on disk
            with tempfile.TemporaryFile() as spool:
                lengths = [spool.write(chunk.records) for chunk in self._render(samples, None, total)]
                spool.seek(0)
                contents = total.fields.typed(self.plan.contents)
                encoder = self.encoder(split, contents)
                batches = self.pool.map(encoder.encode_packed, map(spool.read, lengths))
                files = self.store(number, encoder, batches, total.ids)
        else:
            contents = self.plan.contents
            encoder = self.encoder(split, contents)
            batches = (chunk.batches for chunk in self._render(samples, encoder, total))
            files = self.store(number, encoder, batches, total.ids)
        lines = total.ledger
        reasons = (ReasonCount(line.action, line.reason, 1, f"{split}/{line.id}: {line.detail}") for line in lines)
        members = [sample.id for sample in samples]
        receipt = Receipt(split, number, fingerprint, total.counts, merge_reasons(reasons), files, members, lines)
        return self.issue(replace(receipt, contents=contents, fields=total.fields, step_drops=total.step_drops))

    def _render(self, samples: list[Sample], encoder: Encoder | None, total: Chunk) -> Iterator[Chunk]:
        """In chunks small enough to keep every worker busy, and to keep little in memory. Each is added to `total`."""
        typical = max((stored_bytes(sample, self.job.settings) for sample in samples[:20]), default=1)
        size = max(1, min(_CHUNK_SAMPLES, CHUNK_BYTES // typical, len(samples) // (4 * self.pool.count)))
        packed = (msgspec.msgpack.encode(samples[start : start + size]) for start in range(0, len(samples), size))
        renderer = Renderer(self.job.settings, self.plan.contents, self.job.step)
        for chunk in self.pool.map(functools.partial(render_chunk, renderer, encoder), packed):
            total.add(chunk)
            self.advance(chunk.counts.read)
            yield chunk
