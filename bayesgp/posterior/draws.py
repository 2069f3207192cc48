"""Joint draws from a mixture, at new rows and at the training rows."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance import Conditional, algebra
from bayesgp.errors import ConvergenceWarning
from bayesgp.posterior.forms import Form, Mixture, conditional
from bayesgp.program import Program
from bayesgp.runtime import Array, compiled, in_batches, one_blas_thread, random_key

DENSE_ROWS = 2500  # beyond this many new rows, their covariance is factorised one column at a time
FACTOR = 30_000_000  # the most numbers in such a factor


@compiled
def _conditional(program: Program, theta: Array, form: Form, X: Array) -> tuple[Array, Conditional]:
    return conditional(program, theta, form)(X)


@compiled
def _dense_root(residual: Any) -> Array:
    covariance = residual.columns(jnp.arange(len(residual.X)))
    prior = residual.kernel.diagonal(residual.X)
    return algebra.cholesky(covariance + jnp.diag(algebra.jittered(prior) - prior))


@compiled
def _columns(residual: Any, rows: Array) -> Array:
    return residual.columns(rows)


@compiled
def _variance(residual: Any) -> Array:
    return residual.variance()


def _residual_draws(residual: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """Shape (count, m)."""
    m = len(residual.X)
    if m <= DENSE_ROWS and np.isfinite(root := _dense_root(residual)).all():
        return rng.standard_normal((count, m)) @ root.T
    variance = _variance(residual)
    factor, _, left = algebra.pivoted_cholesky(lambda rows: _columns(residual, rows), variance, min(m, FACTOR // m))
    if left.sum() > 0.1 * variance.sum() > 1e-9 * np.sum(residual.kernel(residual.X[:1])) * m:
        message = f"Joint draws at {m:,} rows treat over a tenth of the variance as independent. Draw at fewer rows."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return rng.standard_normal((count, len(factor))) @ factor + np.sqrt(left) * rng.standard_normal((count, m))


@compiled
def _observe(program: Program, X: Array, batch: tuple[Array, Array, Array]) -> Array:
    return jax.lax.map(lambda draw: program.read(draw[0], draw[1], X).noise.sample(draw[2]), batch)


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
                values += np.moveaxis(f.loadings @ rng.standard_normal((f.loadings.shape[2], size)), 2, 0)
            for c, residual in enumerate(f.residuals):
                values[:, :, c] += _residual_draws(residual, size, rng)
            draws[chosen == s] = values
    if latent:
        return draws
    return in_batches(
        lambda batch: _observe(program, X, batch), (mixture.theta[chosen], draws, random_key(rng, count)), 32
    )


@compiled
def _training(program: Program, batch: tuple[Array, Form, Array]) -> Array:
    def component(theta: Array, form: Form, noise: Array) -> Array:
        return jax.vmap(lambda noise: form.draw(program, theta, noise * (not form.plug_in)))(noise)

    return jax.lax.map(lambda parts: component(*parts), batch)


def at_training_rows(mixture: Mixture, chosen: np.ndarray, each: int, rng: np.random.Generator) -> np.ndarray:
    """`each` draws of f from each chosen component, shape (len(chosen) · each, n, C)."""
    (n, C), r = mixture.program.shape, mixture.program.layout.width

    def batch(parts: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        index, seeds = parts
        noise = np.random.default_rng(seeds[0]).standard_normal((len(index), each, 2, C * (n + r)))
        return _training(mixture.program, (*mixture.take(index), noise))

    return in_batches(batch, (chosen, random_key(rng, len(chosen))), min(len(chosen), 16)).reshape(-1, n, C)
