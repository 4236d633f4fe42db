"""The base of sources whose label files lie in folders of their own, among other text files of the same stems."""

import posixpath
from abc import abstractmethod

from transforms_lib.records import Object, Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.sidecar import Sidecar
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.parsers.shapes import drop_object

_SHOWN = 60


class LabelFolders(Sidecar):
    """A label file has a line of words for each object."""

    suffixes = (".txt",)

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        examples = [(posixpath.dirname(part.name), part) for part in overview.examples(*self.suffixes)]
        recognised = {folder for folder, part in examples if self.recognises(part)}
        names = set(map(posixpath.basename, recognised))  # so that a split of backgrounds has its folder too
        self.folders = {folder for folder, _ in examples if not names or posixpath.basename(folder) in names}
        super().__init__(overview, indexes, settings)

    def label_folders(self, overview: Overview) -> list[str]:
        return sorted(self.folders)

    def is_label(self, name: str) -> bool:
        return posixpath.dirname(name) in self.folders and super().is_label(name)

    def read_label(self, label: Part, sample: Sample) -> None:
        for number, line in enumerate(label.text().splitlines(), 1):
            try:
                if line.strip() and (item := self.read_line(line.split(), sample)):
                    sample.objects.append(item)
            except ValueError:
                drop_object(
                    sample, "bad_line", f"{label.name}, line {number}: {line[:_SHOWN]!r} is not as in {self.title}"
                )

    @abstractmethod
    def read_line(self, words: list[str], sample: Sample) -> Object | None:
        """A ValueError drops the line to the ledger."""
