import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright import AnchorModel, DecodedModel, YoloHead, Yolov8Model, YoloxModel, detect, nms, read_darknet_cfg
from transforms_lib.detection.greedy import Rules
from transforms_lib.detection.nms import _one_pass


def torchvision_nms(rows, conf=0.001, iou=0.6, max_det=100, single_label=False, agnostic=False):
    """Scores are replaced by their rank under the stated tie rule, which torchvision leaves open."""
    scores = rows[:, 4:5] * rows[:, 5:]
    wanted = (scores >= conf) & (scores > 0)
    if single_label:
        wanted &= torch.nn.functional.one_hot(scores.argmax(1), scores.shape[1]).bool()
    box, label = wanted.nonzero(as_tuple=True)
    order = scores[box, label].argsort(descending=True, stable=True)
    box, label = box[order], label[order]
    boxes = torchvision.ops.box_convert(rows[box, :4], "cxcywh", "xyxy")
    kept = []
    for members in [torch.arange(len(box))] if agnostic else [(label == c).nonzero()[:, 0] for c in label.unique()]:
        kept += members[torchvision.ops.nms(boxes[members], -members.float(), iou)].tolist()
    kept = sorted(kept)[:max_det]
    return boxes[kept], scores[box, label][kept], label[kept]


def assert_equals_torchvision(kept, decoded, **rules):
    for image, rows in enumerate(decoded):
        expected = torchvision_nms(rows, **rules)
        assert kept.counts[image] == len(expected[0])
        for ours, theirs in zip(kept[:3], expected, strict=True):
            torch.testing.assert_close(ours[image, : len(theirs)].cpu(), theirs, rtol=1e-5, atol=1e-4)
            assert not ours[image, len(theirs) :].any()


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    boxes=st.sampled_from([0, 1, 7, 128, 500]),
    classes=st.sampled_from([1, 3, 9]),
    spread=st.sampled_from([4, 30, 300]),
    rules=st.fixed_dictionaries(
        {
            "conf": st.sampled_from([0, 0.25, 0.75]),
            "iou": st.sampled_from([0, 0.25, 0.5, 0.75, 1]),
            "max_det": st.sampled_from([1, 10, 100, 300]),
            "single_label": st.booleans(),
            "agnostic": st.booleans(),
        }
    ),
)
def test_equals_torchvision_with_many_ties_and_empty_boxes(nms_device, seed, boxes, classes, spread, rules):
    random = np.random.default_rng(seed)
    columns = [
        random.integers(0, spread, (2, boxes, 2)),
        random.integers(0, 20, (2, boxes, 2)),
        random.integers(0, 5, (2, boxes, 1 + classes)) / 4,
    ]
    decoded = torch.from_numpy(np.concatenate(columns, axis=2)).float()
    assert_equals_torchvision(nms(decoded.to(nms_device), **rules), decoded, **rules)


@pytest.mark.parametrize("rules", [{}, {"agnostic": True}, {"single_label": True, "max_det": 300}])
def test_real_heads_equal_a_full_decode_and_torchvision(data, nms_device, rules):
    heads = read_darknet_cfg(data / "yolo/models/yolo-fastest-1.1-xl.cfg").heads
    files = [np.load(path) for path in sorted((data / "yolo/coco/heads").iterdir())[:8]]
    raws = [torch.from_numpy(np.stack([file[name] for file in files])) for name in ("head0", "head1")]
    decoded = torch.cat([head.decode(raw, 320) for head, raw in zip(heads, raws, strict=True)][::-1], dim=1)

    kept = detect(AnchorModel(heads), [raw.to(nms_device) for raw in raws], 320, **rules)

    assert_equals_torchvision(kept, decoded, **rules)


def test_diou_with_an_exponent_of_one_is_torchvisions(nms_device):
    generator = torch.Generator().manual_seed(0)
    rows = torch.rand(1, 200, 6, generator=generator) * torch.tensor([60, 60, 50, 50, 1, 1])
    scores, order = (rows[0, :, 4] * rows[0, :, 5]).sort(descending=True)
    boxes = torchvision.ops.box_convert(rows[0, order, :4], "cxcywh", "xyxy")
    overlaps, expected = torchvision.ops.distance_box_iou(boxes, boxes), []
    for row in range(len(boxes)):
        expected += [row] * bool((overlaps[row, expected] <= 0.3).all())

    plain, by_diou, by_root = (
        nms(rows.to(nms_device), conf=0, iou=0.3, max_det=200, diou=each) for each in (0, 1, 0.5)
    )

    assert plain.counts < by_diou.counts < by_root.counts
    torch.testing.assert_close(by_diou.scores[0, : by_diou.counts[0]].cpu(), scores[expected])


def test_a_long_chain_of_boxes_keeps_every_other_one(nms_device):
    decoded = torch.tensor([[[step, 0, 10, 10, 1 - step / 1000, 1] for step in range(0, 300, 2)]])
    kept = nms(decoded.to(nms_device))
    assert kept.boxes[0, : kept.counts[0], 0].tolist() == list(range(-5, 295, 4))


def test_a_faint_box_is_found_behind_thousands_of_duplicates(nms_device):
    decoded = torch.tensor([[*[[5, 5, 4, 4, 0.9, 1]] * 3000, [50, 50, 4, 4, 0.125, 1], [9, 9, 1, 1, -0.0, 1]]])
    kept = nms(decoded.to(nms_device))
    assert kept.scores[0, : kept.counts[0]].tolist() == pytest.approx([0.9, 0.125])


def test_half_precision_areas_do_not_overflow(nms_device):
    decoded = torch.tensor([[[500, 500, 900, 900, 0.9, 1], [504, 500, 900, 900, 0.8, 1]]], dtype=torch.float16)
    assert nms(decoded.to(nms_device)).counts.tolist() == [1]


@pytest.mark.parametrize(("column", "value"), [(0, np.nan), (2, np.inf), (4, np.nan), (6, np.nan), (5, 3), (4, -2)])
def test_unusable_values_name_the_image(nms_device, column, value):
    decoded = torch.zeros(3, 4, 7)
    decoded[1, 2, column] = value
    with pytest.raises(ValueError, match="image 1 of the batch"):
        nms(decoded.to(nms_device))


@pytest.mark.parametrize("single_label", [False, True])
def test_a_pass_on_an_accelerator_reads_nothing_back(single_label):
    """A tensor on the meta device has no values, so any step that asked for one would raise."""
    model = AnchorModel([YoloHead([(8, 8), (30, 30)], [0, 1], 5)])
    predictions = model.predictions([torch.empty(4, 20, 20, 20, device="meta")], (320, 320))
    rules = Rules(single_label=single_label)

    kept, settled = _one_pass(predictions, predictions.best_scores()[0], rules, 384, 8)

    assert (kept.shape, settled.shape) == ((4, 100, 7), (4,))


def test_every_layout_and_order_of_the_tensors_gives_the_same_boxes():
    anchors, random = np.arange(1, 13) * 6, torch.Generator().manual_seed(1)
    heads = [YoloHead(anchors, mask, 2, scale_x_y=2, new_coords=True) for mask in ([0, 1, 2], [3, 4, 5])]
    raws = [torch.randn(2, 21, 4, 6, generator=random), torch.randn(2, 21, 2, 3, generator=random)]
    decoded = torch.cat([head.decode(raw, (96, 64)) for head, raw in zip(heads, raws, strict=True)], dim=1)
    channels_last = [raw.permute(0, 2, 3, 1) for raw in raws]
    by_anchor = [raw.unflatten(1, (3, 7)).permute(0, 1, 3, 4, 2) for raw in raws]
    yolov8 = torch.cat([decoded[..., :4], decoded[..., 4:5] * decoded[..., 5:]], dim=2).transpose(1, 2)
    cases = [(AnchorModel(heads), outputs) for outputs in (raws, raws[::-1], channels_last, by_anchor)]
    cases += [(AnchorModel(heads[::-1]), raws), (DecodedModel(2), [decoded]), (Yolov8Model(2), [yolov8])]

    for model, outputs in cases:
        before = [output.clone() for output in outputs]
        assert_equals_torchvision(detect(model, outputs, (96, 64)), decoded)
        torch.testing.assert_close(outputs, before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "shapes", "message"),
    [
        (
            AnchorModel([YoloHead([8, 8], [0], 2)]),
            [(7, 2, 2), (7, 4, 4)],
            "expected 1 tensors.*7 × 2 × 2, 7 × 4 × 4",
        ),
        (AnchorModel([YoloHead([8, 8], [0], 2)]), [(9, 2, 2)], "expected 7 × H × W.* but got 9 × 2 × 2"),
        (AnchorModel([YoloHead([8, 8], [0], 2)]), [(7, 5, 5)], "4 wide and 4 high.* but got one 5 wide"),
        (AnchorModel([YoloHead([8, 8], [0], 2, stride=32)]), [(7, 4, 4)], "2 wide and 2 high at stride 32"),
        (YoloxModel(2), [(80, 7)], "expected 84 boxes.* but got 80"),
        (Yolov8Model(2), [(84, 6)], "6 × M.* but got 84 × 6"),
        (DecodedModel(2), [(84, 8)], "M × 7.* but got 84 × 8"),
    ],
)
def test_shapes_that_do_not_fit(model, shapes, message):
    with pytest.raises(ValueError, match=message):
        detect(model, [torch.zeros(1, *shape) for shape in shapes], 64)
