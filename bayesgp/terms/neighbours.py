"""Nearest neighbours among the rows, and kriging from them. Vecchia (1988)."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from bayesgp.kernels import Group, Kernel
from bayesgp.kernels.base import with_diagonal
from bayesgp.kernels.stationary import Stationary
from bayesgp.linalg import algebra
from bayesgp.linalg.functional import Functional
from bayesgp.utilities.arrays import Array, Tree, in_turn, namespace
from bayesgp.utilities.callbacks import call_on_host
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.runtime import compiled

APART = 1e6  # length-scales between two levels of a grouping, whose rows say nothing of each other


def distance_scale(kernel: Kernel, width: int) -> np.ndarray:
    """What multiplies each column before distances are taken: one over its shortest length-scale."""
    scale = np.zeros(width)
    for leaf in kernel.leaves:
        if isinstance(leaf, Stationary):
            columns = list(leaf.columns)
            scale[columns] = np.maximum(scale[columns], 1 / np.asarray(getattr(leaf, "period", leaf.lengthscale)))
    if not scale.any():
        raise InputError("Vecchia needs a kernel with a length-scale. For this one use approx=Nystrom(rank).")
    for leaf in kernel.leaves:
        if isinstance(leaf, Group):
            scale[list(leaf.columns)] = APART
    return scale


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


class KrigingError(Tree):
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
        left = self.prior_variance() - self.explained
        return namespace(left).maximum(left, 0.0)

    @compiled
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


def _nearest(count: int, points: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
    return [KDTree(points, balanced_tree=False).query(new, np.arange(1, count + 1))[1]]


def _near(functional: Functional, X: Array, scale: Array, count: int) -> Array:
    """The rows of X nearest to any of each functional's points, shape (m, k), with -1 for a repeat."""
    points, m, d = functional.points.shape
    new = (functional.points.transpose(1, 0, 2).reshape(-1, d) - X[0]) * scale
    (found,) = call_on_host(functools.partial(_nearest, count), [(len(new), count)], (X - X[0]) * scale, new)
    near = jnp.sort(found.astype(int).reshape(m, -1))
    return near if points == 1 else jnp.where(jnp.diff(near, prepend=-1) == 0, -1, near)


def kriged(kernel: Kernel, functional: Functional, X: Array, variance: Array, scale: Array, count: int) -> KrigingError:
    """Each functional's kriging weights and error, from the `count` nearest rows of X, which have these variances."""

    def krige(i: Array, near: Array) -> tuple[Array, Array]:
        real = near >= 0
        among = jnp.where(real[:, None] & real, kernel.cross(X[near], X[near]), 0.0)
        L = algebra.cholesky(with_diagonal(among, variance[near]))
        white = algebra.forward(L, functional.take(i[None]).cross(kernel, X[near])[0] * real)
        return algebra.backward(L, white), white @ white

    near = _near(functional, X, scale, min(count, len(X)))
    weights, explained = in_turn(krige, jnp.arange(len(near)), near)
    return KrigingError(kernel, functional, near, X[near], weights, variance[near], explained)
