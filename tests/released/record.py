"""Records what a release offers and writes, for the tests beside this file.

Run it with the release's own code, from a checkout of that commit:

    PYTHONPATH=. python -P NEWER/tests/released/record.py NEWER/tests/released/format-1
"""

import dataclasses
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import click
import numpy as np
from PIL import Image

WORK = Path("/tmp/shardwright-release")  # the manifests record it
SMALL = {"resize": "letterbox", "size": 32}
COMMANDS = {  # dataset: source, settings
    "copied": ("coco", {"split": ["val"]}),
    "masks": ("coco", {**SMALL, "masks": True, "shards": 2, "holdout": {"dev": 0.25}}),
    "floats": ("coco", {"resize": "stretch", "size": 12, "crop": 8, "encoding": "float16", "normalize": "imagenet"}),
    "voc": ("voc", {**SMALL, "masks": True, "encoding": "png"}),
    "folders": ("folders", {"resize": "longest", "size": 16, "encoding": "raw"}),
}


def draw_sources():
    from transforms_lib.export.drawn_sample import draw_sample

    draw_sample(WORK / "coco")
    document = json.loads((WORK / "coco/annotations/instances_val.json").read_text())
    names = {item["id"]: item["name"] for item in document["categories"]}
    for image in document["images"][:5]:
        objects = [item for item in document["annotations"] if item["image_id"] == image["id"]]
        drawn, stem = WORK / "coco/val" / image["file_name"], image["file_name"][:-4]
        _made(WORK / "folders/train" / names[objects[0]["category_id"]] / drawn.name).write_bytes(drawn.read_bytes())
        _made(WORK / "voc/JPEGImages" / drawn.name).write_bytes(drawn.read_bytes())
        mask, elements = np.zeros((image["height"], image["width"]), np.uint8), []
        for item in objects:
            x, y, width, height = map(round, item["bbox"])
            mask[y : y + height, x : x + width] = item["category_id"]
            corners = zip(("xmax", "ymin", "xmin", "ymax"), (x, y, x + width, y + height), strict=True)  # a repair
            box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in corners)
            elements.append(f"<object><name>{names[item['category_id']]}</name><bndbox>{box}</bndbox></object>")
        _made(WORK / f"voc/Annotations/{stem}.xml").write_text(f"<annotation>{''.join(elements)}</annotation>")
        Image.fromarray(mask).save(_made(WORK / f"voc/SegmentationClass/{stem}.png"))
    (WORK / "voc/JPEGImages" / drawn.name).unlink()  # a drop
    for file in WORK.rglob("*"):
        os.utime(file, (1_700_000_000, 1_700_000_000))  # whole seconds, which a tar file keeps


def _made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def offered_flags():
    """For each command, its flags with the choices that its help shows."""
    from beam_pipelines.cli import shardwright

    context = click.Context(shardwright)
    return {
        name: {
            flag: item.metavar.split("|") if item.metavar and item.metavar.islower() else []
            for item in shardwright.get_command(context, name).params
            for flag in (*item.opts, *item.secondary_opts)
        }
        for name in shardwright.list_commands(context)
    }


def main(target):
    from shardwright import Settings, convert

    shutil.rmtree(WORK, ignore_errors=True)
    draw_sources()
    for name, (source, settings) in COMMANDS.items():
        convert(WORK / source, WORK / "datasets" / name, **settings)
    (WORK / "commands.json").write_text(json.dumps(COMMANDS))
    with tarfile.open(f"{target}.tar.xz", "w:xz") as archive:
        archive.add(WORK, ".")
    defaults = {field.name: field.default for field in dataclasses.fields(Settings)}
    offered = {"flags": offered_flags(), "defaults": {"convert": defaults}}
    lines = (f" {json.dumps([kind, *item])}" for kind, items in offered.items() for item in items.items())
    Path(f"{target}.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main(sys.argv[1])
