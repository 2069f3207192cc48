"""Coefficients and group effects in ArviZ's posterior group, with named coordinates."""

from typing import Any

import numpy as np
import pandas as pd

from bayesgp.posterior.query import Query
from bayesgp.prediction import coefficient_priors, draws, effects
from bayesgp.prediction.state import FitState
from bayesgp.prediction.terms import Terms
from bayesgp.storage import export


def add_to(tree: Any, state: FitState, seed: int, count: int, log_prior: bool = False) -> Any:
    """The tree of `export.to_tree`, with `coefficients` and a variable such as `Subject_effects` for each grouping.

    Each draw is joint with that draw of the hyperparameters. With `log_prior`, chains also get the log density of each
    coefficient's normal prior, in the group of that name.
    """
    import xarray

    if not state.has_named_parts:
        return tree
    terms = Terms(state.mixture)
    variables = {f"{name}_effects": effects.group_rows(state, terms, name) for name in effects.groupings(state, terms)}
    variables = {"coefficients": effects.coefficient_rows(state, terms)} | variables
    queries = [rows.query for each in variables.values() for rows in each]
    if not queries:
        return tree
    priors = coefficient_priors.priors(state, terms) if log_prior and state.outcome.chains else []
    queries += [prior.rows.query for prior in priors]
    chosen, each = export.components(state.outcome, seed, count)
    joined = Query.joined(queries).take(slice(None))
    values = draws.of_components(state.mixture, joined, chosen, each, np.random.default_rng([seed, 7]))
    blocks = iter(np.split(values, np.cumsum([len(query) for query in queries])[:-1], axis=1))

    posterior = tree["posterior"].to_dataset()
    outputs = effects.output_names(state, terms)
    for name, rows in variables.items():
        if not rows:
            continue
        frame = pd.concat([_frame(own, next(blocks), outputs) for own in rows])
        array = frame.to_numpy().T.reshape(posterior.sizes["chain"], -1, len(frame))
        name = name.replace("/", ".")
        name = f"{name}_" if name in posterior else name
        if not isinstance(frame.index, pd.MultiIndex):
            coordinates = {"coefficient": list(frame.index)}
        else:
            axis = str(frame.index.names[0]).replace("/", ".")
            axis = f"{axis}_level" if axis in posterior.variables or axis in ("coefficient", "coefficients") else axis
            levels = frame.index.unique(0)
            kinds = frame.index.unique(1)
            array = array[:, :, frame.index.get_indexer(pd.MultiIndex.from_product([levels, kinds]))]
            coordinates = {axis: list(levels)}
            if list(kinds) != ["Intercept"]:
                coordinates[f"{axis}_effect"] = list(kinds)
        shape = (*array.shape[:2], *map(len, coordinates.values()))
        posterior[name] = xarray.DataArray(array.reshape(shape), coordinates, ["chain", "draw", *coordinates])
    tree["posterior"] = posterior

    if any(prior.scale.any() for prior in priors):
        theta = state.mixture.theta[np.repeat(chosen, each)]
        logs = [coefficient_priors.log_densities(state.program, prior, theta, next(blocks)) for prior in priors]
        _add_log_prior(tree, pd.concat(logs, axis=1))
    return tree


def _add_log_prior(tree: Any, logs: pd.DataFrame) -> None:
    import xarray

    posterior = tree["posterior"]
    axes = {"chain": posterior["chain"], "draw": posterior["draw"], "coefficient": list(logs.columns)}
    array = xarray.DataArray(logs.to_numpy().reshape([len(axis) for axis in axes.values()]), axes, list(axes))
    group = tree["log_prior"].to_dataset() if "log_prior" in tree.children else xarray.Dataset()
    tree["log_prior"] = group.assign({"coefficients_" if "coefficients" in group else "coefficients": array})


def _frame(rows: effects.NamedQuery, values: np.ndarray, outputs: list[str]) -> pd.DataFrame:
    """One column for each draw, from shape (draws, m, C)."""
    values = values if rows.query.outputs is None else values @ rows.query.outputs
    values = values.reshape(*values.shape[:2], -1)
    indexes = [effects.prefixed(rows.index, f"{name}: ") for name in outputs] or [rows.index]
    return pd.concat([pd.DataFrame(values[:, :, c].T, index) for c, index in enumerate(indexes)])
