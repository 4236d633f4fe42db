"""File names from users' text: none leads elsewhere, is hidden, or is another's on any file system."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from transforms_lib.records import Annotation, source_id
from transforms_lib.sources.files.finding import base_name
from transforms_lib.sources.files.listing import is_image, stem_of
from transforms_lib.sources.splits import is_training, meaning_of, split_named_in

_LONGEST_STEM = 200  # bytes, of the 255 that file systems allow
_UNUSUAL = re.compile(r"[^\w.()+-]")
# Windows' devices, and the text files in which YOLO's tools look for classes and splits.
_RESERVED = re.compile(
    r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?|classes|class_names|labels|(?:train|val|valid|validation|test|eval|holdout)(?:20\d\d)?",
    re.IGNORECASE,
)


class Name(NamedTuple):
    split: str
    stem: str
    number: int  # COCO's image id


def wanted_name(split: str, annotation: Annotation) -> Name:
    """After the image's own file, with the number that the loaders give it."""
    name = base_name(annotation.file_name) or annotation.id
    stem = _UNUSUAL.sub(_spelt_safely, unicodedata.normalize("NFC", stem_of(name) if is_image(name) else name))
    stem = stem.encode()[:_LONGEST_STEM].decode(errors="ignore")
    return Name(split, f"_{stem}" if stem[:1] in ".-" or _RESERVED.fullmatch(stem) else stem, source_id(annotation.id))


def _spelt_safely(character: re.Match[str]) -> str:
    """Many scripts write their vowels as marks."""
    return character[0] if unicodedata.category(character[0]).startswith("M") else "_"


def own_name(split: str, annotation: Annotation, position: int) -> Name:
    """For an image whose wanted name is another's too. No wanted name has an `@`."""
    _, stem, number = wanted_name(split, annotation)
    is_padded = annotation.id != str(number) and annotation.id.isdigit()  # 007 gives way to 7
    return Name(split, f"{stem}@{position}", source_id(f"@{annotation.id}") if is_padded else number)


def folded(name: str) -> str:
    """The same for names that macOS or Windows takes for one."""
    return unicodedata.normalize("NFKC", name.upper().casefold())


def split_roles(splits: Iterable[str]) -> dict[str, str]:
    """The split that serves as `train`, `val` and `test`, which are all that YOLO's and VOC's tools look for."""
    names = sorted(splits, key=lambda name: (len(name), name))  # train before trainval
    roles: dict[str, str] = {}
    for name in names:
        usual = "train" if is_training(name) else split_named_in(name) or ""
        if meaning_of(usual) in ("train", "val", "test"):
            roles.setdefault(usual if usual == "train" else "test" if usual.startswith("test") else "val", name)
    roles |= {name: name for name in names if name in roles}
    return {role: roles[role] for role in ("train", "val", "test") if role in roles} or {"train": names[0]}
