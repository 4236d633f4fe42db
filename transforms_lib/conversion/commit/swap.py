"""Make written files the dataset, and record what it was made from. Any step may be repeated or cut off by a kill.

A replacement takes over in one write, of a manifest that lists its files where they were built. They are then copied
to their own names, and a second manifest lists those. So the manifest is never removed, and what it lists is whole.
"""

import contextlib
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.conversion.fetch.packs import DOWNLOADS
from transforms_lib.conversion.fingerprints import Identity
from transforms_lib.dataset.manifest import MANIFEST, Manifest, find_manifest, has_manifest
from transforms_lib.dataset.snapshot import CHECKSUMS, checksums_path
from transforms_lib.storage import folders
from transforms_lib.storage.output_folder import STATE, Claim, OutputFolder, copy_file, is_draft

FINISHED = f"{STATE}/finished.json"
STAGING = f"{STATE}/next-"
_PASSING_STATE = (STAGING, f"{STATE}/receipts/", f"{CHECKSUMS}/")


class Finished(msgspec.Struct, omit_defaults=True):
    """What the dataset in the output was made from."""

    plan: str
    identity: Identity
    stamps: dict[str, str]
    folder: str = ""  # as in its claim. Each replacement has another, so this tells whether one has been committed
    in_place: frozenset[str] = frozenset()  # the files that a replacement leaves as and where they are

    @property
    def staged(self) -> list[str]:
        return [name for name in self.stamps if name not in self.in_place]


def looking_at(root: str) -> contextlib.AbstractContextManager[None]:
    """Around a few checks on an output, each of which would cost an object store a request."""
    return storage.looking_ahead(
        *(storage.join(root, name) for name in (MANIFEST, FINISHED, OutputFolder(root).claim_name))
    )


def find_finished(output: str) -> Finished | None:
    return OutputFolder(output).find(FINISHED, Finished)


def write_finished(folder: str, finished: Finished) -> None:
    OutputFolder(folder).commit(FINISHED, msgspec.json.encode(finished))


def is_published(root: str, plan: str, staging: str) -> bool:
    finished = find_finished(root)
    is_ours = finished is not None and (finished.plan, finished.folder) == (plan, staging)
    return is_ours and has_manifest(root)


def publish(root: str, manifest: Manifest, finished: Finished) -> None:
    """`finished` names the files, which are in its folder, and has no stamps yet. `settle` must follow."""
    if finished.folder:
        folders.sync_names(root, [storage.join(finished.folder, name) for name in finished.staged])
        write_finished(storage.join(root, finished.folder), finished)
    else:
        _record(root, finished, OutputFolder(root).check_claim(finished.plan))
    content = manifest.staged(finished.folder, but=finished.in_place).to_json()
    with looking_at(root):
        OutputFolder(root).check_claim(finished.plan)
        if not is_published(root, finished.plan, finished.folder):
            OutputFolder(root).commit(MANIFEST, content)


def settle(root: str) -> Manifest | None:
    """Give a replacement's files their own names, if that is still to do. It needs nothing of the run that wrote it."""
    manifest = find_manifest(root)
    if not (manifest and manifest.staging):
        return manifest
    folder, claim = storage.join(root, manifest.staging), OutputFolder(root).find_claim()
    staged, finished = find_finished(folder), find_finished(root)
    if not (finished and finished.folder == manifest.staging):
        if not (staged and claim):
            return manifest
        origins, paths = ([storage.join(base, name) for name in staged.staged] for base in (folder, root))
        storage.in_threads(copy_file, origins, paths)
        _record(root, staged, claim)
    OutputFolder(root).commit(MANIFEST, manifest.settled().to_json())
    return manifest.settled()


def _record(root: str, finished: Finished, claim: Claim) -> None:
    """Remove what only an earlier dataset had, and note that this one's files are in place and on disk."""
    present = storage.listing(root)
    if not present.keys() >= finished.stamps.keys():
        raise OutputFolder(root).removed()
    _delete(root, present.keys() & set(claim.files).difference(finished.stamps, [MANIFEST]))
    folders.remove_emptied(root, claim.files)
    folders.sync_names(root, finished.stamps)
    OutputFolder(root).check_claim(claim.plan)
    write_finished(root, replace(finished, stamps={name: present[name].stamp for name in finished.stamps}))


def tidy(root: str, manifest: Manifest, finished: Finished, claim: Claim, packs: Iterable[str] | None = None) -> None:
    """Clear away all that the settled dataset does not need, and end the claim. It needs these `packs`, or else all."""
    shards = (shard for split in manifest.splits.values() for shard in split.shards)
    kept = {*finished.stamps, *(checksums_path(shard.sha256) for shard in shards)}
    kept.update(f"{DOWNLOADS}/{name}" for name in packs or ())
    prefixes = _PASSING_STATE if packs is None else (*_PASSING_STATE, f"{DOWNLOADS}/")
    passing = (name for name in storage.listing(root) if name.startswith(prefixes) or is_draft(name))
    _delete(root, set(passing) - kept)
    storage.prune(storage.join(root, STATE))
    files = [*sorted(name for name in finished.stamps if not name.startswith(f"{STATE}/")), MANIFEST]
    ended = Claim(finished.plan, "", files, "ended", claim.parent)
    if ended != OutputFolder(root).check_claim(claim.plan):
        OutputFolder(root).write_claim(ended)


def _delete(root: str, names: Iterable[str]) -> None:
    storage.in_threads(storage.delete, [storage.join(root, name) for name in names])
