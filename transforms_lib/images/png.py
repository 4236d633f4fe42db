"""PNG metadata that is too large for Pillow, which would refuse the whole file, here and in every loader."""

import struct
import zlib

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_METADATA = (b"iCCP", b"iTXt", b"tEXt", b"zTXt")
_MOST_INFLATED, _MOST_IN_ALL = 1 << 20, 64 << 20  # Pillow's limits


def without_large_metadata(data: bytes) -> bytes:
    """Any other file comes back as it is."""
    kept, kept_from, total = [], 0, 0
    start = len(_SIGNATURE) if data.startswith(_SIGNATURE) else len(data)
    while start + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        end = start + 12 + length
        if kind in _METADATA and end <= len(data):
            inflated = _inflated_length(kind, data[start + 8 : end - 4]) if total <= _MOST_IN_ALL else 0
            total += inflated or length
            if inflated > _MOST_INFLATED or total > _MOST_IN_ALL:
                kept.append(data[kept_from:start])
                kept_from = end
        start = len(data) if kind == b"IEND" else end
    return b"".join([*kept, data[kept_from:]]) if kept else data


def _inflated_length(kind: bytes, content: bytes) -> int:
    """Up to one byte past the limit. 0 for a chunk that is not compressed."""
    value = content.partition(b"\0")[2]  # after the keyword
    if kind == b"tEXt" or (kind == b"iTXt" and not value.startswith(b"\1")):
        return 0
    stream = value[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else value[1:]
    try:
        return len(zlib.decompressobj().decompress(stream, _MOST_INFLATED + 1))
    except zlib.error:
        return 0


def has_16_bits(data: bytes) -> bool:
    return data[12:16] == b"IHDR" and data[24:25] == b"\x10"


def is_8_bit_rgb(data: bytes) -> bool:
    """By the bit depth and colour type in the header, since Pillow calls 16-bit colour RGB too."""
    return data[12:16] == b"IHDR" and data[24:26] == bytes([8, 2]) and b"IDAT" in data
