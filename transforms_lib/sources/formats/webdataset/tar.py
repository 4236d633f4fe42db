"""The members of a tar file, grouped into records. `tarfile` takes a damaged header for the end, and is slow."""

import dataclasses
import math
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.sources.bases.container import MAX_RECORD_BYTES
from transforms_lib.sources.columns.cells import Unread
from transforms_lib.sources.files.listing import extension, is_documentation, is_image
from transforms_lib.sources.files.unpacking import Images, Stream
from transforms_lib.storage.base import File

BLOCK = 512
MAX_NAME_BYTES = 1 << 20  # of a long name, or of a member's extended header
_LONGEST_SEARCH = 256 << 20  # for a sound header, after a damaged one
_EMPTY = bytes(BLOCK)
_FILES, _HARD_LINK, _SOFT_LINK, _FOLDER = b"0\x007", b"1", b"2", b"5"
_EXTENDED = b"xX"
_LONG = {b"L": b"path", b"K": b"linkpath"}
_EXTENDED_LINE = re.compile(rb"\d+ (path|linkpath|size)=([^\n]*)\n")
MAX_TEXT_BYTES = 16 << 20
MAX_MEMBERS = 1000  # of one record
_NOT_TEXT = frozenset(
    ".npy .npz .pkl .pickle .pyd .pth .pt .ten .tb .mp .msg .cbor .gz .bin .mp4 .avi .wav .flac .mp3 .tar .zip".split()  # noqa: SIM905
)
_PACKED_TEXT = tuple(f".{name}.gz" for name in ("json", "jsn", "txt", "text", "caption", "cls"))
_HIDDEN = re.compile(r"(?:^|/)\.[^./]")
_OTHER_FORMAT = re.compile(
    rb'\s*(?:\d+(?: +-?\d*\.\d+(?:e-?\d+)?){4,}\s|(?:<\?xml.*?>\s*)?<annotation)|.*"imagePath"\s*:', re.S
)

Content = File | bytes | Unread


class Member(NamedTuple):
    name: str
    size: int
    link: str | None = None  # the name of the member that it stands for
    is_relative: bool = False  # whether the link starts from its own folder


class Gap(NamedTuple):
    """Bytes that were passed over, from a damaged header to the next sound one."""

    start: int


def members(stream: Stream, length: int | None = None) -> Iterator[Member | Gap]:
    """The files and links. The stream is at each one's content, which the caller may read or leave.

    `length` is that of a tar file that lies within the stream.
    Raises ValueError where the file ends before its mark of the end.
    """
    extended: dict[bytes, bytes] = {}
    gap, is_ended = None, False
    limit = math.inf if length is None else stream.position + length
    while stream.position < limit and (header := stream.read(BLOCK)):
        if header == _EMPTY[: len(header)]:  # more may follow, where tar files were joined
            is_ended = is_ended or len(header) == BLOCK
            continue
        if (size := _size(header)) is None:
            if len(header) < BLOCK:
                raise ValueError("it is cut short")
            gap, is_ended, extended = gap or Gap(stream.position - BLOCK), False, {}
            if stream.position - gap.start > _LONGEST_SEARCH:
                break
            continue
        if gap:
            yield gap
        gap, is_ended, kind = None, False, header[156:157]
        if kind in _LONG or kind in _EXTENDED:
            if size > MAX_NAME_BYTES:
                raise ValueError(f"a member's name is over the limit of {MAX_NAME_BYTES >> 20} MB")
            data = stream.exactly(size + -size % BLOCK)[:size]
            extended.update([(_LONG[kind], data.rstrip(b"\0"))] if kind in _LONG else _EXTENDED_LINE.findall(data))
            continue
        size = int(extended[b"size"]) if extended.get(b"size", b"").isdigit() else size
        size = 0 if kind in (_HARD_LINK, _SOFT_LINK, _FOLDER) else size
        end = stream.position + size + -size % BLOCK
        if kind in _FILES:
            yield Member(_name(header, extended), size)
        elif kind in (_HARD_LINK, _SOFT_LINK):
            target = extended.get(b"linkpath") or _field(header[157:257])
            yield Member(_name(header, extended), 0, _text(target), kind == _SOFT_LINK)
        elif kind == b"S":  # sparse, so its bytes are not its content
            yield Member(_name(header, extended), 0, "")
        extended = {}
        stream.skip(end - stream.position)
    if gap:
        raise ValueError(f"it is damaged from byte {gap.start:,}")
    if not is_ended:
        raise ValueError("it is cut short")


def is_header(block: bytes) -> bool:
    return _size(block) is not None


def _size(header: bytes) -> int | None:
    """None if this is no sound header."""
    try:
        if len(header) < BLOCK or int(_field(header[148:156]), 8) != sum(header) - sum(header[148:156]) + 8 * ord(" "):
            return None
        size = int.from_bytes(header[125:136]) if header[124] == 0x80 else int(_field(header[124:136]) or b"0", 8)
    except ValueError:
        return None
    return size if size >= 0 else None


def _name(header: bytes, extended: dict[bytes, bytes]) -> str:
    folder = _field(header[345:500]) if header[257:263] == b"ustar\0" else b""
    return _text(extended.get(b"path") or (folder and folder + b"/") + _field(header[:100]))


def _field(data: bytes) -> bytes:
    return data.partition(b"\0")[0]


def _text(name: bytes) -> str:
    """A name is only ever a key, and is never opened."""
    return name.decode(errors="backslashreplace")


@dataclasses.dataclass
class Group:
    key: str
    start: int  # in the tar file, once that is unpacked
    members: dict[str, Content] = dataclasses.field(default_factory=dict)  # by what follows the key
    fault: str = ""

    @property
    def images(self) -> list[str]:
        return [suffix for suffix, content in self.members.items() if isinstance(content, File)]


def groups(stream: Stream, images: Images) -> Iterator[Group]:
    """Raises ValueError where the rest is lost, with the record that was being read."""
    group, earlier, fault = None, dict[str, Content](), ""
    for member in members(stream):
        if isinstance(member, Gap):
            fault = f"a header at byte {member.start:,} is damaged"
            if group:  # the member that is lost is its own, the next one's, or a whole record
                group.fault = fault
            continue
        name = posixpath.normpath(member.name).lstrip("/")
        folder, base = posixpath.split(name)
        stem, _, suffix = base.partition(".")
        if not (stem and suffix) or storage.is_system_file(name) or _HIDDEN.search(name):
            continue
        key, suffix = posixpath.join(folder, stem), suffix.lower()
        if group is None or key != group.key or suffix in group.members:
            if group:
                yield group
            group = Group(key, stream.position - BLOCK, fault=fault)
        fault = ""
        if len(group.members) >= MAX_MEMBERS or member.size > MAX_RECORD_BYTES:
            group.fault = f"it is past the limit of {MAX_MEMBERS:,} members or {MAX_RECORD_BYTES >> 20} MB for one"
        elif member.link is None:
            group.members[suffix] = earlier[name] = _content(member, stream, images)
        elif (target := _target(member, folder)) in earlier:
            group.members[suffix] = earlier[target]
        else:
            group.fault = f"{base} is a link to no earlier member, or a sparse file"
    if group:
        yield group


def _target(link: Member, folder: str) -> str:
    return posixpath.normpath(posixpath.join(folder if link.is_relative else "", link.link or ""))


def _content(member: Member, stream: Stream, images: Images) -> Content:
    if not is_image(member.name):
        is_packed_text = member.name.lower().endswith(_PACKED_TEXT)
        is_text = (is_packed_text or extension(member.name) not in _NOT_TEXT) and member.size <= MAX_TEXT_BYTES
        return stream.exactly(member.size) if is_text else Unread(member.size)
    offset = stream.offset()
    return images.add(stream.exactly(member.size)) if offset is None else images.range(offset, member.size)


@dataclasses.dataclass
class Shape:
    """Tells a shard from a tar of a dataset's folder, whose labels are apart from its images, or in its folders."""

    labelled: int = 0  # records with an image and more
    orphans: int = 0  # with no image
    bare_folders: set[str] = dataclasses.field(default_factory=set)  # of images by themselves
    other_format: bool = False

    def add(self, group: Group) -> None:
        if group.fault:
            return
        if not group.images:
            self.orphans += 1
        elif len(group.members) == 1:
            self.bare_folders.add(posixpath.dirname(group.key))
        else:
            self.labelled += 1
        if self.labelled < 10:
            texts = (content for content in group.members.values() if isinstance(content, bytes))
            self.other_format |= any(_OTHER_FORMAT.match(text) for text in texts)

    @property
    def is_a_folder(self) -> bool:
        return self.other_format or self.orphans > self.labelled or (len(self.bare_folders) > 1 and not self.labelled)


def is_about_the_shard(group: Group) -> bool:
    """A readme, or WebDataset's own notes, such as `__meta__`."""
    names = [f"{group.key}.{suffix}" for suffix in group.members]
    return not (group.images or group.fault) and (group.key.startswith("__") or all(map(is_documentation, names)))
