"""Runs a trace of JAX's in NumPy, one operation after another.

XLA takes a tenth of a second to compile even a few operations. A prior, or a likelihood on some hundred rows, is
called too seldom to earn that back. JAX still does the tracing, and so gives every derivative. A trace with a loop,
random numbers or any other operation that `primitives` lacks is left to XLA.
"""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from bayesgp.utilities.primitives import Operation, operation, unchanged

# The operations that only call another trace, each with the parameter that holds it.
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr", "closed_call": "call_jaxpr"}
SMALL_CONSTANT = 10_000  # numbers in a result that is the same at every call, up to which it is kept


class _Step(NamedTuple):
    """One operation. Values are known by their places in one list."""

    operation: Operation | None
    inputs: tuple[int, ...]
    output: int
    size: int  # the numbers that it reads or writes, whichever is more


def _size(atoms: Sequence[Any]) -> int:
    return max((math.prod(getattr(atom.aval, "shape", ())) for atom in atoms), default=0)


class _Flattened:
    """The steps of a trace and of all that it calls, less those whose result is known already."""

    def __init__(self, arguments: int) -> None:
        self.values: list[Any] = [None] * arguments  # None until the trace is run, unless it is a constant
        self.steps: list[_Step] = []
        self.seen: dict[Any, int] = {}  # by what they compute, so that nothing is computed twice

    def _place(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def _constant(self, value: Any, variable: Any) -> int:
        if not isinstance(variable.aval.dtype, np.dtype):
            return self._step(None, (), 0)
        array = np.asarray(value, variable.aval.dtype)
        if array.ndim:
            return self._place(array)
        key = (array.dtype, array.tobytes())
        if key not in self.seen:
            self.seen[key] = self._place(array[()])
        return self.seen[key]

    def _step(self, function: Operation | None, inputs: tuple[int, ...], size: int) -> int:
        if function is unchanged:
            return inputs[0]
        if (function, inputs) not in self.seen or function is None:
            given = [self.values[place] for place in inputs]
            if function is not None and size <= SMALL_CONSTANT and all(value is not None for value in given):
                return self._place(function(*given))
            self.seen[function, inputs] = self._place(None)
            self.steps.append(_Step(function, inputs, self.seen[function, inputs], size))
        return self.seen[function, inputs]

    def add(self, trace: Any, arguments: Sequence[int]) -> list[int]:
        """Take in a trace whose arguments are at these places, and return the places of its results."""
        jaxpr = getattr(trace, "jaxpr", trace)
        places = dict(zip(jaxpr.invars, arguments))
        for variable, value in zip(jaxpr.constvars, getattr(trace, "consts", ())):
            places[variable] = self._constant(value, variable)

        def place(atom: Any) -> int:
            return self._constant(atom.val, atom) if isinstance(atom, Literal) else places[atom]

        for equation in jaxpr.eqns:
            inputs = tuple(map(place, equation.invars))
            if equation.primitive.name in CALLS:
                results = self.add(equation.params[CALLS[equation.primitive.name]], inputs)
            else:
                results = [self._step(operation(equation), inputs, _size([*equation.invars, *equation.outvars]))]
                if equation.primitive.multiple_results:
                    results = [self._step(itemgetter(k), (results[0],), 0) for k in range(len(equation.outvars))]
            places.update(zip(equation.outvars, results))
        return list(map(place, jaxpr.outvars))


def _needed(steps: list[_Step], results: list[int]) -> list[_Step]:
    """The steps that the results depend on."""
    wanted, kept = set(results), []
    for step in reversed(steps):
        if step.output in wanted:
            wanted.update(step.inputs)
            kept.append(step)
    return kept[::-1]


def _getter(places: tuple[int, ...]) -> Any:
    """From the list of values to a sequence of those at some places."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class Interpreted:
    """A trace as a function from a list of NumPy's arrays to another."""

    def __init__(self, trace: ClosedJaxpr) -> None:
        count = len(trace.jaxpr.invars)
        flattened = _Flattened(count)
        with np.errstate(all="ignore"):
            self._results = flattened.add(trace, range(count))
        steps = _needed(flattened.steps, self._results)
        self._constants = flattened.values[count:]
        self._steps: list[Any] = [(step.operation, _getter(step.inputs), step.output) for step in steps]
        self.can_run = all(step.operation is not None for step in steps)
        self.operations = len(steps)
        self.numbers = sum(step.size for step in steps)

    def __call__(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        values = [*map(np.asarray, arguments), *self._constants]
        with np.errstate(all="ignore"):  # as in JAX, an overflow gives inf and no warning
            for function, inputs, output in self._steps:
                values[output] = function(*inputs(values))
        return [np.asarray(values[place]) for place in self._results]
