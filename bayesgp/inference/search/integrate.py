"""The integral of an approximation over θ: a grid in up to three dimensions, importance sampling beyond."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import logsumexp, softmax

from bayesgp.inference.search.modes import basins, proposal
from bayesgp.inference.search.objective import Evaluation, Objective
from bayesgp.inference.search.student import StudentMixture, StudentT
from bayesgp.posterior.results import Rule
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import Doubt
from bayesgp.utilities.parallel import in_threads
from bayesgp.utilities.progress import step

STEPS = {1: 0.4, 2: 0.7, 3: 1.0}  # of the grid, in posterior standard deviations, by dimension
DROP = 8.0  # the grid grows until the log density has fallen by this much
MAX_POINTS = 5000


class Integral(NamedTuple):
    """Points with their weights, and the log of the integral."""

    points: list[Evaluation]
    weights: np.ndarray
    value: float
    se: float
    rule: Rule
    doubts: list[Doubt]
    basins: int = 1


def _values(points: list[Evaluation]) -> np.ndarray:
    return np.array([point.value for point in points])


@dataclass(frozen=True, eq=False, kw_only=True)
class _Share(Objective):
    """An objective times one basin's share of a mixture. Over all basins these add up to the objective."""

    mixture: StudentMixture
    basin: int

    def at(self, theta: Array, near: Any = None, with_gradient: bool = True) -> Evaluation:
        point = super().at(theta, near, with_gradient)
        return point._replace(value=point.value + float(self.mixture.log_share(point.theta, self.basin)))


@step("integrating over the hyperparameters", "evaluations")
def over_hyperparameters(objective: Objective, modes: list[Evaluation], rng: np.random.Generator) -> Integral:
    """The integral over θ: the sum of those over its basins, each by a rule that suits its shape."""
    found, parts = basins(objective, modes), []
    for k, basin in enumerate(found):
        share = _Share(objective.solver, objective.program, objective.prior, mixture=proposal(found), basin=k)
        if objective.program.size in STEPS:
            parts.append(grid(share, basin.modes, basin.covariance))
        else:
            parts.append(importance(share, basin.modes, basin.covariance, rng))
    values = np.array([part.value for part in parts])
    masses = softmax(values)
    return Integral(
        points=[point for part in parts for point in part.points],
        weights=np.concatenate([mass * part.weights for mass, part in zip(masses, parts)]),
        value=logsumexp(values),
        se=float(np.linalg.norm(masses * [part.se for part in parts])),
        rule=parts[0].rule,
        doubts=[doubt for mass, part in zip(masses, parts) if mass > 0.05 for doubt in part.doubts][:1],
        basins=len(found),
    )


def grid(objective: Objective, modes: list[Evaluation], covariance: np.ndarray) -> Integral:
    """The trapezoid rule along the principal axes, on a grid that grows outwards from every maximum.

    The error is estimated from the two halves of a chessboard colouring, plus the mass on the rim.
    Rue, Martino & Chopin (2009), section 3.1.
    """
    d, origin = len(covariance), modes[0].theta
    for mode in modes[1:]:  # the steps must suit the narrowest peak in every direction
        if mode.value > modes[0].value - DROP / 2:
            widths, basis = linalg.eigh(objective.covariance(mode), covariance)
            covariance = (covariance @ basis * np.minimum(widths, 1)) @ (covariance @ basis).T
    values, vectors = np.linalg.eigh(covariance)
    axes = vectors * np.sqrt(values) * STEPS[d]

    def at(item: tuple[tuple[int, ...], Evaluation]) -> Evaluation:
        return objective.at(origin + axes @ item[0], item[1], with_gradient=False)

    seen: dict[tuple[int, ...], Evaluation] = {}
    wave = {tuple(np.round(np.linalg.solve(axes, mode.theta - origin)).astype(int)): mode for mode in reversed(modes)}
    while wave and len(seen) < MAX_POINTS:
        found = dict(zip(wave, in_threads(at, wave.items(), objective.program.work)))
        seen |= found
        around = [(cell, point) for cell, point in found.items() if point.value > modes[0].value - DROP]
        steps = np.r_[np.eye(d, dtype=int), -np.eye(d, dtype=int)]
        wave = {near: point for cell, point in around for step in steps if (near := tuple(cell + step)) not in seen}
    points = list(seen.values())
    log_densities = _values(points)
    weights = softmax(log_densities)
    se = abs(weights @ np.array([(-1) ** (sum(cell) % 2) for cell in seen])) / 2
    se += weights[log_densities <= modes[0].value - DROP].sum()
    doubts = []
    if wave or se > 0.2:
        message = "The grid over the hyperparameters did not cover their posterior. Use bg.NUTS()."
        doubts.append(Doubt("integration", message, se=se))
    return Integral(points, weights, logsumexp(log_densities) + np.linalg.slogdet(axes)[1], se, "quadrature", doubts)


def importance(
    objective: Objective, modes: list[Evaluation], covariance: np.ndarray, rng: np.random.Generator
) -> Integral:
    """Adaptive multiple importance sampling from Student-t proposals. Cornuet, Marin, Mira & Robert (2012)."""
    proposals, points = [StudentT.of(modes[0].theta, 1.2 * covariance)], []

    def at(theta: np.ndarray) -> Evaluation:
        nearest = min(modes, key=lambda mode: float(np.sum((mode.theta - theta) ** 2)))
        return objective.at(theta, nearest, with_gradient=False)

    for _ in range(10):
        points += in_threads(at, proposals[-1].sample(rng, 200), objective.program.work)
        theta = np.array([point.theta for point in points])
        mixed = logsumexp([each.log_density(theta) for each in proposals], axis=0) - np.log(len(proposals))
        log_weights = _values(points) - mixed
        smoothed, k = arviz_adapter.pareto_smooth(log_weights)
        weights = softmax(smoothed)
        ess = 1 / np.sum(weights**2)
        if ess > 300 and k < 0.7:
            break
        proposals.append(proposals[-1].refitted(theta, weights, ess))
    doubts = []
    if k > 0.7 or ess < 100:
        message = (
            f"Importance sampling over {len(covariance)} hyperparameters is unreliable (Pareto k {k:.2f}, {ess:.0f} "
            "effective draws). Use bg.NUTS()."
        )
        doubts.append(Doubt("integration", message, pareto_k=float(k), ess=ess))
    se = np.sqrt(max(np.sum(softmax(log_weights) ** 2) - 1 / len(points), 0.0))
    return Integral(points, weights, logsumexp(log_weights) - np.log(len(points)), se, "importance sampling", doubts)
