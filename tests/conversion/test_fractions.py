import json

import numpy as np
import pytest

from shardwright import Object, open_dataset
from tests.conversion.samples import ledger_of, sample_of, write
from tests.making import encoded, picture
from transforms_lib.images.masks import encode_rle


def as_json(value):
    return json.dumps(value).encode()


@pytest.mark.parametrize(("orientation", "size"), [(1, (60, 40)), (6, (40, 60))])
def test_fractions_give_the_records_and_ledger_of_the_same_pixels(tmp_path, orientation, size):
    block = np.zeros(size[::-1], np.uint8)
    block[10:20, 5:30] = 1

    def objects(w, h):
        triangle = as_json([[w / 4, h / 4, w * 0.75, h / 4, w / 2, h * 0.75]])
        return [
            Object("a", (w / 4, h / 4, w * 0.75, h * 0.75), area=w * h / 8, segmentation=triangle),
            Object("a", (w / 2, h / 2, w * 1.25, h), segmentation=triangle, keypoints=[w / 2, h / 4, 2, w * 2, h, 1]),
            Object("a", (w * 2, 0, w * 3, h), segmentation=triangle),
        ]

    content = encoded(orientation=orientation)
    for name, sides in {"pixels": size, "fractions": (1, 1)}.items():
        boxless = Object("a", None, segmentation=as_json(encode_rle(block)))
        sample = sample_of(tmp_path, "1", content, objects=[*objects(*sides), boxless], normalized=name == "fractions")
        write([sample], tmp_path / name, masks=True, resize="letterbox", size=32)
    [pixels], [fractions] = open_dataset(tmp_path / "pixels"), open_dataset(tmp_path / "fractions")
    assert len(pixels.boxes) == 3 and pixels.masks.any(axis=(1, 2)).all()
    assert fractions.annotation == pixels.annotation
    assert ledger_of(tmp_path / "fractions")[1:] == ledger_of(tmp_path / "pixels")[1:]


def test_what_is_past_the_edge_by_rounding_is_kept_in_silence(tmp_path):
    item = Object("a", (-0.0005, 0.5, 1.0005, 1.000001), keypoints=[1.0005, -0.000001, 2])
    write([sample_of(tmp_path, "1", encoded(picture((3000, 20))), objects=[item], normalized=True)], tmp_path / "out")
    [record] = open_dataset(tmp_path / "out")
    assert record.boxes.tolist() == [[0, 10, 3000, 20]]
    assert record.keypoints.tolist() == [[[3000, 0, 2]]]
    assert ledger_of(tmp_path / "out") == []
