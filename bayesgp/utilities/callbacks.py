"""NumPy functions that compiled code can call. They must not use JAX, since they run in a thread of XLA's."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.utilities.arrays import Array, flatten, on_host


def _as_words(array: Any) -> jax.Array:
    """An array of 64 bits as pairs of 32. XLA's threads are outside `float64`, where JAX would round it."""
    array = jnp.asarray(array)
    return jax.lax.bitcast_convert_type(array, jnp.uint32) if array.dtype.itemsize == 8 else array


def call_on_host(function: Callable[..., Any], shapes: list[tuple[int, ...]], *arguments: Any) -> list[Any]:
    """`function(*arguments)`, which gives a list of real arrays of these shapes. JAX cannot differentiate it."""
    leaves, structure = flatten(arguments)
    if on_host(*leaves):
        return list(function(*arguments))
    types = [jax.eval_shape(jnp.asarray, leaf) for leaf in leaves]
    real = jnp.result_type(float)

    def callback(*words: Any) -> list[np.ndarray]:
        given = [np.asarray(each).ravel().view(own.dtype).reshape(own.shape) for each, own in zip(words, types)]
        with np.errstate(all="ignore"):
            results = function(*structure.unflatten(given))
        return [np.asarray(each, real).ravel().view(np.uint32) for each in results]

    sizes = [jax.ShapeDtypeStruct((int(np.prod(shape)) * real.itemsize // 4,), jnp.uint32) for shape in shapes]
    found = jax.pure_callback(callback, sizes, *map(_as_words, leaves), vmap_method="sequential")
    pairs = (2,) * (real.itemsize == 8)
    return [jax.lax.bitcast_convert_type(each.reshape(*shape, *pairs), real) for each, shape in zip(found, shapes)]


def linear_on_host(function: Callable[..., Any], transposed: Callable[..., Any], matrix: Any, x: Array) -> Array:
    """`function(matrix, x)`, a square matrix times x. JAX differentiates it in x alone, by its `transposed`."""
    if on_host(x, *jax.tree.leaves(matrix)):
        return function(matrix, x)

    def by(operation: Callable[..., Any]) -> Callable[[Any, Array], Array]:
        return lambda matrix, x: call_on_host(lambda *given: [operation(*given)], [x.shape], matrix, x)[0]

    return jax.custom_derivatives.linear_call(by(function), by(transposed), matrix, jnp.asarray(x))
