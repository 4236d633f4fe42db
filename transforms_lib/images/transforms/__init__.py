"""Image transforms in numpy and Pillow. Sizes are (height, width), as torchvision's are."""

from transforms_lib.images.transforms.compose import Compose
from transforms_lib.images.transforms.geometric import (
    CenterCrop,
    Letterbox,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
)
from transforms_lib.images.transforms.values import Normalize, ToRGB, ToTensor

__all__ = [
    "CenterCrop",
    "Compose",
    "Letterbox",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "ToRGB",
    "ToTensor",
]
