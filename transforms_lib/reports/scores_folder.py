"""The files that an evaluation leaves in `--out`."""

import json

from transforms_lib import storage
from transforms_lib.evaluation.scores import Evaluation
from transforms_lib.reports.evaluation import render_report


def write_scores(evaluation: Evaluation) -> None:
    """metrics.json goes first and comes last, so that it never stands beside another run's files."""
    plan = evaluation.plan
    files = evaluation.analysis.files() | {"report.html": render_report(evaluation).encode(errors="replace")}
    if storage.join(plan.settings.out, "detections.json") != plan.outputs:
        files["detections.json"] = evaluation.results_json()
    files["metrics.json"] = json.dumps(evaluation.metrics(), indent=1).encode() + b"\n"
    storage.delete(storage.join(plan.settings.out, "metrics.json"))
    for name, content in files.items():
        storage.write(storage.join(plan.settings.out, name), content)
