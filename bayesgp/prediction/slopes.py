"""The derivative of t in one of the user's columns, as a central difference whose step follows the kernel."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bayesgp.kernels import Constant, Periodic, White
from bayesgp.kernels.base import Leaf
from bayesgp.kernels.stationary import Stationary
from bayesgp.posterior.query import Query
from bayesgp.prediction.state import FitState
from bayesgp.prediction.terms import NamedTerm, Terms
from bayesgp.tables.encoding import Inputs
from bayesgp.tables.encoding.design import Design
from bayesgp.utilities.errors import InputError, UnsupportedError
from bayesgp.utilities.messages import nearest_names, quoted

# The step, in length-scales. Rounding costs the variance 1e-16 / STEP² of its prior, and truncation STEP², or about
# STEP where draws have only one derivative.
STEP = 3e-4
ROUGH = 2.0  # a difference quotient whose variance grows this much as the step shrinks fourfold has no limit


def _position(inputs: Inputs, column: str | int) -> int:
    """The encoded position of a column of numbers or dates."""
    by_key = {key: each for j, each in enumerate(inputs.columns) for key in (j, each.name)}
    if not isinstance(column, str | int | np.integer) or column not in by_key:
        advice = nearest_names(column, [each.name for each in inputs.columns])
        raise InputError(f"The model has no column {quoted(column)}. {advice}")
    if by_key[column].kind == "category":
        raise InputError(f"Column {quoted(column)} is a category, which has no slope. Use difference.")
    return inputs.owners.index(by_key[column].name)


def _direction(inputs: Inputs, X: np.ndarray, j: int) -> np.ndarray:
    """The derivative of each encoded column in column j, shape (m, d). It is NaN where there is none."""
    if isinstance(inputs, Design):
        return inputs.derivative(X, j)
    return np.tile(np.eye(X.shape[1])[j], (len(X), 1))


def _lengths(leaf: Leaf, spread: np.ndarray) -> np.ndarray:
    """For each of a leaf's columns, a distance over which it changes."""
    if isinstance(leaf, Periodic):
        return np.broadcast_to(leaf.period * np.minimum(leaf.lengthscale, 1.0) / np.pi, len(leaf.columns))
    if isinstance(leaf, Stationary):
        return np.broadcast_to(np.asarray(leaf.lengthscale), len(leaf.columns))
    return spread[list(leaf.columns)]


def _increments(leaf: Leaf, pairs: np.ndarray) -> list[np.ndarray]:
    """For each pair of rows, the prior variance of their difference, and that of the first."""
    matrices = [leaf.matrix(pair) for pair in pairs]
    return [np.array([1.0, -1.0]) @ K @ np.array([1.0, -1.0]) for K in matrices] + [matrices[0][0, 0]]


def _has_derivative(leaf: Leaf, X: np.ndarray, lengths: np.ndarray, moving: np.ndarray) -> bool:
    """Whether draws are differentiable in mean square. Rasmussen & Williams (2006), section 4.1.1."""
    step = np.zeros(X.shape[1])
    step[list(leaf.columns)] = 1e-3 * lengths * moving
    wide, narrow, variance = _increments(leaf, np.array([[X[0], X[0] + step], [X[0], X[0] + step / 4]]))
    return bool(16 * narrow <= ROUGH * wide + 1e-12 * variance)


def _moving(
    terms: Terms, chosen: Sequence[NamedTerm], direction: np.ndarray, name: str
) -> tuple[list[NamedTerm], np.ndarray]:
    """The terms that change with the column, and how many of their shortest lengths a unit of it spans in each row."""
    inputs = terms.inputs
    spread = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), 1.0)
    kept = []
    rate = np.zeros(len(direction))
    for term in chosen:
        leaves = [leaf for leaf in term.leaves if not isinstance(leaf, Constant)]
        leaves = [leaf for leaf in leaves if isinstance(leaf, White) or np.any(direction[:, list(leaf.columns)])]
        for leaf in leaves:
            own = direction[:, list(leaf.columns)]
            lengths = _lengths(leaf, spread)
            if not np.isfinite(own).all():
                raise UnsupportedError(
                    f"The term {quoted(term.name)} has no slope in {quoted(name)}: it takes it as a category, or "
                    "takes the square root of 0. Use difference."
                )
            if not _has_derivative(leaf, inputs, lengths, np.abs(own).max(axis=0) > 0):
                raise UnsupportedError(
                    f"The term {quoted(term.name)} has no slope in {quoted(name)}: under its {type(leaf).__name__} "
                    "kernel t has no derivative. Use difference, or a smoother kernel such as Matern32."
                )
            rate = np.maximum(rate, np.max(np.abs(own) / lengths, axis=1))
        if leaves or term.has_mean:
            kept.append(term)
    return kept, rate


def steps(
    state: FitState, terms: Terms, chosen: Sequence[NamedTerm], X: np.ndarray, column: str | int
) -> tuple[list[NamedTerm], np.ndarray, np.ndarray]:
    """The chosen terms that change with a column, each row's step in it, and how that moves the encoded row."""
    j = _position(state.inputs, column)
    name = state.inputs.owners[j]
    direction = _direction(state.inputs, X, j)
    spread = terms.X[:, j].std() or 1.0
    seen = direction if terms.sees_X else terms.carried(X, direction, STEP * spread)
    kept, rate = _moving(terms, chosen, seen, name)
    step = STEP / np.maximum(rate, 1 / spread if any(term.has_mean for term in kept) else 0.01 / spread)
    step = 2.0 ** np.round(np.log2(step))  # so that x + step is exact
    return kept, step, step[:, None] * np.nan_to_num(direction, posinf=0.0, neginf=0.0)


def query(state: FitState, X: np.ndarray, column: str | int, names: Sequence[str] | None) -> Query:
    """dt/d(column) at encoded rows, through all terms or those named."""
    terms = Terms(state.mixture)
    chosen = list(terms.by_name.values()) if names is None else terms.named(names)
    kept, step, shift = steps(state, terms, chosen, X, column)
    kept = kept if state.mixture.separates_terms else chosen
    ends = (0.5 / step, -0.5 / step)
    if names is None:
        return terms.query([X + shift, X - shift], [(term, ends) for term in kept])
    carriers, columns = terms.carriers(chosen)  # coefficients move in their own columns alone
    weighted = [(term, (*ends, 0.0, 0.0)) for term in kept if term.weights is None or not terms.sees_X]
    weighted += [(term, (0.0, 0.0, *ends)) for term in carriers]
    found = terms.query([X + shift, X - shift, X + shift * columns, X - shift * columns], weighted)
    return dataclasses.replace(found, outputs=terms.outputs(chosen[0].kernel))
