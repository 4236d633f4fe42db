"""Write a stored dataset again with some records changed or left out. Only the shards that hold those are written."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.conversion.commit import swap
from transforms_lib.conversion.commit.claim import our_files
from transforms_lib.conversion.commit.manifest import stock_files, write_file
from transforms_lib.conversion.fingerprints import Identity, digest
from transforms_lib.conversion.reasons import merge_reasons
from transforms_lib.conversion.reuse.receipts import IDS, WHOLE_IMAGES, Receipt, index_role
from transforms_lib.conversion.write.chunks import Chunk, Encoder
from transforms_lib.conversion.write.shard_writer import Destination
from transforms_lib.dataset.formats.webdataset import record_key
from transforms_lib.dataset.manifest import (
    LEDGER,
    MANIFEST,
    FileEntry,
    LedgerLine,
    Manifest,
    ReasonCount,
    ShardEntry,
    has_manifest,
    ids_path,
    read_ledger,
)
from transforms_lib.dataset.reader import Dataset, open_dataset
from transforms_lib.dataset.snapshot import Snapshot, copy_checksums
from transforms_lib.dataset.whole_images import read_whole_images
from transforms_lib.images.tiles import whole_of
from transforms_lib.iterables import batched
from transforms_lib.parallel import workers
from transforms_lib.records import Annotation, whole_images_path
from transforms_lib.storage.output_folder import STATE, Claim, OutputFolder, copy_file

_RECORDS_A_BATCH, _LINES_A_BATCH = 16, 10_000
_RECEIPTS = f"{STATE}/receipts"

Edits = dict[str, Annotation | None]  # by id; None leaves the record out


class Place(NamedTuple):
    """Of a shard, in every format."""

    dataset: str
    split: str
    number: int

    def open(self) -> tuple[Dataset, range]:
        """Its split, and where its records are in that."""
        dataset = open_dataset(self.dataset, self.split)
        return dataset, dataset.positions_in(self.number)

    def entries_in(self, manifest: Manifest) -> list[ShardEntry]:
        own = ids_path(self.split, self.number)
        return [shard for shard in manifest.splits[self.split].shards if shard.ids == own]


def places_in(dataset: str, manifest: Manifest) -> list[Place]:
    return [Place(dataset, name, number) for name in manifest.splits for number in range(manifest.shard_count(name))]


@dataclasses.dataclass
class Revision:
    origin: Snapshot
    manifest: Manifest  # as it will be, but for its files and its ledger
    edits: dict[Place, Edits]
    new_lines: list[LedgerLine]
    is_void: Callable[[LedgerLine], bool] = lambda _: False  # whether a line goes from the ledger
    files: dict[str, bytes] = dataclasses.field(default_factory=dict)  # small ones, new or changed

    @functools.cached_property
    def fingerprint(self) -> str:
        edits = [(place[1:], own) for place, own in sorted(self.edits.items())]
        return digest([self.manifest, edits, self.new_lines, self.files])

    def publish(self, output: str, has_lock: bool) -> Manifest:
        """As a conversion commits: after a kill the output is what it was, or the whole revision."""
        folder, standing = OutputFolder(output), settle(output)
        is_taken = has_manifest(output)
        staging = swap.STAGING + digest([self.fingerprint, standing and standing.folder]) if is_taken else ""
        ours = {MANIFEST, *self.files, *(file.path for file in self.manifest.all_files)}
        claim = Claim(self.fingerprint, staging, sorted(ours | our_files(output)), "locked" if has_lock else "running")
        claim.parent = (folder.find_claim() or claim).parent
        folder.write_claim(claim)
        destination = Destination(output, storage.join(output, staging).rstrip("/"), self.fingerprint)
        with folder.noticing_removal():
            manifest, unchanged = self._write(destination)
            is_in_place = output == self.origin.folder
            shards = {shard.path: shard for split in manifest.splits.values() for shard in split.shards}
            in_place = frozenset(unchanged).intersection(shards if is_in_place else ())
            self._copy([name for name in unchanged if name not in in_place], destination.folder)
            if not is_in_place:
                copy_checksums((shards[name] for name in unchanged if name in shards), self.origin.folder, output)
            names = [*(file.path for file in manifest.all_files), *self._write_receipts(destination.folder)]
            finished = swap.Finished(self.fingerprint, self._identity(), dict.fromkeys(names, ""), staging, in_place)
            swap.publish(output, manifest, finished)
            settle(output)
        return manifest

    def _write(self, destination: Destination) -> tuple[Manifest, list[str]]:
        """The manifest, and the names of the files that are as they were."""
        manifest = replace(self.manifest.copy(), ledger=[])
        rewrite = functools.partial(_rewrite, destination=destination)
        written = [file for own in workers.current().map(rewrite, self.edits.items()) for file in own]
        written.append(write_file(destination.folder, LEDGER, self._ledger(manifest)))
        entries = {file.path: file for file in manifest.all_files}
        _enter(written, entries, manifest)
        for place, edits in self.edits.items():
            for shard in place.entries_in(manifest):
                shard.records -= sum(annotation is None for annotation in edits.values())
        small = [
            write_file(destination.folder, name, [data]) for name, data in (self.files | stock_files(manifest)).items()
        ]
        _enter(small, entries, manifest)
        return manifest, sorted(entries.keys() - {file.path for file in written + small})

    def _ledger(self, manifest: Manifest) -> Iterator[bytes]:
        """It counts the reasons into the manifest on the way."""
        old = read_ledger(self.origin.folder_of(LEDGER), {item.reason for item in self.origin.manifest.ledger})
        lines = itertools.chain(itertools.filterfalse(self.is_void, old), self.new_lines)
        for batch in batched(lines, _LINES_A_BATCH):
            manifest.ledger = merge_reasons([*manifest.ledger, *map(ReasonCount.of, batch)])
            yield msgspec.json.Encoder().encode_lines(batch)

    def _copy(self, names: list[str], folder: str) -> None:
        self.origin.require(names)
        storage.in_threads(lambda name: copy_file(self.origin.path(name), storage.join(folder, name)), names)

    def _write_receipts(self, folder: str) -> list[str]:
        """One for a changed shard still lists its members, for `--reuse`, but no longer stands for its source."""
        edited = {place[1:] for place in self.edits}

        def carry(name: str) -> str | None:
            if not (receipt := OutputFolder(self.origin.folder).find(name, Receipt)):
                return None
            ledger = list(itertools.filterfalse(self.is_void, receipt.ledger))
            if (receipt.split, receipt.number) in edited or len(ledger) < len(receipt.ledger):
                receipt = replace(receipt, fingerprint="", reasons=[], files={}, ledger=ledger, step_results=b"")
            storage.write(storage.join(folder, name), msgspec.json.encode(receipt))
            return name

        names = (f"{_RECEIPTS}/{name}" for name in storage.listing(storage.join(self.origin.folder, _RECEIPTS)))
        return list(filter(None, storage.in_threads(carry, names)))

    def _identity(self) -> Identity:
        finished = swap.find_finished(self.origin.folder)
        identity = finished.identity if finished else Identity({}, {}, "", "")
        return (
            replace(identity, settings=identity.settings | {"update": self.manifest.updates})
            if self.manifest.updates
            else identity
        )


def settle(output: str) -> swap.Finished | None:
    """Finish a commit that has been published, and delete the files that it replaced."""
    manifest, finished, claim = swap.settle(output), swap.find_finished(output), OutputFolder(output).find_claim()
    if manifest and finished and claim and claim.plan == finished.plan and not manifest.staging:
        swap.tidy(output, manifest, finished, claim)
    return finished


def _enter(files: Iterable[FileEntry], entries: Mapping[str, FileEntry], manifest: Manifest) -> None:
    for file in files:
        if entry := entries.get(file.path):
            entry.bytes, entry.sha256 = file.bytes, file.sha256
        else:
            manifest.files.append(FileEntry(file.path, file.bytes, file.sha256))


def _rewrite(work: tuple[Place, Edits], destination: Destination) -> list[FileEntry]:
    place, edits = work
    dataset, positions = place.open()
    manifest, ids_name = dataset.manifest, dataset.shards[place.number].ids
    shards = {shard.format: shard for shard in place.entries_in(manifest)}
    paths = {IDS: ids_name} | {name: shard.path for name, shard in shards.items()}
    paths |= {index_role(name): shard.index for name, shard in shards.items()}
    ids = dataset.snapshot.ids(ids_name)
    total = Chunk(ids=ids.only([edits.get(name, True) is not None for name in ids.id]))
    if manifest.made_with.tile:
        paths[WHOLE_IMAGES], left = whole_images_path(ids_name), {whole_of(name)[0] for name in total.ids.id}
        whole = (each for each in read_whole_images(dataset, place.number) if each.annotation.id in left)
        total.whole_images = [msgspec.json.encode(each) + b"\n" for each in whole]
    keys = (
        set(dataset.snapshot.read_whole(shards["webdataset"].index).decode().split()) if "webdataset" in shards else ()
    )
    clashing = frozenset(name for name in ids.id if f"{record_key(place.split, name, clashes=True)}.json" in keys)
    encoder = Encoder.of(manifest.made_with, manifest.contents, place.split, clashing)
    records = (
        replace(record.encoded, annotation=replace(annotation, fields=record.fields))  # its arrays too
        for record in dataset.read(positions)
        if (annotation := edits.get(record.id, record.annotation))
    )
    batches = map(encoder.encode, batched(records, _RECORDS_A_BATCH))
    return list(destination.store(paths, encoder, batches, total).values())
