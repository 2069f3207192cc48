"""The Nyström approximation K ≈ K_nm K_mm⁻¹ K_mn. Williams & Seeger (2001)."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance import algebra
from bayesgp.covariance.base import Approx, Covariance, ExactPosterior
from bayesgp.covariance.dense import jittered_root
from bayesgp.covariance.functional import Functional
from bayesgp.covariance.sites import ExactSites
from bayesgp.covariance.weight_space import Basis, WeightRegression, WeightSpace
from bayesgp.kernels import Kernel
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.runtime import compiled

POOL = 4  # candidates for each greedy choice


def entries(kernel: Kernel, X: Array, rows: Array, subset: Array) -> Array:
    """K[rows, subset], with each row's own variance where the two meet."""
    return jnp.where(rows[:, None] == subset, kernel.diagonal(X[subset]), kernel.cross(X[rows], X[subset]))


host_entries = compiled(entries)


@compiled
def host_diagonal(kernel: Kernel, X: Array) -> Array:
    return kernel.diagonal(X)


class NystromBasis(Basis):
    """Φ = K_nm L⁻ᵀ, with K_mm = LLᵀ."""

    subset: Array
    root: Array  # L

    def __init__(self, kernel: Kernel, X: Array, subset: Array) -> None:
        self.kernel, self.X, self.subset = kernel, X, subset
        self.root = jittered_root(kernel, X[subset])
        self.factor = self.rows(jnp.arange(len(X)))

    def features(self, functional: Functional) -> Array:
        return algebra.forward(self.root, functional.cross(self.kernel, self.X[self.subset]).T).T

    def rows(self, rows: Array) -> Array:
        return algebra.forward(self.root, entries(self.kernel, self.X, rows, self.subset).T).T


class TracedRegression(WeightRegression):
    """With the term -½ Σ_i (K - ΦΦᵀ)_ii / variance_i, the log normaliser bounds that of K. Titsias (2009)."""

    @property
    def trace_term(self) -> Array:
        (basis,) = self.weights.covariance.bases
        whole = jnp.sum(basis.kernel.diagonal(basis.X) / self.sites.variance)
        held = jnp.trace(self.precision) - len(self.precision)
        return -0.5 * (whole - held)


class TracedCovariance(WeightSpace):
    """A Nyström prior whose hyperparameters pay for the variance that it leaves out."""

    def regress(self, sites: ExactSites) -> ExactPosterior:
        return TracedRegression(**vars(super().regress(sites)))


class Nystrom(Approx):
    """A prior of rank `rank`, spanned by the kernel at a subset of the rows. Predictions add back what it misses.

    K ≈ K_nm K_mm⁻¹ K_mn for m = `rank` rows, at a cost of n m². Williams & Seeger (2001). Under normal noise,
    hyperparameters are learnt with the trace term of Titsias (2009), so that they cannot gain from what is missed.

    Args:
        rank: the number of rows in the subset.
        select: "random"; "pivoted", the row with most variance left; or "greedy", the row of a small random pool that
            removes most variance from all rows.
        seed: of that choice.

    Raises:
        InputError: `rank` or `seed` is not a whole number in range, or `select` is none of the three.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> model = bg.Model(bg.models.gaussian, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.1, approx=bg.Nystrom(5))
        >>> print(bg.fit(model, x, y, bg.Exact()).predict([1.5, 4.5]).mean.round(1))
        [ 1.  -0.9]
    """

    low_rank = True

    rank: int = eqx.field(static=True)
    select: str = eqx.field(default="greedy", static=True)
    seed: int = eqx.field(default=0, static=True)
    subset: Array | None = None  # row numbers, chosen when the fit starts
    traced: bool = eqx.field(default=False, static=True)  # set then too: a fit saved without the term keeps its target

    def __check_init__(self) -> None:
        check_count("rank", self.rank)
        check_count("seed", self.seed, least=0)
        if self.select not in ("random", "pivoted", "greedy"):
            raise InputError(f"select must be 'random', 'pivoted' or 'greedy', and is {self.select!r}.")

    def for_fewer_rows(self) -> Approx:
        return Nystrom(self.rank, self.select, self.seed)

    def doubled(self) -> Approx:
        """It keeps this subset, and fills it up at random."""
        return Nystrom(2 * self.rank, "random", self.seed, self.subset)

    def settle(self, kernel: Kernel, X: np.ndarray) -> Self:
        rng, rows, rank = np.random.default_rng(self.seed), np.arange(len(X)), self.dimension(kernel, X)

        def propose(left: np.ndarray) -> np.ndarray:
            return rng.choice(rows, POOL, p=left / left.sum()) if self.select == "greedy" else np.array([left.argmax()])

        def columns(pool: np.ndarray) -> Array:
            return host_entries(kernel, X, rows, pool)

        chosen = rows[:0] if self.subset is None else self.subset
        if self.select != "random":
            chosen = algebra.pivoted_cholesky(columns, host_diagonal(kernel, X), rank, propose)[1]
        # Once this kernel is used up, random rows fill the subset: a shorter length-scale will need them.
        rest = rng.permutation(np.setdiff1d(rows, chosen))
        return dataclasses.replace(self, subset=np.r_[chosen, rest][:rank], traced=True)  # type: ignore[call-arg]

    @classmethod
    def build(cls, settled: Sequence[Self], kernels: Sequence[Kernel], X: Array, outputs: int) -> Covariance:
        bases = (NystromBasis(kernel, X, jnp.asarray(each.subset)) for each, kernel in zip(settled, kernels))
        kind = TracedCovariance if settled[0].traced else WeightSpace
        return kind(tuple(bases), outputs)

    def dimension(self, kernel: Kernel, X: Array) -> int:
        return min(self.rank, len(X))

    def __repr__(self) -> str:
        return f"Nystrom(rank={self.rank}, select={self.select!r})"
