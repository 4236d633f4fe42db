"""The dataset that a run takes over from: the one that `--reuse` means, or else the one in its output."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from transforms_lib import storage
from transforms_lib.conversion.reuse.receipts import find_receipt
from transforms_lib.dataset.manifest import (
    KEPT_IDS,
    Decisions,
    Manifest,
    StepInfo,
    has_manifest,
    read_ids_file,
)
from transforms_lib.dataset.schema import JSON, list_of
from transforms_lib.dataset.snapshot import is_whole
from transforms_lib.errors import InputError
from transforms_lib.images.tiles import whole_of
from transforms_lib.selection.hashes import Member
from transforms_lib.selection.holdout import TRAINING
from transforms_lib.selection.merge import source_of
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.splits import is_training, meaning_of
from transforms_lib.storage.folders import resolved, subfolders
from transforms_lib.storage.output_folder import OutputFolder

ASIDE = -1  # stands for all the groups of samples that were dropped before they were opened


def find_reused(reuse: str, output: str) -> tuple[str | None, str | None]:
    """The dataset to take shards and numbers from, and `Job.parent`."""
    if has_manifest(reuse) or resolved(reuse) == resolved(output):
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
    if recorded in others and is_whole(recorded):
        return resolved(recorded), recorded
    if recorded and storage.is_below(recorded, reuse) and has_manifest(output):
        return output, recorded  # which has the shards and the numbers of the parent that is gone
    newest = next(filter(is_whole, others), "")
    return resolved(newest) if newest else None, newest if newest or storage.is_below(output, reuse) else None


def _age(name: str) -> tuple[list[int], str]:
    """By the numbers in a name, so that `v10` follows `v9`, and any date follows `latest`."""
    return [int(number) for number in re.findall(r"\d+", name)], name


class Stored(NamedTuple):
    member: Member
    digest: str  # as in ShardIds, or empty


@dataclasses.dataclass(frozen=True)
class Earlier:
    folder: str
    shards: dict[str, int]  # how many each split has
    held_out: tuple[str, ...]
    names: dict[str, str]  # what it called each of this run's sources, of which an only one has the empty name
    sources: tuple[str, ...]  # this run's names
    decisions: dict[str, Decisions]  # by those
    has_former_ids: bool  # because the release that wrote it made ids in another way
    has_kept_ids: bool
    step: StepInfo | None
    step_helpers: str | None
    is_tiled: bool
    lists: tuple[str, ...]  # the fields that stay lists if they are given as arrays, so that its shards can be kept
    sides: tuple[str, ...] = ()  # those that its images keep

    @classmethod
    def of(cls, folder: str, manifest: Manifest, sources: Mapping[str, str]) -> "Earlier":
        """`sources` has this run's paths by name. `folder` is where the manifest's files lie."""
        names = _counterparts(sources, manifest.source_paths)
        return cls(
            folder,
            {split: manifest.shard_count(split) for split in manifest.splits},
            tuple(name for name, _ in manifest.made_with.holdout),
            names,
            tuple(filter(None, sources)),
            {name: manifest.decided[old] for name, old in names.items() if old in manifest.decided},
            has_former_ids=manifest.decisions is msgspec.UNSET,
            has_kept_ids=any(file.path.endswith(KEPT_IDS) for file in manifest.files),
            step=manifest.step or None,
            step_helpers=manifest.step_helpers or None,
            is_tiled=bool(manifest.made_with.tile),
            lists=tuple(
                name for name, kind in (manifest.contents.fields or {}).items() if kind in (list_of("float"), JSON)
            ),
        )

    def id_for(self, image_id: str) -> str | None:
        """What it would call an image of this run. None for one of a source that it did not have."""
        source = source_of(image_id, self.sources)
        return prefixed(self.names[source], unprefixed(source, image_id)) if source in self.names else None

    @property
    def pieces(self) -> list[tuple[str, int]]:
        return [(split, number) for split, count in self.shards.items() for number in range(ASIDE, count)]

    def stored(self, piece: tuple[str, int]) -> Iterator[Stored]:
        """All that was read for a piece, as far as its receipts are there; else what was written."""
        split, number = piece
        own = [name for name in self.shards if name not in self.held_out]
        carved = [name for name in own if is_training(name) or len(own) == 1]
        meaning = meaning_of(carved[0] if split in self.held_out and carved else split)
        side = split if split in self.held_out else TRAINING if split in carved else None
        side = side if side in self.sides else None
        if number == ASIDE:
            receipts = (find_receipt(self.folder, split, -each) for each in itertools.count(1))
            for receipt in itertools.takewhile(bool, receipts):
                assert receipt
                cut = {line.id for line in receipt.ledger if line.reason == "over_limit"}  # after their side was chosen
                yield from (
                    Stored(Member(meaning, each, side if each in cut else None, None), "") for each in receipt.members
                )
            return
        written, receipt = self._written(split, number), find_receipt(self.folder, split, number)
        for image_id in receipt.members if receipt else written or ():
            is_written = written is None or image_id in written
            yield Stored(Member(meaning, image_id, side, is_written), (written or {}).get(image_id, ""))

    def _written(self, split: str, number: int) -> dict[str, str] | None:
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):  # the damage that this run mends
            ids = read_ids_file(self.folder, split, number)
            if self.is_tiled:
                return {whole_of(name)[0]: "" for name in ids.id}
            return dict(zip(ids.id, ids.digest, strict=True))
        return None


def prefixed(source: str, own_id: str) -> str:
    return f"{source}/{own_id}" if source else own_id


def unprefixed(source: str, image_id: str) -> str:
    return image_id.removeprefix(f"{source}/") if source else image_id


def _counterparts(ours: Mapping[str, str], theirs: Mapping[str, str]) -> dict[str, str]:
    """By path, then by name. A source that is left over may be any old one that is, under a new name."""
    by_path = {path: name for name, path in theirs.items()}
    names = {name: by_path[path] for name, path in ours.items() if path in by_path}
    names |= {name: name for name in ours.keys() - names.keys() if name in theirs.keys() - names.values()}
    new, old = [name for name in ours if name not in names], [name for name in theirs if name not in names.values()]
    return names | dict(zip(new, itertools.cycle(old), strict=False))


def lasting_sides(old: Manifest, settings: Settings, is_reused: bool) -> tuple[str, ...]:
    """Those that images keep. Raises InputError where --reuse could follow a setting only by moving trained images."""
    then, now = dict(old.made_with.holdout), dict(settings.holdout)
    is_same_kind = old.made_with.group_by == settings.group_by
    if now and then == now and is_same_kind and (is_reused or old.made_with.stratify == settings.stratify):
        return (TRAINING, *now)
    if not (now and is_reused):
        return ()
    if is_same_kind and all(share <= then.get(name, 0) for name, share in now.items()):
        return (TRAINING,)
    was = " ".join(f"--holdout {name}={share:g}" for name, share in then.items()) or "no --holdout"
    was += f" --group-by {old.made_with.group_by}" if old.made_with.group_by else ""
    raise InputError(
        f"The dataset to reuse was made with {was}, so this holdout would take images that were trained on. "
        "Keep its settings, or convert without --reuse and train anew."
    )
