"""The records of a TFRecord file: each is its length, a checksum of that, its bytes, and a checksum of those."""

from collections.abc import Iterator
from typing import NamedTuple

from transforms_lib.sources.bases.container import MAX_RECORD_BYTES
from transforms_lib.sources.files.unpacking import Stream
from transforms_lib.storage import File

HEADER = 12
_LONGEST_SEARCH = 16 << 20  # for a sound header, after a damaged one


class Frame(NamedTuple):
    start: int  # in the file, once that is unpacked
    payload: bytes = b""
    offset: int | None = None  # of the payload, where it can be read later
    fault: str = ""


def is_tfrecord(file: File) -> bool:
    return is_header(Stream(file, peeking=True, is_plain=is_header).read(HEADER))


def frames(file: File, *, peeking: bool = False) -> Iterator[Frame]:
    """Raises ValueError where the rest is lost."""
    stream = Stream(file, peeking=peeking, is_plain=is_header)
    while header := stream.read(HEADER):
        if not is_header(header):
            start = stream.position - len(header)
            header = _next_header(stream, header, start)
            yield Frame(start, fault=f"{stream.position - HEADER - start:,} bytes are no record")
        start, length = stream.position - HEADER, int.from_bytes(header[:8], "little")
        if length > MAX_RECORD_BYTES:
            stream.skip(length + 4)
            yield Frame(start, fault=f"it is over the limit of {MAX_RECORD_BYTES >> 20} MB")
            continue
        offset, payload = stream.offset(), stream.exactly(length)
        is_sound = stream.exactly(4) == _checksum(payload)
        yield Frame(start, payload, offset) if is_sound else Frame(start, fault="its checksum is wrong")


def is_header(data: bytes) -> bool:
    return data[8:HEADER] == _checksum(data[:8])


def _next_header(stream: Stream, header: bytes, start: int) -> bytes:
    while (byte := stream.read(1)) and stream.position - start < _LONGEST_SEARCH:
        header = header[1:] + byte
        if header[4:8] == b"\0\0\0\0" and any(header[:4]) and is_header(header):
            return header
    raise ValueError(f"it is damaged or cut short at byte {start:,}")


def _checksum(data: bytes) -> bytes:
    from transforms_lib.dataset.formats import tfrecord  # here, since every source is loaded to tell the format

    return tfrecord._checksum(data)
