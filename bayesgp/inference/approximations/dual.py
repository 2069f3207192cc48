"""The mode of t under Laplacian noise, which has no curvature for Newton's method to use.

As for a support vector machine, f = Kα, where α maximises αᵀ(y - mean) - ½ αᵀKα inside a box: the slopes of the log
likelihood on the two sides of its kink. Schölkopf & Smola (2002), section 9.2.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import Bounds, minimize

from bayesgp.covariance import Covariance, Sites
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.runtime import compiled

GAP = 1e-4  # in nats; the mode is then within √(2 GAP) prior standard deviations


@compiled
def _problem(program: Program, theta: Array) -> tuple[Covariance, Any, Any, Any]:
    noise = program.trace(theta).observation.distribution
    residual = program.y - noise.loc

    def slope(side: float) -> Array:
        f = (residual + side * noise.scale)[:, None]
        return jax.grad(lambda f: jnp.sum(program.log_lik(theta, f)))(f)[:, 0]

    return program.covariance(theta), residual, slope(1.0), slope(-1.0)


@compiled
def _times(covariance: Covariance, v: Array) -> Any:
    return covariance.times(v[:, None])[:, 0]


def dual_mode(program: Program, theta: np.ndarray) -> tuple[Sites, bool]:
    """Sites of precision 0 and shift α, whose posterior mean is the mode, and whether the duality gap closed."""
    covariance, residual, low, high = _problem(program, theta)
    unit = np.max(high - low)

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        """The dual's fall from `alpha`, which keeps its precision as the restarts close in."""
        step = unit * x
        change = _times(covariance, step)
        return float(step @ (0.5 * change - misfit)), unit * (change - misfit)

    alpha = np.zeros(len(residual))
    for _ in range(12):
        misfit = residual - _times(covariance, alpha)
        gap = np.sum(np.maximum(high * misfit, low * misfit) - alpha * misfit)
        if gap < 1e-4 * GAP:
            break
        box = Bounds((low - alpha) / unit, (high - alpha) / unit)
        options = {"ftol": 0, "gtol": 0, "maxiter": 2000, "maxcor": 30}
        alpha = alpha + unit * minimize(loss, 0 * alpha, jac=True, bounds=box, method="L-BFGS-B", options=options).x
    return Sites(np.zeros((len(alpha), 1, 1)), alpha[:, None]), bool(gap < GAP)
