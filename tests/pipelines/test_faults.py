"""Whole processes, killed, starved and stopped."""

import json
import os
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.making import Result, annotation, checksums, coco, encoded, image_entry, picture, put, voc, voc_xml

SHARDS = 12
FLAGS = ["--resize", "stretch", "--size", "200", "--encoding", "png", "--shards", str(SHARDS), "--workers", "2"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    images = [image_entry(number, file_name=f"{number % 5}.jpg") for number in range(360)]
    return coco(
        tmp_path_factory.mktemp("faults") / "source",
        images,
        files={f"{n}.jpg": encoded(picture(seed=n)) for n in range(5)},
    )


@pytest.fixture(scope="module")
def undisturbed(source):
    return Result(source, resize="stretch", size=200, encoding="png", shards=SHARDS).path


def start(*arguments, **options):
    command = [sys.executable, "-m", "beam_pipelines.cli", "convert", "--json", *map(str, arguments)]
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process, exit_code=0):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == exit_code, errors
    assert "Traceback" not in errors
    return json.loads(output)


def wait_until(condition, process=None):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.002)


def receipts(out):
    return len(list(out.glob(".shardwright/receipts/train*")))


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def everything(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def assert_unfinished_but_sound(out, undisturbed):
    assert not (out / "manifest.json").exists()
    assert checksums(out).items() <= checksums(undisturbed).items()


def assert_resumes(source, out, undisturbed):
    done = receipts(out)
    summary = finish(start(source, out, *FLAGS))
    assert (summary["shards_reused"], summary["shards_written"]) == (2 * done, 2 * (SHARDS - done))
    assert (checksums(out), everything(out)) == (checksums(undisturbed), everything(undisturbed))


@pytest.mark.parametrize(
    ("number", "shards_done"),
    [(signal.SIGKILL, 0), (signal.SIGKILL, 1), (signal.SIGKILL, 7), (signal.SIGINT, 2), (signal.SIGTERM, 4)],
)
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_same_bytes(
    source, undisturbed, tmp_path, number, shards_done
):
    run = start(source, tmp_path, *FLAGS)
    wait_until(lambda: (tmp_path / ".shardwright/claim.json").exists() and receipts(tmp_path) >= shards_done, run)
    children = run.children(recursive=True)
    listening = [link for process in (run, *children) for link in process.net_connections()]
    run.send_signal(number)
    if number == signal.SIGKILL:
        run.communicate()
    else:
        assert "Stopped" in finish(run, 128 + number)["error"]

    assert (len(children), listening) == (2, [])
    wait_until(lambda: all(map(gone, children)))
    assert_unfinished_but_sound(tmp_path, undisturbed)
    assert_resumes(source, tmp_path, undisturbed)


def test_a_dead_worker_is_replaced(source, undisturbed, tmp_path):
    run = start(source, tmp_path, *FLAGS, "--", "--runner=DirectRunner")
    wait_until(lambda: receipts(tmp_path) >= 1, run)
    run.children()[0].kill()

    finish(run)
    assert checksums(tmp_path) == checksums(undisturbed)


def test_a_full_disk(source, undisturbed, tmp_path):
    """A limit on file size fails a write half way, as a full disk does."""
    smallest = min(shard.stat().st_size for shard in undisturbed.glob("webdataset/*.tar"))
    run = start(source, tmp_path, *FLAGS, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (smallest,) * 2))

    assert "Could not write" in finish(run, 1)["error"]
    assert_unfinished_but_sound(tmp_path, undisturbed)
    assert_resumes(source, tmp_path, undisturbed)


def test_a_killed_run_does_not_block_one_with_other_settings(source, undisturbed, tmp_path):
    run = start(source, tmp_path, *FLAGS, "--shards", "20")
    wait_until(lambda: receipts(tmp_path) >= 2, run)
    run.kill()
    run.communicate()

    finish(start(source, tmp_path, *FLAGS))
    assert (checksums(tmp_path), everything(tmp_path)) == (checksums(undisturbed), everything(undisturbed))


def capped(source, out, *flags):
    """With 1.5 GB for data, where any of these inputs would take several times that to expand."""
    limit = lambda: resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20,) * 2)  # noqa: E731
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
    finish(start(source, out, "--workers", "1", *flags, preexec_fn=limit, env=environment))
    lines = map(json.loads, (out / "ledger.jsonl").read_text().splitlines())
    return {line["id"]: (line["reason"], line["detail"]) for line in lines}


def test_images_and_masks_past_the_limits_are_refused_under_a_memory_cap(tmp_path):
    shapes = {
        "far": [[0, 0, 2e9, 0, 2e9, 2e9]],
        "long": [[0, 0, 9e5, 9e5] * 500],
        "rle": {"size": [60_000, 60_000], "counts": [0, 3_600_000_000]},
        "runs": {"size": [40, 60], "counts": [0, 4_000_000_000]},
    }
    images = [image_entry(name, file_name="a.jpg") for name in shapes]
    images += [
        image_entry("huge", file_name="huge.jpg"),
        image_entry("stated", file_name="a.jpg", width=10**6, height=10**6),
    ]
    annotations = [annotation(name, segmentation=shape) for name, shape in shapes.items()]
    annotations.append(annotation("stated", segmentation=[[0, 0, 9, 0, 9, 9]]))
    frame = b"\xff\xc0\x00\x11\x08"
    files = {"a.jpg": encoded(), "huge.jpg": encoded().replace(frame + b"\0\x28\0\x3c", frame + b"\xea\x60" * 2)}

    found = capped(
        coco(tmp_path / "source", images, annotations, files=files),
        tmp_path / "out",
        "--masks",
        "--size-mismatch",
        "rescale",
    )

    expected = dict.fromkeys(shapes, "empty_mask") | dict.fromkeys(("huge", "stated"), "too_large")
    assert {name: reason for name, (reason, _) in found.items()} == expected


def test_xml_past_the_limits_is_refused_under_a_memory_cap(tmp_path):
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
    xmls = {
        "laughs": f'<!DOCTYPE annotation [<!ENTITY e0 "ha">{entities}]>' + voc_xml("&e10;"),
        "deep": voc_xml("<a>" * 100_000 + "</a>" * 100_000),
        "large": "",
        "good": voc_xml(),
    }
    source = voc(tmp_path / "source", xmls)
    os.truncate(put(source / "Annotations/large.xml", voc_xml()), 4 << 30)

    found = capped(source, tmp_path / "out", "--max-dropped=3")

    assert {name: reason for name, (reason, _) in found.items()} == dict.fromkeys(
        ("laughs", "deep", "large"), "bad_xml"
    )
    assert "16 MB" in found["large"][1]
