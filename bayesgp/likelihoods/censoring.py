"""Rows of which only a range is known. Each counts by the probability of its range. Klein & Moeschberger (2003)."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import ndtri
from jax.scipy.stats import norm

from bayesgp.likelihoods.rows import Key, row_data
from bayesgp.likelihoods.tails import log1mexp, log_tails
from bayesgp.priors import Units, is_known, settled, spread_of
from bayesgp.tables.encoding.rows import INTERVAL, LEFT, RIGHT, SEEN
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError

Limits = tuple[Any, Any] | None  # each a number, or None


class Ranges(NamedTuple):
    """How each row is censored: by its own code, and by limits that all rows share."""

    codes: Array | None  # SEEN, LEFT, RIGHT or INTERVAL, (n,)
    upper: Array | None  # where each interval ends, (n,)
    low: Array | None
    high: Array | None

    def at(self, y: Array) -> tuple[Array, Array]:
        """Each row's code, and the value that it refers to: y, or the limit that y has reached."""
        codes = jnp.zeros(jnp.shape(y)) + (SEEN if self.codes is None else self.codes)
        for limit, side in ((self.low, LEFT), (self.high, RIGHT)):
            if limit is not None:
                reached = (codes == SEEN) & (side * y >= side * limit)
                codes = jnp.where(reached, side, codes)
                y = jnp.where(reached, limit, y)
        return codes, y

    def allows(self, fn: Any, y: Array) -> Array:
        """Whether each row's value or range is possible. An interval may start or end on the edge of the support."""
        codes, y = self.at(y)
        if self.upper is None:
            return is_inside(fn, y) & (codes != INTERVAL)
        low, high = ends_of(fn)
        return jnp.where(codes == INTERVAL, (low <= y) & (y < self.upper) & (self.upper <= high), is_inside(fn, y))

    def log_prob(self, fn: Any, y: Array) -> Array:
        """The log density of a row that was seen, and the log probability of any other's range."""
        codes, y = self.at(y)
        start = _moved_inside(fn, y)
        below, above = log_tails(fn, start)
        found = jnp.where(codes == SEEN, fn.log_prob(start), jnp.where(codes == LEFT, below, above))
        if self.upper is None:
            return found

        is_interval, (low, high) = codes == INTERVAL, ends_of(fn)
        end_below, end_above = log_tails(fn, _moved_inside(fn, jnp.where(is_interval, self.upper, start)))
        from_left = end_below < above  # a difference of the smaller tails keeps its digits
        outer = jnp.where(from_left, end_below, above)
        inner = jnp.where(from_left, below, end_above)
        both_ends = is_interval & (y > low) & (self.upper < high)
        between = outer + log1mexp(jnp.where(both_ends, inner - outer, -1.0))
        to_edge = jnp.where(y > low, above, jnp.where(self.upper < high, end_below, 0.0))
        return jnp.where(both_ends, between, jnp.where(is_interval, to_edge, found))


def ends_of(fn: Any) -> tuple[Any, Any]:
    """The ends of a distribution's support."""
    return getattr(fn.support, "lower_bound", -np.inf), getattr(fn.support, "upper_bound", np.inf)


def is_inside(fn: Any, y: Array) -> Array:
    """Whether y is strictly between the ends of the support."""
    low, high = ends_of(fn)
    return (low < y) & (y < high)


def _moved_inside(fn: Any, y: Array) -> Array:
    """y, with any value inside the support where it is not. A NaN that `where` drops still spoils a gradient."""
    return jnp.where(is_inside(fn, y), y, dist.biject_to(fn.support)(jnp.zeros(())))


class Censored(dist.Distribution):
    """`uncensored`, with a `log_prob` that honours each row's censoring. Draws and moments are of the uncensored y."""

    arg_constraints: ClassVar[Any] = {}
    support = dist.constraints.real  # what is written for a censored row may lie outside that of `uncensored`
    pytree_data_fields = ("uncensored", "ranges")

    def __init__(self, uncensored: dist.Distribution, ranges: Ranges) -> None:
        self.uncensored, self.ranges = uncensored, ranges
        super().__init__(batch_shape=uncensored.batch_shape)

    def log_prob(self, value: Array) -> Array:
        allowed = self.ranges.allows(self.uncensored, value)
        return jnp.where(allowed, self.ranges.log_prob(self.uncensored, value), -jnp.inf)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.uncensored.sample(key, sample_shape)

    @property
    def mean(self) -> Array:
        return self.uncensored.mean

    @property
    def variance(self) -> Array:
        return self.uncensored.variance


class Censoring:
    """Which rows of y are only known to lie in a range. The built-in programs use it, and so can your own.

    A censored row counts by the probability of its range, in place of a density. That is right if the censoring tells
    nothing more about y. Predictions are of the uncensored y.

    Args:
        X: the program's first argument.
        event: a column that is 1 or true where y was seen, and 0 where it is only known to be larger.
        censored: a column of "none", "left", "right" and "interval", or of their codes 0, -1, 1 and 2.
        upper: the column where each interval ends. It starts at y. Other rows may be empty.
        limits: (low, high). A y at or past a limit is censored there. Either may be None.

    Raises:
        InputError: the options contradict each other, or `limits` is not an increasing pair.

    Example:
        >>> import numpyro
        >>> import numpyro.distributions as dist
        >>> import bayesgp as bg
        >>> def tobit(X, y=None):
        ...     censoring = bg.Censoring(X, limits=(0.0, None))
        ...     t = numpyro.sample("t", bg.GaussianProcess(bg.kernels.RBF(1.0, 1.0), X, skip=censoring.columns))
        ...     numpyro.sample("y", censoring.of(dist.Normal(t, 1.0)), obs=y)
        >>> print(bg.fit(tobit, [0.0, 10.0], [0.0, 2.0], bg.EP()).predict([0.0, 10.0]).mean.round(2))
        [-0.56  1.  ]
    """

    def __init__(
        self, X: Array, *, event: Key = None, censored: Key = None, upper: Key = None, limits: Limits = None
    ) -> None:
        if event is not None and censored is not None:
            raise InputError("Give event or censored, and not both. An event of 0 is censored 'right'.")
        if upper is not None and censored is None:
            raise InputError("upper ends the rows that censored marks as 'interval'. Give censored too.")
        codes = None if censored is None else row_data(X, censored, "censored")
        if event is not None:
            codes = jnp.where(row_data(X, event, "event") > 0, SEEN, RIGHT)
        self._columns = tuple(key for key in (event, censored, upper) if key is not None)
        self._ranges = Ranges(codes, None if upper is None else row_data(X, upper, "upper"), *_checked(limits))

    @property
    def columns(self) -> tuple[int | str, ...]:
        """The columns that it reads, for `GaussianProcess` to skip."""
        return self._columns

    @property
    def _is_idle(self) -> bool:
        return all(part is None for part in self._ranges)

    def of(self, distribution: dist.Distribution) -> dist.Distribution:
        """A distribution of y under this censoring.

        Normal, log-normal, logistic, Laplace, Student-t, Cauchy, Gumbel, exponential, Weibull, gamma and beta
        distributions stay exact far into their tails. Any other needs a `cdf`, or better a method `log_tails(y)` that
        gives log P(Y ≤ y) and log P(Y > y).

        Args:
            distribution: a continuous one, with a batch of n rows.

        Returns:
            A distribution to observe y with.

        Raises:
            InputError: the distribution is discrete.

        Example:
            >>> import numpyro.distributions as dist
            >>> import bayesgp as bg
            >>> censored = bg.Censoring([0.0], limits=(0.0, None)).of(dist.Normal(0.0, 1.0))
            >>> round(float(censored.log_prob(0.0)), 3)
            -0.693
        """
        if self._is_idle:
            return distribution
        if distribution.support.is_discrete:
            raise InputError(f"Censoring is for a continuous y, and {type(distribution).__name__} is discrete.")
        return Censored(distribution, self._ranges)

    def units(self, y: Array | None, link: Callable[[Array], Array] | None = None) -> Units:
        """As `Units.of`, allowing for what the censoring hides.

        They are those of a normal distribution that has y's mean and sd once the same share of it is censored.

        Args:
            y: shape (n,), or None.
            link: takes y to the scale of t, such as `jax.numpy.log`.

        Returns:
            The units of t.

        Example:
            >>> import bayesgp as bg
            >>> units = bg.Censoring([0.0, 1.0], limits=(0.0, None)).units([0.0, 2.0])
            >>> round(float(units.centre), 1), round(float(units.spread), 1)
            (0.3, 1.7)
        """
        if y is None or (self._is_idle and link is None):
            return Units.of(y)

        def compute() -> Array:
            codes, values = self._ranges.at(jnp.asarray(y, dtype=float))
            if self._ranges.upper is not None:
                values = jnp.where(codes == INTERVAL, (values + self._ranges.upper) / 2, values)
            values = values if link is None else link(values)
            values = jnp.where(jnp.isfinite(values), values, 0.0)  # the fit refuses such rows, and names them
            excess = jnp.mean(codes == RIGHT, dtype=float) - jnp.mean(codes == LEFT, dtype=float)
            shift, shrinkage = _capped_normal(jnp.abs(excess))
            spread = spread_of(values)
            spread = jnp.where(spread > 0, spread / shrinkage, 1.0)
            return jnp.stack([values.mean() - jnp.sign(excess) * shift * spread, spread])

        return Units(*settled("y", compute))


def _capped_normal(share: Array) -> tuple[Array, Array]:
    """The mean and sd of a standard normal whose top `share` is moved down to where that share begins."""
    share = jnp.clip(share, 1e-15, 0.995)
    cap = -ndtri(share)
    mean = cap * share - norm.pdf(cap)
    return mean, jnp.sqrt(cap**2 * share + 1 - share - cap * norm.pdf(cap) - mean**2)


def _checked(limits: Any) -> tuple[Array | None, Array | None]:
    if limits is None:
        return None, None
    wrong = InputError(f"limits must be (low, high) with low < high, each a number or None, and is {limits!r}.")
    try:
        low, high = limits
        if is_known(low, high):
            ends = [default if end is None else float(end) for end, default in ((low, -np.inf), (high, np.inf))]
            if not ends[0] < ends[1]:
                raise wrong
        low, high = (None if end is None else jnp.asarray(end, dtype=float) for end in (low, high))
    except (TypeError, ValueError):
        raise wrong from None
    return low, high
