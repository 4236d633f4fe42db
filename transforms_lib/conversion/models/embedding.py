"""`--embed`: a vector for each image, by any model that `predict` can run."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from transforms_lib.arrays import FLOAT32
from transforms_lib.conversion.fields import clean_fields
from transforms_lib.conversion.models.base import BatchModel, Compute, Outcome
from transforms_lib.conversion.step import blaming
from transforms_lib.conversion.write.record import Opened
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.images.batch_decoder import require_codec
from transforms_lib.images.deferred import Deferred, Move
from transforms_lib.images.geometry import Fit, Size
from transforms_lib.prediction.devices import choose_device
from transforms_lib.prediction.models import ModelName, open_model
from transforms_lib.prediction.models.base import Network, Pixels
from transforms_lib.prediction.models.description import show
from transforms_lib.records import EMBEDDING, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.prediction import PredictionSettings

_USUAL_SIZE = 224, 224
_LONGEST_SHORT_SIDE, _LONGEST_RATIO = 1024, 8  # of what a model is given that resizes images itself
_TOLERANCE = 2e-3  # of a vector's length, since a GPU's results depend a little on the batch


class Embedding(BatchModel):
    name = "embeddings"

    def __init__(self, given: ModelName, settings: Settings) -> None:
        self.model, self._normalize = open_model(given), settings.embed_normalize
        wanted = (settings.embed_size, settings.embed_size) if settings.embed_size else None
        about = self.model.describe_encoder()
        if wanted and about.input.size not in (None, wanted):
            raise InputError(f"{self.model.name} takes only {show(about.input.shape)}. Leave out --embed-size.")
        if about.preprocesses and (wanted or settings.embed_normalize):
            raise InputError(f"{self.model.name} prepares its own input. Leave out --embed-size and --embed-normalize.")
        if about.preprocesses and settings.decode == "gpu":
            raise InputError(f"{self.model.name} prepares its own input on the CPU. Leave out --decode gpu.")
        self._defers = settings.decode == "gpu"
        self._size = None if about.preprocesses else wanted or about.input.size or about.size or _USUAL_SIZE

    def recipe(self, sample: Sample) -> object:
        return self._size, self._normalize, self._defers

    def prepare(self, opened: Opened) -> np.ndarray | Deferred:
        """The image is scaled to cover the size, and its centre is taken."""
        size = self._size or _bounded(opened.size)
        geometry = Fit("shortest", size).geometry(opened.size).center_cropped(size)
        shrinks = max(geometry.scale) <= 1  # else a thin image could grow without bound before it is cut
        if self._defers and shrinks and not opened.turn and (file := opened.image.as_it_is("jpeg", trust=True)):
            return Deferred(file, opened.size).moved(Move(geometry, "bilinear", 0))
        if shrinks and (scaled := opened.image.decode_quickly(geometry.scaled, opened.turn)) is not None:
            pixels = geometry.place(scaled, 0)
        else:
            pixels = np.asarray(ImageOps.fit(opened.image.decode(opened.turn), size, Image.Resampling.BILINEAR))
        return Deferred.of_pixels(pixels) if self._defers else pixels

    def load(self, placement: PredictionSettings) -> Compute:
        settings = placement.with_defaults(head="classifier", normalize=self._normalize)  # which gives vectors too
        network = self.model.load_encoder(settings, choose_device(settings.device), threads=1)
        if self._defers:
            require_codec()
        return functools.partial(self._decode_and_embed if self._defers else self._embed, network)

    def _decode_and_embed(self, network: Network, samples: list[Sample], images: list[Deferred]) -> list[Outcome]:
        decoded = network.decode(images)
        sound = [each for each in decoded if not isinstance(each, UnusableImageError)]
        results = iter(self._embed(network, samples, sound))
        return [each if isinstance(each, UnusableImageError) else next(results) for each in decoded]

    def _embed(self, network: Network, samples: list[Sample], images: Sequence[Pixels]) -> list[bytes]:
        about = f"{len(images)} images, such as {samples[0].split}/{samples[0].id}"
        with blaming(f"{self.model.name} failed on {about}. Check the model, --embed-size and --batch-size", frames=1):
            outputs = network(images)
        vectors = [next((item for item in own if item.numel() == max(item.shape, default=1)), None) for own in outputs]
        if any(vector is None for vector in vectors):
            shapes = " and ".join(show((None, *item.shape)) for item in outputs[0])
            raise InputError(f"{self.model.name} gives {shapes}, and not N × D. Pool its output in a function.")
        return [vector.float().cpu().numpy().tobytes() for vector in vectors if vector is not None]

    def apply(self, sample: Sample, result: bytes) -> Sample:
        return clean_fields(sample.with_fields(**{EMBEDDING: _vector(result)}))

    def telling(self, results: list[bytes]) -> int:
        return int(np.argmax([np.nan_to_num(np.linalg.norm(_vector(result)), posinf=0) for result in results]))

    def agree(self, result: bytes, other: bytes) -> bool:
        if len(result) != len(other):
            return False
        return bool(np.linalg.norm(_vector(result) - _vector(other)) <= _TOLERANCE * np.linalg.norm(_vector(result)))


def _vector(result: bytes) -> np.ndarray:
    return np.frombuffer(result, FLOAT32)


def _bounded(size: Size) -> Size:
    scale, longest = min(1, _LONGEST_SHORT_SIDE / min(size)), min(size) * _LONGEST_RATIO
    width, height = (math.floor(min(side, longest) * scale) for side in size)
    return width, height
