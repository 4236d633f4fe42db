"""`convert --tile`, against SAHI and against the whole image's own labels."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from shapely import Polygon, box

from shardwright import InputError, detection_loader, inspect, verify
from tests.making import Result, annotation, checksums, coco, encoded, image_entry, picture, put
from transforms_lib.images.tiles import joined, whole_of, windows

SIZE = 150, 100
TRIANGLE = [20, 10, 120, 10, 20, 90]


def large(folder, objects=({},), count=1, size=SIZE, **save):
    images = [image_entry(n, file_name=f"{n}.png", width=size[0], height=size[1]) for n in range(count)]
    files = {f"{n}.png": encoded(picture(size, n), "PNG", **save) for n in range(count)}
    return coco(folder, images, [annotation(n, **each) for n in range(count) for each in objects], files=files)


def tiles_of(result):
    return [(whole_of(name)[1], record) for name, record in result.records.items()]


@given(st.integers(1, 300), st.integers(1, 300), st.integers(16, 100), st.sampled_from([0, 0.1, 0.2, 0.5]))
def test_the_windows_are_sahis_and_join_into_the_image(width, height, side, overlap):
    # Imported here, since it loads torch in every worker that gets a step of this file.
    from sahi.slicing import get_slice_bboxes

    own = windows((width, height), side, overlap)
    assert list(map(list, own)) == get_slice_bboxes(height, width, side, side, False, overlap, overlap)
    image = np.arange(width * height).reshape(height, width)
    assert np.array_equal(
        joined((width, height), ((each, image[each.slices]) for each in own[:40]), -1) >= 0, covered(image, own[:40])
    )


def covered(image, own):
    mask = np.zeros(image.shape, bool)
    for each in own:
        mask[each.slices] = True
    return mask


def test_real_tiles_and_their_boxes_are_sahis(data, tmp_path):
    from sahi.slicing import slice_coco

    whole = json.loads((data / "coco/annotations/instances_val2017.json").read_text())
    images = whole["images"][:6]
    objects = [
        each | {"segmentation": []} for each in whole["annotations"] if each["image_id"] in {i["id"] for i in images}
    ]
    for each in objects:  # SAHI works in whole pixels
        each["bbox"] = [int(value) + (at > 1) for at, value in enumerate(each["bbox"])]
    file = put(tmp_path / "s/labels.json", json.dumps(whole | {"images": images, "annotations": objects}))
    theirs, _ = slice_coco(
        file, data / "coco/val2017", "out", tmp_path / "sahi", slice_height=256, slice_width=256, out_ext=".png"
    )

    result = Result(file, tmp_path / "out", images=data / "coco/val2017", tile=256, encoding="png")

    by_name = {record.annotation.file_name.replace("@", "_")[:-4]: record for record in result.records.values()}
    assert len(by_name) == len(theirs["images"])
    for image in theirs["images"]:
        stem, _, *window = image["file_name"][:-4].split("_")
        record = by_name["_".join([stem, *window])]
        boxes = [each["bbox"] for each in theirs["annotations"] if each["image_id"] == image["id"]]
        assert sorted(record.boxes.tolist()) == sorted([x, y, x + w, y + h] for x, y, w, h in boxes)
        assert np.array_equal(record.pixels, Image.open(tmp_path / "sahi" / image["file_name"]))


@pytest.mark.parametrize("format", ["webdataset", "tfrecord", "parquet"])
@pytest.mark.parametrize("resize", [{}, {"resize": "stretch", "size": 45}])
def test_every_label_is_cut_with_the_pixels(tmp_path, format, resize):
    points = [25, 15, 2, 110, 12, 1]
    source = large(tmp_path / "s", [{"bbox": [20, 10, 100, 80], "segmentation": [TRIANGLE], "keypoints": points}])
    whole = Result(source, masks=True, encoding="png").only

    result = Result(source, masks=True, encoding="png", tile=64, format=format, **resize)

    side = resize.get("size", 64)
    for window, record in tiles_of(result):
        about, mask = record.annotation, whole.masks[0][window.slices]
        assert np.array_equal(record.pixels, whole.image.crop(window).resize((side, side), Image.Resampling.BILINEAR))
        np.testing.assert_allclose(np.multiply(window[:2], about.scale) + about.offset, 0, atol=1e-4)
        assert (about.source_width, about.content_width) == (SIZE[0], side)
        assert len(record.boxes) == (mask.sum() >= 0.1 * whole.masks.sum())
        if len(record.boxes):
            assert np.array_equal(record.masks[0], Image.fromarray(mask).resize((side, side), Image.Resampling.NEAREST))
            np.testing.assert_allclose(record.boxes[0] * 64 / side, Image.fromarray(mask).getbbox(), atol=1e-3)
            moved = np.reshape(points, (2, 3)) - (*window[:2], 0)
            inside = ((moved[:, :2] >= 0) & (moved[:, :2] <= 64)).all(1, keepdims=True)
            np.testing.assert_allclose(record.keypoints[0], moved * (side / 64, side / 64, 1) * inside, atol=1e-3)
    assert len(result.records) == 6 and verify(result.path)["problems"] == []


def test_an_oriented_box_keeps_its_angle_and_class_masks_are_cut(tmp_path):
    shape = Polygon([(30, 10), (110, 70), (104, 78), (24, 18)])
    put(tmp_path / "a/images/a.png", encoded(picture(SIZE), "PNG"))
    put(tmp_path / "a/labelTxt/a.txt", "30 10 110 70 104 78 24 18 ship 0")
    for window, record in tiles_of(Result(tmp_path / "a", tile=64)):
        part = shape & box(*window)
        assert len(record.corners) == (part.area >= 0.1 * shape.area)
        for corners in record.corners + window[:2]:
            assert Polygon(corners).buffer(1e-3).contains(part) and shape.buffer(1e-3).contains(Polygon(corners))
            assert Polygon(corners).area < 1.6 * part.area

    mask = np.resize(np.uint8([0, 1, 2]).repeat(70), SIZE[::-1])
    put(tmp_path / "b/images/a.png", encoded(picture(SIZE), "PNG"))
    put(tmp_path / "b/masks/a.png", encoded(Image.fromarray(mask), "PNG"))
    for window, record in tiles_of(Result(tmp_path / "b", tile=64)):
        assert np.array_equal(record.class_mask, mask[window.slices])


@pytest.mark.parametrize(("format", "orientation"), [*(("JPEG", n) for n in range(1, 9)), ("TIFF", 1), ("TIFF", 6)])
def test_a_turned_photograph_is_cut_upright(tmp_path, format, orientation):
    file = put(tmp_path / f"s/a.{format}", encoded(picture(SIZE), format, orientation))
    upright = ImageOps.exif_transpose(Image.open(file))
    for window, record in tiles_of(Result(tmp_path / "s", tile=100, encoding="png")):
        assert np.array_equal(record.pixels, upright.crop(window))


def test_the_ledger_balances_and_names_what_no_tile_holds(tmp_path):
    boxes = [[45, 5, 20, 10], [0, 0, 150, 100], [5, 5, 2, 2], [200, 5, 5, 5]]
    source = large(tmp_path / "s", [{"bbox": each} for each in boxes], count=2)
    (source / "1.png").write_bytes(b"damaged")

    result = Result(source, tile=64, min_visible=0.5, min_box=3, drop_empty=True, max_dropped="100%")

    split = result.manifest["splits"]["train"]
    assert result.reasons["0"] == [f"dropped_object {each}" for each in ("box_too_small", "box_outside", "in_no_tile")]
    assert (split["read"], split["written"], split["dropped"]) == (7, 2, 5)
    assert (split["objects_read"], split["objects"], split["objects_dropped"]) == (9, 2, 7)
    assert (split["source_images"], split["source_objects"]) == (2, 8)
    assert json.loads(json.dumps(inspect(result.path)))["splits"]["train"]["source_images_written"] == 1
    assert sum(line["reason"] == "no_objects" for line in result.ledger) == 4


def measure(image, sample):
    return sample.with_fields(width=image.width)


def test_tiles_share_their_side_and_are_reused_and_are_the_same_on_a_cluster(tmp_path, as_on_a_cluster):
    source, settings = large(tmp_path / "s", count=12), {"tile": 64, "holdout": "val=0.4", "shards": 2, "step": measure}
    first = Result(source, **settings)
    sides = {split: {whole_of(name)[0] for name in names} for split, names in first.ids.items()}
    assert sides["train"].isdisjoint(sides["val"]) and len(sides["val"]) * 6 == len(first.ids["val"]) > 0
    assert checksums(Result(source, workers=2, **settings).path) == checksums(first.path)

    later = Result(large(tmp_path / "s", count=13), reuse=first.path, **settings)

    assert (later.summary["shards_written"], later.summary["shards_reused"]) == (2, 8)
    assert set(first.ids["val"]) <= set(later.ids["val"]) and len(later.records) == 13 * 6
    [(_, targets)] = detection_loader(later.path, "val", 100, fields=["width"])
    assert {target["width"].item() for target in targets} == {150}
    as_on_a_cluster()
    assert checksums(Result(tmp_path / "s", reuse=first.path, **settings).path) == checksums(later.path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"overlap": 0.3}, "without --tile"),
        ({"tile": 64, "crop": 32}, "--crop"),
        ({"tile": 64, "resize": "letterbox", "size": "64x32"}, "square"),
    ],
)
def test_settings_that_do_not_go_together(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        Result(large(tmp_path / "s"), **settings)


def test_a_resize_that_leaves_few_pixels_names_tiles(data, tmp_path):
    source, fit = data / "formats/large-aerial", {"resize": "letterbox", "size": 640, "format": "webdataset"}
    assert "--tile" in Result(source, tmp_path / "a", **fit).warnings
    assert "--tile" not in Result(source, tmp_path / "b", tile=1280, **fit).warnings
