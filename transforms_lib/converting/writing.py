"""Write one shard in every format, unless a receipt shows that it is already there."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator
from typing import IO

import msgspec

from transforms_lib import storage, workers
from transforms_lib.converting import statistics
from transforms_lib.converting.chunks import Chunk, render_chunk
from transforms_lib.converting.fingerprints import digest, encode_sample
from transforms_lib.converting.job import Job
from transforms_lib.converting.output import check_claim
from transforms_lib.converting.plan import Plan
from transforms_lib.converting.reasons import merge_reasons
from transforms_lib.converting.receipts import (
    IDS,
    Receipt,
    ShardDone,
    WrittenFile,
    find_receipt,
    index_role,
    receipt_path,
)
from transforms_lib.converting.rendering import Renderer
from transforms_lib.errors import StorageError
from transforms_lib.records import Sample
from transforms_lib.shards.format import Placed
from transforms_lib.shards.formats import FORMATS
from transforms_lib.shards.manifest import STATE, Counts, LedgerLine, ReasonCount, ShardIds

_CHUNK_SAMPLES = 64
_CHUNK_BYTES = 2 << 20


class Draft:
    """A file on its way to the dataset, with its checksum taken as it is written."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._sha256 = hashlib.sha256()
        self.size = 0

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._sha256.update(data)
        self.size += len(data)

    def describe(self, name: str) -> WrittenFile:
        return WrittenFile(name, self.size, self._sha256.hexdigest())


@contextlib.contextmanager
def drafting(folder: str, name: str) -> Iterator[Draft]:
    with storage.writing(storage.join(folder, name), scratch=storage.join(folder, STATE)) as file:
        yield Draft(file)


def stamped(file: WrittenFile, folder: str, name: str) -> WrittenFile:
    found = storage.stat(storage.join(folder, name))
    if found is None:
        raise StorageError(f"{storage.join(folder, name)} was removed as soon as it was written. Run again.")
    return msgspec.structs.replace(file, path=name, stamp=found.stamp)


@dataclasses.dataclass
class ShardWriter:
    job: Job
    plan: Plan
    folder: str
    pool: workers.Workers
    advance: Callable[[int], None]  # told of each number of images done

    def finish(self, split: str, number: int, samples: list[Sample]) -> ShardDone:
        fingerprint = self._fingerprint(samples)
        receipt = self._adopt(split, number, fingerprint)
        reused = receipt is not None
        if receipt is None:
            receipt = self._write(split, number, samples, fingerprint)
        else:
            self.advance(receipt.counts.read)
        return ShardDone(self.plan.fingerprint, msgspec.structs.replace(receipt, members=[], ledger=[]), reused)

    def _fingerprint(self, samples: list[Sample]) -> str:
        recipe = digest([self.job.settings.values("records"), self.plan.codecs, self.plan.contents])
        fingerprint = hashlib.blake2b(recipe.encode(), digest_size=16)
        for sample in samples:
            fingerprint.update(b"".join(encode_sample(sample)))
        return fingerprint.hexdigest()

    def _adopt(self, split: str, number: int, fingerprint: str) -> Receipt | None:
        """The same shard from an earlier attempt, from the dataset being replaced or from the one being reused."""
        paths = self.plan.paths(split, number)
        reused = self.job.settings.reuse if self.job.old else None
        for origin in dict.fromkeys(filter(None, (self.folder, self.job.output, reused))):
            receipt = find_receipt(origin, split, number)
            if receipt is None or receipt.fingerprint != fingerprint:
                continue
            if not all(file.is_at(storage.join(origin, file.path)) for file in receipt.files.values()):
                continue
            moves = {
                storage.join(origin, file.path): storage.join(self.folder, paths[role])
                for role, file in receipt.files.items()
            }
            check_claim(self.job.output, self.plan.fingerprint)
            for old, new in moves.items():
                if old != new:
                    storage.copy(old, new)
            return self._issue(receipt)
        return None

    def _write(self, split: str, number: int, samples: list[Sample], fingerprint: str) -> Receipt:
        paths = self.plan.paths(split, number)
        counts, ids = Counts(), ShardIds()
        ledger: list[LedgerLine] = []
        placed: dict[str, list[Placed]] = {name: [] for name in self.plan.formats if paths}
        with contextlib.ExitStack() as stack:
            drafts = {role: stack.enter_context(drafting(self.folder, name)) for role, name in paths.items()}
            for chunk in self._render(samples):
                for name, records in placed.items():
                    start = drafts[name].size
                    records += [Placed(start + offset, size, members) for offset, size, members in chunk.records[name]]
                    drafts[name].write(chunk.data[name])
                counts.add(chunk.counts)
                ids.extend(chunk.ids)
                ledger += chunk.ledger
                self.advance(chunk.counts.read)
            for name, records in placed.items():
                drafts[name].write(FORMATS[name].trailer)
                drafts[index_role(name)].write(FORMATS[name].write_index(records))
            if paths:
                drafts[IDS].write(msgspec.json.encode(ids))
            check_claim(self.job.output, self.plan.fingerprint)
        reasons = (ReasonCount(line.action, line.reason, 1, f"{split}/{line.id}: {line.detail}") for line in ledger)
        files = {role: draft.describe(paths[role]) for role, draft in drafts.items()}
        members = [sample.id for sample in samples]
        return self._issue(Receipt(split, number, fingerprint, counts, merge_reasons(reasons), files, members, ledger))

    def _render(self, samples: list[Sample]) -> Iterator[Chunk]:
        """In chunks small enough to keep every worker busy, and to keep little in memory."""
        typical = max((statistics.stored_bytes(sample, self.job.settings) for sample in samples[:20]), default=1)
        size = max(1, min(_CHUNK_SAMPLES, _CHUNK_BYTES // typical, len(samples) // (4 * self.pool.count)))
        packed = (msgspec.msgpack.encode(samples[start : start + size]) for start in range(0, len(samples), size))
        return self.pool.map(functools.partial(render_chunk, Renderer(self.job.settings, self.plan.contents)), packed)

    def _issue(self, receipt: Receipt) -> Receipt:
        paths = self.plan.paths(receipt.split, receipt.number)
        receipt.files = {role: stamped(file, self.folder, paths[role]) for role, file in receipt.files.items()}
        path = storage.join(self.folder, receipt_path(receipt.split, receipt.number))
        storage.write(path, msgspec.json.encode(receipt))
        return receipt
