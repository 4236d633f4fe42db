"""A result that is not believable is not committed, whatever the format was."""

import pytest

from shardwright import InputError, TooManyDroppedError
from tests.making import Result, annotation, coco, image_entry, put, voc, voc_object, voc_xml
from tests.sources.containers.writers import JPEGS, tar


def refused(source, message, **settings):
    with pytest.raises(TooManyDroppedError, match=message):
        Result(source, source.with_name("refused"), **settings)
    assert not (source.with_name("refused") / "manifest.json").exists()


def test_a_small_split_that_loses_most_of_its_images(tmp_path):
    source = voc(tmp_path / "source", dict.fromkeys("abcde", voc_xml()), {"train": "a\nb", "val": "c\nd\ne"})
    for name in "cd":
        (source / f"JPEGImages/{name}.jpg").unlink()

    refused(source, "'val' would lose 2 of its 3 images")
    refused(source, "'val' would lose 2 of its 3 images", max_dropped="50%")
    assert Result(source, max_dropped="70%").ids["val"] == ["e"]


def test_a_split_that_loses_most_of_its_objects(tmp_path):
    source = voc(tmp_path / "source", {"a": voc_xml(voc_object() + voc_object(box=[90, 90, 99, 99]) * 2)})

    refused(source, r"would lose 2 of its 3 objects.*box_outside")
    assert len(Result(source, max_dropped=2).only.boxes) == 1


def test_most_boxes_clipped(tmp_path):
    source = voc(tmp_path / "source", {"a": voc_xml(voc_object(box=[40, 20, 99, 99]) * 6)})

    refused(source, "6 of 6 boxes reach well over an edge")
    assert len(Result(source, max_dropped="100%").only.boxes) == 6


@pytest.mark.parametrize("settings", [{"crop": 4}, {"min_box": 30}, {"classes": "voc"}])
def test_what_was_asked_for_never_counts(tmp_path, settings):
    objects = [annotation(bbox=[0, 0, 5, 5])] * 9
    source = coco(tmp_path / "source", [image_entry()], objects, [{"id": 1, "name": "ant"}])

    assert Result(source, **settings).manifest["splits"]["train"]["objects_dropped"] == 9


def test_a_cut_shard_counts_for_the_records_that_it_lost(tmp_path):
    for name in "ab":
        members = {
            f"{number}.{suffix}": own for number in range(30) for suffix, own in (("jpg", JPEGS[0]), ("cls", "1"))
        }
        shard = tar(tmp_path / f"source/{name}.tar", members)
    put(shard, shard.read_bytes()[: shard.stat().st_size // 3])

    refused(shard.parent, r"may be lost from b\.tar")
    assert 38 < len(Result(shard.parent, max_dropped=25).records) < 42


def test_numbers_in_one_split_and_names_in_another(tmp_path):
    for split, names in (("train", ["ant", "bee"]), ("val", ["0", "1"])):
        members = {f"{name}.{suffix}": own for name in names for suffix, own in (("jpg", JPEGS[0]), ("cls", name))}
        tar(tmp_path / f"source/{split}.tar", members)

    with pytest.raises(InputError, match="--rename NUMBER=NAME"):
        Result(tmp_path / "source")
    renamed = Result(tmp_path / "source", rename={"0": "ant", "1": "bee"})
    assert [name for *_, name in renamed.classes] == ["ant", "bee"]
