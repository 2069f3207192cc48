"""Every fit's forecast at the same rows: those of a test set, or each training row from the folds that lack it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesgp.assess import folding
from bayesgp.assess.contrasting import training_inputs
from bayesgp.assess.divergence import probes_for
from bayesgp.assess.folds import Split
from bayesgp.assess.forecast import Forecast, Probes
from bayesgp.assess.refitting import CHAINS, WARMUP
from bayesgp.assess.validation import training_y
from bayesgp.fits import Fit
from bayesgp.reporting.fitting import draw_work
from bayesgp.utilities.errors import Doubt
from bayesgp.utilities.parallel import in_threads, one_blas_thread
from bayesgp.utilities.progress import step
from bayesgp.utilities.runtime import float64

BUDGET, FEWEST = 6e10, 1000  # multiplications for one fit's predictions, and the draws of a test set in any case
FOLD_BUDGET, FOLD_DRAWS = 1e11, 160  # multiplications for moving a posterior to all folds, and the most draws in each
REFIT_BUDGET = 1.5e12  # for the folds in which that fails


@dataclass(frozen=True, eq=False)
class Scoring:
    """The forecasts by name, and the rows that they are of."""

    forecasts: dict[str, Forecast]
    X: Any  # rows at which terms are compared
    y: Any  # of the forecasts' rows, or None
    split: Split | None = None
    notes: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()

    @property
    def scheme(self) -> str | None:
        """One of "rows", "groups", "forward" and "test", or None if nothing is scored."""
        if self.split is not None:
            return self.split.scheme
        return None if self.y is None else "test"

    @property
    def rows(self) -> int:
        """How many are scored."""
        return 0 if self.y is None else len(self.y)

    @property
    def description(self) -> str:
        """Such as "133 rows, by cross-validation over 10 folds of rows"."""
        if self.split is None:
            return f"{self.rows:,} held-out rows"
        return f"{self.rows:,} rows, by cross-validation over {self.split.description}"

    @property
    def units(self) -> np.ndarray | None:
        """Of the scored rows: what standard errors are taken over."""
        return None if self.split is None else self.split.unit[self.split.scored]

    def log_scores(self, fit: Fit) -> np.ndarray:
        """Those of another fit, at the same rows."""
        found = at_rows({"": fit}, "", self.X, self.y) if self.split is None else by_folds({"": fit}, "", self.split)
        scores = found.forecasts[""].log_score
        assert scores is not None
        return scores[0]


@step("scoring the held-out rows")
def at_rows(fits: Mapping[str, Fit], reference: str, X: Any, y: Any) -> Scoring:
    """Predict once with each fit."""
    m = len(fits[reference].state.inputs.encode(X))
    used = {name: _affordable(fit, m) for name, fit in fits.items()}
    forecasts = _each(used, reference, m, lambda fit, probes: Forecast.of(fit, X, y, probes))
    notes = tuple(
        f"The predictions of {name} use {len(used[name].state.mixture):,} of its "
        f"{len(fit.state.mixture):,} draws, evenly spaced."
        for name, fit in fits.items()
        if used[name] is not fit
    )
    return Scoring(forecasts, X, y, notes=notes)


@float64
@step("scoring by cross-validation", "folds")
def by_folds(fits: Mapping[str, Fit], reference: str, split: Split) -> Scoring:
    """Predict each fold's rows from the others."""
    doubts: dict[Fit, tuple[Doubt, ...]] = {}

    def forecast(fit: Fit, probes: Probes) -> Forecast:
        draws = folding.affordable_draws(fit, split, FOLD_BUDGET, FOLD_DRAWS)
        refits = int(REFIT_BUDGET / (draw_work(fit.state.program) * (CHAINS * WARMUP + draws)))
        folded = dict(folding.without_folds(fit, split, draws, refits))
        doubts[fit] = folding.doubts_about(sum(not each.reliable for each in folded.values()), split, 0)
        pieces = [_fold_forecast(folded[fold].fit, split, fold, probes) for fold in range(len(split))]
        order = np.zeros(len(split.fold), int)
        for fold in range(len(split)):
            order[split.rows(fold)] = fold * split.largest + np.arange(len(split.rows(fold)))
        return Forecast.joined(fit, pieces, order[split.scored])

    with one_blas_thread():
        for fit in filter(folding.holds_hyperparameters, fits.values()):  # one at a time, since they share estimates
            folding.estimates(fit, split)
        forecasts = _each(fits, reference, len(split.scored), forecast)
    named = tuple(doubt.about(name) for name, fit in fits.items() for doubt in doubts.get(fit, ()))
    X, y = training_inputs(list(fits.values()), None), training_y(fits[reference])[split.scored]
    return Scoring(forecasts, X, y, split, doubts=named)


def _fold_forecast(fit: Fit, split: Split, fold: int, probes: Probes) -> Forecast:
    """Every fold is padded to the size of the largest, so that all share their compiled code."""
    state, rows = fit.state, np.resize(split.rows(fold), split.largest)
    if isinstance(probes, np.ndarray):
        probes = probes[:, np.searchsorted(split.scored, rows)]
    return Forecast.read(fit, state.predict(state.encoded[rows]), state.observed[rows], probes, seed=fold)


def _each(
    fits: Mapping[str, Fit], reference: str, rows: int, forecast: Callable[[Fit, Probes], Forecast]
) -> dict[str, Forecast]:
    """The reference draws the probes, and the others score them. Fits with one posterior share its forecast."""
    first = {id(fit.state): name for name, fit in reversed(list(fits.items()))} | {id(fits[reference].state): reference}
    found = {reference: forecast(fits[reference], probes_for(rows) if len(fits) > 1 else None)}
    others = [name for name in first.values() if name != reference]
    found |= zip(others, in_threads(lambda name: forecast(fits[name], found[reference].probes), others))
    return {
        name: found[name] if name in found else replace(found[first[id(fit.state)]], fit=fit)
        for name, fit in fits.items()
    }


def _affordable(fit: Fit, m: int) -> Fit:
    """The fit with as many draws as the budget allows at m new rows: each costs a factorisation and a quadrature."""
    program = fit.state.program
    quadrature = 0 if program.likelihood.conjugate else 1e5 * program.shape[1]
    each = program.work / 3 + m * (program.width**2 + quadrature)
    return thinned(fit, int(np.clip(BUDGET / each, FEWEST, 1e9)) // 100 * 100)


def thinned(fit: Fit, count: int) -> Fit:
    """The fit with at most `count` components."""
    return fit if len(fit.state.mixture) <= count else replace(fit, state=fit.state.thinned(count))
