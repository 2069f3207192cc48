"""The columns that a formula reads from a table, and those that it derives from them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesgp.encoding import Column
from bayesgp.encoding.cells import are_dates, check_present, text, try_numbers
from bayesgp.encoding.design import Codes, Derived, Design, Factor, labels
from bayesgp.errors import InputError
from bayesgp.formulas.parts import Autoregression, Interaction, Predictor, Variable, groups_in, numbers_in
from bayesgp.messages import listed, nearest_names, quoted

MAX_COEFFICIENTS = 1000  # of one term


def cells_of(table: pd.DataFrame, variable: Variable) -> pd.Series:
    """A variable's column. The error points at it, and suggests the nearest."""
    if variable.column not in table.columns:
        advice = nearest_names(variable.column, table.columns)
        raise variable.place.error(f"the table has no column {quoted(variable.column)}. {advice}")
    cells = table[variable.column]
    if cells.ndim > 1:
        raise variable.place.error(f"the table has several columns named {quoted(variable.column)}.")
    return cells


def _holds_dates(cells: pd.Series) -> bool:
    return cells.dtype.kind not in "biufm" and bool(are_dates(cells).mean() >= 0.5)


def _learn(cells: pd.Series, by_value: bool, nodes: Sequence[str]) -> Column:
    """Numbers and dates stay so if their values are used anywhere. All else is held as codes."""
    check_present(cells)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return Codes.of(cells, nodes)
    if _holds_dates(cells):
        return Column.learn(cells)
    if by_value and np.isnan(try_numbers(cells)).mean() <= 0.5:
        column = Column.learn(cells)
        if column.kind == "number":
            return column
    return Codes.of(cells, nodes)


class Coder:
    """Learns the columns that some predictors name, and collects derived ones as terms ask for them."""

    def __init__(
        self, table: pd.DataFrame, predictors: Sequence[Predictor], extra: Mapping[str, str], graphs: Mapping[str, Any]
    ) -> None:
        """`extra` holds the other columns that the program reads, each with its role or ""."""
        parts = [part for predictor in predictors for part in predictor.parts]
        variables = [variable for part in parts for variable in (*numbers_in(part), *groups_in(part))]
        by_value = {each.column for part in parts for each in numbers_in(part) if each.function != "factor"}
        linked = {part.variable.column for part in parts if isinstance(part, Autoregression)}
        cells = {each.column: cells_of(table, each) for each in variables} | {name: table[name] for name in extra}

        for name in extra:
            if cells[name].ndim > 1:
                raise InputError(f"The table has several columns named {quoted(name)}.")

        self.table = table
        self.columns: dict[str, Column] = {}
        for name, column in cells.items():
            nodes = sorted({node for edge in graphs[name] for node in edge}) if name in linked else []
            if role := extra.get(name):
                optional = all(each.column != name for each in variables)
                self.columns[name] = Column(name, "number", role=role, optional=optional)
            else:
                self.columns[name] = _learn(column, name in by_value or name in extra, nodes)
        self.encoded = {name: column.encode(cells[name])[:, 0] for name, column in self.columns.items()}
        self.derived: dict[str, Derived] = {}
        self.closed: dict[str, tuple[float, ...]] = {}

    def design(self) -> Design:
        """The recipe for all that was asked for. A model of no column gets a constant one."""
        derived = tuple(self.derived.values()) if self.columns else (Derived("Intercept", ()),)
        return Design.like(
            self.table, self.columns.values(), named=True, derived=derived, closed=tuple(self.closed.items())
        )

    def is_category(self, variable: Variable) -> bool:
        """Whether a variable has levels in place of values."""
        return variable.function == "factor" or isinstance(self.columns[variable.column], Codes)

    def values(self, name: str) -> np.ndarray:
        """An own or a derived column on the training rows, shape (n,)."""
        if name in self.columns:
            return self.encoded[name]
        return np.prod([each.apply(self.encoded[each.column]) for each in self.derived[name].factors], axis=0)

    def number(self, variable: Variable) -> str:
        """The name of the column that holds a variable's values."""
        return self._derive(variable.name, (self._factor(variable),), variable)

    def _factor(self, variable: Variable) -> Factor:
        column = self.columns[variable.column]
        if self.is_category(variable):
            raise variable.place.error(
                f"{quoted(variable.column)} is a category ({listed(column.levels, 3)}), and numbers are needed here. "
                "A category may stand alone, in by=, or right of |."
            )
        if variable.function and column.kind == "date":
            raise variable.place.error(f"{quoted(variable.column)} holds dates, which have no {variable.function}.")
        factor = Factor(variable.column, cast(Any, variable.function))
        factor.check(self.table[variable.column], self.encoded[variable.column])
        return factor

    def _derive(self, name: str, factors: tuple[Factor, ...], variable: Variable) -> str:
        if factors == (Factor(name),):
            return name
        derived = Derived(name, factors)
        if name in self.columns or self.derived.setdefault(name, derived) != derived:
            raise variable.place.error(f"{quoted(name)} would mean two things. Rename the column of that name.")
        return name

    def _levels(self, variable: Variable) -> dict[str, Factor]:
        """The indicator of each level that occurs, by the level's text."""
        if variable.function in ("log", "sqrt"):
            self._factor(variable)
        values = np.unique(self.encoded[variable.column])
        self.closed[variable.column] = tuple(values.tolist())
        names = map(text, labels(self.columns[variable.column], values))
        return {name: Factor(variable.column, "equals", float(value)) for name, value in zip(names, values)}

    def indicators(self, variable: Variable) -> dict[str, str]:
        """By each level's text, the name of a column that is 1 at that level and 0 elsewhere."""
        levels = self._levels(variable)
        return {level: self._derive(f"{variable.name}[{level}]", (each,), variable) for level, each in levels.items()}

    def code(self, terms: Sequence[Interaction], intercept: bool) -> tuple[list[list[str]], int | None]:
        """The names of each term's columns, and the position of the term that stands in for a missing intercept.

        A category loses its first level where the rest of its term is in the model too, as in R.
        """
        present = {term.key for term in terms} | ({()} if intercept else set())
        coded = []
        level = None
        for position, term in sorted(enumerate(terms), key=lambda pair: len(pair[1].variables)):
            choices = [self._choices(term, j, present) for j in range(len(term.variables))]
            if (count := math.prod(len(each) for each, _ in choices)) > MAX_COEFFICIENTS:
                raise term.place.error(
                    f"{quoted(term.name)} has {count:,} coefficients; the limit is {MAX_COEFFICIENTS:,}. For a "
                    f"column of many levels write (1 | {term.variables[0].column})."
                )
            cells = [cell[::-1] for cell in itertools.product(*(each.items() for each, _ in choices[::-1]))]
            if all(whole for _, whole in choices):  # the columns add up to 1
                if () in present:
                    cells = cells[1:]
                else:
                    level = position
                    present.add(())
            names = [self._product(cell, term) for cell in cells]
            coded.append((position, names))
        return [names for _, names in sorted(coded)], level

    def _product(self, cell: Sequence[tuple[str, Factor]], term: Interaction) -> str:
        name = ":".join(name for name, _ in cell)
        return self._derive(name, tuple(factor for _, factor in cell), term.variables[0])

    def _choices(self, term: Interaction, j: int, present: set[Any]) -> tuple[dict[str, Factor], bool]:
        """The factors that variable j of a term may contribute, and whether they are all the levels of a category."""
        variable = term.variables[j]
        if not self.is_category(variable):
            return {variable.name: self._factor(variable)}, False
        levels = {f"{variable.name}[{level}]": factor for level, factor in self._levels(variable).items()}
        if len(levels) == 1:
            raise variable.place.error(f"{quoted(variable.column)} has only one level, so it has no effect to learn.")
        rest = Interaction(term.variables[:j] + term.variables[j + 1 :], term.place)
        if rest.key in present:
            return dict(list(levels.items())[1:]), False
        return levels, True


def check_independent(columns: Mapping[str, np.ndarray], intercept: bool) -> None:
    """Refuse a column that is a linear combination of those before it, and name them."""
    names = list(columns)
    if not names:
        return
    raw = np.column_stack(list(columns.values()))
    X = raw - raw[0] if intercept else raw  # so that a constant column is exactly 0
    X = X - X.mean(axis=0) if intercept else X
    sizes = np.linalg.norm(X, axis=0)
    for name, size, first in zip(names, sizes, raw[0]):
        if size == 0:
            cause = "is constant, and so collinear with 'Intercept'" if first else "is 0 in every row"
            raise InputError(f"The column of the coefficient {quoted(name)} {cause}. Drop it, or give it a prior.")
    R = np.asarray(np.linalg.qr(X / sizes, mode="r"))
    dependent = np.flatnonzero(np.abs(np.diagonal(R)) < 1e-7)  # the tolerance of R's lm
    if not len(dependent) and len(R) >= len(names):
        return
    j = int(dependent[0]) if len(dependent) else len(R)
    weights = np.linalg.solve(R[:j, :j], R[:j, j])
    others = [name for name, weight in zip(names, weights) if abs(weight) > 1e-6]
    constant = raw[:, j].mean() - raw[:, :j].mean(axis=0) @ (weights * sizes[j] / sizes[:j])
    if intercept and abs(constant) > 1e-6 * sizes[j] / np.sqrt(len(X)):
        others.insert(0, "Intercept")
    raise InputError(
        f"The column of the coefficient {quoted(names[j])} is collinear with {listed(others)}, so the data cannot "
        "tell their effects apart. Drop one of them, or give it a prior."
    )
