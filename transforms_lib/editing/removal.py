"""`shardwright remove`: take pictures out of finished datasets, with their copies and the words that only they used."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from transforms_lib import storage
from transforms_lib.conversion.fetch.packs import forget
from transforms_lib.conversion.job import unpacked_in
from transforms_lib.conversion.models import cache
from transforms_lib.dataset.manifest import (
    LEDGER,
    REMOVED,
    VOCABULARY,
    LedgerLine,
    Manifest,
    Split,
    has_manifest,
    load_manifest,
    read_ledger,
)
from transforms_lib.dataset.reader import open_dataset
from transforms_lib.dataset.snapshot import Snapshot, image_digest
from transforms_lib.dataset.whole_images import spans_of, whole_id
from transforms_lib.editing.pictures import Image, find_in_sources, shown_in
from transforms_lib.editing.revision import Place, Revision, places_in, settle
from transforms_lib.errors import InputError, some_of
from transforms_lib.json_values import Json
from transforms_lib.parallel import workers
from transforms_lib.records import Annotation
from transforms_lib.selection.filters import kept_copy_in, names_of, read_ids
from transforms_lib.selection.removed import TAKEN_DOWN, Picture, Removed
from transforms_lib.settings.editing import RemovalSettings
from transforms_lib.settings.options import parse_values
from transforms_lib.storage.folders import resolved, subfolders
from transforms_lib.storage.output_folder import STATE, OutputFolder
from transforms_lib.text.vocabulary import SPECIAL_TOKENS, Vocabulary

_UNUSED = "<unused{}>"  # holds a word's place, so that the others keep their ids


def remove(datasets: storage.PathLike | Sequence[storage.PathLike], **settings: object) -> Json:
    """Take pictures out of datasets, or folders of them, and return what `shardwright remove --json` prints.

    `settings` are the command's flags by name, such as `ids="takedown.txt"`.
    Raises InputError, before it changes anything, if an id is in none of them.
    """
    given = RemovalSettings(**parse_values(RemovalSettings, settings))
    paths, unfinished = _datasets_in(datasets if isinstance(datasets, list | tuple) else [datasets])
    if not (lines := read_ids(given.ids)):
        raise InputError(f"{given.ids} lists no id. Put one on each line.")
    with contextlib.ExitStack() as stack:
        locks = [stack.enter_context(OutputFolder(path).locked(not given.dry_run)) for path in paths]
        stack.enter_context(workers.running(given.workers))
        for path in () if given.dry_run else paths:
            settle(path)
            storage.clear(unpacked_in(path))
        takedowns = [_Takedown(Snapshot(path), lines) for path in paths]
        if unknown := sorted(lines.difference(*(each.matched for each in takedowns))):
            raise InputError(
                f"{given.ids} lists {some_of(unknown)}, which no dataset has. Correct that, and run again."
            )
        pictures = Removed.of(picture for each in takedowns for picture in each.pictures())
        results = {
            path: each.run(pictures, has_lock, given.dry_run)
            for path, each, has_lock in zip(paths, takedowns, locks, strict=True)
        }
    unreached = [
        *_unreached([each.snapshot for each in takedowns]),
        *(f"The unfinished dataset {each}." for each in unfinished),
    ]
    if unseen := sorted({f"{each.split}/{each.id}" for each in pictures.pictures if not each.hash}):
        unreached.insert(0, f"Any copies of {some_of(unseen)}, whose pixels are in no dataset and no source.")
    return {"dry_run": given.dry_run, "datasets": results, "not_reached": unreached}


def _datasets_in(given: Iterable[Any]) -> tuple[list[str], list[str]]:
    """And the folders among them that a conversion has begun."""
    datasets, unfinished = list[str](), list[str]()
    for path in (resolved(storage.absolute(each)) for each in given):
        folders = [path] if has_manifest(path) else [storage.join(path, name) for name in sorted(subfolders(path))]
        if not (own := list(filter(has_manifest, folders))):
            raise InputError(f"{path} is not a finished dataset, and has none directly in it. Check the path.")
        datasets += map(resolved, own)
        unfinished += (each for each in folders if each not in own and storage.glance(storage.join(each, STATE), 1))
    return list(dict.fromkeys(datasets)), unfinished


def _unreached(snapshots: list[Snapshot]) -> Iterator[str]:
    manifests, folders = [each.manifest for each in snapshots], {each.folder for each in snapshots}
    others = {path for each in manifests for path in (each.parent, each.made_with.vocab) if path} - folders
    for path in sorted({path for each in manifests for path in each.source_paths.values() if path} - folders):
        yield f"The source {path}. A conversion without --reuse into a new folder would store them again."
    yield from (f"{path}, from which a dataset took shards or words." for path in sorted(others))
    yield "Earlier copies: a loader's or the viewer's cache, exports, HTML pages, predictions, backups and models."
    if any(map(storage.scheme, folders)):
        yield "Earlier versions of the files, if the bucket keeps versions or deleted objects."


class _Found(NamedTuple):
    """In one shard."""

    records: list[tuple[Annotation, str]]  # that go, each with its digest
    tokens: set[int]  # of those that stay


@dataclasses.dataclass
class _Takedown:
    """In one dataset."""

    snapshot: Snapshot
    lines: Collection[str]

    def __post_init__(self) -> None:
        path, self.manifest = self.snapshot.folder, self.snapshot.manifest
        self.earlier = Removed.read(path, load_manifest(path))
        self.splits = {name: open_dataset(path, name) for name in self.manifest.splits}
        self.stored = {(name, own): span for name, each in self.splits.items() for own, span in spans_of(each).items()}
        self.kept_copy: dict[Image, Image] = {}  # of each that --dedupe left out
        holders = collections.defaultdict(set)
        for image in self._images():
            for line in filter(self.lines.__contains__, names_of(*image)):
                holders[line].add(self.kept_copy.get(image, image))
        self.matched = set(holders)
        self.named: set[Image] = set().union(*holders.values())
        for line, images in sorted(holders.items()):
            if len(set(map(self._digest, images & self.stored.keys()))) > 1:
                raise InputError(
                    f"In {path}, {line} is the id of different pictures: {some_of(map('/'.join, sorted(images)))}. "
                    "List the one that you mean in that form."
                )

    def _digest(self, image: Image) -> str:
        return self.splits[image[0]].ids.digest[self.stored[image][0]]

    def _images(self) -> Iterator[Image]:
        """All that it has read, written or not."""
        yield from self.stored
        yield from ((each.split, each.id) for each in self.earlier.pictures)
        for line in self._ledger("dropped_image"):
            if line.reason == "duplicate" and (kept := kept_copy_in(line.detail)):
                self.kept_copy[self._image(line)] = kept
            yield self._image(line)

    def _ledger(self, *actions: str) -> Iterator[LedgerLine]:
        return read_ledger(
            self.snapshot.folder_of(LEDGER), {each.reason for each in self.manifest.ledger if each.action in actions}
        )

    def _image(self, line: LedgerLine) -> Image:
        return line.split, whole_id(line.id, self.manifest)

    def pictures(self) -> Iterator[Picture]:
        """Of an image that was cut up, the tile that has the most detail."""
        earlier = [each for each in self.earlier.pictures if (each.split, each.id) in self.named]
        yield from earlier
        for split, image_id in self.named.intersection(self.stored):
            records = self.splits[split].read(self.stored[split, image_id])
            record = max(records, key=lambda each: len(each.encoded.image))
            yield shown_in(record, self.splits[split]).as_picture(split, image_id)
        if unstored := self.named.difference(self.stored, ((each.split, each.id) for each in earlier)):
            found = find_in_sources(self.snapshot.folder, self.manifest, unstored)
            yield from (found.get(image) or Picture(*image) for image in unstored)

    def run(self, pictures: Removed, has_lock: bool, dry_run: bool) -> Json:
        path, places = self.snapshot.folder, places_in(self.snapshot.folder, self.manifest)
        new = Removed.of(set(pictures.pictures).difference(self.earlier.pictures))
        if not dry_run:  # first, since a picture may have been fetched and never stored
            forget(path, self.earlier | pictures, self.manifest.made_with)
        if not new and self.named.isdisjoint(self.stored):
            return {"removed": [], "copies": [], "words_removed": 0, "shards_written": 0}
        scan = functools.partial(_scan, pictures=new, named=self.named)
        found = dict(zip(places, workers.current().map(scan, places), strict=True))
        gone = {
            (place.split, whole_id(about.id, self.manifest)) for place, own in found.items() for about, _ in own.records
        }
        gone |= self.named
        copies = {image for image, kept in self.kept_copy.items() if kept in gone}
        unlike = copies if self.manifest.made_with.dedupe != "exact" else ()  # which our stricter test may not know
        listed = self.earlier | pictures | Removed.of(Picture(*image) for image in unlike)
        revision, words = self._revision(found, gone | copies, listed)
        if not dry_run:
            cache.forget(path, {own for _, own in gone | copies})
            revision.publish(path, has_lock)
        return {
            "removed": sorted(map("/".join, self.named)),
            "copies": sorted(map("/".join, (gone | copies) - self.named)),
            "words_removed": words,
            "shards_written": len(revision.edits) * len(self.manifest.made_with.format),
        }

    def _revision(self, found: dict[Place, _Found], gone: set[Image], listed: Removed) -> tuple[Revision, int]:
        """And the number of words that go."""
        manifest = self.manifest.copy()
        records, lines = collections.defaultdict(list), collections.defaultdict(list)
        holders = collections.defaultdict(set)
        for place, own in found.items():
            for about, digest in own.records:
                records[place.split, whole_id(about.id, manifest)].append(about)
                holders[digest].add(place.split)
        manifest.repeated_across_splits -= sum(len(splits) > 1 for splits in holders.values())
        for line in self._ledger("dropped_image", "dropped_object"):
            if self._image(line) in gone:
                lines[self._image(line)].append(line)
        new_lines = [
            _count_as_removed(manifest, image, records[image], lines[image])
            for image in sorted(gone)
            if records[image] or lines[image]
        ]
        edits = {
            place: dict.fromkeys(about.id for about, _ in own.records) for place, own in found.items() if own.records
        }
        revision = Revision(self.snapshot, manifest, edits, new_lines, lambda line: self._image(line) in gone)
        revision.files[REMOVED] = listed.to_json()
        own_words = {
            token for own in records.values() for about in own for caption in about.tokens for token in caption
        }
        own_words = own_words.difference(range(len(SPECIAL_TOKENS)), *(own.tokens for own in found.values()))
        if manifest.special_token_ids or not own_words:  # a tokenizer's words owe nothing to the dataset
            return revision, 0
        words = Vocabulary.load(self.snapshot.path(VOCABULARY)).tokens
        words = [_UNUSED.format(at) if at in own_words else word for at, word in enumerate(words)]
        revision.files[VOCABULARY] = Vocabulary(words).to_json()
        return revision, len(own_words)


def _count_as_removed(
    manifest: Manifest, image: Image, records: list[Annotation], lines: list[LedgerLine]
) -> LedgerLine:
    """The one line that takes the place of an image's records, and of the lines that had dropped some of it."""
    split: Split = manifest.splits[image[0]]
    stored, drops = sum(len(each.objects) for each in records), sum(line.action == "dropped_image" for line in lines)
    split.read += 1 - len(records) - drops  # each of its tiles was counted
    split.written -= len(records)
    split.dropped += 1 - drops
    split.objects -= stored
    split.objects_dropped += stored
    split.captions -= sum(len(each.captions) for each in records)
    split.captioned_images -= sum(bool(each.captions) for each in records)
    if records and split.source_images_written:
        split.source_images_written -= 1
    objects = stored + sum(line.objects + (line.action == "dropped_object") for line in lines)
    return LedgerLine.of(*image, TAKEN_DOWN, objects)


def _scan(place: Place, pictures: Removed, named: Collection[Image]) -> _Found:
    dataset, positions = place.open()
    seen, gone = [], set()
    for record in dataset.read(positions):
        image_id = whole_id(record.id, dataset.manifest)
        seen.append((image_id, record.annotation, image_digest(record.encoded.image)))
        if (place.split, image_id) in named or pictures.includes(shown_in(record, dataset)):
            gone.add(image_id)
    tokens = {token for own, about, _ in seen if own not in gone for caption in about.tokens for token in caption}
    return _Found([(about, digest) for own, about, digest in seen if own in gone], tokens)
