"""A hyperparameter is a number (fixed), a NumPyro distribution (its prior) or None (a default prior)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayesgp.priors.record import current_record
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError

Hyper = Any  # a number or array, a NumPyro distribution, or None


class Range(NamedTuple):
    """The values that a hyperparameter may take: low < value < high, or low <= value if `closed`."""

    low: float = -np.inf
    high: float = np.inf
    closed: bool = False

    def check(self, name: str, given: Hyper) -> None:
        """Refuse a number, or a prior's support, that leaves the range. Traced values pass."""
        wanted = f"{'[' if self.closed else '('}{self.low:g}, {self.high:g})"
        if isinstance(given, dist.Distribution):
            support = getattr(given.support, "base_constraint", given.support)
            low, high = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
            if is_known(low, high) and (np.any(np.asarray(low) < self.low) or np.any(np.asarray(high) > self.high)):
                raise InputError(f"The prior of {name} must lie in {wanted}, and {type(given).__name__} does not.")
        elif is_known(given):
            try:
                value = np.asarray(given, dtype=float)
            except (TypeError, ValueError):
                raise InputError(f"{name} must be a number or a NumPyro distribution, not {given!r}.") from None
            if not np.all((value >= self.low if self.closed else value > self.low) & (value < self.high)):
                raise InputError(f"{name} must lie in {wanted}, and is {value}.")


REAL, POSITIVE, NONNEGATIVE = Range(), Range(0.0), Range(0.0, closed=True)


def is_known(*values: Any) -> bool:
    """Whether the values are concrete, and so can be checked."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def hyperparameter(
    name: str, given: Hyper, default: dist.Distribution | None, allowed: Range = POSITIVE, shape: tuple[int, ...] = ()
) -> Array:
    """The value of a hyperparameter: `given` if it is a number, else a NumPyro site with prior `given` or `default`."""
    if given is not None:
        allowed.check(name, given)
    prior = default if given is None else given
    if isinstance(prior, dist.Distribution):
        return numpyro.sample(name, prior.expand(shape) if shape and not prior.shape() else prior)
    value = jnp.asarray(given, dtype=float)
    current_record().fixed[name] = value
    return value


def quantile_level(level: Any) -> Array:
    """The level of a quantile regression. It says which curve is wanted, so the data cannot choose it."""
    if level is None or isinstance(level, dist.Distribution) or np.ndim(level):
        raise InputError("level must be one number between 0 and 1, such as 0.9.")
    return hyperparameter("level", level, None, Range(0.0, 1.0))
