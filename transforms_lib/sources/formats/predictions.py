"""The folder that `predict` wrote, as a source: the images that the model ran on, with its predictions for labels."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.errors import InputError, some_of
from transforms_lib.records import EncodedRecord, Sample
from transforms_lib.sources.bases.source import Evidence, Row, Strength
from transforms_lib.sources.catalog import Catalog, Category
from transforms_lib.sources.files.listing import RUN_OF_PREDICT, Listings, Part
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.formats.dataset import StoredDataset
from transforms_lib.sources.survey import Survey
from transforms_lib.storage.base import File

if TYPE_CHECKING:  # the codecs are imported where they are used, since every source is loaded to tell the format
    from transforms_lib.sources.parsers.predictions import Run

_GEOMETRY = "geometry of the record"  # a field that lasts until the sample meets its detections


class Predictions(StoredDataset):
    """The results are one more part beside the dataset's shards, and meet their records by id."""

    title = "a model's predictions"

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        is_ours = not overview.origin.only and storage.stat(storage.join(overview.origin.root, RUN_OF_PREDICT))
        return Evidence(RUN_OF_PREDICT, Strength.DECISIVE) if is_ours else None

    def choose(self, indexes: list[Part]) -> list[Part]:
        from transforms_lib.dataset.manifest import load_manifest

        self._run = run = self._checked_run()
        manifest = load_manifest(run.dataset)
        files = storage.listing(run.dataset)
        own = replace(manifest, splits={run.split: manifest.splits[run.split]})
        shards = self._shards_of(run.dataset, own, map(Part, files, files.values()))
        points = {item.name: tuple(manifest.keypoint_names.get(item.label, ())) for item in manifest.classes}
        self.catalog = Catalog(
            splits=[run.split],
            categories=[Category(name, label, keypoints=points.get(name, ())) for label, name in run.classes.items()],
            numbered_from_zero=0 in run.classes,
            mask_classes={"": {}} if run.task == "semantic" else {},
        )
        return shards

    def _checked_run(self) -> "Run":
        from transforms_lib.dataset.reader import open_dataset
        from transforms_lib.sources.parsers.predictions import Run

        root = self.origin.root
        if not (run := Run.find(root)):
            raise InputError(f"{root} does not say which dataset the model ran on. Run `shardwright predict` again.")
        dataset = open_dataset(run.dataset, run.split)
        if dataset.digest != run.digest:
            raise InputError(
                f"{run.dataset} has other images than when {root} was written. Run `shardwright predict` again."
            )
        if dataset.manifest.made_with.tile:
            raise InputError(
                f"{root} has results for whole images, and {run.dataset} has only their tiles. "
                "Run `shardwright predict --tile N` on a dataset of the whole images."
            )
        if self.settings.conf is None and run.task != "semantic":
            raise InputError(
                f"{root} has a model's predictions. To take them for labels, give the least score to keep, as in "
                "--conf 0.25. To score them, use `shardwright evaluate`."
            )
        return run

    def is_predicted(self, split: str, survey: Survey) -> bool:
        return True

    def parts(self) -> list[Part]:
        results = Part(RUN_OF_PREDICT, File(storage.join(self.origin.root, RUN_OF_PREDICT), 0, ""), self._run.split)
        return self.shards if self._run.task == "semantic" else [results, *self.shards]

    def read(self, part: Part) -> Iterator[Sample | Row | Catalog]:
        from transforms_lib.sources.parsers.predictions import read_class_scores, read_detections

        if part.name != RUN_OF_PREDICT:
            for number, item in enumerate(super().read(part)):
                yield Row(part, number, item) if isinstance(item, Sample) else item
            return
        read = read_class_scores if self._run.task == "classifier" else read_detections
        for number, (image_id, found) in enumerate(read(self.origin.root).items()):
            yield Row(part, number, Sample(part.split, image_id, "", None), entries=msgspec.msgpack.encode(found))

    def _sample(self, record: EncodedRecord, place: Callable[[bytes], File]) -> Sample:
        from transforms_lib.images.encoding import decode_png, encode_png
        from transforms_lib.images.geometry import Geometry
        from transforms_lib.images.resizing import map_mask, void_of

        about, geometry = record.annotation, Geometry.of(record.annotation)
        sample = super()._sample(replace(record, class_mask=None), place).with_classes([])
        sample.objects, sample.fields = [], sample.fields | {_GEOMETRY: geometry}
        if self._run.task == "semantic":
            path = storage.join(
                self.origin.root, _mask_names(self._run.dataset, self._run.split, self._run.digest)[about.id]
            )
            if not storage.stat(path):
                return sample.with_drop("missing_label", f"{path} does not exist")
            mask = decode_png(storage.read(path))
            sample.class_mask = place(encode_png(map_mask(mask, geometry, void_of(mask))))
            sample.wide_mask = mask.itemsize > 1
        return sample

    def join(self, rows: Iterable[Row], listings: Listings) -> Iterator[Row]:
        rows = list(rows)
        results = {row.sample.id: row.entries for row in rows if row.entries}
        for row in (row for row in rows if not row.entries):
            entries = results.pop(row.sample.id, b"")
            yield row._replace(sample=self._labelled(row.sample, entries))
        if results:
            raise InputError(
                f"{self.origin.root} has results for {some_of(sorted(results))}, which {self._run.dataset} lacks. "
                "Take them out."
            )

    def _labelled(self, sample: Sample, entries: bytes) -> Sample:
        from transforms_lib.images.geometry import Geometry
        from transforms_lib.sources.parsers.predictions import Result, likely_classes

        geometry = sample.fields.pop(_GEOMETRY, None)
        if self._run.task == "classifier" and not sample.dropped:
            scores, conf = msgspec.msgpack.decode(entries) if entries else {}, self.settings.conf or 0
            names = likely_classes(scores, conf, bool(self._manifest.contents.multi_label))
            return sample.with_classes(names) if names else sample.with_drop("low_score", f"no class scores {conf:g}")
        if entries and geometry:
            geometry, found = Geometry(*map(tuple, geometry)), msgspec.msgpack.decode(entries, type=list[Result])
            sample.objects = [each.as_object(self._run.classes.get(each.category_id), geometry) for each in found]
        return sample


@functools.lru_cache(maxsize=1)
def _mask_names(dataset: str, split: str, digest: str) -> dict[str, str]:
    from transforms_lib.dataset.reader import open_dataset
    from transforms_lib.sources.parsers.predictions import mask_names

    return mask_names(open_dataset(dataset, split).ids.id)
