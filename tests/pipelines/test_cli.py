import json
import shutil
import socket
import subprocess
import sys

import pytest

from beam_pipelines import cli
from shardwright import open_dataset
from tests.making import annotation, checksums, coco, numbered_coco, put


@pytest.fixture
def run(capsys):
    def run(*arguments, exit_code=0):
        assert cli.run(list(map(str, arguments))) == exit_code
        return capsys.readouterr()

    return run


def test_the_bytes_depend_on_the_seed_and_not_on_workers_or_the_runners_name(run, data, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("the run looked for the network"))
    ways = {
        "one": ["--workers", "1"],
        "two": ["--workers", "2"],
        "direct": ["--", "--runner=DirectRunner", "--direct_num_workers=2", "--direct_running_mode=multi_processing"],
        "seeded": ["--seed", "1"],
    }
    for name, flags in ways.items():
        run(
            "convert", data / "coco", tmp_path / name, "--resize", "letterbox", "--size", "256", "--shards", "2", *flags
        )

    assert checksums(tmp_path / "one") == checksums(tmp_path / "two") == checksums(tmp_path / "direct")
    plain, seeded = (open_dataset(tmp_path / name, "val2017").ids.id for name in ("one", "seeded"))
    assert plain != seeded and sorted(plain) == sorted(seeded)


def test_json_is_all_of_standard_output_and_progress_is_plain_lines(run, sample, tmp_path):
    printed = run("convert", sample, tmp_path, "--json", "--format", "tfrecord", "--workers", "1")

    summary = json.loads(printed.out)
    assert summary["splits"] == json.loads((tmp_path / "manifest.json").read_text())["splits"]
    assert (summary["shards_written"], summary["shards_reused"]) == (2, 0)
    assert "40 of 40 images" in printed.err and "\x1b" not in printed.err


def test_the_summary_gives_reasons_and_keeps_names_as_text(run, tmp_path):
    categories = [{"id": 1, "name": "[bold]\x1b[2J"}]
    source = coco(tmp_path / "source", None, [annotation(), annotation(bbox=[1, 1, 0, 0])], categories)

    printed = run("convert", source, tmp_path / "[red]", "--workers", "1").out

    assert "1 dropped object: empty_box" in printed and "Remedy: Give the box" in printed
    assert "'[bold]\\x1b[2J' at [1, 1, 1, 1]" in printed and "[red]" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--size", "256"], "Add --resize"),
        (["--resize", "letterbox"], "needs a size"),
        (["--resize", "stretch", "--size", "0"], "N or WxH"),
        (["--quality", "high"], "--quality can't be 'high'"),
        (["--holdout", "../x=0.1"], "NAME=FRACTION"),
        (["--holdout", "val=0.1"], "own split 'val'"),
        (["--std", "0"], "zero"),
        (["--mean", "123,116,103"], "from 0 to 1"),
        (["--normalize", "vgg", "--bgr"], "already sets"),
        (["--classes", "no-such-file"], "does not exist"),
        (["--config", "no-such-file"], "does not exist"),
        (["--reuse", "ftp://x/y"], "not a store"),
        (["--", "--runner=Nonsense"], "Nonsense"),
        (["--sise", "3"], "No such option"),
    ],
)
def test_bad_usage_is_exit_2_and_one_message(run, sample, tmp_path, flags, message):
    printed = run("convert", sample, tmp_path / "out", "--json", "--workers", "1", *flags, exit_code=2)

    assert message in printed.err and printed.err.count("Error") == 1
    assert json.loads(printed.out)["exit_code"] == 2
    assert not (tmp_path / "out").exists()


def test_too_many_drops_are_exit_3(run, tmp_path):
    source = numbered_coco(tmp_path / "source", 12)
    for number in range(11):
        (source / f"{number}.jpg").unlink()
    assert "11 of 12" in run("convert", source, tmp_path / "out", "--workers", "1", exit_code=3).err


def test_verify_names_each_kind_of_damage(run, sample, converted, tmp_path):
    dataset = shutil.copytree(converted(sample, shards=3), tmp_path / "dataset")
    assert "40 records" in run("verify", dataset).out
    tars = sorted(dataset.glob("webdataset/train-*.tar"))
    tars[0].unlink()
    tars[1].write_bytes(tars[1].read_bytes()[:-1])
    tars[2].write_bytes(b"x" + tars[2].read_bytes()[1:])
    put(dataset / "tfrecord/train-00009-of-00009.tfrecord", b"")
    manifest = json.loads((dataset / "manifest.json").read_text())
    manifest["splits"]["val"]["shards"][0]["records"] += 1
    put(dataset / "manifest.json", json.dumps(manifest))

    problems = json.loads(run("verify", dataset, "--json", exit_code=1).out)["problems"]

    assert {item["path"]: item["problem"] for item in problems} == {
        "webdataset/train-00000.tar": "missing",
        "webdataset/train-00001.tar": "cut",
        "webdataset/train-00002.tar": "altered",
        "tfrecord/train-00009-of-00009.tfrecord": "stray",
        "tfrecord/val-00000-of-00003.tfrecord": "miscounted",
        "manifest.json": "miscounted",
    }
    assert "not a finished dataset" in run("verify", tmp_path, exit_code=2).err


def test_sample_keeps_off_other_files(run, tmp_path):
    assert json.loads(run("sample", tmp_path / "new", "--json").out)["images"] == 40
    run("sample", tmp_path / "new")
    assert "already holds" in run("sample", tmp_path, exit_code=2).err


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], {"apache_beam", "numpy", "PIL"}),
        (["convert", "SAMPLE", "out", "--workers", "1"], {"torch", "tensorflow"}),
    ],
)
def test_nothing_heavy_is_imported_without_need(sample, tmp_path, arguments, absent):
    script = "import sys; from beam_pipelines import cli; assert cli.run(sys.argv[1:]) == 0; print(*sys.modules)"
    command = [sys.executable, "-c", script, *(str(sample) if item == "SAMPLE" else item for item in arguments)]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert not absent.intersection(printed.splitlines()[-1].split())
