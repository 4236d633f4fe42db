"""A model over a dataset, with Beam's RunInference. Only the numbers of pieces cross a shuffle."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import apache_beam as beam
from apache_beam.ml.inference.base import ModelHandler, RunInference
from apache_beam.pvalue import PCollection

from beam_pipelines.runtime import progress
from beam_pipelines.runtime.locality import ByReference
from beam_pipelines.stages.base import ByRunner, Spread, Stage
from transforms_lib.prediction.checkpoints import Piece, cut_pieces
from transforms_lib.prediction.classes import ClassMapping
from transforms_lib.prediction.plan import PredictionPlan

if TYPE_CHECKING:
    from transforms_lib.prediction.detector import Detector
    from transforms_lib.prediction.models.base import Model

# The threads wait for one another at the end of a call. On a cluster, long calls would leave other workers idle.
_PIECES_A_CALL, _PIECES_A_LOCAL_CALL = 32, 1024


@dataclasses.dataclass(eq=False)
class RunModel(Stage):
    """Once its input has its one element, gives each Piece of the dataset, whose detections are then in a file."""

    model: "Model"
    plan: PredictionPlan

    def expand(self, ready: PCollection[ClassMapping | None]) -> PCollection[Piece]:
        pieces = ready | "Cut" >> beam.FlatMap(_pieces, self.plan)
        local = RunInference(_LocalHandler(self.model, self.plan, _PIECES_A_LOCAL_CALL))
        return pieces | Spread() | ByRunner(local, RunInference(_Handler(self.model, self.plan, _PIECES_A_CALL)))


def _pieces(_: ClassMapping | None, plan: PredictionPlan) -> Iterator[Piece]:
    pieces = cut_pieces(plan)
    progress.current().start(plan.images)
    return pieces


class _Handler(ModelHandler[Piece, Piece, "Detector"]):
    def __init__(self, model: "Model", plan: PredictionPlan, pieces: int) -> None:
        super().__init__(min_batch_size=pieces, max_batch_size=pieces)
        self._model, self._plan = model, plan

    def __str__(self) -> str:
        return self._plan.name

    def get_resource_hints(self) -> dict[str, str]:
        return self._plan.settings.resource_hints

    def load_model(self) -> "Detector":
        from transforms_lib.prediction.detector import Detector  # only this step's workers load torch

        return Detector(self._model, self._plan)

    def run_inference(
        self, batch: Sequence[Piece], model: "Detector", inference_args: object = None
    ) -> Iterator[Piece]:
        for piece in model.run(batch):
            name = "images_resumed" if piece.resumed else "images_predicted"
            beam.metrics.Metrics.counter("shardwright", name).inc(piece.stop - piece.start)
            progress.current().advance(piece.stop - piece.start)
            yield piece


class _LocalHandler(ByReference, _Handler):
    """A user's function may hold a session or a gigabyte of weights, which a local run need not pickle."""
