"""A fixed basis for a region of θ, and its error there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesgp.covariance import Interpolation
from bayesgp.covariance.nodes import Reference, fixed_columns
from bayesgp.inference.representation.limits import LIMITS
from bayesgp.inference.search.student import StudentT
from bayesgp.kernels import Kernel
from bayesgp.program import Program
from bayesgp.program.reader import prior_at
from bayesgp.utilities.arrays import Array, Theta
from bayesgp.utilities.runtime import compiled, in_threads, some_rows

CHECKED_ROWS = 4000  # on which an error is measured


class Region(NamedTuple):
    """Where a basis must match the exact GP."""

    thetas: np.ndarray  # (S, d); the first is typical
    precision: np.ndarray  # of the sites there, (n, C)
    modes: np.ndarray | None = None  # from which a search starts, (k, d); None if it starts from the prior

    @classmethod
    def around(cls, students: Sequence[StudentT], precision: np.ndarray, reach: float) -> "Region":
        """The modes, and the points of their ellipsoids at which each coordinate is greatest and least."""
        modes, extremes = np.array([each.centre for each in students]), []
        for centre, root in students:
            covariance = root @ root.T
            steps = reach * covariance / np.sqrt(np.diag(covariance))[:, None]
            extremes += [centre + steps, centre - steps]
        return cls(np.concatenate([modes, *extremes]), precision, modes)


class NodeCandidates(NamedTuple):
    """What nodes are chosen from."""

    kernels: list[Sequence[Kernel]]  # the outputs' kernels at each θ of a region
    scales: np.ndarray  # the mean precision of each kernel's sites
    X: np.ndarray
    weights: np.ndarray  # of each row's error, about 1

    @classmethod
    def of(cls, program: Program, region: Region) -> "NodeCandidates":
        kernels, inputs, _ = zip(*(prior_at(program, theta) for theta in region.thetas))
        means = region.precision.mean(axis=0) + 1e-300
        scales = means if len(program.approx) > 1 else means.sum(keepdims=True)
        weights = np.mean(region.precision / means, axis=1) + 0.25  # a row with a weak site is still predicted
        return cls(list(kernels), scales, inputs[0], weights)

    def on_rows(self, rows: np.ndarray) -> "NodeCandidates":
        """For a trial, in which some rows stand for all."""
        return self._replace(X=self.X[rows], weights=self.weights[rows] * len(self.X) / len(rows))


def interpolation(
    program: Program, region: Region, most: int, rows: np.ndarray | None = None, slack: float = 0.0
) -> Interpolation | None:
    """A basis of at most `most` nodes for the region, if there is one. With `rows`, a trial on those alone.

    One of just so many nodes may leave an error of `slack` a row.
    """
    design = NodeCandidates.of(program, region)
    kernels, scales, X, weights = design if rows is None else design.on_rows(rows)
    reference = Reference.of(kernels, scales)
    columns = fixed_columns(reference, X, weights, LIMITS.design_error, most, slack * program.shape[0])
    return None if columns is None else Interpolation(columns, region.modes)


def interpolated(program: Program, region: Region, most: int, slack: float = 0.0) -> Program | None:
    """The program on such a basis."""
    found = interpolation(program, region, most, slack=slack)
    if found is None:
        return None
    program = program.represented([found] * len(program.approx))
    return program.expecting_exact_sites(region.thetas[0]) if program.likelihood.conjugate else program


@compiled
def _errors(program: Program, theta: Theta, rows: Array) -> Array:
    return program.covariance(theta).errors(rows)


def error(program: Program, region: Region, theta: np.ndarray) -> float:
    """δ at one θ, under the region's sites."""
    n = program.shape[0]
    rows = some_rows(n, CHECKED_ROWS)
    return float(np.sum(0.5 * region.precision[rows] * _errors(program, theta, rows)) * n / len(rows))


def holds(program: Program, region: Region) -> bool:
    """Whether δ is small enough throughout the region."""
    if not error(program, region, region.thetas[0]) <= LIMITS.allowed_error:
        return False
    extremes = in_threads(lambda theta: error(program, region, theta), region.thetas[1:])
    return all(each <= LIMITS.extreme_error for each in extremes)
