"""The one outer loop: the evidence of any approximation as a function of θ, and its maximum."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.optimize import minimize

from bayesgp.approximate.solution import Solution, Solver
from bayesgp.arrays import Array
from bayesgp.covariance import Sites
from bayesgp.errors import Doubt, InputError
from bayesgp.program import Program
from bayesgp.runtime import compiled, in_threads

REACH = 12.0  # the search stays within this many prior standard deviations, or as many e-folds if that is more
STEEP = 0.3  # a gradient, in nats for each prior standard deviation, that no maximum has
CONFLICT = 4.0  # prior standard deviations: a maximum so far out may have rivals as far out
SUBSET = 400  # rows on which the search for a large dense fit begins
LARGE = 1e9  # n r² C³ beyond which one evaluation is dear enough to search from one start only


class Evaluation(NamedTuple):
    """An approximation at one θ."""

    theta: np.ndarray
    value: float  # the log evidence, plus the log prior unless the search is for type-II ML
    gradient: np.ndarray  # of the value
    log_evidence: float
    sites: Sites
    mean: Any
    converged: bool


@compiled
def _evaluate(solver: Solver, program: Program, theta: Any, start: Sites, prior_weight: Array) -> Evaluation:
    def log_density(theta: Array) -> tuple[Array, Solution]:
        solution = solver(program, theta, start)
        return solution.log_evidence + prior_weight * program.log_prior(theta), solution

    (value, solution), gradient = jax.value_and_grad(log_density, has_aux=True)(theta)
    return Evaluation(theta, value, gradient, *solution)


class Objective(NamedTuple):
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
        return REACH * np.maximum(1, 1 / self.program.scale)

    @property
    def is_large(self) -> bool:
        (n, C), r = self.program.shape, self.program.rank
        return n * r**2 * C**3 > LARGE or n > 10_000

    def maximise(self, start: Evaluation, tolerance: float, known: list[Evaluation]) -> Evaluation:
        """The nearest maximum, by L-BFGS. The search ends early if it joins one that is `known`."""
        best = start
        unit = 1 / max(1.0, float(np.linalg.norm(start.gradient))) ** 0.5  # the first step is one prior sd at most

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal best
            point = best if np.allclose(x * unit, best.theta, rtol=0, atol=1e-13) else self.at(x * unit, best)
            best = max(best, point, key=_merit)
            if point.value == -np.inf:  # a wall that the line search can back away from
                step = x - best.theta / unit
                return 10 + abs(step @ best.gradient) * unit - best.value, 20 * step / (step @ step + 1e-300)
            return -point.value, -point.gradient * unit

        def stop_if_known(_: np.ndarray) -> None:
            if any(_same_mode(best, other) for other in known):
                raise StopIteration

        bounds = np.c_[-self.bound, self.bound] / unit
        options = {"ftol": 1e-6 * tolerance / max(1, len(start.mean)), "gtol": tolerance * unit, "maxiter": 300}
        options |= {"maxls": 8, "maxcor": 30}
        minimize(
            loss,
            start.theta / unit,
            jac=True,
            bounds=bounds,
            method="L-BFGS-B",
            options=options,
            callback=stop_if_known,
        )
        return best

    def maxima(self, starts: int | None, rng: np.random.Generator, tolerance: float = 1e-3) -> list[Evaluation]:
        """Distinct local maxima, best first, from the prior's centre and the best of a wide screen around it."""
        d = self.program.size
        if d and self.is_large and (part := _thinned(self.program)) is not None:
            return [self.refine(self._replace(program=part), starts, rng, tolerance)]
        points = [self.at(np.zeros(d))]
        if d and starts != 1:
            count = (4 if self.is_large else 12) if starts is None else 4 * starts
            screen = rng.permuted(np.tile(np.linspace(-3.5, 2, count), (d, 1)), axis=1).T / max(1, d / 4) ** 0.5
            points += sorted((self.at(theta, points[0]) for theta in screen), key=_merit, reverse=True)
        if self.is_large:
            points.sort(key=_merit, reverse=True)
        points = [point for point in points if point.value > -np.inf][: starts or (1 if self.is_large else 3)]
        if not points:
            raise InputError(
                "The evidence is not finite at any hyperparameters tried. Check that fixed values and priors are in "
                "the units of the data, and that the kernel is positive definite."
            )
        found: list[Evaluation] = []

        def explore(point: Evaluation) -> None:
            mode = self.maximise(point, tolerance, found) if d else point
            if not any(_same_mode(mode, other) for other in found):
                found.append(mode)

        for point in points:
            explore(point)
        best = max(found, key=_merit).theta
        if starts is None and not self.is_large and 1 < d <= 6 and CONFLICT < np.abs(best).max() < self.bound.min():
            for theta in np.abs(best).max() * np.eye(d):  # another hyperparameter might take the strain
                if (point := self.at(theta)).value > -np.inf:
                    explore(point)
        return sorted(found, key=_merit, reverse=True)

    def refine(self, part: "Objective", starts: int | None, rng: np.random.Generator, tolerance: float) -> Evaluation:
        """The maximum, by BFGS from the maximum and the curvature on part of the rows, where steps are cheap."""
        guesses = part.maxima(starts, rng, 0.05)
        tried = [(self.at(guess.theta), guess) for guess in guesses[:2]]
        best, guess = max(tried, key=lambda pair: _merit(pair[0]))
        if best.value == -np.inf:
            best = self.at(np.zeros(len(best.theta)))
        values, vectors = np.linalg.eigh(part.covariance(guess))
        share = part.program.shape[0] / self.program.shape[0]
        # The curvature grows as n for a noise scale and hardly at all for an amplitude, so take √n.
        root, origin = vectors * np.sqrt(values * share**0.5), best.theta

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal best
            point = self.at(np.clip(origin + root @ x, -self.bound, self.bound), best) if x.any() else best
            best = max(best, point, key=_merit)
            return min(-point.value, 1e300), -point.gradient @ root

        options = {"gtol": max(tolerance, 5e-3), "maxiter": 10 + 3 * len(origin), "xrtol": 1e-4}
        found = minimize(loss, 0 * origin, jac=True, method="BFGS", options=options)
        return best if found.success else self.maximise(best, tolerance, [])

    def _slope(self, point: Evaluation) -> float:
        """The steepest gradient that no bound holds back."""
        return float(np.max(np.abs(point.gradient) * (np.abs(point.theta) < 0.999 * self.bound), initial=0))

    def polish(self, mode: Evaluation) -> Evaluation:
        """Where gradients fail, as when Huber's curvature jumps, finish by Nelder and Mead's simplex."""
        d, best = len(mode.theta), mode
        if self._slope(mode) < STEEP or d > 8 or self.is_large:
            return mode

        def loss(theta: np.ndarray) -> float:
            nonlocal best
            point = self.at(theta, best)
            best = max(best, point, key=_merit)
            return min(-point.value, 1e300)

        simplex = mode.theta + np.r_[np.zeros((1, d)), 0.1 * np.eye(d)]
        options = {"initial_simplex": simplex, "xatol": 2e-3, "fatol": 0.02, "maxfev": 100 * d}
        found = minimize(loss, mode.theta, method="Nelder-Mead", options=options)
        settled = found.success and -found.fun < best.value + 0.02  # and not at a point that did not converge
        return best._replace(gradient=0 * best.gradient) if settled else best

    def doubts(self, mode: Evaluation) -> list[Doubt]:
        """Why a maximum should not be trusted, if so."""
        found, remedy = [], "Use hyper='integrate' or bg.NUTS(), or fix it." if self.prior else "Use hyper='map'."
        far = np.abs(mode.theta) > (
            0.999 * self.bound if self.prior else np.minimum(self.bound / 2, 6 / self.program.scale)
        )
        for name, where in self.program.layout.slices.items():
            if far[where].any():
                message = f"The estimate of {name!r} runs to a boundary: the data do not pin it down. {remedy}"
                found.append(Doubt("boundary", message))
        if self._slope(mode) > STEEP * max(1, self.program.shape[0] / 100) and not self.program.likelihood.noise_free:
            message = "The search for the hyperparameters stopped short of a maximum. Try more starts, or bg.NUTS()."
            found.append(Doubt("search_not_converged", message, gradient=self._slope(mode)))
        return found

    def covariance(self, mode: Evaluation) -> np.ndarray:
        """The inverse Hessian at a maximum, from differences of the gradient; no axis is wider than 2 prior sds."""
        d = len(mode.theta)
        steps = 0.1 * np.eye(d)
        gradients = np.reshape(
            in_threads(lambda s: self.at(mode.theta + s, mode).gradient, [*-steps, *steps]), (2, d, d)
        )
        hessian = (gradients[0] - gradients[1]) / 0.2
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        return vectors / np.maximum(np.abs(values), 0.25) @ vectors.T


def _thinned(program: Program) -> Program | None:
    """The program on a random `SUBSET` of the rows; None if that is no saving, or would change the model."""
    n, likelihood = len(program.X), program.likelihood
    if n < 2 * SUBSET or likelihood.no_new_y or likelihood.noise_free or not program.representation.exact:
        return None
    return program.on_rows(np.random.default_rng(0).permutation(n)[:SUBSET])


def _merit(point: Evaluation) -> tuple[bool, float]:
    return bool(point.converged), point.value


def _same_mode(point: Evaluation, mode: Evaluation) -> bool:
    return point.value <= mode.value + 1e-3 and bool(np.max(np.abs(point.theta - mode.theta), initial=0) < 0.15)
