"""Vecchia's (1988) approximation for normal noise: each y is conditioned on its nearest earlier neighbours."""

import dataclasses
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.kernels import Kernel
from bayesgp.kernels.base import with_diagonal
from bayesgp.linalg import Conditional, Covariance, ExactPosterior, ExactSites, Functional, algebra
from bayesgp.linalg.algebra import backward, cholesky, forward
from bayesgp.terms.base import RecursiveRepresentation, Representation
from bayesgp.terms.neighbours import distance_scale, earlier_neighbours, kriged
from bayesgp.terms.sparse_sum import SparseSum
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.arrays import Array, ByRow, static
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.runtime import with_gradient

BATCH = 256  # rows whose blocks are held at once
MAX_NEIGHBOURS = 300


class _Innovation(NamedTuple):
    """Of the last row of a block, with residuals r."""

    weights: Array  # v, for which vᵀr is standard normal
    others: Array  # the block of the other rows, solved for their residuals, and then a 0


@jax.custom_batching.sequential_vmap  # for the reason of `in_turn`
def _solved(block: Array, r: Array) -> _Innovation:
    L, is_last = cholesky(block), np.arange(len(r)) == len(r) - 1
    white = jnp.stack([is_last.astype(r.dtype), jnp.where(is_last, 0.0, forward(L, r))], axis=1)
    return _Innovation(*backward(L, white).T)


class VecchiaCovariance(Covariance):
    """K + D through small blocks. The approximation is of y, so it serves normal noise only."""

    kernel: Kernel
    X: Array
    earlier: Array
    scale: Array
    neighbours: int = static()

    def regress(self, sites: ExactSites) -> ExactPosterior:
        diagonal = self.kernel.diagonal(self.X)
        floor = algebra.jittered(diagonal) - diagonal
        return VecchiaRegression(sites._replace(variance=jnp.maximum(sites.variance, floor)), self)


class VecchiaRegression(ExactPosterior):
    """The density of y is the product of each row's density given its earlier neighbours."""

    prior: VecchiaCovariance

    def _own(self, rows: Array) -> Array:
        return self.prior.kernel.diagonal(self.prior.X[rows]) + self.sites.variance[rows]

    def _block(self, rows: Array) -> Array:
        """K + D on `rows`. A row numbered -1 is padding, and independent of the rest."""
        real, X = rows >= 0, self.prior.X[rows]
        cross = jnp.where(real[:, None] & real, self.prior.kernel.cross(X, X), 0.0)
        return with_diagonal(cross, self._own(rows))

    def _innovation(self, i: Array) -> tuple[Array, Array, Array, _Innovation]:
        """Row i's neighbours and itself, their block, their residuals, and what follows from those two."""
        rows = jnp.append(self.prior.earlier[i], i)
        block, r = self._block(rows), self.sites.residual[rows]
        return rows, block, r, _solved(*jax.lax.stop_gradient((block, r)))

    @property
    def log_normaliser(self) -> Array:
        def term(i: Array) -> Array:
            _, block, r, (v, others) = self._innovation(i)
            z = v @ jax.lax.stop_gradient(r)
            gradient = jnp.outer(v, 0.5 * (z**2 - 1) * v + z * others)
            value = -0.5 * (z**2 + algebra.LOG_2PI) + jnp.log(v[-1])
            return with_gradient(value, jnp.sum(gradient * block) - z * (v @ r))

        n = len(self.prior.X)
        count = -(-n // BATCH)
        batches = jnp.arange(count * -(-n // count)).reshape(count, -1)
        # The gradient computes each batch again, which keeps memory flat in n.
        batch = jax.checkpoint(lambda rows: jax.vmap(term)(jnp.minimum(rows, n - 1)) @ (rows < n))
        return jnp.sum(jax.lax.map(batch, batches))

    def leave_one_out(self) -> tuple[ByRow, ByRow]:
        def term(i: Array) -> tuple[Array, Array, Array]:
            rows, _, r, (v, _) = self._innovation(i)
            return rows, v * (v @ r), v**2

        n = len(self.prior.X)
        rows, pull, precision = jax.lax.map(term, jnp.arange(n), batch_size=BATCH)
        pull, precision = (jnp.zeros(n).at[rows].add(part) for part in (pull, precision))
        return pull / precision, 1 / precision

    def functional(self, functional: Functional) -> Conditional:
        prior = self.prior
        variance = prior.kernel.diagonal(prior.X) + self.sites.variance
        error = kriged(prior.kernel, functional, prior.X, variance, prior.scale, 2 * prior.neighbours)
        return Conditional(jnp.sum(error.weights * self.sites.residual[error.near], axis=1)[:, None], None, (error,))


class Vecchia(RecursiveRepresentation):
    """Kriging from nearest neighbours, for rough kernels in a few columns.

    Each row is conditioned on `neighbours` earlier ones, and a new row on twice as many. Distance is measured in the
    prior's typical length-scales. Under normal noise the approximation is of y, in a seeded random order, and time and
    memory are linear in n. Under other noise it is of t, and in two columns time grows as n^1.5.

    p(y) ≈ Π_i p(y_i | y at the neighbours of i). Vecchia (1988).

    Args:
        neighbours: how many earlier rows each row is conditioned on.
        seed: of the order.

    Raises:
        InputError: `neighbours` or `seed` is not a whole number in range.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> model = bg.Model(bg.models.gaussian, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.1, approx=bg.Vecchia(3))
        >>> print(bg.fit(model, x, y, bg.Exact()).predict([1.5, 4.5]).mean.round(1))
        [ 1.  -0.9]
    """

    accepts_sites = False
    separates_terms = False
    resolution = "neighbours"

    neighbours: int = eqx.field(default=20, static=True)
    seed: int = eqx.field(default=0, static=True)
    earlier: Array | None = None  # each row's neighbours, shape (n, neighbours), padded with -1
    scale: Array | None = None  # what multiplies each column before distances are taken

    def __check_init__(self) -> None:
        check_count("neighbours", self.neighbours)
        check_count("seed", self.seed, least=0)
        if self.neighbours > MAX_NEIGHBOURS:
            raise InputError(f"neighbours may be at most {MAX_NEIGHBOURS}, and is {self.neighbours}.")

    def adapted(self, normal: bool) -> Representation:
        return self if normal else SparseSum(neighbours=self.neighbours)

    def for_fewer_rows(self) -> Representation:
        return Vecchia(self.neighbours, self.seed)

    def settle(self, kernel: Kernel, X: np.ndarray) -> Self:
        scale = distance_scale(kernel, X.shape[1])
        order = np.random.default_rng(self.seed).permutation(len(X))
        found = earlier_neighbours((X[order] - X[0]) * scale, min(self.neighbours, len(X) - 1))
        return dataclasses.replace(self, earlier=np.where(found < 0, -1, order[found])[np.argsort(order)], scale=scale)  # type: ignore[call-arg]

    def covariance(self, kernel: Kernel, X: Array) -> Covariance:
        return VecchiaCovariance(kernel, X, jnp.asarray(self.earlier), jnp.asarray(self.scale), self.neighbours)

    def dimension(self, kernel: Kernel, X: Array) -> int:
        return self.neighbours

    def __repr__(self) -> str:
        return f"Vecchia(neighbours={self.neighbours})"
