"""A program bound to its data, as functions of the hyperparameters θ and the latent values.

θ is one vector: every hyperparameter on its unconstrained scale, centred and scaled by its prior. The latent values
are f = t - mean, of shape (n, C). The methods that take θ run inside compiled code.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesgp.covariance import Approx, Covariance, Dense, ExactPosterior, ExactSites, Sites
from bayesgp.priors import Record
from bayesgp.process import GaussianProcess
from bayesgp.program.handlers import Message, log_density, run
from bayesgp.program.layout import Layout
from bayesgp.program.likelihood import Likelihood, Observation
from bayesgp.program.model import Model
from bayesgp.program.snapshot import Snapshot
from bayesgp.utilities.arrays import Array, ByRow, Latents, RowMatrices, Scalar, Theta
from bayesgp.utilities.errors import UnsupportedError
from bayesgp.utilities.runtime import compiled, seldom_called

LEFT_OUT = 1e60  # the noise variance of a row left out under normal noise


class Trace(NamedTuple):
    """One run of a program."""

    gp: GaussianProcess
    observation: Observation
    sites: dict[str, Message]
    log_priors: dict[str, Array]
    log_jacobian: Scalar  # of the map from θ to the hyperparameters


class _Reached(Exception):
    """Ends a run at the GP's site, which it carries."""


class Program(eqx.Module):
    """A model with its training data, its settled defaults and what is known of it."""

    snapshot: Snapshot
    model: Model  # the snapshot's, with the numbers in its options as leaves
    X: Array
    y: Array
    keep: ByRow  # 1 for each row that counts in the likelihood, 0 for one left out
    defaults: dict[str, Array]
    centre: Array  # the unconstrained hyperparameters are centre + scale * θ
    scale: Array
    widen: Array  # stretches the prior of θ about 0, and those of the coefficients about their means
    layout: Layout = eqx.field(static=True)
    likelihood: Likelihood = eqx.field(static=True, default=Likelihood())
    approx: tuple[Approx, ...] = ()  # one for each kernel, all of one class
    rank: int = eqx.field(static=True, default=0)  # r, the number of weights of an output
    chooses_approx: bool = eqx.field(static=True, default=False)  # whether the fit may replace its `Dense`

    @property
    def size(self) -> int:
        """d, the length of θ."""
        return len(self.centre)

    @property
    def shape(self) -> tuple[int, int]:
        """(n, C), the shape of f."""
        return len(self.X), self.layout.outputs

    @property
    def width(self) -> int:
        """w, the numbers that a factor holds for each row. A factorisation costs about n w²."""
        return max(each.width(self.rank) for each in self.approx)

    @property
    def move_work(self) -> float:
        """The multiplications for a new θ under the same sites."""
        n, C = self.shape
        blocks = C**2 if self.representation.has_fixed_columns else C  # the others solve each output alone
        return blocks * max(each.move_work(n, self.rank) for each in self.approx)

    @property
    def representation(self) -> Approx:
        """What the covariance can do."""
        return self.approx[0]

    def replace(self, **changes: Any) -> "Program":
        return dataclasses.replace(self, **changes)

    def represented(self, approx: Sequence[Approx]) -> "Program":
        """The program under other representations, one for each kernel."""
        kernels, X, _ = prior_at(self, np.zeros(self.size))
        rank = max(each.dimension(kernel, X) for each, kernel in zip(approx, kernels))
        return self.replace(approx=tuple(approx), rank=rank, chooses_approx=False)

    def settled(self, approx: Approx, theta: Theta) -> "Program":
        """On the host: the program under a representation that is settled at θ."""
        kernels, X, _ = prior_at(self, theta)
        return self.represented([approx.settle(kernel, X) for kernel in kernels])

    def on_fixed_columns(self) -> "Program":
        """On the host: the program under an equal representation that has fixed columns, if there is one."""
        if len(self.approx) > 1 or not self.representation.low_rank:
            return self
        priors = [prior_at(self, theta) for theta in np.random.default_rng(0).standard_normal((3, self.size))]
        found = self.representation.on_fixed_columns([kernels[0] for kernels, _, _ in priors], priors[0][1])
        return self.replace(approx=(found,))

    def expecting(self, sites: Sites) -> "Program":
        """On the host: the program, ready to be conditioned on multiples of these sites at many θ."""
        if not self.representation.has_fixed_columns:
            return self
        return self.replace(approx=(_expecting(self.representation, sites), *self.approx[1:]))

    def expecting_exact_sites(self, theta: Theta) -> "Program":
        """The same for a conjugate likelihood, whose sites are often multiples of those at one θ."""
        return self.expecting(_natural_sites(self, theta)) if self.representation.has_fixed_columns else self

    def keeping(self, keep: ByRow, theta: Theta) -> "Program":
        """On the host: the program with only the rows where `keep` is 1 in its likelihood, ready for many θ."""
        part = self.replace(keep=keep)
        return part.expecting_exact_sites(theta) if self.likelihood.conjugate else part

    def on_rows(self, rows: Array) -> "Program":
        """The program on some of its rows, with a dense covariance and the priors that it settled on all."""
        if reason := self.likelihood.no_new_y:
            raise UnsupportedError(f"{self.model.name} cannot run on a part of its rows: {reason}.")
        dense = (Dense(),) * len(self.approx)
        part = self.replace(X=self.X[rows], y=self.y[rows], keep=self.keep[rows])
        return part.replace(approx=dense, rank=len(rows), chooses_approx=False)

    def record(self) -> Record:
        layout = self.layout
        return Record(layout.names, layout.owners, layout.first_format, dict(self.defaults), self.widen)

    def _hyperparameter(self, theta: Theta, site: Message) -> tuple[Array, Array]:
        """A site's value at θ, and the log Jacobian of that map."""
        transform, where = dist.biject_to(site["fn"].support), self.layout.slices[site["name"]]
        unconstrained = (self.centre + self.scale * theta)[where].reshape(dict(self.layout.hypers)[site["name"]])
        value = transform(unconstrained)
        jacobian = transform.log_abs_det_jacobian(unconstrained, value)
        return value, jnp.sum(jacobian) + jnp.sum(jnp.log(self.scale[where]))

    def trace(
        self,
        theta: Theta,
        f: Latents | None = None,
        X: Array | None = None,
        y: Array | None = None,
        record: Record | None = None,
    ) -> Trace:
        """Run the program at θ and f (0 if left out): on the training data, or on new rows X with or without a y."""
        if X is not None and (reason := self.likelihood.no_new_y):
            raise UnsupportedError(f"{self.model.name} cannot predict y at new rows: {reason}. It can predict t.")
        layout, jacobians = self.layout, []

        def choose(site: Message) -> Array:
            fn = site["fn"]
            if site["name"] == layout.latent:
                return fn.mean if f is None else (fn.loc + f).reshape(fn.event_shape)
            if site["name"] == layout.observed:
                return jnp.zeros(fn.shape(), self.y.dtype)
            value, jacobian = self._hyperparameter(theta, site)
            jacobians.append(jacobian)
            return value

        rows, seen = (self.X, self.y) if X is None else (X, y)
        sites = {site["name"]: site for site in run(self.model, rows, seen, record or self.record(), choose)}
        log_priors = {name: log_density(sites[name]) for name in layout.slices}
        observation = Observation.of(sites[layout.observed])
        return Trace(sites[layout.latent]["fn"], observation, sites, log_priors, sum(jacobians))

    def gp(self, theta: Theta, X: Array | None = None) -> GaussianProcess:
        """The prior of t at θ, on the training rows or on new rows X. The program runs no further than its GP."""

        def choose(site: Message) -> Array:
            if site["name"] == self.layout.latent:
                raise _Reached(site["fn"])
            return self._hyperparameter(theta, site)[0]

        rows, seen = (self.X, self.y) if X is None else (X, None)
        try:
            run(self.model, rows, seen, self.record(), choose)
        except _Reached as reached:
            return reached.args[0]
        raise UnsupportedError(f"On these rows {self.model.name} has no site {self.layout.latent!r}.")

    def log_prior(self, theta: Theta) -> Array:
        """log p(θ), normalised on θ's own scale."""
        trace = self.trace(theta / self.widen)
        return sum(trace.log_priors.values(), trace.log_jacobian - self.size * jnp.log(self.widen))

    def log_lik(self, theta: Theta, f: Latents) -> ByRow:
        """log p(y_i | f_i, θ). A likelihood that does not factorise may give another number of terms."""
        terms = self.trace(theta, f).observation.log_lik(self.y)
        return jnp.where(self.keep > 0, terms, 0.0) if self.likelihood.factorises else terms.ravel()

    def row_weights(self, theta: Theta) -> ByRow:
        """The factor that NumPyro's `scale` and `mask` handlers put on each row's log density."""
        observation = self.trace(theta).observation
        return jnp.broadcast_to(jnp.where(observation.mask, observation.weight, 0.0), self.shape[:1])

    def derivatives(self, theta: Theta, f: Latents) -> tuple[Latents, RowMatrices]:
        """The gradient of the log likelihood in f, and minus its Hessian by row."""
        gradient, hessian = jax.linearize(jax.grad(lambda f: jnp.sum(self.log_lik(theta, f))), f)
        along = jax.vmap(lambda axis: hessian(jnp.broadcast_to(axis, f.shape)), out_axes=1)
        return gradient, -along(jnp.eye(f.shape[1]))

    def covariance(self, theta: Theta) -> Covariance:
        """The prior of f."""
        gp = self.gp(theta)
        return self.representation.build(self.approx, gp.kernels, gp.X, self.layout.outputs)

    def exact_sites(self, theta: Theta) -> ExactSites:
        """For a conjugate likelihood: y less its prior mean, and the noise variances."""
        noise = self.trace(theta).observation.distribution
        return ExactSites(self.y - noise.loc, jnp.where(self.keep > 0, noise.scale**2, LEFT_OUT))

    def exact_posterior(self, theta: Theta) -> ExactPosterior:
        """For a conjugate likelihood: the posterior of f."""
        return self.covariance(theta).condition(self.exact_sites(theta))

    def values(self, theta: Theta, f: Latents | None = None) -> dict[str, Array]:
        """The hyperparameters in the user's units, by site name. With f, also t and the deterministic sites."""
        names = list(self.layout.slices)
        if f is not None:
            names += [self.layout.latent, *self.layout.derived]
        sites = self.trace(theta, f).sites
        return {name: jnp.asarray(sites[name]["value"]) for name in names}

    def outside(self, X: np.ndarray) -> np.ndarray:
        """Which new rows lie outside the domain of the covariance, shape (m,)."""
        if not self.representation.bounded:
            return np.zeros(len(X), dtype=bool)
        inputs = gp_inputs(self, X)
        return np.any([approx.outside(inputs) for approx in self.approx], axis=0)


@compiled
def _expecting(approx: Approx, sites: Sites) -> Approx:
    return approx.expecting(sites)


@seldom_called
def _natural_sites(program: Program, theta: Theta) -> Sites:
    return program.exact_sites(theta).natural()


_row_weights = seldom_called(Program.row_weights)


def row_weights(program: Program, theta: Theta) -> np.ndarray:
    """On the host: `Program.row_weights`."""
    return np.asarray(_row_weights(program, theta)) if program.likelihood.weighted else np.ones(program.shape[0])


@seldom_called
def gp_inputs(program: Program, X: Array) -> Any:
    """On the host: what the program makes of some rows for its GP."""
    return program.gp(jnp.zeros(program.size), X).X


@seldom_called
def prior_at(program: Program, theta: Theta) -> tuple[Any, np.ndarray, np.ndarray]:
    """On the host: the GP's kernels, its inputs, and its mean, shape (n, C)."""
    gp: Any = program.gp(theta)
    return gp.kernels, gp.X, gp.loc
