"""The other ways to score masks. They use nothing of shardwright.

python tasks_peer.py lay_out IMAGES INSTANCES.json FOLDER
python tasks_peer.py validate MODEL.onnx FOLDER OUT
python tasks_peer.py miou FOUND TRUTH
"""

import json
import os
import shutil
import sys
from pathlib import Path


def lay_out(images: str, instances: str, folder: str) -> None:
    """As COCO's validation split, since only for that does the validator go on to COCO's own metric."""
    from ultralytics.data.converter import convert_coco

    root = Path(folder, "coco")
    Path(folder, "given").mkdir(parents=True)
    shutil.copy(instances, Path(folder, "given/instances_val2017.json"))
    convert_coco(f"{folder}/given", str(root), use_segments=True)
    Path(folder, "given").rename(root / "annotations")
    shutil.copytree(images, root / "images/val2017", copy_function=os.link)
    (root / "val2017.txt").write_text("".join(f"./images/val2017/{name}\n" for name in sorted(os.listdir(images))))
    names = [item["name"] for item in json.loads(Path(instances).read_text())["categories"]]
    config = {"path": str(root), "train": "val2017.txt", "val": "val2017.txt", "names": names}
    Path(folder, "data.yaml").write_text(json.dumps(config))


def validate(model: str, folder: str, out: str) -> None:
    from ultralytics import YOLO
    from ultralytics.models.yolo.segment import SegmentationValidator

    class Validator(SegmentationValidator):
        def eval_json(self, stats: dict[str, float]) -> dict[str, float]:
            stats = super().eval_json(stats)
            if "metrics/mAP_small(M)" not in stats:
                raise RuntimeError("The validator did not reach COCO's metric.")
            Path(out, "metrics.json").write_text(json.dumps({"AP": stats["metrics/mAP50-95(M)"]}))
            return stats

    options = {"imgsz": 192, "save_json": True, "plots": False, "verbose": False, "device": "cpu"}
    options |= {"data": f"{folder}/data.yaml", "project": out, "name": ".", "exist_ok": True}
    YOLO(model, task="segment").val(Validator, **options)


def miou(found: str, truth: str) -> None:
    import numpy as np
    import torch
    from PIL import Image
    from torchmetrics.classification import MulticlassJaccardIndex

    classes = len(Path(truth, "_classes.csv").read_text().splitlines()) - 1
    metric = MulticlassJaccardIndex(classes, ignore_index=255, validate_args=False)
    for path in sorted(Path(found).iterdir()):
        pair = (path, Path(truth, "masks", path.name))
        metric.update(*(torch.from_numpy(np.array(Image.open(each)))[None] for each in pair))
    print(json.dumps({"mIoU": metric.compute().item()}))


if __name__ == "__main__":
    {"lay_out": lay_out, "validate": validate, "miou": miou}[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
