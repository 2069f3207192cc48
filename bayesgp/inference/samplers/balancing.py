"""A subset of the draws with nearly the means and variances of all, so that a prediction need not factorise for each.

The draws are halved by a self-balancing walk: of each pair, the one is kept that leaves the kept half closer to the
other half. Dwivedi & Mackey (2021), Kernel thinning.
"""

import numpy as np

FEWEST = 500  # draws that are kept in any case
HALVINGS = 3  # at most, so that a longer run still gives better predictions
ROWS = 100  # of t, whose moments are balanced
SQUARES = 5.0  # the weight of those rows' squares, at which their sds are balanced about as well as their means
DIRECTIONS = 24  # principal components of those rows, which stand for the new rows that lie between them


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)


def _features(theta: np.ndarray, t: np.ndarray | None) -> np.ndarray:
    """θ, the leading components of t, and their squares, each in proportion to the variance that it carries."""
    found = [_standardised(theta), _standardised(_standardised(theta) ** 2) / 2]
    if t is not None:
        t = _standardised(t[:, :: -(-t.shape[1] // ROWS)])
        variances, vectors = np.linalg.eigh(t.T @ t / len(t))
        scores = _standardised(t @ vectors[:, -DIRECTIONS:])
        sizes = 2 * np.abs(variances[-DIRECTIONS:] / (variances[-1] + 1e-300)) ** 0.25
        found += [scores * sizes, _standardised(scores**2) * sizes / 2]
        found.append(_standardised(t**2) * SQUARES / np.sqrt(t.shape[1]))
    return np.nan_to_num(np.concatenate(found, axis=1))


def balanced_subset(theta: np.ndarray, t: np.ndarray | None = None) -> np.ndarray:
    """Which of S draws are kept, from their θ, shape (S, d), and their t at some rows, shape (S, rows)."""
    kept = np.random.default_rng(0).permutation(len(theta))
    halvings = int(np.clip(np.log2(len(kept) / FEWEST), 0, HALVINGS))
    features = _features(theta, t) if halvings else theta
    excess = np.zeros(features.shape[1])  # of the kept draws' sum over its share of the sum of all
    for _ in range(halvings):
        pairs = kept[: len(kept) // 2 * 2].reshape(-1, 2)
        kept, excess = pairs[:, 0].copy(), excess / 2
        for k, half_gap in enumerate((features[pairs[:, 0]] - features[pairs[:, 1]]) / 2):
            if excess @ half_gap > 0:
                kept[k], half_gap = pairs[k, 1], -half_gap
            excess += half_gap
    return np.isin(np.arange(len(theta)), kept)
