"""No picture is on two sides of a holdout, and none changes side as its dataset grows."""

import collections
import itertools
import random
import shutil

import msgspec
import pytest
from sklearn.model_selection import StratifiedGroupKFold

from shardwright import InputError, Settings
from tests.making import Result, annotation, checksums, coco, encoded, image_entry, picture, put
from transforms_lib.selection.holdout import side_by_chance
from transforms_lib.selection.sides import Member, choose_sides

HOLDOUT = {"holdout": {"val": 0.3}}


def photos(root, seeds_by_name):
    for name, seed in seeds_by_name.items():
        put(root / name, encoded(picture(seed=seed)))
    return root


def numbered(root, seeds):
    return photos(root, {f"{('ant', 'bee')[seed % 2]}/{seed}.jpg": seed for seed in seeds})


def sides_of_pictures(result):
    sides = collections.defaultdict(set)
    for split, records in result.splits.items():
        for record in records:
            sides[record.encoded.image].add(split)
    return sides


def sides_of_groups(result, group_of):
    sides = collections.defaultdict(set)
    for split, ids in result.ids.items():
        for image_id in ids:
            sides[group_of(image_id)].add(split)
    return sorted(map(sorted, sides.values()))


@pytest.mark.parametrize("stratify", [False, True])
def test_copies_stay_together(tmp_path, stratify):
    source = photos(
        tmp_path / "source", {f"{name}/{n}-{copy}.jpg": n for n in range(20) for name in "a" for copy in "xyz"}
    )

    sides = sides_of_pictures(Result(source, source_format="images", stratify=stratify, **HOLDOUT))

    assert {tuple(own) for own in sides.values()} == {("train",), ("val",)}


def test_augmented_copies_stay_together(tmp_path):
    source = photos(tmp_path / "source", {f"p{n // 3}_jpg.rf.{n:032x}.jpg": n for n in range(60)})

    sides = sides_of_groups(Result(source, **HOLDOUT), lambda name: name.split("_")[0])

    assert {tuple(own) for own in sides} == {("train",), ("val",)}


@pytest.mark.parametrize("group_by", ["video", r"(v\d+)_"])
def test_eight_videos(tmp_path, group_by):
    names = {f"v{video}_{frame}.jpg": 6 * video + frame for video in range(8) for frame in range(6)}
    rows = "".join(f"{name},cat,{name[:2]}\n" for name in names)
    source = put(photos(tmp_path / "source", names) / "labels.csv", f"file,label,video\n{rows}").parent

    sides = sides_of_groups(Result(source, holdout="val=0.25", group_by=group_by), lambda name: name[:2])

    assert sides in ([["train"]] * (8 - held) + [["val"]] * held for held in (2, 3))
    with pytest.raises(InputError, match="have no such field"):
        Result(source, holdout="val=0.25", group_by="patient")


def imbalance(labels, is_held_out):
    """The mean distance of a class's held-out share from a fifth."""
    totals, own = collections.Counter(labels), collections.Counter(itertools.compress(labels, is_held_out))
    return sum(abs(own[name] / total - 0.2) for name, total in totals.items()) / len(totals)


@pytest.mark.parametrize("count", [15, 60, 300])
def test_stratified_groups_are_as_balanced_as_scikit_learns(count):
    settings, ours, theirs = Settings.of(holdout="val=0.2", group_by="video", stratify=True), [], []
    for seed in range(10):
        rng = random.Random(seed)
        tastes = {
            f"{seed}-{number}": [rng.random() ** 3 * weight for weight in (6, 3, 2, 1)] for number in range(count)
        }
        groups = [group for group in tastes for _ in range(rng.randint(2, 30))]
        labels = [rng.choices("abcd", tastes[group])[0] for group in groups]
        members = [Member(group, {label: 1}, True) for group, label in zip(groups, labels, strict=True)]

        sides = choose_sides([msgspec.msgpack.encode(members)], [], {}, settings)

        ours.append(imbalance(labels, [sides[group] == "val" for group in groups]))
        for _, fold in StratifiedGroupKFold(5).split(groups, labels, groups):
            theirs.append(imbalance(labels, map(set(fold).__contains__, range(len(groups)))))
    assert sum(ours) / len(ours) <= sum(theirs) / len(theirs) + 0.005


def test_a_class_of_one_image_is_trained_on(tmp_path):
    lone = [name for number in range(30) if side_by_chance(name := f"c{number}/1.jpg", [("val", 0.3)])]
    source = photos(numbered(tmp_path / "source", range(10)), {name: 50 + at for at, name in enumerate(lone)})

    assert set(Result(source, stratify=True, **HOLDOUT).ids["train"]) > set(lone) > set()


def add_a_source(source):
    return [source, numbered(source.with_name("more"), range(40, 50))]


def rename_the_source(source):
    return [source.rename(source.with_name("renamed")), numbered(source.with_name("more"), range(40, 50))]


def rename_the_files(source):
    for path in list(source.rglob("*.jpg")):
        path.rename(path.with_stem(f"photo-{path.stem}"))
    return source


def add_copies(source):
    for path in list(source.rglob("*.jpg")):
        shutil.copy(path, path.with_stem(f"copy-{path.stem}"))
    return source


@pytest.mark.parametrize("change", [add_a_source, rename_the_source, rename_the_files, add_copies])
@pytest.mark.parametrize("more", [{}, {"stratify": True}])
def test_with_reuse_a_picture_keeps_its_side(tmp_path, change, more):
    old = Result(numbered(tmp_path / "source", range(24)), **HOLDOUT, **more)
    source = change(tmp_path / "source")

    new = Result(source, tmp_path / "new", reuse=old.path, **HOLDOUT, **more)
    newer = Result(source, tmp_path / "newer", reuse=new.path, **HOLDOUT, **more)

    assert sides_of_pictures(new).items() >= sides_of_pictures(old).items() and old.ids["val"]
    assert (newer.ids, newer.summary["shards_written"]) == (new.ids, 0)


def test_reuse_applies_a_changed_setting_or_stops(tmp_path):
    source = numbered(tmp_path / "source", range(24))
    old = Result(source, **HOLDOUT)

    with pytest.raises(InputError, match=r"--holdout val=0\.3, so this holdout would take images that were trained on"):
        Result(source, reuse=old.path, holdout="val=0.5")
    assert set(Result(source, reuse=old.path, holdout="val=0.1").ids["val"]) < set(old.ids["val"])
    spread = Result(source, reuse=old.path, shards=3, format="webdataset", **HOLDOUT)
    assert (spread.ids, len(spread.manifest["splits"]["train"]["shards"])) == (old.ids, 3)


def test_dedupe_leaves_the_holdout_its_share(tmp_path):
    source = photos(tmp_path / "source", {f"{n}-{copy}.jpg": n for n in range(100) for copy in "wxyz"})

    result = Result(source, dedupe="exact", **HOLDOUT)

    assert len(result.records) == 100 and 20 < len(result.ids["val"]) < 40


def test_near_copies_with_other_objects_are_other_pictures(tmp_path):
    files, objects = {}, []
    for number in range(20):
        frame = picture((640, 480))
        frame.paste("red", (20 + 30 * number, 400, 23 + 30 * number, 403))
        files[f"{number}.jpg"] = encoded(frame)
        objects.append(annotation(number, bbox=[20 + 30 * number, 400, 3, 3]))
    files["20.jpg"] = encoded(frame, quality=60)
    entries = [image_entry(number, width=640, height=480) for number in range(21)]
    source = coco(tmp_path / "source", entries, [*objects, objects[-1] | {"image_id": 20}], files=files)

    assert Result(source, dedupe="near").reasons == {"20": ["dropped_image duplicate"]}


def test_the_labels_of_copies_are_joined_or_stop_the_run(tmp_path):
    source = photos(tmp_path / "source", {"a.jpg": 0, "b.jpg": 0})
    put(source / "labels.csv", "file,label,caption\na.jpg,ant,One.\nb.jpg,bee,Two.\n")
    record = Result(source, dedupe="exact").only
    assert (record.labels.tolist(), record.captions) == ([0, 1], ["One.", "Two."])

    put(source / "labels.csv", "file,label,xmin,ymin,xmax,ymax\na.jpg,ant,1,1,9,9\nb.jpg,ant,20,20,29,29\n")
    with pytest.raises(InputError, match=r"same file with different objects.*--exclude"):
        Result(source, dedupe="exact")
    assert Result(source, dedupe="exact", exclude=put(tmp_path / "ids.txt", "train/b.jpg")).only.id == "a.jpg"


def test_a_step_that_drops_the_best_copy_does_not_lose_the_picture(tmp_path):
    source = photos(tmp_path / "source", {"a.jpg": 0, "b.jpg": 0})

    result = Result(source, dedupe="exact", step=lambda _, each: each.with_drop("no") if each.id == "a.jpg" else each)

    assert result.only.id == "b.jpg"


def test_no_copy_is_dropped_for_one_that_the_limit_cuts(tmp_path):
    source = photos(tmp_path / "source", {f"{split}/{n}.jpg": n for split in ("train", "val") for n in range(8)})

    result = Result(source, dedupe="exact", limit=4)

    assert len(sides_of_pictures(result)) == len(result.records) == 8


SHAPINGS = [
    {"holdout": "val=0.3"},
    {"holdout": "val=0.3", "group_by": r"(\d)\.jpg", "limit": 9},
    {"holdout": "val=0.3", "stratify": True, "dedupe": "exact", "min_size": 9},
    {"dedupe": "near", "limit": "50%", "rename": "ant=bee"},
]


@pytest.mark.parametrize("settings", SHAPINGS)
def test_a_cluster_gives_the_same_bytes_night_after_night(tmp_path, as_on_a_cluster, settings):
    sources = [numbered(tmp_path / "a", range(12)), numbered(tmp_path / "b", range(8, 20))]

    def two_nights(name):
        first = Result(sources[0], tmp_path / f"{name}-1", **settings)
        return checksums(first.path), checksums(
            Result(sources, tmp_path / f"{name}-2", reuse=first.path, **settings).path
        )

    local = two_nights("local")
    as_on_a_cluster()
    for ours, theirs in zip(two_nights("cluster"), local, strict=True):
        assert ours | {"manifest.json": ""} == theirs | {"manifest.json": ""}  # which names the dataset that was reused
