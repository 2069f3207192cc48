"""Sparse greedy regression. Smola & Bartlett (2001).

The posterior mean is f = Kα, where α minimises P(α) = ½ ‖y - Kα‖²/σ² + ½ αᵀKα. Every vector a gives a lower bound
D(a) = aᵀy - ½ aᵀ(K + σ²I)a on that minimum, so P - D says how far a sparse α is from the best.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesgp import models
from bayesgp.inference import warn
from bayesgp.kernels import Kernel
from bayesgp.linalg.algebra import JITTER
from bayesgp.linalg.iterative import product
from bayesgp.machines.base import Machine, bound, outcome_of, tuned
from bayesgp.posterior import Conjugate
from bayesgp.prediction.state import FitState
from bayesgp.priors import Hyper
from bayesgp.program.limits import require_memory
from bayesgp.terms import Nystrom
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.errors import Doubt, InputError
from bayesgp.utilities.parallel import one_blas_thread
from bayesgp.utilities.runtime import float64

GROWTH = 1.15  # of the subset between two lower bounds, each of which costs a product with K


class _Subset:
    """Ridge regression of y on the columns of K chosen so far, by rank-one updates. Everything is in units of σ.

    F holds the rows of a partial Cholesky factor of K, and G = R⁻¹F, where RRᵀ = I + FFᵀ. The fit is GᵀG y.
    """

    def __init__(self, kernel: Kernel, X: np.ndarray, y: np.ndarray, variance: float, size: int) -> None:
        self.kernel, self.X, self.variance, self.y = kernel, X, variance, y / np.sqrt(variance)
        self.left = kernel.diagonal(X) / variance  # the prior variance that F misses
        self.negligible, self.times = 10 * JITTER * self.left, product(kernel, X)
        self.F, self.G = np.empty((2, size, len(y)))
        self.residual = self.y.copy()
        self.rows: list[int] = []

    @property
    def open_rows(self) -> np.ndarray:
        """The rows that would still add something."""
        return np.flatnonzero(self.left > self.negligible)

    def add_best(self, pool: np.ndarray) -> None:
        """Add the row of `pool` that lowers P most."""
        k = len(self.rows)
        F, G = self.F[:k], self.G[:k]
        columns = self.kernel.entries(self.X, np.arange(len(self.y)), pool).T / self.variance
        features = (columns - F[:, pool].T @ F) / np.sqrt(self.left[pool, None])
        overlap = features @ G.T
        norms = np.sqrt(1 + np.maximum(np.sum(features**2, axis=1) - np.sum(overlap**2, axis=1), 0.0))
        best = np.argmax(np.abs(features @ self.residual) / norms)
        self.F[k], self.G[k] = features[best], (features[best] - overlap[best] @ G) / norms[best]
        self.residual -= (self.G[k] @ self.y) * self.G[k]
        self.left -= self.F[k] ** 2
        self.left[pool[best]] = 0.0
        self.rows.append(int(pool[best]))

    def bounds(self) -> tuple[float, float]:
        """P, and D at the best multiple of the residual, which is the dual solution once the fit is exact."""
        r = self.residual
        primal, curvature = 0.5 * r @ self.y, r @ r + r @ self.times(r[:, None])[:, 0] / self.variance
        return primal, 2 * primal**2 / curvature if primal else 0.0


@dataclass(frozen=True, eq=False, repr=False)
class GreedyFit(Machine):
    """`subset` holds the positions of the chosen rows, in the order of choice.

    `bounds` has one row for each check: the size of the subset, then the upper and lower bound on the least P.
    """

    subset: np.ndarray
    bounds: np.ndarray


@float64
def sparse_greedy(
    X: Any,
    y: Any,
    kernel: Kernel | None = None,
    *,
    noise: Hyper = None,
    mean: Hyper = None,
    gap: float = 0.002,
    max_size: int = 1000,
    candidates: int = 59,
    seed: int = 0,
) -> GreedyFit:
    """Regression with normal noise on a few rows, which are chosen one at a time for their fit to y.

    The prediction is that of `Nystrom` with this subset, so it adds back the variance that the subset misses.

    Smola & Bartlett (2001).

    Args:
        X, y, seed: as for `bayesgp.fit`.
        kernel, noise, mean: as for `models.gaussian`. Free values come from the full GP on at most 1,000 rows.
        gap: stop once the bounds on the negative log posterior differ by less than this share of their mean.
        max_size: the most rows to choose. Reaching it before the gap closes gives a warning.
        candidates: random rows tried at each step. The best of 59 is among the best 5% with probability 0.95.

    Returns:
        A `Fit` with `subset`, the positions of the chosen rows in order, and `bounds`, which has one row for each
        check: the size of the subset, and the upper and the lower bound.

    Raises:
        InputError: the data or an option is wrong, or the noise differs between rows.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.machines.sparse_greedy(x, y, bg.kernels.RBF(2.0, 1.0), noise=0.1)
        >>> print(fit.predict([1.5, 4.5]).mean.round(1))
        [ 1.  -0.9]
    """
    check_count("max_size", max_size)
    check_count("candidates", candidates)
    if not isinstance(gap, int | float) or not 0 <= gap < 2:
        raise InputError(f"gap must be at least 0 and below 2, and is {gap!r}.")
    program, inputs, target = bound(models.gaussian, X, y, seed, kernel=kernel, noise=noise, mean=mean)
    n, rng = program.shape[0], np.random.default_rng(seed)
    size = min(max_size, n)
    require_memory(8 * n * (2 * size + 4 * candidates), n, "Lower max_size.")
    with one_blas_thread():
        theta, doubts = tuned(program, rng)
        (kernels, rows, *_), (residual, variance) = program.gp(theta), program.exact_sites(theta)
        if np.ptp(variance):
            raise InputError("sparse_greedy needs one noise scale for all rows.")
        subset = _Subset(kernels[0], rows, np.asarray(residual), float(variance[0]), size)
        if not len(subset.open_rows):
            raise InputError("The kernel gives every row the variance 0, so there is nothing to fit.")
        history, lower, reached = [(0, 0.0, 0.0)], 0.0, np.inf
        while reached > gap and len(subset.rows) < size and len(pool := subset.open_rows):
            subset.add_best(np.resize(rng.choice(pool, min(candidates, len(pool)), replace=False), candidates))
            if (k := len(subset.rows)) >= min(size, GROWTH * history[-1][0]) or not len(subset.open_rows):
                upper, dual = subset.bounds()
                lower = max(lower, dual)
                reached = max(2 * (upper - lower) / (upper + lower), 0.0) if upper else 0.0
                history.append((k, upper, lower))
    if reached > gap and len(subset.open_rows):
        message = f"sparse_greedy stopped at {size} rows with a gap of {reached:.3g}. Raise max_size or gap."
        doubts.append(Doubt("rank_too_low", message, gap=reached))
    chosen = np.array(subset.rows)
    program = program.replace(approx=(Nystrom(len(chosen), subset=chosen),), rank=len(chosen))
    warn(doubts)
    outcome = outcome_of(program, theta, Conjugate(), doubts, size=len(chosen), gap=float(reached))
    settings = {"gap": gap, "max_size": max_size, "candidates": candidates}
    return GreedyFit("Sparse greedy", settings, seed, FitState(outcome, inputs, target), chosen, np.array(history[1:]))
