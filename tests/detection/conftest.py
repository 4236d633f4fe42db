import pytest
import torch

from transforms_lib.detection import nms

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=["cpu", "accelerator path on the cpu", pytest.param("cuda", marks=needs_cuda)])
def nms_device(request, monkeypatch):
    if request.param == "accelerator path on the cpu":
        monkeypatch.setattr(nms, "_on_host", lambda values: False)
        return torch.device("cpu")
    return torch.device(request.param)
