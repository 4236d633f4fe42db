"""Small datasets for tests, and what came of converting them."""

import collections
import hashlib
import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

from shardwright import convert, open_dataset

SIZE = (60, 40)
BOX = [10, 5, 20, 15]  # x, y, width, height
CORNERS = [10, 5, 30, 20]


def picture(size=SIZE, seed=0):
    """Smooth, and different under every turn and flip."""
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def encoded(image=None, format="JPEG", orientation=None, **options):
    buffer = io.BytesIO()
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    (image or picture()).save(buffer, format, **options)
    return buffer.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def extract(archive, folder):
    """One of our own, so it is trusted. Debian's Python 3.11 has no `filter` argument."""
    archive.extraction_filter = lambda member, _: member
    archive.extractall(folder)


def image_entry(image_id=1, **fields):
    return {"id": image_id, "file_name": f"{image_id}.jpg", "width": SIZE[0], "height": SIZE[1], **fields}


def annotation(image_id=1, **fields):
    return {"id": 1, "image_id": image_id, "category_id": 1, "bbox": BOX, **fields}


def coco(folder, images=None, annotations=None, categories=None, files=None, name="annotations.json"):
    """One image with one object, unless told otherwise. `files` replaces the image files."""
    images = [image_entry()] if images is None else images
    document = {
        "images": images,
        "annotations": [annotation(image["id"]) for image in images] if annotations is None else annotations,
        "categories": categories or [{"id": 1, "name": "cat"}],
    }
    put(folder / name, json.dumps(document))
    if files is None:
        files = {image["file_name"]: encoded(picture(seed=seed)) for seed, image in enumerate(images)}
    for file_name, content in files.items():
        if not (folder / file_name).exists() or (folder / file_name).read_bytes() != content:
            put(folder / file_name, content)
    return folder


def numbered_coco(folder, count):
    return coco(folder, [image_entry(number) for number in range(count)])


def voc_object(name="cat", box=CORNERS, extra=""):
    corners = "".join(f"<{tag}>{v}</{tag}>" for tag, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=False))
    return f"<object>{extra}<name>{name}</name><bndbox>{corners}</bndbox></object>"


def voc_xml(objects=None, size=SIZE, file_name="a.jpg"):
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    objects = voc_object() if objects is None else objects
    return f"<annotation>\n<filename>{file_name}</filename>\n{sides}\n{objects}\n</annotation>\n"


def voc(folder, xmls, lists=None):
    for seed, (image_id, xml) in enumerate(xmls.items()):
        put(folder / "JPEGImages" / f"{image_id}.jpg", encoded(picture(seed=seed)))
        if xml is not None:
            put(folder / "Annotations" / f"{image_id}.xml", xml)
    for name, content in (lists or {}).items():
        put(folder / "ImageSets" / "Main" / f"{name}.txt", content)
    return folder


def checksums(folder):
    """Of every file that the same-bytes guarantee covers."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and ".shardwright" not in path.parts)
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def shard_checksums(summary):
    return {shard["path"]: shard["sha256"] for split in summary["splits"].values() for shard in split["shards"]}


def ids_of(batches):
    """Of tf.data's detection batches."""
    return [name.decode() for _, targets in batches for name in targets["id"].numpy()]


class Result:
    """A finished conversion."""

    def __init__(self, source, output=None, **settings):
        self.path = output or source.with_name(f"{source.name}-out-{len(list(source.parent.iterdir()))}")
        self.summary = convert(source, self.path, **{"workers": 1, **settings})
        self.manifest = json.loads((self.path / "manifest.json").read_text())
        self.ledger = [json.loads(line) for line in (self.path / "ledger.jsonl").read_text().splitlines()]
        self.splits = {name: list(open_dataset(self.path, name)) for name in self.manifest["splits"]}
        self.records = {record.id: record for records in self.splits.values() for record in records}
        self.warnings = " ".join(self.summary["warnings"])
        self.classes = [(item["label"], item["index"], item["name"]) for item in self.manifest["classes"]]

    @property
    def only(self):
        [record] = self.records.values()
        return record

    @property
    def ids(self):
        return {name: sorted(record.id for record in records) for name, records in self.splits.items()}

    @property
    def reasons(self):
        """By image id."""
        reasons = collections.defaultdict(list)
        for line in self.ledger:
            reasons[line["id"]].append(f"{line['action']} {line['reason']}")
        return dict(reasons)

    def detail(self, image_id):
        return " ".join(line["detail"] for line in self.ledger if line["id"] == image_id)
