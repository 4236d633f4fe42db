"""Pascal VOC: a devkit, one year of it, or a plain folder of XML files and images."""

import collections
import contextlib
import itertools
import posixpath
import re
from collections.abc import Iterator

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.sidecar import Lines, Member, Sidecar
from transforms_lib.sources.bases.source import Evidence, Strength
from transforms_lib.sources.catalog import Catalog, Category, Examples
from transforms_lib.sources.files.folders import is_named_for_images
from transforms_lib.sources.files.listing import Listing, Listings, Part, extension, stem_of
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.files.pairing import Pairs, pair
from transforms_lib.sources.formats.voc import layout
from transforms_lib.sources.formats.voc.annotation import read_annotation
from transforms_lib.sources.formats.voc.layout import Layout, Xmls, Year
from transforms_lib.sources.parsers import mask_colors
from transforms_lib.sources.parsers.class_names import VOC_NAMES
from transforms_lib.sources.splits import is_training, split_named_in

_ROOT_ELEMENT = re.compile(rb"<(?:\w+:)?annotation\b", re.IGNORECASE)
_MASK_NAMES = "class_names.txt"  # which labelme's converter writes
_MASKS_COMPARED = 24
_MASK_FOLDER = re.compile(r"(?:^|/)Segmentation\w*/", re.IGNORECASE)


class Voc(Sidecar):
    title = "Pascal VOC labels"
    suffixes = (".xml",)

    @classmethod
    def recognises(cls, label: Part) -> bool:
        return bool(_ROOT_ELEMENT.search(label.peek()))

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        xmls = [] if overview.origin.only else overview.examples(".xml")
        if xmls and (found := super().detect(overview)):
            return found._replace(strength=Strength.DECISIVE)
        return Evidence(xmls[0].name, Strength.HINT) if xmls else None

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return layout.is_list(part.name) or mask_colors.is_table(part.name) or part.name.endswith(_MASK_NAMES)

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        self._layout = Layout(overview.folders(".xml"), indexes)
        years, root = self._layout.collections.values(), self.origin.root
        if not years:
            raise InputError(f"{root} has no XML file, so it is not Pascal VOC. Check the path and --source-format.")
        self.catalog.splits = sorted({split for year in years for split in year.splits(bool(settings.split))})
        self.catalog.named_as_voc = all(re.search(r"(?:^|/)VOC\d{4}/$", f"{root}/{year.folder}") for year in years)
        self.catalog.has_masks = any("SegmentationClass/" in f"{folder}/" for folder, _ in overview.groups)
        self._splits = list(filter(self.wants, self.catalog.splits))
        chosen = [(year, split) for year in years for split in self._splits if split in year.lists]
        self.lists = sorted({part for year, split in chosen for part in (year.lists[split], *year.lists_within(split))})
        self._mask_colors = b""
        if settings.masks and self.catalog.has_masks:
            self._number_masks(overview, indexes)

    def _number_masks(self, overview: Overview, indexes: list[Part]) -> None:
        """By a file of names; or else by VOC's numbers, unless images with one class show that they are others."""
        listed = next((mask_colors.read_names(part) for part in indexes if part.name.endswith(_MASK_NAMES)), {})
        if listed or any(mask_colors.is_table(part.name) for part in indexes):
            masks = [part for part in overview.examples(".png") if "SegmentationClass/" in part.name]
            listed, self._mask_colors = mask_colors.classes_of(masks, indexes, listed)
        self.catalog.categories = [Category(name, index) for index, name in listed.items() if name != str(index)]
        seen = {} if listed else dict(itertools.islice(_indices_and_names(overview), _MASKS_COMPARED))
        self.catalog.named_as_voc = all(VOC_NAMES[index : index + 1] == (name,) for index, name in seen.items())
        self.catalog.mask_classes = {"": seen}

    def parts(self) -> list[Part]:
        return [piece for part in self.lists for piece in part.pieces()]

    def read_label(self, label: Part, sample: Sample) -> None:
        read_annotation(label, sample, with_fields=bool(self.settings.fields))

    def key(self, name: str) -> str:
        return layout.line_key(name) if self.lists else super().key(name)

    def is_label(self, name: str) -> bool:
        return extension(name) == ".xml" and self._layout.holds(name)

    def is_stray(self, label: Part) -> bool:
        return False

    def images_in(self, listings: Listings) -> Listing:
        return {name: file for name, file in super().images_in(listings).items() if not _MASK_FOLDER.search(name)}

    def may_pair(self, label_folder: str, image_folder: str) -> bool:
        """Within a year and a split, and never a frame of another video."""
        year, split = self._layout.place_of(label_folder)
        own, theirs = (posixpath.basename(folder.rstrip("/")) for folder in (label_folder, image_folder))
        is_video = own in self.mirrored_folders and split_named_in(own) != (split or "")
        if is_video and theirs and own not in image_folder.split("/") and not is_named_for_images(theirs):
            return False
        in_split = not split or self._split_folder(year, image_folder) in (split, None)
        return in_split and self._may_hold(year, image_folder)

    def _image_folder(self, year: Year) -> str:
        return "" if self.origin.images else year.folder

    def _may_hold(self, year: Year, image: str) -> bool:
        return image.startswith(self._image_folder(year))

    def _split_folder(self, year: Year, image: str) -> str | None:
        named = map(split_named_in, image.removeprefix(self._image_folder(year)).split("/")[:-1])
        return next((split for split in named if split in year.split_folders), None)

    def members(self, pairs: Pairs, images: Listing, lines: Lines) -> Iterator[Member]:
        xmls, taken = self._layout.xmls(pairs), {name for found in pairs.values() for name in found}
        for year in self._layout.collections.values():
            for split in self._splits:
                listed = _members(year, split, xmls[year.folder], lines)
                bare = [image_id for image_id, xml in listed.items() if xml is None]
                own = (name for name in images if name not in taken and self._may_hold(year, name)) if bare else ()
                found = pair(bare, own, posixpath.basename, lambda *_: True)
                for image_id, xml in listed.items():
                    own_id, own_images = year.id_prefix + image_id, pairs[xml] if xml else found[image_id]
                    yield Member(split, own_id, xml, own_images, year.folder + image_id)

    def with_companions(self, sample: Sample, listings: Listings) -> Sample:
        if self.settings.masks:
            year, image_id = self._layout.parse_id(sample.id)
            sample.class_mask = listings.source.get(f"{year.folder}SegmentationClass/{image_id}.png")
            sample.mask_colors = self._mask_colors if sample.class_mask else b""
        return sample

    def expected_path(self, sample: Sample) -> str:
        year, image_id = self._layout.parse_id(sample.id)
        return f"{self._image_folder(year)}{image_id}.jpg"

    def without_label(self, sample: Sample) -> Sample:
        if sample.image and self.settings.keep_unannotated:
            return sample
        sample.notes = []
        _, image_id = self._layout.parse_id(sample.id)
        return sample.with_drop("missing_xml", f"{sample.split} lists it, but there is no {image_id}.xml")

    def unclaimed(self, images: Listing, listings: Listings) -> Iterator[Sample | Catalog]:
        keep, training = self.settings.keep_unannotated, next(filter(is_training, self._splits), None)
        xmls = self._layout.xmls(filter(self.is_label, listings.source) if keep else ())
        skipped = []
        for year in self._layout.collections.values():
            own = [name for name in images if self._may_hold(year, name)]
            stems = collections.Counter([*map(stem_of, own), *(image_id for _, image_id in xmls[year.folder])])
            for name in own:
                folder = self._split_folder(year, name)
                if keep and (split := folder or training) and split in self._splits:
                    image_id = name if stems[stem_of(name)] > 1 else stem_of(name)
                    sample = Sample(split, year.id_prefix + image_id, posixpath.basename(name), images[name])
                    sample.former_id = year.folder + image_id
                    yield self.with_companions(sample, listings)
                elif folder in (None, *self._splits):
                    skipped.append(name)
        strays = [name for name in listings.source if extension(name) == ".xml" and not self.is_label(name)]
        remedy = "they can join only a training split" if keep else "see --keep-unannotated"
        counted = {f"images that have no XML ({remedy})": skipped, "XML files outside the annotation folders": strays}
        yield Catalog(skipped={what: Examples.of(names) for what, names in counted.items()})


def _indices_and_names(overview: Overview) -> Iterator[tuple[int, str]]:
    """Of a sample of the images whose mask has one index, and whose XML has one class."""
    for parts in overview.stems.values():
        masks = [part for part in parts if "SegmentationClass/" in part.name]
        xmls, sample = [part for part in parts if extension(part.name) == ".xml"], Sample("", "", "", None)
        with contextlib.suppress(InputError):  # which the ledger will say
            if len(masks) == len(xmls) == 1:
                read_annotation(xmls[0], sample, with_fields=False)
        names = {item.name for item in sample.objects if item.name}
        if len(names) == 1 and len(indices := mask_colors.indices_in(masks[0], b"")) == 1:
            yield indices.pop(), names.pop()


def _members(year: Year, split: str, xmls: Xmls, lines: Lines) -> dict[str, str | None]:
    """Each id of the split, with its XML if it has one."""
    if split not in year.lists:
        return {} if year.uses_lists else {key[1]: name for key, name in xmls.items() if (key[0] or "train") == split}
    by_id = {spell(image_id): name for spell in (posixpath.basename, str) for (_, image_id), name in xmls.items()}
    by_id |= {f"{folder}/{image_id}": name for (folder, image_id), name in xmls.items() if folder}
    ids = layout.ids_in(lines.get(year.lists[split], ()), by_id)
    others = {image_id for part in year.lists_within(split) for image_id in layout.ids_in(lines.get(part, ()), by_id)}
    return {image_id: xmls.get((split, image_id)) or by_id.get(image_id) for image_id in ids if image_id not in others}
