"""`shardwright view`: its answers, its guards, and its page in Chromium."""

import csv
import html
import io
import json
import re
import shutil
import signal
import subprocess
import sys

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect
from pycocotools.coco import COCO

import shardwright
from shardwright import InputError, evaluate, open_dataset, view
from tests import making
from tests.browser import browser, browser_page  # noqa: F401
from tests.stores import bucket, store_servers  # noqa: F401
from transforms_lib.reports import ledger
from transforms_lib.reports.viewer import index

# ruff: noqa: F811
HOSTILE = "</figure><img src=x onerror=alert(1)>"
CLIENT = httpx.Client(trust_env=False, timeout=60)


def get(viewer, path, **query):
    return CLIENT.get(viewer.url + path, params=query)


def ids(viewer, **query):
    return get(viewer, "ids", **query).raise_for_status().text.splitlines()


def figure(viewer, key, **query):
    number = ids(viewer).index(key)
    return html.unescape(get(viewer, "figure", number=number, **query).raise_for_status().text)


def boxes(figure, kind):
    found = re.findall(
        rf'<g class="box [^"]*{kind}[^>]*><rect x="(.*?)" y="(.*?)" width="(.*?)" height="(.*?)"', figure
    )
    return sorted(np.array(found, float).tolist())


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Thirty images with fields, of which every fifth has an empty box, and the last is missing."""
    images = [
        making.image_entry(number, camera=HOSTILE if number == 7 else f"cam{number % 3}", tags=["a", "b"][: number % 3])
        | ({"height_m": number / 2} if number % 2 else {})
        for number in range(1, 31)
    ]
    objects = [making.annotation(at, id=at, category_id=1 + at % 2, sure=at < 4) for at in range(1, 31)]
    objects += [making.annotation(at, id=100 + at, bbox=[5, 5, 0, 9], sure=False) for at in range(5, 30, 5)]
    categories = [{"id": 1, "name": "even"}, {"id": 2, "name": HOSTILE}]
    folder = making.coco(tmp_path_factory.mktemp("source"), images, objects, categories, name="instances_train.json")
    (folder / "30.jpg").unlink()
    return folder


@pytest.fixture(scope="module")
def dataset(converted, source):
    return converted(source, fields="all", shards=3, max_dropped="100%")


@pytest.fixture(scope="module")
def viewer(dataset):
    with view(dataset) as running:
        yield running


@pytest.mark.parametrize("format", ["webdataset", "tfrecord", "parquet"])
def test_each_filter_gives_the_images_that_the_source_says(converted, source, format, monkeypatch):
    monkeypatch.setattr(ledger, "_BLOCK", 100)
    cases = [
        ({}, lambda n: True),
        ({"label": 1}, lambda n: n % 2 == 0),
        ({"split": "val"}, lambda n: False),
        ({"reason": "empty_box"}, lambda n: n % 5 == 0),
        ({"reason": "empty_box", "label": 2}, lambda n: n % 10 == 5),
        ({"find": "TRAIN/2"}, lambda n: str(n).startswith("2")),
        ({"field": "image.camera", "value": "cam1"}, lambda n: n % 3 == 1 and n != 7),
        ({"field": "image.camera", "comparison": "contains", "value": "IMG"}, lambda n: n == 7),
        ({"field": "image.height_m", "comparison": "≥", "value": "9.5"}, lambda n: n % 2 and n >= 19),
        ({"field": "image.height_m", "comparison": "is missing"}, lambda n: n % 2 == 0),
        ({"field": "image.tags", "value": "b"}, lambda n: n % 3 == 2),
        ({"field": "object.sure", "value": "true"}, lambda n: n < 4),
        ({"field": "objects", "comparison": "<", "value": "1.5"}, lambda n: True),
    ]
    with view(converted(source, fields="all", shards=3, max_dropped="100%", format=format)) as viewer:
        for query, passes in cases:
            assert sorted(ids(viewer, **query)) == sorted(f"train/{n}" for n in range(1, 30) if passes(n)), query
        assert get(viewer, "ledger").json()["count"] == 6
        assert boxes(figure(viewer, "train/5"), "dropped") == [[5, 5, 0.01, 9]]


@pytest.mark.parametrize("format", ["webdataset", "parquet"])
def test_an_array_is_shown_in_brief_and_is_no_filter(converted, source, format):
    def step(image, sample):
        return sample.with_fields(vector=np.arange(512, dtype=np.float32), odd=int(sample.id) % 2)

    with view(converted(source, step=step, format=format, max_dropped="100%")) as viewer:
        assert len(ids(viewer, field="image.odd", value=1)) == 15 and "image.vector" not in get(viewer, "").text
        assert "[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, ...]" in figure(viewer, "train/1")


def test_it_serves_the_stored_pixels_and_refuses_what_is_not_there(viewer, dataset):
    record = open_dataset(dataset)[3]
    assert get(viewer, "pixels", number=3).content == record.encoded.image
    crop = Image.open(io.BytesIO(get(viewer, "pixels", number=3, side=99, left=10, top=5, right=40, bottom=25).content))
    assert np.abs(np.asarray(crop, float) - record.pixels[5:25, 10:40]).mean() < 8
    for path, query, message in [
        ("pixels", {"number": 29}, "no image 29"),
        ("pixels", {"number": -1}, "number"),
        ("pixels", {"side": 9, "right": 10**9, "bottom": 10**9}, "no part of"),
        ("images", {"field": "objects", "value": "many"}, "with a number"),
        ("images", {"field": "../x", "value": "1"}, "no filter"),
    ]:
        response = get(viewer, path, **query)
        assert response.status_code == 400 and message in response.text


def test_it_needs_its_token_and_its_own_host_name(viewer):
    root, token, _ = viewer.url.rsplit("/", 2)
    for path in ("", "images", "ledger", "values", "ids", "figure", "pixels"):
        assert CLIENT.get(f"{root}/{token[:-1]}/{path}").status_code == 403
        assert CLIENT.get(f"{root}/{path}", follow_redirects=True).status_code in (403, 404)
        assert CLIENT.get(viewer.url + path, headers={"Host": "localhost.example"}).status_code == 400
    assert CLIENT.get(viewer.url, headers={"Host": "localhost:1"}).headers["Referrer-Policy"] == "no-referrer"
    assert {get(viewer, path).status_code for path in ("manifest.json", "%2e%2e/%2e%2e/manifest.json")} == {404}
    with pytest.raises(InputError, match="Give another --port"):
        view(viewer.summary["path"], port=viewer.summary["port"])


def test_the_command_listens_on_loopback_alone_and_ends_cleanly(dataset):
    before, command = making.checksums(dataset), [sys.executable, "-m", "shardwright", "view", dataset, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            summary = json.loads(process.stdout.readline())
            listening = [
                each.laddr for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"
            ]
            assert listening == [("127.0.0.1", summary["port"])] and summary["images"] == 29
            assert CLIENT.get(summary["url"]).status_code == 200
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0 and not process.stdout.read()
    assert making.checksums(dataset) == before


def test_a_large_dataset_is_read_by_workers_once_and_damage_is_named(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_LARGE", 0)
    copy = shutil.copytree(dataset, tmp_path / "copy")
    with view(copy) as viewer:
        even = ids(viewer, label=1)
    (shard := min(copy.glob("webdataset/*.tar"))).write_bytes(bytes(shard.stat().st_size))
    with view(copy) as viewer:
        assert ids(viewer, label=1) == even and len(even) == 14
        assert "Run `shardwright verify`" in get(viewer, "figure", number=0).text
    assert len(list(tmp_path.glob("cache/**/columns-*"))) == 3
    monkeypatch.setattr(index, "_LARGE", 1 << 40)  # so that none of its shards is wanted any more
    with view(copy) as viewer:
        assert not list(tmp_path.glob("cache/**/columns-*"))
        assert "would be incomplete" in get(viewer, "ids", label=1).text
        assert shard.name in get(viewer, "images", label=1).json()["faults"][0]


@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
def test_a_dataset_in_an_object_store(bucket, dataset, viewer):
    for path in filter(lambda path: path.is_file() and "tfrecord" not in path.parts, dataset.rglob("*")):
        shardwright.storage.write(f"{bucket}/{path.relative_to(dataset)}", path.read_bytes())
    with view(bucket) as remote:
        assert ids(remote, label=2, reason="empty_box") == ids(viewer, label=2, reason="empty_box") != []
        assert figure(remote, "train/5") == figure(viewer, "train/5")


def test_browsing_marking_and_the_ledger(browser_page, viewer, source, tmp_path):
    page, keys = browser_page, ids(viewer)
    page.goto(viewer.url)
    expect(page.locator("#count")).to_have_text("1–24 of 29 images")
    page.locator("#images figure").nth(23).locator(".enlarge").click()
    expect(page.locator("#place")).to_have_text("24 of 29")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#place")).to_have_text("25 of 29")
    page.keyboard.press("m")
    page.get_by_role("button", name="Back").click()

    page.get_by_label("Field").select_option("camera")
    page.get_by_label("Value").fill(HOSTILE)
    expect(page.locator("#images figcaption > b")).to_have_text(["7"])
    assert page.locator("#images text").text_content() == HOSTILE and not page.locator("img").count()
    page.get_by_role("button", name="Mark this page").click()
    page.get_by_label("Field").select_option("none")
    page.get_by_label("only marked").check()
    page.reload()
    marked = {keys[24], "train/7"}
    expect(page.locator("#images [name=mark]:checked")).to_have_count(len(marked))
    with page.expect_download() as download:
        page.get_by_role("button", name="Save marked ids").click()
    download.value.save_as(tmp_path / "marked.txt")
    chosen = making.Result(source, tmp_path / "chosen", only=tmp_path / "marked.txt", max_dropped="100%")
    assert {f"train/{each}" for each in chosen.ids["train"]} == marked

    page.get_by_role("button", name="Ledger").click()
    expect(page.locator("#lines tbody tr")).to_have_count(6)
    assert page.locator("#lines button").count() == 5  # the missing image has no picture
    page.get_by_role("button", name="15", exact=True).click()
    expect(page.locator("#viewer .box.dropped")).to_have_count(1)


def test_errors_are_those_of_the_csv_files_and_lie_on_the_stored_pixels(converted, data, tmp_path):
    dataset, results = (
        converted(data / "coco", resize="letterbox", size=96, align="center"),
        data / "eval/detr/detections.json",
    )
    truth = COCO(data / "coco/annotations/instances_val2017.json")
    evaluate(results, truth=making.put(tmp_path / "a/truth.json", json.dumps(truth.dataset)), out=tmp_path, workers=1)
    errors, suspects = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines())) for name in ("errors.csv", "suspects.csv")
    )

    def images(rows, **cells):
        return [f"val2017/{row['image_id']}" for row in rows if cells.items() <= row.items()]

    with view(dataset, scores=tmp_path) as viewer:
        assert len(ids(viewer, error="scored")) == 79 == len(ids(viewer, error="no error")) + len(set(images(errors)))
        for choice, column in [("missed", "error"), ("false", "error"), ("poor fit", "cause"), ("low score", "cause")]:
            listed, expected = ids(viewer, error=choice), images(errors, **{column: choice})
            assert set(listed) == set(expected) and expected.count(listed[0]) == max(map(expected.count, expected))
        assert ids(viewer, error="suspect label") == list(dict.fromkeys(images(suspects)))
        assert set(ids(viewer, error="background", label=44)) == set(
            images(errors, cause="background", **{"class": "bottle"})
        )
        assert ids(viewer, error="false", conf=1) == []

        drawn, about = figure(viewer, "val2017/217285", conf=1), open_dataset(dataset, "val2017").get(217285).annotation
        expected = [item["bbox"] for item in truth.imgToAnns[217285] if not item["iscrowd"]]
        expected = np.multiply(sorted(expected), about.scale * 2) + np.pad(about.offset, (0, 2))
        np.testing.assert_allclose(boxes(drawn, "missed"), expected, atol=0.02)
    with pytest.raises(InputError, match="no image of"):
        view(converted(data / "formats/masks-palette"), scores=tmp_path)
    with pytest.raises(InputError, match="the --out of `shardwright evaluate`"):
        view(dataset, scores=tmp_path / "a")


def test_a_tile_has_the_errors_and_the_ledger_lines_that_lie_in_it(converted, tmp_path):
    objects = [making.annotation(id=1, bbox=[2, 2, 8, 8]), making.annotation(id=2, bbox=[50, 30, 0, 5])]
    dataset = converted(making.coco(tmp_path / "source", annotations=objects), tile=32, overlap=0, max_dropped="100%")
    found = [objects[0] | {"score": 0.8}, objects[0] | {"score": 0.9, "bbox": [40, 33, 6, 6]}]
    evaluate(making.put(tmp_path / "found.json", json.dumps(found)), dataset=dataset, out=tmp_path / "out", workers=1)
    with view(dataset, scores=tmp_path / "out") as viewer:
        [key] = ids(viewer, error="false")
        assert key.endswith("@28_8_60_40") and len(ids(viewer, reason="empty_box")) == 4
        drawn, first = figure(viewer, key), figure(viewer, key.replace("28_8_60_40", "0_0_32_32"))
        assert (boxes(drawn, "false"), boxes(drawn, "dropped")) == ([[12, 25, 6, 6]], [[22, 22, 0.01, 5]])
        assert (boxes(first, "correct"), boxes(first, "false"), boxes(first, "dropped")) == ([[2, 2, 8, 8]], [], [])
