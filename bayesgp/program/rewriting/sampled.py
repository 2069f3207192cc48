"""The sites that are sampled as a part of θ: their values at the training rows, and their draws at new rows."""

import functools

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Constant, Kernel
from bayesgp.process import GaussianProcess
from bayesgp.program.handlers import Message, unwrap
from bayesgp.program.rewriting.merging import assembled, on_columns, scaled
from bayesgp.program.rewriting.plan import WHITE, Plan
from bayesgp.program.rewriting.sites import coloured
from bayesgp.program.rewriting.visiting import Choices, Sites
from bayesgp.terms import Nystrom
from bayesgp.utilities.arrays import Array

NEGLIGIBLE = 1e-30  # the amplitude of what is left of t for the engine, when all of it is in the mean


def whites(plan: Plan) -> dict[str, Array]:
    """The standard normal numbers behind each sampled GP, as sites."""
    return {name: numpyro.sample(name + WHITE, dist.Normal().expand(shape).to_event()) for name, shape in plan.sampled}


def _from_white(site: Message, z: Array) -> Array:
    gp = unwrap(site["fn"])
    return gp.mean + coloured(gp.roots(), z, len(gp.event_shape) == 2)


def at_training_rows(z: dict[str, Array]) -> Choices:
    """The choices that colour those numbers."""
    return {name: functools.partial(_from_white, z=own) for name, own in z.items()}


def _conditional(site: Message, old: Message, z: Array, key: Array) -> Array:
    """The Cholesky factor on the old and the new inputs together begins with that on the old, which coloured z."""
    gp, before = unwrap(site["fn"]), unwrap(old["fn"]).X
    has_columns = len(gp.event_shape) == 2
    joined = jnp.concatenate([z, jax.random.normal(key, site["fn"].shape())], axis=-1 - has_columns)
    roots = gp.roots(jnp.concatenate([before, gp.X]))
    return gp.mean + coloured([root[len(before) :] for root in roots], joined, has_columns)


def _from_prior(site: Message, key: Array, measurement: Message | None) -> Array:
    if measurement is None:
        return site["fn"].sample(key)
    prior, error = unwrap(site["fn"]), unwrap(measurement["fn"]).scale
    share = prior.scale**2 / (prior.scale**2 + error**2)
    mean = prior.loc + share * (measurement["value"] - prior.loc)
    return mean + jnp.sqrt(share) * error * jax.random.normal(key, site["fn"].shape())


def at_new_rows(plan: Plan, z: dict[str, Array], old: Sites, key: Array, trial: Sites | None = None) -> Choices:
    """Each GP given its training values, and each row's own values given their measurements in a `trial` run."""
    keys = dict(zip([*z, *plan.by_row], jax.random.split(key, len(z) + len(plan.by_row))))
    measurements = {name: trial[factor] for name, factor in plan.measured} if trial else {}
    choices = {name: functools.partial(_conditional, old=old[name], z=own, key=keys[name]) for name, own in z.items()}
    for name in plan.by_row:
        choices[name] = functools.partial(_from_prior, key=keys[name], measurement=measurements.get(name))
    return choices


def as_process(plan: Plan, sites: Sites, X: Array) -> GaussianProcess:
    """t, as a mean alone. It is the GPs that have a value for each row, or if there is none the centre of y."""
    summands: list[list[tuple[str, Kernel]]] = []
    means: dict[tuple[str, int], Array] = {}
    blocks: list[Array] = []
    for name in plan.outputs:
        gp, start = sites[name]["fn"], sum(block.shape[1] for block in blocks)
        blocks.append(gp.X)
        for c, value in enumerate(sites[name]["value"].reshape(len(X), -1).T):
            label = f"{name}[{c}]" if len(gp.event_shape) == 2 else name
            kernel = gp.kernels[c % len(gp.kernels)]
            moved = [on_columns(each, functools.partial(int.__add__, start)) for each in kernel.terms]
            summands.append([(label, scaled(each, NEGLIGIBLE)) for each in moved if not each.leaves[0].moves_mean])
            means[label, len(means)] = value
    if means:
        return assembled(summands, jnp.hstack(blocks), jnp.column_stack(list(means.values())), means, Nystrom(1))
    noise = unwrap(sites[plan.observed]["fn"]) if plan.has_y else dist.Normal()
    centre = next((getattr(noise, name) for name in ("loc", "logits", "rate") if name in vars(noise)), None)
    centre = noise.mean if centre is None else centre
    loc = (jnp.zeros(len(X)) + jnp.transpose(centre)).T.reshape(len(X), -1)
    summands = [[("", Constant(jnp.asarray(NEGLIGIBLE), columns=()))]] * loc.shape[1]
    return assembled(summands, jnp.reshape(X, (len(X), -1)), loc, {}, Nystrom(1))
