"""Runs that overlap in the threads of one process."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from beam_pipelines.runtime import progress
from beam_pipelines.stages import planning
from shardwright import InputError, convert
from tests.making import checksums
from transforms_lib.parallel import workers

SETTINGS = {"resize": "longest", "size": 48, "shards": 2}


@pytest.mark.parametrize(("order", "failing"), [("ab", None), ("ba", None), ("ab", "a"), ("ba", "b")])
def test_one_run_may_end_while_another_is_under_way(sample, converted, tmp_path, monkeypatch, caplog, order, failing):
    expected = checksums(converted(sample, **SETTINGS))
    arrived, released = ({name: threading.Event() for name in "ab"} for _ in range(2))
    seen, make_plan = {}, planning.make_plan

    def pausing(job, *rest):
        name = job.output[-1]
        arrived[name].set()
        assert released[name].wait(60)
        seen[name] = workers.current().count, progress.current()
        if name == failing:
            raise InputError(f"Run {name} fails.")
        return make_plan(job, *rest)

    def run(name, count):
        with progress.shown():
            summary = convert(sample, tmp_path / name, workers=count, pipeline_options=options, **SETTINGS)
            assert seen[name] == (count, progress.current())
        return summary

    monkeypatch.setattr(planning, "make_plan", pausing)
    options = PipelineOptions([])
    with ThreadPoolExecutor(2) as threads:
        runs = {}
        for name, count in (("a", 2), ("b", 3)):
            runs[name] = threads.submit(run, name, count)
            assert arrived[name].wait(60)
        logging.getLogger("apache_beam.pipeline").warning("A third thread is still heard.")
        for name in order:
            released[name].set()
            runs[name].exception()

    for name, done in runs.items():
        if name == failing:
            assert (type(done.exception()), str(done.exception())) == (InputError, f"Run {name} fails.")
        else:
            assert done.result()["output"] == str(tmp_path / name)
            assert checksums(tmp_path / name) == expected
    assert caplog.messages == ["A third thread is still heard."]
    assert options.get_all_options(drop_default=True) == {}


def test_runs_that_race_write_the_bytes_of_a_lone_one(sample, converted, tmp_path):
    def run(number):
        return convert(sample, tmp_path / str(number), workers=1 + number % 2, **SETTINGS)["output"]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run, range(4))) == [str(tmp_path / str(number)) for number in range(4)]

    assert [checksums(path) for path in tmp_path.iterdir()] == [checksums(converted(sample, **SETTINGS))] * 4
