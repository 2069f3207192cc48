"""The default priors, which follow the data's units.

They depend on the training data through `settled`, so a fit can store them and use them again with other rows.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import transforms

from bayesgp.priors.record import settled
from bayesgp.priors.statistics import counted, mean_of, spread_of, total_of, weights_for
from bayesgp.utilities.arrays import Array, Scalar, namespace
from bayesgp.utilities.errors import InputError

WIDE_GAP = 30  # usual gaps between rows; the widest among a million uniform rows is 20
LEAST_STRETCH, MOST_STRETCH = 3.0, 1e4  # the plain prior reaches the first, and the second bounds the widened one


def around(typical: Scalar, width: Scalar = 1.0) -> dist.Distribution:
    """The log-normal prior with median `typical`. At width 1 it holds 95% within a factor of 7."""
    return dist.LogNormal(namespace(typical).log(typical), width)


class Units(NamedTuple):
    """Where t lies and how far it varies, on the scale of the link. The default priors follow it.

    Give it to `GaussianProcess` in a program of your own, where t is not of unit scale.

    Args:
        centre: the typical value of t.
        spread: its typical distance from that.

    Example:
        >>> import bayesgp as bg
        >>> bg.Units(centre=100.0, spread=15.0).spread
        15.0
    """

    centre: Scalar = 0.0
    spread: Scalar = 1.0

    @classmethod
    def of(cls, y: Array | None) -> "Units":
        """For real y: its mean and standard deviation.

        Args:
            y: shape (n,). None gives 0 and 1, except that a fit keeps the units of its training y for new rows.

        Returns:
            The units. A constant y has spread 1.

        Example:
            >>> import bayesgp as bg
            >>> units = bg.Units.of([8.0, 12.0])
            >>> float(units.centre), float(units.spread)
            (10.0, 2.0)
        """

        def compute() -> Array:
            if y is None:
                return jnp.array([0.0, 1.0])
            values = namespace(y).asarray(y, dtype=float).ravel()
            spread = spread_of(values)
            xp = namespace(spread)
            return xp.stack([mean_of(values), xp.where(spread > 0, spread, 1.0)])

        return cls(*settled("y", compute))

    @classmethod
    def of_counts(cls, y: Array | None, exposure: Array) -> "Units":
        """For counts: the log of the overall rate, and the spread of the log rates with their Poisson error.

        Args:
            y: the counts, shape (n,), or None as for `of`.
            exposure: what multiplies each row's rate, shape (n,).

        Returns:
            The units of the log rate, whose centre is log((Σ y + ½) / Σ exposure).

        Example:
            >>> import numpy as np
            >>> import bayesgp as bg
            >>> units = bg.Units.of_counts([4, 6], np.ones(2))
            >>> round(float(np.exp(units.centre)), 2)
            5.25
        """

        def compute() -> Array:
            if y is None:
                return jnp.array([0.0, 1.0])
            xp = namespace(y, exposure, weights_for(y))
            counts = xp.asarray(y, dtype=float)
            variance = spread_of(xp.log((counts + 0.5) / exposure)) ** 2 + 1 / (1 + mean_of(counts))
            return xp.stack([xp.log((total_of(counts) + 0.5) / total_of(exposure)), xp.sqrt(variance)])

        return cls(*settled("y", compute))

    @property
    def noise(self) -> dist.Distribution:
        """The default prior of a noise scale: 95% between 1/75 and 5 times the spread."""
        return around(self.spread / 4, 1.5)

    @property
    def log_noise(self) -> "Units":
        """The units of the logarithm of the noise scale."""
        return Units(jnp.log(self.spread / 4), 1.0)


LOGIT, PROBIT = Units(0.0, 2.0), Units(0.0, 1.25)


def empty_space(X: Array, key: str) -> Array:
    """The log of the factor by which wide gaps stretch each column's sd, as between clusters or out to a far row.

    Gaps are closed to `WIDE_GAP` times the usual one. A factor under `LEAST_STRETCH` counts as none. Shape (d,).
    """

    def compute() -> Array:
        if len(X) < 3:
            return np.zeros(X.shape[1])
        values = counted(X)
        xp = namespace(values)
        gaps = xp.diff(xp.sort(values, axis=0), axis=0)
        middle = len(gaps) - 1 - xp.sum(gaps > 0, axis=0, keepdims=True) // 2
        usual = xp.take_along_axis(xp.sort(gaps, axis=0), middle, axis=0)
        closed = xp.cumsum(xp.concatenate([0 * usual, xp.minimum(gaps, WIDE_GAP * usual)]), axis=0)
        if weights_for(X) is not None:  # each row must meet its own weight
            closed = xp.take_along_axis(closed, xp.argsort(xp.argsort(values, axis=0), axis=0), axis=0)
        stretch = spread_of(X) / spread_of(closed)
        return xp.where(stretch > LEAST_STRETCH, xp.log(xp.minimum(stretch, MOST_STRETCH)), 0.0)

    return settled(f"{key} gaps", compute)


def length_prior(typical: Scalar, empty: Scalar) -> dist.Distribution:
    """`around(typical)`, widened so that the length with the `empty_space` taken out is as likely."""
    return around(typical * namespace(empty).exp(-empty / 2), (1 + empty**2 / 4) ** 0.5)


def period_prior(x: Array, typical: Scalar, key: str) -> dist.Distribution:
    """`around(typical)`, cut off below twice the least gap between values of x. On a grid, those are aliases."""

    def compute() -> Array:
        xp = namespace(x, typical, weights_for(x))
        gaps = xp.diff(xp.sort(counted(x)), append=np.inf)
        return xp.maximum(2 * xp.min(xp.where(gaps > 0, gaps, np.inf)), 1e-9 * typical)

    shortest = jnp.minimum(settled(f"{key} period", compute), typical)
    logarithm = dist.TruncatedNormal(jnp.log(typical), 1.0, low=jnp.log(shortest))
    return dist.TransformedDistribution(logarithm, transforms.ExpTransform(domain=logarithm.support))


def degrees_of_freedom() -> dist.Distribution:
    """2 + LogNormal(log 3, 1), which keeps the variance of y finite."""
    shift = transforms.AffineTransform(2.0, 1.0, domain=dist.constraints.positive)
    return dist.TransformedDistribution(around(3.0), shift)


def flip_rate() -> dist.Distribution:
    """½ sigmoid(Normal(-2, 1)): 95% between 0.01 and 0.24."""
    halve = transforms.AffineTransform(0.0, 0.5, domain=dist.constraints.unit_interval)
    return dist.TransformedDistribution(dist.Normal(-2.0, 1.0), [transforms.SigmoidTransform(), halve])


def cut_points(classes: int) -> dist.Distribution:
    """A normal first cut and log-normal gaps, centred on the cuts that make all classes equally likely."""
    share = np.arange(1, classes) / classes
    cuts = 1.5 * np.log(share / (1 - share))
    loc, scale = np.r_[cuts[0], np.log(np.diff(cuts))], np.r_[2.0, np.full(classes - 2, 0.75)]
    return dist.TransformedDistribution(dist.Normal(loc, scale).to_event(1), transforms.OrderedTransform())


def count_classes(y: Array | None, classes: int | None) -> int:
    """`classes`, or as many as the codes 0, 1, ... in y show."""
    if classes is not None:
        return classes
    if y is None:
        raise InputError("Without y the number of classes is unknown: give classes=.")
    return int(np.max(np.asarray(y))) + 1


def zero_share() -> dist.Distribution:
    """sigmoid(Normal(-1, 1.5)): 95% between 0.02 and 0.87."""
    return dist.TransformedDistribution(dist.Normal(-1.0, 1.5), transforms.SigmoidTransform())


def share_cuts(units: Units) -> dist.Distribution:
    """For the ordered beta. At their medians, about 8% of typical rows are 0, and as many are 1."""
    loc = jnp.stack([units.centre - 2.5, jnp.log(5.0)])
    return dist.TransformedDistribution(
        dist.Normal(loc, np.array([2.5, 1.0])).to_event(1), transforms.OrderedTransform()
    )


def correlation_prior(least: float) -> dist.Distribution:
    """Between `least` and 1, with sigmoid(Normal(1, 2)) as the share of the way. From -1, its median is 0.46."""
    stretch = transforms.AffineTransform(least, 1 - least, domain=dist.constraints.unit_interval)
    return dist.TransformedDistribution(dist.Normal(1.0, 2.0), [transforms.SigmoidTransform(), stretch])


def variance_power() -> dist.Distribution:
    """For the Tweedie: 1 + sigmoid(Normal(0, 1)), which has 95% between 1.12 and 1.88."""
    shift = transforms.AffineTransform(1.0, 1.0, domain=dist.constraints.unit_interval)
    return dist.TransformedDistribution(dist.Normal(0.0, 1.0), [transforms.SigmoidTransform(), shift])


def failure_shape(units: Units) -> dist.Distribution:
    """For a Weibull or a log-logistic. The sd of log y given t is about 1.5 / shape: at the median, half the spread."""
    return around(3 / units.spread, 1.25)


def gamma_shape(units: Units) -> dist.Distribution:
    """At the median, the sd of log y given t is about half the spread."""
    return around(4 / units.spread**2 + 1 / units.spread, 2.0)


def concentration_for(share: Scalar, noise: Scalar) -> dist.Distribution:
    """For a beta distribution about this share. At the median, its logit has an sd of about `noise`."""
    return around(1 / (share * (1 - share) * noise**2), 2.0)
