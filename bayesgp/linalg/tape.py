"""The gradient of the evidence in the numbers that θ sets: those of the kernels, their inputs and the likelihood.

A factorisation on the host knows the derivative of the evidence in a matrix, such as G in K. It hands the tape a small
function with the same gradient, such as Σ G_ij k(x_i, x_j), and JAX differentiates that. Giles (2008).
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.kernels import Kernel
from bayesgp.utilities.arrays import Array, flatten
from bayesgp.utilities.runtime import padded_rows, staged

CALLS = 100  # of each function, in a search over θ
MOST_PADDED = 1000  # rows of a matrix; a larger one takes longer to pad than its function to trace again


def _gradient(function: Callable[..., Array], moving: tuple[int, ...], arguments: Any) -> tuple[Array, list[Array]]:
    leaves, structure = flatten(arguments)

    def of_moving(values: list[Array]) -> Array:
        changed = dict(zip(moving, values))
        return function(*structure.unflatten([changed.get(place, leaf) for place, leaf in enumerate(leaves)]))

    return jax.value_and_grad(of_moving)([leaves[place] for place in moving])


_staged_gradient = staged(_gradient, CALLS)


def _in_matrix(kernel: Kernel, Z: Array, G: Array) -> Array:
    return jnp.sum(G * kernel.matrix(Z))


class Tape:
    """The gradient so far in each of some arrays, which it knows by their identity among a function's arguments."""

    def __init__(self, moving: Sequence[np.ndarray]) -> None:
        self._arrays: list[Any] = []  # which keeps their identities valid
        self._sums: dict[int, Any] = {}
        self._taken: list[tuple[np.ndarray, np.ndarray, Any, Any]] = []  # the results and arguments of `take`
        self.watch(*moving)

    def watch(self, *arrays: Any) -> None:
        """Follow these arrays too."""
        self._arrays += arrays
        self._sums |= dict.fromkeys(map(id, arrays), 0.0)

    def follows(self, *trees: Any) -> bool:
        """Whether anything in the trees moves with θ."""
        return any(id(leaf) in self._sums for leaf in jax.tree.leaves(trees))

    def take(self, whole: Any, rows: Any, factor: Any = 1.0) -> np.ndarray:
        """factor · whole[rows], which the tape follows if it follows the whole."""
        part = factor * whole[rows]
        if id(whole) in self._sums:
            self.watch(part)
            self._taken.append((part, whole, rows, factor))
        return part

    def add(self, function: Callable[..., Array], *arguments: Any) -> float:
        """Add the gradient of a top-level function, which is written in JAX and gives one number.

        Returns that number, or NaN if nothing moves and it was not computed.
        """
        leaves = jax.tree.leaves(arguments)
        moving = tuple(place for place, leaf in enumerate(leaves) if id(leaf) in self._sums)
        if not moving:
            return np.nan
        value, gradients = _staged_gradient(function, moving, arguments)
        for place, gradient in zip(moving, gradients):
            self._sums[id(leaves[place])] = self._sums[id(leaves[place])] + gradient
        return float(value)

    def add_matrix(self, kernel: Kernel, X: Array, rows: Array, G: Array, mask: Any = 1.0) -> None:
        """Add the gradient of Σ G_ij k(x_i, x_j) over some rows of X, whose columns are multiplied by a mask."""
        if len(rows) <= MOST_PADDED:
            rows, given = rows[padded_rows(len(rows))], G
            G = np.zeros((len(rows), len(rows)))
            G[: len(given), : len(given)] = given
        self.add(_in_matrix, kernel, self.take(X, rows, mask), G)

    def gradient(self, array: Any) -> np.ndarray:
        """That in one of the arrays that are followed."""
        while self._taken:
            part, whole, rows, factor = self._taken.pop()
            total = np.zeros(whole.shape) + self._sums[id(whole)]
            np.add.at(total, rows, factor * self._sums.pop(id(part)))
            self._sums[id(whole)] = total
        return np.zeros(array.shape) + self._sums[id(array)]
