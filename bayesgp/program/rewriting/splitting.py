"""Draws of the sites, given the linear combinations of them that a fit has drawn.

With f = Φz for standard normal z, a draw of z given f is z₀ + Φᵀ(ΦΦᵀ)⁻¹(f - Φz₀), where z₀ is a draw from the prior.
This is Matheron's rule: Wilson, Borovitskiy, Terenin, Mostowsky & Deisenroth (2020).
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.kernels.base import with_diagonal
from bayesgp.linalg import algebra
from bayesgp.program.rewriting.linear import LinearRun
from bayesgp.program.rewriting.merging import root_of, size_of
from bayesgp.program.rewriting.plan import Source, TermPlan
from bayesgp.program.rewriting.sites import process_of
from bayesgp.utilities.arrays import Array, Latents

NUGGET = 1e-8  # of each row's variance, within which the sites add up to f, which may come from a basis


def _sources(run: LinearRun) -> dict[Source, int]:
    """Each with its size."""
    sizes = {name: size_of(run.sites[name], axis) for name, axis in run.axes.items()}
    return {(name, c): size for name, size in sizes.items() for c in range(run.sites[name]["value"].size // size)}


def _by_site(run: LinearRun, deviations: dict[Source, Array]) -> dict[str, Array]:
    found = {}
    for name, axis in run.axes.items():
        shape, columns = run.sites[name]["fn"].shape(), [each for (own, _), each in deviations.items() if own == name]
        if axis is None:
            found[name] = columns[0].reshape(shape)
        else:
            found[name] = jnp.stack([each.reshape(tuple(np.delete(shape, axis))) for each in columns], axis)
    return found


def given(terms: Sequence[TermPlan], run: LinearRun, f: Latents, key: Array) -> dict[str, Array]:
    """Each site's deviation."""
    sizes = _sources(run)
    normal = jax.random.normal(key, (sum(sizes.values()),))
    z = dict(zip(sizes, jnp.split(normal, np.cumsum(list(sizes.values()))[:-1])))
    roots = {each: root_of(run.sites[each[0]], each[1], sizes[each]) for each in z if process_of(run.sites[each[0]])}
    for c, readings in enumerate(run.readings):
        own = [term.source for term in terms if term.output == c]
        designs = {each: readings[each].scale * readings[each].design(sizes[each]) for each in own}
        loadings = {each: A @ roots[each] if each in roots else A for each, A in designs.items()}
        K = sum((Φ @ Φ.T for Φ in loadings.values()), jnp.zeros((len(f), len(f))))
        root = algebra.cholesky(with_diagonal(K, algebra.jittered(K.diagonal(), NUGGET)))
        residual = f[:, c] - sum(Φ @ z[each] for each, Φ in loadings.items())
        alpha = algebra.backward(root, algebra.forward(root, residual))
        z |= {each: z[each] + alpha @ Φ for each, Φ in loadings.items()}
    return _by_site(run, {each: roots[each] @ own if each in roots else own for each, own in z.items()})


def probe(terms: Sequence[TermPlan], run: LinearRun) -> tuple[dict[str, Array], Latents]:
    """Some deviations of the sites, and the f that they add up to by the terms' readings."""
    rng = np.random.default_rng(0)
    deviations: dict[Source, Array]
    deviations = {source: jnp.asarray(0.3 * rng.standard_normal(size)) for source, size in _sources(run).items()}
    f = [jnp.zeros(len(run.offset)) for _ in run.readings]
    for term in terms:
        reading = run.readings[term.output][term.source]
        read = deviations[term.source][reading.entries.astype(int) - 1]
        f[term.output] += reading.scale * jnp.sum(reading.filled * read, axis=0)
    return _by_site(run, deviations), jnp.stack(f, axis=1)
