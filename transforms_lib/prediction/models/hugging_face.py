"""hf:NAME, a detector of `transformers`, from the Hub or from a folder."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from transforms_lib.errors import InputError
from transforms_lib.prediction.classes import NO_NAME
from transforms_lib.prediction.models.base import Model, Network, first_line
from transforms_lib.prediction.models.description import Description, Input
from transforms_lib.settings.prediction import PredictionSettings

_WITH_SOFTMAX = ("detr", "table-transformer", "yolos")  # all later detectors have a sigmoid for each class


class HuggingFaceModel(Model):
    def __init__(self, name: str, extra: str) -> None:
        self._source = name.partition(":")[2]
        if os.path.isdir(self._source):
            self._source = self.path = os.path.abspath(self._source)
        super().__init__(f"hf:{self._source}", extra)

    def describe(self) -> Description:
        with self._loading():
            config = transformers.AutoConfig.from_pretrained(self._source, trust_remote_code=False)
        if type(config) not in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING:
            raise InputError(f"{self.name} is a {config.model_type}, which detects no objects. Give a detector.")
        names = tuple(config.id2label.get(number, NO_NAME) for number in range(config.num_labels))
        head = "detr" if config.model_type in _WITH_SOFTMAX else "rtdetr"
        return Description(names=names, head=head, preprocesses=True)

    def load(self, settings: PredictionSettings, device: torch.device, threads: int) -> Network:
        with self._loading():
            processor = transformers.AutoImageProcessor.from_pretrained(self._source, trust_remote_code=False)
            model = transformers.AutoModelForObjectDetection.from_pretrained(self._source, trust_remote_code=False)
        return _Detector(processor, model.to(device).eval(), settings, device)

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, ImportError) as error:
            raise InputError(f"{self.name} can't be loaded: {first_line(error)} Check its name.") from None


class _Detector(Network):
    def __init__(self, processor: Any, model: Any, settings: PredictionSettings, device: torch.device) -> None:
        super().__init__(settings, device, Input())
        self._processor, self._model = processor, model
        if device.type == "cpu":  # where a batch takes more memory, and no less time
            self.most = 1

    def prepare(self, images: Sequence[np.ndarray]) -> Any:
        options: dict[str, Any] = {"return_tensors": "pt", "input_data_format": "channels_last"}
        options |= {"do_resize": False} if self._settings.resize else {}
        copies = list(map(np.array, images))  # torch warns of an array that is read-only
        inputs = self._processor(images=copies, **options).to(self.device, self._model.dtype)
        if not getattr(self._processor, "pad_size", None):
            return inputs, (1, 1)
        # Such a processor gives training its boxes as fractions of the padded image, so the model gives them so.
        unpadded = self._processor(images=copies[:1], do_pad=False, **options)["pixel_values"].shape
        padded = inputs["pixel_values"].shape
        return inputs, (padded[3] / unpadded[3], padded[2] / unpadded[2])

    def run(self, batch: Any) -> Any:
        inputs, stretch = batch
        outputs = self._model(**inputs)
        return outputs.logits, outputs.pred_boxes * outputs.pred_boxes.new_tensor(stretch * 2)
