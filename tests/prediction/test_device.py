"""Where a model runs: which devices, in what precision, and where its images are decoded."""

import json
import threading

import pytest
import torch

from shardwright import InputError, evaluate, predict
from tests.detection.conftest import needs_cuda
from tests.prediction.patches import FindPatch, find_patch
from transforms_lib.prediction import devices

PATCH = {"head": "end2end", "resize": "letterbox", "size": 256, "align": "center"}
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_cuda)])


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


def test_every_gpu_that_works_is_chosen_and_its_memory_sets_the_batch(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(devices, "_why_unusable", lambda device: "it is broken" if device.index == 1 else None)
    for names in (None, "cuda"):
        assert list(map(str, devices.choose_devices(names))) == ["cuda:0", "cuda:2"]
    with pytest.raises(InputError, match="cuda:1 was asked for"):
        devices.choose_devices("cuda:0,cuda:1")
    for gigabytes, size in ((4, 16), (16, 32), (80, 64)):
        card = type("Card", (), {"total_memory": gigabytes << 30})
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, card=card: card)
        assert (devices.default_batch_size(None), devices.default_batch_size("cpu")) == (size, 16)


def boxes_found(model, out, **flags):
    predict(model, out=out, **PATCH, **flags)
    found = json.loads((out / "detections.json").read_text())
    return torch.tensor([[item["image_id"], item["category_id"], *item["bbox"]] for item in found])


@each_device
def test_a_device_that_is_named_twice_runs_two_copies_at_once(dataset, tmp_path, device):
    both_running, copies = threading.Barrier(2, timeout=60), set()

    class Meeting(FindPatch):
        def forward(self, images):
            if id(self) not in copies:
                copies.add(id(self))
                both_running.wait()
            return super().forward(images)

    found = boxes_found(Meeting().eval(), tmp_path, dataset=dataset, device=[device, device], batch_size=2)
    assert len(copies) == 2 and len(found) == 12
    assert torch.equal(found, boxes_found(find_patch, tmp_path, dataset=dataset, device="cpu"))


@each_device
@pytest.mark.parametrize("stored", [{"encoding": "png"}, {"resize": "letterbox", "size": 224, "align": "center"}])
def test_decoding_on_the_device_finds_the_same_boxes(patches, converted, tmp_path, device, stored):
    flags = {"dataset": converted(patches, format="webdataset", **stored), "device": device}
    found, expected = (boxes_found(find_patch, tmp_path, decode=decode, **flags) for decode in ("gpu", "cpu"))
    assert len(found) == 12
    torch.testing.assert_close(found, expected, atol=1e-3 if device == "cpu" else 2, rtol=0)


@each_device
def test_half_runs_in_16_bits_and_a_batch_shrinks_to_the_memory(dataset, tmp_path, device):
    calls = []

    def small(images):
        if len(images) > 4:
            raise torch.OutOfMemoryError
        mixed = torch.nn.functional.conv2d(images, torch.eye(3, device=images.device)[..., None, None])
        calls.append((len(images), mixed.dtype))
        return find_patch(mixed)

    found = boxes_found(small, tmp_path, dataset=dataset, device=device, half=True)
    assert calls == [(3, torch.float16)] * 4
    torch.testing.assert_close(found, boxes_found(find_patch, tmp_path, dataset=dataset), atol=1, rtol=0)


def test_flags_that_can_not_be_met_are_refused(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    for flags, message in (
        ({"decode": "gpu"}, "no GPU to run on"),
        ({"decode": "gpu", "tile": 64}, "Tiles are cut on the CPU"),
        ({"decode": "gpu", "interpolation": "lanczos"}, "no filter lanczos"),
        ({"device": "cpu,cuda:0"}, "--device can't be"),
        ({"device": []}, "--device can't be"),
    ):
        with pytest.raises(InputError, match=message):
            predict(find_patch, dataset=dataset, out=tmp_path, **PATCH, **flags)
