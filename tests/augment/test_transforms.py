import pickle
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as reference
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional

from shardwright import (
    CenterCrop,
    Compose,
    Letterbox,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    Resize,
    ToRGB,
    ToTensor,
)

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MODES = ["1", "L", "LA", "P", "RGB", "YCbCr", "RGBA", "CMYK", "I", "I;16", "F"]
sides = st.integers(5, 60)


def noise(width=37, height=23, mode="RGB"):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    return image.convert("I").convert(mode) if mode == "I;16" else image.convert(mode)


@pytest.mark.parametrize("mode", MODES)
def test_to_tensor_agrees_with_torchvision(mode):
    actual = ToTensor()(noise(mode=mode))
    assert actual.dtype == np.float32 and actual.flags.c_contiguous
    np.testing.assert_allclose(actual, reference.ToTensor()(noise(mode=mode)), atol=1e-6)


def test_to_tensor_keeps_the_top_half_of_16_bits_and_takes_a_dtype():
    actual = ToTensor(np.float64)(Image.fromarray(np.uint16([[65535, 7]])))
    assert actual.dtype == np.float64 and actual.tolist() == [[[65535, 7]]]


@pytest.mark.parametrize("value", [np.zeros((4, 4, 3), np.uint8), "a.jpg", None, noise(mode="HSV")])
def test_to_tensor_refuses_anything_else(value):
    with pytest.raises(TypeError):
        ToTensor()(value)


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 3, 5, 7), (2, 1, 3, 3, 3)])
@pytest.mark.parametrize("inplace", [False, True])
def test_normalize_agrees_with_torchvision_and_changes_its_input_only_in_place(shape, inplace):
    values = np.random.default_rng(1).random(shape, np.float32)
    before = values.copy()
    actual = Normalize(MEAN, STD, inplace)(values)
    np.testing.assert_allclose(actual, reference.Normalize(MEAN, STD)(torch.tensor(before)), atol=1e-6)
    assert (actual is values) == inplace
    assert np.array_equal(values, before) != inplace


@pytest.mark.parametrize(
    ("std", "value", "error", "message"),
    [
        (STD, [[[0.5]]] * 3, TypeError, "not list"),
        (STD, np.zeros((3, 2, 2), np.uint8), TypeError, "uint8"),
        (STD, np.zeros((3, 2)), ValueError, "channel axis"),
        (STD, np.zeros((4, 2, 2)), ValueError, "4 channels"),
        ((1, 0, 1), np.zeros((3, 2, 2)), ValueError, "zero"),
        ((1, 1e-9, 1), np.zeros((3, 2, 2), np.float16), ValueError, "zero"),
    ],
)
def test_normalize_refuses(std, value, error, message):
    with pytest.raises(error, match=message):
        Normalize(MEAN, std)(value)


@given(sides, sides, sides | st.tuples(sides, sides), st.sampled_from(MODES), st.sampled_from(["bilinear", "nearest"]))
def test_resize_agrees_with_torchvision(width, height, size, mode, interpolation):
    image = noise(width, height, mode)
    expected = reference.Resize(size, reference.InterpolationMode(interpolation))(image)
    actual = Resize(size, interpolation)(image)
    assert (actual.mode, actual.size, actual.getpalette()) == (mode, expected.size, expected.getpalette())
    assert actual.tobytes() == expected.tobytes()


@given(sides, sides, sides, sides)
def test_center_crop_agrees_with_torchvision_except_where_that_rounds_a_half_down(width, height, wide, high):
    image = noise(width, height)
    left, top = (int(side > crop and (side - crop) % 4 == 1) for side, crop in ((width, wide), (height, high)))
    expected = reference.CenterCrop((high, wide))(image.crop((left, top, width, height)))
    assert CenterCrop((high, wide))(image) == expected


def test_a_whole_chain_agrees_with_torchvision_on_a_photograph(data):
    image = Image.open(data / "coco/val2017/000000000139.jpg").convert("CMYK")
    ours = [
        ToRGB(),
        Resize((256, 256)),
        CenterCrop(224),
        RandomHorizontalFlip(1),
        ToTensor(),
        Normalize(MEAN, STD),
    ]
    theirs = [reference.Resize((256, 256)), reference.CenterCrop(224), reference.RandomHorizontalFlip(1)]
    theirs += [reference.ToTensor(), reference.Normalize(MEAN, STD)]
    np.testing.assert_allclose(Compose(ours)(image), reference.Compose(theirs)(image.convert("RGB")), atol=1e-6)


def test_letterbox_pads_with_grey():
    image, target = Letterbox(20, align="center")(noise(40, 22), {"boxes": [[0, 0, 40, 22]]})
    expected = Image.new("RGB", (20, 20), (128, 128, 128))
    expected.paste(noise(40, 22).resize((20, 11), Image.Resampling.BILINEAR), (0, 4))
    assert image == expected
    assert target["boxes"].tolist() == [[0, 4, 20, 15]]


def test_arrays_go_as_pillow_images_do():
    chain = Compose([Letterbox((30, 50)), CenterCrop(28), RandomHorizontalFlip(1)])
    expected = np.asarray(chain(noise()))
    np.testing.assert_array_equal(chain(np.asarray(noise())), expected)
    np.testing.assert_allclose(chain(np.asarray(noise(), np.float32)), expected, atol=1.01)


def test_boxes_and_masks_agree_with_torchvision():
    boxes = np.float32([[2, 3, 20, 15], [10.5, 1, 36, 22.25]])
    masks = np.random.default_rng(2).integers(0, 2, (2, 23, 37), np.uint8)
    chain = Compose([Resize((46, 74)), CenterCrop((30, 50)), RandomHorizontalFlip(1)])
    _, target = chain(noise(), {"boxes": boxes, "masks": masks})

    def moved(value):
        return functional.horizontal_flip(functional.center_crop(functional.resize(value, [46, 74]), [30, 50]))

    expected = moved(tv_tensors.BoundingBoxes(boxes.copy(), format="XYXY", canvas_size=(23, 37)))
    np.testing.assert_allclose(target["boxes"], expected, atol=1e-6)
    np.testing.assert_array_equal(target["masks"], moved(tv_tensors.Mask(masks)))


@given(sides, sides, sides, st.integers(0, 999))
def test_random_crop_and_flip_keep_the_target_on_its_pixels(width, height, size, seed):
    mask = np.zeros((height, width), np.uint8)
    mask[1 : height // 2, 2 : width - 1] = 1
    target = {"boxes": [[2, 1, width - 1, height // 2]], "masks": mask[None], "area": [mask.sum()], "labels": [7]}
    random.seed(seed)
    image, moved = Compose([RandomCrop(size), RandomHorizontalFlip()])(Image.fromarray(mask), target)

    assert image.size == (size, size)
    assert moved["boxes"].tolist() == ([list(image.getbbox())] if image.getbbox() else [])
    assert len(moved["labels"]) == len(moved["masks"]) == len(moved["boxes"])
    np.testing.assert_array_equal(moved["masks"].sum(axis=0), image)
    assert moved["area"].sum() == pytest.approx(np.sum(image))
    assert size < max(width, height) or np.sum(image) == mask.sum()


def test_random_crop_reaches_every_position():
    random.seed(0)
    pixels = np.arange(20, dtype=np.uint8).reshape(4, 5)
    assert {RandomCrop(3)(pixels)[0, 0] for _ in range(200)} == {0, 1, 2, 5, 6, 7}


@pytest.mark.parametrize(
    "names",
    [
        ["nose", "left_eye", "right_eye"],
        {1: ["Collar", "L_Paw", "R_Paw"]},
        ["Rear", "LShoulder", "RShoulder"],
        ["tail", "earL", "earR"],
        ["lip", "rear left wheel", "rear right wheel"],
    ],
)
def test_a_flip_swaps_left_and_right(names):
    target = {"labels": [1], "keypoints": [[[10, 5, 2], [12, 3, 1], [0, 0, 0]]], "keypoint_names": names}
    _, flipped = RandomHorizontalFlip(1)(noise(), target)
    assert flipped["keypoints"].tolist() == [[[27, 5, 2], [0, 0, 0], [25, 3, 1]]]


def test_a_flip_needs_the_names_of_keypoints():
    with pytest.raises(ValueError, match="keypoint_names"):
        RandomHorizontalFlip(1)(noise(), {"keypoints": np.ones((1, 3, 3))})


def test_a_keypoint_that_is_cropped_away_is_invisible_and_class_padding_is_void():
    target = {"keypoints": [[[1, 1, 2], [18, 11, 2]]], "class_mask": np.full((23, 37), 3, np.uint8)}
    _, moved = CenterCrop((25, 11))(noise(), target)
    assert moved["keypoints"].tolist() == [[[0, 0, 0], [5, 12, 2]]]
    assert moved["class_mask"][:, 0].tolist() == [255, *[3] * 23, 255]


def test_compose_takes_callables_objects_with_forward_and_functions_of_both():
    class Double:
        def forward(self, values):
            return values * 2

    chain = Compose([np.asarray, Double(), lambda image, target: (image + 1, {"seen": target["id"]})])
    image, target = chain.forward(Image.new("L", (6, 5), 20), {"id": "a"})
    assert (image == 41).all() and target == {"seen": "a"}


def test_compose_refuses_what_it_cannot_call_and_a_resize_that_leaves_boxes_behind():
    with pytest.raises(TypeError, match="not a transform"):
        Compose([224])
    with pytest.raises(ValueError, match="can't move its boxes"):
        Compose([reference.Resize(10)])(noise(), {"boxes": [[0, 0, 5, 5]]})


def test_repr_and_pickle_rebuild_a_chain():
    chain = Compose([ToRGB(), Letterbox(32), Resize(20), CenterCrop((9, 8)), ToTensor(), Normalize(MEAN, STD)])
    for rebuilt in (eval(repr(chain)), pickle.loads(pickle.dumps(chain))):
        np.testing.assert_array_equal(rebuilt(noise()), chain(noise()))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Resize(0), "not a size"),
        (lambda: RandomCrop((1, 2, 3)), "not a size"),
        (lambda: CenterCrop(2.5), "not a size"),
        (lambda: Resize(5, "cubic"), "bicubic"),
        (lambda: Letterbox(5, align="middle"), "center"),
        (lambda: RandomHorizontalFlip(2), "probability"),
    ],
)
def test_bad_options_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_geometric_transform_after_to_tensor_is_refused():
    with pytest.raises(TypeError, match="before ToTensor"):
        Compose([ToTensor(), RandomCrop(5)])(noise())
