"""Blocks of features under Gaussian sites, and what one more block would gain.

Given the other terms, a term's evidence at every amplitude follows from one eigendecomposition, as in Tipping & Faul
(2003). Outputs that share a kernel are taken one axis at a time.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bayesgp.linalg import SitePosterior, Sites, algebra
from bayesgp.linalg.sites import each_output
from bayesgp.program import Program
from bayesgp.reporting.selection.bases import Shape
from bayesgp.reporting.selection.families import Family
from bayesgp.reporting.selection.terms import CandidateTerm

LOG_AMPLITUDES = np.arange(-7.0, 3.1, 0.2)  # about the median of the prior, whose sd is 1
LOG_PRIORS = -0.5 * LOG_AMPLITUDES**2 - logsumexp(-0.5 * LOG_AMPLITUDES**2)
LEVEL = 2.5  # the prior sd of an intercept over the spread of t, as in a formula


@dataclass(frozen=True, eq=False)
class Block:
    """A term at its best hyperparameters."""

    term: CandidateTerm
    kernel: int  # 1 for a term of a changing spread
    features: np.ndarray  # times the amplitude, in units of the spread of t, shape (n, m)
    occam: float  # the log evidence with the hyperparameters integrated out, less that at their best


@dataclass(frozen=True, eq=False)
class LinearGaussian:
    """An intercept and some blocks, under sites. Terms come and go in the kernel that is `searched`."""

    family: Family
    blocks: tuple[Block, ...]
    sites: Sites
    searched: int = 0
    expected: float | None = None  # the evidence, if it is known without a factorisation
    _smaller: dict[frozenset[CandidateTerm], "LinearGaussian"] = field(default_factory=dict, init=False)

    def terms(self, kernel: int) -> tuple[CandidateTerm, ...]:
        return tuple(block.term for block in self.blocks if block.kernel == kernel)

    @cached_property
    def program(self) -> Program:
        """The noise model with these features."""
        level, features = np.full((self.family.program.shape[0], 1), LEVEL), []
        for k, spread in enumerate(self.family.spreads):
            features.append(spread * np.hstack([level, *(each.features for each in self.blocks if each.kernel == k)]))
        return self.family.with_features(features)

    @cached_property
    def posterior(self) -> SitePosterior:
        return self.program.covariance(np.zeros(self.program.size)).condition(self.sites)

    @cached_property
    def residuals(self) -> np.ndarray:
        """The slope of the sites at the posterior mean, shape (n, C)."""
        return np.asarray(self.sites.slope(self.posterior.mean))

    @property
    def occam(self) -> float:
        return sum(block.occam for block in self.blocks)

    @property
    def evidence(self) -> float:
        """Up to a constant that depends on the sites alone."""
        return float(self.posterior.log_normaliser) + self.occam if self.expected is None else self.expected

    def without(self, terms: Collection[CandidateTerm]) -> "LinearGaussian":
        if terms and (key := frozenset(terms)) not in self._smaller:
            blocks = tuple(each for each in self.blocks if each.kernel != self.searched or each.term not in key)
            self._smaller[key] = replace(self, blocks=blocks, expected=None)
        return self._smaller[frozenset(terms)] if terms else self

    @cached_property
    def axes(self) -> np.ndarray:
        """The directions among the outputs along which a new term can act, one a row. No label informs their sum."""
        C = self.sites.shift.shape[1]
        if len(self.family.spreads) == C:
            return np.eye(C)[self.searched, None]
        return np.linalg.eigh(self.sites.precision.sum(axis=0))[1].T[1:]

    def _spectrum(self, features: np.ndarray, axis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The precisions that the data give some new weights along their principal axes, and their squared slopes."""
        prior: Any = self.posterior.covariance
        pulled = self.sites.precision @ axis
        known = each_output(prior.formed.border, len(axis))
        cross = np.vstack([own.T @ (weights[:, None] * features) for own, weights in zip(known, pulled.T)])
        explained = self.posterior.root.forward(cross)
        left = algebra.weighted_product(features, pulled @ axis, features) - explained.T @ explained
        values, vectors = np.linalg.eigh(np.nan_to_num(left))
        return np.maximum(values, 0.0), (self.residuals @ axis @ features @ vectors) ** 2

    def plus(self, term: CandidateTerm, shapes: list[Shape]) -> "LinearGaussian":
        """With one more term, at its best length-scale and amplitude."""
        amplitudes = np.exp(LOG_AMPLITUDES) / (2 if term.has_coefficients else 1)
        variances, gains = (self.family.spreads[self.searched] * amplitudes[:, None]) ** 2, []
        for shape in shapes:
            precisions, squares = np.hstack([self._spectrum(shape.features, axis) for axis in self.axes])
            signal = variances * precisions
            gains.append(0.5 * np.sum(variances * squares / (1 + signal) - np.log1p(signal), axis=1))
        joint = np.array(gains) + LOG_PRIORS + np.array([shape.log_prior for shape in shapes])[:, None]
        i, j = np.unravel_index(np.argmax(joint), joint.shape)
        block = Block(term, self.searched, amplitudes[j] * shapes[i].features, float(logsumexp(joint) - gains[i][j]))
        return replace(self, blocks=(*self.blocks, block), expected=self.evidence + float(logsumexp(joint)))
