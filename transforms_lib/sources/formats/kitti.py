"""KITTI's object labels: a text file for each image. The 2D box is the object's, and the other values are fields."""

import re

from transforms_lib.records import Object, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.label_folders import LabelFolders
from transforms_lib.sources.catalog import IGNORED_REGION, Category
from transforms_lib.sources.files.listing import Listing, Listings, Part, stem_of
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.survey import Survey
from transforms_lib.sources.values import to_name

_LINE = re.compile(rb"\s*[^\s\d.-][^\s:]*(?:[ \t]+-?\d[\d.e+-]*){14,15}[ \t]*(?:[\r\n]|\Z)")
_LIST = re.compile(r"(?:^|/)ImageSets/(?:train|val)\.txt$")
_OTHER_VIEWS = r"(?:^|/)(?:image_[013]|prev_\d)/"  # of the same frames; the labels are for the left colour camera


class Kitti(LabelFolders):
    title = "KITTI labels"
    keeps_fields = True

    @classmethod
    def recognises(cls, label: Part) -> bool:
        return bool(_LINE.match(label.peek()))

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return bool(_LIST.search(part.name))

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        self.lists = [part._replace(split=stem_of(part.name)) for part in indexes]
        self.catalog.categories = [Category(IGNORED_REGION, is_region=True)]
        self._others = re.compile(_OTHER_VIEWS + r"|(?:^|/)testing/" * bool(self.lists))  # which numbers from 0 too

    def images_in(self, listings: Listings) -> Listing:
        return {name: file for name, file in super().images_in(listings).items() if not self._others.search(name)}

    def read_line(self, words: list[str], sample: Sample) -> Object:
        truncation, occluded, alpha, x1, y1, x2, y2, *rest = map(float, words[1:])
        if len(rest) not in (7, 8) or not occluded.is_integer():
            raise ValueError
        item = Object(to_name(words[0]), (x1, y1, x2, y2), crowd=words[0] == IGNORED_REGION, truncated=truncation > 0)
        if not item.crowd:  # whose other values only hold the place
            item.fields = {"truncation": truncation, "occluded": int(occluded), "alpha": alpha}
            item.fields |= {"dimensions": rest[:3], "location": rest[3:6], "rotation_y": rest[6]}
            item.score = rest[7] if len(rest) > 7 else None
        return item

    def survey(self, sample: Sample, survey: Survey) -> None:
        super().survey(sample, survey)
        survey.counts[sample.split].pop("crowds", None)  # however many there are, they are meant
