"""A posterior over θ, or over θ and t, without some of its rows, by moving its components and weighing them again.

Each θ is shifted and stretched towards where the other rows would put it. A draw of t keeps its whitened value z, and
is coloured by the sites of the other rows alone. Then

    weight = p(kept y, θ', z) / p(y, θ, z)

is exact whatever the sites and the shift, which affect only its variance. Paananen, Piironen, Bürkner & Vehtari (2021).
"""

from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from bayesgp.inference.approximations import Approximation
from bayesgp.inference.samplers.pilot import masked, pilot, pilot_objective
from bayesgp.inference.samplers.whitening import WhitenedPosterior
from bayesgp.inference.search.objective import Evaluation, Objective
from bayesgp.linalg import AxisSites, Sites
from bayesgp.posterior import Conjugate, LatentDraw, LatentPosterior, Mixture, Outcome, SiteGaussian
from bayesgp.program import Program
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.runtime import compiled

GOOD_K = 0.7  # Vehtari, Simpson, Gelman, Yao & Gabry (2024)
EVEN, UNEVEN = 0.3, 0.15  # efficiencies above which k does not matter, and below which no k can make up for them
PINNED = 1e4  # the precision of the site that holds a drawn value in place, over that of its posterior


class Moved(NamedTuple):
    """A posterior without some rows."""

    mixture: Mixture
    efficiency: float = 1.0  # the share of the components that the weights leave effective
    k: float = np.nan  # Pareto's, where the components are many random draws

    @property
    def reliable(self) -> bool:
        return self.efficiency > (EVEN if self.k > GOOD_K else UNEVEN)


@compiled
def _log_densities(target: WhitenedPosterior, is_white: Array, batch: tuple[Array, Array]) -> tuple[Array, ...]:
    """log p(y, θ, z), z and f, at draws of θ and of z or of the weights."""

    def draw(theta: Array, values: Array) -> tuple[Array, ...]:
        at = target.factorise(theta)
        if not target.size:
            return target.log_density(at, values), values, values
        shape = (target.program.shape[1], -1)
        z = jax.lax.cond(is_white, lambda: values, lambda: target.whiten(at, values.reshape(shape)))
        return target.log_density(at, z), z, target.transform(at, z).f

    return jax.lax.map(lambda pair: draw(*pair), batch)


def near(point: Evaluation, keep: np.ndarray) -> Evaluation:
    """A point to start from, without the sites of the rows that are left out."""
    precision, shift = point.sites
    return point._replace(sites=Sites(precision * keep[:, None, None], shift * keep[:, None]))


def _pinned(f: np.ndarray, keep: np.ndarray) -> SiteGaussian:
    """The prior given each draw at the kept rows, shape (S, n, C). The other rows are then integrated, not drawn."""
    S, _, C = f.shape
    variance = f.var(axis=0)
    precision = PINNED * keep[:, None] / np.maximum(variance, 1e-4 * variance.mean(axis=0) + 1e-100)
    precisions = tuple(np.broadcast_to(each, f.shape[:2]) for each in precision.T)
    sites = AxisSites(precisions, tuple(np.moveaxis(precision * f, 2, 0)), np.broadcast_to(np.eye(C), (S, C, C)))
    return SiteGaussian(sites)  # type: ignore[arg-type]


class Transport:
    """Moves at most `count` components of a posterior. `method` is the approximation behind them, if there is one."""

    def __init__(self, outcome: Outcome, count: int, method: Approximation | None) -> None:
        mixture = outcome.mixture
        self.program, self.method = mixture.program, method
        index, weights = np.arange(len(mixture)), mixture.weights
        if len(mixture) > count:
            index, weights = np.unique(mixture.stratified(count), return_counts=True)
        index, weights = index[weights > 0], weights[weights > 0]
        self.weights = weights / weights.sum()
        self.theta, self.latent = mixture.take(index)
        self.are_draws = outcome.rule != "quadrature" and len(index) >= 100
        self.has_one_mode = "modes" not in outcome.facts
        self.centre = mixture.weights @ mixture.theta
        self.covariance = (mixture.theta - self.centre).T * mixture.weights @ (mixture.theta - self.centre)
        self._z = np.zeros((len(index), 0))
        if isinstance(self.latent, LatentDraw):
            self._z = np.reshape(self.latent.weights, (len(index), -1))
        if isinstance(self.latent, SiteGaussian):
            self._before = self._solved(self.program, self.theta)[0]
        else:
            self._before, self._z, _ = self._whitened(self.program, self.theta, is_white=False)

    def to(self, keep: np.ndarray) -> Moved:
        """The posterior given the rows where `keep` is 1, which must be among those that this one was given."""
        if np.array_equal(keep, self.program.keep):
            return self._weighed(self.program, self.theta)
        program = self.without(keep)
        return self._weighed(program, self._shifted(program) if self.has_one_mode and program.size else self.theta)

    def without(self, keep: np.ndarray) -> Program:
        """The program on the rows where `keep` is 1. A sampler's keeps its pilot, and so needs no search."""
        return self.program.replace(keep=keep) if self.method is not None else masked(self.program, keep)

    def _objective(self, program: Program) -> Objective:
        return pilot_objective(program) if self.method is None else self.method.objective(program)

    @cached_property
    def _middle(self) -> Evaluation:
        return self._objective(self.program).at(self.centre)

    def _shifted(self, program: Program) -> np.ndarray:
        """By one Newton step. The curvature grows as n for a noise scale and hardly at all for an amplitude."""
        point = self._objective(program).at(self.centre, near(self._middle, np.asarray(program.keep)))
        stretch = (np.sum(self.program.keep) / np.sum(program.keep)) ** 0.25
        step = stretch**2 * self.covariance @ (point.gradient - self._middle.gradient)
        return self.centre + step + stretch * (self.theta - self.centre)

    def _whitened(self, program: Program, theta: np.ndarray, is_white: bool) -> tuple[np.ndarray, ...]:
        is_drawn = isinstance(self.latent, LatentDraw)
        target = pilot(program).target(program) if is_drawn else WhitenedPosterior(program, ())
        return in_batches(lambda batch: _log_densities(target, np.array(is_white), batch), (theta, self._z), 16)

    def _solved(self, program: Program, theta: np.ndarray) -> tuple[np.ndarray, LatentPosterior]:
        """The approximation's log density of each θ, and its Gaussian there."""
        method, objective, start = self.method, self._objective(program), near(self._middle, np.asarray(program.keep))
        assert method is not None
        points = objective.values_at(theta, start)
        components = [method.component(program, point)[0] for point in points]
        return np.array([point.value for point in points]), jax.tree.map(lambda *leaves: np.stack(leaves), *components)

    def _weighed(self, program: Program, theta: np.ndarray) -> Moved:
        if isinstance(self.latent, SiteGaussian):
            after, latent = self._solved(program, theta)
        else:
            after, _, f = self._whitened(program, theta, is_white=True)
        usable = np.isfinite(after) & np.isfinite(self._before)
        if not usable.any():
            return Moved(Mixture(program, self.theta, self.weights, self.latent), 0.0)
        index = np.where(usable, np.arange(len(theta)), usable.argmax())  # a failed one has no weight, and no NaN
        log_weights = np.where(usable, after[index] - self._before[index] + np.log(self.weights), -np.inf)
        efficiency, k = 1 / np.sum(softmax(log_weights) ** 2 / self.weights), np.nan
        if self.are_draws:
            log_weights, tail = arviz_adapter.pareto_smooth(log_weights)
            k = float(tail)
        if isinstance(self.latent, SiteGaussian):
            latent = jax.tree.map(lambda leaf: leaf[index], latent)
        else:
            latent = self.latent if isinstance(self.latent, Conjugate) else _pinned(f[index], np.asarray(program.keep))
        return Moved(Mixture(program, theta[index], softmax(log_weights), latent), float(efficiency), float(k))
