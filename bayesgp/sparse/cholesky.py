"""The Cholesky factor of a sparse matrix, and the inverse on its pattern. Liu (1992); Takahashi, Fagan & Chin (1973).

All of it runs on the host, by the plan of an `Elimination`, and the dense panels go to LAPACK. That stores a matrix by
columns, so it is handed transposes. Only the lower triangle of a symmetric block counts.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from bayesgp.sparse.elimination import Elimination, Round, Supernode
from bayesgp.utilities.arrays import Array, Tree, namespace, static
from bayesgp.utilities.callbacks import linear_on_host


def _in_parent(node: Supernode, parent: Supernode) -> tuple[np.ndarray, np.ndarray]:
    """For the symmetric block on a node's rows below: the places of its first columns in the parent's panel, and of
    the rest in the parent's own such block."""
    width = parent.columns.stop - parent.columns.start
    rows = np.concatenate([node.inside, width + node.outside])
    return rows[:, None] * width + node.inside, node.outside[:, None] * len(parent.below) + node.outside


def factorise(plan: Elimination, values: np.ndarray) -> np.ndarray:
    """The factor, written over the stored matrix. It is NaN if that is not positive definite."""
    for own in plan.rounds:
        values[own.pivots] = pivots = np.sqrt(values[own.pivots])
        values[own.entries] = entries = values[own.entries] / pivots[own.column]
        np.subtract.at(values, own.targets, entries[own.first] * entries[own.second])
    updates: dict[int, np.ndarray] = {}  # what the columns so far take from the block on each supernode's rows below
    for k, node in enumerate(plan.supernodes):
        square, below = node.panel(values)
        if lapack.dpotrf(square.T, overwrite_a=1)[1]:
            return np.full(len(values), np.nan)
        if node.parent < 0:
            continue
        blas.dtrsm(1.0, square.T, below.T, trans_a=1, overwrite_b=1)
        update = updates.pop(k) if k in updates else np.zeros((len(below), len(below)))
        blas.dsyrk(-1.0, below.T, 1.0, update.T, trans=1, overwrite_c=1)
        parent, count = plan.supernodes[node.parent], len(node.inside)
        in_panel, in_update = _in_parent(node, parent)
        np.add.at(values[parent.stored], in_panel.ravel(), update[:, :count].ravel())
        if len(node.outside):
            if node.parent not in updates:
                updates[node.parent] = np.zeros((len(parent.below), len(parent.below)))
            np.add.at(updates[node.parent].ravel(), in_update.ravel(), update[count:, count:].ravel())
    return values


def selected_inverse(plan: Elimination, factor: np.ndarray) -> np.ndarray:
    """The entries of Σ = (LLᵀ)⁻¹ where L has entries, from the last columns to the first.

    For a block of columns with the square part L₁ and the part L₂ below, and Y = L₂L₁⁻¹, Σ₂₁ = -Σ₂₂Y and
    Σ₁₁ = (L₁L₁ᵀ)⁻¹ - YᵀΣ₂₁.
    """
    found = factor.copy()
    blocks: dict[int, np.ndarray] = {}  # each supernode's Σ₂₂, until its last child has read it
    last_child = {node.parent: k for k, node in reversed(list(enumerate(plan.supernodes)))}
    for k, node in reversed(list(enumerate(plan.supernodes))):
        square, below = node.panel(found)
        if node.parent < 0:
            lapack.dpotri(square.T, overwrite_c=1)
            continue
        parent, count = plan.supernodes[node.parent], len(node.inside)
        in_panel, in_block = _in_parent(node, parent)
        block = np.zeros((len(below), len(below)))
        block[:, :count] = found[parent.stored].take(in_panel)
        if len(node.outside):
            block[count:, count:] = blocks[node.parent].take(in_block)
        if last_child[node.parent] == k:
            blocks.pop(node.parent, None)
        if k in last_child:
            blocks[k] = block
        Y = blas.dtrsm(1.0, square.T, below.T).T
        below[:] = blas.dsymm(-1.0, block.T, Y.T, side=1).T
        lapack.dpotri(square.T, overwrite_c=1)
        square -= Y.T @ below
    for own in reversed(plan.rounds):
        pivots = factor[own.pivots]
        Y = factor[own.entries] / pivots[own.column]
        block = found[own.targets]
        below = np.bincount(own.first, block * Y[own.second], len(Y))
        below += np.bincount(own.second, np.where(own.first > own.second, block, 0.0) * Y[own.first], len(Y))
        found[own.entries] = -below
        found[own.pivots] = pivots**-2 + np.bincount(own.column, Y * below, len(pivots))
    return found


class SparseRoot(Tree):
    """R = PᵀLP as a `Root`, where P puts the columns in the order of their elimination.

    R depends on the plan's `first_order` alone, however the columns were then taken together.
    """

    plan: Elimination = static()
    values: Array

    @property
    def log_det(self) -> Array:
        return namespace(self.values).log(self.values[self.plan.diagonal]).sum()

    def forward(self, x: Array) -> Array:
        return linear_on_host(_forward, _backward, self, x)

    def backward(self, x: Array) -> Array:
        return linear_on_host(_backward, _forward, self, x)

    def times(self, x: Array) -> Array:
        return linear_on_host(_times, _transposed_times, self, x)

    def transposed_times(self, x: Array) -> Array:
        return linear_on_host(_transposed_times, _times, self, x)


def _pivots(root: SparseRoot, own: Round, x: np.ndarray) -> np.ndarray:
    """A round's diagonal, shaped to multiply its part of x."""
    return np.asarray(root.values)[own.pivots].reshape(-1, *[1] * (x.ndim - 1))


def _below(root: SparseRoot, own: Round, x: np.ndarray, transposed: bool = False) -> np.ndarray:
    """A round's columns below the diagonal, or their transpose, times x. A vector is not worth a sparse matrix."""
    entries, shape = np.asarray(root.values)[own.entries], (root.plan.size, len(own.pivots))
    if x.ndim == 1:
        read, written = (own.rows, own.column) if transposed else (own.column, own.rows)
        return np.bincount(written, entries * x[read], shape[transposed])
    matrix = sparse.csc_array((entries, own.rows, own.starts), shape)
    return (matrix.T if transposed else matrix) @ x


def _solved(L: np.ndarray, x: np.ndarray, transposed: bool) -> np.ndarray:
    if x.ndim == 1:
        return blas.dtrsv(L.T, x, trans=not transposed)
    return blas.dtrsm(1.0, L.T, x.T, side=1, trans_a=transposed).T


def _unordered(plan: Elimination, x: np.ndarray) -> np.ndarray:
    found = np.empty(x.shape)
    found[plan.order] = x
    return found


def _forward(root: SparseRoot, x: np.ndarray) -> np.ndarray:
    x, values = x[root.plan.order], np.asarray(root.values)
    for own in root.plan.rounds:
        x[own.columns] /= _pivots(root, own, x)
        x -= _below(root, own, x[own.columns])
    for node in root.plan.supernodes:
        if x[node.columns].any():  # few are reached from a sparse right side
            square, below = node.panel(values)
            x[node.columns] = solved = _solved(square, x[node.columns], False)
            x[node.below] -= below @ solved
    return _unordered(root.plan, x)


def _backward(root: SparseRoot, x: np.ndarray) -> np.ndarray:
    x, values = x[root.plan.order], np.asarray(root.values)
    for node in reversed(root.plan.supernodes):
        square, below = node.panel(values)
        x[node.columns] = _solved(square, x[node.columns] - below.T @ x[node.below], True)
    for own in reversed(root.plan.rounds):
        x[own.columns] = (x[own.columns] - _below(root, own, x, True)) / _pivots(root, own, x)
    return _unordered(root.plan, x)


def _times(root: SparseRoot, x: np.ndarray) -> np.ndarray:
    x, found, values = x[root.plan.order], np.zeros(x.shape), np.asarray(root.values)
    for own in root.plan.rounds:
        found[own.columns] += _pivots(root, own, x) * x[own.columns]
        found += _below(root, own, x[own.columns])
    for node in root.plan.supernodes:
        square, below = node.panel(values)
        found[node.columns] += square @ x[node.columns]
        found[node.below] += below @ x[node.columns]
    return _unordered(root.plan, found)


def _transposed_times(root: SparseRoot, x: np.ndarray) -> np.ndarray:
    x, values = x[root.plan.order], np.asarray(root.values)
    for own in root.plan.rounds:
        x[own.columns] = _pivots(root, own, x) * x[own.columns] + _below(root, own, x, True)
    for node in root.plan.supernodes:
        square, below = node.panel(values)
        x[node.columns] = square.T @ x[node.columns] + below.T @ x[node.below]
    return _unordered(root.plan, x)
