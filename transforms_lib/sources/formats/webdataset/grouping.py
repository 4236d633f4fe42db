"""A tar file's members to records: those that follow each other and have the same name up to its first dot."""

import dataclasses
import posixpath
import re
from collections.abc import Iterator

from transforms_lib import storage
from transforms_lib.sources.bases.container import MAX_RECORD_BYTES
from transforms_lib.sources.columns.cells import Unread
from transforms_lib.sources.files.listing import extension, is_documentation, is_image
from transforms_lib.sources.files.unpacking import Images, Stream
from transforms_lib.sources.formats.webdataset import tar
from transforms_lib.storage import File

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
    for member in tar.members(stream):
        if isinstance(member, tar.Gap):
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
            group = Group(key, stream.position - tar.BLOCK, fault=fault)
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


def _target(link: tar.Member, folder: str) -> str:
    return posixpath.normpath(posixpath.join(folder if link.is_relative else "", link.link or ""))


def _content(member: tar.Member, stream: Stream, images: Images) -> Content:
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
