"""Daft reads, resizes and encodes the images of a list, and writes them with their objects as Parquet.

python daft_peer.py LIST.csv OUTPUT SIDE
"""

import sys

import daft
from daft import functions

if __name__ == "__main__":
    listed, output, side = sys.argv[1], sys.argv[2], int(sys.argv[3])
    pixels = functions.decode_image(functions.download(daft.col("url")), mode="RGB")
    jpeg = functions.encode_image(functions.resize(pixels, side, side), "JPEG")
    daft.read_csv(listed).with_column("jpeg", jpeg).exclude("url").write_parquet(output)
