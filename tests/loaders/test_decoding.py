"""The decoder of batches, in the loaders and by itself. On the CPU all but the codec is the code that a GPU runs."""

import io

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from shardwright import (
    CenterCrop,
    Compose,
    InputError,
    Letterbox,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
    caption_loader,
    detection_loader,
    segmentation_loader,
)
from tests import making
from tests.detection.conftest import needs_cuda
from transforms_lib.augment.user_functions import seeded
from transforms_lib.errors import UnusableImageError
from transforms_lib.images.batch_decoder import decode_batch
from transforms_lib.images.deferred import Deferred

each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
CODEC_ERROR = {"cpu": 0.4, "cuda": 2}  # in levels, on average: nvJPEG does not smooth colour as libjpeg does
sides = st.tuples(st.integers(1, 90), st.integers(1, 90))
filters = st.sampled_from(["bilinear", "bicubic"])
steps = st.one_of(
    st.builds(Resize, sides, filters),
    st.builds(Letterbox, sides, st.sampled_from(["top-left", "center"])),
    st.builds(RandomCrop, sides, st.integers(0, 255)),
    st.builds(CenterCrop, sides),
    st.builds(RandomResizedCrop, sides),
    st.just(RandomHorizontalFlip(1)),
)


def channels_last(image):
    return image.permute(1, 2, 0).numpy(force=True).astype(int)


@each_device
@settings(max_examples=60)
@given(st.lists(steps, max_size=3), st.integers(0, 99))
def test_moves_give_the_pixels_that_pillow_does(device, chosen, seed):
    image = making.picture(seed=seed).point(lambda value: 64 + value // 2)  # so that no filter's overshoot is clipped
    with seeded((seed,)):
        expected = np.asarray(Compose(chosen)(image))
    with seeded((seed,)):
        [actual] = decode_batch([Compose(chosen)(Deferred.of_pixels(np.asarray(image)))], torch.device(device))
    assert channels_last(actual).shape == expected.shape
    assert np.abs(channels_last(actual) - expected).mean() <= 1


@each_device
def test_what_the_device_can_not_decode_costs_only_itself(device, monkeypatch):
    pictures = [making.picture(seed=seed) for seed in range(6)]
    files = [making.encoded(each, quality=95, subsampling=0) for each in pictures]
    files[1], files[2] = making.encoded(pictures[1].convert("CMYK")), making.encoded(pictures[2].convert("L"))
    files[4] = files[4][: len(files[4]) - 200]
    decode, given_files = torchvision.io.decode_jpeg, []

    def choosy(contents, *arguments):
        if any(each.numpy().tobytes() == files[3] for each in contents):
            raise RuntimeError("nvjpegDecodeBatched failed")
        given_files.extend(files.index(each.numpy().tobytes()) for each in contents)
        return decode(contents, *arguments)

    monkeypatch.setattr(torchvision.io, "decode_jpeg", choosy)
    results = decode_batch([Deferred(data, making.SIZE) for data in files], torch.device(device))

    assert given_files == [0, 2, 5] and isinstance(results[4], UnusableImageError)
    for number in (0, 1, 2, 3, 5):
        expected = np.asarray(Image.open(io.BytesIO(files[number])).convert("RGB"))
        assert results[number].device.type == device
        assert np.abs(channels_last(results[number]) - expected).mean() < 2


@each_device
@pytest.mark.parametrize(
    "options",
    [{"transform": Compose([Letterbox((70, 90)), RandomCrop(64), RandomHorizontalFlip()]), "mosaic": 0.3}, {}],
    ids=["augmented", "as stored"],
)
def test_a_loader_gives_the_batches_of_the_cpu(coco, device, options):
    def first(**more):
        path = coco(resize="longest", size=128, masks=True, normalize="imagenet")
        return next(iter(detection_loader(path, batch_size=8, train=True, device=device, **options, **more)))

    (images, targets), (expected_images, expected) = first(decode="gpu", num_workers=1), first(decode="cpu")
    assert [target.pop("id") for target in targets] == [target.pop("id") for target in expected]
    torch.testing.assert_close(targets, expected, atol=0, rtol=0, equal_nan=True)
    assert type(images) is type(expected_images)
    for image, other in zip(images, expected_images, strict=True):
        assert (image - other).abs().mean() * 0.229 * 255 < CODEC_ERROR[device]


@each_device
def test_a_resized_crop_shows_the_window_that_the_cpu_takes(coco, device):
    options = {"batch_size": 8, "train": True, "transform": RandomResizedCrop(96), "device": device}
    batches = (next(iter(detection_loader(coco(), decode=decode, **options))) for decode in ("gpu", "cpu"))
    (images, targets), (expected_images, expected) = batches
    assert all(torch.equal(*(each["boxes"] for each in pair)) for pair in zip(targets, expected, strict=True))
    assert (images - expected_images).abs().mean() * 255 < 2.5  # the CPU decodes a large one at a reduced scale


def test_class_masks_are_padded_as_on_the_cpu(data, converted):
    path = converted(data / "formats/masks-palette", resize="longest", size=48, encoding="png")
    options = {"train": False, "transform": CenterCrop((50, 44)), "device": "cpu"}
    for more in (options, options | {"transform": None}):
        batches = (next(iter(segmentation_loader(path, decode=decode, **more))) for decode in ("gpu", "auto"))
        torch.testing.assert_close(*batches, atol=1e-6, rtol=0)


def test_what_the_device_can_not_do_is_refused(boxed, coco, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for options, message in (
        ({"decode": "cuda"}, "is not known"),
        ({"device": None}, "needs a CUDA device"),
        ({"transform": Normalize((0, 0, 0), (1, 1, 1))}, "can't run Normalize"),
        ({"transform": Resize(9, "lanczos")}, "can't run Resize"),
        ({"collate_fn": list}, "collate_fn"),
    ):
        with pytest.raises(InputError, match=message):
            caption_loader(boxed, **{"decode": "gpu", "device": "cpu", **options})
    path = coco(resize="longest", size=128, masks=True, normalize="imagenet")
    with pytest.raises(InputError, match="can't share a batch"):
        next(iter(caption_loader(path, transform=None, decode="gpu", device="cpu")))
