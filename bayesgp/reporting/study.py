"""The numbers of a report: each fit against the reference, on the same rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import equinox as eqx
import numpy as np
import pandas as pd
from scipy.special import logsumexp

from bayesgp.assess.checking import COLUMNS, DRAWS, coverage_check, predictive_check
from bayesgp.assess.comparison import Average
from bayesgp.assess.contrasting import Contrast, between
from bayesgp.assess.decisions import Rule
from bayesgp.assess.forecast import Forecast
from bayesgp.assess.judging import Judgement
from bayesgp.fits import Fit, display
from bayesgp.machines.base import Machine
from bayesgp.prediction.summary import LEVEL
from bayesgp.reporting import answers
from bayesgp.reporting.answers import Answer
from bayesgp.reporting.choosing import ModelChoice
from bayesgp.reporting.scoring import Scoring, thinned
from bayesgp.reporting.verdict import Verdict
from bayesgp.utilities.errors import Doubt
from bayesgp.utilities.parallel import in_threads
from bayesgp.utilities.progress import step

# Doubts that hold whatever the method, and so leave the comparison of methods standing.
OF_THE_MODEL = ("residual_structure", "prior_moves_estimate")
# Doubts about a table of coefficients. The page shows the reference's table, and measures the others against it.
OF_THE_TABLE = ("skewed_posterior", "uncertain_hyperparameters", "prior_moves_estimate")
FEWEST = 128  # draws behind an input's effect, where each takes long


def is_sampled(fit: Fit) -> bool:
    return fit.state.outcome.rule in ("chains", "particles")


def reference_of(fits: Mapping[str, Fit]) -> str:
    """The name of the last sampled fit, or else of the last."""
    return ([name for name, fit in fits.items() if is_sampled(fit)] or list(fits))[-1]


def same_model(a: Fit, b: Fit) -> bool:
    return a.state.inputs == b.state.inputs and bool(eqx.tree_equal(a.model, b.model))


@dataclass(frozen=True, eq=False)
class Study:
    """Fits by name, and all that a report says of them."""

    fits: dict[str, Fit]
    scoring: Scoring
    rule: Rule
    choice: ModelChoice
    title: str
    notes: tuple[str, ...] = ()
    skipped: dict[str, str] = field(default_factory=dict)  # methods, and why
    stand_in: str = ""  # what took the sampler's place, if anything did

    @property
    def reference(self) -> str:
        return reference_of(self.fits)

    @property
    def fit(self) -> Fit:
        """The reference."""
        return self.fits[self.reference]

    @property
    def forecasts(self) -> dict[str, Forecast]:
        return self.scoring.forecasts

    @property
    def held_out(self) -> int:
        """The rows of a test set."""
        return self.scoring.rows if self.scoring.scheme == "test" else 0

    @cached_property
    @step("contrasting the methods")
    def contrasts(self) -> dict[str, Contrast]:
        """Of each other fit with the reference."""
        scoring, reference = self.scoring, self.reference
        right = self.forecasts[reference]
        others = [name for name in self.forecasts if name != reference]

        def contrast(name: str) -> Contrast:
            own = self.forecasts[name]
            return between(own, right, (name, reference), self.rule, scoring.X, scoring.y, scoring.units)

        return dict(zip(others, in_threads(contrast, others)))

    @cached_property
    def verdict(self) -> Verdict:
        right = self.forecasts[self.reference]

        def judge(name: str) -> Judgement:
            is_rival = not same_model(self.fits[name], self.fit)
            return Judgement.of(self.forecasts[name], right, self.contrasts[name], self.rule, is_rival)

        judgements = dict(zip(self.contrasts, in_threads(judge, self.contrasts)))
        is_full = is_sampled(self.fit) and not any(each.is_rival for each in judgements.values())
        is_provisional = any(doubt.kind not in OF_THE_MODEL for doubt in self.doubts)
        yardstick = "the full posterior" if is_full else self.reference
        return Verdict(judgements, self.reference, yardstick, is_provisional, bool(self.stand_in))

    @cached_property
    def answers(self) -> list[Answer]:
        """One for each input that a search has weighed."""
        return answers.of(replace(self.light, state=self.light.state.affordable(FEWEST)), self.choice.inputs)

    @cached_property
    def predictor(self) -> Fit | Average:
        """The reference, or its average with the other models that have weight."""
        shares = self.choice.shares
        return Average({next(iter(shares)): self.fit, **self.choice.others}, shares) if shares else self.fit

    @cached_property
    @step("scoring the average of the models")
    def average_score(self) -> float | None:
        """The mean held-out log score of that average, if there is one."""
        own = self.forecasts[self.reference].log_score
        if own is None or not self.choice.others:
            return None
        scores = [own[0], *(self.scoring.log_scores(fit) for fit in self.choice.others.values())]
        return float(logsumexp(scores, axis=0, b=np.array([*self.choice.shares.values()])[:, None]).mean())

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The mean held-out scores, one row a fit."""
        y = self.scoring.y
        each = {} if y is None else {name: self.rule.scores(found, y) for name, found in self.forecasts.items()}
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
        return thinned(self.fit, DRAWS)

    @cached_property
    def check(self) -> pd.DataFrame:
        """The reference's posterior predictive check and its held-out coverage; empty where it has neither."""
        table = pd.DataFrame() if isinstance(self.fit, Machine) else predictive_check(self.light)
        if (covered := self.forecasts[self.reference].covered(LEVEL)) is None:
            return table
        row = pd.DataFrame([coverage_check(covered, LEVEL)], ["held-out coverage"], COLUMNS)
        return pd.concat([table, row]) if len(table) else row

    @property
    def failed_checks(self) -> list[str]:
        return [name for name, passed in self.check.get("passed", {}).items() if not passed]

    @property
    def doubts(self) -> list[Doubt]:
        """Every warning about a fit or its scores. Fits that have the same one share a line."""
        sharing: dict[Doubt, list[str]] = {}
        for name, fit in self.fits.items():
            for doubt in fit.diagnostics.doubts:
                if name == self.reference or doubt.kind not in OF_THE_TABLE:
                    sharing.setdefault(doubt, []).append(name)
        return [doubt.about(", ".join(names)) for doubt, names in sharing.items()] + list(self.scoring.doubts)

    @property
    def findings(self) -> list[str]:
        """The reasons for the verdict, and a sentence if the model fails its check."""
        found = list(map(str, self.verdict.reasons))
        if self.failed_checks:
            found.append(
                f"The model fails its predictive check ({', '.join(self.failed_checks)}), whatever the method."
            )
        return found
