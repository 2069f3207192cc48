"""The evidence under wider priors of the hyperparameters and the coefficients."""

from typing import Any

import jax
import numpy as np
from scipy.special import logsumexp, softmax

from bayesgp.assess.marginal import integral, once_per_fit, quiet_evidence
from bayesgp.assess.refitting import refit
from bayesgp.fits import Fit
from bayesgp.inference import METHODS
from bayesgp.posterior import Evidence
from bayesgp.program import Program
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.runtime import seldom_called


@seldom_called
def _log_priors(program: Program, theta: Array) -> Any:
    return jax.vmap(program.log_prior)(theta)


@once_per_fit
def widened_evidence(fit: Fit, factor: float) -> Evidence:
    """The evidence with the prior of θ stretched about its median by `factor`, on the unconstrained scale.

    The normal priors of coefficients, and of a left-out mean, are stretched alike. Without those it is p(y) times the
    posterior mean of the ratio of the priors. With them, or where draws cannot give that mean, it is a refit's.
    """
    found, program, outcome = quiet_evidence(fit), fit.state.program, fit.state.outcome
    integrates = program.layout.has_effects or program.layout.integrates_mean
    if fit.method not in METHODS or not (integrates or (program.size and fit.settings.get("hyper") != "ml")):
        return found
    wide, mixture = program.replace(widen=np.array(factor * program.widen)), outcome.mixture
    if outcome.rule not in ("point", "quadrature") and not integrates:
        ratio = in_batches(lambda theta: _log_priors(wide, theta) - _log_priors(program, theta), mixture.theta, 1024)
        log_weights = np.log(mixture.weights + 1e-300) + ratio
        repeats = max(1.0, len(mixture) / (outcome.diagnostics.min_ess_bulk or len(mixture)))
        se = np.sqrt(repeats) * np.linalg.norm(softmax(log_weights) - mixture.weights)
        if se < 0.1 and arviz_adapter.pareto_smooth(log_weights)[1] < 0.7:
            value, se = found.value + logsumexp(log_weights), np.hypot(found.se, se)
            return Evidence(float(value), float(se), "reweighting", found.integrates, found.bound, found.doubts)
    rng = np.random.default_rng([fit.seed, 5])
    return integral(refit(fit, wide, rng), rng)
