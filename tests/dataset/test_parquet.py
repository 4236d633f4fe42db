import io
import json
import pickle
import shutil
import subprocess
import sys

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from shardwright import InputError, convert, inspect, open_dataset, verify
from tests.conversion.samples import sample_of, write
from tests.making import checksums, encoded, picture, put, shard_checksums
from transforms_lib import storage
from transforms_lib.dataset.formats import parquet
from transforms_lib.dataset.snapshot import BLOCK
from transforms_lib.settings.conversion import FORMATS

SETTINGS = {"format": list(FORMATS), "masks": True, "shards": 2}


@pytest.fixture(scope="module")
def dataset(converted, sample):
    return converted(sample, **SETTINGS)


def assert_same_records(path, split=None):
    ours, expected = (open_dataset(path, split, format=name) for name in ("parquet", "webdataset"))
    order = np.random.default_rng(0).permutation(len(ours)).tolist()
    assert [record.encoded for record in ours] == [record.encoded for record in expected]
    assert [record.encoded for record in ours.read(order)] == [record.encoded for record in expected.read(order)]
    assert ours.to_arrow().equals(expected.to_arrow())


def test_it_holds_the_records_of_the_other_formats(dataset):
    assert_same_records(dataset, "train")
    assert verify(dataset)["ok"]
    rows = pq.read_table(sorted(dataset.glob("parquet/train-*"))).to_pylist()
    expected = open_dataset(dataset, "train", format="webdataset")
    assert [(row["id"], row["image"]["bytes"]) for row in rows] == [(item.id, item.encoded.image) for item in expected]


@pytest.mark.parametrize("format", FORMATS)
def test_get_and_to_arrow(dataset, format):
    records = open_dataset(dataset, "train", format=format)
    table = records.to_arrow()
    assert table["id"].to_pylist() == records.ids.id and "image" not in table.column_names
    assert table["captions"].to_pylist() == [record.captions for record in records]
    assert pickle.loads(pickle.dumps(records)).get(records[20].id).encoded == records[20].encoded
    with pytest.raises(KeyError, match="no record with id 'absent'"):
        records.get("absent")


@pytest.mark.parametrize("folder", ["", "parquet"])
def test_hugging_face_needs_only_the_folder(dataset, load_dataset, folder):
    splits, first = load_dataset(str(dataset / folder)), open_dataset(dataset, "val")[0]
    assert splits.num_rows == {"train": 32, "val": 8}
    np.testing.assert_array_equal(splits["val"][0]["image"], Image.open(io.BytesIO(first.encoded.image)))


def test_hugging_face_finds_the_images_without_the_card(dataset, load_dataset):
    rows = load_dataset("parquet", data_files=str(dataset / "parquet/val-*"), split="train")
    assert isinstance(rows[0]["image"], Image.Image)


def test_duckdb_counts_the_classes_with_the_pixels_wiped(dataset, sample, tmp_path):
    records = open_dataset(dataset, "train", format="parquet")
    for number, shard in enumerate(records.shards):
        content, spans = bytearray((dataset / shard.path).read_bytes()), records.reader(number).spans
        content[4 : sum(spans[-1])] = bytes(sum(spans[-1]) - 4)
        put(tmp_path / f"{number}.parquet", bytes(content))
    query = f"select item.label, count(*) from (select unnest(objects) item from '{tmp_path}/*.parquet') group by 1"
    labels = [
        item["category_id"] for item in json.loads(next(sample.rglob("instances_train*")).read_text())["annotations"]
    ]
    assert dict(duckdb.sql(query).fetchall()) == {label: labels.count(label) for label in labels}


def test_the_bytes_do_not_depend_on_the_workers_or_the_runner(dataset, sample, tmp_path, as_on_a_cluster):
    convert(sample, tmp_path / "two", workers=2, **SETTINGS)
    as_on_a_cluster()
    assert convert(sample, tmp_path / "reused", workers=1, reuse=dataset, **SETTINGS)["shards_written"] == 0
    convert(sample, tmp_path / "cluster", workers=1, **SETTINGS)
    assert [checksums(tmp_path / name) for name in ("two", "reused", "cluster")] == [checksums(dataset)] * 3


def test_row_groups_ignore_the_batches_and_a_record_costs_only_its_own(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_ROWS", 5)
    convert(sample, tmp_path / "out", workers=1, **SETTINGS | {"shards": 1})
    assert_same_records(tmp_path / "out", "train")
    records = open_dataset(tmp_path / "out", "train", format="parquet")
    path, format, pieces = tmp_path / "out" / records.shards[0].path, records.reader(0).format, []
    writer = format.writer(pieces.append)
    for start in range(0, 32, 7):
        writer.add(format.encode([record.encoded for record in records[start : start + 7]], "train"))
    writer.close()
    assert b"".join(pieces) == path.read_bytes() and pq.read_metadata(path).num_row_groups == 7

    read, sizes = storage.read, []
    monkeypatch.setattr(storage, "read", lambda *span: sizes.append(span[2]) or read(*span))
    image = records[1].encoded.image
    assert len(sizes) == 1 and len(image) <= sizes[0] < len(image) + 2 * BLOCK


def test_class_folders_class_masks_png_and_an_empty_shard_and_split(tmp_path, load_dataset):
    mask = put(tmp_path / "mask.png", encoded(picture().convert("L"), "PNG"))
    samples = [
        sample_of(tmp_path, "1", class_name="cat", class_mask=storage.stat(str(mask))),
        sample_of(tmp_path, "2", class_name="dog"),
        sample_of(tmp_path, "3", b"broken", class_name="dog"),
        sample_of(tmp_path, "4", b"broken", split="val", class_name="dog"),
    ]
    write(samples, tmp_path / "out", encoding="png", **SETTINGS | {"shards": 3, "max_dropped": 2})
    for split in ("train", "val"):
        assert_same_records(tmp_path / "out", split)
    assert verify(tmp_path / "out")["ok"]
    [rows] = load_dataset(str(tmp_path / "out")).values()
    assert sorted((row["label"], row["class_mask"] and row["class_mask"].size) for row in rows) == [
        (0, (60, 40)),
        (1, None),
    ]


def test_inspect_and_the_loaders_on_parquet_alone(converted, sample, dataset, tmp_path):
    from transforms_lib.loaders import pytorch, tfdata

    alone = converted(sample, **SETTINGS | {"format": "parquet"})
    assert inspect(alone, html=tmp_path / "page.html")["classes"] == inspect(dataset)["classes"]
    batches = (
        next(iter(pytorch.caption_loader(path, "train", 8, num_workers=n))) for path, n in ((alone, 1), (dataset, 0))
    )
    ours, expected = batches
    assert ours[0].equal(expected[0]) and ours[1].equal(expected[1])
    with pytest.raises(InputError, match="no TFRecord shards"):
        tfdata.load(alone, "train")


@pytest.mark.parametrize("damage", ["cut", "footer", "labels"])
def test_damage_is_an_error_that_names_the_file(dataset, tmp_path, damage):
    shutil.copytree(dataset, tmp_path / "copy")
    path = tmp_path / "copy/parquet/val-00000.parquet"
    content = path.read_bytes()
    altered = {"cut": content[:-9], "footer": content[:-4] + b"none", "labels": content.replace(b"Unspec", b"Inspec")}
    path.write_bytes(altered[damage])
    with pytest.raises(InputError, match=r"val-00000\.parquet can't be read"):
        open_dataset(tmp_path / "copy", "val", format="parquet")[0]


def test_an_object_store_gets_the_same_bytes_and_gives_the_same_records(dataset, sample, bucket):
    summary = convert(sample, f"{bucket}/out", workers=1, **SETTINGS)
    assert shard_checksums(summary).items() <= checksums(dataset).items()
    assert_same_records(f"{bucket}/out", "val")


def test_a_lost_shard_is_written_again_and_overwrite_clears_the_format_away(dataset, converted, sample, tmp_path):
    shutil.copytree(dataset, tmp_path / "out")
    (tmp_path / "out/parquet/val-00001.parquet").unlink()
    assert convert(sample, tmp_path / "out", workers=1, **SETTINGS)["shards_written"] == len(FORMATS)
    assert checksums(tmp_path / "out") == checksums(dataset)
    convert(sample, tmp_path / "out", workers=1, overwrite=True)
    assert checksums(tmp_path / "out") == checksums(converted(sample))


def test_values_can_not_be_stored_raw(sample, tmp_path):
    with pytest.raises(InputError, match="--format parquet can't hold --encoding float16"):
        convert(sample, tmp_path, format="parquet", encoding="float16")


def test_pyarrow_counts_and_is_loaded_only_for_parquet(dataset, converted, sample):
    assert "pyarrow" in open_dataset(dataset, "val").manifest.codecs
    assert "pyarrow" not in open_dataset(converted(sample), "val").manifest.codecs
    program = f"""
import sys, shardwright, transforms_lib.conversion.commit.manifest
shardwright.open_dataset({str(dataset)!r}, "val")[0]
sys.exit("pyarrow" in sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)
