"""What the loaders and the map-style dataset are told."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from transforms_lib.storage import PathLike


@dataclass(frozen=True, kw_only=True)
class Options:
    train: bool | None = None  # by default, whether a word of the split's name starts with "train"
    shuffle: bool | None = None  # as `train`
    reshuffle: bool = True  # each whole pass moves on to the next epoch
    seed: int = 0
    transform: Any = "default"  # or None for none. It gets 8-bit RGB whatever the encoding
    mosaic: float = 0  # the share of training images that are made of four
    normalize: bool = True  # False gives RGB on the 0-1 scale
    labels: str = "stored"  # or "index", or "index+1"
    text: bool = False  # captions as they are stored, in the place of token ids
    tokenizer: Any = None  # of Hugging Face, or its name or file
    max_length: int | None = None  # in tokens
    captions: str = "all"  # or "one" for each image, chosen anew each epoch
    fields: Sequence[str] | str = ()  # the user's own, or "all"
    drop_last: bool = False
    device: torch.device | str | int | None = None
    rank: int | None = None  # these two come from torch.distributed, if it is initialised when a pass starts
    world_size: int | None = None
    num_workers: int = 0
    prefetch_factor: int | None = None  # these two go to torch's DataLoader
    multiprocessing_context: Any = None
    format: str | None = None
    run_length: int = 8  # neighbouring records that a shuffle reads in one request
    cache: PathLike | None = None  # a local folder for what is read from an object store
    cache_size: float | str | None = None  # bytes, or as in "50GB"
