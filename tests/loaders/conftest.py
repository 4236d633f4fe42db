import shutil

import numpy as np
import pytest
from PIL import Image

from tests.loaders.painted import paint
from transforms_lib import storage

COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}


@pytest.fixture(scope="session")
def coco(data, converted):
    """The COCO sample's val2017 with any settings: 79 images, 395 captions and 624 objects."""

    def convert(**settings):
        return converted(data / "coco", **{"split": ["val2017"], "shards": 3, **settings})

    return convert


@pytest.fixture(scope="session")
def lossless(coco):
    return coco(preset="captions", encoding="png")


@pytest.fixture(scope="session")
def boxed(coco):
    return coco(resize="letterbox", size="96x80", align="center", encoding="png", masks=True, normalize="imagenet")


@pytest.fixture(scope="session")
def class_folders(tmp_path_factory):
    """Eleven noisy 24×24 images of each of three colours."""
    folder, generator = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (folder / name).mkdir()
        for number in range(11):
            pixels = colour + generator.integers(-40, 40, (24, 24, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


@pytest.fixture(scope="session")
def colours(class_folders, converted):
    def convert(**settings):
        return converted(class_folders, **{"encoding": "png", **settings})

    return convert


@pytest.fixture
def uploaded(bucket, boxed):
    for file in storage.walk(str(boxed)):
        if "/.shardwright/" not in file.path:
            storage.copy(file.path, f"{bucket}{file.path.removeprefix(str(boxed))}")
    return bucket


@pytest.fixture
def truncated(boxed, tmp_path):
    copy = shutil.copytree(boxed, tmp_path / "truncated")
    for shard in copy.glob("*/val2017-00001*"):
        shard.write_bytes(shard.read_bytes()[:50_000])
    return copy


@pytest.fixture(scope="session")
def painted(tmp_path_factory, converted):
    source = paint(tmp_path_factory.mktemp("painted"))

    def convert(**settings):
        return converted(
            source, **{"masks": True, "fields": ["paint", "code", "weight"], "encoding": "png", **settings}
        )

    return convert
