"""How a low-rank prior falls short of its kernel."""

from typing import Any, NamedTuple

import numpy as np

from bayesgp.linalg.sites import each_output
from bayesgp.utilities.arrays import Latents


class Shortfall(NamedTuple):
    """Each figure is for the output where it is worst."""

    missed: float  # the share of the prior variance
    reachable: float  # the share that a higher rank would hold
    against_noise: float  # that variance over the noise's, which is 1 over the likelihood's curvature
    determined: float  # the share of the weights that the data determine, tr(I - (I + ΦᵀWΦ)⁻¹) / r


def shortfall(covariance: Any, rows: np.ndarray, curvature: Latents) -> Shortfall:
    """For a covariance with one term for each kernel, judged on some rows with the likelihood's curvature there."""
    found, C = [], curvature.shape[1]
    for own, factor, W in zip(each_output(covariance.terms, C), each_output(covariance.formed.border, C), curvature.T):
        Φ, whole = factor[rows], own.kernel.diagonal(covariance.X[rows])
        held, r = np.sum(Φ**2, axis=1), Φ.shape[1]
        (term,) = own.border
        lacking = np.maximum((term.reachable(rows) if hasattr(term, "reachable") else whole) - held, 0.0)
        gram = len(factor) / len(rows) * (Φ * W[:, None]).T @ Φ
        free = np.trace(np.linalg.inv(np.eye(r) + gram))
        missed = np.abs(whole - held).sum() / whole.sum()
        found.append([missed, lacking.sum() / whole.sum(), np.mean(lacking * W), 1 - free / r])
    return Shortfall(*np.max(found, axis=0).tolist())
