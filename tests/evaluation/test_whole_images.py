"""Class masks and the classes of whole images, against torchmetrics and scikit-learn."""

import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score, top_k_accuracy_score
from torchmetrics.functional.classification import multiclass_accuracy, multiclass_jaccard_index

import shardwright
from shardwright import Evaluator, InputError, ScoreTooLowError, compare, evaluate, open_dataset, predict
from tests.making import Result, encoded, picture, put

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}  # so a pixel is its own logits
NAMES = [f"class {letter}" for letter in "abcdefgh"]


def png(values):
    return encoded(Image.fromarray(values), "PNG")


def blocks(rng, values, size, dtype=np.uint8):
    return np.array(Image.fromarray(rng.choice(values, (3, 4)).astype(dtype)).resize(size, Image.Resampling.NEAREST))


def by_torchmetrics(truths, predictions, classes, void=255):
    truth, predicted = (torch.tensor(np.hstack([m.ravel() for m in ms]).astype(int)) for ms in (truths, predictions))
    options = {"num_classes": classes, "ignore_index": void}
    return pytest.approx(
        (
            multiclass_jaccard_index(predicted, truth, **options).item(),
            multiclass_accuracy(predicted, truth, average="micro", **options).item(),
        )
    )


def figures(metrics):
    return metrics["mIoU"], metrics["pixel_accuracy"]


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    """Images of three colours in several sizes, whose masks say which. A part of each is void."""
    source, rng, masks = tmp_path_factory.mktemp("painted") / "s", np.random.default_rng(0), {}
    put(source / "class_names.txt", "\n".join(COLOURS))
    for number in range(12):
        mask = blocks(rng, range(3), [(96, 60), (48, 72), (64, 66)][number % 3])
        put(source / f"images/val/{number}.png", png(np.uint8(list(COLOURS.values()))[mask]))
        mask[:5] = 255
        put(source / f"masks/val/{number}.png", png(mask))
        masks[number] = mask
    return source, masks


@pytest.mark.parametrize("resize", [{}, {"resize": "letterbox", "size": 32}])
@pytest.mark.parametrize("is_on_a_cluster", [False, True])
def test_png_files_are_scored_at_the_sources_size(painted, converted, tmp_path, resize, is_on_a_cluster, request):
    (source, masks), rng = painted, np.random.default_rng(1)
    found = [np.where(rng.random(mask.shape) < 0.2, 1, mask % 255).astype(np.uint8) for mask in masks.values()]
    for number, mask in enumerate(found):
        put(tmp_path / f"found/{number}.png", png(mask))
    dataset = converted(source, **resize)
    if is_on_a_cluster:
        request.getfixturevalue("as_on_a_cluster")()

    for truth in ({"dataset": dataset}, {"truth": source}):
        metrics = evaluate(tmp_path / "found", out=tmp_path / "out", workers=1, **truth)
        assert figures(metrics) == by_torchmetrics(masks.values(), found, 3)
        assert (list(metrics["per_class"]), metrics["warnings"]) == (list(COLOURS), [])


def test_real_masks(data, tmp_path):
    source, truths, found = data / "tasks/roboflow-masks", [], []
    for file in sorted(source.glob("test/*_mask.png")):
        truths.append(np.array(Image.open(file)))
        found.append(np.roll(truths[-1], 15, 1))
        put(tmp_path / "found" / file.name, png(found[-1]))
    metrics = evaluate(tmp_path / "found", truth=source, out=tmp_path / "out", workers=1)
    assert figures(metrics) == by_torchmetrics(truths, found, 11)


@pytest.mark.parametrize("reduces", [False, True])
def test_more_than_255_classes_and_ade20ks_numbering(tmp_path, reduces):
    rng = np.random.default_rng(2)
    truths, found = ([blocks(rng, [0, 1, 255, 256, 400], (40, 30), np.uint16) for _ in range(4)] for _ in range(2))
    found = [np.where(own, own, 1).astype(np.uint16) - np.uint16(reduces) for own in found]
    for number, (truth, own) in enumerate(zip(truths, found, strict=True)):
        put(tmp_path / f"s/images/{number}.jpg", encoded(picture((40, 30), number)))
        put(tmp_path / f"s/annotations/{number}.png", png(truth))
        put(tmp_path / f"found/{number}.png", png(own))
    expected = by_torchmetrics([truth.astype(int) - reduces for truth in truths], found, 401, void=-1)
    given = {"out": tmp_path / "out", "reduce_zero_label": reduces, "workers": 1}

    datasets = [Result(tmp_path / "s", reduce_zero_label=each).path for each in {False, reduces}]
    for truth in ({"truth": tmp_path / "s"}, *({"dataset": each} for each in datasets)):
        assert figures(evaluate(tmp_path / "found", **truth, **given)) == expected


def halved(images):
    return torch.nn.functional.avg_pool2d(images, 2)


def test_logits_are_scaled_to_the_source_before_a_class_is_chosen(painted, converted, tmp_path):
    source, masks = painted
    dataset, found = converted(source, encoding="png"), []
    for number in masks:
        pixels = torch.tensor(np.array(Image.open(source / f"images/val/{number}.png"))).permute(2, 0, 1)[None] / 255
        logits = torch.nn.functional.interpolate(halved(pixels) * weights(), pixels.shape[2:], mode="bilinear")
        found.append(logits[0].argmax(0).numpy())
    given = {"dataset": dataset, "head": "semantic", "input_scale": 1, "workers": 1}

    metrics = evaluate(lambda images: {"out": halved(images) * weights()}, out=tmp_path / "a", raw=True, **given)
    predict(lambda images: halved(images) * weights(), out=tmp_path / "b", **given)

    assert figures(metrics) == by_torchmetrics(masks.values(), found, 3) and metrics["mIoU"] < 1
    for outputs in ("a/raw", "b/masks"):
        assert figures(evaluate(tmp_path / outputs, out=tmp_path / "c", **given)) == pytest.approx(figures(metrics))


def weights():
    """They leave no two classes tied on an edge."""
    return torch.tensor([1, 1.7, 3.7])[:, None, None]


def test_segformer_as_its_own_processor_reads_it(painted, converted, tmp_path):
    import transformers

    (source, masks), small = painted, {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    torch.manual_seed(0)
    order = ["blue", "red", "green"]
    config = transformers.SegformerConfig(id2label=dict(enumerate(order)), decoder_hidden_size=8, **small)
    model = transformers.SegformerForSemanticSegmentation(config).eval()
    processor, found = transformers.SegformerImageProcessor(size={"height": 64, "width": 64}), []
    for part in (model, processor):
        part.save_pretrained(tmp_path / "model")
    for number, mask in masks.items():
        outputs = model(**processor(Image.open(source / f"images/val/{number}.png"), return_tensors="pt"))
        [own] = processor.post_process_semantic_segmentation(outputs, [mask.shape])
        found.append(np.array([2, 0, 1])[own])

    metrics = evaluate(f"hf:{tmp_path}/model", dataset=converted(source, encoding="png"), out=tmp_path)

    assert figures(metrics) == pytest.approx(by_torchmetrics(masks.values(), found, 3).expected, abs=1e-3)


@pytest.mark.parametrize(("workers", "fit"), [(0, "letterbox"), (2, "longest")])
def test_the_evaluator_of_a_segmentation_loader(painted, converted, tmp_path, workers, fit):
    source, masks = painted
    transform = shardwright.RandomHorizontalFlip(1)
    dataset = converted(source, resize=fit, size=192)
    loader = shardwright.segmentation_loader(dataset, "val", 5, transform=transform, num_workers=workers)
    evaluator = Evaluator(loader)

    for images, targets in loader:
        assert (targets.dtype, targets.shape[1:]) == (torch.int64, images.shape[2:])
        assert (images.argmax(1) == targets)[targets != 255].float().mean() > 0.98
        evaluator.update(images.float(), targets)
    evaluator.save(tmp_path)

    metrics = evaluator.compute()
    assert (metrics["images"], metrics["warnings"]) == (len(masks), []) and metrics["mIoU"] > 0.99
    with pytest.raises(InputError, match="has just given"):
        evaluator.update(images.float(), targets)


def test_masks_in_another_order_a_wrong_label_and_a_worse_model(painted, tmp_path):
    source, masks = painted
    for number, mask in masks.items():
        own = mask % 255
        put(tmp_path / f"good/{number}.png", png(np.where(own == 1, 2, own) if number == 4 else own))
        put(tmp_path / f"turned/{number}.png", png((own + 1) % 3))
    evaluate(tmp_path / "good", truth=source, out=tmp_path / "a", workers=1)

    with pytest.raises(ScoreTooLowError, match="mIoU"):
        evaluate(tmp_path / "turned", truth=source, out=tmp_path / "b", fail_under="mIoU=0.5", workers=1)

    assert "Check the set-up" in json.loads((tmp_path / "b/metrics.json").read_text())["warnings"][0]
    [suspect] = rows_of(tmp_path / "a/suspects.csv")
    assert list(suspect.values())[:4] == ["4.png", "wrong label", "green", "blue"]
    assert compare(tmp_path / "a", tmp_path / "b", resamples=50)["interval"][1] < -0.8


@pytest.mark.parametrize(
    ("mask", "message"), [(np.zeros((9, 9), np.uint8), "is 9x9, and its true mask"), (None, "0.png")]
)
def test_a_mask_that_is_unfit_or_missing(painted, tmp_path, mask, message):
    for number, own in painted[1].items():
        if number or mask is not None:
            put(tmp_path / f"found/{number}.png", png(own if number else mask))
    with pytest.raises(InputError, match=message):
        evaluate(tmp_path / "found", truth=painted[0], out=tmp_path / "out", workers=1)


@pytest.fixture(scope="module")
def classified(tmp_path_factory):
    """Forty images in class folders, their labels, and a fair model's probabilities."""
    source, rng = tmp_path_factory.mktemp("classified") / "s", np.random.default_rng(3)
    labels = np.arange(40) % len(NAMES)
    for number, label in enumerate(labels):
        put(source / f"val/{NAMES[label]}/{number}.jpg", encoded(picture(seed=number)))
    logits = rng.normal(size=(40, len(NAMES))) + 1.5 * np.eye(len(NAMES))[labels]
    return source, labels, torch.tensor(logits).softmax(1).numpy()


def table(scores, layout):
    if layout == "long":
        lines = (f"{n}.jpg,{name},{score}" for n, own in enumerate(scores) for name, score in zip(NAMES, own))  # noqa: B905
        return "\n".join(["image_id,class,score", *lines])
    if layout == "wide":
        lines = (";".join([str(n), *map(str, own[::-1])]) for n, own in enumerate(scores))
        return "\ufeff" + "\r\n".join([";".join(["file", *NAMES[::-1]]), *lines])
    lines = (f"{n},{' '.join(map(str, np.argsort(-own)[:5]))}" for n, own in enumerate(scores))
    return "\n".join(["ImageId,PredictionString", *lines])


@pytest.mark.parametrize("layout", ["long", "wide", "kaggle"])
def test_top1_and_top5_from_a_table(classified, converted, tmp_path, layout):
    source, labels, scores = classified
    file = put(tmp_path / "found.csv", table(scores, layout))
    for truth in ({"dataset": converted(source)}, {"truth": source}):
        metrics = evaluate(file, out=tmp_path / "out", workers=1, **truth)
        assert [metrics["top1"], metrics["top5"]] == [top_k_accuracy_score(labels, scores, k=k) for k in (1, 5)]
        assert len(rows_of(tmp_path / "out/errors.csv")) == sum(pair["count"] for pair in metrics["confusions"])
        assert metrics["per_class"][NAMES[2]] == (scores.argmax(1) == 2)[labels == 2].mean()


def test_saved_logits_and_the_evaluator_of_a_classification_loader(classified, converted, tmp_path):
    source, labels, scores = classified
    dataset, logits = converted(source), np.log(scores)
    loader = shardwright.classification_loader(dataset, "val", 16)
    numbers = iter([int(name.rpartition("/")[2].removesuffix(".jpg")) for name in loader.ids()])
    evaluator = Evaluator(loader)
    for _, targets in loader:
        evaluator.update(torch.tensor(logits[[next(numbers) for _ in targets]]), targets)
    (tmp_path / "raw").mkdir()
    for number, own in enumerate(logits):
        np.save(tmp_path / f"raw/{number}.npy", own)

    saved = evaluate(tmp_path / "raw", dataset=dataset, head="classifier", out=tmp_path / "out", workers=1)

    for metrics in (saved, evaluator.compute()):
        assert [metrics["top1"], metrics["top5"]] == [top_k_accuracy_score(labels, scores, k=k) for k in (1, 5)]


def test_classes_in_another_order_a_wrong_label_and_a_worse_model(classified, tmp_path):
    source, labels, _ = classified
    scores = np.eye(len(NAMES))[labels]
    scores[9] = scores[10]
    good, turned = (put(tmp_path / f"{n}.csv", table(np.roll(scores, n, 1), "wide")) for n in range(2))

    evaluate(good, truth=source, out=tmp_path / "a", workers=1)
    metrics = evaluate(turned, truth=source, out=tmp_path / "b", workers=1)

    assert "Check the set-up" in metrics["warnings"][0]
    [suspect] = rows_of(tmp_path / "a/suspects.csv")
    assert list(suspect.values())[:4] == ["class b/9.jpg", "wrong label", "class b", "class c"]
    assert compare(tmp_path / "a", tmp_path / "b", resamples=50)["interval"][1] < -0.8


def test_several_labels_are_scored_by_average_precision(tmp_path):
    rng = np.random.default_rng(4)
    labels = (rng.random((30, 3)) < 0.3) | np.eye(3, dtype=bool)[np.arange(30) % 3]
    levels = np.uint8(labels * 60 + rng.integers(0, 12, (30, 3)) * 10)  # with ties
    lines = [{"file_name": f"{n}.png", "labels": np.array(NAMES[:3])[own].tolist()} for n, own in enumerate(labels)]
    put(tmp_path / "s/metadata.jsonl", "\n".join(map(json.dumps, lines)))
    for number, own in enumerate(levels):
        put(tmp_path / f"s/{number}.png", png(np.full((8, 8 + number, 3), own)))
    given = {"dataset": Result(tmp_path / "s", encoding="png").path, "head": "classifier", "input_scale": 1}

    metrics = evaluate(lambda images: images[..., 0, 0] * 10 - 4, out=tmp_path / "a", **given)
    predict(lambda images: images[..., 0, 0] * 10 - 4, out=tmp_path / "b", **given)

    again = evaluate(tmp_path / "b/predictions.csv", dataset=given["dataset"], out=tmp_path / "c")
    assert [metrics["mAP"], again["mAP"]] == pytest.approx([average_precision_score(labels, levels)] * 2)
    assert 0 < metrics["best_f1"]["conf"] < 1


@pytest.mark.parametrize("kind", ["transformers", "timm"])
def test_a_classifier_of_the_hub_has_its_own_preprocessing(classified, converted, tmp_path, kind):
    import timm
    import transformers

    torch.manual_seed(0)
    if kind == "timm":
        model = timm.create_model("test_resnet", num_classes=len(NAMES)).eval()
        timm.models._hub.save_for_hf(model, tmp_path / "model", {"label_names": NAMES[::-1]}, safe_serialization=True)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    else:
        small = {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4}
        config = transformers.ResNetConfig(id2label=dict(enumerate(NAMES[::-1])), **small)
        model = transformers.ResNetForImageClassification(config).eval()
        transform = transformers.ConvNextImageProcessor(size={"shortest_edge": 32})
        for part in (model, transform):
            part.save_pretrained(tmp_path / "model")
    record = open_dataset(dataset := converted(classified[0]))[0]
    image = Image.fromarray(record.pixels)
    logits = model(transform(image)[None]) if kind == "timm" else model(**transform(image, return_tensors="pt")).logits

    predict(f"hf:{tmp_path}/model", dataset=dataset, out=tmp_path)

    rows = [row for row in rows_of(tmp_path / "predictions.csv") if row["image_id"] == record.id]
    scores, channels = logits[0].softmax(0).topk(5)
    assert [row["class"] for row in rows] == [NAMES[::-1][channel] for channel in channels]
    assert [float(row["score"]) for row in rows] == pytest.approx(scores.tolist(), abs=1e-5)
