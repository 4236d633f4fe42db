"""Which dataset `--reuse` means, where it names a folder of dated ones."""

import re

from transforms_lib import storage
from transforms_lib.dataset.manifest import MANIFEST
from transforms_lib.dataset.snapshot import Snapshot
from transforms_lib.errors import InputError
from transforms_lib.storage.folders import resolved, subfolders
from transforms_lib.storage.output_folder import OutputFolder


def find_reused(reuse: str, output: str) -> tuple[str | None, str | None]:
    """The dataset to take shards and numbers from, and `Job.parent`."""
    if _has_manifest(reuse) or resolved(reuse) == resolved(output):
        if storage.lies_in(output, reuse):
            raise InputError(
                f"--reuse leaves {reuse} untouched, so OUTPUT must lie elsewhere. "
                "To replace a dataset where it is, use --overwrite."
            )
        return resolved(reuse), None
    paths = (storage.join(reuse, name) for name in sorted(subfolders(reuse), key=_age, reverse=True))
    others = [path for path in paths if not storage.lies_in(output, path)]
    claim = OutputFolder(output).find_claim()
    recorded = claim.parent if claim else None
    if recorded == "":
        return None, recorded
    if recorded in others and _is_whole(recorded):
        return resolved(recorded), recorded
    if recorded and storage.is_below(recorded, reuse) and _has_manifest(output):
        return output, recorded  # which has the shards and the numbers of the parent that is gone
    newest = next(filter(_is_whole, others), "")
    return resolved(newest) if newest else None, newest if newest or storage.is_below(output, reuse) else None


def _age(name: str) -> tuple[list[int], str]:
    """By the numbers in a name, so that `v10` follows `v9`, and any date follows `latest`."""
    return [int(number) for number in re.findall(r"\d+", name)], name


def _has_manifest(path: str) -> bool:
    return storage.stat(storage.join(path, MANIFEST)) is not None


def _is_whole(path: str) -> bool:
    try:
        dataset = Snapshot(path)
        dataset.require([file.path for file in dataset.manifest.all_files])
    except InputError:
        return False
    return True
