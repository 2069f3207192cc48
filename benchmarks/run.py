"""What a runner is given, what it hands back, and the clock that it uses."""

import os
import time
from dataclasses import dataclass

import numpy as np


class NotInstalledError(Exception):
    """The sampler cannot run in this environment."""


@dataclass(frozen=True)
class Settings:
    """The length of a chain. `warmup` is the peers'; bayesgp keeps its default."""

    warmup: int = 500
    draws: int = 1000
    seed: int = 0


class Stopwatch:
    """Wall and CPU seconds of a `with` block. CPU time well below wall time shows that the core was shared."""

    wall = 0.0
    cpu = 0.0

    def __enter__(self) -> "Stopwatch":
        self.wall, self.cpu = -time.perf_counter(), -_cpu_seconds()
        return self

    def __exit__(self, *_: object) -> None:
        self.wall += time.perf_counter()
        self.cpu += _cpu_seconds()


def _cpu_seconds() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


@dataclass(frozen=True)
class Run:
    """Draws by site, each of shape (chain, draw, ...), and their cost.

    `shared_seconds` is the part of a single chain's wall time that four chains would pay only once: compilation.
    """

    draws: dict[str, np.ndarray]
    divergences: int
    clock: Stopwatch
    versions: dict[str, str]
    shared_seconds: float = 0.0
