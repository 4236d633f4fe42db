"""Cityscapes: a class mask for each frame, whose ids become the 19 classes that its benchmark scores, or the void."""

import re

from transforms_lib import storage
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.sidecar import Sidecar
from transforms_lib.sources.bases.source import Evidence, Strength
from transforms_lib.sources.catalog import Category
from transforms_lib.sources.files.finding import name_key
from transforms_lib.sources.files.listing import Listing, Listings, Part, stem_of
from transforms_lib.sources.files.overview import Overview

# By the id in a `labelIds` file, in the order of the training ids.
CLASSES = {
    7: "road",
    8: "sidewalk",
    11: "building",
    12: "wall",
    13: "fence",
    17: "pole",
    19: "traffic light",
    20: "traffic sign",
    21: "vegetation",
    22: "terrain",
    23: "sky",
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}
_LABEL = re.compile(r"_(gtFine|gtCoarse)_\w+\.png$")
_KIND = re.compile(r"_(?:gt(?:Fine|Coarse)_\w+|leftImg8bit)$")


class Cityscapes(Sidecar):
    title = "Cityscapes' labels"
    suffixes = (".png",)

    @classmethod
    def recognises(cls, label: Part) -> bool:
        return bool(_LABEL.search(label.name))

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        found = None if overview.origin.only else next(filter(cls.recognises, overview.examples(".png")), None)
        return Evidence(found.name, Strength.DECISIVE) if found else None

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        self._ending = _ending_of_masks(list(filter(self.recognises, overview.examples(".png"))))
        super().__init__(overview, indexes, settings)
        names = dict(enumerate(CLASSES.values()))
        self.catalog.categories = [Category(name, label) for label, name in names.items()]
        self.catalog.numbered_from_zero = True
        of_ids = dict.fromkeys(range(max(CLASSES) + 1), "") | CLASSES
        self.catalog.mask_classes = {"": of_ids if self._ending.endswith("labelIds.png") else names}

    def label_folders(self, overview: Overview) -> list[str]:
        return [part.name.rpartition("/")[0] for part in overview.examples(".png") if self.recognises(part)]

    def labelled_folders(self, overview: Overview) -> list[str]:
        return sorted(set(overview.image_folders()).difference(self.label_folders(overview)))

    def is_label(self, name: str) -> bool:
        return name.endswith(self._ending)

    def images_in(self, listings: Listings) -> Listing:
        return {
            name: file for name, file in super().images_in(listings).items() if stem_of(name).endswith("_leftImg8bit")
        }

    def stem(self, label: str) -> str:
        return _KIND.sub("", stem_of(label))

    def image_stem(self, image: str) -> str:
        return self.stem(image)

    def key(self, name: str) -> str:
        return name_key(self.stem(name))

    def read_label(self, label: Part, sample: Sample) -> None:
        sample.class_mask = label.file


def _ending_of_masks(examples: list[Part]) -> str:
    """The fine labels before the coarse. Training ids serve where its script has made them for every frame."""
    quality = "gtFine" if any("gtFine" in part.name for part in examples) else "gtCoarse"
    paths, made = [part.file.path for part in examples if quality in part.name], f"_{quality}_labelTrainIds.png"
    return made if all(storage.stat(_LABEL.sub(made, path)) for path in paths) else f"_{quality}_labelIds.png"
