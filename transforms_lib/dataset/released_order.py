"""The orders in which format 1 lists what it stores. Stored bytes rest on them, so they never change.

Whatever is not named here follows the rest, in the order of its declaration.
"""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def _keys(prefix: str, names: str) -> list[str]:
    return [prefix + name for name in names.split()]


def _features(of_objects: str) -> list[str]:
    return [
        *_keys("image/", "encoded format filename key/sha256 id source_id height width source_width source_height"),
        *_keys("image/", "content_width content_height scale offset"),
        *_keys("image/object/bbox/", "xmin ymin xmax ymax"),
        *_keys("image/object/", f"{of_objects} class/text view mask"),
        *_keys("image/object/keypoint/", "x y visibility num"),
        *_keys("image/", "caption caption/tokens caption/lengths class/label class/text segmentation/class/encoded"),
    ]


IN_EXAMPLE = _features("is_crowd difficult truncated area class/label")
IN_TFDS = _features("area class/label is_crowd difficult truncated")
IN_WEBDATASET_CARD = ["id", "file_name", "scale", "offset"]


def in_order(items: dict[str, T], order: Sequence[str]) -> dict[str, T]:
    return {key: items[key] for key in order if key in items} | items
