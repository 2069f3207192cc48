"""Each term as a few matrices Φ of features with ΦΦᵀ ≈ K at amplitude 1: one for each length-scale of a short grid.

A GP's features are Nyström's, K(X, Z) K(Z, Z)^-½ (Williams & Seeger, 2001).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from bayesgp.kernels import RBF, Matern32
from bayesgp.linalg import Functional
from bayesgp.reporting.selection.terms import CandidateTerm
from bayesgp.terms.inducing import exact_at

CURVE_POINTS, SURFACE_POINTS, OWN_COLUMNS = 100, 150, 600  # the most inducing points; and features of a group's curves


class Shape(NamedTuple):
    """One length-scale of a term."""

    features: np.ndarray  # shape (n, m)
    log_prior: float


def shapes(term: CandidateTerm) -> list[Shape]:
    """The term's features. Length-scales have the log-normal priors that a fit would give them."""
    if term.has_coefficients:
        return [Shape(coefficient_columns(term), 0.0)]
    if term.group is not None:
        return _within_groups(term, term.group.indicators)
    if term.kind == "season":
        return _season(term)
    points = np.column_stack([each.standard for each in term.variables]) / np.sqrt(len(term.variables))
    if term.stretch:
        points = points / np.array(term.stretch)
    width = points.shape[1]
    powers = np.arange(-4.0, 2.5) if width == 1 else np.arange(-3.0 if width <= 3 else -1.0, 2.5)
    return _weighed([_nystrom(points / 2**power, term.rough) for power in powers], powers)


def coefficient_columns(term: CandidateTerm) -> np.ndarray:
    """The standardised columns of a line or a product, shape (n, coefficients)."""
    product = np.ones((len(term.variables[0].values), 1))
    for each in term.variables:
        columns = each.standard[:, None] if each.kind == "number" else each.indicators[:, 1:]
        product = _row_products(product, (columns - columns.mean(axis=0)) / columns.std(axis=0))
    return product


def _row_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)


def _weighed(features: list[np.ndarray], powers: np.ndarray) -> list[Shape]:
    log_priors = -0.5 * (powers * np.log(2)) ** 2
    return [Shape(*pair) for pair in zip(features, log_priors - logsumexp(log_priors))]


def _within_groups(term: CandidateTerm, indicators: np.ndarray) -> list[Shape]:
    if term.kind == "level":
        return [Shape(indicators, 0.0)]
    x = term.variables[0].standard[:, None]
    if term.kind == "own slope":
        return [Shape(indicators * x, 0.0)]
    powers = np.array([-1.0, 0.0, 1.0])
    rank = max(OWN_COLUMNS // indicators.shape[1], 3)
    curves = [_nystrom(x / 2**power, False, tolerance=1e-3)[:, -rank:] for power in powers]
    return _weighed([_row_products(indicators, curve) for curve in curves], powers)


def _season(term: CandidateTerm) -> list[Shape]:
    """The periodic kernel is the RBF on a circle. A drifting season has one more axis, along the record."""
    x = term.variables[0].values - term.variables[0].values.min()
    angle = 2 * np.pi * x / term.period
    circle = np.column_stack([np.cos(angle), np.sin(angle)])
    powers = np.array([-2.0, -1.0, 0.0, 1.0])
    cycles = [_nystrom(circle / 2**power, False, tolerance=1e-5) for power in powers]
    if not term.rough:
        return _weighed(cycles, powers)
    drifts = [_nystrom(x[:, None] / (share * x.max()), False, tolerance=1e-4) for share in (0.3, 1.0, 3.0)]
    products = [_row_products(cycle, drift) for cycle in cycles[1:] for drift in drifts]
    return _weighed(products, np.repeat(powers[1:], len(drifts)))


def _nystrom(points: np.ndarray, rough: bool, tolerance: float = 1e-8) -> np.ndarray:
    """Features at length-scale 1, the weakest first, without those whose eigenvalue is under `tolerance` of the top."""
    inducing = np.unique(points, axis=0)
    if points.shape[1] == 1 and len(inducing) > CURVE_POINTS:
        inducing = np.linspace(inducing[0], inducing[-1], CURVE_POINTS)
    elif len(inducing) > SURFACE_POINTS:
        inducing = np.random.default_rng(0).permutation(inducing)[:SURFACE_POINTS]
    term = exact_at((Matern32 if rough else RBF)(np.ones(()), np.ones(())), inducing, truncated=True)
    values, vectors = np.linalg.eigh(term.root.T @ term.root)
    return np.asarray(term.features(Functional.at(points)) @ vectors[:, values > tolerance * values[-1]])
