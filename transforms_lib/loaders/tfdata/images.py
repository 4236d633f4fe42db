"""From a stored image to normalised floats, with the same pixels as the PyTorch loaders give."""

import tensorflow as tf

from transforms_lib.dataset.manifest import Manifest
from transforms_lib.images.encoding import DTYPES, FLOAT_ENCODINGS
from transforms_lib.images.geometry import Size
from transforms_lib.images.normalization import Normalization
from transforms_lib.loaders.items import stored_size
from transforms_lib.loaders.tfdata.moves import Features, Move

_WEIGHT_ONE = 1 << 22  # Pillow's filters are in fixed point, with this for 1


class ImageOps:
    def __init__(self, manifest: Manifest, normalize: bool, resize: Size | None, crop: Size | None, flip: bool) -> None:
        self._encoding = manifest.settings["encoding"]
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
