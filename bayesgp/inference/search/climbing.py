"""The climb from one value of θ to a maximum of the evidence, by SciPy's optimisers. Nocedal & Wright (2006).

Each evaluation starts its solver from the best point so far, and that point is the result.
"""

import contextlib
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from bayesgp.inference.search.coordinates import informing_counts
from bayesgp.inference.search.objective import Evaluation, Objective

FAILED = 1e300  # the loss where the evidence is not finite
NEAR = 0.5  # prior sds, over which the change in the gradient tells the curvature at the end of a step
FLAT = 0.02  # nats across a simplex, at which it has found its maximum


class _Climb:
    """An objective that remembers its best point."""

    def __init__(self, objective: Objective, start: Evaluation) -> None:
        self.objective = objective
        self.best = start if start.gradient is not None else objective.at(start.theta, start)

    def at(self, theta: np.ndarray) -> Evaluation:
        if np.allclose(theta, self.best.theta, rtol=0, atol=1e-13):
            return self.best
        point = self.objective.at(theta, self.best)
        self.best = max(self.best, point, key=lambda each: each.merit)
        return point


def nearest_maximum(
    objective: Objective, start: Evaluation, tolerance: float, is_known: Callable[[Evaluation], bool]
) -> Evaluation:
    """By L-BFGS, until the gradient is under `tolerance`, or the best point is on a hill that `is_known`."""
    climb, units = _Climb(objective, start), objective.units(start.theta)
    for place, count in objective.program.kept(informing_counts).items():
        # Left in the prior's units, the curvature of an sd that many values inform would dwarf the others'.
        units[place] = min(1.0, (2 / count) ** 0.5 / objective.program.scale[place])
    shrink = max(1.0, float(np.linalg.norm(climb.best.gradient * units))) ** -0.5  # the first step is a unit at most
    scale = shrink * units

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        point = climb.at(x * scale)
        if point.value == -np.inf:  # a wall that the line search can back away from
            step = x - climb.best.theta / scale
            height = 10 + abs(step @ (climb.best.gradient * scale)) - climb.best.value
            return height, 20 * step / (step @ step + 1e-300)
        return -point.value, -point.gradient * scale

    def stop_if_known(_: np.ndarray) -> None:
        if is_known(climb.best):
            raise StopIteration

    bounds = np.outer(objective.bound / scale, [-1, 1])
    options = {"ftol": 1e-6 * tolerance / max(1, len(start.mean)), "gtol": tolerance * shrink}
    options |= {"maxiter": 300, "maxls": 8, "maxcor": 30}
    first = start.theta / scale
    minimize(loss, first, jac=True, bounds=bounds, method="L-BFGS-B", options=options, callback=stop_if_known)
    return climb.best


def with_known_curvature(
    objective: Objective,
    start: Evaluation,
    root: np.ndarray,
    tolerance: float,
    steps: int = 300,
    least_step: float = 1e-4,
) -> Evaluation:
    """By BFGS over x, where θ = start + root x. With root rootᵀ near the inverse Hessian, a few steps suffice.

    That is known from a like problem, such as the same model on other rows. `tolerance` is for the gradient in x.
    """
    climb = _Climb(objective, start)

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        point = climb.at(np.clip(start.theta + root @ x, -objective.bound, objective.bound))
        return min(-point.value, FAILED), -point.gradient @ root

    options = {"gtol": tolerance, "maxiter": steps, "xrtol": least_step}
    with np.errstate(all="ignore"):
        minimize(loss, np.zeros(len(root)), jac=True, method="BFGS", options=options)
    return climb.best


def by_scoring(objective: Objective, start: Evaluation, tolerance: float) -> Evaluation:
    """By Newton's method in a trust region, on the average information, where a factorisation costs far more than K.

    It ends once the step that is left is under `tolerance` posterior sds. The last step corrects that matrix, by BFGS.
    """
    climb, units = _Climb(objective, start), objective.units(start.theta)
    seen: dict[bytes, Evaluation] = {}
    path: list[Evaluation] = []

    def at(x: np.ndarray) -> Evaluation:
        if x.tobytes() not in seen:
            seen[x.tobytes()] = climb.at(np.clip(x * units, -objective.bound, objective.bound))
        return seen[x.tobytes()]

    def hessian(x: np.ndarray) -> np.ndarray:
        point = at(x)
        if point is not climb.best:  # SciPy asks at a point that it goes on to reject
            return np.eye(len(x))
        found = objective.information(point)
        if path:
            step, change = point.theta - path[-1].theta, path[-1].gradient - point.gradient
            pushed = found @ step
            if step @ change > 0 and np.abs(step / units).max() < NEAR:
                found += np.outer(change, change) / (step @ change) - np.outer(pushed, pushed) / (step @ pushed)
        path.append(point)
        if point.gradient @ np.linalg.solve(found, point.gradient) < tolerance**2:
            raise StopIteration
        return found * np.outer(units, units)

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        return min(-at(x).value, FAILED), -at(x).gradient * units

    with contextlib.suppress(StopIteration):
        options = {"gtol": 0.0, "maxiter": 50, "max_trust_radius": 4.0}
        minimize(loss, start.theta / units, jac=True, hess=hessian, method="trust-exact", options=options)
    return climb.best


def without_gradients(objective: Objective, start: Evaluation) -> Evaluation:
    """By Nelder and Mead's simplex, which also finds a maximum at a kink."""
    climb, d = _Climb(objective, start), len(start.theta)

    def loss(theta: np.ndarray) -> float:
        return min(-climb.at(theta).value, FAILED)

    simplex = start.theta + np.r_[np.zeros((1, d)), 0.1 * np.diag(objective.units(start.theta))]
    options = {"initial_simplex": simplex, "xatol": 2e-3, "fatol": FLAT, "maxfev": 100 * d}
    found = minimize(loss, start.theta, method="Nelder-Mead", options=options)
    is_best = -found.fun < climb.best.value + FLAT  # the simplex may have closed on a point that did not converge
    return climb.best._replace(at_kink=bool(found.success and is_best))
