"""How well a Gaussian over t would serve as a proposal for its posterior. Yao, Vehtari, Simpson & Gelman (2018)."""

import numpy as np

from bayesgp.fits import Fit
from bayesgp.posterior import SiteGaussian
from bayesgp.posterior.components import runner
from bayesgp.program import Program
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.arrays import Array, in_turn
from bayesgp.utilities.parallel import one_blas_thread


def _log_weights(program: Program, theta: Array, component: SiteGaussian, scores: Array) -> Array:
    posterior, rows = component.condition(program, theta), program.rows(theta)

    def log_weight(z: Array) -> Array:
        point = posterior.transform(z)
        return rows.log_lik(point.f).sum() - point.penalty + 0.5 * z @ z

    return in_turn(log_weight, scores[:, : len(posterior.offset)])


def pareto_k(fit: Fit, draws: int = 4000) -> float | None:
    """The tail index of p(y | t) p(t) / q(t) under q, at the fit's heaviest hyperparameters.

    Above 0.7, q misses part of the joint posterior; its marginals may still be good. None unless q is an approximation
    by a Gaussian.
    """
    mixture = fit.state.mixture
    program, (theta, component) = mixture.program, mixture.take(int(np.argmax(mixture.weights)))
    if not isinstance(component, SiteGaussian) or component.plug_in:
        return None
    scores = np.random.default_rng(fit.seed).standard_normal((draws, program.shape[1] * program.rank))
    with one_blas_thread():
        return float(
            arviz_adapter.pareto_smooth(runner(program, (), 1)(_log_weights, program, theta, component, scores))[1]
        )
