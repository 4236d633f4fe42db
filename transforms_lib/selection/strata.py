"""A holdout in which each class keeps its share, and is on every side.

Groups, which are as a rule single images, start where chance puts them. Each then moves if that brings the classes
nearer to their shares, so most stay put.
"""

import collections
import itertools
from collections.abc import Iterable, Mapping, Sequence

from transforms_lib.images.geometry import Fit
from transforms_lib.records import Sample
from transforms_lib.selection.holdout import TRAINING, Holdout, holdout_point, side_by_chance
from transforms_lib.settings.conversion import Settings

_PASSES, _ROUNDS, _PARTNERS = 4, 100, 12
_DUST = 1e-9
_ABSENCE = 1000.0  # the cost of a class that a side lacks
_IMAGES = ("", "all")

Classes = Mapping[str, int]  # how many objects of each
_Column = tuple[str, str]  # a class, and "images" or "objects"


def classes_in(sample: Sample, settings: Settings) -> Classes:
    """Less the boxes that `--min-box` will drop, as far as a stated size tells."""
    objects = sample.objects
    if settings.min_box and sample.width and sample.height:
        across, down = Fit.of(settings).geometry((sample.width, sample.height)).scale
        boxes = ((item, item.box) for item in sample.in_pixels(sample.width, sample.height).objects if item.box)
        objects = [item for item, b in boxes if min((b[2] - b[0]) * across, (b[3] - b[1]) * down) >= settings.min_box]
    return collections.Counter(filter(None, (*sample.classes, *(item.name for item in objects))))


def stratify(images: Iterable[tuple[str, Classes]], holdout: Holdout, settled: Mapping[str, str]) -> dict[str, str]:
    """The side of each group, from the group and classes of each image. Those that are `settled` keep theirs."""
    amounts = collections.defaultdict[str, collections.Counter[_Column]](collections.Counter)
    for group, own in images:
        amounts[group].update(_amounts(own))
    search = _Search(amounts, {TRAINING: 1 - sum(dict(holdout).values()), **dict(sorted(holdout))})
    # A class that only one group has can't be learnt anywhere else.
    needed = {group: TRAINING for group, own in amounts.items() if any(search.holders[column] == 1 for column in own)}
    settled = {**needed, **settled}
    for group in amounts:
        search.put(group, settled.get(group, side_by_chance(group, holdout)))
    free = sorted(amounts.keys() - settled.keys(), key=lambda group: (holdout_point(group), group))
    holders = collections.defaultdict[str, list[str]](list)
    for group in free:
        for name, kind in amounts[group]:
            holders[name] += [group] * (kind == "images")
    holders.pop(_IMAGES[0], None)
    search.descend(free)
    search.cover([group for name in sorted(holders) if search.is_rare(name) for group in holders[name]])
    for name in sorted(holders) * _PASSES:
        search.exchange(name, holders[name])
    for name in sorted(holders):
        if not search.is_trained(name):
            search.put(holders[name][0], TRAINING)
    return search.sides


class _Search:
    """Lowers a cost: the chi-square of the sides' counts against their shares, and a price for each absent class."""

    def __init__(self, amounts: Mapping[str, Mapping[_Column, int]], shares: Mapping[str, float]) -> None:
        self.sides: dict[str, str] = {}
        self._shares = shares
        self._amounts = {group: dict(sorted(own.items())) for group, own in amounts.items()}
        self._totals, self.holders = collections.Counter[_Column](), collections.Counter[_Column]()
        for own in self._amounts.values():
            self._totals.update(own)
            self.holders.update(own.keys())
        self._counts = {side: dict.fromkeys(self._totals, 0) for side in shares}
        self._weight_of_images = max(1, len(self._totals) / 8)
        # A class with too few images for all sides is wanted most in training, and matters less than any other.
        self._prices = {
            (side, column): _ABSENCE if total >= len(shares) else _ABSENCE / (50 if side else 10)
            for column, total in self.holders.items()
            if column[1] != "objects"
            for side in shares
        }

    def put(self, group: str, side: str) -> None:
        earlier, self.sides[group] = self.sides.get(group), side
        for column, amount in self._amounts[group].items():
            self._counts[side][column] += amount
            if earlier is not None:
                self._counts[earlier][column] -= amount

    def descend(self, groups: Sequence[str]) -> None:
        """Move each group where that lowers the cost."""
        for _ in range(_PASSES):
            has_moved = False
            for group in groups:
                cost, side = min((self._cost(group, side), side) for side in self._shares)
                if cost < -_DUST:
                    self.put(group, side)
                    has_moved = True
            if not has_moved:
                return

    def cover(self, groups: Sequence[str]) -> None:
        """Raise the price of what stays absent, which frees a search that is stuck. Ends on the best that was seen."""
        prices, best = dict(self._prices), {group: self.sides[group] for group in groups}
        lowest = sum(map(prices.__getitem__, self._absent()))
        for number in range(_ROUNDS):
            if not (absent := self._absent()):
                break
            for key in absent:
                self._prices[key] += prices[key]
            columns = {column for _, column in absent}
            helpful = (group for group in best if not columns.isdisjoint(self._amounts[group]))
            self.descend(sorted(helpful, key=lambda group: holdout_point(f"{number}:{group}")))  # lest it cycle
            if (price := sum(map(prices.__getitem__, self._absent()))) < lowest:
                lowest, best = price, {group: self.sides[group] for group in best}
        self._prices = prices
        for group, side in best.items():
            self.put(group, side)
        self.descend(list(best))

    def exchange(self, name: str, groups: Sequence[str]) -> None:
        """Swap two groups of a class that is off its share, where moving either alone would not do."""
        column = name, "objects"
        for side, share in self._shares.items():
            wanted = share * self._totals[column]
            if abs(self._counts[side][column] - wanted) <= max(0.5, wanted / 20):
                continue
            here = [group for group in groups if self.sides[group] == side][:_PARTNERS]
            elsewhere = [group for group in groups if self.sides[group] != side][:_PARTNERS]
            swaps = ((self._cost_of_swap(*pair), *pair) for pair in itertools.product(here, elsewhere))
            cost, one, other = min(swaps, default=(0, "", ""))
            if cost < -_DUST:
                self.put(one, self.sides[other])
                self.put(other, side)

    def is_trained(self, name: str) -> bool:
        return self._counts[TRAINING][name, "images"] > 0

    def is_rare(self, name: str) -> bool:
        """One that chance would put on each side fifty times is never in the way of another."""
        return self.holders[name, "images"] * min(self._shares.values()) < 50

    def _absent(self) -> list[tuple[str, _Column]]:
        """From training, or from any side for a class that has images enough."""
        possible = (key for key in self._prices if not key[0] or self.holders[key[1]] >= len(self._shares))
        return [(side, column) for side, column in possible if not self._counts[side][column]]

    def _cost_of_swap(self, one: str, other: str) -> float:
        own, theirs = self.sides[one], self.sides[other]
        cost = self._cost(one, theirs)
        self.put(one, theirs)
        cost += self._cost(other, own)
        self.put(one, own)
        return cost

    def _cost(self, group: str, side: str) -> float:
        """Of moving the group to this side."""
        own = self.sides[group]
        return 0 if side == own else self._change(group, side, 1) + self._change(group, own, -1)

    def _change(self, group: str, side: str, sign: int) -> float:
        """In the cost, if the side gained or lost the group."""
        change, counts, share = 0.0, self._counts[side], self._shares[side]
        for column, amount in self._amounts[group].items():
            count, wanted = counts[column], share * self._totals[column]
            weight = self._weight_of_images if column == _IMAGES else 1
            change += weight * amount * (amount + 2 * sign * (count - wanted)) / wanted
            if not (count and count + sign * amount):
                change -= sign * self._prices.get((side, column), 0)
        return change


def _amounts(classes: Classes) -> dict[_Column, int]:
    amounts = {_IMAGES: 1}
    for name in sorted(classes):
        amounts |= {(name, "images"): 1, (name, "objects"): classes[name]}
    return amounts
