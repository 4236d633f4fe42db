"""How a folder's XML files fall into years and splits, and what their ids are."""

import collections
import dataclasses
import posixpath

from transforms_lib.sources.listing import without_extension
from transforms_lib.sources.splits import is_usual_split
from transforms_lib.sources.values import to_name

_ANNOTATION_FOLDERS = frozenset(("annotations", "annotation", "annots", "xml", "xmls"))


@dataclasses.dataclass
class Collection:
    """A VOC root, such as one year, or a plain folder of XML files."""

    folder: str  # below the source: empty, or ending in a slash
    id_prefix: str = ""
    xmls: dict[tuple[str | None, str], str] = dataclasses.field(default_factory=dict)  # (split folder, id): path


def find_collections(xml_names: list[str]) -> tuple[list[Collection], list[str]]:
    """The collections, and the XML files that are passed over for lying outside the annotation folders."""
    inside = [name for name in xml_names if _ANNOTATION_FOLDERS.intersection(name.lower().split("/")[:-1])]
    groups = collections.defaultdict(list)
    for name in inside or xml_names:
        groups[_place(name)].append(name)

    found: dict[str, Collection] = {}
    for (folder, split, id_base), names in groups.items():
        if not inside:  # then the annotation folder is the one that holds them all
            id_base = posixpath.join(posixpath.commonpath([posixpath.dirname(name) for name in names]), "")
        collection = found.setdefault(folder, Collection(folder))
        for name in names:
            image_id = to_name(without_extension(name[len(id_base) :]))
            taken = (split, image_id) in collection.xmls
            collection.xmls[split, name if taken else image_id] = name
    if len(found) > 1:
        shared = posixpath.join(posixpath.commonpath(list(found)), "")
        for collection in found.values():
            collection.id_prefix = collection.folder[len(shared) :]
    return list(found.values()), sorted(set(xml_names) - set(inside)) if inside else []


def _place(name: str) -> tuple[str, str | None, str]:
    """The collection's folder, the split folder's name, and the folder below which the id starts."""
    folders = name.split("/")[:-1]
    splits = [depth for depth, folder in enumerate(folders) if is_usual_split(folder)][:1]
    annotations = [depth for depth, folder in enumerate(folders) if folder.lower() in _ANNOTATION_FOLDERS][:1]
    marks = splits + annotations
    if not marks:
        return "", None, ""
    above, through = folders[: min(marks)], folders[: max(marks) + 1]
    split = folders[splits[0]].lower() if splits else None
    return (posixpath.join(*above, "") if annotations else ""), split, posixpath.join(*through, "")
