"""The evidence of any approximation as a function of θ."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesgp.approximate.coordinates import Coordinate, identify
from bayesgp.approximate.solution import Solution, Solver
from bayesgp.arrays import Array
from bayesgp.covariance import Sites
from bayesgp.program import Program
from bayesgp.runtime import compiled, in_threads

BOUND = 12.0  # θ stays within this many prior standard deviations, or as many e-folds if that is more


class Evaluation(NamedTuple):
    """An approximation at one θ."""

    theta: np.ndarray
    value: float  # the log evidence, plus the log prior unless the search is for type-II ML
    gradient: np.ndarray  # of the value
    log_evidence: float
    sites: Sites
    mean: Any
    converged: bool

    @property
    def merit(self) -> tuple[bool, float]:
        """The order in which evaluations are preferred."""
        return bool(self.converged), self.value


@compiled
def _evaluate(solver: Solver, program: Program, theta: Any, start: Sites, prior_weight: Array) -> Evaluation:
    def log_density(theta: Array) -> tuple[Array, Solution]:
        solution = solver(program, theta, start)
        return solution.log_evidence + solution.trace_term + prior_weight * program.log_prior(theta), solution

    (value, solution), gradient = jax.value_and_grad(log_density, has_aux=True)(theta)
    return Evaluation(theta, value, gradient, solution.log_evidence, solution.sites, solution.mean, solution.converged)


@compiled
def _exact_precision(program: Program, theta: Any) -> Array:
    return 1 / program.exact_sites(theta).variance[:, None]


def site_precision(program: Program, point: Evaluation) -> np.ndarray:
    """The size of each row's site on each output, shape (n, C)."""
    if program.likelihood.conjugate:
        return np.asarray(_exact_precision(program, point.theta))
    return np.abs(np.diagonal(point.sites.precision, axis1=1, axis2=2))


@dataclass(frozen=True, eq=False)
class Objective:
    """log p(y | θ) as a solver gives it, with log p(θ) added unless `prior` is off."""

    solver: Solver
    program: Program
    prior: bool = True

    def at(self, theta: Array, near: Evaluation | None = None) -> Evaluation:
        """The approximation at θ, started from the sites of a point nearby. If it fails, its value is -inf."""
        start = Sites.flat(*self.program.shape) if near is None else near.sites
        point = _evaluate(self.solver, self.program, np.array(theta, dtype=float), start, np.array(float(self.prior)))
        if not np.isfinite(point.value + point.gradient.sum()):
            return point._replace(value=-np.inf, gradient=np.zeros(len(theta)), sites=start, converged=False)
        return point._replace(value=float(point.value), log_evidence=float(point.log_evidence))

    @property
    def bound(self) -> np.ndarray:
        """How far from 0 each entry of θ may go."""
        return BOUND * np.maximum(1, 1 / self.program.scale)

    @cached_property
    def roles(self) -> tuple[list[Coordinate], np.ndarray]:
        """What the coordinates of θ set, and the GP's inputs."""
        return identify(self.program, self.bound)

    def units(self, theta: np.ndarray) -> np.ndarray:
        """The distance along each coordinate over which the value is smooth: 1, the prior's sd, but for a period.

        There it is the change that shifts the phase by a tenth of a cycle across the data.
        """
        units, (coordinates, X) = np.ones(len(theta)), self.roles
        for period in (each for each in coordinates if each.role == "period"):
            log_period = period.log_value(theta)
            cycles = np.ptp(X[:, period.columns[0]]) / np.exp(log_period)
            ends = [period.set(theta, log_period + side * 0.05 / max(cycles, 0.1))[period.place] for side in (-1, 1)]
            units[period.place] = np.clip(ends[1] - ends[0], 1e-8, 1.0)
        return units

    def covariance(self, mode: Evaluation) -> np.ndarray:
        """The inverse Hessian at a mode, from differences of the gradient; no axis is wider than 2 prior sds."""
        units, d = self.units(mode.theta), len(mode.theta)
        steps = 0.1 * np.diag(units)
        gradients = in_threads(lambda step: self.at(mode.theta + step, mode).gradient, [*-steps, *steps])
        behind, ahead = np.reshape(gradients, (2, d, d))
        hessian = (behind - ahead) * units / 0.2  # in those units
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        return units[:, None] * (vectors / np.maximum(np.abs(values), 0.25) @ vectors.T) * units
