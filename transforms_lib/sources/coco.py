"""COCO: each JSON file is read by itself, then joined by image id, and last the images are found by name."""

import collections
import posixpath
from collections.abc import Iterator, Sequence

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog, Examples
from transforms_lib.sources.coco_joining import join_mentions
from transforms_lib.sources.coco_layout import ImagePlaces, root_of, split_of
from transforms_lib.sources.coco_mentions import AnnotationFile, Mention, adds_keypoints, read_mentions
from transforms_lib.sources.finding import ImageFinder, base_name
from transforms_lib.sources.listing import Listings, Origin, extension
from transforms_lib.sources.reader import Clue, Found, Reader
from transforms_lib.sources.splits import choose_splits
from transforms_lib.sources.survey import Survey
from transforms_lib.storage import File


class CocoReader(Reader):
    joins_files = False

    def __init__(self, origin: Origin, survey: Survey, settings: Settings) -> None:
        root, only = origin.root, origin.only
        chosen = [only] if only else survey.jsons.annotation_files(settings.split)
        if not chosen:
            raise InputError(f"{root} has no JSON file, itself or in annotations/ or a split folder. Give the file.")
        by_split = collections.defaultdict(list)
        for name in chosen:
            by_split[split_of(name, root)].append(f"{root}/{name}")
        splits = choose_splits(settings.split, by_split, f"{root}/{only}" if only else root)
        self._paths = {split: by_split[split] for split in splits}
        self._skipped = Examples() if only else survey.jsons.skipped(chosen)
        self._masks = settings.masks
        self._roots = [origin.images, root] if origin.images else [root]
        self._places = [
            ImagePlaces(split, origin.images or root_of(paths[0]), self._roots[0])
            for split, paths in self._paths.items()
        ]
        self._bases: dict[str, list[str]] = {}  # what a relative path may be relative to, the image folder first

    def look(self, listings: Listings) -> set[str]:
        folders = {file.path.rpartition("/")[0] for file in _possible_images(listings)}
        return {folder for places in self._places for folder in places.among(folders)}

    def learn(self, seen: set[str]) -> Catalog:
        for places in self._places:
            paths = self._paths[places.split]
            bases = [places.narrowest(seen), *map(posixpath.dirname, paths), *map(root_of, paths), *self._roots]
            self._bases[places.split] = list(dict.fromkeys(bases))
        notices = [f"Skipped JSON files: {self._skipped.shown(12)}."] if self._skipped else []
        return Catalog("coco", list(self._paths), notices=notices)

    def parts(self) -> list[AnnotationFile]:
        with_keypoints = {split for split, paths in self._paths.items() if any(map(adds_keypoints, paths))}
        return [
            AnnotationFile(path, split, split in with_keypoints)
            for split, paths in self._paths.items()
            for path in paths
        ]

    def read(self, part: AnnotationFile) -> Iterator[Catalog | Clue[Mention]]:
        catalog, mentions = read_mentions(part, self._masks)
        yield catalog
        yield from (Clue(mention.sample.id, mention) for mention in mentions)

    def join(self, listings: Listings, clues: Sequence[Clue[Mention]]) -> Iterator[Found]:
        by_image = collections.defaultdict(list)
        for image_id, mention in clues:
            by_image[mention.file.split, image_id].append(mention)
        for sample in map(join_mentions, by_image.values()):
            yield Clue(sample.file_name, sample) if sample.listed else sample

    def find(self, listings: Listings, clues: Sequence[Clue[Sample]]) -> Iterator[Sample]:
        finder = ImageFinder(_possible_images(listings), self._roots)
        for name, sample in clues:
            bases = self._bases[sample.split]
            found = finder.by_path(name, bases) or finder.by_name(name, bases[0])
            sample.image, sample.notes = finder.settle(found, f"{bases[0]}/{base_name(name)}")
            yield sample


def _possible_images(listings: Listings) -> list[File]:
    return [file for file in listings.files() if extension(file.path) != ".json"]
