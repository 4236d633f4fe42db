"""A dataset that shardwright wrote, as the source of another."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec

from transforms_lib import storage
from transforms_lib.dataset.snapshot import BLOCK, SUM_BYTES, block_sums, find_sums
from transforms_lib.errors import InputError, some_of
from transforms_lib.records import EncodedRecord, Sample, object_of
from transforms_lib.settings.conversion import FORMATS
from transforms_lib.sources.bases.container import Container, bad_record, has_manifest
from transforms_lib.sources.bases.source import Evidence, Strength
from transforms_lib.sources.catalog import IGNORED_REGION, OF_IMAGES, Catalog, Category
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.files.unpacking import Images, Stream
from transforms_lib.sources.splits import refuse_unknown_splits
from transforms_lib.sources.survey import Survey
from transforms_lib.storage.base import File

if TYPE_CHECKING:  # the rest of `dataset` is imported where it is used, since every source is loaded to tell the format
    from transforms_lib.dataset.manifest import Manifest, ShardEntry

_CLAIM = ".shardwright/claim.json"


class StoredDataset(Container):
    title = "the shards of a shardwright dataset"
    ids = "stated"
    outlines_are_labels = keeps_fields = True
    suffixes = (".tar", ".parquet", ".tfrecord", ".idx", ".json")

    @classmethod
    def recognises(cls, shard: Part) -> bool:
        return False  # only the manifest speaks for its shards

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        """One that is unfinished too, so that it is refused and not read as someone's shards."""
        has_shards = any(folder in FORMATS for folder, _ in overview.groups)
        if has_manifest(overview) or (has_shards and storage.stat(storage.join(overview.origin.root, _CLAIM))):
            return Evidence("manifest.json", Strength.DECISIVE)
        return None

    def choose(self, indexes: list[Part]) -> list[Part]:
        """Those of the first format that is all there."""
        from transforms_lib.dataset.manifest import load_manifest

        return self._shards_of(self.origin.root, load_manifest(self.origin.root), indexes)

    def _shards_of(self, root: str, manifest: "Manifest", files: Iterable[Part]) -> list[Part]:
        listed, self._root = {part.name: part for part in files}, root
        self._predicted = set(filter(manifest.is_predicted, manifest.splits))
        describe_classes(self.catalog, manifest)
        self.catalog.splits, contents = list(manifest.splits), manifest.contents
        self.catalog.has_masks = (contents.masks or contents.class_masks) and not self.stores_masks
        entries = [
            (split, entry) for split, own in manifest.splits.items() if self.wants(split) for entry in own.shards
        ]
        lacking: list[str] = []
        for name in manifest.formats:
            own = {entry.path: (split, entry) for split, entry in entries if entry.format == name}
            lacking = [
                path for _, entry in own.values() for path in (entry.path, entry.index, entry.ids) if path not in listed
            ]
            if not lacking:
                self._entries: dict[str, ShardEntry] = {path: entry for path, (_, entry) in own.items()}
                self._manifest = msgspec.structs.replace(manifest, splits={}, files=[], ledger=[])
                refuse_unknown_splits(self.settings.split, manifest.splits, root)
                return [listed[path]._replace(split=split) for path, (split, _) in own.items()]
        raise InputError(f"{root} lacks {some_of(lacking) or 'shards'}. Run `shardwright verify`.")

    def is_predicted(self, split: str, survey: Survey) -> bool:
        return split in self._predicted

    def id_of(self, shard: Part, key: str) -> str:
        return key

    def read_shard(self, shard: Part, images: Images) -> Iterator[Sample | Catalog]:
        import google_crc32c

        from transforms_lib.dataset.formats.base import Format, Shard, damaged, read_file
        from transforms_lib.dataset.manifest import ShardIds
        from transforms_lib.dataset.schema import restore_fields

        root, entry, stream = self._root, self._entries[shard.name], Stream(shard.file)
        reader = Format.of(entry.format, self._manifest).reader(Shard(root, entry))
        try:
            known = msgspec.json.decode(read_file(root, entry.ids), type=ShardIds)
        except ValueError as error:
            raise damaged(root, entry.ids, error) from None
        if not len(reader) == len(known.id) == len(known.digest) == entry.records:
            raise damaged(root, entry.index, f"it does not list {entry.records} records")
        altered = self._altered_blocks(shard, entry)
        for number, (start, length) in enumerate(reader.spans):
            try:
                stream.skip(max(0, start - stream.position))
                offset, data = stream.offset(), stream.exactly(length)
                if not altered.isdisjoint(range(start // BLOCK, (start + length - 1) // BLOCK + 1)):
                    raise ValueError("it lies in bytes whose checksum is wrong")
                record = reader.decode(number, data)
                if f"{google_crc32c.value(record.image):08x}" != known.digest[number][:8]:
                    raise ValueError("its image is not the one that was written")
                restore_fields(record.annotation, self._manifest.contents)
            except ValueError as error:
                yield bad_record(shard, known.id[number], f"record {number}", str(error).replace(f"{root}/", ""))
                continue
            place = functools.partial(images.within, record=data, offset=offset)
            yield msgspec.structs.replace(self._sample(record, place), image=place(self._image_file(record)))

    def _altered_blocks(self, shard: Part, entry: "ShardEntry") -> set[int]:
        """Raises InputError where the damage can't be pinned on some of the records."""
        from transforms_lib.dataset.formats.base import damaged
        from transforms_lib.dataset.verify import sha256_of

        if sha256_of(shard.file.path) == entry.sha256:
            return set()
        if entry.format == "parquet" or not (sums := find_sums(self._root, entry.sha256)):
            raise damaged(self._root, entry.path, "its checksum is not the manifest's")
        stream = Stream(shard.file)
        blocks = enumerate(iter(lambda: stream.read(BLOCK), b""))
        return {at for at, block in blocks if block_sums(block) != sums[at * SUM_BYTES : (at + 1) * SUM_BYTES]}

    def _sample(self, record: EncodedRecord, place: Callable[[bytes], File]) -> Sample:
        """`place` gives the file from which some bytes can be read later."""
        from transforms_lib.dataset.schema import fields_of

        about = record.annotation
        sample = Sample(
            "", about.id, about.file_name, None, about.width, about.height, list(map(object_of, about.objects))
        )
        sample.captions, contents = about.captions, self._manifest.contents
        sample.fields = about.fields if self.settings.fields == OF_IMAGES else fields_of(record, contents)
        if record.class_mask and self.stores_masks:
            sample.class_mask, sample.wide_mask = place(record.class_mask), bool(contents.wide_masks)
        return sample.with_classes(about.classes)

    def _image_file(self, record: EncodedRecord) -> bytes:
        from transforms_lib.images.encoding import DTYPES, as_ppm, decode_stored

        if record.encoding not in DTYPES:
            return record.image
        size = record.annotation.width, record.annotation.height
        return as_ppm(self._manifest.normalization.undo(decode_stored(record.image, record.encoding, size)))


def describe_classes(catalog: Catalog, manifest: "Manifest") -> Catalog:
    """Give the catalog those of the dataset, with their numbers."""
    contents = manifest.contents
    catalog.mask_classes = {"": {}} if contents.class_masks and manifest.classes and not contents.image_labels else {}
    unreal = [item.name for item in manifest.classes if item.index is None and item.name != IGNORED_REGION]
    parent = next((name for name in unreal if name.strip("_").lower() != "background"), "")
    catalog.categories = [
        Category(
            *(item.name, item.label, parent, tuple(manifest.keypoint_names.get(item.label, ()))),
            display_name=item.display_name or "",
            is_region=item.index is None and item.name == IGNORED_REGION,
        )
        for item in manifest.classes
    ]
    catalog.numbered_from_zero = not unreal and any(item.label == 0 for item in manifest.classes)
    return catalog
