"""The base of containers whose records are named values."""

import contextlib
import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator

from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.container import Container
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.columns.class_names import ClassNames, Declared, NameFiles, is_names_file
from transforms_lib.sources.columns.records import Entry, Found, RecordReader, spread, with_roles_of_shards
from transforms_lib.sources.columns.roles import ROLES, is_named_for_splits, split_column
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.files.unpacking import Images
from transforms_lib.sources.parsers.delimited import plain

_RECORDS_PEEKED = 32


class ColumnShards(Container):
    has_open_boxes = True

    @abstractmethod
    def records(self, shard: Part, images: Images) -> Iterable[Found]: ...

    def declared_in(self, shard: Part) -> Declared:
        """The names of classes that the shard itself holds."""
        return {}

    @classmethod
    def is_index(cls, part: Part) -> bool:
        return cls.is_shard(part.name) or is_names_file(part.name)

    def __init__(self, overview: Overview, indexes: list[Part], settings: Settings) -> None:
        super().__init__(overview, indexes, with_roles_of_shards(settings))
        self._name_files = NameFiles(self.origin, indexes, settings)
        self._split_column = dict(settings.columns).get("split") or self._find_split_column()
        if self._split_column:
            self.catalog.splits, self.records_say_split = [], True

    def _find_split_column(self) -> str:
        """Where the shards' names divide them, only a column of a usual name overrules those."""
        ends = dict.fromkeys([self.shards[0], self.shards[-1]])
        rows = [row for shard in ends for row in self._first_records(shard)]
        labels = {*ROLES["class"], *ROLES["caption"], *(plain(name) for _, name in self.settings.columns)}
        names = [name for name in dict.fromkeys(itertools.chain(*rows)) if plain(name) not in labels]
        is_divided = len(self.catalog.splits) > 1
        return split_column([name for name in names if not is_divided or is_named_for_splits(name)], rows) or ""

    def _first_records(self, shard: Part) -> Iterator[Entry]:
        with contextlib.suppress(ValueError):  # which reading will report
            for record in itertools.islice(self.records(shard, Images(shard)), _RECORDS_PEEKED):
                yield {name: value for name, value in spread(record.entry()).items() if isinstance(value, str | int)}

    def read_shard(self, shard: Part, images: Images) -> Iterator[Sample | Catalog]:
        names = ClassNames(self.declared_in(shard) or self._name_files.declared_for(shard))
        reader = RecordReader(shard, self.settings, names, self._split_column)
        return reader.read(self.records(shard, images))
