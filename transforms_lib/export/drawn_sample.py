"""A small COCO dataset of coloured shapes, so that a first run needs no download."""

import io
import json
import math
import random
from typing import Any

from PIL import Image, ImageDraw, ImageOps

from transforms_lib import storage
from transforms_lib.errors import InputError

_SPLITS = {"train": 32, "val": 8}
_SIZES = ((320, 240), (240, 320), (400, 225), (300, 300))
_COLOURS = {"red": "#e5484d", "orange": "#f5a524", "green": "#30a46c", "blue": "#3e63dd", "purple": "#8e4ec6"}
_SKIES = (("#dbeafe", "#fef3c7"), ("#fce7f3", "#e0f2fe"), ("#ecfccb", "#f5f5f4"), ("#ede9fe", "#ffedd5"))
_RADII = {"circle": (1.0,) * 24, "square": (1.0,) * 4, "triangle": (1.0,) * 3, "star": (1.0, 0.45) * 5}
_KEYPOINTS = ["top", "right_corner", "left_corner"]  # of a triangle

Json = dict[str, Any]


def draw_sample(folder: storage.PathLike) -> Json:
    """Boxes, polygons, keypoints and captions, the same every time."""
    root, rng = storage.absolute(folder), random.Random(0)
    files: dict[str, bytes] = {}
    objects = sum(_draw_split(split, count, rng, files) for split, count in _SPLITS.items())
    present = {file.path[len(root) + 1 :] for file in storage.walk(root)}
    if storage.stat(root) or not present <= files.keys():
        raise InputError(f"{root} already holds something else. Choose a new or empty folder.")
    if any(storage.read(storage.join(root, name)) != files[name] for name in present):
        raise InputError(f"{root} holds a sample that has been edited. Choose a new or empty folder.")
    for name in files.keys() - present:
        storage.write(storage.join(root, name), files[name])
    return {"path": root, "images": sum(_SPLITS.values()), "objects": objects}


def _draw_split(split: str, count: int, rng: random.Random, files: dict[str, bytes]) -> int:
    images: list[Json] = []
    objects: list[Json] = []
    captions: list[Json] = []
    for image_id in range(len(files) + 1, len(files) + 1 + count):
        picture, shapes, phrases = _draw_scene(rng)
        buffer = io.BytesIO()
        picture.save(buffer, "JPEG", quality=92)
        name = f"{image_id:04}.jpg"
        files[f"{split}/{name}"] = buffer.getvalue()
        images.append({"id": image_id, "file_name": name, "width": picture.width, "height": picture.height})
        objects += [{"image_id": image_id, **shape} for shape in shapes]
        texts = f"{' and '.join(phrases).capitalize()}.", f"A drawing with {phrases[-1]}."
        captions += [{"image_id": image_id, "caption": text} for text in texts]
    categories = [
        {"id": label, "name": name, **({"keypoints": _KEYPOINTS} if name == "triangle" else {})}
        for label, name in enumerate(_RADII, 1)
    ]
    for kind, annotations in (("instances", objects), ("captions", captions)):
        numbered = [{"id": number, **annotation} for number, annotation in enumerate(annotations, 1)]
        document = {
            "images": images,
            "annotations": numbered,
            **({"categories": categories} if kind == "instances" else {}),
        }
        files[f"annotations/{kind}_{split}.json"] = json.dumps(document).encode()
    return len(objects)


def _draw_scene(rng: random.Random) -> tuple[Image.Image, list[Json], list[str]]:
    width, height = rng.choice(_SIZES)
    picture = ImageOps.colorize(Image.linear_gradient("L").resize((width, height)), *rng.choice(_SKIES))
    shapes, phrases = [], []
    for quarter in rng.sample(range(4), rng.randint(1, 4)):
        radius = rng.uniform(0.12, 0.23) * min(width, height)
        x = quarter % 2 * width / 2 + rng.uniform(radius, width / 2 - radius)
        y = quarter // 2 * height / 2 + rng.uniform(radius, height / 2 - radius)
        name, colour = rng.choice(list(_RADII)), rng.choice(list(_COLOURS))
        corners = _corners(name, x, y, radius, tilt=rng.uniform(-0.4, 0.4))
        ImageDraw.Draw(picture).polygon(corners, _COLOURS[colour])
        shapes.append(_annotation(name, corners))
        phrases.append(f"{'an' if colour == 'orange' else 'a'} {colour} {name}")
    return picture, shapes, phrases


def _corners(name: str, x: float, y: float, radius: float, tilt: float) -> list[tuple[float, float]]:
    angles = (tilt + math.tau * step / len(_RADII[name]) for step in range(len(_RADII[name])))
    return [
        (round(x + radius * reach * math.sin(angle), 1), round(y - radius * reach * math.cos(angle), 1))
        for reach, angle in zip(_RADII[name], angles, strict=True)
    ]


def _annotation(name: str, corners: list[tuple[float, float]]) -> Json:
    xs, ys = zip(*corners, strict=True)
    area = abs(sum(xs[step - 1] * ys[step] - xs[step] * ys[step - 1] for step in range(len(xs)))) / 2
    return {
        "category_id": list(_RADII).index(name) + 1,
        "bbox": [min(xs), min(ys), round(max(xs) - min(xs), 1), round(max(ys) - min(ys), 1)],
        "area": round(area, 1),
        "iscrowd": 0,
        "segmentation": [[value for corner in corners for value in corner]],
        **({"keypoints": [value for corner in corners for value in (*corner, 2)]} if name == "triangle" else {}),
    }
