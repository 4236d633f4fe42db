"""Perceptual hashes: the mean levels of a grid of cells, which resizing and compression hardly change.

All sums are of whole numbers, so every machine gives the same hashes, however its BLAS orders them.
"""

import functools
import hashlib

import numpy as np

from transforms_lib.images.decoding import SourceImage

BANDS = 8  # two copies meet if the keys of any one band agree
ROUNDS = 40

_LEAST_SIDE = 48  # of the pixels that are decoded
_TOP, _TOP_GRID = 0.3, (3, 10)
_LUMA, _CHROMA = 16, 5  # cells a side
_TO_YCBCR = np.array([[77, 150, 29], [-43, -85, 128], [128, -107, -21]], float).T / 256
_FINE, _FINE_PROJECTIONS = 48, 128
_KEY_PROJECTIONS = 16
_KEY_STEP = 0.5  # in contrasts, as is the next
_TOLERANCE = 0.14
_FAINT = 20  # added to every contrast, since even a blank image has the noise of JPEG's rounding
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def sketch(image: SourceImage) -> tuple[bytes, bytes]:
    """A key for each band, from the top of the image alone; and its hash, if all of it had to be decoded anyway.

    Copies share a key, and other images seldom do. So most JPEGs need never be decoded further.
    """
    pixels, size = image.decode_roughly(_LEAST_SIDE, _TOP)
    cells = _cells(pixels, (size[0], size[1] * _TOP), _TOP_GRID).round().reshape(1, -1, 3) @ _TO_YCBCR[:, 0]
    steps = _steps(cells.round(), _directions("keys", BANDS * _KEY_PROJECTIONS, cells.size), _KEY_STEP)
    keys = steps.reshape(BANDS, _KEY_PROJECTIONS) @ np.cumprod(np.full(_KEY_PROJECTIONS, _MIXER))
    return keys.astype("<u8").tobytes(), hash_of_pixels(pixels, size) if len(pixels) >= size[1] else b""


def perceptual_hash(image: SourceImage) -> bytes:
    return hash_of_pixels(*image.decode_roughly(_LEAST_SIDE))


def hash_of_pixels(pixels: np.ndarray, size: tuple[float, float]) -> bytes:
    luma = _cells(pixels, size, (_LUMA, _LUMA)).round() @ _TO_YCBCR[:, 0]
    chroma = _cells(pixels, size, (_CHROMA, _CHROMA)).round() @ _TO_YCBCR[:, 1:] + 128
    return np.concatenate([luma.ravel(), chroma.ravel()]).round().clip(0, 255).astype(np.uint8).tobytes()


def are_alike(ones: np.ndarray, others: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """For rows of hashes: whether no cell differs much. `sides` has each pair's shortest, as few pixels are noisy."""
    differences = (np.maximum(ones, others) - np.minimum(ones, others)).max(axis=1)
    return differences <= _contrast(ones[:, : _LUMA**2]) * (_TOLERANCE + 6 / np.maximum(sides, 24))


def signature(pixels: np.ndarray) -> bytes:
    """Tells apart what looks alike to `are_alike`, such as two pages of text, and shows nothing of the picture.

    It is how much neighbouring cells of a finer grid differ, and then that grid along random directions.
    """
    luma = _cells(pixels, pixels.shape[1::-1], (_FINE, _FINE)) @ _TO_YCBCR[:, 0]
    detail = np.sqrt(sum(np.square(np.diff(luma, axis=axis)).mean() for axis in (0, 1)))
    along = (luma - luma.mean()).ravel() @ _directions("signature", _FINE_PROJECTIONS, luma.size)[0] / _FINE
    return np.array([detail, *along], "<f2").tobytes()


def have_same_detail(one: bytes, other: bytes, side: int) -> bool:
    """For two signatures. `side` is the shortest of their images."""
    ours, theirs = (np.frombuffer(each, "<f2").astype(float) for each in (one, other))
    return bool(np.sqrt(np.square(ours[1:] - theirs[1:]).mean()) <= 1.5 + ours[0] * (0.1 + 10 / side))


def finer_keys(keys: np.ndarray, hashes: np.ndarray, band: int, number: int) -> np.ndarray:
    """Keys that part more images than before, and most likely no copies. Each round is stricter than the last."""
    direction = _directions(f"{band}.{number}", 1, hashes.shape[1])
    return (keys + _steps(hashes, direction, 4 / (10 + number))[:, 0]) * _MIXER


def _cells(pixels: np.ndarray, size: tuple[float, float], grid: tuple[int, int]) -> np.ndarray:
    """Rows × columns × RGB, over this much of the pixels from their top-left corner."""
    down, across = _weights(size[1], grid[0]), _weights(size[0], grid[1])
    rows = down @ pixels[: down.shape[1]].reshape(down.shape[1], -1).astype(float)
    return across @ rows.reshape(grid[0], -1, 3) / np.outer(down.sum(axis=1), across.sum(axis=1))[..., None]


@functools.lru_cache(maxsize=4096)
def _weights(side: float, cells: int) -> np.ndarray:
    """Of each pixel in each cell. They fall off to the next cell's centre, so that a slight shift changes little."""
    starts = np.arange(np.ceil(round(side, 6)))
    lengths, width = np.minimum(side - starts, 1), max(side / cells, 1)  # a decoder rounds its size up
    distances = np.abs(starts + lengths / 2 - (np.arange(cells)[:, None] + 0.5) * side / cells)
    return np.ceil(256 * lengths * np.maximum(1 - distances / width, 0))


def _contrast(levels: np.ndarray) -> np.ndarray:
    """About the standard deviation of each row."""
    levels = levels.astype(np.int16)
    return np.abs(levels - levels.sum(axis=1, keepdims=True) // levels.shape[1]).mean(axis=1) * 1.2 + _FAINT


def _steps(levels: np.ndarray, directions: tuple[np.ndarray, np.ndarray], step: float) -> np.ndarray:
    """Locality-sensitive hashing: how many steps each row lies along each direction."""
    signs, offsets = directions
    centred = levels.astype(np.float32) - levels.sum(axis=1, keepdims=True, dtype=np.int32) // levels.shape[1]
    level = levels.sum(axis=1, keepdims=True, dtype=float) / levels.shape[1] / 64  # which tells blanks apart
    along = centred @ signs / (_contrast(levels)[:, None] * np.sqrt(levels.shape[1])) + level * signs[0]
    return np.floor(along / step + offsets).astype(np.int64).astype(np.uint64)


@functools.cache
def _directions(name: str, count: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Random signs, and an offset for each column of them. Stored keys rest on these, so NumPy does not draw them."""
    drawn = np.frombuffer(hashlib.shake_128(name.encode()).digest((length + 1) * count), np.uint8).reshape(-1, count)
    return np.where(drawn[1:] & 1, 1.0, -1.0), drawn[0] / 256
