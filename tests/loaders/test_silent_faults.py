"""What would spoil a batch in silence gives the right result, or a clear error."""

import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms as v1
from torchvision.transforms import functional, v2

from shardwright import (
    Compose,
    InputError,
    Options,
    RandomHorizontalFlip,
    Resize,
    classification_loader,
    detection_loader,
    open_dataset,
)
from tests.loaders.painted import assert_in_step
from transforms_lib.loaders.pytorch import kinds
from transforms_lib.loaders.pytorch.tensors import on_device

TO_FLOAT = [v2.ToImage(), v2.ToDtype(torch.float32)]


def batch(path, transform, **options):
    return next(iter(detection_loader(path, transform=transform, fields="all", **options)))


@pytest.mark.parametrize(
    "move",
    [
        functional.hflip,
        ImageOps.flip,
        v2.Lambda(functional.hflip),
        v1.Lambda(functional.vflip),
        lambda image: image.rotate(90),
        lambda image: image.rotate(12),
        lambda image: functional.affine(image, 0, [6, 0], 1, 0),
        lambda image: functional.resized_crop(image, 10, 10, 70, 70, [96, 96]),
        lambda image: np.asarray(image)[:, ::-1],
        lambda image: functional.to_tensor(image).rot90(1, (1, 2)),
        lambda image: ImageOps.invert(ImageOps.mirror(image)) if random.random() < 0.3 else image,
        lambda image, target: (functional.hflip(image), target),
    ],
)
def test_a_function_that_moves_only_the_pixels_is_refused(painted, move):
    with pytest.raises(ValueError, match="boxes behind"):
        batch(painted(), Compose([Resize((96, 96)), move]))


def test_a_quarter_turn_of_an_oblong_is_refused(painted):
    with pytest.raises(ValueError, match="can't move its boxes"):
        batch(painted(), lambda image: image.transpose(Image.Transpose.ROTATE_90))


def own_noise(image, generator=np.random.default_rng(0)):  # noqa: B008
    return (np.asarray(image) + generator.integers(0, 99, (*image.size[::-1], 3))).astype(np.uint8)


@pytest.mark.parametrize(
    "colour",
    [
        ImageOps.invert,
        ImageOps.equalize,
        ImageOps.grayscale,
        own_noise,
        lambda image: ImageOps.solarize(image, 100),
        lambda image: image.filter(ImageFilter.GaussianBlur(6)),
        lambda image: image.filter(ImageFilter.FIND_EDGES),
        v1.Compose([v1.ColorJitter(0.8, 0.8, 0.8, 0.5), v1.ToTensor(), v1.RandomErasing(1, (0.2, 0.5))]),
        v2.Compose([v2.RandomPhotometricDistort(p=1), v2.JPEG(5), v2.ToImage(), v2.RandomErasing(1, value=255)]),
    ],
)
def test_a_function_that_only_colours_is_let_through(coco, painted, colour):
    for path in (painted(), coco(resize="stretch", size=48)):
        plain, coloured = (batch(path, transform)[1] for transform in (None, colour))
        assert all(torch.equal(one["boxes"], other["boxes"]) for one, other in zip(plain, coloured, strict=True))


def test_the_rest_of_an_object_goes_with_a_box_that_a_function_drops(painted):
    def without_red(image, target):
        keep = target["labels"] != 1
        return image, target | {"boxes": target["boxes"][keep], "labels": target["labels"][keep]}

    images, targets = batch(painted(), Compose([without_red, RandomHorizontalFlip()]))
    for image, target in zip(images, targets, strict=True):
        assert_in_step(image.permute(1, 2, 0), target)
    assert set(torch.cat([target["labels"] for target in targets]).tolist()) == {2, 3, 4}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image, target: (image, target | {"boxes": target["boxes"][1:] + 1}), "each other's labels"),
        (lambda image, target: (image.reduce(2), target | {"boxes": target["boxes"] / 2}), "no longer cover"),
        (lambda image, target: (image, target["boxes"]), "Return a dict"),
    ],
)
def test_a_target_that_is_out_of_step_is_refused(painted, function, message):
    with pytest.raises((ValueError, TypeError), match=message):
        batch(painted(), function)


def test_a_fresh_target_keeps_its_id_and_loses_a_geometry_that_it_left_behind(painted):
    def fresh(image, target):
        return image.reduce(2), {"boxes": torch.as_tensor(target["boxes"]) / 2, "labels": target["labels"].tolist()}

    plain, moved = (
        batch(painted(), steps, shuffle=False)[1] for steps in (None, Compose([fresh, RandomHorizontalFlip(0)]))
    )
    for one, other in zip(plain, moved, strict=True):
        assert (one["id"], one["labels"].tolist()) == (other["id"], other["labels"].tolist())
        assert torch.equal(one["boxes"] / 2, other["boxes"]) and "masks" not in other
        assert other["geometry"][2:4].isnan().all() and other["im_info"].tolist() == [48, 64, 0.5]


@pytest.mark.parametrize("rest", [[], [v2.Normalize([0.5] * 3, [0.25] * 3)], [v2.ToDtype(torch.float32, scale=True)]])
def test_floats_on_the_0_255_scale_are_not_normalised_as_if_they_were_0_1(colours, rest):
    with pytest.raises(InputError, match="scale=True"):
        list(classification_loader(colours(normalize="imagenet"), transform=v2.Compose([*TO_FLOAT, *rest])))


def test_floats_that_the_user_scales_are_normalised(colours):
    steps = Compose([*TO_FLOAT, lambda image: image / 255])
    own, plain = (next(iter(classification_loader(colours(normalize="imagenet"), transform=t))) for t in (steps, None))
    torch.testing.assert_close(own, plain, atol=1e-5, rtol=0)


def test_an_image_with_boxes_too_gives_its_own_class(painted):
    dataset = open_dataset(painted())
    record = dataset.get("4")
    record.annotation.label = int(record.labels[-1])
    assert kinds.Classification(dataset, False, Options()).label(record, 0) == record.label != record.labels[0]


@pytest.mark.parametrize(("device", "expected"), [("cuda", True), ("mps", False), ("xpu", False), ("cpu", False)])
def test_only_a_copy_to_cuda_does_not_wait(monkeypatch, device, expected):
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, non_blocking: non_blocking)
    assert on_device([{"boxes": np.zeros(4)}], torch.device(device)) == [{"boxes": expected}]


@pytest.mark.parametrize("workers", [0, 2])
def test_memory_is_used_again_only_once_a_batch_is_let_go(colours, workers):
    loader = classification_loader(colours(), None, 1, train=False, num_workers=workers)
    kept = [images[0, :, 5:].numpy() for images, _ in loader]
    next(iter(loader))
    list(loader)
    for pixels, record in zip(kept, loader.dataset, strict=True):
        np.testing.assert_array_equal(np.rint(pixels * 255), record.pixels[5:].transpose(2, 0, 1))
