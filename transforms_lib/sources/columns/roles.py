"""What each column of a table is for, from its name and its first values, or from --columns."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from transforms_lib.sources.files.listing import is_image
from transforms_lib.sources.parsers.delimited import plain
from transforms_lib.sources.splits import is_usual_split

# The names of each role, as `plain` spells them, and the likeliest first.
_NAMES = {
    "image": "filename imagefilename imagepath imgpath filepath filepaths filenames imagefile imagename imgname image "
    "img images path file fname imageid imgid idcode id",
    "id": "imageid",
    "split": "split subset set dataset partition",
    "class": "classname labelname categoryname class label category classes labels categories",
    "class_id": "classid labelid categoryid classindex classidx labelindex",
    "caption": "caption captions sentence sentences text comment description prompt",
    "objects": "objects",
    "bbox": "bbox bboxes box boxes boundingbox",
    "xmin": "xmin x1 left xtl roix1 bboxx1 minx",
    "ymin": "ymin y1 top ytl roiy1 bboxy1 miny",
    "xmax": "xmax x2 right xbr roix2 bboxx2 maxx",
    "ymax": "ymax y2 bottom ybr roiy2 bboxy2 maxy",
    "x": "x bboxx",
    "y": "y bboxy",
    "cx": "cx xc xcenter xcentre centerx centrex",
    "cy": "cy yc ycenter ycentre centery centrey",
    "w": "bboxwidth boxwidth bboxw w",
    "h": "bboxheight boxheight bboxh h",
    "width": "imagewidth imgwidth imgw width",
    "height": "imageheight imgheight imgh height",
    "area": "area",
    "crowd": "iscrowd isgroupof",
    "difficult": "difficult",
    "truncated": "truncated istruncated",
    "segmentation": "segmentation",
    "keypoints": "keypoints",
}
ROLES = {role: tuple(names.split()) for role, names in _NAMES.items()}
BOX_COLUMNS = (
    (("bbox",), None),
    (("xmin", "ymin", "xmax", "ymax"), "xyxy"),
    (("cx", "cy", "w", "h"), "cxcywh"),
    (("xmin", "ymin", "w", "h"), "xywh"),
    (("x", "y", "w", "h"), None),  # as --box-format says
)
_OF_BOXES = {role for roles, _ in BOX_COLUMNS for role in roles}
_OF_OBJECTS = {*_OF_BOXES, "area", "crowd", "difficult", "truncated", "segmentation", "keypoints"}
_LIKELY_CLASSES = ("breed", "species", "diagnosis", "dx", "level", "target")  # where a table has just one
_KNOWN = {name for names in ROLES.values() for name in names} | {*_LIKELY_CLASSES}
_NUMBERED_CAPTION = re.compile(r"(?:caption|sentence)\d+")
_LOOKS_LIKE_LABELS = re.compile(
    r"class|label|categor|caption|sentence|text|box|mask|segment|polygon|point|encodedpixels|annotation|object|rotation"
    r"|^(?:tags?|rle|angle|split|fold|description|prompt|comment|[xy](?:min|max|\d)?|"
    + "|".join(_LIKELY_CLASSES)
    + ")$"
)
_OTHER_PICTURE = re.compile(r"mask|label|seg|depth|thumb|conditioning")

Rows = Sequence[Mapping[str, Any]]


def is_known(name: str) -> bool:
    return plain(name) in _KNOWN


def looks_like_labels(name: str) -> bool:
    return bool(_LOOKS_LIKE_LABELS.search(plain(name))) and "number" not in plain(name)


@dataclasses.dataclass
class Columns:
    names: list[str]
    roles: dict[str, str]  # the column of each
    captions: list[str] = dataclasses.field(default_factory=list)
    one_hot: list[str] = dataclasses.field(default_factory=list)  # a column of 0 and 1 for each class
    box: tuple[str, ...] = ()
    box_format: str | None = None  # where the names tell it

    @classmethod
    def of(cls, names: list[str], rows: Rows, named: Sequence[tuple[str, str]] = (), nested: bool = False) -> "Columns":
        """`nested` is for the keys of the objects within a row."""
        by_plain = {plain(name): name for name in reversed(names)}
        given = [(role, by_plain[plain(name)]) for role, name in named if plain(name) in by_plain]
        columns = cls(names, dict(given), [name for role, name in given if role == "caption"])
        if not nested and "image" not in columns.roles and (image := _image_column(columns.unread(), rows)):
            columns.roles["image"] = image
        free = {plain(name): name for name in reversed(columns.unread())}
        for role, usual in ROLES.items():
            found = (free[name] for name in usual if name in free and _suits(role, _values(rows, free[name])))
            if role not in columns.roles and role != "image" and (name := next(found, None)):
                columns.roles[role] = name
        columns._find_box(dict(given))
        columns._find_classes(free, rows)
        if "objects" in columns.roles and "class" not in dict(given):  # a dataset is for detection or classification
            columns.roles = {role: name for role, name in columns.roles.items() if role not in ("class", "class_id")}
        columns._find_captions(free)
        return columns

    @property
    def has_objects(self) -> bool:
        return bool(self.box) or "objects" in self.roles

    @property
    def has_classes(self) -> bool:
        return bool(self.one_hot) or "class" in self.roles

    @property
    def has_labels(self) -> bool:
        return self.has_objects or self.has_classes or bool(self.captions)

    def unread(self) -> list[str]:
        read = {*self.roles.values(), *self.captions, *self.one_hot}
        return [name for name in self.names if name not in read]

    def unread_labels(self) -> list[str]:
        return list(filter(looks_like_labels, self.unread()))

    def _find_box(self, given: dict[str, str]) -> None:
        """`width` and `height` are the box's where it has no other size, and else the image's."""
        roles = self.roles
        sized = {"w": roles.get("width"), "h": roles.get("height")} if "width" not in given else {}
        for needed, box_format in sorted(BOX_COLUMNS, key=lambda kind: given.keys().isdisjoint(kind[0])):
            found = {role: name for role in needed if (name := roles.get(role) or sized.get(role))}
            if len(found) == len(needed):
                self.box, self.box_format = tuple(found.values()), box_format
                kept = {role: name for role, name in roles.items() if role not in _OF_BOXES and name not in self.box}
                self.roles = kept | found
                return
        self.roles = {role: name for role, name in roles.items() if role not in _OF_OBJECTS}

    def _find_classes(self, free: dict[str, str], rows: Rows) -> None:
        if "class" in self.roles:
            return
        usual = ("name", *_LIKELY_CLASSES) if self.box else _LIKELY_CLASSES
        likely = [free[name] for name in usual if name in free and _suits("class", _values(rows, free[name]))]
        if len(likely) == 1 or "class_id" in self.roles:
            self.roles["class"] = likely[0] if len(likely) == 1 else self.roles["class_id"]
        elif not self.has_labels and "caption" not in self.roles and len(others := self.unread()) > 1 and rows:
            is_binary = all(str(row.get(name)) in ("0", "1", "0.0", "1.0") for row in rows[:100] for name in others)
            self.one_hot = others if is_binary else []

    def _find_captions(self, free: dict[str, str]) -> None:
        """Beside a box, `text` is as likely to be what is written in it."""
        usual = self.roles.pop("caption", None)
        if usual and self.box and not plain(usual).startswith("caption"):
            usual = None
        numbered = [name for name in self.names if _NUMBERED_CAPTION.fullmatch(plain(name)) and plain(name) in free]
        self.captions = self.captions or ([usual] if usual else []) + numbered


def _values(rows: Rows, name: str) -> list[Any]:
    return [value for row in rows[:200] if (value := row.get(name)) not in (None, "")]


def _most(values: list[Any], test: Callable[[str], Any]) -> bool:
    return 2 * sum(bool(test(str(value))) for value in values) >= len(values) > 0


def names_images(rows: Rows, name: str) -> bool:
    return _most(_values(rows, name), is_image)


def _image_column(names: list[str], rows: Rows) -> str | None:
    usual = sorted(
        (name for name in names if plain(name) in ROLES["image"]), key=lambda name: ROLES["image"].index(plain(name))
    )
    others = [name for name in names if not _OTHER_PICTURE.search(plain(name))]
    local = [name for name in others if not _most(_values(rows, name), lambda value: "://" in value)]
    return next((name for name in usual + local if names_images(rows, name)), usual[0] if usual else None)


def _suits(role: str, values: list[Any]) -> bool:
    if role == "split":
        return _most(values, lambda value: is_usual_split(value.strip()) or value in ("restval", "eval"))
    if role in ("class", "id"):  # and not a score, or the path of a mask
        return not _most(values, lambda value: is_image(value) or re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*", value))
    if role == "objects":
        return _most(values, lambda value: value.startswith(("{", "[{", "[]")))
    return True
