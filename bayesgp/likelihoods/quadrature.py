"""Integrals of a likelihood against a normal density, for all rows at once."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import legendre
from scipy.special import ndtri

from bayesgp.utilities.arrays import Array, Scalar, in_turn, namespace, on_host
from bayesgp.utilities.runtime import staged

EDGES = np.array(
    [-1000, -40, -9, -5, -3, -1.5, 0, 1.5, 3, 5, 9, 40, 1000.0]
)  # the first panels, in standard deviations
FIRST = (len(EDGES) - 1) // 4  # steps that those take, at four panels a step
SPLITS = 22  # the most times that a row's worst panel is cut in four
TOLERANCE = 1e-4  # on the error estimate; the error itself is about a tenth of it at a kink, and its square elsewhere

# The 9-point Lobatto rule on [0, 1]. It includes the ends, so no edge or peak can hide between panels. The two
# highest Legendre coefficients of the integrand estimate its error.
_X = np.r_[-1, legendre.Legendre.basis(8).deriv().roots().real, 1]
_NODES, _WEIGHTS = (_X + 1) / 2, 1 / (72 * legendre.Legendre.basis(8)(_X) ** 2)
_NULL = np.linalg.inv(legendre.legvander(_X, 8))[-2:]


LogLik = Callable[[Array], Array]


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
        return x, namespace(x).log(self.width[:, None]) + np.log(_WEIGHTS / np.sqrt(2 * np.pi))[:, None] - x**2 / 2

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
        xp, peak = namespace(self.log_mass), self.log_mass.max(axis=0)
        relative = xp.exp(self.log_mass - peak)
        total = relative.sum(axis=0)
        return relative / total, peak + xp.log(total)

    def worst(self) -> tuple[Array, Array]:
        """Each row's panel of greatest error, and the largest share of a row's mass that such an error is."""
        xp = namespace(self.log_error)
        largest, places = self.log_error.max(axis=0), xp.arange(len(self.low), dtype=float)[:, None]
        place = xp.where(self.log_error == largest, places, 0.0).max(axis=0)  # XLA's argmax is far slower
        return place.astype(int), xp.exp((largest - self.shares()[1]).max())


class Tilted(NamedTuple):
    """The density ∝ p(y | f) N(f; origin, unit²) of each row, and the panels that resolve it."""

    log_mass: Array  # (n,)
    mean: Array
    variance: Array
    origin: Array  # (n, C), with the other outputs, which are held
    unit: Array
    panels: Panels


def _with_first(origin: Array, shifts: Array) -> Array:
    """The outputs with the first one moved."""
    return origin + shifts[:, None] * (np.arange(origin.shape[1]) == 0)


@staged
def _integrated(log_lik: LogLik, origin: Array, unit: Array, low: Array, width: Array) -> Panels:
    return Panels(low, width, low, low, low, low).integrated(lambda x: log_lik(_with_first(origin, unit * x)))


def _quarters(panels: Panels, worst: Array, step: Any) -> tuple[Array, Array]:
    """The next four panels of each row: those of `EDGES` at first, and then the quarters of its worst."""
    xp, quarters = namespace(worst), np.arange(4)[:, None]
    low, width = (xp.take_along_axis(each, worst[None], 0) for each in (panels.low, panels.width))
    start, end = (xp.asarray(EDGES)[xp.minimum(4 * step + quarters + side, len(EDGES) - 1)] for side in (0, 1))
    is_first = step < FIRST
    return xp.where(is_first, start, low + quarters * width / 4), xp.where(is_first, end - start, width / 4)


def _replaced(panels: Panels, worst: Array, step: Any, new: Panels) -> Panels:
    """With the new panels in place of the worst. On the host they are appended; compiled code has room for all."""
    xp = namespace(worst)
    is_cut = (xp.arange(len(panels.low))[:, None] == worst) & (step >= FIRST)
    log_mass, log_error = (xp.where(is_cut, -np.inf, each) for each in (panels.log_mass, panels.log_error))
    panels = panels._replace(log_mass=log_mass, log_error=log_error)
    if xp is np:
        return Panels(*map(np.concatenate, zip(panels, new)))
    return jax.tree.map(lambda old, own: jax.lax.dynamic_update_slice(old, own, (4 * step, 0)), panels, new)


def tilt(log_lik: LogLik, origin: Array, unit: Array, tolerance: Scalar = TOLERANCE) -> Tilted:
    """Adaptive quadrature over the first output, which finds kinks, edges and narrow peaks.

    `log_lik` maps shape (n, C) to (n,). On the host it must be a tree of arrays, so that its trace can be kept.
    """
    xp, n = namespace(origin, unit), len(origin)

    def refine(state: Any) -> Any:
        step, panels, worst, _ = state  # the last is the largest error, as a share of its row's mass
        panels = _replaced(panels, worst, step, _integrated(log_lik, origin, unit, *_quarters(panels, worst, step)))
        return step + 1, panels, *panels.worst()

    def unfinished(state: Any) -> Array:
        return (state[0] < FIRST) | ((state[0] < FIRST + SPLITS) & (state[3] > tolerance))

    slots = 0 if on_host(origin, unit) else 4 * (FIRST + SPLITS)
    empty = Panels(*(xp.full((slots, n), value, float) for value in (0, 1, -np.inf, -np.inf, 0, 0)))
    state = (xp.asarray(0), empty, xp.zeros(n, int), xp.ones(()))
    if slots:
        state = jax.lax.while_loop(unfinished, refine, state)
    else:
        edges = np.repeat(EDGES[:, None], n, axis=1)
        first = [
            _integrated(log_lik, origin, unit, low, width)
            for low, width in zip(np.split(edges[:-1], FIRST), np.split(np.diff(edges, axis=0), FIRST))
        ]
        panels = Panels(*map(np.concatenate, zip(*first)))
        state = (FIRST, panels, *panels.worst())
        while unfinished(state):
            state = refine(state)
    panels = state[1]
    share, log_mass = panels.shares()
    centre = (share * panels.centre).sum(axis=0)
    spread = (share * (panels.spread + (panels.centre - centre) ** 2)).sum(axis=0)
    return Tilted(log_mass, origin[:, 0] + unit * centre, unit**2 * spread, origin, unit, panels)


def tilted_mean(log_lik: LogLik, origin: Array, unit: Array, panels: Panels, log_mass: Array, inside: Array) -> Array:
    """What some panels add to the sum over the rows of the mean log likelihood under the tilted density.

    That density is held, so the gradient in the likelihood's parameters is that of Σ `log_mass`. Panels
    without mass are evaluated at a score `inside` the likelihood's support. This is for JAX to trace.
    """
    x, log_weights = panels.nodes()
    is_used = (panels.log_mass - log_mass > np.log(1e-14))[:, None]
    x = jnp.where(is_used, x, inside).reshape(-1, x.shape[2])
    logs = jax.vmap(lambda x: log_lik(_with_first(origin, unit * x)))(x).reshape(log_weights.shape)
    weights = jax.lax.stop_gradient(jnp.where(is_used, jnp.exp(logs + log_weights - log_mass), 0.0))
    return jnp.sum(weights * jnp.where(weights > 0, logs, 0.0))


def small_root(covariance: Array) -> Array:
    """A lower factor of each row's covariance, shape (n, C, C). It may be singular."""
    if covariance.shape[-1] == 1:
        return covariance**0.5
    floor = 1e-12 * covariance.diagonal(axis1=1, axis2=2)[:, None] + 1e-200
    C, columns = covariance.shape[-1], []
    left = covariance + floor * np.eye(C)
    for j in range(C):  # written out, since two large batches in LAPACK at once can hang XLA's threads
        columns.append(left[:, :, j] / left[:, j, j, None] ** 0.5 * (np.arange(C) >= j))
        left = left - columns[j][:, :, None] * columns[j][:, None]
    return namespace(covariance).stack(columns, axis=2)


def place(mean: Array, root: Array, scores: Array) -> Array:
    """mean + root @ score for each row and standard normal score: shapes (n, C), (n, C, C), (Q, C) to (Q, n, C)."""
    return mean + (root * scores[:, None, None, :]).sum(axis=-1)


def log_expectation(log_lik: Callable[[Array], Array], mean: Array, covariance: Array, scores: Array) -> Array:
    """log ∫ p(y_i | f) N(f; mean_i, covariance_i) df, shape (n,). `log_lik` takes shape (n, C).

    The first output is integrated adaptively, given the others at `scores`, of shape (Q, C - 1).
    """
    root = small_root(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]  # upper triangular: score 0 moves output 0 alone

    def given(centre: Array) -> Array:
        return tilt(log_lik, centre, root[:, 0, 0]).log_mass

    if mean.shape[1] == 1:
        return given(mean)
    logs = in_turn(given, place(mean, root[:, :, 1:], scores))
    xp, peak = namespace(logs), logs.max(axis=0)
    return peak + xp.log(xp.exp(logs - peak).mean(axis=0))


@cache
def normal_scores(count: int, dimension: int) -> np.ndarray:
    """`count` equally weighted points spread evenly under N(0, I), shape (count, dimension).

    They are Sobol' points, so every aligned run of a power of two is itself spread evenly.
    """
    if dimension == 0:
        return np.zeros((count, 0))
    size = 1 << (count - 1).bit_length()
    if dimension == 1:  # they are then the midpoints of equal shares, in the order of their reversed binary digits
        places = np.arange(size).reshape([2] * (size.bit_length() - 1)).T.ravel()
        return ndtri((places[:count, None] + 0.5) / size)
    from scipy.stats import qmc  # slow to import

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
