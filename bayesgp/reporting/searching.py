"""Which models an analysis weighs: those that were named, and those that a search finds for the rest."""

import dataclasses
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from bayesgp import formulas, inference
from bayesgp import models as library
from bayesgp.inference import defaults
from bayesgp.kernels import Kernel
from bayesgp.program import Model
from bayesgp.reporting import choosing, standings
from bayesgp.reporting.choosing import Bound, ModelChoice, Winner
from bayesgp.reporting.selection import SearchPath
from bayesgp.reporting.selection.finalists import Contest
from bayesgp.reporting.selection.proposing import Proposal, propose, row_columns
from bayesgp.reporting.selection.recipes import Recipe
from bayesgp.reporting.selection.variables import written
from bayesgp.tables.encoding.cells import as_frame, has_names
from bayesgp.tables.encoding.frames import to_pandas
from bayesgp.tables.encoding.rows import ROLES
from bayesgp.tables.encoding.targets import as_column
from bayesgp.utilities.errors import InputError

ROUNDED = "Whole numbers were also weighed as measurements, whose density over a step of 1 stands for a probability."


def named(X: Any) -> pd.DataFrame:
    """X as a table. The columns of an array are x0, x1, ..."""
    frame = as_frame(X, "X")[0]
    names = frame.columns if has_names(to_pandas(X, "X")) else [f"x{j}" for j in range(frame.shape[1])]
    return frame.set_axis(list(map(str, names)), axis=1)


@dataclass(frozen=True, eq=False)
class Task:
    """The arguments of `analyse` that bear on the model."""

    X: Any
    y: Any
    models: Sequence[Callable[..., Any]] | None
    kernels: Mapping[str, Kernel] | None
    options: Mapping[str, Any]
    formula: str | None
    group: str | None
    time: str | None
    keep: tuple[str, ...]
    seed: int
    command: str

    @cached_property
    def programs(self) -> Sequence[Callable[..., Any]]:
        if self.models is None:
            return defaults.noise_models(self.y, self.options, over_time=self.time is not None)
        if not isinstance(self.models, list | tuple) or not self.models:
            raise InputError(f"models must be a list of programs, such as [models.probit], and is {self.models!r}.")
        return self.models

    @property
    def row_columns(self) -> list[str]:
        return list(row_columns(self.options).values())

    @cached_property
    def can_screen(self) -> bool:
        """Whether the screen knows the programs and their options."""
        is_built_in = all(getattr(library, getattr(each, "__name__", ""), None) is each for each in self.programs)
        by_position = any(isinstance(self.options.get(role), int) for role in ROLES if role != "trials")
        return is_built_in and not by_position and not {"kernel", "mean", "trials_column"} & self.options.keys()

    @property
    def searches_terms(self) -> bool:
        return self.can_screen and self.kernels is None and self.formula is None and not self.options.get("approx")

    @cached_property
    def frame(self) -> pd.DataFrame:
        return named(self.X)

    @cached_property
    def table(self) -> pd.DataFrame:
        """X and y side by side, as a formula reads them."""
        X, y = self.frame, as_column(self.y)
        if self.formula is not None:
            return X
        return X.assign(**{self.response: y.set_axis(X.index)})

    @cached_property
    def response(self) -> str:
        name, taken = str(as_column(self.y).name), self.frame.columns
        while name in taken and self.formula is None:
            name += "_"
        return name

    def _model(self, program: Callable[..., Any], text: str, **second: str) -> Model:
        options: dict[str, Any] = {**second, **self.options}
        return formulas.formula(text, program, **options)

    def _offered(self, programs: Sequence[Callable[..., Any]]) -> choosing.Candidates:
        if self.formula is not None:
            programs = [self._model(program, self.formula) for program in programs]
        return choosing.candidates(programs, self.kernels, {} if self.formula is not None else self.options)

    def checked(self) -> Bound:
        """The first model, or the least that a search would try, on the data. This refuses what no model could fit."""
        if self.searches_terms:
            if len(as_column(self.y)) != len(self.frame):
                return inference.prepare(Model(self.programs[0], **self.options), self.X, self.y)
            model = self._model(self.programs[0], f"{written(self.response)} ~ 1")
            return inference.prepare(model, self.table, self.table[self.response])
        offered = self._offered(self.programs)
        for model in offered.values():
            formulas.checked_response(model, self.X, self.y)
        return inference.prepare(next(iter(offered.values())), self.X, self.y)

    def _proposal(self, programs: Sequence[Callable[..., Any]]) -> Proposal:
        y, inputs = as_column(self.y).rename(self.response), self.frame
        if self.formula is not None:
            used = {*formulas.columns_in(self.formula), *self.row_columns}
            inputs = inputs[[name for name in inputs.columns if name in used]]
        group, time = (name if name in inputs.columns else None for name in (self.group, self.time))
        asked: dict[str, Any] = {"group": group, "time": time, "keep": self.keep, "seed": self.seed}
        return propose(inputs, y, programs, self.options, **asked, are_named=self.models is not None)

    def choose(self) -> tuple[Winner, ModelChoice]:
        """The winner, and how it was chosen."""
        if self.searches_terms:
            return self._search()
        programs = self.programs
        if self.models is None and self.can_screen and len(programs) > 2:
            shortlist = {each.recipe.noise for each in self._proposal(programs).finalists}
            programs = [program for program in programs if program.__name__ in shortlist]
        every = self.models is not None and self.kernels is not None
        return choosing.choose(self._offered(programs), self.X, self.y, self.seed, every)

    def _formula(self, recipe: Recipe) -> str:
        return f"{written(self.response)} ~ {recipe.right_side}"

    def _of_recipe(self, recipe: Recipe) -> Model:
        return self._model(getattr(library, recipe.noise), self._formula(recipe), **recipe.second)

    def _search(self) -> tuple[Winner, ModelChoice]:
        rounded = defaults.as_rounded(self.y, self.options) if self.models is None else ()
        found, y = self._proposal([*self.programs, *rounded]), self.table[self.response]
        final = Contest(
            found, lambda recipe: choosing.prepared(self._of_recipe(recipe), self.table, y), self.seed
        ).run()
        best, formula = final.finalists[0].recipe, self._formula(final.finalists[0].recipe)
        offered = [name for name in self.frame.columns if name not in self.row_columns]
        record = SearchPath(
            steps=found.screened.steps,
            formula=formula,
            command=self.command and _command(self.command, formula, best.noise, best.second),
            python=_python(formula, best.noise, best.second | dict(self.options)),
            unused=tuple(name for name in offered if name not in best.columns),
            screened=found.screened.weighed,
            fitted=len(final.finalists),
        )
        choice = standings.of(final, self._formula, self.seed)
        notes = [*choice.notes, *[ROUNDED] * bool(rounded)]
        winner = Winner(self._of_recipe(best), self.table, final.finalists[0].weighed.started)
        return winner, dataclasses.replace(choice, search=record, hints=found.notes, notes=tuple(notes))


def _command(start: str, formula: str, name: str, second: Mapping[str, str]) -> str:
    flags = [word for key, text in second.items() for word in (f"--{key}", text)]
    if "`" not in formula:  # then every quote is an option's, and the other kind needs no escape in a shell
        formula = formula.replace("'", '"')
    return f"{start} {shlex.join(['--formula', formula, '--model', name, *flags, '--out', 'fit.nc'])}"


def _python(formula: str, name: str, options: Mapping[str, Any]) -> str:
    return f"bg.formula({', '.join([repr(formula), f'bg.models.{name}', *(f'{k}={v!r}' for k, v in options.items())])})"
