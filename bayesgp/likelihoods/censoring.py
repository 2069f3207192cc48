"""Rows of which only a range is known. Each counts by the probability of its range. Klein & Moeschberger (2003)."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import ndtri
from jax.scipy.stats import norm

from bayesgp.likelihoods.rows import Key, row_data
from bayesgp.likelihoods.tails import Tails, log1mexp, log_tails
from bayesgp.priors import Units, among, is_known, mean_of, settled, spread_of
from bayesgp.tables.encoding.rows import INTERVAL, LEFT, OPEN, RIGHT, SEEN
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError

Limits = tuple[Any, Any] | None  # each a number, or None


class Ranges(NamedTuple):
    """What is known of each row: by its own code or interval, by limits that all rows share, and by its entry."""

    codes: Array | None  # SEEN, LEFT, RIGHT or INTERVAL, (n,)
    upper: Array | None  # where each interval ends, (n,)
    low: Array | None
    high: Array | None
    entry: Array | None = None  # (n,)
    edges: tuple[Any, Any] = (-np.inf, np.inf)  # of the support. An interval that reaches one is open there

    def at(self, y: Array) -> tuple[Array, Array, Array]:
        """Each row's code, the value that it refers to, and where its interval ends.

        The value is y, or the limit that y has reached, or the closed end of an interval that has an open one.
        """
        codes, end = jnp.zeros(jnp.shape(y)) + (SEEN if self.codes is None else self.codes), y
        if self.upper is not None:
            is_given = self.upper > -OPEN if self.codes is None else codes == INTERVAL
            end = jnp.where(is_given, jnp.where(self.upper >= OPEN, self.edges[1], self.upper), y)
            y = jnp.where(is_given & (y == -np.inf), self.edges[0], y)
            from_edge, to_edge = y == self.edges[0], end == self.edges[1]
            known = jnp.where(from_edge == to_edge, INTERVAL, jnp.where(from_edge, LEFT, RIGHT))
            codes = jnp.where(is_given, jnp.where(end == y, SEEN, known), codes)
            y = jnp.where(codes == LEFT, end, y)
        for limit, side in ((self.low, LEFT), (self.high, RIGHT)):
            if limit is not None:
                reached = (codes == SEEN) & (side * y >= side * limit)
                codes = jnp.where(reached, side, codes)
                y = jnp.where(reached, limit, y)
        end = jnp.where(codes == INTERVAL, end, y)
        if self.entry is not None:  # a row that is only known to be lower is also known to be above its entry
            is_cut = (self.entry > 0) & ((codes == LEFT) | ((codes == INTERVAL) & (y == self.edges[0])))
            codes, y = jnp.where(is_cut, INTERVAL, codes), jnp.where(is_cut, self.entry, y)
        return codes, y, end

    def allows(self, fn: Any, y: Array) -> Array:
        """Whether each row's value or range is possible. An interval may start or end on the edge of the support."""
        (codes, y, end), (low, high) = self.at(y), ends_of(fn)
        allowed = jnp.where(codes == INTERVAL, (low <= y) & (y < end) & (end <= high), is_inside(fn, y))
        return allowed if self.entry is None else allowed & (self.entry <= y)

    def log_prob(self, fn: Any, y: Array) -> Array:
        """The log density of a row that was seen, or else the log probability of its range, given its entry."""
        codes, y, end = self.at(y)
        start = _moved_inside(fn, y)
        below, above = log_tails(fn, start)
        found = jnp.where(codes == SEEN, fn.log_prob(start), jnp.where(codes == LEFT, below, above))
        has_left = self.codes is not None or self.low is not None
        if self.upper is not None or (self.entry is not None and has_left):
            found = jnp.where(codes == INTERVAL, _log_between(fn, y, end, (below, above)), found)
        if self.entry is None:
            return found
        return found - jnp.where(self.entry > 0, log_tails(fn, _moved_inside(fn, self.entry))[1], 0.0)


def _log_between(fn: Any, start: Array, end: Array, tails: Tails) -> Array:
    """log P(start < Y ≤ end), from the tails at the start. Where the two are equal it is some finite number."""
    (below, above), (low, high) = tails, ends_of(fn)
    end_below, end_above = log_tails(fn, _moved_inside(fn, end))
    from_left = end_below < above  # a difference of the smaller tails keeps its digits
    outer = jnp.where(from_left, end_below, above)
    inner = jnp.where(from_left, below, end_above)
    both_ends = (low < start) & (start < end) & (end < high)
    between = outer + log1mexp(jnp.where(both_ends, inner - outer, -1.0))
    return jnp.where(both_ends, between, jnp.where(start > low, above, jnp.where(end < high, end_below, 0.0)))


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
        upper: the column where each interval ends. It starts at y. Equal ends are an exact value, and an end at the
            edge of the support is open: infinity, or 0 for a positive y. Beside `censored`, only the rows that it
            marks as intervals are read.
        limits: (low, high). A y at or past a limit is censored there. Either may be None.
        entry: for a positive y, the column with the time at which each row came under observation. The row is known
            to have lasted until then, so its likelihood is divided by P(Y > entry).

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
        self,
        X: Array,
        *,
        event: Key = None,
        censored: Key = None,
        upper: Key = None,
        limits: Limits = None,
        entry: Key = None,
    ) -> None:
        if event is not None and censored is not None:
            raise InputError("Give event or censored, and not both. An event of 0 is censored 'right'.")
        if event is not None and upper is not None:
            raise InputError("Give event or upper, and not both. A row without an event has an upper end of infinity.")
        codes = None if censored is None else row_data(X, censored, "censored")
        if event is not None:
            codes = jnp.where(row_data(X, event, "event") > 0, SEEN, RIGHT)
        self._columns = tuple(key for key in (event, censored, upper, entry) if key is not None)
        ends = None if upper is None else row_data(X, upper, "upper")
        entries = None if entry is None else row_data(X, entry, "entry")
        self._ranges = Ranges(codes, ends, *_checked(limits), entries)

    @property
    def columns(self) -> tuple[int | str, ...]:
        """The columns that it reads, for `GaussianProcess` to skip."""
        return self._columns

    @property
    def _entries(self) -> Array:
        return jnp.zeros((1,)) if self._ranges.entry is None else self._ranges.entry

    @property
    def _is_idle(self) -> bool:
        return not self._columns and self._ranges.low is None and self._ranges.high is None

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
            InputError: the distribution is discrete, or has an `entry` and is not of a positive y.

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
        if self._ranges.entry is not None and type(distribution.support) is not type(dist.constraints.positive):
            raise InputError(f"entry is for a positive y, and {type(distribution).__name__} is not of one.")
        return Censored(distribution, self._ranges._replace(edges=ends_of(distribution)))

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
            codes, values = typical_values(self, y, link)
            values = values if link is None else link(values)
            is_finite = jnp.isfinite(values)  # the others say nothing, or else the fit refuses them
            values = jnp.where(is_finite, values, 0.0)
            with among(is_finite):
                excess = mean_of(1.0 * (codes == RIGHT) - (codes == LEFT))
                centre, spread = mean_of(values), spread_of(values)
            shift, shrinkage = _capped_normal(jnp.abs(excess))
            spread = jnp.where(spread > 0, spread / shrinkage, 1.0)
            return jnp.stack([centre - jnp.sign(excess) * shift * spread, spread])

        return Units(*settled("y", compute))


def typical_values(censoring: Censoring, y: Array, link: Callable[[Array], Array] | None) -> tuple[Array, Array]:
    """Each row's code, and one value that stands for it. The support ends where `link` becomes infinite."""
    edges = (-np.inf, np.inf)
    if link is not None:
        low, high = jnp.isinf(link(jnp.array([0.0, 1.0])))
        edges = (jnp.where(low, 0.0, -np.inf), jnp.where(high, 1.0, np.inf))  # type: ignore[assignment]
    codes, start, end = censoring._ranges._replace(edges=edges).at(jnp.asarray(y, dtype=float))
    return codes, (start + end) / 2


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
