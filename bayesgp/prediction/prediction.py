"""The one prediction path: a mixture over components, and over models, worked through in pages of rows."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from bayesgp.prediction import draws, joint, quantiles
from bayesgp.prediction.expected import Expected, check_mean
from bayesgp.prediction.latent import Latent, Marginals, at_levels
from bayesgp.prediction.marginals import Page, rests_on_tail
from bayesgp.prediction.pages import Pages, Part
from bayesgp.prediction.summary import LEVEL
from bayesgp.prediction.terms import Terms
from bayesgp.tables.encoding import Column, Target, check_lengths
from bayesgp.tables.encoding.rows import ROLES
from bayesgp.utilities.arguments import central_interval
from bayesgp.utilities.errors import ConvergenceWarning, InputError, UnsupportedError
from bayesgp.utilities.messages import quoted

LOSSES = "'squared', 'absolute', 'zero_one' or a cost matrix"


class Prediction(Marginals):
    """The posterior predictive distribution of y at m new rows. Each property is computed when it is first read.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
        >>> prediction = fit.predict([1.5, 4.5])
        >>> print(prediction.mean.round(1), prediction.sd.shape)
        [ 1.  -0.9] (2,)
    """

    def __init__(self, parts: Sequence[Part], target: Target, lacking: Sequence[Column] = ()) -> None:
        self.pages, self._target, self._lacking = Pages(parts, target), target, lacking

    @cached_property
    def latent(self) -> Latent:
        """The same for t."""
        return Latent(self.pages)

    @cached_property
    def expected(self) -> Expected:
        """The same for E[y | t]: the curve on y's scale, without the noise. Its shape is that of `mean`."""
        require(self, "mean")
        return Expected(self.pages, self._target)

    def term(self, *names: str, centred: bool = False) -> Latent:
        """The share of t that one term, or a sum of terms, has at these rows.

        The terms of an output add up to its t. A coefficient's term is β x, in the user's origin.

        Args:
            names: some of `Fit.terms`, all of one output.
            centred: take away the mean over the training rows (over 2,000 of them, if there are more), as plots do.

        Returns:
            Its posterior, with `mean`, `sd`, `quantile`, `cdf` and `sample`. Shapes are (m,), or (m, C) for C outputs
            that share a kernel.

        Raises:
            InputError: for a name that the model, or any model of an average, lacks.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep, bg.Exact())
            >>> fit.predict(sleep[:3]).term("Intercept", "Days").mean.round().tolist()
            [251.0, 262.0, 272.0]
        """
        parts = [
            part._replace(query=Terms(part.mixture).share(part.query, names, centred)) for part in self.pages.parts
        ]
        return Latent.of(parts)

    @property
    def classes(self) -> np.ndarray | None:
        """The user's labels, in the order of the columns of `probs`. None unless the model is a classifier."""
        return self._target.classes

    @cached_property
    def _log_probs(self) -> np.ndarray:
        codes = self._target.codes
        if codes is None:
            raise UnsupportedError(f"Only a classifier has class probabilities, and y is {self._target.kind}.")
        logs = self.pages.map(lambda pages, _: self.pages.log_mean([page.log_classes(codes) for page in pages]))
        return log_softmax(logs, axis=1)

    @property
    def probs(self) -> np.ndarray | None:
        """The probability of each class, shape (m, classes). None unless the model is a classifier."""
        return None if self.classes is None else np.exp(self._log_probs)

    @cached_property
    def _moments(self) -> np.ndarray:
        """The mean and sd, stacked. Unless y is a label, two rows follow that mark where each rests on the tail."""

        def page(pages: list[Page], _: slice) -> np.ndarray:
            components = np.hstack([page.moments for page in pages])
            return np.vstack([self.pages.moments(*components), rests_on_tail(self.pages.weights, *components)])

        if self.classes is None:
            return self.pages.map(page, 1)
        probs = np.exp(self._log_probs)
        if self._target.kind == "ordinal":
            values = self.classes.astype(float) if self.classes.dtype.kind in "iuf" else np.arange(len(self.classes))
            mean = probs @ values
            return np.stack([mean, np.sqrt(np.sum(probs * (values - mean[:, None]) ** 2, axis=1))])
        mean = probs[:, 1] if len(self.classes) == 2 else probs
        return np.stack([mean, np.sqrt(mean * (1 - mean))])

    def _checked(self, name: str) -> np.ndarray:
        """The "mean" or the "sd", with a warning where it rests on the far tail."""
        index = ("mean", "sd").index(name)
        require(self, name)
        if self.classes is None and (rows := np.count_nonzero(self._moments[2 + index])):
            warnings.warn(
                f"At {rows} of {self.pages.rows} rows the predictive {name} comes mostly from 1% of the posterior. "
                "The tail of y is too heavy there to estimate it. Use quantile or cdf.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self._moments[index]

    @property
    def mean(self) -> np.ndarray:
        """The mean of y, shape (m,).

        For two classes it is the probability of `classes[1]`, for ordered ones the mean label (or position, if the
        labels are text), and for more unordered ones `probs`. Where a positive y has no mean, it is infinite and warns.
        """
        require(self, "mean")
        check_mean(self.pages, self._moments[0], "Use quantile(0.5).")
        return self._checked("mean")

    @property
    def sd(self) -> np.ndarray:
        """The standard deviation that goes with `mean`; infinite if the noise has no variance."""
        return self._checked("sd")

    def quantile(self, q: Any) -> np.ndarray:
        """Quantiles of the mixture. Counts and labels come back as such.

        Args:
            q: one level or k, each strictly between 0 and 1.

        Returns:
            Shape (m,) for one level, and (k, m) for k.

        Raises:
            InputError: a level is out of range.
            UnsupportedError: y has more than two unordered classes.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
            >>> low, high = fit.predict([1.5, 4.5]).quantile([0.05, 0.95])
            >>> print(low > 0, high < 0)
            [ True False] [False  True]
        """

        def solve(levels: list[float]) -> np.ndarray:
            if self.classes is None:
                return self.pages.quantiles(levels)
            if self._target.kind == "classes" and len(self.classes) > 2:
                raise UnsupportedError("Unordered classes have no quantiles. Use probs.")
            below = np.cumsum(np.exp(self._log_probs), axis=1)[:, :-1]
            return self.classes[np.sum(below < np.reshape(levels, (-1, 1, 1)), axis=2)]

        require(self, "sd")
        return at_levels(q, solve)

    def cdf(self, y: Any) -> np.ndarray:
        """The probability that each row's number or count is at most `y`.

        Args:
            y: one value, or m.

        Returns:
            Shape (m,).

        Raises:
            InputError: y has another length, or is not finite.
            UnsupportedError: the model is a classifier.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
            >>> print(fit.predict([1.5, 4.5]).cdf(0.0).round(1))
            [0. 1.]
        """
        if self.classes is not None:
            raise UnsupportedError("Labels have no distribution function. Use probs.")
        require(self, "sd")
        values = Target("real").encode(np.full(self.pages.rows, y) if np.ndim(y) == 0 else y)
        check_lengths(self.pages.parts[0].X, values)
        values = np.floor(values) if self._target.kind == "count" else values

        return self.pages.cdf(values)

    def survival(self, times: Any) -> np.ndarray:
        """P(y > time) for each time and row. It is of the uncensored y.

        Args:
            times: one number, or k.

        Returns:
            Shape (m,) for one number, and (k, m) for k.

        Raises:
            InputError: a time is not a finite number.
            UnsupportedError: the model is a classifier.

        Example:
            >>> import bayesgp as bg
            >>> model = bg.Model(bg.models.weibull, kernel=bg.kernels.RBF(2.0, 1.0), shape=3.0)
            >>> fit = bg.fit(model, [0, 1, 2, 3], [1.0, 2.0, 5.0, 9.0], bg.Laplace())
            >>> fit.predict([0, 3]).survival([1.0, 2.0, 4.0]).shape
            (3, 2)
        """
        if self.classes is not None:
            raise UnsupportedError("Labels have no survival function. Use probs.")
        require(self, "sd")
        values = Target("real", "times").encode(np.atleast_1d(times))
        values = np.floor(values) if self._target.kind == "count" else values

        def page(pages: list[Page], _: slice) -> np.ndarray:
            cdfs = [(part.weight, quantiles.predictive_cdf(page)) for part, page in zip(self.pages.parts, pages)]
            at = (np.full(len(pages[0].X), value) for value in values)
            return np.stack([sum(weight * cdf(x) for weight, cdf in cdfs) for x in at])

        found = np.clip(1 - self.pages.map(page, 1), 0.0, 1.0)
        return found if np.ndim(times) else found[0]

    def log_prob(self, y: Any) -> np.ndarray:
        """The log predictive density, or probability, of each y.

        Args:
            y: m numbers, counts or labels.

        Returns:
            Shape (m,). Each row is scored on its own, so the sum is not a joint density. A censored row gets the
            probability of its range.

        Raises:
            InputError: y has another length, or a value that the model cannot give.

        Example:
            >>> import bayesgp as bg
            >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
            >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
            >>> prediction = bg.fit(model, x, labels, bg.Laplace()).predict([0, 5])
            >>> print(prediction.log_prob([0, 0]).round(1))
            [-0.2 -1.8]
        """
        require(self, "sd")
        values = self._target.encode(y) if self.classes is None else self._target.index(y)
        check_lengths(self.pages.parts[0].X, values)
        if self.classes is not None:
            return self._log_probs[np.arange(len(values)), values]

        def page(pages: list[Page], rows: slice) -> np.ndarray:
            return self.pages.log_mean([page.log_density(page.pad(values[rows])) for page in pages])

        return self.pages.map(page)

    def joint_log_prob(self, y: Any) -> float:
        """log p(y₁, ..., y_m): the log predictive density, or probability, of all the rows together.

        Unlike the sum of `log_prob` it counts what the rows share, such as a new subject's effect. It is exact given
        the hyperparameters under normal noise, and is otherwise found by seeded importance sampling. It warns with
        `ConvergenceWarning` if its Monte Carlo error passes 0.2.

        Args:
            y: m numbers, counts or labels.

        Returns:
            The log density.

        Raises:
            InputError: if y has another length.
            UnsupportedError: for more than 2,000 rows.

        Example:
            >>> import bayesgp as bg
            >>> sleep = bg.datasets.load("sleepstudy")
            >>> fit = bg.fit(bg.formula("Reaction ~ Days + (1 | Subject)"), sleep[10:], bg.Exact())
            >>> p = fit.predict(sleep[:10])
            >>> round(p.joint_log_prob(sleep["Reaction"][:10])), round(p.log_prob(sleep["Reaction"][:10]).sum())
            (-63, -59)
        """
        require(self, "sd")
        values = self._target.encode(y)
        check_lengths(self.pages.parts[0].X, values)
        return joint.log_prob(self.pages.whole_parts, values, self._target)

    def sample(self, count: int, seed: int | None = None) -> np.ndarray:
        """Draws of y that are joint over the rows.

        Args:
            count: the number of draws.
            seed: the same seed gives the same draws. Left out, they go on from a stream that the fit's seed starts.

        Returns:
            Shape (count, m). A classifier gives labels.

        Raises:
            InputError: `count` is not a positive whole number.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
            >>> fit.predict([1.5, 4.5]).sample(100).shape
            (100, 2)
        """
        require(self, "sd")
        found = self.pages.sample(count, seed, lambda part, size, rng: draws.of_y(part.mixture, part.query, size, rng))
        if self.classes is None:
            return found
        if self._target.kind == "signs":  # cut each row's real draws where they give the probabilities of `probs`
            found = found > self.pages.quantiles([np.clip(np.exp(self._log_probs[:, 0]), 1e-12, 1 - 1e-12)])
        return self.classes[found.astype(int)]

    def decide(self, loss: Any = None) -> np.ndarray:
        """The action of least expected loss for each row.

        Args:
            loss: "squared" gives the mean, "absolute" the median, and "zero_one" the most probable class. A matrix
                holds the cost of deciding class j when the truth is class i at [i, j]. The default is "zero_one" or
                "squared", by the model.

        Returns:
            m numbers or labels.

        Raises:
            InputError: the loss is unknown, needs a classifier, or is a matrix of another shape.

        Example:
            >>> import bayesgp as bg
            >>> x, labels = [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1]
            >>> model = bg.Model(bg.models.probit, kernel=bg.kernels.RBF(2.0, 2.0))
            >>> prediction = bg.fit(model, x, labels, bg.Laplace()).predict([0, 5])
            >>> prediction.decide().tolist(), prediction.decide([[0, 1], [100, 0]]).tolist()
            ([0, 1], [1, 1])
        """
        loss = ("squared" if self.classes is None else "zero_one") if loss is None else loss
        if isinstance(loss, str) and loss != "zero_one":
            if loss not in ("squared", "absolute"):
                raise InputError(f"loss must be {LOSSES}, and is {loss!r}.")
            return self.mean if loss == "squared" else self.quantile(0.5)
        if self.classes is None:
            raise InputError("'zero_one' and cost matrices need a classifier. Use 'squared' or 'absolute'.")
        size = len(self.classes)
        costs = 1 - np.eye(size) if isinstance(loss, str) else np.asarray(loss, dtype=float)
        if costs.shape != (size, size) or not np.isfinite(costs).all():
            raise InputError(f"A cost matrix must be finite with shape {(size, size)}, and has shape {costs.shape}.")
        return self.classes[np.argmin(np.exp(self._log_probs) @ costs, axis=1)]

    def to_frame(self, level: float = LEVEL) -> pd.DataFrame:
        """The prediction as a table.

        Args:
            level: the probability of the central interval.

        Returns:
            One row for each new row, with the mean, the sd, the ends of that interval and the median. A classifier
            gives its probabilities, whose intervals are in `expected.to_frame`.

        Raises:
            InputError: `level` is not between 0 and 1.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
            >>> list(fit.predict([1.5, 4.5]).to_frame().columns)
            ['mean', 'sd', '5%', '50%', '95%']
        """
        central_interval(level)
        return super().to_frame(level) if self.classes is None else self._frame({})

    def _frame(self, quantiles: dict[str, np.ndarray]) -> pd.DataFrame:
        return super()._frame(quantiles) if self.classes is None else pd.DataFrame(self.probs, columns=self.classes)


def require(prediction: Prediction, moment: str) -> None:
    """Refuse to predict y's "mean", or its "sd" and all else, at rows that lack a column on which that depends."""
    for column in prediction._lacking:
        if moment in ROLES[column.role].needed_for:
            raise InputError(
                f"X lacks the column {quoted(column.name)}, which holds each row's {column.role}. Add it to predict y, "
                "or use latent, which does not need it."
            )


def has_mean(prediction: Prediction) -> bool:
    """Whether the mean of y is finite at every row, and does not rest on the far tail."""
    moments = prediction._moments
    return prediction.classes is not None or bool(np.isfinite(moments[0]).all() and not moments[2].any())
