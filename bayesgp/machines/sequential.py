"""Type-II ML for one prior precision a weight, by the fast sequential algorithm. Tipping & Faul (2003).

As a function of one precision α the log evidence is ½ (q²/(α + s) - log(1 + s/α)) plus a constant, where s and q say
how much of that basis function the others leave open, and how well it fits what they leave of y. The maximum is at
α = s²/(q² - s) if q² > s, and else at infinity. Each step adds, re-estimates or drops the weight that gains most.

There are M basis functions of unit length and C outputs. Weight number j C + c is that of function j in output c.
"""

import copy
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from bayesgp.machines.logit import Logit

TOLERANCE = 1e-5  # the gain in log evidence at which the search ends
MAX_STEPS = 20_000
CROWD = 40  # weights in the second start
LEAST_NOISE = 1e-4  # of the spread of y


class ActiveWeights(NamedTuple):
    """The Gaussian over the k active weights, and s and q for every other weight."""

    mean: np.ndarray  # (k,)
    root: np.ndarray  # of the covariance, root rootᵀ, (k, k)
    sparsity: np.ndarray  # s, (M C,)
    quality: np.ndarray  # q, (M C,)
    length: np.ndarray  # s when no weight is active, (M C,)
    log_joint: float  # the log likelihood at the mean, less ½ Σ α w², up to a constant


def _inverse_root(H: np.ndarray) -> np.ndarray:
    return solve_triangular(cholesky(H, check_finite=False), np.eye(len(H)), check_finite=False)


class NormalRegression:
    """Normal noise, whose variance is learnt along with the precisions unless it is given."""

    outputs, exact = 1, True

    def __init__(self, basis: np.ndarray, y: np.ndarray, noise: float | None) -> None:
        self.basis, self.y, self.projected = basis, y, y @ basis
        self.learns, self.variance = noise is None, 0.1 * np.mean(y**2) if noise is None else noise**2
        self.floor, self.broad = LEAST_NOISE**2 * np.mean(y**2), 10 * y @ y
        self._gram: dict[int, np.ndarray] = {}

    def posterior(self, active: np.ndarray, precision: np.ndarray, start: np.ndarray) -> ActiveWeights:
        self._gram = {j: self._gram[j] if j in self._gram else self.basis[:, j] @ self.basis for j in active}
        gram = np.reshape(list(self._gram.values()), (len(active), len(self.projected))) / self.variance
        root = _inverse_root(gram[:, active] + np.diag(precision))
        mean = root @ (self.projected[active] @ root) / self.variance
        length = np.full(len(self.projected), 1 / self.variance)
        sparsity = length - np.sum((root.T @ gram) ** 2, axis=0)
        misfit = np.sum((self.y - self.basis[:, active] @ mean) ** 2) / self.variance
        log_joint = -0.5 * (misfit + precision @ mean**2 + len(self.y) * np.log(self.variance))
        return ActiveWeights(mean, root, sparsity, self.projected / self.variance - mean @ gram, length, log_joint)

    def update(self, active: np.ndarray, precision: np.ndarray, found: ActiveWeights) -> bool:
        """Re-estimate the noise variance, and say whether it has settled. Tipping (2001), equation 18."""
        if not self.learns:
            return True
        used = len(active) - precision @ np.sum(found.root**2, axis=1)
        misfit = np.sum((self.y - self.basis[:, active] @ found.mean) ** 2)
        before, self.variance = self.variance, max(misfit / max(len(self.y) - used, 1e-6), self.floor)
        return abs(np.log(self.variance / before)) < 1e-4


class Classification:
    """Logistic or softmax labels, by the Laplace approximation at the mode of the weights."""

    exact = False

    def __init__(self, basis: np.ndarray, targets: np.ndarray) -> None:
        self.basis, self.squared, self.targets, self.outputs = basis, basis**2, targets, targets.shape[1]
        self.broad = 1e3 * len(basis)

    def posterior(self, active: np.ndarray, precision: np.ndarray, start: np.ndarray) -> ActiveWeights:
        functions, outputs = np.divmod(active, self.outputs)
        logit = Logit(self.basis[:, functions], outputs, self.targets, precision)
        mean = logit.mode(start)
        _, gradient, W = logit.derivatives(logit.point(mean).f)
        root, length = _inverse_root(logit.hessian(W)), self.squared.T @ np.diagonal(W, axis1=1, axis2=2)
        explained = [self.basis.T @ ((W[:, c, outputs] * logit.design) @ root) for c in range(self.outputs)]
        sparsity = length - np.sum(np.square(explained), axis=2).T
        quality = self.basis.T @ gradient
        return ActiveWeights(mean, root, sparsity.ravel(), quality.ravel(), length.ravel(), logit.log_density(mean))

    def update(self, active: np.ndarray, precision: np.ndarray, found: ActiveWeights) -> bool:
        return True


class Sparse(NamedTuple):
    """The weights that are kept."""

    active: np.ndarray
    precision: np.ndarray
    posterior: ActiveWeights
    converged: bool
    noise: NormalRegression | Classification

    @property
    def log_evidence(self) -> float:
        """Up to a constant."""
        return self.posterior.log_joint + np.sum(np.log(np.diag(self.posterior.root) * np.sqrt(self.precision)))


def _proposals(variance: np.ndarray, active: np.ndarray, found: ActiveWeights) -> tuple[np.ndarray, np.ndarray]:
    """Each weight's best prior variance 1/α with the others held, and what moving there adds to the log evidence."""
    s, q, own = found.sparsity.copy(), found.quality.copy(), np.sum(found.root**2, axis=1)
    s[active], q[active] = 1 / own - 1 / variance[active], found.mean / own
    spanned = s <= 1e-10 * found.length + 1e-300  # by the others, to within rounding
    s[spanned], q[spanned] = 1.0, 0.0
    best = np.maximum(q**2 - s, 0.0) / s**2

    def gain(v: np.ndarray) -> np.ndarray:
        return 0.5 * (q**2 * v / (1 + s * v) - np.log1p(s * v))

    return best, gain(best) - gain(variance)


def select(noise: NormalRegression | Classification) -> Sparse:
    """The better of two searches: from the empty model, and from a crowd of weights with broad priors.

    The first can stop at once where the functions are so alike that only their differences fit y.
    """
    (n, M), C = noise.basis.shape, noise.outputs
    empty, crowd = np.zeros((2, M, C))
    crowd[np.linspace(0, M - 1, max(1, min(CROWD, n // 4) // C)).astype(int)] = noise.broad
    searches = [_maximise(copy.copy(noise), start.ravel()) for start in (empty, crowd)]
    return searches[int(searches[1].converged and searches[1].log_evidence > searches[0].log_evidence + 0.01)]


def _maximise(noise: NormalRegression | Classification, variance: np.ndarray) -> Sparse:
    """The nearest maximum of the evidence, from these prior variances.

    The Laplace approximation moves with every step, so a classifier's steps can go round in circles. There a weight
    whose step undoes its last one goes half as far from then on, and one that has been dropped five times stays out.
    """
    (weights, last, drops), pace = np.zeros((3, len(variance))), np.ones(len(variance))
    for steps in range(MAX_STEPS + 1):
        active = np.flatnonzero(variance)
        found = noise.posterior(active, 1 / variance[active], weights[active])
        weights[active] = found.mean
        best, gain = _proposals(variance, active, found)
        gain[(variance == 0) & (drops >= 5)] = 0.0
        gain[(variance > 0) & (best == 0)] += TOLERANCE  # a weight that should go always goes
        k = int(np.argmax(gain * pace))
        settled = noise.update(active, 1 / variance[active], found)
        if (converged := settled and gain[k] * pace[k] < TOLERANCE) or steps == MAX_STEPS:
            break
        if variance[k] and best[k]:
            step = np.log(best[k] / variance[k])
            if not noise.exact and step * last[k] < -0.7 * last[k] ** 2:
                pace[k] /= 2
            variance[k], last[k] = variance[k] * np.exp(pace[k] * step), step
        elif gain[k] >= TOLERANCE:
            drops[k] += not noise.exact and not best[k]
            variance[k], weights[k], last[k], pace[k] = best[k], 0.0, 0.0, 1.0
    return Sparse(active, 1 / variance[active], found, converged, noise)
