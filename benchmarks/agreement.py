"""Do the samplers' posterior means agree within Monte Carlo error?"""

from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from benchmarks.measure import Record

# For each problem. It is small because the errors are themselves estimates, some from an ESS near 100.
FALSE_ALARM_RATE = 0.001


class Agreement(NamedTuple):
    largest_z: float
    threshold: float
    outliers: set[str]


def _z_scores(a: Record, b: Record) -> np.ndarray:
    scores = [
        np.subtract(a["mean"][site], b["mean"][site]) / np.hypot(a["mcse"][site], b["mcse"][site]) for site in a["mean"]
    ]
    return np.abs(np.concatenate(scores))


def check(records: dict[str, Record]) -> Agreement | None:
    """Compare every mean in every pair of samplers, under one Bonferroni threshold. None without a pair.

    An outlier disagrees with more than half of the others; so where there are only two, both are.
    """
    scores = {(a, b): _z_scores(records[a], records[b]) for a, b in combinations(records, 2)}
    if not scores:
        return None
    everything = np.concatenate(list(scores.values()))
    threshold = NormalDist().inv_cdf(1 - FALSE_ALARM_RATE / (2 * everything.size))
    disputes = [name for pair, z in scores.items() if not np.all(z <= threshold) for name in pair]
    outliers = {name for name in records if disputes.count(name) > (len(records) - 1) / 2}
    return Agreement(float(everything.max()), threshold, outliers)
