"""What one fit predicts at some rows, repeated with parts of its draws left out to show the Monte Carlo noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp

from bayesgp.encoding import check_lengths
from bayesgp.posterior import Fit, Prediction, quantiles
from bayesgp.posterior.marginals import Page, rests_on_tail

BLOCKS = 16  # of draws, each left out in turn


@dataclass(frozen=True)
class Forecast:
    """Each array has shape (1 + B, m, ...): the prediction, then its B jackknife replicates. B is 0 without draws."""

    fit: Fit
    prediction: Prediction
    latent_mean: np.ndarray  # (1 + B, m, C); under softmax, less its mean over the classes, which no label informs
    latent_sd: np.ndarray
    log_probs: np.ndarray | None = None  # (1 + B, m, classes)
    mean: np.ndarray | None = None  # of y; None for labels, and where y has no finite moments
    sd: np.ndarray | None = None  # also None where a moment rests on the far tail
    log_score: np.ndarray | None = None  # of the given y
    ranks: np.ndarray | None = None  # (m, 2): the probability below the given y, and that up to and including it

    @classmethod
    def of(cls, fit: Fit, X: Any, y: Any = None) -> "Forecast":
        """Predict at X, in one pass over the components."""
        prediction, target, weights = fit.predict(X), fit.state.target, jackknife_weights(fit)
        if y is not None:
            y = target.index(y) if target.labels else target.encode(y)
            check_lengths(prediction.pages.parts[0].X, y)
        parts = []

        def read(pages: list[Page], rows: slice) -> np.ndarray:
            (page,) = pages
            found = _read(page, weights, fit, None if y is None else page.pad(y[rows]))
            parts.append({name: values[:, : page.rows] for name, values in found.items()})
            return np.zeros(page.rows)

        prediction.pages.map(read)
        shared = set.intersection(*map(set, parts))
        arrays = {name: np.concatenate([part[name] for part in parts], axis=1) for name in shared}
        if "ranks" in arrays:
            arrays["ranks"] = arrays["ranks"].T
        return cls(fit, prediction, **arrays)

    def covered(self, level: float) -> np.ndarray | None:
        """Whether each y lies in its central interval, shape (m,). A count on the edge counts in part.

        Czado, Gneiting & Held (2009), section 2.1.
        """
        if self.ranks is None:
            return None
        low, high = self.ranks.T
        inside = np.diff(np.clip(self.ranks, (1 - level) / 2, (1 + level) / 2))[:, 0]
        return np.where(high - low > 1e-12, inside / np.maximum(high - low, 1e-12), np.abs(high - 0.5) <= level / 2)


def jackknife_weights(fit: Fit) -> np.ndarray:
    """The components' weights, then those with each block of draws left out, shape (1 + B, S). Künsch (1989)."""
    outcome = fit.state.outcome
    weights, S = outcome.mixture.weights, len(outcome.mixture)
    if outcome.rule == "particles":
        block = np.arange(S) * 10 // S  # its islands
    elif outcome.chains and S > 1:
        block = np.arange(S) * min(BLOCKS, S) // S
    elif outcome.rule == "importance sampling" and S > 1:
        block = np.arange(S) % BLOCKS
    else:
        return weights[None]
    kept = np.vstack([weights, (weights + 1e-300) * (block != np.unique(block)[:, None])])
    return kept / kept.sum(axis=1, keepdims=True)


def noise(values: np.ndarray) -> np.ndarray:
    """The Monte Carlo standard error of `values[0]`, from its replicates along the first axis."""
    B = len(values) - 1
    with np.errstate(invalid="ignore"):
        return np.sqrt((B - 1) * np.var(values[1:], axis=0)) if B else np.zeros(values.shape[1:])


def _moments(weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shifted = means - means[0]
    mean = np.tensordot(weights, shifted, 1)
    return means[0] + mean, np.sqrt(np.maximum(np.tensordot(weights, variances + shifted**2, 1) - mean**2, 0.0))


def _log_means(weights: np.ndarray, logs: np.ndarray) -> np.ndarray:
    return np.stack([logsumexp(logs, axis=0, b=row.reshape(-1, *[1] * (logs.ndim - 1))) for row in weights])


def _read(page: Page, weights: np.ndarray, fit: Fit, y: np.ndarray | None) -> dict[str, np.ndarray]:
    """The fields of a forecast on one page. Rows run along the second axis of each."""
    target, t, covariance = fit.state.target, page.t, page.covariance
    if target.kind == "classes" and (C := t.shape[2]) == len(target.labels):
        centring = np.eye(C) - 1 / C
        t, covariance = t @ centring, centring @ covariance @ centring
    found = dict(zip(("latent_mean", "latent_sd"), _moments(weights, t, np.diagonal(covariance, axis1=2, axis2=3))))
    if target.codes is not None:
        found["log_probs"] = log_softmax(_log_means(weights, page.log_classes(target.codes)), axis=2)
        return found | ({} if y is None else {"log_score": found["log_probs"][:, np.arange(len(y)), y]})
    if all(np.isfinite(moment).all() for moment in page.moments):
        found["mean"], found["sd"] = _moments(weights, *page.moments)
        if rests_on_tail(weights[0], *page.moments)[:, : page.rows].any():
            del found["sd"]
    if y is not None:
        cdf = quantiles.predictive_cdf(page, 1024)
        up_to = cdf(y)
        found["ranks"] = np.stack([cdf(y - 1) if target.kind == "count" else up_to, up_to])
        found["log_score"] = _log_means(weights, page.log_density(y))
    return found
