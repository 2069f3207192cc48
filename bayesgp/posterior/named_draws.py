"""Coefficients and group effects in ArviZ's posterior group, with named coordinates."""

from typing import Any

import numpy as np
import pandas as pd

from bayesgp.posterior import draws, effects, export
from bayesgp.posterior.query import Query
from bayesgp.posterior.state import FitState
from bayesgp.posterior.terms import Terms


def add_to(tree: Any, state: FitState, seed: int, count: int) -> Any:
    """The tree of `export.to_tree`, with `coefficients` and a variable such as `Subject_effects` for each grouping.

    Each draw is joint with that draw of the hyperparameters.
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
    return tree


def _frame(rows: effects.Rows, values: np.ndarray, outputs: list[str]) -> pd.DataFrame:
    """One column for each draw, from shape (draws, m, C)."""
    values = values if rows.query.outputs is None else values @ rows.query.outputs
    values = values.reshape(*values.shape[:2], -1)
    indexes = [effects.prefixed(rows.index, f"{name}: ") for name in outputs] or [rows.index]
    return pd.concat([pd.DataFrame(values[:, :, c].T, index) for c, index in enumerate(indexes)])
