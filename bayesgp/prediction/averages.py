"""The posterior of E[y | t], averaged over rows, as the rows are or with a column set to other values.

Each draw of the posterior gives E[y | t] at every row, and so one value of the average. Arel-Bundock, Greifer & Heiss
(2024); Gelman & Pardoe (2007).
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, logit

from bayesgp.posterior.curvature import NODE
from bayesgp.prediction import summary
from bayesgp.prediction.expected import Classes, mean_given
from bayesgp.prediction.joint_draws import around_estimate, joint_draws
from bayesgp.prediction.reduction import Combination, reduced
from bayesgp.prediction.state import FitState
from bayesgp.prediction.terms import NamedTerm, Terms
from bayesgp.prediction.undoing import modelled
from bayesgp.program import Program
from bayesgp.tables.encoding import Target
from bayesgp.utilities.arguments import central_interval
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import ConvergenceWarning, InputError, UnsupportedError
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.runtime import float64, staged

DRAWS = (1000, 8000)  # the least and the most
VALUES = 30_000_000  # draws times rows, which sets the number of draws between those
BATCH = 250_000  # of those values, that are held at once


class Quantity(NamedTuple):
    """What is averaged: the mean of y, the probability of each class, or that of lasting beyond some times."""

    at: Any = None
    back_transform: bool = False
    most_draws: int = DRAWS[1]

    def columns(self, target: Target) -> pd.Index | None:
        """Its names, if it is several numbers. Of two classes it is the probability of the second."""
        if self.at is not None:
            return pd.Index(np.atleast_1d(self.at), name="at") if np.ndim(self.at) else None
        return pd.Index(target.labels, name=target.name) if len(target.labels) > 2 else None

    def scale(self, program: Program, target: Target) -> str:
        """Whether it is a "share", "positive" or "real"."""
        if self.at is not None or target.labels or program.likelihood.support == "share":
            return "share"
        return "real" if program.likelihood.support in ("real", "other") else "positive"

    def arguments(self, state: FitState) -> tuple[Program, Classes, np.ndarray | None]:
        """Those of `evaluated`."""
        program, target, function = state.program, state.target, state.response[1] * self.back_transform
        if self.at is not None:
            if target.kind != "real" or not program.likelihood.has_cdf:
                raise InputError(
                    f"at is for times to an event and other continuous y, and not for {program.model.name}."
                )
            times = Target("real", "at").encode(np.atleast_1d(self.at))
            return program.bare, None, modelled(function, times) if function else times
        if target.codes is not None:
            count = len(target.labels)
            return program.bare, (target.codes, np.eye(count)[:, 1:] if count == 2 else np.eye(count)), None
        program = state.undone().program if function else program
        if not program.likelihood.has_moments:
            raise UnsupportedError("The noise model's distribution has no `mean`, so E[y | t] is unknown. Use latent.")
        return program.bare, None, None


class Setting(NamedTuple):
    """Encoded rows, shape (m, d). With a `step`, the derivative of the quantity there is wanted."""

    X: np.ndarray
    step: np.ndarray | None = None  # in the column, (m,)
    shift: np.ndarray | None = None  # of the rows, over that step


class Averages(NamedTuple):
    """One fit's draws."""

    weight: float
    values: np.ndarray  # (S, settings, groups, the quantity's columns)
    chains: int


@staged
def evaluated(program: Program, classes: Classes, times: Array | None, X: Array, theta: Array, f: Array) -> Array:
    """The quantity, shape (draws, m, columns)."""

    def at(theta: Array, f: Array) -> Array:
        if times is None:
            return mean_given(program, X, classes, theta, f)
        noise = program.trace(theta, f, X).observation
        return 1 - jax.vmap(lambda time: noise.cdf(jnp.full(len(X), time)), out_axes=1)(times)

    return jax.vmap(at)(theta, f)


def _combinations(setting: Setting) -> list[Combination]:
    """f at the rows, and for a derivative also that of f."""
    X, step, shift = setting
    found = [Combination(X[None], np.ones((1, len(X))))]
    if step is not None and shift is not None:
        found.append(Combination(np.stack([X + shift, X - shift]), np.stack([0.5 / step, -0.5 / step])))
    return found


def _with_error_of_theta(draws: np.ndarray, at_nodes: np.ndarray, scores: np.ndarray, scale: str) -> np.ndarray:
    """Draws given an estimate of θ, each moved by what an error in it would do, to first order. Kass & Steffey (1989).

    The move is on a scale without ends, so that a probability stays one.
    """
    forward, back = {"share": (logit, expit), "positive": (np.log, np.exp), "real": (np.positive, np.positive)}[scale]
    with np.errstate(all="ignore"):
        behind, ahead = np.split(forward(at_nodes), 2)
        slopes = np.nan_to_num((ahead - behind) / (2 * NODE), posinf=0.0, neginf=0.0)
        moved = back(forward(draws) + np.tensordot(scores, slopes, 1))
    return np.where(np.isnan(moved), draws, moved)


@float64
def averages(
    weight: float,
    state: FitState,
    kept: Sequence[NamedTerm],
    settings: Sequence[Setting],
    shares: sparse.sparray,
    quantity: Quantity,
) -> Averages:
    """Under each setting and with only the `kept` terms. Each row of `shares`, shape (groups, m), makes an average."""
    arguments, m = quantity.arguments(state), len(settings[0].X)
    for setting in settings:
        state.part(setting.X)  # which checks the rows
    parts = [each for setting in settings for each in _combinations(setting)]
    query, matrix = reduced(Terms(state.mixture), kept, parts)
    count = int(np.clip(VALUES / (m * len(settings)), DRAWS[0], quantity.most_draws))
    draws = joint_draws(state, query, count, state.program.size)
    near = around_estimate(state, query)

    def batch(draws: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        theta, values = draws
        count, width, C = values.shape
        by_point = matrix @ values.swapaxes(0, 1).reshape(width, -1)
        latents, found = iter(by_point.reshape(len(parts), m, count, C).swapaxes(1, 2)), []

        def at_rows(X: np.ndarray, f: np.ndarray) -> np.ndarray:
            return np.asarray(evaluated(*arguments, X[:, 0] if state.inputs.flat else X, theta, f))

        for X, step, shift in settings:
            f = next(latents)
            if step is None or shift is None:
                by_row = at_rows(X, f)
            else:
                change = step[:, None] * next(latents)
                with np.errstate(invalid="ignore"):
                    by_row = (at_rows(X + shift, f + change) - at_rows(X - shift, f - change)) / (2 * step[:, None])
            found.append((shares @ by_row.swapaxes(0, 1).reshape(m, -1)).reshape(shares.shape[0], count, -1))
        return np.stack(found).transpose(2, 0, 1, 3)

    theta, f = (np.concatenate(pair) for pair in zip(draws[:2], near))
    size = int(np.clip(BATCH / (m * np.size(quantity.at)), 1, len(theta)))
    found, at_nodes = np.split(in_batches(batch, (theta, f), size), [len(draws.theta)])
    if len(at_nodes):
        for k, setting in enumerate(settings):
            scale = "real" if setting.step is not None else quantity.scale(arguments[0], state.target)
            found[:, k] = _with_error_of_theta(found[:, k], at_nodes[:, k], draws.spare, scale)
    return Averages(weight, found, draws.chains)


def statistics(found: Sequence[Averages], level: float) -> dict[str, np.ndarray]:
    """The columns of a table of coefficients, each with the shape of one draw."""
    interval, shape = central_interval(level), found[0].values.shape[1:]
    values = np.concatenate([each.values.reshape(len(each.values), -1) for each in found])
    weights = np.concatenate([np.full(len(each.values), each.weight / len(each.values)) for each in found])
    remedy = "For times to an event give at=, and otherwise use the quantiles of predict."
    if np.isnan(values).any():
        raise UnsupportedError(f"y has no finite mean under this model. {remedy}")
    if np.isinf(values).any():
        message = f"The mean of y is infinite in {np.isinf(values).any(axis=1).mean():.1%} of the posterior. {remedy}"
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    with np.errstate(invalid="ignore"):
        mean = weights @ values
        columns = {
            "mean": mean,
            "sd": np.nan_to_num(np.sqrt(weights @ (values - mean) ** 2), nan=np.inf, posinf=np.inf),
        }
        ends = [summary.weighted_quantiles(column, weights, [*interval.values()]) for column in values.T]
        columns |= dict(zip(interval, np.transpose(ends)))
        shares, chains = [each.weight for each in found], [each.chains for each in found]
        columns |= summary.sampling_errors([each.values for each in found], shares, chains)
    return {name: column.reshape(shape) for name, column in columns.items()}
