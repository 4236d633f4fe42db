"""The files that an evaluation leaves in `--out`."""

import json

from transforms_lib.evaluation.plan import EvaluationPlan
from transforms_lib.evaluation.scores import Evaluation
from transforms_lib.prediction.results_folder import DETECTIONS, METRICS, ResultsFolder
from transforms_lib.reports.evaluation import render_report


def scores_folder(plan: EvaluationPlan) -> ResultsFolder:
    return ResultsFolder(
        plan.settings.out, inputs=(plan.outputs if plan.is_results_file else None, plan.settings.names)
    )


def write_scores(evaluation: Evaluation) -> None:
    files = evaluation.analysis.files() | {
        "report.html": render_report(evaluation).encode(errors="replace"),
        DETECTIONS: evaluation.results_json(),
        METRICS: json.dumps(evaluation.metrics(), indent=1).encode() + b"\n",
    }
    scores_folder(evaluation.plan).replace({name: [content] for name, content in files.items()})
