"""A posterior predictive check in numbers. Gelman, Meng & Stern (1996)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc

from bayesgp.assess.marginal import once_per_fit
from bayesgp.assess.refitting import evenly
from bayesgp.fits import Fit
from bayesgp.inference.approximations import MAP
from bayesgp.likelihoods.completion import after_entry, completed
from bayesgp.program import Program
from bayesgp.storage import export
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.runtime import compiled, random_key

DRAWS, ROWS = 500, 5000  # the most that are looked at
NEIGHBOURS = 5
LEVEL = 0.005  # a p-value this close to 0 or 1 fails
COLUMNS = ["observed", "replicated", "p_value", "passed"]


def _repeats_rows(program: Program) -> bool:
    return program.layout.column_of("weights") is not None and program.likelihood.serves_subsets


def checked_rows(program: Program) -> np.ndarray:
    """The rows that are looked at. One with a weight comes about that many times, in a random order."""
    if not _repeats_rows(program):
        return evenly(program.shape[0], ROWS)
    return np.random.default_rng(0).permutation(program.typical_rows(ROWS))


@compiled
def _replicate(program: Program, rows: Array, batch: tuple[Array, Array, Array]) -> Array:
    """For y and a replicate of it: the value, its log likelihood and its residual, shape (draws, 3, 2, rows).

    A censored y is first drawn within its range, so that both are complete data. Each copy of a weighted row
    has a replicate of its own.
    """
    repeats = _repeats_rows(program)

    def draw(theta: Array, f: Array, key: Array) -> Array:
        seen = program.y[rows] if repeats else program.y
        observation = program.trace(theta, *((f[rows], program.X[rows], seen) if repeats else (f,))).observation
        observation = observation._replace(weight=1.0) if repeats else observation
        copies, (fn, _, _, ranges) = observation.sample(key, (6,)).astype(seen.dtype), observation
        if ranges is not None:
            seen = completed(fn, ranges, seen, jax.random.fold_in(key, 1))
            if ranges.entry is not None:
                copies = jax.vmap(lambda key: after_entry(fn, ranges, key))(jax.random.split(key, 6))
            observation = observation._replace(censoring=None)
        pair = jnp.stack([seen, copies[0]])
        found = jnp.stack([pair, jax.vmap(observation.log_lik)(pair), pair - copies[1:].mean(axis=0)])
        return found if repeats else found[..., rows]

    return jax.vmap(draw)(*batch)


def _neighbours(X: Array) -> np.ndarray:
    """Each row's nearest other rows, in standardised columns, shape (n, k)."""
    from scipy.spatial import KDTree  # slow to import

    X = X.reshape(len(X), -1)
    X = (X - X[0]) / np.where(np.ptp(X, axis=0) > 0, np.std(X - X[0], axis=0), 1.0)
    near = KDTree(X).query(X, min(NEIGHBOURS + 1, len(X) - 1))[1]
    return np.where(near[:, 1:] == np.arange(len(X))[:, None], near[:, :1], near[:, 1:])  # a repeat may come first


def _rank_correlation(values: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    ranks = values.argsort(axis=-1).argsort(axis=-1) - (values.shape[-1] - 1) / 2
    around = sum(ranks[..., column] for column in neighbours.T) / neighbours.shape[1]
    return np.sum(ranks * around, axis=-1) / np.sum(ranks**2, axis=-1)


def replicates(fit: Fit, rng: np.random.Generator) -> np.ndarray:
    """The value, log likelihood and residual of y and of its replicates, shape (3, draws, 2, rows)."""
    outcome, program = fit.state.outcome, fit.state.program
    if (
        outcome.mixture.latent.plug_in
    ):  # the check is of the model, and a point has residuals that are too small under any model
        outcome = MAP(fit.settings.get("hyper", "map")).hyperparameters_from(program).run(program, rng)
    theta, f = export.training_draws(outcome, fit.seed, DRAWS)
    assert f is not None
    chosen, rows = evenly(len(f), DRAWS), checked_rows(program)
    batch = (theta[chosen], f[chosen], random_key(rng, len(chosen)))
    return np.moveaxis(in_batches(lambda part: _replicate(program, rows, part), batch, 50), 1, 0)


@once_per_fit
def predictive_check(fit: Fit) -> pd.DataFrame:
    """Discrepancies of y, and of data simulated at the same draws of t and θ. `p_value` is P(replicated > observed).

    The table is empty for a fit without noise, or without joint draws at its training rows.
    """
    program, rng = fit.state.program, np.random.default_rng([fit.seed, 4])
    likelihood, n, component = program.likelihood, program.shape[0], fit.state.mixture.latent
    if likelihood.noise_free or likelihood.no_rows or n < 3 or not component.can_draw(program):
        return pd.DataFrame(columns=COLUMNS)
    (y, log_lik, residual), rows = replicates(fit, rng), checked_rows(program)

    kind, neighbours = fit.state.target.kind, _neighbours(fit.state.encoded[rows][:, program.layout.covariates])
    found = {"mean misfit": -log_lik.mean(axis=2), "worst misfit": -log_lik.min(axis=2)}
    found["neighbours share misfit"] = _rank_correlation(log_lik, neighbours)
    if kind != "classes":
        jitter = rng.uniform(0, 0 if kind == "real" else 1e-3, residual.shape)  # breaks ties
        found["neighbours share residuals"] = _rank_correlation(residual + jitter, neighbours)
    if kind == "count" or 0.0 in likelihood.atoms:
        found["share of zeros"] = np.mean(y == 0, axis=2)
    table = {}
    for name, (observed, replicated) in ((name, pair.T) for name, pair in found.items()):
        above, below = np.mean(replicated >= observed), np.mean(replicated <= observed)
        table[name] = [np.median(observed), np.median(replicated), (above + 1 - below) / 2, min(above, below) > LEVEL]
    return pd.DataFrame.from_dict(table, orient="index", columns=COLUMNS)


def coverage_check(covered: np.ndarray, level: float) -> list[Any]:
    """A row of that table, from whether each held-out y lay in its central interval of this level.

    It fails if their number lies outside the central 99% of the binomial distribution.
    """
    count, rows = round(float(covered.sum())), len(covered)
    above, below = bdtrc(count - 1, rows, level) if count else 1.0, bdtr(count, rows, level)
    return [covered.mean(), level, (above + 1 - below) / 2, bool(min(above, below) > LEVEL)]
