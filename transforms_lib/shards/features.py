"""A record as the features of TensorFlow's Object Detection API, and back."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from transforms_lib.images import masks
from transforms_lib.images.encoding import decode_png, encode_png
from transforms_lib.records import Annotation, EncodedRecord, StoredObject, source_id
from transforms_lib.shards.example import Kind
from transforms_lib.shards.manifest import Contents

Features = dict[str, Sequence[Any]]


class Feature(NamedTuple):
    kind: Kind
    length: int | None = 1  # None where it varies
    needs: str | None = None  # the field of Contents without which a dataset lacks it


_CORNERS = [f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax")]
_SIZES = ("height", "width", "source_width", "source_height", "content_width", "content_height")
_FLAGS = {"crowd": "is_crowd", "difficult": "difficult", "truncated": "truncated"}
_SCHEMA = {
    **{f"image/{name}": Feature("bytes_list") for name in ("encoded", "format", "filename", "key/sha256")},
    **{f"image/{name}": Feature("bytes_list") for name in ("id", "source_id")},
    **{f"image/{name}": Feature("int64_list") for name in _SIZES},
    **{f"image/{name}": Feature("float_list", 2) for name in ("scale", "offset")},
    **{key: Feature("float_list", None) for key in (*_CORNERS, "image/object/area")},
    **{f"image/object/{name}": Feature("int64_list", None) for name in ("class/label", *_FLAGS.values())},
    **{f"image/object/{name}": Feature("bytes_list", None) for name in ("class/text", "view")},
    "image/object/mask": Feature("bytes_list", None, "masks"),
    "image/object/keypoint/x": Feature("float_list", None, "keypoints"),
    "image/object/keypoint/y": Feature("float_list", None, "keypoints"),
    "image/object/keypoint/visibility": Feature("int64_list", None, "keypoints"),
    "image/object/keypoint/num": Feature("int64_list", None, "keypoints"),
    "image/caption": Feature("bytes_list", None, "captions"),
    "image/caption/tokens": Feature("int64_list", None, "captions"),
    "image/caption/lengths": Feature("int64_list", None, "captions"),
    "image/class/label": Feature("int64_list", 1, "image_labels"),
    "image/class/text": Feature("bytes_list", 1, "image_labels"),
    "image/segmentation/class/encoded": Feature("bytes_list", None, "class_masks"),
}
KINDS = {key: feature.kind for key, feature in _SCHEMA.items()}


def schema(contents: Contents) -> dict[str, Feature]:
    """The features of a dataset with these contents."""
    return {key: item for key, item in _SCHEMA.items() if item.needs is None or getattr(contents, item.needs)}


def to_features(record: EncodedRecord, contents: Contents) -> Features:
    annotation = record.annotation
    features: Features = {
        "image/encoded": [record.image],  # first, where `example.serialize` expects the large one
        "image/format": [record.encoding.encode()],
        "image/filename": [annotation.file_name.encode()],
        "image/key/sha256": [hashlib.sha256(record.image).hexdigest().encode()],
        "image/id": [annotation.id.encode()],
        "image/source_id": [b"%d" % source_id(annotation.id)],
        **{f"image/{name}": [getattr(annotation, name)] for name in _SIZES},
        "image/scale": annotation.scale,
        "image/offset": annotation.offset,
        **_object_features(annotation, contents),
    }
    if contents.captions:
        features["image/caption"] = [caption.encode() for caption in annotation.captions]
        features["image/caption/tokens"] = list(itertools.chain.from_iterable(annotation.tokens))
        features["image/caption/lengths"] = [len(tokens) for tokens in annotation.tokens]
    if isinstance(annotation.name, str):
        features["image/class/label"] = [annotation.label]
        features["image/class/text"] = [annotation.name.encode()]
    if record.class_mask:
        features["image/segmentation/class/encoded"] = [record.class_mask]
    return features


def _object_features(annotation: Annotation, contents: Contents) -> Features:
    objects: list[Any] = annotation.objects
    sides = (annotation.width, annotation.height) * 2
    features: Features = {
        **{key: [item.box[axis] / sides[axis] for item in objects] for axis, key in enumerate(_CORNERS)},
        **{f"image/object/{key}": [int(getattr(item, name)) for item in objects] for name, key in _FLAGS.items()},
        "image/object/area": [item.area for item in objects],
        "image/object/class/label": [item.label for item in objects],
        "image/object/class/text": [item.name.encode() for item in objects],
        "image/object/view": [item.pose.encode() for item in objects],
    }
    if contents.masks:
        features["image/object/mask"] = [encode_png(masks.decode_rle(item.mask)) for item in objects]
    if contents.keypoints:
        flat = [value for item in objects for value in item.keypoints]
        features["image/object/keypoint/x"] = [x / annotation.width for x in flat[0::3]]
        features["image/object/keypoint/y"] = [y / annotation.height for y in flat[1::3]]
        features["image/object/keypoint/visibility"] = list(map(int, flat[2::3]))
        features["image/object/keypoint/num"] = [sum(map(bool, item.keypoints[2::3])) for item in objects]
    return features


def from_features(features: Features) -> EncodedRecord:
    tokens = iter(features.get("image/caption/tokens", ()))
    annotation = Annotation(
        id=features["image/id"][0].decode(),
        file_name=features["image/filename"][0].decode(),
        **{name: features[f"image/{name}"][0] for name in _SIZES},
        scale=tuple(features["image/scale"]),
        offset=tuple(features["image/offset"]),
        objects=_objects(features),
        captions=[caption.decode() for caption in features.get("image/caption", ())],
        tokens=[list(itertools.islice(tokens, length)) for length in features.get("image/caption/lengths", ())],
    )
    if "image/class/label" in features:
        annotation.label = features["image/class/label"][0]
        annotation.name = features["image/class/text"][0].decode()
    class_mask = features.get("image/segmentation/class/encoded", [None])[0]
    return EncodedRecord(annotation, features["image/format"][0].decode(), features["image/encoded"][0], class_mask)


def _objects(features: Features) -> list[StoredObject]:
    width, height = features["image/width"][0], features["image/height"][0]
    names = ("class/label", "class/text", "area", *_FLAGS.values(), "view")
    columns = [features[key] for key in _CORNERS] + [features[f"image/object/{name}"] for name in names]
    objects = [
        StoredObject(
            [x1 * width, y1 * height, x2 * width, y2 * height],
            *(label, name.decode(), area, bool(crowd), bool(difficult), bool(truncated), pose.decode()),
        )
        for x1, y1, x2, y2, label, name, area, crowd, difficult, truncated, pose in zip(*columns, strict=True)
    ]
    for item, png in zip(objects, features.get("image/object/mask", ()), strict=False):
        item.mask = masks.encode_rle(decode_png(png))
    if objects and "image/object/keypoint/x" in features:
        points = zip(*(features[f"image/object/keypoint/{name}"] for name in ("x", "y", "visibility")), strict=True)
        flat = [value for x, y, visibility in points for value in (x * width, y * height, float(visibility))]
        length = len(flat) // len(objects)
        for number, item in enumerate(objects):
            item.keypoints = flat[number * length : (number + 1) * length]
    return objects
