"""Joint draws from a mixture, at new rows and at the training rows."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesgp.kernels.base import with_diagonal
from bayesgp.linalg import Conditional, algebra
from bayesgp.linalg.functional import Remainder
from bayesgp.posterior.components import FEW, each_component, runner
from bayesgp.posterior.mixture import Conjugate, LatentPosterior, Mixture, conditional
from bayesgp.posterior.query import Query
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array, namespace, on_host
from bayesgp.utilities.errors import ConvergenceWarning
from bayesgp.utilities.parallel import in_batches, one_blas_thread
from bayesgp.utilities.runtime import compiled, random_key

DENSE_ROWS = 2500  # beyond this many new rows, their covariance is factorised one column at a time
FACTOR = 30_000_000  # the most numbers in such a factor
NOISE = 10_000_000  # random numbers that are held at once


def _conditional(program: Program, theta: Array, latent: LatentPosterior, query: Query) -> tuple[Array, Conditional]:
    return conditional(program, theta, latent)(query)


def _dense_root(remainder: Remainder) -> Any:
    prior = remainder.prior_variance()
    covariance = remainder.columns(np.arange(len(prior)))
    return algebra.cholesky(with_diagonal(covariance, covariance.diagonal() + algebra.jittered(prior) - prior))


def _columns(remainder: Remainder, rows: Array) -> Any:
    return remainder.columns(rows)


def _variances(remainder: Remainder) -> tuple[Any, Any]:
    return remainder.variance(), remainder.prior_variance()


def _remainder_draws(
    run: Callable[..., Any], remainder: Remainder, count: int, m: int, rng: np.random.Generator
) -> np.ndarray:
    """Shape (count, m)."""
    if m <= DENSE_ROWS and np.isfinite(root := run(_dense_root, remainder)).all():
        return rng.standard_normal((count, m)) @ root.T
    variance, prior = run(_variances, remainder)
    factor, _, left = algebra.pivoted_cholesky(
        lambda rows: run(_columns, remainder, rows), variance, min(m, FACTOR // m)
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
    run = runner(program, (mixture.latent,), len(np.unique(chosen)))
    with one_blas_thread():
        for s in np.unique(chosen):
            loc, f = run(_conditional, program, *mixture.take(s), query)
            size = int(np.sum(chosen == s))
            values = np.tile(f.mean, (size, 1, 1))
            if f.loadings is not None:
                values += np.moveaxis(np.asarray(f.loadings) @ rng.standard_normal((f.loadings.shape[2], size)), 2, 0)
            for c, remainder in enumerate(f.remainders):
                values[:, :, c] += _remainder_draws(run, remainder, size, len(query), rng)
            draws[chosen == s] = values
            means[chosen == s] = loc
    return NewDraws(mixture.theta[chosen], draws, draws + means)


def of_y(mixture: Mixture, query: Query, count: int, rng: np.random.Generator) -> np.ndarray:
    """Independent draws of y, shape (count, m), each joint over the rows."""
    theta, f, _ = at_new_rows(mixture, query, count, rng)
    return in_batches(
        lambda batch: _observe(mixture.program.bare, query.X, batch), (theta, f, random_key(rng, count)), 32
    )


def dense_root(f: Conditional) -> Array:
    """R with RRᵀ the covariance of all m functionals of all C outputs, shape (m, C, mC)."""
    (m, C), xp = f.mean.shape, namespace(f.mean)
    covariance = xp.zeros((m * C, m * C))
    if f.loadings is not None:
        covariance += f.loadings.reshape(m * C, -1) @ f.loadings.reshape(m * C, -1).T
    for c, remainder in enumerate(f.remainders):
        covariance += xp.kron(remainder.columns(xp.arange(m)), np.diag(np.eye(C)[c]))

    def by_eigenvectors() -> Array:
        scale = xp.sqrt(xp.maximum(covariance.diagonal(), 1e-30 * covariance.trace() + 1e-300))
        values, vectors = xp.linalg.eigh(xp.clip(xp.nan_to_num(covariance / scale / scale[:, None]), -1.0, 1.0))
        return scale[:, None] * vectors * xp.sqrt(xp.maximum(values, 0.0))

    root = algebra.cholesky(with_diagonal(covariance, algebra.jittered(covariance.diagonal())))
    if on_host(root):
        return (root if np.isfinite(root).all() else by_eigenvectors()).reshape(m, C, -1)
    return jax.lax.cond(xp.isfinite(root).all(), lambda: root, by_eigenvectors).reshape(m, C, -1)


def _with_noise(
    function: Callable[..., Array],
    mixture: Mixture,
    chosen: np.ndarray,
    shape: tuple[int, ...],
    rng: np.random.Generator,
    *shared: Any,
) -> np.ndarray:
    """`function(program, θ, q, noise, *shared)` for each chosen component, joined. The noise has this shape."""
    program = mixture.program
    if isinstance(mixture.latent, Conjugate) and len(chosen) > FEW:  # all θ share a Gram matrix on fixed columns
        program = program.on_fixed_columns().with_exact_gram(mixture.theta[0])
    parts = np.array_split(chosen, -(-len(chosen) * np.prod(shape) // NOISE))
    components = ((*mixture.take(part), rng.standard_normal((len(part), *shape))) for part in parts if len(part))
    found = np.concatenate([each_component(function, program, each, *shared) for each in components])
    return found.reshape(-1, *found.shape[2:])


def _of_query(program: Program, theta: Array, latent: LatentPosterior, noise: Array, query: Query) -> Array:
    loc, f = conditional(program, theta, latent)(query)
    return loc + f.mean + (dense_root(f) @ noise.T).transpose(2, 0, 1)


def of_components(
    mixture: Mixture, query: Query, chosen: np.ndarray, each: int, rng: np.random.Generator
) -> np.ndarray:
    """`each` joint draws of a query from each chosen component, shape (len(chosen) · each, m, C)."""
    return _with_noise(_of_query, mixture, chosen, (each, len(query) * mixture.program.shape[1]), rng, query)


def _training(program: Program, theta: Array, latent: LatentPosterior, noise: Array) -> Array:
    return latent.draws(program, theta, 0 * noise if latent.plug_in else noise)


def at_training_rows(mixture: Mixture, chosen: np.ndarray, each: int, rng: np.random.Generator) -> np.ndarray:
    """`each` draws of f from each chosen component, shape (len(chosen) · each, n, C)."""
    (n, C), r = mixture.program.shape, mixture.program.rank
    return _with_noise(_training, mixture, chosen, (each, 2 * C * (n + r)), rng)
