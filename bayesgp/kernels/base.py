"""What every kernel has, and sums and products of kernels."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesgp.priors import (
    NONNEGATIVE,
    Hyper,
    around,
    column_indices,
    current_record,
    hyperparameter,
    mean_of,
    settled,
    spread_of,
)
from bayesgp.utilities.arguments import Checked
from bayesgp.utilities.arrays import Array, Module, Scalar, namespace, on_host
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.runtime import TraceGuard, evaluated_once, staged

MANY_ENTRIES = 1 << 20  # of a matrix, from which XLA computes it so much faster than NumPy that compiling pays
UNIT_DIAGONAL = "unit diagonal"  # among the defaults of a saved fit that needs `UnitDiagonal`


class Context(NamedTuple):
    """What a kernel needs to turn its priors into values."""

    X: Array  # the training inputs, (n, d)
    usable: tuple[int, ...]  # the columns that a kernel sees unless it names others
    spread: Scalar | None  # the typical size of t; None once another factor of a product carries it
    labels: Iterator[tuple[str, str]]  # for each leaf in turn: a unique key, and the prefix of its sites
    centre: Scalar = 0.0  # the typical value of t


class Kernel(Module, metaclass=Checked):
    """A covariance function k(x, x')."""

    def __call__(self, X: Array, Z: Array | None = None) -> np.ndarray:
        """The matrix k(X, Z), shape (n, m), in float64; without Z, that of X with itself. Needs fixed values."""
        if any(leaf.is_free for leaf in self.leaves):
            raise InputError(f"{self!r} has free hyperparameters: give each a number to evaluate it.")
        rows, others = (None if A is None else np.array(A, dtype=float).reshape(len(A), -1) for A in (X, Z))
        return evaluated_once(lambda X, Z: _evaluate(as_arrays(self), X, Z), rows, others)

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    @property
    def leaves(self) -> tuple["Leaf", ...]:
        """The named kernels that this one is built from."""
        raise NotImplementedError

    @property
    def terms(self) -> tuple["Kernel", ...]:
        """The kernels that this one is the sum of."""
        return (self,)

    def resolve(self, context: Context) -> "Kernel":
        """This kernel with values in place of priors, each drawn at a NumPyro site."""
        raise NotImplementedError

    def cross(self, X: Array, Z: Array) -> Array:
        """k between the rows of X and other rows Z, shape (n, m)."""
        raise NotImplementedError

    def diagonal(self, X: Array) -> Array:
        """Each row's own variance, shape (n,)."""
        raise NotImplementedError

    def mean(self, X: Array) -> Array:
        """What this kernel adds to the prior mean, shape (n,). Only coefficients and offsets add anything."""
        return namespace(X).zeros(len(X))

    def matrix(self, X: Array) -> Array:
        """The covariance of the rows of X, shape (n, n)."""
        return with_diagonal(self.cross(X, X), self.diagonal(X))

    def between(self, X: Array, Z: Array, is_same: Array) -> Array:
        """`cross`, with a row's own variance where `is_same`, shape (n, m), says that it is in both."""
        cross = self.cross(X, Z)
        return namespace(cross).where(is_same, self.diagonal(Z), cross)

    def entries(self, X: Array, rows: Array, others: Array) -> Array:
        """`matrix(X)[rows][:, others]`, without the rest of it."""
        return self.between(X[rows], X[others], rows[:, None] == others)


def _evaluate(kernel: Kernel, X: Any, Z: Array | None) -> Any:
    kernel = kernel.resolve(Context(X, tuple(range(X.shape[1])), 1.0, labels([kernel])))
    return kernel.matrix(X) if Z is None else kernel.cross(X, Z)


def with_diagonal(A: Array, diagonal: Array) -> Array:
    """A with another diagonal."""
    if not on_host(A, diagonal):
        return jnp.where(jnp.eye(len(A), dtype=bool), diagonal, A)
    changed = np.array(A)
    np.fill_diagonal(changed, diagonal)
    return changed


def as_arrays(tree: Any) -> Any:
    """`tree` with float64 arrays for its real numbers, so that another value does not compile anew."""

    def inside_prior(leaf: Any) -> Any:
        return np.array(leaf, dtype=float) if isinstance(leaf, int | float) or eqx.is_array(leaf) else leaf

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, dist.Distribution | Kernel):
            return jax.tree.map(inside_prior, leaf)
        if isinstance(leaf, np.integer):
            return int(leaf)
        return np.array(leaf, dtype=float) if isinstance(leaf, float) or eqx.is_inexact_array(leaf) else leaf

    return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, dist.Distribution | Kernel))


def labels(kernels: Sequence[Kernel], process: str = "") -> Iterator[tuple[str, str]]:
    """Name the leaves. Sites are prefixed by `name`, or by the kernel's kind if several leaves have free values.

    `process` tells a program's later GPs from its first. A leaf that has a name needs it only in its key.
    """
    leaves = [leaf for kernel in kernels for leaf in kernel.leaves]
    alone = [leaf for leaf in leaves if leaf.is_free] or leaves
    seen: Counter[str] = Counter()
    for leaf in leaves:
        label = leaf.name or type(leaf).__name__.lower()
        seen[label] += 1
        key = label if seen[label] == 1 else f"{label}_{seen[label]}"
        prefix = "" if len(alone) == 1 and leaf is alone[0] and not leaf.name else f"{key}_"
        yield process + key, prefix if leaf.name else process + prefix


def as_columns(columns: Any) -> tuple[int | str, ...] | None:
    if columns is None:
        return None
    listed = [columns] if np.ndim(columns) == 0 else list(columns)
    return tuple(column if isinstance(column, str) else int(column) for column in listed)


class ColumnScales(NamedTuple):
    """The centre and spread of a kernel's columns in the training data."""

    centre: Array
    spread: Array  # 1 for a constant column
    varying: Array  # the number of columns that vary, at least 1

    @classmethod
    def of(cls, X: Array, key: str) -> "ColumnScales":
        def compute() -> Array:
            moments = [mean_of(X), spread_of(X)]
            return namespace(*moments).stack(moments)

        centre, spread = settled(key, compute)
        xp = namespace(spread)
        return cls(centre, xp.where(spread > 0, spread, 1.0), xp.maximum(xp.sum(spread > 0), 1))


class Leaf(Kernel):
    """a² times a formula. A new kernel gives `formula`, and `draw` if it has hyperparameters besides the amplitude."""

    amplitude: eqx.AbstractVar[Hyper]  # each kernel declares it, at its place among the arguments
    _: dataclasses.KW_ONLY
    columns: Any = eqx.field(default=None, static=True, converter=as_columns)
    name: str | None = eqx.field(default=None, static=True)
    _guard: TraceGuard | None = eqx.field(default=None, static=True)  # the fit's snapshot, if this holds a user's code
    groups_rows: ClassVar[bool] = False  # whether its columns hold levels, which other kernels then skip
    amplitude_width: ClassVar[float] = 1.0  # the sd of the logarithm of the amplitude, under its default prior
    error_weight: ClassVar[float] = 1.0  # by which the variance that inducing points leave out of it counts
    needs_jax: ClassVar[bool] = False  # whether a built-in kernel cannot run in NumPy, as a user's is never asked to

    @property
    def moves_mean(self) -> bool:
        """Whether it may have a prior mean, which a product cannot keep."""
        return False

    def formula(self, X: Array, Z: Array) -> Array:
        """k at unit amplitude on this kernel's columns, shape (n, m)."""
        raise NotImplementedError

    def own(self, X: Array) -> Array:
        """The diagonal of `formula(X, X)`. It is 1 for each built-in kernel that gives no other."""
        if not self.has_users_code:
            return namespace(X).ones(len(X))
        return jax.vmap(lambda row: self.formula(row[None], row[None])[0, 0])(X)

    def changed(self, **values: Any) -> Self:
        """A copy with these fields set."""
        return dataclasses.replace(self, **values)

    def draw(self, X: Array, key: str, prefix: str) -> Self:
        """This kernel with a value for each hyperparameter but the amplitude. X holds its columns only."""
        return self

    def size(self, X: Array, key: str) -> Scalar:
        """The typical standard deviation at unit amplitude, by which the default amplitude is divided."""
        return 1.0

    @property
    def is_free(self) -> bool:
        """Whether any hyperparameter has a prior, given or default."""
        values = [getattr(self, field.name) for field in dataclasses.fields(self) if is_hyper(field)]
        return any(value is None or isinstance(value, dist.Distribution) for value in values)

    @property
    def has_users_code(self) -> bool:
        """Whether its class is the user's own, or it holds a function."""
        is_ours = type(self).__module__.startswith("bayesgp.")
        return not is_ours or any(callable(value) for value in vars(self).values())

    @property
    def leaves(self) -> tuple["Leaf", ...]:
        return (self,)

    def resolve(self, context: Context) -> Kernel:
        key, prefix = next(context.labels)
        columns = context.usable if self.columns is None else column_indices(self.columns, context.X.shape[1])
        if not columns:
            raise InputError(f"{type(self).__name__} has no column of X to work on.")
        X = context.X[:, np.array(columns)]
        kernel = self.draw(X, key, prefix)
        if kernel.amplitude is None and context.spread is None:
            amplitude = 1 / kernel.size(X, key)
        else:
            default = None
            if kernel.amplitude is None and context.spread is not None:
                default = around(context.spread / kernel.size(X, key), self.amplitude_width)
            amplitude = hyperparameter(prefix + "amplitude", kernel.amplitude, default, NONNEGATIVE)
        if jnp.ndim(amplitude):
            raise InputError(f"{prefix}amplitude must be one number, and has shape {jnp.shape(amplitude)}.")
        guard = current_record().guard if kernel.has_users_code else None
        kernel = kernel.changed(amplitude=amplitude, columns=columns, _guard=guard)
        return UnitDiagonal(kernel) if UNIT_DIAGONAL in current_record().defaults and _lacks_own(kernel) else kernel

    def select(self, X: Array) -> Array:
        """This kernel's columns of X."""
        return X if self.columns in (None, tuple(range(X.shape[1]))) else X[:, np.array(self.columns, int)]

    def cross(self, X: Array, Z: Array) -> Array:
        is_traced = self.needs_jax or self.has_users_code or len(X) * len(Z) >= MANY_ENTRIES
        return (_traced_cross if is_traced and on_host(X, Z) else _cross)(self, X, Z, self._guard)

    def diagonal(self, X: Array) -> Array:
        is_traced = self.needs_jax or self.has_users_code
        return (_traced_diagonal if is_traced and on_host(X) else _diagonal)(self, X, self._guard)

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            return f"{type(value).__name__}(...)" if isinstance(value, dist.Distribution) else str(value)

        given = [(field.name, getattr(self, field.name), field.default) for field in dataclasses.fields(self)]
        given = [each for each in given if not each[0].startswith("_")]
        shown = [f"{name}={show(value)}" for name, value, default in given if str(value) != str(default)]
        return f"{type(self).__name__}({', '.join(shown)})"


def _cross(leaf: Leaf, X: Array, Z: Array, _: TraceGuard | None) -> Array:
    return leaf.amplitude**2 * leaf.formula(leaf.select(X), leaf.select(Z))


def _diagonal(leaf: Leaf, X: Array, _: TraceGuard | None) -> Array:
    return leaf.amplitude**2 * leaf.own(leaf.select(X))


_traced_cross, _traced_diagonal = staged(_cross), staged(_diagonal)


def _lacks_own(leaf: Leaf) -> bool:
    return leaf.has_users_code and type(leaf).own is Leaf.own


class UnitDiagonal(Kernel):
    """A user's kernel as a fit saved in format 1 or 2 has it: with a² on the diagonal, whatever its formula gives."""

    leaf: Leaf

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        return (self.leaf,)

    def cross(self, X: Array, Z: Array) -> Array:
        return self.leaf.cross(X, Z)

    def diagonal(self, X: Array) -> Array:
        return self.leaf.amplitude**2 * namespace(X).ones(len(X))


def is_hyper(field: dataclasses.Field) -> bool:
    return not field.metadata.get("static") and not field.metadata.get("data")


class Sum(Kernel):
    """k₁(x, x') + k₂(x, x')."""

    left: Kernel
    right: Kernel

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        return self.left.leaves + self.right.leaves

    @property
    def terms(self) -> tuple[Kernel, ...]:
        return self.left.terms + self.right.terms

    def resolve(self, context: Context) -> Kernel:
        context = context._replace(spread=1.0 if context.spread is None else context.spread)
        return Sum(self.left.resolve(context), self.right.resolve(context))

    def cross(self, X: Array, Z: Array) -> Array:
        return self.left.cross(X, Z) + self.right.cross(X, Z)

    def diagonal(self, X: Array) -> Array:
        return self.left.diagonal(X) + self.right.diagonal(X)

    def mean(self, X: Array) -> Array:
        return self.left.mean(X) + self.right.mean(X)

    def __repr__(self) -> str:
        return f"{self.left!r} + {self.right!r}"


class Product(Kernel):
    """k₁(x, x') k₂(x, x'). Only the product of the amplitudes matters: after the first left-out one, they are 1."""

    left: Kernel
    right: Kernel

    def __check_init__(self) -> None:
        if any(leaf.moves_mean for leaf in self.leaves):
            raise InputError("Coefficients with priors= cannot be a factor of a product. Give it amplitude= there.")

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        return self.left.leaves + self.right.leaves

    def resolve(self, context: Context) -> Kernel:
        carried = any(leaf.amplitude is None for leaf in self.left.leaves)
        rest = context._replace(spread=None) if carried else context
        return Product(self.left.resolve(context), self.right.resolve(rest))

    def cross(self, X: Array, Z: Array) -> Array:
        return self.left.cross(X, Z) * self.right.cross(X, Z)

    def diagonal(self, X: Array) -> Array:
        return self.left.diagonal(X) * self.right.diagonal(X)

    def __repr__(self) -> str:
        return " * ".join(f"({part!r})" if isinstance(part, Sum) else repr(part) for part in (self.left, self.right))


class Constant(Leaf):
    """k = a²: a constant with a normal prior.

    Args:
        amplitude, columns, name: as for `RBF`.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.Constant(2.0)([0.0], [0.0, 1.0, 2.0]).round(2).tolist()
        [[4.0, 4.0, 4.0]]
    """

    amplitude: Hyper = None

    def formula(self, X: Array, Z: Array) -> Array:
        return namespace(X, Z).ones((len(X), len(Z)))


class White(Leaf):
    """Adds a² to each row's own variance. Two rows with equal inputs still get independent values.

    Args:
        amplitude, columns, name: as for `RBF`.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.White(2.0)([1.0, 1.0]).tolist()
        [[4.0, 0.0], [0.0, 4.0]]
    """

    amplitude: Hyper = None

    def formula(self, X: Array, Z: Array) -> Array:
        return namespace(X, Z).zeros((len(X), len(Z)))
