"""What a loader does when it is told nothing."""

import numpy as np
import pytest
from PIL import Image

from shardwright import InputError, RandomHorizontalFlip
from tests.making import Result, annotation, coco, encoded, numbered_coco, put
from transforms_lib.loaders import pytorch, tfdata


@pytest.fixture(scope="module")
def captioned(tmp_path_factory):
    """Images of 512 pixels, whose red rises from left to right."""
    source, ramp = tmp_path_factory.mktemp("captioned") / "source", Image.linear_gradient("L").rotate(90)
    for name in (f"{split}/{number}" for split in ("train", "val") for number in range(6)):
        put(source / f"{name}.jpg", encoded(ramp.resize((512, 512)).convert("RGB")))
        put(source / f"{name}.txt", f"Ramp {name}.")
    return Result(source).path


def test_the_default_crop_leaves_most_of_a_large_image(captioned):
    ours, theirs = (next(iter(load(captioned, "train", 6)))[0] for load in (pytorch.caption_loader, tfdata.load))

    for images in (ours.numpy(), theirs.numpy()):
        assert np.ptp(images.reshape(6, -1), axis=1).min() > 220 / 256
    assert next(iter(pytorch.caption_loader(captioned, "train", 6, transform=None)))[0].shape == (6, 3, 512, 512)


def test_captions_are_only_shuffled_for_training(captioned):
    for split, is_shuffled in (("train", True), ("val", False)):
        loader = pytorch.caption_loader(captioned, split, 6, text=True)
        [(_, first)], [(_, second)] = loader, loader
        assert (first != second) == is_shuffled


def test_the_state_of_another_dataset_is_refused(tmp_path):
    one = Result(numbered_coco(tmp_path / "one", 4))
    other = Result(numbered_coco(tmp_path / "other", 5), exclude=put(tmp_path / "ids.txt", "0"))

    with pytest.raises(InputError, match="dataset"):
        pytorch.detection_loader(other.path).load_state_dict(pytorch.detection_loader(one.path).state_dict())


def test_several_classes_come_multi_hot(tmp_path):
    for name in "ab":
        put(tmp_path / f"source/{name}.jpg", encoded())
    put(tmp_path / "source/labels.csv", "file,label\na.jpg,ant\na.jpg,cow\nb.jpg,bee\n")
    path = Result(tmp_path / "source").path

    for load in (pytorch.classification_loader, tfdata.load):
        _, labels = next(iter(load(path, "train", 2, train=False)))
        assert sorted(labels.numpy().tolist()) == [[0, 1, 0], [1, 0, 1]]


def test_class_masks_may_have_a_background_of_0(tmp_path):
    put(tmp_path / "source/images/a.jpg", encoded())
    put(tmp_path / "source/masks/a.png", encoded(Image.fromarray(np.tri(40, 60, dtype="u1")), "PNG"))
    put(tmp_path / "source/class_names.txt", "soil\nweed\n")

    _, [target] = next(iter(pytorch.detection_loader(Result(tmp_path / "source").path)))

    np.testing.assert_array_equal(target["class_mask"], np.tri(40, 60))


@pytest.mark.parametrize("names", [None, ["kp0", "kp1"], ["left_eye", "right_eye"]])
def test_a_flip_swaps_keypoints_or_refuses(tmp_path, names):
    categories = [{"id": 1, "name": "cat"} | ({"keypoints": names} if names else {})]
    path = Result(coco(tmp_path / "source", None, [annotation(keypoints=[12, 6, 2, 20, 8, 2])], categories)).path
    loader = pytorch.detection_loader(path, transform=RandomHorizontalFlip(p=1))

    if names and "left_eye" in names:
        assert next(iter(loader))[1][0]["keypoints"].tolist() == [[[40, 8, 2], [48, 6, 2]]]
        return
    with pytest.raises(InputError, match="left"):
        next(iter(loader))
    with pytest.raises(InputError, match="left"):
        tfdata.load(path, "train", 1, flip=True)
