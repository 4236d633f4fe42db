"""Random datasets come back as they were written, and damage to them is told of and never crashes."""

import gzip
import random

import pytest

from shardwright import InputError
from tests.making import put
from tests.sources.containers.writers import JPEGS, Read, parquet, tar, tfrecord, zip_of

KINDS = ["tar", "tar.gz", "tfrecord", "tfrecord.gz", "parquet", "tar.zip", "parquet.zip"]


def dataset(rng):
    def boxes():
        return [
            [rng.randrange(9) / 1, rng.randrange(9) / 1, rng.randrange(9, 30) / 1, rng.randrange(9, 30) / 1]
            for _ in range(rng.randrange(3))
        ]

    captions = ["a cat", "猫", "7", '"x"; <b>']
    return [(rng.choice(JPEGS), rng.randrange(5), rng.choice(captions), boxes()) for _ in range(rng.randrange(2, 7))]


def write(folder, kind, records):
    base, _, wrapping = kind.partition(".")
    path = folder / "in" / f"s.{base}"
    if base == "tar":
        described = [{"jpg": i, "cls": str(n), "txt": text, "json": {"boxes": b}} for i, n, text, b in records]
        tar(path, {f"{key}.{suffix}": each[suffix] for key, each in enumerate(described) for suffix in each})
    elif base == "parquet":
        rows = [{"image": {"bytes": i}, "label": n, "text": text, "boxes": b} for i, n, text, b in records]
        parquet(path, rows, row_group_size=2, write_page_checksum=True)
    else:
        sides = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
        examples = [
            {"image/encoded": i, "image/class/label": n, "image/caption": text}
            | {side: [box[axis] for box in b] for axis, side in enumerate(sides)}
            for i, n, text, b in records
        ]
        tfrecord(path, examples)
    if wrapping == "gz":
        return put(folder / f"s.{kind}", gzip.compress(path.read_bytes(), mtime=0))
    return zip_of(path.parent, folder / "s.zip") if wrapping else path


def told(read):
    images = read.images
    return [
        (images[key], int(sample.class_name), *sample.captions, [list(item.box) for item in sample.objects])
        for key, sample in read.kept.items()
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_written_is_read(tmp_path, kind):
    for seed in range(10):
        records = dataset(random.Random(seed))

        read = Read(write(tmp_path / str(seed), kind, records), tmp_path / "scratch", box_format="xyxy")

        assert told(read) == records
        assert read.warnings in ("", "Some boxes have no class, so each is 'object'. See --columns class=NAME.")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cut", [False, True])
def test_damage_is_told_of(tmp_path, kind, cut):
    for seed in range(25):
        rng = random.Random(seed)
        records = dataset(rng)
        path = write(tmp_path / str(seed), kind, records)
        data = bytearray(path.read_bytes())
        at = rng.randrange(1, len(data.rstrip(b"\0")))
        data[at:] = b"" if cut else rng.randbytes(4) + data[at + 4 :]
        put(path, bytes(data))
        try:
            read = Read(path, tmp_path / "scratch", box_format="xyxy", source_format=None)
        except InputError:
            continue
        if cut:
            assert "cut short" in read.warnings
            assert told(read) == records[: len(read.kept)]
        elif not read.drops:  # a plain tar has no checksum of its members, and Parquet none of its footer
            assert len(read.kept) == len(records) if kind in ("tar", "parquet") else told(read) == records


def test_values_of_any_kind_never_crash(tmp_path):
    names = ["label", "labels", "caption", "objects", "bbox", "boxes", "width", "height", "id", "mask", "keypoints"]
    names += ["area", "category", "xmin", "name", "fields", "pose", "segmentation", "corners", "fractions", "text"]
    names += ["file_name", "image", "iscrowd", "json", "bytes", "split"]

    def value(rng, depth):
        kind = rng.randrange(4) if depth else 0
        if kind < 2:
            return rng.choice([None, True, -1, 3, 0.5, 1e308, 1 << 70, float("nan"), "", "a", "\ud800", [1, 2, 3, 4]])
        items = [value(rng, depth - 1) for _ in range(rng.randrange(5))]
        return items if kind == 2 else {rng.choice(names): item for item in items}

    rng = random.Random(0)
    described = [{rng.choice(names): value(rng, 3) for _ in range(4)} for _ in range(3000)]
    members = {
        f"{key}.{suffix}": content
        for key, each in enumerate(described)
        for suffix, content in (("jpg", b"x"), ("json", each))
    }

    read = Read(tar(tmp_path / "s.tar", members), fields="all", masks=True, box_format="xywh")

    assert len(read.samples) == len(described)
    assert {note.reason for note in read.drops.values()} == {"bad_record"}
