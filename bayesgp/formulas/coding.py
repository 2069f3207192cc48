"""The columns that a formula reads from a table, and those that it derives from them."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgp.formulas.margins import Margin
from bayesgp.formulas.parts import Autoregression, Interaction, Predictor, Variable, groups_in, numbers_in
from bayesgp.tables.encoding import Column
from bayesgp.tables.encoding.cells import are_dates, check_present, text, try_numbers
from bayesgp.tables.encoding.design import Codes, Derived, Design, Factor, labels
from bayesgp.tables.encoding.rows import check_some_count
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed, nearest_names, quoted

MAX_COEFFICIENTS = 1000  # of one term


class Coded(NamedTuple):
    """A term of coefficients, with a column for each."""

    term: Interaction
    margin: Margin
    columns: list[Derived]
    is_level: bool  # whether its columns add up to 1, and so stand in for a missing intercept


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
        by_level = {each.column for part in parts for each in groups_in(part)}
        for name in by_level | {each.column for each in variables if each.function == "factor"}:
            self.columns[name] = self.columns[name].grouping(cells[name])
        self.encoded = {name: column.encode(cells[name])[:, 0] for name, column in self.columns.items()}
        self.weights = None
        for name in (name for name, role in extra.items() if role == "weights"):
            check_some_count(name, self.encoded[name])
            self.weights = self.encoded[name]
        self.derived: dict[str, Derived] = {}
        self.closed: dict[str, tuple[float, ...]] = {}
        self.cells: dict[tuple[str, ...], tuple[tuple[float, ...], ...]] = {}

    def design(self) -> Design:
        """The recipe for all that was asked for. A model of no column gets a constant one."""
        derived = tuple(self.derived.values()) if self.columns else (Derived("Intercept", ()),)
        levels = {"closed": tuple(self.closed.items()), "cells": tuple(self.cells.items())}
        return Design.like(self.table, self.columns.values(), named=True, derived=derived, **levels)

    def is_category(self, variable: Variable) -> bool:
        """Whether a variable has levels in place of values."""
        return variable.function == "factor" or isinstance(self.columns[variable.column], Codes)

    def has_levels(self, variable: Variable) -> bool:
        """Whether it is a category, or a logical column, which is one wherever a category may stand."""
        return self.is_category(variable) or (self.columns[variable.column].logical and not variable.function)

    def values(self, name: str) -> np.ndarray:
        """An own or a derived column on the training rows, shape (n,)."""
        return self.encoded[name] if name in self.columns else self.product(self.derived[name])

    def product(self, column: Derived) -> np.ndarray:
        """A derived column on the training rows, shape (n,)."""
        return np.prod([self._applied(each) for each in column.factors], axis=0)

    def size(self, column: Derived) -> float:
        """About the length that a column would have if its numbers were measured from their means."""
        parts = [(each.function == "equals", self._applied(each)) for each in column.factors]
        rows = np.prod([np.ones(len(self.table)), *(values for is_level, values in parts if is_level)], axis=0)
        return math.prod(np.std(values - values[0]) for is_level, values in parts if not is_level) * rows.sum() ** 0.5

    def _applied(self, factor: Factor) -> np.ndarray:
        return factor.apply(self.encoded[factor.column], self.columns[factor.column].clock)

    def number(self, variable: Variable) -> str:
        """The name of the column that holds a variable's values."""
        return self._derive(variable.name, (self._factor(variable),), variable)

    def _factor(self, variable: Variable) -> Factor:
        column = self.columns[variable.column]
        if self.is_category(variable):
            raise variable.place.error(
                f"{quoted(variable.column)} is a category ({listed(column.levels, 3)}), and numbers are needed here. "
                "A category may stand alone, in a plain gp(), in by=, or right of |."
            )
        if variable.function and column.kind == "date":
            raise variable.place.error(f"{quoted(variable.column)} holds dates, which have no {variable.function}.")
        factor = Factor(variable.column, variable.function)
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

    def clock(self, variable: Variable) -> str:
        """The name of the column that a season follows: for times with a zone, what their clock shows."""
        name = self.number(variable)
        if not self.columns[variable.column].clock.is_zoned:
            return name
        return self._derive(f"{name} (clock)", (Factor(name, "clock"),), variable)

    def of_dates(self, variable: Variable, function: str) -> str:
        """The name of a column of dates in "months", or as the number of their "month"."""
        name = self.number(variable)
        return self._derive(f"{name} ({function})", (Factor(name, function),), variable)

    def on_sphere(self, longitude: Variable, latitude: Variable) -> list[str]:
        """The names of the three columns that hold each place's position in space, in km."""
        for variable, function in ((longitude, "east"), (latitude, "north")):
            if self.number(variable) != variable.column or self.columns[variable.column].kind != "number":
                raise variable.place.error("scale='sphere' takes plain columns of degrees.")
            Factor(variable.column, function).check(self.table[variable.column], self.encoded[variable.column])
        parallel = Factor(latitude.column, "parallel")
        axes = {name: (Factor(longitude.column, name), parallel) for name in ("front", "east")}
        axes["north"] = (Factor(latitude.column, "north"),)  # type: ignore[assignment]
        return [
            self._derive(f"{longitude.name}, {latitude.name} ({axis})", own, longitude) for axis, own in axes.items()
        ]

    def code(self, terms: Sequence[Interaction], intercept: bool) -> list[Coded]:
        """The terms with their columns, as R's model.matrix has them: in order of their numbers of variables.

        A category loses its first level where an earlier term spans the rest of its own. Chambers & Hastie (1992),
        section 2.4.1. Unlike R, this does not take x:z to span x, which would leave a level of x:z + x:f no slope.
        """
        earlier: list[set[Any]] = []
        has_level = intercept
        coded = []
        for term in sorted(terms, key=lambda term: len(term.variables)):
            powers = set(Counter(term.variables).items())
            choices = []
            for variable in term.variables:
                rest = {pair for pair in powers if pair[0] != variable}
                spanned = any(rest <= each and all(self.has_levels(v) for v, _ in each - rest) for each in earlier)
                choices.append(self._choices(variable, spanned if rest else has_level))
            if (count := math.prod(len(each) for each, _ in choices)) > MAX_COEFFICIENTS:
                raise term.place.error(
                    f"{quoted(term.name)} has {count:,} coefficients; the limit is {MAX_COEFFICIENTS:,}. For a "
                    f"column of many levels write (1 | {term.variables[0].column})."
                )
            cells = [cell[::-1] for cell in itertools.product(*(each.items() for each, _ in choices[::-1]))]
            adds_to_one = all(whole for _, whole in choices)
            if adds_to_one and has_level:
                cells = cells[1:]
            columns = [Derived(":".join(name for name, _ in cell), tuple(each for _, each in cell)) for cell in cells]
            coded.append(Coded(term, self._margin(term), columns, adds_to_one and not has_level))
            has_level |= adds_to_one
            earlier.append(powers)
        return coded

    def keep(self, term: Coded) -> None:
        """Put a term's columns in the design."""
        for column in term.columns:
            self._derive(*column, term.term.variables[0])

    def watch_cells(self, term: Coded) -> None:
        """Note the combinations of levels that occur in a term, which has lost a coefficient."""
        names = tuple(dict.fromkeys(column for column, _ in term.margin.categories))
        if len(names) > 1:
            seen = np.unique(np.column_stack([self.encoded[name] for name in names]), axis=0)
            self.cells[names] = tuple(map(tuple, seen.tolist()))

    def _margin(self, term: Interaction) -> Margin:
        keys = sorted((self.has_levels(each), (each.column, each.function)) for each in term.variables)
        return Margin(tuple(key for levels, key in keys if not levels), tuple(key for levels, key in keys if levels))

    def _choices(self, variable: Variable, by_contrasts: bool) -> tuple[dict[str, Factor], bool]:
        """The factors that a variable may contribute to a term, and whether they are all the levels of a category."""
        is_logical = self.has_levels(variable) and not self.is_category(variable)
        if not self.has_levels(variable) or (is_logical and by_contrasts):  # a logical column is its own contrast
            return {variable.name: self._factor(variable)}, False
        levels = self._levels(variable)
        if len(levels) == 1:
            raise variable.place.error(f"{quoted(variable.column)} has only one level, so it has no effect to learn.")
        names = ["False", "True"] if is_logical else levels
        choices = [(f"{variable.name}[{name}]", factor) for name, factor in zip(names, levels.values())]
        return dict(choices[by_contrasts:]), not by_contrasts
