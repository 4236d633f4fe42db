"""No command replaces a file that it did not write, or mixes two runs' files."""

import json
import subprocess
import sys

import pytest
import torch

import shardwright
from shardwright import InputError, ShardwrightError
from tests.making import BOX, Result, checksums, numbered_coco, put
from transforms_lib import storage
from transforms_lib.prediction.results_folder import SCORES, ResultsFolder
from transforms_lib.storage.output_folder import OutputFolder


def model(images):
    return torch.tensor([[10.0, 5, 30, 20, 0.9, 0]]).expand(len(images), 1, 6)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return Result(numbered_coco(tmp_path_factory.mktemp("files") / "source", 2)).path


@pytest.fixture
def results(tmp_path):
    entries = [{"image_id": n, "category_id": 1, "bbox": BOX, "score": 0.4 + n / 2} for n in range(2)]
    return put(tmp_path / "run/detections.json", json.dumps(entries))


@pytest.mark.parametrize("name", SCORES)
def test_evaluate_replaces_only_its_own_files(dataset, results, tmp_path, name):
    out = put(tmp_path / "out/notes.txt", "mine").parent
    for _ in range(2):
        shardwright.evaluate(results, dataset=dataset, out=out)
    assert sorted(path.name for path in out.iterdir()) == sorted([*SCORES, "notes.txt"])
    put(out / name, '{"mine": 1}')
    before = checksums(out)

    with pytest.raises(InputError, match=f"{name} was not written by shardwright"):
        shardwright.evaluate(results, dataset=dataset, out=out)
    assert checksums(out) == before


def test_evaluate_leaves_its_input_even_by_way_of_a_link(dataset, results, tmp_path):
    before = results.read_bytes()
    (tmp_path / "latest").symlink_to("run")
    assert shardwright.evaluate(results, dataset=dataset, out=tmp_path / "latest", conf=0.5)["detections"] == 1
    assert results.read_bytes() == before


def test_one_models_files_never_lie_beside_anothers(dataset, tmp_path):
    flags = {"dataset": dataset, "head": "end2end", "out": tmp_path / "out"}

    def names():
        return sorted(path.name for path in flags["out"].iterdir() if path.is_file())

    shardwright.evaluate(model, **flags)
    for text in ("cat\n", "Cat\n"):
        shardwright.predict(model, names=put(tmp_path / "classes.txt", text), **flags)
        assert names() == ["detections.json", "names.txt"]
    shardwright.predict(model, **flags)
    assert names() == ["detections.json"]
    put(tmp_path / "out/names.txt", "mine")
    shardwright.evaluate(model, **flags)
    with pytest.raises(InputError, match=r"names\.txt was not written"):
        shardwright.predict(model, names=tmp_path / "classes.txt", **flags)


def test_a_page_replaces_only_a_page(dataset, tmp_path):
    for _ in range(2):
        shardwright.inspect(dataset, html=tmp_path / "page.html")
    with pytest.raises(InputError, match="not a page that `inspect` wrote"):
        shardwright.inspect(dataset, html=put(tmp_path / "mine.html", "<!doctype html>"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.html", "page.html"]


def test_a_second_run_of_any_command_is_kept_out(dataset, results, tmp_path):
    out = tmp_path / "out"
    with OutputFolder(str(out)).locked(), pytest.raises(InputError, match="Another run"):
        shardwright.export(dataset, out, to="coco")
    with ResultsFolder(str(out)).locked():
        with pytest.raises(InputError, match="Another run"):
            shardwright.evaluate(results, dataset=dataset, out=out)
        with pytest.raises(InputError, match="Another run"):
            shardwright.predict(model, dataset=dataset, head="end2end", out=out)


def test_in_a_store_the_later_run_takes_over(bucket):
    folder = ResultsFolder(bucket)

    def overtaken():
        folder.replace({"detections.json": [b"[]"]})
        yield b"[1]"

    with pytest.raises(ShardwrightError):
        folder.replace({"detections.json": overtaken()})
    assert [storage.read(file.path) for file in storage.walk(bucket)] == [b"[]"]


def test_what_a_model_prints_stays_out_of_the_json(dataset, tmp_path):
    code = "import atexit, ctypes, torch\nprint('loading')\natexit.register(print, 'done')\n"
    put(tmp_path / "talker.py", code + "run = lambda x: ctypes.CDLL(None).puts(b'in C') * torch.zeros(len(x), 1, 6)\n")
    flags = ["--dataset", dataset, "--head", "end2end", "--out", "out", "--json"]

    done = subprocess.run(
        [sys.executable, "-m", "shardwright", "predict", "talker:run", *flags],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert json.loads(done.stdout)["images"] == 2
    assert all(word in done.stderr for word in ("loading", "in C", "done"))
