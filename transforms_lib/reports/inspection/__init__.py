"""What is in a converted dataset, as a summary and as a page."""

import os
import posixpath

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.json_values import Json
from transforms_lib.prediction.results_folder import PAGE_START, starts_as
from transforms_lib.reports.inspection.statistics import Inspection
from transforms_lib.reports.inspection.summary import summarise
from transforms_lib.storage.output_folder import OutputFolder

__all__ = ["inspect"]


def inspect(path: storage.PathLike, *, html: storage.PathLike | None = None, read_all: bool = False) -> Json:
    """What `shardwright inspect --json` prints. With `html`, also writes the page there."""
    root = storage.absolute(path)
    target = None if html is None else _page_path(html, root)
    inspection = Inspection.of(root, read_all)
    summary = summarise(inspection) | {"html": target}
    if target:
        from transforms_lib.reports.inspection.html import render_page

        folder, name = posixpath.split(target)
        OutputFolder(folder, state="").commit(name, render_page(inspection, summary).encode(errors="backslashreplace"))
    return summary


def _page_path(html: storage.PathLike, dataset: str) -> str:
    target = storage.absolute(html)
    if os.path.isdir(target):
        raise InputError(f"{target} is a folder. Give --html the name of a file, such as report.html.")
    if storage.lies_in(target, dataset):
        raise InputError(
            f"{target} is inside the dataset, where `shardwright verify` would report it as damage. "
            "Give --html a path outside it."
        )
    if storage.stat(target) and not starts_as(target, PAGE_START + b"Dataset "):
        raise InputError(
            f"{target} is not a page that `inspect` wrote, and would be replaced. Give --html another name."
        )
    return target
