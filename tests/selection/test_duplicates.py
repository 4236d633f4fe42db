import hashlib
import io

import numpy as np
import pytest
from PIL import Image

from shardwright import Sample, Settings, convert
from tests.making import Result, checksums, coco, encoded, image_entry, picture, put
from transforms_lib import storage
from transforms_lib.selection import duplicates, hashes, perceptual_hash


def keepers_of(folder, files, shares=1):
    """The steps of the pipeline, with no runner."""
    settings = Settings(dedupe="near")
    hasher, stored = hashes.Hasher(settings, str(folder), None, str, ()), {}
    for name, content in files.items():
        stored[name] = storage.stat(str(put(folder / name, content)))
    samples = [Sample("train", name, name, file) for name, file in stored.items()]
    dealt = hasher.deal_candidates(samples, None)
    keyed = hasher.with_keys(hashes.pack([each for _, (_, packed) in dealt for each in hashes.unpack(packed)]))
    suspects = duplicates.find_suspects(rows for _, rows in duplicates.deal_keys(keyed, shares))
    parcels = duplicates.deal_suspects(hasher.with_hashes(keyed, suspects), suspects, shares, settings)
    found = duplicates.find_copies(duplicates.find_links(share, [own], shares, (), settings) for share, own in parcels)
    pairs = ((copy, best) for copy, (best, _) in found.items() if copy != best)
    return {copy.removeprefix("train/"): keeper.removeprefix("train/") for copy, keeper in pairs}


def halved(image):
    return image.resize((image.width // 2, image.height // 2))


def photograph(seed, size=(240, 180)):
    coarse = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def test_real_copies_are_found_and_no_two_photographs_are_joined(tmp_path, data):
    paths = [*data.glob("coco/*/*.jpg"), *data.glob("voc/VOCdevkit/*/JPEGImages/*.jpg")]
    originals = {hashlib.sha256(content).hexdigest(): content for content in (path.read_bytes() for path in paths)}
    files = dict(originals)
    for name, content in originals.items():
        image = Image.open(io.BytesIO(content))
        files |= {f"{name}-half": encoded(halved(image)), f"{name}-60": encoded(image, quality=60)}

    keepers = keepers_of(tmp_path, files)

    assert len(originals) > 280
    assert all(copy[:64] == keeper[:64] for copy, keeper in keepers.items())
    assert len(keepers) >= 0.99 * 2 * len(originals)


def test_copies_in_any_form_are_found(tmp_path):
    image = photograph(0)
    files = {
        "original": encoded(image, "PNG"),
        "webp": encoded(image, "WEBP"),
        "progressive": encoded(image, progressive=True),
        "restarts": encoded(image, restart_marker_rows=1),
        "turned": encoded(image.transpose(Image.Transpose.ROTATE_90), orientation=6),
        "squashed": encoded(image.resize((100, 100))),
    }
    other = image.copy()
    other.paste("red", (100, 140, 130, 170))
    strangers = {
        "same top": encoded(other),
        "cut": encoded(image)[:-900],
        "dot": encoded(picture((1, 1))),
        "none": b"x",
    }

    assert keepers_of(tmp_path, files | strangers) == dict.fromkeys(files.keys() - {"original"}, "original")


@pytest.mark.parametrize("shares", [1, 5])
def test_crowds_cost_a_few_comparisons_each(tmp_path, monkeypatch, shares):
    compared, are_alike = [], perceptual_hash.are_alike
    monkeypatch.setattr(perceptual_hash, "are_alike", lambda *rows: compared.append(len(rows[0])) or are_alike(*rows))
    files = {
        f"blank-{n}": encoded(Image.new("RGB", (64 + n % 7, 48), "white"), quality=50 + n % 9) for n in range(1000)
    }
    files |= {color: encoded(Image.new("RGB", (64, 48), color)) for color in ("black", "#820000", "#004200")}
    for seed in range(300):  # which have the blanks' keys, as their tops are white
        image = Image.new("RGB", (128, 96), "white")
        image.paste(photograph(seed, (128, 56)), (0, 40))
        files |= {f"{seed}-a": encoded(image, quality=95), f"{seed}-b": encoded(image, quality=60)}

    keepers = keepers_of(tmp_path, files, shares)

    assert all(copy.split("-")[0] == keeper.split("-")[0] for copy, keeper in keepers.items())
    assert len(keepers) == 999 + 300
    assert sum(compared) < 600 * perceptual_hash.BANDS * 10


def test_a_slow_change_does_not_come_to_one_image(tmp_path):
    keepers = keepers_of(tmp_path, {f"{n:03}": encoded(Image.new("L", (64, 48), n), "PNG") for n in range(200)})

    assert 0 < max(abs(int(copy) - int(keeper)) for copy, keeper in keepers.items()) <= 10


def in_splits(folder, **splits):
    for split, images in splits.items():
        entries = [image_entry(key, file_name=f"{split}/{key}.jpg", width=0, height=0) for key in images]
        files = {f"{split}/{key}.jpg": content for key, content in images.items()}
        coco(folder, entries, files=files, name=f"instances_{split}.json")
    return folder


@pytest.fixture
def leaky(tmp_path):
    a, b, c = map(photograph, range(3))
    train = {1: encoded(a), 2: encoded(b), 3: encoded(b), 4: encoded(halved(b)), 5: encoded(c)}
    return in_splits(tmp_path / "source", train=train, val={1: encoded(halved(a)), 6: encoded(c)})


@pytest.mark.parametrize(
    ("mode", "copies"),
    [("exact", {"3": "train/2", "5": "val/6"}), ("near", {"1": "val/1", "3": "train/2", "4": "train/2", "5": "val/6"})],
)
def test_the_evaluation_splits_copy_is_kept_and_named(leaky, mode, copies):
    result = Result(leaky, dedupe=mode, max_dropped=0)

    assert result.ids["val"] == ["1", "6"]
    assert {(line["split"], line["id"], line["reason"], line["detail"]) for line in result.ledger} == {
        ("train", key, "duplicate", f"it is a copy of {keeper}, which is kept") for key, keeper in copies.items()
    }


def test_a_copy_that_is_dropped_anyway_stands_for_none(tmp_path):
    image = photograph(0)
    source = in_splits(tmp_path / "source", train={1: encoded(image)}, val={2: encoded(halved(image))})
    coco(source, [image_entry(3)], files={"3.jpg": encoded(image)}, name="instances_test.json")

    assert Result(source, dedupe="near", min_size=100, max_dropped=1).ids == {"test": [], "train": ["1"], "val": []}
    assert Result(source, dedupe="near", max_dropped=1).reasons["3"] == ["dropped_image size_mismatch"]


def test_a_nightly_run_opens_only_new_images_and_keeps_the_old_copy(tmp_path, monkeypatch):
    images = {key: encoded(photograph(key)) for key in (5, 6)} | {7: encoded(photograph(6), quality=60)}
    old = Result(in_splits(tmp_path / "source", train=images), dedupe="near")
    source = in_splits(tmp_path / "source", train=images | {1: encoded(photograph(5, (480, 360)))})
    opened, content = set(), storage.content
    monkeypatch.setattr(storage, "content", lambda file: opened.add(file.path[-5:]) or content(file))

    new = Result(source, dedupe="near", reuse=old.path)
    assert opened == {"1.jpg", "5.jpg"}  # the second had shared no key, so only its top had been read
    opened.clear()
    newer = Result(source, dedupe="near", reuse=new.path)
    again = convert(source, newer.path, dedupe="near", reuse=new.path, workers=1)

    assert not opened
    assert old.ids == new.ids == newer.ids == {"train": ["5", "6"]}
    assert new.summary["shards_written"] == newer.summary["shards_written"] == again["shards_written"] == 0


def test_every_way_to_run_gives_the_same_bytes(tmp_path, sample, leaky, as_on_a_cluster, monkeypatch):
    settings = {"dedupe": "near", "holdout": "dev=0.3", "stratify": True, "limit": "80%", "rename": "cat=circle"}
    settings |= {"exclude": put(tmp_path / "ids.txt", "source/6"), "min_size": 50, "min_box": 9, "max_words": 9}
    alone, spread = (Result([sample, leaky], tmp_path / str(count), workers=count, **settings) for count in (1, 2))
    as_on_a_cluster()
    monkeypatch.setattr("beam_pipelines.stages.base._SHARES", 3)

    shared = Result([sample, leaky], tmp_path / "cluster", **settings)

    assert {"duplicate", "excluded", "over_limit"} <= {line["reason"] for line in alone.ledger}
    assert checksums(alone.path) == checksums(spread.path) == checksums(shared.path)
