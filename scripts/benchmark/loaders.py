"""The contenders of the loader rows, each a whole process that prints one line of JSON.

    python -m scripts.benchmark.loaders CONTENDER DATASET SPLIT

    an item for each caption    caption-loader   against  files --captions FILE.json --images DIR
    an item for each image      image-loader     against  webdataset
    images and classes          crop, resized-crop  against  dali_peer.py
    the same from two datasets  crop --mix OTHER    against  crop

DATASET is converted with `--preset captions`, or for the last two from class folders, into at least as many shards as
there are workers. Every contender shuffles, crops to 224 at random, flips at random and normalises. Within a row
`items`, `shape` and `token_sum` are equal, and `mean` and `std` are close.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

Batches = Iterable[tuple[Any, ...]]


def caption_loader(arguments: argparse.Namespace) -> Batches:
    from transforms_lib.loaders import pytorch

    return pytorch.caption_loader(
        arguments.dataset, arguments.split, arguments.batch_size, num_workers=arguments.workers
    )


def image_loader(arguments: argparse.Namespace) -> Batches:
    from transforms_lib.loaders import pytorch

    return pytorch.image_captions_loader(
        arguments.dataset, arguments.split, arguments.batch_size, num_workers=arguments.workers, train=True
    )


def cropping_loader(arguments: argparse.Namespace) -> Batches:
    from shardwright import Compose, RandomCrop, RandomHorizontalFlip, RandomResizedCrop
    from transforms_lib.loaders import pytorch

    crop = RandomCrop(224) if arguments.contender == "crop" else RandomResizedCrop(224)
    options = {
        "num_workers": arguments.workers,
        "reshuffle": True,
        "transform": Compose([crop, RandomHorizontalFlip()]),
    }
    paths = {arguments.dataset: 2, arguments.mix: 1} if arguments.mix else arguments.dataset
    return pytorch.classification_loader(paths, arguments.split, arguments.batch_size, **options)


def torchvision_steps() -> Callable[[Image.Image], torch.Tensor]:
    from torchvision import transforms

    return transforms.Compose(
        [
            transforms.RandomCrop(224, pad_if_needed=True),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )


class CaptionedFiles(torch.utils.data.Dataset):
    def __init__(self, captions: Path, images: Path, vocabulary: Path) -> None:
        from shardwright import Vocabulary

        coco = json.loads(captions.read_text())
        paths = {image["id"]: images / image["file_name"] for image in coco["images"]}
        self.items = [(paths[item["image_id"]], item["caption"]) for item in coco["annotations"]]
        self.vocabulary = Vocabulary.load(vocabulary)
        self.steps = torchvision_steps()

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, position: int) -> tuple[torch.Tensor, torch.Tensor]:
        path, caption = self.items[position]
        return self.steps(Image.open(path).convert("RGB")), torch.tensor(self.vocabulary.encode(caption))


def pad_captions(items: list[tuple[torch.Tensor, torch.Tensor]]) -> tuple[Any, ...]:
    images, tokens = zip(*items, strict=True)
    return torch.utils.data.default_collate(list(images)), pad_sequence(list(tokens), True), list(map(len, tokens))


def files(arguments: argparse.Namespace) -> Batches:
    if not (arguments.captions and arguments.images):
        raise SystemExit("`files` reads the source, so it needs --captions FILE.json and --images DIR.")
    dataset = CaptionedFiles(arguments.captions, arguments.images, arguments.dataset / "vocab.json")
    return DataLoader(dataset, arguments.batch_size, shuffle=True, collate_fn=pad_captions, **workers(arguments))


def list_captions(items: list[tuple[torch.Tensor, dict[str, Any]]]) -> tuple[Any, ...]:
    images, annotations = zip(*items, strict=True)
    return torch.utils.data.default_collate(list(images)), [annotation["tokens"] for annotation in annotations]


def webdataset(arguments: argparse.Namespace) -> Batches:
    from webdataset import WebDataset

    shards = sorted(map(str, (arguments.dataset / "webdataset").glob(f"{arguments.split}-*.tar")))
    if len(shards) < arguments.workers:
        raise SystemExit(f"{len(shards)} shards would leave a worker of webdataset idle. Convert with --shards.")
    samples = WebDataset(shards, shardshuffle=len(shards)).shuffle(1000).decode("pil", only=["jpg", "json"])
    items = samples.to_tuple("jpg", "json").map_tuple(torchvision_steps(), None)
    return DataLoader(items, arguments.batch_size, collate_fn=list_captions, **workers(arguments))


def workers(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"num_workers": arguments.workers, "persistent_workers": arguments.workers > 0}


CONTENDERS = {
    "caption-loader": caption_loader,
    "crop": cropping_loader,
    "resized-crop": cropping_loader,
    "files": files,
    "image-loader": image_loader,
    "webdataset": webdataset,
}


def consume(batches: Batches, epochs: int) -> dict[str, Any]:
    """Look at a few pixels of every image, so that the check costs next to nothing."""
    samples, token_sum, started = [], 0, time.perf_counter()
    for _ in range(epochs):
        for images, tokens, *_ in batches:
            samples.append(images[..., 28::56, 28::56].clone())
            token_sum += int(tokens.sum()) if torch.is_tensor(tokens) else sum(sum(map(sum, of)) for of in tokens)
    seconds, pixels = time.perf_counter() - started, torch.cat(samples)
    return {
        "items": len(pixels),
        "shape": list(images.shape[1:]),
        "dtype": str(images.dtype),
        "token_sum": token_sum,
        "mean": pixels.mean().item(),
        "std": pixels.std().item(),
        "loop_seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("contender", choices=CONTENDERS)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("split")
    parser.add_argument("--captions", type=Path)
    parser.add_argument("--mix", type=Path)
    parser.add_argument("--images", type=Path)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=1)
    arguments = parser.parse_args()
    print(json.dumps(consume(CONTENDERS[arguments.contender](arguments), arguments.epochs)))


if __name__ == "__main__":
    main()
