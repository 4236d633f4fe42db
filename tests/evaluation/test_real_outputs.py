"""`evaluate` on the outputs of real models, against figures that other tools computed."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shardwright import InputError, OutputWriter, convert, evaluate
from tests.evaluation.cases import FIGURES

FIT = {"resize": "letterbox", "size": 320, "round": "nearest"}
ANCHORS = "12, 18,  37, 49,  52,132, 115, 73, 119,199, 242,238"
NO_CFG = {"cfg": None, "head": "yolov3", "anchors": ANCHORS}


@pytest.fixture
def run(data, tmp_path):
    """Evaluates one of the three real models, with any setting changed."""
    yolo = data / "yolo"
    usual = {
        "coco": {"truth": yolo / "coco/instances.json", "cfg": yolo / "models/yolo-fastest-1.1-xl.cfg", **FIT},
        "yolox": {"truth": yolo / "yolox/instances.json", "head": "yolox", **FIT, "size": 192},
        "voc": {"truth": data / "voc/VOCdevkit/VOC2012", "split": "default", "subset": True, **FIT}
        | {"cfg": yolo / "models/yolo-fastest.cfg"},
    }

    def run(model="coco", outputs=None, **changes):
        return evaluate(outputs or yolo / model / "heads", **{"out": tmp_path / "out", **usual[model], **changes})

    return run


@pytest.fixture
def expected(data):
    return lambda model: json.loads((data / "yolo" / model / "expected.json").read_text())


@pytest.fixture
def few(data, tmp_path):
    """A folder with the outputs of three images."""
    (tmp_path / "few").mkdir()
    for path in sorted((data / "yolo/coco/heads").iterdir())[:3]:
        shutil.copyfile(path, tmp_path / "few" / path.name)
    return tmp_path / "few"


def assert_figures(metrics, reference):
    wanted = reference.get("figures") or {name: reference[name] for name in ("AP", "AP50")}
    assert {name: metrics[name] for name in wanted} == pytest.approx(wanted, abs=1e-5)
    assert metrics["detections"] == reference["detections"]


def variant(reference):
    return {{"nms_iou": "iou"}.get(name, name): value for name, value in reference["settings"].items()}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"batch_size": 1, "workers": 1},
        {"batch_size": 7},
        NO_CFG,
        NO_CFG | {"anchor_masks": "3,4,5/0,1,2"},
        pytest.param({"device": "cuda"}, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
    ],
    ids=str,
)
def test_coco_figures(run, expected, changes):
    metrics = run(**changes)
    assert_figures(metrics, expected("coco"))
    assert (metrics["images"], metrics["warnings"]) == (64, [])


@pytest.mark.parametrize("model", ["coco", "yolox"])
def test_figures_for_other_settings(run, expected, model):
    assert_figures(run(model), expected(model))
    assert_figures(run(model, single_label=True), expected(model)["mistakes"]["single_label"])
    for reference in expected(model)["variants"].values():
        assert_figures(run(model, **variant(reference)), reference)


@pytest.mark.parametrize(("metric", "key"), [(None, "all_point"), ("voc07", "eleven_point")])
def test_voc_figures(run, expected, metric, key):
    voc = expected("voc")
    metrics = run("voc", metric=metric)
    assert (metrics["images"], metrics["objects"], metrics["warnings"]) == (32, 103, [])
    assert (metrics["mAP"], metrics["detections"]) == pytest.approx((voc["figures"][key], 2436), abs=1e-5)
    assert metrics["per_class"] == pytest.approx({name: ap[key] for name, ap in voc["per_class"].items()}, abs=1e-5)
    others = [(variant(reference), reference) for reference in voc["variants"].values()]
    for changes, reference in [*others, ({"single_label": True}, voc["mistakes"]["single_label"])]:
        metrics = run("voc", metric=metric, **changes)
        assert (metrics["mAP"], metrics["detections"]) == pytest.approx(
            (reference[key], reference["detections"]), abs=1e-5
        )


def test_the_written_files_serve_pycocotools_and_a_second_run(run, data, tmp_path):
    metrics = run()
    truth = COCO(data / "yolo/coco/instances.json")
    reference = COCOeval(truth, truth.loadRes(str(tmp_path / "out/detections.json")), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()

    assert [metrics[name] for name in FIGURES] == pytest.approx(reference.stats, abs=1e-9)
    assert metrics["per_class"]["person"] == pytest.approx(reference.eval["precision"][:, :, 0, 0, -1].mean())
    assert json.loads((tmp_path / "out/metrics.json").read_text()) == metrics
    again = evaluate(tmp_path / "out/detections.json", truth=data / "yolo/coco/instances.json", out=tmp_path / "again")
    assert [again[name] for name in FIGURES] == pytest.approx(reference.stats, abs=1e-9)


@pytest.mark.parametrize(
    ("results", "truth", "iou_type", "published"),
    [
        (
            "cocoapi_val2014_100/instances_val2014_fakebbox100_results.json",
            "cocoapi_val2014_100/instances_val2014_100.json",
            "bbox",
            "504581 696973 572982 585626 519400 501398 386813 593680 595353 639811 566421 564291",
        ),
        (
            "cocoapi_val2014_100/instances_val2014_fakesegm100_results.json",
            "cocoapi_val2014_100/instances_val2014_100.json",
            "segm",
            "319545 562288 298927 387374 310183 326934 268230 415449 416839 469450 376759 381472",
        ),
        (
            "padilla_coco_box_area/sampled_bbox_results.json",
            "padilla_coco_box_area/sampled_gts_bbox_area.json",
            "bbox",
            "503647 696973 571667 593252 557991 489363 386813 593680 595353 654764 603130 553744",
        ),
    ],
    ids=["cocoapi boxes", "cocoapi masks", "padilla"],
)
def test_published_coco_figures(data, tmp_path, results, truth, iou_type, published):
    folder = data / "eval"
    metrics = evaluate(folder / results, truth=folder / truth, iou_type=iou_type, out=tmp_path)
    assert [metrics[name] * 1e6 for name in FIGURES] == pytest.approx(list(map(int, published.split())), abs=1)


def test_no_figure_depends_on_ids(run, expected, data, tmp_path):
    document = json.loads((data / "yolo/coco/instances.json").read_text())
    for image in document["images"]:
        image["id"] = f"photo/{image['id']}"
    for item in document["annotations"]:
        item.update(id=0, image_id=f"photo/{item['image_id']}")
    (tmp_path / "truth.json").write_text(json.dumps(document))

    assert_figures(run(truth=tmp_path / "truth.json"), expected("coco"))
    assert json.loads((tmp_path / "out/detections.json").read_text())[0]["image_id"].startswith("photo/")


def test_files_of_every_kind_in_one_folder(run, expected, data, tmp_path):
    folder = tmp_path / "mixed"
    files = [(path.stem, dict(np.load(path))) for path in sorted((data / "yolo/coco/heads").iterdir())]
    batch = [np.stack([heads[name] for _, heads in files[3:]]) for name in ("head1", "head0")]
    OutputWriter(folder / "batches").add([int(stem) for stem, _ in files[3:]], batch)
    tensors = [{name: torch.from_numpy(head) for name, head in heads.items()} for _, heads in files[:3]]
    torch.save([head[None].float() for head in tensors[0].values()], folder / f"{files[0][0]}.pt")
    safetensors.torch.save_file(tensors[1], folder / f"{int(files[1][0])}.safetensors")
    np.savez(folder / f"{files[2][0]}.jpg.npz", *(head.permute(1, 2, 0) for head in tensors[2].values()))
    (folder / "._1.npz").write_text("left by macOS")
    (folder / "notes.txt").write_text("not an output")

    assert_figures(run(outputs=folder), expected("coco"))


def test_darknets_own_names_fit_coco(run, expected, data):
    metrics = run(names=data / "darknet/coco.names")
    assert_figures(metrics, expected("coco"))
    assert metrics["warnings"] == []


@pytest.mark.parametrize(
    ("changes", "mistake"), [({"align": "center"}, "letterbox_centred"), ({"resize": "stretch"}, "letterbox_stretched")]
)
def test_a_wrong_fit_is_scored_as_given_and_warned_of(run, expected, changes, mistake):
    metrics = run(**changes)
    assert_figures(metrics, expected("coco")["mistakes"][mistake])
    (warning,) = metrics["warnings"]
    assert "--resize letterbox --align top-left" in warning and "--names" not in warning


@pytest.mark.parametrize(
    ("reorder", "advice"),
    [
        (lambda names: names[1:] + names[:1], "--numbering index-from-1"),
        (lambda names: names[-1:] + names[:-1], "each class taken for the next one"),
        (sorted, "alphabetical order"),
        (lambda names: names[7:] + names[:7], "another order, such as 0 for person"),
    ],
)
def test_a_wrong_class_order_is_warned_of(run, data, tmp_path, reorder, advice):
    document = json.loads((data / "yolo/coco/instances.json").read_text())
    if reorder is sorted:  # the truth numbers its classes in another order than their names have
        for index, category in enumerate(document["categories"]):
            category["name"] = f"{index:02} {category['name']}"
    old = [category["id"] for category in document["categories"]]
    new = dict(zip(old[::-1] if reorder is sorted else reorder(old), old, strict=True))
    for category in document["categories"]:
        category["id"] = new[category["id"]]
    for item in document["annotations"]:
        item["category_id"] = new[item["category_id"]]
    (tmp_path / "truth.json").write_text(json.dumps(document))

    metrics = run(truth=tmp_path / "truth.json")

    assert metrics["AP50"] < 0.05
    assert advice in metrics["warnings"][0] and ("--names" in metrics["warnings"][0] or "--" in advice)
    assert "--resize" not in metrics["warnings"][0]


def test_no_detections_score_zero(run, few, tmp_path):
    (tmp_path / "none.json").write_text("[]")
    for metrics in (run(outputs=few, subset=True, conf=1), run(outputs=tmp_path / "none.json", subset=False)):
        assert (metrics["detections"], metrics["AP"], metrics["AR100"], metrics["warnings"]) == (0, 0, 0, [])


def test_the_report_states_a_setting_of_zero(run, few, tmp_path):
    run(outputs=few, subset=True, conf=0)
    assert "--conf</th><td>0" in (tmp_path / "out/report.html").read_text()


def with_nan(folder):
    heads = dict(np.load(folder / "000000000139.npz"))
    heads["head1"][200, 3, 3] = np.nan
    np.savez(folder / "000000000139.npz", **heads)


@pytest.mark.parametrize(
    ("damage", "changes", "message"),
    [
        (None, {"subset": False}, "few has no output for 61 of the truth's images.*--subset"),
        (lambda few: shutil.copy(few / "000000000139.npz", few / "cat.npz"), {}, "cat.npz is for image 'cat'"),
        (lambda few: shutil.copy(few / "000000000139.npz", few / "139.npz"), {}, "twice, in .*0139.npz and .*/139.npz"),
        (lambda few: (few / "000000000139.npz").write_bytes(b"PK"), {}, "0139.npz is damaged"),
        (with_nan, {}, "0139.npz.* NaN"),
        (shutil.rmtree, {}, "few has no .npz"),
        (None, {"size": 416}, "0139.npz does not fit: expected a grid 26 wide.* but got one 20 wide"),
        (None, {"cfg": None, "head": "yolov8"}, "0139.npz does not fit: expected one tensor of 84 × M"),
        (None, {"resize": None, "size": None}, "0139.npz does not say how.*--resize"),
        (None, {"cfg": None}, "--cfg FILE or --head"),
        (None, {"cfg": "nowhere.cfg"}, "nowhere.cfg does not exist"),
        (None, NO_CFG | {"anchor_masks": "0,1,2 4,5,6"}, r"--anchor-masks.*from 0 to 5.*\[4, 5, 6\]"),
        (None, NO_CFG | {"anchors": "1,2,3"}, "--anchors can't be"),
        (None, {"device": "cuda:99"}, "--device cuda:99"),
        pytest.param(
            None,
            {"device": "cuda"},
            "--device cuda .* no CUDA devices",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_bad_input_is_named_and_leaves_no_metrics(run, few, tmp_path, damage, changes, message):
    if damage:
        damage(few)
    with pytest.raises(InputError, match=message):
        run(outputs=few, **{"subset": True, **changes})
    assert not (tmp_path / "out/metrics.json").exists()


def test_a_results_file_is_never_overwritten(run, data, tmp_path):
    (tmp_path / "out").mkdir()
    results = shutil.copyfile(data / "yolo/coco/detections.json", tmp_path / "out/detections.json")
    assert run(outputs=results)["AP"] == pytest.approx(0.186224, abs=1e-6)
    assert results.read_bytes() == (data / "yolo/coco/detections.json").read_bytes()


def test_a_truth_that_does_not_fit(run, data):
    with pytest.raises(InputError, match=r"yolo-fastest\.cfg has 20 classes, but the truth has 80.*--names"):
        run(cfg=data / "yolo/models/yolo-fastest.cfg")
    with pytest.raises(InputError, match=r"several splits.*train2017, val2017"):
        run(truth=data / "coco")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('"image_id": 1, "category_id": 1, "bbox": [1, 1, 2, 2], "score": 1', "is for image '1'"),
        ('"image_id": 139, "category_id": 0, "bbox": [1, 1, 2, 2], "score": 1', "category ids that the truth lacks: 0"),
        ('"image_id": 139, "category_id": 1, "bbox": [1, 1, 2, 2], "score": NaN', "has NaN for a number"),
        ('"image_id": 139, "category_id": 1, "bbox": [1, 1, 2, 2]', "`score`"),
        ('"image_id": 139, "category_id": 1, "score": 1', "entry 0 has no bbox"),
    ],
)
def test_bad_results_files(run, tmp_path, entry, message):
    (tmp_path / "results.json").write_text(f"[{{{entry}}}]")
    with pytest.raises(InputError, match=f"results.json.*{message}"):
        run(outputs=tmp_path / "results.json")


def test_memory_holds_a_batch_and_not_the_folder(run, monkeypatch):
    from transforms_lib.prediction import decoding

    read, decode, waiting = decoding.read_outputs, decoding.Decoder.decode, [0]

    def counted_read(*arguments):
        waiting.append(waiting[-1] + 1)
        return read(*arguments)

    def counted_decode(decoder, images, size):
        waiting.append(waiting[-1] - len(images))
        return decode(decoder, images, size)

    monkeypatch.setattr(decoding, "read_outputs", counted_read)
    monkeypatch.setattr(decoding.Decoder, "decode", counted_decode)
    run(batch_size=4, workers=1)
    assert max(waiting) == 4


def test_a_dataset_that_was_not_resized_needs_the_fit(run, expected, data, tmp_path):
    convert(data / "coco", tmp_path / "dataset", split="val2017", format="tfrecord", trust_images=True, workers=1)
    with pytest.raises(InputError, match="does not say how"):
        run(truth=None, dataset=tmp_path / "dataset", subset=True, resize=None, size=None)
    assert_figures(run(truth=None, dataset=tmp_path / "dataset", subset=True), expected("coco"))
