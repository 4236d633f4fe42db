"""Images of a dataset that a MODEL can't be given. Each costs only itself, and is named."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from transforms_lib.errors import InputError, TooManyDroppedError
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import some_of

if TYPE_CHECKING:
    from transforms_lib.dataset.reader import Dataset
    from transforms_lib.dataset.record import Record


class Unreadable(NamedTuple):
    id: str
    cause: str


def read_past_damage(dataset: "Dataset", positions: range) -> Iterator["Record | Unreadable"]:
    done = 0
    try:
        for record in dataset.read(positions):
            done += 1
            yield record
    except InputError as error:
        if len(positions) == 1 and not done:
            yield Unreadable(dataset.ids.id[positions[0]], str(error))
        else:
            yield from (item for at in positions[done:] for item in read_past_damage(dataset, range(at, at + 1)))


def warn_of_unreadable(unreadable: Collection[Unreadable], images: int, max_dropped: str | None) -> list[str]:
    if not unreadable:
        return []
    first, ids = min(unreadable), some_of(sorted(item.id for item in unreadable), 10)
    problem = f"{len(unreadable):,} images can't be read: {ids}. Of {first.id}: {first.cause.rstrip('.')}."
    if len(unreadable) == images or len(unreadable) > Settings(max_dropped=max_dropped).drops_allowed(images):
        raise TooManyDroppedError(f"{problem} Convert the dataset again, or raise --max-dropped.")
    return [f"{problem} They are left out."]
