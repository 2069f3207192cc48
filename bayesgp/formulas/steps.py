"""What a term takes from the values of a column: the step of a series, and a rule for the mean over the rows."""

import numpy as np
from scipy.linalg import eigh_tridiagonal

from bayesgp.priors.statistics import weights_for

FINEST = 10  # steps in the median gap, beyond which times count as irregular
NODES = 64


def step_of(times: np.ndarray) -> tuple[float, bool]:
    """The longest step of which all gaps are multiples, and True; or for irregular times the median gap, and False."""
    gaps = np.diff(np.unique(times))
    typical, least = float(np.median(gaps)), float(gaps.min())
    for parts in range(1, int(FINEST * least / typical + 1e-6) + 1):
        steps = gaps / least * parts
        if np.abs(steps - steps.round()).max() < 0.01:  # which forgives times such as 1990.083 for a February
            return float(gaps.sum() / steps.round().sum()), True
    return typical, False


def gauss_rule(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`NODES` points and weights that give the mean over the rows of any polynomial of degree below twice that.

    With so many distinct values or fewer, they are those. Golub & Welsch (1969), by Lanczos's iteration.
    """
    distinct, place = np.unique(values, return_inverse=True)
    masses = np.bincount(place, weights_for(values))
    distinct, masses = distinct[masses > 0], masses[masses > 0] / masses.sum()
    if len(distinct) <= NODES:
        return np.pad(distinct, (0, NODES - len(distinct)), "edge"), np.pad(masses, (0, NODES - len(distinct)))
    centre, width = masses @ distinct, np.ptp(distinct)
    x, basis, (diagonal, beside) = (
        (distinct - centre) / width,
        np.zeros((NODES + 1, len(distinct))),
        np.zeros((2, NODES)),
    )
    basis[0] = np.sqrt(masses)
    for k in range(NODES):
        following = x * basis[k]
        diagonal[k] = following @ basis[k]
        for _ in range(2):  # twice, so that the basis stays orthogonal
            following -= (basis[: k + 1] @ following) @ basis[: k + 1]
        beside[k] = np.linalg.norm(following)
        basis[k + 1] = following / (beside[k] + 1e-300)
    nodes, vectors = eigh_tridiagonal(diagonal, beside[:-1])
    return centre + width * nodes, vectors[0] ** 2
