"""The base of containers whose records are named values."""

from collections.abc import Iterable, Iterator

from transforms_lib.records import Sample
from transforms_lib.settings import Settings
from transforms_lib.sources.bases.container import Container
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.columns.class_names import Declared, NameFiles, is_names_file
from transforms_lib.sources.entries import EntryReader, Found
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.files.part import Part


class EntryContainer(Container):
    @classmethod
    def is_index(cls, part: Part) -> bool:
        return cls.is_shard(part.name) or is_names_file(part.name)

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, settings)
        self._name_files = NameFiles(self.origin, indexes, settings)

    def samples(
        self, shard: Part, records: Iterable[Found], declared: Declared | None = None
    ) -> Iterator[Sample | Catalog]:
        """`declared` has the names of classes that the shard itself holds."""
        return EntryReader(shard, self.settings, declared or self._name_files.declared_for(shard)).read(records)
