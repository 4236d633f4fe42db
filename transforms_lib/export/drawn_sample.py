"""Small datasets of coloured shapes, with made-up results to score, so that a first run needs no download."""

import collections
import functools
import io
import json
import math
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageOps

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.images import masks
from transforms_lib.json_values import Json
from transforms_lib.settings.export import SampleSettings
from transforms_lib.sources.parsers.shapes import Polygon, bounds, corners, turned
from transforms_lib.text.tables import encode_csv

_SPLITS = {"train": 32, "val": 8}
_SIZES = ((320, 240), (240, 320), (400, 225), (300, 300))
_COLOURS = {"red": "#e5484d", "orange": "#f5a524", "green": "#30a46c", "blue": "#3e63dd", "purple": "#8e4ec6"}
_SKIES = (("#dbeafe", "#fef3c7"), ("#fce7f3", "#e0f2fe"), ("#ecfccb", "#f5f5f4"), ("#ede9fe", "#ffedd5"))
_RADII = {"circle": (1.0,) * 24, "square": (1.0,) * 4, "triangle": (1.0,) * 3, "star": (1.0, 0.45) * 5}
_LABELS = {name: label for label, name in enumerate(_RADII, 1)}
_KEYPOINTS = ["top", "right_corner", "left_corner"]  # of a triangle
_MISTAKEN_EVERY = 5  # shapes, in the made-up results

Files = Iterator[tuple[str, bytes]]


class Shape(NamedTuple):
    name: str
    colour: str
    x: float
    y: float
    radius: float
    tilt: float
    score: float = 1

    @property
    def outline(self) -> Polygon:
        reaches = _RADII[self.name]
        angles = (self.tilt + math.tau * step / len(reaches) for step in range(len(reaches)))
        offsets = (
            (self.radius * reach * math.sin(angle), self.radius * reach * math.cos(angle))
            for reach, angle in zip(reaches, angles, strict=True)
        )
        return [(round(self.x + right, 1), round(self.y - up, 1)) for right, up in offsets]

    @property
    def oriented_box(self) -> str:
        upright = math.pi / 4 * (self.name == "square")  # the tilt at which it stands on a side
        box = corners(bounds(self._replace(tilt=upright).outline))
        points = turned(box, math.degrees(self.tilt - upright), (self.x, self.y))
        return " ".join(f"{x:.1f} {y:.1f}" for x, y in points)


class Scene(NamedTuple):
    split: str
    number: int
    size: tuple[int, int]
    sky: tuple[str, str]
    shapes: list[Shape]

    @property
    def stem(self) -> str:
        return f"{self.number:04}"

    def jpeg(self) -> bytes:
        picture = ImageOps.colorize(Image.linear_gradient("L").resize(self.size), *self.sky)
        return self._drawn(picture, lambda shape: _COLOURS[shape.colour], "JPEG", quality=92)

    def class_mask(self) -> bytes:
        return self._drawn(Image.new("L", self.size), lambda shape: _LABELS[shape.name], "PNG")

    def _drawn(self, picture: Image.Image, fill: Callable[[Shape], str | int], kind: str, **options: int) -> bytes:
        for shape in self.shapes:
            ImageDraw.Draw(picture).polygon(shape.outline, fill(shape))
        picture.save(buffer := io.BytesIO(), kind, **options)
        return buffer.getvalue()


def draw_sample(folder: storage.PathLike, **given: object) -> Json:
    """The same every time."""
    root, settings, rng = storage.absolute(folder), SampleSettings.of(**given), random.Random(0)
    scenes = list(_scenes(rng, settings.task))
    dataset, results = _LAYOUTS[settings.task]
    places = {root: dict(dataset(scenes))}
    if settings.results:
        if f"{(path := storage.absolute(settings.results))}/".startswith(f"{root}/"):
            raise InputError(f"{path} would be taken for a part of the dataset. Put --results beside {root}.")
        places[path] = dict(results(_guessed([scene for scene in scenes if scene.split == "val"], rng)))
    for path, content in [file for place, files in places.items() for file in _lacking(place, files)]:
        storage.write(path, content)
    return {"path": root, "images": len(scenes), "objects": len(_all_shapes(scenes))}


def _lacking(place: str, files: dict[str, bytes]) -> Files:
    """A file with no name is the place itself."""
    wanted = {storage.join(place, name) if name else place: content for name, content in files.items()}
    present = {place} if storage.stat(place) else {file.path for file in storage.walk(place)}
    if not present <= wanted.keys():
        raise InputError(f"{place} already holds something else. Choose a new or empty folder.")
    if any(storage.read(path) != wanted[path] for path in present):
        raise InputError(f"{place} holds a sample that has been edited. Choose a new or empty folder.")
    return ((path, content) for path, content in wanted.items() if path not in present)


def _scenes(rng: random.Random, task: str) -> Iterator[Scene]:
    number, most_shapes = 0, 1 if task == "classify" else 4
    scale = 0.7 if task == "obb" else 1  # so that a turned box stays in the image
    for split, count in _SPLITS.items():
        for _ in range(count):
            number += 1
            (width, height), sky, shapes = rng.choice(_SIZES), rng.choice(_SKIES), []
            for quarter in rng.sample(range(4), rng.randint(1, most_shapes)):
                radius = rng.uniform(0.12, 0.23) * min(width, height)
                x = quarter % 2 * width / 2 + rng.uniform(radius, width / 2 - radius)
                y = quarter // 2 * height / 2 + rng.uniform(radius, height / 2 - radius)
                name, colour = rng.choice(list(_RADII)), rng.choice(list(_COLOURS))
                shapes.append(Shape(name, colour, x, y, radius * scale, tilt=rng.uniform(-0.4, 0.4)))
            yield Scene(split, number, (width, height), sky, shapes)
        number += 2  # so that ids do not simply count the images


def _guessed(scenes: list[Scene], rng: random.Random) -> list[Scene]:
    """As a fair model might see them: each shape a little off, and some taken for another."""
    guessed, seen = [scene._replace(shapes=[]) for scene in scenes], 0
    for scene, own in zip(scenes, guessed, strict=True):
        for shape in scene.shapes:
            seen += 1
            name = shape.name if seen % _MISTAKEN_EVERY else "circle" if shape.name == "square" else "square"
            x, y = (at + rng.uniform(-0.1, 0.1) * shape.radius for at in (shape.x, shape.y))
            own.shapes.append(shape._replace(name=name, x=x, y=y, score=round(rng.uniform(0.5, 1), 3)))
    return guessed


def _all_shapes(scenes: list[Scene]) -> list[tuple[Scene, Shape]]:
    return [(scene, shape) for scene in scenes for shape in scene.shapes]


def _coco(scenes: list[Scene]) -> Files:
    yield from ((f"{scene.split}/{scene.stem}.jpg", scene.jpeg()) for scene in scenes)
    categories = [
        {"id": label, "name": name, **({"keypoints": _KEYPOINTS} if name == "triangle" else {})}
        for name, label in _LABELS.items()
    ]
    for split in _SPLITS:
        own = [scene for scene in scenes if scene.split == split]
        images = [
            {"id": scene.number, "file_name": f"{scene.stem}.jpg", "width": scene.size[0], "height": scene.size[1]}
            for scene in own
        ]
        objects = [_annotation(scene, shape) for scene, shape in _all_shapes(own)]
        captions = [{"image_id": scene.number, "caption": text} for scene in own for text in _captions(scene)]
        for kind, entries, more in (("instances", objects, {"categories": categories}), ("captions", captions, {})):
            numbered = [{"id": number, **entry} for number, entry in enumerate(entries, 1)]
            document = {"images": images, "annotations": numbered, **more}
            yield f"annotations/{kind}_{split}.json", json.dumps(document).encode()


def _annotation(scene: Scene, shape: Shape) -> Json:
    xs, ys = zip(*shape.outline, strict=True)
    area = abs(sum(xs[step - 1] * ys[step] - xs[step] * ys[step - 1] for step in range(len(xs)))) / 2
    keypoints = [value for corner in shape.outline for value in (*corner, 2)]
    return {
        "image_id": scene.number,
        "category_id": _LABELS[shape.name],
        "bbox": [min(xs), min(ys), round(max(xs) - min(xs), 1), round(max(ys) - min(ys), 1)],
        "area": round(area, 1),
        "iscrowd": 0,
        "segmentation": [[value for corner in shape.outline for value in corner]],
        **({"keypoints": keypoints} if shape.name == "triangle" else {}),
    }


def _captions(scene: Scene) -> tuple[str, str]:
    phrases = [f"{'an' if shape.colour == 'orange' else 'a'} {shape.colour} {shape.name}" for shape in scene.shapes]
    return f"{' and '.join(phrases).capitalize()}.", f"A drawing with {phrases[-1]}."


def _coco_results(label: str, scenes: list[Scene]) -> Files:
    entries = []
    for scene, shape in _all_shapes(scenes):
        entry = _annotation(scene, shape)
        runs = masks.trace(json.dumps(entry["segmentation"]).encode(), scene.size)[0]
        entry |= {"score": shape.score, "segmentation": masks.rle_of(runs, scene.size)}
        if label in entry:
            entries.append({key: entry[key] for key in ("image_id", "category_id", "score", "bbox", label)})
    yield "", json.dumps(entries).encode()


def _dota(scenes: list[Scene]) -> Files:
    for scene in scenes:
        yield f"{scene.split}/images/{scene.stem}.jpg", scene.jpeg()
        lines = (f"{shape.oriented_box} {shape.name} 0\n" for shape in scene.shapes)
        yield f"{scene.split}/labelTxt/{scene.stem}.txt", "".join(lines).encode()


def _dota_results(scenes: list[Scene]) -> Files:
    texts: dict[str, str] = collections.defaultdict(str)
    for scene, shape in _all_shapes(scenes):
        texts[shape.name] += f"{scene.stem} {shape.score} {shape.oriented_box}\n"
    return ((f"Task1_{name}.txt", text.encode()) for name, text in texts.items())


def _mask_folders(scenes: list[Scene]) -> Files:
    yield "class_names.txt", "".join(f"{name}\n" for name in ("background", *_LABELS)).encode()
    for scene in scenes:
        yield f"images/{scene.split}/{scene.stem}.jpg", scene.jpeg()
        yield f"masks/{scene.split}/{scene.stem}.png", scene.class_mask()


def _mask_results(scenes: list[Scene]) -> Files:
    return ((f"{scene.stem}.png", scene.class_mask()) for scene in scenes)


def _class_folders(scenes: list[Scene]) -> Files:
    return ((f"{scene.split}/{scene.shapes[0].name}/{scene.stem}.jpg", scene.jpeg()) for scene in scenes)


def _class_results(scenes: list[Scene]) -> Files:
    rows = ((f"{scene.stem}.jpg", shape.name, shape.score) for scene, shape in _all_shapes(scenes))
    yield "", encode_csv([("image_id", "class", "score"), *rows])


_LAYOUTS: dict[str, tuple[Callable[[list[Scene]], Files], ...]] = {  # of the dataset, and of its results
    "detect": (_coco, functools.partial(_coco_results, "bbox")),
    "segment": (_coco, functools.partial(_coco_results, "segmentation")),
    "pose": (_coco, functools.partial(_coco_results, "keypoints")),
    "obb": (_dota, _dota_results),
    "semantic": (_mask_folders, _mask_results),
    "classify": (_class_folders, _class_results),
}
