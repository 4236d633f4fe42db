"""The files that let other people's readers open the shards with no code of ours."""

import json
from typing import Any

from google.protobuf import text_encoding

from transforms_lib.images.encoding import DTYPES
from transforms_lib.shards import features
from transforms_lib.shards.manifest import Manifest

IMAGE_EXTENSIONS = {"jpeg": "jpg", "png": "png", **dict.fromkeys(DTYPES, "npy")}

_TFDS_FEATURES = "tensorflow_datasets.core.features"
_TFDS_DTYPES = {"bytes_list": "string", "float_list": "float32", "int64_list": "int64"}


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
    described = {key: _tfds_tensor(feature) for key, feature in features.schema(manifest.contents).items()}
    if manifest.settings["encoding"] not in DTYPES:
        image = {"dtype": "uint8", "shape": {"dimensions": ["-1", "-1", "3"]}}
        described["image/encoded"] = {"pythonClassName": f"{_TFDS_FEATURES}.image_feature.Image", "image": image}
    return _json(
        {
            "pythonClassName": f"{_TFDS_FEATURES}.features_dict.FeaturesDict",
            "featuresDict": {"features": described},
        }
    )


def _tfds_tensor(feature: features.Feature) -> dict[str, Any]:
    shape = {} if feature.length == 1 else {"dimensions": [str(feature.length or -1)]}
    tensor = {"dtype": _TFDS_DTYPES[feature.kind], "encoding": "none", "shape": shape}
    return {"pythonClassName": f"{_TFDS_FEATURES}.tensor_feature.Tensor", "tensor": tensor}


def dataset_card(manifest: Manifest) -> bytes:
    """For Hugging Face `datasets`, which otherwise guesses the types from the first five records."""
    files = [
        {"split": name.replace("-", "_"), "path": f"{name}-{'[0-9]' * 5}.tar"}
        for name, split in manifest.splits.items()
        if split.written
    ]
    header = {
        "configs": [{"config_name": "default", "data_files": files}],
        "dataset_info": {"features": _card_fields(_record_types(manifest))},
    }
    return b"---\n" + _json(header) + b"---\n\nWebDataset shards, described by `../manifest.json`.\n"  # JSON is YAML


def _record_types(manifest: Manifest) -> dict[str, Any]:
    contents, encoding = manifest.contents, manifest.settings["encoding"]
    item = {
        "box": ["float64"],
        "label": "int64",
        "name": "string",
        "area": "float64",
        "crowd": "bool",
        "difficult": "bool",
        "truncated": "bool",
        "pose": "string",
        **({"mask": {"size": ["int64"], "counts": "string"}} if contents.masks else {}),
        **({"keypoints": ["float64"]} if contents.keypoints else {}),
    }
    annotation = {
        "id": "string",
        "file_name": "string",
        "scale": ["float64"],
        "offset": ["float64"],
        **{prefix + side: "int64" for prefix in ("", "source_", "content_") for side in ("width", "height")},
        "objects": [item],
        "captions": ["string"],
        "tokens": [["int64"]],
        **({"label": "int64", "name": "string"} if contents.image_labels else {}),
    }
    return {
        IMAGE_EXTENSIONS[encoding]: [[[DTYPES[encoding].name]]] if encoding in DTYPES else "image",
        "json": annotation,
        **({"txt": "string"} if contents.captions else {}),
        **({"cls": "int64"} if contents.image_labels else {}),
        **({"seg.png": "image"} if contents.class_masks else {}),
        "__key__": "string",
        "__url__": "string",
    }


def _card_fields(types: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"name": name, **_card_type(kind)} for name, kind in types.items()]


def _card_type(kind: Any) -> dict[str, Any]:
    if isinstance(kind, dict):
        return {"struct": _card_fields(kind)}
    if isinstance(kind, list):
        return {"list": _card_fields(kind[0]) if isinstance(kind[0], dict) else _card_type(kind[0])}
    return {"dtype": kind}


def _json(content: Any) -> bytes:
    return json.dumps(content, indent=1, ensure_ascii=False).encode() + b"\n"
