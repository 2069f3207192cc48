"""What can be read from a fit, and from an average of fits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.fits.averaging import Averaging
from bayesgp.fits.rows import as_names, prediction
from bayesgp.prediction import effects, slopes
from bayesgp.prediction.latent import Latent
from bayesgp.prediction.prediction import Prediction
from bayesgp.prediction.summary import LEVEL
from bayesgp.prediction.terms import Terms
from bayesgp.prediction.undoing import BackTransformed
from bayesgp.utilities.errors import InputError


class Readable(Averaging):
    """Predictions, and the named parts of t."""

    def predict(self, X: Any, *, without: str | Sequence[str] = (), back_transform: bool = False) -> Prediction:
        """The predictive distribution at new rows: p(y* | y) = ∫ p(y* | t*, θ) p(t*, θ | y) dt* dθ.

        A level of a group that the fit did not see is a new member, drawn from the population.

        Args:
            X: shape (m, d) or (m,). A data frame is matched to the training columns by name. The columns that only
                the noise model reads, such as `trials` or `event`, may be left out: `latent` needs none of them.
            without: grouping columns whose terms are left out, which gives the typical member. X may lack them.
            back_transform: for a formula of `log(y)` or `sqrt(y)`, predict y itself. Its quantiles always exist, but
                its mean may be infinite, as under Student-t noise on the log scale.

        Returns:
            A `Prediction`, which computes each result when it is read.

        Raises:
            InputError: a column is missing, a value is not finite or is an unseen category, a row lies outside the box
                of `Hilbert`, or no term is grouped by a column in `without`.
            UnsupportedError: the program cannot run on new rows, or the models of an average have different classes.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep, bg.Exact())
            >>> fit.predict(sleep[["Days"]][:2], without=["Subject"]).mean.round().tolist()
            [251.0, 262.0]
        """
        states, names = self._states, as_names(without)
        found = prediction(states, X, names)
        if not (back_transform and (function := states[0][1].response[1])):
            return found
        return BackTransformed(
            prediction([(weight, state.undone()) for weight, state in states], X, names), found, function
        )

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the parts that t is the sum of: a formula's terms, or the summands of a kernel."""
        first, *others = (Terms(state.mixture).by_name for _, state in self._states)
        return tuple(name for name in first if all(name in other for other in others))

    def coefficients(self, *, level: float = LEVEL, exp: bool = False, baseline: Any = None) -> pd.DataFrame:
        """The posterior of each regression coefficient, in the user's units and origin. MAP gives points.

        Under `softmax` each class has its own rows. Under `ordinal` the thresholds follow, such as `Low|Medium`. They
        have taken in the intercept, so that P(y ≤ k) = σ(threshold_k - βᵀx). An average has the coefficients that its
        models share.

        Args:
            level: the probability of the central interval.
            exp: summarise exp(β) in place of β, which gives odds, rate or hazard ratios. Quote its median.
            baseline: under `softmax`, the class that the others are set against. Left out, each class is set against
                the mean over the classes.

        Returns:
            A row for each, such as `Intercept` and `diet[d2]`, with the columns mean, sd, 5%, 50% and 95%. Chains add
            the Monte Carlo error of the mean, `mcse_mean`, and the effective sample size behind it, `ess_bulk`.

        Raises:
            InputError: `level` is not between 0 and 1, or `baseline` is no class of a softmax model.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep, bg.Exact())
            >>> fit.coefficients().loc["Days", ["mean", "sd"]].round(1).tolist()
            [10.5, 0.8]
        """
        return effects.coefficients(self._states, level, exp, baseline, thresholds=True)

    def group_effects(self, grouping: str, *, level: float = LEVEL, exp: bool = False) -> pd.DataFrame:
        """The posterior of each level's departure from the coefficients, summed over the terms of that grouping.

        Args:
            grouping: a grouping column, or "a:b" for the inner groups of `(1 | a/b)`.
            level, exp: as for `coefficients`.

        Returns:
            The columns of `coefficients`, indexed by level. With slopes the index is (level, effect).

        Raises:
            InputError: if no intercept, slope or `car` term has that grouping.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep, bg.Exact())
            >>> round(fit.group_effects("Subject").loc[308, "mean"])
            41
        """
        return effects.group_effects(self._states, grouping, level, exp)

    def slope(self, X: Any, column: str | int, *, terms: str | Sequence[str] | None = None) -> Latent:
        """dt/d(column) at new rows, in the column's units; a date's is a day. Rasmussen & Williams (2006), 9.4.

        It is a central difference over 0.0003 of the shortest length-scale, which is right to about three digits.

        Args:
            X: m rows.
            column: the name or position of a column of numbers or dates.
            terms: only through these terms, such as a trend without its season.

        Returns:
            Its posterior, shaped as `Prediction.latent` is.

        Raises:
            InputError: for a category, or a column that the model lacks.
            UnsupportedError: if a kernel on that column has no derivative, as `Laplacian` and `White` have none.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep, bg.Exact())
            >>> fit.slope(sleep[:2], "Days").mean.round(1).tolist()
            [10.5, 10.5]
        """
        names = None if terms is None else as_names(terms)
        parts = []
        for weight, state in self._states:
            encoded = state.inputs.encode(X)
            parts.append(state.part(encoded, weight)._replace(query=slopes.query(state, encoded, column, names)))
        return Latent.of(parts)

    def difference(self, a: Any, b: Any) -> Latent:
        """t(a) - t(b) row by row, with the covariance of the two. A new level is the same member in both.

        Args:
            a: m rows.
            b: m rows, or one that every row of `a` is set against.

        Returns:
            Its posterior, shaped as `Prediction.latent` is.

        Raises:
            InputError: if the numbers of rows differ.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep, bg.Exact())
            >>> fit.difference(sleep[9:10], sleep[:1]).mean.round().tolist()
            [94.0]
        """
        parts = []
        for weight, state in self._states:
            first = state.inputs.encode(a)
            second = state.inputs.encode(b)
            if len(second) not in (1, len(first)):
                raise InputError(f"A difference pairs rows, and these tables have {len(first)} and {len(second)}.")
            state.part(second)  # which checks the rows
            terms = Terms(state.mixture)
            weighted = [(term, (1.0, -1.0)) for term in terms.by_name.values()]
            query = terms.query([first, np.broadcast_to(second, first.shape)], weighted)
            parts.append(state.part(first, weight)._replace(query=query))
        return Latent.of(parts)
