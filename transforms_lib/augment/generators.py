"""The global generators that transforms draw from: Python's, numpy's and, where it is loaded, torch's."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

States = tuple[Any, Any, Any]


def states() -> States:
    torch = sys.modules.get("torch")
    return random.getstate(), np.random.get_state(), torch and torch.get_rng_state()


def restore(saved: States) -> None:
    random.setstate(saved[0])
    np.random.set_state(saved[1])
    if saved[2] is not None:
        sys.modules["torch"].set_rng_state(saved[2])


@contextmanager
def borrowed() -> Iterator[None]:
    """Whatever is drawn within, they are handed back as they were."""
    saved = states()
    try:
        yield
    finally:
        restore(saved)


@contextmanager
def seeded(entropy: tuple[int, ...]) -> Iterator[None]:
    with borrowed():
        seeds = np.random.SeedSequence(entropy).generate_state(3).tolist()
        random.seed(seeds[0])
        np.random.seed(seeds[1])
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seeds[2])
        yield
