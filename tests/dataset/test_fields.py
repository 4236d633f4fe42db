"""The user's own fields, whether they came with the samples or from a step."""

import json
import math

import duckdb
import numpy as np
import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st

from shardwright import InputError, Object, Sample, open_dataset
from tests.conversion.samples import ledger_of, sample_of, write
from tests.making import checksums
from transforms_lib.conversion.fields import FieldKinds
from transforms_lib.dataset.manifest import Contents
from transforms_lib.dataset.schema import restore_fields, store_fields
from transforms_lib.records import EncodedRecord
from transforms_lib.settings.conversion import FORMATS

ODD = "a/b.c é 猫"
GIVEN = {
    "1": {"score": 1, "ok": True, "tags": ["x", "é"], ODD: 2**62, "meta": {"by": "me"}, "shape": [[1, 2], {"a": None}]},
    "2": {"score": 0.1, "ok": np.bool_(False), "tags": [], "vector": np.array([1, 2]), "shape": [3]},
    "3": {"score": None, "vector": (0.5, 1), "never": None, "meta": {"by": ""}},
    "4": {},
}
TYPES = {ODD: "int", "meta.by": "str", "never": "str", "ok": "bool", "score": "float"}
TYPES |= {"shape": "json", "tags": "list[str]", "vector": "list[float]"}
STORED = {
    "1": {"score": 1.0, "ok": True, "tags": ["x", "é"], ODD: 2**62, "meta.by": "me", "shape": [[1, 2], {"a": None}]},
    "2": {"score": 0.1, "ok": False, "tags": [], "vector": [1.0, 2.0], "shape": [3]},
    "3": {"vector": [0.5, 1.0], "meta.by": ""},
    "4": {},
}
EXPECTED = {name: dict.fromkeys(TYPES) | fields for name, fields in STORED.items()}
OF_OBJECTS = {"1": [{"track": 7, "parts": [1, 2]}, None], "2": [{"track": 0, "parts": []}], "3": [], "4": [None]}


def samples(folder, with_fields=True):
    def objects(name):
        return [Object("cat", (1, 2, 30, 20), fields=own if with_fields else None) for own in OF_OBJECTS[name]]

    made = [sample_of(folder, name, objects=objects(name)) for name in GIVEN]
    return [sample.with_fields(**GIVEN[sample.id]) if with_fields else sample for sample in made]


def setting_the_fields(image, sample):
    for item, fields in zip(sample.objects, OF_OBJECTS[sample.id], strict=True):
        item.fields = fields
    return sample.with_fields(**GIVEN[sample.id])


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    write(samples(folder), folder / "out", format=list(FORMATS), shards=4)
    return folder / "out"


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_back_the_values_in_their_types(typed, format):
    dataset = open_dataset(typed, format=format)
    assert repr({name: dataset.get(name).fields for name in EXPECTED}) == repr(EXPECTED)
    assert dataset.get(1).object_fields == {"parts": [[1, 2], None], "track": [7, None]}
    assert dataset.get(2).annotation.objects[0].fields == {"parts": [], "track": 0}
    assert dataset.manifest.contents.fields == TYPES
    assert {row["id"]: row["fields"]["score"] for row in dataset.to_arrow().to_pylist()} == {
        name: fields["score"] for name, fields in EXPECTED.items()
    }


@pytest.mark.parametrize("formats", [list(FORMATS), ["tfrecord"], ["parquet"]])
def test_a_steps_fields_give_the_same_files_though_no_shard_sees_them_all(typed, formats, tmp_path):
    write(samples(typed.parent, False), tmp_path / "out", format=formats, shards=4, step=setting_the_fields)
    made = checksums(tmp_path / "out")
    del made["manifest.json"]
    assert made.items() <= checksums(typed).items()


@pytest.mark.parametrize("format", ["parquet", "webdataset"])
def test_hugging_face_reads_them_typed(typed, load_dataset, format):
    rows = [row.get("json", row) for row in load_dataset(str(typed / format))["train"]]
    found = {row["id"]: row["fields"] | {"shape": json.loads(row["fields"]["shape"] or "null")} for row in rows}
    assert repr(dict(sorted(found.items()))) == repr(EXPECTED)
    assert [item["fields"]["track"] for row in rows if row["id"] == "1" for item in row["objects"]] == [7, None]


def test_duckdb_reads_them_typed(typed):
    query = f"""select fields.score, fields."{ODD}", fields.tags from '{typed}/parquet/*.parquet' order by id"""
    assert duckdb.sql(query).fetchall() == [(1.0, 2**62, ["x", "é"]), (0.1, None, []), *[(None, None, None)] * 2]


def test_tfds_reads_them_typed_and_can_tell_a_null(typed, tfds):
    builder = tfds.builder_from_directory(typed / "tfrecord")
    rows = {row["image/id"].decode(): row for row in tfds.as_numpy(builder.as_dataset(split="train"))}
    assert rows["1"]["image/field/ok"] is np.True_ and rows["1"][f"image/field/{ODD}"] == 2**62
    assert [bool(rows[name]["image/field_present/tags"]) for name in "123"] == [True, True, False]
    assert rows["2"]["image/field/score"] == np.float32(0.1) and math.isnan(rows["3"]["image/field/score"])
    of_objects = [
        rows["1"][f"image/object/{kind}/parts"].tolist() for kind in ("field", "field_length", "field_present")
    ]
    assert of_objects == [[1, 2], [2, 0], [True, False]]


def test_the_tf_data_loader_gives_them_in_its_targets(typed):
    from transforms_lib.loaders import tfdata

    [(_, targets)] = tfdata.load(typed, batch_size=4, shuffle=False)
    first = targets["id"].numpy().tolist().index(b"1")
    assert targets["field/ok"].numpy()[first] is np.True_
    assert targets["field/tags"].numpy()[first].tolist() == [b"x", "é".encode()]
    assert targets["object_field/track"].numpy()[first].tolist() == [7, 0]
    assert targets["object_field_present/track"].numpy()[first].tolist() == [True, False]


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        (1, "1", "'x' of the images is int in train/1 and str in train/2"),
        (True, 1, "bool in train/1 and int in train/2"),
        ([1], 1, r"int in train/2 and list\[int\] in train/1"),
        ([1], ["a"], r"list\[int\] in train/1 and list\[str\] in train/2"),
        (2**53 + 1, 0.5, r"float in train/2 and int beyond 2\*\*53 in train/1"),
        (1, 2**63, "'x' of image train/2 is 9223372036854775808, which does not fit"),
        (1, b"a", "'x' of image train/2 is of type bytes"),
    ],
)
@pytest.mark.parametrize("by_step", [False, True])
def test_values_that_no_one_type_holds_are_refused(tmp_path, one, other, message, by_step):
    def setting(image, sample):
        return sample.with_fields(x=one if sample.id == "1" else other)

    plain = [sample_of(tmp_path, name) for name in "12"]
    given, step = (plain, setting) if by_step else ([setting(None, sample) for sample in plain], None)
    with pytest.raises(InputError, match=message):
        write(given, tmp_path / "out", shards=2, step=step)
    assert not (tmp_path / "out/manifest.json").exists()


SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e30, 1e30) | st.text(max_size=2)


@for_all(st.lists(st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2), max_leaves=3), max_size=3))
def test_any_values_are_refused_or_come_back_equal(values):
    images = [Sample("train", str(number), "", None, fields={"x": value}) for number, value in enumerate(values)]
    kinds = FieldKinds()
    for image in images:
        kinds.add("train", image)
    try:
        contents = kinds.typed(Contents())
    except InputError:
        assert len(values) > 1
        return
    for image in images:
        store_fields(EncodedRecord(image, "jpeg", b""), contents)
        restore_fields(image, contents)
    assert [image.fields["x"] for image in images] == values


def test_nan_is_null_and_in_the_ledger_and_an_unknown_name_is_a_warning(tmp_path):
    sample = sample_of(tmp_path, "1").with_fields(x=math.nan, outer={"inner": 1})
    summary = write([sample], tmp_path / "out", fields="x,outer,typo")
    assert open_dataset(tmp_path / "out")[0].fields == {"outer.inner": 1, "x": None}
    assert [line["reason"] for line in ledger_of(tmp_path / "out")] == ["field_not_finite"]
    assert summary["warnings"] == ["No image or object has a field 'typo'. Check --fields."]


@pytest.mark.parametrize(("value", "written"), [(1, 0), (2, 2), (1.0, 4)])
def test_reuse_rewrites_the_shard_of_a_changed_value_and_all_for_a_changed_type(tmp_path, value, written):
    def given(first):
        return [sample_of(tmp_path, "1").with_fields(x=first), sample_of(tmp_path, "2").with_fields(x=5)]

    write(given(1), tmp_path / "old", shards=2)
    assert write(given(value), tmp_path / "new", shards=2, reuse=tmp_path / "old")["shards_written"] == written
    assert repr(open_dataset(tmp_path / "new").get("1").fields["x"]) == repr(value)
