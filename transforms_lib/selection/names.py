"""Warnings of class names that were perhaps meant to be the same."""

import collections
import difflib
import itertools
from collections.abc import Collection, Iterable, Mapping

from transforms_lib.selection.classes import loose_name
from transforms_lib.sources.catalog import some_of

_SHORTEST_MISSPELT = 6  # shorter words differ by a letter all the time: `horse` and `house`
_SHOWN = 20


def unmatched(flag: str, names: Iterable[str], present: Collection[str]) -> list[str]:
    lacking = [name for name in names if name not in present]
    if not lacking:
        return []
    loose = {loose_name(name): name for name in sorted(present)}
    close = ((name, difflib.get_close_matches(loose_name(name), loose, 1, 0.8)) for name in lacking[:_SHOWN])
    hints = [f"{name!r} (is it {loose[found[0]]!r}?)" if found else repr(name) for name, found in close]
    return [f"{flag} has names that match no class of the source: {some_of(hints + lacking[_SHOWN:], _SHOWN)}."]


def near_matches(holders: Mapping[str, set[str]]) -> list[str]:
    """`holders` has the sources of each class. A source that has both of two names means two things by them."""
    by_spelling = collections.defaultdict(list)
    for name in sorted(holders):
        for spelling in _spellings(name):
            by_spelling[spelling].append(name)
    pairs = {pair for names in by_spelling.values() for pair in itertools.combinations(names, 2)}
    apart = sorted((one, other) for one, other in pairs if holders[one].isdisjoint(holders[other]))
    if not apart:
        return []
    shown = some_of((f"{one!r} and {other!r}" for one, other in apart), _SHOWN)
    return [f"These classes have nearly the same names, and were kept apart: {shown}. Join any with --rename OLD=NEW."]


def _spellings(name: str) -> set[str]:
    """Two names share one of these if they differ by case, separators, a plural or one letter."""
    word = loose_name(name)
    shortened = (word[:at] + word[at + 1 :] for at, letter in enumerate(word) if letter.isalpha())
    return {word, word.removesuffix("s"), *(shortened if len(word) >= _SHORTEST_MISSPELT else ())}
