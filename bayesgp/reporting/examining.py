"""From one model to its report: fit it by each method, and score them all on the same rows."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from bayesgp import formulas, inference
from bayesgp.approximate import Method
from bayesgp.arguments import check_count
from bayesgp.assess import folds as folds_of
from bayesgp.assess.decisions import Rule
from bayesgp.encoding import check_lengths
from bayesgp.encoding.cells import as_frame
from bayesgp.errors import InputError
from bayesgp.messages import nearest_names, quoted
from bayesgp.posterior import Fit
from bayesgp.reporting.choosing import Choice
from bayesgp.reporting.result import Report, assemble, check_one_scheme
from bayesgp.reporting.rungs import fit_rungs


def examine(
    model: Callable[..., Any],
    X: Any,
    y: Any,
    X_test: Any = None,
    y_test: Any = None,
    *,
    choice: Choice | None = None,
    groups: Any = None,
    forward: Any = None,
    folds: Any = None,
    sampler: Method | None = None,
    loss: Any = None,
    seed: int = 0,
    title: str | None = None,
    notes: Iterable[str] = (),
    known: Fit | None = None,
) -> Report:
    """The report of a model that was chosen elsewhere. Without test rows, every method is cross-validated.

    `groups` and `forward` name a column of X, or hold a value for each row. A `sampler` that is given always runs;
    left out, it is NUTS if the budget of work allows. `known` is a fit of this model and these rows by `Exact`,
    `Laplace` or `EP`, which is then not made again.
    """
    check_count("seed", seed, least=0)
    sampler = None if sampler is None else inference.checked_method(sampler)
    program, inputs, target = bound = inference.prepare(model, X, formulas.checked_response(model, X, y))
    Rule.of(target, loss, None)

    split, notes = None, list(notes)
    is_asked = any(each is not None for each in (groups, forward, folds))
    if is_asked:
        check_one_scheme(X_test, y_test)
    if X_test is not None or y_test is not None:
        if X_test is None or (y_test := formulas.checked_response(model, X_test, y_test)) is None:
            raise InputError("The held-out rows need both X_test and y_test.")
        check_lengths(inputs.encode(X_test), target.encode(y_test))
    elif is_asked or (program.likelihood.factorises and not program.likelihood.noise_free):
        split = folds_of.split(program.y, _values(X, groups, "groups"), _values(X, forward, "forward"), folds, seed)
    else:
        notes.append("This model cannot be cross-validated, so nothing is scored. Give it held-out rows.")

    fits, skipped, stand_in = fit_rungs(bound, sampler, split, seed, known)
    shown = {"choice": choice, "title": title, "notes": notes, "skipped": skipped, "stand_in": stand_in}
    return assemble(fits, X_test, y_test, folds=split, loss=loss, **shown)  # type: ignore[arg-type]


def _values(X: Any, column: Any, argument: str) -> Any:
    if not isinstance(column, str):
        return column
    table: pd.DataFrame = as_frame(X, "X")[0]
    if column not in table.columns:
        raise InputError(f"{argument}={quoted(column)} is not a column of X. {nearest_names(column, table.columns)}")
    return table[column]
