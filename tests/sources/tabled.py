"""Sources in which one file speaks of many images: what reading gives, and writers of each format."""

import csv
import io
import json
from xml.sax.saxutils import quoteattr

import pyarrow
from pyarrow import parquet

from shardwright import Settings
from tests.making import put
from transforms_lib.sources.reading import Request
from transforms_lib.sources.shares import read_whole

WIDTH, HEIGHT = 200, 100


class Read:
    """A source's samples, with no image opened."""

    def __init__(self, source, **settings):
        *self.samples, self.catalog = read_whole(Request(str(source), Settings.of(**settings)))
        self.format, self.warnings = self.catalog.format, " ".join(self.catalog.warnings())
        self.by_name = {sample.file_name: sample for sample in self.samples if not sample.dropped}
        self.notes = sorted((note.reason, note.detail) for sample in self.samples for note in sample.notes)
        self.reasons = [reason for reason, _ in self.notes]

    @property
    def only(self):
        [sample] = self.by_name.values()
        return sample

    @property
    def boxes(self):
        pixels = {name: sample.in_pixels(WIDTH, HEIGHT) for name, sample in self.by_name.items()}
        return {
            name: [(item.name, *(round(value, 4) for value in item.box)) for item in sample.objects]
            for name, sample in pixels.items()
        }

    def each(self, attribute):
        return {name: getattr(sample, attribute) for name, sample in self.by_name.items()}


def folder_with(folder, files, images=("a.jpg", "b.jpg")):
    for name, content in {**dict.fromkeys(images, b""), **files}.items():
        put(folder / name, content if isinstance(content, str | bytes) else json.dumps(content))
    return folder


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_parquet(rows):
    data = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(rows), data)
    return data.getvalue()


# Each writer takes {file name: [(class, x1, y1, x2, y2), ...]}, and gives a file's name and content.


def _flat(truth):
    return [(name, *item) for name, objects in truth.items() for item in objects or [("",) * 5]]


def detection_api(truth):
    return "labels.csv", as_csv([("filename", "class", "xmin", "ymin", "xmax", "ymax"), *_flat(truth)])


def open_images(truth):
    def cell(value, side):
        return value if value == "" else str(value / side).replace(".", ",")

    rows = [
        (name, label, cell(x1, WIDTH), cell(x2, WIDTH), cell(y1, HEIGHT), cell(y2, HEIGHT))
        for name, label, x1, y1, x2, y2 in _flat(truth)
    ]
    return "boxes.csv", as_csv([("ImageID", "LabelName", "XMin", "XMax", "YMin", "YMax"), *rows], ";")


def _metadata(truth):
    return [
        {
            "file_name": name,
            "objects": {
                "bbox": [[x1, y1, x2 - x1, y2 - y1] for _, x1, y1, x2, y2 in objects],
                "category": [label for label, *_ in objects],
            },
        }
        for name, objects in truth.items()
    ]


def metadata_lines(truth):
    return "metadata.jsonl", as_lines(_metadata(truth))


def metadata_parquet(truth):
    return "metadata.parquet", as_parquet(_metadata(truth))


def metadata_csv(truth):
    return "metadata.csv", as_csv([("file_name", "objects"), *(row.values() for row in _metadata(truth))])


def cvat_xml(images, meta=""):
    return f"<annotations>\n<version>1.1</version>\n<meta>{meta}</meta>\n{images}\n</annotations>"


def cvat_image(shapes, name="a.jpg", more=""):
    return f'<image id="0" name={quoteattr(name)} width="{WIDTH}" height="{HEIGHT}" {more}>\n{shapes}\n</image>'


def cvat(truth):
    def box(label, x1, y1, x2, y2):
        return f'<box label={quoteattr(label)} occluded="0" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}" z_order="0"/>'

    images = (cvat_image("\n".join(box(*item) for item in objects), name) for name, objects in truth.items())
    return "annotations.xml", cvat_xml("\n".join(images))


def result(value, control="label", **more):
    return {"from_name": control, "original_width": WIDTH, "original_height": HEIGHT, "value": value, **more}


def task(results, image="a.jpg", number=1):
    return {"id": number, "data": {"image": image}, "annotations": [{"result": results, "was_cancelled": False}]}


def rectangle(label, x1, y1, x2, y2):
    across, down = 100 / WIDTH, 100 / HEIGHT
    sides = {"width": (x2 - x1) * across, "height": (y2 - y1) * down}
    return {"x": x1 * across, "y": y1 * down, **sides, "rotation": 0, "rectanglelabels": [label]}


def label_studio(truth):
    numbered = enumerate(truth.items())
    tasks = [task([result(rectangle(*item)) for item in objects], name, at) for at, (name, objects) in numbered]
    return "export.json", json.dumps(tasks)


def _flat_tasks(truth):
    return [
        {"image": name, "id": at, "label": [rectangle(*item) for item in objects], "lead_time": 1, "annotation_id": at}
        for at, (name, objects) in enumerate(truth.items())
    ]


def label_studio_min(truth):
    return "export.json", json.dumps(_flat_tasks(truth))


def label_studio_csv(truth):
    rows = [row | {"label": json.dumps(row["label"]) if row["label"] else ""} for row in _flat_tasks(truth)]
    return "export.csv", as_csv([rows[0], *(row.values() for row in rows)])


def via_image(regions, name="a.jpg", **attributes):
    listed = [{"shape_attributes": shape, "region_attributes": own} for shape, own in regions]
    return {f"{name}0": {"filename": name, "size": 0, "regions": listed, "file_attributes": attributes}}


def _via_regions(objects):
    return [
        ({"name": "rect", "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1}, {"kind": label})
        for label, x1, y1, x2, y2 in objects
    ]


def via(truth):
    images = (via_image(_via_regions(objects), name) for name, objects in truth.items())
    return "via_region_data.json", json.dumps({key: value for image in images for key, value in image.items()})


def via_1(truth):
    name, text = via(truth)
    images = json.loads(text).items()
    return name, json.dumps({key: image | {"regions": dict(enumerate(image["regions"]))} for key, image in images})


def via_csv(truth):
    header = "#filename file_size file_attributes region_count region_id region_shape_attributes region_attributes"
    rows = [
        (name, 0, "{}", len(objects), at, *map(json.dumps, region))
        for name, objects in truth.items()
        for at, region in enumerate(_via_regions(objects) or [({}, {})])
    ]
    return "via_region_data.csv", as_csv([header.split(), *rows])


BOX_WRITERS = {
    "table": (detection_api, open_images, metadata_lines, metadata_parquet, metadata_csv),
    "cvat": (cvat,),
    "label-studio": (label_studio, label_studio_min, label_studio_csv),
    "via": (via, via_1, via_csv),
}

# And these take {file name: [caption, ...]}.


def captions_csv(truth):
    rows = [(name, caption) for name, captions in truth.items() for caption in captions]
    return "captions.txt", as_csv([("image", "caption"), *rows])


def captions_json(truth):
    return "captions.json", json.dumps([{"image": name, "caption": captions} for name, captions in truth.items()])


def flickr(truth):
    lines = (f"{name}#{at}\t{caption}\n" for name, captions in truth.items() for at, caption in enumerate(captions))
    return "results.token", "".join(lines)


def karpathy(truth):
    images = [
        {"filename": name, "imgid": at, "split": "train", "sentences": [{"raw": caption} for caption in captions]}
        for at, (name, captions) in enumerate(truth.items())
    ]
    return "dataset.json", json.dumps({"images": images})


CAPTION_WRITERS = {"table": (captions_csv, captions_json, flickr), "karpathy": (karpathy,)}
