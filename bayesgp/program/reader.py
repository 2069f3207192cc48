"""A program bound to its data, as functions of the hyperparameters θ and the latent values.

θ is one vector: every hyperparameter on its unconstrained scale, centred and scaled by its prior. The latent values
are f = t - mean, of shape (n, C). On the host, the methods that take θ evaluate the program's one trace. Inside
compiled code they run the program itself.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesgp.likelihoods.undoing import Undone
from bayesgp.linalg import ExactPosterior, ExactSites, Factored, Sites, Tape
from bayesgp.priors import Record
from bayesgp.process import GaussianProcess
from bayesgp.program.handlers import Message, log_density, run
from bayesgp.program.host import Host, Values
from bayesgp.program.layout import Layout
from bayesgp.program.likelihood import Likelihood, Observation
from bayesgp.program.model import Model
from bayesgp.program.outline import Outline, outline_of
from bayesgp.program.rewriting import NewRows, Rewritten
from bayesgp.program.rows import RowDensity, Rows, site_variance, weights_constant
from bayesgp.program.snapshot import Snapshot
from bayesgp.terms import Dense, Representation
from bayesgp.terms.base import ENTRY, Prior
from bayesgp.utilities.arrays import Array, ByRow, Latents, Scalar, Theta, Tree, is_tracing, static
from bayesgp.utilities.errors import UnsupportedError
from bayesgp.utilities.runtime import padded_rows, seldom_called, some_rows, staged

_TRACED = {"snapshot", "model", "X", "y", "defaults", "centre", "scale", "widen", "layout"}  # what a `Host` has read


class Trace(NamedTuple):
    """One run of a program."""

    gp: GaussianProcess
    observation: Observation
    sites: dict[str, Message]
    log_priors: dict[str, Array]
    log_jacobian: Scalar  # of the map from θ to the hyperparameters

    @property
    def noise(self) -> dict[str, Array]:
        """The `loc` and `scale` of y by row, if it has both, and then each row's `weight`."""
        noise, rows = self.observation.distribution, self.gp.loc.shape[:1]
        if not (hasattr(noise, "loc") and hasattr(noise, "scale")) or noise.shape() != rows:
            return {}
        if isinstance(noise, dist.TransformedDistribution):  # those of a log-normal are not on the scale of y
            return {}
        parts = {"loc": noise.loc, "scale": noise.scale, "weight": self.observation.weight}
        return {name: jnp.broadcast_to(part, rows) for name, part in parts.items()}


class _Reached(Exception):
    """Ends a run at the GP's site, which it carries."""


class Program(Tree):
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
    layout: Layout = static()
    likelihood: Likelihood = static(default=Likelihood())
    approx: tuple[Representation, ...] = ()  # one for each kernel, all of one class
    rank: int = static(default=0)  # r, the number of weights of an output
    chooses_approx: bool = static(default=False)  # whether the fit may replace its `Dense`
    starts: Any = None  # the modes of θ for which a local representation was settled, shape (modes, d)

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
    def work(self) -> float:
        """The multiplications in one factorisation of the posterior, with the kernel's entries."""
        n, C = self.shape
        return C * n * self.width * (self.width + 2 * ENTRY)

    @property
    def move_work(self) -> float:
        """The multiplications for a new θ under the same sites."""
        n, C = self.shape
        blocks = C**2 if self.representation.has_fixed_columns else C  # the others solve each output alone
        sampled = sum(max(shape) ** 3 for _, shape in self.layout.plan.sampled) if self.layout.plan else 0
        return sampled + blocks * max(each.move_work(n, self.rank) for each in self.approx)

    @property
    def representation(self) -> Representation:
        """What the covariance can do."""
        return self.approx[0]

    @cached_property
    def host(self) -> Host:
        """The program's trace, on its data."""
        return Host(*outline_of(self), self.shape[0], self.layout.is_built_in)

    @property
    def outline(self) -> Outline:
        return self.host.outline

    @cached_property
    def _kept(self) -> dict[Any, Any]:
        return {}

    def kept(self, function: Callable[["Program"], Any], known: Any = None) -> Any:
        """`function` of this program, which is computed once, unless its result is `known`."""
        if function not in self._kept:
            self._kept[function] = function(self) if known is None else known
        return self._kept[function]

    def replace(self, **changes: Any) -> Self:
        changed = super().replace(**changes)
        if "host" in vars(self) and not _TRACED & changes.keys():
            changed.host = self.host
        return changed

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("host", "bare")}

    @cached_property
    def bare(self) -> "Program":
        """For code that is traced for new rows: without the training rows, unless sites are drawn given those."""
        program = self.replace(approx=(), rank=0, chooses_approx=False, starts=None)
        return program if self.layout.draws_sites else program.replace(X=self.X[:0], y=self.y[:0], keep=self.keep[:0])

    def as_unproved(self) -> "Program":
        """The program before anything is known of it."""
        return self.replace(likelihood=Likelihood(), approx=(), rank=0, chooses_approx=False, starts=None)

    def represented(self, approx: Sequence[Representation], starts: np.ndarray | None = None) -> "Program":
        """The program under other representations, one for each kernel."""
        prior = self.gp(np.zeros(self.size))
        rank = max(each.dimension(kernel, prior.X) for each, kernel in zip(approx, prior.kernels))
        return self.replace(approx=tuple(approx), rank=rank, chooses_approx=False, starts=starts)

    def settled(self, approx: Representation, theta: Theta) -> "Program":
        """On the host: the program under a representation that is settled at θ."""
        prior = self.gp(theta)
        return self.represented([approx.settle(kernel, prior.X) for kernel in prior.kernels])

    def on_fixed_columns(self) -> "Program":
        """On the host: the program with a representation that knows whether its columns move with θ."""
        if not self.representation.low_rank:
            return self
        priors = [self.gp(theta) for theta in np.random.default_rng(0).standard_normal((3, self.size))]
        return self.replace(approx=tuple(each.seen_at(priors, k) for k, each in enumerate(self.approx)))

    def with_gram(self, sites: Sites) -> "Program":
        """On the host: the program, ready to be conditioned on multiples of these sites at many θ."""
        return self.replace(approx=self.representation.with_gram(self.approx, self.gp(np.zeros(self.size)), sites))

    def with_exact_gram(self, theta: Theta) -> "Program":
        """The same for a conjugate likelihood, whose sites are often multiples of those at one θ."""
        return self.with_gram(self.exact_sites(theta).natural())

    def keeping(self, keep: ByRow, theta: Theta) -> "Program":
        """On the host: the program with only the rows where `keep` is 1 in its likelihood, ready for many θ."""
        part = self.replace(keep=keep)
        has_gram = getattr(self.representation, "fixed", None) is not None
        return part.with_exact_gram(theta) if self.likelihood.conjugate and has_gram else part

    def on_rows(self, rows: Array) -> "Program":
        """The program on some of its rows, with a dense covariance and the priors that it settled on all."""
        if not self.likelihood.serves_subsets:
            reason = self.likelihood.no_new_y or "it samples a latent site on all of them"
            raise UnsupportedError(f"{self.model.name} cannot run on a part of its rows: {reason}.")
        return self.replace(X=self.X[rows], y=self.y[rows], keep=self.keep[rows]).as_dense()

    def as_dense(self) -> "Program":
        """The program with the full matrix."""
        return self.replace(approx=(Dense(),) * len(self.approx), rank=len(self.X), chooses_approx=False, starts=None)

    def typical_rows(self, most: int) -> np.ndarray:
        """On the host: at most so many rows that stand for all. One with a weight comes about that many times."""
        if self.layout.column_of("weights") is None:
            return some_rows(len(self.X), most)
        weights = self.layout.weights(np.asarray(self.X))
        ends = np.cumsum(weights)
        count = int(np.clip(round(ends[-1]), min(len(ends), most) if np.any(weights % 1) else 1, most))
        return np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1])

    def record(self) -> Record:
        layout = self.layout
        return Record(layout.names, layout.owners, layout.numbered, dict(self.defaults), self.widen, self.snapshot)

    def runnable(self, new_at: Theta | None = None, **options: Any) -> Callable[..., Any]:
        """The program with one GP. On new rows, each θ has random numbers of its own for the sites that are drawn."""
        if self.layout.plan is None:
            return self.model
        if new_at is None or not self.layout.draws_sites:
            return Rewritten(self.layout.plan, self.model, **options)
        key = jax.lax.bitcast_convert_type(new_at, np.uint32).sum(axis=0, dtype=np.uint32)
        return Rewritten(self.layout.plan, self.model, NewRows(self.X, self.y, key), **options)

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
        key: Array | None = None,
    ) -> Trace:
        """Run the program at θ and f (0 if left out): on the training data, or on new rows X with or without a y.

        With a `key`, the latent sites that t is the sum of are drawn too.
        """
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
        model = self.runnable(None if X is None else theta, key=key)
        sites = {site["name"]: site for site in run(model, rows, seen, record or self.record(), choose)}
        log_priors = {name: log_density(sites[name]) for name in (*layout.slices, *layout.factors) if name in sites}
        observation = Observation.of(sites[layout.observed])
        if X is not None and self.likelihood.undoes:
            observation = observation._replace(distribution=Undone(observation.distribution, self.likelihood.undoes))
        return Trace(sites[layout.latent]["fn"], observation, sites, log_priors, sum(jacobians))

    def _run_to_gp(self, theta: Theta, X: Array | None) -> Prior:
        def choose(site: Message) -> Array:
            if site["name"] == self.layout.latent:
                raise _Reached(site["fn"])
            return self._hyperparameter(theta, site)[0]

        rows, seen = (self.X, self.y) if X is None else (X, None)
        try:
            run(self.runnable(None if X is None else theta), rows, seen, self.record(), choose)
        except _Reached as reached:
            return reached.args[0].prior
        raise UnsupportedError(f"On these rows {self.model.name} has no site {self.layout.latent!r}.")

    def gp(self, theta: Theta, X: Array | None = None) -> Prior:
        """The prior of t at θ, on the training rows or on new rows X."""
        if is_tracing(theta):
            return self._run_to_gp(theta, X)
        prior = self.host.at(theta).prior
        if X is None:
            return prior
        if self.layout.is_built_in:  # which hands X to its GP as it is, with a mean that is the same in every row
            X, own_mean = X.reshape(len(X), -1), np.repeat(prior.own_mean[:1], len(X), axis=0)
            return Prior(
                prior.kernels, X, own_mean + np.stack([each.mean(X) for each in prior.kernels], axis=1), own_mean
            )
        rows = X if self.layout.draws_sites else X[padded_rows(len(X))]
        _, *by_row = _on_new_rows(self.bare, np.asarray(theta), rows)
        return Prior(prior.kernels, *(each[: len(X)] for each in by_row))

    def log_prior(self, theta: Theta) -> Scalar:
        """log p(θ), normalised on θ's own scale."""
        if is_tracing(theta):
            trace = self.trace(theta / self.widen)
            return sum(trace.log_priors.values(), trace.log_jacobian - self.size * jnp.log(self.widen))
        return self.host.at(theta / self.widen).log_prior - self.size * np.log(self.widen)

    def _results(self, theta: Theta, f: Latents) -> list[Array]:
        trace = self.trace(theta, f)
        return [trace.observation.log_lik(self.y), *trace.noise.values()]

    def rows(self, theta: Theta) -> Rows:
        """The likelihood at θ."""
        counts = self.keep if self.likelihood.factorises else None
        if is_tracing(theta):
            return Rows(RowDensity(jax.tree_util.Partial(Program._results, self, theta), counts), self.shape[0])
        return self.host.rows(self.host.at(theta), counts)

    def log_lik(self, theta: Theta, f: Latents) -> ByRow:
        """log p(y_i | f_i, θ). A likelihood that does not factorise may give another number of terms."""
        return self.rows(theta).log_lik(f)

    def row_weights(self, theta: Theta) -> Any:
        """The factor on each row's log density, from `weights` and from NumPyro's `scale` and `mask` handlers."""
        return _row_weights(self.as_unproved(), theta) if self.likelihood.weighted else np.ones(self.shape[0])

    def covariance(self, theta: Theta, truncated: bool = False) -> Factored:
        """The prior of f. If it is `truncated`, its weights mean nothing at another θ, and may be fewer than `rank`."""
        return self.representation.build(self.approx, self.gp(theta), truncated)

    def exact_sites(self, theta: Theta) -> ExactSites:
        """For a conjugate likelihood: y less its prior mean, and the noise variances."""
        return _exact_sites(self, self.rows(theta))

    def exact_constant(self, theta: Theta) -> Scalar:
        """For a conjugate likelihood: its logarithm less that of its sites, which is 0 unless the rows have weights."""
        return self.rows(theta).call(weights_constant, np.zeros(self.shape)) if self.likelihood.weighted else 0.0

    def exact_posterior(self, theta: Theta) -> ExactPosterior:
        """For a conjugate likelihood: the posterior of f."""
        return self.representation.for_normal_noise(self.approx, self.gp(theta)).regress(self.exact_sites(theta))

    def values(self, theta: Theta, f: Latents, key: Array | None) -> dict[str, Array]:
        """In compiled code: the hyperparameters in the user's units and t, and with a key all other sites, by name."""
        layout, sites = self.layout, self.trace(theta, f, key=key).sites
        names = [*layout.shown, *[layout.latent] * (key is None or not layout.samples_all)]
        names += layout.derived if key is not None else ()
        return {name: jnp.asarray(sites[name]["value"]) for name in names}

    def outside(self, X: np.ndarray) -> np.ndarray:
        """Which new rows lie outside the domain of the covariance, shape (m,)."""
        if not self.representation.low_rank:
            return np.zeros(len(X), dtype=bool)
        inputs = self.gp(np.zeros(self.size), X).X
        return np.any([approx.outside(inputs) for approx in self.approx], axis=0)


def _exact_sites(program: Program, rows: Rows) -> ExactSites:
    loc, scale, weight = rows.noise(np.zeros(program.shape))
    return ExactSites(program.y - loc, site_variance(scale, program.keep * weight))


class ModelAt:
    """On the host: a program at one θ. All that it gives is made of the same arrays, so that a tape can follow them."""

    def __init__(self, program: Program, theta: Theta) -> None:
        self.program = program
        self.values: Values = program.host.at(theta)
        self.prior = self.values.prior
        self.rows = program.host.rows(self.values, program.keep if program.likelihood.factorises else None)

    def covariance(self, truncated: bool = True) -> Factored:
        return self.program.representation.build(self.program.approx, self.prior, truncated)

    def exact_posterior(self) -> ExactPosterior:
        covariance = self.program.representation.for_normal_noise(self.program.approx, self.prior)
        return covariance.regress(_exact_sites(self.program, self.rows))

    def gradient(self, tape: Tape, with_prior: bool) -> np.ndarray:
        """The gradient in θ of all that is on the tape, and perhaps of the log prior."""
        host, widen = self.program.host, self.program.widen
        if widen == 1 or not with_prior:
            return host.gradient(self.values, tape, float(with_prior))
        narrow = host.at(self.values.theta / widen)
        return host.gradient(self.values, tape) + host.gradient(narrow, narrow.tape(), 1.0) / widen


_on_new_rows = staged(Program._run_to_gp)


@seldom_called
def _row_weights(program: Program, theta: Theta) -> ByRow:
    observation = program.trace(theta).observation
    return jnp.broadcast_to(jnp.where(observation.mask, observation.weight, 0.0), program.shape[:1])
