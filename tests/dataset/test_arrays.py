"""Fields that are arrays of float32."""

import io
import tarfile

import duckdb
import numpy as np
import pytest

from shardwright import convert, diff, open_dataset
from tests.conversion.samples import ledger_of, sample_of, write
from tests.making import checksums
from transforms_lib.settings.conversion import FORMATS

VECTOR, GRID = np.random.default_rng(0).normal(size=(2, 512)).astype(np.float32)
GRID = GRID[:6].reshape(2, 3).astype(np.float16)
ODD = "A grid/of floats.é"
GIVEN = {"1": {"vector": VECTOR, ODD: GRID}, "2": {"vector": -VECTOR}, "3": {"vector": VECTOR * np.inf}}


def samples(folder, given=GIVEN):
    return [sample_of(folder, name).with_fields(**fields) for name, fields in given.items()]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrays")
    write(samples(folder), folder / "out", format=list(FORMATS), shards=2)
    return folder / "out"


def assert_as_given(dataset):
    assert dataset.manifest.contents.fields == {ODD: "float32[2,3]", "vector": "float32[512]"}
    np.testing.assert_array_equal(dataset.get(1).fields["vector"], VECTOR, strict=True)
    np.testing.assert_array_equal(dataset.get(1).fields[ODD], GRID.astype(np.float32), strict=True)
    assert dataset.get(3).fields == {ODD: None, "vector": None}


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_them_back_and_is_a_source(stored, format, tmp_path):
    dataset = open_dataset(stored, format=format)
    assert_as_given(dataset)
    rows = {row["id"]: row["fields"] for row in dataset.to_arrow().to_pylist()}
    assert rows["2"] == {ODD: None, "vector": (-VECTOR).tolist()}

    write(samples(tmp_path), tmp_path / "one", format=format)
    convert(tmp_path / "one", tmp_path / "again", workers=1)
    assert_as_given(open_dataset(tmp_path / "again"))


def test_one_that_is_not_finite_is_in_the_ledger(stored):
    assert "field_not_finite" in repr(ledger_of(stored))


def test_stock_readers_get_arrays_and_no_json(stored, load_dataset, tfds):
    members = {}
    for path in (stored / "webdataset").glob("*.tar"):
        with tarfile.open(path) as tar:
            members |= {member.name: tar.extractfile(member).read() for member in tar}
    np.testing.assert_array_equal(np.load(io.BytesIO(members["train_1.vector.npy"])), VECTOR, strict=True)
    assert len(members["train_1.json"]) < 500

    query = f"select typeof(fields.vector), fields.vector from '{stored}/parquet/*.parquet' order by id"
    assert duckdb.sql(query).fetchall()[0] == ("FLOAT[]", VECTOR.tolist())

    [row] = [row for row in load_dataset(str(stored / "webdataset"))["train"] if row["json"]["id"] == "1"]
    assert row["vector.npy"] == VECTOR.tolist()
    [row] = [row for row in load_dataset(str(stored / "parquet"))["train"] if row["id"] == "1"]
    assert row["fields"][ODD] == GRID.tolist()

    builder = tfds.builder_from_directory(stored / "tfrecord")
    rows = {row["image/id"].decode(): row for row in tfds.as_numpy(builder.as_dataset(split="train"))}
    np.testing.assert_array_equal(rows["1"]["image/field/vector"], VECTOR, strict=True)
    assert not rows["3"]["image/field_present/vector"] and rows["1"]["image/fields"] == b"{}"


def test_a_steps_arrays_give_the_same_files(stored, tmp_path):
    bare = samples(stored.parent, dict.fromkeys(GIVEN, {}))  # noqa: RUF024

    def step(image, sample):
        return sample.with_fields(**GIVEN[sample.id])

    write(bare, tmp_path / "out", format=list(FORMATS), shards=2, step=step)
    shards = {name: own for name, own in checksums(tmp_path / "out").items() if name != "manifest.json"}
    assert shards.items() <= checksums(stored).items()


def test_diff_sees_a_changed_value(stored, tmp_path):
    write(samples(stored.parent, GIVEN | {"2": {"vector": VECTOR}}), tmp_path / "out")
    changes = diff(stored, tmp_path / "out")
    assert (changes["changed"], changes["unchanged"]) == (1, 2)


def test_arrays_of_several_shapes_are_lists(tmp_path):
    given = samples(tmp_path, {"1": {"v": VECTOR[:2]}, "2": {"v": VECTOR[:3]}})
    write(given, tmp_path / "out")
    assert open_dataset(tmp_path / "out").get(2).fields == {"v": VECTOR[:3].tolist()}
    assert write(given, tmp_path / "out")["shards_written"] == 0


def test_a_dataset_that_has_them_as_lists_is_reused(tmp_path):
    given = samples(tmp_path, {"1": {"v": VECTOR, "grid": GRID}})
    write([each.with_fields(v=VECTOR.tolist(), grid=GRID.tolist()) for each in given], tmp_path / "old")
    assert write(given, tmp_path / "new", reuse=tmp_path / "old")["shards_written"] == 0
