"""Buckets, mixtures and balance."""

import collections
import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shardwright import (
    Evaluator,
    InputError,
    MapDataset,
    RandomCrop,
    caption_loader,
    classification_loader,
    detection_loader,
    open_dataset,
    segmentation_loader,
)
from tests import making
from tests.conversion.samples import sample_of, write
from transforms_lib.loaders.order import Schedule, Share
from transforms_lib.loaders.sampling import apportion

SIZES = [(32, 32), (64, 16), (16, 64), (48, 24)]
BUCKETS = {"resize": "bucket", "size": 32, "bucket_step": 8, "encoding": "png"}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Red tells an image from all others, and green its class."""
    root, numbers = tmp_path_factory.mktemp("animals"), itertools.count()
    for source, counts in {"pets": {"cat": 30, "dog": 3}, "farm": {"cow": 5, "dog": 6}}.items():
        for name, count in counts.items():
            for number in itertools.islice(numbers, count):
                image = Image.new("RGB", SIZES[number % 7 % 4], (number, ord(name[1]), 0))
                making.put(root / source / name / f"{number}.png", making.encoded(image, "PNG"))
    return root


@pytest.fixture(scope="module")
def pets(folders, converted):
    return converted(folders / "pets", **BUCKETS)


@pytest.fixture(scope="module")
def farm(folders, converted):
    return converted(folders / "farm", format=["webdataset"], **BUCKETS)


def reds(images):
    return (images[:, 0, 0, 0] * 255).round().int().tolist()


def seen(loader):
    return [number for images, _ in loader for number in reds(images)]


def schedule_of(shapes, seed):
    items = np.column_stack([np.arange(len(shapes)), np.zeros(len(shapes), int)])
    return Schedule(items, seed, True, True, 4, "", shapes=np.array(shapes))


def batches_of(schedule, share, stop=None):
    current, batches = schedule.begin(), []
    for step, places in itertools.islice(schedule.batches(current, share), stop):
        schedule.count_batch(current, step, share)
        batches.append(step.take(places)[:, 0].tolist())
    return batches


some_shapes, few = st.lists(st.integers(0, 4), min_size=1, max_size=60), st.integers(1, 4)


@given(some_shapes, few, few, st.booleans(), st.integers(0, 9))
def test_ranks_have_one_shape_at_each_step_and_lose_nothing(shapes, batch_size, world, train, seed):
    shares = [Share(batch_size, rank, world, train, False) for rank in range(world)]
    ranks = [batches_of(schedule_of(shapes, seed), share) for share in shares]
    records = [record for batches in ranks for batch in batches for record in batch]

    assert [schedule_of(shapes, seed).count(share) for share in shares] == list(map(len, ranks))
    for step in itertools.zip_longest(*ranks, fillvalue=[]):
        assert len({shapes[record] for batch in step for record in batch}) == 1
        assert not train or len(set(map(len, step))) == 1
    assert set(records) == set(range(len(shapes)))
    assert len(records) <= len(shapes) + train * len(set(shapes)) * (world - 1)


@given(some_shapes, few, few, few, few, st.integers(0, 8), st.booleans())
def test_any_number_of_ranks_resumes_with_what_was_left(shapes, size, world, new_size, new_world, stop, train):
    def ranks(size, world, state=None, stop=None):
        schedules = [schedule_of(shapes, 1) for _ in range(world)]
        for schedule in schedules if state else ():
            schedule.resume(state)
        own = [batches_of(each, Share(size, rank, world, train, False), stop) for rank, each in enumerate(schedules)]
        return own, json.loads(json.dumps(schedules[0].state()))

    def records(ranks):
        return {record for batches in ranks for batch in batches for record in batch}

    before, state = ranks(size, world, stop=stop)
    assert ranks(size, world, state)[0] == [batches[stop:] for batches in ranks(size, world)[0]]
    after = records(ranks(new_size, new_world, state)[0])
    assert after | records(before) == set(range(len(shapes)))
    assert train or not after & records(before)  # in training, a shape's last step may repeat its first items


def test_a_rare_shape_may_come_anywhere_in_an_epoch():
    shapes, share = [0] * 390 + [1] * 10, Share(16, 0, 1, True, False)
    epochs = [batches_of(schedule_of(shapes, seed), share) for seed in range(60)]
    places = [[shapes[batch[0]] for batch in batches].index(1) for batches in epochs]
    assert min(places) < 4 and max(places) > 21 and 9 < np.mean(places) < 16


@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=9), st.integers(0, 10**6), st.integers(1, 50))
def test_parts_are_near_their_quotas_and_never_shrink(weights, total, more):
    parts, quotas = apportion(total, np.array(weights)), np.multiply(weights, total / sum(weights))
    assert parts.sum() == total and np.abs(parts - quotas).max() <= len(weights) / 2
    assert (apportion(total + more, np.array(weights)) >= parts).all()


def test_buckets_are_batched_by_shape_unasked(pets):
    loader = classification_loader(pets, batch_size=4, num_workers=1)
    ids, batches = loader.ids(), list(loader)
    numbers = [number for images, _ in batches for number in reds(images)]
    assert sorted(numbers) == list(range(33)) and len(batches) == len(loader)
    assert [int(Path(name).stem) for name in ids] == numbers != seen(loader)
    assert {images.shape[:1:-1] for images, _ in batches} == {record.size for record in open_dataset(pets)}
    assert open_dataset(pets).ids.size == [record.size for record in open_dataset(pets)]
    with pytest.raises(InputError, match="can't share a batch"):
        list(classification_loader(pets, batch_by=None))


def test_any_dataset_can_be_batched_by_shape(folders, converted):
    loader = classification_loader(converted(folders / "farm", encoding="png"), batch_by="shape")
    assert sorted(images.shape[:1:-1] for images, _ in loader) == sorted(SIZES)


def test_captions_keep_their_buckets(coco):
    loader = caption_loader(coco(resize="bucket", size=64, bucket_step=16), batch_size=50)
    shapes = [images.shape for images, *_ in loader]
    assert sum(shape[0] for shape in shapes) == 395 and len({shape[2:] for shape in shapes}) > 2


def test_a_mixture_follows_its_weights_and_repeats_no_image_before_the_rest(pets, farm):
    loader = classification_loader(
        {pets: 1, farm: 3}, "train", 4, epoch_size=20, batch_by=None, transform=RandomCrop(8)
    )
    epochs = [seen(loader) for _ in range(7)]
    assert [(len(epoch), sum(number >= 33 for number in epoch)) for epoch in epochs] == [(20, 15)] * 7
    counts = collections.Counter(itertools.chain(*epochs))
    assert {counts[number] for number in range(33)} == {1, 2} and {counts[n] for n in range(33, 44)} == {9, 10}
    assert all(sum(number < 33 for number in epoch[:8]) in (1, 2, 3) for epoch in epochs)


def test_a_mixture_of_buckets_has_epochs_of_one_length_and_resumes(pets, farm):
    def loader(weights=(2, 1), **options):
        return classification_loader(dict(zip((pets, farm), weights, strict=True)), None, 2, epoch_size=23, **options)

    whole, stopped, resumed = loader(), loader(), loader()
    epochs = [[reds(images) for images, _ in whole] for _ in range(9)]
    assert {len(epoch) for epoch in epochs} == {len(whole)}
    assert set(itertools.chain(*itertools.chain(*epochs))) == set(range(44))
    stopped.set_epoch(3)
    list(itertools.islice(stopped, 5))
    resumed.load_state_dict(stopped.state_dict())
    assert [reds(images) for images, _ in pickle.loads(pickle.dumps(resumed))] == epochs[3][5:]
    for other in (loader((1, 1)), loader(balance="class"), loader(batch_by=None)):
        with pytest.raises(InputError, match="can't be resumed"):
            other.load_state_dict(stopped.state_dict())


def test_classes_join_by_name_and_a_score_sees_each_image_once(pets, farm):
    loader = classification_loader({pets: 1, farm: 9}, train=False, labels="index")
    names = [item.name for item in loader.dataset.manifest.classes]
    assert names == ["cat", "dog", "cow"] and sorted(seen(loader)) == list(range(44))
    for images, labels in loader:
        greens = (images[:, 1, 0, 0] * 255).round().tolist()
        assert greens == [ord(names[label][1]) for label in labels]
    assert all(names[record.label] == record.id.partition("/")[0] for record in loader.dataset)


def test_objects_masks_and_words_of_a_mixture_mean_what_they_did(sample, coco, converted):
    paths = converted(sample, min_count=1), coco(resize="stretch", size=32, encoding="float16", min_count=1)
    parts = [open_dataset(paths[0], "val"), open_dataset(paths[1])]
    loader = detection_loader(dict.fromkeys(paths, 1), "val", labels="index")
    names = {item.index: item.name for item in loader.dataset.manifest.classes}
    assert sorted(names) == list(range(len(names))) and len(set(names.values())) == len(names)
    expected = [[item.name for item in record.annotation.objects] for part in parts for record in part]
    assert [[names[n] for n in each["labels"].tolist()] for _, targets in loader for each in targets] == expected

    loader = caption_loader(dict.fromkeys(paths, 1), "val", transform=RandomCrop(8))
    expected = [part.vocabulary.decode(tokens) for part in parts for record in part for tokens in record.tokens]
    assert [loader.vocabulary.decode(row) for _, rows, _ in loader for row in rows] == expected
    assert loader.vocabulary.tokens[: len(parts[0].vocabulary)] == parts[0].vocabulary.tokens


def test_class_masks_are_renumbered(tmp_path, converted):
    for source, names in {"town": "road\nsky\n", "field": "grass\nroad\n"}.items():
        making.put(tmp_path / source / "classes.txt", names)
        making.put(tmp_path / source / "images/a.png", making.encoded(making.picture((3, 1)), "PNG"))
        making.put(tmp_path / source / "masks/a.png", making.encoded(Image.fromarray(np.uint8([[0, 1, 255]])), "PNG"))
    loader = segmentation_loader(
        {converted(tmp_path / name, source_format="masks"): 1 for name in ("town", "field")}, train=False
    )
    names = {item.label: item.name for item in loader.dataset.manifest.classes} | {255: "void"}
    [(_, masks)] = loader
    assert [[names[label] for label in row] for row in masks[:, 0].tolist()] == [
        ["road", "sky", "void"],
        ["grass", "road", "void"],
    ]


def test_balance_draws_each_class_equally_often(pets, farm):
    def counts(paths, **options):
        loader = classification_loader(paths, balance="class", batch_by=None, transform=RandomCrop(8), **options)
        return torch.cat([labels for _, labels in loader]).bincount().tolist()

    assert sorted(counts(pets)) == [16, 17]
    assert counts({pets: 1, farm: 2}, epoch_size=60) == [10, 30, 20]


def test_balance_of_objects_favours_the_images_of_rare_classes(tmp_path, converted):
    held = [[1]] * 12 + [[1, 1, 2], [2]] + [[]] * 6
    pairs = [(image, label) for image, labels in enumerate(held) for label in labels]
    objects = [making.annotation(image, id=at, category_id=label) for at, (image, label) in enumerate(pairs)]
    classes = [{"id": 1, "name": "car"}, {"id": 2, "name": "bus"}]
    source = making.coco(tmp_path, list(map(making.image_entry, range(20))), objects, classes)
    counts = collections.Counter(detection_loader(converted(source), balance="class", epoch_size=2600).ids())
    assert [counts[name] for name in ("0", "12", "13", "19")] == [70, 70 + 455, 455, 130]


def test_collate_fn_gets_finished_examples_in_a_worker(pets):
    def collate(examples):
        return {
            "images": torch.stack([image for image, _ in examples]),
            "worker": torch.utils.data.get_worker_info().id,
        }

    options = {"batch_size": 4, "transform": RandomCrop(40)}
    own = classification_loader(pets, collate_fn=collate, num_workers=1, device="meta", **options)
    assert next(iter(own))["images"].is_meta
    own = classification_loader(pets, collate_fn=collate, num_workers=1, **options)
    for batch, (images, _) in zip(own, classification_loader(pets, pin_memory=True, **options), strict=True):
        assert batch["worker"] == 0 and torch.equal(batch["images"], images)
        assert images.is_pinned() == torch.cuda.is_available()


@pytest.mark.parametrize("world", [1, 3])
def test_accelerate_gets_steps_of_one_shape(pets, world):
    from accelerate.data_loader import prepare_data_loader

    loaders = [classification_loader(pets, batch_size=2, rank=rank, world_size=world) for rank in range(world)]
    ranks = [prepare_data_loader(loader, None, world, rank) for rank, loader in enumerate(loaders)]
    steps = [[images for images, _ in step] for step in zip(*ranks, strict=True)]
    assert len(steps) == len(ranks[0]) and all(len({images.shape for images in step}) == 1 for step in steps)
    numbers = [number for step in steps for images in step for number in reds(images)]
    assert set(numbers) == set(range(33)) and (world > 1 or len(numbers) == 33)


@pytest.mark.filterwarnings("ignore")
def test_lightning_gives_a_loader_of_buckets_its_rank(pets):
    from lightning.pytorch.utilities.data import _update_dataloader

    loader = classification_loader(pets, batch_size=3)
    rebuilt = _update_dataloader(loader, torch.utils.data.DistributedSampler(loader.dataset, 2, 1))
    assert seen(rebuilt) == seen(classification_loader(pets, batch_size=3, rank=1, world_size=2))


def test_what_can_not_be_done_is_refused(pets, farm, folders, converted, sample):
    normalized = converted(folders / "farm", normalize="imagenet", **BUCKETS)
    for paths, options, message in (
        ({}, {}, "no dataset with a weight"),
        ({pets: 0}, {}, "no dataset with a weight"),
        ({pets: -1, farm: 2}, {}, "is -1"),
        ({pets: float("nan")}, {}, "is nan"),
        ({pets: "1"}, {}, "is '1'"),
        ({pets: 1, normalized: 1}, {}, "different normalisations"),
        ({pets: 1, converted(sample, min_count=1): 1}, {}, "no class for whole images"),
        (pets, {"epoch_size": 0}, "epoch_size=0"),
        (pets, {"epoch_size": 3}, "each of 4 shapes"),
        (pets, {"balance": True}, "balance=True"),
        (pets, {"batch_by": "size"}, "batch_by='size'"),
    ):
        with pytest.raises(InputError, match=message):
            classification_loader(paths, "train", **options)
    with pytest.raises(InputError, match="a loader of each"):
        Evaluator(classification_loader({pets: 1, farm: 1}))
    with pytest.raises(InputError, match="can't weigh"):
        MapDataset({pets: 1})


def test_arrays_are_tensors_and_a_dataset_that_lacks_them_gives_nan(tmp_path):
    vectors = {"1": np.float32([1, 2, 3]), "2": np.float32([4, 5, 6])}
    write([sample_of(tmp_path, name).with_fields(embedding=each) for name, each in vectors.items()], tmp_path / "a")
    write([sample_of(tmp_path, "3").with_fields(blur=0.5)], tmp_path / "b")
    expected = vectors | {"3": np.full(3, np.nan, np.float32)}
    [(_, targets)] = detection_loader({tmp_path / "a": 2, tmp_path / "b": 1}, fields="all")
    assert sorted(target["id"] for target in targets) == list(expected)
    for target in targets:
        np.testing.assert_array_equal(target["embedding"].numpy(), expected[target["id"]], strict=True)
        assert target["blur"].isnan() == (target["id"] != "3")
