import pytest
import torch
from torchvision.ops import box_convert

from shardwright import DetrModel, EndToEndModel, RtDetrModel, detect

SIZE = (200, 100)


def queries(columns):
    generator = torch.Generator().manual_seed(columns)
    return 3 * torch.randn(2, 30, columns, generator=generator), torch.rand(2, 30, 4, generator=generator)


def in_pixels(boxes):
    return box_convert(boxes, "cxcywh", "xyxy") * torch.tensor(SIZE * 2)


@pytest.mark.parametrize("columns", [4, 9])
@pytest.mark.parametrize("order", [1, -1])
def test_detr_gives_each_querys_best_class(nms_device, columns, order):
    logits, boxes = queries(columns)
    outputs = [logits.to(nms_device), boxes.to(nms_device)][::order]

    kept = detect(DetrModel(columns - 1), outputs, SIZE, conf=0, iou=1, single_label=True, max_det=30)

    scores, classes = logits.softmax(2)[..., :-1].max(2)
    scores, rows = scores.sort(descending=True)
    torch.testing.assert_close(kept.scores.cpu(), scores)
    torch.testing.assert_close(kept.boxes.cpu(), in_pixels(boxes).take_along_dim(rows[..., None], 1))
    assert torch.equal(kept.classes.cpu(), classes.gather(1, rows))


@pytest.mark.parametrize("joined", [False, True], ids=["logits and boxes", "as Ultralytics exports it"])
def test_rtdetr_gives_the_best_pairs_of_query_and_class(joined):
    logits, boxes = queries(7)
    outputs = [torch.cat([boxes, logits.sigmoid()], 2)] if joined else [logits, boxes]

    kept = detect(RtDetrModel(7), outputs, SIZE, conf=0, iou=1, max_det=30)

    scores, pairs = logits.sigmoid().flatten(1).topk(30)
    torch.testing.assert_close(kept.scores, scores)
    torch.testing.assert_close(kept.boxes, in_pixels(boxes).take_along_dim(pairs[..., None] // 7, 1))
    assert torch.equal(kept.classes, pairs % 7)


def test_end2end_keeps_equal_boxes_and_drops_padding():
    rows = torch.tensor([[[1, 2, 30, 40, 0.5, 2], [1, 2, 30, 40, 0.75, 2], [-1, -1, -1, -1, 0, -1]]])
    kept = detect(EndToEndModel(3), [rows], SIZE, iou=1, max_det=3)
    assert (kept.scores.tolist(), kept.classes.tolist()) == ([[0.75, 0.5, 0]], [[2, 2, 0]])
    assert kept.boxes[0, :2].tolist() == [[1, 2, 30, 40]] * 2


@pytest.mark.parametrize(
    ("model", "outputs", "message"),
    [
        (EndToEndModel(1), [torch.full((1, 5, 6), 0.5)], "one-class YOLOv5"),
        (EndToEndModel(3), [torch.full((1, 5, 6), 3.0)], "classes from 0 to 2, but got 3"),
        (EndToEndModel(3), [torch.ones(1, 5, 7)], "K × 6 for an image, but got 5 × 7"),
        (DetrModel(7), queries(7), r"Q × 8 for an image \(7 classes, and no object\), but got 30 × 7"),
        (RtDetrModel(7), [torch.ones(1, 5, 7)] * 2, "boxes of Q × 4 for an image, but got 5 × 7, 5 × 7"),
    ],
)
def test_outputs_that_do_not_fit(model, outputs, message):
    with pytest.raises(ValueError, match=message):
        detect(model, outputs, SIZE)
