"""A model of `transformers` alone, on tensors that are ready. It uses nothing of shardwright.

python embedding_peer.py NAME IMAGES BATCH_SIZE
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from PIL import Image


def alone(name: str, images: str, batch_size: str) -> None:
    paths, size = sorted(Path(images).glob("*.jpg")), int(batch_size)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name).to(device).eval()
    ready = processor([Image.open(path).convert("RGB") for path in paths[:size]], return_tensors="pt")["pixel_values"]
    with torch.no_grad():
        vectors = [model(ready[: len(paths) - at].to(device)).pooler_output.cpu() for at in range(0, len(paths), size)]
    first = vectors[0][0].flatten().tolist()
    print(json.dumps({"images": sum(map(len, vectors)), "file_name": paths[0].name, "embedding": first}))


if __name__ == "__main__":
    alone(*sys.argv[1:])
