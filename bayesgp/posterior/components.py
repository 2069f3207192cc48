"""The one loop over the components of a posterior."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax

from bayesgp.program import Program
from bayesgp.utilities.arrays import flatten, stacked
from bayesgp.utilities.parallel import in_batches, in_threads
from bayesgp.utilities.runtime import compiled, float64

T = TypeVar("T")

FEW = 128  # components, which the host goes through in less time than compiling the loop would take
BATCH = 32  # components in one call of compiled code


@compiled
def _in_compiled_loop(function: Callable[..., T], program: Program, components: Any, shared: Any) -> T:
    return jax.lax.map(lambda component: function(program, *component, *shared), components)


@compiled
def _in_compiled_code(_: Any, function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)


def _compiles(program: Program, components: tuple[Any, ...], count: int) -> bool:
    if any(each.stays_on_host for each in program.approx):
        return False
    needs_jax = any(getattr(each, "needs_jax", False) for each in components)
    return needs_jax or count > FEW or any(each.is_recursive for each in program.approx)


def runner(program: Program, components: tuple[Any, ...], count: int) -> Callable[..., Any]:
    """What calls `function(*arguments)` for a caller that goes through so many components itself."""
    return (
        partial(_in_compiled_code, program.snapshot)
        if _compiles(program, components, count)
        else float64(operator.call)
    )


def each_component(function: Callable[..., T], program: Program, components: tuple[Any, ...], *shared: Any) -> T:
    """`function(program, *component, *shared)` along the first axis of the components' arrays, stacked.

    The function must run both on the host and in compiled code, and be defined at the top level of its module.
    """
    leaves, structure = flatten(components)
    count = len(leaves[0])
    if _compiles(program, components, count):
        return in_batches(
            lambda batch: _in_compiled_loop(function, program, batch, shared), components, 1 if count == 1 else BATCH
        )

    def of_one(entries: tuple[Any, ...]) -> T:
        return function(program, *structure.unflatten(entries), *shared)

    return stacked(in_threads(of_one, zip(*leaves), program.work if program.approx and count > 1 else 0.0))
