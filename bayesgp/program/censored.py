"""Which rows of a bound program are censored."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from bayesgp.program.reader import Program
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.runtime import seldom_called


@seldom_called
def _ranges(program: Program, X: Array | None, y: Array) -> Any:
    ranges = program.trace(jnp.zeros(program.size), None, X, y).observation.censoring
    assert ranges is not None
    codes, start, end = ranges.at(y)
    return codes.astype(int), start, end


def ranges(program: Program, X: Array | None = None, y: Array | None = None) -> tuple[np.ndarray, ...]:
    """Each row's code (see `encoding.rows`), the value that it refers to, and the end of an interval, shapes (n,).

    They are those of the training rows, or of encoded rows X with their y.
    """
    values = np.asarray(program.y if y is None else y)
    if not program.likelihood.censored:
        return np.zeros(len(values), int), values, values
    return _ranges(program if X is None else program.bare, X, values)


def sides(program: Program, X: Array | None = None, y: Array | None = None) -> np.ndarray:
    """The codes alone: 0 where y was seen, -1 left, 1 right and 2 an interval."""
    return ranges(program, X, y)[0]


def known_values(program: Program) -> np.ndarray:
    """The training y, with a finite value in place of the open lower end of an interval."""
    if np.isfinite(program.y).all():
        return np.asarray(program.y)
    values = ranges(program)[1]
    return np.where(np.isfinite(values), values, np.median(values[np.isfinite(values)]))
