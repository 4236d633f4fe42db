"""FILE.onnx, through ONNX Runtime."""

import onnxruntime
import torch
from torch import Tensor

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.prediction.models.base import FileModel, Network
from transforms_lib.prediction.models.description import Description, Input, Shape
from transforms_lib.prediction.models.publishers import with_metadata
from transforms_lib.settings.prediction import PredictionSettings

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_TYPES = {"float": "float32", "double": "float64"}
_MASK = "pixel_mask"  # the second input of an exported DETR
_ONLY_FATAL = 4  # an error is raised as well as logged


class OnnxModel(FileModel):
    can_halve = False

    def describe(self) -> Description:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = self._session(options, [_CPU])
        return self._describe(session)

    def load(self, settings: PredictionSettings, device: torch.device, threads: int) -> Network:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        on_gpu = device.type == "cuda" and _CUDA in onnxruntime.get_available_providers()
        if on_gpu:
            onnxruntime.preload_dlls()  # or it would not find the CUDA libraries that pip installed
        session = self._session(options, [(_CUDA, {"device_id": device.index or 0}), _CPU] if on_gpu else [_CPU])
        if device.type == "cuda" and _CUDA not in session.get_providers():
            if settings.device:
                raise InputError(
                    f"--device {settings.device} was asked for, but this ONNX Runtime can't use the GPU. "
                    "Install onnxruntime-gpu[cuda,cudnn] in place of onnxruntime, or give --device cpu."
                )
            device = torch.device("cpu")
        return _Session(session, settings, device, self._describe(session).input)

    def _session(self, options: onnxruntime.SessionOptions, providers: list[object]) -> onnxruntime.InferenceSession:
        options.log_severity_level = _ONLY_FATAL
        # By its path where it can be, since the weights may lie in a file beside it.
        content = storage.read(self.name) if storage.scheme(self.name) and storage.stat(self.name) else self.name
        with self.loading("an ONNX model"):
            return onnxruntime.InferenceSession(content, options, providers)

    def _input(self, session: onnxruntime.InferenceSession) -> Input:
        inputs = [item for item in session.get_inputs() if item.name != _MASK]
        if len(inputs) != 1:
            raise InputError(
                f"{self.name} takes {', '.join(item.name for item in inputs) or 'no input'}, and can be given only "
                "images. Export it with one input, or call it from a function."
            )
        return Input.checked(_shape(inputs[0]), _type_of(inputs[0]), self.name)

    def _describe(self, session: onnxruntime.InferenceSession) -> Description:
        plain = Description(self._input(session), tuple(_shape(output)[1:] for output in session.get_outputs()))
        names = {output.name for output in session.get_outputs()}
        return with_metadata(plain, names, session.get_modelmeta().custom_metadata_map, self.name)


class _Session(Network):
    def __init__(
        self, session: onnxruntime.InferenceSession, settings: PredictionSettings, device: torch.device, input: Input
    ) -> None:
        super().__init__(settings, device, input)
        self._session = session
        if device.type == "cpu":  # where an image on each core is quicker than a batch on all of them
            self.concurrent, self.most = True, 1

    @property
    def input_device(self) -> torch.device:
        return torch.device("cpu")

    def run(self, batch: Tensor) -> dict[str, object]:
        feed = {
            item.name: _full_mask(item, batch) if item.name == _MASK else batch for item in self._session.get_inputs()
        }
        outputs = self._session.run(None, {name: values.numpy() for name, values in feed.items()})
        return {item.name: output for item, output in zip(self._session.get_outputs(), outputs, strict=True)}


def _shape(tensor: onnxruntime.NodeArg) -> Shape:
    return tuple(length if isinstance(length, int) and length > 0 else None for length in tensor.shape or ())


def _full_mask(mask: onnxruntime.NodeArg, batch: Tensor) -> Tensor:
    """DETR scales its mask to the feature map, so an export may fix it at any size."""
    sides = (fixed or own for fixed, own in zip(_shape(mask)[1:] or (None, None), batch.shape[2:], strict=True))
    return torch.ones(len(batch), *sides, dtype=getattr(torch, _type_of(mask)))


def _type_of(tensor: onnxruntime.NodeArg) -> str:
    name = tensor.type.removeprefix("tensor(").removesuffix(")")
    return _TYPES.get(name, name)
