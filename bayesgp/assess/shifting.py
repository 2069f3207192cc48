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

from bayesgp.covariance.algebra import backward, forward
from bayesgp.covariance.sites import each_output, expand
from bayesgp.program import Program
from bayesgp.runtime import Array, compiled, in_batches
from bayesgp.sampling.pilot import pilot
from bayesgp.sampling.target import Target

MAX_ROWS = 512
CHUNK = 8  # rows moved at once


@compiled
def _moved(target: Target, chunks: Array, count: Array, wider: Array, batch: tuple[Array, Array]) -> Array:
    program, field = target.program, target.field
    assert field is not None
    axes = field.rotation[:, : field.active]

    def draw(theta: Array, u: Array) -> Array:
        frame = target.frame(theta)
        f, (precision, shift) = expand(frame.factors, u), frame.sites
        log_lik = program.log_lik(theta, f)

        def output(c: int, rows: Array) -> tuple[Array, ...]:
            """For k rows: the steps of T and its inverse, (2, k), their directions in u and f, and log |T'|."""
            Φ, R = each_output(frame.factors, len(u))[c], frame.roots[c]
            V = forward(R, Φ[rows].T)
            mean, variance, now = frame.offsets[c] @ V, jnp.sum(V**2, axis=0) + 1e-300, f[rows] @ axes[:, c]
            kept = jnp.maximum(1 - precision[rows, c] * variance, 1e-12)
            centre, stretch = (mean - variance * shift[rows, c]) / kept, wider / jnp.sqrt(kept)
            images = jnp.stack([centre + stretch * (now - mean), mean + (now - centre) / stretch])
            direction = backward(R, V).T
            return (images - now) / variance, direction, direction @ Φ.T, jnp.log(stretch)

        def chunk(k: Array, found: Array) -> Array:
            rows = chunks[k]
            length, du, df, jacobian = map(jnp.stack, zip(*(output(c, rows) for c in range(field.active))))
            along, squared = jnp.sum(du * (axes.T @ u)[:, None], axis=2), jnp.sum(du**2, axis=2)
            prior = -jnp.sum(length * (along[:, None] + 0.5 * length * squared[:, None]), axis=0)
            moves = sum((length[c, :, :, None] * df[c])[..., None] * axes[:, c] for c in range(field.active))
            terms = jax.vmap(jax.vmap(lambda move: program.log_lik(theta, f + move)))(moves)
            terms, own = jnp.where(terms > -1e290, terms, -1e290), rows[:, None] == jnp.arange(len(f))
            image = jnp.sum(jnp.where(own, terms, 0.0), axis=2)
            gain = jnp.sum(jnp.where(own, 0.0, terms), axis=2) - jnp.sum(log_lik) + prior
            here = -log_lik[rows] - jnp.logaddexp(0.0, gain[1] + image[1] - jacobian.sum(axis=0))
            there = -jnp.logaddexp(image[0], -gain[0] - jacobian.sum(axis=0))
            return found.at[k].set(jnp.stack([jnp.stack([here, there]), jnp.stack([log_lik[rows], image[0]])]).T)

        return jax.lax.fori_loop(0, count, chunk, jnp.zeros((*chunks.shape, 2, 2)))

    return jax.lax.map(lambda pair: draw(*pair), batch)


def shifted(
    program: Program, theta: np.ndarray, u: np.ndarray, rows: np.ndarray, wider: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the log weights of 2S points and their log p(y_i | t_i, θ), shapes (len(rows), 2S)."""
    target, count = pilot(program).target, np.array(-(-len(rows) // CHUNK))
    chunks = np.resize(rows, (-(-min(program.shape[0], MAX_ROWS) // CHUNK), CHUNK))
    found = in_batches(lambda batch: _moved(target, chunks, count, np.array(wider), batch), (theta, u), 25)
    by_row = found.reshape(len(theta), -1, 2, 2)[:, : len(rows)].transpose(3, 1, 2, 0).reshape(2, len(rows), -1)
    return by_row[0], by_row[1]
