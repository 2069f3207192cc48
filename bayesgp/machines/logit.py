"""Ridge-penalised logistic and softmax regression on the host, as a problem for the Newton solver."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, softmax

from bayesgp.inference.approximations.newton import Newton
from bayesgp.linalg import LatentPoint, Sites
from bayesgp.utilities.arrays import Array, Latents, RowMatrices

NEWTON = Newton(lengths=(1.0, 0.0, 0.4, 0.1, 1e-2, 1e-4), tolerance=1e-9)  # the problem is concave, so a few serve


class Logit(NamedTuple):
    """log p(targets | t) - ½ Σ precision_k w_k², where t_c = offset + Σ design_k w_k over the weights of output c.

    One output means the logistic link, and more mean softmax. Targets may be probabilities.
    """

    design: np.ndarray  # (n, k)
    outputs: np.ndarray  # the output of each weight, (k,)
    targets: np.ndarray  # (n, C)
    precision: np.ndarray  # (k,)
    offset: np.ndarray | float = 0.0

    def point(self, w: Array) -> LatentPoint:
        """f = t - offset, with its weights."""
        return LatentPoint(
            self.design @ (w[:, None] * np.eye(self.targets.shape[1])[self.outputs]), w, self.precision * w
        )

    def latent(self, w: np.ndarray) -> np.ndarray:
        """t, shape (n, C)."""
        return np.asarray(self.offset + self.point(w).f)

    def log_liks(self, f: Latents, step: Latents, lengths: Array) -> np.ndarray:
        """log p(targets | f + length · step) for each length."""
        t = self.offset + f + lengths[:, None, None] * step
        normaliser = np.logaddexp(0, t[..., 0]) if f.shape[1] == 1 else np.logaddexp.reduce(t, axis=2)
        return np.sum(self.targets * t, axis=(1, 2)) - np.sum(normaliser, axis=1)

    def log_density(self, w: np.ndarray) -> float:
        point = self.point(w)
        return float(self.log_liks(point.f, point.f, np.zeros(1))[0] - point.penalty)

    def derivatives(self, f: Latents) -> tuple[float, np.ndarray, np.ndarray]:
        """The log likelihood, its gradient in t, shape (n, C), and minus its Hessian by row, shape (n, C, C)."""
        t = self.offset + f
        p = expit(t) if t.shape[1] == 1 else softmax(t, axis=1)
        return self.log_liks(f, f, np.zeros(1))[0], self.targets - p, p[:, :, None] * (np.eye(t.shape[1]) - p[:, None])

    def hessian(self, W: RowMatrices) -> np.ndarray:
        """Minus the Hessian of the log density in w, shape (k, k)."""
        H = np.diag(self.precision)
        for c in range(W.shape[1]):
            own = self.outputs == c
            H[own] += self.design[:, own].T @ (W[:, c, self.outputs] * self.design)
        return H

    def factorise(self, sites: Sites) -> "_System":
        return _System(self, cho_factor(self.hessian(sites.precision), check_finite=False))

    def mode(self, w: np.ndarray) -> np.ndarray:
        """The maximum, from `w`. No step lowers the log density."""
        return np.asarray(NEWTON.solve(self, self.point(w)).point.weights) if len(w) else w


class _System(NamedTuple):
    logit: Logit
    factor: tuple[np.ndarray, bool]

    def newton_step(self, point: LatentPoint, slope: Latents) -> LatentPoint:
        ascent = np.sum(self.logit.design * slope[:, self.logit.outputs], axis=0) - point.dual
        return self.logit.point(cho_solve(self.factor, ascent, check_finite=False))
