"""A few numbers that a program computes, by which a loaded fit knows its own program from any other."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.program import Program
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.runtime import seldom_called

ROWS = 16  # of the training data, evenly spaced


@seldom_called
def _probe(program: Program, thetas: Array, f: Array, rows: Array) -> dict[str, Any]:
    def at(theta: Array) -> dict[str, Any]:
        trace = program.trace(theta, f)
        return {
            "mean": trace.gp.loc[rows],
            "kernel": jnp.stack([kernel.matrix(trace.gp.X[rows]) for kernel in trace.gp.kernels]),
            "likelihood": jnp.take(trace.observation.log_lik(program.y).ravel(), rows, mode="clip"),
            "prior": program.log_prior(theta),
        }

    return jax.vmap(at)(thetas)


def fingerprint(program: Program, theta: np.ndarray) -> dict[str, np.ndarray]:
    """The mean, kernel, log likelihood and log prior on some rows, at θ and at a second point."""
    n, C = program.shape
    thetas = np.stack([theta, 0.5 * np.cos(1 + np.arange(program.size))])
    f = np.cos(1 + np.arange(n * C)).reshape(n, C)
    return _probe(program, thetas, f, np.unique(np.arange(ROWS) * (n - 1) // (ROWS - 1)))


def differences(found: dict[str, np.ndarray], saved: dict[str, np.ndarray]) -> list[str]:
    """The parts of two fingerprints that differ by more than rounding."""

    def agree(name: str) -> bool:
        a, b = found[name], saved[name]
        if a.shape != b.shape:
            return False
        if name == "prior":  # NumPyro derives some of a prior's constants in float32 when the user builds it
            return np.allclose(a, b, rtol=1e-5, atol=1e-5, equal_nan=True)
        floor = 1e-9 if name == "likelihood" else 1e-11 * np.max(np.abs(np.nan_to_num(b)))
        return np.allclose(a, b, rtol=1e-8, atol=floor, equal_nan=True)

    return [name for name in ("kernel", "mean", "likelihood", "prior") if not agree(name)]
