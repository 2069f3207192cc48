"""The user's loss or threshold, the decisions that follow from a forecast, and their held-out scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesgp.assess.forecast import Forecast, noise
from bayesgp.prediction.prediction import LOSSES
from bayesgp.tables.encoding import Target
from bayesgp.utilities.errors import InputError

COVERAGE = 0.9  # of the interval that is scored


@dataclass(frozen=True)
class Rule:
    """How a prediction becomes a decision. A classifier has `costs`; numbers have a point forecast."""

    name: str  # of the mean loss
    costs: np.ndarray | None = None  # of deciding j when the truth is i, at [i, j]
    threshold: float | None = None

    @classmethod
    def of(cls, target: Target, loss: Any, threshold: float | None) -> "Rule":
        """Check `loss` and `threshold` against the target."""
        count = len(target.labels)
        if isinstance(loss, str) and loss not in ("squared", "absolute", "zero_one"):
            raise InputError(f"loss must be {LOSSES}, and is {loss!r}.")
        if threshold is not None and not (isinstance(threshold, int | float | np.number) and np.isfinite(threshold)):
            raise InputError(f"threshold must be a finite number, and is {threshold!r}.")
        if not count:
            if loss is not None and (not isinstance(loss, str) or loss == "zero_one"):
                raise InputError("'zero_one' and cost matrices need a classifier. Use 'squared' or 'absolute'.")
            return cls(f"{loss or 'squared'} error", None, threshold)
        if threshold is not None:
            if count != 2 or loss is not None or not 0 < threshold < 1:
                raise InputError("A classifier's threshold needs two classes, a value between 0 and 1, and no loss.")
            name = "error rate" if threshold == 0.5 else "cost"
            return cls(name, 2 * np.array([[0, threshold], [1 - threshold, 0]]), threshold)
        if loss is None or (isinstance(loss, str) and (loss == "zero_one" or count == 2)):
            return cls("error rate", 1 - np.eye(count), 0.5 if count == 2 else None)
        return cls(f"{loss} error" if isinstance(loss, str) else "cost", _costs(target, loss))

    def point(self, forecast: Forecast) -> np.ndarray:
        """For numbers: the mean, or the median under absolute loss and where y has no finite moments."""
        if self.name == "absolute error" or forecast.mean is None:
            return forecast.median
        return forecast.mean[0]

    def risks(self, forecast: Forecast) -> np.ndarray | None:
        """The expected loss of each action, shape (1 + B, m, actions). None for numbers without a threshold."""
        if forecast.log_probs is not None:
            return np.exp(forecast.log_probs) @ self.costs
        if self.threshold is None:
            return None
        wobble = np.zeros((1, 1)) if forecast.mean is None else forecast.mean - forecast.mean[0]
        excess = self.point(forecast) + wobble - self.threshold
        return np.stack([excess, -excess], axis=2)

    def scores(self, forecast: Forecast, y: Any) -> dict[str, np.ndarray]:
        """Each row's scores, shapes (1 + B, m), or (1, m) where the Monte Carlo noise is not followed."""
        target, found = forecast.fit.state.target, {"log score": np.asarray(forecast.log_score)}
        if forecast.log_probs is None or self.costs is None:
            error = np.abs(self.point(forecast) - target.encode(y))[None]
            found[self.name] = error if self.name == "absolute error" else error**2
            covered = forecast.covered(COVERAGE)
            return found if covered is None else found | {f"{COVERAGE:.0%} coverage": covered[None]}
        truth, probs = target.index(y), np.exp(forecast.log_probs)
        squares = np.sum((probs - np.eye(probs.shape[2])[truth]) ** 2, axis=2)
        return found | {
            self.name: self.costs[truth, np.argmin(probs[0] @ self.costs, axis=1)][None],
            "Brier score": squares / 2 if probs.shape[2] == 2 else squares,
            "overconfidence": probs.max(axis=2) - (probs[0].argmax(axis=1) == truth),
        }


def _costs(target: Target, loss: Any) -> np.ndarray:
    count = len(target.labels)
    if isinstance(loss, str):
        if target.kind != "ordinal":
            raise InputError(f"{loss!r} loss needs ordered classes. Use 'zero_one' or a cost matrix.")
        values = np.arange(count) if isinstance(target.labels[0], str) else np.array(target.labels, dtype=float)
        return np.abs(values[:, None] - values) ** (2.0 if loss == "squared" else 1.0)
    try:
        costs = np.array(loss, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"loss must be {LOSSES}, and is {loss!r}.") from None
    if costs.shape != (count, count) or not np.isfinite(costs).all():
        raise InputError(f"A cost matrix must be finite with shape {(count, count)}, and has shape {costs.shape}.")
    return costs


def firm_flips(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """From two fits' risks: the rows where each prefers its own action by over two Monte Carlo errors, shape (m,)."""
    rows, first, second = np.arange(a.shape[1]), a[0].argmin(axis=1), b[0].argmin(axis=1)
    margins = (a[:, rows, second] - a[:, rows, first], b[:, rows, first] - b[:, rows, second])
    return (first != second) & np.all([margin[0] >= 2 * noise(margin) for margin in margins], axis=0)


def mean_and_error(values: np.ndarray, units: np.ndarray | None = None) -> tuple[float, float]:
    """The mean over rows and its standard error, which is infinite for one row or an infinite score.

    Rows of one of the `units`, such as a group, may depend on each other.
    """
    if len(values) < 2 or not np.isfinite(values).all():
        with np.errstate(invalid="ignore"):
            return float(np.mean(values)), np.inf
    sums = values - values.mean()
    if units is not None:
        sums = np.bincount(np.unique(units, return_inverse=True)[1], sums)
    return float(values.mean()), float(np.sqrt(np.sum(sums**2) * len(sums) / max(len(sums) - 1, 1)) / len(values))
