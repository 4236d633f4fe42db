"""Pixels of over 8 bits, transparency, large metadata, HEIC, and images too large to store."""

import io
import sys

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from shardwright import InputError, Settings, ShardwrightError
from tests.making import SIZE, Result, coco, encoded, image_entry, picture
from transforms_lib.conversion.write.adoption import is_corrected
from transforms_lib.dataset.manifest import LedgerLine

COLOR = np.asarray(picture()).astype(np.float64)
GREY = COLOR[..., 0]


def convert_files(folder, files, encoding="png", **settings):
    images = [image_entry(name, width=0, height=0) for name in files]
    source = coco(folder / "source", images, files={f"{name}.jpg": data for name, data in files.items()})
    return Result(source, encoding=encoding, **settings)


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, photometric="rgb" if values.ndim == 3 else "minisblack", **options)
    return file.getvalue()


def deep_files(low, high, types):
    """The picture, grey and in colour, with these values for black and white."""
    files = {}
    for name, levels in (("grey", GREY), ("color", COLOR)):
        values = low + levels * (high - low) / 255
        files |= {f"{name}-{kind}": tiff((values if "f" in kind else values.round()).astype(kind)) for kind in types}
        if "u2" in types:
            in_opencv_order = values[..., ::-1] if values.ndim == 3 else values
            files[f"{name}-png"] = cv2.imencode(".png", in_opencv_order.round().astype("u2"))[1].tobytes()
    return files


def assert_shows_the_picture(result, names):
    for name in names:
        expected = COLOR if name.startswith("color") else np.dstack([GREY] * 3)
        np.testing.assert_array_equal(result.records[name].pixels, expected, name)


def test_floats_are_on_0_to_1_and_integers_on_0_to_65535(tmp_path):
    files = deep_files(0, 1, ["f4", "f8"]) | deep_files(0, 65535, ["u2", "i4", "u4"])
    result = convert_files(tmp_path, files)

    assert result.ledger == []
    assert_shows_the_picture(result, files)


@pytest.mark.parametrize(
    ("low", "high", "types"), [(0, 4095, ["u2", "i4", "f4"]), (-1000, 3000, ["i2", "f4"]), (0, 2**32 - 1, ["u4"])]
)
def test_a_range_that_suits_no_image_stops_the_run_until_it_is_given(tmp_path, low, high, types):
    files = deep_files(low, high, types)
    with pytest.raises(ShardwrightError, match="--pixel-range"):
        convert_files(tmp_path, files)
    told = convert_files(tmp_path, files, pixel_range=f"{low},{high}")

    assert told.ledger == []
    assert_shows_the_picture(told, files)


def test_a_deep_tiff_is_turned_once_and_nan_is_black(tmp_path):
    turned = {"extratags": [(274, "H", 1, 6, True)]}
    files = {kind: tiff((COLOR * 4).astype(kind), **turned) for kind in ("u2", "f4")}
    files["nan"] = tiff(np.where(GREY > 100, GREY * 4, np.nan).astype("f4"))
    result = convert_files(tmp_path, files, pixel_range=(0, 1020))

    for kind in ("u2", "f4"):
        np.testing.assert_array_equal(result.records[kind].pixels, np.rot90(COLOR, -1))
    np.testing.assert_array_equal(result.records["nan"].pixels[..., 0], np.where(GREY > 100, GREY, 0))
    assert "NaN" in result.detail("nan")


def test_a_transparent_ground(tmp_path):
    ink = np.where(GREY > 128, 255, 0).astype(np.uint8)
    black, alpha = Image.new("L", SIZE), Image.fromarray(ink)
    rgba, palette = Image.merge("RGBA", [black] * 3 + [alpha]), Image.fromarray(ink // 255)
    palette.putpalette([9, 9, 9, 0, 0, 0])
    files = {
        **{format: encoded(rgba, format, lossless=True) for format in ("PNG", "WEBP", "TIFF")},
        "grey": encoded(Image.merge("LA", [black, alpha]), "PNG"),
        "palette": encoded(palette, "PNG", transparency=0),
        "gif": encoded(palette, "GIF", transparency=0),
        "keyed": encoded(palette.convert("RGB"), "PNG", transparency=(9, 9, 9)),
        "keyed-deep": encoded(Image.fromarray((255 - ink).astype("u2") * 100), "PNG", transparency=25500),
    }
    opaque = {"opaque": encoded(picture().convert("RGBA"), "PNG")}
    dropped, laid = (convert_files(tmp_path, files | opaque, background=ground) for ground in ("none", 200))

    assert dropped.reasons == {name: ["repaired alpha_dropped"] for name in files}
    assert laid.ledger == []
    for name in files:
        np.testing.assert_array_equal(laid.records[name].pixels[..., 1], np.where(ink, 0, 200), name)
    np.testing.assert_array_equal(laid.records["opaque"].pixels, COLOR)


def test_boxes_drawn_upright_in_an_export_that_states_the_stored_size(data, tmp_path):
    source = data / "untidy" / "upright_boxes"
    forced = Result(source, tmp_path / "forced", exif="force", size_mismatch="rescale").only

    assert forced.image.size == (48, 64)
    np.testing.assert_allclose(forced.boxes, [[32, 8, 40, 24]])
    assert "--exif force" in Result(source, tmp_path / "plain").summary["ledger"][0]["remedy"]


@pytest.mark.parametrize("settings", [{}, {"trust_images": True}])
def test_a_png_with_megabytes_of_metadata(tmp_path, settings):
    def with_text(add):
        add(text := PngImagePlugin.PngInfo())
        return encoded(format="PNG", pnginfo=text)

    large, plain = "x" * (3 << 20), encoded(format="PNG")
    files = {
        "color-icc": encoded(format="PNG", icc_profile=large.encode()),
        "color-xmp": with_text(lambda text: text.add_itxt("XML:com.adobe.xmp", large, "en", zip=True)),
        "color-text": with_text(lambda text: text.add_text("Comment", large, zip=True)),
        "color-many": with_text(lambda text: [text.add_text(f"k{n}", large[: 10**6], zip=True) for n in range(70)]),
        "color-small": with_text(lambda text: text.add_text("Comment", large[: 1 << 20], zip=True)),
    }
    chunk = files["color-text"][33 : 33 + len(files["color-text"]) - len(plain)]
    files["color-after"] = plain[:-12] + chunk + plain[-12:]
    result = convert_files(tmp_path, files, **settings)

    assert result.ledger == []
    assert_shows_the_picture(result, files)
    assert result.records["color-after"].encoded.image == plain
    assert result.records["color-small"].encoded.image == files["color-small"]


def heic(**options):
    pillow_heif.from_pillow(picture()).save(file := io.BytesIO(), quality=95, **options)
    return file.getvalue()


def test_heic_is_read_upright(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    result = convert_files(tmp_path, {"plain": heic(), "turned": heic(exif=exif.tobytes()), "cut": heic()[:-200]})

    assert result.reasons == {"cut": ["dropped_image corrupt_image"]}
    assert np.abs(result.records["plain"].pixels - COLOR).mean() < 4
    assert np.abs(result.records["turned"].pixels - np.rot90(COLOR, -1)).mean() < 4


def test_heic_without_the_extra_names_it_and_is_tried_again(tmp_path, monkeypatch):
    files = {"phone": heic(), "plain": encoded(), "text": b"no image"}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pillow_heif", None)
        result = convert_files(tmp_path, files, format="webdataset", shards=3, max_dropped=2)
    later = convert_files(tmp_path, files, format="webdataset", reuse=result.path)

    assert result.reasons == {"phone": ["dropped_image needs_heic_extra"], "text": ["dropped_image corrupt_image"]}
    assert "`heic` extra" in result.summary["ledger"][1]["remedy"]
    assert sorted(later.records) == ["phone", "plain"]
    assert (later.summary["shards_written"], later.summary["shards_reused"]) == (1, 2)


def test_an_image_too_wide_for_jpeg(tmp_path):
    sizes = {"wide": (65_501, 20), "tall": (20, 65_501), "widest": (65_500, 20)}
    files = {name: encoded(Image.new("L", size), "PNG") for name, size in sizes.items()}
    result = convert_files(tmp_path, files, encoding="jpeg", max_dropped=2)

    assert result.reasons == {name: ["dropped_image too_large"] for name in ("wide", "tall")}
    assert "--encoding png" in result.detail("wide")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"crop": 16384, "encoding": "float32"}, "--max-pixels"),
        ({"crop": 16384, "encoding": "float32", "max_pixels": 1 << 30}, "1 GiB"),
        ({"crop": 101, "max_pixels": 10_000}, "--max-pixels"),
        ({"resize": "letterbox", "size": 101, "max_pixels": 10_000}, "--max-pixels"),
        ({"pixel_range": "1,1"}, "rising order"),
    ],
)
def test_settings_that_no_image_could_meet_are_refused_at_once(settings, message):
    with pytest.raises(InputError, match=message):
        Settings.of(**settings)


@pytest.mark.parametrize(
    ("reason", "detail", "corrected"),
    [
        ("corrupt_image", "does not decode (Decompressed data too large for PngImagePlugin.MAX_TEXT_CHUNK)", True),
        ("corrupt_image", "does not decode (image file is truncated)", False),
        ("empty_mask", "neither polygons nor RLE (Expected `float`, got `array` - at `$[0][0]`)", True),
        ("empty_mask", "neither polygons nor RLE (Expected `float`, got `array` - at `$[0][0][0][0][0]`)", False),
    ],
)
def test_only_a_fault_that_was_corrected_makes_a_stored_shard_stale(reason, detail, corrected):
    assert is_corrected([], [LedgerLine("train", "1", "repaired", reason, detail)], Settings()) == corrected
