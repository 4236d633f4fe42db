"""Reads a sidecar source's label files, and gives each sample its image or the reason for a drop."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from transforms_lib import storage
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.records import Sample
from transforms_lib.sources.bases.source import Row
from transforms_lib.sources.files.finding import EXACT, ImageFinder, base_name, fold
from transforms_lib.sources.files.pairing import listed_stem
from transforms_lib.sources.files.part import Part
from transforms_lib.storage import File
from transforms_lib.storage.prefetch import map_ahead

if TYPE_CHECKING:
    from transforms_lib.sources.bases.sidecar import Sidecar

_BASE64_PADDING = 2
STRAY = -1  # the number of a row whose file proved to be no label


class LabelReader:
    def __init__(self, source: "Sidecar") -> None:
        self._source, self._finder = source, ImageFinder([], [source.origin.image_root])

    def read(self, rows: Sequence[Row]) -> Iterator[Row]:
        """Each row comes with its label file, an empty sample, and the images of its stem as `claims`."""
        return map_ahead(self._read_row, rows, [row.part.file if row.part.name else None for row in rows])

    def _read_row(self, row: Row) -> Row:
        source, (label, number, sample, found, *_) = self._source, row
        if not label.name:
            self.settle(sample, found)
            return row._replace(sample=source.without_label(sample))
        if not found and source.is_stray(label):
            return row._replace(number=STRAY)
        is_needed = len(found) != 1 or (sample.split and source.wants(sample.split))  # for its claim, or its content
        if is_needed and (fault := self._fault_in_reading(label, sample)):
            bare = Sample(sample.split, sample.id, "", None, class_mask=sample.class_mask, former_id=sample.former_id)
            self.settle(bare, found)
            return row._replace(sample=msgspec.structs.replace(bare, notes=[]).with_drop(*fault))
        stated = sample.file_name and base_name(sample.file_name)
        if len(found) > 1 and stated:
            found = [file for file in found if base_name(file.path).lower() == stated.lower()] or found
        if sample.image and not (len(found) == 1 and self._is_own(found[0], label, sample)):  # it lies in the label
            sample.file_name = stated or posixpath.basename(label.name)
        elif found or not stated or fold(listed_stem(stated)) == fold(source.stem(label.name)):
            self.settle(sample, found)  # any other is sought later, by the name that the label states
        return Row(label, number, sample, found)

    def _is_own(self, file: File, label: Part, sample: Sample) -> bool:
        """Whether a file is the image that its label holds, and no mere namesake."""
        finder = ImageFinder([file], [])
        if finder.find(sample.file_name, [posixpath.dirname(label.file.path)]).closeness == EXACT:
            return True
        embedded = sample.image
        is_as_long = embedded and 0 <= embedded.size - file.size <= _BASE64_PADDING
        return bool(embedded and is_as_long and storage.content(embedded) == storage.content(file))

    def _fault_in_reading(self, label: Part, sample: Sample) -> tuple[str, str] | None:
        """Its reason and detail."""
        kind, most = "xml" if ".xml" in self._source.suffixes else "label", self._source.max_label_bytes
        if label.file.size > most:
            return f"bad_{kind}", f"{label.name} is over the limit of {most >> 20} MB"
        try:
            self._source.read_label(label, sample)
            msgspec.msgpack.encode(sample)  # which fails for what no record could hold, such as half a surrogate pair
        except FileNotFoundError:
            return f"missing_{kind}", f"there is no {label.name}"
        except UnusableImageError as error:
            return error.reason, error.detail
        except (ValueError, OverflowError) as error:
            return f"bad_{kind}", str(error) if isinstance(error, InputError) else f"{label.name}: {error}"
        return None

    def settle(self, sample: Sample, found: Sequence[File]) -> None:
        self._finder.settle(sample, found, "" if found else self._source.expected_path(sample))
        sample.file_name = sample.image.path.rpartition("/")[2] if sample.image else base_name(sample.file_name)
