"""Periods that a model's residuals suggest."""

import numpy as np

from bayesgp.reporting.selection.terms import CALENDAR
from bayesgp.reporting.selection.variables import Variable
from bayesgp.utilities.periodogram import periodogram

LEAST_CYCLES, LEAST_VALUES = 3, 16
HARMONICS = 3  # that place a period
MOST_CYCLES = 20_000


def frequencies(variable: Variable) -> int:
    """How many cycles in the record could be told apart: up to one for two typical gaps between values."""
    distinct = np.unique(variable.values)
    return int(min(np.ptp(distinct) / np.median(np.diff(distinct)) / 2 + 1, MOST_CYCLES))


def periods(variable: Variable, residuals: np.ndarray) -> list[float]:
    """The period of the periodogram's peak, if that stands out from noise; and its multiples, if they add to it."""
    if variable.distinct < LEAST_VALUES:
        return []
    span, highest = float(np.ptp(variable.values)), frequencies(variable)
    x = (variable.values - variable.values.min()) / span
    residuals = residuals - np.polynomial.Polynomial.fit(x, residuals, 3)(x)
    if not residuals.any():
        return []
    residuals = residuals / np.sqrt(residuals @ residuals)  # so that the power of noise is exponential with mean 1

    cycles, power = periodogram(x, residuals, 16 * highest, 8)
    power = np.where((cycles >= LEAST_CYCLES - 0.5) & (cycles <= highest), power, 0.0)
    if power.max() < np.log(highest) + 2:
        return []
    peak = cycles[power.argmax()]
    bases = [peak] + [peak / k for k in (2, 3) if np.interp(peak / k, cycles, power) > 4]
    return [_simplest(variable, x, residuals, each, min(HARMONICS, int(highest / each) or 1)) for each in bases]


def _simplest(variable: Variable, x: np.ndarray, residuals: np.ndarray, cycles: float, harmonics: int) -> float:
    """The period near `cycles` with the fewest digits, or of the calendar, that fits about as well as the best."""
    span = float(np.ptp(variable.values))

    def log_likelihood(period: float) -> float:
        angles = 2 * np.pi * span / period * x[:, None] * np.arange(1, harmonics + 1)
        waves = np.column_stack([np.cos(angles), np.sin(angles), np.vander(x, 4)])
        left = residuals - waves @ np.linalg.lstsq(waves, residuals)[0]
        return -len(x) / 2 * float(np.log(left @ left + 1e-12))

    for width in (0.25, 0.04, 0.006):
        best = max(span / (cycles + width * np.linspace(-1, 1, 13)), key=log_likelihood)
        cycles = span / best
    calendar = list(CALENDAR) if variable.is_date else [365.25]
    rounded = [float(f"{best:.{digits}g}") for digits in range(1, 10)]
    # Residuals are seldom independent, so a twentieth of a cycle over the whole record is allowed in any case.
    least = log_likelihood(best) - 2
    near = [period for period in calendar + rounded if abs(span / period - cycles) < 0.5]
    return next(period for period in near if abs(span / period - cycles) < 0.05 or log_likelihood(period) > least)
