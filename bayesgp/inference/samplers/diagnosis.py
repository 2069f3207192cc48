"""Whether chains have converged, by ArviZ's diagnostics, and what to try if not."""

import numpy as np

from bayesgp.posterior import Diagnostics
from bayesgp.posterior.results import MAX_RHAT, MIN_ESS
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.errors import Doubt


def diagnose(draws: np.ndarray, divergences: int) -> Diagnostics:
    """From the draws of every hyperparameter and of t, shape (chains, draws, k)."""
    chains, length, _ = draws.shape
    moving = draws[:, :, np.ptp(draws, axis=(0, 1)) > 0]
    rhat, bulk, tail = np.inf, 0.0, 0.0
    if length >= 8 and moving.size:
        found = arviz_adapter.mixing(moving)
        rhat, (bulk, tail) = np.max(np.nan_to_num(found[0], nan=np.inf)), np.min(np.nan_to_num(found[1:]), axis=1)
    doubts = []
    if rhat > 1.05 and length >= 200:
        message = (
            f"The chains disagree (R-hat {rhat:.2f}). The posterior may have several modes: look at the "
            "hyperparameters of each chain in fit.to_arviz(), then narrow their priors, or try more warmup and draws, "
            "NUTS(scheme='joint') or bg.SMC()."
        )
        doubts.append(Doubt("chains_disagree", message, rhat=rhat))
    elif rhat >= MAX_RHAT or min(bulk, 2 * tail) < MIN_ESS * min(chains, 4) / 4:
        message = (
            f"The chains are too short (R-hat {rhat:.3f}, bulk ESS {bulk:.0f}, tail ESS {tail:.0f}). Try more draws."
        )
        doubts.append(Doubt("chains_too_short", message, rhat=rhat, ess_bulk=bulk, ess_tail=tail))
    if divergences:
        message = f"{divergences} transitions diverged. Try NUTS(target_accept=0.97), or narrower priors."
        doubts.append(Doubt("divergences", message, count=divergences))
    return Diagnostics(not doubts, float(rhat), float(bulk), float(tail), divergences, tuple(doubts))
