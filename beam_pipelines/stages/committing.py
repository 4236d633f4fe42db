"""Receipts to the manifest. It is a step of the job, so a job that is left alone still finishes."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from beam_pipelines.runtime.faults import Mailbox
from transforms_lib.converting.commit import commit
from transforms_lib.converting.job import Job
from transforms_lib.converting.repeats import count_repeats, grouped_digests
from transforms_lib.converting.summary import summarise_plan


class Commit(beam.PTransform):
    """From Written, write the ledger and the manifest. The result holds one element: what `convert` returns."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, written: Any) -> beam.PCollection:
        shards, plan = written
        mailbox = Mailbox.of(plan)
        repeated = (
            shards
            | "Digests" >> beam.ParDo(_ListDigests(mailbox), AsSingleton(plan))
            | "GroupDigests" >> beam.GroupByKey()
            | "FindRepeats" >> beam.Map(_repeats_in)
        )
        return plan | "Commit" >> beam.ParDo(_Commit(self._job, mailbox), AsList(shards), AsList(repeated))


@dataclasses.dataclass
class _ListDigests(beam.DoFn):
    mailbox: Mailbox

    def process(self, shard: Any, plan: Any) -> Iterator[tuple[str, tuple[str, str]]]:
        if len(plan.layouts) > 1:
            with self.mailbox.faults():
                yield from grouped_digests(shard.receipt, plan.folder)


def _repeats_in(group: Any) -> int:
    return count_repeats(group[1])


@dataclasses.dataclass
class _Commit(beam.DoFn):
    job: Job
    mailbox: Mailbox

    def process(self, plan: Any, shards: Any, repeated: Any) -> Iterator[Any]:
        with self.mailbox.faults():
            dry = self.job.settings.dry_run
            summary = summarise_plan(self.job, plan) if dry else commit(self.job, plan, shards, sum(repeated))
            self.mailbox.send(summary)
        yield summary
