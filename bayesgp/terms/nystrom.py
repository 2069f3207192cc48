"""The Nyström approximation K ≈ K_nm K_mm⁻¹ K_mn. Williams & Seeger (2001)."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import numpy as np

from bayesgp.kernels import Kernel
from bayesgp.linalg import ExactPosterior, ExactSites, Factored, Functional, Tape, algebra
from bayesgp.linalg.columns import Columns
from bayesgp.linalg.function_space import jittered_matrix
from bayesgp.linalg.sensitivity import Sensitivity
from bayesgp.linalg.term import Term
from bayesgp.linalg.weight_space import KernelTerms, WeightRegression, WeightSpace
from bayesgp.terms.base import Prior, Representation
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.arrays import Array, ByRow, on_host
from bayesgp.utilities.errors import InputError

POOL = 4  # candidates for each greedy choice


def _in_entries(kernel: Kernel, X: Array, Z: Array, rows: Array, subset: Array, G: Array, on_diagonal: ByRow) -> Array:
    return (G * kernel.between(X, Z, rows[:, None] == subset)).sum() + on_diagonal @ kernel.diagonal(X)


class NystromTerm(Term):
    """Φ = K_nm L⁻ᵀ, with K_mm = LLᵀ. So its design moves with θ."""

    X: Array
    subset: Array
    L: Array

    def _rows(self, rows: Array) -> Array:
        return algebra.forward_rows(self.L, self.kernel.entries(self.X, rows, self.subset))

    def factor(self) -> Array:
        rows = np.arange(len(self.X))
        if not on_host(self.L):
            return self._rows(rows)
        found = np.empty((len(rows), len(self.L)))
        for batch in algebra.batches(len(rows)):
            found[batch] = self._rows(rows[batch])
        return found

    def features(self, functional: Functional) -> Array:
        return algebra.forward_rows(self.L, functional.cross(self.kernel, self.X[self.subset]))

    def pull_back(self, tape: Tape, X: Array, sensitivity: Sensitivity) -> None:
        inverse, rows, weighted = algebra.lower_inverse(self.L), np.arange(len(X)), sensitivity.weighted
        G = -inverse.T @ sensitivity.whitened() @ inverse  # which is large enough for the jitter to count
        tape.add_matrix(self.kernel, X, self.subset, G + algebra.JITTER * np.diag(np.diag(G)))
        in_entries, Z = sensitivity.in_factor(after=inverse), tape.take(X, self.subset)
        on_diagonal = -0.5 * weighted.has_trace_term * weighted.W[:, 0, 0]
        for batch in algebra.batches(len(X)):
            slopes = (in_entries(batch), on_diagonal[batch])
            tape.add(_in_entries, self.kernel, tape.take(X, batch), Z, rows[batch], self.subset, *slopes)


class TracedRegression(WeightRegression):
    """With the term -½ Σ_i (K - ΦΦᵀ)_ii / variance_i, the log normaliser bounds that of K. Titsias (2009)."""

    has_trace_term: ClassVar[bool] = True

    def missed(self) -> ByRow:
        prior: Any = self.weights.covariance
        (factor,) = prior.factor.border
        held = np.vecdot(factor, factor) if on_host(factor) else (factor**2).sum(axis=1)
        return prior.terms[0].kernel.diagonal(prior.X) - held

    @property
    def trace_term(self) -> Array:
        return -0.5 * (self.missed() / self.sites.variance).sum()


class TracedSpace(WeightSpace):
    """A Nyström prior whose hyperparameters pay for the variance that it leaves out."""

    def regress(self, sites: ExactSites) -> ExactPosterior:
        return TracedRegression(**vars(super().regress(sites)))


class Nystrom(Representation):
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

    def for_fewer_rows(self) -> Representation:
        return Nystrom(self.rank, self.select, self.seed)

    def doubled(self) -> Representation:
        """It keeps this subset, and fills it up at random."""
        return Nystrom(2 * self.rank, "random", self.seed, self.subset)

    def settle(self, kernel: Kernel, X: np.ndarray) -> Self:
        rng, rows, rank = np.random.default_rng(self.seed), np.arange(len(X)), self.dimension(kernel, X)

        def propose(left: np.ndarray) -> np.ndarray:
            return rng.choice(rows, POOL, p=left / left.sum()) if self.select == "greedy" else np.array([left.argmax()])

        def columns(pool: np.ndarray) -> Array:
            return kernel.entries(X, rows, pool)

        chosen = rows[:0] if self.subset is None else self.subset
        if self.select != "random":
            chosen = algebra.pivoted_cholesky(columns, kernel.diagonal(X), rank, propose)[1]
        # Once this kernel is used up, random rows fill the subset: a shorter length-scale will need them.
        rest = rng.permutation(np.setdiff1d(rows, chosen))
        return dataclasses.replace(self, subset=np.r_[chosen, rest][:rank], traced=True)  # type: ignore[call-arg]

    @classmethod
    def build(cls, settled: Sequence[Self], prior: Prior, truncated: bool = False) -> Factored:
        terms = []
        for own, kernel in zip(settled, prior.kernels):
            assert own.subset is not None
            L = algebra.cholesky(jittered_matrix(kernel, prior.X[own.subset]))
            terms.append(
                KernelTerms(kernel, (NystromTerm(tuple(range(len(kernel.terms))), kernel, prior.X, own.subset, L),))
            )
        kind = TracedSpace if settled[0].traced else WeightSpace
        return kind.of(terms, prior.X, Columns(prior.loc.shape[1], ()))

    def dimension(self, kernel: Kernel, X: Array) -> int:
        return min(self.rank, len(X))

    def __repr__(self) -> str:
        return f"Nystrom(rank={self.rank}, select={self.select!r})"
