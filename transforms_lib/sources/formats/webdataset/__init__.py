"""WebDataset: tar files in which a record is the members that share a key, such as 7.jpg, 7.cls and 7.json."""

import functools
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator

import msgspec

from transforms_lib import errors, storage
from transforms_lib.errors import InputError
from transforms_lib.sources.columns.cells import Unread
from transforms_lib.sources.columns.records import Entry, Found
from transforms_lib.sources.columns.shards import ColumnShards
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.files.unpacking import Images, Stream
from transforms_lib.sources.formats.webdataset import tar
from transforms_lib.sources.formats.webdataset.tar import MAX_TEXT_BYTES, Group, Shape, groups, is_about_the_shard

_RECORDS_PEEKED = 16
_RECORDS_TO_TELL = 2000  # after which a tar of a folder need not be read to its end
_NUMBER = re.compile(r"-?\d{1,18}")
_CAPTIONS = ("txt", "text", "caption")


class WebDataset(ColumnShards):
    title = "WebDataset shards"
    suffixes = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

    @classmethod
    def recognises(cls, shard: Part) -> bool:
        shape = Shape()
        with errors.peeking():
            if tar.is_header(Stream(shard.file, peeking=True).read(tar.BLOCK)):
                for group in itertools.islice(
                    _records(Stream(shard.file, peeking=True), Images(shard)), _RECORDS_PEEKED
                ):
                    shape.add(group)
        return bool(shape.labelled or shape.bare_folders) and not shape.is_a_folder

    def records(self, shard: Part, images: Images) -> Iterator[Found]:
        shape = Shape()
        for number, group in enumerate(_records(Stream(shard.file), images), 1):
            shape.add(group)
            if number % _RECORDS_TO_TELL == 0:
                self._refuse_folder(shard, shape)
            yield Found(group.key, f"byte {group.start:,}", functools.partial(_entry, group), images.add)
        self._refuse_folder(shard, shape)

    def _refuse_folder(self, shard: Part, shape: Shape) -> None:
        if shape.is_a_folder and not self.settings.source_format:
            raise InputError(
                f"{shard.file.path} looks like a dataset's folder in a tar file, and not like a WebDataset shard, "
                "so its labels would be lost. Unpack it or zip it. If it is a shard, add --source-format webdataset."
            )


def _records(stream: Stream, images: Images) -> Iterator[Group]:
    return itertools.filterfalse(is_about_the_shard, groups(stream, images))


def _entry(group: Group) -> Entry:
    """The members, by suffix."""
    if group.fault:
        raise ValueError(group.fault)
    entry: Entry = {"__key__": group.key}
    middle = group.images[0].rpartition(".")[0] + "." if len(group.images) == 1 else ""  # of a name with more dots
    for suffix, content in group.members.items():
        if isinstance(content, bytes) and suffix.endswith(".gz"):
            suffix, content = suffix.removesuffix(".gz"), _unzipped(suffix, content)
        entry[suffix.removeprefix(middle)] = _value(suffix, content) if isinstance(content, bytes) else content
    described = entry["json"] if isinstance(entry.get("json"), dict) else {}
    if isinstance(entry.get("json"), list):
        entry["annotations"] = entry.pop("json")
    for name in _CAPTIONS:  # one caption, however many lines it has
        if isinstance(text := entry.get(name), str):
            entry[name] = ["\n".join(text.splitlines())] if text else []
    if entry.get("txt") and isinstance(described.get("caption"), str):  # the member is what a loader would train on
        described["json.caption"] = described.pop("caption").strip()
    return entry


def _unzipped(suffix: str, content: bytes) -> bytes:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_TEXT_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"its .{suffix} does not unpack ({error})") from None
    if len(data) > MAX_TEXT_BYTES:
        raise ValueError(f"its .{suffix} unpacks to over the limit of {MAX_TEXT_BYTES >> 20} MB")
    return data


def _value(suffix: str, content: bytes) -> object:
    is_json = suffix.endswith(("json", "jsn"))
    try:
        text = storage.as_text(content).strip()
        if is_json:
            return _parse_json(text)
    except (ValueError, RecursionError) as error:
        if is_json or suffix in (*_CAPTIONS, "cls"):
            raise ValueError(f"its .{suffix} can't be read ({error})") from None
        return Unread(len(content))
    if suffix.endswith(_CAPTIONS):
        return text
    if "\n" in text or text.startswith("<"):
        return Unread(len(content))
    return int(text) if _NUMBER.fullmatch(text) else text


def _parse_json(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # Python writes NaN, and halves of surrogate pairs, which no record could state
        return json.loads(json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace"))
