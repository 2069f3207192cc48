"""Draws from a program's prior."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesgp.priors import Record
from bayesgp.program.handlers import Message, is_improper, placeholder, run, unwrap
from bayesgp.program.reader import Program
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import UnsupportedError
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.runtime import compiled, random_key


def unconstrained_draw(program: Program, y: Array | None, record: Record, key: Array, normal: Array) -> Array:
    """One draw of all hyperparameters from their prior, unconstrained. An improper prior gives 0."""
    slices = program.layout.slices
    keys, parts = iter(jax.random.split(key, len(slices))), [jnp.zeros(0)]

    def choose(site: Message) -> Array:
        name, fn = site["name"], site["fn"]
        if name not in slices:
            return placeholder(site)
        value = placeholder(site) if is_improper(fn) else _draw(fn, next(keys), normal[slices[name]])
        parts.append(dist.biject_to(fn.support).inv(value).ravel())
        return value

    run(program.runnable(), program.X, y, record, choose)
    return jnp.concatenate(parts)


def _draw(fn: dist.Distribution, key: Array, normal: Array) -> Array:
    """A draw from `fn`. Transformed normals, such as all default priors, use given scores: exact, quick to compile."""
    inner = unwrap(fn)
    base = unwrap(inner.base_dist) if isinstance(inner, dist.TransformedDistribution) else inner
    if not isinstance(base, dist.Normal) or normal.size != math.prod(fn.shape()):
        return jnp.asarray(fn.sample(jnp.asarray(key)))
    value = base.loc + base.scale * normal.reshape(fn.shape())
    for transform in getattr(inner, "transforms", []):
        value = transform(value)
    return jnp.asarray(value)


@compiled
def _simulate(program: Program, batch: tuple[Array, Array, Array]) -> tuple[Array, Array, dict[str, Array]]:
    def draw(key: Array, scores: Array, weights: Array) -> tuple[Array, Array, dict[str, Array]]:
        first, second = jax.random.split(key)
        third = jax.random.fold_in(key, 3)
        unconstrained = unconstrained_draw(program, program.y, program.record(), first, scores)
        theta = (unconstrained - program.centre) / program.scale
        f = program.covariance(theta).latent(weights).f
        y = program.trace(theta, f).observation.sample(second)
        return theta, f, program.replace(y=y).values(theta, f, third) | {program.layout.observed: y}

    return jax.lax.map(lambda parts: draw(*parts), batch)


def prior_draws(
    program: Program, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """θ, f and the value of every site, y too, drawn from the program's own prior."""
    if program.layout.improper or not program.representation.accepts_sites:
        raise UnsupportedError("Prior draws need proper priors, and a covariance other than Vecchia.")
    if program.layout.factors:
        raise UnsupportedError(f"There are no prior draws of {program.model.name}: {program.likelihood.no_rows}.")
    weights = rng.standard_normal((count, program.shape[1], program.rank))
    noise = (random_key(rng, count), rng.standard_normal((count, program.size)), weights)
    return in_batches(lambda batch: _simulate(program, batch), noise, 8)
