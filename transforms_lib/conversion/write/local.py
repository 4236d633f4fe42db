"""Shards to the cores of one machine. The main process only hands out the work, and never sees an image."""

import contextlib
import dataclasses
import functools
import heapq
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from transforms_lib import storage
from transforms_lib.conversion.job import unpacked_in
from transforms_lib.conversion.plan.plan import PlannedShard
from transforms_lib.conversion.reuse.receipts import ShardDone
from transforms_lib.conversion.write.chunks import Chunk
from transforms_lib.conversion.write.shard_writer import Heading, ShardWriter
from transforms_lib.parallel import parcels, process
from transforms_lib.parallel.parcels import SAMPLES, Packer, Parcel
from transforms_lib.parallel.process import Portable
from transforms_lib.parallel.workers import Workers

_TOLERANCE = 1.05  # of the busiest worker's load over an even one
_CHUNKS = Packer(Chunk)


def write_shards(writer: ShardWriter, shards: list[PlannedShard], pool: Workers) -> Iterator[ShardDone]:
    """A worker writes whole shards while there are enough for all. The rest are rendered in chunks, by every worker."""
    advance, unwritten = writer.advance, []
    call = Portable(functools.partial(_call, dataclasses.replace(writer, advance=process.report)))
    adoptions = pool.map(call, ((ShardWriter.adopt, shard) for shard in shards), advance)
    for shard, done in zip(shards, adoptions, strict=True):
        if done:
            yield done
        else:
            unwritten.append(shard)
    whole, shared = divide(unwritten, pool.count)
    lanes = ThreadPoolExecutor(2 + pool.count // 4)  # so that no core waits while one shard is put together
    try:
        under_way = [pool.submit(call, (ShardWriter.write, shard), advance) for shard in whole]
        under_way += [lanes.submit(_write_together, call, shard, pool, advance) for shard in shared]
        yield from (future.result() for future in as_completed(under_way))
    finally:
        lanes.shutdown(wait=False, cancel_futures=True)


def divide(shards: list[PlannedShard], workers: int) -> tuple[list[PlannedShard], list[PlannedShard]]:
    """Into those that one worker can take without keeping the others waiting, and the rest."""
    loads, most = [0] * workers, _TOLERANCE * sum(shard.weight for shard in shards) / workers
    whole, shared = [], []
    for shard in sorted(shards, key=lambda shard: -shard.weight):
        if loads[0] + shard.weight <= most:
            heapq.heapreplace(loads, loads[0] + shard.weight)
            whole.append(shard)
        else:
            shared.append(shard)
    return whole, shared


def _write_together(call: Portable, shard: PlannedShard, pool: Workers, advance: Callable[[int], None]) -> ShardDone:
    heading, runs = pool.submit(call, (_cut, shard, pool.count)).result()
    chunks = list(pool.map(call, ((_render, heading.split, run) for run in runs), advance))
    done = pool.submit(call, (_assemble, heading, chunks)).result()
    parcels.discard(chunks)  # only now, as a worker that dies leaves the same call to another
    return done


# The rest runs in the worker processes.


def _call(writer: ShardWriter, task: tuple[Any, ...]) -> Any:
    function, *arguments = task
    with writer.job.folder.noticing_removal():
        return function(writer, *arguments)


def _cut(writer: ShardWriter, shard: PlannedShard, workers: int) -> tuple[Heading, list[Parcel]]:
    heading, samples = writer.open(shard)
    runs = writer.runs(samples, at_least=4 * workers)
    return heading, list(SAMPLES.pack_each(dict(enumerate(runs))).values())


def _render(writer: ShardWriter, split: str, run: Parcel) -> Parcel:
    """A chunk waits in a local output, which has room for it, as the temporary folder may not."""
    chunks, output = list(writer.render(split, [SAMPLES.unpack(run)])), writer.job.output
    with contextlib.nullcontext() if storage.scheme(output) else parcels.spilling_to(unpacked_in(output)):
        return _CHUNKS.pack(chunks, verbatim=True)


def _assemble(writer: ShardWriter, heading: Heading, chunks: list[Parcel]) -> ShardDone:
    return writer.assemble(heading, _CHUNKS.unpack_all(chunks))
