"""What is in a converted dataset, as a summary and as a page."""

import os
from typing import Any

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.reports.inspection.html import render_page
from transforms_lib.reports.inspection.reading import Inspection
from transforms_lib.reports.inspection.summary import summarise

__all__ = ["inspect"]


def inspect(path: storage.PathLike, *, html: storage.PathLike | None = None, read_all: bool = False) -> dict[str, Any]:
    """What `shardwright inspect --json` prints. With `html`, also writes the page there."""
    root = storage.absolute(path)
    target = None if html is None else _page_path(html, root)
    inspection = Inspection.of(root, read_all)
    summary = summarise(inspection) | {"html": target}
    if target:
        storage.write(target, render_page(inspection, summary).encode(errors="backslashreplace"))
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
    return target
