"""A fit's method run again on a changed program of the same shapes, which compiles nothing."""

import dataclasses

import numpy as np

from bayesgp.fits import Fit
from bayesgp.inference import method_of
from bayesgp.inference.samplers.methods import Markov
from bayesgp.inference.samplers.pilot import masked
from bayesgp.posterior import Outcome
from bayesgp.program import Program
from bayesgp.utilities.parallel import one_blas_thread

SHORT = {"warmup": 100, "draws": 300, "particles": 1000}  # the most that a refit takes of each setting
FOLD_WARMUP = 200  # draws, over the two chains that refit a fold


def refit(fit: Fit, program: Program, rng: np.random.Generator) -> Outcome:
    """A short, silent run."""
    changes = {name: min(fit.settings[name], most) for name, most in SHORT.items() if name in fit.settings}
    changes |= {"progress": False} if "progress" in fit.settings else {}
    with one_blas_thread():
        return dataclasses.replace(method_of(fit), **changes).run(program, rng)


def refit_fold(fit: Fit, keep: np.ndarray, draws: int, rng: np.random.Generator) -> Outcome:
    """The same on the rows where `keep` is 1. Two chains start from the pilot of all rows, and give `draws` in all."""
    method, program = method_of(fit), fit.state.program
    if not isinstance(method, Markov):
        return refit(fit, program.replace(keep=keep), rng)
    sizes = {"chains": 2, "warmup": FOLD_WARMUP // 2, "draws": max(draws // 2, 64), "progress": False}
    short = dataclasses.replace(method, **sizes)
    with one_blas_thread():
        return short.run(masked(program, keep), rng)


def without(program: Program, row: int) -> Program:
    """The program with one row left out of the likelihood."""
    return program.replace(keep=np.where(np.arange(len(program.keep)) == row, 0.0, program.keep))


def evenly(total: int, most: float) -> np.ndarray:
    """At most `most` of the numbers below `total`, evenly spaced."""
    count = int(min(total, most))
    return np.arange(count) * total // count
