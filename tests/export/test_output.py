"""An export's names, its folder, and its runs."""

import json

import apache_beam as beam
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardwright
from beam_pipelines import cli
from shardwright import InputError, ShardwrightError, StorageError
from tests.making import Result, checksums, encoded, numbered_coco, picture, put
from transforms_lib import storage
from transforms_lib.export import job, target, write
from transforms_lib.records import Annotation

TARGETS = ["coco", "voc", "yolo"]
AWKWARD = {  # id: file name
    "7": "a.jpg",
    "007": "A.JPG",
    "../../up": "../../up.jpg",
    "x": "/etc/a.png",
    "y": "C:\\photos\\CON.jpg",
    "z": ".hidden.jpg",
    "two\nlines": "two\nlines 1.jpg",
    "composed": "caf\u00e9.jpg",
    "decomposed": "cafe\u0301.jpg",
    "long": "é" * 300 + ".jpg",
    "classes": "classes.jpg",
    "none": "",
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return Result(numbered_coco(tmp_path_factory.mktemp("export") / "source", 7), holdout="val=0.3").path


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    samples = []
    for number, (image_id, name) in enumerate(AWKWARD.items()):
        image = storage.stat(str(put(folder / f"{number}.jpg", encoded(picture(seed=number)))))
        objects = [shardwright.Object("cat", (number, 0, 30, 20))]
        samples.append(shardwright.Sample("train", image_id, name, image, objects=objects))
    plan = shardwright.Job.of(None, folder / "stored")
    with shardwright.pipeline(workers=1) as pipeline:
        planned = pipeline | beam.Create(samples) | shardwright.PlanShards(plan)
        planned | shardwright.WriteShards(plan) | shardwright.Commit(plan)
    return folder / "stored"


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(job, "RECORDS_A_PIECE", 2)


def export(dataset, out, to="coco", **settings):
    return shardwright.export(dataset, out, to=to, workers=1, **settings)


@pytest.mark.parametrize("to", TARGETS)
def test_awkward_names_stay_inside_and_apart(awkward, tmp_path, to):
    summary = export(awkward, tmp_path / "a" / "b" / "out", to)
    written = list(checksums(tmp_path))
    again = Result(tmp_path / "a" / "b" / "out")

    assert all(name.startswith("a/b/out/") for name in written)
    assert len(set(map(str.lower, written))) == len(written)
    assert summary["not_held"] == {"renamed": 5}
    pairs = {(record.encoded.image, round(record.boxes[0, 0])) for record in again.splits["train"]}
    assert pairs == {(encoded(picture(seed=number)), number) for number in range(len(AWKWARD))}


@given(st.text(), st.text())
def test_any_text_gives_one_plain_name(image_id, file_name):
    about = Annotation(image_id, file_name, 1, 1, 1, 1, (1, 1), (0, 0), 1, 1, [], [], [])
    stem = target.wanted_name("train", about).stem

    assert 0 < len(stem.encode()) < 220 and stem[0] not in ".-" and stem.split() == [stem]
    assert not set(stem) & set('/\\:*?"<>|@\0')


@pytest.mark.parametrize(
    ("splits", "roles"),
    [
        (["train2017", "val2017"], {"train": "train2017", "val": "val2017"}),
        (["test", "train", "trainval", "valid"], {"train": "train", "val": "valid", "test": "test"}),
        (["dev", "val"], {"val": "val"}),
        (["default"], {"train": "default"}),
    ],
)
def test_splits_take_the_names_that_tools_look_for(splits, roles):
    assert target.split_roles(splits) == roles


@pytest.mark.parametrize("to", TARGETS)
def test_a_stopped_export_is_no_dataset_and_can_be_run_again(stored, tmp_path, monkeypatch, to):
    expected, out, real = export(stored, tmp_path / "whole", to), tmp_path / "out", write._image
    calls = iter(range(4))

    def failing(*arguments):
        if next(calls, None) is None:
            raise StorageError("the disk is full")
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(write, "_image", failing)
        export(stored, out, to)
    assert list(out.rglob("*.jpg"))
    assert not [*out.glob("data.yaml"), *out.glob("annotations/*.json"), *out.glob("ImageSets")]
    with pytest.raises(InputError, match="has not finished"):
        Result(out)
    with pytest.raises(InputError, match="another export"):
        export(stored, out, to, split="train")
    put(out / "notes.txt", "mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        export(stored, out, to)
    stray = (out / "notes.txt").rename(next(out.rglob("*.jpg")).with_name("mine.jpg"))
    with pytest.raises(ShardwrightError, match="Move any that are yours"):
        export(stored, out, to)
    stray.unlink()

    assert export(stored, out, to) == expected | {"output": str(out)}
    assert checksums(out) == checksums(tmp_path / "whole")
    assert not (out / ".shardwright").exists()


def test_it_never_writes_among_other_files(stored, tmp_path):
    mine = put(tmp_path / "mine" / "train" / "1.jpg", "mine")
    first = export(stored, tmp_path / "out")
    stamps = storage.listing(str(tmp_path))

    assert export(stored, tmp_path / "out") == first
    for out, to in ((mine, "coco"), (tmp_path / "mine", "coco"), (stored / "in", "coco"), (tmp_path / "out", "voc")):
        with pytest.raises(InputError, match="new or empty folder"):
            export(stored, out, to)
    assert storage.listing(str(tmp_path)) == stamps
    next((tmp_path / "out").rglob("*.jpg")).unlink()
    with pytest.raises(InputError, match="changed or removed"):
        export(stored, tmp_path / "out")


def test_a_store_and_a_clusters_steps_give_the_same_bytes(stored, tmp_path, bucket, as_on_a_cluster):
    export(stored, tmp_path)
    for name, file in storage.listing(str(stored)).items():
        storage.copy(file.path, f"{bucket}/dataset/{name}")
    as_on_a_cluster()
    export(f"{bucket}/dataset", f"{bucket}/out")

    there, here = (storage.listing(folder) for folder in (f"{bucket}/out", str(tmp_path)))
    assert there.keys() == here.keys()
    assert all(storage.content(there[name]) == storage.content(file) for name, file in here.items())


def test_the_command(stored, tmp_path, capsys, monkeypatch):
    export(stored, tmp_path / "one", "yolo")
    monkeypatch.undo()  # which worker processes would not see

    assert cli.run(["export", str(stored), str(tmp_path / "two"), "--to", "yolo", "--workers", "2", "--json"]) == 0
    assert sum(split["images"] for split in json.loads(capsys.readouterr().out)["splits"].values()) == 7
    assert checksums(tmp_path / "two") == checksums(tmp_path / "one")
    assert cli.run(["export", str(stored), str(tmp_path / "three")]) == 2
    assert "--to coco|yolo|voc" in capsys.readouterr().err
