"""What every kind of score provides: its truth, and where that comes from."""

from collections.abc import Sequence

from transforms_lib.evaluation.tables import Truth
from transforms_lib.images.geometry import Geometry
from transforms_lib.records import Object, Sample, StoredObject
from transforms_lib.settings.evaluation import ScoringSettings


class Task:
    title: str  # of its labels, for messages
    label: str | None = None  # what it scores besides boxes, as `Contents` and `Detections` name it
    metrics: tuple[str, ...] = ()  # that --metric may choose, and first the default
    share_of_box = 1.0  # that stands in for an area that is not stated

    def objects_of(self, sample: Sample) -> Sequence[Object]:
        """What becomes a row of the truth's table."""
        return sample.objects

    def truth(
        self, table: Truth, objects: Sequence[Object], images: Sequence[Sample], settings: ScoringSettings, path: str
    ) -> Truth:
        """With the task's own label for each of the table's objects."""
        return table

    def from_stored(self, unmapped: Object, stored: StoredObject, geometry: Geometry) -> None:
        """Give an object that is in source pixels that label, from its record."""
