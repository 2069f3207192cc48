"""Quasiseparable matrices, which are factorised and solved in time linear in n.

The recursions are the Kalman filter's, written for the covariance that earlier rows explain (Foreman-Mackey et al.,
2017). So they need no process noise, and rows may share a time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from bayesgp.utilities.arrays import Array, ByRow

FUSED_STATE = 2048  # numbers in a state, up to which a step costs less than dispatching its operations


def _scan(step: Callable[[Array, Any], Any], state: Array, rows: Any, reverse: bool = False) -> Any:
    """`jax.lax.scan`, which XLA's CPU backend is asked to compile as one kernel. That is five times as fast.

    From JAX 0.12 on it does so unasked, and the request only slows it.
    """
    if state.size > FUSED_STATE or jax.__version_info__ >= (0, 12):
        return jax.lax.scan(step, state, rows, reverse=reverse)
    with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
        return jax.jit(lambda state, rows: jax.lax.scan(step, state, rows, reverse=reverse))(state, rows)


def _along(v: Array, x: Array) -> Array:
    """A vector of states, shaped to multiply x along its first axis."""
    return v.reshape(len(v), *[1] * (x.ndim - 1))


def _dot(v: Array, x: Array) -> Array:
    """vᵀx. XLA fuses this into a loop's body, and would call a library for a matrix product."""
    return jnp.sum(_along(v, x) * x, axis=0)


def _shifted(x: Array, places: int) -> Array:
    return jax.lax.pad(x, 0.0, [(places, -places, 0)] + [(0, 0, 0)] * (x.ndim - 1)) if places else x


def _ahead(bands: Array, x: Array) -> Array:
    """Tx, for the lower banded T with T[j, j - k] = bands[k, j]."""
    return jnp.asarray(sum(_along(band, x) * _shifted(x, k) for k, band in enumerate(bands)))


def _behind(bands: Array, x: Array) -> Array:
    """Tᵀx."""
    return jnp.asarray(sum(_shifted(_along(band, x) * x, -k) for k, band in enumerate(bands)))


class Quasiseparable(NamedTuple):
    """Below the diagonal, entry (i, j) is left_iᵀ T_{i-1} ⋯ T_j right_j. Each row has d states.

    `cholesky` reads this as a symmetric matrix, and the other methods as a lower triangular one, L.
    """

    diagonal: ByRow
    left: Array  # (n, d)
    right: Array  # (n, d)
    bands: Array  # those of T_i, which carries the state from row i to the next, (n, bands, d)

    def cholesky(self) -> "Quasiseparable":
        """The lower factor."""

        def innovation(row: Quasiseparable, explained: Array) -> tuple[Array, Array]:
            known = _dot(row.left, explained)
            return row.diagonal - _dot(row.left, known), row.right - known

        @jax.checkpoint
        def step(explained: Array, row: Quasiseparable) -> tuple[Array, tuple[Array, Array]]:
            variance, gain = innovation(row, explained)
            explained += gain[:, None] * gain / variance
            return _ahead(row.bands, _ahead(row.bands, explained).T), (variance, gain)

        d = self.left.shape[1]
        variance, gain = _scan(step, jnp.zeros((d, d)), self)[1]
        return self._replace(diagonal=jnp.sqrt(variance), right=gain / jnp.sqrt(variance)[:, None])

    def _run(self, x: Array, solves: bool, transposed: bool) -> Array:
        @jax.checkpoint
        def step(state: Array, pair: tuple[Quasiseparable, Array]) -> tuple[Array, Array]:
            row, given = pair
            read, write = (row.right, row.left) if transposed else (row.left, row.right)
            if transposed:
                state = _behind(row.bands, state)
            carried = _dot(read, state)
            found = (given - carried) / row.diagonal if solves else row.diagonal * given + carried
            state += _along(write, state) * (found if solves else given)
            return state if transposed else _ahead(row.bands, state), found

        return _scan(step, jnp.zeros((self.left.shape[1], *x.shape[1:])), (self, x), reverse=transposed)[1]

    def times(self, x: Array) -> Array:
        """Lx, for a vector or a matrix."""
        return self._run(x, solves=False, transposed=False)

    def transposed_times(self, x: Array) -> Array:
        """Lᵀx."""
        return self._run(x, solves=False, transposed=True)

    def solve(self, x: Array) -> Array:
        """L⁻¹x."""
        return self._run(x, solves=True, transposed=False)

    def transposed_solve(self, x: Array) -> Array:
        """L⁻ᵀx."""
        return self._run(x, solves=True, transposed=True)

    def information_factor(self, W: ByRow) -> "Quasiseparable":
        """The lower M with MᵀM = I + LᵀWL, by the backward information filter. W may be 0 or negative."""

        @jax.checkpoint
        def step(information: Array, pair: tuple[Quasiseparable, Array]) -> tuple[Array, tuple[Array, Array]]:
            row, weight = pair
            later = _behind(row.bands, _behind(row.bands, information).T)
            pulled = _dot(row.right, later)
            precision = 1 + weight * row.diagonal**2 + _dot(row.right, pulled)
            cross = weight * row.diagonal * row.left + pulled
            return later + weight * row.left[:, None] * row.left - cross[:, None] * cross / precision, (
                precision,
                cross,
            )

        d = self.left.shape[1]
        precision, cross = _scan(step, jnp.zeros((d, d)), (self, W), reverse=True)[1]
        return self._replace(diagonal=jnp.sqrt(precision), left=cross / jnp.sqrt(precision)[:, None])

    def variances(self, M: "Quasiseparable") -> ByRow:
        """The diagonal of L(MᵀM)⁻¹Lᵀ, for an `information_factor` M."""

        def step(V: Array, parts: tuple[Quasiseparable, Array, Array]) -> tuple[Array, Array]:
            row, sd, feedback = parts
            seen = row.left - row.diagonal * feedback
            variance = _dot(seen, _dot(seen, V)) + (row.diagonal * sd) ** 2
            pulled = _dot(feedback, V)
            half = row.right[:, None] * (0.5 * (_dot(feedback, pulled) + sd**2) * row.right - pulled)
            return _ahead(row.bands, _ahead(row.bands, V + half + half.T).T), variance

        d = self.left.shape[1]
        return _scan(step, jnp.zeros((d, d)), (self, 1 / M.diagonal, M.left / M.diagonal[:, None]))[1]
