"""The plain Python of shardwright: sources, images, text, shards, loaders and detection.

Names are imported on first use, so that `transforms_lib.detection` needs no image codec.
"""

from typing import TYPE_CHECKING

from transforms_lib.lazy import lazy_getattr

if TYPE_CHECKING:
    from transforms_lib.images.transforms import *  # noqa: F403
    from transforms_lib.shards.dataset import open_dataset as open_dataset
    from transforms_lib.text.tokenizer import tokenize as tokenize
    from transforms_lib.text.vocabulary import Vocabulary as Vocabulary

_TRANSFORMS = (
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
)
_MODULES = {
    "open_dataset": ".shards.dataset",
    "tokenize": ".text.tokenizer",
    "Vocabulary": ".text.vocabulary",
    **dict.fromkeys(_TRANSFORMS, ".images.transforms"),
}
__all__ = list(_MODULES)
__getattr__ = lazy_getattr(__name__, _MODULES)
