import json
import math

import numpy as np
import pytest
import torch

from shardwright import YoloHead

ANCHORS = [12, 18, 37, 49, 52, 132, 115, 73, 119, 199, 242, 238]
HEADS = {"head0": YoloHead(ANCHORS, [3, 4, 5], 80), "head1": YoloHead(ANCHORS, [0, 1, 2], 80)}
PARTS = {"cost": "cost", "xy": "xy", "wh": "wh", "objectness": "objectness", "classes": "class"}


@pytest.fixture(scope="module")
def cases(data):
    return json.loads((data / "yolo/coco/darknet_cost.json").read_text())["cases"]


def saved(data, cases, name):
    return torch.from_numpy(np.stack([np.load(data / "yolo/coco" / case["heads_file"])[name] for case in cases]))


@pytest.mark.parametrize("name", HEADS)
def test_cost_equals_darknets_for_each_image_and_for_a_batch(data, cases, device, name):
    for batch in [*([case] for case in cases), cases]:
        result = HEADS[name].loss(saved(data, batch, name).to(device), [case["truth"] for case in batch], 320)

        for ours, theirs in PARTS.items():
            expected = sum(case[name][theirs] for case in batch)
            assert getattr(result, ours).item() == pytest.approx(expected, rel=2e-5, abs=2e-5)


@pytest.mark.parametrize("name", HEADS)
def test_the_squared_gradient_is_darknets_cost(data, cases, name):
    """Darknet's cost is the sum of its squared deltas, and its deltas are its gradient."""
    raw = saved(data, cases, name).float().requires_grad_()

    HEADS[name].loss(raw, [case["truth"] for case in cases], 320).loss.backward()

    squares = raw.grad.unflatten(1, (3, 85)).square().sum((1, 3, 4))
    for fields, part in (
        (slice(2), "xy"),
        (slice(2, 4), "wh"),
        (slice(4, 5), "objectness"),
        (slice(5, 85), "class"),
    ):
        np.testing.assert_allclose(squares[:, fields].sum(1), [case[name][part] for case in cases], 1e-4, 2e-5)


def test_the_gradient_of_one_object_worked_by_hand():
    raw = torch.zeros(1, 7, 2, 4, requires_grad=True)

    YoloHead([(16, 16)], [0], 2).loss(raw, [[[0.3125, 0.875, 0.25, 0.125, 1]]], (128, 64)).loss.backward()

    weight = 2 - 0.25 * 0.125
    box = [weight * error for error in (0.5 - 0.25, 0.5 - 0.75, -math.log(2), math.log(2))]
    np.testing.assert_allclose(raw.grad[0, :, 1, 1], [*box, -0.5, 0.5, -0.5], rtol=1e-5)
    assert raw.grad[0, :, 0, 3].tolist() == [0, 0, 0, 0, 0.5, 0, 0]


@pytest.mark.parametrize("scale_x_y", [1, 1.2])
def test_descent_finds_the_object_even_on_the_far_edge(scale_x_y):
    head = YoloHead([(16, 16)], [0], 2, scale_x_y=scale_x_y)
    with torch.inference_mode():
        head.decode(torch.zeros(1, 7, 2, 2), 64)  # what this caches must serve in training too
    raw = torch.zeros(1, 7, 2, 2, requires_grad=True)
    optimiser = torch.optim.Rprop([raw], lr=0.1, step_sizes=(1e-6, 0.5))
    for _ in range(40):
        optimiser.zero_grad()
        head.loss(raw, [[[1.0, 0.3, 0.5, 0.2, 0]]], 64).loss.backward()
        optimiser.step()

    np.testing.assert_allclose(head.decode(raw.detach(), 64)[0, 1], [64, 19.2, 32, 12.8, 1, 1, 0], atol=0.05)


def test_images_with_no_objects_cost_only_their_objectness():
    result = YoloHead([(16, 16)], [0], 2).loss(torch.zeros(2, 7, 2, 2), [[], torch.zeros(0, 5)], 64)
    assert (result.cost.item(), result.objectness.item()) == (8 * 0.25, 8 * 0.25)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ([], "for 1 images, but got 0"),
        ([[[0.5, 0.5, 0.1, 0.1]]], "n × 5"),
        ([[[30, 30, 8, 8, 0]]], "fractions"),
        ([[[0.5, 0.5, 0.1, 0.1, 2]]], "from 0 to 1, but got 2"),
    ],
)
def test_bad_targets(targets, message):
    with pytest.raises(ValueError, match=message):
        YoloHead([(16, 16)], [0], 2).loss(torch.zeros(1, 7, 2, 2), targets, 64)
