"""hf:NAME, a model of `transformers`, from the Hub or from a folder."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
import transformers
from PIL import Image

from transforms_lib.errors import InputError
from transforms_lib.prediction.classes import NO_NAME
from transforms_lib.prediction.models.base import Model, Network, first_line
from transforms_lib.prediction.models.description import Description, Input
from transforms_lib.settings.prediction import PredictionSettings

_WITH_SOFTMAX = ("detr", "table-transformer", "yolos")  # all later detectors have a sigmoid for each class
Prepared: TypeAlias = tuple[transformers.BatchFeature, tuple[float, float]]  # and the stretch of its padding
_LOADERS = {
    "classifier": "AutoModelForImageClassification",
    "semantic": "AutoModelForSemanticSegmentation",
    "mask2former": "AutoModelForUniversalSegmentation",
}


def _synsets(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Where the names are ImageNet's thousand, which its folders call by their synsets."""
    if len(names) != 1000 or not names[0].startswith("tench"):
        return []
    from timm.data import ImageNetInfo

    return [tuple(ImageNetInfo().label_names())]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    before = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(before)


class HuggingFaceModel(Model):
    def __init__(self, name: str, extra: str) -> None:
        self._source = name.partition(":")[2]
        if os.path.isdir(self._source):
            self._source = self.path = os.path.abspath(self._source)
        super().__init__(f"hf:{self._source}", extra)

    def describe(self) -> Description:
        config = self._config()
        names = tuple(config.id2label.get(number, NO_NAME) for number in range(config.num_labels))
        head = self._head_of(config)
        about = Description(names=names, head=head, preprocesses=True, task="segm" if head == "mask2former" else None)
        if head != "classifier":
            return about
        several = (("single_label", False),) * (config.problem_type == "multi_label_classification")
        return about._replace(
            other_names=(*_synsets(names), tuple(name.partition(",")[0] for name in names)), settings=several
        )

    def _config(self) -> Any:
        with self._loading():
            config = transformers.AutoConfig.from_pretrained(self._source, trust_remote_code=False)
        if config.model_type == "timm_wrapper" and config.model_args:
            config.model_args.pop("num_classes", None)  # which timm saves, and `transformers` would pass twice
        return config

    def _head_of(self, config: transformers.PreTrainedConfig) -> str:
        kind, stated = type(config), " ".join(config.architectures or ())
        if kind in transformers.MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING:
            true_kind = "a zero-shot detector, which needs a text for each class"
        elif config.model_type in ("mask2former", "maskformer"):
            return "mask2former"
        elif kind in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING:
            return "detr" if config.model_type in _WITH_SOFTMAX else "rtdetr"
        elif "ForSemanticSegmentation" in stated:
            return "semantic"
        elif "ForImageClassification" in stated or (config.model_type == "timm_wrapper" and config.num_labels):
            return "classifier"
        elif kind in transformers.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING:
            true_kind = "a zero-shot classifier, which needs a text for each class"
        else:
            true_kind = "a backbone, with no classes" if stated.endswith("Model") else f"a {stated or 'model'}"
        raise InputError(
            f"{self.name} ({config.model_type}) is {true_kind}. Give a model that detects, segments or classifies, "
            "or call this one from a function."
        )

    def load(self, settings: PredictionSettings, device: torch.device, threads: int) -> Network:
        with self._loading():
            processor = transformers.AutoImageProcessor.from_pretrained(self._source, trust_remote_code=False)
            model = getattr(transformers, _LOADERS.get(str(settings.head), "AutoModelForObjectDetection"))
            model = model.from_pretrained(self._source, config=self._config(), trust_remote_code=False)
        return _Detector(processor, model.to(device).eval(), settings, device)

    def describe_encoder(self) -> Description:
        if self._config().is_encoder_decoder:
            raise InputError(f"{self.name} gives no one vector for an image. Give a backbone or a classifier.")
        return Description(preprocesses=True)

    def load_encoder(self, settings: PredictionSettings, device: torch.device, threads: int) -> Network:
        """Without any head that the checkpoint has, which `transformers` would report at length."""
        with self._loading(), _quietly():
            processor = transformers.AutoImageProcessor.from_pretrained(self._source, trust_remote_code=False)
            model, loading = transformers.AutoModel.from_pretrained(
                self._source, config=self._config(), trust_remote_code=False, output_loading_info=True
            )
        if lacking := sorted(name for name in loading["missing_keys"] if not name.startswith("pooler.")):
            raise InputError(f"{self.name} has no weights for {lacking[0]}. Call it from a function.")
        return _Encoder(processor, model.to(device).eval(), settings, device, has_pooler=not loading["missing_keys"])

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

    def prepare(self, images: Sequence[np.ndarray]) -> Prepared:
        options: dict[str, object] = {"return_tensors": "pt", "input_data_format": "channels_last"}
        options |= {"do_resize": False} if self._settings.resize else {}
        # Copied, since torch warns of an array that is read-only.
        copies: list[np.ndarray] | list[Image.Image] = list(map(np.array, images))
        if self._model.config.model_type == "timm_wrapper":  # whose transforms are made for Pillow, and take no options
            copies, options = list(map(Image.fromarray, copies)), {"return_tensors": "pt"}
        inputs = self._processor(images=copies, **options).to(self.device, self._model.dtype)
        if self._settings.task == "classifier" or not getattr(self._processor, "pad_size", None):
            return inputs, (1, 1)
        # Such a processor gives training its boxes as fractions of the padded image, so the model gives them so.
        unpadded = self._processor(images=copies[:1], do_pad=False, **options)["pixel_values"].shape
        padded = inputs["pixel_values"].shape
        return inputs, (padded[3] / unpadded[3], padded[2] / unpadded[2])

    def run(self, batch: Prepared) -> object:
        inputs, stretch = batch
        outputs = self._model(**inputs)
        if self._settings.head_spec.task:
            return _unpadded(outputs.logits, stretch)
        if self._settings.head == "mask2former":
            return outputs.class_queries_logits, _unpadded(outputs.masks_queries_logits, stretch)
        return outputs.logits, outputs.pred_boxes * outputs.pred_boxes.new_tensor(stretch * 2)


class _Encoder(_Detector):
    def __init__(
        self, processor: Any, model: Any, settings: PredictionSettings, device: torch.device, has_pooler: bool
    ) -> None:
        super().__init__(processor, model, settings, device)
        self._has_pooler, self.most = has_pooler, None

    def run(self, batch: Prepared) -> object:
        """The image tower's projection where there is also one for text; else the pooled output or the class token."""
        outputs = getattr(self._model, "get_image_features", self._model)(**batch[0])
        pooled = getattr(outputs, "pooler_output", None) if self._has_pooler else None
        return outputs.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


def _unpadded(planes: torch.Tensor, stretch: tuple[float, float]) -> torch.Tensor:
    if stretch == (1, 1):
        return planes
    return planes[..., : round(planes.shape[-2] / stretch[1]), : round(planes.shape[-1] / stretch[0])]
