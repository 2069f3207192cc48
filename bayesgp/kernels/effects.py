"""The covariance of one group's intercept and slopes. Times a `Group` kernel, it is a mixed model's (1 + x | g)."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import betaln
from numpyro.distributions import constraints
from scipy import special

from bayesgp.kernels.base import ColumnScales, Context, Kernel
from bayesgp.kernels.coefficients import SPREADS, mixed
from bayesgp.kernels.inner import DATA, Inner
from bayesgp.priors import NONNEGATIVE, Hyper, Range, column_indices, hyperparameter
from bayesgp.utilities.arrays import Array, namespace

DEGREES = 3  # of freedom in the default prior of a group's sd, as in brms


class HalfStudentT(dist.Distribution):
    """|t| for a Student-t variable with 3 degrees of freedom. Gelman (2006)."""

    arg_constraints: ClassVar[dict[str, Any]] = {"df": constraints.positive, "scale": constraints.positive}  # type: ignore[misc]
    support = constraints.positive

    def __init__(self, scale: Array) -> None:
        self.df = DEGREES
        self.scale = scale
        super().__init__()

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        z = jax.random.normal(key, (1 + DEGREES, *sample_shape))
        return self.scale * jnp.abs(z[0]) / jnp.sqrt(jnp.mean(z[1:] ** 2, axis=0))

    def log_prob(self, value: Array) -> Array:
        return dist.StudentT(DEGREES, 0.0, self.scale).log_prob(value) + np.log(2.0)

    def unconstrained_quantiles(self, levels: np.ndarray) -> Array:
        """Those of its logarithm."""
        return jnp.log(self.scale) + np.log(special.stdtrit(DEGREES, (1 + levels) / 2))


class LKJ(dist.Distribution):
    """One correlation of a uniformly distributed correlation matrix, given those before it in the C-vine.

    It is centre + width · p. The partial correlation p is one coordinate of a point on the unit sphere in `dimension`
    dimensions, so (1 + p)/2 ~ Beta(b, b) with b = (dimension - 1)/2. Lewandowski, Kurowicka & Joe (2009), section 2.4.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"concentration": constraints.positive}  # type: ignore[misc]
    pytree_data_fields = ("concentration", "centre", "width")
    pytree_aux_fields = ("dimension",)

    def __init__(self, centre: Array, width: Array, dimension: int) -> None:
        self.concentration = 1.0
        self.centre = centre
        self.width = width
        self.dimension = dimension
        super().__init__()

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        return constraints.interval(self.centre - self.width, self.centre + self.width)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        z = jax.random.normal(key, (self.dimension, *sample_shape))
        return self.centre + self.width * z[0] / jnp.linalg.norm(z, axis=0)

    def log_prob(self, value: Array) -> Array:
        b = (self.dimension - 1) / 2
        partial = (value - self.centre) / self.width
        log_kernel = 0.0 if b == 1 else (b - 1) * jnp.log1p(-(partial**2))
        return log_kernel - betaln(b, 0.5) - jnp.log(self.width)

    def unconstrained_quantiles(self, levels: np.ndarray) -> Array:
        """Those of the logit of (1 + p)/2."""
        b = (self.dimension - 1) / 2
        return special.logit(special.betaincinv(b, b, levels))


class Effects(Inner):
    """k = zᵀ Σ z', where z is 1 for an intercept and then the columns, in the user's units and origin.

    Σ = M S Mᵀ, where the `mixing` M takes lower-order terms out of the columns. So S is the covariance of the effects
    at the columns' means, and those that this has `moved` are named so. S has a half-t prior on each sd, scaled as a
    coefficient's prior is, and an LKJ prior on the correlations. Each sd and each correlation is a site of its own, and
    `priors` replaces the prior of any of them. Those of Σ that differ are deterministic sites.
    """

    _: dataclasses.KW_ONLY
    labels: tuple[str, ...] = eqx.field(static=True)  # of the effects
    intercept: bool = eqx.field(static=True)
    correlated: bool = eqx.field(static=True)
    priors: Mapping[str, Hyper] | None = eqx.field(default=None, metadata=DATA)
    mixing: Array = eqx.field(default=None, metadata=DATA)  # None is the identity
    spreads: Array = eqx.field(default=None, metadata=DATA)  # that stand in for the sds of the columns
    moved: tuple[bool, ...] = eqx.field(default=(), static=True)
    root: Array = eqx.field(default=None, metadata=DATA)  # L in S = LLᵀ, once the sites have values
    amplitude: Hyper = None

    def _sites(self, labels: Sequence[str]) -> dict[str, tuple[int, ...]]:
        if self.intercept and len(labels) == 1:
            return {f"{self.name}_sd": (0,)}
        pairs = itertools.combinations(range(len(labels)), 2) if self.correlated else ()
        sds: dict[str, tuple[int, ...]] = {f"{self.name}_sd[{label}]": (j,) for j, label in enumerate(labels)}
        return sds | {f"{self.name}_cor[{labels[i]},{labels[j]}]": (i, j) for i, j in pairs}

    @property
    def sites(self) -> dict[str, tuple[int, ...]]:
        """The sds and then the correlations of S, in the order in which they are drawn, each with its effects."""
        pairs = itertools.zip_longest(self.labels, self.moved)
        return self._sites([f"{label} at mean" if moved else label for label, moved in pairs])

    @property
    def reported_sites(self) -> dict[str, tuple[int, ...]]:
        """The same for Σ."""
        return self._sites(self.labels)

    def select(self, X: Array) -> Array:
        slopes = X[:, np.array(self.columns, dtype=int)]
        xp = namespace(X)
        return mixed(xp.column_stack([xp.ones(len(X)), slopes]) if self.intercept else slopes, self.mixing)

    def basis(self, X: Array) -> Array:
        return X @ self.root

    def resolve(self, context: Context) -> Kernel:
        key, _ = next(context.labels)
        if self.root is not None:
            return self
        kernel = self.changed(columns=column_indices(self.columns, context.X.shape[1]))
        assert context.spread is not None  # this is the first factor of its product
        spreads = ColumnScales.of(kernel.select(context.X), key).spread if self.spreads is None else self.spreads
        given = self.priors or {}
        sds = [
            hyperparameter(site, given.get(site), HalfStudentT(SPREADS * context.spread / spreads[j]), NONNEGATIVE)
            for j, site in enumerate(list(self.sites)[: len(self.labels)])
        ]
        root = jnp.stack(sds)[:, None] * self._correlation_root()
        if self.mixing is not None:
            self._report(self.mixing @ root)
        return kernel.changed(root=root, amplitude=1.0)

    def _report(self, root: Array) -> None:
        """Record the sds and correlations of Σ = root rootᵀ that are no sites of their own."""
        sds = jnp.linalg.norm(root, axis=1)
        correlations = root @ root.T / jnp.outer(sds, sds)
        for site, effects in self.reported_sites.items():
            if site not in self.sites:
                numpyro.deterministic(site, (sds if len(effects) == 1 else correlations)[effects])

    def _correlation_root(self) -> Array:
        """The Cholesky factor of the correlation matrix, filled one column after another."""
        size = len(self.labels)
        given = self.priors or {}
        root: list[list[Any]] = np.eye(size).tolist()  # a row's diagonal entry holds what is left of its unit length
        for site, (i, j) in list(self.sites.items())[size:]:
            centre = jnp.asarray(sum(root[i][k] * root[j][k] for k in range(i)), dtype=float)
            width = jnp.asarray(root[i][i] * root[j][j])
            value = hyperparameter(site, given.get(site), LKJ(centre, width, size - i + 1), Range(-1.0, 1.0))
            partial = (value - centre) / width
            left = root[j][j]
            root[j][i] = left * partial
            root[j][j] = left * jnp.sqrt(jnp.maximum(1 - partial**2, 1e-30))
        return jnp.array(root)
