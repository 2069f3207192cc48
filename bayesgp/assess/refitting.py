"""A fit's method run again on a changed program: without some rows, or under wider priors."""

import dataclasses
from typing import Any

import numpy as np

from bayesgp.fits import Fit
from bayesgp.inference import method_of
from bayesgp.posterior import Outcome
from bayesgp.program import Program
from bayesgp.utilities.parallel import one_blas_thread

WARMUP, CHAINS, DRAWS, PARTICLES = 100, 2, 1200, 1000  # the most that a refit takes; the draws are over all chains


def refit(fit: Fit, program: Program, rng: np.random.Generator, draws: int = DRAWS) -> Outcome:
    """A short, silent run."""
    most = {"warmup": WARMUP, "chains": CHAINS, "draws": max(draws // CHAINS, 64), "particles": PARTICLES}
    changes: dict[str, Any] = {name: min(fit.settings[name], most[name]) for name in most.keys() & fit.settings.keys()}
    if "progress" in fit.settings:
        changes["progress"] = False
    with one_blas_thread():
        return dataclasses.replace(method_of(fit), **changes).run(program, rng)


def without(program: Program, row: int) -> Program:
    """The program with one row left out of the likelihood."""
    return program.replace(keep=np.where(np.arange(len(program.keep)) == row, 0.0, program.keep))


def evenly(total: int, most: float) -> np.ndarray:
    """At most `most` of the numbers below `total`, evenly spaced."""
    count = int(min(total, most))
    return np.arange(count) * total // count
