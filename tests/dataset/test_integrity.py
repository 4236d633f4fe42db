"""A reader hands out the dataset that it opened, or says why it can't."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright import InputError, convert, open_dataset
from tests.making import annotation, coco, image_entry, put
from transforms_lib.dataset import snapshot
from transforms_lib.settings.conversion import FORMATS

SETTINGS = {"format": list(FORMATS), "shards": 3, "workers": 1}
each_format = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Twelve cats, as label 1 in `old` and label 2 in `new`. The two have the same images and file lengths."""
    root = tmp_path_factory.mktemp("versions")
    images = [image_entry(number) for number in range(12)]
    captions = [{"image_id": 0, "caption": "a cat"}]
    coco(root / "source", images, [*(annotation(number) for number in range(12)), *captions])
    for name, classes in (("old", "cat\ndog\n"), ("new", "dog\ncat\n")):
        convert(root / "source", root / name, classes=put(root / f"{name}.txt", classes), **SETTINGS)
    return root


@pytest.fixture
def out(versions, tmp_path):
    return shutil.copytree(versions / "old", tmp_path / "out")


def forget_checksums(path):
    """As a dataset of format 1's first release is, or a copy without the state folder."""
    shutil.rmtree(path / snapshot.CHECKSUMS)


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


@given(st.integers(0, 5 * snapshot.BLOCK), st.lists(st.integers(0, 5).map(lambda n: n * 8192) | st.integers(0, 90000)))
def test_the_sums_do_not_depend_on_the_pieces(size, cuts):
    data, sums = np.random.default_rng(size).bytes(size), snapshot.BlockSums()
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), size], strict=True):
        sums.update(data[start:end])
    assert sums.to_bytes()[:-4] == snapshot.block_sums(data)


def test_a_sum_is_crc32c():
    assert snapshot.block_sums(b"123456789").hex() == "e3069283"  # its check value in RFC 3720's polynomial


@each_format
@pytest.mark.parametrize("with_checksums", [True, False])
def test_a_pass_notices_any_changed_byte(out, format, with_checksums):
    if not with_checksums:
        forget_checksums(out)
    shard = open_dataset(out, format=format).shards[1]
    for position in [0, shard.bytes - 1, *np.random.default_rng(0).integers(shard.bytes, size=40)]:
        flip(out / shard.path, position)
        with pytest.raises(InputError, match=f"{shard.path} can't be read"):
            list(open_dataset(out, format=format))
        flip(out / shard.path, position)


@each_format
@pytest.mark.parametrize(("part", "with_checksums"), [("label", True), ("image", True), ("image", False)])
def test_one_record_is_checked_too(out, format, part, with_checksums):
    if not with_checksums:
        forget_checksums(out)
    dataset = open_dataset(out, format=format)
    path, wanted = out / dataset.shards[0].path, b"Unspecified" if part == "label" else dataset[0].encoded.image[-50:]
    flip(path, path.read_bytes().index(wanted))
    with pytest.raises(InputError, match=f"{path.name} can't be read.*checksum"):
        open_dataset(out, format=format)[0]


@pytest.mark.parametrize("name", ["vocab.json", "ids/train-00001.json", "webdataset/index/train-00001.idx"])
def test_the_small_files_are_checked(out, name):
    flip(out / name, -4)
    dataset = open_dataset(out)
    with pytest.raises(InputError, match=f"{name} can't be read"):
        dataset.vocabulary, dataset.ids, list(dataset)


def test_damaged_checksums_cost_no_record(out):
    for path in (out / snapshot.CHECKSUMS).iterdir():
        flip(path, 0)
    assert len(list(open_dataset(out))) == 12


@each_format
def test_a_missing_shard_is_an_error_before_the_first_record(out, format):
    dataset = open_dataset(out, format=format)
    (out / dataset.shards[-1].path).unlink()
    with pytest.raises(InputError, match=f"{dataset.shards[-1].path} can't be read: it is missing"):
        iter(dataset)


@pytest.mark.parametrize("with_checksums", [True, False])
def test_a_reader_says_that_its_dataset_was_replaced(versions, out, with_checksums):
    if not with_checksums:
        forget_checksums(out)
    opened = [open_dataset(out, format=format) for format in FORMATS]
    assert [dataset[0].labels.tolist() for dataset in opened] == [[1]] * 3

    convert(versions / "source", out, classes=versions / "new.txt", overwrite=True, **SETTINGS)

    for dataset in (*opened, *pickle.loads(pickle.dumps(opened))):
        for position in (1, 11):  # in a shard that it has read from, and in one that it has not
            with pytest.raises(InputError, match="was replaced"):
                dataset[position]
    assert open_dataset(out)[1].labels.tolist() == [2]


@each_format
def test_a_reader_keeps_its_dataset_when_a_link_moves_on(versions, tmp_path, format):
    latest = tmp_path / "latest"
    latest.symlink_to(versions / "old")
    dataset = open_dataset(latest, format=format)
    latest.unlink()
    latest.symlink_to(versions / "new")
    assert {record.labels.item() for record in dataset} == {1}


def test_a_manifest_that_is_only_touched_stops_no_reader(out):
    forget_checksums(out)
    dataset = open_dataset(out)
    put(out / "manifest.json", (out / "manifest.json").read_bytes())
    assert len(list(dataset)) == 12


@each_format
def test_a_record_is_in_its_dataset(versions, format):
    old, new = (open_dataset(versions / name, format=format) for name in ("old", "new"))
    assert old[5] in old and old.index(old[5]) == 5 and old.count(old[5]) == 1
    assert old[5] not in new and "5" in old and "none" not in old and len({old[5], old[5], old[6]}) == 2


def test_nothing_needs_fcntl(versions, tmp_path):
    program = f"""
import sys
sys.modules["fcntl"] = None
import shardwright
shardwright.convert({str(versions / "source")!r}, {str(tmp_path)!r}, workers=2)
import transforms_lib.loaders.items, transforms_lib.reports.inspection
print(len(list(shardwright.open_dataset({str(tmp_path)!r}))))
"""
    assert subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=True).stdout == b"12\n"
