"""Vecchia's (1988) approximation for normal noise: each y is conditioned on its nearest earlier neighbours."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from bayesgp.arguments import check_count
from bayesgp.arrays import Array, ByRow
from bayesgp.covariance import algebra
from bayesgp.covariance.algebra import backward, cholesky, forward
from bayesgp.covariance.base import Approx, Covariance, ExactPosterior
from bayesgp.covariance.functional import Conditional, Functional
from bayesgp.covariance.sites import ExactSites
from bayesgp.errors import InputError
from bayesgp.kernels import Kernel
from bayesgp.kernels.stationary import Stationary
from bayesgp.runtime import with_gradient

MAX_NEIGHBOURS = 300


def earlier_neighbours(points: np.ndarray, count: int) -> np.ndarray:
    """For each point the `count` nearest among those before it, shape (n, count), padded with -1."""
    n = len(points)
    found = np.full((n, count), -1)
    end = n
    while end > 1:  # for points in the later half of a prefix, at least half of the prefix is earlier
        tree, open_rows, k = KDTree(points[:end]), np.arange(end // 2, end), 2 * count + 1
        while len(open_rows):
            near = tree.query(points[open_rows], np.arange(1, min(k, end) + 1))[1]
            earlier = near < open_rows[:, None]
            best = np.take_along_axis(np.where(earlier, near, -1), np.argsort(~earlier, axis=1, kind="stable"), axis=1)
            found[open_rows, : min(count, best.shape[1])] = best[:, :count]
            open_rows, k = open_rows[earlier.sum(axis=1) < np.minimum(count, open_rows)], 2 * k
        end //= 2
    return found


class KrigingError(eqx.Module):
    """The `Remainder` of predicting each of m functionals from its own k neighbours."""

    kernel: Kernel
    functional: Functional
    near: Array  # the neighbours' row numbers, (m, k)
    inputs: Array  # those rows, (m, k, d)
    weights: Array  # (m, k)
    own: Array  # the neighbours' variance with noise, (m, k)
    explained: Array  # variance, (m,)

    def prior_variance(self) -> Array:
        return self.functional.variance(self.kernel)

    def variance(self) -> Array:
        return jnp.maximum(self.prior_variance() - self.explained, 0.0)

    def columns(self, rows: Array) -> Array:
        (m, k), kernel = self.near.shape, self.kernel
        neighbours = self.inputs.reshape(m * k, -1)

        def column(j: Array) -> Array:
            one, inputs, weights = self.functional.take(j[None]), self.inputs[j], self.weights[j]
            among = kernel.cross(neighbours, inputs).reshape(m, k, k)
            among = jnp.where(self.near[:, :, None] == self.near[j], self.own[j], among)
            # The covariance of error j with each functional, and with each of their neighbours.
            direct = self.functional.covariance(kernel, one)[:, 0] - self.functional.cross(kernel, inputs) @ weights
            indirect = one.cross(kernel, neighbours).reshape(m, k) - among @ weights
            return jnp.where(jnp.arange(m) == j, self.variance(), direct - jnp.sum(self.weights * indirect, axis=1))

        return jax.lax.map(column, rows).T


class VecchiaCovariance(Covariance):
    """K + D through small blocks. The approximation is of y, so it serves normal noise only."""

    kernel: Kernel
    X: Array
    earlier: Array
    scale: Array
    neighbours: int = eqx.field(static=True)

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
        return algebra.with_diagonal(cross, self._own(rows))

    def _innovation(self, i: Array) -> tuple[Array, Array, Array, Array, Array]:
        """Row i's neighbours and itself, their block, residuals and factor, and v with vᵀr standard normal."""
        rows = jnp.append(self.prior.earlier[i], i)
        block = self._block(rows)
        L = cholesky(jax.lax.stop_gradient(block))
        return rows, block, self.sites.residual[rows], L, backward(L, jnp.zeros(len(rows)).at[-1].set(1.0))

    @property
    def log_normaliser(self) -> Array:
        def term(i: Array) -> Array:
            _, block, r, L, v = self._innovation(i)
            white = forward(L, jax.lax.stop_gradient(r))
            z, others = white[-1], backward(L, white.at[-1].set(0.0))
            gradient = jnp.outer(v, 0.5 * (z**2 - 1) * v + z * others)
            value = -0.5 * (z**2 + algebra.LOG_2PI) - jnp.log(L[-1, -1])
            return with_gradient(value, jnp.sum(gradient * block) - z * (v @ r))

        return algebra.sum_over_rows(lambda rows, real: jax.vmap(term)(rows) @ real, len(self.prior.X), 256)

    def leave_one_out(self) -> tuple[ByRow, ByRow]:
        def term(i: Array) -> tuple[Array, Array, Array]:
            rows, _, r, _, v = self._innovation(i)
            return rows, v * (v @ r), v**2

        n = len(self.prior.X)
        rows, pull, precision = jax.lax.map(term, jnp.arange(n), batch_size=256)
        pull, precision = (jnp.zeros(n).at[rows].add(part) for part in (pull, precision))
        return pull / precision, 1 / precision

    def _near(self, functional: Functional) -> Array:
        """The training rows nearest to any of each functional's points, shape (m, k), with -1 for a repeat."""
        X, scale, (points, m, d) = self.prior.X, self.prior.scale, functional.points.shape
        count = min(2 * self.prior.neighbours, len(X))
        new = (functional.points.transpose(1, 0, 2).reshape(-1, d) - X[0]) * scale
        shape = jax.ShapeDtypeStruct((len(new), count), jnp.int32)
        near = jnp.sort(jax.pure_callback(_nearest, shape, (X - X[0]) * scale, new, np.zeros(count)).reshape(m, -1))
        return near if points == 1 else jnp.where(jnp.diff(near, prepend=-1) == 0, -1, near)

    def functional(self, functional: Functional) -> Conditional:
        kernel, X = self.prior.kernel, self.prior.X

        def krige(i: Array, near: Array) -> tuple[Array, Array, Array]:
            L = cholesky(self._block(near))
            white = forward(L, functional.take(i[None]).cross(kernel, X[near])[0] * (near >= 0))
            return backward(L, white), self._own(near), white @ white

        near = self._near(functional)
        weights, own, explained = jax.vmap(krige)(jnp.arange(len(near)), near)
        error = KrigingError(kernel, functional, near, X[near], weights, own, explained)
        return Conditional(jnp.sum(weights * self.sites.residual[near], axis=1)[:, None], None, (error,))


def _nearest(points: Array, new: Array, slots: Array) -> np.ndarray:
    tree = KDTree(np.asarray(points), balanced_tree=False)
    return tree.query(np.asarray(new), np.arange(1, len(slots) + 1))[1].astype(np.int32)


class Vecchia(Approx):
    """Kriging from nearest neighbours, for normal noise. Time and memory are linear in n.

    The rows are put in a seeded random order. Each is conditioned on `neighbours` earlier ones, and a new row on twice
    as many. Distance is measured in the prior's typical length-scales.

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

    def settle(self, kernel: Kernel, X: np.ndarray) -> Self:
        scale = np.zeros(X.shape[1])
        for leaf in kernel.leaves:
            if isinstance(leaf, Stationary):
                columns = list(leaf.columns)
                scale[columns] = np.maximum(scale[columns], 1 / np.asarray(getattr(leaf, "period", leaf.lengthscale)))
        if not scale.any():
            raise InputError("Vecchia needs a kernel with a length-scale. For this one use approx=Nystrom(rank).")
        order = np.random.default_rng(self.seed).permutation(len(X))
        found = earlier_neighbours((X[order] - X[0]) * scale, min(self.neighbours, len(X) - 1))
        return dataclasses.replace(self, earlier=np.where(found < 0, -1, order[found])[np.argsort(order)], scale=scale)  # type: ignore[call-arg]

    @classmethod
    def build(cls, settled: Sequence[Self], kernels: Sequence[Kernel], X: Array, outputs: int) -> Covariance:
        (own,), (kernel,) = settled, kernels
        return VecchiaCovariance(kernel, X, jnp.asarray(own.earlier), jnp.asarray(own.scale), own.neighbours)

    def dimension(self, kernel: Kernel, X: Array) -> int:
        return self.neighbours

    def __repr__(self) -> str:
        return f"Vecchia(neighbours={self.neighbours})"
