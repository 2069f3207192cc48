"""The one distribution that bayesgp adds to NumPyro."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints
from numpyro.infer.reparam import Reparam

from bayesgp.kernels import RBF, Coefficients, Constant, Kernel
from bayesgp.kernels.base import Context, labels, with_diagonal
from bayesgp.linalg import algebra
from bayesgp.linalg.sites import each_output
from bayesgp.priors import (
    REAL,
    Hyper,
    Units,
    column_indices,
    current_record,
    hyperparameter,
    next_process,
    positions,
    units_key,
    weights_key,
)
from bayesgp.terms import Representation
from bayesgp.terms.base import Prior
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError, UnsupportedError

INTERCEPT = "Intercept"  # the name of the term that a left-out mean becomes
Function = TypeVar("Function", bound=Callable[..., Any])


class GaussianProcess(dist.Distribution):
    """t ~ N(mean(X), k(X, X)), with shape (n,), or (n, C) for C independent GPs.

    Creating it draws the free hyperparameters of the kernel and the mean at NumPyro sites of their own. In a program's
    second GP their names begin with `gp2_`, and so on, unless the kernel has a `name`.

    Args:
        kernel: a kernel, None for `RBF()`, or a list with one for each output.
        X: the inputs, shape (n, d) or (n,).
        mean: a number, a prior, a function of X (shape (n, d)), or a list of these. None is a constant with prior
            N(centre, spread²) from `units`, which is integrated out by adding spread² to the kernel.
        outputs: C, for GPs that share one kernel.
        approx: `Nystrom`, `Hilbert` or `Vecchia`, for large n. Only `bayesgp.fit` reads it.
        units: the centre and spread that default priors follow, or a list of them. Left out, t is of unit scale,
            unless `bayesgp.fit` finds that it is the location of y. A left-out amplitude then follows y.
        skip: a column of X, or several, that kernels leave out unless they name them.

    Raises:
        InputError: X has more than two axes, `kernel` or `approx` is of another type, or the lists disagree.

    Example:
        >>> import numpyro
        >>> import numpyro.distributions as dist
        >>> import bayesgp as bg
        >>> def program(X, y=None):
        ...     t = numpyro.sample("t", bg.GaussianProcess(bg.kernels.RBF(1.0, 1.0), X))
        ...     numpyro.sample("y", dist.Normal(t, 1.0), obs=y)
        >>> print(bg.fit(program, [0.0, 10.0], [2.0, -4.0], bg.Exact()).predict([0.0, 10.0]).mean.round(2))
        [ 1. -2.]
    """

    pytree_data_fields = ("kernels", "X", "loc", "own_mean", "approx")
    number = 1  # among the GPs of its program

    def __init__(
        self,
        kernel: Kernel | Sequence[Kernel | None] | None,
        X: Array,
        mean: Any = 0.0,
        *,
        outputs: int | None = None,
        approx: Representation | None = None,
        units: Units | Sequence[Units] | None = None,
        skip: int | str | Sequence[int | str | None] | None = None,
    ) -> None:
        skipped = positions(X, [*(skip if isinstance(skip, list | tuple) else [skip]), weights_key(X)])
        X = (np if isinstance(X, np.ndarray) or hasattr(X, "columns") else jnp).asarray(X, dtype=float)
        if X.ndim not in (1, 2):
            raise InputError(f"X must have shape (n,) or (n, d), and has shape {X.shape}.")
        if approx is not None and not isinstance(approx, Representation):
            raise InputError(f"approx must be Nystrom(...), Hilbert(...) or Vecchia(...), and is {approx!r}.")
        X = X.reshape(len(X), -1)  # if it is NumPy's, so are the statistics that the default priors take from it
        self.X, self.approx = jnp.asarray(X, dtype=float), approx
        if isinstance(kernel, list | tuple):
            outputs = outputs or len(kernel)
        given = [RBF() if k is None else k for k in _listed("kernel", kernel, outputs)]
        if not all(isinstance(k, Kernel) for k in given):
            raise InputError(f"kernel must come from bayesgp.kernels, such as kernels.RBF(), and is {kernel!r}.")
        means = _listed("mean", mean, outputs)
        scales = _listed("units", [units or Units()] if units is None or isinstance(units, Units) else units, outputs)
        if len(given) == 1 and len({m is None for m in means}) > 1:
            raise InputError("Outputs that share a kernel must all leave the mean out, or all give it.")

        record, leaves = current_record(), [leaf for k in given for leaf in k.leaves]
        self.number = next_process()
        prefix = f"gp{self.number}_" if self.number > 1 else ""
        record.has_effects |= any(leaf.groups_rows or isinstance(leaf, Coefficients) for leaf in leaves)
        count = max(len(means), len(scales))
        scales = each_output(scales, max(count, len(given)))
        if units is None and any(leaf.amplitude is None for leaf in given[0].leaves):
            record.unit_scale += (self.number,)
            scales[0] = Units(*record.defaults.get(units_key(self.number), ()))
        usable, names = tuple(j for j in range(self.X.shape[1]) if j not in skipped), labels(given, prefix)
        grouping = [leaf.columns for leaf in leaves if leaf.groups_rows and leaf.columns]
        grouped = {j for columns in grouping for j in column_indices(columns, self.X.shape[1])}
        usable = tuple(j for j in usable if j not in grouped) or usable
        kernels = []
        for k, m, scale in zip(given, means * len(given), scales):
            k = k.resolve(Context(X, usable, scale.spread, names, scale.centre))
            intercept = Constant(jnp.asarray(record.widen * scale.spread, dtype=float), name=INTERCEPT)
            kernels.append(k + intercept if m is None else k)
        self.kernels = tuple(kernels)

        pairs = enumerate(zip(each_output(means, count), scales))
        sites = [f"{prefix}mean_{c}" if count > 1 else f"{prefix}mean" for c in range(count)]
        parts = [self._mean(sites[c], m, scale, outputs) for c, (m, scale) in pairs]
        self.own_mean = jnp.broadcast_to(jnp.concatenate(parts, axis=1), (len(X), outputs or 1))
        self.loc = self.own_mean + jnp.stack([k.mean(self.X) for k in kernels], axis=1)
        super().__init__(event_shape=(len(X), outputs) if outputs else (len(X),))

    @classmethod
    def of(cls, prior: Prior, approx: Representation | None) -> "GaussianProcess":
        """For bayesgp's own modules: the GP whose kernels and mean have their values already."""
        gp = cls.__new__(cls)
        gp.kernels, gp.X, gp.loc, gp.own_mean = prior
        gp.approx = approx
        n, C = prior.loc.shape
        dist.Distribution.__init__(gp, event_shape=(n, C) if C > 1 else (n,))
        return gp

    def _mean(self, name: str, given: Hyper, units: Units, outputs: int | None) -> Array:
        """Shape (n, 1) or (n, C)."""
        n = len(self.X)
        value: Array
        if callable(given) and not isinstance(given, dist.Distribution):
            value = jnp.asarray(given(self.X), dtype=float)
        elif given is None:
            value = jnp.asarray(units.centre, dtype=float)
            current_record().integrated[name] = jnp.stack([value, jnp.asarray(units.spread, dtype=float)])
        else:
            value = hyperparameter(name, given, None, REAL)
        if value.shape in ((), (1,)) or (outputs and value.shape == (outputs,) and not callable(given)):
            return jnp.broadcast_to(value, (n, value.size))
        if value.shape in ((n,), (n, 1), (n, outputs)):
            return value.reshape(n, -1)
        raise InputError(f"The mean has shape {value.shape}; it must be one number, or one for each of the {n} rows.")

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> Any:
        return constraints.independent(constraints.real, len(self.event_shape))

    @property
    def prior(self) -> Prior:
        """Its kernels, inputs and mean."""
        return Prior(self.kernels, self.X, self.loc, self.own_mean)

    @property
    def mean(self) -> Array:
        return self.loc.reshape(self.event_shape)

    @property
    def variance(self) -> Array:
        diagonals = jnp.stack([kernel.diagonal(self.X) for kernel in self.kernels], axis=1)
        return jnp.broadcast_to(diagonals, self.loc.shape).reshape(self.event_shape)

    @property
    def covariance_matrix(self) -> Array:
        """K without jitter: shape (n, n), or (C, n, n) for a list of kernels."""
        matrices = [kernel.matrix(self.X) for kernel in self.kernels]
        return matrices[0] if len(matrices) == 1 else jnp.stack(matrices)

    def factors(self) -> list[Array]:
        """The Cholesky factor of each kernel's matrix."""
        if self.approx is not None:
            raise UnsupportedError("approx= is read by bayesgp.fit. Under NumPyro's own inference, leave it out.")
        return self.roots()

    def roots(self, X: Array | None = None) -> list[Array]:
        """For bayesgp's own modules: the same whatever `approx` is, and perhaps on other inputs."""
        X = self.X if X is None else X
        jitter = algebra.JITTER
        if X.dtype == jnp.float32:
            jitter = max(1e-5, 5e-7 * len(X))
            warnings.warn(
                f"JAX is in float32, so the GP has a relative jitter of {jitter:.0e}. Call numpyro.enable_x64() first.",
                stacklevel=2,
            )
        diagonals = [algebra.jittered(kernel.diagonal(X), jitter) for kernel in self.kernels]
        return [jnp.linalg.cholesky(with_diagonal(k.matrix(X), d)) for k, d in zip(self.kernels, diagonals)]

    def colour(self, z: Array) -> Array:
        """t = mean + chol(K) z, for z of shape (C, n)."""
        f = jnp.stack([L @ own for L, own in zip(each_output(self.factors(), len(z)), z)], axis=1)
        return (self.loc + f).reshape(self.event_shape)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        z = jax.random.normal(key, (int(np.prod(sample_shape)), *self.loc.shape[::-1]))
        return jax.vmap(self.colour)(z).reshape(sample_shape + self.event_shape)

    def log_prob(self, value: Array) -> Array:
        n, C = self.loc.shape
        f = jnp.reshape(value, (-1, n, C)) - self.loc
        total = jnp.asarray(-0.5 * n * C * algebra.LOG_2PI)
        for c, L in enumerate(each_output(self.factors(), C)):
            total -= 0.5 * jnp.sum(algebra.forward(L, f[:, :, c].T) ** 2, axis=0) + algebra.log_det(L)
        return jnp.reshape(total, jnp.shape(value)[: jnp.ndim(value) - len(self.event_shape)])


def _listed(name: str, given: Any, outputs: int | None) -> list[Any]:
    if not isinstance(given, list | tuple):
        return [given]
    if len(given) not in (1, outputs):
        raise InputError(f"{name} lists {len(given)} entries, and the GP has {outputs or 1} outputs.")
    return list(given)


def second_output(name: str, optional: bool = False) -> Callable[[Function], Function]:
    """Say that a program's GP has a second output, so that `bayesgp.formula` takes a formula for it by this name.

    The program is then given a pair of kernels and a pair of means. If the output is `optional`, that happens only
    where it has a formula.
    """

    def mark(program: Function) -> Function:
        program.second_output = name  # type: ignore[attr-defined]
        program.second_is_optional = optional  # type: ignore[attr-defined]
        return program

    return mark


class Whiten(Reparam):
    """Textbook whitening, t = mean + chol(K) z, for NumPyro's own samplers: `reparam(program, {"t": Whiten()})`."""

    def __call__(self, name: str, fn: GaussianProcess, obs: Array | None) -> tuple[None, Array]:
        z = numpyro.sample(f"{name}_white", dist.Normal().expand(fn.loc.shape[::-1]).to_event(2))
        return None, fn.colour(z)
