"""The settings of an evaluation. This module imports nothing heavy, so that `--help` is quick."""

import dataclasses
import re
from typing import TYPE_CHECKING, Any

from transforms_lib.errors import InputError
from transforms_lib.evaluation.scoring_settings import ScoringSettings
from transforms_lib.options import (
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
from transforms_lib.settings import RESIZES, Settings

if TYPE_CHECKING:
    from transforms_lib.images.geometry import Fit

ANCHOR_HEADS = ("yolov3", "yolov5")
HEADS = (*ANCHOR_HEADS, "yolox", "yolov8", "decoded")
SUFFIXES = (".npz", ".npy", ".pt", ".safetensors")
_MOST_PROCESSES = 8  # each loads torch, and takes its own share of a GPU's memory


def is_json(path: str) -> bool:
    return path.lower().endswith(".json")


def _as_in_convert(name: str) -> Any:
    declared = options_of(Settings)[name]
    return option(getattr(Settings, name), declared.parse, declared.help, declared.metavar)


def _numbers(value: Any) -> list[str]:
    """However they are grouped: as in a cfg, as in YOLOv5's YAML, or in nested lists."""
    return re.findall(r"[^\s,;/\[\]()]+", str(value.tolist() if hasattr(value, "tolist") else value))


def _anchors(value: Any) -> tuple[float, ...]:
    sides = tuple(map(number(), _numbers(value)))
    if not sides or len(sides) % 2 or min(sides) <= 0:
        raise ValueError("expected pairs of width and height in pixels, such as 10,14,23,27")
    return sides


def _anchor_masks(value: Any) -> tuple[tuple[int, ...], ...]:
    if isinstance(value, str):
        value = re.split(r"[;/\s\])]+", re.sub(r"\s*,\s*", ",", value))
    masks = tuple(tuple(map(integer(0), numbers)) for group in value if (numbers := _numbers(group)))
    if not masks:
        raise ValueError("expected the anchor numbers of each head, such as 3,4,5/0,1,2")
    return masks


@dataclasses.dataclass(frozen=True)
class EvaluationSettings(ScoringSettings):
    """Build one with `EvaluationSettings.of(...)`, which checks the values."""

    out: str = option("", path, "Where to write the metrics, the detections and the report.", "DIR")
    truth: str | None = option(None, path, "The annotations: anything that convert reads.", "SOURCE")
    dataset: str | None = option(None, path, "The converted dataset that the model ran on.", "DIR")
    split: str | None = option(None, text, "Split to score, where there are several.", "NAME")
    images: str | None = _as_in_convert("images")
    source_format: str | None = _as_in_convert("source_format")
    columns: tuple[tuple[str, str], ...] = _as_in_convert("columns")
    box_format: str | None = _as_in_convert("box_format")
    cfg: str | None = option(None, path, "Darknet cfg of a YOLOv3 or YOLOv4 model.", "FILE")
    head: str | None = one_of(None, HEADS, "The kind of outputs, without a cfg.")
    anchors: tuple[float, ...] | None = option(None, _anchors, "Anchors in network pixels.", "W,H,W,H,...")
    anchor_masks: tuple[tuple[int, ...], ...] | None = option(
        None, _anchor_masks, "The anchors of each head (three each, in order).", "3,4,5/0,1,2"
    )
    resize: str | None = one_of(None, RESIZES, "How the images were brought to --size.")
    size: tuple[int, int] | None = option(None, size, "Size that the images were resized to.", "N|WxH")
    align: str = _as_in_convert("align")
    round: str = _as_in_convert("round")
    crop: int | None = option(None, integer(1, MAX_SIDE), "Centre crop that followed the resize.", "N")
    names: str | None = option(None, path, "Class names in channel order (the truth's order).", "FILE")
    conf: float = option(0.001, number(0, 1), "Keep scores above this (0.001).", "P")
    iou: float = option(0.6, number(0, 1), "NMS removes overlaps above this (0.6).", "P")
    max_det: int = option(100, integer(1, 10_000), "Detections to keep for an image (100).", "N")
    single_label: bool = option(False, switch, "Take only the best class of each box.")
    agnostic: bool = option(False, switch, "Let a box suppress boxes of other classes.")
    subset: bool = option(False, switch, "Score only the images that have outputs.")
    device: str | None = option(None, text, "Where to decode (CUDA if present).", "cpu|cuda|cuda:N")
    batch_size: int = option(32, integer(1, 65_536), "Images to decode at once (32).", "N")
    workers: int | None = option(None, integer(1, 1024), "Local processes (one a core, up to 8).", "N")
    accelerator: str = option(
        "type:nvidia-l4;count:1;install-nvidia-driver:latest", text, "GPU to ask a cluster for (one L4).", "HINT"
    )

    @classmethod
    def of(cls, **given: Any) -> "EvaluationSettings":
        return cls(**parse_values(cls, given))

    def __post_init__(self) -> None:
        if not self.out:
            raise InputError("There is nowhere to write the results. Add --out DIR.")
        if not (self.truth or self.dataset):
            raise InputError("There is nothing to score against. Add --truth SOURCE or --dataset DIR.")
        Settings(resize=self.resize, size=self.size)  # these two go together, as in a conversion
        if self.device and not re.fullmatch(r"cpu|cuda(:\d+)?", self.device):
            raise InputError(f"--device can't be {self.device!r}: expected cpu, cuda or cuda:N.")
        if self.cfg and (self.anchors or self.anchor_masks or self.head not in (None, "yolov3")):
            raise InputError("--cfg already describes the heads. Give it, or --head and --anchors.")
        if not self.cfg and (self.head in ANCHOR_HEADS) != bool(self.anchors):
            raise InputError("--anchors and --head yolov3 or yolov5 go together. Give both, or --cfg.")
        super().__post_init__()

    @property
    def fit(self) -> "Fit | None":
        from transforms_lib.images.geometry import Fit  # here, since numpy would slow `--help`

        return Fit(self.resize, self.size, self.align, self.round, self.crop) if self.resize else None

    @property
    def processes(self) -> int:
        from loky import cpu_count

        return self.workers or min(cpu_count(), _MOST_PROCESSES)

    @property
    def nms_rules(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("conf", "iou", "max_det", "single_label", "agnostic")}
