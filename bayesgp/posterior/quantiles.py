"""Quantiles of a mixture, by solving for its distribution function."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr, ndtri

from bayesgp.errors import UnsupportedError
from bayesgp.posterior.marginals import Page
from bayesgp.program import Program
from bayesgp.quadrature import normal_scores, small_root
from bayesgp.runtime import Array, compiled, in_batches

NODES = 4096  # values of (θ, t) that stand for the posterior; probabilities are resolved to 1 / NODES
Cdf = Callable[[np.ndarray], np.ndarray]


def normal_cdf(weights: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> Cdf:
    """That of a mixture of normals, whose components lie along the first axis."""
    sd = np.sqrt(np.maximum(variance, 1e-300))
    return lambda x: np.tensordot(weights, ndtr((x - mean) / sd), 1)


@compiled
def _noise_cdf(
    program: Program, X: Array, x: Array, theta: Array, mean: Array, covariance: Array, scores: Array
) -> Array:
    def node(theta: Array, mean: Array, covariance: Array, score: Array) -> Array:
        noise = program.read(theta, mean + small_root(covariance) @ score, X).noise
        low, high = (
            getattr(noise.support, side, end) for side, end in (("lower_bound", -np.inf), ("upper_bound", np.inf))
        )
        below = x < low if noise.support.is_discrete else x <= low
        return jnp.where(below, 0.0, jnp.where(x >= high, 1.0, noise.cdf(x)))

    return jax.vmap(node)(theta, mean, covariance, scores).mean(axis=0, keepdims=True)


def predictive_cdf(page: Page, resolution: int = NODES) -> Cdf:
    """That of y on a page, from `resolution` nodes, a multiple of 128."""
    mixture = page.mixture
    if page.is_normal:
        return normal_cdf(mixture.weights, *page.moments)
    count = len(mixture) if mixture.form.plug_in and len(mixture) == 1 else resolution
    nodes = (mixture.stratified(count), normal_scores(count, page.f.shape[2]))

    def batch(x: np.ndarray, index: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return _noise_cdf(
            mixture.program, page.X, x, mixture.theta[index], page.f[index], page.covariance[index], scores
        )

    def cdf(x: np.ndarray) -> np.ndarray:
        try:
            return in_batches(lambda nodes: batch(x, *nodes), nodes, min(count, 128)).mean(axis=0)
        except NotImplementedError:
            raise UnsupportedError("The noise model has no cdf. Take quantiles of prediction.sample(4000).") from None

    return cdf


def solve(cdf: Cdf, levels: Sequence[float], centre: np.ndarray, width: np.ndarray, whole: bool) -> np.ndarray:
    """The least x with cdf(x) ≥ level, for each level and element. `centre` and `width` are a normal first guess."""
    width = np.maximum(width, 1.0 if whole else 1e-12 * np.abs(centre) + 1e-150)
    found = []
    for level in levels:
        guess = centre + width * ndtri(level)
        low, high = (_beyond(cdf, level, guess, side * 0.25 * width, whole) for side in (-1, 1))
        found.append(_bisect(cdf, level, low, high) if whole else _root(cdf, level, low, high))
    return np.stack(found)


def _beyond(cdf: Cdf, level: float, start: np.ndarray, step: np.ndarray, whole: bool) -> np.ndarray:
    """A point past the quantile, in the direction of `step`."""
    for _ in range(200):
        x = np.round(start + step) if whole else start + step
        short = (cdf(x) >= level) != (step > 0)
        if not short.any():
            break
        step = np.where(short, 4 * step, step)
    return x


def _bisect(cdf: Cdf, level: float, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    while np.any(high - low > np.maximum(1, 1e-12 * high)):
        middle = np.ceil((low + high) / 2)
        above = cdf(middle) >= level
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return high


def _root(cdf: Cdf, level: float, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    from scipy.optimize.elementwise import find_root

    shares = np.zeros(low.size)

    def gap(share: np.ndarray, index: np.ndarray) -> np.ndarray:
        shares[index] = share
        probability = cdf(low + (high - low) * shares.reshape(low.shape)).ravel()[index]
        return ndtri(np.clip(probability, 1e-300, 1 - 1e-16)) - ndtri(level)  # nearly linear, so few steps are needed

    ends, tolerances = (np.zeros(low.size), np.ones(low.size)), {"xatol": 1e-12, "fatol": 1e-9}
    return low + (high - low) * find_root(gap, ends, args=(np.arange(low.size),), tolerances=tolerances).x.reshape(
        low.shape
    )
