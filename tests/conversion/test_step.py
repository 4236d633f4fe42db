import functools
import json
import os
import subprocess
import sys
import threading
import types

import numpy as np
import pytest
from msgspec.structs import replace

from shardwright import InputError, Object, TooManyDroppedError, convert, open_dataset
from tests.conversion.samples import ledger_of, sample_of, write
from tests.making import Result, checksums, encoded, numbered_coco, put
from transforms_lib.conversion.code_digest import code_digest

SCRIPT = """
import functools, json, os, sys
import numpy as np
from shardwright import convert

WORDS, WEIGHTS = {"a", "b", "c", "d"}, np.arange(3)

@functools.cache
def weights():
    return WEIGHTS

def step(image, sample):
    return sample.with_fields(process=os.getpid(), size=len(WORDS) + weights().sum() + %d)

summary = convert(*sys.argv[1:3], step=step, workers=2, shards=2, overwrite=True)
print(json.dumps([summary["shards_written"], os.getpid()]))
"""


def test_a_function_of_main_runs_in_the_workers_and_only_again_once_it_changes(tmp_path):
    source = numbered_coco(tmp_path / "source", 8)

    def run(constant, hash_seed):
        command = [sys.executable, "-c", SCRIPT % constant, source, tmp_path / "out"]
        return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": hash_seed}))

    written, launcher = run(0, "1")
    fields = [record.fields for record in open_dataset(tmp_path / "out")]
    assert written == 4 and {item["size"] for item in fields} == {7}
    assert launcher not in {item["process"] for item in fields}
    assert run(0, "2")[0] == 0


def test_it_gets_the_upright_image_in_the_frame_of_the_boxes_and_can_not_alter_it(tmp_path):
    def step(image, sample):
        seen = [image.mode, *image.size, sample.width, sample.height, *sample.objects[0].box]
        image.paste(0, (0, 0, *image.size))
        return sample.with_fields(seen=" ".join(f"{value}" for value in seen))

    samples = [
        sample_of(tmp_path, "1", encoded(orientation=6), objects=[Object("a", (0, 0, 0.5, 1))], normalized=True),
        sample_of(tmp_path, "2", width=30, height=20, objects=[Object("a", (0, 0, 15, 20))]),
    ]
    for name, given in {"with": step, "without": None}.items():
        write(samples, tmp_path / name, step=given, size_mismatch="rescale", encoding="png")
    records = open_dataset(tmp_path / "with")
    assert records.get(1).fields["seen"] == "RGB 40 60 40 60 0.0 0.0 20.0 60.0"
    assert records.get(2).fields["seen"] == "RGB 30 20 30 20 0.0 0.0 15.0 20.0"
    assert records.ids == open_dataset(tmp_path / "without").ids


def test_its_drops_are_in_the_ledger_and_do_not_count_as_unusable(tmp_path):
    def step(image, sample):
        return sample.with_drop("corrupt_image", "I say so") if sample.id < "3" else sample

    source = numbered_coco(tmp_path / "source", 5)
    result = Result(source, step=step, max_dropped=0)
    assert result.ids == {"train": ["3", "4"]} and result.detail("0") == "I say so"
    assert result.manifest["splits"]["train"]["objects_dropped"] == 3
    (source / "4.jpg").write_bytes(b"broken")
    with pytest.raises(TooManyDroppedError, match="1 of 5"):
        Result(source, step=step, max_dropped=0)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda image, sample: 1 / 0, r"failed on image train/0 \(0.jpg\): ZeroDivisionError"),
        (lambda image, sample: None, "returned NoneType for image train/0"),
        (lambda image, sample: replace(sample, captions=["new"]), "changed the captions of image train/0"),
        (lambda image, sample: sample.objects.clear() or sample, "changed the objects of image train/0"),
        (functools.partial(print, threading.Lock()), "can't be sent to the workers"),
        ("blur", "step can't be 'blur'"),
    ],
)
def test_a_faulty_step_is_a_clear_error(tmp_path, step, message):
    with pytest.raises(InputError, match=message):
        Result(numbered_coco(tmp_path / "source", 1), step=step)


def test_reuse_opens_no_image_until_the_step_or_its_version_changes(tmp_path):
    source, calls = numbered_coco(tmp_path / "source", 4), tmp_path / "calls"

    def run(output, value, **settings):
        def step(image, sample):
            with calls.open("a") as file:
                file.write(".")
            return sample.with_fields(value=value)

        calls.write_text("")
        convert(source, tmp_path / output, step=step, workers=1, **settings)
        return len(calls.read_text())

    old = {"reuse": tmp_path / "old"}
    assert [run("old", 1), run("old", 1), run("same", 1, **old)] == [4, 0, 0]
    assert [run("bound", 2, **old), run("version", 1, step_version=2, **old)] == [4, 4]
    assert checksums(tmp_path / "same") == checksums(tmp_path / "old")
    with pytest.raises(InputError, match="the step, what it binds or its step_version differs"):
        run("old", 2)


def test_reused_shards_follow_a_fields_type_both_ways(tmp_path):
    def step(image, sample):
        return sample.with_fields(x=0.5 if sample.id == "new" else 1)

    old, new = sample_of(tmp_path, "old"), sample_of(tmp_path, "new")
    write([old], tmp_path / "a", step=step)
    before = checksums(tmp_path / "a")
    write([old, new], tmp_path / "b", step=step, reuse=tmp_path / "a")
    write([old], tmp_path / "c", step=step, reuse=tmp_path / "b")
    assert [repr(open_dataset(tmp_path / name).get("old").fields["x"]) for name in "abc"] == ["1", "1.0", "1"]
    assert checksums(tmp_path / "a") == before and ledger_of(tmp_path / "b") == []


def test_the_digest_tells_apart_what_a_step_does_and_binds():
    import torch

    class Scorer:
        def __init__(self, limit):
            self.limit = limit

        def __call__(self, image, sample):
            return self.limit

    def binding(value):
        return lambda image, sample: value

    def steps():
        torch.manual_seed(0)
        values = [1, 1.0, "1", [1], (1,), {1: 1}, np.zeros(2), np.ones(2), torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)]
        pair = lambda image, sample: image.width, lambda image, sample: image.height
        partials = (functools.partial(Scorer.__call__, limit=limit) for limit in (1, 2))
        return [*map(binding, values), *pair, *partials, Scorer(1), Scorer(2), Scorer(1).__call__]

    digests = list(map(code_digest, steps()))
    assert len(set(digests)) == len(digests) and digests == list(map(code_digest, steps()))


def test_an_edited_caption_calls_it_on_that_image_alone(tmp_path):
    calls = tmp_path / "calls.txt"

    def step(image, sample):
        with calls.open("a") as file:
            print(sample.id, file=file)
        return sample.with_fields(words=len(sample.captions[0].split()))

    for name in "abcd":
        put(tmp_path / f"source/{name}.jpg", encoded()), put(tmp_path / f"source/{name}.txt", "A cat.")
    old = Result(tmp_path / "source", step=step, shards=1)
    calls.unlink()
    put(tmp_path / "source/b.txt", "A black cat.")

    new = Result(tmp_path / "source", step=step, shards=1, reuse=old.path)

    assert calls.read_text().split() == ["b.jpg"]
    assert [new.records[f"{name}.jpg"].fields["words"] for name in "abcd"] == [2, 3, 2, 2]


def test_a_change_to_a_helper_in_another_module_is_noticed(tmp_path, monkeypatch):
    source, helpers = numbered_coco(tmp_path / "source", 2), types.ModuleType("helpers")
    monkeypatch.setitem(globals(), "helpers_of_mine", helpers)

    def night(name, score, **settings):
        exec(f"def score(): return {score}", vars(helpers))
        result = Result(source, tmp_path / name, step=with_helper, **settings)
        return result.records["0"].fields["score"], result.summary["shards_written"] > 0

    assert night("first", 1) == (1, True)
    assert night("same", 1, reuse=tmp_path / "first") == (1, False)
    assert night("changed", 2, reuse=tmp_path / "same") == (2, True)


helpers_of_mine = None


def with_helper(image, sample):
    return sample.with_fields(score=helpers_of_mine.score())
