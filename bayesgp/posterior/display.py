"""The tables that a printed fit shows: for a formula, one for each kind of parameter."""

import numpy as np
import pandas as pd

from bayesgp.kernels.effects import Effects
from bayesgp.posterior import effects, summary
from bayesgp.posterior.state import FitState
from bayesgp.posterior.terms import Terms

_VALUES = ("estimate", "mean", "sd", "5%", "50%", "95%")


def sections(state: FitState, coefficients: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
    """The tables by their headings, in the user's units. An empty heading is that of a lone table."""
    table = summary.table(state.outcome)
    found = {}
    if coefficients is not None and len(coefficients):
        points = coefficients[["mean"]].set_axis(["estimate"], axis=1)
        found["Coefficients"] = points if state.mixture.latent.plug_in and len(state.mixture) == 1 else coefficients
    if state.program.model.formula is None:
        return found | {"Hyperparameters" if found else "": table}

    terms = Terms(state.mixture)
    table = _in_column_units(state, terms, table)
    headings = _headings(state, terms, table.index)
    for heading in dict.fromkeys([*headings.values(), "Noise model"]):
        rows = [name for name in table.index if headings.get(name, "Noise model") == heading]
        if rows and heading:
            found[heading] = table.loc[rows]
    return found


def _headings(state: FitState, terms: Terms, rows: pd.Index) -> dict[str, str]:
    """The heading of each row that belongs to a term. A coefficient's is empty, since it has its own table."""
    groups: dict[str, str] = {}
    curves: dict[str, str] = {}
    for term in terms.by_name.values():
        if term.weights is not None:
            curves |= dict.fromkeys(term.weights.labels, "")
        elif effects.effects_of(state, term):
            levels, _ = effects.levels_of(state, term.grouping)
            heading = f"Groups: {levels.name} ({len(levels):,} levels)"
            leaf = term.leaves[0]
            own = [f"{leaf.name}_amplitude", f"{leaf.name}_rho"]
            if isinstance(leaf, Effects):
                own = [*leaf.sd_sites, *leaf.correlation_sites.values()]
            groups |= dict.fromkeys(own, heading)
        else:
            prefixes = tuple(f"{leaf.name}_" for leaf in term.leaves if leaf.name)
            curves |= {name: "Gaussian processes" for name in rows if name.startswith(prefixes)}
    return groups | {name: heading for name, heading in curves.items() if name not in groups}


def _in_column_units(state: FitState, terms: Terms, table: pd.DataFrame) -> pd.DataFrame:
    """A length-scale that is a multiple of each column's sd becomes a row for each column."""
    leaves = {f"{leaf.name}_lengthscale": leaf for term in terms.by_name.values() for leaf in term.leaves}
    relative = summary.relative_lengths(state.program)
    values = [name for name in _VALUES if name in table]
    rows = {}
    for name, row in table.iterrows():
        if name not in relative or name not in leaves:
            rows[name] = row
            continue
        for j, spread in zip(leaves[name].columns, np.ravel(relative[name])):
            scaled = row.copy()
            scaled[values] = row[values] * spread
            rows[f"{name}[{state.inputs.names[j]}]"] = scaled
    return pd.DataFrame.from_dict(rows, orient="index", columns=table.columns).infer_objects()
