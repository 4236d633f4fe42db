"""A dataset that is packed whole. The storage layer reads a zip as a folder; this finds the dataset's place in it."""

import re

from transforms_lib import storage
from transforms_lib.errors import InputError, some_of
from transforms_lib.sources.files.listing import (
    Listing,
    Origin,
    converted_folders,
    extension,
    is_documentation,
    is_image,
)
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.splits import is_usual_split

_FILES_GLANCED = 1000
_SHARDS = (".parquet", ".tfrecord", ".tfrecords", ".tfrec", ".record")
_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_BESIDE_A_DOWNLOAD = re.compile(r"(?:^|/)(?:md5|sha\d+|check)sums?\b[^/]*$|\.(?:html?|url|md5|sha\d+)$", re.IGNORECASE)


def is_zip(name: str) -> bool:
    return extension(name) == ".zip"


def lone_zip(folder: str) -> str | None:
    """The zip file that is all the data in a folder."""
    files = storage.glance(folder, _FILES_GLANCED)
    if len(files) == _FILES_GLANCED or not any(is_zip(file.path) for file in files):
        return None
    listed = {name: file for name, file in _listing(folder, files).items() if not name.endswith("/")}
    data = [
        file.path
        for name, file in listed.items()
        if name and (is_zip(name) or not (is_documentation(name) or _BESIDE_A_DOWNLOAD.search(name)))
    ]
    return data[0] if len(data) == 1 and is_zip(data[0]) else None


def folder_within(archive: str) -> str:
    """Past each folder that holds all the rest, unless it is a split's or may be a class's."""
    folder, names = archive, list(_listing(archive, storage.walk(archive), with_converted=True))
    while len(tops := {name.partition("/")[0] for name in names}) == 1 and "/" in names[0]:
        [top], names = tops, [name.partition("/")[2] for name in names]
        if is_usual_split(top) or all(is_image(name) and "/" not in name for name in names):
            break
        folder = storage.join(folder, top)
    return folder


def _listing(folder: str, files: list[storage.File], with_converted: bool = False) -> Listing:
    return Origin(folder).listings(files, () if with_converted else converted_folders(files)).source


def refuse_packed(overview: Overview) -> None:
    """Where no dataset was found: say so if it may lie in an archive, or in shards that can't be read."""
    if overview.image_folders():
        return
    if shards := [part.file.path for part in overview.examples(*_SHARDS)]:
        raise InputError(
            f"{shards[0]} is damaged or cut short, or its first records have no image, such as a JPEG or a PNG. "
            "If it only names images, give their folder with --images."
        )
    if archives := [part.file.path for part in overview.examples(*_ARCHIVES)]:
        raise InputError(
            f"No dataset was found, but one may be packed in {some_of(archives)}. Only shards that hold images and "
            "one zip of a whole dataset are read as they are. Unpack the rest, and give the folder."
        )
