"""The same seed and epoch give the batches that the release gave."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.loaders import released_batches
from tests.making import extract

HERE = Path(__file__).parent
PINS = json.loads((HERE / "released_batches.json").read_text())


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("release")
    with tarfile.open(HERE.parent / "released/format-1.tar.xz") as archive:
        extract(archive, root)
    return root / "datasets"


@pytest.mark.parametrize("name", released_batches.PYTORCH)
def test_pytorch(datasets, name):
    assert released_batches.of_pytorch(datasets, name) == PINS["pytorch"][name]


@pytest.mark.parametrize("name", released_batches.TFDATA)
def test_tf_data(datasets, name):
    assert released_batches.of_tfdata(datasets, name) == PINS["tfdata"][name]
