"""The Beam pipelines of shardwright, and the transforms that they are made of.

Names are imported on first use, since Beam takes seconds to load and `--help` should not.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beam_pipelines.conversion import convert as convert
    from beam_pipelines.evaluation import evaluate as evaluate
    from beam_pipelines.runners import pipeline as pipeline
    from beam_pipelines.stages.committing import Commit as Commit
    from beam_pipelines.stages.planning import PlanShards as PlanShards
    from beam_pipelines.stages.reading import ReadSamples as ReadSamples
    from beam_pipelines.stages.writing import WriteShards as WriteShards
    from transforms_lib.converting.job import Job as Job

_HOMES = {
    "convert": "beam_pipelines.conversion",
    "evaluate": "beam_pipelines.evaluation",
    "pipeline": "beam_pipelines.runners",
    "Job": "transforms_lib.converting.job",
    "ReadSamples": "beam_pipelines.stages.reading",
    "PlanShards": "beam_pipelines.stages.planning",
    "WriteShards": "beam_pipelines.stages.writing",
    "Commit": "beam_pipelines.stages.committing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
