"""Work on the cores there are."""

import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar

import cloudpickle
import jax
import joblib
import numpy as np
import scipy.linalg  # noqa: F401  its LAPACK, which JAX calls too, must be loaded before its threads can be set
from threadpoolctl import ThreadpoolController

from bayesgp.utilities.runtime import float64

T = TypeVar("T")

THREADED_WORK = 3e7  # multiplications; a smaller task is mostly Python, for which threads only wait on each other

LAPACK_WORK = 2e10  # and a larger one is mostly LAPACK, which has threads of its own and does not release the GIL

_blas_limited = threading.Lock()
_filters_saved = threading.Lock()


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


def blas_for(work: float) -> AbstractContextManager[None]:
    """`one_blas_thread`, unless each factorisation takes so many multiplications that more threads pay."""
    return one_blas_thread() if work < LAPACK_WORK else nullcontext()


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


def in_threads(function: Callable[[Any], T], items: Iterable[Any], work: float = np.inf) -> list[T]:
    """Map over the cores, if the `work` of one call, in multiplications, is enough for that to pay.

    Compiled code and large products release the GIL. Ctrl-C waits only for the calls in progress.
    """
    if LAPACK_WORK <= work < np.inf:
        return list(map(float64(function), items))
    with sharing_cores():
        if work < THREADED_WORK or thread_count() == 1:  # the caller's thread alone sees its joblib configuration
            return list(map(float64(function), items))
        pool = ThreadPoolExecutor(thread_count())
        try:
            return list(pool.map(float64(function), items))
        finally:
            pool.shutdown(cancel_futures=True)


@functools.lru_cache(maxsize=4)
def _unpacked(packed: bytes) -> Any:
    """A worker keeps the object, since its compiled code is found again by the identity of some of its parts."""
    return cloudpickle.loads(packed)


@float64
def _on_worker(function: Callable[[Any, Any], T], packed: bytes, item: Any) -> T:
    with one_blas_thread():
        return function(_unpacked(packed), item)


class Spread:
    """`function(shared, item)` for many items: in threads, or on the workers that `joblib.parallel_config` names."""

    def __init__(self, function: Callable[[Any, Any], Any], shared: Any) -> None:
        self.function, self.shared = function, shared

    @functools.cached_property
    def _packed(self) -> bytes:
        return cloudpickle.dumps(self.shared)

    def map(self, items: Iterable[Any], work: float = np.inf) -> list[Any]:
        """`work` is as for `in_threads`."""
        backend, jobs = joblib.parallel.get_active_backend(prefer="threads")
        if backend.nesting_level or getattr(backend, "uses_threads", False) or jobs == 1:
            return in_threads(functools.partial(self.function, self.shared), items, work)
        return list(in_parallel(joblib.delayed(_on_worker)(self.function, self._packed, item) for item in items))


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
