"""What the names and places of COCO's JSON files mean."""

import posixpath
import re
from collections.abc import Sequence

from transforms_lib.sources.files.listing import folder_of
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.splits import safe_split, split_named_in, split_of

_OFFICIAL = re.compile(r"(?:instances|captions|person_keypoints)_(.+)\.json", re.IGNORECASE)
_IMAGE_INFO = re.compile(r"image_info_(.+)\.json", re.IGNORECASE)


def dataset_folder(name: str) -> str:
    """That of a file which lies in it, in its `annotations/` or in a split folder. Empty for the source's own."""
    folders = name.split("/")[:-1]
    while folders and (folders[-1].lower() == "annotations" or split_named_in(folders[-1])):
        folders.pop()
    return "/".join(folders)


def is_official(name: str) -> bool:
    return bool(_OFFICIAL.fullmatch(posixpath.basename(name)))


def adds_keypoints(name: str) -> bool:
    return posixpath.basename(name).startswith("person_keypoints_")


def official_files(files: Sequence[Part], wanted_splits: Sequence[str]) -> list[Part]:
    """With the list of images of a wanted split that has no labels."""
    official = [file for file in files if is_official(file.name)]
    unlabelled = set(wanted_splits) - {official_split(file.name) for file in official}
    matches = ((file, _IMAGE_INFO.fullmatch(posixpath.basename(file.name))) for file in files if official)
    return sorted(official + [file for file, match in matches if match and match[1] in unlabelled], key=_name)


def _name(file: Part) -> str:
    return file.name


def official_split(name: str) -> str | None:
    file_name = posixpath.basename(name)
    match = _OFFICIAL.fullmatch(file_name) or _IMAGE_INFO.fullmatch(file_name)
    if match and match[1] == "default":  # as CVAT calls every export's one split
        return split_of(folder_of(name)) or "default"
    return safe_split(match[1]) if match else None
