"""Importance sampling for a left-out row, with each draw moved to where the other rows would put it.

Under the sampler's Gaussian sites, row i has a marginal N(m, s²) and a cavity N(m', s'²). The map T takes f_i to
m' + (w s' / s)(f_i - m) and moves the other rows along the posterior covariance's column i, so its Jacobian is
w s' / s, where w > 1 makes the weights fall in the tails. The draws and their images form
one sample from the mixture of the posterior and its image, as in the split transformation of Paananen, Piironen,
Bürkner & Vehtari (2021). The sites only affect the variance.
"""

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.inference.samplers.field import nearest_sites
from bayesgp.inference.samplers.pilot import pilot
from bayesgp.inference.samplers.whitening import WhitenedPosterior
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.runtime import compiled

MAX_ROWS = 512
CHUNK = 8  # rows moved at once


@compiled
def _moved(target: WhitenedPosterior, chunks: Array, count: Array, wider: Array, batch: tuple[Array, Array]) -> Array:
    program, field = target.program, target.fields[0]
    axes = field.rotation[:, : field.active]

    def draw(theta: Array, weights: Array) -> Array:
        covariance, sites = program.covariance(theta), nearest_sites(target.fields, theta)
        posterior, point = covariance.condition(sites), covariance.latent(weights)
        f, means = point.f, posterior.mean @ axes
        log_lik = program.log_lik(theta, f)

        def along(axis: int, rows: Array) -> tuple[Array, Array, Array]:
            """For k rows: the moves of f under T and its inverse, (2, k, n, C), log prior ratios, and log |T'|."""
            column = jax.vmap(posterior.covariance_times)(
                (rows[:, None] == jnp.arange(len(f)))[:, :, None] * axes[:, axis]
            )
            variance = column.f[jnp.arange(len(rows)), rows] @ axes[:, axis] + 1e-300
            mean, now = means[rows, axis], f[rows] @ axes[:, axis]
            kept = jnp.maximum(1 - sites.precisions[axis][rows] * variance, 1e-12)
            centre, stretch = (mean - variance * sites.shifts[axis][rows]) / kept, wider / jnp.sqrt(kept)
            images = jnp.stack([centre + stretch * (now - mean), mean + (now - centre) / stretch])
            length = (images - now) / variance
            slope, bend = (jnp.sum(column.weights * dual, axis=(1, 2)) for dual in (point.dual, column.dual))
            return length[..., None, None] * column.f, -length * (slope + 0.5 * length * bend), jnp.log(stretch)

        def chunk(k: Array, found: jax.Array) -> jax.Array:
            rows = chunks[k]
            moves, prior, jacobian = map(sum, zip(*(along(axis, rows) for axis in range(field.active))))
            terms = jax.vmap(jax.vmap(lambda move: program.log_lik(theta, f + move)))(moves)
            terms, own = jnp.where(terms > -1e290, terms, -1e290), rows[:, None] == jnp.arange(len(f))
            image = jnp.sum(jnp.where(own, terms, 0.0), axis=2)
            gain = jnp.sum(jnp.where(own, 0.0, terms), axis=2) - jnp.sum(log_lik) + prior
            here = -log_lik[rows] - jnp.logaddexp(0.0, gain[1] + image[1] - jacobian)
            there = -jnp.logaddexp(image[0], -gain[0] - jacobian)
            return found.at[k].set(jnp.stack([jnp.stack([here, there]), jnp.stack([log_lik[rows], image[0]])]).T)

        return jax.lax.fori_loop(0, count, chunk, jnp.zeros((*chunks.shape, 2, 2)))

    return jax.lax.map(lambda pair: draw(*pair), batch)


def shifted(
    program: Program, theta: np.ndarray, weights: Array, rows: np.ndarray, wider: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the log weights of 2S points and their log p(y_i | t_i, θ), shapes (len(rows), 2S)."""
    target, count = pilot(program).target(program), np.array(-(-len(rows) // CHUNK))
    chunks = np.resize(rows, (-(-min(program.shape[0], MAX_ROWS) // CHUNK), CHUNK))
    found = in_batches(lambda batch: _moved(target, chunks, count, np.array(wider), batch), (theta, weights), 25)
    by_row = found.reshape(len(theta), -1, 2, 2)[:, : len(rows)].transpose(3, 1, 2, 0).reshape(2, len(rows), -1)
    return by_row[0], by_row[1]
