"""PyTorch loaders. Images are float32 (B, 3, H, W), with the manifest's normalisation applied once.

All take a path, or `{path: weight}` for a mixture, and the keyword arguments of `Options`.
"""

from typing import Any

from transforms_lib.loaders.mixture import Paths
from transforms_lib.loaders.pytorch import kinds
from transforms_lib.loaders.pytorch.kinds import Options
from transforms_lib.loaders.pytorch.loader import Loader, Recipe
from transforms_lib.loaders.pytorch.map_dataset import MapDataset

__all__ = [
    "Loader",
    "MapDataset",
    "Options",
    "caption_loader",
    "classification_loader",
    "detection_loader",
    "image_captions_loader",
    "segmentation_loader",
]


def caption_loader(path: Paths, split: str | None = None, batch_size: int = 32, **options: object) -> Loader:
    """One item for each caption: `(images, targets, lengths)`, with int64 token ids that are padded.

    In training it shrinks an image to 256, crops 224 at random and flips at random.
    """
    return _loader(kinds.Captions, path, split, batch_size, options)


def image_captions_loader(path: Paths, split: str | None = None, batch_size: int = 32, **options: object) -> Loader:
    """One item for each image, by ascending id: `(images, captions)`, with each image's lists of token ids.

    Evaluates by default, with a resize to 224×224.
    """
    return _loader(kinds.ImageCaptions, path, split, batch_size, options)


def detection_loader(path: Paths, split: str | None = None, batch_size: int = 32, **options: object) -> Loader:
    """`(images, targets)` as torchvision's detectors take them. Images that differ in size come as a list."""
    return _loader(kinds.Detection, path, split, batch_size, options)


def classification_loader(path: Paths, split: str | None = None, batch_size: int = 32, **options: object) -> Loader:
    """`(images, labels)` from classes of whole images. Where one has several, labels are float32 (B, C)."""
    return _loader(kinds.Classification, path, split, batch_size, options)


def segmentation_loader(path: Paths, split: str | None = None, batch_size: int = 32, **options: object) -> Loader:
    """`(images, masks)` from class masks, which are int64 (B, H, W). The void is 255, or 65,535 in 16 bits."""
    return _loader(kinds.Segmentation, path, split, batch_size, options)


def _loader(kind: type[kinds.Kind], path: Paths, split: str | None, size: int, options: dict[str, Any]) -> Loader:
    return Loader(Recipe.of(kind, path, split, Options(**options)), batch_size=size)  # Lightning replaces it by name
