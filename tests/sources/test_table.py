import json

import pytest

from shardwright import InputError
from tests.making import Result, encoded
from tests.sources.tabled import Read, as_lines, as_parquet, folder_with
from transforms_lib import storage
from transforms_lib.sources.bases.source import Strength
from transforms_lib.sources.files.listing import Origin
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.formats.table import Rows
from transforms_lib.sources.parsers import delimited

HEADER = "filename,class,xmin,ymin,xmax,ymax\n"
A, B = "a.jpg,cat,1,2,30.5,40\n", "b.jpg,dog,5,6,70,80\n"
BOXES = {"a.jpg": [("cat", 1, 2, 30.5, 40)], "b.jpg": [("dog", 5, 6, 70, 80)]}


@pytest.fixture
def read(tmp_path):
    def read_these(files, images=("a.jpg", "b.jpg"), **settings):
        files = files if isinstance(files, dict) else {"labels.csv": files}
        return Read(folder_with(tmp_path / str(len(list(tmp_path.iterdir()))), files, images), **settings)

    return read_these


@pytest.mark.parametrize(
    "text",
    [
        (HEADER + A + B).replace(",", ";").replace("30.5", "30,5"),
        (HEADER + A + B).replace(",", "\t"),
        (HEADER + A + B).replace(",", " | "),
        HEADER + A.replace("30.5", '"30,5"') + B,
        " File Name , CLASS,X Min,y_min,xMax,YMAX\n" + A + B,
        "Our labels, second try\n,,,,,\n\n" + HEADER + "\n" + A + ",,,,,\n" + B + "\n\n",
        "sep=;\n" + (HEADER + A + B).replace(",", ";"),
        HEADER + A + HEADER + B,
        f",{HEADER}0,{A}1,{B}",
        (HEADER + A + B).replace("\n", ",\r"),
        "a.jpg,1,2,30.5,40,cat\nb.jpg,5,6,70,80,dog\n".replace(",", ";"),
        "TRAIN,gs://x/a.jpg,cat,.005,.02,,,.1525,.4,,\nTRAIN,gs://x/b.jpg,dog,.025,.06,,,.35,.8,,\n",
        "a.jpg,1,2,30.5,40,cat\nb.jpg,5,6,70,80,dog\n",
        "image,label,x,y,width,height\na.jpg,cat,1,2,29.5,38\nb.jpg,dog,5,6,65,74\n",
        "image,name,x_center,y_center,w,h\na.jpg,cat,15.75,21,29.5,38\nb.jpg,dog,37.5,43,65,74\n",
        'image_id,label,bbox\na,cat,"[1.0, 2.0, 29.5, 38.0]"\nb,dog,[ 5  6 65 74]\n',
        'image,labels,boxes\na.jpg,[\'cat\'],"[[1, 2, 29.5, 38]]"\nb.jpg,dog,"(5, 6, 65, 74)"\n',
    ],
)
def test_ways_of_writing_boxes(read, text):
    found = read(text)
    assert (found.boxes, found.notes, found.warnings) == (BOXES, [], "")


def test_box_format_and_columns(read):
    text = 'pic,was,wo\na.jpg,cat,"1,2,30.5,40"\nb.jpg,dog,"5,6,70,80"\n'
    assert read(text, columns="image=pic,class=Was,bbox=wo", box_format="xyxy").boxes == BOXES
    for columns, message in [(None, "--columns class=was"), ("class=wer", "no column 'wer'"), ("hue=was", "no role")]:
        with pytest.raises(InputError, match=message):
            read(text, columns=columns)


def test_guesses_are_refused(read):
    fractions = "image,label,x,y,w,h\na.jpg,cat,0.5,0.5,0.1,0.2\n"
    with pytest.raises(InputError, match="--box-format"):
        read(fractions)
    assert read(fractions, box_format="cxcywh").boxes == {"a.jpg": [("cat", 90, 40, 110, 60)]}
    with pytest.raises(InputError, match=r"line 2, has 1,234, whose comma"):
        read(HEADER + 'a.jpg,cat,1,2,"1,234",40\n')
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read((HEADER + "a.jpg,chât,1,2,3,4\n").encode("cp1252"))


@pytest.mark.parametrize(
    "line", ["a.jpg,cat,1,x,3,4", "a.jpg,cat,1,2", "a.jpg,cat,1,5,2,5,3,5,4,5", 'a.jpg,"cat,1,2,3,4', ",cat,1,2,3,4"]
)
def test_a_bad_row_costs_one_object(read, line):
    found = read(f'{HEADER}{A}{line}\nb.jpg,"dog",5,6,70,80\n')
    [(reason, detail)] = found.notes
    assert (found.boxes, reason) == (BOXES, "bad_line")
    assert detail.startswith("labels.csv, line 3 ")


def test_one_row_does_not_change_what_the_others_mean(read):
    found = read(HEADER + "a.jpg,cat,0.1,0.1,0.5,0.5\n" * 2 + B + "b.jpg,dog,,,,\n")
    assert (found.boxes["a.jpg"], found.reasons) == ([("cat", 20, 10, 100, 50)] * 2, ["bad_line", "invalid_box"])


def test_a_bad_json_line_costs_one_row(read):
    lines = as_lines([{"file_name": "a.jpg", "text": "One"}, [], {"file_name": "b.jpg", "text": "\ud83d"}]) + '{"file'
    found = read({"metadata.jsonl": lines})
    assert found.each("captions") == {"a.jpg": ["One"]}
    assert found.reasons == ["bad_line"] * 3
    assert "line 3 has \\ud83d at column 33, which is half a surrogate pair" in found.notes[1][1]


def test_a_line_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(delimited, "LONGEST_LINE", 100)
    with pytest.raises(InputError, match="line 3, reaches the limit of 100"):
        read(HEADER + A + "x" * 200)


@pytest.mark.parametrize(
    ("text", "captions"),
    [
        ('image,caption\r\na.jpg,"One,\r\n""two"""\r\n', ['One,\n"two"']),
        ("image,caption\na.jpg,One, two\n", ["One, two"]),
        ('image\tcaption\na.jpg\t"One" two\na.jpg\t"Three\na.jpg\tFour\n', ['"One" two', '"Three', "Four"]),
        ("image_name| comment_number| comment\na.jpg| 0| One , two .\n", ["One , two ."]),
        ('Captions\na.jpg#0\t"One ""two"""\na.jpg#1\t" Three "\n', ['One "two"', '" Three "']),
        ("image,captions\na.jpg,['\\ud83d']\n", ["['\\ud83d']"]),
        ("image,caption_1,caption_2,caption_3\na.jpg,One,Two,\n", ["One", "Two"]),
        ("image,captions\na.jpg,\"['One', 'Two']\"\n", ["One", "Two"]),
    ],
)
def test_ways_of_writing_captions(read, text, captions):
    found = read(text, ["a.jpg"])
    assert (found.only.captions, found.notes, found.warnings) == (captions, [], "")


def test_flickrs_lists_and_lemmas(read):
    captions = "".join(f"{name}.jpg#0\tDogs run\n" for name in "abc")
    files = {"F.token.txt": captions, "F.lemma.txt": captions.replace("Dogs", "Dog")}
    lists = {"F.trainImages.txt": "a.jpg\nunlabelled.jpg\n", "val.txt": "b\n"}
    found = read(files | lists, [f"images/{name}.jpg" for name in "abc"])

    assert found.each("split") == {"a.jpg": "train", "b.jpg": "val"}
    assert found.each("captions") == {"a.jpg": ["Dogs run"], "b.jpg": ["Dogs run"]}
    assert "no split's list names: c.jpg" in found.warnings
    assert "Skipped tables: F.lemma.txt" in found.warnings


def test_open_images(read):
    header = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsTruncated,IsGroupOf\n"
    files = {
        "validation-annotations-bbox.csv": header + "0e1,xclick,/m/01,1,0.1,0.5,0.2,1,0,-1,1\n",
        "validation-annotations-human-imagelabels.csv": "ImageID,Source,LabelName,Confidence\n0e1,human,/m/02,1\n",
        "class-descriptions-boxable.csv": '/m/01,"Tin can, empty"\n/m/02,Dog\n',
    }
    found = read(files, ["validation/0e1.jpg"], fields="IsOccluded")
    [item] = found.only.objects

    assert found.boxes == {"0e1.jpg": [("Tin can, empty", 20, 20, 100, 100)]}
    assert (found.only.split, item.crowd, item.truncated, item.fields) == ("validation", True, False, {"IsOccluded": 0})
    assert "Skipped tables: validation-annotations-human-imagelabels.csv" in found.warnings


def test_a_competitions_classes_keep_their_numbers(tmp_path):
    files = {
        "train.csv": "id_code,diagnosis,site\na,10,007\nb,2,12\nc,,\nc,,\n",
        "test.csv": "id_code\na\n",
        "sample_submission.csv": "id_code,diagnosis\na,0\n",
        **{
            f"{name}.png": encoded() for name in ("train_images/a", "train_images/b", "train_images/c", "test_images/a")
        },
    }
    result = Result(folder_with(tmp_path / "source", files, ()), fields="site")

    assert {name: record.annotation.label for name, record in result.records.items()} == {"a.png": 10, "b.png": 2}
    assert result.records["a.png"].fields == {"site": "007"}
    assert result.reasons == {"c": ["dropped_image missing_label"]}
    assert "sample_submission.csv" in result.warnings


def test_the_ledger_balances_whatever_the_rows(tmp_path):
    rows = f"{HEADER}{A}a.jpg,cat,?,,,\ngone.jpg,cat,1,2,3,4\ngone.jpg,cat\n,cat,1,2,3,4\nstray\n"
    result = Result(folder_with(tmp_path / "source", {"labels.csv": rows, "a.jpg": encoded()}, ()), max_dropped="90%")

    assert result.only.boxes.tolist() == [[1, 2, 30.5, 40]]
    assert sorted(line["reason"] for line in result.ledger) == ["bad_line"] * 4 + ["missing_image"]


def test_a_column_for_each_class(read):
    files = {"valid/_classes.csv": "filename, cat, dog\na.jpg, 0, 1\nb.jpg, 1, 1\n"}
    found = read(files)
    assert (found.each("classes"), found.reasons) == ({"a.jpg": ["dog"], "b.jpg": ["cat", "dog"]}, [])

    found = read(files, fields="classes")
    assert found.each("fields") == {"a.jpg": {"classes": ["dog"]}, "b.jpg": {"classes": ["cat", "dog"]}}
    assert (set(found.each("class_name").values()), found.notes) == ({None}, [])


def test_unread_labels_are_named(read):
    text = "image,text,EncodedPixels,x,y,w,h,photographer\na.jpg,STOP,1 2,1,2,3,4,me\n"
    found = read(text)
    assert "not read: EncodedPixels, text. Read one with --columns" in found.warnings
    assert "no class, so each is 'object'" in found.warnings
    assert read(text, columns="class=text", fields="all").boxes == {"a.jpg": [("STOP", 1, 2, 4, 6)]}


def test_objects_as_a_list_with_masks_and_own_ids(read):
    item = {"bbox": [1, 2, 3, 4], "category_id": 5, "iscrowd": 1, "segmentation": [[1, 2, 4, 2, 4, 6]], "score": 0.5}
    rows = [{"file_name": "a.jpg", "image_id": 9, "split": "Val", "objects": [item]}]
    sample = read({"metadata.jsonl": as_lines(rows)}, masks=True, fields="score").only
    [found] = sample.objects

    assert (sample.id, sample.split, found.name, found.crowd, found.fields) == ("9", "val", "5", True, {"score": 0.5})
    assert json.loads(found.segmentation) == item["segmentation"]


@pytest.mark.parametrize("union", ["all.csv", "trainval.csv", "train_val.csv"])
def test_a_union_beside_its_parts_counts_once(read, union):
    found = read(
        {
            union: HEADER + B + "images/" + A,
            "train.csv": HEADER + A,
            "val.csv": HEADER + B.upper().replace("DOG", "dog"),
        },
        ["images/a.jpg", "images/b.jpg"],
    )
    assert sorted((sample.split, sample.id, len(sample.objects)) for sample in found.samples) == [
        ("train", "a.jpg", 1),
        ("val", "b.jpg", 1),
    ]


def test_a_copy_of_the_table_and_images_within_their_folder_counts_once(read):
    files = {"set/results.csv": HEADER + A, "set/images/results.csv": HEADER + A}
    found = read(files, ["set/images/a.jpg", "set/images/images/a.jpg"])
    assert (found.boxes, found.notes) == ({"a.jpg": BOXES["a.jpg"]}, [])


@pytest.mark.parametrize("name", ["metadata.json", "metadata.jsonl"])
@pytest.mark.parametrize("write", [json.dumps, as_lines])
def test_json_is_told_by_its_content(read, name, write):
    rows = [{"file_name": "a.jpg", "text": "One"}, {"file_name": "b.jpg", "text": "Two"}]
    assert read({name: write(rows)}).each("captions") == {"a.jpg": ["One"], "b.jpg": ["Two"]}


def test_two_files_that_disagree_are_refused(read):
    with pytest.raises(InputError, match=r"new\.csv and .*old\.csv have objects for image a\.jpg"):
        read({"old.csv": HEADER + A, "new.csv": HEADER + A.replace("40", "41")})


def test_no_row_takes_the_image_of_its_namesake(read):
    found = read(f"{HEADER}x/{A}y/{A.replace('cat', 'dog')}", ["x/a.jpg"])
    assert (found.boxes, found.reasons) == ({"x/a.jpg": BOXES["a.jpg"]}, ["missing_image"])

    files = {f"train/{folder}/metadata.csv": f"file_name,text\na.jpg,In {folder}\n" for folder in "xy"}
    samples = read(files, ["train/x/a.jpg", "train/y/a.jpg"]).samples
    assert {sample.id: sample.captions for sample in samples} == {"x/a.jpg": ["In x"], "y/a.jpg": ["In y"]}


@pytest.mark.parametrize(
    "files",
    [
        {"README.txt": "About\n\ncat/0.jpg, for one, is a cat.\nSo is this, and that.\n"},
        {"train.txt": "cat/0.jpg\ndog/1.jpg\n"},
        {"results.csv": "epoch,train/box_loss,metrics/mAP50(B)\n0,1.2,0.5\n1,1.1,0.6\n"},
        {"classes.csv": "id,label\n0,dog\n1,cat\n"},
        {"labels.csv": "filepaths,labels\ncat/0.jpg,cat\ndog/1.jpg,dog\n"},
        {"labels.csv": "image,label\n0.jpg,3\n1.jpg,5\n"},
        {"credits.csv": "file,photographer\n0.jpg,Ann\n1.jpg,Bo\n"},
        {"shard.parquet": as_parquet([{"image": {"bytes": b"", "path": "0.jpg"}, "file": "0.jpg", "text": "A"}])},
        {"results.json": [{"image_id": 0, "category_id": 1, "bbox": [1, 2, 3, 4]}]},
        {"broken.parquet": b"PAR1", "empty.csv": "", "noise.jsonl": bytes(range(256))},
    ],
)
def test_other_files_are_no_table(tmp_path, files):
    origin = Origin(str(folder_with(tmp_path, files, ["cat/0.jpg", "dog/1.jpg"])))
    evidence = Rows.detect(Overview.of(origin, origin.listings(storage.walk(origin.root))))
    assert evidence is None or evidence.strength == Strength.HINT


def test_a_table_that_says_more_than_the_folders_beats_them(read):
    found = read(
        "image,label\nday1/a.jpg,cat\nday1/b.jpg,dog\nday2/c.jpg,cat\n", ["day1/a.jpg", "day1/b.jpg", "day2/c.jpg"]
    )
    assert found.each("class_name") == {"day1/a.jpg": "cat", "day1/b.jpg": "dog", "day2/c.jpg": "cat"}
