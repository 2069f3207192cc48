"""Values of y that a noise model cannot give, each with its remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.program.reader import Program
from bayesgp.tables.encoding.rows import INTERVAL, LEFT, RIGHT, SEEN
from bayesgp.tables.encoding.targets import as_column
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import bad_rows, quoted


class BadResponse(InputError):
    """Some rows of y are impossible. A bound program knows neither the name of y nor the labels of its rows."""

    def __init__(self, cells: pd.Series, bad: np.ndarray, problem: str, advice: str) -> None:
        super().__init__(f"Column {quoted(cells.name)} {problem} in {bad_rows(cells, bad)}. {advice}")
        self.details = (bad, problem, advice)


@contextmanager
def naming(y: Any) -> Iterator[None]:
    """Give a `BadResponse` the user's own name for y, and labels of its rows."""
    try:
        yield
    except BadResponse as error:
        raise InputError(str(BadResponse(as_column(y), *error.details))) from None


def check_response(program: Program, allowed: np.ndarray, finite: np.ndarray, censoring: Any) -> None:
    """Refuse y by what its kind of noise model asks.

    `allowed` and `finite` say of each row that y is in the support, and that it has a density. `censoring` holds each
    row's code, the value that it refers to and the end of its interval, or is None.
    """
    y, layout, support = np.asarray(program.y), program.layout, program.likelihood.support
    if allowed.shape != y.shape or finite.shape != y.shape:
        return
    codes, values, ends = (np.full(len(y), SEEN), y, y) if censoring is None else censoring
    impossible = ~(allowed & finite)

    def refuse(bad: np.ndarray, problem: str, advice: str) -> None:
        if bad.any():
            raise BadResponse(pd.Series(y, name="y"), bad, problem, advice)

    def named(role: str) -> str:
        return "" if (j := layout.column_of(role)) is None else f" ({quoted(layout.owners[j])})"

    if layout.column_of("upper") is not None:
        advice = "y is the lower end. For an open end write -inf or inf, or 0 under a model of positive values."
        refuse((codes == INTERVAL) & (ends < values), f"is above the end of its interval{named('upper')}", advice)
        refuse(np.isinf(values) & (codes != INTERVAL), "is infinite, and does not begin an interval", advice)
    if (j := layout.column_of("entry")) is not None:
        is_late = (program.X[:, j] > values) | ((codes == INTERVAL) & (program.X[:, j] >= ends))
        advice = "y is the time of exit, on the same clock as the entry, and not the time between the two."
        refuse(is_late & (ends > 0), f"is before its entry{named('entry')}", advice)
    if support == "successes":
        advice = "y counts the successes. Give the number of trials by trials=, as a column's name or one number."
        refuse(~allowed, f"has more successes than trials{named('trials')}", advice)
    if support == "positive":
        refuse(impossible & (values < 0), "is not positive", "This model takes positive values only.")
        advice = (
            "This model takes positive values only. For amounts that can be exactly 0, use models.hurdle_gamma, "
            "models.hurdle_lognormal or models.tweedie. If 0 means too small to measure, give limits=(least, None)."
        )
        refuse(impossible & (values == 0), "is not positive", advice)
    if support == "amounts":
        refuse(y < 0, "is negative", "This model takes amounts of at least 0.")
        refuse(np.full(len(y), not y.any()), "is 0", "With no positive amount there is nothing to model.")
    if support == "share":
        refuse(impossible & ((values < 0) | (ends > 1)), "is not between 0 and 1", "Divide percentages by 100.")
        advice = (
            "That is the edge of its support. Use models.ordered_beta, which allows it, or models.binomial for "
            "successes out of trials. If it means too near to measure, give limits=(0.005, 0.995)."
        )
        refuse(impossible & ((values == 0) | (values == 1)), "has a share of exactly 0 or 1", advice)
    for side, word in ((LEFT, "left"), (RIGHT, "right")):
        source = named("event") or named("censored") or named("upper") or " (by limits)"
        advice = f"Every row is censored, so nothing bounds y on that side. Check how the censoring{source} is coded."
        refuse(np.full(len(y), np.all(codes == side)), f"is {word}-censored", advice)
