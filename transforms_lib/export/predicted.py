"""For `export --predictions`: records that have what a model found in the place of their labels."""

import dataclasses
from collections.abc import Collection, Mapping

from msgspec import UNSET
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.conversion.repairs import place_objects
from transforms_lib.dataset.manifest import Contents, Manifest
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError, some_of
from transforms_lib.images.geometry import Fit, Geometry
from transforms_lib.selection.classes import ClassTable, with_classes
from transforms_lib.sources.parsers.predictions import (
    DETECTIONS,
    Result,
    Run,
    likely_classes,
    read_class_scores,
    read_detections,
)


@dataclasses.dataclass(frozen=True)
class Predicted:
    split: str | None  # None where the folder does not say
    names: dict[int, str]  # by category id
    detections: dict[str, list[Result]]  # by image id, as is the next
    image_classes: dict[str, list[str]]
    manifest: Manifest  # the dataset's, with the model's classes and kinds of label

    @classmethod
    def read(cls, folder: str, conf: float, manifest: Manifest) -> "Predicted":
        run = Run.find(folder)
        if manifest.made_with.tile or (run and run.task == "semantic"):
            raise InputError(
                "--predictions takes a detector's or a classifier's, for a dataset of whole images. "
                f"Convert {folder} to a dataset, and export that."
            )
        names = run.classes if run else _labels_as_ids(folder, manifest)
        detections, classes = {}, {}
        if run and run.task == "classifier":
            several, scores = bool(manifest.contents.multi_label), read_class_scores(folder)
            classes = {image: likely_classes(own, conf, several) for image, own in scores.items()}
            contents = Contents(image_labels=True, multi_label=several)
        else:
            found = read_detections(folder)
            detections = {image: [each for each in own if each.score >= conf] for image, own in found.items()}
            contents = _contents([each for own in detections.values() for each in own], names, folder)
        contents = replace(contents, captions=manifest.contents.captions, fields=manifest.contents.fields)
        manifest = replace(manifest, contents=contents, classes=with_classes(manifest.classes, names.values()))
        return cls(run.split if run else None, names, detections, classes, manifest)

    def split_among(self, ids: Mapping[str, Collection[str]], folder: str) -> str:
        """The one that the model ran on. `ids` has those of each split that may be exported."""
        own = {*self.detections, *self.image_classes}
        fitting = [name for name in ids if self.split == name or (not self.split and own.issubset(ids[name]))]
        if len(fitting) > 1:
            raise InputError(f"The results in {folder} fit {some_of(fitting)}. Say which with --split.")
        if not fitting or (own and own.isdisjoint(ids[fitting[0]])):
            raise InputError(
                f"{folder} has results for other images than those of {some_of(ids)}. Check DATASET and --split."
            )
        return fitting[0]

    def only(self, ids: Collection[str]) -> "Predicted":
        return dataclasses.replace(
            self, detections={name: self.detections[name] for name in self.detections.keys() & ids}
        )

    def in_place_of(self, record: Record) -> Record:
        about, contents, table = record.annotation, self.manifest.contents, ClassTable(self.manifest.classes)
        geometry = Geometry.of(about)
        found = [each.as_object(self.names[each.category_id], geometry) for each in self.detections.get(about.id, ())]
        found = [replace(each, label=table.label_of(str(each.name)), fields={"score": each.score}) for each in found]
        objects = place_objects(found, Fit().geometry(geometry.canvas), contents, [])
        names = self.image_classes.get(about.id, [])
        about = replace(
            about, objects=objects, label=UNSET, name=UNSET, labels=list(map(table.label_of, names)), names=names
        )
        return Record(replace(record.encoded, annotation=about, class_mask=None), contents, record.split)


def _labels_as_ids(folder: str, manifest: Manifest) -> dict[int, str]:
    """For the folder of `evaluate`, or of another tool."""
    if not manifest.classes or (manifest.made_with.classes and manifest.follows_source):
        raise InputError(f"{folder} does not say what its category ids stand for. Write it with `shardwright predict`.")
    return {item.label: item.name for item in manifest.classes}


def _contents(results: list[Result], names: Collection[int], folder: str) -> Contents:
    if unknown := sorted({each.category_id for each in results}.difference(names)):
        raise InputError(
            f"{storage.join(folder, DETECTIONS)} has category id {unknown[0]}, which is no class. Check DATASET."
        )
    return Contents(
        masks=any(each.segmentation for each in results),
        keypoints=max((len(each.keypoints or ()) // 3 for each in results), default=0),
        corners=any(each.poly for each in results),
        object_fields={"score": "float"},
    )
