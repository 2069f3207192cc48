"""What one fit predicts at some rows, repeated with parts of its draws left out to show the Monte Carlo noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from bayesgp.assess.divergence import Loss, between_classes, between_probes, draw_probes, score_probes
from bayesgp.fits import Fit
from bayesgp.prediction import quantiles
from bayesgp.prediction.marginals import Page, rests_on_tail
from bayesgp.prediction.pages import Pages
from bayesgp.prediction.prediction import Prediction
from bayesgp.program.censored import ranges
from bayesgp.tables.encoding import check_lengths
from bayesgp.tables.encoding.rows import INTERVAL, LEFT, RIGHT

BLOCKS = 16  # of draws, each left out in turn
NODES = 512  # values of (θ, t) behind a distribution function
WIDTH_ROWS = 128  # are enough to compare the widths of intervals

Probes = int | np.ndarray | None  # how many to draw for each row, or those of another forecast


class Pieces(NamedTuple):
    """The predictions of several folds."""

    predictions: Sequence[Prediction]
    order: np.ndarray

    def quantile(self, q: Any) -> np.ndarray:
        levels = np.atleast_1d(q).tolist()
        found = np.hstack([each.pages.quantiles(levels, NODES) for each in self.predictions])[:, self.order]
        return found if np.ndim(q) else found[0]


@dataclass(frozen=True)
class Forecast:
    """Each array has shape (1 + B, m, ...): the prediction, then its B jackknife replicates. B is 0 without draws."""

    fit: Fit
    prediction: Prediction | Pieces
    latent_mean: np.ndarray  # (1 + B, m, C); under softmax, less its mean over the classes, which no label informs
    latent_sd: np.ndarray
    log_probs: np.ndarray | None = None  # (1 + B, m, classes)
    mean: np.ndarray | None = None  # of y; None for labels, and where y has no finite moments
    sd: np.ndarray | None = None  # also None where a moment rests on the far tail
    log_score: np.ndarray | None = None  # of the given y
    ranks: np.ndarray | None = None  # (m, 2): the probability below the given y, and that up to and including it
    probes: np.ndarray | None = None  # (G, m): values of y, at which two forecasts of numbers are compared
    probe_scores: np.ndarray | None = None  # (G, m): their log density
    probe_noise: np.ndarray | None = None  # (G, m): its Monte Carlo standard error

    @classmethod
    def of(cls, fit: Fit, X: Any, y: Any = None, probes: Probes = None) -> "Forecast":
        """Predict at the user's X."""
        prediction, target = fit.predict(X), fit.state.target
        if y is not None:
            y = target.index(y) if target.labels else target.encode(y)
            check_lengths(prediction.pages.parts[0].X, y)
        return cls.read(fit, prediction, y, probes)

    @classmethod
    def read(cls, fit: Fit, prediction: Prediction, y: np.ndarray | None, probes: Probes, seed: int = 0) -> "Forecast":
        """In one pass over the components. y holds numbers, or each label's position."""
        weights, rng, parts = jackknife_weights(fit), np.random.default_rng([fit.seed, 8, seed]), []
        if fit.state.summarising is not fit.state:  # the values are `predict`'s, and the replicates need every draw
            chosen = fit.state.outcome.stats["summarising"].ravel()
            weights[0] = chosen / chosen.sum()

        def read(pages: list[Page], rows: slice) -> np.ndarray:
            (page,) = pages
            found = _read(page, weights, fit, None if y is None else page.pad(y[rows]))
            if probes is not None and not fit.state.target.labels:
                own = draw_probes(page, probes, rng) if isinstance(probes, int) else page.pad(probes.T[rows]).T
                logs = _log_means(weights, score_probes(page, own))
                found |= {"probes": own, "probe_scores": logs[0], "probe_noise": noise(logs)}
            parts.append({name: values[:, : page.rows] for name, values in found.items()})
            return np.zeros(page.rows)

        Pages(prediction.pages.whole_parts, fit.state.target).map(read)
        return cls._of_parts(fit, prediction, parts, slice(None))

    @classmethod
    def joined(cls, fit: Fit, pieces: Sequence["Forecast"], order: np.ndarray) -> "Forecast":
        """The rows of several forecasts, one after another, and then picked by `order`."""
        parts = [{name: _rows_second(name, each) for name, each in vars(piece).items()} for piece in pieces]
        parts = [{name: each for name, each in part.items() if isinstance(each, np.ndarray)} for part in parts]
        predictions = [piece.prediction for piece in pieces if isinstance(piece.prediction, Prediction)]
        return cls._of_parts(fit, Pieces(predictions, order), parts, order)

    @classmethod
    def _of_parts(cls, fit: Fit, prediction: Any, parts: list[dict[str, np.ndarray]], order: Any) -> "Forecast":
        shared = set.intersection(*map(set, parts))
        arrays = {name: np.concatenate([part[name] for part in parts], axis=1)[:, order] for name in shared}
        return cls(fit, prediction, **{name: _rows_second(name, values) for name, values in arrays.items()})

    @property
    def rows(self) -> int:
        return self.latent_mean.shape[1]

    @cached_property
    def median(self) -> np.ndarray:
        return self.prediction.quantile(0.5)

    @cached_property
    def widths(self) -> np.ndarray:
        """Of the central 90% intervals of y. Of many folds, only the first few are looked at."""
        predictions = self.prediction.predictions if isinstance(self.prediction, Pieces) else [self.prediction]
        needed = predictions[: -(-WIDTH_ROWS // predictions[0].pages.rows)]
        low, high = np.hstack([each.pages.quantiles([0.05, 0.95], NODES) for each in needed])
        return high - low + (self.fit.state.target.kind == "count")

    def loss_against(self, right: "Forecast") -> Loss:
        """What this forecast can be expected to lose if the other, which drew the probes, is right."""
        if self.log_probs is not None and right.log_probs is not None:
            variance = noise(self.log_probs) ** 2 + noise(right.log_probs) ** 2
            return between_classes(self.log_probs[0], right.log_probs[0], variance)
        scores, errors = np.array([[each.probe_scores, each.probe_noise] for each in (self, right)]).swapaxes(0, 1)
        return between_probes(scores[0], scores[1], np.sum(errors**2, axis=0))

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
    peak = logs[weights[0] > 0].max(axis=0)
    shift = np.where(np.isfinite(peak), peak, 0.0)
    with np.errstate(all="ignore"):
        return shift + np.log(np.tensordot(weights, np.exp(np.minimum(logs - shift, 0.0)), 1)) + (peak - shift)


def _rows_second(name: str, values: Any) -> Any:
    """A field with its rows along the second axis, or back again."""
    return values.T if name == "ranks" and values is not None else values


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
        cdf = quantiles.predictive_cdf(page, NODES)
        up_to = cdf(y)
        step = 1.0 if target.kind == "count" else 1e-15 if fit.state.program.likelihood.atoms else 0.0
        found["ranks"] = np.stack([cdf(y - step) if step else up_to, up_to])
        if fit.state.program.likelihood.censored:  # a censored row's rank is only known to lie in a range
            sides, start, end = ranges(fit.state.program, page.X, y)
            low, high = cdf(start), cdf(np.where(sides == INTERVAL, end, start))
            found["ranks"] = np.stack([np.where(sides == LEFT, 0.0, low), np.where(sides == RIGHT, 1.0, high)])
        if (j := fit.state.program.layout.column_of("entry")) is not None:  # among the times that could be seen
            missed = cdf(np.asarray(page.X[:, j]))
            found["ranks"] = np.clip((found["ranks"] - missed) / np.maximum(1 - missed, 1e-12), 0.0, 1.0)
        found["log_score"] = _log_means(weights, page.log_density(y))
    return found
