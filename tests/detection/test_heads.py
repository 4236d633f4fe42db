import math
import subprocess
import sys

import numpy as np
import pytest
import torch

from shardwright import InputError, YoloHead, read_darknet_cfg

ANCHORS = [(10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)]


@pytest.mark.parametrize("name", ["2007_001430_416x256", "2007_001526_320x320", "2007_001585_320x320"])
def test_decoding_equals_opencvs(data, device, name):
    saved = np.load(data / f"yolo/opencv_region/{name}.npz")
    size = tuple(saved["input_size"])
    for index, head in enumerate(read_darknet_cfg(data / "yolo/models/yolo-fastest.cfg").heads):
        expected = saved[f"decoded{index}"]

        rows = head.decode(torch.from_numpy(saved[f"head{index}"])[None].to(device), size)[0].cpu().numpy()

        np.testing.assert_allclose(rows[:, :4] / (size * 2), expected[:, :4], atol=1e-6, rtol=1e-6)
        np.testing.assert_allclose(rows[:, 4], expected[:, 4], atol=1e-6)
        scores = rows[:, 4:5] * rows[:, 5:]
        np.testing.assert_allclose(np.where(scores > 0.2, scores, 0), expected[:, 5:], atol=1e-6)


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


@pytest.mark.parametrize(("scale", "new_coords"), [(1, False), (1.2, False), (2, True)])
def test_each_row_follows_the_formula(scale, new_coords):
    raw = torch.randn(2, 2 * 8, 3, 5, generator=torch.Generator().manual_seed(0))
    head = YoloHead(ANCHORS, [4, 1], 3, scale_x_y=scale, new_coords=new_coords)
    expected = []
    for row, column, anchor in np.ndindex(3, 5, 2):
        x, y, w, h, *rest = raw[1, anchor * 8 : anchor * 8 + 8, row, column].tolist()
        centre = [(sigmoid(t) * scale - (scale - 1) / 2 + cell) * 32 for t, cell in ((x, column), (y, row))]
        growth = [(2 * sigmoid(t)) ** 2 if new_coords else math.exp(t) for t in (w, h)]
        expected.append([*centre, *np.multiply(growth, ANCHORS[[4, 1][anchor]]), *map(sigmoid, rest)])

    np.testing.assert_allclose(head.decode(raw, (160, 96))[1], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_any_precision_is_computed_in_float32_and_left_alone(device, dtype):
    raw = torch.full((1, 18, 2, 2), 9.0, dtype=dtype, device=device)

    rows = YoloHead(ANCHORS, [3, 4, 5], 1).decode(raw, 64)

    assert rows.dtype == torch.float32
    assert rows[0, 2, 2].item() == pytest.approx(344 * math.exp(9), rel=1e-6)  # far past float16's range
    assert (raw == 9).all()


def test_an_empty_batch_decodes():
    assert YoloHead(ANCHORS, [0], 1).decode(torch.zeros(0, 6, 2, 3), (96, 64)).shape == (0, 6, 6)


@pytest.mark.parametrize(
    ("mask", "shape", "message"),
    [
        ([5, 6], (1, 14, 2, 2), r"from 0 to 5.* but got \[5, 6\]"),
        ([-1], (1, 7, 2, 2), r"from 0 to 5.* but got \[-1\]"),
        ([0, 1], (14, 2, 2), "expected 4 axes.* but got 3"),
        ([0, 1], (1, 21, 2, 2), "expected 14 channels.* but got 21"),
    ],
)
def test_errors_give_expected_and_actual(mask, shape, message):
    with pytest.raises(ValueError, match=message):
        YoloHead(ANCHORS, mask, 2).decode(torch.zeros(shape), 64)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("yolov3", [(32, (6, 7, 8), 1), (16, (3, 4, 5), 1), (8, (0, 1, 2), 1)]),
        ("yolov3-voc", [(32, (6, 7, 8), 1), (16, (3, 4, 5), 1), (8, (0, 1, 2), 1)]),
        ("yolov3-tiny", [(32, (3, 4, 5), 1), (16, (0, 1, 2), 1)]),
        ("yolov4", [(8, (0, 1, 2), 1.2), (16, (3, 4, 5), 1.1), (32, (6, 7, 8), 1.05)]),
        ("yolov4-tiny", [(32, (3, 4, 5), 1.05), (16, (1, 2, 3), 1.05)]),
    ],
)
def test_published_cfgs(data, name, expected):
    heads = read_darknet_cfg(data / f"darknet/{name}.cfg").heads
    assert [(head.stride, head.mask, head.scale_x_y) for head in heads] == expected


CFG = "[net]\nwidth=64\nheight=32\n[maxpool]\nstride=8\n[yolo]\nanchors = 1,2, 3,4 # two\nclasses=3\nnew_coords=1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_cfg_saved_on_windows(tmp_path, encoding):
    (tmp_path / "a.cfg").write_text(CFG, encoding=encoding, newline="\r\n")
    head = YoloHead([1, 2, 3, 4], [0, 1], 3, ignore_thresh=0.5, new_coords=True, stride=8)
    assert read_darknet_cfg(tmp_path / "a.cfg") == ([head], (64, 32))


def test_anchors_with_no_comma_between_as_in_yolov4_p7(tmp_path):
    (tmp_path / "a.cfg").write_text(CFG.replace("1,2, 3,4", "13,17,  61,45    61,45,  48,102"))
    assert read_darknet_cfg(tmp_path / "a.cfg").heads[0].anchors == ((13, 17), (61, 45), (61, 45), (48, 102))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[yolo]", "[region]", r"no \[yolo\] section"),
        ("classes=3", "", "line 6: `classes` is missing"),
        ("3,4", "3", "pairs"),
        ("3,4", "x", "expected numbers for `anchors`"),
        ("classes=3", "classes=3\nmask=2", "from 0 to 1"),
        ("[maxpool]", "[route]\nlayers=-4", "no layer -4"),
    ],
)
def test_a_bad_cfg_is_named(tmp_path, old, new, message):
    (tmp_path / "a.cfg").write_text(CFG.replace(old, new))
    with pytest.raises(InputError, match=f"a.cfg.*{message}"):
        read_darknet_cfg(tmp_path / "a.cfg")


def test_imports_need_no_beam_or_codec_and_scoring_needs_no_torch():
    script = """
import sys
from shardwright import Detections, Truth, score_coco, score_voc
assert "torch" not in sys.modules
from shardwright import OutputWriter, YoloHead, detect, nms, read_darknet_cfg
assert not {"apache_beam", "tensorflow", "PIL", "cv2", "simplejpeg"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
