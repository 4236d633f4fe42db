"""The last step: check that every file is there, and only then write those by which tools find a dataset."""

import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from transforms_lib import storage
from transforms_lib.errors import ShardwrightError
from transforms_lib.export import claim
from transforms_lib.export.job import ExportJob
from transforms_lib.export.losses import explain
from transforms_lib.export.records import Tally
from transforms_lib.storage import folders


def finish(tally: Tally, job: ExportJob) -> dict[str, Any]:
    """The summary. A runner may repeat this step."""
    try:
        finished = claim.read_finished(job) or _write_indexes(tally, job)
    except FileNotFoundError:  # the same export, from another machine, may have finished and tidied meanwhile
        if not (theirs := claim.read_finished(job)):
            raise job.folder.removed() from None
        finished = theirs
    claim.tidy(job)
    return located(finished.summary, job)


def located(summary: dict[str, Any], job: ExportJob) -> dict[str, Any]:
    """The stored summary has no paths, so that an export's bytes are the same wherever it lies."""
    return {"dataset": job.dataset, "output": job.output, **summary}


def _write_indexes(tally: Tally, job: ExportJob) -> claim.Finished:
    indexes = job.target.indexes(functools.partial(_lines, job))
    found, size = claim.count_files(job, but=indexes)
    if found != tally.files:
        raise ShardwrightError(
            f"{tally.files:,} files were written to {job.output}, and it holds {found:,}. "
            "Move any that are yours, and run the command again."
        )
    size += sum(job.folder.write(name, parts).size for name, parts in indexes.items())
    folders.sync_names(job.output, indexes)
    finished = claim.Finished(job.fingerprint, found + len(indexes), size, _summary(tally, job))
    job.folder.commit(claim.FINISHED, msgspec.json.encode(finished))
    return finished


def _lines(job: ExportJob, split: str, name: str) -> Iterator[bytes]:
    for piece in job.pieces(split):
        yield from msgspec.msgpack.decode(storage.read(job.path(claim.lines_path(piece)))).get(name, ())


def _summary(tally: Tally, job: ExportJob) -> dict[str, Any]:
    unused = sum(item.index is not None and item.label not in tally.labels for item in job.target.manifest.classes)
    losses = dict(sorted((tally.losses + Counter(unused_classes=0 if job.target.lists_classes else unused)).items()))
    return {
        "to": job.settings.to,
        "splits": {name: {"images": tally.images[name], "objects": tally.objects[name]} for name in job.splits},
        "not_held": losses,
        "warnings": [*explain(losses, job.target.title), *job.target.warnings()],
    }
