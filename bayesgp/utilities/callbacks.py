"""NumPy functions that compiled code can call. They must not use JAX, since they run in a thread of XLA's."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from bayesgp.utilities.arrays import Array, flatten, on_host


def call_on_host(function: Callable[..., Any], shapes: Sequence[tuple[int, ...]], *arguments: Any) -> list[Any]:
    """`function(*arguments)`, which gives a list of real arrays of these shapes. JAX cannot differentiate it.

    The function reads XLA's own buffers. `jax.pure_callback` would round them to float32 outside `float64`, and copy
    large ones on the very threads that wait for the call, which hangs on few cores.
    """
    leaves, structure = flatten(arguments)
    if on_host(*leaves):
        return list(function(*arguments))

    def callback(_: Any, results: Any, *buffers: Any) -> None:
        with np.errstate(all="ignore"):
            found = function(*structure.unflatten(map(np.asarray, buffers)))
        for result, values in zip(results, found, strict=True):
            np.asarray(result)[...] = values

    types = [jax.ShapeDtypeStruct(shape, jnp.result_type(float)) for shape in shapes]
    return list(buffer_callback(callback, types, vmap_method="sequential")(*map(jnp.asarray, leaves)))


def linear_on_host(function: Callable[..., Any], transposed: Callable[..., Any], matrix: Any, x: Array) -> Array:
    """`function(matrix, x)`, a square matrix times x. JAX differentiates it in x alone, by its `transposed`."""
    if on_host(x, *jax.tree.leaves(matrix)):
        return function(matrix, x)

    def by(operation: Callable[..., Any]) -> Callable[[Any, Array], Array]:
        return lambda matrix, x: call_on_host(lambda *given: [operation(*given)], [x.shape], matrix, x)[0]

    product = jax.custom_vjp(by(function))
    product.defvjp(
        lambda matrix, x: (product(matrix, x), matrix), lambda matrix, slope: (None, by(transposed)(matrix, slope))
    )
    return product(matrix, jnp.asarray(x))
