"""The one place that calls ArviZ, which is imported only when needed."""

import warnings
from typing import Any

import numpy as np

from bayesgp.runtime import in_threads


def _stats() -> Any:
    from arviz_stats.base import array_stats

    return array_stats


def ess(draws: np.ndarray, method: str = "bulk") -> np.ndarray:
    """The effective sample size of each quantity, from shape (chains, draws, ...). `method` is bulk, tail or mean."""
    options = {"prob": (0.05, 0.95)} if method == "tail" else {}
    with np.errstate(all="ignore"):
        return np.asarray(_stats().ess(draws, chain_axis=0, draw_axis=1, method=method, **options))


def rhat(draws: np.ndarray) -> np.ndarray:
    """The rank-normalised split R-hat of each quantity. One chain is cut in two first."""
    if len(draws) == 1:
        draws = draws[0, : draws.shape[1] // 2 * 2].reshape(2, -1, *draws.shape[2:])
    with np.errstate(all="ignore"):
        return np.asarray(_stats().rhat(draws, chain_axis=0, draw_axis=1))


def mixing(draws: np.ndarray) -> np.ndarray:
    """R-hat, bulk ESS and tail ESS, from shape (chains, draws, k) to (3, k)."""
    _stats()
    parts = np.array_split(draws, -(-draws.shape[2] // 32), axis=2)
    return np.hstack(in_threads(lambda part: np.stack([rhat(part), ess(part), ess(part, "tail")]), parts))


def pareto_smooth(log_weights: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Pareto-smoothed log weights along the last axis, normalised, and their k. Vehtari et al. (2024).

    Weights that are all equal have no tail, and get k = -inf.
    """
    rows = np.maximum(log_weights, np.max(log_weights, axis=-1, keepdims=True) - 700).reshape(-1, log_weights.shape[-1])
    smoothed, k = np.full(rows.shape, -np.log(rows.shape[1])), np.full(len(rows), -np.inf)
    for i in np.flatnonzero(~(np.ptp(rows, axis=1) < 1e-9)):
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                smoothed[i], k[i] = _stats().psislw(-rows[i], r_eff=efficiency)  # it takes a log likelihood
        except ValueError:  # the tail is too short, or flat
            smoothed[i] = rows[i] - np.logaddexp.reduce(rows[i])
            k[i] = 0.0 if smoothed[i].max() < np.log(10 / rows.shape[1]) else np.inf
    return smoothed.reshape(log_weights.shape), k.reshape(log_weights.shape[:-1])


def data_tree(groups: dict[str, dict[str, np.ndarray]], dims: dict[str, list[str]], coords: dict[str, Any]) -> Any:
    """ArviZ's `DataTree`, from arrays whose first two axes are chain and draw."""
    from arviz_base import from_dict

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of more chains than draws
        return from_dict(groups, dims=dims, coords=coords)
