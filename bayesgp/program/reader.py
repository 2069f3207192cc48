"""A program bound to its data, as functions of the hyperparameters θ and the latent values.

θ is one vector: every hyperparameter on its unconstrained scale, centred and scaled by its prior. The latent values
are f = t - mean, of shape (n, C). Everything here runs inside compiled code.
"""

import dataclasses
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.primitives import Messenger

from bayesgp.covariance import Approx, Covariance, Dense
from bayesgp.messages import refuse
from bayesgp.noise import Binary
from bayesgp.priors import Record, recording
from bayesgp.process import GaussianProcess
from bayesgp.program.model import Model
from bayesgp.runtime import Array, compiled

_TRACING = threading.RLock()  # NumPyro's handler stack is shared by all threads
Site = dict[str, Any]
LEFT_OUT = 1e60  # the noise variance of a row left out under normal noise


@dataclasses.dataclass(frozen=True)
class Layout:
    """What is fixed about a program: the names and shapes of its sites, and the kind of its likelihood."""

    names: tuple[str, ...]  # of the columns of X
    owners: tuple[str, ...]  # the user's column behind each
    latent: str = ""
    observed: str = ""
    hypers: tuple[tuple[str, tuple[int, ...]], ...] = ()  # each site's name and unconstrained shape
    derived: tuple[str, ...] = ()  # deterministic sites
    improper: tuple[str, ...] = ()  # sites whose priors have no normalised density
    latent_shape: tuple[int, ...] = ()  # of one row of t: () or (C,)
    # "normal": N(t + offset, s²); "nested": normal about the first of several outputs, whatever its scale depends on;
    # "kinked": piecewise linear in y - t; "mixing": not by row
    family: str = "general"
    noise_free: bool = False
    width: int = 0  # r, the number of columns of the covariance's factor
    unpredictable: str = ""  # why the program cannot be run on new rows, if so
    exposures: tuple[int, ...] = ()  # the columns of X that must be positive
    continuous: bool = False  # whether y has a density

    def check_exposures(self, X: np.ndarray) -> None:
        """Refuse rows whose exposure is not positive."""
        for j in self.exposures:
            cells = pd.Series(X.reshape(len(X), -1)[:, j], name=self.owners[j])
            refuse(cells, cells <= 0, "is the exposure, and is not a positive number")

    @property
    def outputs(self) -> int:
        return math.prod(self.latent_shape)

    @property
    def slices(self) -> dict[str, slice]:
        """Where each site lies in θ."""
        ends = [0]
        for _, shape in self.hypers:
            ends.append(ends[-1] + math.prod(shape))
        return {name: slice(start, end) for (name, _), start, end in zip(self.hypers, ends, ends[1:])}


class _Fill(Messenger):
    """Gives each unobserved site the value that `choose` returns, and keeps all sites."""

    def __init__(self, choose: Callable[[Site], Array]) -> None:
        super().__init__()
        self.choose, self.sites = choose, []  # type: ignore[var-annotated]

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "sample" and msg["value"] is None:
            msg["value"] = self.choose(msg)

    def postprocess_message(self, msg: Site) -> None:
        if msg["type"] in ("sample", "deterministic", "param"):
            self.sites.append(dict(msg))


def run(model: Model, X: Array, y: Array | None, record: Record, choose: Callable[[Site], Array]) -> list[Site]:
    """Run a program with `choose` in place of sampling, and return its sites in order."""
    fill = _Fill(choose)
    with _TRACING, recording(record), numpyro.validation_enabled(False), fill:
        model(X, y)
    return fill.sites


def unwrap(fn: dist.Distribution) -> dist.Distribution:
    """A distribution without the wrappers that plates and `to_event` add."""
    while isinstance(fn, dist.Independent | dist.ExpandedDistribution):
        fn = fn.base_dist
    return fn


class Reading(NamedTuple):
    """One run of a program."""

    gp: GaussianProcess
    noise: dist.Distribution  # of y given t, by row
    weight: Array  # the observed site's scale, from NumPyro's `scale` handler
    sites: dict[str, Site]
    log_priors: dict[str, Array]  # with their Jacobians

    def log_lik(self, y: Array) -> Array:
        """log p(y_i | t_i), shape (n,)."""
        return self.noise.log_prob(y) * self.weight


class Program(eqx.Module):
    """A model with its training data and its settled defaults."""

    model: Model
    X: Array
    y: Array
    keep: Array  # 1 for each row that counts in the likelihood, 0 for one left out
    defaults: dict[str, Array]
    centre: Array  # the unconstrained hyperparameters are centre + scale * θ
    scale: Array
    widen: Array  # stretches the prior of θ about 0
    approx: tuple[Approx, ...]  # one for each kernel
    layout: Layout = eqx.field(static=True)

    @property
    def size(self) -> int:
        """d, the length of θ."""
        return len(self.centre)

    @property
    def shape(self) -> tuple[int, int]:
        """(n, C), the shape of f."""
        return len(self.X), self.layout.outputs

    def replace(self, **changes: Any) -> "Program":
        return dataclasses.replace(self, **changes)

    def thinned(self, count: int) -> "Program | None":
        """The program on a random `count` of the rows; None if that is no saving, or would change the model."""
        layout = self.layout
        if (
            len(self.X) < 2 * count
            or layout.unpredictable
            or layout.noise_free
            or not isinstance(self.approx[0], Dense)
        ):
            return None
        rows, layout = (
            np.random.default_rng(0).permutation(len(self.X))[:count],
            dataclasses.replace(layout, width=count),
        )
        return self.replace(X=self.X[rows], y=self.y[rows], keep=self.keep[rows], layout=layout)

    def record(self) -> Record:
        return Record(self.layout.names, self.layout.owners, dict(self.defaults))

    def read(
        self, theta: Array, f: Array | None = None, X: Array | None = None, record: Record | None = None
    ) -> Reading:
        """Run the program at θ and f (0 if left out), on the training rows or, without y, on new rows X."""
        layout, free, log_priors = self.layout, self.centre + self.scale * theta, {}

        def choose(site: Site) -> Array:
            name, fn = site["name"], site["fn"]
            if name == layout.latent:
                return fn.mean if f is None else (fn.loc + f).reshape(fn.event_shape)
            if name == layout.observed:
                return jnp.zeros(fn.shape(), self.y.dtype)
            transform, where = dist.biject_to(fn.support), layout.slices[name]
            unconstrained = free[where].reshape(dict(layout.hypers)[name])
            value = transform(unconstrained)
            jacobian = jnp.sum(transform.log_abs_det_jacobian(unconstrained, value)) + jnp.sum(
                jnp.log(self.scale[where])
            )
            log_priors[name] = jnp.sum(fn.log_prob(value) * _weight(site)) + jacobian
            return value

        rows, y = (self.X, self.y) if X is None else (X, None)
        sites = {site["name"]: site for site in run(self.model, rows, y, record or self.record(), choose)}
        noise = unwrap(sites[layout.observed]["fn"])
        if isinstance(noise, dist.BernoulliLogits):  # whose gradient is wrong at 0, where Newton's method starts
            noise = Binary(noise.logits)
        return Reading(sites[layout.latent]["fn"], noise, _weight(sites[layout.observed]), sites, log_priors)

    def log_prior(self, theta: Array) -> Array:
        """log p(θ), normalised on θ's own scale."""
        return sum(self.read(theta / self.widen).log_priors.values(), -self.size * jnp.log(self.widen))

    def log_lik(self, theta: Array, f: Array) -> Array:
        """log p(y_i | f_i, θ), shape (n,). A program that mixes rows may give fewer terms."""
        terms = self.read(theta, f).log_lik(self.y)
        return terms.ravel() if self.layout.family == "mixing" else jnp.where(self.keep > 0, terms, 0.0)

    def covariances(self, theta: Array) -> tuple[Covariance, ...]:
        """The prior covariance of f: one shared by the outputs, or one for each."""
        gp = self.read(theta).gp
        return tuple(approx.build(kernel, gp.X) for approx, kernel in zip(self.approx, gp.kernels))

    def regression(self, theta: Array) -> tuple[Covariance, Array, Array]:
        """For normal noise: the covariance, y less its prior mean, and the noise variances, shapes (n,)."""
        noise = self.read(theta).noise
        variance = jnp.where(self.keep > 0, noise.scale**2, LEFT_OUT)
        return self.covariances(theta)[0], self.y - noise.loc, variance

    def outside(self, X: np.ndarray) -> np.ndarray:
        """Which new rows lie outside the domain of the covariance, shape (m,). This runs on the host."""
        if not any(approx.bounded for approx in self.approx):
            return np.zeros(len(X), dtype=bool)
        inputs = _gp_inputs(self, X)
        return np.any([approx.outside(inputs) for approx in self.approx], axis=0)

    def values(self, theta: Array, f: Array | None = None) -> dict[str, Array]:
        """The hyperparameters in the user's units, by site name. With f, also t and the deterministic sites."""
        names = [name for name, _ in self.layout.hypers]
        if f is not None:
            names += [self.layout.latent, *self.layout.derived]
        sites = self.read(theta, f).sites
        return {name: jnp.asarray(sites[name]["value"]) for name in names}


@compiled
def _gp_inputs(program: Program, X: Array) -> Array:
    return program.read(jnp.zeros(program.size), X=X).gp.X


def _weight(site: Site) -> Array:
    return 1.0 if site["scale"] is None else site["scale"]
