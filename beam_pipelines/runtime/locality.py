"""Whether a pipeline's steps all run in this process."""

from typing import Any

import apache_beam as beam


class InProcessPipeline(beam.Pipeline):
    """A local run. Shuffles spread none of its work, so transforms leave out those that have no other purpose."""


def is_in_one_process(pvalue: Any) -> bool:
    return isinstance(pvalue.pipeline, InProcessPipeline)
