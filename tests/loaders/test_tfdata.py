import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from shardwright import InputError, Resize, open_dataset
from tests.conversion.samples import sample_of, write
from tests.loaders.painted import assert_in_step
from tests.making import ids_of
from transforms_lib.augment.targets import PER_OBJECT, mirror, move
from transforms_lib.images.geometry import Geometry
from transforms_lib.loaders import pytorch
from transforms_lib.loaders.tfdata import load


def assert_same_images(actual, expected):
    np.testing.assert_allclose(actual, expected.permute(0, 2, 3, 1), atol=1e-6, rtol=1e-6)


def test_captions_agree_with_pytorch(lossless):
    ours = load(lossless, "val2017", 50, kind="caption", train=False)
    theirs = pytorch.caption_loader(lossless, "val2017", 50, train=False)
    assert len(ours) == len(theirs)
    for (images, targets, lengths), expected in zip(ours, theirs, strict=True):
        assert_same_images(images, expected[0])
        np.testing.assert_array_equal(targets, expected[1].numpy(), strict=True)
        assert lengths.numpy().tolist() == expected[2]


@pytest.mark.parametrize("stored", [{"preset": "captions", "encoding": "png"}, {"masks": True}], ids=["png", "jpeg"])
def test_image_captions_agree_with_pytorch(coco, stored):
    ours, theirs = load(coco(**stored), kind="image_captions"), pytorch.image_captions_loader(coco(**stored))
    for (images, captions), expected in zip(ours, theirs, strict=True):
        assert_same_images(images, expected[0])
        assert captions.to_list() == expected[1]


def assert_same_targets(targets, expected):
    for number, target in enumerate(expected):
        count = targets["num_objects"][number]
        assert targets["id"][number].numpy().decode() == target["id"]
        assert targets["image_id"][number].numpy() == target["image_id"].item()
        assert np.all(targets["labels"][number, count:] == -1)
        for key in target.keys() - {"id", "image_id"}:
            actual = targets[key][number]
            actual = actual if key in ("im_info", "geometry", "class_mask") else actual[:count]
            np.testing.assert_allclose(actual, target[key], atol=1e-4, rtol=1e-6, err_msg=key)


@pytest.mark.parametrize("options", [{}, {"train": True, "shuffle": False, "labels": "index+1"}])
def test_detection_agrees_with_pytorch(boxed, options):
    ours, theirs = load(boxed, **options), pytorch.detection_loader(boxed, **options)
    assert ours.element_spec[0].shape.as_list() == [None, 80, 96, 3]
    for (images, targets), expected in zip(ours, theirs, strict=True):
        assert_same_images(images, expected[0])
        assert_same_targets(targets, expected[1])
        assert {"masks", "keypoints"} < targets.keys()


def test_class_masks_agree_with_pytorch_and_are_void_where_an_image_has_none(data, converted):
    source = data / "voc/VOCdevkit/VOC2007"
    path = converted(source, resize="letterbox", size=64, masks=True, split=["trainval"])
    ((_, targets),), ((_, expected),) = load(path, train=False), pytorch.detection_loader(path, train=False)
    assert_same_targets(targets, expected)
    lacking = ["class_mask" not in target for target in expected]
    assert np.all(targets["class_mask"] == 255, axis=(1, 2)).tolist() == lacking and 0 < sum(lacking) < 6


def test_crops_and_flips_move_the_labels(painted):
    objects = flipped = 0
    for images, targets in load(painted(), None, 4, resize=(110, 150), crop=(120, 100), flip=True).repeat(3):
        for number, (image, count) in enumerate(zip(images, targets["num_objects"], strict=True)):
            rows = {key.removeprefix("object_field/"): value[number].numpy() for key, value in targets.items()}
            rows = {key: rows[key][:count] for key in {*PER_OBJECT, "paint", "code"} - {"corners"}}
            assert_in_step(image, rows | {"paint": rows["paint"].astype(str)})
            objects, flipped = objects + len(rows["boxes"]), flipped + int(targets["geometry"][number, 0] < 0)
    assert images.shape[1:3] == (120, 100) and 40 < objects < 63 and 8 < flipped < 28


def test_moved_targets_agree_with_pytorch(data, boxed, converted):
    voc = converted(data / "voc/VOCdevkit/VOC2007", resize="letterbox", size=64, masks=True, split=["trainval"])
    for path in (boxed, voc):
        _, targets = next(iter(load(path, train=False, resize=(50, 75), crop=(60, 40), flip=True)))
        expected = []
        plain = next(iter(pytorch.detection_loader(path, train=False, transform=Resize((50, 75)))))[1]
        for target, geometry in zip(plain, targets["geometry"].numpy(), strict=True):
            moved = {key: np.asarray(value) for key, value in target.items() if key != "im_info"}
            is_flipped, names = geometry[0] < 0, open_dataset(path).manifest.keypoint_names
            offset = np.array([40 - geometry[2] if is_flipped else geometry[2], geometry[3]]) - moved["geometry"][2:4]
            moved = move(moved, Geometry((75, 50), (75, 50), tuple(offset.round().astype(int)), (40, 60)))
            moved = mirror(moved | {"keypoint_names": names}, (40, 60)) if is_flipped else moved
            expected.append({key: moved[key] for key in target.keys() - {"im_info"}})
        assert_same_targets(targets, expected)


def test_images_of_different_sizes_are_padded(coco):
    images, targets = next(iter(load(coco(masks=True), None, 4)))
    sizes = targets["im_info"].numpy()[:, :2]
    assert len(np.unique(sizes, axis=0)) > 1
    assert images.shape[1:3] == targets["masks"].shape[2:] == sizes.max(axis=0).astype(int).tolist()


@pytest.mark.parametrize(
    ("encoding", "normalization"),
    [("png", "vgg"), ("raw", "imagenet"), ("float16", "imagenet"), ("float32", "vgg")],
)
@pytest.mark.parametrize(("size", "normalize"), [(None, True), ((17, 30), True), (None, False)])
def test_classification_agrees_with_pytorch(colours, encoding, normalization, size, normalize):
    path, options = colours(encoding=encoding, normalize=normalization), {"train": False, "normalize": normalize}
    theirs = pytorch.classification_loader(path, transform=size and Resize(size), **options)
    for (images, labels), expected in zip(load(path, resize=size, **options), theirs, strict=True):
        assert_same_images(images, expected[0])
        np.testing.assert_array_equal(labels, expected[1].numpy(), strict=True)


@settings(max_examples=5)
@given(st.integers(1, 70), st.integers(1, 70))
def test_resizing_equals_pillow(class_folders, colours, height, width):
    images, _ = next(iter(load(colours(), None, 1, train=False, resize=(height, width))))
    source = Image.open(class_folders / pytorch.classification_loader(colours(), train=False).ids()[0])
    np.testing.assert_array_equal(np.rint(images[0] * 255), source.resize((width, height), Image.Resampling.BILINEAR))


def test_training_gives_each_caption_once_and_pads_a_small_image(boxed):
    def captions(batches):
        return [tuple(row[row > 0]) for _, targets, _ in batches for row in map(np.asarray, targets)]

    batches = load(boxed, kind="caption", train=True)
    assert batches.element_spec[0].shape.as_list() == [None, 224, 224, 3]
    stored = captions(pytorch.caption_loader(boxed, train=False, transform=Resize(8)))
    shuffled = captions(batches)
    assert shuffled != stored and sorted(shuffled) == sorted(stored)


def test_crops_and_flips_are_windows_of_the_image_and_change_with_each_pass(colours):
    whole = next(iter(load(colours(), train=False)))[0].numpy()
    windows = np.lib.stride_tricks.sliding_window_view(whole, (22, 22, 3), axis=(1, 2, 3)).reshape(32, 9, 22, 22, 3)
    candidates = np.concatenate([windows, windows[:, :, :, ::-1]], axis=1)
    batches = load(colours(), train=False, crop=22, flip=True)
    first, second = ((candidates == next(iter(batches))[0].numpy()[:, None]).all(axis=(2, 3, 4)) for _ in range(2))
    assert first.any(axis=1).all() and first.any(axis=0).sum() > 10
    assert not np.array_equal(first, second)


def test_the_orders_are_a_function_of_seed_and_epoch(boxed):
    def two_passes(**options):
        return ids_of(load(boxed, train=True, **options).repeat(2))

    ids = two_passes(seed=1)
    assert ids[:79] != ids[79:] and sorted(ids[:79]) == sorted(ids[79:])
    assert two_passes(seed=1) == ids != two_passes(epoch=1)


@pytest.mark.parametrize(("train", "lengths", "items"), [(True, [2, 2, 2], 81), (False, [2, 1, 1], 79)])
def test_input_pipelines_share_an_epoch(boxed, train, lengths, items):
    shares = [load(boxed, None, 26, train=train, input_context=tf.distribute.InputContext(3, n)) for n in range(3)]
    assert [len(share) for share in shares] == [len(list(share)) for share in shares] == lengths
    ids = [name for share in shares for name in ids_of(share)]
    assert (len(ids), len(set(ids))) == (items, 79)


@pytest.mark.parametrize("kind", ["caption", "image_captions", "detection", "classification"])
def test_the_graph_has_no_python_callback_and_a_known_length(boxed, colours, kind):
    batches = load(colours() if kind == "classification" else boxed, kind=kind, train=True, drop_last=True)
    graph = tf.compat.v1.GraphDef.FromString(batches._as_serialized_graph().numpy())
    ops = {node.op for function in graph.library.function for node in function.node_def}
    assert "DecodePng" in ops and not any("PyFunc" in op for op in ops)
    assert batches.cardinality() == len(list(batches)) == {"caption": 12, "classification": 1}.get(kind, 2)


def test_a_tiny_models_loss_falls(colours):
    layers = tf.keras.layers
    dense = layers.Dense(3, "softmax", kernel_initializer="zeros")  # a global seed would outlast the test
    model = tf.keras.Sequential([layers.GlobalAveragePooling2D(), dense])
    model.compile(tf.keras.optimizers.SGD(0.2), "sparse_categorical_crossentropy")
    losses = model.fit(load(colours(normalize="imagenet"), "train", 11), epochs=6, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 4


def test_a_damaged_shard_is_an_error_and_not_a_short_epoch(truncated):
    with pytest.raises(tf.errors.OpError, match=r"truncated|corrupted"):
        list(load(truncated))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"kind": "boxes"}, "detection"), ({"batch_size": 0}, "batch_size=0")],
)
def test_bad_options_are_refused(boxed, options, message):
    with pytest.raises(InputError, match=message):
        load(boxed, **options)


def test_a_dataset_without_tfrecord_is_refused(colours):
    with pytest.raises(InputError, match="--format tfrecord"):
        load(colours(format=["webdataset"]))


@pytest.mark.parametrize("kind", ["detection", "caption"])
def test_buckets_come_in_batches_of_one_shape(coco, kind):
    path = coco(resize="bucket", size=64, bucket_step=16)
    batches = load(path, batch_size=16, kind=kind, train=True)
    shapes = [tuple(batch[0].shape) for batch in batches]
    expected = [
        tuple(batch[0].permute(0, 2, 3, 1).shape) for batch in getattr(pytorch, f"{kind}_loader")(path, None, 16)
    ]
    assert sorted(shapes) == sorted(expected) and len(batches) == len(shapes)
    with pytest.raises(InputError, match="is in buckets"):
        load(path, train=True, input_context=tf.distribute.InputContext(2, 0, 2))


def test_an_array_keeps_its_shape(tmp_path):
    grid = np.arange(6, dtype=np.float32).reshape(2, 3)
    write([sample_of(tmp_path, "1").with_fields(grid=grid)], tmp_path / "out", format="tfrecord")
    [(_, targets)] = load(tmp_path / "out")
    np.testing.assert_array_equal(targets["field/grid"], grid[None], strict=True)
