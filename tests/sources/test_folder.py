import pytest

from shardwright import InputError
from tests.making import Result, encoded, picture, put

pytestmark = pytest.mark.usefixtures("either_runner")

LITTER = (".DS_Store", "cat/._a.jpg", "cat/Thumbs.db", "__MACOSX/cat/a.jpg", "cat/.ipynb_checkpoints/a.jpg")


def folders(root, *names):
    for seed, name in enumerate(names):
        put(root / "source" / name, "1 2" if name.endswith((".txt", ".json")) else encoded(picture(seed=seed)))
    return root / "source"


@pytest.mark.parametrize("wrapper", ["", "pets/"])
def test_class_folders(tmp_path, wrapper):
    names = ["dog/a.jpg", "cat/a.jpg", "cat/a.PNG", "cat/sub/b.jpg", "background/c.jpg"]
    result = Result(folders(tmp_path, *(wrapper + name for name in (*names, *LITTER))))

    assert {name: record.label for name, record in result.records.items()} == dict(
        zip(names, [2, 1, 1, 1, 0], strict=True)
    )
    assert result.classes == [(0, 0, "background"), (1, 1, "cat"), (2, 2, "dog")]
    assert (result.ledger, result.warnings) == ([], "")


def test_one_table_serves_all_split_folders(tmp_path):
    source = folders(tmp_path, "train/cat/a.jpg", "train/dog/a.jpg", "Val/dog/b.jpg", "test/unlabelled.jpg")
    result = Result(source, split="val")

    assert (result.ids, result.only.label) == ({"val": ["dog/b.jpg"]}, 1)
    assert "1 images that are in no class folder" in result.warnings


def test_chosen_classes_count_from_zero(tmp_path):
    source = folders(tmp_path, "cat/a.jpg", "dog/a.jpg", "eel/a.jpg")
    result = Result(source, classes=put(tmp_path / "names", "eel\ncat"))

    assert {name: record.label for name, record in result.records.items()} == {"eel/a.jpg": 0, "cat/a.jpg": 1}
    assert Result(source, classes=result.path / "manifest.json").classes == result.classes


def test_an_output_inside_the_source_is_not_read_back(tmp_path):
    source = folders(tmp_path, "cat/a.jpg", "dog/a.jpg")
    Result(source, source / "shards")
    assert Result(source, source / "shards").summary["shards_written"] == 0


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.jpg", "b.jpg", "labels.mat"], "no annotations and no class folders"),
        (["train/a.jpg", "val/b.jpg", "labels.mat"], "no annotations and no class folders"),
        (["images/train/a.jpg", "labels/train/a.txt"], "a file for each image, such as labels/train/a.txt"),
        (["cat/a.jpg", "cat/a.json"], "a file for each image, such as cat/a.json"),
        ([], "does not exist, or is empty"),
    ],
)
def test_other_layouts_are_not_taken_for_class_folders(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        Result(folders(tmp_path, *names), tmp_path / "out")
