import gzip
import itertools
import json
import os
import random
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from pycocotools.coco import COCO
from torchvision import transforms as reference

from shardwright import (
    Compose,
    InputError,
    Letterbox,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    Resize,
    ToTensor,
    caption_loader,
    classification_loader,
    detection_loader,
    image_captions_loader,
)
from transforms_lib.images.batch_decoder import normalize_on_device
from transforms_lib.images.normalization import Normalization
from transforms_lib.loaders.pytorch.images import normalize_on_host

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NORMALIZED = reference.Compose([reference.ToTensor(), reference.Normalize(MEAN, STD)])
AUGMENT = Compose([Resize(90), RandomCrop(64), RandomHorizontalFlip()])


@pytest.fixture(scope="module")
def instances(data):
    return COCO(data / "coco/annotations/instances_val2017.json")


@pytest.fixture(scope="module")
def words(data):
    """NLTK's tokens for each caption, by image."""
    tokens = json.loads(gzip.decompress((data / "captions/tokens_val2017.json.gz").read_bytes()))
    by_image = defaultdict(list)
    for caption in json.loads((data / "coco/annotations/captions_val2017.json").read_text())["annotations"]:
        by_image[caption["image_id"]].append(["<bos>", *tokens[str(caption["id"])], "<eos>"])
    return by_image


def photograph(data, image_id):
    return Image.open(data / f"coco/val2017/{int(image_id):012}.jpg").convert("RGB")


def targets_of(loader):
    return [target for _, targets in loader for target in targets]


def assert_same(actual, expected):
    if isinstance(expected, dict):
        assert_same(sorted(actual.items()), sorted(expected.items()))
    elif isinstance(expected, list | tuple):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
    elif torch.is_tensor(expected):
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-6)
    else:
        assert actual == expected


def test_every_caption_arrives_once_with_its_own_image_and_apart_from_its_siblings(lossless, words):
    loader = caption_loader(lossless, "val2017", 32, train=True, reshuffle=False)
    captions = []
    for images, targets, lengths in loader:
        assert (images.shape, images.dtype) == ((len(lengths), 3, 224, 224), torch.float32)
        assert (targets.shape, targets.dtype) == ((len(lengths), max(lengths)), torch.int64)
        assert (targets != 0).sum(dim=1).tolist() == lengths
        captions += [[loader.vocabulary.tokens[token] for token in row if token] for row in targets.tolist()]

    ids = loader.ids()
    assert (len(loader), len(captions)) == (13, 395)
    expected = [(str(image_id), caption) for image_id, of_image in words.items() for caption in of_image]
    assert sorted(zip(ids, captions, strict=True)) == sorted(expected)
    assert sum(one == other for one, other in itertools.pairwise(ids)) < 20


@pytest.mark.parametrize("format", ["webdataset", "tfrecord"])
def test_evaluation_goes_by_ascending_id_and_equals_torchvision(data, lossless, words, format):
    loader = image_captions_loader(lossless, "val2017", 79, format=format)
    ((images, captions),) = loader
    steps = reference.Compose([reference.Resize((256, 256)), reference.Resize((224, 224)), NORMALIZED])
    for image, of_image, image_id in zip(images, captions, sorted(words), strict=True):
        torch.testing.assert_close(image, steps(photograph(data, image_id)), atol=1e-6, rtol=0)
        assert [[loader.vocabulary.tokens[token] for token in row] for row in of_image] == words[image_id]


def test_images_without_captions_are_skipped(data, converted, tmp_path):
    source = json.loads((data / "coco/annotations/captions_val2017.json").read_text())
    source["images"] = source["images"][:4]
    kept = sorted(image["id"] for image in source["images"][1:3])
    source["annotations"] = [item for item in source["annotations"] if item["image_id"] in kept]
    (tmp_path / "captions_val.json").write_text(json.dumps(source))
    path = converted(tmp_path / "captions_val.json", images=str(data / "coco/val2017"))

    assert image_captions_loader(path).ids() == list(map(str, kept))
    assert sum(len(lengths) for _, _, lengths in caption_loader(path)) == 10


@pytest.mark.parametrize("encoding", ["png", "raw", "float16", "float32"])
@pytest.mark.parametrize(
    "transform",
    [
        None,
        Resize(24),
        ToTensor(),
        Compose([ToTensor(), Normalize(MEAN, STD)]),
        reference.ToTensor(),
        reference.PILToTensor(),
        NORMALIZED,
        lambda image: NORMALIZED(image),
    ],
)
def test_normalisation_is_applied_exactly_once(class_folders, colours, encoding, transform):
    loader = classification_loader(colours(encoding=encoding, normalize="imagenet"), transform=transform)
    images, labels = next(iter(loader))
    ids = loader.ids()[:32]
    expected = torch.stack([NORMALIZED(Image.open(class_folders / name)) for name in ids])
    torch.testing.assert_close(images, expected, atol=2e-3 if encoding == "float16" else 2e-6, rtol=0)
    assert labels.tolist() == [["blue", "green", "red"].index(name.partition("/")[0]) for name in ids]


@pytest.mark.parametrize("encoding", ["png", "float32"])
@pytest.mark.parametrize("transform", [None, ToTensor()])
def test_vgg_is_bgr_on_the_0_255_scale_unless_normalisation_is_off(class_folders, colours, encoding, transform):
    path = colours(encoding=encoding, normalize="vgg")
    loader, plain = (classification_loader(path, None, 1, transform=transform, normalize=on) for on in (True, False))
    pixels = np.asarray(Image.open(class_folders / loader.ids()[0])).transpose(2, 0, 1)
    mean = np.reshape([103.939, 116.779, 123.68], (3, 1, 1))
    np.testing.assert_allclose(next(iter(loader))[0][0], pixels[::-1] - mean, atol=1e-4)
    np.testing.assert_allclose(next(iter(plain))[0][0], pixels / 255, atol=1e-6)


@pytest.mark.parametrize("normalize", [normalize_on_host, normalize_on_device])
@pytest.mark.parametrize("bgr", [False, True])
@pytest.mark.parametrize("shape", [(2, 3, 9, 7), (3, 1, 4), (3, 4, 1), (1, 3, 1, 1)])
def test_both_ways_to_normalise_agree_with_torchvision(normalize, bgr, shape):
    pixels = torch.randint(256, shape, dtype=torch.uint8, generator=torch.manual_seed(0))
    expected = reference.Normalize(MEAN, STD)((pixels.flip(-3) if bgr else pixels) / 255)
    torch.testing.assert_close(normalize(pixels, Normalization(MEAN, STD, bgr)), expected, atol=1e-6, rtol=0)


def test_unresized_targets_equal_pycocotools(coco, instances):
    loader = detection_loader(coco(masks=True), "val2017", 8)
    for images, targets in itertools.islice(loader, 3):
        for image, target in zip(images, targets, strict=True):
            objects = instances.imgToAnns[target["image_id"].item()]
            boxes = torchvision.ops.box_convert(torch.tensor([item["bbox"] for item in objects]), "xywh", "xyxy")
            torch.testing.assert_close(target["boxes"], boxes, atol=0.02, rtol=0)
            assert target["labels"].tolist() == [item["category_id"] for item in objects]
            np.testing.assert_array_equal(target["masks"], [instances.annToMask(item) for item in objects])
            assert target["im_info"].tolist() == [*image.shape[1:], 1]


def test_training_leaves_crowds_out(boxed):
    counts = [
        Counter(flag for target in targets_of(loader) for flag in target["iscrowd"].tolist())
        for loader in (detection_loader(boxed, train=True), detection_loader(boxed))
    ]
    assert counts == [{0: 619}, {0: 619, 1: 5}]


def test_geometry_leads_back_to_the_source_through_the_loaders_own_transforms(boxed, instances):
    transform = Compose([Resize((100, 200)), RandomHorizontalFlip(), Letterbox(128, align="center")])
    targets = targets_of(detection_loader(boxed, transform=transform))
    for target in targets:
        scale, offset, source, network = target["geometry"].reshape(4, 2)
        corners = ((target["boxes"].reshape(-1, 2, 2) - offset) / scale).sort(dim=1).values
        boxes = torch.cat([corners[:, 0], corners[:, 1] - corners[:, 0]], dim=1)
        about = instances.imgs[int(target["id"])]
        np.testing.assert_allclose(boxes, [item["bbox"] for item in instances.imgToAnns[about["id"]]], atol=0.1)
        assert (source.tolist(), network.tolist()) == ([about["width"], about["height"]], [128, 128])
        np.testing.assert_allclose(target["im_info"][:2], (source * scale.abs()).flip(0), atol=1e-3)
    assert 20 < sum(target["geometry"][0] < 0 for target in targets) < 60


def test_a_flip_mirrors_pixels_and_masks_and_swaps_left_and_right(boxed):
    (images, targets), (flipped_images, flipped) = (
        next(iter(detection_loader(boxed, transform=RandomHorizontalFlip(p)))) for p in (0, 1)
    )
    assert torch.equal(flipped_images, images.flip(-1))
    assert all(torch.equal(a["masks"], b["masks"].flip(-1)) for a, b in zip(targets, flipped, strict=True))
    before, after = (torch.cat([target["keypoints"] for target in batch]) for batch in (targets, flipped))
    expected = before[:, [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]]
    expected[..., 0] = (96 - expected[..., 0]) * (expected[..., 2] > 0)
    assert expected.any()
    torch.testing.assert_close(after, expected)


def test_a_torchvision_detector_takes_the_batches(boxed):
    backbone = torch.nn.Conv2d(3, 4, 8, stride=8)
    backbone.out_channels = 4
    detection = torchvision.models.detection
    anchors = detection.anchor_utils.AnchorGenerator(((16, 32),), ((1.0,),))
    model = detection.MaskRCNN(
        backbone, 91, min_size=80, max_size=96, rpn_anchor_generator=anchors, box_batch_size_per_image=4
    )
    losses = model(*next(iter(detection_loader(boxed, None, 2, train=True, transform=AUGMENT, normalize=False))))
    assert "loss_mask" in losses and all(loss.isfinite() for loss in losses.values())


def test_a_real_class_with_label_0_must_be_renumbered(data, converted):
    path = converted(data / "wild/label_studio_supplies", resize="stretch", size=32)
    with pytest.raises(InputError, match=r'labels="index\+1"'):
        detection_loader(path)
    index, shifted = (
        torch.cat([target["labels"] for target in targets_of(detection_loader(path, labels=labels))])
        for labels in ("index", "index+1")
    )
    assert index.min() == 0 and torch.equal(shifted, index + 1)


def test_index_closes_the_gaps_in_category_ids(boxed, instances):
    for target in targets_of(detection_loader(boxed, labels="index")):
        objects = instances.imgToAnns[int(target["id"])]
        assert target["labels"].tolist() == [sorted(instances.cats).index(item["category_id"]) for item in objects]


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (1, "spawn")])
def test_a_resumed_epoch_is_identical_whatever_the_workers(boxed, workers, context):
    options = {"train": True, "transform": Compose([AUGMENT, reference.ColorJitter(0.5)])}
    whole = detection_loader(boxed, None, 8, seed=5, **options)
    whole.set_epoch(2)
    expected = list(whole)
    options |= {"num_workers": workers, "multiprocessing_context": context}
    stopped, resumed = (
        detection_loader(boxed, None, 8, seed=5, **options),
        detection_loader(boxed, None, 8, **options),
    )

    stopped.set_epoch(2)
    head = list(itertools.islice(stopped, 3))
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    resumed.set_epoch(2)
    assert_same(head + list(resumed), expected)

    whole.set_epoch(3)
    stopped.set_epoch(3)
    assert_same(list(stopped), list(whole))
    assert whole.ids() != resumed.ids()


def test_loading_leaves_the_global_generators_alone(boxed):
    def draws(loader):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        list(loader)
        return random.random(), np.random.rand(), torch.rand(1).item()

    assert draws(detection_loader(boxed, transform=AUGMENT)) == draws([])


@pytest.mark.parametrize("build", [caption_loader, image_captions_loader, detection_loader, classification_loader])
def test_all_formats_give_the_same_batches(sample, class_folders, converted, build):
    formats = ["webdataset", "tfrecord", "parquet"]
    if build is classification_loader:
        path = converted(class_folders, format=formats)
    else:
        path = converted(sample, format=formats, resize="letterbox", size=48, masks=True)
    first, *others = (list(build(path, "train", 9, train=True, transform=AUGMENT, format=name)) for name in formats)
    assert_same(others, [first, first])


def test_each_whole_pass_moves_on_unless_reshuffle_is_off(colours):
    moving, fixed = (classification_loader(colours(), None, 8, **given) for given in ({}, {"reshuffle": False}))
    next(iter(moving)), next(iter(fixed))
    for epoch in range(3):
        assert (moving.epoch, fixed.epoch) == (epoch, max(epoch - 1, 0))
        fixed.set_epoch(epoch)
        assert moving.ids() == fixed.ids()
        assert_same(list(moving), list(fixed))
    list(itertools.islice(moving, len(moving))), next(iter(moving))
    assert moving.epoch == 4
    assert_same(list(fixed), list(fixed))


@pytest.mark.parametrize(("format", "workers"), [("webdataset", 2), ("tfrecord", 0)])
def test_an_object_store_gives_the_same_batches(boxed, uploaded, format, workers):
    options = {"transform": AUGMENT, "format": format}
    assert_same(list(caption_loader(uploaded, num_workers=workers, **options)), list(caption_loader(boxed, **options)))


def test_batches_move_to_the_device_after_the_workers(boxed):
    images, targets = next(iter(detection_loader(boxed, device="meta", num_workers=1)))
    assert images.is_meta and targets[0]["boxes"].is_meta and targets[0]["geometry"].is_cpu


def test_two_ranks_finish_an_epoch_on_any_number_of_shards(class_folders, colours, tmp_path):
    arguments = [tmp_path / "rendezvous", *(colours(shards=shards) for shards in (1, 3, 8))]
    script, loopback = Path(__file__).with_name("rank.py"), os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([sys.executable, script, rank, *arguments], stdout=subprocess.PIPE, env=loopback)
        for rank in "01"
    ]
    outputs = [rank.communicate(timeout=300)[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0]

    expected = sorted(np.sum(Image.open(path)) for path in class_folders.glob("*/*.png"))
    for first, second in zip(*map(json.loads, outputs), strict=True):
        assert [rank["train"][key] for rank in (first, second) for key in ("batches", "length")] == [5] * 4
        assert set(first["train"]["pixel_sums"] + second["train"]["pixel_sums"]) == set(expected)
        assert sorted(first["evaluate"]["pixel_sums"] + second["evaluate"]["pixel_sums"]) == expected


def test_a_tiny_models_loss_falls(colours):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3))
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.2), []
    loader = classification_loader(colours(normalize="imagenet"), "train", 11, transform=RandomCrop(16))
    for epoch in range(6):
        loader.set_epoch(epoch)
        for images, labels in loader:
            optimizer.zero_grad()
            losses.append(torch.nn.functional.cross_entropy(model(images), labels))
            losses[-1].backward()
            optimizer.step()
    assert losses[-1] < losses[0] / 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size=0"),
        ({"seed": -1}, "seed=-1"),
        ({"rank": 2, "world_size": 2}, "no rank 2"),
        ({"world_size": 2}, "needs a rank"),
        ({"labels": "names"}, "index"),
        ({"split": "test"}, "val2017"),
        ({"transform": reference.RandomHorizontalFlip()}, "boxes behind"),
        ({"transform": reference.Compose([RandomHorizontalFlip()])}, "boxes behind"),
    ],
)
def test_bad_options_are_refused(boxed, options, message):
    with pytest.raises(InputError, match=message):
        detection_loader(boxed, **options)


def test_the_wrong_kind_of_dataset_is_refused(boxed, colours):
    with pytest.raises(InputError, match="no class for whole images"):
        classification_loader(boxed)
    with pytest.raises(InputError, match="no captions"):
        caption_loader(colours())
    with pytest.raises(InputError, match="no boxes"):
        detection_loader(colours())


def test_images_of_different_sizes_need_a_transform(boxed):
    with pytest.raises(InputError, match="can't share a batch"):
        list(caption_loader(boxed, transform=lambda image: image.resize((random.randint(5, 50), 9))))


def test_the_state_of_another_dataset_is_refused(boxed):
    with pytest.raises(InputError, match="items=395"):
        detection_loader(boxed).load_state_dict(caption_loader(boxed).state_dict())


def test_a_damaged_shard_is_named_even_from_a_worker(truncated):
    with pytest.raises(InputError, match=r"val2017-00001\.tar can't be read"):
        list(detection_loader(truncated, num_workers=1))
