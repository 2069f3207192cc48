"""From a table to a few models that are worth fitting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesgp.reporting.selection import variables
from bayesgp.reporting.selection.families import Family
from bayesgp.reporting.selection.moves import Space
from bayesgp.reporting.selection.screening import Candidate, Screened, margin_of, screen
from bayesgp.reporting.selection.terms import right_side
from bayesgp.tables.encoding.rows import ROLES
from bayesgp.utilities.parallel import one_blas_thread
from bayesgp.utilities.progress import step
from bayesgp.utilities.runtime import float64

MOST_ROWS = 2500  # that the screen sees
CLOSE = 5.0  # nats behind the screen's choice, within which another noise model is fitted too
LARGE = 4000  # rows, beyond which no fit can fall back on the full matrix
MOST_WORK = 3e8  # rows times the square of the screen's columns, for a fit that needs Newton's steps
FEW_ROWS = 500  # up to here a fit is so cheap that a runner-up twice as far behind is fitted too


@dataclass(frozen=True)
class Proposal:
    """What the screen found, and its finalists, best first."""

    screened: Screened
    finalists: tuple[Candidate, ...]
    response: str
    inputs: tuple[str, ...]

    @property
    def formula(self) -> str:
        return f"{variables.written(self.response)} ~ {right_side(self.screened.terms)}"

    @property
    def is_clear(self) -> bool:
        """Whether the screen's choice has no near rival."""
        return all(each.evidence < self.finalists[0].evidence - 2 * CLOSE for each in self.finalists[1:])

    @property
    def notes(self) -> tuple[str, ...]:
        """Where a budget of work cut the search short."""
        found = [] if self.screened.is_complete else ["The search reached its budget of work before it had ended."]
        if (leader := self.screened.candidates[0]) not in self.finalists:
            found.append(
                f"The search favours {leader.name} noise, which would pass the budget of work on these rows. To fit "
                f"it all the same, give --model {leader.name}."
            )
        return tuple(found)

    @staticmethod
    def second(candidate: Candidate) -> dict[str, str]:
        """The formula of a changing spread, as an option."""
        return {"noise": f"~ {right_side(candidate.noise_terms)}"} if candidate.noise_terms else {}

    def unused(self, candidate: Candidate) -> tuple[str, ...]:
        """The inputs that a finalist leaves out."""
        used = {column for term in (*self.screened.terms, *candidate.noise_terms) for column in term.columns}
        return tuple(name for name in self.inputs if name not in used)


def row_columns(options: Mapping[str, Any]) -> dict[str, str]:
    """The column of each role that the options name."""
    return {role: name for role, name in options.items() if role in ROLES and isinstance(name, str)}


def _work(candidate: Candidate, rows: int) -> float:
    program = candidate.model.linear.program
    return rows * min(rows, program.rank) ** 2 * program.shape[1] ** 3


@float64
@step("searching for a model")
def propose(
    table: pd.DataFrame,
    y: pd.Series,
    programs: Sequence[Callable[..., Any]],
    options: Mapping[str, Any],
    group: str | None,
    time: str | None,
    seed: int,
) -> Proposal:
    """The first of the built-in `programs` is the plain one. A `group` and a `time` are in every model."""
    names = [program.__name__ for program in programs]
    inputs = table.drop(columns=list(row_columns(options).values()))
    rows = variables.sample(inputs, group, MOST_ROWS, seed)
    found = variables.read(inputs, rows, () if group is None else (group,))
    space = Space(tuple(found), tuple(name for name in (group, time) if name is not None), is_large=len(table) > LARGE)

    def can_fit(candidate: Candidate) -> bool:
        return names[0] != "gaussian" or candidate.name == names[0] or _work(candidate, len(table)) <= MOST_WORK

    of_rows = table[list(row_columns(options).values())]
    families = {program.__name__: Family.of(program, of_rows, y, options, rows) for program in programs}
    with one_blas_thread():
        screened = screen(space, families, can_fit)
    scores = {each: each.evidence - margin_of(each.name, names[0], len(rows)) for each in screened.candidates}
    able = list(filter(can_fit, screened.candidates))
    best, *others = able
    if best is not screened.candidates[0]:
        best = max(able, key=scores.__getitem__)
        others = [each for each in able if each is not best]
    rivals = [each for each in others if scores[each] > scores[best] - CLOSE][:2]
    if not rivals and len(table) <= FEW_ROWS:
        rivals = [each for each in others[:1] if each.evidence >= best.evidence - 2 * CLOSE]
    return Proposal(screened, (best, *rivals), str(y.name), tuple(inputs.columns))
