"""Real datasets in which one file speaks of many images, against their known counts and readers that are not ours."""

import collections
import json

import numpy as np
import pytest
from PIL import Image

from shardwright import InputError, evaluate
from tests.making import Result, annotation, coco, encoded, put, shard_checksums
from tests.sources.tabled import Read
from transforms_lib.images import masks

FORMATS = {
    "coco-panoptic": "coco",
    "csv-openimages": "table",
    "csv-tfod": "table",
    "cvat": "cvat",
    "flickr8k-csv": "table",
    "flickr8k-token": "table",
    "hf-imagefolder-csv": "table",
    "hf-imagefolder-jsonl": "table",
    "karpathy": "karpathy",
    "label-studio": "label-studio",
    "via": "via",
}


def expected_of(data, name):
    return json.loads((data / "formats/expected.json").read_text())[name]


@pytest.mark.parametrize("name", FORMATS)
def test_it_is_read_with_no_flags(data, name):
    expected, read = expected_of(data, name), Read(data / "formats" / name)
    samples, first = list(read.by_name.values()), expected["first"]
    [sample] = (each.in_pixels(*first["size"]) for each in samples if each.image.path.endswith("/" + first["file"]))

    assert (read.format, read.warnings) == (FORMATS[name], "")
    assert read.reasons == (["missing_image"] if name == "flickr8k-token" else [])
    assert collections.Counter(each.split for each in samples) == (expected["splits"] or {"train": expected["images"]})
    names = collections.Counter(item.name for each in samples for item in each.objects)
    assert names == expected.get("objects_per_class", {})
    assert sum(len(each.captions) for each in samples) == expected["captions"]
    if "caption" in first:
        assert sample.captions[0] == first["caption"]
    else:
        assert (sample.objects[0].name, sample.objects[0].box) == (first["label"], pytest.approx(first["box_xyxy"]))


@pytest.mark.parametrize("name", ["csv-openimages", "cvat", "karpathy", "label-studio", "via"])
def test_it_converts(data, tmp_path, name):
    expected, records = expected_of(data, name), Result(data / "formats" / name, tmp_path).records.values()
    counts = len(records), sum(len(record.boxes) for record in records), sum(len(record.captions) for record in records)
    assert counts == (expected["images"], expected["objects"], expected["captions"])


def test_a_table_is_the_truth_of_an_evaluation(data, tmp_path):
    source = data / "formats/csv-tfod"
    samples = Read(source, split="test").samples
    boxes = [(sample.id, *item.box) for sample in samples for item in sample.objects]
    results = [
        {"image_id": name, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": 1}
        for name, x1, y1, x2, y2 in boxes
    ]
    file = put(tmp_path / "results.json", json.dumps(results))
    scores = evaluate(
        file, truth=source / "data/test_labels.csv", images=source / "images", out=tmp_path / "out", workers=1
    )
    assert scores["AP"] == pytest.approx(1)


@pytest.mark.parametrize("name", ["hf-imagefolder-csv", "hf-imagefolder-jsonl"])
def test_hugging_face_reads_the_same_captions(data, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    datasets = pytest.importorskip("datasets")
    theirs = datasets.load_dataset("imagefolder", data_dir=str(data / "formats" / name), cache_dir=str(tmp_path))
    rows = theirs["train"].cast_column("image", datasets.Image(decode=False))
    ours = {sample.image.path: sample.captions for sample in Read(data / "formats" / name).samples}
    assert ours == {row["image"]["path"]: [row["text"]] for row in rows}


def test_datumaro_reads_the_same_boxes_from_cvat(data):
    datumaro = pytest.importorskip("datumaro")
    dataset = datumaro.Dataset.import_from(str(data / "formats/cvat"), "cvat")
    names = dataset.categories()[datumaro.AnnotationType.label]
    theirs = {f"{item.id}.jpg": [(names[box.label].name, *box.points) for box in item.annotations] for item in dataset}
    assert Read(data / "formats/cvat").boxes == theirs


def test_panoptic_masks_are_the_pngs(data, tmp_path):
    source = data / "formats/coco-panoptic"
    colours = np.asarray(Image.open(source / "annotations/panoptic_val2017/000000397133.png").convert("RGB"), int)
    numbers = colours[..., 0] + 256 * colours[..., 1] + 65536 * colours[..., 2]
    result = Result(source, tmp_path, masks=True, fields="id")
    objects = result.only.annotation.objects

    assert (len(objects), result.reasons) == (28, {"397133": ["repaired box_from_mask"]})
    for item in objects:
        assert (masks.decode_rle(item.mask) == (numbers == item.fields["id"])).all()
    assert [item.box for item in objects if item.fields["id"] == 4423074] == [[182, 0, 548, 67]]


def test_panoptic_beside_instances_changes_only_a_notice(tmp_path):
    source = coco(tmp_path / "source", name="annotations/instances_val2017.json")
    alone = Result(source)
    segments = [{"image_id": 1, "file_name": "1.png", "segments_info": [annotation()]}]
    coco(source, annotations=segments, name="annotations/panoptic_val2017.json")
    put(source / "annotations/panoptic_val2017/1.png", encoded(format="PNG"))
    both = Result(source)

    assert shard_checksums(both.summary) == shard_checksums(alone.summary)
    assert "segments of annotations/panoptic_val2017.json were not read" in both.warnings


@pytest.mark.parametrize("with_masks", [False, True])
def test_a_turned_coco_box_is_oriented_unless_it_has_an_outline(tmp_path, with_masks):
    turned = annotation(bbox=[17, 19, 30, 10], attributes={"rotation": 90.0}, segmentation=[])
    outlined = turned | {"segmentation": [[17, 19, 47, 19, 47, 29]]}
    read = Read(coco(tmp_path, None, [turned, outlined]), masks=with_masks)
    assert [item.box for item in read.only.objects] == [(27, 9, 37, 39), (17, 19, 47, 29)]
    assert [item.corners or None for item in read.only.objects] == [[37, 9, 37, 39, 27, 39, 27, 9], None]


@pytest.mark.parametrize("caption", ["\ud83d", "\ud83d and more", "\udc00"])
def test_half_a_surrogate_pair_is_named_in_coco(tmp_path, caption):
    with pytest.raises(InputError, match=r"has \\ud[8c].. at column \d+, which is half a surrogate pair"):
        Read(coco(tmp_path, None, [{"image_id": 1, "caption": f"\U0001f600 \\ud83d {caption}"}]))
