"""From a table to a report: choose a model, then fit it by each method."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from bayesgp import inference
from bayesgp.assess.decisions import Rule
from bayesgp.inference.approximations import Method
from bayesgp.kernels import Kernel
from bayesgp.reporting import searching
from bayesgp.reporting.counts import spelt_out
from bayesgp.reporting.examining import examine
from bayesgp.reporting.result import Report
from bayesgp.reporting.selection.hints import hints
from bayesgp.reporting.selection.variables import is_number
from bayesgp.tables.encoding import check_lengths
from bayesgp.tables.encoding.targets import as_column
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed, nearest_names, quoted
from bayesgp.utilities.progress import step

MOST_ROWS, MOST_CELLS = 100_000, 3_000_000  # of a table that a report takes


def check_size(rows: int, columns: int) -> None:
    """Refuse a table that is too large for a report."""
    for what, found, limit in (("rows", rows, MOST_ROWS), ("cells", rows * columns, MOST_CELLS)):
        if found > limit:
            raise InputError(
                f"A report takes at most {limit:,} {what}, and this table has {found:,}. Use a part of it, or fit one "
                "model with `bayesgp fit`."
            )


@step("report")
def analyse(
    X: Any,
    y: Any,
    X_test: Any = None,
    y_test: Any = None,
    *,
    models: Sequence[Callable[..., Any]] | None = None,
    kernels: Mapping[str, Kernel] | None = None,
    options: Mapping[str, Any] | None = None,
    sampler: Method | None = None,
    loss: Any = None,
    seed: int = 0,
    title: str | None = None,
    notes: Iterable[str] = (),
    formula: str | None = None,
    group: str | None = None,
    time: str | None = None,
    keep: str | Sequence[str] = (),
    command: str = "",
) -> Report:
    """Find a model for a table, and fit it by MAP, Laplace, EP and NUTS.

    Args:
        X, y: the training rows.
        X_test, y_test: held-out rows, which play no part in the choice. Without them every method is cross-validated.
        models: programs or formulas. Left out, the noise model is searched for among those that suit y.
        kernels: by name. Left out, the terms are searched for, unless `formula` or the models fix them.
        options: for every model, such as `approx` and `exposure`.
        sampler: the reference method. Left out, it is NUTS, but for over 1,000 rows that need the full matrix.
        loss: as for `Prediction.decide`.
        seed: the same seed gives the same report.
        title, notes: text to show on the page.
        formula: for every model.
        group, time: columns of X. A search keeps them in the model, and the scores are for new groups or later times.
        keep: columns of X that a search holds in every model, such as a treatment.
        command: the start of a `bayesgp fit` line for this table, which the winner completes.
    """
    if sampler is not None:
        inference.checked_method(sampler)
    notes = [notes] if isinstance(notes, str) else list(notes)
    check_count("seed", seed, least=0)
    if y is None or (X_test is None) != (y_test is None):
        raise InputError("An analysis needs y, and held-out rows need both X_test and y_test.")
    if rows := spelt_out(X, y, options or {}):
        X, y = rows
        X_test, y_test = (X_test is not None and spelt_out(X_test, y_test, options or {})) or (X_test, y_test)
        notes.append("Each row of the table is taken as many times as its weight says.")
    elif (options or {}).get("weights") is not None:
        notes.append("The fits follow the weights. In the held-out scores each row counts once.")
    table = searching.named(X)
    check_size(*table.shape)
    keep = (keep,) if isinstance(keep, str) else tuple(keep)
    for argument, name in (("group", group), ("time", time), *(("keep", name) for name in keep)):
        if name is not None and name not in table.columns:
            raise InputError(f"{argument}={quoted(name)} is not a column of X. {nearest_names(name, table.columns)}")

    task = searching.Task(X, y, models, kernels, options or {}, formula, group, time, keep, seed, command)
    if keep and not task.searches_terms:
        raise InputError("Columns can be kept only in a search, and a formula, a kernel or approx fixes the terms.")
    if time is not None and task.searches_terms and not is_number(table[time]):
        raise InputError(f"The time {quoted(time)} must hold numbers or dates.")
    _, inputs, target = task.checked()
    if X_test is not None:
        if task.searches_terms:
            X_test = searching.named(X_test)
            if lacking := list(table.columns.difference(X_test.columns)):
                raise InputError(f"X_test lacks {listed(lacking)}.")
        check_lengths(inputs.encode(X_test), target.encode(y_test))
    Rule.of(target, loss, None)

    winner, choice = task.choose()
    if X_test is None:
        inputs_alone = table.drop(columns=[as_column(y).name, *task.row_columns], errors="ignore")
        choice = dataclasses.replace(choice, hints=(*choice.hints, *hints(inputs_alone, group, time)))
    scheme: dict[str, Any] = {}
    if X_test is None and (group or time):
        scheme = {"groups": table[group]} if group else {"forward": table[time]}
    shown = {"choice": choice, "title": title, "notes": notes, "loss": loss, **scheme}
    return examine(winner, X_test, y_test, sampler=sampler, seed=seed, **shown)
