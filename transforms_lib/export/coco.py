"""COCO: SPLIT/ of images, and annotations/instances_SPLIT.json, with captions_SPLIT.json where there are any."""

import itertools
from collections.abc import Iterable, Iterator

import msgspec

from transforms_lib.dataset.manifest import Manifest
from transforms_lib.dataset.record import Record
from transforms_lib.export.target import Entry, Indexes, Lines, Name, Target
from transforms_lib.json_values import Json
from transforms_lib.records import StoredObject
from transforms_lib.settings.export import ExportSettings

_DECIMALS = 6
_IMAGE_KEYS = frozenset(("id", "file_name", "width", "height"))
_ANNOTATION_KEYS = frozenset(
    "id image_id category_id bbox area iscrowd segmentation keypoints num_keypoints caption".split()  # noqa: SIM905
)
_encode = msgspec.json.encode


class Coco(Target):
    title = "COCO"
    holds = frozenset(("captions", "masks", "keypoints", "fields"))
    numbers_images = True

    def __init__(self, manifest: Manifest, splits: list[str], settings: ExportSettings) -> None:
        super().__init__(manifest, splits, settings)
        # CVAT refuses a category id below 1.
        self._shift = max(0, *(1 - item.label for item in manifest.classes if item.index is not None), 0)

    def warnings(self) -> list[str]:
        return [f"Category ids start at 1, so each is the dataset's label plus {self._shift}."] * bool(self._shift)

    def image_folder(self, split: str) -> str:
        return split

    def entry(self, record: Record, name: Name, image_file: str) -> Entry:
        about, entry = record.annotation, Entry()
        image = {"id": name.number, "file_name": image_file, "width": about.width, "height": about.height}
        entry.lines["images"] = [_encode(image | _own_keys(about.fields, _IMAGE_KEYS, entry))]
        entry.lines["captions"] = [_encode({"image_id": name.number, "caption": text}) for text in about.captions]
        entry.lines["instances"] = [
            _encode(self._annotation(item, name.number) | _own_keys(item.fields, _ANNOTATION_KEYS, entry))
            for item in about.objects
        ]
        return entry

    def _annotation(self, item: StoredObject, image_id: int) -> Json:
        x1, y1, x2, y2 = item.box
        annotation = {
            "image_id": image_id,
            "category_id": item.label + self._shift,
            "bbox": [round(value, _DECIMALS) for value in (x1, y1, x2 - x1, y2 - y1)],
            "area": item.area,
            "iscrowd": int(item.crowd),
            "segmentation": item.mask or [],  # RLE, which is exact
        }
        padded, named = item.keypoints or [], 3 * len(self.manifest.keypoint_names.get(item.label, ()))
        if flat := padded[:named] if named and not any(padded[named:]) else padded:  # pycocotools needs them on all
            annotation["keypoints"] = [int(value) if at % 3 == 2 else value for at, value in enumerate(flat)]
            annotation["num_keypoints"] = sum(visibility > 0 for visibility in flat[2::3])
        return annotation

    def indexes(self, lines: Lines) -> Indexes:
        return {
            f"annotations/{kind}_{split}.json": self._document(split, kind, lines)
            for split in self.splits
            for kind in (("captions", "instances") if self.manifest.splits[split].captions else ("instances",))
        }

    def _document(self, split: str, kind: str, lines: Lines) -> Iterator[bytes]:
        yield b'{"info":{},"licenses":[],\n"images":'
        yield from json_array(lines(split, "images"))
        yield b',\n"annotations":'
        yield from json_array(b'{"id":%d,%s' % (number, line[1:]) for number, line in enumerate(lines(split, kind), 1))
        if kind == "instances":
            yield b',\n"categories":'
            yield from json_array(map(_encode, self._categories()))
        yield b"}\n"

    def _categories(self) -> Iterator[Json]:
        """A class that is only the parent of the others stays that, and so takes no detector's channel."""
        classes = [item for item in self.manifest.classes if item.label + self._shift > 0]
        placeholders = (item.name for item in classes if item.index is None)
        parent = next((name for name in placeholders if name.strip("_").lower() != "background"), "")
        for item in classes:
            category = {
                "id": item.label + self._shift,
                "name": item.name,
                "supercategory": "" if item.name == parent else parent,
            }
            names = self.manifest.keypoint_names.get(item.label)
            yield category | {"keypoints": names, "skeleton": []} if names else category


def _own_keys(fields: dict[str, object], taken: frozenset[str], entry: Entry) -> Json:
    stated = {name: value for name, value in fields.items() if value is not None}
    entry.losses["fields"] += len(stated.keys() & taken)
    return {name: value for name, value in stated.items() if name not in taken}


def json_array(items: Iterable[bytes]) -> Iterator[bytes]:
    yield b"["
    yield from map(bytes.__add__, itertools.chain([b"\n"], itertools.repeat(b",\n")), items)
    yield b"]"
