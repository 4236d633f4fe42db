"""Decode, move and normalise a batch of images on a torch device, for the loaders and for `predict`.

On CUDA the codec is nvJPEG. On the CPU it is libjpeg, and all else is the same code.
"""

import functools
import importlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.images import jpeg
from transforms_lib.images.deferred import FILTERS, Deferred, Move
from transforms_lib.images.encoding import decode_stored
from transforms_lib.images.normalization import Normalization


def require_codec() -> None:
    try:
        importlib.import_module("torchvision.io")
    except ImportError as error:
        raise InputError(f"Decoding on a GPU needs shardwright's `gpu` extra ({error}). Install it.") from None


def decode_batch(images: Sequence[Deferred], device: torch.device) -> list[Tensor | UnusableImageError]:
    """uint8 (3, H, W) for each. The CPU decodes what the device can't, and what neither can gives its error."""
    plain = {
        number: image.content
        for number, image in enumerate(images)
        if isinstance(image.content, bytes) and jpeg.is_plain(image.content, image.stored)
    }
    decoded, results = _on_device(plain, device), list[Tensor | UnusableImageError]()
    for number, image in enumerate(images):
        try:
            pixels = decoded.pop(number) if number in decoded else _on_host(image).to(device).permute(2, 0, 1)
        except UnusableImageError as error:
            results.append(error)
        else:
            results.append(functools.reduce(_moved, image.moves, pixels))
    return results


def _on_device(files: dict[int, bytes], device: torch.device) -> dict[int, Tensor]:
    """One bad file fails the whole call, so then each half is tried. Those that fail alone are left out."""
    from torchvision.io import ImageReadMode, decode_jpeg

    if not files:
        return {}
    try:
        contents = [torch.frombuffer(bytearray(data), dtype=torch.uint8) for data in files.values()]
        return dict(zip(files, decode_jpeg(contents, ImageReadMode.RGB, device), strict=True))
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        if len(files) == 1:
            return {}
    items, half = list(files.items()), len(files) // 2
    return _on_device(dict(items[:half]), device) | _on_device(dict(items[half:]), device)


def _on_host(image: Deferred) -> Tensor:
    pixels = image.content
    try:
        pixels = decode_stored(pixels, "jpeg", image.stored) if isinstance(pixels, bytes) else pixels
    except (OSError, ValueError, SyntaxError) as error:  # the last is Pillow's for what is no JPEG
        raise UnusableImageError("corrupt_image", f"does not decode ({error})") from None
    return torch.from_numpy(np.require(pixels, requirements=["C", "W"]))


def _moved(pixels: Tensor, move: Move) -> Tensor:
    geometry = move.geometry
    if geometry.scaled != geometry.source:
        options = FILTERS[move.interpolation]
        scaled = torch.nn.functional.interpolate(pixels[None].float(), geometry.scaled[::-1], **options)  # type: ignore[arg-type]
        pixels = scaled[0].add_(0.5).clamp_(0, 255).byte()  # halves go up, as in Pillow and OpenCV
    (left, top, right, bottom), (x, y), (width, height) = geometry.content, geometry.offset, geometry.canvas
    pixels = pixels[:, top - y : bottom - y, left - x : right - x]
    if (right - left, bottom - top) != geometry.canvas:
        shown, pixels = pixels, pixels.new_full((3, height, width), move.fill)
        pixels[:, top:bottom, left:right] = shown
    return pixels.flip(2) if move.then_mirrors else pixels


def normalize_on_device(images: Tensor, normalization: Normalization) -> Tensor:
    """uint8 RGB (..., 3, H, W) to float32."""
    values = (images.flip(-3) if normalization.bgr else images).contiguous().float().div_(normalization.divisor)
    if (normalization.mean, normalization.std) != (Normalization().mean, Normalization().std):
        mean, std = _constants(normalization, images.device)
        values.sub_(mean).div_(std)
    return values


@functools.cache
def _constants(normalization: Normalization, device: torch.device) -> Tensor:
    """Kept, since each copy to a device would wait for all that it is doing."""
    return torch.tensor([normalization.mean, normalization.std], dtype=torch.float32, device=device)[..., None, None]
