"""The posterior of E[y | t] at new rows: the curve on y's scale, without the noise."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.likelihoods.quadrature import normal_scores, place, small_root
from bayesgp.prediction import draws, quantiles
from bayesgp.prediction.latent import Marginals, at_levels, by_element
from bayesgp.prediction.marginals import BLOCK, Page, fold, rests_on_tail
from bayesgp.prediction.pages import Pages, Part
from bayesgp.program import Program
from bayesgp.tables.encoding import Target
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import ConvergenceWarning, UnsupportedError
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.runtime import seldom_called, staged

NODES = 16_384  # values of (θ, t) that stand for the posterior, where E[y | t] is no rising function of t alone
PROBES, REACH = 2048, 8.0  # values of t at which that function is tabulated, and how many sds they reach
Classes = tuple[Array, Array] | None  # the codes of the classes, and the matrix from their probabilities to the mean


def mean_given(program: Program, X: Array, classes: Classes, theta: Array, f: Array) -> Array:
    """E[y | t], shape (m, columns)."""
    noise = program.trace(theta, f, X).observation
    if classes is None:
        return jnp.broadcast_to(noise.distribution.mean, len(X))[:, None]
    codes, values = classes
    logs = jax.vmap(lambda code: noise.log_prob(jnp.full(len(X), code)))(codes)
    return jax.nn.softmax(logs.T, axis=1) @ values


@seldom_called
def _moments(
    program: Program, X: Array, classes: Classes, theta: Array, mean: Array, covariance: Array, rule: Any
) -> tuple[Array, Array]:
    root = small_root(covariance)
    centre = mean_given(program, X, classes, theta, mean)
    centre = jnp.where(jnp.isinf(centre), 0.0, centre)  # so that an infinite mean stays so

    def term(scores: Array, weights: Array) -> Array:
        shifts = jax.vmap(lambda f: mean_given(program, X, classes, theta, f))(place(mean, root, scores)) - centre
        return jnp.stack([jnp.tensordot(weights, shifts, 1), jnp.tensordot(weights, shifts**2, 1)])

    first, second = fold(term, jnp.add, jnp.zeros((2, *centre.shape)), rule)
    return centre + first, jnp.maximum(second - first**2, 0.0)


@staged
def _at_draws(program: Program, X: Array, classes: Classes, batch: tuple[Array, Array]) -> Array:
    return jax.vmap(lambda theta, f: mean_given(program, X, classes, theta, f))(*batch)


def _shifts(covariance: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """From shapes (nodes, m, C, C) and (nodes, C) to (nodes, m, C)."""
    roots = small_root(covariance.reshape(-1, *covariance.shape[2:])).reshape(covariance.shape)
    return np.sum(roots * scores[:, None, None], axis=3)


def check_mean(pages: Pages, mean: np.ndarray, remedy: str, stacklevel: int = 3) -> None:
    """Warn of an infinite mean of y. If y can take either sign, a mean that is not finite is undefined, and refused."""
    if np.isfinite(mean).all():
        return
    if np.isnan(mean).any() or any(part.mixture.program.likelihood.support == "real" for part in pages.parts):
        raise UnsupportedError(f"y has no finite mean under this model. {remedy}")
    message = f"The mean of y is infinite at {np.isinf(mean).sum()} of {len(mean)} rows: its tail is too heavy."
    warnings.warn(f"{message} {remedy}", ConvergenceWarning, stacklevel=stacklevel)


class Expected(Marginals):
    """The posterior of E[y | t] at m new rows, in the shape of the prediction's own `mean`.

    For counts it is the rate times the exposure, and for two classes the probability of the second. Where it is one
    rising function of t, its quantiles are those of t, carried through. Otherwise they come from 16,384 nodes.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
        >>> print(fit.predict([1.5, 4.5]).expected.mean.round(1))
        [ 1.  -0.9]
    """

    def __init__(self, pages: Pages, target: Target) -> None:
        if not target.labels and not all(part.mixture.program.likelihood.has_moments for part in pages.parts):
            raise UnsupportedError("The noise model's distribution has no `mean`, so E[y | t] is unknown. Use latent.")
        self.pages = pages
        self._classes: Classes = None
        self._shape: tuple[int, ...] = (pages.rows,)
        if target.codes is None or target.classes is None:
            return
        count = len(target.labels)
        if target.kind == "ordinal":
            numeric = target.classes.dtype.kind in "iuf"
            values = (target.classes if numeric else np.arange(count)).astype(float)[:, None]
        elif count == 2:
            values = np.array([[0.0], [1.0]])
        else:
            values = np.eye(count)
            self._shape = (pages.rows, count)
        self._classes = (target.codes, values)

    @cached_property
    def _moments(self) -> np.ndarray:
        """The mean and sd, and then where each rests on the far tail."""

        def page(pages: list[Page], _: slice) -> np.ndarray:
            means, variances = np.hstack([page.map(_moments, self._classes, page.rule()) for page in pages])
            flat = (each.reshape(len(each), -1) for each in (means, variances))
            tails = rests_on_tail(self.pages.weights, *flat).reshape(2, *means.shape[1:])
            return np.vstack([self.pages.moments(means, variances), tails])

        return self.pages.map(page, 1).reshape(4, *self._shape)

    def _checked(self, index: int, name: str) -> np.ndarray:
        check_mean(self.pages, self._moments[0], "Use latent.", stacklevel=4)
        if self._classes is None and (rows := np.count_nonzero(self._moments[2 + index])):
            message = f"At {rows} of {self.pages.rows} rows this {name} comes mostly from 1% of the posterior."
            warnings.warn(f"{message} Use quantile or cdf.", ConvergenceWarning, stacklevel=3)
        return self._moments[index]

    @property
    def mean(self) -> np.ndarray:
        """The posterior mean, which is also that of y."""
        return self._checked(0, "mean")

    @property
    def sd(self) -> np.ndarray:
        """The posterior standard deviation. It is 0 under MAP, which plugs in."""
        return self._checked(1, "sd")

    def _nodes(self, pages: list[Page], rows: slice, probing: bool) -> tuple[np.ndarray, np.ndarray]:
        """Equally weighted values of t's first output, shape (nodes, rows), and of E[y | t], (nodes, rows, columns)."""
        found = []
        for part, page in zip(self.pages.parts, pages):
            count = PROBES if probing else max(1, round(NODES * part.weight))
            scores = np.array(normal_scores(count, page.f.shape[2]))
            if probing:
                scores[:, 0] = np.random.default_rng(0).permutation(np.linspace(-REACH, REACH, count))

            def batch(nodes: tuple[np.ndarray, np.ndarray], page: Page = page) -> tuple[Array, Array]:
                index, scores = nodes
                shifts = _shifts(page.covariance[index, rows], scores)
                drawn = (page.mixture.theta[index], page.f[index, rows] + shifts)
                values = _at_draws(page.mixture.program.bare, page.X[rows], self._classes, drawn)
                return (page.t[index, rows] + shifts)[:, :, 0], values

            found.append(in_batches(batch, (page.mixture.stratified(count), scores), 256))
        return np.concatenate([t for t, _ in found]), np.concatenate([values for _, values in found])

    def _link(self, pages: list[Page], rows: slice) -> tuple[np.ndarray, np.ndarray] | None:
        """E[y | t] as a table over t, shapes (rows, nodes), if at every θ it is the same rising function of t."""
        t, values = self._nodes(pages, rows, probing=True)
        if values.shape[2] > 1 or not np.isfinite(values).all() or not np.ptp(t, axis=0).all():
            return None
        order = np.argsort(t, axis=0)
        t = np.take_along_axis(t, order, 0)
        values = np.take_along_axis(values[:, :, 0], order, 0)
        rising = np.diff(values, axis=0) >= -1e-10 * np.abs(values[1:])
        return (t.T, values.T) if rising.all() else None

    def _first_output(self, pages: list[Page], rows: slice) -> tuple[np.ndarray, np.ndarray]:
        means = np.concatenate([page.t[:, rows, 0] for page in pages])
        return means, np.concatenate([page.covariance[:, rows, 0, 0] for page in pages])

    def _by_block(self, block: Callable[[list[Page], slice, slice], np.ndarray]) -> np.ndarray:
        """Join `block(pages, its rows in the page, the page's rows)`, whose shape is (k, rows, columns)."""

        def page(pages: list[Page], rows: slice) -> np.ndarray:
            size = pages[0].rows if pages[0].is_whole else BLOCK
            starts = range(0, len(pages[0].X), size)
            return np.concatenate([block(pages, slice(start, start + size), rows) for start in starts], axis=1)

        return self.pages.map(page, 1).reshape(-1, *self._shape)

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
            >>> print(fit.predict([1.5, 4.5]).expected.quantile(0.5).round(1))
            [ 1.  -0.9]
        """

        def block(pages: list[Page], rows: slice, levels: list[float]) -> np.ndarray:
            link = self._link(pages, rows)
            if link is None:
                values = self._nodes(pages, rows, probing=False)[1]
                method = "hazen" if np.isfinite(values).all() else "inverted_cdf"  # which does not interpolate
                return np.quantile(values, levels, axis=0, method=method)  # type: ignore[call-overload]
            components = self._first_output(pages, rows)
            cdf = quantiles.normal_cdf(self.pages.weights, *components)
            mean, sd = self.pages.moments(*components)
            t = quantiles.solve(cdf, levels, mean, sd, whole=False)
            return np.transpose([np.interp(*row) for row in zip(t.T, *link)])[:, :, None]

        found = at_levels(q, lambda levels: self._by_block(lambda pages, rows, _: block(pages, rows, levels)))
        check_mean(self.pages, np.reshape(found, (-1, *self._shape)).max(axis=0), "Use latent.")
        return found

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
            >>> print(fit.predict([1.5, 4.5]).expected.cdf(0.0).round(1))
            [0. 1.]
        """
        limits = by_element(x, self._shape)

        def block(pages: list[Page], rows: slice, page_rows: slice) -> np.ndarray:
            at = pages[0].pad(limits[page_rows])[rows]
            link = self._link(pages, rows)
            if link is None:
                return np.mean(self._nodes(pages, rows, probing=False)[1] <= at, axis=0, keepdims=True)
            t = [np.interp(limit, values, grid, -np.inf, np.inf) for limit, grid, values in zip(at[:, 0], *link)]
            below = quantiles.normal_cdf(self.pages.weights, *self._first_output(pages, rows))(np.array(t))
            return np.clip(below, 0.0, 1.0)[None, :, None]

        return self._by_block(block)[0]

    def sample(self, count: int, seed: int | None = None) -> np.ndarray:
        """Draws of E[y | t] that are joint over the rows.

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
            >>> fit.predict([1.5, 4.5]).expected.sample(100).shape
            (100, 2)
        """

        def draw(part: Part, size: int, rng: np.random.Generator) -> np.ndarray:
            theta, f, _ = draws.at_new_rows(part.mixture, part.query, size, rng)
            program = part.mixture.program.bare
            return in_batches(lambda batch: _at_draws(program, part.X, self._classes, batch), (theta, f), 256)

        return self.pages.sample(count, seed, draw).reshape(count, *self._shape)
