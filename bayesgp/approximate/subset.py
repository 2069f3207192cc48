"""Hyperparameters from a subset of the rows, for the methods that never factorise the covariance of all of them."""

import numpy as np

from bayesgp.program import Program

ROWS = 1000  # in the subset
CLUSTERS = 10


def clustered_subset(program: Program, rng: np.random.Generator) -> Program:
    """The program on at most `ROWS` rows: half in tight clusters, which show short length-scales, and half at random.

    The choice looks at X alone, so the likelihood of the subset is a valid one.
    """
    n = program.shape[0]
    if n <= ROWS:
        return program.on_rows(np.arange(n))
    X = np.reshape(program.X, (n, -1))
    X = (X - X[0]) / np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
    size, order = ROWS // (2 * CLUSTERS), rng.permutation(n)
    clusters = [np.argpartition(np.sum((X - X[i]) ** 2, axis=1), size)[:size] for i in order[:CLUSTERS]]
    near = np.unique(clusters)
    return program.on_rows(np.r_[near, order[~np.isin(order, near)]][:ROWS])
