"""The exact covariance as an n × n matrix. Rasmussen & Williams (2006), chapter 2."""

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import numpy as np

from bayesgp.kernels import Kernel
from bayesgp.linalg import Covariance, Factored, algebra
from bayesgp.linalg.columns import Columns
from bayesgp.linalg.function_space import FunctionSpace
from bayesgp.linalg.weight_space import KernelTerms, WeightSpace
from bayesgp.terms.base import Prior, Representation
from bayesgp.terms.inducing import exact_at
from bayesgp.utilities.arrays import Array


class Dense(Representation):
    """The full n × n matrix, whatever the number of rows. A fit with `approx` left out may choose a cheaper equal.

    Each value of the hyperparameters costs n³. Rasmussen & Williams (2006), algorithm 2.1.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.Model(bg.models.gaussian, approx=bg.Dense()), x, y, bg.Exact())
        >>> fit.info["representation"]
        {'Intercept': 'dense', 'rbf': 'dense'}
    """

    exact = True
    starts_on_subset = True
    approximates = False

    nullity: int = eqx.field(static=True, default=0)  # without noise, the directions outside the span of K

    def interpolating(self, kernel: Kernel, X: np.ndarray) -> Self:
        """A kernel of few features has a cliff in its spectrum. A smooth one has none, and loses rank to repeats."""
        K = np.asarray(kernel.matrix(X))
        spectrum = np.linalg.eigvalsh(K)[::-1]
        rank = int(np.sum(spectrum > 1e-14 * len(K) * spectrum[0]))
        if rank == len(K) or spectrum[rank - 1] < 1e-7 * spectrum[0]:
            rank = len(np.unique(K, axis=0))
        return type(self)(nullity=len(K) - rank)

    @classmethod
    def build(cls, settled: Sequence[Self], prior: Prior, truncated: bool = False) -> Factored:
        """Every row is an inducing point, so Φ is the Cholesky factor of K."""
        terms = [KernelTerms(kernel, (exact_at(kernel, prior.X, algebra.JITTER),)) for kernel in prior.kernels]
        return WeightSpace.of(terms, prior.X, Columns(prior.loc.shape[1], (), triangular=True))

    @classmethod
    def for_normal_noise(cls, settled: Sequence[Self], prior: Prior) -> Covariance:
        return FunctionSpace(prior.kernels[0], prior.X, settled[0].nullity)

    def dimension(self, kernel: Kernel, X: Array) -> int:
        return len(X)

    def describe(self, kernel: Kernel, X: Array) -> list[str]:
        return ["dense"] * len(kernel.terms)

    def __repr__(self) -> str:
        return "Dense()"
