"""A holdout in which each class keeps its share, and is on every side.

Images start where the hash of their id puts them. Each then moves if that brings the classes nearer to their shares,
so most stay put.
"""

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec

from transforms_lib.images.geometry import Fit
from transforms_lib.records import Sample
from transforms_lib.selecting.holdout import Holdout, held_out_split, holdout_point
from transforms_lib.settings import Settings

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
    return collections.Counter(filter(None, (sample.class_name, *(item.name for item in objects))))


def pack_classes(samples: list[Sample], carved: Collection[str], settings: Settings) -> Iterator[bytes]:
    usable = (sample for sample in samples if sample.split in carved and not sample.dropped)
    yield msgspec.msgpack.encode([(sample.id, dict(classes_in(sample, settings))) for sample in usable])


def unpack_classes(packed: Iterable[bytes]) -> Iterator[tuple[str, Classes]]:
    return itertools.chain.from_iterable(map(msgspec.msgpack.decode, packed))


def on_its_side(sample: Sample, carved: Collection[str], sides: Mapping[str, str]) -> Sample:
    split = sample.split in carved and sides.get(sample.id)
    return msgspec.structs.replace(sample, split=split) if split else sample


def stratify(images: Iterable[tuple[str, Classes]], holdout: Holdout, settled: Mapping[str, str]) -> dict[str, str]:
    """The split of each id that is held out. `settled` has those that must keep theirs, with "" for training."""
    classes = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
    for image_id, own in images:
        classes[image_id].update(own)
    search = _Search(classes, {"": 1 - sum(dict(holdout).values()), **dict(sorted(holdout))})
    for image_id in classes:
        search.put(image_id, settled.get(image_id, held_out_split(image_id, holdout) or ""))
    free = sorted(classes.keys() - settled.keys(), key=lambda image_id: (holdout_point(image_id), image_id))
    holders = collections.defaultdict(list)
    for image_id in free:
        for name in classes[image_id]:
            holders[name].append(image_id)
    search.descend(free)
    search.cover([image_id for name in sorted(holders) if search.is_rare(name) for image_id in holders[name]])
    for name in sorted(holders) * _PASSES:
        search.exchange(name, holders[name])
    return {image_id: side for image_id, side in search.sides.items() if side}


class _Search:
    """Lowers a cost: the chi-square of the sides' counts against their shares, and a price for each absent class."""

    def __init__(self, classes: Mapping[str, Classes], shares: Mapping[str, float]) -> None:
        self.sides: dict[str, str] = {}
        self._shares = shares
        self._amounts = {image_id: _amounts(own) for image_id, own in classes.items()}
        self._totals = collections.Counter[_Column]()
        for amounts in self._amounts.values():
            self._totals.update(amounts)
        self._counts = {side: dict.fromkeys(self._totals, 0) for side in shares}
        self._weight_of_images = max(1, len(self._totals) / 8)
        # A class with too few images for all sides is wanted most in training, and matters less than any other.
        self._prices = {
            (side, column): _ABSENCE if total >= len(shares) else _ABSENCE / (50 if side else 10)
            for column, total in self._totals.items()
            if column[1] != "objects"
            for side in shares
        }

    def put(self, image_id: str, side: str) -> None:
        earlier, self.sides[image_id] = self.sides.get(image_id), side
        for column, amount in self._amounts[image_id].items():
            self._counts[side][column] += amount
            if earlier is not None:
                self._counts[earlier][column] -= amount

    def descend(self, image_ids: Sequence[str]) -> None:
        """Move each image where that lowers the cost."""
        for _ in range(_PASSES):
            has_moved = False
            for image_id in image_ids:
                cost, side = min((self._cost(image_id, side), side) for side in self._shares)
                if cost < -_DUST:
                    self.put(image_id, side)
                    has_moved = True
            if not has_moved:
                return

    def cover(self, image_ids: Sequence[str]) -> None:
        """Raise the price of what stays absent, which frees a search that is stuck. Ends on the best that was seen."""
        prices, best = dict(self._prices), {image_id: self.sides[image_id] for image_id in image_ids}
        lowest = sum(map(prices.__getitem__, self._absent()))
        for number in range(_ROUNDS):
            if not (absent := self._absent()):
                break
            for key in absent:
                self._prices[key] += prices[key]
            columns = {column for _, column in absent}
            helpful = (image_id for image_id in best if not columns.isdisjoint(self._amounts[image_id]))
            self.descend(sorted(helpful, key=lambda image_id: holdout_point(f"{number}:{image_id}")))  # lest it cycle
            if (price := sum(map(prices.__getitem__, self._absent()))) < lowest:
                lowest, best = price, {image_id: self.sides[image_id] for image_id in best}
        self._prices = prices
        for image_id, side in best.items():
            self.put(image_id, side)
        self.descend(list(best))

    def exchange(self, name: str, image_ids: Sequence[str]) -> None:
        """Swap two images of a class that is off its share, where moving either alone would not do."""
        column = name, "objects"
        for side, share in self._shares.items():
            wanted = share * self._totals[column]
            if abs(self._counts[side][column] - wanted) <= max(0.5, wanted / 20):
                continue
            here = [image_id for image_id in image_ids if self.sides[image_id] == side][:_PARTNERS]
            elsewhere = [image_id for image_id in image_ids if self.sides[image_id] != side][:_PARTNERS]
            swaps = ((self._cost_of_swap(*pair), *pair) for pair in itertools.product(here, elsewhere))
            cost, one, other = min(swaps, default=(0, "", ""))
            if cost < -_DUST:
                self.put(one, self.sides[other])
                self.put(other, side)

    def is_rare(self, name: str) -> bool:
        """One that chance would put on each side fifty times is never in the way of another."""
        return self._totals[name, "images"] * min(self._shares.values()) < 50

    def _absent(self) -> list[tuple[str, _Column]]:
        """From training, or from any side for a class that has images enough."""
        possible = (key for key in self._prices if not key[0] or self._totals[key[1]] >= len(self._shares))
        return [(side, column) for side, column in possible if not self._counts[side][column]]

    def _cost_of_swap(self, one: str, other: str) -> float:
        own, theirs = self.sides[one], self.sides[other]
        cost = self._cost(one, theirs)
        self.put(one, theirs)
        cost += self._cost(other, own)
        self.put(one, own)
        return cost

    def _cost(self, image_id: str, side: str) -> float:
        """Of moving the image to this side."""
        own = self.sides[image_id]
        return 0 if side == own else self._change(image_id, side, 1) + self._change(image_id, own, -1)

    def _change(self, image_id: str, side: str, sign: int) -> float:
        """In the cost, if the side gained or lost the image."""
        change, counts, share = 0.0, self._counts[side], self._shares[side]
        for column, amount in self._amounts[image_id].items():
            count, wanted = counts[column], share * self._totals[column]
            weight = self._weight_of_images if column is _IMAGES else 1
            change += weight * amount * (amount + 2 * sign * (count - wanted)) / wanted
            if not (count and count + sign * amount):
                change -= sign * self._prices.get((side, column), 0)
        return change


def _amounts(classes: Classes) -> dict[_Column, int]:
    amounts = {_IMAGES: 1}
    for name in sorted(classes):
        amounts |= {(name, "images"): 1, (name, "objects"): classes[name]}
    return amounts
