"""A model's findings in one image, as boxes and as words, for report.html and for the viewer."""

from collections.abc import Sequence

import numpy as np

from transforms_lib.evaluation.analysis.errors import LOC
from transforms_lib.evaluation.analysis.findings import (
    CORRECT,
    EXCUSED,
    FALSE,
    MISSING_LABEL,
    OBJECT,
    POOR_FIT,
    UNCOUNTED,
    ImageFindings,
    ObjectFindings,
)
from transforms_lib.evaluation.confusions import NONE
from transforms_lib.evaluation.tasks import task_of
from transforms_lib.reports.pictures import Box, path_of

_IGNORED = "ignored", "not scored, such as a crowd"
_LOOKS = {  # the style of each kind of row, and its entry in the key
    CORRECT: ("correct", "correct"),
    FALSE: ("false", "false"),
    EXCUSED: _IGNORED,
    OBJECT: ("missed", "missed"),
    UNCOUNTED: _IGNORED,
}
_IN_WORDS = 3  # confusions of pixels


def box_of(findings: ObjectFindings, row: int, look: tuple[str, str] | None = None, prefix: str = "") -> Box:
    """In source pixels."""
    table, kind = findings.table, findings.kinds[row]
    name = findings.class_names[table.classes[row]]
    prefix = "missed " if kind == OBJECT and not look else prefix
    label = prefix + name if kind >= OBJECT else f"{name} {table.scores[row]:.2f}"
    (style, key), path = look or _LOOKS[kind], path_of(task_of(table.iou_type).lines(table, row))
    return Box(table.boxes[row].tolist(), label, f"found {style}{' shaped' * bool(path)}", key, path=path)


def suspect_boxes(findings: ObjectFindings, number: int) -> list[Box]:
    """The detection, and the label in doubt if there is one."""
    row, doubted = findings.suspects.rows[number], findings.suspects.doubted[number]
    label = [box_of(findings, doubted, ("missed", "the label in doubt"), "labelled ")] if doubted != row else []
    return [box_of(findings, row, ("false", "the detection")), *label]


def suspect_in_words(findings: ObjectFindings, number: int) -> str:
    row, problem, _, label, detected, score = (column[number] for column in findings.suspects)
    name = findings.class_names[detected]
    if problem == MISSING_LABEL and findings.types[row] == LOC:
        return f"the model sees another {name} ({score:.2f}), which overlaps a labelled one by {findings.ious[row]:.2f}"
    if problem == MISSING_LABEL:
        return f"no {name} is labelled here, but the model sees one ({score:.2f})"
    labelled, seen = f"labelled {findings.class_names[label]}", f"{name} ({score:.2f})"
    if problem == POOR_FIT:
        return f"{labelled}, which fits the model's {seen} poorly: they overlap by {findings.ious[row]:.2f}"
    return f"{labelled}, but the model sees {seen}"


def confusions_in_words(findings: ImageFindings, rows: np.ndarray, titles: Sequence[str]) -> list[str]:
    """Of these rows, which are of one image: the errors, or that there are none."""
    cells, words = findings.cells, []
    wrong = rows[cells.actual[rows] != cells.predicted[rows]]
    for row in wrong[np.argsort(-cells.counts[wrong], kind="stable")].tolist():
        label, predicted = (
            "no class" if index == NONE else titles[index] for index in (cells.actual[row], cells.predicted[row])
        )
        if findings.metric == "semantic":
            words.append(f"{findings.scores[row]:.0%} of {label} is taken for {predicted}")
        else:
            words.append(f"labelled {label}, but the model sees {predicted} ({findings.scores[row]:.2f})")
    return (words[:_IN_WORDS] if findings.metric == "semantic" else words) or ["the model agrees with the labels"]
