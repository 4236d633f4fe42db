"""The settings that say how detections are scored. This module imports nothing heavy."""

import dataclasses

from transforms_lib.errors import InputError
from transforms_lib.options import number, one_of, option


@dataclasses.dataclass(frozen=True)
class ScoringSettings:
    metric: str | None = one_of(None, ("coco", "voc", "voc07"), "The figures to give (by the truth's format).")
    match_iou: float = option(0.5, number(0, 1), "Overlap that a VOC match needs (0.5).", "P")
    iou_type: str = one_of("bbox", ("bbox", "segm"), "What to score in a COCO results file (bbox).")
    scorer: str = one_of("hotcoco", ("hotcoco", "pycocotools"), "pycocotools is the reference (hotcoco).")

    def __post_init__(self) -> None:
        if self.iou_type == "segm" and self.metric not in (None, "coco"):
            raise InputError("Masks have only COCO's figures. Leave out --metric or --iou-type.")
