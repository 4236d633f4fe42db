"""The files that let other people's readers open the shards with no code of ours."""

import json
from collections.abc import Collection, Iterable, Iterator

from google.protobuf import text_encoding

from transforms_lib.dataset.formats import features
from transforms_lib.dataset.manifest import ClassInfo, Manifest
from transforms_lib.dataset.schema import IN_TFDS, in_order
from transforms_lib.images.encoding import DTYPES
from transforms_lib.json_values import Json
from transforms_lib.records import ArrowType

_TFDS_FEATURES = "tensorflow_datasets.core.features"
_TFDS_DTYPES = {"bytes_list": "string", "float_list": "float32", "int64_list": "int64"}


def refusals(formats: Collection[str], splits: Iterable[str], object_classes: Iterable[ClassInfo]) -> Iterator[str]:
    """A warning for each thing in a dataset that a stock reader will refuse."""
    for item in object_classes if "tfrecord" in formats else ():
        if item.label == 0 and item.index is not None and item.name != "background":
            yield (
                f"Class {item.name!r} has label 0, so TensorFlow's Object Detection API will refuse label_map.pbtxt. "
                "For that API, give --classes a list that starts with `background`."
            )
    for name in splits if {"webdataset", "parquet"}.intersection(formats) else ():
        if name.lower() == "all":
            yield (
                f"Hugging Face `datasets` will refuse a split named {name!r}, which is its word for all the splits. "
                "For that reader, give the split's file or folder another name."
            )


def label_map(manifest: Manifest) -> bytes:
    """For the Object Detection API, which has no item for the background."""
    return "".join(
        f'item {{\n  id: {item.label}\n  name: "{text_encoding.CEscape(item.name.encode(), as_utf8=True)}"\n}}\n'
        for item in manifest.classes
        if item.index is not None
    ).encode()


def tfds_info(manifest: Manifest) -> bytes:
    splits = []
    for name, split in manifest.splits.items():
        shards = [shard for shard in split.shards if shard.format == "tfrecord"]
        if split.written:
            splits.append(
                {
                    "name": name,
                    "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}.{FILEFORMAT}",
                    "numBytes": str(sum(shard.bytes for shard in shards)),
                    "shardLengths": [str(shard.records) for shard in shards],
                }
            )
    return _json({"name": "shardwright", "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits})


def tfds_features(manifest: Manifest) -> bytes:
    schema = in_order(features.schema(manifest.contents), IN_TFDS)
    described = {key: _tfds_tensor(key, feature) for key, feature in schema.items()}
    if manifest.made_with.encoding not in DTYPES:
        image = {"dtype": "uint8", "shape": {"dimensions": ["-1", "-1", "3"]}}
        described["image/encoded"] = {"pythonClassName": f"{_TFDS_FEATURES}.image_feature.Image", "image": image}
    return _json(
        {
            "pythonClassName": f"{_TFDS_FEATURES}.features_dict.FeaturesDict",
            "featuresDict": {"features": described},
        }
    )


def _tfds_tensor(key: str, feature: features.Feature) -> Json:
    shape = {} if feature.length == 1 else {"dimensions": [str(feature.length or -1)]}
    is_bool = feature.type == "bool" and key not in IN_TFDS  # format 1 has its own flags as numbers
    tensor = {"dtype": "bool" if is_bool else _TFDS_DTYPES[feature.kind], "encoding": "none", "shape": shape}
    return {"pythonClassName": f"{_TFDS_FEATURES}.tensor_feature.Tensor", "tensor": tensor}


def dataset_card(manifest: Manifest, pattern: str, columns: dict[str, ArrowType], text: str) -> bytes:
    """Gives Hugging Face `datasets` the splits and the types. `pattern` has a shard's `{split}` and `{number}`."""
    files = [
        {"split": name.replace("-", "_"), "path": pattern.format(split=name, number="[0-9]" * 5)}
        for name, split in manifest.splits.items()
        if split.written
    ]
    header = {
        "configs": [{"config_name": "default", "data_files": files}],
        "dataset_info": {"features": _card_fields(columns)},
    }
    return b"---\n" + _json(header) + f"---\n\n{text}\n".encode()  # JSON is YAML


def _card_fields(types: dict[str, ArrowType]) -> list[Json]:
    return [{"name": name, **_card_type(kind)} for name, kind in types.items()]


def _card_type(kind: ArrowType) -> Json:
    if isinstance(kind, dict):
        return {"struct": _card_fields(kind)}
    if isinstance(kind, list):
        return {"list": _card_fields(kind[0]) if isinstance(kind[0], dict) else _card_type(kind[0])}
    return {"dtype": kind}


def _json(content: object) -> bytes:
    return json.dumps(content, indent=1, ensure_ascii=False).encode() + b"\n"
