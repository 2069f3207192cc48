"""G = ½ (left rightᵀ - (K + W⁻¹)⁻¹), the derivative of the evidence in K, as each term needs it. It is never formed.

By the Woodbury identity (K + W⁻¹)⁻¹ = W - W V Vᵀ W, where V = ΦR⁻ᵀ holds the rows' loadings on white noise. All of
this runs on the host.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesgp.linalg import algebra
from bayesgp.linalg.columns import Columns
from bayesgp.linalg.factored import SitePosterior
from bayesgp.linalg.fixed_gram import multiple_of
from bayesgp.linalg.term import DesignMatrix
from bayesgp.utilities.arrays import Array, Latents, RowMatrices


class Weighted:
    """W and WV, which the terms of all kernels share."""

    def __init__(self, posterior: SitePosterior, W: RowMatrices, has_trace_term: bool = False) -> None:
        self.posterior, self.W = posterior, W
        self.has_trace_term = has_trace_term  # -½ Σ_i W_i (k_ii - K_ii), which adds ½ W to G
        self.prior: Any = posterior.covariance

    def _pulled(self, W: RowMatrices, loadings: Array) -> np.ndarray:
        return np.asarray(W * loadings if W.shape[1] == 1 else W @ loadings)

    @cached_property
    def merged(self) -> RowMatrices:
        """W on the distinct rows."""
        return self.prior.columns.merged(self.W)

    @cached_property
    def border(self) -> np.ndarray:
        """WV for the border's noise, shape (rows, C, k). The rows are the distinct ones, unless there is a grouping."""
        W = self.W if self.prior.columns.blocks else self.merged
        return self._pulled(W, self.prior.loadings(self.posterior)[0])

    @cached_property
    def own(self) -> np.ndarray:
        """WV for the noise of each row's own level, shape (n, C, b)."""
        return self._pulled(self.W, self.prior.loadings(self.posterior)[1])

    @cached_property
    def covariance(self) -> np.ndarray:
        """That of the weights, if there is no grouping."""
        inverse = algebra.lower_inverse(self.posterior.root.L)
        return np.asarray(inverse.T @ inverse)

    @cached_property
    def fixed_gram(self) -> np.ndarray | None:
        """AᵀWA for one output without a grouping, if it is known without a pass over the rows."""
        if self.prior.fixed is None or self.prior.columns.blocks or self.W.shape[1] > 1:
            return None
        ratio, is_multiple = multiple_of(self.W, self.prior.fixed.value.sites.precision)
        return ratio * self.prior.fixed.value.gram.border if is_multiple else None


class Sensitivity(NamedTuple):
    """G for one term, summed over the outputs that have that term."""

    weighted: Weighted
    left: Latents
    right: Latents
    outputs: range
    place: slice  # of the term among the fixed columns, if there are such

    @property
    def _columns(self) -> Columns:
        return self.weighted.prior.columns

    def between(self, A: DesignMatrix) -> Array:
        """AᵀGA, for a design on the distinct rows."""
        columns, weighted = self._columns, self.weighted
        left, right = (A.transposed_times(columns.merged(v[:, self.outputs])) for v in (self.left, self.right))
        total = left @ right.T
        if (gram := weighted.fixed_gram) is not None:
            solved = weighted.posterior.root.forward(weighted.prior.roots.border.before(gram[self.place]).T)
            return 0.5 * (total - gram[self.place, self.place] + solved.T @ solved)
        for c in self.outputs:
            border = weighted.border[:, c]
            parts = [A.transposed_times(columns.merged(border) if columns.blocks else border)]
            if columns.blocks:
                rows = columns.at_rows(A.rows(slice(None)))
                parts += [columns.by_level(own[:, None] * rows).T for own in weighted.own[:, c].T]
            total -= A.gram(weighted.merged[:, c, c])
            for part in parts:
                total += part @ part.T
        return 0.5 * total

    def within_levels(self, A: DesignMatrix) -> np.ndarray:
        """The sum over the levels of AᵀGA on each level's rows."""
        columns, weighted, entries = self._columns, self.weighted, A.rows(slice(None))
        total = np.zeros((A.width, A.width))
        for c in self.outputs:
            left, right = (columns.by_level(entries * v[:, c, None]) for v in (self.left, self.right))
            pulled = np.concatenate([weighted.own[:, c], weighted.border[:, c]], axis=1)
            part = np.stack([columns.by_level(column[:, None] * pulled).ravel() for column in entries.T])
            total += left.T @ right - A.gram(weighted.W[:, c, c]) + part @ part.T
        return 0.5 * total

    def _of_outputs(self) -> list[tuple[int, np.ndarray, slice]]:
        """Each output with its Φ and the place of its weights, for a term that is its kernel's only one."""
        border, C = self.weighted.prior.formed.border, self._columns.outputs
        r = border[0].shape[1]
        return [(c, border[c % len(border)], slice(c * r, (c + 1) * r)) for c in range(C)]

    def in_factor(self, after: Array | None = None) -> Any:
        """The function from some rows to the derivative in their rows of Φ, which is (G + Gᵀ)Φ, times `after`."""
        every, W, covariance = self._of_outputs(), self.weighted.W, self.weighted.covariance
        covariance = covariance - self.weighted.has_trace_term * np.eye(len(covariance))
        own = [every[c] for c in self.outputs]
        sides = np.concatenate([self.left[:, self.outputs], self.right[:, self.outputs]], axis=1)
        projected = 0.5 * np.roll(sides, len(own), axis=1).T @ own[0][1]
        blocks = [(c, d, factor, covariance[other, place]) for c, _, place in own for d, factor, other in every]
        if after is not None:
            projected = projected @ after
            blocks = [(c, d, factor, block @ after) for c, d, factor, block in blocks]

        def at(rows: slice) -> np.ndarray:
            found = sides[rows] @ projected
            for c, d, factor, block in blocks:
                found -= W[rows, c, d, None] * (factor[rows] @ block)
            return found

        return at

    def whitened(self) -> np.ndarray:
        """ΦᵀGΦ, made symmetric."""
        every, total = self._of_outputs(), 0.0
        for _, factor, place in (every[c] for c in self.outputs):
            total = total + self.weighted.covariance[place, place] - np.eye(factor.shape[1])
        if self.weighted.has_trace_term:
            R = self.weighted.posterior.root.L
            total = total + R @ R.T - np.eye(len(R))
        factor = every[self.outputs[0]][1]
        outer = (factor.T @ self.left[:, self.outputs]) @ (self.right[:, self.outputs].T @ factor)
        return 0.5 * (total + (outer + outer.T) / 2)
