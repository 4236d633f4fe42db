"""ImageNet as it is downloaded: a tar of tars, Kaggle's folders, or class folders with a list for `val`.

The synsets are the classes, since two classes may share their words.
"""

import contextlib
import io
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.container import MAX_RECORD_BYTES, Container
from transforms_lib.sources.bases.source import Evidence, Source, Strength
from transforms_lib.sources.catalog import Catalog, Category, Examples
from transforms_lib.sources.files.listing import IMAGE_EXTENSIONS, Listing, Listings, Part, is_image, stem_of
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.files.unpacking import Images, Stream
from transforms_lib.sources.formats.webdataset import tar
from transforms_lib.sources.splits import meaning_of, split_of
from transforms_lib.sources.values import to_name

_SYNSET = re.compile(r"(?:^|/)(n\d{8})(?=/|\.tar$)")
_NAMES = re.compile(r"(?i)(?:^|/)(?:LOC_synset_mapping|synset_words|words)\.txt$")
_VAL_LIST = re.compile(r"(?i)(?:^|/)[^/]*val[^/]*\.(?:txt|csv)$")
_VAL_IMAGE = re.compile(r"ILSVRC\d{4}_val_0*(\d+)")
_DEVKIT = re.compile(r"(?:^|/)(?:ILSVRC\d{4}_devkit[^/]*\.tar\.gz|meta\.mat)$")
_TAR = re.compile(r"(?:^|/)(?:ILSVRC\d{4}_img_[^/]*|n\d{8})\.tar$")
_MEMBERS_PEEKED = 3


class ImageNet(Container):
    title = "ImageNet"
    ids = "path"
    suffixes = (".tar", ".tar.gz")

    @classmethod
    def recognises(cls, shard: Part) -> bool:
        return bool(_TAR.search(shard.name)) or _holds_class_tars(shard)

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        """Class folders that are only named by synsets need nothing of this."""
        tars = [part for part in overview.examples(".tar", ".gz")[:_MEMBERS_PEEKED] if cls.is_shard(part.name)]
        found = next(filter(cls.recognises, tars), None)
        is_for_boxes = any("/DET/" in f"/{folder}/" for folder in overview.folders(".xml"))  # which is read as VOC
        has_synsets = any(_SYNSET.search(f"{folder}/") for folder in overview.folders(*IMAGE_EXTENSIONS))
        if has_synsets and not (found or is_for_boxes):
            unsorted = [part for part in overview.examples(*IMAGE_EXTENSIONS) if not _SYNSET.search(part.name)]
            named = (part for part in overview.examples(".txt") if _NAMES.search(part.name))
            found = next(named, None) or next((part for part in unsorted if _split(part.name) == "val"), None)
        return Evidence(found.name, Strength.DECISIVE) if found else None

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return cls.is_shard(part.name) or any(kind.search(part.name) for kind in (_NAMES, _VAL_LIST, _DEVKIT))

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        Source.__init__(self, overview, indexes, settings)  # since it need have no shards
        files = [self.origin.only] if self.origin.only else indexes
        tars = [part._replace(split=_split(part.name)) for part in files if self.is_shard(part.name)]
        self.shards = [
            piece for part in tars if part.split != "test" and self.recognises(part) for piece in _pieces(part)
        ]
        folders = [f"{folder}/" for folder in overview.folders(*IMAGE_EXTENSIONS)]
        self._words = {
            line[:9]: to_name(line[10:])
            for part in files
            if _NAMES.search(part.name)
            for line in part.text().splitlines()
        }
        places = [*folders, *(shard.name for shard in self.shards)]
        synsets = sorted({found[1] for place in places if (found := _SYNSET.search(place))})
        self._val: dict[str, str] = {}  # 50,000 at most, which every worker can hold
        if self.wants("val") and any(_split(place) == "val" and not _SYNSET.search(place) for place in places):
            self._val = self._read_val(files, synsets)
        self.catalog.categories = list(map(self._category, {*synsets, *self._val.values()}))
        self.catalog.numbered_from_zero = True

    def _category(self, synset: str) -> Category:
        return Category(synset, display_name=self._words.get(synset, ""))

    def _read_val(self, files: list[Part], synsets: list[str]) -> dict[str, str]:
        """The synset of each image, by its stem, or by its number where a list has no names."""
        numbered = {part.name: _devkit_files(part) for part in files if _DEVKIT.search(part.name)}
        devkit = {name: data for own in numbered.values() for name, data in own.items()}
        of_ids = _read_meta(devkit["meta.mat"], self._words) if "meta.mat" in devkit else {}
        lists = [part.text() for part in files if _VAL_LIST.search(part.name)]
        lists += [storage.as_text(data) for name, data in devkit.items() if name.endswith(".txt")]
        all_synsets = sorted(self._words) if len(self._words) == 1000 else synsets
        for text in lists:
            if labels := _val_labels(text, all_synsets, of_ids):
                return labels
        raise InputError(
            f"{self.origin.path} has ImageNet's val images, and no file of their classes. Put LOC_val_solution.csv or "
            "the devkit's tar file in its folder and give that folder, or give --split train."
        )

    def id_of(self, shard: Part, key: str) -> str:
        return key

    def read_shard(self, shard: Part, images: Images) -> Iterator[Sample | Catalog]:
        stream = Stream(shard.file)
        stream.skip(shard.start)
        yield from self._read_tar(stream, shard.length, shard.name, shard.split, images)

    def _read_tar(
        self, stream: Stream, length: int | None, name: str, split: str, images: Images
    ) -> Iterator[Sample | Catalog]:
        if found := _SYNSET.search(name):
            yield Catalog(categories=[self._category(found[1])])
        for member in tar.members(stream, length):
            if isinstance(member, tar.Gap) or (is_image(member.name) and member.size > MAX_RECORD_BYTES):
                raise ValueError(f"it is damaged before byte {stream.position:,}")
            if member.name.endswith(".tar") and not found:
                yield from self._read_tar(stream, member.size, member.name, split, images)
            elif is_image(member.name) and not storage.is_system_file(member.name):
                sample, offset = (
                    self._sample(f"{name}/{member.name}" if not found else f"{found[1]}/{member.name}", split),
                    stream.offset(),
                )
                sample.image = (
                    images.add(stream.exactly(member.size)) if offset is None else images.range(offset, member.size)
                )
                yield sample

    def _sample(self, path: str, split: str) -> Sample:
        file_name, stem = posixpath.basename(path), stem_of(path)
        in_folder, numbered = _SYNSET.search(path), _VAL_IMAGE.fullmatch(stem)
        synset = in_folder[1] if in_folder else self._val.get(stem) or self._val.get(numbered[1] if numbered else "")
        sample = Sample(split, f"{synset}/{file_name}" if synset else file_name, file_name, None, class_name=synset)
        return sample if synset else sample.with_drop("missing_label", f"no list gives the class of {file_name}")

    def would_read(self, part: Part) -> bool:
        return is_image(part.name) or self.is_shard(part.name)

    def unclaimed(self, images: Listing, listings: Listings) -> Iterator[Sample | Catalog]:
        classless = []
        for name, file in images.items():
            if _SYNSET.search(name) or _split(name) == "val":
                sample = self._sample(name, _split(name))
                sample.image = file
                yield sample
            else:
                classless.append(name)
        yield Catalog(skipped={"images that have no class, as those for testing": Examples.of(classless)})


def _split(path: str) -> str:
    """By its folders, or a tar file's name."""
    return meaning_of(split_of(path if path.endswith((".tar", ".gz")) else posixpath.dirname(path) + "/") or "train")


def _holds_class_tars(shard: Part) -> bool:
    with contextlib.suppress(ValueError):
        if tar.is_header(Stream(shard.file, peeking=True).read(tar.BLOCK)):
            first = next(tar.members(Stream(shard.file, peeking=True)), None)
            return isinstance(first, tar.Member) and bool(_TAR.search(first.name))
    return False


def _pieces(shard: Part) -> list[Part]:
    """Each class's tar within it, so that many workers can read it. Reading will report any damage."""
    stream = Stream(shard.file, peeking=True)
    with contextlib.suppress(ValueError):
        if stream.has_random_access and _holds_class_tars(shard):
            members = [(member, stream.position) for member in tar.members(stream)]
            inner = [
                (each, start) for each, start in members if isinstance(each, tar.Member) and _TAR.search(each.name)
            ]
            if len(inner) == len(members):
                return [
                    shard._replace(name=f"{shard.name}/{each.name}", start=start, length=each.size)
                    for each, start in inner
                ]
    return [shard]


def _devkit_files(part: Part) -> dict[str, bytes]:
    if part.name.endswith(".mat"):
        return {"meta.mat": part.read()}
    stream = Stream(part.file)
    try:
        return {
            posixpath.basename(member.name): stream.exactly(member.size)
            for member in tar.members(stream)
            if isinstance(member, tar.Member) and member.name.endswith(("/meta.mat", "_validation_ground_truth.txt"))
        }
    except ValueError as error:
        raise InputError(f"{part.file.path} can't be read, as {error}. Download it again.") from None


def _read_meta(data: bytes, words: dict[str, str]) -> dict[int, str]:
    """The synset of each of the devkit's own ids. Their words are added to `words`."""
    try:
        from scipy.io import loadmat
    except ImportError as error:
        raise InputError(f"ImageNet's devkit needs shardwright's `imagenet` extra ({error}). Install it.") from None
    try:
        rows: Any = [row for row in loadmat(io.BytesIO(data), squeeze_me=True)["synsets"] if not row["num_children"]]
    except Exception as error:  # SciPy has many kinds for a damaged file
        raise InputError(f"The devkit's meta.mat can't be read ({error}). Download it again.") from None
    words |= {str(row["WNID"]): str(row["words"]) for row in rows}
    return {int(row["ILSVRC2012_ID"]): str(row["WNID"]) for row in rows}


def _val_labels(text: str, synsets: list[str], of_ids: dict[int, str]) -> dict[str, str]:
    """Empty for a list of another kind, such as Kaggle's val.txt, which only numbers its lines."""
    rows = [words for line in text.splitlines() if (words := re.findall(r'[^\s,;"]+', line))]
    if named := {stem_of(row[0]): row[1] for row in rows if row[1:] and re.fullmatch(r"n\d{8}", row[1])}:
        return named
    if all(len(row) == 1 for row in rows):
        own = [of_ids.get(int(word), "") if word.isdecimal() else word for [word] in rows]
        is_whole = all(re.fullmatch(r"n\d{8}", synset) for synset in own)
        return {str(number): synset for number, synset in enumerate(own, 1)} if is_whole else {}
    if all(len(row) == 2 and is_image(row[0]) and row[1].isdecimal() and int(row[1]) < len(synsets) for row in rows):
        return {stem_of(name): synsets[int(index)] for name, index in rows}  # Caffe's
    return {}
