"""After any pipeline, each box still covers its coloured object."""

import io
import pickle
import random
import tracemalloc

import albumentations as A
import cv2
import numpy as np
import pytest
import torch
from albumentations.pytorch import ToTensorV2
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from shardwright import (
    CenterCrop,
    Compose,
    InputError,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Record,
    Resize,
    classification_loader,
    detection_loader,
)
from tests.loaders.painted import HEIGHT, IMAGES, WIDTH, assert_in_step
from tests.making import annotation, coco, encoded, image_entry, picture
from transforms_lib.dataset.manifest import Contents
from transforms_lib.images.geometry import Geometry
from transforms_lib.loaders.pytorch.cropping import decode_crops, plan_crop
from transforms_lib.records import Annotation, EncodedRecord

TO_FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
RECIPE = [  # torchvision's reference for SSD, with colours that can still be told
    v2.ToImage(),
    v2.RandomPhotometricDistort((0.95, 1.05), (0.95, 1.05), (0.95, 1.05), (0, 0), p=0),
    v2.RandomZoomOut(fill={tv_tensors.Image: (123, 117, 104), "others": 0}, side_range=(1, 2)),
    v2.RandomIoUCrop(),
    v2.RandomHorizontalFlip(),
    v2.ToDtype(torch.float32, scale=True),
    v2.ConvertBoundingBoxFormat("XYXY"),
    v2.SanitizeBoundingBoxes(),
    v2.ToPureTensor(),
]


class Preset:
    def __init__(self):
        self.transforms = v2.Compose(RECIPE[:-1])

    def __call__(self, image, target):
        return self.transforms(image, target)


class Mirror(v2.Transform):
    def transform(self, value, params):
        return self._call_kernel(v2.functional.horizontal_flip, value)


UPRIGHT = {
    "ours": Compose([RandomResizedCrop((80, 100), (0.3, 1)), RandomHorizontalFlip()]),
    "recipe": v2.Compose(RECIPE),
    "preset": Preset(),
    "v2 bare": v2.RandomResizedCrop(90, (0.3, 1)),
    "v2 jitter": v2.Compose([v2.ScaleJitter((96, 96), (0.7, 1.5)), v2.RandomCrop(90, pad_if_needed=True, fill=114)]),
    "v2 flips": v2.Compose([v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), v2.Resize((120, 100)), *TO_FLOATS]),
    "v2 choice": v2.RandomChoice([v2.Pad(7), v2.RandomApply([v2.CenterCrop(60), v2.SanitizeBoundingBoxes(9)])]),
    "v2 subclass": Mirror(),
    "A plain": A.Compose([A.HorizontalFlip(), A.VerticalFlip(), A.RandomCrop(70, 90), A.Resize(100, 100)]),
    "A with params": A.Compose(
        [A.LongestMaxSize(160), A.PadIfNeeded(160, 160), A.HorizontalFlip(), A.ToFloat(), ToTensorV2()],
        A.BboxParams("coco", label_fields=["class_labels"]),
        A.KeypointParams("xy", label_fields=["names"]),
    ),
    "A by boxes": A.Compose([A.RandomSizedBBoxSafeCrop(90, 90)], A.BboxParams("yolo", min_visibility=0.3)),
    "A by masks": A.CropNonEmptyMaskIfExists(60, 60),
    "mixed": Compose([RandomCrop(90), A.HorizontalFlip(), v2.Resize(110), RandomHorizontalFlip(), v2.GaussianBlur(3)]),
}
TURNED = {
    "v2 affine": v2.Compose([v2.RandomAffine(25, (0.1, 0.1), (0.9, 1.2)), v2.RandomHorizontalFlip(), Resize(100)]),
    "v2 rotation": v2.RandomRotation(90, expand=True),
    "v2 perspective": v2.RandomPerspective(0.2, p=1),
    "A turns": A.Compose([A.OneOf([A.RandomRotate90(), A.Transpose(), A.D4()], p=1), A.Affine(rotate=(5, 20), p=1)]),
}


def examples(path, epochs=2, **options):
    loader = detection_loader(path, None, 4, train=True, fields="all", reshuffle=True, **options)
    for _ in range(epochs):
        for images, targets in loader:
            yield from zip((image.permute(1, 2, 0) for image in images), targets, strict=True)


@pytest.mark.parametrize("name", UPRIGHT)
def test_labels_follow_and_the_geometry_leads_back(painted, name):
    source = {target["id"]: target for _, target in examples(painted(), 1)}
    objects = 0
    for image, target in examples(painted(), transform=UPRIGHT[name]):
        assert_in_step(image, target)
        geometry, own = Geometry.from_array(target["geometry"].numpy()), source[target["id"]]
        assert geometry.canvas == (image.shape[1], image.shape[0])
        whole = own["boxes"][[own["labels"].tolist().index(label) for label in target["labels"].tolist()]].numpy()
        margins = (geometry.unmap_boxes(target["boxes"].numpy()) - whole) * (1, 1, -1, -1)
        slack = 1.5 if name in ("preset", "v2 choice") else 0.05  # a flip within one step is known to a pixel
        assert (
            margins.min(initial=0) > -slack and (np.abs(margins).min(axis=1, initial=9) < slack).sum() >= len(whole) - 1
        )
        objects += len(whole)
    assert objects > 20


@pytest.mark.parametrize("name", TURNED)
def test_labels_follow_a_turn_and_the_geometry_says_that_it_is_lost(painted, name):
    found = list(examples(painted(), transform=TURNED[name]))
    for image, target in found:
        assert_in_step(image, target, tight=False)
        assert target["geometry"][2:4].isnan().all() and target["im_info"].isfinite().all()
    assert sum(len(target["boxes"]) for _, target in found) > 30


@pytest.mark.parametrize("name", ["recipe", "A plain"])
def test_the_seed_and_the_epoch_govern_another_librarys_draws(painted, name):
    def sums(transform=UPRIGHT[name], **options):
        return [image.sum().item() for image, _ in examples(painted(), shuffle=False, transform=transform, **options)]

    first = sums()
    assert first == pytest.approx(sums(pickle.loads(pickle.dumps(UPRIGHT[name])), num_workers=2))
    assert first != sums(seed=1) and first[:IMAGES] != first[IMAGES:]


def test_boxes_equal_torchvisions_own_and_keep_a_format_that_was_asked_for(painted):
    steps = v2.Compose([v2.Resize((50, 70)), v2.RandomHorizontalFlip(1), v2.ConvertBoundingBoxFormat("CXCYWH")])
    for (_, plain), (_, target) in zip(examples(painted(), 1), examples(painted(), 1, transform=steps), strict=True):
        boxes = tv_tensors.BoundingBoxes(plain["boxes"], format="XYXY", canvas_size=(HEIGHT, WIDTH))
        torch.testing.assert_close(target["boxes"], steps(boxes).data, atol=1e-4, rtol=0)
    with pytest.raises(ValueError, match="already CXCYWH"):
        list(examples(painted(), transform=Compose([steps, Resize(9)])))


def test_a_reflecting_border_gives_each_copy_of_an_object_its_labels(painted):
    found = list(examples(painted(), 1, transform=A.PadIfNeeded(190, 250, border_mode=cv2.BORDER_REFLECT)))
    for image, target in found:
        centres = target["boxes"].reshape(-1, 2, 2).mean(1).long()
        assert len(target["masks"]) == len(target["code"]) == len(centres)
        assert all(image[y, x].max() == 1 and mask[y, x] for (x, y), mask in zip(centres, target["masks"], strict=True))
    assert sum(len(target["boxes"]) for _, target in found) > 21


@pytest.mark.parametrize("pad", [v2.Pad(4), A.Pad(4, p=1)], ids=["v2", "A"])
def test_a_class_mask_is_padded_with_void(pad):
    classes = np.arange(30, dtype=np.uint8).reshape(5, 6)
    _, target = Compose([pad])(picture((6, 5)), {"class_mask": classes})
    np.testing.assert_array_equal(target["class_mask"], np.pad(classes, 4, constant_values=255), strict=True)


def test_an_older_torchvision_is_refused_only_for_what_it_cannot_do(monkeypatch):
    monkeypatch.setattr("transforms_lib.augment.from_torchvision._RELEASE", (0, 24, 1))
    sanitize = Compose([v2.SanitizeBoundingBoxes()])
    target = {"boxes": np.float32([[0, 0, 4, 4], [1, 1, 1, 1]]), "labels": np.array([1, 2])}

    assert sanitize(picture((6, 5)), target)[1]["labels"].tolist() == [1]
    with pytest.raises(ValueError, match=r"torchvision 0\.25 or later"):
        sanitize(picture((6, 5)), target | {"masks": np.ones((2, 5, 6), np.uint8)})


def test_albumentations_serves_classification_and_is_normalised_once(colours):
    path, mean, std = colours(normalize="imagenet"), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    expected = next(iter(classification_loader(path, transform=RandomHorizontalFlip(1), shuffle=False)))[0]
    for ending in ([], [ToTensorV2()], [A.ToFloat()], [A.Normalize(mean, std), ToTensorV2()]):
        steps = A.Compose([A.HorizontalFlip(p=1), *ending], A.BboxParams("coco", label_fields=["labels"]))
        images, _ = next(iter(classification_loader(path, transform=steps, shuffle=False)))
        torch.testing.assert_close(images, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("stored", "transform"),
    [({}, None), ({"resize": "letterbox", "size": 160, "encoding": "float32"}, None), ({}, UPRIGHT["v2 flips"])],
)
def test_a_mosaic_is_of_four_images(painted, stored, transform):
    found = list(examples(painted(**stored), mosaic=0.5, transform=transform))
    for image, target in found:
        assert_in_step(image, target, alone=False)
    made = [target for _, target in found if target["geometry"].isnan().any()]
    assert 5 < len(made) < 19 and max(len(target["boxes"]) for target in made) > 5
    assert all(len(image) == 160 or not stored for image, _ in found)


def test_mosaic_is_for_training_detectors(painted, colours):
    assert not any(
        each["geometry"].isnan().any() for each in next(iter(detection_loader(painted(), train=False, mosaic=1)))[1]
    )
    with pytest.raises(InputError, match="not a share"):
        detection_loader(painted(), mosaic=4)
    with pytest.raises(InputError, match="mosaic= does nothing"):
        classification_loader(colours(), mosaic=0.5)


def jpeg_record(size, **options):
    noise = np.random.default_rng(0).integers(-20, 20, (size[1], size[0], 1))
    image = Image.fromarray((np.asarray(picture(size)) + noise).clip(0, 255).astype(np.uint8))
    data = encoded(image.convert(options.pop("mode", "RGB")), **options)
    about = Annotation("a", "a.jpg", *size, *size, (1, 1), (0, 0), *size, [], [], [])
    return Record(EncodedRecord(about, "jpeg", data), Contents()), Image.open(io.BytesIO(data)).convert("RGB")


@given(
    st.tuples(st.integers(1, 90), st.integers(1, 90)),
    st.sampled_from([RandomCrop(9), RandomCrop((33, 50), fill=7), CenterCrop(16)]),
    st.sampled_from([{"subsampling": 0}, {"subsampling": 1}, {}, {"progressive": True}, {"mode": "L"}]),
    st.integers(0, 99),
)
def test_a_crop_that_skips_rows_has_the_pixels_of_a_whole_decode(size, crop, options, seed):
    record, whole = jpeg_record(size, **options)
    random.seed(seed)
    expected = crop(whole)
    random.seed(seed)
    np.testing.assert_array_equal(next(decode_crops([plan_crop(crop, record, None)[0]])), expected)


@settings(max_examples=25)
@given(st.sampled_from([(200, 150), (1001, 703)]), st.sampled_from([(64, 80), (150, 150)]), st.integers(0, 999))
def test_a_resized_crop_at_a_reduced_scale_shows_the_window_of_its_geometry(size, wanted, seed):
    record, whole = jpeg_record(size)
    random.seed(seed)
    start = {"geometry": Geometry.of(record.annotation).to_array()}
    image, target = plan_crop(RandomResizedCrop(wanted), record, start)
    [pixels] = decode_crops([image])
    window = Geometry.from_array(target["geometry"]).unmap_boxes(np.array([0, 0, *wanted[::-1]]))[0].round()
    expected = whole.crop(tuple(window)).resize(wanted[::-1], Image.Resampling.BILINEAR)
    assert np.abs(pixels.astype(int) - expected).mean() < (0.3 if (*size, *wanted) == (200, 150, 150, 150) else 2.5)


def test_resized_crops_are_spread_as_torchvisions_are():
    random.seed(0), torch.manual_seed(0)
    for size in ((120, 90), (400, 20)):
        ours = [RandomResizedCrop(8).geometry(size) for _ in range(1000)]
        theirs = [v2.RandomResizedCrop(8).make_params([Image.new("L", size)]) for _ in range(1000)]
        ours = np.array([(*np.negative(each.offset), *each.canvas) for each in ours])
        theirs = np.array([[each[key] for key in ("left", "top", "width", "height")] for each in theirs])
        np.testing.assert_allclose([ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], rtol=0.15, atol=0.5)


@pytest.fixture(scope="module")
def crowded(tmp_path_factory, converted):
    """Drawn at their own size, its masks would take 600 MB."""
    squares = [[[x, 900, x + 60, 900, x + 60, 960, x, 960]] for x in range(0, 1800, 9)]
    objects = [annotation(id=n, bbox=[each[0][0], 900, 60, 60], segmentation=each) for n, each in enumerate(squares)]
    files = {"1.jpg": encoded(picture((2000, 1500)))}
    source = coco(tmp_path_factory.mktemp("crowded"), [image_entry(width=2000, height=1500)], objects, files=files)
    return converted(source, masks=True, format="webdataset")


@pytest.mark.parametrize(
    "transform",
    [
        Compose([RandomHorizontalFlip(1), Resize((150, 200))]),
        v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize((150, 200))]),
        A.Compose([A.HorizontalFlip(p=1), A.Resize(150, 200)]),
    ],
    ids=["ours", "v2", "A"],
)
def test_masks_are_drawn_only_at_their_final_size(crowded, transform):
    tracemalloc.start()
    [(_, [target])] = detection_loader(crowded, transform=transform)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert target["masks"].sum(dim=(1, 2)).tolist() == [36] * 200 and peak < 200e6
