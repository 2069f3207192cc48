"""Hyperparameters from a subset of the rows, for the methods that never factorise the covariance of all of them."""

import numpy as np

from bayesgp.program import Program
from bayesgp.utilities.arrays import Array

ROWS = 1000  # in the subset
CLUSTERS = 10
LEAST = 15  # rows in a cluster


def clustered_rows(X: Array, count: int, rng: np.random.Generator) -> np.ndarray:
    """At most `count` rows: half in tight clusters, which show short length-scales, and half at random.

    The choice looks at X alone, so the likelihood of the subset is a valid one.
    """
    n = len(X)
    if n <= count:
        return np.arange(n)
    X = np.reshape(X, (n, -1))
    X = (X - X[0]) / np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
    order = rng.permutation(n)
    size = max(count // (2 * CLUSTERS), min(LEAST, count // 2))
    centres = order[: count // (2 * size)]
    near = np.unique([np.argpartition(np.sum((X - X[i]) ** 2, axis=1), size)[:size] for i in centres])
    return np.r_[near, order[~np.isin(order, near)]][:count]


def clustered_subset(program: Program, rng: np.random.Generator) -> Program:
    """The program on at most `ROWS` of its rows."""
    return program.on_rows(clustered_rows(program.X, ROWS, rng))
