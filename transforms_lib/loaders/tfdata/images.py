"""From a stored image to normalised floats, moved with its labels as in the PyTorch loaders."""

from typing import NamedTuple

import tensorflow as tf

from transforms_lib.augment.targets import PER_OBJECT
from transforms_lib.dataset.manifest import Manifest
from transforms_lib.images.encoding import DTYPES, FLOAT_ENCODINGS
from transforms_lib.images.geometry import Size
from transforms_lib.images.normalization import Normalization
from transforms_lib.images.resizing import VOID, WIDE_VOID
from transforms_lib.loaders.items import stored_size

Features = dict[str, tf.Tensor]
_WEIGHT_ONE = 1 << 22  # Pillow's filters are in fixed point, with this for 1


class Move(NamedTuple):
    """As a Geometry, followed by a flip. Pairs are height and width."""

    source: tf.Tensor
    scaled: tf.Tensor
    offset: tf.Tensor
    canvas: tf.Tensor
    flipped: tf.Tensor

    @classmethod
    def drawn(cls, source: tf.Tensor, resize: Size | None, crop: Size | None, flip: bool, seed: tf.Tensor) -> "Move":
        """By the draws of `tf.image`'s stateless crop and flip. In too large a crop, the image lands anywhere."""
        scaled = tf.constant(resize[::-1]) if resize else source
        canvas = tf.constant(crop[::-1]) if crop else scaled
        draws = tf.random.stateless_uniform([3], tf.stack([seed, 0]), 0, tf.int32.max, tf.int32)[:2]
        offset = tf.maximum(canvas - scaled, 0) - draws % (tf.abs(scaled - canvas) + 1)
        flipped = tf.random.stateless_uniform([], tf.stack([seed, 1])) < (0.5 if flip else 0)
        return cls(source, scaled, offset, canvas, flipped)

    def place(self, scaled: tf.Tensor, fill: int) -> tf.Tensor:
        """Pixels (N, H, W, C) that already have the scaled size."""
        first, last = tf.maximum(-self.offset, 0), tf.minimum(self.scaled, self.canvas - self.offset)
        margins = tf.stack([first + self.offset, self.canvas - last - self.offset], axis=1)
        shown = scaled[:, first[0] : last[0], first[1] : last[1]]
        placed = tf.pad(shown, tf.concat([[[0, 0]], margins, [[0, 0]]], 0), constant_values=fill)
        return tf.cond(self.flipped, lambda: tf.reverse(placed, [2]), lambda: placed)

    def target(self, target: Features) -> Features:
        """An object of whose box nothing is left is removed. Left and right keypoints are still to be swapped."""
        corners = tf.cast(tf.reshape(target["boxes"], [-1, 2, 2]), tf.float64)
        boxes = tf.sort(self._mirrored(self._clipped(self._mapped(corners))), axis=1)
        areas = _areas(boxes)
        moved = target | self._placement(target)
        moved["boxes"] = tf.cast(tf.reshape(boxes, [-1, 4]), tf.float32)
        moved["area"] = target["area"] * tf.cast(tf.math.divide_no_nan(areas, _areas(corners)), tf.float32)
        if "keypoints" in target:
            moved["keypoints"] = self._keypoints(target["keypoints"])
        if "corners" in target:
            moved["corners"] = tf.cast(self._mirrored(self._mapped(tf.cast(target["corners"], tf.float64))), tf.float32)
        rows = [key for key in moved if key in PER_OBJECT or key.startswith("object_")]
        moved |= {key: tf.boolean_mask(moved[key], areas > 0) for key in rows}
        if "masks" in target:
            moved["masks"] = self.masks(moved["masks"], 0)
        if "class_mask" in target:
            moved["class_mask"] = self.masks(target["class_mask"][None], void_of(target["class_mask"]))[0]
        return moved | {"num_objects": tf.size(moved["labels"], tf.int64)}

    def _placement(self, target: Features) -> Features:
        scale, offset, source, _ = tf.unstack(tf.reshape(target["geometry"], [4, 2]))
        first = tf.maximum(offset, 0)
        content = self._clipped(self._mapped(tf.stack([first, first + _xy(target["im_info"][:2])])))
        scale *= self._scale * tf.where(self.flipped, tf.constant([-1, 1], tf.float64), 1)
        sides = tf.reverse(content[1] - content[0], [0])
        return {
            "geometry": tf.concat([scale, self._mirrored(self._mapped(offset)), source, _xy(self.canvas)], 0),
            "im_info": tf.cast(tf.concat([sides, tf.reduce_max(tf.abs(scale), keepdims=True)], 0), tf.float32),
        }

    def _keypoints(self, keypoints: tf.Tensor) -> tf.Tensor:
        points = self._mapped(tf.cast(keypoints[..., :2], tf.float64))
        inside = self._clipped(points)
        shown = tf.reduce_all(tf.abs(points - inside) < 1e-4, axis=-1, keepdims=True) & (keypoints[..., 2:] > 0)
        return tf.where(shown, tf.concat([tf.cast(self._mirrored(inside), tf.float32), keypoints[..., 2:]], -1), 0.0)

    def masks(self, masks: tf.Tensor, fill: int) -> tf.Tensor:
        """By nearest neighbour, with Pillow's running sum for the centres."""
        for axis in (0, 1):
            step = self.source[axis] / self.scaled[axis]
            centres = tf.cumsum(tf.concat([[step / 2], tf.fill([self.scaled[axis] - 1], step)], 0))
            masks = tf.gather(masks, tf.cast(centres, tf.int32), axis=axis + 1)
        return self.place(masks[..., None], fill)[..., 0]

    @property
    def _scale(self) -> tf.Tensor:
        return _xy(self.scaled) / _xy(self.source)

    def _mapped(self, points: tf.Tensor) -> tf.Tensor:
        return points * self._scale + _xy(self.offset)

    def _clipped(self, points: tf.Tensor) -> tf.Tensor:
        first, last = tf.maximum(self.offset, 0), tf.minimum(self.offset + self.scaled, self.canvas)
        return tf.minimum(tf.maximum(points, _xy(first)), _xy(last))

    def _mirrored(self, points: tf.Tensor) -> tf.Tensor:
        return tf.where(self.flipped & [True, False], _xy(self.canvas) - points, points)


def void_of(mask: tf.Tensor) -> int:
    return VOID if mask.dtype == tf.uint8 else WIDE_VOID


def _xy(pair: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reverse(pair, [0]), tf.float64)


def _areas(corners: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(corners[:, 1] - corners[:, 0], axis=1)


class ImageOps:
    def __init__(self, manifest: Manifest, normalize: bool, resize: Size | None, crop: Size | None, flip: bool) -> None:
        self._encoding = manifest.made_with.encoding
        self._stored = manifest.normalization
        self._wanted = self._stored if normalize else Normalization()
        self._resize, self._crop, self.flips = resize, crop, flip
        stored = stored_size(manifest)
        self.stored_shape = stored[::-1] if stored else (None, None)  # Keras and XLA want shapes known in advance
        self.shape = size[::-1] if (size := crop or resize) else self.stored_shape

    def __call__(self, features: Features, seed: tf.Tensor) -> tuple[tf.Tensor, Move | None]:
        """The image, and how it was moved, if it may have been."""
        image, move = tf.ensure_shape(self._decode(features), (*self.stored_shape, 3)), None
        moves = self._resize or self._crop or self.flips
        if self._encoding in FLOAT_ENCODINGS:
            if not moves and self._wanted == self._stored:
                return tf.cast(image, tf.float32), None
            image = _undo(image, self._stored)
        if moves:
            move = Move.drawn(tf.shape(image)[:2], self._resize, self._crop, self.flips, seed)
            image = move.place((_resize(image, self._resize) if self._resize else image)[None], 0)[0]
        return _normalize(tf.ensure_shape(image, (*self.shape, 3)), self._wanted), move

    def _decode(self, features: Features) -> tf.Tensor:
        data = features["image/encoded"]
        if self._encoding == "jpeg":
            return tf.io.decode_jpeg(data, channels=3, dct_method="INTEGER_ACCURATE")
        if self._encoding == "png":
            return tf.io.decode_png(data, channels=3)
        values = tf.io.decode_raw(data, tf.as_dtype(DTYPES[self._encoding]))
        return tf.reshape(values, [features["image/height"], features["image/width"], 3])


def _normalize(pixels: tf.Tensor, normalization: Normalization) -> tf.Tensor:
    values = tf.cast(tf.reverse(pixels, [2]) if normalization.bgr else pixels, tf.float32)
    return (values / normalization.divisor - normalization.mean) / normalization.std


def _undo(values: tf.Tensor, normalization: Normalization) -> tf.Tensor:
    pixels = (tf.cast(values, tf.float32) * normalization.std + normalization.mean) * normalization.divisor
    return tf.saturate_cast(tf.round(tf.reverse(pixels, [2]) if normalization.bgr else pixels), tf.uint8)


def _resize(image: tf.Tensor, size: Size) -> tf.Tensor:
    """Pillow's bilinear filter, to the bit. `tf.image.resize` rounds otherwise, and is a level off in places.

    Each pass is rounded, so their order matters. Pillow 13 starts with the height if that shrinks much more.
    """
    width, height = size
    rows_lost, columns_lost = tf.shape(image)[0] - height, tf.shape(image)[1] - width
    resized = tf.cond(
        rows_lost > tf.maximum(2 * columns_lost, 0),
        lambda: _resize_axis(_resize_axis(image, 0, height), 1, width),
        lambda: _resize_axis(_resize_axis(image, 1, width), 0, height),
    )
    return tf.ensure_shape(resized, (height, width, 3))


def _resize_axis(image: tf.Tensor, axis: int, length: int) -> tf.Tensor:
    taps, weights = _triangle_filter(tf.shape(image)[axis], length)
    lines = tf.transpose(image, [1, 0, 2]) if axis else image
    total = tf.reduce_sum(tf.cast(tf.gather(lines, taps), tf.int32) * weights[..., None, None], axis=0)
    lines = tf.saturate_cast(tf.bitwise.right_shift(total + _WEIGHT_ONE // 2, 22), tf.uint8)
    return tf.transpose(lines, [1, 0, 2]) if axis else lines


def _triangle_filter(source: tf.Tensor, length: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The source lines (taps, length) that make each output line, and their weights."""
    side = tf.cast(source, tf.float64)
    reach = tf.maximum(side / length, 1)
    centres = (tf.range(length, dtype=tf.float64) + 0.5) * (side / length)
    taps = tf.floor(centres - reach + 0.5) + tf.range(tf.math.ceil(2 * reach))[:, None]
    inside = tf.clip_by_value(taps, 0, side - 1)
    weights = tf.nn.relu(1 - tf.abs(taps + 0.5 - centres) / reach) * tf.cast(tf.equal(taps, inside), tf.float64)
    return tf.cast(inside, tf.int32), tf.cast(weights / tf.reduce_sum(weights, 0) * _WEIGHT_ONE + 0.5, tf.int32)
