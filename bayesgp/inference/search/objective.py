"""The evidence of any approximation as a function of θ."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesgp.inference.search.coordinates import Coordinate, identify
from bayesgp.inference.search.information import average_information
from bayesgp.inference.search.solution import Solver
from bayesgp.linalg import Sites
from bayesgp.posterior import Conjugate, LatentPosterior
from bayesgp.posterior.components import each_component
from bayesgp.program import Program
from bayesgp.program.reader import ModelAt
from bayesgp.utilities.arrays import Array, Latents, Theta, stacked
from bayesgp.utilities.parallel import in_threads
from bayesgp.utilities.progress import advance
from bayesgp.utilities.runtime import float64

BOUND = 12.0  # θ stays within this many prior standard deviations, or as many e-folds if that is more


class Evaluation(NamedTuple):
    """An approximation at one θ."""

    theta: np.ndarray
    value: float  # the log evidence, plus the log prior unless the search is for type-II ML
    gradient: Any  # of the value; None if it was not asked for
    log_evidence: float
    sites: Sites
    mean: Any
    converged: bool
    skew: Any = None  # these two are as in `Solution`
    skewness: float = 0.0
    at_kink: bool = False  # whether it is a maximum though its gradient is not 0

    @property
    def merit(self) -> tuple[bool, float]:
        """The order in which evaluations are preferred."""
        return bool(self.converged), self.value


def site_precision(program: Program, point: Evaluation) -> np.ndarray:
    """The size of each row's site on each output, shape (n, C)."""
    if program.likelihood.conjugate:
        return 1 / np.asarray(program.exact_sites(point.theta).variance)[:, None]
    return np.abs(np.diagonal(point.sites.precision, axis1=1, axis2=2))


def _mean(program: Program, theta: Theta, latent: LatentPosterior) -> Latents:
    return latent.mean(program, theta)


def latent_mean(program: Program, theta: Theta, latent: LatentPosterior) -> Any:
    """The mean of f at the training rows."""
    return each_component(_mean, program, stacked([(theta, latent)]))[0]


def fitted(program: Program, point: Evaluation) -> Latents:
    """The same at one evaluation, which under normal noise does not hold it."""
    return latent_mean(program, point.theta, Conjugate()) if program.likelihood.conjugate else point.mean


def slopes_and_curvatures(program: Program, theta: Theta, f: Latents) -> tuple[np.ndarray, np.ndarray]:
    """Of each row's log likelihood, shapes (n, C). Where there is no curvature, the squared slope stands for it."""
    _, slopes, hessians = map(np.asarray, program.rows(theta).derivatives(f))
    return slopes, np.diagonal(hessians, axis1=1, axis2=2) if program.likelihood.has_curvature else slopes**2


def standard_residuals(program: Program, theta: Theta, f: Latents) -> np.ndarray:
    """Pearson's residuals over their root mean square, shape (n, C), or (n, 1) if y has a location."""
    if program.likelihood.location and not program.likelihood.censored:  # robust noise hides its outliers' slopes
        loc, scale, weight = program.rows(theta).noise(f)
        found = ((program.y - loc) / scale * (weight > 0))[:, None]
    else:
        slopes, curvatures = slopes_and_curvatures(program, theta, f)
        found = slopes / np.sqrt(np.maximum(curvatures, np.median(np.abs(curvatures), axis=0)) + 1e-300)
    found = found * program.keep[:, None]
    return found / (np.sqrt(np.mean(found**2, axis=0)) + 1e-300)


@dataclass(frozen=True, eq=False)
class Objective:
    """log p(y | θ) as a solver gives it, with log p(θ) added unless `prior` is off."""

    solver: Solver
    program: Program
    prior: bool = True

    @float64
    def at(self, theta: Array, near: Any = None, with_gradient: bool = True) -> Evaluation:
        """The approximation at θ, started from the `sites` of something `near`. If it fails, its value is -inf."""
        program, theta = self.program, np.array(theta, dtype=float)
        start, model = Sites.flat(*program.shape) if near is None else near.sites, ModelAt(program, theta)
        tape = model.values.tape() if with_gradient and len(theta) else None
        found = self.solver(model, start, tape)
        advance("evaluations")
        value = float(found.log_evidence + found.trace_term + (program.log_prior(theta) if self.prior else 0.0))
        gradient = np.zeros(0) if tape is None else model.gradient(tape, self.prior)
        kept = (float(found.log_evidence), found.sites, found.mean, bool(found.converged), found.skew, found.skewness)
        point = Evaluation(theta, value, gradient if with_gradient else None, *kept)  # type: ignore[arg-type]
        if not np.isfinite(value + gradient.sum()):
            return point._replace(value=-np.inf, gradient=np.zeros(len(theta)), sites=start, converged=False)
        return point

    def values_at(self, thetas: Iterable[np.ndarray], near: Evaluation | None) -> list[Evaluation]:
        """`at` each of several θ, without the gradient."""
        return in_threads(lambda theta: self.at(theta, near, with_gradient=False), thetas, self.program.work)

    @property
    def bound(self) -> np.ndarray:
        """How far from 0 each entry of θ may go."""
        return BOUND * np.maximum(1, 1 / self.program.scale)

    @property
    def roles(self) -> tuple[list[Coordinate], np.ndarray]:
        """What the coordinates of θ set, and the GP's inputs."""
        host = self.program.host  # which other representations and other folds of the program share
        if host.roles is None:
            host.roles = identify(self.program, self.bound)
        return host.roles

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

    @property
    def has_cheap_information(self) -> bool:
        """Whether building K at another θ costs far less than a factorisation, and a prior bounds the curvature."""
        return self.program.representation.stays_on_host and self.prior

    def information(self, point: Evaluation) -> np.ndarray:
        """Roughly minus the Hessian."""
        return average_information(self.program, point.theta, point.sites, self.units(point.theta))

    def _around(self, mode: Evaluation) -> list[Evaluation]:
        """The points a step behind a mode along each coordinate, and then those a step ahead.

        A step is a tenth of a unit, or less if the value is not yet quadratic there, as at a narrow peak.
        """

        def pair(step: np.ndarray) -> list[Evaluation]:
            for _ in range(4):
                behind, ahead = (self.at(mode.theta + side * step, mode) for side in (-1, 1))
                fall = mode.value - (behind.value + ahead.value) / 2
                if fall < 0.5 or abs((behind.gradient - ahead.gradient) @ step / 4 / fall - 1) < 0.1:
                    break
                step = step / 5
            return [behind, ahead]

        pairs = in_threads(pair, 0.1 * np.diag(self.units(mode.theta)), self.program.work)
        return [each[side] for side in (0, 1) for each in pairs]

    def covariance(self, mode: Evaluation) -> np.ndarray:
        """The inverse Hessian at a mode, from the gradients around it; no axis is wider than 2 prior sds."""
        units, d = self.units(mode.theta), len(mode.theta)
        if self.has_cheap_information and mode.gradient is not None:  # which tells how short a one-sided step must be
            steps = np.diag(0.05 * np.diag(self.information(mode)) ** -0.5)
            around = [mode] * d + [self.at(mode.theta + step, mode) for step in steps]
        else:
            around = self._around(mode)
        behind, ahead = np.reshape([point.gradient for point in around], (2, d, d))
        widths = np.array([around[d + j].theta[j] - around[j].theta[j] for j in range(d)])
        hessian = (behind - ahead) * np.outer(units / widths, units)  # in those units
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        return units[:, None] * (vectors / np.maximum(np.abs(values), 0.25) @ vectors.T) * units
