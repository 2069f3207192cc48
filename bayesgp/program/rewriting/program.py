"""The rewritten program. It has the user's hyperparameters and factors, one GP, and one observed site."""

import dataclasses
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesgp.priors import current_record
from bayesgp.program.rewriting import sampled, splitting
from bayesgp.program.rewriting.linear import LinearRun, at_deviations, at_mean
from bayesgp.program.rewriting.merging import merged
from bayesgp.program.rewriting.plan import Plan
from bayesgp.program.rewriting.visiting import Sites, visit
from bayesgp.utilities.arrays import Array


class NewRows(NamedTuple):
    """What a run on new rows needs, if some latent sites are in θ."""

    X: Array  # the training data
    y: Array
    key: Array


@dataclasses.dataclass(frozen=True)
class Rewritten:
    """The user's latent sites become deterministic ones. Those that are terms have true values only given a `key`."""

    plan: Plan
    model: Callable[..., Any]
    new: NewRows | None = None
    key: Array | None = None  # with which the sites are drawn, given t
    is_checked: bool = False  # whether the record gets log densities of y by both programs, which must agree

    def _sites(self, X: Array, y: Array | None) -> Sites:
        """A run with each term at its mean."""
        plan, z = self.plan, sampled.whites(self.plan)
        terms = dict.fromkeys(dict(plan.axes), at_mean)
        choices = {**terms, **sampled.at_training_rows(z)}
        if y is None and not plan.has_y:
            y = jnp.zeros(len(X))
        if self.new is None or not plan.draws_sites:
            return visit(self.model, X, y, plan.observed, choices)
        old, found = visit(self.model, self.new.X, self.new.y, plan.observed, choices), None
        last = None if plan.has_y else plan.sampled[-1][0]  # a factor may hold the training data itself
        for _ in range(1 + bool(plan.measured)):
            choices = {**terms, **sampled.at_new_rows(plan, z, old, self.new.key, found)}
            found = visit(self.model, X, y, plan.observed, choices, old, last)
        assert found is not None
        return found

    def _linear(self, X: Array, y: Array | None, sites: Sites) -> tuple[Sites, Any, Any]:
        """Sample t. Returns the user's sites, and the distribution of y with its scale."""
        plan = self.plan
        run = LinearRun(self.model, X, y, plan.observed, sites, dict(plan.axes))
        t = jnp.reshape(numpyro.sample(plan.latent, merged(plan.terms, run, X)), run.offset.shape)
        if self.is_checked:
            deviations, f = splitting.probe(plan.terms, run)
            site = visit(self.model, X, y, plan.observed, at_deviations(deviations), sites)[plan.observed]
            current_record().compared = [each.log_prob(y) for each in (site["fn"], run.noise(run.offset + f)[0])]
        if self.key is not None:
            deviations = splitting.given(plan.terms, run, t - run.offset, self.key)
            sites = visit(self.model, X, y, plan.observed, at_deviations(deviations), sites)
        return sites, *run.noise(t)

    def __call__(self, X: Array, y: Array | None = None) -> None:
        plan, sites = self.plan, self._sites(X, y)
        site = sites.get(plan.observed, {"fn": dist.Normal().expand([len(X)]).mask(False), "scale": None})
        noise, scale = site["fn"], site["scale"]
        if plan.sampled:
            numpyro.sample(plan.latent, sampled.as_process(plan, sites, X))
        else:
            sites, noise, scale = self._linear(X, y, sites)
        for name, each in sites.items():
            if each["type"] == "deterministic" or name in dict(plan.axes + plan.sampled):
                numpyro.deterministic(name, each["value"])
        with nullcontext() if scale is None else numpyro.handlers.scale(scale=scale):
            numpyro.sample(plan.observed, noise, obs=site["value"] if site.get("is_observed") else y)
