"""A released dataset keeps its ids and sides, though they are now made in other ways."""

import tarfile
from pathlib import Path

import pytest

from shardwright import open_dataset
from tests.making import Result, extract
from tests.released.record_growing import COMMANDS, add_images


def places(path):
    return {
        record.encoded.image: (split, record.id) for split in ("train", "val") for record in open_dataset(path, split)
    }


def without_leaks(places):
    """Augmented copies of a photograph that was trained on can't stay held out."""
    trained = {name.split("/")[-1].split(".rf.")[0] for split, name in places.values() if split == "train"}
    return {
        image: ("train" if name.split("/")[-1].split(".rf.")[0] in trained else split, name)
        for image, (split, name) in places.items()
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_over_two_nights(tmp_path, name):
    with tarfile.open(Path(__file__).parent / "growing.tar.xz") as archive:
        extract(archive, tmp_path)
    source, released, settings = (
        tmp_path / name,
        tmp_path / "datasets" / name,
        {"format": "webdataset", **COMMANDS[name]},
    )
    assert places(Result(source, **settings).path) != places(released)

    first = Result(source, reuse=released, **settings)
    add_images(source, name, range(15, -1, -1) if name == "rows" else range(16, 20))
    second = Result(source, reuse=first.path, **settings)

    assert places(first.path) == without_leaks(places(released))
    assert places(second.path).items() > places(first.path).items()
