import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.making import CORNERS, SIZE, Result, annotation, coco, encoded, image_entry, picture, put


def convert_files(folder, files, sizes=None, **settings):
    images = [image_entry(name, **(sizes or {}).get(name, {})) for name in files]
    return Result(coco(folder / "source", images, files={f"{n}.jpg": data for n, data in files.items()}), **settings)


def pillow(data):
    return Image.open(io.BytesIO(data))


def assert_close(actual, expected):
    assert np.asarray(actual).shape == np.asarray(expected).shape
    assert np.abs(np.asarray(actual, int) - np.asarray(expected, int)).mean() < 6


KINDS = {
    **{mode: encoded(picture().convert(mode), "PNG") for mode in ("L", "P", "1", "LA", "RGB")},
    "RGBA": encoded(Image.merge("RGBA", [*picture().split(), picture(seed=1).convert("L")]), "PNG"),
    "transparent": encoded(picture().convert("P"), "PNG", transparency=bytes(range(9))),
    "CMYK": encoded(picture().convert("CMYK")),
    "grey": encoded(picture().convert("L")),
    "progressive": encoded(progressive=True),
    "trailing": encoded() + b"\0after the end",
    "MPO": encoded(format="MPO", save_all=True, append_images=[picture(seed=2)]),
    **{format: encoded(format=format) for format in ("WEBP", "BMP", "GIF", "TIFF")},
}


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize(("encoding", "format"), [("png", "PNG"), ("jpeg", "JPEG")])
def test_every_kind_of_image_named_jpg_is_stored_as_rgb_in_the_stated_encoding(tmp_path, encoding, format):
    result = convert_files(tmp_path, KINDS, encoding=encoding, background="none")

    assert result.reasons == {"RGBA": ["repaired alpha_dropped"]}  # no pixel has a transparent entry of the palette
    for name, data in KINDS.items():
        record, expected = result.records[name], pillow(data).convert("RGB")
        assert pillow(record.encoded.image).format == format
        if encoding == "png":
            np.testing.assert_array_equal(record.pixels, expected)
        elif name not in ("1", "P", "transparent", "GIF"):  # dithering is beyond a JPEG
            assert_close(record.pixels, expected)
    for name in ("RGB",) if encoding == "png" else ("grey", "progressive", "trailing"):
        assert result.records[name].encoded.image == KINDS[name]


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bit_grey_is_scaled(tmp_path, format):
    levels = np.arange(SIZE[0] * SIZE[1]).reshape(SIZE[::-1]) % 256
    result = convert_files(
        tmp_path, {"a": encoded(Image.fromarray((levels * 257).astype(np.uint16)), format)}, encoding="raw"
    )

    np.testing.assert_array_equal(result.only.pixels, np.dstack([levels] * 3))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("settings", [{}, {"encoding": "png"}, {"resize": "longest", "size": 30}, {"exif": "ignore"}])
def test_exif_orientation(tmp_path, format, settings):
    upright, stored, none = {"width": 40, "height": 60}, {}, {"width": 0, "height": 0}
    by_flag = settings.get("exif") != "ignore"
    cases = {  # orientation, stated size, whether it is turned
        **{f"upright{value}": (value, upright, True) for value in (5, 6, 7, 8)},
        "stored": (6, stored, False),
        "sizeless": (8, none, by_flag),
        **{f"unsettled{value}": (value, stored, by_flag) for value in (2, 3, 4)},
    }
    files = {name: encoded(format=format, orientation=case[0]) for name, case in cases.items()}
    result = convert_files(tmp_path, files, {name: case[1] for name, case in cases.items()}, **settings)

    for name, (orientation, _, turned) in cases.items():
        record, tagged = result.records[name], pillow(encoded(format="PNG", orientation=orientation))
        expected = ImageOps.exif_transpose(tagged) if turned else picture()
        assert (record.annotation.source_width, record.annotation.source_height) == expected.size
        assert_close(record.pixels, expected.resize(record.image.size, Image.Resampling.BILINEAR))
        np.testing.assert_allclose(record.boxes / record.annotation.scale[0], [CORNERS])
        assert 0x0112 not in pillow(record.encoded.image).getexif()
        assert result.reasons[name] == ["repaired exif_applied" if turned else "repaired exif_ignored"]


def test_an_image_left_as_stored_loses_its_tag_and_no_quality(tmp_path):
    data = encoded(orientation=6)
    np.testing.assert_array_equal(pillow(convert_files(tmp_path, {"a": data}).only.encoded.image), pillow(data))


def test_an_orientation_out_of_range_is_none(tmp_path):
    files = {str(value): encoded(orientation=value) for value in (0, 9, 65535)}
    result = convert_files(tmp_path, files)

    assert result.ledger == []
    assert {name: record.encoded.image for name, record in result.records.items()} == files


@pytest.mark.parametrize("settings", [{}, {"encoding": "png"}, {"resize": "stretch", "size": 16}])
def test_unreadable_images_are_dropped_and_the_run_goes_on(tmp_path, settings):
    whole, png = encoded(quality=100), encoded(format="PNG")
    bad = {
        "empty": b"",
        "text": b"<html>404</html>",
        "header": whole[:100],
        "cut": whole[:-400],
        "cut-and-ended": whole[:-400] + b"\xff\xd9",
        "cut-png": png[:-400],
    }
    source = coco(tmp_path / "source", [image_entry(name) for name in (*bad, "good", "absent", "link")], files={})
    for name, data in {**bad, "good": whole}.items():
        put(source / f"{name}.jpg", data)
    (source / "link.jpg").symlink_to("nowhere")
    result = Result(source, max_dropped=8, **settings)

    assert list(result.records) == ["good"]
    assert result.reasons == {
        **{name: ["dropped_image corrupt_image"] for name in bad},
        **{name: ["dropped_image missing_image"] for name in ("absent", "link")},
    }
    split = result.manifest["splits"]["train"]
    assert [split[key] for key in ("read", "written", "dropped", "objects", "objects_dropped")] == [9, 1, 8, 1, 8]


def test_trust_images_checks_only_the_header(tmp_path):
    result = convert_files(tmp_path, {"cut": encoded(quality=100)[:-400], "text": b"no"}, trust_images=True)
    assert list(result.records) == ["cut"]


def png_claiming(width, height):
    data = encoded(format="PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    result = convert_files(tmp_path, {"huge": png_claiming(20_000, 10_001), "good": encoded()})

    assert result.reasons == {"huge": ["dropped_image too_large"]}
    assert "20000x10001" in result.detail("huge")


def test_a_stated_size_that_is_absent_or_zero_is_the_images(tmp_path):
    sizes = {"zero": {"width": 0, "height": 0}, "null": {"width": None, "height": None}, "text": {"width": "60"}}
    result = convert_files(tmp_path, dict.fromkeys(sizes, encoded()), sizes)

    assert result.ledger == []
    assert [(r.annotation.source_width, r.boxes.tolist()) for r in result.records.values()] == [(60, [CORNERS])] * 3


def test_a_stated_size_that_differs(tmp_path):
    square = [[10, 10, 30, 10, 30, 20, 10, 20]]
    annotations = [annotation(bbox=[10, 10, 20, 10], area=200, segmentation=square, keypoints=[10, 10, 2])]
    source = coco(tmp_path / "source", [image_entry(1, width=120, height=80), image_entry(2)], annotations)

    dropped = Result(source, max_dropped=1)
    assert dropped.reasons == {"1": ["dropped_image size_mismatch"]}
    assert all(part in dropped.detail("1") for part in ("120x80", "60x40", "--size-mismatch rescale", "keep"))
    for mode, factor, reason in (("rescale", 0.5, "size_rescaled"), ("keep", 1, "size_kept")):
        result = Result(source, size_mismatch=mode, masks=True)
        record = result.records["1"]
        np.testing.assert_array_equal(record.boxes, np.array([[10, 10, 30, 20]]) * factor)
        assert record.annotation.objects[0].area == record.masks.sum() == 200 * factor**2
        assert record.keypoints.tolist() == [[[10 * factor, 10 * factor, 2]]]
        assert result.reasons == {"1": [f"repaired {reason}"]}
