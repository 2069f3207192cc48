"""f at many rows, as a sparse matrix times a few values of its terms.

A term has one value for each of its distinct inputs, and a linear term is known from as many rows as it has columns.
So the rows of a large table, under several settings, usually need only a small joint posterior.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesgp.posterior.query import Query
from bayesgp.prediction.terms import NamedTerm, Terms
from bayesgp.terms.selection import Allowance, interpolation
from bayesgp.terms.structure import distinct_rows, has_white, is_finite, used_columns

MOST_COLUMNS = 1000  # of a linear term


class Combination(NamedTuple):
    """Σ_k weights[k] · f(points[k]) for m rows: f itself, or with two points a difference quotient."""

    points: np.ndarray  # (k, m, d)
    weights: np.ndarray  # (k, m)

    @classmethod
    def joined(cls, parts: Sequence["Combination"]) -> "Combination":
        """One after another. Each gets as many points as the longest, with a weight of 0 on those that it lacks."""
        k = max(len(part.points) for part in parts)
        points = [part.points[np.minimum(np.arange(k), len(part.points) - 1)] for part in parts]
        weights = [np.pad(part.weights, ((0, k - len(part.points)), (0, 0))) for part in parts]
        return cls(np.concatenate(points, axis=1), np.concatenate(weights, axis=1))


class Reduced(NamedTuple):
    """Some values, and the matrix that takes them to the rows."""

    values: Combination
    matrix: sparse.csr_array


def _gathering(columns: np.ndarray, entries: np.ndarray, width: int) -> sparse.csr_array:
    """The matrix whose row i has entries[i] in columns[i]."""
    return sparse.csr_array(
        (entries.ravel(), columns.ravel(), np.arange(len(columns) + 1) * columns.shape[1]), (len(columns), width)
    )


def _by_distinct_rows(rows: Combination, columns: Sequence[int], identity: np.ndarray | None) -> Reduced:
    """`identity` tells apart rows that have equal inputs."""
    keys = np.column_stack(
        [*rows.points[:, :, list(columns)], rows.weights.T, *([] if identity is None else [identity])]
    )
    first, place = distinct_rows(keys, range(keys.shape[1]))
    values = Combination(rows.points[:, first], rows.weights[:, first])
    return Reduced(values, _gathering(place[:, None], np.ones((len(place), 1)), len(first)))


def _by_span(rows: Combination, term: NamedTerm) -> Reduced | None:
    """For a term that is linear within each level of its grouping: a few rows that span it, at each level."""
    k, m, d = rows.points.shape
    X, grouping = rows.points.reshape(-1, d), list(term.grouping)
    first, level = distinct_rows(X, grouping)
    in_one_level = X.copy()
    in_one_level[:, grouping] = X[0, grouping]
    kernel = functools.reduce(operator.add, term.summands.values())
    if (found := interpolation([kernel], in_one_level, np.ones(len(X)), Allowance(MOST_COLUMNS))) is None:
        return None
    spanning, design = found
    points = np.tile(X[spanning], (len(first), 1))
    points[:, grouping] = np.repeat(X[first][:, grouping], len(spanning), axis=0)
    columns = len(spanning) * level[:, None] + np.arange(len(spanning))
    matrix = _gathering(columns, rows.weights.reshape(-1, 1) * design.rows(slice(None)), len(points))
    return Reduced(
        Combination(points[None], np.ones((1, len(points)))), sum(matrix[j * m : (j + 1) * m] for j in range(k))
    )


def _of_term(rows: Combination, term: NamedTerm, identity: np.ndarray) -> Reduced:
    summands = list(term.summands.values())
    if all(map(is_finite, summands)) and (found := _by_span(rows, term)):
        return found
    columns = sorted(used_columns(summands, rows.points.shape[2]))
    return _by_distinct_rows(rows, columns, identity if any(map(has_white, summands)) else None)


def reduced(terms: Terms, kept: Sequence[NamedTerm], parts: Sequence[Combination]) -> tuple[Query, sparse.csr_array]:
    """A query, and the matrix from its f to that of the `kept` terms in the parts, which all have the same m rows."""
    rows, m = Combination.joined(parts), parts[0].points.shape[1]
    identity = np.tile(np.arange(m), len(parts))
    if terms.sees_X and terms.mixture.separates_terms and any(term.summands for term in kept):
        sets = [[term] for term in kept if term.summands]
        found = [_of_term(rows, term, identity) for (term,) in sets]
    else:
        is_white = any(map(has_white, terms.kernels))
        sets, found = (
            [list(kept)],
            [_by_distinct_rows(rows, range(rows.points.shape[2]), identity if is_white else None)],
        )
    values = Combination.joined([each.values for each in found])
    owner = np.repeat(np.arange(len(found)), [each.matrix.shape[1] for each in found])
    shares = [(term, list(values.weights * (owner == k))) for k, own in enumerate(sets) for term in own]
    return terms.query(list(values.points), shares), sparse.hstack([each.matrix for each in found], format="csr")
