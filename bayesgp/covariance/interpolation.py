"""The exact GP at a few of the rows, interpolated to the others by columns that do not depend on θ."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bayesgp.covariance.base import Approx, Covariance
from bayesgp.covariance.columns import Columns
from bayesgp.covariance.fixed import FixedColumns
from bayesgp.covariance.nodal import NodalBasis, split
from bayesgp.covariance.sites import Sites
from bayesgp.kernels import Constant, Kernel
from bayesgp.kernels.inner import Inner
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.runtime import Held


class Interpolation(Approx):
    """K ≈ P k(Z, Z) Pᵀ, and a block for each level of one grouping. A fit chooses it; users do not."""

    local = True
    has_fixed_columns = True
    approximates = False

    columns: Columns  # the same for every kernel of a GP
    modes: Any = None  # of θ, shape (modes, d); None if the columns serve the whole prior

    @classmethod
    def build(cls, settled: Sequence[Self], kernels: Sequence[Kernel], X: Array, outputs: int) -> Covariance:
        columns = settled[0].columns
        return FixedColumns(tuple(NodalBasis.of(kernel, X, columns) for kernel in kernels), Held(columns), outputs)

    @property
    def _blocks(self) -> tuple[int, int]:
        """The number of levels, and of nodes in each."""
        blocks = self.columns.blocks
        return (0, 0) if blocks is None else (len(blocks.levels), len(blocks.nodes))

    def dimension(self, kernel: Kernel, X: Array) -> int:
        levels, size = self._blocks
        return len(self.columns.nodes) + levels * size

    def width(self, rank: int) -> int:
        return len(self.columns.nodes) + self._blocks[1]

    def move_work(self, n: int, rank: int) -> float:
        levels, size = self._blocks
        width = self.width(rank)
        return (len(self.columns.nodes) + levels * size) * width * (2 * width + 100) + 10 * n * width

    @property
    def starts(self) -> np.ndarray | None:
        return self.modes

    def starting_at(self, modes: np.ndarray | None) -> Self:
        return type(self)(self.columns, modes)

    def expecting(self, sites: Sites) -> Self:
        return type(self)(self.columns.expecting(sites), self.modes)

    def describe(self, kernel: Kernel, X: Array) -> list[str]:
        blocks, (levels, size) = self.columns.blocks, self._blocks
        _, grouped = split(kernel, () if blocks is None else blocks.columns, X.shape[1])
        count, found = len(self.columns.nodes), []
        for j, term in enumerate(kernel.terms):
            if j in grouped:
                found.append(f"block diagonal ({levels:,} blocks of {size})")
            elif all(isinstance(leaf, Constant | Inner) or leaf.groups_rows for leaf in term.leaves):
                found.append("fixed columns")
            elif count == len(self.columns.matrix):
                found.append(f"dense on {count:,} distinct rows")
            else:
                found.append(f"fixed basis ({count:,} nodes in all)")
        return found

    def __repr__(self) -> str:
        return f"Interpolation({len(self.columns.nodes)} nodes)"
