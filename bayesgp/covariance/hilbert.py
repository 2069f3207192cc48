"""The Hilbert-space approximation: sines on a box, weighted by the spectral density. Solin & Särkkä (2020)."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance.base import Approx, Covariance
from bayesgp.covariance.columns import Columns
from bayesgp.covariance.fixed import FixedColumns
from bayesgp.covariance.functional import Functional, Remainder, Unexplained
from bayesgp.covariance.nodal import NodalBasis
from bayesgp.covariance.sites import Sites
from bayesgp.covariance.spectral import Domain, NewLevels, expansion
from bayesgp.covariance.weight_space import Basis, WeightSpace
from bayesgp.kernels import Group, Kernel, Periodic
from bayesgp.kernels.stationary import Stationary
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.runtime import Held, compiled


def _expansion(kernel: Kernel, X: Array, domain: Domain) -> tuple[Array, Array]:
    """Ψ and s of all terms, side by side."""
    columns, scales = zip(*(expansion(term, X, domain) for term in kernel.terms))
    return jnp.concatenate(columns, axis=1), jnp.concatenate(scales)


def _groupings(kernel: Kernel) -> list[tuple[int, ...]]:
    return sorted({leaf.columns for leaf in kernel.leaves if isinstance(leaf, Group)})


class HilbertBasis(Basis):
    """Φ = Ψ diag(s)."""

    domain: Domain

    def features(self, functional: Functional) -> Array:
        def of_term(j: int) -> Array:
            return functional.apply(lambda X: operator.mul(*expansion(self.kernel.terms[j], X, self.domain)), j)

        return jnp.concatenate([of_term(j) for j in range(len(self.kernel.terms))], axis=1)

    def remainders(self, functional: Functional, features: Array) -> tuple[Remainder, ...]:
        if not self.domain.levels:
            return ()
        new: list[Kernel] = [NewLevels(term, self.domain) for term in self.kernel.terms]
        return (Unexplained(functools.reduce(operator.add, new), functional, features[:, :0]),)

    def reachable(self, rows: Array) -> Array:
        """With twice the sines. The walls of the box take variance that no number of them gives back."""

        def variance(x: Array) -> Array:
            return jnp.sum(operator.mul(*_expansion(self.kernel, x[None], self.domain._replace(times=2))) ** 2)

        return jax.lax.map(variance, self.X[rows])


@compiled
def _columns(approx: "Hilbert", kernel: Kernel, X: Array) -> Any:
    return _expansion(kernel, X, approx.domain(kernel))[0]


class Hilbert(Approx):
    """A prior spanned by `size` sines along each axis (by default 64, 24 or 10 in 1, 2 or 3 dimensions).

    They live on a box `boundary` times as wide as the training inputs, which is fixed when the fit starts. The prior
    variance falls to 0 at its walls, so new rows must lie nearer to the data than to them. A periodic term gets `size`
    harmonics (by default 20), a grouping a column for each level, and a product every product of its factors' columns.

    k(x, x') ≈ Σ_j S(ω_j) φ_j(x) φ_j(x'), with S the kernel's spectral density. Solin & Särkkä (2020).

    Args:
        size: the number of sines along each axis. Short length-scales need more.
        boundary: the width of the box over that of the training inputs.

    Raises:
        InputError: `size` is not a positive whole number, or `boundary` is not above 1.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> model = bg.Model(bg.models.gaussian, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.1, approx=bg.Hilbert(16))
        >>> print(bg.fit(model, x, y, bg.Exact()).predict([1.5, 4.5]).mean.round(1))
        [ 1.  -0.9]
    """

    low_rank = True
    bounded = True
    resolution = "size"

    size: int | None = eqx.field(default=None, static=True)
    boundary: float = eqx.field(default=2.0, static=True)
    box: Array | None = None  # the lower and upper corner, shape (2, d)
    levels: tuple[Array, ...] = ()  # of each grouping

    def __check_init__(self) -> None:
        if self.size is not None:
            check_count("size", self.size)
        if not self.boundary > 1:
            raise InputError(f"boundary must be above 1, and is {self.boundary}.")

    def settle(self, kernel: Kernel, X: np.ndarray) -> Self:
        middle, half = (X.max(axis=0) + X.min(axis=0)) / 2, np.ptp(X, axis=0) / 2
        box = middle + self.boundary * np.where(half > 0, half, 1.0) * np.array([[-1.0], [1.0]])
        walled = [leaf for leaf in kernel.leaves if isinstance(leaf, Stationary) and not isinstance(leaf, Periodic)]
        free = np.setdiff1d(np.arange(X.shape[1]), [j for leaf in walled for j in leaf.columns])
        box[:, free] = np.finfo(float).max / 4 * np.array([[-1.0], [1.0]])
        levels = tuple(np.unique(X[:, list(columns)], axis=0) for columns in _groupings(kernel))
        return dataclasses.replace(self, box=box, levels=levels)  # type: ignore[call-arg]

    def domain(self, kernel: Kernel) -> Domain:
        """What `settle` found. For the library's own use."""
        return Domain(jnp.asarray(self.box), dict(zip(_groupings(kernel), self.levels)), self.size)

    @classmethod
    def build(cls, settled: Sequence[Self], kernels: Sequence[Kernel], X: Array, outputs: int) -> Covariance:
        domains = [each.domain(kernel) for each, kernel in zip(settled, kernels)]
        bases = [HilbertBasis(k, X, operator.mul(*_expansion(k, X, own)), own) for k, own in zip(kernels, domains)]
        return WeightSpace(tuple(bases), outputs)

    def dimension(self, kernel: Kernel, X: Array) -> int:
        own = self.settle(kernel, np.asarray(X)) if self.box is None else self
        return eqx.filter_eval_shape(lambda: _expansion(kernel, X[:1], own.domain(kernel))[1]).size

    def on_fixed_columns(self, kernels: Sequence[Kernel], X: np.ndarray) -> Approx:
        first, *others = (_columns(self, kernel, X) for kernel in kernels)
        if not all(np.array_equal(first, other) for other in others):
            return self
        return ScaledColumns(self, Columns(np.arange(first.shape[1]), first))

    def outside(self, X: np.ndarray) -> np.ndarray:
        assert self.box is not None
        middle, half = self.box.mean(axis=0), (self.box[1] - self.box[0]) / 2
        return np.any(np.abs(X - middle) > half * (0.5 + 0.5 / self.boundary), axis=1)

    def __repr__(self) -> str:
        return f"Hilbert(size={self.size}, boundary={self.boundary})"


class ScaledColumns(Approx):
    """A `Hilbert` prior of one kernel whose Ψ does not depend on θ, with the same weights. Samplers move on it."""

    has_fixed_columns = True

    hilbert: Hilbert
    columns: Columns  # Ψ

    @classmethod
    def build(cls, settled: Sequence[Self], kernels: Sequence[Kernel], X: Array, outputs: int) -> Covariance:
        (own,), (kernel,) = settled, kernels
        domain = own.hilbert.domain(kernel)
        scales = HilbertBasis(kernel, X, jnp.diag(_expansion(kernel, X[:1], domain)[1]), domain)
        basis = NodalBasis(kernel, X, scales, None, (tuple(range(len(kernel.terms))), ()))
        return FixedColumns((basis,), Held(own.columns), outputs)

    def dimension(self, kernel: Kernel, X: Array) -> int:
        return len(self.columns.nodes)

    def move_work(self, n: int, rank: int) -> float:
        return 2 * rank**3 + 10 * n * rank

    def expecting(self, sites: Sites) -> Self:
        return type(self)(self.hilbert, self.columns.expecting(sites))
