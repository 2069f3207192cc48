"""The one run of a program that JAX traces, with all that a fit reads from it. Nothing here is computed."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import transforms
from scipy.special import ndtr

from bayesgp.kernels import Periodic
from bayesgp.kernels.stationary import Stationary
from bayesgp.priors import Record
from bayesgp.program.handlers import log_density, running, unwrap
from bayesgp.program.stages import SplitTrace
from bayesgp.utilities.arrays import Array, Latents, Theta
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.runtime import Traced, padded_rows, signature, trace_of

if TYPE_CHECKING:
    from bayesgp.program.reader import Program, Trace

SCORES = np.array([-1.0, 0.0, 1.0])  # of the quantiles by which each hyperparameter is centred and scaled
# The transforms after which each unconstrained number still rises, or falls, with one of the base's.
_ENTRYWISE = (
    transforms.AffineTransform,
    transforms.ExpTransform,
    transforms.OrderedTransform,
    transforms.SigmoidTransform,
    transforms.SoftplusTransform,
)


def some_rows(n: int) -> np.ndarray:
    """Rows out of order, to run the program on as if they were new."""
    return np.arange(n - 1, -1, -2)[:16]


def _attempt(results: dict[str, Any], name: str, function: Callable[[], Any]) -> str:
    """Add what `function` gives to the results, or else say how it fails."""
    try:
        results[name] = function()
    except Exception as error:  # the user's own code, which may raise anything
        return f"{type(error).__name__}: {(str(error).splitlines() or [''])[0][:200]}"
    return ""


def _quantiles(prior: dist.Distribution) -> Array:
    """Those of each unconstrained number at the `SCORES`, shape (3, numbers). It raises if they have no closed form."""
    inner, shape = unwrap(prior), (len(SCORES), *prior.shape())
    scores = SCORES.reshape(-1, *[1] * len(prior.shape()))
    if hasattr(inner, "unconstrained_quantiles"):
        return jnp.broadcast_to(inner.unconstrained_quantiles(ndtr(scores)), shape).reshape(len(SCORES), -1)
    steps = getattr(inner, "transforms", [])
    base = unwrap(inner.base_dist) if steps else inner
    if base.event_shape or not all(isinstance(step, _ENTRYWISE) for step in steps):
        raise NotImplementedError
    value = base.loc + base.scale * scores if type(base) is dist.Normal else base.icdf(ndtr(scores))
    value = jnp.broadcast_to(value, shape)
    for step in steps:
        value = step(value)
    return dist.biject_to(prior.support).inv(value).reshape(len(SCORES), -1)


def _parameters(trace: "Trace") -> dict[tuple[Any, ...], Array]:
    """The kernels' parameters, by (kernel, summand, leaf, role, columns)."""
    found = {}
    for k, kernel in enumerate(trace.gp.kernels):
        for j, summand in enumerate(kernel.terms):
            for i, leaf in enumerate(summand.leaves):
                found[k, j, i, "amplitude", ()] = leaf.amplitude
                if isinstance(leaf, Periodic):
                    found[k, j, i, "period", leaf.columns] = leaf.period
                if isinstance(leaf, Stationary):
                    found[k, j, i, "width" if isinstance(leaf, Periodic) else "lengthscale", leaf.columns] = (
                        leaf.lengthscale
                    )
    return found


def _settings(program: "Program", trace: "Trace", record: Record) -> dict[str, Any]:
    """What a summary says of the priors."""
    priors = {}
    for name in program.layout.shown:
        prior = unwrap(trace.sites[name]["fn"])
        parameters = [getattr(prior, key) for key in prior.arg_constraints if hasattr(prior, key)]
        priors[name] = {type(prior).__name__: parameters}
    return {"priors": priors, "fixed": record.fixed, "integrated": record.integrated, "relative": record.relative}


def _site_columns(program: "Program", trace: "Trace") -> dict[str, tuple[int, ...]]:
    """The columns of X behind each site that holds one length-scale for each column."""
    is_whole = trace.gp.X.shape[1] == len(program.layout.names)
    return {
        name: leaf.columns
        for kernel in (trace.gp.kernels if is_whole else ())
        for leaf in kernel.leaves
        for name, shape in program.layout.hypers
        if getattr(leaf, "lengthscale", None) is trace.sites[name]["value"] and shape == (len(leaf.columns),)
    }


def _as_written(program: "Program", trace: "Trace", record: Record) -> Array:
    """The log density of y and the hyperparameters given t. A user's program is run again, by NumPyro's handlers."""
    layout, sites = program.layout, trace.sites
    if not layout.is_built_in:
        values = {name: sites[name]["value"] for name in (*layout.slices, layout.latent)}
        model = program.runnable(is_checked=True)
        with running(record):
            sites = numpyro.handlers.trace(numpyro.handlers.substitute(model, values)).get_trace(program.X, program.y)
        return jnp.asarray(sum(log_density(sites[name]) for name in (*trace.log_priors, layout.observed)))
    site = sites[layout.observed]
    counts = program.keep * (1.0 if site["scale"] is None else site["scale"])
    terms = jnp.where(counts > 0, counts * site["fn"].log_prob(site["value"]), 0.0)
    return sum(trace.log_priors.values(), jnp.sum(terms))


def _of_users_code(
    program: "Program", theta: Theta, f: Latents, trace: "Trace", results: dict[str, Any]
) -> dict[str, str]:
    """Add what the contract checks and the digest covers, and return why the program fails on new rows, if it does."""
    rows, gp, checks, rest = some_rows(len(f)), trace.gp, results["checks"], results["rest"]

    def new_t() -> Array:
        new = program.gp(theta, program.X[rows])
        return jnp.c_[new.X, new.loc]

    def new_y() -> Any:
        bare, given = (program.trace(theta, f[rows], program.X[rows], y).observation for y in (None, program.y[rows]))
        rest["new_y"] = bare.log_prob(program.y[rows]), given.log_prob(program.y[rows])
        return [bare.log_lik(program.y[rows]), given.log_lik(program.y[rows])]

    checks["old_t"] = jnp.c_[gp.X, gp.loc][rows]
    rest["kernels"] = gp.variance, [kernel.cross(gp.X[rows], gp.X[:1]) for kernel in gp.kernels]
    rest["sites"] = [trace.sites[name]["value"] for name in program.layout.derived]
    _attempt(rest, "draws", lambda: trace.observation.sample(np.zeros(2, np.uint32)))
    no_new_t = _attempt(checks, "new_t", new_t)
    return {"no_new_t": no_new_t, "no_new_y": no_new_t or _attempt(checks, "new_y", new_y)}


def _outline(program: "Program", theta: Theta, f: Latents, facts: dict[str, Any]) -> dict[str, Any]:
    """Trees of arrays by name. What is not an array goes into `facts`."""
    record, layout = program.record(), program.layout
    trace = program.trace(theta, f, record=record)
    gp, observation, noise = trace.gp, trace.observation, trace.noise
    checks, rest, quantiles = dict[str, Any](noise), dict[str, Any](), dict[str, Any]()
    if failure := _attempt(checks, "log_lik", lambda: observation.log_lik(program.y)):
        raise InputError(
            f"Site {layout.observed!r} has shape {observation.distribution.shape()}, and cannot give a density "
            f"to y, which has shape {program.y.shape} ({failure})."
        )
    second = program.record()
    checks["allowed"], checks["as_written"] = observation.allows(program.y), _as_written(program, trace, second)
    checks |= {"compared": second.compared} if second.compared else {}
    checks["log_prior"] = sum(trace.log_priors.values(), 0.0)
    checks["seen"] = trace.sites[layout.observed]["value"]
    checks["censoring"] = None if observation.censoring is None else observation.censoring.at(program.y)
    for name in layout.slices:
        _attempt(quantiles, name, functools.partial(_quantiles, trace.sites[name]["fn"]))
    results = {
        "model": (gp.prior, checks["log_prior"] + trace.log_jacobian),
        "rows": [checks["log_lik"], *noise.values()],
        "checks": checks,
        "noise": noise,
        "approx": gp.approx,
        "priors": trace.log_priors,
        "quantiles": quantiles,
        "values": {name: trace.sites[name]["value"] for name in layout.slices},
        "parameters": _parameters(trace),
        "scale": noise["scale"].mean() if noise else None,
        "settings": _settings(program, trace, record),
        "rest": rest,
    }
    fn = observation.distribution
    facts |= {"class": type(fn), "continuous": not fn.support.is_discrete, "support": observation.support}
    facts["atoms"] = getattr(fn, "atoms", ())
    facts["plain"] = observation.mask is True and trace.sites[layout.observed]["scale"] is None
    facts["has_weights"] = observation.mask is True and layout.column_of("weights") is not None
    facts["censored"] = observation.censoring is not None
    facts["shared_scale"] = bool(noise) and math.prod(jnp.shape(fn.scale)) == 1 and facts["plain"]
    facts["site_columns"] = _site_columns(program, trace)
    facts["no_cdf"] = _attempt(rest, "cdf", lambda: observation.cdf(program.y.astype(float)))
    facts["no_moments"] = _attempt(rest, "moments", lambda: (fn.mean, fn.variance))
    facts |= (
        {"no_new_t": "", "no_new_y": ""} if layout.is_built_in else _of_users_code(program, theta, f, trace, results)
    )
    return results


class Outline(NamedTuple):
    """The trace of a program, and what else its run showed."""

    split: SplitTrace
    facts: dict[str, Any]


def data_of(program: "Program") -> dict[str, Any]:
    """The fields that the trace takes. A built-in program's rows are padded, so that it serves tables of like size."""
    n = program.shape[0]
    rows = padded_rows(n) if program.layout.is_built_in else np.arange(n)
    data = {"X": program.X[rows], "y": program.y[rows], "keep": 1.0 * (np.arange(len(rows)) < n)}
    return data | {name: getattr(program, name) for name in ("model", "defaults", "centre", "scale", "widen")}


def _arguments(program: "Program") -> tuple[Any, ...]:
    data = data_of(program)
    return data, np.zeros(program.size), np.zeros((len(data["X"]), program.shape[1]))


def traced(template: "Program", key: Any) -> tuple[Traced, dict[str, Any]]:
    """A new trace, and its facts."""
    facts: dict[str, Any] = {}
    with running(Record()):  # another thread would switch NumPyro's validation, and so change the trace
        return trace_of(lambda data, theta, f: _outline(template.replace(**data), theta, f, facts), key), facts


@functools.lru_cache(maxsize=256)
def _place_for(snapshot: Any, layout: Any, key: Any) -> list[Outline]:
    return []


def key_of(program: "Program") -> Any:
    """All that the trace depends on, beside the program's code and its layout."""
    return signature(*_arguments(program))[1]


def outline_of(program: "Program") -> tuple[Outline, list[np.ndarray]]:
    """The program's outline, which is traced once in a process if it can be shared, and the data that it takes."""
    arrays, key = signature(*_arguments(program))
    known = _place_for(program.snapshot, program.layout, key)
    if not known:
        program.snapshot.check()
        trace, facts = traced(program.as_unproved(), key)
        known.append(Outline(SplitTrace(trace), facts))
    return known[0], arrays[:-2]
