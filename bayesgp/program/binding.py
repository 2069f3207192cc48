"""Binds a model to data when a fit starts: finds its sites, and settles its default priors."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.special import ndtri

from bayesgp.covariance import Dense
from bayesgp.covariance.sites import expand
from bayesgp.encoding import Inputs, Target
from bayesgp.errors import InputError, UnsupportedError
from bayesgp.noise import Ordinal, SignedNormal
from bayesgp.priors import Record
from bayesgp.process import GaussianProcess
from bayesgp.program.contract import examine
from bayesgp.program.limits import check_memory, interpolating
from bayesgp.program.model import Model
from bayesgp.program.reader import Layout, Program, Site, run, unwrap
from bayesgp.runtime import Array, compiled, float64, in_batches, random_key

T = TypeVar("T")
PRIOR_DRAWS = 256  # from which each hyperparameter's centre and scale are taken


def _is_improper(fn: dist.Distribution) -> bool:
    return isinstance(unwrap(fn), dist.ImproperUniform | dist.MaskedDistribution)


def _placeholder(site: Site) -> Array:
    """Any value of the right shape inside the support."""
    fn = site["fn"]
    if isinstance(fn, GaussianProcess):
        return fn.mean
    if fn.support.is_discrete:
        return jnp.zeros(fn.shape(), int)
    transform = dist.biject_to(fn.support)
    return transform(jnp.zeros(transform.inverse_shape(fn.shape())))


def _abstractly(model: Model, inputs: Inputs, X: np.ndarray, y: Any, look: Callable[[list[Site], Record], T]) -> T:
    """`look` at the program's sites without computing anything. The options are concrete here, so they are checked."""
    seen = []

    def trace(X: Array, y: Array) -> None:
        record = Record(inputs.names, inputs.owners)
        seen.append(look(run(model, X, y, record, _placeholder), record))

    jax.eval_shape(trace, X, y)
    return seen[0]


def _the_one(sites: list[Site], what: str, remedy: str) -> Site:
    if len(sites) != 1:
        found = f"{len(sites)}: {', '.join(repr(site['name']) for site in sites)}" if sites else "none"
        raise InputError(f"A program needs exactly one {what}, and this one has {found}. {remedy}")
    return sites[0]


def _observed(sites: list[Site]) -> Site:
    found = [site for site in sites if site.get("is_observed")]
    return _the_one(found, "observed site", "Write numpyro.sample('y', ..., obs=y) once, and no numpyro.factor.")


def _kind(sites: list[Site], _: Record) -> tuple[str, int | None]:
    """The kind of target that the observed site takes, and its number of classes if it fixes one."""
    fn = unwrap(_observed(sites)["fn"])
    if isinstance(fn, SignedNormal):
        return "signs", None
    if fn.support is dist.constraints.boolean:
        return "binary", None
    if isinstance(fn, Ordinal | dist.OrderedLogistic):
        return "ordinal", fn.support.upper_bound + 1
    if isinstance(fn, dist.CategoricalLogits | dist.CategoricalProbs):
        return "classes", fn.support.upper_bound + 1
    return "count" if fn.support.is_discrete else "real", None


def _layout(sites: list[Site], record: Record) -> Layout:
    for name, count in Counter(site["name"] for site in sites).items():
        if count > 1:
            raise InputError(f"Two sites are named {name!r}. Rename one, or give the kernel a name=.")
    found = [site for site in sites if isinstance(unwrap(site.get("fn")), GaussianProcess)]
    latent = _the_one(found, "GaussianProcess site", "For several GPs give it outputs= or a list of kernels.")
    observed, hypers, improper = _observed(sites), [], []
    if not isinstance(latent["fn"], GaussianProcess) or latent is observed:
        raise InputError(f"The GaussianProcess site {latent['name']!r} must be unobserved, and outside any plate.")
    for site in sites:
        if site is latent or site is observed or site["type"] == "deterministic":
            continue
        name, fn = site["name"], site["fn"]
        if site["type"] == "param" or fn.support.is_discrete:
            raise InputError(f"Site {name!r} must be a numpyro.sample from a continuous prior.")
        hypers.append((name, tuple(dist.biject_to(fn.support).inverse_shape(fn.shape()))))
        improper += [name] * _is_improper(fn)
    derived = tuple(site["name"] for site in sites if site["type"] == "deterministic")
    names, exposures = (record.names, record.owners, latent["name"], observed["name"]), tuple(sorted(record.exposures))
    parts = (*names, tuple(hypers), derived, tuple(improper), latent["fn"].event_shape[1:])
    return Layout(*parts, exposures=exposures, continuous=_kind(sites, record)[0] == "real")


def _unconstrained_draws(
    model: Model, layout: Layout, X: Array, y: Array, record: Record, key: Array, normal: Array
) -> Array:
    """One draw of all hyperparameters from their prior, unconstrained. An improper prior gives 0."""
    keys, parts = iter(jax.random.split(key, len(layout.hypers))), [jnp.zeros(0)]

    def choose(site: Site) -> Array:
        name, fn = site["name"], site["fn"]
        if name not in layout.slices:
            return _placeholder(site)
        value = _placeholder(site) if _is_improper(fn) else _draw(fn, next(keys), normal[layout.slices[name]])
        parts.append(dist.biject_to(fn.support).inv(value).ravel())
        return value

    run(model, X, y, record, choose)
    return jnp.concatenate(parts)


def _draw(fn: dist.Distribution, key: Array, normal: Array) -> Array:
    """A draw from `fn`. Transformed normals, such as all default priors, use given scores: exact, quick to compile."""
    inner = unwrap(fn)
    base = unwrap(getattr(inner, "base_dist", None)) if isinstance(inner, dist.TransformedDistribution) else inner
    if not isinstance(base, dist.Normal) or normal.size != math.prod(fn.shape()):
        return fn.sample(key)
    value = base.loc + base.scale * normal.reshape(fn.shape())
    for transform in getattr(inner, "transforms", []):
        value = transform(value)
    return value


@compiled
def _survey(model: Model, layout: Layout, X: Array, y: Array, keys: Array, scores: Array) -> tuple[dict, Array]:
    """The defaults that the program takes from the data, and draws from its prior."""
    record = Record(layout.names, layout.owners)
    run(model, X, y, record, _placeholder)
    draws = jax.vmap(lambda key, normal: _unconstrained_draws(model, layout, X, y, record, key, normal))(keys, scores)
    return record.defaults, draws


@compiled
def _simulate(program: Program, batch: tuple[Array, Array, Array]) -> tuple[Array, Array, dict[str, Array]]:
    def draw(key: Array, scores: Array, u: Array) -> tuple[Array, Array, dict[str, Array]]:
        first, second = jax.random.split(key)
        free = _unconstrained_draws(
            program.model, program.layout, program.X, program.y, program.record(), first, scores
        )
        theta = (free - program.centre) / program.scale
        f = expand([covariance.factor for covariance in program.covariances(theta)], u)
        y = program.read(theta, f).noise.sample(second)
        return theta, f, program.replace(y=y).values(theta, f) | {program.layout.observed: y}

    return jax.lax.map(lambda parts: draw(*parts), batch)


def prior_draws(program: Program, count: int, rng: np.random.Generator) -> tuple[Array, Array, dict[str, Array]]:
    """θ, f and the value of every site, y too, drawn from the program's own prior."""
    if program.layout.improper or not program.approx[0].has_factor:
        raise UnsupportedError("Prior draws need proper priors, and a covariance other than Vecchia.")
    u = rng.standard_normal((count, program.shape[1], program.layout.width))
    noise = (random_key(rng, count), rng.standard_normal((count, program.size)), u)
    return in_batches(lambda batch: _simulate(program, batch), noise, 8)


def _explaining_tracers(function: Callable[..., T]) -> Callable[..., T]:
    def explained(model: Model, *args: Any) -> T:
        try:
            return float64(function)(model, *args)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError(
                f"{model.name} cannot be compiled: it needs the value of an array where only its shape is known. Use "
                f"jax.numpy in place of NumPy, and jnp.where in place of `if`. ({str(error).splitlines()[0]})"
            ) from error

    return explained


@_explaining_tracers
def learn_target(model: Model, inputs: Inputs, X: np.ndarray, y: Any) -> tuple[Model, Target]:
    """Read y as the program's observed site wants it, and tell the model the number of classes if it asks.

    Without y the labels are the codes themselves.
    """
    asks = model.leaves_out("classes") and y is not None
    kind, count = _abstractly(Model(model, classes=2) if asks else model, inputs, X, np.zeros(len(X)), _kind)
    if y is None:
        return model, Target(kind, "y", {"binary": (0, 1), "signs": (-1, 1)}.get(kind, tuple(range(count or 0))))
    target = Target.learn(y, kind, None if asks else count)
    return Model(model, classes=len(target.labels)) if asks else model, target


@_explaining_tracers
def bind(model: Model, inputs: Inputs, X: np.ndarray, y: np.ndarray, informed: bool, whole: bool = True) -> Program:
    """The model on encoded data, with its contract checked. Unless `informed`, the defaults ignore y.

    `whole` says that the covariance of all rows will be factorised, so that it must fit in memory.
    """
    layout = _abstractly(model, inputs, X, y, _layout)
    layout.check_exposures(X)
    d, rng = sum(math.prod(shape) for _, shape in layout.hypers), np.random.default_rng(0)
    scores = rng.permuted(np.tile(ndtri((np.arange(PRIOR_DRAWS) + 0.5) / PRIOR_DRAWS), (d, 1)), axis=1).T
    keys = rng.integers(2**32, size=(PRIOR_DRAWS, 2), dtype=np.uint32)
    defaults, draws = _survey(model, layout, X, y if informed else None, keys, scores)
    low, centre, high = np.quantile(draws, [0.1587, 0.5, 0.8413], axis=0)
    for name, where in layout.slices.items():
        if not np.isfinite(high - low)[where].all():
            raise InputError(
                f"The prior of {name!r} gives values that are not finite. Check its parameters and the data."
            )
    scale = np.where(high > low, (high - low) / 2, 1.0)
    program = Program(model, X, y, np.ones(len(y)), defaults, centre, scale, np.array(1.0), (), layout)

    findings = examine(program, informed)
    approx = findings.approx or Dense()
    width = max(approx.width(kernel, findings.inputs) for kernel in findings.kernels)
    kind = {name: getattr(findings, name) for name in ("family", "noise_free", "unpredictable")}
    layout = dataclasses.replace(layout, width=width, **kind)
    if whole:
        check_memory(program.replace(layout=layout, approx=(approx,)))
    if whole and findings.noise_free:
        approx = interpolating(approx, findings.kernels[0], findings.inputs)
    return program.replace(layout=layout, approx=tuple(approx.settle(k, findings.inputs) for k in findings.kernels))


@_explaining_tracers
def rebind(
    model: Model, inputs: Inputs, X: np.ndarray, y: np.ndarray, sites: list[Any], settled: dict[str, Any]
) -> Program:
    """The model on the data of a saved fit, with the hyperparameter `sites` and the choices that the fit `settled`."""
    layout = _abstractly(model, inputs, X, y, _layout)
    if layout.hypers != tuple((name, tuple(shape)) for name, shape in sites):
        now, then = (", ".join(f"{n}{list(shape) or ''}" for n, shape in each) for each in (layout.hypers, sites))
        raise InputError(
            f"This is not the program of the fit: its hyperparameters are ({now}), and those saved are ({then})."
        )
    program = Program(model=model, X=X, y=y, layout=layout, **settled)
    findings = examine(program.replace(approx=()), True)
    width = max(approx.width(kernel, findings.inputs) for approx, kernel in zip(program.approx, findings.kernels))
    kind = {name: getattr(findings, name) for name in ("family", "noise_free", "unpredictable")}
    return program.replace(layout=dataclasses.replace(layout, width=width, **kind))
