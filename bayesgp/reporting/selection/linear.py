"""A linear-Gaussian model t = centre + Φw with w ~ N(0, I), under Gaussian sites exp(b t - W t²/2).

Given the other terms, a term's evidence at every amplitude follows from one eigendecomposition, as in Tipping & Faul
(2003). Each output has its own w and sites, and all share the hyperparameters.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp

from bayesgp.reporting.selection.bases import Shape
from bayesgp.reporting.selection.terms import CandidateTerm

LOG_AMPLITUDES = np.arange(-7.0, 3.1, 0.2)  # about the median of the prior, whose sd is 1
LOG_PRIORS = -0.5 * LOG_AMPLITUDES**2 - logsumexp(-0.5 * LOG_AMPLITUDES**2)


@dataclass(frozen=True, eq=False)
class Block:
    """A term at its best hyperparameters. The intercept is the block without a term."""

    term: CandidateTerm | None
    features: np.ndarray  # times the amplitude, shape (n, m)
    occam: float = 0.0  # the log evidence with the hyperparameters integrated out, less that at their best


def _forward(factors: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.stack([solve_triangular(*pair, lower=True, check_finite=False) for pair in zip(factors, right)])


@dataclass(frozen=True, eq=False)
class LinearGaussian:
    """Blocks under sites. `precision` is W and `shift` is b, each of shape (outputs, n)."""

    blocks: tuple[Block, ...]
    precision: np.ndarray
    shift: np.ndarray
    gram: np.ndarray  # ΦᵀWΦ, shape (outputs, M, M)

    @classmethod
    def of(cls, blocks: tuple[Block, ...], precision: np.ndarray, shift: np.ndarray) -> "LinearGaussian":
        features = np.hstack([block.features for block in blocks])
        return cls(blocks, precision, shift, _gram(features, precision))

    @cached_property
    def features(self) -> np.ndarray:
        return np.hstack([block.features for block in self.blocks])

    @cached_property
    def factor(self) -> np.ndarray:
        """L with LLᵀ = I + ΦᵀWΦ."""
        return np.linalg.cholesky(self.gram * (1 + 1e-11 * np.eye(self.gram.shape[1])) + np.eye(self.gram.shape[1]))

    @cached_property
    def whitened(self) -> np.ndarray:
        """L⁻¹Φᵀb, shape (outputs, M)."""
        return _forward(self.factor, self.shift @ self.features)

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(np.diagonal(self.factor, axis1=1, axis2=2)).sum())

    @property
    def occam(self) -> float:
        return sum(block.occam for block in self.blocks)

    @property
    def evidence(self) -> float:
        """Up to a constant that depends on the sites alone."""
        return 0.5 * float(np.sum(self.whitened**2)) - 0.5 * self.log_determinant + self.occam

    @property
    def mode(self) -> np.ndarray:
        """Of w, shape (outputs, M)."""
        pairs = zip(self.factor, self.whitened)
        return np.stack([solve_triangular(*pair, lower=True, trans="T", check_finite=False) for pair in pairs])

    @property
    def variance(self) -> np.ndarray:
        """Of each t, shape (outputs, n)."""
        right = np.broadcast_to(self.features.T, (len(self.factor), *self.features.T.shape))
        return np.sum(_forward(self.factor, right) ** 2, axis=1)

    def without(self, terms: Collection[CandidateTerm]) -> "LinearGaussian":
        if not terms:
            return self
        kept = np.concatenate([np.full(block.features.shape[1], block.term not in terms) for block in self.blocks])
        blocks = tuple(block for block in self.blocks if block.term not in terms)
        return LinearGaussian(blocks, self.precision, self.shift, self.gram[:, kept][:, :, kept])

    def plus(self, term: CandidateTerm, shapes: list[Shape], typical: float) -> "LinearGaussian":
        """With one more term, at its best length-scale and amplitude. `typical` is the median of the latter's prior."""
        variances = (typical * np.exp(LOG_AMPLITUDES))[:, None] ** 2
        gains, parts = [], []
        for shape in shapes:
            cross = self.features.T @ (self.precision[:, :, None] * shape.features)
            own = _gram(shape.features, self.precision)
            projected = _forward(self.factor, cross)
            values, vectors = np.linalg.eigh(own - projected.mT @ projected)
            unexplained = self.shift @ shape.features - np.einsum("cij,ci->cj", projected, self.whitened)
            squares = np.einsum("cij,ci->cj", vectors, unexplained).ravel() ** 2
            signal = variances * np.maximum(values, 0.0).ravel()
            gains.append(0.5 * np.sum(variances * squares / (1 + signal) - np.log1p(signal), axis=1))
            parts.append((cross, own))
        joint = np.array(gains) + LOG_PRIORS + np.array([shape.log_prior for shape in shapes])[:, None]
        i, j = np.unravel_index(np.argmax(joint), joint.shape)
        amplitude = np.sqrt(variances[j, 0])
        block = Block(term, amplitude * shapes[i].features, float(logsumexp(joint) - gains[i][j]))
        cross, own = amplitude * parts[i][0], amplitude**2 * parts[i][1]
        gram = np.block([[self.gram, cross], [cross.mT, own]])
        return LinearGaussian((*self.blocks, block), self.precision, self.shift, gram)


def _gram(features: np.ndarray, precision: np.ndarray) -> np.ndarray:
    scaled = [np.sqrt(each)[:, None] * features for each in precision]
    return np.stack([each.T @ each for each in scaled])
