"""The columns of a formula's coefficients beside their lower-order terms: which are redundant, and what each adds.

A product such as year · arm mostly repeats `arm`, the more so the farther the years lie from 0. Its residual on the
lower-order terms does not depend on that origin, so default priors are put on the residuals. For columns Z these are
ZT, with a unit triangular T, and their coefficients γ give the reported ones as β = Tγ. Nelder (1977), on marginality.
"""

import itertools
from collections import Counter
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from bayesgp.priors.statistics import counted, spread_of, weights_for

ALIASED = 1e-7  # of a column's size, below which nothing is left of it; the tolerance of R's lm
ROUNDING = 50 * np.finfo(float).eps  # of its length, which is the larger bound far from the origin

Key = tuple[str, str]  # a variable's column and function


class Margin(NamedTuple):
    """The variables of a term, sorted. A number is repeated in its powers."""

    numbers: tuple[Key, ...] = ()
    categories: tuple[Key, ...] = ()

    def is_within(self, other: "Margin") -> bool:
        return Counter(self.numbers) <= Counter(other.numbers) and set(self.categories) <= set(other.categories)

    def shifted_parts(self) -> set["Margin"]:
        """The terms that must be in a model for it to stay the same when this term's numbers are shifted."""

        def subsets(items: tuple[Key, ...], most: int) -> set[tuple[Key, ...]]:
            return {each for size in range(most + 1) for each in itertools.combinations(items, size)}

        fewer = subsets(self.numbers, len(self.numbers) - 1)
        return set(itertools.starmap(Margin, itertools.product(fewer, subsets(self.categories, len(self.categories)))))


def aliases(Z: np.ndarray, sizes: np.ndarray) -> dict[int, np.ndarray]:
    """By position, each column that is a combination of the independent ones before it, with their weights.

    `sizes` are the lengths that the columns would have about a nearby origin. This is Gram-Schmidt, done twice, on the
    triangular factor of Z, which has the same inner products and at most as many rows as columns.
    """
    A = np.asarray(np.linalg.qr(Z, mode="r"))
    basis, kept, found = np.zeros((len(A), len(A))), list[int](), {}
    for j, column in enumerate(A.T):
        Q = basis[: len(kept)]
        left = column - (Q @ column) @ Q
        left -= (Q @ left) @ Q
        if (length := np.linalg.norm(left)) > ALIASED * sizes[j] + ROUNDING * np.linalg.norm(column):
            basis[len(kept)] = left / length
            kept.append(j)
        else:
            found[j] = np.zeros(A.shape[1])
            found[j][kept] = np.linalg.solve(Q @ A[:, kept], Q @ column)
    return found


def _lower_order(term: Margin, held: Sequence[Margin], whole: set[Margin], level: Margin | None) -> set[Margin]:
    """Those of the terms before it that are of lower order.

    If a part of the term is missing, another may stand in for it, as a:b does for a. All of lower degree then count.
    """
    lower = {other for other in held if other.is_within(term) or other == level}
    if not term.shifted_parts() <= whole:
        lower |= {other for other in held if len(other.numbers) < len(term.numbers)}
    return lower


class Residuals(NamedTuple):
    """What the columns add to their lower-order terms."""

    mixing: np.ndarray  # T, (p, p)
    is_lower: np.ndarray  # whether the column of the row was taken out of that of the column, (p, p)
    spreads: np.ndarray  # the sd of each residual, or its size if it is constant, (p,)

    @classmethod
    def of(
        cls, Z: np.ndarray, margins: Sequence[Margin], whole: set[Margin], level: Margin | None, aliased: Container[int]
    ) -> "Residuals":
        """From columns Z, shape (n, p), each with its term's margin.

        `whole` holds the terms that have all their columns, and `level` is the one whose columns add up to 1. An
        `aliased` column repeats others, and is left as it is.
        """
        p = Z.shape[1]
        R, T, is_lower = np.array(Z), np.eye(p), np.zeros((p, p), dtype=bool)
        counts = weights_for(Z)
        roots = 1.0 if counts is None else np.sqrt(counts)[:, None]
        order = sorted(dict.fromkeys(margins), key=lambda each: (len(each.numbers), len(each.categories)))
        for position, term in enumerate(order):
            terms = _lower_order(term, order[:position], whole, level)
            own = [j for j in range(p) if margins[j] == term and j not in aliased]
            lower = [j for j in range(p) if margins[j] in terms and j not in aliased]
            if own and lower:
                lengths = np.linalg.norm(R[:, lower], axis=0)
                weights = np.linalg.lstsq(roots * R[:, lower] / lengths, roots * R[:, own])[0] / lengths[:, None]
                R[:, own] -= R[:, lower] @ weights
                T[:, own] -= T[:, lower] @ weights
                is_lower[np.ix_(lower, own)] = True
                is_lower[:, own] |= is_lower[:, lower].any(axis=1, keepdims=True)
        spreads = np.where(np.ptp(counted(R), axis=0) > 0, spread_of(R), np.abs(counted(R)[0]))
        return cls(T, is_lower, np.where(spreads > 0, spreads, 1.0))

    def sparing(self, given: Sequence[bool]) -> "Residuals":
        """These, but with β = γ for the coefficients that have a `given` prior, which is on the reported one."""
        is_lower = self.is_lower & ~np.array(given)[:, None]
        return self._replace(mixing=np.eye(len(is_lower)) + self.mixing * is_lower, is_lower=is_lower)
