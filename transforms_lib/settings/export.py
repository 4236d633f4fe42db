"""The settings of an export, and of a drawn sample."""

import dataclasses

from transforms_lib.errors import InputError
from transforms_lib.settings.options import choice, integer, number, option, parse_values, path, text

# By name, so that `--help` loads none of them.
TARGETS = {
    "coco": "transforms_lib.export.coco:Coco",
    "yolo": "transforms_lib.export.yolo:Yolo",
    "voc": "transforms_lib.export.voc:Voc",
    "dota": "transforms_lib.export.dota:Dota",
    "folder": "transforms_lib.export.folders:ClassFolders",
    "masks": "transforms_lib.export.folders:MaskFolders",
    "cvat": "transforms_lib.export.cvat:Cvat",
    "label-studio": "transforms_lib.export.label_studio:LabelStudio",
}
TASKS = ("detect", "segment", "pose", "obb")


@dataclasses.dataclass(frozen=True)
class ExportSettings:
    to: str = option("", choice(*TARGETS), "The layout to write. Required.", "|".join(TARGETS))
    split: tuple[str, ...] = option(
        (), text, "Export only this split. Repeatable. Default: every split.", "NAME", repeatable=True
    )
    task: str | None = option(
        None,
        choice(*TASKS),
        "The kind of YOLO labels. Default: the first of segment, obb, pose and detect that the labels allow.",
        "|".join(TASKS),
    )
    only: str | None = option(
        None, path, "Export only the images in this list of ids, suspects.csv or errors.csv.", "FILE"
    )
    predictions: str | None = option(
        None, path, "Export what a model found, as predict wrote it here, in the place of the labels.", "DIR"
    )
    conf: float = option(0.25, number(0, 1), "Export the predictions that score P or more. Default: 0.25.", "P")
    workers: int | None = option(
        None, integer(1, 1024), "The number of local worker processes. Default: one for each core.", "N", effect="run"
    )

    @classmethod
    def of(cls, **given: object) -> "ExportSettings":
        return cls(**parse_values(cls, given))

    def __post_init__(self) -> None:
        if not self.to:
            raise InputError(f"Say which layout to write, with --to {'|'.join(TARGETS)}.")
        if self.conf != ExportSettings.conf and not self.predictions:
            raise InputError("--conf has no effect without --predictions. Add it, or leave --conf out.")
        if self.task and self.to != "yolo":
            raise InputError("--task chooses among YOLO's kinds of line. Leave it out, or give --to yolo.")


@dataclasses.dataclass(frozen=True)
class SampleSettings:
    task: str = option(
        "detect",
        choice(*TASKS, "semantic", "classify"),
        "The labels to draw. The first three give the same COCO dataset. Default: detect.",
        "NAME",
    )
    results: str | None = option(
        None, path, "Also write made-up results for its val split here, as a model's tool would.", "PATH"
    )

    @classmethod
    def of(cls, **given: object) -> "SampleSettings":
        return cls(**parse_values(cls, given))
