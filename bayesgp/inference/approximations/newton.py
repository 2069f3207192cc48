"""The mode of f by damped Newton steps. Rasmussen & Williams (2006), algorithm 3.1.

This one solver runs inside compiled code and on the host, with a factorisation or with conjugate gradients.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from bayesgp.covariance import LatentPoint, Sites
from bayesgp.covariance.algebra import in_turn
from bayesgp.utilities.arrays import Array, Flag, Latents, RowMatrices
from bayesgp.utilities.runtime import empty_like


class NewtonSystem(Protocol):
    def newton_step(self, point: LatentPoint, slope: Latents) -> LatentPoint:
        """(K⁻¹ + W)⁻¹ (slope - K⁻¹f) at a point f. NaN if that matrix is not positive definite."""


class ModeProblem(Protocol):
    """Maximise log p(y | f) - ½ fᵀK⁻¹f."""

    def log_liks(self, f: Latents, step: Latents, lengths: Array) -> Array:
        """log p(y | f + length · step) for each length."""

    def derivatives(self, f: Latents) -> tuple[Latents, RowMatrices]:
        """The gradient of log p(y | f), and minus its Hessian by row."""

    def factorise(self, sites: Sites) -> NewtonSystem:
        """The system with the sites' precision as W."""


class Iterate(NamedTuple):
    steps: Array | int
    point: LatentPoint
    sites: Sites  # the next step maximises the prior times these
    exact: Flag  # whether they hold the true curvature at the point
    system: Any  # the last that was factorised
    converged: Flag = False
    stalled: Flag = False  # no length of an exact step gained anything


def absolute(W: RowMatrices) -> RowMatrices:
    """Each row's matrix with its eigenvalues made positive."""
    xp: Any = W.__array_namespace__()
    if W.shape[1] == 1:
        return xp.abs(W)
    values, vectors = in_turn(xp.linalg.eigh, W) if isinstance(W, jax.Array) else xp.linalg.eigh(W)
    return (vectors * abs(values)[:, None]) @ vectors.mT


def _host_loop(unfinished: Callable[[Iterate], Flag], advance: Callable[[Iterate], Iterate], state: Iterate) -> Iterate:
    while unfinished(state):
        state = advance(state)
    return state


@dataclass(frozen=True)
class Newton:
    """Where negative curvature leaves no maximum to step to, the step uses |W|."""

    # All are tried at once. Long steps cross the flat tails of robust noise, and tiny ones tame exp(t).
    lengths: tuple[float, ...] = (1.0, 0.0, 2.0, 4.0, *0.7 ** np.arange(1, 9), *0.25 ** np.arange(3, 23))
    tolerance: float = 1e-12  # on the Newton decrement, in nats; the gradient in θ needs the mode this closely
    max_steps: int = 300  # steps with |W| converge only linearly
    reuses: int = 0  # further steps with each factorisation, which pay where that is costly

    def _step(self, problem: ModeProblem, state: Iterate) -> Iterate:
        point, slope = state.point, state.sites.slope(state.point.f)
        xp: Any = slope.__array_namespace__()
        step = state.system.newton_step(point, slope)
        failed = ~xp.isfinite(xp.sum(step.f))
        step = LatentPoint(*(xp.where(failed, 0.0, part) for part in step))
        along, bend = xp.sum(step.weights * point.dual), xp.sum(step.weights * step.dual)
        decrement = xp.abs(xp.sum(step.f * slope) - along)

        short = xp.minimum(1.0, 1 / (xp.max(xp.abs(step.f)) + 1e-300))  # where W is nearly 0, the step is astronomical
        lengths = xp.concatenate([xp.asarray(self.lengths), short * xp.asarray([1.0, 8.0])])
        gains = problem.log_liks(point.f, step.f, lengths) - lengths * along - 0.5 * lengths**2 * bend
        exact = ~failed & state.exact
        near = exact & (decrement < 1e-6)  # the gains differ by less than their rounding
        length = xp.where(near, 1.0, lengths[xp.argmax(xp.nan_to_num(gains, nan=-np.inf))])
        point = point.moved(step, length)

        gradient, W = problem.derivatives(point.f)
        sites = Sites.through(point.f, gradient, xp.where(failed, absolute(W), W))
        converged = exact & (decrement < self.tolerance)
        return Iterate(state.steps + 1, point, sites, ~failed, state.system, converged, exact & (length == 0))

    def solve(self, problem: ModeProblem, start: LatentPoint, sites: Sites | None = None) -> Iterate:
        """The mode. The first step heads for the mean under `sites`, such as those of a nearby problem."""
        exact, traced = sites is None, isinstance(start.f, jax.Array)
        loop: Any = jax.lax.while_loop if traced else _host_loop
        if sites is None:
            sites = Sites.through(start.f, *problem.derivatives(start.f))

        def may_reuse(state: Iterate) -> Any:
            return ~state.converged & state.exact & (state.steps < self.reuses)

        def iterate(state: Iterate) -> Iterate:
            state = self._step(problem, state._replace(system=problem.factorise(state.sites)))
            if not self.reuses:
                return state
            last = loop(may_reuse, lambda state: self._step(problem, state), state._replace(steps=0))
            return state._replace(point=last.point, sites=last.sites, exact=last.exact)

        def unfinished(state: Iterate) -> Any:
            return ~(state.converged | state.stalled) & (state.steps < self.max_steps)

        system = empty_like(problem.factorise, sites) if traced else None
        return loop(unfinished, iterate, Iterate(0, start, sites, exact, system, np.False_, np.False_))
