"""The data that belong to a row, such as its trials or its exposure, read from the columns of X."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.priors import as_matrix, current_record, is_known, positions
from bayesgp.utilities.arrays import Array, namespace
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import quoted

Key = int | str | None  # the position or the name of a column


def column(X: Array, name: int | str) -> Array:
    """A column of X, inside a program of your own. Under a formula, asking for it is enough to have it read.

    Args:
        X: the program's first argument.
        name: the column's name in the table, or its position.

    Returns:
        Shape (n,). A date counts days, and a category of two levels is 1 at the second. Without a formula, a category
        of k > 2 levels gives its indicators, shape (n, k).

    Raises:
        InputError: X has no such column.

    Example:
        >>> import numpyro
        >>> import numpyro.distributions as dist
        >>> import pandas as pd
        >>> import bayesgp as bg
        >>> def weighted(X, y=None):
        ...     t = numpyro.sample("t", bg.GaussianProcess(bg.kernels.RBF(1.0, 1.0), X, skip="weight"))
        ...     numpyro.sample("y", dist.Normal(t, bg.column(X, "weight") ** -0.5), obs=y)
        >>> X = pd.DataFrame({"x": [0.0, 10.0], "weight": [1.0, 3.0]})
        >>> print(bg.fit(weighted, X, [2.0, 2.0], bg.Exact()).predict(X).mean.round(2))
        [1.  1.5]
    """
    current_record().asked.append((name, ""))
    found = positions(X, name)
    return as_matrix(X)[:, found[0] if len(found) == 1 else np.array(found)]


def row_data(X: Array, key: Any, role: str) -> Array:
    """A column that has one of `encoding.rows.ROLES`, shape (n,). The fit then codes and checks it as such."""
    if isinstance(key, bool) or not isinstance(key, int | np.integer | str):
        given = f"an array of shape {np.shape(key)}" if np.ndim(key) else f"a {type(key).__name__}"
        raise InputError(f"{role} must be the name or the position of a column of X, and is {given}. Put it in X.")
    record = current_record()
    record.asked.append((key, role))
    position = positions(X, key)[0]
    if (other := record.row_data.setdefault(position, role)) != role:
        raise InputError(f"Column {quoted(key)} is given as both {other} and {role}.")
    return as_matrix(X)[:, position]


def exposure_of(X: Array, exposure: Key) -> Array:
    """Each row's exposure, shape (n,): that column of X, or 1."""
    return namespace(X).ones(len(X)) if exposure is None else row_data(X, exposure, "exposure")


def with_error(noise: Array, error: Array | None) -> Array:
    """The noise and each row's known standard error, added in quadrature."""
    return noise if error is None else jnp.sqrt(noise**2 + error**2)


def error_of(X: Array, error: Key) -> Array | None:
    """Each row's known standard error, shape (n,), if there is such a column."""
    return None if error is None else row_data(X, error, "error")


def trials_of(X: Array, trials: Any, trials_column: Key) -> tuple[Array, Key]:
    """Each row's number of trials, shape (n,), and the column that holds them, if one does."""
    if trials is not None and trials_column is not None:
        raise InputError("Give trials or trials_column, and not both.")
    if isinstance(trials, str) or trials_column is not None:
        key = trials if trials_column is None else trials_column
        return row_data(X, key, "trials"), key
    count = 1 if trials is None else trials
    if np.ndim(count) or not isinstance(count, int | float | np.number | np.ndarray | jax.Array):
        raise InputError("trials must be one number or the name of a column. With arrays, give trials_column.")
    if is_known(count) and not (count >= 1 and float(count).is_integer()):
        raise InputError(f"trials must be a whole number of at least 1, and is {count}.")
    return jnp.full(len(X), count, dtype=float), None
