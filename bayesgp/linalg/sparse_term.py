"""What the sparse weight space asks of a term with many values, and where those values meet in its matrix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesgp.kernels import Kernel
from bayesgp.linalg.functional import Functional, Remainder
from bayesgp.linalg.tape import Tape
from bayesgp.sparse.elimination import Elimination
from bayesgp.utilities.arrays import Array, Tree, static


class Pattern(NamedTuple):
    """Where a sparse term's matrices are not 0, whatever θ is."""

    size: int  # the number of its values
    columns: np.ndarray  # the values that each training row reads, (n, k)
    pairs: tuple[np.ndarray, np.ndarray]  # the rows and columns of the lower triangle of their prior precision
    is_by_level: bool = False  # whether that is block diagonal, and each row reads one block


class SparseNumbers(NamedTuple):
    """A sparse term at one θ: f = Zv, where v has the prior precision Q = MMᵀ. So u = Mᵀv is standard normal."""

    entries: Array  # of Z, at the pattern's `columns`
    precision: Array  # the entries of Q, at its `pairs`
    root: Any = None  # M, as a `Root` that also has `times`; None is the identity


class SparseTerm(Tree):
    """Some summands of a kernel at one θ, each row of which reads a few of many values."""

    summands: tuple[int, ...] = static()  # their positions in the kernel
    kernel: Kernel  # their sum
    numbers: SparseNumbers

    def features(self, functional: Functional) -> tuple[sparse.csr_array, Remainder]:
        """On the host: Z for functionals of these summands, and what the values leave open of them."""
        raise NotImplementedError

    def pull_back(self, tape: Tape, X: Array, covariance: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
        """On the host: add the gradient of ½ (lᵀ K r - log det(I + KW)) in this term to the tape.

        `covariance` is the posterior's, of the values at the pattern's `pairs`. `left` is Zᵀl and `right` is Zᵀr.
        """
        raise NotImplementedError


class SparseLayout:
    """The sparse terms of all outputs as one matrix H = Q + ZᵀWZ. Each output has `size` values, some maybe unused."""

    def __init__(self, patterns: Sequence[Sequence[Pattern]]) -> None:
        self.size = max(sum(each.size for each in own) for own in patterns)
        self.total = len(patterns) * self.size
        self.parts: list[slice] = []  # the values of each term, one output after another
        for c, own in enumerate(patterns):
            ends = c * self.size + np.cumsum([each.size for each in own], dtype=int)
            self.parts += [slice(end - each.size, end) for end, each in zip(ends.tolist(), own)]
        every = [each for own in patterns for each in own]
        self.pairs = [each.pairs for each in every]
        self.columns = np.hstack([part.start + each.columns for part, each in zip(self.parts, every)])  # (n, K)
        self.outputs = self.columns[0] // self.size  # of each of those K
        self.first, self.second = np.tril_indices(self.columns.shape[1])
        pairs = [(self.columns[:, self.first].ravel(), self.columns[:, self.second].ravel())]
        pairs += [(part.start + each.pairs[0], part.start + each.pairs[1]) for part, each in zip(self.parts, every)]
        largest = int(np.argmax([each.size for each in every]))
        leading = self.parts[largest] if every[largest].is_by_level else slice(0)
        self.plan = Elimination(self.total, *map(np.concatenate, zip(*pairs)), leading)  # type: ignore[call-arg]
        of_rows, *self.of_priors = (self.plan.places(*each) for each in pairs)  # where their entries are stored
        self.of_rows = of_rows.reshape(len(self.columns), -1)
        unused = np.setdiff1d(np.arange(self.total), np.r_[tuple(self.parts)])
        self.of_unused = self.plan.places(unused, unused)

    def design(self, entries: np.ndarray) -> sparse.csr_array:
        """Z, with a row for each output of each training row."""
        n, C = len(entries), self.total // self.size
        starts = np.r_[0, np.cumsum(np.tile(np.bincount(self.outputs, minlength=C), n))]
        return sparse.csr_array((entries.ravel(), self.columns.ravel(), starts), (n * C, self.total))

    def matrix(self, entries: np.ndarray, W: np.ndarray, precisions: Sequence[np.ndarray]) -> np.ndarray:
        """H, as its `plan` stores it."""
        values = np.zeros(self.plan.stored)
        values[self.of_unused] = 1.0
        for places, precision in zip(self.of_priors, precisions):
            values[places] = precision
        for places, a, b in zip(self.of_rows.T, self.first, self.second):
            np.add.at(values, places, W[:, self.outputs[a], self.outputs[b]] * entries[:, a] * entries[:, b])
        return values

    def row_covariance(self, entries: np.ndarray, inverse: np.ndarray) -> np.ndarray:
        """Each row's block of Z H⁻¹ Zᵀ, from the stored entries of H⁻¹."""
        C = self.total // self.size
        half = np.zeros((len(entries), C, C))
        for places, a, b in zip(self.of_rows.T, self.first, self.second):
            product = inverse[places] * entries[:, a] * entries[:, b]
            half[:, self.outputs[a], self.outputs[b]] += product / 2 if a == b else product
        return half + half.mT
