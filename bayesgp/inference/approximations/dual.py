"""The mode of t under Laplacian noise, which has no curvature for Newton's method to use.

As for a support vector machine, f = Kα, where α maximises αᵀ(y - mean) - ½ αᵀKα inside a box: the slopes of the log
likelihood on the two sides of its kink. Schölkopf & Smola (2002), section 9.2.
"""

import numpy as np
from scipy.optimize import Bounds, minimize

from bayesgp.linalg import Sites
from bayesgp.program import Program

GAP = 1e-4  # in nats; the mode is then within √(2 GAP) prior standard deviations


def dual_mode(program: Program, theta: np.ndarray) -> tuple[Sites, bool]:
    """Sites of precision 0 and shift α, whose posterior mean is the mode, and whether the duality gap closed."""
    rows, covariance = program.rows(theta), program.covariance(theta, truncated=True)
    loc, scale, _ = rows.noise(np.zeros(program.shape))
    residual = program.y - loc
    low, high = (rows.derivatives((residual + side * scale)[:, None])[1][:, 0] for side in (1, -1))
    unit = np.max(high - low)

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        """The dual's fall from `alpha`, which keeps its precision as the restarts close in."""
        step = unit * x
        change = covariance.times(step[:, None])[:, 0]
        return float(step @ (0.5 * change - misfit)), unit * (change - misfit)

    alpha = np.zeros(len(residual))
    for _ in range(12):
        misfit = residual - covariance.times(alpha[:, None])[:, 0]
        gap = np.sum(np.maximum(high * misfit, low * misfit) - alpha * misfit)
        if gap < 1e-4 * GAP:
            break
        box = Bounds((low - alpha) / unit, (high - alpha) / unit)
        options = {"ftol": 0, "gtol": 0, "maxiter": 2000, "maxcor": 30}
        alpha = alpha + unit * minimize(loss, 0 * alpha, jac=True, bounds=box, method="L-BFGS-B", options=options).x
    return Sites(np.zeros((len(alpha), 1, 1)), alpha[:, None]), bool(gap < GAP)
