"""Records datasets whose ids or sides a run from scratch would now make differently, with their sources.

Run it with the code of the release that wrote them, from a checkout of that commit:

    PYTHONPATH=. python -P NEWER/tests/released/record_growing.py NEWER/tests/released/growing.tar.xz
"""

import shutil
import sys
import tarfile
from pathlib import Path

from shardwright import convert
from tests.making import encoded, picture, put
from tests.sources.containers.writers import parquet

WORK = Path("/tmp/shardwright-release")  # the manifests record it
COMMANDS = {  # by source
    "yolo": {"holdout": "val=0.3"},
    "rows": {"holdout": "val=0.3"},
    "augmented": {"holdout": "val=0.3", "stratify": True},
}


def add_images(folder, name, seeds):
    """For `rows`, these are all that it then has."""
    images = {seed: encoded(picture((16, 12), seed)) for seed in seeds}
    if name == "rows":
        parquet(folder / "train-00000-of-00001.parquet", [{"image": own, "label": n % 2} for n, own in images.items()])
    for seed, image in images.items():
        if name == "yolo":
            put(folder / f"images/camera/{seed}.jpg", image)
            put(folder / f"labels/camera/{seed}.txt", "0 0.5 0.5 0.5 0.5")
        elif name == "augmented":
            put(folder / f"{'ab'[seed % 2]}/p{seed // 4}_jpg.rf.{seed:032x}.jpg", image)


if __name__ == "__main__":
    shutil.rmtree(WORK, ignore_errors=True)
    for name, settings in COMMANDS.items():
        add_images(WORK / name, name, range(12))
        convert(WORK / name, WORK / "datasets" / name, format="webdataset", **settings)
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        archive.add(WORK, ".")
