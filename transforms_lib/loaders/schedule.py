"""Which epoch a loader is in, and how far through it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from transforms_lib.errors import InputError
from transforms_lib.loaders import order
from transforms_lib.loaders.items import Items


@dataclasses.dataclass
class Pass:
    seed: int
    epoch: int
    start: int  # in items, over all ranks
    batches: int = 0  # that were handed out
    is_whole: bool = False


@dataclasses.dataclass
class Schedule:
    items: Items
    seed: int
    shuffle: bool
    reshuffle: bool
    run_length: int
    dataset: str  # a digest of its ids and images
    epoch: int = 0
    _position: int = 0
    _resume_at: int = 0
    _counted: int = 0
    _announced: set[int] = dataclasses.field(default_factory=set)  # and not yet begun
    _latest: Pass | None = None  # since the epoch was last set

    def order(self, seed: int, epoch: int) -> Items:
        return order.shuffled(self.items, seed, epoch, self.run_length) if self.shuffle else self.items

    def begin(self) -> Pass:
        self.move_on()
        self._position, self._resume_at = self._resume_at, 0
        self._announced.discard(self.epoch)
        self._latest = Pass(self.seed, self.epoch, self._position)
        return self._latest

    def count_batch(self, current: Pass, step: int) -> None:
        current.batches += 1
        self._position = min(current.start + current.batches * step, len(self.items))

    def move_on(self) -> None:
        if self.reshuffle and self._latest and self._latest.is_whole:
            self.set_epoch(self.epoch + 1)

    def set_epoch(self, epoch: int) -> None:
        order.require_at_least(0, epoch=epoch)
        if epoch != self.epoch:
            self.epoch, self._resume_at = int(epoch), 0
        self._position, self._latest = self._resume_at, None

    def announce_epoch(self, epoch: int) -> None:
        """As `set_epoch`, and also for a pass that has yet to give a batch: Lightning begins one before it says."""
        self._announced.add(epoch)
        waiting = self._latest
        if not waiting or waiting.batches or waiting.is_whole:
            self.set_epoch(epoch)
        elif epoch != waiting.epoch:
            self.set_epoch(epoch)
            waiting.epoch, waiting.start, self._latest = self.epoch, 0, waiting

    def follow_count(self, passes: int) -> None:
        """For a wrapper that counts its own passes and knows of no resuming. Unless it was set, only a rise tells."""
        if passes in self._announced:
            self._announced.remove(passes)
            self.set_epoch(passes)
        elif passes > self._counted and self._latest and self.reshuffle:
            self.set_epoch(self.epoch + 1)
        self._counted = passes

    def state(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "epoch": self.epoch,
            "position": self._position,
            "dataset": self.dataset,
            **self._identity(),
        }

    def resume(self, state: Mapping[str, Any]) -> None:
        for name, value in self._identity().items():
            if state.get(name) != value:
                raise InputError(
                    f"The state was saved with {name}={state.get(name)!r} and this loader has {name}={value!r}, "
                    "so the epoch can't be resumed. Build the loader as before, or start anew with set_epoch."
                )
        if state.get("dataset", self.dataset) != self.dataset:
            raise InputError(
                "The state was saved on another dataset or split, where its position means other images. "
                "Load it there, or start anew with set_epoch."
            )
        self.seed, self.epoch, self._latest = state["seed"], state["epoch"], None
        self._position = self._resume_at = state["position"]

    def _identity(self) -> dict[str, Any]:
        return {"items": len(self.items), "shuffle": self.shuffle, "run_length": self.run_length}
