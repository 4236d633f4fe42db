"""The floor: read, decode, resize, pad and encode with our codecs and settings, and keep nothing.

python codecs_alone.py FOLDER SIDE WORKERS
"""

import math
import multiprocessing
import sys
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

cv2.setNumThreads(0)


def letterbox(path: Path) -> int:
    data, side = path.read_bytes(), int(sys.argv[2])
    height, width, *_ = simplejpeg.decode_jpeg_header(data)
    longest = max(width, height)
    eighths = math.ceil(8 * side / longest)
    eighths = eighths if eighths < 6 else 8
    smallest = {"min_width": math.ceil(width * eighths / 8), "min_height": math.ceil(height * eighths / 8)}
    pixels = simplejpeg.decode_jpeg(data, fastdct=True, fastupsample=True, **smallest)
    width, height = width * side // longest, height * side // longest
    canvas = np.full((side, side, 3), 128, np.uint8)
    canvas[:height, :width] = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
    return len(simplejpeg.encode_jpeg(canvas, 95, colorsubsampling="420"))


if __name__ == "__main__":
    with multiprocessing.Pool(int(sys.argv[3])) as pool:
        print(len(pool.map(letterbox, sorted(Path(sys.argv[1]).iterdir()), chunksize=64)))
