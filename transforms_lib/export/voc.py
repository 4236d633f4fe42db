"""Pascal VOC: JPEGImages/, Annotations/ and ImageSets/, with SegmentationClass/ where there are class masks."""

import io
import re
from collections.abc import Iterator

import numpy as np
from lxml import etree
from PIL import Image

from transforms_lib.dataset.manifest import Manifest
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError
from transforms_lib.export.labelling import NOT_IN_XML, in_xml
from transforms_lib.export.target import Entry, Indexes, Lines, Name, Target
from transforms_lib.images.class_masks import VOC_COLORS
from transforms_lib.json_values import Json
from transforms_lib.records import StoredObject
from transforms_lib.settings.export import ExportSettings
from transforms_lib.sources.formats.voc.layout import OTHER_SPLITS
from transforms_lib.sources.parsers.documents import Element


class Voc(Target):
    title = "Pascal VOC"
    holds = frozenset(("class_masks", "flags"))
    lists_classes = False
    needs_jpeg = True  # its readers add `.jpg` to an id

    def __init__(self, manifest: Manifest, splits: list[str], settings: ExportSettings) -> None:
        super().__init__(manifest, splits, settings)
        if manifest.contents.wide_masks:
            raise InputError("VOC's masks hold 255 classes, and the dataset's have more. Give --to masks.")

    def image_folder(self, split: str) -> str:
        return "JPEGImages"

    def label_folders(self, split: str) -> dict[str, str]:
        return {"Annotations": ".xml", "SegmentationClass": ".png"}

    def entry(self, record: Record, name: Name, image_file: str) -> Entry:
        about, entry = record.annotation, Entry(lines={"Main": [name.stem.encode()]})
        size = {"width": about.width, "height": about.height, "depth": 3}
        segmented = int(record.class_mask is not None)
        root = _element("annotation", {"folder": "", "filename": image_file, "size": size, "segmented": segmented})
        root.extend(_element("object", _object(item)) for item in about.objects)
        entry.files[f"Annotations/{name.stem}.xml"] = etree.tostring(root, encoding="utf-8", pretty_print=True)
        if record.class_mask is not None:
            entry.files[f"SegmentationClass/{name.stem}.png"] = _palette_png(record.class_mask)
            entry.lines["Segmentation"] = entry.lines["Main"]
        entry.losses["crowds_as_difficult"] = sum(item.crowd for item in about.objects)
        entry.losses["control_characters"] = sum(bool(NOT_IN_XML.search(o.name + o.pose)) for o in about.objects)
        return entry

    def indexes(self, lines: Lines) -> Indexes:
        """A split such as `train2017` is listed under its own name, and as `train`."""
        with_masks = self.manifest.contents.class_masks
        lists = {split: split for split in self.splits if split.lower() not in self.roles} | self.roles
        about: Indexes = {"labelmap.txt": self._label_map()} if with_masks else {}
        if others := [split for split in self.splits if split not in self.roles.values()]:
            about[OTHER_SPLITS] = [f"{split}\n".encode() for split in others]
        return about | {
            f"ImageSets/{folder}/{name}.txt": _ids(lines, split, folder)
            for folder in (("Segmentation", "Main") if with_masks else ("Main",))
            for name, split in lists.items()
        }

    def _label_map(self) -> Iterator[bytes]:
        """What the class masks' indices stand for, in the form that CVAT and Datumaro read."""
        names = {0: "background"} | {item.label: item.name for item in self.manifest.classes if 0 <= item.label < 255}
        yield b"# label:color_rgb:parts:actions\n"
        for label in range(max(names) + 1):
            name = re.sub(r"[:\s]+", " ", names.get(label, str(label)))
            red, green, blue = VOC_COLORS[3 * label : 3 * label + 3]
            yield f"{name}:{red},{green},{blue}::\n".encode()

    def warnings(self) -> list[str]:
        others = [split for split in self.splits if split not in self.roles.values()]
        return [
            f"Split {split!r} is not VOC's train, val or test, which are all that most tools read." for split in others
        ]


def _object(item: StoredObject) -> Json:
    corners = (np.format_float_positional(value, trim="-") for value in item.box)
    return {
        "name": item.name,
        "pose": item.pose,
        "truncated": int(item.truncated),
        "difficult": int(item.difficult or item.crowd),
        "bndbox": dict(zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)),
    }


def _element(tag: str, content: object) -> Element:
    element = etree.Element(tag)
    if isinstance(content, dict):
        element.extend(_element(*child) for child in content.items())
    else:
        element.text = in_xml(str(content))
    return element


def _palette_png(indices: np.ndarray) -> bytes:
    image, buffer = Image.fromarray(indices), io.BytesIO()
    image.putpalette(VOC_COLORS)
    image.save(buffer, "PNG")
    return buffer.getvalue()


def _ids(lines: Lines, split: str, folder: str) -> Iterator[bytes]:
    yield from (line + b"\n" for line in lines(split, folder))
