"""What passes between a fit and its running program: the names of the columns, and statistics of the training data."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.primitives import _PYRO_STACK

from bayesgp.utilities.arrays import Array, Scalar
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import nearest_names
from bayesgp.utilities.runtime import TraceGuard


def units_key(number: int) -> str:
    """Among the defaults, for the GP of this number if it is given no units. They follow y where t is its location."""
    return "units of t" if number == 1 else f"units of GP {number}"


@dataclass
class Record:
    """What a program may ask of its fit, and what it reports to it besides its NumPyro sites."""

    names: tuple[str, ...] = ()  # of the columns of X
    owners: tuple[str, ...] = ()  # the user's column behind each
    numbered: tuple[str, ...] = ()  # the same for a column that is given by its position; left out, the owners
    defaults: dict[str, Array] = field(default_factory=dict)
    widen: Scalar = 1.0  # stretches the normal priors of coefficients and of a left-out mean, which are no sites
    guard: TraceGuard | None = None  # the fit's snapshot, which the kernels that hold a user's code keep
    fixed: dict[str, Array] = field(default_factory=dict)
    integrated: dict[str, Array] = field(default_factory=dict)  # the centre and spread of each left-out mean
    relative: dict[str, Array] = field(default_factory=dict)  # the column spreads that a shared length multiplies
    row_data: dict[int, str] = field(default_factory=dict)  # the role of each column that the noise model reads
    asked: list[tuple[Any, str]] = field(default_factory=list)  # each column as it was asked for, with its role
    unit_scale: tuple[int, ...] = ()  # the GPs whose first kernel leaves out an amplitude, and which are given no units
    has_effects: bool = False  # whether t has coefficients or group terms
    processes: int = 0  # the GPs that this run has made so far
    terms: tuple[tuple[str, ...], ...] = ()  # in a rewritten program, the site behind each summand of each kernel
    means: tuple[str, ...] = ()  # and that behind each part of the mean but the first
    compared: list[Array] = field(default_factory=list)  # log densities of y by that program and by the user's

    def for_another_run(self) -> "Record":
        """With what this one has settled. What that run reports is thrown away."""
        return Record(self.names, self.owners, self.numbered, dict(self.defaults), self.widen, self.guard)


_RECORD: ContextVar[Record | None] = ContextVar("record", default=None)


@contextmanager
def recording(record: Record) -> Iterator[Record]:
    """Run a program against `record`."""
    token = _RECORD.set(record)
    try:
        yield record
    finally:
        _RECORD.reset(token)


def current_record() -> Record:
    """The record of the fit in progress, or one that is thrown away."""
    return _RECORD.get() or Record()


def next_process() -> int:
    """The number of a new GP within its run, from 1. Under NumPyro's own inference the run's trace keeps the count."""
    traces = [handler.trace for handler in _PYRO_STACK if isinstance(handler, numpyro.handlers.trace)]
    run: Any = _RECORD.get() or (traces[-1] if traces else Record())
    run.processes = getattr(run, "processes", 0) + 1
    return run.processes


def settled(name: str, compute: Callable[[], Array]) -> Array:
    """A statistic of the training data: computed when the fit starts, and from then on read from it."""
    record = current_record()
    if name not in record.defaults:
        record.defaults[name] = compute()
    return record.defaults[name]


def column_indices(columns: Any, width: int) -> tuple[int, ...]:
    """Positions in X of the user's columns, given by position or name. A text column means all its indicators."""
    record = current_record()
    owners: Sequence[object] = record.numbered or record.owners
    if len(owners) != width:  # the program has made its own X
        owners = range(width)
    sources, found = list(dict.fromkeys(owners)), list[int]()
    for column in [columns] if isinstance(columns, str | int) else columns:
        if isinstance(column, str):
            matches = [j for j, pair in enumerate(zip(record.names, record.owners)) if column in pair]
            if not matches:
                raise InputError(f"X has no column {column!r}. {nearest_names(column, record.owners)}".strip())
            found += matches
        elif -len(sources) <= column < len(sources):
            found += [j for j, owner in enumerate(owners) if owner == sources[column]]
        else:
            raise InputError(f"X has no column {column}: it has {len(sources)}, counted from 0.")
    return tuple(found)


def as_matrix(X: Any) -> Array:
    """X as floats of shape (n, d). Under NumPyro's own inference it may be a data frame."""
    return jnp.asarray(np.asarray(X, dtype=float) if hasattr(X, "columns") else X, dtype=float).reshape(len(X), -1)


def positions(X: Any, columns: Any) -> tuple[int, ...]:
    """`column_indices` in the X that a program was given. Entries that are None are left out."""
    keys = [key for key in (columns if isinstance(columns, list | tuple) else [columns]) if key is not None]
    names = list(getattr(X, "columns", ()))
    keys = [names.index(key) if isinstance(key, str) and key in names else key for key in keys]
    return column_indices(keys, int(np.prod(np.shape(X)[1:])))
