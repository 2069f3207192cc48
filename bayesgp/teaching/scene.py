"""What a model says at one value of its hyperparameters, along one column."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesgp.inference.approximations import EP, MAP, Approximation, Laplace
from bayesgp.inference.search.maxima import Search
from bayesgp.inference.search.objective import Evaluation, latent_mean
from bayesgp.likelihoods.quadrature import normal_scores
from bayesgp.linalg import Sites
from bayesgp.plots import views
from bayesgp.posterior import Diagnostics, LatentPosterior, Mixture, Outcome, SiteGaussian
from bayesgp.posterior.query import Query
from bayesgp.prediction import draws
from bayesgp.prediction.averages import Quantity, evaluated
from bayesgp.prediction.marginals import Page
from bayesgp.prediction.state import FitState
from bayesgp.prediction.summary import LEVEL
from bayesgp.program import Program
from bayesgp.tables.encoding import Inputs, Target
from bayesgp.utilities.parallel import one_blas_thread
from bayesgp.utilities.runtime import float64

POINTS, DRAWS, NODES = 96, 5, 64  # along a curve; of the prior; and of the posterior at each point


class Scene(NamedTuple):
    """Curves of E[y | t] at m points, for each of its k columns, and the log evidence in two parts."""

    prior: np.ndarray  # draws, (DRAWS, m, k)
    mode: np.ndarray  # (m, k)
    band: np.ndarray  # the posterior's lower end, mean and upper end, (3, m, k)
    evidence: float
    fit: float  # log p(y | t) at the mode of t

    @property
    def complexity(self) -> float:
        """The log of the Occam factor: the share of the prior's curves that fit about as well. MacKay (1992)."""
        return self.evidence - self.fit


class Stage:
    """A model on its data."""

    def __init__(self, program: Program, inputs: Inputs, target: Target) -> None:
        self.program, self.inputs, self.target = program, inputs, target
        MAP().check(program)
        self.method: Approximation = Laplace() if EP().obstacle(program) else EP()
        self.warm: dict[type, Evaluation] = {}  # each method's last solution, from which its next begins

    @cached_property
    @float64
    def estimate(self) -> np.ndarray:
        """The type-II estimate of θ."""
        with one_blas_thread():
            return Search(MAP().objective(self.program)).modes(np.random.default_rng(0))[0].theta

    def state(self, theta: np.ndarray, latent: LatentPosterior | None = None) -> FitState:
        """Under one distribution of t, which is the prior if it is left out."""
        latent = SiteGaussian(Sites.flat(*self.program.shape)) if latent is None else latent
        outcome = Outcome(Mixture.single(self.program, theta, latent), Diagnostics.of([]), None)
        return FitState(outcome, self.inputs, self.target)

    def rows(self, j: int) -> np.ndarray:
        """Encoded rows along column j, with the others at typical values."""
        state = self.state(np.zeros(self.program.size))
        return views.rows_at(state, {j: views.span(state.encoded[:, j], POINTS)})

    def _solved(self, method: Approximation, theta: np.ndarray) -> tuple[Evaluation, LatentPosterior]:
        point = method.objective(self.program).at(theta, self.warm.get(type(method)), with_gradient=False)
        if point.converged and type(method) is not MAP:  # a mode may be one of several, so it always starts afresh
            self.warm[type(method)] = point
        return point, method.component(self.program, point)[0]

    @float64
    def at(self, theta: np.ndarray, rows: np.ndarray) -> Scene:
        """The prior's draws use the same random numbers at every θ."""
        X, prior = rows[:, 0] if self.inputs.flat else rows, self.state(theta)
        query, arguments = Query.at(X), Quantity().arguments(prior)

        def means(f: np.ndarray) -> np.ndarray:
            return np.asarray(evaluated(*arguments, X, np.tile(theta, (len(f), 1)), f))

        with one_blas_thread():
            (point, posterior), (_, mode) = self._solved(self.method, theta), self._solved(MAP(), theta)
            full, best = (Page(self.state(theta, each).mixture, query, False) for each in (posterior, mode))
            variances, axes = np.linalg.eigh(full.covariance[0])  # of the outputs at each point
            roots = axes * np.sqrt(np.maximum(variances, 0.0))[:, None] @ axes.swapaxes(1, 2)
            nodes = full.f[0] + np.einsum("mij,sj->smi", roots, normal_scores(NODES, roots.shape[1]))
            drawn = draws.at_new_rows(prior.mixture, query, DRAWS, np.random.default_rng(0)).f
            curves = means(np.concatenate([drawn, best.f[:, : len(X)], nodes[:, : len(X)]]))
            fit = self.program.rows(theta).derivatives(latent_mean(self.program, theta, mode))[0]
        spread = curves[DRAWS + 1 :]
        low, high = np.quantile(spread, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0, method="hazen")
        return Scene(
            curves[:DRAWS], curves[DRAWS], np.stack([low, spread.mean(axis=0), high]), point.log_evidence, float(fit)
        )
