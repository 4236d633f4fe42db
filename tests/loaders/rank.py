"""One rank of a distributed epoch: RANK RENDEZVOUS_FILE DATASET... Prints what it saw as JSON."""

import datetime
import json
import sys

import torch
from torch import distributed

from shardwright import classification_loader


def epoch(path, train):
    loader = classification_loader(path, "train", 4, train=train, num_workers=2)
    pixel_sums, batches = [], 0
    for images, _ in loader:
        if train:
            distributed.all_reduce(torch.ones(1))  # as gradients are; a rank with a batch more would time out
        pixel_sums += (images * 255).round().sum(dim=(1, 2, 3)).tolist()
        batches += 1
    return {"length": len(loader), "batches": batches, "pixel_sums": pixel_sums}


if __name__ == "__main__":
    rank, rendezvous, *paths = sys.argv[1:]
    timeout = datetime.timedelta(seconds=120)
    distributed.init_process_group("gloo", f"file://{rendezvous}", timeout, world_size=2, rank=int(rank))
    print(json.dumps([{"train": epoch(path, True), "evaluate": epoch(path, False)} for path in paths]))
    distributed.barrier()
    distributed.destroy_process_group()
