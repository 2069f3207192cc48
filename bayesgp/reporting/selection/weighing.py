"""A model's evidence on all rows, with its hyperparameters integrated out about their mode. Tierney & Kadane (1986)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from bayesgp.fits import Fit
from bayesgp.inference.approximations import EP, Approximation, Laplace
from bayesgp.inference.representation import represented, starting_at
from bayesgp.inference.search.climbing import with_known_curvature
from bayesgp.inference.search.maxima import Search
from bayesgp.inference.search.objective import Evaluation, Objective
from bayesgp.linalg.algebra import LOG_2PI
from bayesgp.posterior.curvature import NODE, Curvature
from bayesgp.prediction import summary
from bayesgp.prediction.state import FitState
from bayesgp.program import Program
from bayesgp.reporting.choosing import Bound

PRECISION = 0.05  # the gradient at which a search stops, with a few thousandths of a nat left to gain
NEAR, STEPS = 0.15, 12  # the same in posterior sds for a climb from a like model's mode; and its most steps
FAR = 15.0  # nats behind the best mode, beyond which another has no weight
MOST_FOR_EP = 1500  # rows. Beyond, the data outweigh the skew that Laplace misses


class Volume(NamedTuple):
    """What three points on each principal axis add to the log of Laplace's integral over θ, and a rough error."""

    correction: float
    se: float


@dataclass(frozen=True, eq=False)
class Weighed:
    """A model at the mode of its hyperparameters."""

    bound: Bound
    method: Approximation
    objective: Objective
    mode: Evaluation
    covariance: np.ndarray
    starts: np.ndarray | None = None  # all the modes, if a search has looked for them

    @property
    def started(self) -> Bound:
        """The model on its data, such that other methods begin at those modes and need no search."""
        program, inputs, target = self.bound
        return self.bound if self.starts is None else (starting_at(program, self.starts), inputs, target)

    @property
    def laplace(self) -> float:
        """The log evidence by Laplace's method over θ: the height of the mode times the volume about it."""
        if not self.mode.converged:
            return -np.inf
        return float(self.mode.value + (np.linalg.slogdet(self.covariance)[1] + len(self.covariance) * LOG_2PI) / 2)

    @cached_property
    def volume(self) -> Volume:
        if not len(self.covariance):
            return Volume(0.0, 0.0)
        points = self.objective.values_at(Curvature.nodes(self.mode.theta, self.covariance), self.mode)
        heights = np.array([point.value - self.mode.value if point.converged else -np.inf for point in points])
        sides = np.minimum(heights.reshape(2, -1), 0.0) + NODE**2 / 2 - np.log(6)
        axes = logsumexp(np.r_[sides, np.full_like(sides[:1], np.log(2 / 3))], axis=0)
        return Volume(float(axes.sum()), float(np.linalg.norm(axes)))

    @property
    def evidence(self) -> float:
        return self.laplace + self.volume.correction

    def fit(self, seed: int) -> Fit:
        """The approximation at that mode, without the checks of a fit."""
        outcome = self.method.at_mode(self.objective, self.mode)
        return Fit(type(self.method).__name__, self.method.settings, seed, FitState(outcome, *self.bound[1:]))


def _method(bound: Bound) -> Approximation:
    """EP for labels, whose evidence Laplace understates where the classes lie apart."""
    program, _, target = bound
    prefers_ep = target.kind == "binary" and program.shape[0] <= MOST_FOR_EP
    methods = [EP(), Laplace()] if prefers_ep else [Laplace(), EP()]
    return next((each for each in methods if not each.obstacle(program)), methods[0])


def weigh(bound: Bound, seed: int) -> Weighed:
    """By a search of its own."""
    program, method = represented(bound[0]), _method(bound)
    cheap = Laplace() if not Laplace().obstacle(program) else method
    objective = cheap.objective(program)
    mode, *others = Search(objective, tolerance=PRECISION).modes(np.random.default_rng(seed))
    found = Weighed(bound, cheap, objective, mode, objective.covariance(mode) if program.size else np.zeros((0, 0)))
    starts = np.array([mode.theta, *(each.theta for each in others if each.value > mode.value - FAR)])
    return replace(found if type(cheap) is type(method) else weigh_near(bound, found), starts=starts)


def _coordinates(program: Program) -> list[str]:
    """A name for each entry of θ. That of a column's own length-scale has the column in it."""
    columns, names = summary.site_columns(program), []
    for site, place in program.layout.slices.items():
        labels = [program.layout.names[j] for j in columns[site]] if site in columns else []
        size = place.stop - place.start
        names += [f"{site}[{label}]" for label in (labels if len(labels) == size else range(size))]
    return names


def weigh_near(bound: Bound, like: Weighed) -> Weighed:
    """By a climb from the mode of a model with much the same hyperparameters, whose curvature serves for those."""
    program, method = represented(bound[0]), _method(bound)
    objective, known = method.objective(program), _coordinates(like.objective.program)
    own = [(k, known.index(name)) for k, name in enumerate(_coordinates(program)) if name in known]
    here, there = np.array(own, dtype=int).reshape(-1, 2).T
    theta, precision = np.zeros(program.size), np.eye(program.size)
    theta[here] = like.mode.theta[there]
    precision[np.ix_(here, here)] = np.linalg.inv(like.covariance)[np.ix_(there, there)]
    has_same_noise = program.model.name == like.objective.program.model.name
    mode, covariance = objective.at(theta, like.mode if has_same_noise else None), np.linalg.inv(precision)
    mode = mode if mode.converged else objective.at(theta)
    new = np.setdiff1d(np.arange(program.size), here)
    is_alike = has_same_noise and len(new) <= 1
    if program.size:
        mode = with_known_curvature(objective, mode, np.linalg.cholesky(covariance), NEAR, STEPS if is_alike else 100)
    if program.size and not is_alike:
        covariance = objective.covariance(mode)
    elif len(new):
        covariance = _with_row(objective, mode, precision, new[0])
    return Weighed(bound, method, objective, mode, covariance)


def _with_row(objective: Objective, mode: Evaluation, precision: np.ndarray, k: int) -> np.ndarray:
    """The covariance, given all of the precision but its row k. As elsewhere, no axis is wider than 2 prior sds."""
    step = 0.1 * np.eye(len(precision))[k]
    behind, ahead = (objective.at(mode.theta + side * step, mode).gradient for side in (-1, 1))
    precision[k] = precision[:, k] = (behind - ahead) / 0.2
    values, vectors = np.linalg.eigh(precision)
    return vectors / np.maximum(np.abs(values), 0.25) @ vectors.T
