"""`convert --fetch`, from a server on loopback."""

import csv
import hashlib
import json
import shutil

import pyarrow as pa
import pytest
from pyarrow import parquet

from shardwright import (
    InputError,
    Settings,
    TooManyDroppedError,
    convert,
    evaluate,
    open_dataset,
    remove,
    storage,
    verify,
)
from tests.making import BOX, Result, checksums, coco, image_entry, put
from tests.test_manual import follow
from tests.web import photograph
from transforms_lib.conversion.fetch import addresses, packs
from transforms_lib.conversion.fetch.fetcher import Fetcher
from transforms_lib.conversion.write.shard_writer import ShardWriter
from transforms_lib.parallel import workers
from transforms_lib.selection.removed import Picture, Removed

FETCH = {"fetch": True, "allow_private": True, "format": "webdataset"}


@pytest.fixture
def table(web, tmp_path):
    def write(numbers, **columns):
        with open(path := tmp_path / "table.csv", "w", newline="") as file:
            rows = (
                (n, web.url(f"{n}.jpg"), f"picture {n}", *(own.get(n, "") for own in columns.values())) for n in numbers
            )
            csv.writer(file).writerows([("id", "url", "caption", *columns), *rows])
        web.requests.clear()
        return path

    return write


def images_in(result):
    return {int(name): record.encoded.image for name, record in result.records.items()}


def photographs(*numbers):
    return {number: photograph(number) for number in numbers}


def kept_in(folder):
    """The photographs that are anywhere in its downloads."""
    kept = b"".join(path.read_bytes() for path in (folder / packs.DOWNLOADS).iterdir())
    return {number for number in range(20) if photograph(number) in kept}


def test_nights(web, table, tmp_path):
    web.answers = {"1.jpg": [404], "2.jpg": [503], "3.jpg": [b"<html>"]}
    sums = {4: hashlib.sha256(b"other").hexdigest(), 5: hashlib.sha256(photograph(5)).hexdigest()}
    first = Result(table(range(10), sha256=sums), tmp_path / "1", **FETCH)
    assert images_in(first) == photographs(0, 5, 6, 7, 8, 9)
    assert {line["id"]: (line["reason"], line["status"], line["may_pass"]) for line in first.ledger} == {
        "1": ("dead_link", 404, False),
        "2": ("fetch_failed", 503, True),
        "3": ("not_an_image", 200, False),
        "4": ("wrong_checksum", 200, False),
    }
    assert "1 downloads failed for reasons that may pass" in first.warnings
    verify(first.path)

    web.answers = {"0.jpg": [404], "6.jpg": [404]}
    again = Result(table(range(10), sha256=sums), first.path, **FETCH)
    assert (again.summary["shards_written"], web.requests) == (0, [])

    second = Result(table(range(11), sha256=sums), tmp_path / "2", reuse=first.path, **FETCH)
    assert web.asked == {"2.jpg": 1, "10.jpg": 1}
    assert second.summary["shards_reused"] == 1

    shutil.rmtree(first.path)
    sums[6] = hashlib.md5(photograph(6)).hexdigest()
    third = Result(table(range(8), sha256=sums), tmp_path / "3", reuse=second.path, **FETCH)
    assert images_in(third) == photographs(0, 2, 5, 6, 7)
    assert (kept_in(third.path), web.requests) == ({0, 2, 5, 6, 7}, [])

    packs.forget(str(third.path), Removed.of([Picture("train", "2")]), Settings())
    last = Result(table(range(7)), third.path, overwrite=True, resize="stretch", size=8, **FETCH)
    assert last.reasons["2"] == ["dropped_image removed"]
    assert (kept_in(last.path), web.asked) == ({0, 4, 5, 6}, {"4.jpg": 1})


def test_the_same_bytes_on_every_core_and_on_a_cluster(web, table, tmp_path, as_on_a_cluster):
    web.answers, web.delay = {"1.jpg": [404]}, 0.01
    source, settings = table(range(140)), {**FETCH, "per_host": 3, "dedupe": "exact", "holdout": {"val": 0.2}}
    convert(source, tmp_path / "local", workers=2, **settings)
    assert (web.most_under_way, len(web.requests)) == (3, 140)
    as_on_a_cluster()
    convert(source, tmp_path / "cluster", workers=1, **settings)
    assert checksums(tmp_path / "local") == checksums(tmp_path / "cluster")


def test_a_stopped_run_resumes(web, table, tmp_path, monkeypatch):
    web.answers = {"0.jpg": [503]}
    source, store, stored = table(range(12)), Fetcher._store, []

    def stop(*_):
        raise InputError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(packs, "PACK_BYTES", 1)
        patch.setattr(Fetcher, "_store", lambda *given: stop() if len(stored) == 5 else stored.append(store(*given)))
        with pytest.raises(InputError, match="stopped"):
            convert(source, tmp_path / "out", workers=1, **FETCH)
    saved, web.requests = kept_in(tmp_path / "out"), []
    with monkeypatch.context() as patch:
        patch.setattr(ShardWriter, "write", stop)
        with pytest.raises(InputError, match="stopped"):
            convert(source, tmp_path / "out", workers=1, **FETCH)
    assert len(saved) >= 4
    assert set(web.asked) == {f"{number}.jpg" for number in range(12) if number not in saved}
    assert images_in(Result(table(range(12)), tmp_path / "out", **FETCH)) == photographs(*range(1, 12))
    assert not web.requests


def test_dead_links_are_allowed_up_to_a_half(web, table, tmp_path):
    web.answers = {f"{number}.jpg": [404] for number in range(15)}
    with pytest.raises(TooManyDroppedError, match="would lose 15 of its 20"):
        Result(table(range(20)), tmp_path / "out", **FETCH)
    with pytest.raises(TooManyDroppedError, match="15 of 40 images are unusable"):
        Result(table(range(40)), tmp_path / "out", max_dropped="10%", **FETCH)
    assert len(Result(table(range(40)), tmp_path / "out", **FETCH).records) == 25
    assert not web.requests


def test_a_private_address_needs_the_flag(web, table, tmp_path):
    with pytest.raises(InputError, match="--allow-private"):
        convert(table(range(3)), tmp_path / "out", fetch=True, workers=1)
    assert not web.requests
    assert len(Result(table(range(3)), tmp_path / "out", **FETCH).records) == 3


@pytest.mark.parametrize("where", ["local", "cluster"])
def test_a_limit_is_filled_with_few_downloads(web, table, tmp_path, as_on_a_cluster, where):
    web.answers = {f"{number}.jpg": [404] for number in range(0, 600, 3)}
    if where == "cluster":
        as_on_a_cluster()
    result = Result(table(range(600)), limit=20, **FETCH)
    turns = sorted(range(600), key=lambda number: hashlib.sha256(b"limit:%d" % number).digest())
    assert images_in(result) == photographs(*[number for number in turns if number % 3][:20])
    assert len(web.requests) < 45
    assert len(result.ledger) == 580


def test_only_what_is_chosen_is_fetched(web, table, tmp_path):
    summary = convert(table(range(40)), tmp_path / "dry", dry_run=True, workers=1, **FETCH)
    assert (summary["splits"]["train"]["read"], web.requests, (tmp_path / "dry").exists()) == (40, [], False)
    assert len(Result(table(range(40)), limit="10%", **FETCH).records) == len(web.requests) == 4
    Result(table(range(40)), only=put(tmp_path / "ids", "3\n5\n"), **FETCH)
    assert web.asked == {"3.jpg": 1, "5.jpg": 1}


def test_coco_fetches_the_images_that_it_lacks(web, tmp_path):
    images = [image_entry(number, coco_url=web.url(f"{number}.jpg")) for number in (1, 2)]
    source = coco(tmp_path / "coco", images, files={"1.jpg": photograph(1)})
    result = Result(source, **FETCH)
    assert (images_in(result), web.asked) == (photographs(1, 2), {"2.jpg": 1})
    assert result.records["2"].boxes.tolist() == [[10, 5, 30, 20]]
    found = [{"image_id": number, "category_id": 1, "bbox": BOX, "score": 0.9} for number in (1, 2)]
    scores = evaluate(
        put(tmp_path / "found.json", json.dumps(found)), dataset=result.path, out=tmp_path / "scores", workers=1
    )
    assert scores["AP"] == pytest.approx(1)
    (source / "1.jpg").unlink()
    with pytest.raises(InputError, match="--fetch"):
        Result(source)


def test_the_manual(web, dns, tmp_path, monkeypatch):
    dns["images.test"] = "127.0.0.1"
    monkeypatch.setattr(addresses, "is_public", lambda address: address == "127.0.0.1")
    monkeypatch.setattr(workers, "cpu_count", lambda: 1)
    monkeypatch.chdir(tmp_path)
    urls = [web.url(f"{number}.jpg", "images.test") for number in range(3)]
    parquet.write_table(
        pa.table({"URL": urls, "TEXT": ["a", "b", "c"], "similarity": [0.4, 0.2, 0.5]}), "laion.parquet"
    )

    follow("fetching")

    assert web.asked == {"0.jpg": 1, "2.jpg": 1}
    assert {record.fields["URL"] for record in open_dataset("web/2", "train")} == {urls[0], urls[2]}


@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
def test_a_takedown_reaches_the_downloads_in_a_store(web, table, bucket, tmp_path):
    web.answers = {"3.jpg": [photograph(1)], "4.jpg": [photograph(1)]}
    convert(table(range(4)), f"{bucket}/1", dedupe="exact", workers=1, **FETCH)
    [unstored] = {"1", "3"}.difference(open_dataset(f"{bucket}/1", "train").ids.id)
    remove(f"{bucket}/1", ids=put(tmp_path / "ids", unstored))
    convert(table(range(5)), f"{bucket}/2", dedupe="exact", workers=1, reuse=f"{bucket}/1", **FETCH)

    assert web.asked == {"4.jpg": 1}
    assert sorted(open_dataset(f"{bucket}/2", "train").ids.id) == ["0", "2"]
    assert not any(photograph(1) in storage.read(file.path) for file in storage.walk(bucket))
