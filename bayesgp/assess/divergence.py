"""The loss in log score to be expected from one forecast, if another is right: KL(right ‖ other), row by row.

For classes that is a sum. For numbers, both forecasts score *probes*: values of y drawn from the right one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from bayesgp.likelihoods.quadrature import normal_scores, place, small_root
from bayesgp.prediction.marginals import Page, fold, normal_log_density
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.runtime import random_key, seldom_called

PROBES, FEWEST, MOST = 4096, 4, 128  # over all rows, which gives the mean loss to about 6%; and for each row
NODES = 1024  # values of t behind the density of a probe, over all components
WIDER = 1.5  # the nodes are spread this much wider than t, so that they reach every probe


class Loss(NamedTuple):
    """In nats a row."""

    expected: float
    luck: float  # the sd of the loss that as many rows would show, if their y came from the right forecast


def probes_for(rows: int) -> int:
    """How many probes each of so many rows gets."""
    return int(np.clip(PROBES // rows, FEWEST, MOST))


@seldom_called
def _draws(program: Program, X: Array, nodes: tuple[Array, ...]) -> Array:
    def draw(key: Array, theta: Array, mean: Array, covariance: Array, scores: Array) -> Array:
        f = mean + jnp.sum(small_root(covariance) * scores[:, None], axis=2)
        return program.trace(theta, f, X).observation.sample(key)

    return jax.vmap(draw)(*nodes)


def draw_probes(page: Page, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws of y that are independent between rows, shape (count, padded rows)."""
    mixture, (_, m, C) = page.mixture, page.f.shape
    index = mixture.stratified(MOST)
    if page.is_normal:
        mean, variance = (moment[index] for moment in page.moments)
        draws = rng.normal(mean, np.sqrt(variance))
    else:
        nodes = (mixture.theta[index], page.f[index], page.covariance[index], rng.standard_normal((MOST, m, C)))
        draws = _draws(mixture.program.bare, page.X, (random_key(rng, MOST), *nodes))
    return rng.permuted(draws.astype(float), axis=0)[:count]


@seldom_called
def _log_densities(
    program: Program, X: Array, probes: Array, theta: Array, mean: Array, covariance: Array, rule: tuple[Array, Array]
) -> Array:
    root = small_root(covariance)

    def node(f: Array) -> Array:
        logs = jax.vmap(program.trace(theta, f, X).observation.distribution.log_prob)(probes)
        return jnp.where(jnp.isnan(logs), -jnp.inf, logs)

    def term(scores: Array, weights: Array) -> Array:
        return logsumexp(jnp.log(weights)[:, None, None] + jax.vmap(node)(place(mean, root, scores)), axis=0)

    return fold(term, jnp.logaddexp, jnp.full(probes.shape, -jnp.inf), rule)


def score_probes(page: Page, probes: np.ndarray) -> np.ndarray:
    """Each component's log density of the probes, shape (S, count, padded rows)."""
    if page.is_normal:
        return normal_log_density(probes, *(moment[:, None] for moment in page.moments))
    S, _, C = page.f.shape
    if page.mixture.latent.plug_in:
        return page.map(_log_densities, probes, (np.zeros((S, 1, C)), np.ones((S, 1))))
    count = max(2, NODES >> (S - 1).bit_length())
    scores = normal_scores(S * count, C).reshape(S, count, C)
    if count >= 16:
        weights = np.exp(-0.5 * (WIDER**2 - 1) * np.sum(scores**2, axis=2))
        return page.map(_log_densities, probes, (WIDER * scores, weights / weights.sum(axis=1, keepdims=True)))
    return page.map(_log_densities, probes, (scores, np.full((S, count), 1 / count)))  # too few to be weighed


def between_classes(other: np.ndarray, right: np.ndarray, variance: np.ndarray) -> Loss:
    """From log probabilities, shapes (m, classes). `variance` is the Monte Carlo variance of their difference."""
    probs = np.exp(right)
    with np.errstate(invalid="ignore"):
        ratio, variance = np.where(probs > 0, right - other, 0.0), np.where(probs > 0, variance, 0.0)
        by_row = np.sum(probs * ratio, axis=1)
        spread = np.sum(probs * (ratio - by_row[:, None]) ** 2, axis=1)
    return _loss(by_row.mean(), np.sum(probs * variance, axis=1).mean(), spread)


def between_probes(other: np.ndarray, right: np.ndarray, variance: np.ndarray) -> Loss:
    """The same from the log densities of probes, shapes (count, m).

    The ratio of the densities has mean 1. As a control variate it removes most of the error where the loss is small.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        ratio = np.where((right == other) | (right == -np.inf), 0.0, right - other)
        control = np.expm1(-np.maximum(ratio, -50.0))
        slope = np.nan_to_num(-np.mean((ratio - ratio.mean()) * control) / (control.var() + 1e-300))
        mean = ratio.mean() + np.clip(slope, 0.0, 1.0) * control.mean()
        return _loss(mean, np.nan_to_num(variance, posinf=0.0).mean(), ratio.var(axis=0, ddof=1))


def _loss(mean: float, variance: float, spread: np.ndarray) -> Loss:
    """Monte Carlo noise in a log density adds half its variance to a divergence, which is taken off again."""
    if not np.isfinite(mean):
        return Loss(np.inf, np.inf)
    return Loss(max(float(mean - np.nan_to_num(variance) / 2), 0.0), float(np.sqrt(spread.mean() / len(spread))))
