"""The settings of `predict`, which `evaluate` has too."""

import dataclasses
import re
from typing import Any, Self

from transforms_lib.errors import InputError
from transforms_lib.json_values import Json
from transforms_lib.settings.conversion import DECODES, INTERPOLATIONS, RESIZES, Settings
from transforms_lib.settings.options import (
    MAX_SIDE,
    integer,
    number,
    one_of,
    option,
    options_of,
    parse_values,
    path,
    size,
    switch,
    text,
)
from transforms_lib.settings.registry import HEADS, IOU_TYPES, HeadSpec, head_spec

NUMBERINGS = {
    "source": "the source's category ids",
    "index": "positions from 0, in --names or among the truth's classes",
    "dataset": "the dataset's labels",
    "coco": "COCO's category ids",
    "index-from-1": "positions from 1, in --names or among the truth's classes",
}
NMS_RULES = ("conf", "iou", "max_det", "single_label", "agnostic", "diou")
SUFFIXES = (".npz", ".npy", ".pt", ".safetensors")
MOST_DETECTIONS = 100_000
_G2_CORES = {"1": 4, "2": 24, "4": 48, "8": 96}  # of the least machine with so many L4s, which only the G2 series has
_MOST_PROCESSES = 8  # each loads torch, and takes its own share of a GPU's memory


def is_json(path: str) -> bool:
    return path.lower().endswith(".json")


def as_in_convert(name: str, default: object = None) -> Any:
    declared = options_of(Settings)[name]
    return option(default, declared.parse, declared.help, declared.metavar)


def _numbers(value: object) -> list[str]:
    """However they are grouped: as in a cfg, as in YOLOv5's YAML, or in nested lists."""
    return re.findall(r"[^\s,;/\[\]()]+", str(value.tolist() if hasattr(value, "tolist") else value))


def _anchors(value: object) -> tuple[float, ...]:
    sides = tuple(map(number(), _numbers(value)))
    if not sides or len(sides) % 2 or min(sides) <= 0:
        raise ValueError("expected pairs of width and height in pixels, such as 10,14,23,27")
    return sides


def _devices(value: object) -> str:
    """Joined by commas, from such a string or from a list."""
    given = value if isinstance(value, list | tuple) else str(value).split(",")
    names = [str(each).strip() for each in given]
    if not (set(names) == {"cpu"} or names == ["cuda"] or (names and all(re.fullmatch(r"cuda:\d+", n) for n in names))):
        raise ValueError("expected cpu, cuda, cuda:N or a list such as cuda:0,cuda:1")
    return ",".join(names)


def _anchor_masks(value: Any) -> tuple[tuple[int, ...], ...]:
    if isinstance(value, str):
        value = re.split(r"[;/\s\])]+", re.sub(r"\s*,\s*", ",", value))
    masks = tuple(tuple(map(integer(0), numbers)) for group in value if (numbers := _numbers(group)))
    if not masks:
        raise ValueError("expected the anchor numbers of each head, such as 3,4,5/0,1,2")
    return masks


@dataclasses.dataclass(frozen=True)
class TaskSettings:
    iou_type: str | None = one_of(
        None, IOU_TYPES, "Whether to take boxes, masks, keypoints or oriented boxes. Default: the model's own, or bbox."
    )


@dataclasses.dataclass(frozen=True)
class PredictionSettings(TaskSettings):
    """Build one with `of(...)`, which checks the values. None is for the model or its `protocols` to fill in."""

    out: str = option("", path, "The folder to write the results to. Required.", "DIR")
    dataset: str | None = option(
        None, path, "The converted dataset that the model runs on, or that the saved outputs came from.", "DIR"
    )
    split: str | None = option(None, text, "The split to use, if there are several.", "NAME")
    protocol: str | None = one_of(
        None,
        ("ultralytics", "yolov5", "yolox", "darknet", "rfdetr"),
        "Use the thresholds, NMS and resizing with which this publisher reports its results. Default: the model's own.",
    )
    cfg: str | None = option(
        None, path, "The Darknet cfg of a YOLOv3 or YOLOv4 model, in place of --head and --anchors.", "FILE"
    )
    head: str | None = one_of(None, tuple(HEADS), "The layout of the model's output tensors.")
    anchors: tuple[float, ...] | None = option(
        None, _anchors, "The anchors of a yolov3 or yolov5 head, in pixels of the model's input.", "W,H,W,H,..."
    )
    anchor_masks: tuple[tuple[int, ...], ...] | None = option(
        None, _anchor_masks, "Which anchors belong to each output scale. Default: three each, in order.", "3,4,5/0,1,2"
    )
    names: str | None = option(
        None,
        path,
        "A file of class names in the model's order. Default: the model's own names, or the ground truth's order.",
        "FILE",
    )
    numbering: str | None = one_of(
        None,
        tuple(NUMBERINGS),
        "How the predicted classes are numbered. Default: index, but as a rule source for a results file.",
    )
    resize: str | None = one_of(None, RESIZES, "How images are resized for the model, as in convert.")
    size: tuple[int, int] | None = option(
        None, size, "The model's input size, in pixels: one number, or width x height.", "N|WxH"
    )
    align: str | None = as_in_convert("align")
    round: str | None = one_of(
        None, ("floor", "nearest", "ceil"), "How a scaled side is rounded to whole pixels. Default: floor."
    )
    stride: int | None = option(
        None, integer(1, 1024), "Pad a letterboxed image only up to a multiple of N, and not to the full size.", "N"
    )
    stride_pad: float | None = option(
        None, number(0, 8), "With --stride, add at least this many strides of padding. Default: 0.", "F"
    )
    rect_batch: int | None = option(
        None, integer(1), "With --stride, pad N images of similar shape alike, as Ultralytics does. Default: 1.", "N"
    )
    crop: int | None = option(None, integer(1, MAX_SIDE), "Crop the centre N x N pixels, after any resize.", "N")
    no_upscale: bool | None = as_in_convert("no_upscale")
    fill: float | None = as_in_convert("fill")
    interpolation: str | None = one_of(
        None,
        (*INTERPOLATIONS, "opencv-linear", "opencv-area", "align-corners"),
        "The resampling filter: one of Pillow's, one of OpenCV's, or Darknet's. Default: bilinear.",
    )
    tile: int | None = option(
        None,
        integer(16, MAX_SIDE),
        "Run the model on tiles of N x N pixels and on the whole image, and merge what it finds.",
        "N",
    )
    overlap: float | None = as_in_convert("overlap")
    input_scale: float | None = option(
        None, number(1e-6), "The value of a white pixel in the model's input, such as 255. Default: 1.", "V"
    )
    normalize: str | None = one_of(None, ("imagenet", "vgg"), "The normalisation that the model expects of its input.")
    mean: tuple[float, ...] | None = as_in_convert("mean")
    std: tuple[float, ...] | None = as_in_convert("std")
    bgr: bool | None = as_in_convert("bgr")
    conf: float | None = option(None, number(0, 1), "Keep detections that score this or more. Default: 0.001.", "P")
    iou: float | None = option(
        None, number(0, 1), "NMS removes a box whose IoU with a better one is above this. Default: 0.6.", "P"
    )
    max_det: int | None = option(
        None,
        integer(1, MOST_DETECTIONS),
        "Keep at most N detections for each image. Default: 100, or more in dense scenes.",
        "N",
    )
    single_label: bool | None = option(None, switch, "Keep only the best class of each box.")
    agnostic: bool | None = option(None, switch, "Let NMS remove overlapping boxes of different classes too.")
    diou: float | None = option(
        None,
        number(0, 10),
        "Use DIoU-NMS with this exponent, or plain IoU with 0. Default: 0, unless the cfg asks for diounms.",
        "BETA",
    )
    reduce_zero_label: bool = option(
        False, switch, "Take class 0 of the class masks for the void, which the model has no channel for, as in ADE20K."
    )
    raw: bool = option(False, switch, "Also save the model's output tensors, in raw/.")
    max_dropped: str | None = as_in_convert("max_dropped")
    device: str | None = option(
        None,
        _devices,
        "The devices that run the model, with a copy of it on each. Default: every GPU, or else the CPU.",
        "cpu|cuda|cuda:N,...",
    )
    decode: str = one_of(
        "auto",
        DECODES,
        "Where JPEG files are decoded and resized: auto means the CPU. Default: auto.",
    )
    half: bool = option(False, switch, "Run the model in 16-bit floats.")
    batch_size: int | None = option(
        None,
        integer(1, 65_536),
        "The number of images in a batch. Default: 16, or up to 64 by the GPU's memory; 32 for saved outputs.",
        "N",
    )
    workers: int | None = option(
        None,
        integer(1, 1024),
        "The number of local threads or processes. Default: one for each core; at most 8 for saved outputs.",
        "N",
    )
    accelerator: str = as_in_convert("accelerator", Settings.accelerator)

    @classmethod
    def of(cls, **given: object) -> Self:
        return cls(**parse_values(cls, given))

    def __post_init__(self) -> None:
        if not self.out:
            raise InputError("There is nowhere to write the results. Add --out DIR.")
        if self.decode == "gpu" and self.tile:
            raise InputError("Tiles are cut on the CPU, so they can't be had with --decode gpu. Leave that out.")
        if self.cfg and (self.anchors or self.anchor_masks or self.head not in (None, "yolov3")):
            raise InputError("--cfg already describes the heads. Give it, or --head and --anchors.")
        if not self.cfg and bool(self.head and self.head_spec.has_anchors) != bool(self.anchors):
            raise InputError("--anchors and --head yolov3 or yolov5 go together. Give both, or --cfg.")
        if self.overlap is not None and not self.tile:
            raise InputError("--overlap has no effect without --tile. Add it, or leave that out.")
        if self.iou_type and self.head_spec.task:
            raise InputError(f"--head {self.head} finds no objects, so it has no --iou-type. Leave that out.")

    def with_defaults(self, **values: Any) -> Self:
        """With these values for the settings that have none yet."""
        return dataclasses.replace(self, **{name: item for name, item in values.items() if getattr(self, name) is None})

    @property
    def head_spec(self) -> HeadSpec:
        return head_spec(self.head)

    @property
    def task(self) -> str:
        return self.head_spec.task or self.iou_type or "bbox"

    @property
    def tile_overlap(self) -> float:
        return Settings.overlap if self.overlap is None else self.overlap

    @property
    def has_fractions(self) -> bool:
        """Whether the head's boxes are always fractions of the input."""
        return self.head_spec.units == "fractions"

    @property
    def processes(self) -> int:
        from transforms_lib.parallel.workers import cpu_count

        return self.workers or min(cpu_count(), _MOST_PROCESSES)

    @property
    def resource_hints(self) -> dict[str, str]:
        hint = self.accelerator
        if "machine_type:" not in hint and (count := re.search(r"type:nvidia-l4;count:(\d+)", hint)):
            hint = hint.replace(count[0], f"{count[0]};machine_type:g2-standard-{_G2_CORES.get(count[1], 4)}")
        return {} if (self.device or "").startswith("cpu") else {"accelerator": hint}

    @property
    def nms_rules(self) -> Json:
        return {name: value for name in NMS_RULES if (value := getattr(self, name)) is not None}
