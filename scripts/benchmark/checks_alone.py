"""The floor of a copy: read, check and hash as our conversion must, and keep nothing.

python checks_alone.py FOLDER WORKERS
"""

import hashlib
import multiprocessing
import sys
from pathlib import Path

import simplejpeg

_SHARD = hashlib.sha256()


def check(path: Path) -> bytes:
    data = path.read_bytes()
    simplejpeg.decode_jpeg(data, colorspace="gray", min_width=1, min_height=1)
    _SHARD.update(data)
    return hashlib.sha256(data).digest()


if __name__ == "__main__":
    with multiprocessing.Pool(int(sys.argv[2])) as pool:
        print(len(set(pool.map(check, sorted(Path(sys.argv[1]).iterdir()), chunksize=64))))
