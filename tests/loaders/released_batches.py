"""Digests of the batches that the loaders give on the released datasets: FOLDER. Run on a release, it prints the pins.

PYTHONPATH=. python -P NEWER/tests/loaders/released_batches.py UNPACKED/datasets > released_batches.json
"""

import json
import sys
import zlib
from pathlib import Path

import numpy as np
from torchvision.transforms import ColorJitter, v2

from shardwright import CenterCrop, Compose, Letterbox, RandomCrop, RandomHorizontalFlip, Resize
from transforms_lib.loaders import pytorch, tfdata

FLIP = RandomHorizontalFlip()
MOVES = Compose([Resize(45), RandomCrop((40, 50)), FLIP, Letterbox(48, align="center")])
COLOURS = Compose([RandomCrop(101), ColorJitter(0.4), lambda image: image.point(lambda level: level // 2), FLIP])
CROPS = Compose([RandomCrop(224), FLIP])
PYTORCH = {  # loader, dataset, split, options
    "captions": (pytorch.caption_loader, "copied", "val", {"train": True, "transform": CROPS}),
    "captions of a rank": (pytorch.caption_loader, "masks", "train", {"rank": 1, "world_size": 3, "run_length": 2}),
    "image captions": (pytorch.image_captions_loader, "copied", "val", {"transform": CenterCrop(99)}),
    "masks and keypoints": (pytorch.detection_loader, "masks", "train", {"transform": MOVES}),
    "colours": (pytorch.detection_loader, "copied", "val", {"transform": COLOURS, "train": True}),
    "v2 colours": (pytorch.detection_loader, "masks", "train", {"transform": v2.Compose([v2.RandomInvert()])}),
    "class masks": (pytorch.detection_loader, "voc", None, {"transform": MOVES, "train": True}),
    "floats": (pytorch.detection_loader, "floats", "train", {"drop_last": True}),
    "classes": (pytorch.classification_loader, "folders", None, {"transform": Compose([RandomCrop(14), FLIP])}),
}
TFDATA = {
    "captions": ("copied", "val", {"kind": "caption", "train": True, "crop": 224, "flip": True}),
    "crops with padding": ("folders", None, {"resize": (9, 20), "crop": 14, "flip": True}),
    "detection": ("masks", "train", {}),
}


def digest(value, running=0):
    """Floats count to the nearest 1/255, which is exact for pixels that are not normalised."""
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        for item in value:
            running = digest(item, running)
        return running
    array = np.asarray(value)
    content = np.rint(array * 255 + 0.013).astype(int) if array.dtype.kind == "f" else array
    return zlib.crc32(f"{array.dtype} {array.shape} {content.tolist()}".encode(), running)


def of_pytorch(folder, name):
    build, dataset, split, options = PYTORCH[name]
    loader = build(folder / dataset, split, 3, seed=7, normalize=False, reshuffle=False, **options)
    loader.set_epoch(2)
    batches = [loader.ids(), *loader]
    return digest([*batches, {key: value for key, value in loader.state_dict().items() if key != "dataset"}])


def of_tfdata(folder, name):
    dataset, split, options = TFDATA[name]
    return digest(list(tfdata.load(folder / dataset, split, 3, seed=7, epoch=2, normalize=False, **options)))


if __name__ == "__main__":
    pins = {
        "pytorch": {name: of_pytorch(Path(sys.argv[1]), name) for name in PYTORCH},
        "tfdata": {name: of_tfdata(Path(sys.argv[1]), name) for name in TFDATA},
    }
    print(json.dumps(pins, indent=1))
