"""The prediction: a model over a dataset, and its detections into one file."""

import functools
from typing import TYPE_CHECKING

import apache_beam as beam
from apache_beam.pvalue import AsIter, PCollection

from beam_pipelines.runtime import clusters, runners
from beam_pipelines.stages.inference import RunModel
from beam_pipelines.stages.reading import ReadBatches
from transforms_lib.json_values import Json
from transforms_lib.prediction.checkpoints import clear_pieces
from transforms_lib.prediction.models import ModelName, open_model
from transforms_lib.prediction.plan import PredictionPlan
from transforms_lib.prediction.results import finish
from transforms_lib.settings.prediction import PredictionSettings
from transforms_lib.sources.catalog import Catalog

if TYPE_CHECKING:
    from transforms_lib.prediction.models.base import Model


def build(model: "Model", plan: PredictionPlan, pipeline: beam.Pipeline) -> PCollection[Json]:
    if source := plan.source:
        _, catalog = pipeline | ReadBatches(source.path, source.settings, earlier=source.decisions, is_truth=True)
    else:
        catalog = pipeline | "NoCatalog" >> beam.Create([Catalog()])
    classes = catalog | "MapClasses" >> beam.Map(plan.map_classes)
    pieces = classes | RunModel(model, plan)
    return classes | "Finish" >> beam.Map(finish, AsIter(pieces), plan) | "Clear" >> beam.Map(clear_pieces, plan)


def predict(
    model: ModelName, *, pipeline_options: runners.Options = None, wait: bool = True, **settings: object
) -> Json:
    """Run a model on a converted dataset, and return what `shardwright predict --json` prints.

    `model` is FILE.onnx, FILE.pt2, "hf:NAME", "module:name" or a callable, and is code that you trust.
    `settings` are the command's flags by name, such as `dataset="shards", split="val", out="found"`.
    Raises InputError or another ShardwrightError.
    """
    options = runners.parse_options(pipeline_options)
    given, opened = clusters.with_device(PredictionSettings.of(**settings), options), open_model(model)
    plan = PredictionPlan.of(opened, given)
    clusters.refuse_local_paths(
        options, [*plan.paths, *((plan.source.path, plan.source.settings.images) if plan.source else ())]
    )
    if runners.is_local(options):  # a launcher need have no access to a cluster's store, and the job checks too
        plan.folder.refuse_unfit(plan.files)
        if plan.settings.task == "semantic":
            plan.folder.earlier_masks()
    with plan.folder.locked(wait):
        return runners.run(
            functools.partial(build, opened, plan),
            options,
            state_folder=given.out,
            workers=given.processes,
            wait=wait,
            extras=clusters.extras_for(opened.extra, given.device),
        )
