"""A fit as ArviZ's `DataTree`."""

from typing import Any

import jax
import numpy as np

from bayesgp.posterior.results import Outcome
from bayesgp.prediction import draws, summary
from bayesgp.program import Program
from bayesgp.program.limits import check_memory
from bayesgp.program.simulation import prior_draws
from bayesgp.tables.encoding import Target
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.arrays import Array, in_turn
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.runtime import random_key, seldom_called

BATCH = 100  # draws in one call
SITE_WORK = 2e12  # multiplications, beyond which t is given without the latent sites that it is the sum of


def components(outcome: Outcome, seed: int, count: int) -> tuple[np.ndarray, int]:
    """The components behind the draws of `training_draws`, and how many draws each gives."""
    mixture, (n, C) = outcome.mixture, outcome.mixture.program.shape
    count = min(count, max(100, 10_000_000 // (n * C)))
    if outcome.chains:
        return np.arange(len(mixture)), outcome.stats["diverging"].size // len(mixture)
    if len(mixture) == 1:
        return np.zeros(1, int), 1 if mixture.latent.plug_in else count
    return np.random.default_rng(seed).permutation(mixture.stratified(count)), 1


def training_draws(
    outcome: Outcome, seed: int = 0, count: int = 1000, latent: bool = True
) -> tuple[np.ndarray, np.ndarray | None]:
    """Equally weighted draws of θ and of f at the training rows, shapes (S, d) and (S, n, C).

    A sampler gives its own draws, and MAP its one point. Others give about `count`, or fewer for large data. f is None
    without `latent`, and for a posterior that has no joint form at the training rows.
    """
    mixture = outcome.mixture
    chosen, each = components(outcome, seed, count)
    f = None if outcome.latent is None or not latent else outcome.latent[chosen]
    if f is None and latent and mixture.latent.can_draw(mixture.program):
        f = draws.at_training_rows(mixture, chosen, each, np.random.default_rng(seed))
    return mixture.theta[np.repeat(chosen, each)], f


@seldom_called
def _sites(
    program: Program, batch: tuple[Array, Array, Array], shared: Array | None, predictive: bool, every: bool
) -> dict[str, dict[str, Array]]:
    def draw(theta: Array, f: Array, key: Array) -> dict[str, dict[str, Array]]:
        theta, layout = theta if shared is None else shared, program.layout
        other = jax.random.fold_in(key, 1) if layout.plan else key
        groups = {"posterior": program.values(theta, f, other if every else None)}
        if predictive and (layout.plan is None or layout.plan.has_y):
            groups["posterior_predictive"] = {layout.observed: program.trace(theta, f).observation.sample(key)}
            has_rows = (program.likelihood.factorises or layout.samples_all) and not layout.factors
            if has_rows and not program.likelihood.noise_free:
                groups["log_likelihood"] = {layout.observed: program.log_lik(theta, f)}
        return groups

    return in_turn(draw, *batch) if program.layout.plan and shared is None else jax.vmap(draw)(*batch)


def can_draw_sites(outcome: Outcome, count: int, work: float = SITE_WORK) -> bool:
    """Whether the latent sites can be drawn given so many draws of t. Each θ costs a factorisation of all rows."""
    program = outcome.mixture.program
    if not program.layout.terms or program.layout.samples_all:
        return True
    n, C = program.shape
    return C * n**3 * (count if len(outcome.mixture) > 1 else count / BATCH) <= work


def site_draws(
    outcome: Outcome, theta: np.ndarray, f: np.ndarray, seed: int, predictive: bool = False, every: bool = True
) -> dict[str, dict[str, np.ndarray]]:
    """ArviZ's groups at draws of θ and f. Without `every` the posterior has only the hyperparameters and t."""
    program = outcome.mixture.program
    batch = (theta, f, random_key(np.random.default_rng([seed, 1]), len(f)))
    shared = theta[0] if len(outcome.mixture) == 1 else None
    return in_batches(lambda batch: _sites(program, batch, shared, predictive, every), batch, BATCH)


def to_tree(
    outcome: Outcome,
    target: Target,
    seed: int,
    predictive: bool,
    count: int,
    latent: bool = True,
    prior: bool = False,
    work: float = SITE_WORK,
) -> Any:
    """The groups of `Fit.to_arviz`. Without `latent`, the posterior holds the hyperparameters alone."""
    program, (theta, f) = outcome.mixture.program, training_draws(outcome, seed, count, latent)
    layout, n = program.layout, program.shape[0]
    groups = {"posterior": summary.site_values(program, theta)}
    if f is not None:
        found = site_draws(outcome, theta, f, seed, predictive, can_draw_sites(outcome, len(f), work))
        groups = found | {"posterior": groups["posterior"] | found["posterior"]}
    if not outcome.chains:  # ArviZ would weigh an approximation's draws as if they were the posterior's
        groups.pop("log_likelihood", None)
    chains = outcome.chains or 1
    groups = {g: {k: v.reshape(chains, -1, *v.shape[1:]) for k, v in sites.items()} for g, sites in groups.items()}
    y = np.array(program.y, dtype=int if target.kind == "count" else None)
    groups |= {"observed_data": {layout.observed: y}, "sample_stats": outcome.stats}
    if prior:
        groups |= _prior_groups(program, seed, count)

    drawn, by_row = groups["posterior"], layout.derived + (layout.plan.by_row if layout.plan else ())
    dims = {layout.observed: ["row"], layout.latent: ["row", "output"][: 1 + len(layout.latent_shape)]}
    dims |= {name: ["row"] for name in by_row if name in drawn and drawn[name].shape[2:] == (n,)}
    coords: dict[str, Any] = {"row": np.arange(n)}
    if target.kind == "classes" and layout.latent_shape == (len(target.labels),):
        coords["output"] = list(target.labels)
    for name, columns in summary.site_columns(program).items():
        axis = "column" if columns == tuple(range(len(layout.names))) else f"{name}_column"
        dims[name], coords[axis] = [axis], [layout.names[j] for j in columns]
    return arviz_adapter.data_tree({name: sites for name, sites in groups.items() if sites}, dims, coords)


def _prior_groups(program: Program, seed: int, count: int) -> dict[str, dict[str, np.ndarray]]:
    """Draws of every site from the priors that the fit settled on, as one chain."""
    check_memory(program, "Leave out prior=True.")
    _, _, values = prior_draws(program, count, np.random.default_rng([seed, 2]))
    sites = {name: value[None] for name, value in values.items()}
    y = sites.pop(program.layout.observed)
    return {"prior": sites, "prior_predictive": {program.layout.observed: y}}


def with_context(tree: Any, outcome: Outcome, log_prior: bool) -> Any:
    """The tree with the groups that a saved file omits: X, and for chains each hyperparameter's log prior density."""
    program = outcome.mixture.program
    groups = {"constant_data": {"X": np.array(program.X).reshape(len(program.X), -1)}}
    if log_prior and outcome.chains and program.size:
        found = program.host.evaluator.at_each("priors", outcome.mixture.theta)
        groups["log_prior"] = {
            name: values.reshape(outcome.chains, -1) for name, values in found.items() if name in program.layout.shown
        }
    coords = {"row": np.arange(len(program.X)), "column": list(program.layout.names)}
    for name, group in arviz_adapter.data_tree(groups, {"X": ["row", "column"]}, coords).children.items():
        tree[name] = group.to_dataset()
    return tree
