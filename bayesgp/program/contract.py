"""Checks a program's contract when a fit starts, and finds out what kind of likelihood it has."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesgp.covariance import Approx
from bayesgp.errors import InputError
from bayesgp.kernels import Kernel
from bayesgp.program.reader import Program
from bayesgp.runtime import Array, compiled

KINKED = (dist.Laplace, dist.AsymmetricLaplace, dist.AsymmetricLaplaceQuantile)


class Findings(NamedTuple):
    """What a program shows at the centre of its prior."""

    family: str
    noise_free: bool
    unpredictable: str
    kernels: tuple[Kernel, ...]
    inputs: np.ndarray  # of the GP
    approx: Approx | None


def _some_rows(n: int) -> np.ndarray:
    """Rows out of order, to run the program on as if they were new."""
    return np.arange(n - 1, -1, -2)[:16]


def _as_if_new(program: Program, f: Array) -> tuple[Array, ...]:
    rows = _some_rows(len(f))
    reading = program.read(jnp.zeros(program.size), f[rows], program.X[rows])
    return reading.gp.X, reading.gp.loc, reading.log_lik(program.y[rows])


@compiled
def _probe(program: Program, f: Array, directions: Array, on_new_rows: bool) -> dict[str, Any]:
    theta = jnp.zeros(program.size)
    reading = program.read(theta, f)

    def at(f: Array) -> dict[str, Any]:
        run = program.read(theta, f)
        shape = {name: getattr(run.noise, name, 0.0) * jnp.ones(len(f)) for name in ("loc", "scale") if located}
        return {"log_lik": run.log_lik(program.y), "priors": run.log_priors, **shape}

    located = isinstance(reading.noise, (dist.Normal, *KINKED)) and reading.noise.batch_shape == f.shape[:1]
    value, slopes = jax.vmap(lambda direction: jax.jvp(at, (f,), (direction,)), out_axes=(None, 0))(directions)
    site = reading.sites[program.layout.observed]
    return {
        "value": value,
        "slopes": slopes,
        "gp": (reading.gp.kernels, reading.gp.X, reading.gp.loc, reading.gp.variance, reading.gp.approx),
        "seen": jnp.asarray(site["value"]),
        "in_support": reading.noise.support(program.y),
        "is_normal": located and isinstance(reading.noise, dist.Normal),
        "is_weighted": site["scale"] is not None,
        "new": _as_if_new(program, f) if on_new_rows else None,
    }


def _rows(bad: np.ndarray) -> str:
    return f"rows {', '.join(map(str, np.flatnonzero(bad)[:5]))}"


def _why_not_on_new_rows(program: Program) -> str:
    try:
        eqx.filter_eval_shape(_as_if_new, program, np.zeros(program.shape))
    except Exception as error:  # the user's own code, which may raise anything
        return f"it fails on other rows with y=None ({type(error).__name__}: {str(error).splitlines()[0][:200]})"
    return ""


def examine(program: Program, informed: bool) -> Findings:
    """Check the contract, and name the site that breaks it.

    Jacobian-vector products with some rows of t held show whether a row of y depends on other rows of t.
    """
    layout, (n, C), rng = program.layout, program.shape, np.random.default_rng(0)
    moved = np.stack([np.arange(n) % 2 == 0, np.arange(n) % 2 == 1, rng.random(n) < 0.5])
    directions = moved[:, :, None] * rng.uniform(1, 2, (3, n, C))
    unpredictable = _why_not_on_new_rows(program)
    found = _probe(program, rng.normal(0, 0.3, (n, C)), directions, not unpredictable)
    value, slopes, (kernels, inputs, loc, variance, approx) = found["value"], found["slopes"], found["gp"]

    for name, slope in slopes["priors"].items():
        if np.any(np.abs(slope) > 0):
            raise InputError(f"The prior of site {name!r} depends on {layout.latent!r}. Only the observed site may.")
    if found["seen"].shape != (n,) or (informed and not np.array_equal(found["seen"], program.y)):
        raise InputError(
            f"Site {layout.observed!r} must observe y itself, or predictions and evidence would be about something "
            "else. Transform y before the fit, or use a TransformedDistribution."
        )
    if len(inputs) != n:
        raise InputError(f"Site {layout.latent!r} has {len(inputs)} rows and y has {n}.")
    if not np.all(finite := np.isfinite(np.c_[inputs, loc, variance]).all(axis=1)):
        raise InputError(f"The inputs, mean or variance of site {layout.latent!r} are not finite in {_rows(~finite)}.")
    if informed and not np.all(found["in_support"]):
        raise InputError(f"y is outside the support of site {layout.observed!r} in {_rows(~found['in_support'])}.")

    family, noise_free = "general", False
    if value["log_lik"].shape != (n,) or np.any(np.abs(slopes["log_lik"][~moved]) > 0):
        family, unpredictable = "mixing", f"a row of {layout.observed!r} depends on other rows of {layout.latent!r}"
    elif "loc" in value and not found["is_weighted"]:
        follows = np.allclose(slopes["loc"], directions[:, :, 0], rtol=1e-12, atol=0)
        if follows and C > 1 and found["is_normal"]:
            family = "nested"
        elif follows and C == 1 and not np.any(slopes["scale"]):
            family = "normal" if found["is_normal"] else "kinked"
            noise_free = family == "normal" and not np.any(value["scale"])
    if informed and not noise_free and np.any(bad := np.isnan(value["log_lik"])):
        raise InputError(f"The density of site {layout.observed!r} is NaN in {_rows(bad)}. Check its parameters.")

    if not unpredictable:
        rows = _some_rows(n)
        pairs = zip(found["new"], (inputs[rows], loc[rows], value["log_lik"][rows]))
        if not all(a.shape == b.shape and np.allclose(a, b, rtol=1e-8, atol=1e-8, equal_nan=True) for a, b in pairs):
            unpredictable = (
                "what it does with a row depends on the other rows of X, or on y; compute that before the fit"
            )
    return Findings(family, noise_free, unpredictable, kernels, inputs, approx)
