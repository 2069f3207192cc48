"""Joint draws from a mixture, at new rows and at the training rows."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance import Conditional, algebra
from bayesgp.covariance.functional import Remainder
from bayesgp.posterior.mixture import Conjugate, LatentPosterior, Mixture, conditional
from bayesgp.posterior.query import Query
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import ConvergenceWarning
from bayesgp.utilities.runtime import compiled, in_batches, one_blas_thread, random_key

DENSE_ROWS = 2500  # beyond this many new rows, their covariance is factorised one column at a time
FACTOR = 30_000_000  # the most numbers in such a factor


@compiled
def _conditional(program: Program, theta: Array, latent: LatentPosterior, query: Query) -> tuple[Array, Conditional]:
    return conditional(program, theta, latent)(query)


@compiled
def _dense_root(remainder: Remainder, key: Any) -> Any:
    prior = remainder.prior_variance()
    covariance = remainder.columns(jnp.arange(len(prior)))
    return algebra.cholesky(covariance + jnp.diag(algebra.jittered(prior) - prior))


@compiled
def _columns(remainder: Remainder, rows: Array, key: Any) -> Any:
    return remainder.columns(rows)


@compiled
def _variances(remainder: Remainder, key: Any) -> tuple[Any, Any]:
    return remainder.variance(), remainder.prior_variance()


def _remainder_draws(
    program: Program, remainder: Remainder, count: int, m: int, rng: np.random.Generator
) -> np.ndarray:
    """Shape (count, m)."""
    key = program.snapshot if program.snapshot.has_code else None  # the kernel's compiled code may be the user's
    if m <= DENSE_ROWS and np.isfinite(root := _dense_root(remainder, key)).all():
        return rng.standard_normal((count, m)) @ root.T
    variance, prior = _variances(remainder, key)
    factor, _, left = algebra.pivoted_cholesky(
        lambda rows: _columns(remainder, rows, key), variance, min(m, FACTOR // m)
    )
    if left.sum() > 0.1 * variance.sum() > 1e-9 * prior.sum():
        message = f"Joint draws at {m:,} rows treat over a tenth of the variance as independent. Draw at fewer rows."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return rng.standard_normal((count, len(factor))) @ factor + np.sqrt(left) * rng.standard_normal((count, m))


@compiled
def _observe(program: Program, X: Array, batch: tuple[Array, Array, Array]) -> Array:
    return jax.lax.map(lambda draw: program.trace(draw[0], draw[1], X).observation.sample(draw[2]), batch)


class NewDraws(NamedTuple):
    """Independent draws, each joint over the m rows of a query."""

    theta: np.ndarray  # (count, d)
    f: np.ndarray  # (count, m, C)
    t: np.ndarray


def at_new_rows(mixture: Mixture, query: Query, count: int, rng: np.random.Generator) -> NewDraws:
    """Draws of θ, and of a query's part of f and of t."""
    program, chosen = mixture.program, rng.choice(len(mixture), count, p=mixture.weights)
    draws = np.empty((count, len(query), program.shape[1]))
    means = np.empty_like(draws)
    with one_blas_thread():
        for s in np.unique(chosen):
            loc, f = _conditional(program, *mixture.take(s), query)
            size = int(np.sum(chosen == s))
            values = np.tile(f.mean, (size, 1, 1))
            if f.loadings is not None:
                values += np.moveaxis(np.asarray(f.loadings) @ rng.standard_normal((f.loadings.shape[2], size)), 2, 0)
            for c, remainder in enumerate(f.remainders):
                values[:, :, c] += _remainder_draws(program, remainder, size, len(query), rng)
            draws[chosen == s] = values
            means[chosen == s] = loc
    return NewDraws(mixture.theta[chosen], draws, draws + means)


def of_y(mixture: Mixture, query: Query, count: int, rng: np.random.Generator) -> np.ndarray:
    """Independent draws of y, shape (count, m), each joint over the rows."""
    theta, f, _ = at_new_rows(mixture, query, count, rng)
    return in_batches(lambda batch: _observe(mixture.program, query.X, batch), (theta, f, random_key(rng, count)), 32)


def dense_root(f: Conditional) -> Array:
    """R with RRᵀ the covariance of all m functionals of all C outputs, shape (m, C, mC). For compiled code."""
    m, C = f.mean.shape
    covariance = jnp.zeros((m, C, m, C))
    if f.loadings is not None:
        covariance += jnp.einsum("ick,jdk->icjd", f.loadings, f.loadings)
    for c, remainder in enumerate(f.remainders):
        covariance = covariance.at[:, c, :, c].add(remainder.columns(jnp.arange(m)))
    covariance = covariance.reshape(m * C, -1)

    def by_eigenvectors() -> Array:
        scale = jnp.sqrt(jnp.maximum(jnp.diagonal(covariance), 1e-30 * jnp.trace(covariance) + 1e-300))
        values, vectors = jnp.linalg.eigh(jnp.clip(covariance / scale / scale[:, None], -1.0, 1.0))
        return scale[:, None] * vectors * jnp.sqrt(jnp.maximum(values, 0.0))

    root = algebra.cholesky(algebra.with_diagonal(covariance, algebra.jittered(jnp.diagonal(covariance))))
    return jax.lax.cond(jnp.isfinite(root).all(), lambda: root, by_eigenvectors).reshape(m, C, -1)


def _for_all_components(mixture: Mixture) -> Program:
    """The program, holding the Gram matrix that all θ share under normal noise on fixed columns."""
    if isinstance(mixture.latent, Conjugate) and len(mixture) > 1:
        return mixture.program.on_fixed_columns().expecting_exact_sites(mixture.theta[0])
    return mixture.program


@compiled
def _of_query(program: Program, query: Query, batch: tuple[Array, LatentPosterior, Array]) -> Array:
    def component(theta: Array, latent: LatentPosterior, noise: Array) -> Array:
        loc, f = conditional(program, theta, latent)(query)
        return loc + f.mean + jnp.einsum("mck,sk->smc", dense_root(f), noise)

    return jax.lax.map(lambda parts: component(*parts), batch)


def of_components(
    mixture: Mixture, query: Query, chosen: np.ndarray, each: int, rng: np.random.Generator
) -> np.ndarray:
    """`each` joint draws of a query from each chosen component, shape (len(chosen) · each, m, C)."""
    program = _for_all_components(mixture)
    shape = (len(query), program.shape[1])

    def batch(parts: tuple[np.ndarray, np.ndarray]) -> Array:
        index, seeds = parts
        noise = np.random.default_rng(seeds[0]).standard_normal((len(index), each, shape[0] * shape[1]))
        return _of_query(program, query, (*mixture.take(index), noise))

    return in_batches(batch, (chosen, random_key(rng, len(chosen))), min(len(chosen), 16)).reshape(-1, *shape)


@compiled
def _training(program: Program, batch: tuple[Array, LatentPosterior, Array]) -> Array:
    def component(theta: Array, latent: LatentPosterior, noise: Array) -> Array:
        scores = jnp.zeros_like(noise) if latent.plug_in else noise
        return jax.vmap(lambda noise: latent.draw(program, theta, noise))(scores)

    return jax.lax.map(lambda parts: component(*parts), batch)


def at_training_rows(mixture: Mixture, chosen: np.ndarray, each: int, rng: np.random.Generator) -> np.ndarray:
    """`each` draws of f from each chosen component, shape (len(chosen) · each, n, C)."""
    program = _for_all_components(mixture)
    (n, C), r = program.shape, program.rank

    def batch(parts: tuple[np.ndarray, np.ndarray]) -> Array:
        index, seeds = parts
        noise = np.random.default_rng(seeds[0]).standard_normal((len(index), each, 2 * C * (n + r)))
        return _training(program, (*mixture.take(index), noise))

    return in_batches(batch, (chosen, random_key(rng, len(chosen))), min(len(chosen), 16)).reshape(-1, n, C)
