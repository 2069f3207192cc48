"""For each input: its average effect on y, from a model that holds it, and what the evidence says of it."""

import contextlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgp.fits import Fit
from bayesgp.fits.rows import grouping_columns
from bayesgp.plots.response_views import is_survival
from bayesgp.prediction import effect_tables, scenarios
from bayesgp.prediction.averages import Quantity
from bayesgp.prediction.scales import scale_of
from bayesgp.prediction.terms import Terms
from bayesgp.reporting.choosing import Holder
from bayesgp.tables.encoding.cells import text
from bayesgp.utilities.errors import InputError, UnsupportedError
from bayesgp.utilities.parallel import in_threads
from bayesgp.utilities.progress import step
from bayesgp.utilities.runtime import some_rows

STRONG, POSITIVE = np.log(20), np.log(3)  # log Bayes factors, as Kass & Raftery (1995) grade them
ROWS, JOINT_ROWS = 500, 100  # that are averaged over; fewer where each needs a draw of its own from a GP
LEVEL, DRAWS = 0.9, 1000


class Effect(NamedTuple):
    """A posterior mean with its 90% interval."""

    change: str  # such as "from 23 to 41"
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Answer:
    """`gain` is the log Bayes factor of the winner with the input over the winner without it, if that is known."""

    column: str
    is_in_model: bool
    gain: float | None
    effects: tuple[Effect, ...]

    @property
    def finding(self) -> str:
        """An input is said not to matter only under strong evidence, and if no interval says otherwise."""
        if self.gain is None:
            return "not weighed"
        if self.gain >= POSITIVE:
            return "matters" if self.gain >= STRONG else "probably matters"
        is_null = all(each.low <= 0 <= each.high or each.change.startswith("sd ") for each in self.effects)
        return "does not matter" if self.gain <= -STRONG and is_null else "undecided"

    @property
    def odds(self) -> str:
        """Such as "12 to 1 for"."""
        if self.gain is None:
            return "–"
        side, size = "for" if self.gain > 0 else "against", abs(self.gain)
        if size > np.log(1000):
            return f"over 1,000 to 1 {side}"
        return f"{np.floor(np.exp(size)):,.0f} to 1 {side}" if size > np.log(2) else "about even"


def quantity_of(fit: Fit) -> tuple[Quantity, str]:
    """What the effects are on, and the words for it."""
    state, target = fit.state, fit.state.target
    if is_survival(state):
        time = float(f"{np.median(state.observed):.2g}")
        return Quantity(time), f"the probability that {target.name} lasts beyond {time:g}"
    if len(target.labels) == 2:
        return Quantity(), f"the probability that {target.name} is {target.labels[1]}"
    if target.labels:
        return Quantity(), f"the probability of the class of {target.name} that the input moves most"
    return Quantity(), f"the mean of {target.name}"


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e4 else text(value).removesuffix(" 00:00:00")


def _values(fit: Fit, name: str) -> list[Any]:
    """The levels of a category, or the quartiles of a number."""
    state, column = fit.state, scenarios.column_of(fit.state, name)
    assert column is not None
    if scenarios.has_levels(state, column):
        return scenarios.levels_of(state, column)
    cells = scenarios.labels_of(state, column, state.encoded).iloc[state.program.typical_rows(ROWS)]
    quartiles = cells.quantile([0.25, 0.75], interpolation="nearest").tolist()
    return quartiles if quartiles[0] != quartiles[1] else [cells.min(), cells.max()]


def _spread(fit: Fit, name: str) -> tuple[Effect, ...]:
    """The sd of a grouping's levels. An estimate's interval is normal on the log scale."""
    table = fit.summary()
    found = [row for label, row in table.iterrows() if str(label).startswith(f"{name}_sd") and "[" not in str(label)]
    found += [row for label, row in table.iterrows() if str(label).startswith(f"{name}_sd[Intercept")]
    change = f"sd between its levels, in {scale_of(fit.state)}"
    if not found:
        return ()
    if "mean" in found[0]:
        return (Effect(change, *found[0][["mean", "5%", "95%"]]),)
    estimate, sd = found[0]["estimate"], found[0].get("sd", 0.0)
    return (Effect(change, estimate, *(estimate * np.exp(side * 1.645 * sd / estimate) for side in (-1, 1))),)


def _effects(fit: Fit, name: str) -> tuple[Effect, ...]:
    state, terms = fit.state, Terms(fit.state.mixture)
    own = [term for term in terms.by_name.values() if name in state.columns_of(term)]
    if name in grouping_columns(state, terms) and (spread := _spread(fit, name)):
        return spread
    is_joint = any(len(state.columns_of(term)) > 1 and term.weights is None for term in terms.by_name.values())
    X = state.encoded[some_rows(len(state.encoded), JOINT_ROWS if is_joint and own else ROWS)]
    rows, values = [scenarios.Rows(1.0, state, list(terms.by_name.values()), X)], _values(fit, name)
    wanted = scenarios.comparisons(rows, name, values, False, "-")
    table = effect_tables.contrasts(rows, [wanted], [], None, quantity_of(fit)[0]._replace(most_draws=DRAWS), LEVEL)
    remark = ""
    if isinstance(table.index, pd.MultiIndex):
        label = table["mean"].abs().idxmax()[1]
        table, remark = table.xs(label, level=1), f" ({state.target.name} = {label})"
    changes = [f"from {_shown(values[0])} to {_shown(value)}{remark}" for value in values[1:]]
    return tuple(Effect(change, *row) for change, row in zip(changes, table[["mean", "5%", "95%"]].to_numpy().tolist()))


@step("finding each input's effect")
def of(reference: Fit, holders: Mapping[str, Holder]) -> list[Answer]:
    """The strongest evidence first. An input of the winner is read from the `reference`."""

    def answer(name: str) -> Answer:
        gain, is_in_winner, fit = holders[name]
        source, effects = reference if is_in_winner else fit, tuple[Effect, ...]()
        with contextlib.suppress(InputError, UnsupportedError):  # y has no mean, or the column has too many levels
            effects = () if source is None else _effects(source, name)
        return Answer(name, is_in_winner, gain, effects)

    with warnings.catch_warnings(action="ignore"):  # an infinite mean is shown as such
        found = in_threads(answer, holders)
    return sorted(found, key=lambda each: np.inf if each.gain is None else -each.gain)
