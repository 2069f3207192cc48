"""Hyperparameters from a subset of the rows, for the methods that never factorise the covariance of all of them."""

import dataclasses

import numpy as np

from bayesgp.covariance import Dense
from bayesgp.errors import UnsupportedError
from bayesgp.program import Program

ROWS = 1000  # in the subset
CLUSTERS = 10


def on_rows(program: Program, rows: np.ndarray) -> Program:
    """The program on some of its rows, with a dense covariance and the priors that it settled on all."""
    if program.layout.unpredictable:
        raise UnsupportedError(
            f"{program.model.name} cannot run on a part of its rows: {program.layout.unpredictable}."
        )
    layout, dense = dataclasses.replace(program.layout, width=len(rows)), (Dense(),) * len(program.approx)
    return program.replace(X=program.X[rows], y=program.y[rows], keep=program.keep[rows], approx=dense, layout=layout)


def telling_subset(program: Program, rng: np.random.Generator) -> Program:
    """The program on at most `ROWS` rows: half in tight clusters, which show short length-scales, and half at random.

    The choice looks at X alone, so the likelihood of the subset is a valid one.
    """
    n = program.shape[0]
    if n <= ROWS:
        return on_rows(program, np.arange(n))
    X = np.reshape(program.X, (n, -1))
    X = (X - X[0]) / np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
    size, order = ROWS // (2 * CLUSTERS), rng.permutation(n)
    clusters = [np.argpartition(np.sum((X - X[i]) ** 2, axis=1), size)[:size] for i in order[:CLUSTERS]]
    near = np.unique(clusters)
    return on_rows(program, np.r_[near, order[~np.isin(order, near)]][:ROWS])
