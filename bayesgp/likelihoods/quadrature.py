"""Integrals of a likelihood against a normal density, for all rows at once."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from numpy.polynomial import legendre
from scipy.special import ndtri

from bayesgp.utilities.arrays import Array, Scalar

EDGES = np.array(
    [-1000, -40, -9, -5, -3, -1.5, 0, 1.5, 3, 5, 9, 40, 1000.0]
)  # the first panels, in standard deviations
SPLITS = 22  # the most times that a row's worst panel is cut in four
TOLERANCE = 1e-4  # on the error estimate; the error itself is about a tenth of it at a kink, and its square elsewhere

# The 9-point Lobatto rule on [0, 1]. It includes the ends, so no edge or peak can hide between panels. The two
# highest Legendre coefficients of the integrand estimate its error.
_X = np.r_[-1, legendre.Legendre.basis(8).deriv().roots().real, 1]
_NODES, _WEIGHTS = (_X + 1) / 2, 1 / (72 * legendre.Legendre.basis(8)(_X) ** 2)
_NULL = np.linalg.inv(legendre.legvander(_X, 8))[-2:]


class Panels(NamedTuple):
    """Intervals of each row's standard score, shapes (P, n). One that is unused or has been cut has no mass."""

    low: Array
    width: Array
    log_mass: Array
    log_error: Array  # of the mass
    centre: Array  # the mean of the score within the panel
    spread: Array  # and its variance

    def nodes(self) -> tuple[Array, Array]:
        """The scores, and their log weights under N(0, 1), shapes (P, 9, n)."""
        x = self.low[:, None] + self.width[:, None] * _NODES[:, None]
        return x, jnp.log(self.width[:, None]) + np.log(_WEIGHTS / np.sqrt(2 * np.pi))[:, None] - x**2 / 2

    def integrated(self, log_lik: Callable[[Array], Array]) -> "Panels":
        """These intervals with their integrals. `log_lik` takes a score for each row."""
        x, log_weights = self.nodes()
        logs = jax.vmap(log_lik)(x.reshape(-1, x.shape[2])).reshape(x.shape) + log_weights
        logs = jnp.where(logs > -1e300, logs, -1e300)  # NaN too, from overflow far in a tail
        peak = jnp.max(logs, axis=1)
        terms = jnp.exp(logs - peak[:, None])
        mass = jnp.sum(terms, axis=1)
        centre = jnp.sum(terms * x, axis=1) / mass
        spread = jnp.sum(terms * (x - centre[:, None]) ** 2, axis=1) / mass
        error = sum(jnp.abs(jnp.sum(terms * (rule / _WEIGHTS)[:, None], axis=1)) for rule in _NULL)
        return Panels(self.low, self.width, peak + jnp.log(mass), peak + jnp.log(error), centre, spread)

    def shares(self) -> tuple[Array, Array]:
        """Each panel's share of its row's mass, and the log of that mass."""
        peak = jnp.max(self.log_mass, axis=0)
        relative = jnp.exp(self.log_mass - peak)
        total = jnp.sum(relative, axis=0)
        return relative / total, peak + jnp.log(total)

    def worst(self) -> tuple[Array, Array]:
        """Each row's panel of greatest error, and the largest share of a row's mass that such an error is."""
        largest, places = jnp.max(self.log_error, axis=0), jnp.arange(len(self.low), dtype=float)[:, None]
        place = jnp.max(jnp.where(self.log_error == largest, places, 0.0), axis=0)  # XLA's argmax is far slower
        return place.astype(int), jnp.exp(jnp.max(largest - self.shares()[1]))


class Tilted(NamedTuple):
    """The density ∝ p(y | f) N(f; origin, unit²) of each row, and the panels that resolve it."""

    log_mass: Array  # (n,)
    mean: Array
    variance: Array
    origin: Array
    unit: Array
    panels: Panels

    def nodes(self) -> tuple[Array, Array]:
        """Values of f, and their log weights under the normal density, shapes (Q, n)."""
        x, log_weights = self.panels.nodes()
        used = (self.panels.log_mass - self.log_mass > np.log(1e-14))[:, None]
        nodes = jnp.where(used, self.origin + self.unit * x, self.mean)
        return nodes.reshape(-1, x.shape[2]), jnp.where(used, log_weights, -jnp.inf).reshape(-1, x.shape[2])


def tilt(log_lik: Callable[[Array], Array], mean: Array, sd: Array, tolerance: Scalar = TOLERANCE) -> Tilted:
    """Adaptive quadrature, which finds kinks, edges and narrow peaks. `log_lik` maps shape (n,) to (n,).

    Each step integrates four panels: those of `EDGES` at first, and then the quarters of each row's worst.
    """
    n, first = len(mean), (len(EDGES) - 1) // 4
    slots, quarters = 4 * (first + SPLITS), np.arange(4.0)[:, None]

    def refine(state: Any) -> Any:
        step, panels, worst, _ = state  # the last is the largest error, as a share of its row's mass
        low, width = (jnp.take_along_axis(each, worst[None], 0, mode="clip") for each in (panels.low, panels.width))
        edges = jax.lax.dynamic_slice(EDGES, (4 * step,), (5,))[:, None]
        low = jnp.where(step < first, edges[:-1], low + quarters * width / 4)
        width = jnp.where(step < first, jnp.diff(edges, axis=0), width / 4)
        new = panels._replace(low=low, width=width).integrated(lambda x: log_lik(mean + sd * x))

        is_cut = (jnp.arange(slots)[:, None] == worst) & (step >= first)
        log_mass, log_error = (jnp.where(is_cut, -jnp.inf, each) for each in (panels.log_mass, panels.log_error))
        panels = panels._replace(log_mass=log_mass, log_error=log_error)
        panels = jax.tree.map(lambda old, own: jax.lax.dynamic_update_slice(old, own, (4 * step, 0)), panels, new)
        return step + 1, panels, *panels.worst()

    def unfinished(state: Any) -> Array:
        return (state[0] < first) | ((state[0] < first + SPLITS) & (state[3] > tolerance))

    empty = Panels(*(jnp.full((slots, n), value, float) for value in (0, 1, -np.inf, -np.inf, 0, 0)))
    panels = jax.lax.while_loop(unfinished, refine, (jnp.asarray(0), empty, jnp.zeros(n, int), jnp.ones(())))[1]
    share, log_mass = panels.shares()
    centre = jnp.sum(share * panels.centre, axis=0)
    spread = jnp.sum(share * (panels.spread + (panels.centre - centre) ** 2), axis=0)
    return Tilted(log_mass, mean + sd * centre, sd**2 * spread, mean, sd, panels)


def small_root(covariance: Array) -> Array:
    """A lower factor of each row's covariance, shape (n, C, C). It may be singular."""
    if covariance.shape[-1] == 1:
        return jnp.sqrt(covariance)
    floor = 1e-12 * jnp.diagonal(covariance, axis1=1, axis2=2)[:, None] + 1e-200
    C, columns = covariance.shape[-1], []
    left = covariance + floor * jnp.eye(C)
    for j in range(C):  # written out, since two large batches in LAPACK at once can hang XLA's threads
        columns.append(left[:, :, j] / jnp.sqrt(left[:, j, j, None]) * (np.arange(C) >= j))
        left = left - columns[j][:, :, None] * columns[j][:, None]
    return jnp.stack(columns, axis=2)


def place(mean: Array, root: Array, scores: Array) -> Array:
    """mean + root @ score for each row and standard normal score: shapes (n, C), (n, C, C), (Q, C) to (Q, n, C)."""
    return mean + jnp.sum(root * scores[:, None, None, :], axis=-1)


def log_expectation(log_lik: Callable[[Array], Array], mean: Array, covariance: Array, scores: Array) -> Array:
    """log ∫ p(y_i | f) N(f; mean_i, covariance_i) df, shape (n,). `log_lik` takes shape (n, C).

    The first output is integrated adaptively, given the others at `scores`, of shape (Q, C - 1).
    """
    root = small_root(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]  # upper triangular: score 0 moves output 0 alone

    def given(centre: jax.Array) -> Array:
        return tilt(lambda f: log_lik(centre.at[:, 0].set(f)), centre[:, 0], root[:, 0, 0]).log_mass

    if mean.shape[1] == 1:
        return given(jnp.asarray(mean))
    return logsumexp(jax.lax.map(given, place(mean, root[:, :, 1:], scores)), axis=0) - np.log(len(scores))


@cache
def normal_scores(count: int, dimension: int) -> np.ndarray:
    """`count` equally weighted points spread evenly under N(0, I), shape (count, dimension).

    They are Sobol' points, so every aligned run of a power of two is itself spread evenly.
    """
    from scipy.stats import qmc  # slow to import

    if dimension == 0:
        return np.zeros((count, 0))
    size = 1 << (count - 1).bit_length()
    return ndtri((np.floor(qmc.Sobol(dimension, rng=0).random(size) * size) + 0.5) / size)[:count]


def normal_rule(count: int, dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Points (count, dimension) and weights for expectations under N(0, I), exact for polynomials of degree 3."""
    if dimension == 1:
        x = np.linspace(-8, 8, count)
        return x[:, None], np.exp(-(x**2) / 2) / np.sum(np.exp(-(x**2) / 2))
    half = normal_scores(count // 2, dimension)
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.r_[half, -half], np.full(count, 1 / count)


def hermite_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite points (count, 1) and weights, for a function that is nearly a polynomial under N(0, 1)."""
    x, weights = np.polynomial.hermite_e.hermegauss(count)
    return x[:, None], weights / weights.sum()
