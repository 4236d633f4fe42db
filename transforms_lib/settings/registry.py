"""The tables of sources, heads and tasks. They hold names and not classes, so that `--help` loads none of them."""

import functools
import pkgutil
from typing import Any, Literal, NamedTuple

ENTRY_POINTS = "shardwright.sources"  # the group through which other packages add to the table

# In order of precedence, for a folder that several could read. Those of other packages come first.
SOURCES = {
    "shardwright": "transforms_lib.sources.formats.dataset:StoredDataset",
    "predictions": "transforms_lib.sources.formats.predictions:Predictions",
    "coco": "transforms_lib.sources.formats.coco:Coco",
    "imagenet": "transforms_lib.sources.formats.imagenet:ImageNet",
    "voc": "transforms_lib.sources.formats.voc:Voc",
    "yolo": "transforms_lib.sources.formats.yolo:Yolo",
    "dota": "transforms_lib.sources.formats.dota:Dota",
    "kitti": "transforms_lib.sources.formats.kitti:Kitti",
    "cityscapes": "transforms_lib.sources.formats.cityscapes:Cityscapes",
    "labelme": "transforms_lib.sources.formats.labelme:Labelme",
    "cvat": "transforms_lib.sources.formats.cvat:Cvat",
    "label-studio": "transforms_lib.sources.formats.label_studio:LabelStudio",
    "via": "transforms_lib.sources.formats.via:Via",
    "karpathy": "transforms_lib.sources.formats.karpathy:Karpathy",
    "table": "transforms_lib.sources.formats.table:Rows",
    "urls": "transforms_lib.sources.formats.urls:UrlTable",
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

    added = {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}
    return dict(sorted(added.items())) | {name: place for name, place in SOURCES.items() if name not in added}


def source_class(name: str) -> Any:
    return pkgutil.resolve_name(sources()[name])


def source_name(value: object) -> str:
    """Parses `--source-format`."""
    if value not in SOURCES and value not in sources():
        raise ValueError(f"expected one of {', '.join(sources())}")
    return value


class HeadSpec(NamedTuple):
    """What must be known of a kind of head before torch is loaded."""

    model: str  # its module in `detection.heads`, and its class
    units: Literal["pixels", "fractions", "either"] = "pixels"  # of its boxes, where the run's boxes decide `either`
    has_anchors: bool = False
    needs_nms: bool = True
    single_label: bool | None = None
    tensors: int | None = None  # that it reads, where an export may have others after them
    axis_of_rows: int | None = None  # where their number tells the input's size, which decoding takes no heed of
    before_classes: int | None = None  # its fields for a box, where a mask's, a pose's or an angle's may follow
    task: str | None = None  # where it labels whole images or their pixels, and finds no objects


# Where the shapes of a model's outputs fit several, the first is taken.
HEADS = {
    "yolov3": HeadSpec("anchors:AnchorModel", has_anchors=True),
    "yolov5": HeadSpec("anchors:AnchorModel", has_anchors=True),
    "yolox": HeadSpec("yolox:YoloxModel", tensors=1),
    "yolov8": HeadSpec("yolov8:Yolov8Model", "either", tensors=1, axis_of_rows=2, before_classes=4),
    "decoded": HeadSpec("decoded:DecodedModel", "either", tensors=1, axis_of_rows=1, before_classes=5),
    "detr": HeadSpec("detr:DetrModel", "fractions", needs_nms=False, single_label=True),
    "rtdetr": HeadSpec("rtdetr:RtDetrModel", "fractions", needs_nms=False),
    "end2end": HeadSpec("end2end:EndToEndModel", "either", needs_nms=False, tensors=1, before_classes=6),
    "mask2former": HeadSpec("mask2former:Mask2FormerModel", "fractions", needs_nms=False),
    "semantic": HeadSpec("semantic:SemanticModel", "fractions", tensors=1, task="semantic"),
    "classifier": HeadSpec("classifier:ClassifierModel", "fractions", tensors=1, task="classifier"),
}


def head_spec(name: str | None) -> HeadSpec:
    """With no name it is that of a Darknet cfg."""
    return HEADS[name or "yolov3"]


def head_class(name: str | None) -> Any:
    return pkgutil.resolve_name(f"transforms_lib.detection.heads.{head_spec(name).model}")


# Each kind of score, by its `--iou-type` or its head: its module in `evaluation.tasks`, and its class.
TASKS = {
    "bbox": "boxes:Boxes",
    "segm": "masks:Masks",
    "keypoints": "keypoints:Keypoints",
    "obb": "oriented_boxes:OrientedBoxes",
    "semantic": "semantic:Semantic",
    "classifier": "classification:Classification",
}
IOU_TYPES = tuple(name for name in TASKS if name not in HEADS)
