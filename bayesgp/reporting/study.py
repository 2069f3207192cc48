"""The numbers of a report: each fit against the reference, on the same rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.assess.checking import DRAWS, predictive_check
from bayesgp.assess.contrasting import Contrast, between
from bayesgp.assess.decisions import Rule
from bayesgp.assess.forecast import Forecast
from bayesgp.machines.base import Machine
from bayesgp.posterior import Fit, display
from bayesgp.reporting.choosing import Choice
from bayesgp.runtime import in_threads

BUDGET, FEWEST = 6e10, 1000  # multiplications for one fit's predictions, and the draws that are used in any case
TRIFLE = 0.01  # nats a row: a smaller gain in log score does not outweigh close predictions


@dataclass(frozen=True, eq=False)
class Study:
    """Fits by name, and all that a report says of them."""

    fits: dict[str, Fit]
    reference: str
    forecasts: dict[str, Forecast]
    contrasts: dict[str, Contrast]  # of each other fit with the reference
    rule: Rule
    y: Any  # held out, or None
    choice: Choice
    title: str
    notes: tuple[str, ...] = ()
    skipped: dict[str, str] = field(default_factory=dict)  # methods, and why

    @classmethod
    def of(cls, fits: Mapping[str, Fit], X: Any, y: Any, rule: Rule, choice: Choice, title: str | None) -> "Study":
        """Predict once with each fit. The reference is the last sampled fit, or else the last."""
        sampled = [name for name, fit in fits.items() if fit.state.outcome.rule in ("chains", "particles")]
        reference = (sampled or list(fits))[-1]
        m = len(fits[reference].state.inputs.encode(X))
        used = {name: _affordable(fit, m) for name, fit in fits.items()}
        forecasts = dict(zip(fits, in_threads(lambda fit: Forecast.of(fit, X, y), used.values())))
        others = [name for name in fits if name != reference]
        contrasts = {n: between(forecasts[n], forecasts[reference], (n, reference), rule, X, y) for n in others}
        notes = tuple(
            f"The predictions of {name} use {len(used[name].state.mixture):,} of its "
            f"{len(fit.state.mixture):,} draws, evenly spaced."
            for name, fit in fits.items()
            if used[name] is not fit
        )
        title = title or f"A Gaussian-process model of {fits[reference].state.target.name}"
        return cls(dict(fits), reference, forecasts, contrasts, rule, y, choice, title, notes)

    @property
    def fit(self) -> Fit:
        """The reference."""
        return self.fits[self.reference]

    @property
    def held_out(self) -> int:
        return 0 if self.y is None else self.forecasts[self.reference].latent_mean.shape[1]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The mean held-out scores, one row a fit."""
        each = {} if self.y is None else {name: self.rule.scores(f, self.y) for name, f in self.forecasts.items()}
        means = {name: {key: values[0].mean() for key, values in found.items()} for name, found in each.items()}
        return pd.DataFrame.from_dict(means, orient="index").reindex(list(self.fits))

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """The reference's; empty if it has none."""
        fit = self.forecasts[self.reference].fit
        return fit.coefficients() if fit.state.has_named_parts else pd.DataFrame()

    @property
    def shown_coefficients(self) -> pd.DataFrame:
        return display.in_words(self.coefficients) if len(self.coefficients) else self.coefficients

    @cached_property
    def light(self) -> Fit:
        """The reference with as many draws as its predictive check uses."""
        return _thinned(self.fit, DRAWS)

    @cached_property
    def check(self) -> pd.DataFrame:
        """The reference's posterior predictive check; empty where it has none."""
        return pd.DataFrame() if isinstance(self.fit, Machine) else predictive_check(self.light)

    @property
    def failed_checks(self) -> list[str]:
        return [name for name, passed in self.check.get("passed", {}).items() if not passed]

    @property
    def doubts(self) -> list[str]:
        """Every warning about a fit."""
        return [doubt.about(name) for name, fit in self.fits.items() for doubt in fit.diagnostics.doubts]

    def is_enough(self, name: str) -> bool:
        """Whether a fit is close to the reference, and loses at most a trifle to it on held-out rows."""
        found = self.contrasts[name]
        loss = 0.0 if found.scores is None else -found.scores.loc["log score", "difference"]
        return found.close and not (found.better == self.reference and loss > TRIFLE)

    @property
    def headline(self) -> str:
        """The verdict on the first fit."""
        if not self.contrasts:
            return f"{self.reference} is the only fit, so there is nothing to set against it."
        name, found = next(iter(self.contrasts.items()))
        if self.is_enough(name):
            words = f"{name} is enough here."
        elif found.better == self.reference:
            words = f"{name} is not enough here: {self.reference} predicts better."
        elif not found.real:
            words = f"{self.reference} has too few draws to show whether {name} is enough."
        elif found.better:
            words = f"{name} differs from {self.reference}, and scores better on these held-out rows."
        elif self.y is None:
            words = f"{name} differs from {self.reference}."
        else:
            words = f"{name} differs from {self.reference}, but the held-out rows cannot tell which is better."
        return f"Provisional: {words}" if found.doubts else words

    @property
    def findings(self) -> list[str]:
        """One sentence for each fit but the reference, and one if the model fails its check."""
        failure = f"The model fails its predictive check ({', '.join(self.failed_checks)}), whatever the method."
        return [found.verdict for found in self.contrasts.values()] + ([failure] if self.failed_checks else [])


def _affordable(fit: Fit, m: int) -> Fit:
    """The fit with as many draws as the budget allows at m new rows: each costs a factorisation and a quadrature."""
    (n, C), r = fit.state.program.shape, fit.state.program.rank
    quadrature = 0 if fit.state.program.likelihood.conjugate else 1e5 * C
    each = n * r**2 / 3 + m * (r**2 + quadrature)
    return _thinned(fit, int(np.clip(BUDGET / each, FEWEST, 1e9)) // 100 * 100)


def _thinned(fit: Fit, count: int) -> Fit:
    return fit if len(fit.state.mixture) <= count else replace(fit, state=fit.state.thinned(count))
