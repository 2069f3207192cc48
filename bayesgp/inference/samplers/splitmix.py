"""JAX keys that run SplitMix64: Steele, Lea & Flood (2014).

NUTS splits a key and draws from it at every step. On a CPU, JAX's own generator takes a loop for each of these, which
costs more than the gradient of a small model. This one is a few integer operations. Each transition has a new key from
NumPy's generator, so a stream here is never long.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from bayesgp.utilities.arrays import Array

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # the increment of the state


def _mixed(state: Array) -> jax.Array:
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return jnp.asarray(state ^ (state >> 31))


def _state(words: Array) -> jax.Array:
    return (jnp.uint64(words[0]) << 32) | jnp.uint64(words[1])


def _words(state: Array) -> jax.Array:
    return jnp.stack([state >> 32, state], axis=-1).astype(jnp.uint32)


def _outputs(words: Array, shape: tuple[int, ...]) -> jax.Array:
    counts = jnp.arange(1, math.prod(shape) + 1, dtype=jnp.uint64).reshape(shape)
    return _mixed(_state(words) + counts * GOLDEN)


SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _words(jnp.uint64(seed)),
    split=lambda words, shape: _words(_outputs(words, tuple(shape))),
    random_bits=lambda words, width, shape: (_outputs(words, tuple(shape)) >> (64 - width)).astype(f"uint{width}"),
    fold_in=lambda words, data: _words(_mixed(_state(words) ^ _mixed(jnp.uint64(data) + GOLDEN))),
    name="splitmix64",
)


def as_key(words: Array) -> jax.Array:
    """The key whose state is two 32-bit words. It needs 64-bit types, as all compiled code here has."""
    return jax.random.wrap_key_data(words, impl=SPLITMIX)  # type: ignore[arg-type]
