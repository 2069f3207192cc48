"""The mode of f by damped Newton steps. Rasmussen & Williams (2006), algorithm 3.1.

This one solver serves a factorisation, conjugate gradients and the kernel machines.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayesgp.linalg import LatentPoint, Sites
from bayesgp.utilities.arrays import Array, Latents, RowMatrices, Scalar


class NewtonSystem(Protocol):
    def newton_step(self, point: LatentPoint, slope: Latents) -> LatentPoint:
        """(K⁻¹ + W)⁻¹ (slope - K⁻¹f) at a point f. NaN if that matrix is not positive definite."""


class ModeProblem(Protocol):
    """Maximise log p(y | f) - ½ fᵀK⁻¹f."""

    def log_liks(self, f: Latents, step: Latents, lengths: Array) -> Array:
        """log p(y | f + length · step) for each length."""

    def derivatives(self, f: Latents) -> tuple[Scalar, Latents, RowMatrices]:
        """log p(y | f), its gradient, and minus its Hessian by row."""

    def factorise(self, sites: Sites) -> NewtonSystem:
        """The system with the sites' precision as W."""


class Iterate(NamedTuple):
    """A point, with what the likelihood is there."""

    point: LatentPoint
    log_lik: Any
    slope: Latents
    sites: Sites  # the next step maximises the prior times these
    is_true: bool  # whether they hold the true curvature at the point
    system: Any = None  # the last that was factorised
    converged: bool = False
    stalled: bool = False  # no length of a true step gained anything


def absolute(W: RowMatrices) -> RowMatrices:
    """Each row's matrix with its eigenvalues made positive."""
    if W.shape[1] == 1 or not np.isfinite(W).all():
        return np.abs(W)
    values, vectors = np.linalg.eigh(W)
    return (vectors * abs(values)[:, None]) @ vectors.mT


def _at(problem: ModeProblem, point: LatentPoint, system: Any = None) -> Iterate:
    log_lik, slope, W = problem.derivatives(point.f)
    return Iterate(point, log_lik, slope, Sites.through(point.f, slope, W), True, system)


@dataclass(frozen=True)
class Newton:
    """Where negative curvature leaves no maximum to step to, the step uses |W|."""

    # If a whole step does not gain what it promised, all these are tried at once. Long steps cross the flat tails of
    # robust noise, and tiny ones tame exp(t).
    lengths: tuple[float, ...] = (1.0, 0.0, 2.0, 4.0, *0.7 ** np.arange(1, 9), *0.25 ** np.arange(3, 23))
    tolerance: float = 1e-12  # on the Newton decrement, in nats; the gradient in θ needs the mode this closely
    max_steps: int = 300  # steps with |W| converge only linearly
    reuses: int = 0  # further steps with each factorisation, which pay where that is costly

    def _step(self, problem: ModeProblem, state: Iterate, system: NewtonSystem) -> Iterate:
        point, slope = state.point, state.slope
        step = system.newton_step(point, slope)
        if not np.isfinite(step.f.sum()):
            state = _at(problem, point, system)
            return state._replace(
                sites=Sites.through(point.f, state.slope, absolute(state.sites.precision)), is_true=False
            )
        along, bend = float(np.vdot(step.weights, point.dual)), float(np.vdot(step.weights, step.dual))
        decrement = abs(float(np.vdot(step.f, slope)) - along)
        if state.is_true:
            whole = _at(problem, point.moved(step, 1.0), system)
            gain = whole.log_lik - state.log_lik - along - 0.5 * bend
            if (
                decrement < 1e-6 or 0.7 * decrement < 2 * gain < 1.2 * decrement
            ):  # nearer than that, gains are lost in rounding
                return whole._replace(converged=bool(decrement < self.tolerance))
        short = min(1.0, 1 / (np.abs(step.f).max() + 1e-300))  # where W is nearly 0, the step is astronomical
        lengths = np.array([*self.lengths, short, 8 * short])
        gains = problem.log_liks(point.f, step.f, lengths) - lengths * along - 0.5 * lengths**2 * bend
        length = lengths[np.argmax(np.where(np.isnan(gains), -np.inf, gains))]
        return _at(problem, point.moved(step, length), system)._replace(stalled=state.is_true and length == 0)

    def solve(self, problem: ModeProblem, start: LatentPoint, sites: Sites | None = None) -> Iterate:
        """The mode. The first step heads for the mean under `sites`, such as those of a nearby problem."""
        state = _at(problem, start) if sites is None else Iterate(start, np.nan, sites.slope(start.f), sites, False)
        for _ in range(self.max_steps):
            system, was_true = problem.factorise(state.sites), state.is_true
            state = self._step(problem, state, system)
            if (
                state.converged
                or state.stalled
                or not (was_true or state.is_true or np.isfinite(state.log_lik + state.slope.sum()))
            ):
                break
            for _ in range(self.reuses):
                if state.converged or not state.is_true:
                    break
                state = self._step(problem, state, system)
            state = state._replace(converged=False, stalled=False)  # only a new factorisation can tell
        return state
