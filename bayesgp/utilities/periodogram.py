"""The periodogram of values at any positions, by the FFT of their sums on a fine grid. Press & Rybicki (1989)."""

import numpy as np
from scipy import fft


def periodogram(places: np.ndarray, values: np.ndarray, bins: int, oversampling: int) -> tuple[np.ndarray, np.ndarray]:
    """The frequencies f, in cycles a unit, and |Σ values exp(2πi f places)|², for places between 0 and 1.

    Each place is moved to the nearest multiple of 1 / `bins`, so 16 bins to a cycle keep the power within 2%.
    `oversampling` is the number of frequencies to the width of a peak.
    """
    binned = np.bincount(np.round(places * bins).astype(int), values)
    size = fft.next_fast_len(oversampling * bins, real=True)
    return fft.rfftfreq(size, 1 / bins), np.abs(fft.rfft(binned, size)) ** 2


def peaks_of(values: np.ndarray) -> np.ndarray:
    """The places of the local maxima, highest first."""
    padded = np.r_[-np.inf, np.nan_to_num(values, nan=-np.inf, posinf=np.inf, neginf=-np.inf), -np.inf]
    found = np.flatnonzero((padded[1:-1] > padded[:-2]) & (padded[1:-1] > padded[2:]))
    return found[np.argsort(-values[found])]
