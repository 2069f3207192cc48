"""The tables that a printed fit shows: for a formula, one for each kind of parameter."""

import math

import numpy as np
import pandas as pd

from bayesgp.kernels.effects import Effects
from bayesgp.kernels.smooths import Autoregressive
from bayesgp.prediction import coefficient_priors, effects, summary
from bayesgp.prediction.state import FitState
from bayesgp.prediction.terms import Terms
from bayesgp.tables.encoding import Target
from bayesgp.tables.encoding.design import Design
from bayesgp.utilities.messages import listed, quoted

_VALUES = ("estimate", "mean", "sd", "5%", "50%", "95%", "mcse_mean")


def in_words(coefficients: pd.DataFrame) -> pd.DataFrame:
    """Each row as text, with as many digits as its sd makes meaningful. Points alone have one column."""
    if not coefficients["sd"].any():
        return coefficients[["mean"]].set_axis(["estimate"], axis=1).map("{:.6g}".format)

    def row(values: pd.Series) -> pd.Series:
        if not 1e-6 < values["sd"] < 1e9:
            return values.map("{:.6g}".format)
        places = max(0, 2 - math.floor(math.log10(values["sd"])))
        return values.map(lambda value: f"{value:.{places}f}")

    words = coefficients.apply(row, axis=1)
    for name, form in {"mcse_mean": "{:.2g}", "ess_bulk": "{:.0f}"}.items():
        if name in coefficients:
            words[name] = coefficients[name].map(form.format)
    return words


def about_rows(state: FitState) -> list[str]:
    """Sentences on the rows that were left out, and on the weights of the others."""

    def rows(count: int) -> str:
        return f"{count:,} row{'s' * (count != 1)}"

    without_y, with_gaps = map(len, state.inputs.left_out)
    parts = [f"{rows(without_y)} without {state.response[0]}"] * bool(without_y)
    parts += [f"{rows(with_gaps)} with a gap in another column"] * bool(with_gaps)
    found = [f"Left out for missing values: {', and '.join(parts)}."] * bool(parts)
    if state.program.layout.column_of("weights") is not None:
        found.append(f"With their weights, the rows count as {state.program.layout.weights(state.encoded).sum():,.8g}.")
    return found


def about_terms(state: FitState) -> list[str]:
    """Sentences on the units that a formula's terms have settled on."""
    if state.program.model.formula is None or not isinstance(inputs := state.inputs, Design):
        return []
    found = ["Length-scales on the sphere are in km."] * bool(inputs.longitudes)
    for leaf in (leaf for kernel in state.program.gp(state.mixture.theta[0]).kernels for leaf in kernel.leaves):
        if isinstance(leaf, Autoregressive):
            column, function, _ = inputs.sources(leaf.columns[0])[0]
            is_date = any(each.name == column and each.kind == "date" for each in inputs.columns)
            unit = " (months)" if function == "month" else " (days)" * is_date
            found.append(f"{leaf.name}_rho is the correlation over a step of {float(leaf.lengthscale):.4g}{unit}.")
    return found


def modelled_class(target: Target) -> str:
    """A sentence that says which way t points, for two classes and for ordered ones."""
    if target.kind in ("binary", "signs"):
        first, second = map(quoted, target.labels)
        return f"A larger t makes {target.name} more likely to be {second}, and less likely {first}."
    return f"A larger t moves {target.name} along {listed(target.labels)}." if target.kind == "ordinal" else ""


def sections(state: FitState, table: pd.DataFrame, coefficients: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
    """The summary `table` and the coefficients, by heading and in the user's units. A lone table has no heading."""
    found, thresholds = {}, effects.threshold_names(state)
    if coefficients is not None and len(coefficients):
        others = (
            table["prior"].rename({"mean": "Intercept"}) if state.program.layout.integrates_mean else table["prior"]
        )
        priors = pd.Series(coefficient_priors.in_words(state, Terms(state.mixture), others))
        found["Coefficients"] = in_words(coefficients).assign(prior=priors)
        if thresholds:  # which have taken in the intercept, and stand for the cut points
            cuts = [name for name in table.index if name.partition("[")[0] == "cuts"]
            given = np.resize(table["prior"][cuts].to_numpy(), len(thresholds)) + ", at the columns' means"
            found["Thresholds"] = found["Coefficients"].loc[thresholds].assign(prior=given)
            found["Coefficients"] = found["Coefficients"].drop([*thresholds, "Intercept"], errors="ignore")
            found, table = {name: each for name, each in found.items() if len(each)}, table.drop(cuts)
    else:
        table = table.rename({f"cuts[{k}]": f"cuts[{k}], {name}" for k, name in enumerate(thresholds)})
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
                own = [*leaf.sites, *leaf.reported_sites]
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
