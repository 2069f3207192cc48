"""The Nyström approximation K ≈ K_nm K_mm⁻¹ K_mn. Williams & Seeger (2001)."""

import dataclasses
from functools import cached_property
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance import algebra
from bayesgp.covariance.base import Approx, Covariance, check_count
from bayesgp.errors import InputError
from bayesgp.kernels import Kernel
from bayesgp.runtime import Array, compiled

POOL = 4  # candidates for each greedy choice


def entries(kernel: Kernel, X: Array, rows: Array, subset: Array) -> Array:
    """K[rows, subset], with each row's own variance where the two meet."""
    return jnp.where(rows[:, None] == subset, kernel.diagonal(X[subset]), kernel.cross(X[rows], X[subset]))


host_entries = compiled(entries)


@compiled
def host_diagonal(kernel: Kernel, X: Array) -> Array:
    return kernel.diagonal(X)


class NystromCovariance(Covariance):
    """Φ = K_nm L⁻ᵀ, with K_mm = LLᵀ."""

    @cached_property
    def root(self) -> Array:
        Z = self.X[self.approx.subset]
        diagonal = algebra.jittered(self.kernel.diagonal(Z))
        return algebra.cholesky(algebra.with_diagonal(self.kernel.cross(Z, Z), diagonal))

    def prepare(self) -> Self:
        _ = self.root
        return self

    def features(self, X: Array) -> Array:
        return algebra.forward(self.root, self.kernel.cross(X, self.X[self.approx.subset]).T).T

    def rows(self, rows: Array) -> Array:
        return algebra.forward(self.root, entries(self.kernel, self.X, rows, self.approx.subset).T).T


class Nystrom(Approx):
    """A prior of rank `rank`, spanned by the kernel at a subset of the rows. Predictions add back what it misses.

    `select` chooses the subset: "random"; "pivoted", the row with most variance left; or "greedy", the row of a small
    random pool that removes most variance from all rows.
    """

    rank: int = eqx.field(static=True)
    select: str = eqx.field(default="greedy", static=True)
    seed: int = eqx.field(default=0, static=True)
    subset: Array = None  # row numbers, chosen when the fit starts

    def __check_init__(self) -> None:
        check_count("rank", self.rank)
        check_count("seed", self.seed, least=0)
        if self.select not in ("random", "pivoted", "greedy"):
            raise InputError(f"select must be 'random', 'pivoted' or 'greedy', and is {self.select!r}.")

    def settle(self, kernel: Kernel, X: np.ndarray) -> Self:
        rng, rows, rank = np.random.default_rng(self.seed), np.arange(len(X)), self.width(kernel, X)

        def propose(left: np.ndarray) -> np.ndarray:
            return rng.choice(rows, POOL, p=left / left.sum()) if self.select == "greedy" else np.array([left.argmax()])

        def columns(pool: np.ndarray) -> np.ndarray:
            return host_entries(kernel, X, rows, pool)

        chosen = rows[:0]
        if self.select != "random":
            chosen = algebra.pivoted_cholesky(columns, host_diagonal(kernel, X), rank, propose)[1]
        # Once this kernel is used up, random rows fill the subset: a shorter length-scale will need them.
        rest = rng.permutation(np.setdiff1d(rows, chosen))
        return dataclasses.replace(self, subset=np.r_[chosen, rest][:rank])  # type: ignore[call-arg]

    def build(self, kernel: Kernel, X: Array) -> Covariance:
        return NystromCovariance(kernel, X, self)

    def width(self, kernel: Kernel, X: Array) -> int:
        return min(self.rank, len(X))

    def __repr__(self) -> str:
        return f"Nystrom(rank={self.rank}, select={self.select!r})"
