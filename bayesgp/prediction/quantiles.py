"""Quantiles of a mixture, by solving for its distribution function."""

import math
from collections.abc import Callable, Iterable

import jax
import numpy as np
from scipy.special import ndtr, ndtri

from bayesgp.likelihoods.quadrature import normal_scores, small_root
from bayesgp.prediction.marginals import Page
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.runtime import compiled, random_key, staged

NODES = 4096  # values of (θ, t) that stand for the posterior; probabilities are resolved to 1 / NODES
FEWEST = 512  # of them, where the noise's own cdf does the rest
BATCH = 128  # nodes evaluated at once
Level = float | np.ndarray  # one probability, or one for each element
Cdf = Callable[[np.ndarray], np.ndarray]


def normal_cdf(weights: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> Cdf:
    """That of a mixture of normals, whose components lie along the first axis."""
    sd = np.sqrt(np.maximum(variance, 1e-300))
    return lambda x: np.tensordot(weights, ndtr((x - mean) / sd), 1)


@staged
def _noise_cdf(program: Program, X: Array, x: Array, nodes: tuple[Array, ...]) -> Array:
    def node(theta: Array, mean: Array, covariance: Array, score: Array) -> Array:
        return program.trace(theta, mean + small_root(covariance) @ score, X).observation.cdf(x)

    return jax.vmap(node)(*nodes).mean(axis=0, keepdims=True)


@compiled
def _noise_draws(program: Program, X: Array, keys: Array, nodes: tuple[Array, ...]) -> Array:
    def node(key: Array, theta: Array, mean: Array, covariance: Array, score: Array) -> Array:
        return program.trace(theta, mean + small_root(covariance) @ score, X).observation.sample(key)

    return jax.vmap(node)(keys, *nodes)


def _rule(page: Page, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The component and the normal score of each of `count` equally weighted nodes."""
    return page.mixture.stratified(count), normal_scores(count, page.f.shape[2])


def _nodes(page: Page, index: np.ndarray, scores: np.ndarray) -> tuple[Array, ...]:
    return page.mixture.theta[index], page.f[index], page.covariance[index], scores


def _averaged_cdf(page: Page, count: int) -> Cdf:
    """The noise's own, averaged over `count` nodes."""
    program, rule, size = page.mixture.program.bare, _rule(page, count), min(count, BATCH)
    return lambda x: in_batches(lambda part: _noise_cdf(program, page.X, x, _nodes(page, *part)), rule, size).mean(0)


def _drawn_cdf(page: Page, count: int) -> Cdf:
    """From one draw of the noise at each of `count` nodes."""
    program, keyed = page.mixture.program.bare, (random_key(np.random.default_rng(0), count), _rule(page, count))
    draws = in_batches(lambda part: _noise_draws(program, page.X, part[0], _nodes(page, *part[1])), keyed, BATCH)
    return lambda x: np.mean(draws <= x, axis=0)


def _share_within(page: Page) -> np.ndarray:
    """The share of each row's variance of t that lies within the components, for the output where it is greatest."""
    weights = page.mixture.weights
    between = np.tensordot(weights, (page.t - np.tensordot(weights, page.t, 1)) ** 2, 1)
    within = np.tensordot(weights, np.diagonal(page.covariance, axis1=2, axis2=3), 1)
    return np.max(within / (within + between + 1e-300), axis=1)


def predictive_cdf(page: Page, resolution: int = NODES) -> Cdf:
    """That of y on a page, from `resolution` nodes, a multiple of `BATCH`.

    Beyond one for each component, nodes only explore t within the components. A row that has a small share of its
    variance there, as under draws near the data, needs only that share of the nodes.
    """
    mixture = page.mixture
    if page.is_normal:
        return normal_cdf(mixture.weights, *page.moments)
    if not mixture.program.likelihood.has_cdf:
        return _drawn_cdf(page, resolution)
    if mixture.latent.plug_in and len(mixture) == 1:
        return _averaged_cdf(page, 1)
    few = BATCH * math.ceil(max(len(mixture), FEWEST) / BATCH)
    needs_few = (_share_within(page) <= few / resolution) & (few < resolution)
    if not needs_few.any():
        return _averaged_cdf(page, resolution)
    if needs_few.all():
        return _averaged_cdf(page, few)
    coarse, fine = _averaged_cdf(page, few), _averaged_cdf(page, resolution)
    return lambda x: np.where(needs_few, coarse(x), fine(x))


def solve(cdf: Cdf, levels: Iterable[Level], centre: np.ndarray, width: np.ndarray, whole: bool) -> np.ndarray:
    """The least x with cdf(x) ≥ level, for each level and element. `centre` and `width` are a normal first guess."""
    width = np.maximum(width, 1.0 if whole else 1e-12 * np.abs(centre) + 1e-150)
    found = []
    for level in levels:
        guess = centre + width * ndtri(level)
        low, high = (_beyond(cdf, level, guess, side * 0.25 * width, whole) for side in (-1, 1))
        found.append(_bisect(cdf, level, low, high) if whole else _root(cdf, level, low, high))
    return np.stack(found)


def on_atoms(cdf: Cdf, levels: Iterable[Level], atoms: Iterable[float], found: np.ndarray) -> np.ndarray:
    """The quantiles that were `found`, with each that falls within the jump at an atom exactly on it."""
    for atom in atoms:
        below, up_to = (cdf(np.full(found.shape[1:], x)) for x in (atom - 1e-15, atom))
        found = np.where([(below < level) & (level <= up_to) for level in levels], atom, found)
    return found


def _beyond(cdf: Cdf, level: Level, start: np.ndarray, step: np.ndarray, whole: bool) -> np.ndarray:
    """A point past the quantile, in the direction of `step`."""
    for _ in range(500):
        x = np.round(start + step) if whole else start + step
        short = (cdf(x) >= level) != (step > 0)
        if not short.any():
            break
        step = np.where(short, 4 * step, step)
    return x


def _bisect(cdf: Cdf, level: Level, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    while np.any(high - low > np.maximum(1, 1e-12 * high)):
        middle = np.ceil((low + high) / 2)
        above = cdf(middle) >= level
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return high + 0.0  # not -0


def _root(cdf: Cdf, level: Level, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    from scipy.optimize.elementwise import find_root

    shares, scores = np.zeros(low.size), np.broadcast_to(ndtri(level), low.shape).ravel()

    def gap(share: np.ndarray, index: np.ndarray) -> np.ndarray:
        shares[index] = share
        probability = cdf(low + (high - low) * shares.reshape(low.shape)).ravel()[index]
        return ndtri(np.clip(probability, 1e-300, 1 - 1e-16)) - scores[index]  # nearly linear, so few steps are needed

    ends, tolerances = (np.zeros(low.size), np.ones(low.size)), {"xatol": 1e-12, "fatol": 1e-9}
    return low + (high - low) * find_root(gap, ends, args=(np.arange(low.size),), tolerances=tolerances).x.reshape(
        low.shape
    )
