"""From a table to a few models that are worth fitting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesgp.reporting.selection import variables
from bayesgp.reporting.selection.families import Family
from bayesgp.reporting.selection.moves import Space
from bayesgp.reporting.selection.recipes import noise_in_words
from bayesgp.reporting.selection.screening import Candidate, Screened, Screening
from bayesgp.tables.encoding.rows import ROLES
from bayesgp.utilities.parallel import one_blas_thread
from bayesgp.utilities.progress import step
from bayesgp.utilities.runtime import float64

MOST_ROWS = 2500  # that the screen sees
CLOSE = 8.0  # nats behind the screen's choice, within which another noise model is fitted too
LARGE = 4000  # rows, beyond which no fit can fall back on the full matrix


@dataclass(frozen=True)
class Proposal:
    """What the screen found among the models of a table."""

    space: Space
    screened: Screened
    plain: str  # the name of the noise model that is believed beforehand; empty if the user named them all

    def _is_feasible(self, candidate: Candidate) -> bool:
        """On a large table, a second GP for the noise's spread makes each step of a fit eight times as long."""
        return not (self.space.is_large and self.plain and candidate.recipe.noise_terms)

    @property
    def finalists(self) -> list[Candidate]:
        """The screen's choice, two more noise models if they are close, and the plain one; or all that were named."""
        if not self.plain:
            return list(self.screened.candidates)
        best, *others = filter(self._is_feasible, self.screened.candidates)
        close = [each for each in others if each.score > best.score - CLOSE][:2]
        return [best, *(each for each in others if each in close or each.recipe.noise == self.plain)]

    @property
    def notes(self) -> tuple[str, ...]:
        """Where a budget of work cut the search short."""
        found = [] if self.screened.is_complete else ["The screen reached its budget of work before it had ended."]
        if not self._is_feasible(leader := self.screened.candidates[0]):
            found.append(
                f"The screen favours {noise_in_words(leader.recipe)}, which a report does not fit to over {LARGE:,} "
                f"rows unasked. To fit it all the same, give --model {leader.recipe.noise}."
            )
        return tuple(found)


def row_columns(options: Mapping[str, Any]) -> dict[str, str]:
    """The column of each role that the options name."""
    return {role: name for role, name in options.items() if role in ROLES and isinstance(name, str)}


@float64
@step("searching for a model")
def propose(
    table: pd.DataFrame,
    y: pd.Series,
    programs: Sequence[Callable[..., Any]],
    options: Mapping[str, Any],
    *,
    group: str | None = None,
    time: str | None = None,
    keep: Sequence[str] = (),
    are_named: bool = False,
    seed: int = 0,
) -> Proposal:
    """The first of the built-in `programs` is the plain one, unless the user named them.

    `group`, `time` and `keep` are in every model.
    """
    inputs = table.drop(columns=list(row_columns(options).values()))
    rows = variables.sample(inputs, group, MOST_ROWS, seed)
    needed = tuple(name for name in (group, time, *keep) if name is not None)
    space = Space(tuple(variables.read(inputs, rows, group, time)), needed, time, is_large=len(table) > LARGE)
    of_rows = table[list(row_columns(options).values())]
    families = {program.__name__: Family.of(program, of_rows, y, options, rows) for program in programs}
    plain = "" if are_named else programs[0].__name__
    with one_blas_thread():
        return Proposal(space, Screening(space, families, plain).run(), plain)
