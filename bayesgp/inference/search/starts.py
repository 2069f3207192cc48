"""The starts that the data propose, for explanations that lie far from the centre of the prior."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree

from bayesgp.inference.search.coordinates import Coordinate
from bayesgp.inference.search.surrogate import Surrogate
from bayesgp.utilities.periodogram import peaks_of, periodogram
from bayesgp.utilities.runtime import some_rows

Line = list[np.ndarray]  # values of θ in a row, among which only the local peaks are worth a search

RATIO = 2.2  # between neighbouring length-scales; a mode's basin is wider than that
SHORT = (0.12, 0.35, 1.0)  # under ARD, the length-scales tried for a column, in its standard deviations
LONG = 2.0  # prior standard deviations out, where a column is all but switched off
MOST_COLUMNS = 40  # under ARD, that are tried; those along which the data are smoothest come first
PAIRS, PAIR_ROWS, NEIGHBOURS = 3, 500, 4  # pairs of columns that are tried, ranked on so many rows and neighbours
PEAKS = 4  # of each periodogram
HARMONICS = (2, 3)
OVERSAMPLING = 10  # frequencies to the width of a peak
MOST_CYCLES = 20_000  # across the data, that a periodogram reaches


def lines(surrogate: Surrogate, best: np.ndarray) -> Iterator[Line]:
    """Changes of a length-scale, a pair of them or a period, from the best θ so far."""
    X, coordinates = surrogate.objective.roles[1], surrogate.coordinates
    lengths = [each for each in coordinates if each.role == "lengthscale"]
    for term in dict.fromkeys(each.term for each in lengths):
        own = [each for each in lengths if each.term == term]
        if len(own) > 1:
            yield from _relevance_lines(own, X, surrogate.values, best)
        yield _length_line(own, X, best)
    for period in (each for each in coordinates if each.role == "period"):
        plain = np.array(best)
        plain[[each.place for each in coordinates]] = 0.0
        for log_period in _log_periods(period, X, surrogate.values, best):
            yield [period.set(base, log_period) for base in (best, plain)]
    yield from _swaps(coordinates, best)


def _extent(lengths: list[Coordinate], X: np.ndarray) -> tuple[float, float] | None:
    """The logs of the usual gap between neighbours and of the range, in a term's length-scales at θ = 0."""
    columns = [j for each in lengths for j in each.columns]
    logs = np.concatenate([each.logs[np.argmin(np.abs(each.thetas))] for each in lengths])
    points = np.unique((X[:, columns] - X[0, columns]) / np.exp(logs), axis=0)
    if len(points) < 2:
        return None
    gap = np.median(KDTree(points).query(points[:: 1 + len(points) // 200], 2)[0][:, 1])
    return np.log(gap), np.log(np.linalg.norm(np.ptp(points, axis=0)))


def _with_lengths(lengths: list[Coordinate], theta: np.ndarray, shift: float) -> np.ndarray:
    """θ with these length-scales at exp(shift) times their values at 0."""
    for each in lengths:
        theta = each.set(theta, each.log_value(0 * theta) + shift)
    return theta


def _length_line(lengths: list[Coordinate], X: np.ndarray, best: np.ndarray) -> Line:
    """A term's length-scales together on a log grid, from the usual gap between neighbours to the range."""
    if (extent := _extent(lengths, X)) is None:
        return []
    count = int(np.clip((extent[1] - extent[0]) / np.log(RATIO), 1, 20)) + 2
    return [_with_lengths(lengths, best, shift) for shift in np.linspace(*extent, count)]


def through_every_row(coordinates: list[Coordinate], X: np.ndarray, best: np.ndarray) -> Iterator[np.ndarray]:
    """For each term, values of θ at which it is as short as the gaps between rows, and takes the place of the noise."""
    for noise in (each for each in coordinates if each.role == "noise"):
        for amplitude in (each for each in coordinates if each.role == "amplitude" and each.kernel == 0):
            own = [each for each in coordinates if (each.kernel, each.term) == (0, amplitude.term)]
            lengths = [each for each in own if each.role == "lengthscale"]
            if lengths and (extent := _extent(lengths, X)) is not None:
                theta = amplitude.set(best, np.logaddexp(2 * amplitude.log_value(best), 2 * noise.log_value(best)) / 2)
                theta = noise.set(theta, noise.log_value(best) - np.log(3))
                yield from (_with_lengths(lengths, theta, extent[0] + np.log(share)) for share in (0.35, 0.7))


def _relevance_lines(lengths: list[Coordinate], X: np.ndarray, values: np.ndarray, best: np.ndarray) -> Iterator[Line]:
    """Each column in turn short: with the others long, and with the others as they are. Then the best few pairs."""

    def roughness(length: Coordinate) -> float:
        return float(np.sum(np.diff(values[np.argsort(X[:, length.columns[0]])], axis=0) ** 2))

    long = np.array(best)
    long[[each.place for each in lengths]] = LONG
    varying = [each for each in lengths if np.ptp(X[:, each.columns[0]]) > 0]
    smoothest = sorted(varying, key=roughness)[:MOST_COLUMNS]

    def shortened(theta: np.ndarray, length: Coordinate, share: float) -> np.ndarray:
        return length.set(theta, np.log(share * np.std(X[:, length.columns[0]])))

    for length in smoothest:
        for base in (long, best):
            yield [shortened(base, length, share) for share in SHORT]
    rows = some_rows(len(X), PAIR_ROWS)
    pairs = sorted(combinations(smoothest, 2), key=lambda pair: -_agreement(pair, X[rows], values[rows]))
    for first, second in pairs[:PAIRS]:
        for base in (long, best):
            yield [shortened(shortened(base, first, share), second, share) for share in SHORT[1:]]


def _agreement(pair: tuple[Coordinate, ...], X: np.ndarray, values: np.ndarray) -> float:
    """How alike the values are at rows that are near each other in two columns, which may matter only together."""
    points = X[:, [each.columns[0] for each in pair]]
    points = (points - points[0]) / np.maximum(points.std(axis=0), 1e-300)
    near = KDTree(points).query(points, min(NEIGHBOURS + 1, len(points)))[1]
    centred = values - values.mean(axis=0)
    return float(np.sum(centred[:, None] * centred[near] * (near != np.arange(len(near))[:, None])[..., None]))


def _log_periods(period: Coordinate, X: np.ndarray, values: np.ndarray, best: np.ndarray) -> list[float]:
    """The peaks of the periodogram, and multiples and fractions of the highest and of the best so far."""
    order = np.argsort(X[:, period.columns[0]])
    x, y = X[order, period.columns[0]], values[order, np.argmax(values.var(axis=0))]
    x, distinct = x - x[0], np.unique(x)
    if len(distinct) < 6:
        return []
    step, highest = 1 / (OVERSAMPLING * x[-1]), 1 / max(2 * np.min(np.diff(distinct)), np.median(np.diff(distinct)))
    detrended = y - np.polynomial.Polynomial.fit(x, y, 2)(x)
    most = min(highest * x[-1], MOST_CYCLES)
    cycles, power = periodogram(x / x[-1], detrended, 16 * int(most + 1), OVERSAMPLING)
    inside = (cycles >= 0.5) & (cycles < most + 1 / OVERSAMPLING)
    frequencies, power = cycles[inside] / x[-1], power[inside]
    peaks = peaks_of(np.r_[np.inf, power])[1:] - 1  # the slowest frequency is no peak
    found = []
    rankings = power[peaks], power[peaks] * frequencies[peaks] ** 2  # the second discounts what is left of a trend
    for ranking in rankings:
        found += np.log(1 / frequencies[peaks[np.argsort(-ranking)[:PEAKS]]]).tolist()
    multiples = [log_period + np.log(k) for log_period in [*found[:1], period.log_value(best)] for k in HARMONICS]
    fractions = [period.log_value(best) - np.log(k) for k in HARMONICS]
    return [each for each in dict.fromkeys(found + multiples + fractions) if each >= -np.log(highest + step)]


def _swaps(coordinates: list[Coordinate], best: np.ndarray) -> Iterator[Line]:
    """Two terms with parameters of the same kinds, on the same columns, in each other's place."""
    terms = [[each for each in coordinates if each.term == term] for term in {each.term for each in coordinates}]
    for first, second in combinations(terms, 2):
        kinds = [[(each.role, each.columns) for each in term] for term in (first, second)]
        if kinds[0] == kinds[1] and len(first) > 1:
            theta = best
            for one, other in zip(first, second):
                theta = other.set(one.set(theta, other.log_value(best)), one.log_value(best))
            yield [theta]
