"""How bayesgp runs JAX: in float64, traced once, and compiled only where that pays."""

import functools
import gc
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from bayesgp.utilities.arrays import TRACING, Array, Flag, Scalar, is_tracing
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.interpreter import Interpreted

P = ParamSpec("P")
T = TypeVar("T")
MAPPINGS, MOST_MAPPINGS = Path("/proc/self/maps"), 45_000  # Linux allows 65,530 by default
# Microseconds, on one core. Only their ratios count: they say whether NumPy or XLA ends a number of calls sooner.
NUMPY_OPERATION, NUMPY_NUMBER = 0.5, 0.0012
COMPILE_TRACE, COMPILE_OPERATION = 40_000, 700
OFTEN, SELDOM = 300, 5  # the calls that one fit makes of a function
KEPT_TRACES = 2048
_ARRAYS = (np.ndarray, np.generic, jax.Array)
_CALLBACK = (
    "A jax.pure_callback did not return the dtype that it declares. One in float64 needs that precision in the whole "
    'process: call jax.config.update("jax_enable_x64", True) before the fit.'
)
_traced = threading.Event()  # whether anything has been compiled since the mappings were counted


@functools.cache
def _first_process() -> int:
    """The id of the process that first used JAX. A forked child inherits the answer."""
    return os.getpid()


def _refuse_fork() -> None:
    if _first_process() != os.getpid():
        raise RuntimeError(
            "This process was forked after bayesgp had started JAX, which hangs in a forked process. Start workers "
            "with 'spawn', as in multiprocessing.get_context('spawn').Pool(), or use joblib.Parallel."
        )


def float64(function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` with JAX in double precision, in this thread alone. NumPy then overflows quietly, as JAX does."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> T:
        _refuse_fork()
        with jax.enable_x64(True), np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return scoped


@functools.cache
def _compiler_options(level: int) -> dict[str, Any]:
    """As far as this version has them. Level 1 cuts XLA's compile time to a third at no cost in speed."""
    options: dict[str, Any] = {}
    wanted: dict[str, Any] = {"xla_backend_optimization_level": level, "xla_cpu_use_fusion_emitters": False}
    probe = jax.jit(lambda: None).lower()
    for name, value in wanted.items():
        try:
            probe.compile({name: value})
        except jax.errors.JaxRuntimeError:
            continue
        options[name] = value
    return options


def _make_room() -> None:
    """Drop JAX's compiled programs before their memory mappings reach Linux's limit, where the process would crash."""
    if MAPPINGS.exists() and MAPPINGS.read_bytes().count(b"\n") > MOST_MAPPINGS:
        jax.clear_caches()
        gc.collect()


class TraceGuard:
    """An argument of compiled functions that is checked whenever one of them is traced anew."""

    def check(self) -> None:
        raise NotImplementedError


class _Structure(NamedTuple):
    """All of a call's arguments but their arrays."""

    tree: Any
    others: tuple[Any, ...]  # the leaves, with None in the place of each array

    @classmethod
    def of(cls, arguments: Any) -> tuple[list[Any], "_Structure"]:
        leaves, tree = jax.tree.flatten(arguments)
        arrays = [leaf for leaf in leaves if isinstance(leaf, _ARRAYS)]
        if len(arrays) == len(leaves):
            return arrays, cls(tree, (None,) * len(leaves))
        return arrays, cls(tree, tuple(None if isinstance(leaf, _ARRAYS) else leaf for leaf in leaves))

    def call(self, function: Callable[..., T], arrays: Sequence[Any]) -> T:
        """The function of these arguments, while JAX traces it."""
        for guard in (other for other in self.others if isinstance(other, TraceGuard)):
            guard.check()
        given = iter(arrays)
        arguments = self.tree.unflatten([next(given) if other is None else other for other in self.others])
        token = TRACING.set(True)
        try:
            return function(*arguments)
        finally:
            TRACING.reset(token)


@float64
def _by_xla(jitted: Callable[..., T], *arguments: Any) -> T:
    if _traced.is_set():
        _traced.clear()
        _make_room()
    try:
        return jax.tree.map(np.asarray, jitted(*arguments))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "Incorrect output dtype" in str(error):  # a callback runs in a thread of XLA's, outside `float64`
            raise InputError(_CALLBACK) from error
        raise


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """Compile a top-level function once for each structure and shape of its arguments, which are given by position.

    Arrays are traced and all else is static. The result comes back as NumPy arrays. Inside a trace it is a plain call.
    """

    def traced(arrays: list[Array], structure: _Structure) -> T:
        _traced.set()
        return structure.call(function, arrays)

    traced.__name__ = traced.__qualname__ = function.__name__

    @functools.cache
    def jitted() -> Any:
        return jax.jit(traced, static_argnums=1, compiler_options=_compiler_options(1))

    @functools.wraps(function)
    def call(*arguments: Any) -> T:
        arrays, structure = _Structure.of(arguments)
        return function(*arguments) if is_tracing(*arrays) else _by_xla(jitted(), arrays, structure)  # type: ignore[call-arg]

    return call  # type: ignore[return-value]


def executable(trace: ClosedJaxpr, calls: int) -> Callable[[Sequence[Any]], list[np.ndarray]]:
    """A trace as a function on the host: in NumPy, unless compiling it saves time over so many calls.

    The choice rests on the trace alone, so a fit gives the same numbers whatever ran before it.
    """
    interpreted = Interpreted(trace)
    running = calls * (NUMPY_OPERATION * interpreted.operations + NUMPY_NUMBER * interpreted.numbers)
    is_light = running < COMPILE_TRACE + COMPILE_OPERATION * interpreted.operations
    if is_light and interpreted.can_run:
        return interpreted
    _traced.set()
    level = 0 if is_light and calls == SELDOM else 1  # unoptimised code compiles in a third of the time
    return functools.partial(
        _by_xla, jax.jit(lambda x: jaxpr_as_fun(trace)(*x), compiler_options=_compiler_options(level))
    )


class Traced(NamedTuple):
    """What a function does to arrays of some shapes."""

    trace: ClosedJaxpr  # from the arrays among its arguments to the leaves of its result
    result: Any  # the structure of the result


@float64
def trace_of(function: Callable[..., Any], key: tuple[_Structure, tuple[Any, ...]]) -> Traced:
    """The function's trace for arguments of this `signature`."""
    structure, types = key
    shapes = [jax.ShapeDtypeStruct(*each) for each in types]
    trace, result = jax.make_jaxpr(lambda arrays: structure.call(function, arrays), return_shape=True)(shapes)
    return Traced(trace, jax.tree.structure(result))


def signature(*arguments: Any) -> tuple[list[Any], tuple[_Structure, tuple[Any, ...]]]:
    """The arrays among some arguments, and all else that a trace depends on, as a key."""
    arrays, structure = _Structure.of(arguments)
    return arrays, (structure, tuple([(array.shape, array.dtype) for array in arrays]))


@functools.lru_cache(maxsize=KEPT_TRACES)
def _prepared(function: Callable[..., Any], calls: int, key: Any) -> tuple[Any, Any]:
    trace, result = trace_of(function, key)
    return executable(trace, calls), result


def staged(function: Callable[P, T], calls: int = OFTEN) -> Callable[P, T]:
    """As `compiled`, but the function's trace is run as `executable` chooses."""

    @functools.wraps(function)
    def call(*arguments: Any) -> T:
        arrays, key = signature(*arguments)
        if is_tracing(*arrays):
            return function(*arguments)  # type: ignore[call-arg]
        run, result = _prepared(function, calls, key)
        return result.unflatten(run(arrays))

    return call  # type: ignore[return-value]


def seldom_called(function: Callable[P, T]) -> Callable[P, T]:
    """`staged`, for a function that a fit calls a few times."""
    return staged(function, SELDOM)


def evaluated_once(function: Callable[..., T], *arguments: Any) -> T:
    """The value of a function that is written in JAX. Its trace is not kept, so it may read values of its own."""
    arrays, key = signature(*arguments)
    trace, result = trace_of(function, key)
    return result.unflatten(executable(trace, SELDOM)(arrays))


@jax.custom_jvp
def with_gradient(value: Scalar, surrogate: Array) -> jax.Array:
    """`value`, with the derivatives of `surrogate`. This is how a hand-derived gradient enters."""
    return jax.numpy.asarray(value)


with_gradient.defjvp(lambda primals, tangents: (primals[0], tangents[1]))


def empty_like(function: Callable[..., T], *args: Any) -> T:
    """Zeros in the shape of a function's result, to start a loop without compiling the function twice."""
    return jax.tree.map(lambda leaf: jax.numpy.zeros(leaf.shape, leaf.dtype), jax.eval_shape(lambda: function(*args)))


class Held(Generic[T]):
    """Arrays that compiled loops read and never change. As a static field, they are left out of the loop's state."""

    def __init__(self, value: T) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Held) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def select(condition: Flag, chosen: T, other: T) -> T:
    """`chosen` if a traced condition holds, and else `other`. They are trees of one structure."""
    return jax.tree.map(lambda a, b: jax.numpy.where(condition, a, b), chosen, other)


def random_key(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """JAX random keys drawn on the host, which compiles nothing."""
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def some_rows(n: int, count: int) -> np.ndarray:
    """At most `count` of n rows, at random but always the same."""
    return np.sort(np.random.default_rng(0).permutation(n)[:count])


def padded_size(count: int) -> int:
    """The least of 16, 32, ..., 128, 160, ..., 256, 320, ... that holds `count`. Few shapes mean few traces."""
    step = 1 << max(4, (count - 1).bit_length() - 3)
    return max(1, -(-count // step)) * step


def padded_rows(count: int) -> np.ndarray:
    """The numbers of `count` rows, with the last repeated up to the `padded_size`."""
    return np.minimum(np.arange(padded_size(count)), count - 1)
