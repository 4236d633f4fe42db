"""A user's function over a batch of elements, in a worker process that need not load Beam."""

import dataclasses
import pickle
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from transforms_lib.parallel.process import by_value

# A batch is long enough to be worth its trip, and short enough that the last one keeps no core waiting.
_SECONDS, _BYTES, _ELEMENTS = 0.05, 1 << 20, 512


class Done(NamedTuple):
    packed: bytes
    next_size: int  # the number of such elements that would make a good batch

    def results(self) -> list[list[Any]]:
        return pickle.loads(self.packed)


@dataclasses.dataclass
class Task:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    flat: bool

    def apply(self, elements: Iterable[Any]) -> list[list[Any]]:
        """The outputs of each element."""
        results = (self.function(element, *self.args, **self.kwargs) for element in elements)
        return [([] if result is None else list(result)) if self.flat else [result] for result in results]

    def __call__(self, batch: bytes) -> Done:
        started = time.perf_counter()
        results = self.apply(pickle.loads(batch))
        packed = by_value(results)
        fullness = max((time.perf_counter() - started) / _SECONDS, (len(batch) + len(packed)) / _BYTES)
        return Done(packed, min(_ELEMENTS, int(len(results) / max(fullness, 1 / 4))))
