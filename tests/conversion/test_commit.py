"""A commit that is repeated, overlapped or killed at any step, and what is on disk when the power goes."""

import errno
import itertools
import os
import shutil
import threading

import filelock
import pytest

from beam_pipelines.stages import writing
from shardwright import ShardwrightError, convert, open_dataset, storage, verify
from tests.making import Result, checksums, coco, image_entry, numbered_coco, put
from transforms_lib.conversion.commit import manifest, swap
from transforms_lib.conversion.write import shard_writer
from transforms_lib.storage.local import LocalStore

OLD = {"shards": 2, "format": "tfrecord", "workers": 1}
NEW = {"shards": 1, "format": "webdataset", "workers": 1}


class KilledError(BaseException):
    pass


@pytest.fixture
def source(tmp_path):
    return numbered_coco(tmp_path / "source", 4)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def before_each_change(monkeypatch):
    """Takes a function to call before each change to a local file, with one thread making them all."""

    def watch(function):
        for name in ("publish", "copy", "delete"):
            real = getattr(LocalStore, name)
            monkeypatch.setattr(LocalStore, name, lambda *given, real=real: (function(), real(*given))[1])

    monkeypatch.setitem(storage.in_threads.__kwdefaults__, "threads", 1)
    return watch


def halted(monkeypatch, *arguments, **settings):
    """Run a conversion up to its commit, and give what that would be called with."""
    calls = []
    with monkeypatch.context() as patch:
        patch.setattr(writing, "commit", lambda *given: calls.append(given) or {})
        convert(*arguments, **settings)
    return calls[0]


def everything(folder):
    return checksums(folder), sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def restore(out, saved):
    shutil.rmtree(out)
    shutil.copytree(saved, out)


@pytest.mark.parametrize("replacing", [False, True])
def test_a_second_attempt_at_any_step_of_the_first_is_harmless(
    source, out, tmp_path, monkeypatch, before_each_change, replacing
):
    expected = everything(Result(source, **NEW).path)
    if replacing:
        convert(source, out, **OLD)
    given, summaries, steps = halted(monkeypatch, source, out, overwrite=True, **NEW), [], iter(())
    saved = shutil.copytree(out, tmp_path / "saved")
    before_each_change(lambda: next(steps, False) and summaries.append(manifest.commit(*given)))

    for step in itertools.count():
        restore(out, saved)
        steps, summaries = iter([*[False] * step, True]), []
        summaries.append(manifest.commit(*given))
        assert everything(out) == expected
        if len(summaries) == 1:
            break
        assert summaries[0] == summaries[1]
    steps = iter(())
    assert step > 8 and manifest.commit(*given) == summaries[0] and everything(out) == expected


def test_a_kill_at_any_step_leaves_the_old_dataset_or_the_new(source, out, tmp_path, monkeypatch, before_each_change):
    expected = everything(Result(source, **NEW).path)
    convert(source, out, **OLD)
    given, steps, formats = halted(monkeypatch, source, out, overwrite=True, **NEW), iter(()), []
    saved = shutil.copytree(out, tmp_path / "saved")

    def maybe_die():
        if next(steps, False):
            raise KilledError

    before_each_change(maybe_die)
    for step in itertools.count():
        restore(out, saved)
        steps = itertools.chain([False] * step, itertools.repeat(True))
        try:
            manifest.commit(*given)
            break
        except KilledError:
            steps = iter(())
        dataset = open_dataset(out)
        assert verify(out)["ok"] and len(list(dataset)) == 4
        formats.append(dataset.format)
        manifest.commit(*given)
        assert everything(out) == expected
        assert dataset.format == "tfrecord" or len(list(dataset)) == 4  # a reader of the new one follows its files
    assert [name for name, _ in itertools.groupby(formats)] == ["tfrecord", "webdataset"]


def test_whatever_runs_next_finishes_a_swap_that_was_killed(source, out, monkeypatch, caplog):
    old = everything(Result(source, out, **OLD).path)
    with monkeypatch.context() as patch, pytest.raises(ShardwrightError):
        patch.setattr(swap, "_record", lambda *_: open(out / "nothing"))  # noqa: SIM115
        convert(source, out, overwrite=True, **NEW)
    assert verify(out)["ok"] and "Before any other reader opens it" in caplog.text
    assert Result(source, reuse=out, **NEW).summary["shards_written"] == 0

    assert everything(Result(source, out, overwrite=True, **OLD).path) == old


def test_attempts_at_once_in_a_store(source, bucket, proxy, monkeypatch):
    convert(source, bucket, **OLD)
    given, summaries = halted(monkeypatch, source, bucket, overwrite=True, **NEW), []
    attempts = [threading.Timer(n / 5, lambda: summaries.append(manifest.commit(*given))) for n in range(3)]
    for act in (threading.Timer.start, threading.Timer.join):
        for attempt in attempts:
            act(attempt)

    assert summaries == [summaries[0]] * 3 and verify(bucket)["ok"] and open_dataset(bucket).format == "webdataset"
    assert not [path for method, path in proxy.requests if method == "DELETE" and "manifest.json" in path]


def test_all_that_a_manifest_lists_is_on_disk_before_it(source, out, monkeypatch):
    synced, manifests, fsync, replace = set(), [], os.fsync, os.replace

    def syncing(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def replacing(draft, path):
        synced.discard(os.stat(os.path.dirname(path)).st_ino)
        replace(draft, path)
        if path == str(out / "manifest.json"):
            listed = [out / file.path for file in swap.find_manifest(str(out)).all_files]
            needed = {out / "manifest.json", *listed, *(file.parent for file in listed)} - {out}
            manifests.append([file for file in needed if file.stat().st_ino not in synced])

    monkeypatch.setattr(os, "fsync", syncing)
    monkeypatch.setattr(os, "replace", replacing)
    convert(source, out, **OLD)
    convert(source, out, overwrite=True, **NEW)
    assert manifests == [[], [], []] and out.stat().st_ino in synced


def test_a_users_empty_folders_stay(source, out):
    folders = [out / "notes/later", out / "tfrecord/mine"]
    for folder in folders:
        folder.mkdir(parents=True)
    convert(source, out, **OLD)
    convert(source, out, overwrite=True, **NEW)
    assert all(folder.is_dir() for folder in folders) and not (out / "tfrecord/index").exists()


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_needs_neither_locks_nor_syncing(source, out, monkeypatch, number):
    def refusal(number):
        def refuse(*_, **__):
            raise OSError(number, os.strerror(number))

        return refuse

    monkeypatch.setattr(filelock, "lock_descriptor", refusal(number))
    monkeypatch.setattr(os, "fsync", refusal(errno.EINVAL))
    assert len(Result(source, out).records) == 4 and not (out / ".shardwright/lock").exists()


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (shard_writer, "render_chunk"),
        (shard_writer.ShardWriter, "issue"),
        (writing, "grouped_digests"),
        (manifest, "_manifest"),
        (swap, "_record"),
        (swap, "tidy"),
    ],
)
def test_an_output_that_is_deleted_is_named_as_the_cause(source, out, monkeypatch, owner, name):
    coco(source, [image_entry(0)], name="val.json", files={})
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (shutil.rmtree(out, ignore_errors=True), real(*given))[1])
    with pytest.raises(ShardwrightError, match=f"{out}, or part of it, was removed"):
        convert(source, out, workers=1)


def test_rewrite_writes_shards_whose_receipts_match(source, out):
    expected = everything(Result(source, out, **NEW).path)
    shard = out / "webdataset/train-00000.tar"
    stamp = int(storage.stat(str(shard)).stamp)
    os.utime(put(shard, shard.read_bytes().replace(b"cat", b"bat")), ns=(stamp, stamp))
    assert convert(source, out, overwrite=True, **NEW)["shards_written"] == 0

    for _ in range(2):
        assert convert(source, out, rewrite=True, **NEW)["shards_written"] == 1
        assert everything(out) == expected
    assert Result(source, reuse=out, rewrite=True, **NEW).summary["shards_reused"] == 0
