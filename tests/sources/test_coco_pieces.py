"""A large COCO file is read in pieces, and gives what it gives when it is read whole."""

import json
import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright import InputError, Part
from tests.making import annotation, image_entry, put
from tests.sources.reading import Read
from transforms_lib.sources import reading
from transforms_lib.sources.formats.coco import large_files

TRICKY = st.text('{}[]",:\\ aé', max_size=8)


def said(source, **given):
    read = Read(source, **given)
    return sorted(msgspec.json.encode(sample, order="sorted") for sample in read.samples), read.catalog


def in_pieces(source, size, **given):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large_files, "PIECE_BYTES", size)
        patch.setattr(reading, "_LABEL_BYTES_A_SHARE", 5 * size)
        return said(source, **given)


@pytest.mark.parametrize("given", [{}, {"masks": True, "fields": "all"}])
@pytest.mark.parametrize("name", ["coco", "wild/lvis", "formats/coco-panoptic"])
def test_real_files(data, name, given):
    assert in_pieces(data / name, 3000, **given) == said(data / name, **given)


@settings(max_examples=60)
@given(st.lists(TRICKY, min_size=3, max_size=6), st.randoms(use_true_random=False), st.integers(20, 400))
def test_any_order_spacing_and_text(tmp_path_factory, texts, draws: random.Random, size):
    shapes = [{}, {"segmentation": [[1, 1, 9, 1, 9, 9]]}, {"bbox": []}, {"area": float("nan")}, {"more": {"a": [{}]}}]
    document = {
        "info": {"images": [{"id": 99}], texts[0]: texts[1]},
        "images": [image_entry(number, note=text) for number, text in enumerate(texts)],
        "annotations": [annotation(draws.randrange(7), note=text, **draws.choice(shapes)) for text in texts * 2],
        "categories": [{"id": number, "name": f"c{text}c"} for number, text in enumerate(texts)],
        "tags": texts,
    }
    keys = draws.sample(sorted(document), len(document))
    text = json.dumps({key: document[key] for key in keys}, indent=draws.choice([None, 2]), ensure_ascii=False)
    path = put(tmp_path_factory.mktemp("coco") / "a.json", text.encode(draws.choice(["utf-8", "utf-8-sig", "utf-16"])))

    assert in_pieces(path, size, fields="note") == said(path, fields="note")


def large(tmp_path, change=bytes):
    document = {"images": list(map(image_entry, range(50))), "annotations": list(map(annotation, range(50)))}
    return put(tmp_path / "a.json", change(json.dumps(document).encode()))


def test_no_piece_is_much_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(large_files, "PIECE_BYTES", 500)
    cut = large_files.cut(Part.at(str(large(tmp_path))), masks=False)
    assert max(length for _, length in cut.spans.values()) <= 500
    assert json.loads(cut.rest) == {"images": [], "annotations": []}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-300], "looks cut short"),
        (lambda data: data[:-2], "looks cut short"),
        (lambda data: data.replace(b'"image_id": 40', b'"image_id" 40'), r"counting from byte [\d,]+ is not valid"),
        (lambda data: data.replace(b'{"id": 49,', b'{"id": 0,'), "id 0 stands for both 0.jpg and 49.jpg"),
        (lambda data: b'{"data": %s}' % data, "the limit for one image or annotation"),
    ],
)
def test_a_fault_is_named(tmp_path, monkeypatch, change, message):
    monkeypatch.setattr(large_files, "LONGEST_ENTRY", 2000)
    with pytest.raises(InputError, match=message):
        in_pieces(large(tmp_path, change), 500)
