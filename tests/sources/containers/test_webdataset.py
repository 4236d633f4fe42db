import tarfile

import pytest

from shardwright import InputError
from tests.making import coco, encoded, put, voc_xml
from tests.sources.containers.writers import JPEGS, Read, parquet, tar
from transforms_lib.storage import base

A, B, C = JPEGS[:3]


def link(target, kind=tarfile.LNKTYPE):
    info = tarfile.TarInfo()
    info.type, info.linkname = kind, target
    return info


def test_img2dataset_has_each_caption_once_and_its_tables_are_no_rival(tmp_path):
    meta = {"caption": "One,\ntwo.", "url": "http://x/1.jpg", "key": "000000000", "width": 256, "height": 256}
    tar(tmp_path / "00000.tar", {"000000000.jpg": A, "000000000.json": meta, "000000000.txt": meta["caption"]})
    parquet(tmp_path / "00000.parquet", [meta])
    put(tmp_path / "00000_stats.json", '{"count": 1}')

    read = Read(tmp_path, fields="url")

    assert (read.only.id, read.only.captions, read.only.width) == ("00000/000000000", ["One,\ntwo."], 0)
    assert read.only.fields == {"url": meta["url"]}
    assert read.warnings == ""


def test_timm_keeps_numbers_and_splits_and_keys_that_repeat(tmp_path):
    for name in ("imagenet-train-0000", "imagenet-train-0001", "imagenet-validation-00", "imagenet-extra-00"):
        tar(tmp_path / f"{name}.tar", {"a.jpg": A, "a.cls": "7", "a.json": {"label": 7, "filename": "a.JPEG"}})

    read = Read(tmp_path)

    assert [(sample.split, sample.id) for sample in read.samples] == [
        ("imagenet-extra", "imagenet-extra-00/a"),
        ("train", "imagenet-train-0000/a"),
        ("train", "imagenet-train-0001/a"),
        ("validation", "imagenet-validation-00/a"),
    ]
    assert (read.classes, read.warnings) == ([(7, "7")], "")


@pytest.mark.parametrize("given", [False, True])
def test_a_list_names_the_numbers(tmp_path, given):
    tar(tmp_path / "in" / "test" / "0.tar", {"s0.webp": A, "s0.cls": "1"})
    names = put(tmp_path / ("names.txt" if given else "in/classnames.txt"), "\ufeffcat\r\ndog\r\n")

    read = Read(tmp_path / "in", **({"classes": names} if given else {}))

    assert (read.only.split, read.only.class_name, read.classes) == ("test", "dog", [(0, "cat"), (1, "dog")])


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mode", ["", "gz", "xz"])
def test_long_names_links_and_litter(tmp_path, format, mode):
    long = "d" * 90 + "/é" + "k" * 60
    members = {
        "README.md": "hello",
        "./._x.jpg": b"litter",
        f"{long}.JPG": A,
        f"{long}.txt": "a",
        "../../b.rf.12.jpg": B,
        "../../b.rf.12.txt": "b",
        "c.jpg": C,
        "c.txt": "c",
        "d.jpg": link("c.jpg"),
        "d.txt": "d",
        "e.jpg": link("/etc/passwd", tarfile.SYMTYPE),
        "e.txt": "e",
    }
    shard = tar(tmp_path / f"s.tar.{mode}".rstrip("."), members, f"w:{mode}", format=format)

    read = Read(shard, tmp_path / "scratch")

    assert read.images == {f"s/{long}": A, "s/../../b": B, "s/c": C, "s/d": C}
    assert [sample.captions for sample in read.kept.values()] == [["a"], ["b"], ["c"], ["d"]]
    assert read.drops["s/e"].reason == "bad_record"
    assert (tmp_path / "scratch").exists() == bool(mode)


def test_labels_that_go_unread_are_named_and_can_be_chosen(tmp_path):
    members = {"a.jpg": A, "a.cls": "1", "a.json": {"coarse_label": "pet"}, "a.boxes.pyd": b"cos\nsystem\n"}
    shard = tar(tmp_path / "s.tar", members)

    assert "were not read: boxes.pyd, coarse_label." in Read(shard).warnings
    assert Read(shard, columns="class=coarse_label").only.class_name == "pet"
    with pytest.raises(InputError, match=r"has the 'nope'.*coarse_label"):
        Read(shard, columns="class=nope")


def test_two_images_are_a_guess_and_a_mask_is_not(tmp_path):
    shard = tar(tmp_path / "s.tar", {"a.left.jpg": A, "a.right.jpg": B})
    masked = tar(tmp_path / "m.tar", {"a.jpg": A, "a.seg.png": encoded(format="PNG")})

    with pytest.raises(InputError, match=r"--columns image=left\.jpg"):
        Read(shard)
    assert Read(shard, columns="image=right.jpg").images == {"s/a": B}
    assert Read(masked).only.class_mask
    assert not Read(masked, masks=False).only.class_mask


FOLDERS = {
    "class folders": {f"pets/{name}/{number}.jpg": A for name in ("cat", "dog") for number in range(20)},
    "coco": {**{f"images/{number}.jpg": A for number in range(20)}, "annotations.json": {"images": []}},
    "voc": {"a.jpg": A, "a.xml": voc_xml()},
    "yolo": {"a.jpg": A, "a.txt": "0 0.5 0.5 0.25 0.25\n"},
    "labelme": {"a.jpg": A, "a.json": {"shapes": [], "imagePath": "a.jpg"}},
}


@pytest.mark.parametrize("kind", FOLDERS)
def test_a_tar_of_a_folder_is_refused_with_what_to_do(tmp_path, kind):
    archive = tar(tmp_path / "data.tar", FOLDERS[kind])

    for source in (archive, tmp_path):
        with pytest.raises(InputError, match="Unpack"):
            Read(source)


def test_a_dataset_is_not_displaced_by_shards_that_lie_in_it(tmp_path):
    for name in ("cat", "dog"):
        put(tmp_path / "folders" / name / "1.jpg", A)
    for source, expected in ((tmp_path / "folders", "folder"), (coco(tmp_path / "coco"), "coco")):
        tar(source / "old" / "0.tar", {"a.jpg": A, "a.cls": "1"})

        read = Read(source)

        assert read.catalog.format == expected
        assert "--source-format webdataset" in read.warnings


def test_a_damaged_header_costs_its_neighbours_and_a_bad_member_its_record(tmp_path):
    members = {
        f"{key}.{suffix}": content for key in "abcde" for suffix, content in (("jpg", A), ("json", {"label": 1}))
    }
    shard = tar(tmp_path / "s.tar", members | {"e.json": "{"})
    put(shard, shard.read_bytes().replace(b"b.json", b"b.jsom"))

    read = Read(shard)

    assert list(read.kept) == ["s/a", "s/d"]
    assert "s.tar, byte" in read.drops["s/b"].detail
    assert "its .json can't be read" in read.drops["s/e"].detail


def test_a_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "ANY_RATIO_BYTES", 1 << 20)
    shard = tar(tmp_path / "s.tgz", {"a.jpg": A, "a.cls": "1", "b.jpg": A, "b.npy": bytes(8 << 20)}, "w:gz")

    with pytest.raises(InputError, match="200 times its size"):
        Read(shard)


def test_a_tar_of_bare_images_beside_their_labels_names_them(tmp_path):
    tar(tmp_path / "images.tar", {"a.jpg": A, "b.jpg": B})
    put(tmp_path / "labels.csv", "filename,label\na.jpg,cat\nb.jpg,dog\n")

    assert "labels.csv looks like rows of labels, which were not read" in Read(tmp_path).warnings
