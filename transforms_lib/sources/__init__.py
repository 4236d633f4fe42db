"""Files in, Samples out. A source is first cut into parts, which workers then read side by side."""

from collections.abc import Iterator

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources import coco, folder, voc
from transforms_lib.sources.catalog import Catalog, Part, merge_catalogs
from transforms_lib.sources.holdout import with_holdout
from transforms_lib.sources.listing import Listing, extension, list_files

_SOURCES = {"coco": coco, "voc": voc, "folder": folder}  # in the order in which they are recognised
_EXPECTED = "Give a COCO JSON file or its folder, a Pascal VOC folder, or a folder of class folders."


def discover(source: str, settings: Settings) -> Iterator[Part | Catalog]:
    """The parts of a source, and what its file names alone tell of it."""
    found = _discover(source, settings)
    return with_holdout(found, settings.holdout) if settings.holdout else found


def _discover(source: str, settings: Settings) -> Iterator[Part | Catalog]:
    """Every source names its splits before it gives a part."""
    if file := storage.stat(source):
        if settings.source_format != "coco" and (settings.source_format or extension(source) != ".json"):
            raise InputError(f"{source} is a file, but not a JSON one. {_EXPECTED}")
        root = coco.root_of(source)
        name = source[len(storage.join(root, "")) :]
        return coco.discover(root, {name: file} if settings.images else list_files(root), settings, only=name)
    listing = list_files(source)
    if not listing:
        raise InputError(f"{source} does not exist, or is empty. {_EXPECTED}")
    return _SOURCES[settings.source_format or _recognise(source, listing)].discover(source, listing, settings)


def read_source(source: str, settings: Settings) -> tuple[list[Sample], Catalog]:
    """A whole source in this process, as its annotations state it."""
    items: list[Sample | Catalog] = []
    for found in discover(source, settings):
        items += [found] if isinstance(found, Catalog) else found.read()
    samples = [item for item in items if isinstance(item, Sample)]
    return samples, merge_catalogs(item for item in items if isinstance(item, Catalog))


def _recognise(source: str, listing: Listing) -> str:
    name = next((name for name, module in _SOURCES.items() if module.recognises(listing)), None)
    if name in ("folder", None) and (labels := folder.label_files(listing)):
        kind = "LabelMe" if extension(labels[0]) == ".json" else "YOLO text"
        raise InputError(
            f"{source} has a file for each image, such as {labels[0]}, which look like {kind} labels. "
            "Export them as COCO or Pascal VOC, or ignore them with --source-format folder."
        )
    if name is None and (coco.json_files(listing) or voc.xml_files(listing)):
        return "coco" if coco.json_files(listing) else "voc"  # whose reader says what is wrong with them
    if name is None:
        raise InputError(f"{source} has no annotations and no class folders. {_EXPECTED}")
    return name
