"""FILE.onnx, through ONNX Runtime."""

import ast
import contextlib
from collections.abc import Mapping
from typing import Any

import onnxruntime
import torch
from torch import Tensor

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.evaluation.settings import EvaluationSettings
from transforms_lib.options import size
from transforms_lib.prediction.models.base import Description, FileModel, Input, Shape
from transforms_lib.prediction.models.network import Network

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_TYPES = {"float": "float32", "double": "float64"}
_MASK = "pixel_mask"  # the second input of an exported DETR
_ONLY_FATAL = 4  # an error is raised as well as logged


class OnnxModel(FileModel):
    def describe(self) -> Description:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = self._session(options, [_CPU])
        outputs = tuple(_shape(output)[1:] for output in session.get_outputs())
        return self._with_metadata(
            Description(self._input(session), outputs), session.get_modelmeta().custom_metadata_map
        )

    def load(self, settings: EvaluationSettings, device: torch.device, threads: int) -> Network:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        on_gpu = device.type == "cuda" and _CUDA in onnxruntime.get_available_providers()
        session = self._session(options, [(_CUDA, {"device_id": device.index or 0}), _CPU] if on_gpu else [_CPU])
        if device.type == "cuda" and _CUDA not in session.get_providers():
            if settings.device:
                raise InputError(
                    f"--device {settings.device} was asked for, but this ONNX Runtime can't use the GPU. "
                    "Install onnxruntime-gpu in place of onnxruntime, or give --device cpu."
                )
            device = torch.device("cpu")
        return _Session(session, settings, device, self._input(session))

    def _session(self, options: onnxruntime.SessionOptions, providers: list[Any]) -> onnxruntime.InferenceSession:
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
        dtype = inputs[0].type.removeprefix("tensor(").removesuffix(")")
        return Input.checked(_shape(inputs[0]), _TYPES.get(dtype, dtype), self.name)

    def _with_metadata(self, plain: Description, metadata: Mapping[str, str]) -> Description:
        """Ultralytics writes each value as Python prints it."""
        if (task := metadata.get("task", "detect")) != "detect" and "stride" in metadata:
            raise InputError(f"{self.name} was exported for the task {task!r}. Give a model that detects boxes.")
        names, sides, stride, args = (_literal(metadata.get(key)) for key in ("names", "imgsz", "stride", "args"))
        without_nms = _literal(metadata.get("end2end")) is True or (isinstance(args, dict) and args.get("nms"))
        is_rtdetr = "rtdetr" in metadata.get("description", "").lower().replace("-", "")
        try:
            listed = [names[number] for number in range(len(names))] if isinstance(names, dict | list) else ()
            return plain._replace(
                names=tuple(map(str, listed)),
                head="end2end" if without_nms else "rtdetr" if is_rtdetr and len(plain.outputs) == 1 else None,
                size=size(sides)[::-1] if sides else None,
                stride=stride if isinstance(stride, int) and listed else None,
            )
        except (KeyError, ValueError):
            raise InputError(f"{self.name} has `names` or `imgsz` that make no sense. Export it again.") from None


class _Session(Network):
    def __init__(
        self, session: onnxruntime.InferenceSession, settings: EvaluationSettings, device: torch.device, input: Input
    ) -> None:
        super().__init__(settings, device, input)
        self._session = session
        if device.type == "cpu":  # where an image on each core is quicker than a batch on all of them
            self.concurrent, self.most = True, 1

    @property
    def input_device(self) -> torch.device:
        return torch.device("cpu")

    def run(self, batch: Tensor) -> dict[str, Any]:
        feed = {
            item.name: torch.ones(len(batch), *batch.shape[2:], dtype=torch.int64) if item.name == _MASK else batch
            for item in self._session.get_inputs()
        }
        outputs = self._session.run(None, {name: values.numpy() for name, values in feed.items()})
        return {item.name: output for item, output in zip(self._session.get_outputs(), outputs, strict=True)}


def _shape(tensor: onnxruntime.NodeArg) -> Shape:
    return tuple(length if isinstance(length, int) and length > 0 else None for length in tensor.shape or ())


def _literal(text: str | None) -> Any:
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text or "None")
    return None
