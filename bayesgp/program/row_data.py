"""Which columns of a table a program reads beside its GP, and in what role."""

import contextlib
from collections.abc import Sequence

import jax
import numpy as np

from bayesgp.priors import Record
from bayesgp.program.handlers import placeholder, run
from bayesgp.program.model import Model
from bayesgp.program.outline import some_rows
from bayesgp.program.reader import Program
from bayesgp.program.snapshot import Snapshot
from bayesgp.tables.encoding import Inputs
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import nearest_names, quoted
from bayesgp.utilities.runtime import float64


@float64
def asked_for(model: Model, names: Sequence[str], n: int) -> dict[str, str]:
    """The role of each column that the program asks for, or "" for `column`. This decides how they are encoded.

    The program is run on shapes alone. If it fails, it will do so again when it is bound, and is reported then.
    """
    snapshot, record = Snapshot(model.with_formula(None)), Record(tuple(names), tuple(names))
    if not snapshot.has_code and not any(isinstance(value, str | int) for value in model.options.values()):
        return {}

    def trial(X: Array, y: Array) -> None:
        run(snapshot.model, X, y, record, placeholder)

    with contextlib.suppress(Exception):
        jax.eval_shape(trial, jax.ShapeDtypeStruct((n, len(names)), float), jax.ShapeDtypeStruct((n,), float))
    found: dict[str, str] = {}
    for key, role in record.asked:
        name = names[key] if isinstance(key, int) and -len(names) <= key < len(names) else key
        if name in names:
            found[name] = role or found.get(name, "")
        elif role:
            advice = nearest_names(key, names) if isinstance(key, str) else f"It has {len(names)}, counted from 0."
            raise InputError(f"{role} names the column {quoted(key)}, which the table lacks. {advice}")
    return found


def _prior_of_t(program: Program, X: np.ndarray) -> np.ndarray:
    gp = program.gp(0.5 * np.cos(1.0 + np.arange(program.size)), X)
    return np.concatenate([gp.loc.ravel(), *(kernel.matrix(gp.X).ravel() for kernel in gp.kernels)])


def with_needs(inputs: Inputs, program: Program) -> Inputs:
    """The inputs, in which a column with a role stays optional only if the prior of t does not change with it."""
    optional = [column.name for column in inputs.columns if column.optional]
    if not optional or inputs.flat or program.likelihood.no_new_t:
        return inputs.requiring(optional)
    if not program.snapshot.has_code and program.model.formula is not None:  # which has told its own columns apart
        return inputs
    rows = np.asarray(program.X)[some_rows(len(program.X))]
    tables = np.repeat(rows[None], 1 + len(optional), axis=0)
    for table, name in zip(tables[1:], optional):
        table[:, inputs.owners.index(name)] += 1 + np.arange(len(rows))
    same, *moved = (_prior_of_t(program, table) for table in tables)
    return inputs.requiring([name for name, each in zip(optional, moved) if not np.allclose(each, same, 1e-12, 0.0)])
