"""Vecchia's (1988) approximation for normal noise: each y is conditioned on its nearest earlier neighbours."""

import dataclasses
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from bayesgp.covariance import algebra
from bayesgp.covariance.algebra import backward, cholesky, forward
from bayesgp.covariance.base import Approx, Conditional, Covariance, check_count
from bayesgp.errors import InputError
from bayesgp.kernels import Kernel
from bayesgp.kernels.stationary import Stationary
from bayesgp.runtime import Array, with_gradient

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
    """The joint error of predicting each of m new rows from its own neighbours."""

    kernel: Kernel
    X: Array  # the new rows, (m, d)
    near: Array  # their neighbours' row numbers, (m, k)
    inputs: Array  # those rows, (m, k, d)
    weights: Array  # (m, k)
    own: Array  # the neighbours' variance with noise, (m, k)
    error: Array  # (m,)

    def variance(self) -> Array:
        """The diagonal, shape (m,)."""
        return self.error

    def columns(self, rows: Array) -> Array:
        """The covariance of all m errors with those numbered `rows`, shape (m, len(rows))."""
        m, k = self.near.shape
        points = jnp.concatenate([self.X[:, None], self.inputs], axis=1)
        numbers = jnp.concatenate([-1 - jnp.arange(m)[:, None], self.near], axis=1)
        signs = jnp.concatenate([jnp.ones((m, 1)), -self.weights], axis=1)
        own = jnp.concatenate([self.kernel.diagonal(self.X)[:, None], self.own], axis=1)

        def column(j: Array) -> Array:
            cross = self.kernel.cross(points.reshape(m * (k + 1), -1), points[j]).reshape(m, k + 1, k + 1)
            return jnp.sum(signs * (jnp.where(numbers[:, :, None] == numbers[j], own[j], cross) @ signs[j]), axis=1)

        return jax.lax.map(column, rows).T


class VecchiaCovariance(Covariance):
    """K + D through small blocks. It has no factor Φ, so it serves normal noise only."""

    def _own(self, rows: Array, variance: Array) -> Array:
        diagonal = self.kernel.diagonal(self.X[rows])
        return jnp.maximum(diagonal + variance[rows], algebra.jittered(diagonal))

    def _block(self, rows: Array, variance: Array) -> Array:
        """K + D on `rows`. A row numbered -1 is padding, and independent of the rest."""
        real = rows >= 0
        cross = jnp.where(real[:, None] & real, self.kernel.cross(self.X[rows], self.X[rows]), 0.0)
        return algebra.with_diagonal(cross, self._own(rows, variance))

    def _innovation(self, i: Array, residual: Array, variance: Array) -> tuple[Array, Array, Array, Array, Array]:
        """Row i's neighbours and itself, their block, residuals and factor, and v with vᵀr standard normal."""
        rows = jnp.append(self.approx.earlier[i], i)
        block = self._block(rows, variance)
        L = cholesky(jax.lax.stop_gradient(block))
        return rows, block, residual[rows], L, backward(L, jnp.zeros(len(rows)).at[-1].set(1.0))

    def log_marginal(self, residual: Array, variance: Array) -> Array:
        def term(i: Array) -> Array:
            _, block, r, L, v = self._innovation(i, residual, variance)
            white = forward(L, jax.lax.stop_gradient(r))
            z, others = white[-1], backward(L, white.at[-1].set(0.0))
            gradient = jnp.outer(v, 0.5 * (z**2 - 1) * v + z * others)
            value = -0.5 * (z**2 + algebra.LOG_2PI) - jnp.log(L[-1, -1])
            return with_gradient(value, jnp.sum(gradient * block) - z * (v @ r))

        return algebra.sum_over_rows(lambda rows, real: jax.vmap(term)(rows) @ real, len(self.X), 256)

    def leave_one_out(self, residual: Array, variance: Array) -> tuple[Array, Array]:
        def term(i: Array) -> tuple[Array, Array, Array]:
            rows, _, r, _, v = self._innovation(i, residual, variance)
            return rows, v * (v @ r), v**2

        rows, pull, precision = jax.lax.map(term, jnp.arange(len(self.X)), batch_size=256)
        pull, precision = (jnp.zeros(len(self.X)).at[rows].add(part) for part in (pull, precision))
        return pull / precision, 1 / precision

    def regress(self, residual: Array, variance: Array) -> Callable[[Array], Conditional]:
        def krige(x: Array, near: Array) -> tuple[Array, Array, Array]:
            L = cholesky(self._block(near, variance))
            white = forward(L, self.kernel.cross(self.X[near], x[None])[:, 0])
            return backward(L, white), white @ white, self._own(near, variance)

        def predict(X: Array) -> Conditional:
            count = min(2 * self.approx.neighbours, len(self.X))
            shape = jax.ShapeDtypeStruct((len(X), count), jnp.int32)
            scale = self.approx.scale
            near = jax.pure_callback(
                _nearest, shape, (self.X - self.X[0]) * scale, (X - self.X[0]) * scale, np.zeros(count)
            )
            weights, explained, own = jax.vmap(krige)(X, near)
            error = jnp.maximum(self.kernel.diagonal(X) - explained, 0.0)
            residuals = (KrigingError(self.kernel, X, near, self.X[near], weights, own, error),)
            return Conditional(jnp.sum(weights * residual[near], axis=1)[:, None], None, residuals)

        return predict


def _nearest(points: Array, new: Array, slots: Array) -> np.ndarray:
    tree = KDTree(np.asarray(points), balanced_tree=False)
    return tree.query(np.asarray(new), np.arange(1, len(slots) + 1))[1].astype(np.int32)


class Vecchia(Approx):
    """Kriging from nearest neighbours, for normal noise. Time and memory are linear in n.

    The rows are put in a seeded random order. Each is conditioned on `neighbours` earlier ones, and a new row on twice
    as many. Distance is measured in the prior's typical length-scales.
    """

    has_factor = False

    neighbours: int = eqx.field(default=20, static=True)
    seed: int = eqx.field(default=0, static=True)
    earlier: Array = None  # each row's neighbours, shape (n, neighbours), padded with -1
    scale: Array = None  # what multiplies each column before distances are taken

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

    def build(self, kernel: Kernel, X: Array) -> Covariance:
        return VecchiaCovariance(kernel, X, self)

    def width(self, kernel: Kernel, X: Array) -> int:
        return self.neighbours

    def __repr__(self) -> str:
        return f"Vecchia(neighbours={self.neighbours})"
