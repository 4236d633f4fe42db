import random
import stat
import zipfile

import msgspec
import pytest

from shardwright import InputError
from tests.making import Result, numbered_coco, put, voc, voc_xml
from tests.sources.containers.writers import JPEGS, Read, tfrecord, zip_of
from transforms_lib import storage
from transforms_lib.storage import base
from transforms_lib.storage import zip as zip_files

A, B = JPEGS[:2]


def written(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def sharded(folder):
    tfrecord(folder / "val" / "s.tfrecord", [{"image": image, "label": 1} for image in JPEGS])
    return folder


def classified(folder):
    return put(folder / "val" / "cat" / "1.jpg", A).parents[2]


@pytest.mark.parametrize(
    "make", [lambda to: numbered_coco(to, 3), lambda to: voc(to, {"a": voc_xml()}), sharded, classified]
)
@pytest.mark.parametrize(("top", "method"), [("", zipfile.ZIP_STORED), ("a b/data/", zipfile.ZIP_DEFLATED)])
def test_a_zip_reads_as_its_folder(tmp_path, make, top, method):
    folder = make(tmp_path / "folder")
    archive = zip_of(folder, tmp_path / "download" / "data.ZIP", top, method)
    put(archive.with_name("README.md"), "hello")

    def told(source):
        read = Read(source, tmp_path / "scratch")
        return [msgspec.structs.replace(sample, image=None) for sample in read.samples], read.images, read.catalog

    assert told(archive) == told(archive.parent) == told(folder)


def test_a_zip_beside_unpacked_files_changes_nothing_and_a_folder_may_be_named_so(tmp_path):
    folder = numbered_coco(tmp_path / "data.zip", 2)
    zip_of(numbered_coco(tmp_path / "other", 3), folder / "more.zip")

    assert len(Read(folder).kept) == 2


def test_several_zips_are_refused_with_what_to_do(tmp_path):
    for name in ("a", "b"):
        written(tmp_path / f"{name}.zip", {"cat/1.jpg": A})

    with pytest.raises(InputError, match=r"a\.zip.*Unpack"):
        Read(tmp_path)


def test_names_litter_and_links(tmp_path):
    inside, outside = zipfile.ZipInfo("d/dog/2.jpg"), zipfile.ZipInfo("d/dog/3.jpg")
    inside.external_attr = outside.external_attr = (stat.S_IFLNK | 0o777) << 16
    members = {
        "d\\cafXX\\1.jpg": A,
        "/d/dog/1.jpg": B,
        "__MACOSX/d/._1.jpg": "x",
        inside: "1.jpg",
        outside: "/etc/passwd",
    }
    archive = written(tmp_path / "a.zip", members)
    put(archive, archive.read_bytes().replace(b"cafXX", "café".encode()))  # UTF-8 that does not say so

    result = Result(archive)

    assert result.ids == {"train": ["café/1.jpg", "dog/1.jpg", "dog/2.jpg"]}
    assert result.records["dog/2.jpg"].encoded.image == B
    assert result.reasons == {"dog/3.jpg": ["dropped_image missing_image"]}


def test_a_damaged_member_costs_that_image(tmp_path):
    archive = written(tmp_path / "a.zip", {"cat/1.jpg": A, "dog/1.jpg": B}, zipfile.ZIP_STORED)
    put(archive, archive.read_bytes().replace(B, B[:-9] + b"\1" + B[-8:]))

    assert Result(archive).reasons == {"dog/1.jpg": ["dropped_image corrupt_image"]}


def with_password(data):
    at = data.index(b"PK\x01\x02") + 8
    return data[:at] + b"\1" + data[at + 1 :]


@pytest.mark.parametrize(
    ("members", "method", "change", "message"),
    [
        ({"../cat/1.jpg": A}, 0, bytes, "leads outside"),
        ({"cat/1.jpg": A}, 0, with_password, "password"),
        ({"cat/1.jpg": A}, zipfile.ZIP_BZIP2, bytes, "another method"),
        ({"cat/1.jpg": A}, 0, lambda data: data[:-30], "not a whole zip"),
        ({"cat/1.jpg": bytes(4 << 20)}, zipfile.ZIP_DEFLATED, bytes, "200 times"),
        ({f"cat/{number}.jpg": "" for number in range(99)}, 0, bytes, "lists its members"),
        ({"inner.zip": "PK"}, 0, bytes, "Unpack"),
    ],
)
def test_refusals(tmp_path, monkeypatch, members, method, change, message):
    monkeypatch.setattr(base, "ANY_RATIO_BYTES", 1 << 20)
    monkeypatch.setattr(zip_files, "MAX_DIRECTORY_BYTES", 1000)
    archive = written(tmp_path / "a.zip", members, method)
    put(archive, change(archive.read_bytes()))

    with pytest.raises(InputError, match=message):
        Read(archive)


def test_names_in_the_formats_own_code_page(tmp_path):
    archive = written(tmp_path / "a.zip", {"cafX/1.jpg": A, "tea/1.jpg": A}, 0)
    put(archive, archive.read_bytes().replace(b"cafX/", "café/".encode("cp437")))

    assert sorted(Read(archive).kept) == sorted(zipfile.ZipFile(archive).namelist()) == ["café/1.jpg", "tea/1.jpg"]


def test_any_span_of_a_deflated_member(tmp_path, monkeypatch):
    monkeypatch.setattr(zip_files, "_BLOCK", 1000)
    monkeypatch.setattr(zip_files, "_FEED", 70)
    rng = random.Random(0)
    data = b"".join(rng.choice([bytes(rng.randrange(3000)), rng.randbytes(rng.randrange(3000))]) for _ in range(20))
    archive = written(tmp_path / "a.zip", {"a.bin": data})

    for _ in range(200):
        start, length = rng.randrange(len(data) + 10), rng.randrange(5000)
        assert storage.read(f"{archive}/a.bin", start, length) == data[start : start + length]
