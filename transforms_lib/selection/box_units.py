"""Tells a source whose boxes are fractions, though its format has pixels."""

from collections.abc import Collection

from transforms_lib.errors import InputError
from transforms_lib.records import Sample


def box_traits(sample: Sample, known: Collection[str]) -> tuple[str, ...]:
    """To add to those that are known of its source."""
    if not sample.objects or sample.normalized or "pixel boxes" in known:
        return ()
    return ("boxes" if all(_within_one(item.box) for item in sample.objects if item.box) else "pixel boxes",)


def refuse_normalised(source: str, traits: Collection[str]) -> None:
    if "boxes" in traits and "pixel boxes" not in traits:
        raise InputError(
            f"Every box in {source} lies within 0-1, so they look normalised, and pixels are expected. "
            "Multiply them by each image's width and height, or export them again."
        )


def _within_one(box: tuple[float, float, float, float]) -> bool:
    """As corner and size, since a normalised COCO box may end past 1, and with room for a box over the edge."""
    return max(box[0], box[1], box[2] - box[0], box[3] - box[1]) <= 1.01
