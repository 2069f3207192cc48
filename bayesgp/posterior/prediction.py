"""The one prediction path: a mixture over components, and over models, worked through in pages of rows."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from bayesgp.encoding import Target, check_lengths
from bayesgp.errors import ConvergenceWarning, InputError, UnsupportedError
from bayesgp.posterior import quantiles
from bayesgp.posterior.marginals import Page, normal_log_density, rests_on_tail
from bayesgp.posterior.pages import Pages, Part

LOSSES = "'squared', 'absolute', 'zero_one' or a cost matrix"


def _at_levels(q: Any, solve: Callable[[list[float]], np.ndarray]) -> np.ndarray:
    levels = np.atleast_1d(np.asarray(q, dtype=float))
    if levels.ndim != 1 or not len(levels) or not np.all((levels > 0) & (levels < 1)):
        raise InputError(f"A quantile's level must lie strictly between 0 and 1, and is {q}.")
    found = solve(levels.tolist())
    return found if np.ndim(q) else found[0]


class _Marginals:
    """What predictions of t and of y share."""

    mean: Any
    sd: Any

    def to_frame(self) -> pd.DataFrame:
        """The mean and sd, one row for each new row."""
        if self.mean.ndim == 1:
            return pd.DataFrame({"mean": self.mean, "sd": self.sd})
        return pd.concat({"mean": pd.DataFrame(self.mean), "sd": pd.DataFrame(self.sd)}, axis=1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}\n{self.to_frame().to_string(max_rows=10)}"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=10)


class Latent(_Marginals):
    """The posterior of t at m new rows. Shapes are (m,), or (m, C) for a GP with C outputs."""

    def __init__(self, pages: Pages) -> None:
        shapes = {part.mixture.program.layout.latent_shape for part in pages.parts}
        if len(shapes) > 1:
            raise UnsupportedError("These models' latent values have different shapes, and cannot be averaged.")
        self.pages, self._shape = pages, (pages.rows, *shapes.pop())

    @staticmethod
    def _components(pages: list[Page]) -> tuple[np.ndarray, np.ndarray]:
        variances = [np.diagonal(page.covariance, axis1=2, axis2=3) for page in pages]
        return np.concatenate([page.t for page in pages]), np.concatenate(variances)

    @cached_property
    def _moments(self) -> np.ndarray:
        return self.pages.map(lambda pages, _: self.pages.moments(*self._components(pages)), 1).reshape(2, *self._shape)

    @property
    def mean(self) -> np.ndarray:
        """The posterior mean."""
        return self._moments[0]

    @property
    def sd(self) -> np.ndarray:
        """The posterior standard deviation. It is 0 under MAP, which plugs in."""
        return self._moments[1]

    def quantile(self, q: Any) -> np.ndarray:
        """Quantiles of the mixture. k levels add a first axis of length k."""

        def page(pages: list[Page], levels: list[float]) -> np.ndarray:
            components = self._components(pages)
            mean, sd = self.pages.moments(*components)
            cdf = quantiles.normal_cdf(self.pages.weights, *components)
            return np.where(sd > 0, quantiles.solve(cdf, levels, mean, sd, whole=False), mean)

        return _at_levels(q, lambda levels: self.pages.map(lambda p, _: page(p, levels), 1).reshape(-1, *self._shape))

    def log_prob(self, t: Any) -> np.ndarray:
        """The marginal log density of each value of t."""
        values = np.asarray(t, dtype=float)
        if values.shape != self._shape or np.isnan(values).any():
            raise InputError(f"t must have shape {self._shape} and no NaN, and has shape {values.shape}.")

        def page(pages: list[Page], rows: slice) -> np.ndarray:
            padded = pages[0].pad(values.reshape(len(values), -1)[rows])
            return self.pages.log_mean([normal_log_density(padded, *self._components(pages))])

        return self.pages.map(page).reshape(self._shape)

    def sample(self, count: int, seed: int = 0) -> np.ndarray:
        """Draws that are joint over the rows, along a first axis of length `count`."""
        return self.pages.sample(count, seed, latent=True).reshape(count, *self._shape)


class Prediction(_Marginals):
    """The posterior predictive distribution of y at m new rows. Each property is computed when it is first read."""

    def __init__(self, parts: Sequence[Part], target: Target) -> None:
        self.pages, self._target = Pages(parts, target), target

    @cached_property
    def latent(self) -> Latent:
        """The same for t."""
        return Latent(self.pages)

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
        labels are text), and for more unordered ones `probs`.
        """
        if not np.isfinite(self._moments[0]).all():
            raise UnsupportedError("y has no finite mean under this model. Use quantile(0.5).")
        return self._checked("mean")

    @property
    def sd(self) -> np.ndarray:
        """The standard deviation that goes with `mean`; infinite if the noise has no variance."""
        return self._checked("sd")

    def quantile(self, q: Any) -> np.ndarray:
        """Quantiles of the mixture: shape (m,) for one level, (k, m) for k. Counts and labels come back as such."""

        def solve(levels: list[float]) -> np.ndarray:
            if self.classes is None:
                return self.pages.quantiles(levels)
            if self._target.kind == "classes" and len(self.classes) > 2:
                raise UnsupportedError("Unordered classes have no quantiles. Use probs.")
            below = np.cumsum(np.exp(self._log_probs), axis=1)[:, :-1]
            return self.classes[np.sum(below < np.reshape(levels, (-1, 1, 1)), axis=2)]

        return _at_levels(q, solve)

    def cdf(self, y: Any) -> np.ndarray:
        """The probability that each row's number or count is at most `y`, which is one value or m. Shape (m,)."""
        if self.classes is not None:
            raise UnsupportedError("Labels have no distribution function. Use probs.")
        values = Target("real").encode(np.full(self.pages.rows, y) if np.ndim(y) == 0 else y)
        check_lengths(self.pages.parts[0].X, values)
        values = np.floor(values) if self._target.kind == "count" else values

        return self.pages.cdf(values)

    def log_prob(self, y: Any) -> np.ndarray:
        """The log predictive density, or probability, of each y, shape (m,)."""
        values = self._target.encode(y) if self.classes is None else self._target.index(y)
        check_lengths(self.pages.parts[0].X, values)
        if self.classes is not None:
            return self._log_probs[np.arange(len(values)), values]

        def page(pages: list[Page], rows: slice) -> np.ndarray:
            return self.pages.log_mean([page.log_density(page.pad(values[rows])) for page in pages])

        return self.pages.map(page)

    def sample(self, count: int, seed: int = 0) -> np.ndarray:
        """Draws of y that are joint over the rows, shape (count, m). A classifier gives labels."""
        found = self.pages.sample(count, seed, latent=False)
        if self.classes is None:
            return found
        if self._target.kind == "signs":  # cut each row's real draws where they give the probabilities of `probs`
            found = found > self.pages.quantiles([np.clip(np.exp(self._log_probs[:, 0]), 1e-12, 1 - 1e-12)])
        return self.classes[found.astype(int)]

    def decide(self, loss: Any = None) -> np.ndarray:
        """The action of least expected loss for each row.

        "squared" gives the mean, "absolute" the median, and "zero_one" the most probable class. A matrix holds the cost
        of deciding class j when the truth is class i at [i, j]. The default is "zero_one" or "squared", by the model.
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

    def to_frame(self) -> pd.DataFrame:
        """The class probabilities, or the mean and sd, one row for each new row."""
        return super().to_frame() if self.classes is None else pd.DataFrame(self.probs, columns=self.classes)
