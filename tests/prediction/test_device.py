"""A GPU that torch counts may still be of no use."""

import pytest
import torch

from shardwright import InputError, evaluate


@pytest.fixture
def run(data, tmp_path):
    yolo = data / "yolo"
    given = {"truth": yolo / "coco/instances.json", "cfg": yolo / "models/yolo-fastest-1.1-xl.cfg", "out": tmp_path}
    one_image = min((yolo / "coco/heads").iterdir())
    return lambda **more: evaluate(one_image, resize="letterbox", size=320, subset=True, workers=1, **given, **more)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_is_used_and_reported(run):
    assert run()["device"] == "cuda"


def test_with_too_old_a_driver_the_cpu_is_reported_unless_the_gpu_was_asked_for(run, monkeypatch):
    ones = torch.ones

    def failing(*shape, device=None, **options):
        if str(device).startswith("cuda"):
            raise RuntimeError("The NVIDIA driver on your system is too old\nmore")
        return ones(*shape, device=device, **options)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", failing)

    assert run()["device"] == "cpu"
    with pytest.raises(InputError, match=r"driver on your system is too old\).*--device cpu"):
        run(device="cuda")
