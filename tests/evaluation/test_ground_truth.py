"""Where the ground truth comes from: stored records in place of a source, and the Samples of any source."""

import json
import shutil

import apache_beam as beam
import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from beam_pipelines.stages import ground_truth
from beam_pipelines.stages.reading import SourceSamples
from shardwright import (
    Catalog,
    Commit,
    InputError,
    Job,
    Object,
    PlanShards,
    ReadSamples,
    Sample,
    Settings,
    WriteShards,
    convert,
    evaluate,
    pipeline,
)
from tests.evaluation.cases import FIGURES
from tests.making import BOX, SIZE, annotation, coco, encoded, image_entry, picture, put, voc, voc_object, voc_xml
from transforms_lib import storage
from transforms_lib.records import Note
from transforms_lib.settings.conversion import FORMATS

CATEGORIES = [{"id": 3, "name": "cat"}, {"id": 7, "name": "dog"}]


def write_own(sources, dataset, **settings):
    job = Job.of(None, dataset, **settings)
    with pipeline(workers=1) as own:
        read = [own | str(source) >> ReadSamples(source, Settings(masks=job.settings.masks)) for source in sources]
        planned = [each.samples for each in read] | beam.Flatten() | PlanShards(job)
        planned | WriteShards(job) | Commit(job)
    return dataset


def triangle(x, y, width, height):
    return [[x, y, x + width, y, x, y + height]]


@pytest.fixture
def scene(tmp_path):
    """Two sources and their union, with objects of every size and some crowds, and an imperfect model's results."""
    random = np.random.default_rng(5)
    images = [image_entry(number, width=300 + 7 * number, height=260 - 9 * number) for number in range(1, 7)]
    objects, results = [], []
    for number, image in enumerate(images * 8):
        box = [*random.uniform(6, 50, 2).round(2).tolist(), *random.uniform(8, 145, 2).round(2).tolist()]
        shared = {"image_id": image["id"], "category_id": int(random.choice([3, 7]))}
        area = 32 * 32 if number == 1 else box[2] * box[3] * 0.8
        extra = {"id": number + 1, "area": area, "iscrowd": int(number % 11 == 0), "segmentation": triangle(*box)}
        objects.append(shared | extra | {"bbox": box})
        found = (box + random.uniform(-5, 5, 4)).tolist()
        [rle] = coco_mask.frPyObjects(triangle(*found), image["height"], image["width"])
        rle["counts"] = rle["counts"].decode()
        results.append(shared | {"bbox": found, "segmentation": rle, "score": random.random()})
    for name, part in {"a": images[:3], "b": images[3:], "both": images}.items():
        files = {image["file_name"]: encoded(picture((image["width"], image["height"]))) for image in part}
        own = [item for item in objects if f"{item['image_id']}.jpg" in files]
        coco(tmp_path / name, part, own, CATEGORIES, files)
    put(tmp_path / "bbox.json", json.dumps([{**item, "segmentation": None} for item in results]))
    put(tmp_path / "segm.json", json.dumps([{key: item[key] for key in item.keys() - {"bbox"}} for item in results]))
    return tmp_path


def figures(metrics):
    return pytest.approx([metrics[name] for name in FIGURES], abs=1e-9)


def by_pycocotools(scene, results, iou_type):
    truth = COCO(scene / "both/annotations.json")
    reference = COCOeval(truth, truth.loadRes(str(results)), iou_type)
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert 0.1 < reference.stats[0] < 0.9 and reference.stats.min() > 0
    return reference.stats.tolist()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("iou_type", "size"), [("bbox", 100), ("segm", 700)])
def test_the_records_of_ones_own_pipeline_score_as_the_source_does(scene, format, iou_type, size):
    fit = {"resize": "letterbox", "size": size, "align": "center"}
    dataset = write_own([scene / "a", scene / "b"], scene / "dataset", format=format, masks=True, shards=2, **fit)
    results = scene / f"{iou_type}.json"

    metrics = evaluate(results, dataset=dataset, iou_type=iou_type, out=scene / "stored", workers=1)
    real = evaluate(results, truth=scene / "both", iou_type=iou_type, out=scene / "real", workers=1)

    assert figures(metrics) == by_pycocotools(scene, results, iou_type) == figures(real)
    assert (scene / "stored/detections.json").read_bytes() == (scene / "real/detections.json").read_bytes()
    assert ["detail of the resized" in warning for warning in metrics["warnings"]] == [True] * (iou_type == "segm")
    assert "data:image/jpeg" in (scene / "stored/report.html").read_text()


@pytest.mark.parametrize("cluster", [False, True])
def test_saved_outputs_are_scored_against_the_records(scene, as_on_a_cluster, cluster):
    dataset = write_own([scene / "a", scene / "b"], scene / "dataset", resize="longest", size=128, format="tfrecord")
    results = json.loads((scene / "bbox.json").read_text())
    (scene / "heads").mkdir()
    for number in range(1, 7):
        own = [item for item in results if item["image_id"] == number]
        boxes = np.array([item["bbox"] for item in own]) * 128 / (300 + 7 * number)
        boxes[:, :2] += boxes[:, 2:] / 2
        rest = [[item["score"], item["category_id"] == 3, item["category_id"] == 7] for item in own]
        np.save(scene / f"heads/{number}.npy", np.hstack([boxes, rest]))
    if cluster:
        as_on_a_cluster()

    metrics = evaluate(scene / "heads", dataset=dataset, head="decoded", out=scene / "out", workers=1)

    assert figures(metrics) == by_pycocotools(scene, scene / "out/detections.json", "bbox")
    real = {"truth": scene / "both", "resize": "longest", "size": 128}
    assert metrics == evaluate(scene / "heads", head="decoded", out=scene / "real", workers=1, **real)


def test_a_source_that_is_gone_is_warned_of_and_truth_comes_first(tmp_path):
    objects = voc_object() + voc_object(box=[35, 5, 55, 30], extra="<difficult>1</difficult>")
    source = voc(tmp_path / "source", {"1": voc_xml(objects)})
    convert(source, tmp_path / "dataset", crop=56, workers=1)
    results = put(tmp_path / "results.json", json.dumps([annotation(score=1)]))
    settings = {"dataset": tmp_path / "dataset", "out": tmp_path / "out", "workers": 1}
    before = evaluate(results, **settings)
    shutil.move(source, tmp_path / "moved")

    after = evaluate(results, **settings)

    assert (before["mAP"], before["objects"], before["warnings"]) == (1, 2, [])
    assert after | {"warnings": []} == before == evaluate(results, truth=tmp_path / "moved", **settings)
    [warning] = after["warnings"]
    assert all(words in warning for words in (f"{source}, is gone", "repairs", "crop", "--truth"))
    assert json.loads((tmp_path / "out/detections.json").read_text())[0]["image_id"] == "1"
    with pytest.raises(InputError, match=r"is gone, and its records have no masks.*--masks"):
        evaluate(results, iou_type="segm", **settings)


@pytest.fixture
def score_samples(tmp_path, monkeypatch):
    """Scores one exact detection in image 1, against a source that gives these Samples."""

    def run(*samples, **settings):
        class Given(beam.PTransform):
            def expand(self, begin):
                catalog = Catalog(format="other", splits=["train"])
                return SourceSamples(
                    begin | "Samples" >> beam.Create(samples), begin | "Catalog" >> beam.Create([catalog])
                )

        monkeypatch.setattr(ground_truth, "_ReadTruth", lambda *_: Given())
        results = put(tmp_path / "results.json", json.dumps([annotation(score=1)]))
        return evaluate(results, truth=tmp_path, out=tmp_path / "out", **{"workers": 1, **settings})

    return run


def fractional(image, image_id="1", **fields):
    x, y, width, height = np.divide(BOX, SIZE * 2).tolist()
    objects = [Object("cat", (x, y, x + width, y + height))]
    return Sample("train", image_id, "1.jpg", image, objects=objects, normalized=True, **fields)


@pytest.mark.parametrize("padding", [0, 60_000], ids=["short header", "long header"])
def test_fractions_take_their_size_from_an_image_inside_a_container(score_samples, tmp_path, padding):
    on_its_side = picture().transpose(Image.Transpose.ROTATE_90)
    content = encoded(on_its_side, orientation=6, icc_profile=bytes(2 * padding))
    image = replace(storage.stat(str(put(tmp_path / "all.tar", bytes(512) + content))), offset=512, size=len(content))

    metrics = score_samples(fractional(image), fractional(image, "2"))

    assert (metrics["metric"], metrics["AR100"], metrics["AP"]) == ("coco", 0.5, pytest.approx(51 / 101))
    assert json.loads((tmp_path / "out/detections.json").read_text())[0]["image_id"] == 1
    assert "data:image/jpeg" in (tmp_path / "out/report.html").read_text()


def test_fractions_without_their_image_need_a_size(score_samples, tmp_path):
    absent = fractional(None).with_drop("missing_image", "there is no 1.jpg")
    with pytest.raises(InputError, match=r"fractions.*missing.*: 1\..*--images"):
        score_samples(absent)
    assert score_samples(replace(absent, width=SIZE[0], height=SIZE[1]))["AR100"] == 1
    convert(coco(tmp_path / "source"), tmp_path / "dataset", workers=1)
    assert score_samples(absent, dataset=tmp_path / "dataset")["AR100"] == 1


def test_only_a_dropped_annotation_leaves_an_image_out(score_samples):
    notes = [Note("repaired", "tidied", ""), Note("dropped_object", "bad_line", "")]
    noted = fractional(None, width=SIZE[0], height=SIZE[1], notes=notes)

    metrics = score_samples(noted, fractional(None, "2").with_drop("bad_xml", ""))

    assert (metrics["AR100"], metrics["images"]) == (1, 1)
    assert metrics["warnings"] == [
        "Left out 1 objects with no box or no class, in 1.",
        "Left out 1 images that have no readable annotation: 2.",
    ]
