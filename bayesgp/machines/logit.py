"""Ridge-penalised logistic and softmax regression by damped Newton steps, on the host."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, logsumexp, softmax


class Logit(NamedTuple):
    """log p(targets | t) - ½ Σ precision_k w_k², where t_c = offset + Σ design_k w_k over the weights of output c.

    One output means the logistic link, and more mean softmax. Targets may be probabilities.
    """

    design: np.ndarray  # (n, k)
    outputs: np.ndarray  # the output of each weight, (k,)
    targets: np.ndarray  # (n, C)
    precision: np.ndarray  # (k,)
    offset: np.ndarray | float = 0.0

    def latent(self, w: np.ndarray) -> np.ndarray:
        """t, shape (n, C)."""
        return self.offset + self.design @ (w[:, None] * np.eye(self.targets.shape[1])[self.outputs])

    def height(self, w: np.ndarray) -> float:
        t = self.latent(w)
        normaliser = np.logaddexp(0, t) if t.shape[1] == 1 else logsumexp(t, axis=1)
        return float(np.sum(self.targets * t) - np.sum(normaliser) - 0.5 * self.precision @ w**2)

    def derivatives(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log likelihood's gradient in t, shape (n, C), and minus its Hessian by row, shape (n, C, C)."""
        t = self.latent(w)
        p = expit(t) if t.shape[1] == 1 else softmax(t, axis=1)
        return self.targets - p, p[:, :, None] * (np.eye(t.shape[1]) - p[:, None])

    def hessian(self, W: np.ndarray) -> np.ndarray:
        """Minus the Hessian of the height in w, shape (k, k)."""
        H = np.diag(self.precision)
        for c in range(W.shape[1]):
            own = self.outputs == c
            H[own] += self.design[:, own].T @ (W[:, c, self.outputs] * self.design)
        return H

    def mode(self, w: np.ndarray) -> np.ndarray:
        """The maximum, from `w`. No step lowers the height."""
        height = self.height(w)
        for _ in range(100 if len(w) else 0):
            gradient, W = self.derivatives(w)
            ascent = np.sum(self.design * gradient[:, self.outputs], axis=0) - self.precision * w
            step = cho_solve(cho_factor(self.hessian(W), check_finite=False), ascent, check_finite=False)
            if step @ ascent < 1e-9:  # heights now differ by little more than their rounding
                return w + step
            while (reached := self.height(w + step)) < height:
                step /= 2
            w, height = w + step, reached
        return w
