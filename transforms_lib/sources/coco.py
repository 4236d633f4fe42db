"""Which of a folder's JSON files are COCO annotations, and of which split."""

import collections
import posixpath
import re
from collections.abc import Iterator

from transforms_lib.errors import InputError
from transforms_lib.settings import Settings
from transforms_lib.sources.catalog import Catalog, Part, some_of
from transforms_lib.sources.coco_split import CocoSplit
from transforms_lib.sources.listing import Listing, extension, list_files, peek, without_extension
from transforms_lib.sources.splits import choose_splits, is_usual_split, safe_split, split_named_in

_OFFICIAL = re.compile(r"(?:instances|captions|person_keypoints)_(.+)\.json", re.IGNORECASE)
_IMAGE_INFO = re.compile(r"image_info_(.+)\.json", re.IGNORECASE)
_COCO_KEY = re.compile(rb'"(?:images|annotations|categories)"\s*:\s*\[')
_ANNOTATIONS = "annotations"


def json_files(listing: Listing) -> list[str]:
    """Those at the top, in `annotations/` and in split folders."""
    return [
        name
        for name in listing
        if extension(name) == ".json"
        and all(part.lower() == _ANNOTATIONS or split_named_in(part) for part in name.split("/")[:-1])
    ]


def recognises(listing: Listing) -> bool:
    return any(_is_official(name) or _COCO_KEY.search(peek(listing[name])) for name in json_files(listing))


def root_of(json_path: str) -> str:
    """The folder below which the images of a lone JSON file lie."""
    folder = posixpath.dirname(json_path)
    return posixpath.dirname(folder) if posixpath.basename(folder).lower() == _ANNOTATIONS else folder


def discover(root: str, listing: Listing, settings: Settings, only: str | None = None) -> Iterator[Part | Catalog]:
    candidates = [only] if only else json_files(listing)
    if not candidates:
        raise InputError(f"{root} has no JSON file, itself or in annotations/ or a split folder. Give the file.")
    chosen = [only] if only else _annotation_files(candidates, listing, settings)
    by_split = collections.defaultdict(list)
    for name in chosen:
        by_split[_split_of(name, root)].append(name)
    skipped = [name for name in candidates if name not in chosen]
    splits = choose_splits(settings.split, by_split, f"{root}/{only}" if only else root)
    yield Catalog("coco", splits, notices=[f"Skipped JSON files: {some_of(skipped, 12)}."] if skipped else [])

    roots = [settings.images, root] if settings.images else [root]
    files = [*listing.values(), *(list_files(settings.images).values() if settings.images else ())]
    files = [file for file in files if extension(file.path) != ".json"]
    folders = {file.path.rpartition("/")[0] for file in files}
    for split in splits:
        paths = [f"{root}/{name}" for name in by_split[split]]
        image_folder = _image_folder(split, settings.images or root_of(paths[0]), roots[0], folders)
        bases = [image_folder, *map(posixpath.dirname, paths), *map(root_of, paths), *roots]
        yield CocoSplit(split, paths, files, roots, image_folder, list(dict.fromkeys(bases)), settings.masks)


def _is_official(name: str) -> bool:
    return bool(_OFFICIAL.fullmatch(posixpath.basename(name)))


def _annotation_files(candidates: list[str], listing: Listing, settings: Settings) -> list[str]:
    if official := list(filter(_is_official, candidates)):
        unlabelled = set(settings.split) - {_split_of(name, "") for name in official}
        matches = {name: _IMAGE_INFO.fullmatch(posixpath.basename(name)) for name in candidates}
        return official + [name for name, match in matches.items() if match and match[1] in unlabelled]
    return [name for name in candidates if _COCO_KEY.search(peek(listing[name]))] or candidates[:1]


def _split_of(name: str, root: str) -> str:
    *folders, file_name = name.split("/")
    match = _OFFICIAL.fullmatch(file_name) or _IMAGE_INFO.fullmatch(file_name)
    from_folder = next(filter(None, map(split_named_in, reversed(folders))), None)
    if match and not (from_folder and match[1] == "default"):  # CVAT calls every export's one split `default`
        return safe_split(match[1])
    own_folder = posixpath.basename(root).lower()
    from_root = own_folder if is_usual_split(own_folder) else None
    return split_named_in(without_extension(file_name)) or from_folder or from_root or "train"


def _image_folder(split: str, near: str, root: str, folders: set[str]) -> str:
    """The narrowest that fits, since another split may have a different image of the same name."""
    for base in (near, root):
        for candidate in (f"{base}/{split}", f"{base}/images/{split}"):
            for folder in sorted(folders):
                if f"{folder}/".lower().startswith(f"{candidate}/".lower()):
                    return folder[: len(candidate)]
    return near if any(f"{folder}/".startswith(near + "/") for folder in folders) else root
