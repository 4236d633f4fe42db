"""DOTA, KITTI, Cityscapes, ImageNet, ADE20K and the Hub's configurations, laid out as they are downloaded."""

import io
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from scipy.io import savemat

from shardwright import InputError, TooManyDroppedError
from tests.making import SIZE, Result, encoded, extract, picture, put
from tests.sources.reading import Read

CAR = "Car 0.25 1 -1.5 10 5 30 20 1.6 1.7 3.9 -16.5 2.4 58.5 1.57\n"
REGION = "DontCare -1 -1 -10 40 10 50 30 -1 -1 -1 -1000 -1000 -1000 -10\n"
DIAMOND = [30, 10, 45, 20, 30, 30, 15, 20]
WORDS = {"n01440764": "tench, Tinca tinca", "n02012849": "crane", "n03126707": "crane"}
SYNSETS = list(WORDS)
VAL = {f"ILSVRC2012_val_{number:08}": SYNSETS[at] for number, at in enumerate((2, 0, 1, 2), 1)}
TRAIN = {f"{synset}_{number}": synset for synset in SYNSETS for number in (1, 2)}
DEVKIT_IDS = dict(zip(SYNSETS, (2, 3, 1), strict=True))  # which are not in the synsets' order


def png(values):
    return encoded(Image.fromarray(np.asarray(values)), "PNG")


def test_the_real_dota(data):
    read = Read(data / "tasks/dota")
    objects = [item for sample in read.samples for item in sample.objects]
    assert (read.catalog.format, len(objects), sum(item.difficult for item in objects)) == ("dota", 587, 76)


@pytest.mark.usefixtures("either_runner")
def test_dota_as_it_is_downloaded(tmp_path):
    line = f"{' '.join(map(str, DIAMOND))} small-vehicle"
    for seed, split in enumerate(("train", "val")):
        put(tmp_path / f"s/{split}/images/P{seed}.png", encoded(picture(seed=seed), "PNG"))
        label = f"imagesource:GoogleEarth\r\ngsd:0.14\r\n{line} 0\r\n{line} 2\r\n{line}\r\n1 2 3 plane\r\n"
        put(tmp_path / f"s/{split}/labelTxt/P{seed}.txt", label)
        put(tmp_path / f"s/{split}/labelTxt_hbb/P{seed}.txt", "15 10 45 10 45 30 15 30 small-vehicle 0\n")

    result = Result(tmp_path / "s", max_dropped="50%")

    [record] = result.splits["val"]
    assert record.corners.reshape(-1, 8).tolist() == [DIAMOND] * 3
    assert [item.difficult for item in record.annotation.objects] == [False, True, False]
    assert result.reasons[record.id] == ["dropped_object bad_line"]


def test_the_real_kitti(data, tmp_path):
    result = Result(data / "tasks/kitti", tmp_path / "out")
    objects = [item for record in result.records.values() for item in record.annotation.objects]
    assert [sum(item.crowd == crowd for item in objects) for crowd in (False, True)] == [6, 4]
    assert [name for _, index, name in result.classes if index is None] == ["DontCare"]


@pytest.mark.usefixtures("either_runner")
@pytest.mark.parametrize("has_lists", [False, True])
def test_kitti_among_its_other_files(tmp_path, has_lists):
    for number in range(3):
        for seed, folder in enumerate(("training/image_2", "training/image_3", "testing/image_2")):
            put(tmp_path / f"s/{folder}/00000{number}.png", encoded(picture(seed=3 * number + seed), "PNG"))
        put(tmp_path / f"s/training/label_2/00000{number}.txt", CAR + REGION * 3)
        put(tmp_path / f"s/training/calib/00000{number}.txt", "P0: " + "7.2e+02 " * 12)
    for name, stems in {"train": "000000\n000001\n", "val": "000002\n"}.items() if has_lists else ():
        put(tmp_path / f"s/ImageSets/{name}.txt", stems)

    result = Result(tmp_path / "s", encoding="png")

    assert list(map(len, result.ids.values())) == ([2, 1] if has_lists else [3])
    [record] = (record for name, record in result.records.items() if "000002" in name)
    car, region, *_ = record.annotation.objects
    assert np.array_equal(record.pixels, picture(seed=6))
    assert (car.box, car.truncated, region.crowd) == ([10, 5, 30, 20], True, True)
    assert car.fields == {"truncation": 0.25, "occluded": 1, "alpha": -1.5, "rotation_y": 1.57} | {
        "dimensions": [1.6, 1.7, 3.9],
        "location": [-16.5, 2.4, 58.5],
    }


@pytest.mark.usefixtures("either_runner")
@pytest.mark.parametrize("is_as_downloaded", [False, True])
def test_cityscapes_gives_the_training_ids_of_its_own_script(data, tmp_path, is_as_downloaded):
    real, folders = data / "tasks/cityscapes", "val/frankfurt" * is_as_downloaded
    for file in real.glob("*/*"):
        if not (is_as_downloaded and "labelTrainIds" in file.name):
            put(tmp_path / "s" / file.parent.name / folders / file.name, file.read_bytes())

    result = Result(tmp_path / "s")

    differing = (result.only.class_mask != Image.open(next(real.glob("*/*labelTrainIds.png")))).mean()
    assert differing <= 0.003 * is_as_downloaded  # the sample's two files were shrunk apart
    assert (result.classes[0], result.classes[-1]) == ((0, 0, "road"), (18, 18, "bicycle"))
    assert list(result.ids) == ["val" if is_as_downloaded else "train"]


def ade20k(folder, values):
    for seed, split in enumerate(("training", "validation")):
        put(folder / f"images/{split}/ADE_{seed}.jpg", encoded(picture(seed=seed)))
        put(folder / f"annotations/{split}/ADE_{seed}.png", png(np.resize(values.repeat(10), SIZE[::-1])))
    return folder


def test_ade20ks_zero_becomes_the_void(tmp_path):
    source = ade20k(tmp_path / "s", np.uint8([0, 1, 3, 255]))
    put(source / "class_names.txt", "other\nwall\nbuilding\nsky\n")
    result = Result(source, reduce_zero_label=True)
    assert result.splits["validation"][0].class_mask[0, :40:10].tolist() == [255, 0, 2, 255]
    assert [(label, name) for label, _, name in result.classes] == [(0, "wall"), (1, "building"), (2, "sky")]


@pytest.mark.parametrize("format", ["webdataset", "tfrecord", "parquet"])
def test_masks_of_more_than_255_classes(tmp_path, format):
    source = ade20k(tmp_path / "s", np.uint16([0, 255, 256, 846, 65535]))
    result = Result(source, format=format, resize="letterbox", size=120, align="top-left")
    mask = result.splits["training"][0].class_mask
    assert (mask[0, :100:20].tolist(), mask[-1, 0]) == ([0, 255, 256, 846, 65535], 65535)


def image_of(stem):
    return encoded(picture(seed=[*TRAIN, *VAL].index(stem)))


def tar(files, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def devkit():
    kinds = [("ILSVRC2012_ID", int), ("WNID", object), ("words", object), ("num_children", int)]
    rows = sorted((DEVKIT_IDS[synset], synset, words, 0) for synset, words in WORDS.items())
    savemat(meta := io.BytesIO(), {"synsets": np.array([*rows, (4, "n00001740", "entity", 3)], kinds)})
    truth = "".join(f"{DEVKIT_IDS[synset]}\n" for synset in VAL.values()).encode()
    files = {"meta.mat": meta.getvalue(), "ILSVRC2012_validation_ground_truth.txt": truth}
    return tar({f"ILSVRC2012_devkit_t12/data/{name}": content for name, content in files.items()}, "w:gz")


def as_tars(folder):
    of_class = {
        f"{synset}.tar": tar({f"{stem}.JPEG": image_of(stem) for stem in TRAIN if TRAIN[stem] == synset})
        for synset in SYNSETS
    }
    put(folder / "ILSVRC2012_img_train.tar", tar(of_class))
    put(folder / "ILSVRC2012_img_val.tar", tar({f"{stem}.JPEG": image_of(stem) for stem in VAL}))
    put(folder / "ILSVRC2012_devkit_t12.tar.gz", devkit())


def as_folders(folder, below=""):
    for stem, synset in TRAIN.items():
        put(folder / below / f"train/{synset}/{stem}.JPEG", image_of(stem))
    for stem in VAL:
        put(folder / below / f"val/{stem}.JPEG", image_of(stem))


def as_kaggle(folder):
    as_folders(folder, "ILSVRC/Data/CLS-LOC")
    put(folder / "ILSVRC/Data/CLS-LOC/test/ILSVRC2012_test_00000001.JPEG", encoded())
    for stem, synset in list(TRAIN.items())[::2]:  # only half of them have boxes
        box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
        xml = f"<annotation><filename>{stem}</filename><object><name>{synset}</name>{box}</object></annotation>"
        put(folder / f"ILSVRC/Annotations/CLS-LOC/train/{synset}/{stem}.xml", xml)
    put(folder / "ILSVRC/ImageSets/CLS-LOC/val.txt", "".join(f"{stem} {n}\n" for n, stem in enumerate(VAL, 1)))
    put(folder / "LOC_synset_mapping.txt", "".join(f"{synset} {words}\n" for synset, words in WORDS.items()))
    rows = "".join(f"{stem},{synset} 1 1 9 9 \n" for stem, synset in VAL.items())
    put(folder / "LOC_val_solution.csv", f"ImageId,PredictionString\n{rows}")


def as_caffe(folder):
    as_folders(folder)
    put(folder / "synset_words.txt", "".join(f"{synset} {words}\n" for synset, words in WORDS.items()))
    put(folder / "val.txt", "".join(f"{stem}.JPEG {SYNSETS.index(synset)}\n" for stem, synset in VAL.items()))


def as_unpacked(folder):
    as_folders(folder)
    with tarfile.open(fileobj=io.BytesIO(devkit())) as archive:
        extract(archive, folder)


@pytest.mark.usefixtures("either_runner")
@pytest.mark.parametrize("lay_out", [as_tars, as_kaggle, as_caffe, as_unpacked])
def test_imagenet_as_people_have_it(tmp_path, lay_out):
    lay_out(tmp_path / "s")

    result = Result(tmp_path / "s", format="webdataset")

    assert result.summary["source_format"] == "imagenet"
    assert [(item["label"], item["name"], item["display_name"]) for item in result.manifest["classes"]] == [
        (label, *pair) for label, pair in enumerate(WORDS.items())
    ]
    for split, expected in (("train", TRAIN), ("val", VAL)):
        stored = {bytes(record.encoded.image): SYNSETS[record.label] for record in result.splits[split]}
        assert stored == {image_of(stem): synset for stem, synset in expected.items()}


def test_imagenets_tar_of_tars_alone_and_cut_short(tmp_path):
    as_tars(tmp_path / "s")
    file = shutil.move(tmp_path / "s/ILSVRC2012_img_train.tar", tmp_path / "renamed.tar")
    assert sorted(sample.class_name for sample in Read(file).samples) == sorted(TRAIN.values())
    with pytest.raises(TooManyDroppedError, match="cut short"):
        Result(put(tmp_path / "cut/ILSVRC2012_img_train.tar", file.read_bytes()[:13_000]).parent)


def test_imagenets_val_needs_its_classes(tmp_path):
    as_folders(tmp_path)
    with pytest.raises(InputError, match="LOC_val_solution"):
        Read(tmp_path)
    assert len(Read(tmp_path, split="train").samples) == len(TRAIN)


@pytest.mark.usefixtures("either_runner")
@pytest.mark.parametrize("default", ["", "  default: true\n"])
def test_one_configuration_of_the_hub(tmp_path, default):
    card = "---\nconfigs:\n"
    for seed, name in enumerate(("day", "night")):
        table = pa.table({"image": [{"bytes": encoded(picture(seed=seed)), "path": f"{name}.jpg"}], "label": [name]})
        (tmp_path / "s" / name).mkdir(parents=True)
        pq.write_table(table, tmp_path / f"s/{name}/train-00000-of-00001.parquet")
        card += f"- config_name: {name}\n  data_files:\n  - split: train\n    path: {name}/train-*\n"
    put(tmp_path / "s/README.md", f"{card}{default}---\n# Streets\n")

    assert Result(tmp_path / "s", configuration="day").only.annotation.name == "day"
    with pytest.raises(InputError, match="one of: day, night"):
        Result(tmp_path / "s", configuration="dusk" if default else None)
    assert not default or Result(tmp_path / "s").only.annotation.name == "night"
