"""NVIDIA DALI's CPU pipeline on our shards. It runs in an environment of its own, and prints one line of JSON.

    python dali_peer.py crop|resized-crop DATASET SPLIT WORKERS EPOCHS

Both decode only the crop, which is the quickest way that DALI has.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import fn, pipeline_def, types

SIDE, BATCH = 224, 64
MEAN, STD = (np.array([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)]) * 255).tolist()


@pipeline_def
def images(work: str, shards: list[Path]) -> Any:
    jpegs, labels = fn.readers.webdataset(
        paths=list(map(str, shards)),
        index_paths=[str(shard.parent / "index" / f"{shard.stem}.idx") for shard in shards],
        ext=["jpg", "cls"],
        random_shuffle=True,
        name="shards",
    )
    if work == "crop":
        x, y = fn.random.uniform(range=(0, 1)), fn.random.uniform(range=(0, 1))
        pixels = fn.decoders.image_crop(jpegs, crop=(SIDE, SIDE), crop_pos_x=x, crop_pos_y=y)
    else:
        pixels = fn.decoders.image_random_crop(jpegs, random_area=(0.08, 1), random_aspect_ratio=(3 / 4, 4 / 3))
        pixels = fn.resize(pixels, size=(SIDE, SIDE))
    mirror = fn.random.coin_flip()
    return fn.crop_mirror_normalize(pixels, mean=MEAN, std=STD, mirror=mirror, dtype=types.FLOAT), labels


def main(work: str, dataset: str, split: str, workers: str, epochs: str) -> None:
    shards = sorted(Path(dataset, "webdataset").glob(f"{split}-*.tar"))
    pipeline = images(work, shards, batch_size=BATCH, num_threads=int(workers), device_id=None, seed=0)
    pipeline.build()
    samples, started = [], time.perf_counter()
    for _ in range(int(epochs) * pipeline.epoch_size("shards") // BATCH):
        batch, _ = pipeline.run()
        samples += [np.asarray(image)[:, 28::56, 28::56].copy() for image in batch]
    seconds, pixels = time.perf_counter() - started, np.stack(samples)
    about = {"items": len(pixels), "shape": batch.shape()[0], "mean": float(pixels.mean()), "std": float(pixels.std())}
    print(json.dumps(about | {"loop_seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
