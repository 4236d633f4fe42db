"""Sources whose names collide in every way, drawn with a `random.Random`. The images are empty."""

import json

from tests.making import annotation, put, voc_object, voc_xml

STEMS = [
    "a",
    "A",
    "b",
    "c",
    "a.jpg",
    "a b",
    "pic",
    "pic 1",
    "pic 2",
    "v1.2",
    "caf\u00e9",
    "cafe\u0301",
    "7",
    "x/7",
    "y/7",
]
EXTENSIONS = [".jpg", ".jpg", ".jpg", ".JPG", ".png"]
LITTER = [".DS_Store", "notes.txt", "info.json", "docs/a.xml", "old/.shardwright/lock", "old/a.jpg", "old/a.xml"]


def some(random, items, most):
    return random.sample(items, random.randint(0, min(most, len(items))))


def stated(random):
    prefix = random.choice(["", "", "", "images/", "C:\\x\\", "../", "http://localhost:1/", "./"])
    return prefix + random.choice(STEMS) + random.choice([*EXTENSIONS, ""])


def images(random, root, folders):
    for folder in folders:
        for stem in some(random, STEMS, 9):
            put(root / folder / (stem + random.choice(EXTENSIONS)), b"")


def coco(random, root):
    official = [f"annotations/{kind}_train.json" for kind in ("instances", "captions", "person_keypoints")]
    names = random.choice([[*official, "instances_val.json"], ["train/a.json", "train/b.json", "val.json"], ["a.json"]])
    file_names = [stated(random) for _ in range(12)]
    for number, name in enumerate(some(random, names, 4) or names):
        listed = [{"id": key, "file_name": file_names[key], "width": 9 + number} for key in some(random, range(12), 12)]
        owned = range(number % 2, 14, 2) if name.startswith("train") else range(14)
        annotations = [
            {"image_id": key, "caption": f"No. {place}"}
            if "captions" in name
            else annotation(key, id=random.randint(1, 2), bbox=[1, 1, random.randint(2, 3), 2], keypoints=[place, 1, 2])
            for place, key in enumerate(random.choices(owned, k=15))
        ]
        categories = [{"id": 1, "name": "cat"}]
        put(root / name, json.dumps({"images": listed, "annotations": annotations, "categories": categories}))
    images(random, root, some(random, ["", "train", "Train", "val", "images", "images/val", "other"], 3))


def voc(random, root):
    for year in random.choice([[""], ["kit/VOC2007/", "kit/VOC2012/"], ["", "more/"]]):
        xml_folders, image_folders = random.choice(
            [
                (["Annotations"], ["JPEGImages", "SegmentationClass"]),
                (["Annotations", "xml"], ["JPEGImages"]),
                ([""], [""]),
                (["train", "val"], ["train", "val", "extra"]),
                (["Annotations/train", "Annotations/val"], ["images/train", "images/val"]),
            ]
        )
        for folder in xml_folders:
            for stem in some(random, [*STEMS, "label1", "label2"], 9):
                xml = voc_xml(voc_object(stem), file_name=stated(random)) if random.random() < 0.9 else "<annotation>"
                put(root / year / folder / f"{stem}.xml", xml)
        images(random, root / year, image_folders)
        for name in some(random, ["train", "val", "cat_val"], 3):
            ends = ["", "", "", ".jpg", " 1", " -1", "  0", " 25"]
            lines = [random.choice(["", "", "JPEGImages\\"]) + stem + random.choice(ends) for stem in STEMS * 2]
            text = random.choice(["\n", "\r\n"]).join(some(random, lines, 12))
            put(root / year / "ImageSets/Main" / f"{name}.txt", text.encode(random.choice(["utf-8-sig", "utf-16"])))


def folders(random, root):
    wrapper = random.choice(["", "", "pets", "pets/all"])
    classes = ["cat", "dog", "cat/sub", "images", "", "train", "train/cat", "Val/dog", "extra/eel"]
    images(random, root / wrapper, some(random, classes, 4))
    for stem in some(random, STEMS, random.choice([0, 0, 15])):
        put(root / wrapper / "labels" / f"{stem}.txt", b"")


def tangle(random, folder):
    """The source, and settings to read it with."""
    root = folder / "source"
    random.choice([coco, voc, voc, folders])(random, root)
    for name in some(random, LITTER, 3):
        put(root / name, b"")
    settings = {"masks": random.random() < 0.5, "keep_unannotated": random.random() < 0.5}
    if random.random() < 0.2:
        settings["images"] = str(random.choice([folder / "apart", root / "images", folder]))
        images(random, folder / "apart", ["", "train"])
    if random.random() < 0.2:
        settings["split"] = (random.choice(["train", "val", "cat_val"]),)
    lone = sorted(root.rglob("*.json")) if random.random() < 0.2 else []
    return str(lone[0] if lone else root), settings
