"""What each column is for, from its name and its first values, or from --columns."""

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal

from transforms_lib.errors import InputError, some_of
from transforms_lib.sources.columns.cells import unpacked
from transforms_lib.sources.files.listing import is_image
from transforms_lib.sources.parsers.delimited import plain
from transforms_lib.sources.splits import meaning_of, split_of, stated_split, words_in
from transforms_lib.sources.values import is_url, to_flag, to_id

CORNERS = "stated corners"  # for a box that its format defines as x1, y1, x2, y2
# The names of each role, as `plain` spells them, and the likeliest first.
_NAMES = {
    "image": "filename imagefilename imagepath imgpath filepath filepaths filenames imagefile imagename imgname image "
    "img images path file fname imageid imgid idcode id",
    "id": "imageid",
    "split": "split subset set dataset partition",
    "class": "classsynset classtext classname labelname categoryname cls classlabel class label category classes "
    "labels categories",
    "class_id": "classid labelid categoryid categoryids classindex classidx labelindex",
    "caption": "captions caption txt sentence sentences sentencesraw text comment description prompt",
    "objects": "objects annotations faces instances detections",
    "corners": plain(CORNERS),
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
    "crowd": "crowd iscrowd groupof isgroupof",
    "difficult": "difficult isdifficult",
    "truncated": "truncated istruncated",
    "segmentation": "segmentation",
    "keypoints": "keypoints",
}
ROLES = {role: tuple(names.split()) for role, names in _NAMES.items()}
BOX_COLUMNS = (
    (("corners",), "xyxy"),
    (("bbox",), None),
    (("xmin", "ymin", "xmax", "ymax"), "xyxy"),
    (("cx", "cy", "w", "h"), "cxcywh"),
    (("xmin", "ymin", "w", "h"), "xywh"),
    (("x", "y", "w", "h"), None),  # as --box-format says
)
_OF_BOXES = {role for roles, _ in BOX_COLUMNS for role in roles}
_OF_OBJECTS = {*_OF_BOXES, "area", "crowd", "difficult", "truncated", "segmentation", "keypoints"}
# These mean something else beside an image.
_WITHIN_OBJECTS = {"segmentation": ("mask",), "pose": ("pose", "view"), "oriented": ("corners",)}
_CLASS_TEXTS = ("classsynset", "classtext", "classname", "labelname", "categoryname", "name")
_NAMED_FOR_SPLITS = re.compile(r"split|set$|phase|stage|mode|usage|fold$|partition")
_IS_OF_SPLIT = re.compile(r"is(train|test|val|valid|validation)(?:ing)?(?:image)?")  # as fastai's `is_valid`
_LIKELY_CLASSES = ("breed", "species", "diagnosis", "dx", "level", "target")  # where a table has just one
_KNOWN = {name for names in ROLES.values() for name in names} | {*_LIKELY_CLASSES}
_NUMBERED_CAPTION = re.compile(r"(?:caption|sentence)\d+")
_LOOKS_LIKE_LABELS = re.compile(
    r"class|label|categor|caption|sentence|text|box|mask|segment|polygon|point|encodedpixels|annotation|object|rotation"
    r"|target|^(?:cls|seg|tags?|rle|angle|split|fold|description|prompt|comment|[xy](?:min|max|\d)?|"
    + "|".join(_LIKELY_CLASSES)
    + ")$"
)
_URLS = (
    *("imageurl", "imgurl", "photoimageurl", "downloadurl", "originalurl", "cocourl", "contenturl", "imagelink"),
    *("imageurls", "photourl", "url", "urls", "uri", "link", "src"),
)
_OTHER_PAGE = re.compile(r"page|licen[cs]e|author|profile|landing|source")
_MOST_SPLITS = 12
_OTHER_PICTURE = re.compile(r"mask|label|seg|depth|thumb|conditioning")

Rows = Sequence[Mapping[str, Any]]
Named = Sequence[tuple[str, str]]  # roles and columns
Whole = Literal["table", "record", "object"]  # what has the columns: rows that name images or hold them, or one object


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
    score: str | None = None  # which is a field too

    @classmethod
    def of(
        cls, names: list[str], rows: Rows, named: Named = (), of: Whole = "table", declared: Collection[str] = ()
    ) -> "Columns":
        """`named` is --columns. `declared` has the columns whose numbers the source names as classes."""
        by_plain = {plain(name): name for name in reversed(names)}
        given = [(role, by_plain[plain(name)]) for role, name in named if plain(name) in by_plain]
        columns = cls(names, dict(given), [name for role, name in given if role == "caption"])
        if of == "table" and "image" not in columns.roles and (image := _image_column(columns.unread(), rows)):
            columns.roles["image"] = image
        free = {plain(name): name for name in reversed(columns.unread())}
        taken = {"image", "id", "split", *dict(given)}
        for role, usual in [*ROLES.items(), *(_WITHIN_OBJECTS.items() if of == "object" else ())]:
            found = (free[name] for name in usual if name in free and _suits(role, _values(rows, free[name])))
            if role not in columns.roles and (role not in taken or (role == "id" and of == "table")):
                columns.roles |= {role: name} if (name := next(found, None)) else {}
        columns._find_box(dict(given), of)
        if of != "object" and not columns.has_objects:
            boxed = (name for name in columns.unread() if any(map(has_boxes, _values(rows, name)[:20])))
            columns.roles |= {"objects": name} if (name := next(boxed, None)) else {}
        if of == "table" and "split" not in columns.roles and (name := split_column(columns.unread(), rows)):
            columns.roles["split"] = name
        if "class" not in dict(given):
            columns._find_classes(free, rows, declared, of)
        columns._find_captions(free, of)
        columns.score = next((free[name] for name in ("score", "confidence", "conf") if name in free), None)
        return columns

    def without(self, *roles: str) -> "Columns":
        return dataclasses.replace(self, roles={role: name for role, name in self.roles.items() if role not in roles})

    @property
    def has_objects(self) -> bool:
        return bool(self.box) or "objects" in self.roles

    @property
    def has_classes(self) -> bool:
        return bool(self.one_hot) or "class" in self.roles

    @property
    def has_labels(self) -> bool:
        return self.has_objects or self.has_classes or bool(self.captions)

    @functools.cached_property
    def others(self) -> list[str]:
        """`unread`, once the roles are settled."""
        return self.unread()

    def unread(self) -> list[str]:
        read = {*self.roles.values(), *self.captions, *self.one_hot}
        return [name for name in self.names if name not in read]

    def _find_box(self, given: dict[str, str], of: Whole) -> None:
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
        idle = _OF_BOXES if of == "object" else _OF_OBJECTS
        self.roles = {role: name for role, name in roles.items() if role not in idle}

    def _find_classes(self, free: dict[str, str], rows: Rows, declared: Collection[str], of: Whole) -> None:
        """`class` may hold names or numbers. Where one column has each, the numbers are `class_id`."""
        roles, is_object = self.roles, bool(self.box) or of == "object"
        numbers = [
            free[name] for name in ROLES["class"] if name in free and _most(_values(rows, free[name]), _is_number)
        ]
        if "class" not in roles and "class_id" not in roles:
            numbers = [name for name in self.unread() if name in declared and _values(rows, name)]
            if len(numbers) > 1 and of == "record":
                raise InputError(
                    f"The records have several classes: {some_of(numbers, 6)}. "
                    f"Choose one, as with --columns class={numbers[0]}."
                )
            roles |= {"class": numbers[0]} if numbers else {}
        texts = (free[name] for name in _CLASS_TEXTS if name in free and (is_object or name != "name"))
        if numbers and (text := next((name for name in texts if name not in numbers and _values(rows, name)), None)):
            roles |= {"class": text, "class_id": roles.get("class_id", numbers[0])}
        if "class" in roles:
            return
        usual = ("name", *_LIKELY_CLASSES) if is_object else _LIKELY_CLASSES
        likely = [free[name] for name in usual if name in free and _suits("class", _values(rows, free[name]))]
        if len(likely) == 1 or "class_id" in roles:
            roles["class"] = likely[0] if len(likely) == 1 else roles["class_id"]
        elif of == "table" and not self.has_labels and "caption" not in roles and len(others := self.unread()) > 1:
            is_binary = all(str(row.get(name)) in ("0", "1", "0.0", "1.0") for row in rows[:100] for name in others)
            self.one_hot = others if is_binary and rows else []

    def _find_captions(self, free: dict[str, str], of: Whole) -> None:
        """In a row for one box, `text` is as likely to be what is written in it."""
        usual = self.roles.pop("caption", None)
        if usual and self.box and of != "record" and not plain(usual).startswith(("caption", "txt")):
            usual = None
        numbered = [name for name in self.names if _NUMBERED_CAPTION.fullmatch(plain(name)) and plain(name) in free]
        self.captions = self.captions or ([usual] if usual else []) + numbered


def _values(rows: Rows, name: str) -> list[Any]:
    return [value for row in rows[:200] if (value := row.get(name)) not in (None, "")]


def _most(values: list[object], test: Callable[[str], object]) -> bool:
    return 2 * sum(bool(test(str(value))) for value in values) >= len(values) > 0


def names_images(rows: Rows, name: str) -> bool:
    return _most(_values(rows, name), is_image)


def is_named_for_urls(name: str) -> bool:
    return plain(name) in _URLS


def url_column(names: list[str], rows: Rows) -> str | None:
    """The one whose URLs are of images, and not of their pages or licences."""
    usual = [*_URLS, *ROLES["image"]]
    found = [name for name in names if any(is_url(str(value)) for value in _values(rows, name))]
    if named := [name for name in found if plain(name) in usual]:
        return min(named, key=lambda name: usual.index(plain(name)))
    found = [name for name in found if _most(_values(rows, name), is_url)]
    of_images = (name for name in found if _most(_values(rows, name), lambda url: is_image(url.partition("?")[0])))
    return next(of_images, next((name for name in found if not _OTHER_PAGE.search(plain(name))), None))


def _image_column(names: list[str], rows: Rows) -> str | None:
    usual = sorted(
        (name for name in names if plain(name) in ROLES["image"]), key=lambda name: ROLES["image"].index(plain(name))
    )
    others = [name for name in names if not _OTHER_PICTURE.search(plain(name))]
    local = [name for name in others if not _most(_values(rows, name), lambda value: "://" in value)]
    return next((name for name in usual + local if names_images(rows, name)), usual[0] if usual else None)


def _is_number(value: str) -> bool:
    return value.strip("[]-").partition(",")[0].isdigit()


def has_boxes(value: object) -> bool:
    value = unpacked(value)
    first = value[0] if isinstance(value, list) and value else value
    names = set(map(plain, map(str, first))) if isinstance(first, dict) else set()
    return not names.isdisjoint((*ROLES["bbox"], *ROLES["corners"], "xmin", "segmentation"))


def _suits(role: str, values: list[object]) -> bool:
    if role in ("class", "class_id", "id"):  # and not a score, a struct, or the path of a mask
        return not _most(values, lambda value: is_image(value) or re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*|\[?\{.*", value))
    if role == "objects":
        return _most(values, lambda value: value.startswith(("{", "[{", "[]")))
    return role != "oriented" or all(isinstance(value, list) for value in values)


def split_column(names: list[str], rows: Rows) -> str | None:
    """One whose values are splits. Unless its name says so too, they must be of two kinds, since a train is a thing."""
    for name in sorted(names, key=lambda name: plain(name) not in ROLES["split"]):
        values = collections.Counter(str(value) for row in rows if (value := row.get(name)) not in (None, ""))
        if says := _IS_OF_SPLIT.fullmatch(plain(name)):
            ticked = sum(count for value, count in values.items() if to_flag(value))
            is_flag = values and {value.lower() for value in values} <= {"true", "false", "0", "1", "yes", "no"}
            if is_flag and (says[1] != "valid" or 2 * ticked <= values.total()):  # else it is about soundness
                return name
        elif len(values) < _MOST_SPLITS or plain(name) in ROLES["split"]:
            splits = [value for value in values if is_split(value)]
            share = sum(map(values.__getitem__, splits)) / max(1, values.total())
            is_told = _NAMED_FOR_SPLITS.search(plain(name)) or len(set(map(meaning_of, splits))) > 1
            if share >= (0.5 if plain(name) in ROLES["split"] else 0.9) and is_told:
                return name
    return None


def is_named_for_splits(column: str) -> bool:
    return plain(column) in ROLES["split"] or bool(_IS_OF_SPLIT.fullmatch(plain(column)))


def is_split(value: str) -> bool:
    """As `val`, or `PublicTest`."""
    return value == "restval" or (
        len(value) < 20 and len(words_in(value)) <= 2 and bool(split_of(value)) and "." not in value
    )


def split_in(column: str, value: object) -> str:
    """That of a row. Empty where it is the split of its file."""
    if not (says := _IS_OF_SPLIT.fullmatch(plain(column))):
        return "" if value is None else stated_split(to_id(value))
    if says[1] == "train":
        return "" if to_flag(value) or value in (None, "") else "test"
    return says[1] if to_flag(value) else ""
