"""How bayesgp runs JAX: in float64, compiled once, and on the cores there are."""

import functools
import gc
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import equinox as eqx
import jax
import joblib
import numpy as np
import scipy.linalg  # noqa: F401  JAX calls SciPy's LAPACK, which must be loaded before its threads can be set
from threadpoolctl import ThreadpoolController

from bayesgp.utilities.arrays import Array, Flag, Scalar
from bayesgp.utilities.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")
MAPPINGS, MOST_MAPPINGS = Path("/proc/self/maps"), 45_000  # Linux allows 65,530 by default
_CALLBACK = (
    "A jax.pure_callback did not return the dtype that it declares. One in float64 needs that precision in the whole "
    'process: call jax.config.update("jax_enable_x64", True) before the fit.'
)
_traced = threading.Event()  # whether anything has been compiled since the mappings were counted
_blas_limited = threading.Lock()
_filters_saved = threading.Lock()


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
    """Run `function` with JAX in double precision, in this thread alone."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> T:
        _refuse_fork()
        with jax.enable_x64(True):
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


def compiled(function: Callable[P, T], unoptimised_below: int = 0) -> Callable[P, T]:
    """Compile a top-level function once for each structure and shape of its arguments.

    Arrays are traced and all else is static. The result comes back as NumPy arrays. One compiled function cannot
    call another. The machine code is not optimised where the arguments hold fewer numbers than `unoptimised_below`.
    """

    def traced(arrays: list[Array | None], static: tuple[Any, tuple[Any, ...]]) -> T:
        _traced.set()
        structure, others = static
        for guard in (other for other in others if isinstance(other, TraceGuard)):
            guard.check()
        args, kwargs = jax.tree.unflatten(structure, [o if a is None else a for a, o in zip(arrays, others)])
        return function(*args, **kwargs)

    traced.__name__ = traced.__qualname__ = function.__name__

    @functools.cache
    def jitted(level: int) -> Any:
        return jax.jit(traced, static_argnums=1, compiler_options=_compiler_options(level))

    @float64
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if _traced.is_set():
            _traced.clear()
            _make_room()
        leaves, structure = jax.tree.flatten((args, kwargs))
        arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
        others = tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves)
        is_small = unoptimised_below and sum(each.size for each in arrays if each is not None) < unoptimised_below
        try:
            return jax.tree.map(np.asarray, jitted(0 if is_small else 1)(arrays, (structure, others)))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "Incorrect output dtype" in str(error):  # a callback runs in a thread of XLA's, outside `float64`
                raise InputError(_CALLBACK) from error
            raise

    return call


def seldom_called(function: Callable[P, T]) -> Callable[P, T]:
    """`compiled`, for a function that a fit calls a few times, at a cost linear in its arguments.

    Unoptimised code runs slower, and compiles in a third of the time.
    """
    return compiled(function, unoptimised_below=100_000)


@jax.custom_jvp
def with_gradient(value: Scalar, surrogate: Array) -> jax.Array:
    """`value`, with the derivatives of `surrogate`. This is how a hand-derived gradient enters."""
    return jax.numpy.asarray(value)


with_gradient.defjvp(lambda primals, tangents: (primals[0], tangents[1]))


def empty_like(function: Callable[..., T], *args: Any) -> T:
    """Zeros in the shape of a function's result, to start a loop without compiling the function twice."""
    return jax.tree.map(lambda leaf: jax.numpy.zeros(leaf.shape, leaf.dtype), jax.eval_shape(function, *args))


class Held(Generic[T]):
    """Arrays that compiled loops read and never change. As a static field, they are left out of the loop's state."""

    def __init__(self, value: T) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Held) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class kept_with(Generic[T]):
    """Decorates a function of one object, whose result is kept while that object lives and must not refer to it."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        self.function, self.results = function, dict[int, T]()
        functools.update_wrapper(self, function)

    def __call__(self, owner: Any) -> T:
        if id(owner) not in self.results:
            self.keep(owner, self.function(owner))
        return self.results[id(owner)]

    def keep(self, owner: Any, result: T) -> None:
        """Supply the result for an object."""
        self.results[id(owner)] = result
        weakref.finalize(owner, self.results.pop, id(owner), None)


def select(condition: Flag, chosen: T, other: T) -> T:
    """`chosen` if a traced condition holds, and else `other`. They are trees of one structure."""
    return jax.tree.map(lambda a, b: jax.numpy.where(condition, a, b), chosen, other)


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def _unless_held(lock: threading.Lock, setting: Callable[[], AbstractContextManager[Any]]) -> Iterator[None]:
    """Make a setting of the whole process, unless a thread already has. That one would be saved and put back here."""
    with ExitStack() as stack:
        if lock.acquire(blocking=False):
            stack.callback(lock.release)
            stack.enter_context(setting())
        yield


def one_blas_thread() -> AbstractContextManager[None]:
    """Keep LAPACK on one thread. Its idle threads spin, and slow small factorisations many times on a busy machine."""
    return _unless_held(_blas_limited, lambda: _blas().limit(limits=1, user_api="blas"))


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Surround all work in threads: BLAS gets one each, and the warning filters are put back afterwards.

    `catch_warnings`, which ArviZ uses, is not thread-safe. Two that overlap can silence every later warning.
    """
    with one_blas_thread(), _unless_held(_filters_saved, warnings.catch_warnings):
        yield


def n_jobs() -> int:
    """The `n_jobs` that the caller set with `joblib.parallel_config`, or else -1, which is every core."""
    _, configured = joblib.parallel.get_active_backend()
    return -1 if configured is None else configured


def in_parallel(tasks: Iterable[Any]) -> Iterator[Any]:
    """The results of `joblib.delayed` tasks, in order: from threads, or as `joblib.parallel_config` says."""
    backend, _ = joblib.parallel.get_active_backend()
    forks = isinstance(backend, joblib.parallel.MultiprocessingBackend)  # JAX hangs in a fork; loky starts anew
    with sharing_cores():
        yield from joblib.Parallel(n_jobs(), "loky" if forks else None, "generator", prefer="threads")(tasks)


def thread_count() -> int:
    """How many threads may work at once in this process."""
    wanted = n_jobs()
    if wanted < 0:
        return max(1, joblib.cpu_count() + 1 + wanted)
    return min(wanted, joblib.cpu_count())


def in_threads(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Map over the cores. Compiled code releases the GIL. Ctrl-C waits only for the calls in progress."""
    with sharing_cores():
        if thread_count() == 1:  # in the caller's thread, which alone sees its joblib configuration
            return list(map(float64(function), items))
        pool = ThreadPoolExecutor(thread_count())
        try:
            return list(pool.map(float64(function), items))
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def meanwhile(preparation: Callable[[], None]) -> Iterator[None]:
    """Use a spare core, if there is one, for work that would otherwise be done later. Its errors are met then."""
    with ThreadPoolExecutor(1) as pool:
        if thread_count() > 1:
            pool.submit(float64(preparation))
        yield


def in_batches(function: Callable[[Any], Any], stacked: Any, size: int) -> Any:
    """Apply `function` to equal batches along the first axis of `stacked`, over the cores, and join the results.

    The last batch is padded, so that a compiled function sees one shape.
    """
    total = len(jax.tree.leaves(stacked)[0])

    def batch(start: int) -> Any:
        rows = np.minimum(np.arange(start, start + size), total - 1)
        return function(jax.tree.map(lambda leaf: leaf[rows], stacked))

    return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *in_threads(batch, range(0, total, size)))


def random_key(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """JAX random keys drawn on the host, which compiles nothing."""
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def some_rows(n: int, count: int) -> np.ndarray:
    """At most `count` of n rows, at random but always the same."""
    return np.sort(np.random.default_rng(0).permutation(n)[:count])


def padded_size(count: int) -> int:
    """The least of 16, 24, 32, 48, 64, ... that holds `count`. Few shapes mean few compilations."""
    step = 1 << max(3, (count - 1).bit_length() - 2)
    return max(16, -(-count // step) * step)
