"""A stretch, a crop and a flip, drawn once for an image and its labels. The rules are those of the PyTorch targets."""

from typing import NamedTuple

import tensorflow as tf

from transforms_lib.augment.targets import PER_OBJECT
from transforms_lib.images.geometry import Size
from transforms_lib.images.resizing import VOID

Features = dict[str, tf.Tensor]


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
        rows = [key for key in moved if key in PER_OBJECT or key.startswith("object_")]
        moved |= {key: tf.boolean_mask(moved[key], areas > 0) for key in rows}
        if "masks" in target:
            moved["masks"] = self._masks(moved["masks"], 0)
        if "class_mask" in target:
            moved["class_mask"] = self._masks(target["class_mask"][None], VOID)[0]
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

    def _masks(self, masks: tf.Tensor, fill: int) -> tf.Tensor:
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


def _xy(pair: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reverse(pair, [0]), tf.float64)


def _areas(corners: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(corners[:, 1] - corners[:, 0], axis=1)
