"""Chooses a source's range of pixel values, and the ground for what is transparent, from a sample of its images."""

import contextlib

from msgspec.structs import replace

from transforms_lib.dataset.manifest import Decisions
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.images.decoding import SourceImage, read_headers
from transforms_lib.images.to_rgb import DIM, GROUNDS, WHITE, Range, hides
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.storage import content
from transforms_lib.storage.base import File

_WHITES = (255, 1023, 4095, 16383, 65535)  # of 8, 10, 12, 14 and 16 bits
_FULL_RANGES = ((0, 1), (0, 65535))  # which an image has where nothing is decided


def with_pixel_decisions(
    decisions: Decisions, files: list[File], settings: Settings, earlier: Decisions | None
) -> Decisions:
    pixel_range = settings.pixel_range or (earlier and earlier.pixel_range)
    ground = settings.background if settings.background is not None else earlier and earlier.background
    ranges, hidden, has_floats, has_alpha = [], dict.fromkeys(GROUNDS, 0), False, False
    for file, header in zip(files, read_headers(files), strict=True):
        with contextlib.suppress(UnusableImageError, FileNotFoundError):  # which the ledger will say
            if header and header.is_deep and not pixel_range:
                least, most, is_float = SourceImage(content(file), settings.max_pixels).extremes()
                ranges.append((least, most))
                has_floats |= is_float
            elif header and header.may_be_transparent and ground is None:
                colors = SourceImage(content(file), settings.max_pixels).transparent()
                has_alpha |= colors is not None
                for level in GROUNDS if colors else ():
                    hidden[level] += bool(colors and hides(level, colors))
    return replace(
        decisions,
        pixel_range=_range_of(ranges, has_floats) if ranges else pixel_range or None,
        background=min(GROUNDS, key=hidden.__getitem__) if has_alpha else ground if isinstance(ground, int) else None,
    )


def _range_of(ranges: list[Range], has_floats: bool) -> Range:
    least, most = min(low for low, _ in ranges), max(high for _, high in ranges)
    whites = (1, *_WHITES) if has_floats else _WHITES
    white = next((white for white in whites if most <= white * (1 + 1 / 510)), None)
    spans = [high - low for low, high in ranges if high > low]
    if white and least >= -white / 510 and 2 * sum(span <= DIM * white for span in spans) <= len(spans):
        return 0.0, float(white)
    raise InputError(
        f"The images of over 8 bits hold values from {least:g} to {most:g}, and no usual range suits most of them. "
        f"Give the values of black and of white, as in --pixel-range={least:g},{most:g}."
    )


def follow_pixel_decisions(sample: Sample, decided: Decisions, settings: Settings) -> None:
    """Only where they differ from what the settings give, so that no other shard is written again."""
    if sample.file_name.lower().endswith((".jpg", ".jpeg")):
        return
    if not settings.pixel_range and decided.pixel_range not in _FULL_RANGES:
        sample.pixel_range = decided.pixel_range
    if settings.background is None and decided.background != WHITE:
        sample.background = decided.background
