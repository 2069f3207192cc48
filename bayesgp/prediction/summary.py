"""The hyperparameters in the user's units: their posterior, and the priors that the fit settled on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.posterior.results import Outcome
from bayesgp.program import Program
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.arguments import central_interval
from bayesgp.utilities.arrays import Array

LEVEL = 0.9  # of an interval, unless the user gives another
LEVELS = (0.05, 0.5, 0.95)


def site_values(program: Program, theta: np.ndarray) -> dict[str, np.ndarray]:
    """Each hyperparameter's site, in the program's order, with a first axis over the rows of θ."""
    found = program.host.evaluator.at_each("values", theta)
    return {name: found[name] for name in program.layout.shown}


def site_columns(program: Program) -> dict[str, tuple[int, ...]]:
    """The columns of X behind each site that holds one length-scale for each column."""
    return program.outline.facts["site_columns"]


def flat_values(program: Program, theta: np.ndarray) -> pd.DataFrame:
    """One column for each number among the hyperparameters, such as `lengthscale[age]`, and one row for each θ."""
    columns, table = site_columns(program), {}
    for name, values in site_values(program, theta).items():
        for k, index in enumerate(np.ndindex(values.shape[1:])):
            label = program.layout.names[columns[name][k]] if name in columns else ", ".join(map(str, index))
            table[f"{name}[{label}]" if index else name] = values[:, *index]
    return pd.DataFrame(table, index=range(len(theta)))


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, levels: Any) -> np.ndarray:
    """Quantiles of weighted values of shape (S,), each value spread evenly about itself."""
    distinct, place = np.unique(values, return_inverse=True)
    mass = np.bincount(place, weights)
    return np.interp(levels, np.cumsum(mass) - mass / 2, distinct)


def _settled(program: Program) -> dict[str, Any]:
    """A value that is given to a kernel is not fixed if it follows from a site, and it yields its name to one."""
    found, moved = (
        program.host.evaluator.at("settings", at) for at in np.outer([0, 1], np.sqrt(np.arange(program.size) + 0.3))
    )
    found["fixed"] = {
        name: value
        for name, value in found["fixed"].items()
        if name not in found["priors"] and np.array_equal(value, moved["fixed"][name])
    }
    if program.model.formula is not None:  # whose mean is in its terms
        found["fixed"] = {
            name: value for name, value in found["fixed"].items() if name not in ("mean", "mean_0", "mean_1")
        }
    return found


def cut_points(program: Program, theta: np.ndarray) -> np.ndarray | None:
    """The site or the fixed value `cuts`, if the program has one, with a first axis over the rows of θ."""
    if "cuts" in program.layout.shown:
        return site_values(program, theta)["cuts"]
    fixed = _settled(program)["fixed"].get("cuts")
    return None if fixed is None else np.tile(fixed, (len(theta), 1))


def relative_lengths(program: Program) -> dict[str, Array]:
    """By site, the columns' sds that a shared length-scale is a multiple of."""
    return _settled(program)["relative"]


def priors(program: Program) -> dict[str, str]:
    """Each hyperparameter's prior in words, by the names of `flat_values`, then the fixed and the integrated ones."""
    found, words = _settled(program), {}
    ends = flat_values(program, 1.645 * np.outer([-1, 1], np.ones(program.size)))
    labels = iter(ends)
    for name, values in site_values(program, np.zeros((1, program.size))).items():
        ((family, parameters),) = found["priors"][name].items()
        for k in range(values.size):
            label = next(labels)
            numbers = ", ".join(f"{np.resize(parameter, values.size)[k]:.3g}" for parameter in parameters)
            words[label] = f"{family}({numbers})"
            if family == "TransformedDistribution":
                words[label] = f"about 90% in {ends[label].min():.3g} to {ends[label].max():.3g}"
            if name in found["relative"]:
                words[label] += ", in sds of each column"
    for name, value in found["fixed"].items():
        words[name] = "fixed at " + np.array2string(value, precision=4, threshold=8, separator=", ")
    for name, (centre, spread) in found["integrated"].items():
        words[name] = f"Normal({centre:.4g}, {spread:.3g}), integrated out"
    return words


def statistics(draws: np.ndarray, weights: np.ndarray, chains: int, level: float = LEVEL) -> dict[str, np.ndarray]:
    """The columns of a summary, from weighted draws of shape (S, k)."""
    columns, interval = {"estimate": draws[0]}, central_interval(level)
    if len(draws) > 1:
        mean = weights @ draws
        ends = np.reshape([weighted_quantiles(column, weights, [*interval.values()]) for column in draws.T], (-1, 3))
        columns = {"mean": mean, "sd": np.sqrt(weights @ (draws - mean) ** 2)}
        columns |= dict(zip(interval, ends.T))
    if chains and draws.size:
        rhat, bulk, tail = arviz_adapter.mixing(draws.reshape(chains, -1, draws.shape[1]))
        error = draws.std(axis=0) / np.sqrt(arviz_adapter.ess(draws.reshape(chains, -1, draws.shape[1]), "mean"))
        columns |= {"mcse_mean": error, "ess_bulk": bulk.round(), "ess_tail": tail.round(), "r_hat": rhat}
    return columns


def sampling_errors(
    values: Sequence[np.ndarray], shares: Sequence[float], chains: Sequence[int]
) -> dict[str, np.ndarray]:
    """The Monte Carlo error of a mean over some fits, and its effective sample size. Without chains there are none.

    Each fit has its share, its number of chains, and a value for each draw along a first axis.
    """
    if not all(chains):
        return {}
    sizes = [arviz_adapter.ess(each.reshape(count, -1, *each.shape[1:])) for each, count in zip(values, chains)]
    sizes = [np.where(np.isfinite(size), size, len(each)) for size, each in zip(sizes, values)]
    variances = [share**2 * each.var(axis=0) / size for each, share, size in zip(values, shares, sizes)]
    effective = 1 / np.sum([share**2 / size for share, size in zip(shares, sizes)], axis=0)
    return {"mcse_mean": np.sqrt(np.sum(variances, axis=0)), "ess_bulk": effective.round()}


def table(outcome: Outcome, level: float = LEVEL) -> pd.DataFrame:
    """The table of `Fit.summary`."""
    mixture = outcome.mixture
    values = flat_values(mixture.program, mixture.theta)
    columns = statistics(values.to_numpy(dtype=float), mixture.weights, outcome.chains, level)
    if outcome.curvature is not None:
        near = flat_values(mixture.program, outcome.curvature.value.theta)
        columns["sd"] = outcome.curvature.value.sd(near.to_numpy(dtype=float), columns["estimate"])
    words = priors(mixture.program)
    frame = pd.DataFrame(columns, index=values.columns).reindex(list(words))
    for name, value in _settled(mixture.program)["fixed"].items():
        if value.size == 1:
            frame.loc[name, frame.columns[0]] = value.item()
    return frame.assign(prior=list(words.values()))
