"""The integral of an approximation over θ: a grid in up to three dimensions, importance sampling beyond."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import logsumexp, softmax

from bayesgp.approximate.outer import Point, Surface
from bayesgp.approximate.student import Student
from bayesgp.posterior import adapter
from bayesgp.runtime import in_threads

STEPS = {1: 0.4, 2: 0.7, 3: 1.0}  # of the grid, in posterior standard deviations, by dimension
DROP = 8.0  # the grid grows until the log density has fallen by this much
MAX_POINTS = 5000


class Integral(NamedTuple):
    """Points with their weights, and the log of the integral."""

    points: list[Point]
    weights: np.ndarray
    value: float
    se: float
    rule: str
    doubts: list[str]


def _heights(points: list[Point]) -> np.ndarray:
    return np.array([point.height for point in points])


def grid(surface: Surface, tops: list[Point], covariance: np.ndarray) -> Integral:
    """The trapezoid rule along the principal axes, on a grid that grows outwards from every maximum.

    The error is estimated from the two halves of a chessboard colouring, plus the mass on the rim.
    Rue, Martino & Chopin (2009), section 3.1.
    """
    d, origin = len(covariance), tops[0].theta
    for top in tops[1:]:  # the steps must suit the narrowest peak in every direction
        if top.height > tops[0].height - DROP / 2:
            widths, basis = linalg.eigh(surface.covariance(top), covariance)
            covariance = (covariance @ basis * np.minimum(widths, 1)) @ (covariance @ basis).T
    values, vectors = np.linalg.eigh(covariance)
    axes = vectors * np.sqrt(values) * STEPS[d]
    seen: dict[tuple[int, ...], Point] = {}
    wave = {tuple(np.round(np.linalg.solve(axes, top.theta - origin)).astype(int)): top for top in reversed(tops)}
    while wave and len(seen) < MAX_POINTS:
        found = dict(zip(wave, in_threads(lambda item: surface.at(origin + axes @ item[0], item[1]), wave.items())))
        seen |= found
        around = [(cell, point) for cell, point in found.items() if point.height > tops[0].height - DROP]
        steps = np.r_[np.eye(d, dtype=int), -np.eye(d, dtype=int)]
        wave = {near: point for cell, point in around for step in steps if (near := tuple(cell + step)) not in seen}
    points = list(seen.values())
    heights = _heights(points)
    weights = softmax(heights)
    se = abs(weights @ np.array([(-1) ** (sum(cell) % 2) for cell in seen])) / 2
    se += weights[heights <= tops[0].height - DROP].sum()
    doubts = ["The grid over the hyperparameters did not cover their posterior. Use bg.NUTS()."] * bool(
        wave or se > 0.2
    )
    return Integral(points, weights, logsumexp(heights) + np.linalg.slogdet(axes)[1], se, "quadrature", doubts)


def importance(surface: Surface, tops: list[Point], covariance: np.ndarray, rng: np.random.Generator) -> Integral:
    """Adaptive multiple importance sampling from Student-t proposals. Cornuet, Marin, Mira & Robert (2012)."""
    proposals, points = [Student.of(tops[0].theta, 1.2 * covariance)], []

    def at(theta: np.ndarray) -> Point:
        return surface.at(theta, min(tops, key=lambda top: float(np.sum((top.theta - theta) ** 2))))

    for _ in range(10):
        points += in_threads(at, proposals[-1].sample(rng, 200))
        theta = np.array([point.theta for point in points])
        mixed = logsumexp([proposal.log_density(theta) for proposal in proposals], axis=0) - np.log(len(proposals))
        log_weights = _heights(points) - mixed
        smoothed, k = adapter.pareto_smooth(log_weights)
        weights = softmax(smoothed)
        ess = 1 / np.sum(weights**2)
        if ess > 300 and k < 0.7:
            break
        proposals.append(proposals[-1].refitted(theta, weights, ess))
    doubts = [
        f"Importance sampling over {len(covariance)} hyperparameters is unreliable (Pareto k {k:.2f}, {ess:.0f} "
        "effective draws). Use bg.NUTS()."
    ] * bool(k > 0.7 or ess < 100)
    se = np.sqrt(max(np.sum(softmax(log_weights) ** 2) - 1 / len(points), 0.0))
    return Integral(points, weights, logsumexp(log_weights) - np.log(len(points)), se, "importance sampling", doubts)
