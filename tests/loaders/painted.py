"""Rectangles whose colour is their class, so that the pixels of a batch say where its labels belong."""

import numpy as np
from PIL import Image

from tests.making import coco, encoded

COLOURS = {1: (255, 0, 0), 2: (0, 255, 0), 3: (0, 0, 255), 4: (255, 255, 0)}
NAMES = {1: "red", 2: "green", 3: "blue", 4: "yellow"}
KEYPOINTS = {"nose": (0.5, 0.3), "left_eye": (0.3, 0.7), "right_eye": (0.7, 0.7)}
WIDTH, HEIGHT, IMAGES = 128, 96, 12


def paint(folder):
    """Image n has n % 5 objects, each of another colour and in a quarter of its own."""
    generator, images, objects, files = np.random.default_rng(0), [], [], {}
    for number in range(IMAGES):
        pixels = generator.integers(90, 130, (HEIGHT, WIDTH, 1), np.uint8).repeat(3, axis=2)
        for quarter, label in list(zip(generator.permutation(4), generator.permutation(4) + 1, strict=True))[
            : number % 5
        ]:
            width, height = generator.integers(22, 38, 2).tolist()
            x = int(quarter % 2 * WIDTH // 2 + generator.integers(2, WIDTH // 2 - width - 1))
            y = int(quarter // 2 * HEIGHT // 2 + generator.integers(2, HEIGHT // 2 - height - 1))
            pixels[y : y + height, x : x + width] = COLOURS[label]
            objects.append(_annotation(len(objects) + 1, number, int(label), x, y, width, height))
        files[f"{number}.png"] = encoded(Image.fromarray(pixels), "PNG")
        images.append(
            {"id": number, "file_name": f"{number}.png", "width": WIDTH, "height": HEIGHT, "weight": number / 2}
        )
    categories = [{"id": label, "name": name, "keypoints": list(KEYPOINTS)} for label, name in NAMES.items()]
    return coco(folder, images, objects, categories, files)


def _annotation(number, image_id, label, x, y, width, height):
    return {
        "id": number,
        "image_id": image_id,
        "category_id": label,
        "bbox": [x, y, width, height],
        "area": width * height,
        "segmentation": [[x, y, x + width, y, x + width, y + height, x, y + height]],
        "keypoints": [value for a, b in KEYPOINTS.values() for value in (x + a * width, y + b * height, 2)],
        "paint": NAMES[label],
        "code": label * 10,
    }


def assert_in_step(image, target, *, tight=True, alone=True):
    """`image` is H×W×3 on the 0-1 scale. With `alone`, no other object has an object's colour."""
    target = {key: np.asarray(value) for key, value in target.items()}
    assert target["paint"].tolist() == [NAMES[label] for label in target["labels"]]
    assert target["code"].tolist() == (target["labels"] * 10).tolist()
    assert {len(target[key]) for key in ("boxes", "area", "iscrowd", "masks", "keypoints")} == {len(target["labels"])}
    for row, label in enumerate(target["labels"]):
        coloured = (np.abs(np.asarray(image) * 255 - COLOURS[label]) < 70).all(axis=2)
        box, mask, points = target["boxes"][row], target["masks"][row] > 0, target["keypoints"][row]
        sides = box[2:] - box[:2]
        assert sides.min() > 0 and mask.shape == coloured.shape
        if mask.sum() < 100 or sides.min() < 6:
            continue
        rim = 2.5 * sides.sum()
        assert (mask & ~coloured).sum() < rim and (not alone or (coloured & ~mask).sum() < rim)
        assert abs(target["area"][row] - mask.sum()) < (rim if tight else 0.6 * target["area"][row] + rim)
        rows, columns = np.nonzero(coloured if alone else mask)
        margins = (np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) - box) * (1, 1, -1, -1)
        assert margins.min() > -2.5 and (not tight or margins.max() < 2.5)
        for x, y, _ in points[points[:, 2] > 0]:
            assert coloured[max(int(y) - 2, 0) : int(y) + 3, max(int(x) - 2, 0) : int(x) + 3].any()
        assert not points[points[:, 2] == 0].any()
        if points[:, 2].all():  # left and right have swapped names wherever they swapped sides
            assert np.linalg.det(points[1:, :2] - points[0, :2]) < 0
