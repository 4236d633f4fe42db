"""From a serialised record to an example of each kind, and from examples to batches."""

import re
from abc import ABC, abstractmethod
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from transforms_lib.augment.targets import UNKNOWN_PAIRS, mirrored_order, tell_sides
from transforms_lib.dataset.formats.features import Feature, schema
from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.schema import array_shapes
from transforms_lib.errors import InputError
from transforms_lib.images.resizing import WIDE_VOID, void_for
from transforms_lib.loaders.labels import detection_numbering, mask_numbering, numbering, stored_pad_id
from transforms_lib.loaders.tfdata.images import Features, ImageOps, Move, void_of

_DTYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
_NO_LABEL = -1
_OWN_FIELD = re.compile(r"image/(object/)?(field|field_present|field_length)/(.+)", re.DOTALL)
Label: TypeAlias = tf.Tensor | dict[str, tf.Tensor]


class Kind(ABC):
    numbering = staticmethod(numbering)

    def __init__(self, dataset: Dataset, train: bool, labels: str, image_ops: ImageOps) -> None:
        self._contents, self._keypoint_names = dataset.manifest.contents, dataset.manifest.keypoint_names
        self._pad_id = stored_pad_id(dataset)
        self._train, self._image_ops = train, image_ops
        self._numbers = self.numbering(dataset, labels)

    def example(self, record: tf.Tensor, caption: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, Label]:
        specs = {key: _spec(feature) for key, feature in schema(self._contents).items()}
        features = tf.io.parse_single_example(record, specs)
        image, move = self._image_ops(features, seed)
        label = self.label(features, caption)
        return image, label if move is None else self.moved(label, move)

    def moved(self, label: Label, move: Move) -> Label:
        return label

    @abstractmethod
    def label(self, features: Features, caption: tf.Tensor) -> Label: ...

    def batch(self, examples: tf.data.Dataset, size: int, drop_last: bool) -> tf.data.Dataset:
        return examples.batch(size, drop_last)

    def _renumbered(self, stored: tf.Tensor) -> tf.Tensor:
        """By search, since a lookup table is a resource, which ties a dataset to one process."""
        known = sorted(self._numbers)
        numbers = tf.constant([*map(self._numbers.get, known), _NO_LABEL], tf.int64)
        places = tf.searchsorted(tf.constant(known, tf.int64), stored)
        found = tf.equal(tf.gather(tf.constant([*known, _NO_LABEL], tf.int64), places), stored)
        return tf.where(found, tf.gather(numbers, places), tf.constant(_NO_LABEL, tf.int64))


def _spec(feature: Feature) -> tf.io.FixedLenFeature | tf.io.VarLenFeature:
    if feature.length is None:
        return tf.io.FixedLenSequenceFeature([], _DTYPES[feature.kind], allow_missing=True)
    return tf.io.FixedLenFeature([] if feature.length == 1 else [feature.length], _DTYPES[feature.kind])


class ImageCaptions(Kind):
    def label(self, features: Features, caption: tf.Tensor) -> tf.RaggedTensor:
        tokens, lengths = features["image/caption/tokens"], features["image/caption/lengths"]
        return tf.RaggedTensor.from_row_lengths(tokens, lengths, validate=False)


class Captions(Kind):
    def label(self, features: Features, caption: tf.Tensor) -> tf.RaggedTensor:
        """One row, and ragged so that captions of any lengths share a batch."""
        lengths = features["image/caption/lengths"]
        start = tf.reduce_sum(lengths[:caption])
        tokens = features["image/caption/tokens"][start : start + lengths[caption]]
        return tf.RaggedTensor.from_row_lengths(tokens, [lengths[caption]], validate=False)

    def batch(self, examples: tf.data.Dataset, size: int, drop_last: bool) -> tf.data.Dataset:
        return examples.batch(size, drop_last).map(self._padded)

    def _padded(self, images: tf.Tensor, rows: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        size = images.shape[0]
        return (
            images,
            tf.ensure_shape(rows.values.to_tensor(self._pad_id), [size, None]),
            tf.ensure_shape(rows.values.row_lengths(), [size]),
        )


class Classification(Kind):
    def label(self, features: Features, caption: tf.Tensor) -> tf.Tensor:
        if self._contents.multi_label:
            ticked = tf.one_hot(self._renumbered(features["image/class/labels"]), max(self._numbers.values()) + 1)
            return tf.minimum(tf.reduce_sum(ticked, axis=0), 1)
        return self._renumbered(features["image/class/label"][None])[0]


class Detection(Kind):
    numbering = staticmethod(detection_numbering)

    def __init__(self, dataset: Dataset, train: bool, labels: str, image_ops: ImageOps) -> None:
        super().__init__(dataset, train, labels, image_ops)
        self._paired = [self._numbers[label] for label, names in self._keypoint_names.items() if tell_sides(names)]
        if image_ops.flips and self._contents.keypoints > 1 and not self._paired:
            raise InputError(UNKNOWN_PAIRS)

    def label(self, features: Features, caption: tf.Tensor) -> Features:
        objects = self._objects(features)
        wanted = tf.not_equal(objects["labels"], _NO_LABEL)
        if self._train:
            wanted &= tf.equal(objects["iscrowd"], 0)
        target = {key: tf.boolean_mask(values, wanted) for key, values in objects.items()}
        if self._contents.masks:
            target["masks"] = self._decoded(tf.boolean_mask(features["image/object/mask"], wanted), features)
        if self._contents.class_masks:
            target["class_mask"] = self._class_mask(features)
        target |= self._own_fields(features, wanted)
        return target | _whole_image(features) | {"num_objects": tf.size(target["labels"], tf.int64)}

    def moved(self, label: Features, move: Move) -> Features:
        target = move.target(label)
        if "keypoints" in target and self._image_ops.flips:
            self._require_pairs(target)
            swapped = tf.gather(target["keypoints"], self._mirrored_orders(target["labels"]), batch_dims=1)
            target["keypoints"] = tf.where(move.flipped, swapped, target["keypoints"])
        shapes = {"masks": (None, *self._image_ops.shape), "class_mask": self._image_ops.shape}
        return target | {key: tf.ensure_shape(target[key], shapes[key]) for key in shapes.keys() & target.keys()}

    def _require_pairs(self, target: Features) -> None:
        is_named = tf.reduce_any(tf.equal(target["labels"][:, None], tf.constant(self._paired, tf.int64)), axis=1)
        is_posed = tf.reduce_any(target["keypoints"][:, 1:, 2] > 0, axis=1)
        tf.debugging.Assert(tf.reduce_all(is_named | ~is_posed), [UNKNOWN_PAIRS])

    def _mirrored_orders(self, labels: tf.Tensor) -> tf.Tensor:
        """For each object, the keypoint that a flip brings to each place."""
        orders = np.tile(np.arange(self._contents.keypoints), (len(self._numbers), 1))
        for order, stored in zip(orders, sorted(self._numbers, key=self._numbers.__getitem__), strict=True):
            names = tuple(self._keypoint_names.get(stored, ()))
            order[: len(names)] = mirrored_order(names)
        return tf.gather(orders, tf.searchsorted(tf.constant(sorted(self._numbers.values()), tf.int64), labels))

    def _own_fields(self, features: Features, wanted: tf.Tensor) -> Features:
        """Under their keys in a TFRecord, with `image/` left out and `object/` as `object_`."""
        own = {}
        for key, feature in schema(self._contents).items():
            match = _OWN_FIELD.fullmatch(key)
            if match:
                of_objects, role, name = match.groups()
                values = tf.cast(features[key], tf.bool) if feature.type == "bool" else features[key]
                if role == "field" and not of_objects and (shape := array_shapes(self._contents).get(name)):
                    values = tf.reshape(values, shape)
                lengths = f"image/object/field_length/{name}"
                if of_objects and role == "field" and lengths in features:
                    values = tf.RaggedTensor.from_row_lengths(values, features[lengths]).to_tensor()
                if of_objects:
                    own[f"object_{role}/{name}"] = tf.boolean_mask(values, wanted)
                else:
                    own[f"{role}/{name}"] = values
        return own

    def _objects(self, features: Features) -> Features:
        width, height = (tf.cast(features[f"image/{side}"], tf.float32) for side in ("width", "height"))
        corners = [features[f"image/object/bbox/{corner}"] for corner in ("xmin", "ymin", "xmax", "ymax")]
        objects = {
            "boxes": tf.stack(corners, axis=1) * [width, height, width, height],
            "labels": self._renumbered(features["image/object/class/label"]),
            "area": features["image/object/area"],
            "iscrowd": features["image/object/is_crowd"],
        }
        if self._contents.keypoints:
            x, y, visibility = (features[f"image/object/keypoint/{name}"] for name in ("x", "y", "visibility"))
            points = tf.stack([x * width, y * height, tf.cast(visibility, tf.float32)], axis=1)
            objects["keypoints"] = tf.reshape(points, [-1, self._contents.keypoints, 3])
        if self._contents.corners:
            points = tf.stack(
                [features["image/object/corners/x"] * width, features["image/object/corners/y"] * height], 1
            )
            objects["corners"] = tf.reshape(points, [-1, 4, 2])
        return objects

    def _class_mask(self, features: Features) -> tf.Tensor:
        """All void where there is none."""
        pngs = features["image/segmentation/class/encoded"]
        if not self._contents.wide_masks:
            return tf.reduce_min(self._decoded(pngs, features), axis=0)
        return tf.minimum(tf.reduce_min(tf.cast(self._decoded(pngs, features, tf.uint16), tf.int32), axis=0), WIDE_VOID)

    def _decoded(self, pngs: tf.Tensor, features: Features, dtype: tf.DType = tf.uint8) -> tf.Tensor:
        """(N, H, W), for any N."""
        empty = tf.zeros([0, features["image/height"], features["image/width"]], dtype)
        masks = tf.cond(
            tf.size(pngs) > 0,
            lambda: tf.map_fn(lambda png: tf.io.decode_png(png, 1, dtype)[..., 0], pngs, fn_output_signature=dtype),
            lambda: empty,
        )
        return tf.ensure_shape(masks, (None, *self._image_ops.stored_shape))

    def batch(self, examples: tf.data.Dataset, size: int, drop_last: bool) -> tf.data.Dataset:
        """Objects are padded to the most in the batch, and images at the right and bottom to the largest."""
        special = {"labels": _NO_LABEL, "class_mask": void_for(self._contents.wide_masks)}
        fills = {
            key: tf.constant(special[key], spec.dtype) if key in special else tf.zeros([], spec.dtype)
            for key, spec in examples.element_spec[1].items()
        }
        return examples.padded_batch(size, padding_values=(0.0, fills), drop_remainder=drop_last)


class Segmentation(Detection):
    numbering = staticmethod(mask_numbering)

    def label(self, features: Features, caption: tf.Tensor) -> Features:
        return {"class_mask": self._class_mask(features)}

    def moved(self, label: Features, move: Move) -> Features:
        mask = label["class_mask"]
        return {"class_mask": tf.ensure_shape(move.masks(mask[None], void_of(mask))[0], self._image_ops.shape)}

    def batch(self, examples: tf.data.Dataset, size: int, drop_last: bool) -> tf.data.Dataset:
        return super().batch(examples, size, drop_last).map(lambda images, target: (images, target["class_mask"]))


def _whole_image(features: Features) -> Features:
    sizes = [features[f"image/{name}"] for name in ("source_width", "source_height", "width", "height")]
    content = tf.cast([features["image/content_height"], features["image/content_width"]], tf.float32)
    placement = tf.concat([features["image/scale"], features["image/offset"]], 0)
    return {
        "id": features["image/id"],
        "image_id": tf.strings.to_number(features["image/source_id"], tf.int64),
        "im_info": tf.concat([content, tf.reduce_max(features["image/scale"], keepdims=True)], 0),
        "geometry": tf.concat([tf.cast(placement, tf.float64), tf.cast(sizes, tf.float64)], 0),
    }


KINDS: dict[str, type[Kind]] = {
    "caption": Captions,
    "image_captions": ImageCaptions,
    "detection": Detection,
    "classification": Classification,
    "segmentation": Segmentation,
}
