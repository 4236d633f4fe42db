"""A source as it is read, which is far quicker to look at than a conversion."""

import collections

from shardwright import Settings
from transforms_lib.sources.reading import Request
from transforms_lib.sources.shares import read_whole


class Read:
    def __init__(self, source, **settings):
        *self.samples, self.catalog = read_whole(Request(str(source), Settings.of(**settings)))
        self.by_id = {sample.id: sample for sample in self.samples}
        self.notes = [(note.reason, note.detail) for sample in self.samples for note in sample.notes]
        self.warnings = " ".join(self.catalog.warnings())
        self.names = {category.label: category.name for category in self.catalog.categories}

    @property
    def only(self):
        [sample] = self.samples
        return sample

    @property
    def ids(self):
        ids = collections.defaultdict(list)
        for sample in sorted(self.samples, key=lambda sample: sample.id):
            ids[sample.split].append(sample.id)
        return dict(ids)
