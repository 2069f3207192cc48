"""New rows as each fit of an average takes them, perhaps without the terms that some columns group."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesgp.prediction.effects import Weighted
from bayesgp.prediction.pages import Part
from bayesgp.prediction.prediction import Prediction
from bayesgp.prediction.state import FitState
from bayesgp.prediction.terms import NamedTerm, Terms
from bayesgp.tables.encoding.cells import as_frame
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import nearest_names, quoted


def as_names(names: str | Sequence[str] | None) -> list[str]:
    """One name, several or none, as a list."""
    return [] if names is None else [names] if isinstance(names, str | int) else list(names)


def check_groupings(states: Weighted, names: Sequence[str]) -> None:
    """Refuse a name in `without` by which no term of any fit is grouped."""
    known = {name for _, state in states for name in grouping_columns(state, Terms(state.mixture))} if names else set()
    for name in names:
        if name not in known:
            advice = nearest_names(name, sorted(known)) if known else "The model has no group term."
            raise InputError(f"without names {quoted(name)}, by which no term is grouped. {advice}")


def prediction(states: Weighted, X: Any, without: Sequence[str]) -> Prediction:
    """That of `Fit.predict`."""
    check_groupings(states, without)
    lacking = [column for _, state in states for column in state.inputs.lacking(X)]
    if without:
        parts = [_part_without(state, Terms(state.mixture), X, without, weight) for weight, state in states]
    else:
        parts = [state.part(state.inputs.encode(X), weight) for weight, state in states]
    return Prediction(parts, states[0][1].target, lacking)


def grouping_columns(state: FitState, terms: Terms) -> set[str]:
    """The columns by which some term is grouped."""
    grouped = terms.by_name.values() if terms.sees_X else ()
    return {state.inputs.owners[j] for term in grouped for j in term.grouping}


def leaving_out(state: FitState, terms: Terms, names: Sequence[str]) -> tuple[list[NamedTerm], set[str]]:
    """The terms that none of these columns groups, and the columns that the model then has no use for."""
    if not names or not terms.sees_X:
        return list(terms.by_name.values()), set()
    owners = state.inputs.owners
    kept = [term for term in terms.by_name.values() if not any(owners[j] in names for j in term.grouping)]
    needed = {name for term in kept for name in state.columns_of(term)}
    needed |= {value for value in state.program.model.options.values() if isinstance(value, str)}
    needed |= {owners[j] for j, _ in state.program.layout.row_data}
    if any(term.has_mean and not term.is_level for term in kept):  # a mean function may read any column
        needed |= set(owners) - set(names)
    return kept, {name for term in terms.by_name.values() for name in state.columns_of(term)} - needed


def _part_without(state: FitState, terms: Terms, X: Any, names: Sequence[str], weight: float) -> Part:
    """A part without the terms that some columns group. Columns that only those terms use may be absent."""
    inputs = state.inputs
    kept, unused = leaving_out(state, terms, names)
    if len(kept) == len(terms.by_name):
        return state.part(inputs.encode(X), weight)
    terms.check_separable()
    if inputs.named and not isinstance(X, np.ndarray | list):
        frame, _ = as_frame(X, "X")
        X = frame.assign(**{name: state.labels(name, state.encoded[:1])[0] for name in unused})
    encoded = inputs.encode(X)
    return state.part(encoded, weight)._replace(query=terms.query([encoded], [(term, (1.0,)) for term in kept]))
