"""Score tests for structure that a fit has left in its residuals.

The residuals are the slopes g of the rows' log likelihoods at the fitted t. If the model is right, their variances are
at most the curvatures W, and neighbours are if anything negatively correlated, so each test is conservative.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtr

from bayesgp.utilities.errors import Doubt
from bayesgp.utilities.periodogram import periodogram

LEVEL = 0.005  # the chance of a false alarm, over all tests together
LEAST_ROWS, MOST_ROWS = 20, 20_000
MOST_COLUMNS = 10  # in a search for nearest neighbours, which beyond says little and is slow
RUNS, CENTRES = (2, 4, 8, 16, 32, 64), 64  # the lengths of the runs that are looked for, and around how many rows
WEAKEST = 0.1  # a smaller correlation changes predictive sds by under 1%, however sure many rows make it


def _neighbour_test(slopes: np.ndarray, variances: np.ndarray, pairs: np.ndarray) -> tuple[float, float]:
    """The p-value of Moran's (1950) statistic over distinct pairs of rows, shape (2, k), and their correlation."""
    products = np.sum(slopes[pairs[0]] * slopes[pairs[1]], axis=1)
    variance = max(products @ products, np.sum(variances[pairs[0]] * variances[pairs[1]]), 1e-300)
    return float(ndtr(-products.sum() / np.sqrt(variance))), float(products.mean() / np.mean(np.sum(slopes**2, axis=1)))


def _cycle_test(slopes: np.ndarray, variances: np.ndarray) -> tuple[float, float, float]:
    """Fisher's (1929) test on rows in order: its p-value, the cycle's share of the variance, and its length in rows."""
    n = len(slopes)
    level = np.maximum(np.sum(slopes**2, axis=0), np.sum(variances, axis=0)) + 1e-300
    (cycles, *_), power = zip(*(periodogram(np.arange(n) / n, each, n, 2) for each in slopes.T))
    inside = (cycles >= 1) & (cycles <= n / 2 - 1)
    power = np.transpose(power)[inside] / level
    peak = power.max()
    return float(power.size * np.exp(-peak)), float(2 * peak / n), float(n / cycles[inside][power.max(axis=1).argmax()])


class Run(NamedTuple):
    """Neighbouring rows whose residuals are large and of one sign."""

    p_value: float = 1.0  # corrected for the number of runs that were looked at
    radius: float = np.inf
    row: int = 0  # at its centre


def clearest_run(points: np.ndarray, scores: np.ndarray) -> Run:
    """From inputs, shape (n, d), and residuals of unit variance, shape (n, C). This is a scan statistic.

    Around each of the largest residuals it sums those of the nearest 2, 4, 8, ... rows, less the largest of them. The
    centre does not count either, so outliers make no run.
    """
    n, found = len(points), Run()
    sizes = [size for size in RUNS if size <= n // 4]
    if not sizes or not np.isfinite(scores).all() or not np.isfinite(points).all():
        return found
    tree = KDTree(points)
    for values in scores.T:
        centres = np.argsort(-np.abs(values))[:CENTRES]
        distances, rows = tree.query(points[centres], sizes[-1] + 2)
        agreeing = np.where(rows == centres[:, None], 0.0, np.sign(values[centres, None]) * values[rows])
        for size in sizes:
            near = agreeing[:, : size + 2]
            z = np.where(distances[:, size + 1] > 0, (near.sum(axis=1) - near.max(axis=1)) / np.sqrt(size), 0.0)
            p_value = float(ndtr(-z.max())) * n * len(sizes) * scores.shape[1]
            found = min(found, Run(p_value, float(distances[z.argmax(), size + 1]), int(centres[z.argmax()])))
    return found


def structure(
    X: np.ndarray, names: Sequence[str], slopes: np.ndarray, curvatures: np.ndarray, remedy: str
) -> list[Doubt]:
    """A doubt about the clearest structure, if there is any. `slopes` and `curvatures` have shape (n, C)."""
    rows = np.random.default_rng(0).permutation(len(X))[:MOST_ROWS]  # the order of tied rows may follow y
    varying = np.flatnonzero(np.ptp(X, axis=0))
    if len(rows) < LEAST_ROWS or not len(varying) or not np.isfinite(slopes).all() or not np.ptp(slopes):
        return []
    X, variances = X[rows][:, varying], np.maximum(curvatures[rows], 0.0)
    slopes = slopes[rows] - slopes[rows].mean(axis=0)

    tests: list[tuple[float, float, str]] = []  # the p-value, the strength, and the finding
    for name, column in zip(np.array(names)[varying].tolist(), X.T):
        order = np.argsort(column, kind="stable")
        p, strength = _neighbour_test(slopes, variances, np.stack([order[1:], order[:-1]]))
        tests.append((p, strength, f"rows that are close in {name!r} have residuals with correlation {strength:.2f}"))
        p, strength, length = _cycle_test(slopes[order], variances[order])
        period = length * np.ptp(column) / len(column)
        tests.append((p, strength, f"the residuals cycle along {name!r}, with a period of about {period:.3g}"))
    if 1 < X.shape[1] <= MOST_COLUMNS:
        scaled = (X - X[0]) / np.maximum(np.std(X - X[0], axis=0), 1e-300)
        pairs = np.unique(np.sort(KDTree(scaled).query(scaled, 2)[1], axis=1), axis=0).T
        p, strength = _neighbour_test(slopes, variances, pairs)
        tests.append((p, strength, f"neighbouring rows have residuals with correlation {strength:.2f}"))

    failed = [test for test in tests if test[0] < LEVEL / len(tests) and test[1] > WEAKEST]
    if not failed:
        return []
    p, strength, finding = min(failed)
    message = f"The fit has taken structure for noise: {finding}. Its intervals may mislead. {remedy}"
    return [Doubt("residual_structure", message, p_value=p * len(tests), strength=strength)]
