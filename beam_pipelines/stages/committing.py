"""Receipts to the manifest. It is a step of the job, so a job that is left alone still finishes."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from transforms_lib.conversion.commit.manifest import commit
from transforms_lib.conversion.commit.repeats import count_repeats, grouped_digests
from transforms_lib.conversion.commit.summary import Summary, summarise_plan
from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.plan import Plan
from transforms_lib.conversion.reuse.receipts import ShardDone


class Commit(beam.PTransform):
    """From Written, write the ledger and the manifest. The result holds one element: what `convert` returns."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, written: Any) -> beam.PCollection:
        shards, plan = written
        repeated = (
            shards
            | "Digests" >> beam.FlatMap(_digests, self._job, AsSingleton(plan))
            | "GroupDigests" >> beam.GroupByKey()
            | "FindRepeats" >> beam.MapTuple(_repeats_in)
        )
        return plan | "Commit" >> beam.Map(_commit, self._job, AsList(shards), AsList(repeated))


def _digests(shard: ShardDone, job: Job, plan: Plan) -> Iterator[tuple[str, tuple[str, str]]]:
    if plan.folder and len(plan.layouts) > 1:
        yield from grouped_digests(shard.receipt, plan.folder, job.output)


def _repeats_in(_: str, digests: Iterable[tuple[str, str]]) -> int:
    return count_repeats(digests)


def _commit(plan: Plan, job: Job, shards: list[ShardDone], repeated: list[int]) -> Summary:
    if job.settings.dry_run:
        return summarise_plan(job, plan, reusable=sum(bool(shard.receipt.files) for shard in shards))
    return commit(job, plan, shards, sum(repeated))
