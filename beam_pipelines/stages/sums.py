"""Ways to combine a collection that give the same result in any order."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import apache_beam as beam


@dataclasses.dataclass
class Summing(beam.CombineFn):
    """Into a total that has `add`, for an element and any further arguments, and `merge`, for another total."""

    new_total: Callable[[], Any]
    arguments: tuple[Any, ...] = ()

    def create_accumulator(self) -> Any:
        return self.new_total()

    def add_input(self, total: Any, element: Any) -> Any:
        total.add(element, *self.arguments)
        return total

    def merge_accumulators(self, totals: Any) -> Any:
        merged = self.new_total()
        for total in totals:
            merged.merge(total)
        return merged

    def extract_output(self, total: Any) -> Any:
        return total


class Merging(Summing):
    """Of elements that are totals themselves."""

    def add_input(self, total: Any, element: Any) -> Any:
        total.merge(element)
        return total


def unite(sets: Iterable[Any]) -> Any:
    return set().union(*sets)
