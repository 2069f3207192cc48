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
from bayesgp.reporting import choosing
from bayesgp.reporting.choosing import Bound, ModelChoice, Winner
from bayesgp.reporting.selection import SearchPath, Step
from bayesgp.reporting.selection.proposing import Proposal, propose, row_columns
from bayesgp.reporting.selection.screening import NOISE, margin_of
from bayesgp.reporting.selection.variables import written
from bayesgp.tables.encoding.cells import as_frame, has_names
from bayesgp.tables.encoding.frames import to_pandas
from bayesgp.tables.encoding.rows import ROLES
from bayesgp.tables.encoding.targets import as_column
from bayesgp.utilities.errors import InputError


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
    seed: int
    command: str

    @cached_property
    def programs(self) -> Sequence[Callable[..., Any]]:
        if self.models is None:
            return defaults.noise_models(self.y, self.options)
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

    def _proposal(self) -> Proposal:
        y, inputs = as_column(self.y).rename(self.response), self.frame
        if self.formula is not None:
            used = {*formulas.columns_in(self.formula), *self.row_columns}
            inputs = inputs[[name for name in inputs.columns if name in used]]
        group, time = (name if name in inputs.columns else None for name in (self.group, self.time))
        return propose(inputs, y, self.programs, self.options, group, time, self.seed)

    def choose(self) -> tuple[Winner, ModelChoice]:
        """The winner, and how it was chosen."""
        if self.searches_terms:
            return self._search()
        programs = self.programs
        if self.models is None and self.can_screen and len(programs) > 2:
            shortlist = {each.name for each in self._proposal().finalists}
            programs = [program for program in programs if program.__name__ in shortlist]
        every = self.models is not None and self.kernels is not None
        return choosing.choose(self._offered(programs), self.X, self.y, self.seed, every)

    def _search(self) -> tuple[Winner, ModelChoice]:
        found, plain = self._proposal(), self.programs[0].__name__
        finalists = {
            each.name: each for each in (found.finalists if self.models is None else found.screened.candidates)
        }
        offered = {
            (name, ""): self._model(getattr(library, name), found.formula, **found.second(each))
            for name, each in finalists.items()
        }
        y = self.table[self.response]
        costs = {name: margin_of(name, plain, len(y)) for name in finalists} if self.models is None else None
        if len(offered) > 1:
            winner, choice = choosing.choose(offered, self.table, y, self.seed, True, costs, found.is_clear)
        else:
            (model,) = offered.values()
            winner, choice = (
                Winner(model, self.table, choosing.prepared(model, self.table, y)),
                ModelChoice(pd.DataFrame()),
            )

        best, steps = finalists[winner.model.name], list(found.screened.steps)
        values = choice.table["value"] if len(choice.table) > 1 else pd.Series()
        for name, value in values.items():
            rival = values.drop(name).max() if name == best.name else values[best.name]
            steps.append(Step("finalists", NOISE.get(name, f"{name} noise"), value - rival, name == best.name))
        options = found.second(best) | dict(self.options)
        record = SearchPath(
            steps=tuple(steps),
            formula=found.formula,
            command=self.command and _command(self.command, found.formula, best.name, found.second(best)),
            python=_python(found.formula, best.name, options),
            unused=found.unused(best),
            screened=found.screened.weighed,
            fitted=len(offered),
        )
        return winner, dataclasses.replace(choice, search=record, hints=found.notes)


def _command(start: str, formula: str, name: str, second: Mapping[str, str]) -> str:
    flags = [word for key, text in second.items() for word in (f"--{key}", text)]
    if "`" not in formula:  # then every quote is an option's, and the other kind needs no escape in a shell
        formula = formula.replace("'", '"')
    return f"{start} {shlex.join(['--formula', formula, '--model', name, *flags, '--out', 'fit.nc'])}"


def _python(formula: str, name: str, options: Mapping[str, Any]) -> str:
    return f"bg.formula({', '.join([repr(formula), f'bg.models.{name}', *(f'{k}={v!r}' for k, v in options.items())])})"
