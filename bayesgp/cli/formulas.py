"""What `--formula` changes: which columns are read and how, and the model that each program becomes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesgp import formulas, models
from bayesgp.formulas import expansion
from bayesgp.formulas.parts import Autoregression, Variable, groups_in, numbers_in
from bayesgp.program import Model
from bayesgp.tables.files import find_column, read_table
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import nearest_names, quoted

Flags = dict[str, Any]


@dataclass(frozen=True)
class Written:
    """The text of `--formula`, and the columns that it names."""

    text: str
    response: Variable
    variables: tuple[Variable, ...]
    levels: tuple[str, ...]  # columns that count by their levels alone
    groups: tuple[str, ...]  # those of them that may have new levels
    graphs: dict[str, pd.DataFrame]

    @classmethod
    def of(cls, flags: Flags) -> "Written | None":
        """None without `--formula`."""
        if flags["formula"] is None:
            if flags["target"] is None:
                raise InputError("Give --target COLUMN, or a --formula such as 'y ~ x + gp(z)'.")
            if flags["graph"] is not None:
                raise InputError("--graph is for a --formula with car() in it.")
            return None
        if flags["ard"] or flags["kernel"] not in ((), "rbf"):
            raise InputError("A formula sets its own kernels. Write gp(x, z, kernel='matern32', scale='ard') in it.")
        response, predictor = expansion.read(flags["formula"])
        if flags["target"] is not None and flags["target"].casefold() != response.column.casefold():
            raise InputError(f"--target is {quoted(flags['target'])}, and the formula's is {quoted(response.column)}.")
        seconds = [expansion.read_one_sided(flags[key]) for key in ("noise", "zero") if flags[key] is not None]
        parts = [part for each in (predictor, *seconds) for part in each.parts]
        values = [variable for part in parts for variable in numbers_in(part)]
        groups = [variable for part in parts for variable in groups_in(part)]
        by_value = {each.column for each in values if each.function != "factor"}
        levels = tuple(each.column for each in (*values, *groups) if each.column not in by_value)
        open_ended = tuple(each.column for each in groups if each.column not in {other.column for other in values})

        linked = [part.variable.column for part in parts if isinstance(part, Autoregression)]
        if len(set(linked)) != (flags["graph"] is not None):
            raise InputError("car() needs --graph FILE with its column's neighbours, and --graph needs one car().")
        graphs = {column: read_table(flags["graph"], groups=None) for column in linked}
        written = cls(flags["formula"], response, (*values, *groups), levels, open_ended, graphs)
        written.model(models.gaussian)  # which checks all that needs no data
        return written

    def model(self, program: Callable[..., Any], **options: Any) -> Model:
        return formulas.formula(self.text, program, graphs=self.graphs, **options)

    def read(self, flags: Flags, options: dict[str, Any], others: list[str]) -> pd.DataFrame:
        """The columns that the formula names and some `others`, under those names. Others are not looked at."""
        named = [each.column for each in (self.response, *self.variables)]
        wanted = list(dict.fromkeys([*named, *others]))
        frame = read_table(
            flags["data"],
            target=self.response.column,
            drop=flags["drop"],
            categorical=flags["categorical"],
            only=wanted,
            groups=[*self.levels, *filter(None, [flags["group"]])],
            **options,
        )
        for variable in self.variables:
            try:
                find_column(variable.column, frame.columns)
            except InputError:
                advice = nearest_names(variable.column, frame.attrs["columns"])
                raise variable.place.error(f"the table has no column {quoted(variable.column)}. {advice}") from None
        for name in others:
            find_column(name, frame.attrs["columns"])
        spelt = pd.DataFrame({name: frame[find_column(name, frame.columns)] for name in wanted})
        for name in spelt.columns.drop(self.response.column):
            spelt[name] = _in_numeric_order(spelt[name])
        spelt.attrs = frame.attrs | {"target": self.response.column}
        return spelt

    def y(self, table: pd.DataFrame) -> pd.Series:
        """The response, transformed as the formula has it."""
        return formulas.response(self.model(models.gaussian), table)


def _in_numeric_order(cells: pd.Series) -> pd.Series:
    """A file's categories are sorted as text. Levels that are all plain numbers go in their own order."""
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        return cells
    levels = list(cells.cat.categories)
    if not all(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", level) for level in levels):
        return cells
    cells = cells.cat.reorder_categories(sorted(levels, key=float))
    is_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", level) for level in levels)
    return cells.cat.rename_categories(int) if is_whole else cells
