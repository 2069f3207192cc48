"""Each component's marginal of t on a page of new rows, and the integrals of the noise model over it."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from bayesgp.likelihoods.quadrature import hermite_rule, log_expectation, normal_rule, normal_scores, place, small_root
from bayesgp.posterior.components import each_component
from bayesgp.posterior.mixture import Gaussian, LatentPosterior, Mixture, conditional
from bayesgp.posterior.query import Query
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array, in_turn
from bayesgp.utilities.runtime import padded_size, random_key, seldom_called, staged

PAGE = 3_000_000  # numbers in the covariances of one page
BLOCK = 512  # new rows whose features are held at once
FEATURES = 10_000_000  # and the most numbers in those features
NARROW = {8: 0.6, 4: 0.25}  # so many nodes integrate a probability to 1e-7 below this sd of t, on a link's scale
CHUNK = 4  # quadrature nodes that compiled code evaluates at once
SINGLE = 512  # nodes, which only the rule of a single component has
WHOLE = 2_000_000  # nodes times rows, up to which a single component's are all evaluated at once


def _marginals(program: Program, theta: Array, latent: LatentPosterior, query: Query, blocks: Array) -> Any:
    at = conditional(program, theta, latent)

    def block(rows: Array) -> tuple[Array, Array, Array]:
        loc, f = at(query.take(rows))
        return f.mean, loc + f.mean, f.covariance()

    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), in_turn(block, blocks))


def _of_component(
    program: Program, component: tuple[Any, ...], function: Callable[..., Any], X: Array, shared: Any
) -> Any:
    return function(program, X, shared, *component)


def fold(term: Callable[..., Any], add: Callable[[Any, Any], Any], zero: Any, rule: Any) -> Any:
    """Combine `term(scores, weights)` over chunks of a quadrature rule. A chunk without weight costs nothing."""
    if len(rule[1]) * zero.size <= WHOLE and not 1 < len(rule[1]) < SINGLE:
        return add(zero, term(*rule))
    size = math.gcd(CHUNK, len(rule[1]))
    chunks = jax.tree.map(lambda a: a.reshape(-1, size, *a.shape[1:]), rule)

    def step(total: Any, chunk: Any) -> tuple[Any, None]:
        return jax.lax.cond(jnp.any(chunk[1] > 0), lambda: add(total, term(*chunk)), lambda: total), None

    return jax.lax.scan(step, zero, chunks)[0]


@staged
def _normal(program: Program, X: Array, _: Any, theta: Array, mean: Array, covariance: Array) -> tuple[Array, Array]:
    noise = program.trace(theta, mean, X).observation.distribution
    return noise.loc, noise.scale**2 + covariance[:, 0, 0]


@seldom_called
def _moments(
    program: Program, X: Array, _: Any, theta: Array, mean: Array, covariance: Array, rule: Any, key: Array
) -> Any:
    """The mean and variance of y, shapes (m,)."""

    def given(f: Array, key: Array) -> tuple[Array, Array]:
        return program.trace(theta, f, X).observation.moments(program.likelihood, key)

    def node(f: Array, key: Array) -> Array:
        expected, variance = given(f, key)
        return jnp.stack([expected - centre, (expected - centre) ** 2 + variance])

    def term(scores: Array, weights: Array, keys: Array) -> Array:
        return jnp.sum(weights[:, None, None] * jax.vmap(node)(place(mean, root, scores), keys), axis=0)

    root, centre = small_root(covariance), given(mean, key)[0]
    centre = jnp.where(jnp.isinf(centre), 0.0, centre)  # so that an infinite mean stays so
    rule = (*rule, key + jnp.arange(len(rule[1]), dtype=key.dtype)[:, None])
    first, second = fold(term, jnp.add, jnp.zeros((2, len(X))), rule)
    return centre + first, second - first**2


@seldom_called
def _classes(
    program: Program, X: Array, codes: Array, theta: Array, mean: Array, covariance: Array, rule: Any
) -> Array:
    """The log probability of each class, shape (m, classes)."""
    root = small_root(covariance)

    def node(f: Array) -> Array:
        noise = program.trace(theta, f, X).observation
        return jax.vmap(lambda code: noise.log_prob(jnp.full(len(X), code)))(codes)

    def term(scores: Array, weights: Array) -> Array:
        return logsumexp(jnp.log(weights)[:, None, None] + jax.vmap(node)(place(mean, root, scores)), axis=0)

    return fold(term, jnp.logaddexp, jnp.full((len(codes), len(X)), -jnp.inf), rule).T


def _log_prob(program: Program, X: Array, y: Array, theta: Array, f: Array) -> Array:
    return program.trace(theta, f, X, y).observation.log_prob(y)


_staged_log_prob = staged(_log_prob)


def _density(program: Program, X: Array, y: Array, theta: Array, mean: Array, covariance: Array, scores: Any) -> Array:
    """log p(y), shape (m,). Without scores, at the mean of t."""
    if scores is None:
        return _staged_log_prob(program, X, y, theta, mean)
    return log_expectation(jax.tree_util.Partial(_log_prob, program, X, y, theta), mean, covariance, scores)


class Page:
    """A mixture at some new rows. Arrays have a first axis over its S components and a second over the padded rows.

    A program that draws its sites at new rows may mix those rows, so its page `is_whole`: just the rows asked for.
    """

    def __init__(self, mixture: Mixture, query: Query, is_whole: bool = False) -> None:
        self.mixture, self.rows, self.is_whole = mixture, len(query), is_whole
        self.is_point = mixture.latent.plug_in or mixture.program.layout.samples_all  # whether each component's t is
        query = query.take(self.pad(np.arange(self.rows)))
        self.X = query.X
        block = 1 << int(np.log2(np.clip(FEATURES / mixture.program.rank, 1, BLOCK)))
        blocks = np.arange(len(query)).reshape(-1, math.gcd(block, len(query)) if len(query) > block else len(query))
        blocks = blocks.reshape(1, -1) if is_whole else blocks
        latent = mixture.latent
        if isinstance(latent, Gaussian) and self.rows <= BLOCK:  # a mode then shares its Gaussian's compiled code
            latent = dataclasses.replace(latent, plug_in=False)
        found = each_component(_marginals, mixture.program, (mixture.theta, latent), query, blocks)
        self.f, self.t, self.covariance = found  # the means of f and of t, (S, m, C); (S, m, C, C)
        if self.is_point:
            self.covariance = np.zeros_like(self.covariance)

    def pad(self, values: np.ndarray) -> np.ndarray:
        """`values` with its last row repeated, so that few sizes are ever compiled."""
        if self.is_whole:
            return values
        size = padded_size(self.rows)
        return values[np.minimum(np.arange(size if size <= BLOCK else -(-size // BLOCK) * BLOCK), self.rows - 1)]

    def map(self, function: Callable[..., Any], shared: Any, *extra: Any) -> Any:
        """`function(program, X, shared, θ, mean of f, covariance, *extra)` for each component."""
        components = (self.mixture.theta, self.f, self.covariance, *extra)
        return each_component(_of_component, self.mixture.program.bare, (components,), function, self.X, shared)

    def _scores(self, budget: int, least: int, dimension: int) -> np.ndarray:
        """Evenly spread normal scores, other ones for each component, shape (S, count, dimension)."""
        S = len(self.mixture)
        count = max(least, budget >> (S - 1).bit_length())
        return normal_scores(S * count, dimension).reshape(S, count, dimension)

    def rule(self) -> tuple[np.ndarray, np.ndarray]:
        """Nodes and weights for each component. The fewer the components, the more nodes each gets."""
        S, _, C = self.f.shape
        if self.is_point:  # moments from draws need many nodes, though all are at one t
            count = 1 if self.mixture.program.likelihood.has_moments else 512
            return np.zeros((S, count, C)), np.full((S, count), 1 / count)
        if C == 1:
            scores, weights = normal_rule(2048 if S == 1 else 192 if S < 400 else 48, 1)
            scores, weights = np.tile(scores, (S, 1, 1)), np.tile(weights, (S, 1))
            if S > 1 and not self.mixture.program.likelihood.continuous:
                widest = np.sqrt(self.covariance.max(axis=(1, 2, 3)))
                for count, sd in NARROW.items():
                    scores[widest < sd, :count], weights[widest < sd, :count] = hermite_rule(count)
                    weights[widest < sd, count:] = 0.0
            return scores, weights
        half = self._scores(8192, 8, C)
        return np.concatenate([half, -half], axis=1), np.full((S, 2 * half.shape[1]), 0.5 / half.shape[1])

    @property
    def is_normal(self) -> bool:
        """Whether y is normal under each component."""
        likelihood = self.mixture.program.likelihood
        return likelihood.conjugate and not likelihood.undoes

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of y, shapes (S, m)."""
        if self.is_normal:
            return self.map(_normal, None)
        return self.map(_moments, None, self.rule(), random_key(np.random.default_rng(0), len(self.mixture)))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """log p(y) for padded y, shape (S, m)."""
        if self.is_normal:
            return normal_log_density(y, *self.moments)
        others = self.f.shape[2] - 1
        scores = None if self.is_point else self._scores(128 if others else 1, 1, others)
        return self.map(_density, y, scores)

    def log_classes(self, codes: np.ndarray) -> np.ndarray:
        """The log probability, or density, of each class, shape (S, m, classes)."""
        if self.is_normal:
            return normal_log_density(codes, *(moment[..., None] for moment in self.moments))
        return self.map(_classes, codes, self.rule())


def rests_on_tail(weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Whether components that weigh 1% together supply over half of a mixture's mean, and of its variance.

    From shapes (S,), (S, m) and (S, m) to (2, m). It is False where the moment is infinite.
    """
    with np.errstate(invalid="ignore"):
        sizes = np.stack([np.abs(means), variances + (means - weights @ means) ** 2])
        order = np.argsort(-sizes, axis=1)
        terms = weights[order] * np.take_along_axis(sizes, order, 1)
        return terms.sum(axis=1, where=weights[order].cumsum(axis=1) <= 0.01) > terms.sum(axis=1) / 2


def normal_log_density(x: Array, mean: Array, variance: Array) -> np.ndarray:
    """log N(x; mean, variance). A variance of 0 gives ±inf."""
    with np.errstate(all="ignore"):
        regular = -0.5 * ((x - mean) ** 2 / variance + np.log(2 * np.pi * variance))
    return np.where(variance > 0, regular, np.where(x == mean, np.inf, -np.inf))


def page_slices(mixtures: list[Mixture], rows: int, classes: int) -> Iterator[slice]:
    """Runs of rows whose pages stay within a fixed memory, whatever the number of components."""
    if any(mixture.program.layout.draws_sites for mixture in mixtures):
        return iter([slice(0, rows)])
    per_row = sum(len(mixture) * max(mixture.program.shape[1] ** 2, classes / 2) for mixture in mixtures)
    size = 1 << int(np.log2(np.clip(PAGE / per_row, 16, 16384)))
    return (slice(start, start + size) for start in range(0, rows, size))
