"""A dataset written by a release opens, whole, and an upgrade alone rewrites none of it."""

import importlib.metadata
import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest

from shardwright import convert, open_dataset, verify
from tests.making import checksums, extract
from tests.released.record import COMMANDS

pytestmark = pytest.mark.parametrize("name", COMMANDS)


@pytest.fixture(
    scope="module", params=sorted(Path(__file__).parent.glob("format-*.tar.xz")), ids=lambda path: path.name
)
def release(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("release")
    with tarfile.open(request.param) as archive:
        extract(archive, root)
    for finished in root.glob("datasets/*/.shardwright/finished.json"):  # a tar file rounds the times
        for file, stamp in json.loads(finished.read_text())["stamps"].items():
            os.utime(finished.parents[1] / file, ns=(int(stamp), int(stamp)))
    return root


@pytest.fixture
def manifest(release, name):
    return json.loads((release / "datasets" / name / "manifest.json").read_text())


@pytest.fixture
def again(release, name, manifest, monkeypatch):
    """Runs the dataset's command, as if no codec had been upgraded since."""
    version = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda package: manifest["codecs"].get(package) or version(package)
    )
    source, settings = json.loads((release / "commands.json").read_text())[name]
    return lambda output, **more: convert(release / source, output, workers=1, **settings, **more)


def test_it_verifies_and_both_formats_open_alike(release, name, manifest):
    path = release / "datasets" / name
    assert verify(path)["problems"] == []
    for split, counts in manifest["splits"].items():
        tar, tfrecord = (list(open_dataset(path, split, format=format)) for format in ("webdataset", "tfrecord"))
        assert len(tar) == counts["written"] > 0
        assert sum(len(record.boxes) for record in tar) == counts["objects"]
        for one, other in zip(tar, tfrecord, strict=True):
            assert (one.id, one.captions, one.tokens) == (other.id, other.captions, other.tokens)
            for array in ("pixels", "boxes", "labels", "masks", "keypoints", "class_mask"):
                assert (getattr(one, array) is None) == (getattr(other, array) is None)
                if getattr(one, array) is not None:
                    np.testing.assert_allclose(getattr(one, array), getattr(other, array), atol=1e-3)


def test_the_same_command_finds_nothing_to_write(release, name, again):
    path = release / "datasets" / name
    before = checksums(path)
    assert again(path)["shards_written"] == 0
    assert checksums(path) == before


def test_every_shard_is_reused(release, name, manifest, again, tmp_path):
    summary = again(tmp_path / "next", reuse=release / "datasets" / name)
    shards = sum(len(split["shards"]) for split in manifest["splits"].values())
    assert (summary["shards_written"], summary["shards_reused"]) == (0, shards)


def test_a_fresh_run_writes_the_same_bytes(release, name, manifest, again, tmp_path):
    installed = {package: importlib.metadata.distribution(package).version for package in manifest["codecs"]}
    if installed | {"shardwright": None} != manifest["codecs"] | {"shardwright": None}:
        pytest.skip("Other codecs write other bytes.")
    again(tmp_path / "fresh")
    written = json.loads((tmp_path / "fresh/manifest.json").read_text())
    for split in written["splits"].values():
        del split["most_objects"]
    aside = {"source": None, "decisions": None}
    assert written | aside == manifest | aside  # which has every other file's checksum
