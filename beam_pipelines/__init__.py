"""The Beam pipelines of shardwright, and the transforms that they are made of.

Names are imported on first use, since Beam takes seconds to load and `--help` should not.
"""

from typing import TYPE_CHECKING

from transforms_lib.lazy import imported_for_typing, lazy_getattr

if TYPE_CHECKING:
    from beam_pipelines.conversion import convert as convert
    from beam_pipelines.diffing import diff as diff
    from beam_pipelines.evaluation import evaluate as evaluate
    from beam_pipelines.exporting import export as export
    from beam_pipelines.prediction import predict as predict
    from beam_pipelines.runtime.runners import pipeline as pipeline
    from beam_pipelines.stages.committing import Commit as Commit
    from beam_pipelines.stages.parallel import ParallelFlatMap as ParallelFlatMap
    from beam_pipelines.stages.parallel import ParallelMap as ParallelMap
    from beam_pipelines.stages.planning import PlanShards as PlanShards
    from beam_pipelines.stages.reading import ReadSamples as ReadSamples
    from beam_pipelines.stages.stored import ReadRecords as ReadRecords
    from beam_pipelines.stages.writing import WriteShards as WriteShards
    from transforms_lib.converting.job import Job as Job

_MODULES = imported_for_typing(__name__)
__all__ = list(_MODULES)
__getattr__ = lazy_getattr(__name__, _MODULES)
