"""The Hilbert-space approximation: sines on a box, weighted by the spectral density. Solin & Särkkä (2020)."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from bayesgp.kernels import Group, Kernel, Periodic
from bayesgp.kernels.stationary import Stationary
from bayesgp.linalg import Factored, Functional, Sites, Tape, algebra
from bayesgp.linalg.columns import Columns, side_by_side
from bayesgp.linalg.fixed_gram import FixedGram
from bayesgp.linalg.functional import Remainder, Unexplained
from bayesgp.linalg.sensitivity import Sensitivity
from bayesgp.linalg.term import Term
from bayesgp.linalg.weight_space import KernelTerms, WeightSpace
from bayesgp.terms.base import Prior, Representation
from bayesgp.terms.spectral import Domain, NewLevels, expansion
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.arrays import Array, namespace
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.runtime import staged


@staged
def _expansion(kernel: Kernel, X: Array, domain: Domain) -> tuple[Array, Array]:
    """Ψ and s of all summands, side by side."""
    columns, scales = zip(*(expansion(summand, X, domain) for summand in kernel.terms))
    return jnp.concatenate(columns, axis=1), jnp.concatenate(scales)


def _scaled(kernel: Kernel, X: Array, domain: Domain) -> Array:
    columns, scales = _expansion(kernel, X, domain)
    return columns * scales


def _in_factor(kernel: Kernel, X: Array, domain: Domain, slopes: Array) -> Array:
    factor = _scaled(kernel, X, domain)
    return (slopes[:, : factor.shape[1]] * factor).sum()


def _groupings(kernel: Kernel) -> list[tuple[int, ...]]:
    return sorted({leaf.columns for leaf in kernel.leaves if isinstance(leaf, Group)})


class HilbertTerm(Term):
    """Φ = Ψ diag(s)."""

    X: Array
    domain: Domain

    def factor(self) -> Array:
        return _scaled(self.kernel, self.X, self.domain)

    @property
    def root(self) -> Array:
        scales = _expansion(self.kernel, self.X[:1], self.domain)[1]
        return namespace(scales).diag(scales)

    def features(self, functional: Functional) -> Array:
        summands = enumerate(self.kernel.terms)
        return side_by_side(
            [functional.apply(functools.partial(_scaled, own, domain=self.domain), j) for j, own in summands]
        )

    def pull_back(self, tape: Tape, X: Array, sensitivity: Sensitivity) -> None:
        in_factor = sensitivity.in_factor()
        for batch in algebra.batches(len(X)):
            tape.add(_in_factor, self.kernel, tape.take(X, batch), self.domain, in_factor(batch))

    def reachable(self, rows: np.ndarray) -> np.ndarray:
        """The variance with twice the sines. The walls of the box take variance that no number of them gives back."""
        finer, parts = self.domain._replace(times=2), np.array_split(rows, -(-len(rows) // 500))
        return np.concatenate([np.sum(_scaled(self.kernel, self.X[part], finer) ** 2, axis=1) for part in parts])


class HilbertSpace(WeightSpace):
    """The weights determine f at every row, but for the levels that the fit did not see."""

    def remainders(self, functional: Functional, features: list[Array]) -> list[Remainder]:
        domains = [own.border[0].domain for own in self.terms]  # type: ignore[attr-defined]
        found: list[Remainder] = []
        for k, own in enumerate(self.terms if any(domain.levels for domain in domains) else ()):
            new: list[Kernel] = [NewLevels(summand, domains[k]) for summand in own.kernel.terms]
            found.append(Unexplained(functools.reduce(operator.add, new), functional.of_kernel(k), features[k][:, :0]))
        return found


class Hilbert(Representation):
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
    resolution = "size"

    size: int | None = eqx.field(default=None, static=True)
    boundary: float = eqx.field(default=2.0, static=True)
    box: Array | None = None  # the lower and upper corner, shape (2, d)
    levels: tuple[Array, ...] = ()  # of each grouping
    has_fixed_columns: bool = eqx.field(default=False, static=True, kw_only=True)  # type: ignore[misc]
    fixed: FixedGram | None = None  # of Ψ, while a sampler runs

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
        return Domain(self.box, dict(zip(_groupings(kernel), self.levels)), self.size)

    @classmethod
    def build(cls, settled: Sequence[Self], prior: Prior, truncated: bool = False) -> Factored:
        terms = [
            KernelTerms(kernel, (HilbertTerm(tuple(range(len(kernel.terms))), kernel, prior.X, own.domain(kernel)),))
            for own, kernel in zip(settled, prior.kernels)
        ]
        return HilbertSpace.of(terms, prior.X, Columns(prior.loc.shape[1], ()), settled[0].fixed)

    def dimension(self, kernel: Kernel, X: Array) -> int:
        own = self.settle(kernel, np.asarray(X)) if self.box is None else self
        return len(_expansion(kernel, X[:1], own.domain(kernel))[1])

    def seen_at(self, priors: Sequence[Prior], k: int) -> Self:
        first, *others = (_expansion(each.kernels[k], each.X, self.domain(each.kernels[k]))[0] for each in priors)
        is_fixed = all(np.array_equal(first, other) for other in others)
        return dataclasses.replace(self, has_fixed_columns=is_fixed)  # type: ignore[call-arg]

    @classmethod
    def with_gram(cls, settled: Sequence[Self], prior: Prior, sites: Sites) -> tuple[Self, ...]:
        if not all(own.has_fixed_columns for own in settled):
            return tuple(settled)
        border = tuple(
            _expansion(kernel, prior.X, own.domain(kernel))[0] for own, kernel in zip(settled, prior.kernels)
        )
        fixed = FixedGram.of(Columns(prior.loc.shape[1], border), sites)
        return dataclasses.replace(settled[0], fixed=fixed), *settled[1:]  # type: ignore[call-arg]

    def move_work(self, n: int, rank: int) -> float:
        return 2 * rank**3 + 10 * n * rank if self.has_fixed_columns else super().move_work(n, rank)

    def outside(self, X: np.ndarray) -> np.ndarray:
        assert self.box is not None
        middle, half = self.box.mean(axis=0), (self.box[1] - self.box[0]) / 2
        return np.any(np.abs(X - middle) > half * (0.5 + 0.5 / self.boundary), axis=1)

    def __repr__(self) -> str:
        return f"Hilbert(size={self.size}, boundary={self.boundary})"
