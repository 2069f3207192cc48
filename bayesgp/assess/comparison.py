"""Models side by side: evidence, leave-one-out, and the average over them."""

import html
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesgp import inference
from bayesgp.assess.checking import predictive_check
from bayesgp.assess.comparable import check_fits, check_kinds, checked_prior
from bayesgp.assess.folds import Split
from bayesgp.assess.leave_one_out import quiet_loo
from bayesgp.assess.marginal import quiet_evidence
from bayesgp.assess.validation import quiet_validation, split_for, total_error
from bayesgp.assess.widening import widened_evidence
from bayesgp.fits import Fit
from bayesgp.fits.reading import Readable
from bayesgp.posterior import Evidence
from bayesgp.prediction.state import FitState
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.errors import InputError, UnsupportedError

GRADES = {"very strong": 150, "strong": 20, "positive": 3}  # the least posterior odds; Kass & Raftery (1995)
NEGLIGIBLE = 1e-9  # a weight that the average leaves out


def compare(
    fits: Mapping[str, Fit], prior: Any = None, *, groups: Any = None, folds: Any = None, forward: Any = None
) -> "Comparison":
    """Weigh models of the same data: p(model | y) ∝ p(y | model) p(model).

    The evidences are computed at once, and all else when it is first read.

    Args:
        fits: the fits by name. Their evidences must be of one kind.
        prior: each model's prior weight, by name or in order. The default is equal weights.
        groups, folds, forward: as for `cross_validate`. With any of them it takes the place of leave-one-out, on the
            same folds for all fits. It is then computed at once, and the verdict ends with what it finds.

    Returns:
        A `Comparison`.

    Raises:
        InputError: the fits are of different data, their evidences are of different kinds, or another argument does
            not suit them.
        UnsupportedError: a fit has no evidence, or cannot be cross-validated.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> quiet = bg.fit(bg.Model(bg.models.gaussian, noise=0.1), x, y, bg.Exact())
        >>> noisy = bg.fit(bg.Model(bg.models.gaussian, noise=2.0), x, y, bg.Exact())
        >>> comparison = bg.compare({"quiet": quiet, "noisy": noisy})
        >>> comparison.best
        'quiet'
    """
    check_fits(fits)
    weights = checked_prior(prior, list(fits))
    split = None
    if any(each is not None for each in (groups, folds, forward)):
        split = split_for(list(fits.values()), groups, forward, folds)
    evidences = {name: quiet_evidence(fit) for name, fit in fits.items()}
    check_kinds(fits, evidences)
    inference.warn(f"{name}: {doubt}" for name, found in evidences.items() for doubt in found.doubts)
    comparison = Comparison(dict(fits), evidences, dict(zip(fits, weights.tolist())), split)
    if split is not None:
        _ = comparison.table
    return comparison


@dataclass(frozen=True)
class Average(Readable):
    """A mixture of fits: p(y* | y) = Σ weight · p(y* | y, model). It has the terms that its models share.

    Attributes:
        weights: of the models, by name.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> quiet = bg.fit(bg.Model(bg.models.gaussian, noise=0.1), x, y, bg.Exact())
        >>> noisy = bg.fit(bg.Model(bg.models.gaussian, noise=2.0), x, y, bg.Exact())
        >>> comparison = bg.compare({"quiet": quiet, "noisy": noisy})
        >>> round(comparison.average().weights["quiet"], 1)
        1.0
    """

    _fits: dict[str, Fit]
    weights: dict[str, float]

    @property
    def _states(self) -> list[tuple[float, FitState]]:
        used = [(weight, self._fits[name].state) for name, weight in self.weights.items() if weight > NEGLIGIBLE]
        if len({state.target.labels for _, state in used}) > 1:
            raise UnsupportedError("These models have different classes, so their predictions cannot be averaged.")
        total = sum(weight for weight, _ in used)
        return [(weight / total, state) for weight, state in used]

    def __repr__(self) -> str:
        return f"Average({', '.join(f'{name}: {weight:.3f}' for name, weight in self.weights.items())})"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`. Printing it computes nothing: it shows `table` and `check` once they are read.

    Attributes:
        fits: by name.
        evidences: each fit's `Evidence`, by name.
        prior: each model's prior probability, by name.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> quiet = bg.fit(bg.Model(bg.models.gaussian, noise=0.1), x, y, bg.Exact())
        >>> noisy = bg.fit(bg.Model(bg.models.gaussian, noise=2.0), x, y, bg.Exact())
        >>> comparison = bg.compare({"quiet": quiet, "noisy": noisy})
        >>> round(comparison.weights["quiet"], 1)
        1.0
    """

    fits: dict[str, Fit]
    evidences: dict[str, Evidence]
    prior: dict[str, float]
    _split: Split | None = None  # of cross-validation, in place of leave-one-out

    def _probabilities(self, evidences: Mapping[str, Evidence]) -> dict[str, float]:
        with np.errstate(divide="ignore"):
            logs = [evidences[name].value + np.log(weight) for name, weight in self.prior.items()]
        return dict(zip(self.prior, softmax(logs).tolist()))

    @property
    def weights(self) -> dict[str, float]:
        """The posterior model probabilities by name."""
        return self._probabilities(self.evidences)

    @property
    def _ranking(self) -> list[str]:
        weights = self.weights
        return sorted(weights, key=lambda name: (-weights[name], not self.prior[name], -self.evidences[name].value))

    @property
    def best(self) -> str:
        """The name of the most probable model."""
        return self._ranking[0]

    @property
    def verdict(self) -> str:
        """A sentence on the evidence, and then one on cross-validation if that was asked for.

        It starts with "inconclusive" unless the leader's odds pass 3 by two standard errors.
        """
        if self._split is None or len(self.fits) == 1:
            return self._by_evidence()
        table = self.table.sort_values("loo", ascending=False)
        (first, second), (gap, se) = table.index[:2], table.iloc[1][["loo_diff", "loo_diff_se"]]
        found = f"{first} predicts better than {second}" if -gap > 2 * se else f"{first} and {second} are too close"
        question = {"rows": "new rows", "groups": "new groups", "forward": "later times"}[self._split.scheme]
        return f"{self._by_evidence()} For {question}, {found} ({abs(gap):.1f} ± {se:.1f} nats)."

    def _by_evidence(self) -> str:
        names = [name for name in self._ranking if self.prior[name]]
        if len(names) == 1:
            return f"inconclusive: {self.best} is the only model offered."
        first, second = self.evidences[names[0]], self.evidences[names[1]]
        lead = first.value - second.value + np.log(self.prior[names[0]] / self.prior[names[1]])
        se = np.hypot(first.se, second.se)
        odds = f"log odds {lead:.2f} ± {se:.2f}" if se >= 0.005 else f"log odds {lead:.2f}"
        if doubtful := [str(name) for name in names[:2] if self.evidences[name].doubts]:
            return f"inconclusive: {names[0]} leads {names[1]} ({odds}), but the evidence of {doubtful[0]} is doubtful."
        for grade, least in GRADES.items():
            if lead - 2 * se > np.log(least):
                caveat = ", judged by lower bounds" if first.bound else ""
                return f"{names[0]} is favoured over {names[1]}: {grade} evidence ({odds}{caveat})."
        return f"inconclusive: the data do not separate {names[0]} from {names[1]} ({odds})."

    @cached_property
    def evidence_table(self) -> pd.DataFrame:
        """The columns of `table` that need no leave-one-out."""
        values = {name: [self.evidences[name].value, self.evidences[name].se] for name in self._ranking}
        table = pd.DataFrame.from_dict(values, orient="index", columns=["evidence", "se"])
        with np.errstate(over="ignore"):
            table["bayes_factor"] = np.exp(table["evidence"] - table["evidence"].iloc[0])
        return table.assign(probability=pd.Series(self.weights))

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row a model, the most probable first.

        `evidence` and `se` are in nats, and `bayes_factor` is against the first row. `loo_diff` and its standard error
        over rows are against the best `loo`, and `loo_flagged` counts unreliable terms. Where a fit has no
        leave-one-out, as for a kernel machine, these columns and `stacking` are left out. Under `groups`, `folds` or
        `forward` they all hold that cross-validation, and `loo_flagged` counts folds.
        """
        split, fits = self._split, {name: self.fits[name] for name in self._ranking}
        try:
            results = {n: quiet_loo(f, None) if split is None else quiet_validation(f, split) for n, f in fits.items()}
        except UnsupportedError:
            return self.evidence_table
        inference.warn(f"{name}: {doubt}" for name, result in results.items() for doubt in result.doubts)
        terms = np.maximum([result.elpd_i.values for result in results.values()], -1e100)
        differences = terms - terms[np.argmax(terms.sum(axis=1))]
        errors = np.sqrt(terms.shape[1] * differences.var(axis=1))
        return self.evidence_table.assign(
            loo=terms.sum(axis=1),
            loo_diff=differences.sum(axis=1),
            loo_diff_se=errors if split is None else [total_error(each, split) for each in differences],
            stacking=arviz_adapter.stacking_weights(terms) if len(terms) > 1 else 1.0,
            loo_flagged=[len(result.flagged) for result in results.values()],
        )

    @cached_property
    def check(self) -> pd.DataFrame:
        """The posterior predictive check of the most probable model: the evidence only ranks the models offered."""
        return predictive_check(self.fits[self.best])

    def sensitivity(self, factor: float = 2.0) -> pd.DataFrame:
        """Evidence, probability and rank with the prior of every hyperparameter and coefficient `factor` times as wide.

        Args:
            factor: by which each prior is stretched, on the unconstrained scale. Fixed values stay as they are.

        Returns:
            One row a model: `evidence`, `se`, `probability`, `rank`, `evidence_change`, `probability_change` and
            `doubtful`.

        Raises:
            InputError: `factor` is not a positive number.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> quiet = bg.fit(bg.Model(bg.models.gaussian, noise=0.1), x, y, bg.Exact())
            >>> noisy = bg.fit(bg.Model(bg.models.gaussian, noise=2.0), x, y, bg.Exact())
            >>> comparison = bg.compare({"quiet": quiet, "noisy": noisy})
            >>> comparison.sensitivity(3.0)["rank"].to_dict()
            {'quiet': 1, 'noisy': 2}
        """
        if not isinstance(factor, int | float) or not 0 < factor < np.inf:
            raise InputError(f"factor must be a positive number, and is {factor!r}.")
        wide = {name: widened_evidence(fit, float(factor)) for name, fit in self.fits.items()}
        other = Comparison(self.fits, wide, self.prior)
        before, after = self.evidence_table, other.evidence_table.assign(rank=range(1, len(wide) + 1))
        after = after.loc[before.index, ["evidence", "se", "probability", "rank"]]
        return after.assign(
            evidence_change=after["evidence"] - before["evidence"],
            probability_change=after["probability"] - before["probability"],
            doubtful=[bool(wide[name].doubts) for name in before.index],
        )

    def average(self, weights: str = "evidence") -> Average:
        """The mixture of the models.

        Args:
            weights: "evidence" for the posterior probabilities, or "stacking" for the weights with the best
                leave-one-out score. Yao, Vehtari, Simpson & Gelman (2018).

        Returns:
            An `Average`, which predicts, and has terms and coefficients, as a fit does.

        Raises:
            InputError: `weights` is neither.
            UnsupportedError: stacking is asked for, and a fit has no leave-one-out.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> quiet = bg.fit(bg.Model(bg.models.gaussian, noise=0.1), x, y, bg.Exact())
            >>> noisy = bg.fit(bg.Model(bg.models.gaussian, noise=2.0), x, y, bg.Exact())
            >>> comparison = bg.compare({"quiet": quiet, "noisy": noisy})
            >>> comparison.average().weights == comparison.weights
            True
        """
        if weights not in ("evidence", "stacking"):
            raise InputError(f"weights must be 'evidence' or 'stacking', and is {weights!r}.")
        if weights == "stacking" and "stacking" not in self.table:
            raise UnsupportedError("Stacking needs the leave-one-out of every fit.")
        return Average(self.fits, self.weights if weights == "evidence" else self.table["stacking"].to_dict())

    def _sections(self) -> list[str | pd.DataFrame]:
        free = [found.integrates for name, found in self.evidences.items() if self.fits[name].state.program.size]
        table = vars(self).get("table", self.evidence_table)  # with leave-one-out, once that has been read
        sections = [f"The evidence integrates {free[0] if free else 't'}.", table, self.verdict]
        if "check" not in vars(self):
            sections.append("The evidence only ranks the models offered. The leader's predictive check is in .check.")
        elif len(self.check):
            failed = ", ".join(self.check.index[~self.check["passed"]])
            outcome = f"fails its predictive check ({failed})" if failed else "passes its predictive check"
            sections += [f"{self.best} {outcome}:", self.check]
        where = "Leave-one-out is in .table" if self._split is None else f"loo is by {self._split.description}"
        return [*sections, f"{where}. The weights with priors twice as wide are in .sensitivity()."]

    def __repr__(self) -> str:
        return "\n".join(
            s if isinstance(s, str) else s.to_string(float_format=_number) + "\n" for s in self._sections()
        )

    def _repr_html_(self) -> str:
        sections = self._sections()
        return "".join(
            f"<p>{html.escape(s)}</p>" if isinstance(s, str) else s.to_html(float_format=_number) for s in sections
        )


def _number(value: float) -> str:
    return f"{value:.2f}" if abs(value) >= 1 else f"{value:.3f}" if abs(value) >= 1e-3 or not value else f"{value:.0e}"
