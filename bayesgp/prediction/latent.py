"""The posterior of t, or of a linear functional of it, at m rows: a mixture of normals."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesgp.prediction import draws, quantiles
from bayesgp.prediction.marginals import Page, normal_log_density
from bayesgp.prediction.pages import Pages, Part
from bayesgp.prediction.summary import LEVEL, sampling_errors
from bayesgp.tables.encoding import Target
from bayesgp.utilities.arguments import central_interval
from bayesgp.utilities.errors import InputError, UnsupportedError


def at_levels(q: Any, solve: Callable[[list[float]], np.ndarray]) -> np.ndarray:
    """`solve` for one level or for several, which are checked first."""
    levels = np.atleast_1d(np.asarray(q, dtype=float))
    if levels.ndim != 1 or not len(levels) or not np.all((levels > 0) & (levels < 1)):
        raise InputError(f"A quantile's level must lie strictly between 0 and 1, and is {q}.")
    found = solve(levels.tolist())
    return found if np.ndim(q) else found[0]


def by_element(values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """One number, or one for each element of `shape`, as shape (m, columns)."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"Expected numbers, and got {values!r}.") from None
    if array.shape not in ((), shape) or np.isnan(array).any():
        raise InputError(f"Give one number, or shape {shape} with no NaN. These have shape {array.shape}.")
    return np.broadcast_to(array, shape).reshape(shape[0], -1)


class Marginals:
    """What predictions of t and of y share."""

    mean: Any
    sd: Any
    quantile: Any

    def to_frame(self, level: float = LEVEL) -> pd.DataFrame:
        """The prediction as a table.

        Args:
            level: the probability of the central interval.

        Returns:
            One row for each new row, with the mean, the sd, the ends of that interval and the median.

        Raises:
            InputError: `level` is not between 0 and 1.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
            >>> list(fit.predict([1.5, 4.5]).latent.to_frame(level=0.95).columns)
            ['mean', 'sd', '2.5%', '50%', '97.5%']
        """
        interval = central_interval(level)
        return self._frame(dict(zip(interval, self.quantile([*interval.values()]))))

    def _frame(self, quantiles: dict[str, np.ndarray]) -> pd.DataFrame:
        columns = {"mean": self.mean, "sd": self.sd} | quantiles
        if columns["mean"].ndim == 1:
            return pd.DataFrame(columns)
        return pd.concat({name: pd.DataFrame(values) for name, values in columns.items()}, axis=1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}\n{self._frame({}).to_string(max_rows=10)}"

    def _repr_html_(self) -> str:
        return self._frame({}).to_html(max_rows=10)


def _row_shape(part: Part) -> tuple[int, ...]:
    outputs = part.query.outputs
    return part.mixture.program.layout.latent_shape if outputs is None else outputs.shape[1:]


def _combination(part: Part) -> np.ndarray:
    """The matrix from the C outputs to those that are shown."""
    count = part.mixture.program.shape[1]
    return np.eye(count) if part.query.outputs is None else part.query.outputs.reshape(count, -1)


class Latent(Marginals):
    """The posterior of t, or of a term, slope or difference, at m rows. Shapes are (m,), or (m, C) for C outputs.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
        >>> prediction = fit.predict([1.5, 4.5])
        >>> print(prediction.latent.sd < prediction.sd)
        [ True  True]
    """

    def __init__(self, pages: Pages) -> None:
        shapes = {_row_shape(part) for part in pages.parts}
        if len(shapes) > 1:
            raise UnsupportedError("These models' latent values have different shapes, and cannot be averaged.")
        self.pages, self._shape = pages, (pages.rows, *shapes.pop())

    @classmethod
    def of(cls, parts: Sequence[Part]) -> "Latent":
        return cls(Pages(parts, Target("real")))

    def _components(self, pages: list[Page], rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The means and variances, shapes (components, padded rows, outputs)."""
        matrices = [_combination(part) for part in self.pages.parts]
        means = [page.t @ A for page, A in zip(pages, matrices)]
        variances = [np.sum(page.covariance @ A * A, axis=2) for page, A in zip(pages, matrices)]
        for part, page, mean, variance in zip(self.pages.parts, pages, means, variances):
            if part.offsets is not None:
                mean += page.pad(part.offsets.T[rows]).T[:, :, None]
            if part.added is not None:
                variance += page.pad(part.added[rows])
        return np.concatenate(means), np.maximum(np.concatenate(variances), 0.0)

    def _quantiles(self, levels: list[float], means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        mean, sd = self.pages.moments(means, variances)
        if len(self.pages.weights) == 1:
            return np.stack([mean + sd * ndtri(level) for level in levels])
        cdf = quantiles.normal_cdf(self.pages.weights, means, variances)
        return np.where(sd > 0, quantiles.solve(cdf, levels, mean, sd, whole=False), mean)

    def _columns(self, level: float, exp: bool, chains: Sequence[int]) -> dict[str, np.ndarray]:
        """Those of a table of coefficients, of these values or of their exponentials. Each part has its `chains`."""
        interval, parts, names = central_interval(level), self.pages.parts, list[str]()

        def page(pages: list[Page], rows: slice) -> np.ndarray:
            means, variances = (each[:, : pages[0].rows] for each in self._components(pages, rows))
            ends = self._quantiles([*interval.values()], means, variances)
            with np.errstate(over="ignore", invalid="ignore"):
                if exp:  # each component is then log-normal
                    ends, means = np.exp(ends), np.exp(means + variances / 2)
                    variances = means**2 * np.expm1(variances)
                found = dict(zip(["mean", "sd", *interval], [*self.pages.moments(means, variances), *ends]))
                by_part = np.split(means, np.cumsum([len(part.mixture) for part in parts])[:-1])
                found |= sampling_errors(by_part, [part.weight for part in parts], chains)
            names[:] = found
            return np.stack(list(found.values()))

        values = self.pages.map(page, 1).reshape(-1, *self._shape)
        return dict(zip(names, values))

    @cached_property
    def _moments(self) -> np.ndarray:
        found = self.pages.map(lambda pages, rows: self.pages.moments(*self._components(pages, rows)), 1)
        return found.reshape(2, *self._shape)

    @property
    def mean(self) -> np.ndarray:
        """The posterior mean."""
        return self._moments[0]

    @property
    def sd(self) -> np.ndarray:
        """The posterior standard deviation. It is 0 under MAP, which plugs in."""
        return self._moments[1]

    def quantile(self, q: Any) -> np.ndarray:
        """Quantiles of the mixture.

        Args:
            q: one level or k, each strictly between 0 and 1.

        Returns:
            The shape of `mean`. k levels add a first axis of length k.

        Raises:
            InputError: a level is out of range.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
            >>> print(fit.predict([1.5, 4.5]).latent.quantile(0.5).round(1))
            [ 1.  -0.9]
        """

        def page(levels: list[float], pages: list[Page], rows: slice) -> np.ndarray:
            return self._quantiles(levels, *self._components(pages, rows))

        return at_levels(q, lambda levels: self.pages.map(partial(page, levels), 1).reshape(-1, *self._shape))

    def cdf(self, x: Any) -> np.ndarray:
        """The probability that each value is at most `x`.

        Args:
            x: one number, or one for each value.

        Returns:
            The shape of `mean`.

        Raises:
            InputError: `x` has another shape, or is not a number.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
            >>> print(1 - fit.slope([0.5, 3.5], 0).cdf(0.0).round(1))  # that the curve is rising
            [1. 0.]
        """
        values = by_element(x, self._shape)

        def page(pages: list[Page], rows: slice) -> np.ndarray:
            mean, variance = self._components(pages, rows)
            at = pages[0].pad(values[rows])
            mean = np.where((variance == 0) & (mean == at), -np.inf, mean)  # a point mass is at most itself
            return np.clip(quantiles.normal_cdf(self.pages.weights, mean, variance)(at), 0.0, 1.0)

        return self.pages.map(page).reshape(self._shape)

    def log_prob(self, t: Any) -> np.ndarray:
        """The marginal log density of each value of t.

        Args:
            t: values with the shape of `mean`.

        Returns:
            An array of that shape.

        Raises:
            InputError: t has another shape, or holds NaN.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
            >>> latent = fit.predict([1.5, 4.5]).latent
            >>> print(latent.log_prob([1.0, -1.0]) > latent.log_prob([0.0, 0.0]))
            [ True  True]
        """
        values = np.asarray(t, dtype=float)
        if values.shape != self._shape or np.isnan(values).any():
            raise InputError(f"t must have shape {self._shape} and no NaN, and has shape {values.shape}.")

        def page(pages: list[Page], rows: slice) -> np.ndarray:
            padded = pages[0].pad(values.reshape(len(values), -1)[rows])
            return self.pages.log_mean([normal_log_density(padded, *self._components(pages, rows))])

        return self.pages.map(page).reshape(self._shape)

    def sample(self, count: int, seed: int | None = None) -> np.ndarray:
        """Draws of t that are joint over the rows.

        Args:
            count: the number of draws.
            seed: the same seed gives the same draws. Left out, they go on from a stream that the fit's seed starts.

        Returns:
            Shape (count, m), or (count, m, C).

        Raises:
            InputError: `count` is not a positive whole number.

        Example:
            >>> import bayesgp as bg
            >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
            >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
            >>> fit.predict([1.5, 4.5]).latent.sample(100).shape
            (100, 2)
        """

        def draw(part: Part, size: int, rng: np.random.Generator) -> np.ndarray:
            query = dataclasses.replace(part.query, outputs=None)
            return draws.at_new_rows(part.mixture, query, size, rng).t @ _combination(part)

        return self.pages.sample(count, seed, draw).reshape(count, *self._shape)
