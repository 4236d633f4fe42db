"""Tables of URLs, as they are published."""

import csv
import io
import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from shardwright import InputError, Sample, Settings
from tests.making import encoded, put
from transforms_lib.sources.formats import urls
from transforms_lib.sources.reading import Request
from transforms_lib.sources.shares import read_whole

URLS = ["https://a.test/w_300,h_200/1.jpg", "http://b.test/image?id=2", "https://b.test/x/1.jpg"]
TEXTS = ['"a kite, flying', "a dog", 'six inches"']
PAIRS = list(zip(URLS, TEXTS, strict=True))


def read(path, **given):
    items = read_whole(Request(str(path), Settings.of(**{"fetch": True, **given})))
    return sorted((item for item in items if isinstance(item, Sample)), key=lambda sample: sample.url)


def as_parquet(columns, **options):
    parquet.write_table(pa.table(columns), buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def as_csv(rows, delimiter=","):
    csv.writer(buffer := io.StringIO(), delimiter=delimiter).writerows(rows)
    return buffer.getvalue()


SIDES = {"WIDTH": [300, None, 5], "HEIGHT": [200, None, 5]}
CAPTIONED = {
    "laion.snappy.parquet": as_parquet(
        {"SAMPLE_ID": [1.0, 1.0, None], "URL": URLS, "TEXT": TEXTS, **SIDES, "NSFW": ["UNSURE"] * 3}
    ),
    "coyo.parquet": as_parquet({"id": [7, 8, 9], "url": URLS, "text": TEXTS, **SIDES, "image_phash": ["bac5"] * 3}),
    "datacomp.parquet": as_parquet(
        {"uid": ["a", "b", "c"], "url": URLS, "text": TEXTS, "face_bboxes": [[[0.1, 0.1, 0.5, 0.5]], [], []]}
    ),
    "cc3m.tsv": "".join(f"{text}\t{url}\n" for url, text in PAIRS),
    "cc12m.tsv": "".join(f"{url}\t{text}\r\n" for url, text in PAIRS),
    "header.tsv": as_csv([("url", "caption"), *PAIRS], "\t"),
    "excel.csv": as_csv([("Image URL", "Alt text"), *PAIRS], ";").encode("utf-16"),
    "bare.csv": as_csv(PAIRS),
    "wit.csv": as_csv([("page_url", "picture", "caption"), *(("https://c.test/page", *pair) for pair in PAIRS)]),
    "rows.jsonl": "".join(json.dumps({"image_url": url, "caption": text}) + "\n" for url, text in PAIRS),
    "rows.json": json.dumps([{"url": url, "caption": text} for url, text in PAIRS]),
}


@pytest.mark.parametrize("name", CAPTIONED)
def test_each_layout_is_recognised_as_a_file_and_in_a_folder(tmp_path, name):
    file = put(tmp_path / name, CAPTIONED[name])
    for source in (file, tmp_path):
        samples = read(source)
        assert [(each.url, *each.captions) for each in samples] == sorted(PAIRS)
        assert not any(each.dropped or each.image or each.objects or each.width for each in samples)
        assert len({each.id for each in samples}) == 3
        with pytest.raises(InputError, match="--fetch"):
            read(source, fetch=False)


@pytest.mark.parametrize("head", ["", "url\n", "\ufeff# from the crawl\n\n"])
@pytest.mark.parametrize("listed", [URLS, URLS[:1]])
def test_a_plain_list(tmp_path, head, listed):
    file = put(tmp_path / "urls.txt", head + "\n".join(listed))
    assert [(each.url, each.captions) for each in read(file)] == [(url, []) for url in sorted(listed)]
    with pytest.raises(InputError, match="--fetch"):
        read(file, fetch=False)


def test_rows_of_one_url_are_one_image_with_labels_of_any_kind(tmp_path):
    rows = [(URLS[0], "val", "cat", 1, 2, 30, 40, "AB"), (URLS[0], "val", "dog", 5, 5, 9, 9, "AB")]
    [sample] = read(
        put(tmp_path / "a.csv", as_csv([["url", "split", "label", "xmin", "ymin", "xmax", "ymax", "md5"], *rows]))
    )
    assert (sample.split, sample.checksum, [item.name for item in sample.objects]) == ("val", "AB", ["cat", "dog"])


def test_ids_and_urls_can_be_stored_and_one_id_is_one_image(tmp_path):
    file = put(tmp_path / "a.csv", as_csv([("id", "url"), *zip((1, 2, 1), URLS, strict=True)]))
    with pytest.raises(InputError, match="id 1 stands for both"):
        read(file)
    samples = read(file, columns="id=url", fields="all")
    assert [each.fields["url"] for each in samples] == sorted(URLS)


def test_a_row_with_no_url_is_dropped_and_no_file_is_taken(tmp_path):
    put(tmp_path / "1.jpg", encoded())
    samples = read(put(tmp_path / "a.csv", as_csv([("url", "text"), ("", "none"), ("1.jpg", "local"), *PAIRS])))
    assert [(each.url, each.dropped) for each in samples[:2]] == [("", True), ("1.jpg", False)]
    assert not any(each.image for each in samples)


def test_a_damaged_file_among_others_stops_the_run(tmp_path):
    put(tmp_path / "a.parquet", whole := CAPTIONED["coyo.parquet"])
    put(tmp_path / "b.parquet", whole[:-100])
    with pytest.raises(InputError, match=r"b\.parquet is damaged"):
        read(tmp_path)


@settings(max_examples=25)
@given(st.lists(st.text('ab,"\n\t', max_size=9).map("x{}x".format), min_size=1, max_size=30), st.integers(1, 200))
def test_a_table_in_pieces_gives_every_row_once(tmp_path_factory, texts, size):
    links = [f"http://a.test/{number:02}" for number in range(len(texts))]
    pairs, folder = list(zip(links, texts, strict=True)), tmp_path_factory.mktemp("pieces")
    tables = {
        "a.csv": as_csv([("url", "text"), *pairs]),
        "b.csv": as_csv([("text", "url"), *zip(texts, links, strict=True)]),
        "a.parquet": as_parquet({"url": links, "text": texts}, row_group_size=7),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(urls, "PIECE_BYTES", size)
        patch.setattr(urls, "PIECE_ROWS", 1 + size // 20)
        for name, content in tables.items():
            assert [(each.url, *each.captions) for each in read(put(folder / name, content))] == pairs


def test_a_table_with_no_header_and_two_texts_needs_columns(tmp_path):
    file = put(tmp_path / "a.tsv", "".join(f"{url}\tdog\ta dog\n" for url in URLS))
    with pytest.raises(InputError, match="--columns caption=2"):
        read(file)
    assert {(each.class_name, *each.captions) for each in read(file, columns="class=2,caption=3")} == {("dog", "a dog")}


def test_label_studio_keeps_its_labels_and_gives_its_urls(tmp_path):
    box = {"x": 10, "y": 10, "width": 50, "height": 50, "rectanglelabels": ["cat"]}
    sides = {"original_width": 60, "original_height": 40}
    tasks = [
        {"id": at, "image": url, "annotator": 1, "annotation_id": at, "label": [box | sides]}
        for at, url in enumerate(URLS)
    ]
    samples = read(put(tmp_path / "export.json", json.dumps(tasks)))
    assert [(each.url, each.dropped, each.objects[0].name) for each in samples] == [
        (url, False, "cat") for url in sorted(URLS)
    ]
    assert len({each.id for each in samples}) == 3
