"""The types of arrays, and what lets one piece of code run in NumPy on the host and in JAX inside compiled code.

The shapes that recur are n rows, C outputs and d hyperparameters.
"""

import dataclasses
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self, TypeAlias, TypeVar, dataclass_transform

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

T = TypeVar("T")

Array: TypeAlias = jax.Array | np.ndarray  # NumPy's on the host, JAX's inside compiled code
Scalar: TypeAlias = Array | float
Flag: TypeAlias = Array | bool | np.bool_

Theta: TypeAlias = Float[Array, " d"]  # every hyperparameter, unconstrained, centred and scaled by its prior
ByRow: TypeAlias = Float[Array, " n"]
Latents: TypeAlias = Float[Array, "n C"]  # f = t - mean, or a gradient in it
RowMatrices: TypeAlias = Float[Array, "n C C"]


TRACING = ContextVar("tracing", default=False)  # whether this thread is inside a trace of ours


def is_tracing(*values: Any) -> bool:
    """Whether JAX is tracing the caller, for us or for whoever gave these values."""
    return TRACING.get() or any(isinstance(value, jax.core.Tracer) for value in values)


def on_host(*values: Any) -> bool:
    """Whether none of the values is one of JAX's arrays."""
    for value in values:  # noqa: SIM110  this is called for every small product, and a loop is quicker than `all`
        if type(value) is not np.ndarray and isinstance(value, jax.Array):
            return False
    return True


def namespace(*values: Any) -> Any:
    """`numpy` for values on the host, and otherwise `jax.numpy`."""
    return np if on_host(*values) else jnp


def constant(value: Array) -> Array:
    """`value`, through which JAX takes no derivative."""
    return value if on_host(value) else jax.lax.stop_gradient(value)


def flatten(tree: Any) -> tuple[list[Any], Any]:
    """The leaves of a tree, and its structure, whose type JAX does not declare."""
    return jax.tree.flatten(tree)


def stacked(trees: list[T]) -> T:
    """Trees of one structure as one tree, whose arrays have a new first axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def in_turn(function: Callable[..., T], *batches: Any) -> T:
    """`function` of each entry along the first axis of the batches, stacked: a loop on the host, or a compiled one.

    Compiled code needs this in place of `jax.vmap` for a function that factorises or solves. jaxlib splits a large
    batch over XLA's threads and waits for them, so on two cores two such batches at once hang.
    """
    leaves, structure = flatten(batches)
    if is_tracing(*leaves):
        return jax.lax.map(lambda parts: function(*parts), batches)
    return stacked([function(*structure.unflatten(entries)) for entries in zip(*leaves)])


def mapped(function: Callable[..., T], *batches: Any) -> T:
    """As `in_turn`, but compiled code takes all the entries at once."""
    return jax.vmap(function)(*batches) if is_tracing(*jax.tree.leaves(batches)) else in_turn(function, *batches)


class Module(eqx.Module):
    """An Equinox module whose methods are plain ones. Equinox makes a module of each at every call, which is slow."""

    __getattribute__ = object.__getattribute__


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """A field of a `Tree` that is part of its structure, so that compiled code knows its value."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(field_specifiers=(static,))
class Tree:
    """A dataclass that JAX can take apart into its arrays. It is far cheaper to make than an Equinox module."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, eq=False, repr=False)
        jax.tree_util.register_dataclass(cls)

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]
