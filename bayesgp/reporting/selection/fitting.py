"""A model's evidence in milliseconds: the engine's own, on fixed features, with the terms' hyperparameters on grids."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesgp.inference.representation.choice import cheapest_objective
from bayesgp.inference.search import climbing
from bayesgp.inference.search.objective import Evaluation, fitted
from bayesgp.linalg import Sites
from bayesgp.linalg.algebra import LOG_2PI
from bayesgp.program import Program
from bayesgp.reporting.selection import bases
from bayesgp.reporting.selection.families import Family
from bayesgp.reporting.selection.linear import LinearGaussian
from bayesgp.reporting.selection.terms import CandidateTerm

SETTLED = 0.1  # nats: a smaller change ends the tuning
NEAR = 0.3  # posterior sds from their best values, at which the noise's parameters are good enough


@dataclass(frozen=True, eq=False)
class ScreenedModel:
    """Terms under a noise model, at the best values of its parameters."""

    linear: LinearGaussian  # with the sites of the mode
    mode: Evaluation
    root: np.ndarray  # of the posterior covariance of those parameters, roughly

    @property
    def family(self) -> Family:
        return self.linear.family

    @property
    def terms(self) -> tuple[CandidateTerm, ...]:
        """Those of the kernel that is searched."""
        return self.linear.terms(self.linear.searched)

    @property
    def evidence(self) -> float:
        """With the noise's parameters integrated out by Laplace's method."""
        volume = np.linalg.slogdet(self.root)[1] + 0.5 * len(self.root) * LOG_2PI
        return self.mode.value + volume + self.linear.occam if self.mode.converged else -np.inf

    def searching(self, kernel: int) -> "ScreenedModel":
        return replace(self, linear=replace(self.linear, searched=kernel))


def _scoring_sites(program: Program, mode: Evaluation) -> Sites:
    """Where the density bends upwards, a floor under the curvature bounds what a site promises for fitting its row."""
    if program.likelihood.conjugate:
        return program.exact_sites(mode.theta).natural()
    W, f = mode.sites.precision, fitted(program, mode)
    if np.linalg.eigvalsh(np.nan_to_num(W)).min() > -1e-9 * np.abs(W).max():
        return mode.sites
    slope = mode.sites.slope(f)
    floored = np.maximum(W.diagonal(axis1=1, axis2=2), slope**2 / 8)
    return Sites.through(f, slope, floored[:, None] * np.eye(f.shape[1]))


class Screen:
    """Fits models, and counts its work in multiplications."""

    def __init__(self) -> None:
        self.shapes = functools.lru_cache(maxsize=40)(bases.shapes)
        self.work = 0.0
        self.weighed = 0

    def fit(self, family: Family, like: ScreenedModel | None = None) -> ScreenedModel:
        """With an intercept alone, or with the terms that another noise model has for its mean."""
        self.weighed += 1
        blocks = () if like is None else tuple(block for block in like.linear.blocks if block.kernel == 0)
        linear = LinearGaussian(family, blocks, Sites.flat(*family.program.shape))
        objective = cheapest_objective(linear.program)
        mode = objective.at(np.zeros(family.program.size))
        if len(mode.theta):
            mode = climbing.nearest_maximum(objective, mode, NEAR, lambda _: False)
        found = self.with_curvature(self._at(linear, mode, np.zeros((0, 0))))
        return self.tune(found, found.linear.terms(0), sweeps=2)

    def with_curvature(self, model: ScreenedModel) -> ScreenedModel:
        """The model with the covariance of its noise's parameters found anew."""
        if not len(model.mode.theta):
            return model
        return replace(model, root=np.linalg.cholesky(cheapest_objective(model.linear.program).covariance(model.mode)))

    def changed(
        self, linear: LinearGaussian, remove: Collection[CandidateTerm], add: Sequence[CandidateTerm]
    ) -> LinearGaussian:
        """Other terms under the same sites."""
        linear = linear.without(remove)
        for term in add:
            shapes = self.shapes(term)
            widths = np.array([shape.features.shape[1] for shape in shapes])
            n, size = linear.program.shape[0], linear.program.rank
            self.work += len(linear.axes) * float(np.sum(widths * (n * (size + widths + 100) + 10 * widths**2)))
            linear = linear.plus(term, shapes)
        return linear

    def tune(self, model: ScreenedModel, terms: Sequence[CandidateTerm], sweeps: int) -> ScreenedModel:
        """Alternate between the hyperparameters of each of `terms`, and the mode with the noise's parameters."""
        for _ in range(sweeps if terms else 0):
            linear = model.linear
            for term in terms:
                linear = self.changed(linear, [term], [term])
            found = self.settled(linear, model)
            gain = found.evidence - model.evidence
            if gain > 0:
                model = found
            if not gain > SETTLED:
                break
        return model

    def settled(self, linear: LinearGaussian, near: ScreenedModel) -> ScreenedModel:
        """The fit of some blocks, started from that of others under the same noise model."""
        objective = cheapest_objective(linear.program)
        mode = objective.at(near.mode.theta, near.mode)
        if len(mode.theta):
            mode = climbing.with_known_curvature(objective, mode, near.root, NEAR, steps=10)
        return self._at(linear, mode, near.root)

    def _at(self, linear: LinearGaussian, mode: Evaluation, root: np.ndarray) -> ScreenedModel:
        program = linear.program
        self.work += program.work * program.shape[1] * (1 + len(mode.theta))
        return ScreenedModel(replace(linear, sites=_scoring_sites(program, mode), expected=None), mode, root)
