"""A user's own steps: on every core, over stored records, and with their faults reported from any runner."""

import json
import os
import pickle
import subprocess
import sys
import uuid

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.pvalue import AsDict, AsIter, AsSingleton
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.userstate import CombiningValueStateSpec
from apache_beam.transforms.window import FixedWindows, TimestampedValue

from beam_pipelines.stages import records
from shardwright import (
    InputError,
    ParallelFlatMap,
    ParallelMap,
    ReadRecords,
    ReadSamples,
    Sample,
    open_dataset,
    pipeline,
)


class Cluster(FnApiRunner):
    """Tells of a failure in text alone, as a real one does."""

    def run_pipeline(self, pipeline, options):
        try:
            return super().run_pipeline(pipeline, options)
        except Exception as error:
            message = f"Job failed: {error}"
        raise RuntimeError(message)


TWO, ONE, CLUSTER = {"workers": 2}, {"workers": 1}, {"options": [f"--runner={__name__}.Cluster"]}
anywhere = pytest.mark.parametrize("where", [TWO, ONE, CLUSTER], ids=["two workers", "one worker", "cluster"])


@pytest.fixture
def collect(tmp_path):
    def collect(build, where=TWO):
        file = tmp_path / uuid.uuid4().hex
        with pipeline(**where) as p:
            build(p) | beam.combiners.ToList() | beam.Map(lambda items: file.write_bytes(pickle.dumps(items)))
        return pickle.loads(file.read_bytes())

    return collect


def numbers(p, count):
    return p | beam.Create([count]) | beam.FlatMap(lambda count: list(range(count)))


def test_a_closure_runs_in_every_worker_and_loses_nothing(collect):
    offset = 7
    results = collect(lambda p: numbers(p, 3000) | ParallelMap(lambda n: (n + offset, os.getpid())))

    assert sorted(n for n, _ in results) == list(range(7, 3007))
    assert len({pid for _, pid in results} - {os.getpid()}) == 2


@anywhere
def test_arguments_and_side_inputs(collect, where):
    class Repeat:
        def __call__(self, n, text, times, more, *, names):
            return [text + names[n]] * (times + sum(more)) if n in names else None

    def build(p):
        one, names = p | "One" >> beam.Create([1]), p | "Names" >> beam.Create([(0, "a"), (2, "b")])
        return numbers(p, 3) | ParallelFlatMap(Repeat(), "-", AsSingleton(one), AsIter(one), names=AsDict(names))

    assert sorted(collect(build, where)) == ["-a", "-a", "-b", "-b"]


@anywhere
def test_times_and_windows_are_kept(collect, where):
    def build(p):
        timed = numbers(p, 6) | ParallelMap(lambda n: TimestampedValue(n, n)) | "Tens" >> ParallelMap(lambda n: n * 10)
        seen = timed | ParallelMap(lambda n, time=beam.DoFn.TimestampParam: n + int(time))
        windowed = seen | beam.WindowInto(FixedWindows(3)) | ParallelMap(lambda n: (0, n))
        return windowed | beam.CombinePerKey(sum) | "Whole" >> beam.WindowInto(beam.window.GlobalWindows())

    assert sorted(collect(build, where)) == [(0, 33), (0, 132)]


@anywhere
def test_element_types_are_those_of_map(sample, where):
    def captions(sample: Sample) -> list[str]:
        return sample.captions

    with pipeline(**where) as p:
        samples = (p | ReadSamples(sample)).samples
        assert (samples | ParallelMap(lambda sample: sample)).element_type is Sample
        assert (samples | ParallelFlatMap(captions)).element_type is str
        assert (samples | ParallelMap(lambda s: s.with_drop("a", "b")).with_output_types(Sample)).element_type is Sample


def test_few_large_elements_are_under_way_at_once(collect, tmp_path):
    made = tmp_path / "made"
    made.touch()

    def make(n):
        with made.open("a") as file:
            file.write(".")
        return n, bytes(1 << 20)

    def build(p):
        passed = numbers(p, 60) | beam.Map(make) | ParallelMap(lambda pair: pair[0])
        return passed | beam.Map(lambda n: made.stat().st_size - n)

    assert 1 < max(collect(build)) <= 5


def test_functions_and_classes_of_a_script(tmp_path):
    script = """
import dataclasses, os, apache_beam as beam
from shardwright import ParallelMap, pipeline
@dataclasses.dataclass
class Point:
    x: int
def moved(point):
    print("from a worker", end="")
    return Point(point.x + STEP), os.getpid()
STEP = 2
with pipeline(workers=2) as p:
    results = p | beam.Create([1]) | beam.Map(lambda x: Point(x)) | ParallelMap(moved)
    results | beam.MapTuple(lambda point, pid: print(point == Point(3), pid != os.getpid()))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == "True True\n"
    assert "from a worker" in done.stderr


def test_a_bug_comes_with_its_traceback(collect):
    def halve(n):
        return 1 / n

    with pytest.raises(RuntimeError, match=r"(?s)in halve\s+return 1 / n.*ZeroDivisionError"):
        collect(lambda p: numbers(p, 50) | ParallelMap(halve))


def refuse(*_):
    raise InputError("No such kite.")


def refuse_later(n):
    yield n
    refuse()


class RefuseAtTheEnd(beam.DoFn):
    def process(self, n):
        return [n]

    def finish_bundle(self):
        refuse()


@pytest.mark.parametrize("where", [TWO, CLUSTER], ids=["local", "cluster"])
@pytest.mark.parametrize(
    "step",
    [
        beam.Map(refuse),
        beam.FlatMap(refuse_later),
        ParallelMap(refuse),
        beam.ParDo(RefuseAtTheEnd()),
        beam.CombineGlobally(refuse),
    ],
    ids=["map", "generator", "parallel", "bundle", "combiner"],
)
def test_an_input_error_reaches_the_caller_as_it_is(collect, step, where):
    with pytest.raises(InputError) as raised:
        collect(lambda p: numbers(p, 3) | step, where)
    assert str(raised.value) == "No such kite."


class Count(beam.DoFn):
    SEEN = CombiningValueStateSpec("seen", sum)

    def process(self, pair, seen=beam.DoFn.StateParam(SEEN)):  # noqa: B008
        seen.add(1)
        yield beam.pvalue.TaggedOutput("counts", seen.read())


def test_guarded_steps_keep_state_tags_and_restrictions(collect, tmp_path):
    (tmp_path / "lines").write_text("a\nb\nc\n")

    def build(p):
        keyed = p | beam.io.ReadFromText(str(tmp_path / "lines")) | beam.Map(lambda line: (0, line))
        return (keyed | beam.ParDo(Count()).with_outputs("counts")).counts

    assert sorted(collect(build, CLUSTER)) == [1, 2, 3]


@pytest.mark.parametrize(("where", "split", "format"), [(TWO, None, None), (CLUSTER, "train", "webdataset")])
def test_stored_records_are_each_read_once(collect, converted, sample, monkeypatch, where, split, format):
    monkeypatch.setattr(records, "RECORDS_A_PIECE", 5)
    path = converted(sample, shards=2)

    def describe(record):
        return record.id, json.dumps(record.boxes.tolist()), int(np.sum(record.pixels))

    read = collect(
        lambda p: p | ReadRecords(path, split, format) | ParallelMap(lambda r: (r.split, describe(r))), where
    )

    names = [split] if split else ["train", "val"]
    assert sorted(read) == sorted((name, describe(record)) for name in names for record in open_dataset(path, name))


def test_an_unknown_split_is_named(collect, converted, sample):
    with pytest.raises(InputError, match=r"no split 'dev'.*train, val"):
        collect(lambda p: p | ReadRecords(converted(sample, shards=2), "dev"))
