"""Joint draws from a mixture, at new rows and at the training rows."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.arrays import Array
from bayesgp.covariance import Conditional, algebra
from bayesgp.covariance.functional import Remainder
from bayesgp.errors import ConvergenceWarning
from bayesgp.posterior.mixture import LatentPosterior, Mixture, conditional
from bayesgp.program import Program
from bayesgp.runtime import compiled, in_batches, one_blas_thread, random_key

DENSE_ROWS = 2500  # beyond this many new rows, their covariance is factorised one column at a time
FACTOR = 30_000_000  # the most numbers in such a factor


@compiled
def _conditional(program: Program, theta: Array, latent: LatentPosterior, X: Array) -> tuple[Array, Conditional]:
    return conditional(program, theta, latent)(X)


@compiled
def _dense_root(remainder: Remainder) -> Any:
    prior = remainder.prior_variance()
    covariance = remainder.columns(jnp.arange(len(prior)))
    return algebra.cholesky(covariance + jnp.diag(algebra.jittered(prior) - prior))


@compiled
def _columns(remainder: Remainder, rows: Array) -> Any:
    return remainder.columns(rows)


@compiled
def _variances(remainder: Remainder) -> tuple[Any, Any]:
    return remainder.variance(), remainder.prior_variance()


def _remainder_draws(remainder: Remainder, count: int, m: int, rng: np.random.Generator) -> np.ndarray:
    """Shape (count, m)."""
    if m <= DENSE_ROWS and np.isfinite(root := _dense_root(remainder)).all():
        return rng.standard_normal((count, m)) @ root.T
    variance, prior = _variances(remainder)
    factor, _, left = algebra.pivoted_cholesky(lambda rows: _columns(remainder, rows), variance, min(m, FACTOR // m))
    if left.sum() > 0.1 * variance.sum() > 1e-9 * prior.sum():
        message = f"Joint draws at {m:,} rows treat over a tenth of the variance as independent. Draw at fewer rows."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return rng.standard_normal((count, len(factor))) @ factor + np.sqrt(left) * rng.standard_normal((count, m))


@compiled
def _observe(program: Program, X: Array, batch: tuple[Array, Array, Array]) -> Array:
    return jax.lax.map(lambda draw: program.trace(draw[0], draw[1], X).observation.sample(draw[2]), batch)


def at_new_rows(mixture: Mixture, X: np.ndarray, count: int, rng: np.random.Generator, latent: bool) -> np.ndarray:
    """Independent draws of t, shape (count, m, C), or of y, shape (count, m), each joint over the rows."""
    program, chosen = mixture.program, rng.choice(len(mixture), count, p=mixture.weights)
    draws = np.empty((count, len(X), program.shape[1]))
    with one_blas_thread():
        for s in np.unique(chosen):
            loc, f = _conditional(program, *mixture.take(s), X)
            size = int(np.sum(chosen == s))
            values = np.tile(f.mean + loc if latent else f.mean, (size, 1, 1))
            if f.loadings is not None:
                values += np.moveaxis(np.asarray(f.loadings) @ rng.standard_normal((f.loadings.shape[2], size)), 2, 0)
            for c, remainder in enumerate(f.remainders):
                values[:, :, c] += _remainder_draws(remainder, size, len(X), rng)
            draws[chosen == s] = values
    if latent:
        return draws
    return in_batches(
        lambda batch: _observe(program, X, batch), (mixture.theta[chosen], draws, random_key(rng, count)), 32
    )


@compiled
def _training(program: Program, batch: tuple[Array, LatentPosterior, Array]) -> Array:
    def component(theta: Array, latent: LatentPosterior, noise: Array) -> Array:
        scores = jnp.zeros_like(noise) if latent.plug_in else noise
        return jax.vmap(lambda noise: latent.draw(program, theta, noise))(scores)

    return jax.lax.map(lambda parts: component(*parts), batch)


def at_training_rows(mixture: Mixture, chosen: np.ndarray, each: int, rng: np.random.Generator) -> np.ndarray:
    """`each` draws of f from each chosen component, shape (len(chosen) · each, n, C)."""
    (n, C), r = mixture.program.shape, mixture.program.rank

    def batch(parts: tuple[np.ndarray, np.ndarray]) -> Array:
        index, seeds = parts
        noise = np.random.default_rng(seeds[0]).standard_normal((len(index), each, 2 * C * (n + r)))
        return _training(mixture.program, (*mixture.take(index), noise))

    return in_batches(batch, (chosen, random_key(rng, len(chosen))), min(len(chosen), 16)).reshape(-1, n, C)
