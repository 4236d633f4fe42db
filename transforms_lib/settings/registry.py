"""The table of sources. It holds names and not classes, so that `--help` loads none of them."""

import functools
import pkgutil
from typing import Any

ENTRY_POINTS = "shardwright.sources"  # the group through which other packages add to the table

# In order of precedence, for a folder that several could read. Those of other packages come first.
SOURCES = {
    "shardwright": "transforms_lib.sources.formats.dataset:StoredDataset",
    "coco": "transforms_lib.sources.formats.coco:Coco",
    "voc": "transforms_lib.sources.formats.voc:Voc",
    "yolo": "transforms_lib.sources.formats.yolo:Yolo",
    "labelme": "transforms_lib.sources.formats.labelme:Labelme",
    "cvat": "transforms_lib.sources.formats.cvat:Cvat",
    "label-studio": "transforms_lib.sources.formats.label_studio:LabelStudio",
    "via": "transforms_lib.sources.formats.via:Via",
    "karpathy": "transforms_lib.sources.formats.karpathy:Karpathy",
    "table": "transforms_lib.sources.formats.table:Rows",
    "masks": "transforms_lib.sources.formats.masks:ClassMasks",
    "webdataset": "transforms_lib.sources.formats.webdataset:WebDataset",
    "tfrecord": "transforms_lib.sources.formats.tfrecord:TfRecord",
    "parquet": "transforms_lib.sources.formats.parquet:Parquet",
    "folder": "transforms_lib.sources.formats.folder:ClassFolders",
    "pairs": "transforms_lib.sources.formats.pairs:CaptionPairs",
    "images": "transforms_lib.sources.formats.images:UnlabelledImages",
}


@functools.cache
def sources() -> dict[str, str]:
    from importlib.metadata import entry_points

    added = {point.name: point.value for point in entry_points(group=ENTRY_POINTS) if point.name not in SOURCES}
    return dict(sorted(added.items())) | SOURCES


def source_class(name: str) -> Any:
    return pkgutil.resolve_name(sources()[name])


def source_name(value: Any) -> str:
    """Parses `--source-format`."""
    if value not in SOURCES and value not in sources():
        raise ValueError(f"expected one of {', '.join(sources())}")
    return value
