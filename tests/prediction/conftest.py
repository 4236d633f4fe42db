import numpy as np
import pytest
from PIL import Image

from tests.making import annotation, coco, encoded, image_entry
from tests.prediction.patches import CATEGORIES


@pytest.fixture(scope="session")
def patches(tmp_path_factory):
    """Twelve black images of several sizes, each with one red or blue rectangle, which is its object."""
    generator, images, annotations, files = np.random.default_rng(3), [], [], {}
    for number in range(1, 13):
        width, height = [(200, 120), (96, 160), (128, 128)][number % 3]
        x, y, box_width, box_height = *generator.integers(4, 30, 2).tolist(), *generator.integers(48, 64, 2).tolist()
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[y : y + box_height, x : x + box_width, 2 * (number % 2)] = 255
        images.append(image_entry(number, file_name=f"{number}.png", width=width, height=height))
        category = CATEGORIES[number % 2]["id"]
        annotations.append(annotation(number, id=number, category_id=category, bbox=[x, y, box_width, box_height]))
        files[f"{number}.png"] = encoded(Image.fromarray(pixels), "PNG")
    return coco(tmp_path_factory.mktemp("patches"), images, annotations, CATEGORIES, files)


@pytest.fixture(scope="session")
def dataset(converted, patches):
    return converted(patches, format="webdataset", encoding="png")


@pytest.fixture(scope="session")
def coco64(converted, data):
    """The images on which the figures of the real YOLO models were computed."""
    return converted(data / "yolo/coco/instances.json", images=data / "coco/val2017", format="webdataset")
