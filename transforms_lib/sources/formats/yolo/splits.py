"""The folders and lists that a YOLO dataset names for its splits, found among its files.

Their paths often begin on another machine, or with a `../` or `data/` that is not there, so only their ends count.
"""

import collections
import posixpath
from collections.abc import Iterator

from transforms_lib import storage
from transforms_lib.sources.files.listing import extension, is_image, stem_of
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.formats.yolo.config import Config, is_usual_list
from transforms_lib.sources.splits import split_named_in, split_of


class Splits:
    def __init__(self, config: Config, overview: Overview, indexes: list[Part]) -> None:
        self.lists: list[Part] = []
        self.notices: list[str] = []
        self._folders: dict[str, str] = {}  # the split of each, by its path with a final slash
        self._kinds: set[str] = set()
        usual = [part for part in indexes if is_usual_list(part.name) and _lists_images(part)]
        found = {key: self._found(config, key, overview) for key in config.paths}
        if not any(found.values()):
            found = collections.defaultdict(list)
            for part in usual:
                found[stem_of(part.name).lower()].append(part)
        named = collections.Counter(place for places in found.values() for place in places)
        for key, places in found.items():
            self._add(key if any(named[place] > 1 for place in places) else _name(key, places), places)

    def _found(self, config: Config, key: str, overview: Overview) -> list[str | Part]:
        places = {path: _find(path, config, overview) for path in config.paths[key]}
        if lacking := [path for path, place in places.items() if place is None]:
            self.notices.append(f"{config.name} names {lacking[0]} for {key}, which is not among the source's files.")
        return list(dict.fromkeys(place for place in places.values() if place is not None))

    def _add(self, split: str, places: list[str | Part]) -> None:
        for place in places:
            name = place.name if isinstance(place, Part) else place
            earlier = self._folders | {part.name: part.split for part in self.lists}
            if name in earlier:
                self.notices.append(
                    f"{name or 'The source'} is named for {split} too, and is read once, as {earlier[name]}."
                )
            elif isinstance(place, Part):
                self.lists.append(place._replace(split=split))
            else:
                self._folders[place] = split
            self._kinds |= set() if name in earlier else {_kind(split)}

    @property
    def are_declared(self) -> bool:
        return bool(self._kinds)

    def of(self, folder: str, named_by_folder: str) -> str:
        """The split of a file that no list names. A split's folder counts even if the YAML leaves it out."""
        if above := [declared for declared in self._folders if folder.startswith(declared)]:
            return self._folders[max(above, key=len)]
        is_new = named_by_folder and _kind(named_by_folder) not in self._kinds
        return named_by_folder if is_new and not self.lists else ""


def _kind(split: str) -> str:
    return "val" if split.startswith(("val", "dev")) else split[:4]


def _name(key: str, places: list[str | Part]) -> str:
    """That of the folder or list, where it means what the key does: `valid` for `val: valid/images`."""
    paths = [place.name if isinstance(place, Part) else place for place in places]
    names = {split_of(path) or key for path in paths}
    return min(names) if len(names) == 1 and _kind(min(names)) == _kind(key) else key


def _lists_images(part: Part) -> bool:
    return any(is_image(line.strip()) for line in part.peek().decode(errors="replace").splitlines()[:5])


def _find(path: str, config: Config, overview: Overview) -> str | Part | None:
    """A list, or a folder's path with a final slash."""
    near = posixpath.dirname(config.name)
    if extension(path) == ".txt":
        folders = dict.fromkeys([near, *sorted(overview.folders(".txt"), key=lambda name: name.count("/"))[:20]])
        names = (posixpath.join(folder, ending) for ending in _endings(config.base, path) for folder in folders)
        files = ((name, storage.stat(storage.join(overview.origin.root, name))) for name in names)
        return next((Part(name, file) for name, file in files if file), None)
    if not _endings("", path):
        return posixpath.join(near, "")
    for ending in _endings(config.base, path):
        below = (f"/{folder}/" for folder in overview.image_folders())
        found = {
            folder[1 : folder.index(f"/{ending}/") + len(ending) + 2] for folder in below if f"/{ending}/" in folder
        }
        if found:
            return min(found, key=lambda folder: (not folder.startswith(near), folder.count("/"), folder))
    return None


def _endings(base: str, path: str) -> list[str]:
    """From the longest, but none that has lost the name of its split."""
    own = list(_names(path))
    names = own if path.startswith("/") or not own else [*_names(base), *own]
    last = max((place for place, name in enumerate(own) if split_named_in(name)), default=len(own) - 1)
    return ["/".join(names[start:]) for start in range(len(names) - len(own) + last + 1)]


def _names(path: str) -> Iterator[str]:
    return (name for name in path.split("/") if name not in ("", ".", ".."))
