"""What the traced program proves of its likelihood, for every θ. Nothing here is computed."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesgp.likelihoods import SignedNormal
from bayesgp.program import jaxprs
from bayesgp.program.handlers import running
from bayesgp.program.jaxprs import Dependence
from bayesgp.program.likelihood import Likelihood
from bayesgp.program.reader import Program, Trace
from bayesgp.utilities.arrays import Array, Latents, Theta
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.runtime import float64

PIECEWISE_LINEAR = (dist.Laplace, dist.AsymmetricLaplace, dist.AsymmetricLaplaceQuantile)


def some_rows(n: int) -> np.ndarray:
    """Rows out of order, to run the program on as if they were new."""
    return np.arange(n - 1, -1, -2)[:16]


def location_and_scale(trace: Trace) -> dict[str, Array]:
    """The `loc` and `scale` of y by row, if it has both."""
    noise, rows = trace.observation.distribution, trace.gp.loc.shape[:1]
    if not (hasattr(noise, "loc") and hasattr(noise, "scale")) or noise.shape() != rows:
        return {}
    if isinstance(noise, dist.TransformedDistribution):  # those of a log-normal are not on the scale of y
        return {}
    return {name: jnp.broadcast_to(getattr(noise, name), rows) for name in ("loc", "scale")}


def _attempt(results: list[Any], function: Callable[[], Any]) -> str:
    """Add what `function` gives to the results, or else say how it fails."""
    try:
        results.append(function())
    except Exception as error:  # the user's own code, which may raise anything
        return f"{type(error).__name__}: {(str(error).splitlines() or [''])[0][:200]}"
    return ""


def _outline(program: Program, theta: Theta, f: Latents, facts: dict[str, Any]) -> dict[str, Any]:
    """All that any method computes from the program. What is not an array goes into `facts`."""
    record, rows, rest = program.record(), some_rows(len(f)), list[Any]()
    trace = program.trace(theta, f, record=record)
    program, gp, observation = program.replace(defaults=record.defaults), trace.gp, trace.observation
    if failure := _attempt(rest, lambda: observation.log_lik(program.y)):
        raise InputError(
            f"Site {program.layout.observed!r} has shape {observation.distribution.shape()}, and cannot give a density "
            f"to y, which has shape {program.y.shape} ({failure})."
        )
    rest += [gp.X, gp.loc, gp.variance, [kernel.cross(gp.X[rows], gp.X[:1]) for kernel in gp.kernels]]
    rest += [program.values(theta, f), gp.approx]
    facts["approx"] = str(jax.tree.structure(gp.approx))

    def at_new_rows() -> Any:
        bare, given = (program.trace(theta, f[rows], program.X[rows], y).observation for y in (None, program.y[rows]))
        return bare.log_prob(program.y[rows]), given.log_prob(program.y[rows])

    noise = observation.distribution
    facts["class"], facts["continuous"] = type(noise), not noise.support.is_discrete
    facts["plain"] = observation.mask is True and trace.sites[program.layout.observed]["scale"] is None
    facts["censored"], facts["support"] = observation.censoring is not None, observation.support
    facts["no_cdf"] = _attempt(rest, lambda: observation.cdf(program.y.astype(float)))
    facts["no_moments"] = _attempt(rest, lambda: (noise.mean, noise.variance))
    facts["no_new_t"] = _attempt(rest, lambda: program.gp(theta, program.X[rows]).loc)
    facts["no_new_y"] = facts["no_new_t"] or _attempt(rest, at_new_rows)
    if program.snapshot.has_code:
        _attempt(rest, lambda: observation.sample(np.zeros(2, np.uint32)))
    return {"priors": trace.log_priors, "rest": rest, **location_and_scale(trace)}


@float64
def _traced(program: Program) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The jaxpr of the outline, the dependence of each of its results, and the facts."""
    (options, static), facts = eqx.partition(program.model, eqx.is_array), dict[str, Any]()

    def outline(options: Any, X: Array, y: Array, theta: Theta, f: Latents) -> dict[str, Any]:
        return _outline(program.replace(model=eqx.combine(options, static), X=X, y=y), theta, f, facts)

    arguments = (options, program.X, program.y, np.zeros(program.size), np.zeros(program.shape))
    with running(program.record()):  # another thread would switch NumPyro's validation, and so change the trace
        closed, shapes = jax.make_jaxpr(outline, return_shape=True)(*arguments)
    given = [Dependence.CONSTANT] * len(jax.tree.leaves(options)) + [Dependence.FREE] * 3 + [Dependence.AFFINE]
    return closed, jax.tree.unflatten(jax.tree.structure(shapes), jaxprs.dependence(closed.jaxpr, given)), facts


def _digest(program: Program) -> str:
    closed, _, facts = _traced(program)
    return jaxprs.digest(closed, facts["approx"]).text


def prove(program: Program) -> Likelihood:
    """Trace a program whose defaults are not yet settled, and seal its snapshot with the trace.

    The result holds if the likelihood factorises, and if the constant map from t to its location is the identity.
    `contract` checks both. One random t settles the second, since the map is the same at every θ.
    """
    closed, depends, facts = _traced(program)
    program.snapshot.seal(jaxprs.digest(closed, facts["approx"]), functools.partial(_digest, program))
    for name, dependence in depends["priors"].items():
        if dependence > Dependence.FREE:
            latent = program.layout.latent
            raise InputError(f"The prior of site {name!r} depends on {latent!r}. Only the observed site may.")

    options, n = program.model.options.items(), len(program.X)
    by_row = [name for name, value in options if getattr(value, "shape", None) == (n,)]

    def reason(failure: str) -> str:
        if failure and by_row:
            remedy = "as error= for known standard errors" if by_row[0] == "noise" else "or read it with bg.column"
            return f"its {by_row[0]} has one value for each training row. Make that a column of X, and name it {remedy}"
        return failure and f"it fails on other rows with y=None ({failure}); take each row's own values from X"

    location = depends.get("loc") == Dependence.AFFINE
    normal = location and facts["plain"] and not facts["censored"] and facts["class"].log_prob is dist.Normal.log_prob
    fixed_scale = location and depends["scale"] <= Dependence.FREE and program.layout.outputs == 1
    return Likelihood(
        continuous=facts["continuous"] and facts["class"] is not SignedNormal,
        has_curvature=not issubclass(facts["class"], PIECEWISE_LINEAR),
        location=location,
        normal_location=normal,
        conjugate=normal and fixed_scale,
        piecewise_linear=fixed_scale and facts["class"] in PIECEWISE_LINEAR and not facts["censored"],
        censored=facts["censored"],
        weighted=not facts["plain"],
        support=facts["support"],
        has_cdf=not facts["no_cdf"],
        has_moments=not facts["no_moments"],
        no_new_t=reason(facts["no_new_t"]),
        no_new_y=reason(facts["no_new_y"]),
    )
