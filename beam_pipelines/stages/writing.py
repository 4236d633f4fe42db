"""Planned shards to files. All the work on pixels happens here, after the last shuffle."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from beam_pipelines.runtime import progress
from beam_pipelines.stages import coders
from transforms_lib import workers
from transforms_lib.converting.job import Job
from transforms_lib.converting.plan import Plan, ShardKey
from transforms_lib.converting.receipts import ShardDone
from transforms_lib.converting.reusing import find_done, shard_fingerprint
from transforms_lib.converting.writing import ShardWriter
from transforms_lib.records import Sample

METRICS = "shardwright"


class Written(NamedTuple):
    shards: beam.PCollection  # of ShardDone
    plan: beam.PCollection


class WriteShards(beam.PTransform):
    """Planned to Written: write each shard in every format, or adopt it where a receipt shows that it is done."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, planned: Any) -> Any:
        shards, plan = planned
        side = beam.pvalue.AsSingleton(plan)
        is_dry = self._job.settings.dry_run
        write = beam.FlatMap(_foresee, self._job, side) if is_dry else beam.ParDo(_Write(self._job), side)
        return Written(shards | "Write" >> write, plan)


def _samples_of(shard: tuple[ShardKey, Iterable[bytes]], plan: Plan) -> list[Sample]:
    (split, number), arrived = shard
    return plan.layouts[split].arrange(number, map(coders.unpack, filter(None, arrived)))


def _foresee(shard: tuple[ShardKey, Iterable[bytes]], job: Job, plan: Plan) -> Iterator[ShardDone]:
    """The shard, if a real run would adopt it."""
    samples = _samples_of(shard, plan)
    if found := find_done(job, None, shard[0], samples, shard_fingerprint(job, plan, samples)):
        yield ShardDone(plan.fingerprint, found[1].brief(), reused=True)


@dataclasses.dataclass
class _Write(beam.DoFn):
    """With local workers, keeps a few shards under way, so that no core waits while one is closed or summed."""

    job: Job

    def start_bundle(self) -> None:
        self._pool = workers.current()
        self._lanes = 1 if self._pool.count == 1 else 2 + self._pool.count // 4
        self._threads = ThreadPoolExecutor(self._lanes)
        self._under_way: collections.deque[Future[ShardDone]] = collections.deque()

    def process(self, shard: tuple[ShardKey, Iterable[bytes]], plan: Plan) -> Iterator[ShardDone]:
        assert plan.folder, "a plan that has claimed no folder opens no shards"
        writer = ShardWriter(self.job, plan, plan.folder, self._pool, progress.current().advance)
        self._under_way.append(self._threads.submit(writer.finish, *shard[0], _samples_of(shard, plan)))
        yield from self._collect(leave=self._lanes - 1)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from map(GlobalWindows.windowed_value, self._collect(leave=0))
        self._threads.shutdown()

    def _collect(self, leave: int) -> Iterator[ShardDone]:
        while len(self._under_way) > leave:
            done = self._under_way.popleft().result()
            _count(done)
            yield done


def _count(done: ShardDone) -> None:
    counts = done.receipt.counts
    totals = {
        "images_read": counts.read,
        "images_written": counts.written,
        "images_dropped": counts.dropped,
        "objects_read": counts.objects_read,
        "objects_written": counts.objects,
        "objects_dropped": counts.objects_dropped,
        "shards_reused" if done.reused else "shards_written": len(done.receipt.files) // 2,
        **{f"{item.action}.{item.reason}": item.count for item in done.receipt.reasons},
    }
    for name, value in totals.items():
        Metrics.counter(METRICS, name).inc(value)
