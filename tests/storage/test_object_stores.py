import itertools
import json
import threading

import pytest
import tenacity

from shardwright import InputError, ShardwrightError, StorageError, convert, open_dataset, verify
from tests.making import Result, numbered_coco, shard_checksums
from tests.stores import PAGE
from transforms_lib import storage
from transforms_lib.conversion.write import shard_writer

SETTINGS = {"resize": "letterbox", "size": 32, "shards": 2, "workers": 1}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(storage.base, "_WAIT", tenacity.wait_none())


@pytest.fixture
def source(tmp_path):
    return numbered_coco(tmp_path / "source [1]", 2 * PAGE + 1)


@pytest.fixture
def uploaded(source, bucket):
    for file in source.iterdir():
        storage.copy(str(file), f"{bucket}/source [1]/{file.name}")
    return f"{bucket}/source [1]"


@pytest.mark.parametrize("cluster", [False, True])
def test_a_store_gives_the_local_bytes_despite_passing_failures(
    source, uploaded, bucket, proxy, as_on_a_cluster, cluster
):
    expected = Result(source, **SETTINGS)
    if cluster:
        as_on_a_cluster()
    faults = itertools.cycle([503, None, None, None, "hang up", None, None, None, 429, None, None, "half", *[None] * 9])
    seen = set()

    def fault(method, path):  # once for each request, so that no call can use up its attempts
        first = (method, path) not in seen
        seen.add((method, path))
        return next(faults) if first else None

    proxy.fault = fault
    summary = convert(uploaded, f"{bucket}/out", **SETTINGS)

    assert proxy.faults > 5
    assert shard_checksums(summary) == shard_checksums(expected.summary)
    assert verify(f"{bucket}/out")["ok"]
    assert [record.id for record in open_dataset(f"{bucket}/out")] == [record.id for record in expected.splits["train"]]


def test_real_coco_by_way_of_a_store_has_the_checksums_that_flink_is_held_to(data, converted, bucket):
    settings = {"resize": "letterbox", "size": 128, "masks": True, "shards": 3, "holdout": "dev=0.2"}
    expected = json.loads((converted(data / "coco", **settings) / "manifest.json").read_text())
    for file in storage.walk(str(data / "coco")):
        storage.copy(file.path, bucket + file.path.removeprefix(str(data)))

    convert(f"{bucket}/coco", f"{bucket}/out", workers=2, **settings)

    assert json.loads(storage.read(f"{bucket}/out/manifest.json")) == expected | {"source": f"{bucket}/coco"}
    assert verify(f"{bucket}/out")["ok"]


def test_a_lasting_failure_fails_the_run_and_is_no_drop(uploaded, bucket, proxy):
    proxy.fault = lambda method, path: 500 if "/3.jpg" in path else None
    with pytest.raises(StorageError, match=r"Could not read .*3\.jpg"):
        convert(uploaded, f"{bucket}/out", **SETTINGS)
    assert storage.stat(f"{bucket}/out/manifest.json") is None

    proxy.reset()
    assert convert(uploaded, f"{bucket}/out", **SETTINGS)["splits"]["train"]["written"] == 2 * PAGE + 1


def test_again_reuse_and_overwrite_move_no_pixels(uploaded, bucket, proxy):
    first = convert(uploaded, f"{bucket}/a", **SETTINGS)
    proxy.reset()

    assert convert(uploaded, f"{bucket}/a", **SETTINGS)["shards_written"] == 0
    reused = convert(uploaded, f"{bucket}/b", reuse=f"{bucket}/a", **SETTINGS)
    assert (reused["shards_written"], shard_checksums(reused)) == (0, shard_checksums(first))
    downloads = [path for method, path in proxy.requests if method == "GET" and ("media" in path or "s3" in bucket)]
    assert downloads and not any(kind in path for path in downloads for kind in (".jpg", ".tar", ".tfrecord"))

    convert(uploaded, f"{bucket}/a", **SETTINGS | {"shards": 1}, overwrite=True)
    assert verify(f"{bucket}/a")["ok"] and verify(f"{bucket}/b")["ok"]


def test_two_runs_cannot_mix(source, bucket, monkeypatch):
    """The first is held just before its first shard, while a second is refused and a third takes over."""
    held, released, failures = threading.Event(), threading.Event(), []
    finish = shard_writer.ShardWriter.finish

    def waiting(writer, *arguments):
        if writer.job.settings.seed == 1:
            held.set()
            released.wait(120)
        return finish(writer, *arguments)

    def first_run():
        with pytest.raises(ShardwrightError) as caught:
            convert(source, bucket, seed=1, **SETTINGS)
        failures.append(str(caught.value))

    monkeypatch.setattr(shard_writer.ShardWriter, "finish", waiting)
    first = threading.Thread(target=first_run)
    first.start()
    try:
        assert held.wait(120)
        with pytest.raises(InputError, match="has claimed"):
            convert(source, bucket, seed=2, **SETTINGS)
        winner = convert(source, bucket, seed=2, overwrite=True, **SETTINGS)
    finally:
        released.set()
        first.join()

    assert "taken over" in failures[0]
    assert verify(bucket)["ok"]
    assert shard_checksums(winner) == shard_checksums(Result(source, seed=2, **SETTINGS).summary)


def test_files_are_whole_or_absent_and_may_be_empty(bucket):
    with pytest.raises(KeyError), storage.writing(f"{bucket}/a.gz") as file:
        file.write(b"half")
        raise KeyError
    assert storage.walk(bucket) == []

    storage.write(f"{bucket}/a.gz", b"", exclusive=True)
    with pytest.raises(FileExistsError):
        storage.write(f"{bucket}/a.gz", b"second", exclusive=True)
    assert storage.read(f"{bucket}/a.gz") == b"" == b"".join(storage.blocks(f"{bucket}/a.gz"))
    with pytest.raises(FileNotFoundError):
        storage.read(f"{bucket}/b")
