"""A user's own collection as a dataset."""

import io

import apache_beam as beam
import numpy as np
import pytest
from PIL import Image

from shardwright import (
    InputError,
    Object,
    ReadRecords,
    ReadSamples,
    Sample,
    WriteDataset,
    open_dataset,
    pipeline,
    storage,
)
from tests.making import Result, annotation, checksums, coco, encoded, image_entry, picture, put
from tests.web import photograph
from transforms_lib.records import checked


def write(samples, output, **settings):
    with pipeline(workers=1) as p:
        p | beam.Create(samples) | WriteDataset(output, format="webdataset", **settings)
    return {record.id: record for record in open_dataset(output, "train")}


def test_an_image_is_bytes_a_path_or_a_url(tmp_path, web, as_on_a_cluster):
    paths = [put(tmp_path / f"{number}.jpg", photograph(number)) for number in range(4)]
    images = [
        photograph(0),
        paths[1],
        str(paths[2]),
        storage.stat(str(paths[3])),
        web.url("4.jpg"),
        tmp_path / "no.jpg",
    ]
    kite = Object("kite", np.array([5, 5, 25, 25]), segmentation=[[5, 5, 25, 5, 25, 25]])
    samples = [Sample("train", str(at), f"{at}.jpg", image, objects=[kite]) for at, image in enumerate(images)]
    with pytest.raises(InputError, match="fetch=True"):
        write(samples, tmp_path / "here")

    records = write(samples, tmp_path / "here", fetch=True, allow_private=True)
    as_on_a_cluster()
    write(samples[::-1], tmp_path / "there", fetch=True, allow_private=True)

    assert {name: record.encoded.image for name, record in records.items()} == {str(n): photograph(n) for n in range(5)}
    assert records["0"].boxes.tolist() == [[5, 5, 25, 25]]
    assert 180 < records["0"].masks.sum() < 220
    assert '"missing_image"' in (tmp_path / "here/ledger.jsonl").read_text()
    assert checksums(tmp_path / "here") == checksums(tmp_path / "there")
    assert not (tmp_path / "here/.shardwright/unpacked").exists()


def test_bytes_are_known_by_their_content(tmp_path):
    samples = [Sample("train", str(number), "", photograph(number)) for number in range(3)]
    write(samples, tmp_path / "out")
    write(samples[::-1], tmp_path / "out")
    samples[0].image = samples[0].image[:-3] + b"\0\xff\xd9"
    with pytest.raises(InputError, match="holds another dataset"):
        write(samples, tmp_path / "out")


@pytest.mark.parametrize("encoding", ["jpeg", "raw"])
def test_records_keep_their_labels_and_their_classes(tmp_path, encoding):
    outline = {"segmentation": [[10, 5, 30, 5, 30, 20]], "keypoints": [12, 6, 2], "mood": "calm"}
    categories = [{"id": 1, "name": "ant"}, {"id": 4, "name": "bee"}, {"id": 9, "name": "cat", "keypoints": ["nose"]}]
    objects = [annotation(1, category_id=4, **outline), annotation(2, category_id=9, **outline)]
    source = coco(tmp_path / "coco", [image_entry(1), image_entry(2)], objects, categories)
    old = Result(source, masks=True, fields="all", encoding=encoding)
    with pipeline(workers=1) as p:
        records = p | ReadRecords(old.path)
        records | beam.Filter(lambda record: record.id == "2") | WriteDataset(tmp_path / "new", encoding=encoding)
        changed = records | beam.Map(lambda record: record.to_sample().with_fields(side=record.size[0]))
        changed | WriteDataset(tmp_path / "changed", format="webdataset")

    new, stood = open_dataset(tmp_path / "new", "train"), open_dataset(old.path, "train").manifest
    assert list(new) == [old.records["2"]]
    assert (new.manifest.classes, new.manifest.keypoint_names) == (stood.classes, {9: ["nose"]})
    assert open_dataset(tmp_path / "changed", "train").get("1").fields == {"side": 60}


def test_what_read_samples_gives_is_written_as_convert_writes_it(tmp_path, sample, converted):
    with pipeline(workers=1) as p:
        p | ReadSamples(sample) | WriteDataset(tmp_path / "out")
    assert list(open_dataset(tmp_path / "out", "val")) == list(open_dataset(converted(sample), "val"))


def test_open_gives_the_image_however_it_is_given(tmp_path):
    path = put(tmp_path / "a.png", content := encoded(picture().convert("P"), "PNG"))
    for image in (content, path, str(path), storage.stat(str(path))):
        assert Sample("train", "1", "", image).open() == Image.open(io.BytesIO(content)).convert("RGB")
    turned = encoded(orientation=6)
    assert [Sample("train", "1", "", turned, *size).open().size for size in ((), (60, 40))] == [(40, 60), (60, 40)]
    for image in (None, b"text", tmp_path / "absent.png"):
        with pytest.raises(InputError, match="ample 1"):
            Sample("train", "1", "", image).open()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"id": 7}, "`id` of sample 7 is 7, of type int. Give a value of type str"),
        ({"split": None}, "`split`"),
        ({"image": picture()}, "Give a path, or the bytes"),
        ({"image": np.zeros((2, 2, 3))}, "of type ndarray"),
        ({"width": "640"}, "`width`"),
        ({"captions": "A kite."}, "Give a list of str"),
        ({"captions": [float("nan")]}, "`captions`"),
        ({"class_name": 3}, "`class_name`"),
        ({"fields": [1]}, "Give a dict"),
        ({"objects": [{"name": "kite"}]}, "Give a list of Object"),
        ({"objects": [Object("kite", (1, 2, 3))]}, "`box` of an object of sample 1 .* four numbers"),
        ({"objects": [Object(3, (1, 2, 3, 4))]}, "`name` of an object"),
    ],
)
def test_a_wrong_type_is_named(wrong, message):
    with pytest.raises(InputError, match=message):
        checked(Sample(**{"split": "train", "id": "1", "file_name": "", "image": b"", **wrong}))


def test_also_in_a_pipeline(tmp_path):
    with pytest.raises(InputError, match="A dict stands where a Sample belongs"):
        write([{"id": "1"}], tmp_path / "out")
