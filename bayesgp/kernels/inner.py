"""Kernels that are inner products of features. Rasmussen & Williams (2006), sections 2.1 and 4.2.2."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesgp.kernels.base import ColumnScales, Leaf
from bayesgp.kernels.stationary import draw_length
from bayesgp.priors import NONNEGATIVE, Hyper, around, hyperparameter, mean_of, settled
from bayesgp.utilities.arrays import Array, Scalar
from bayesgp.utilities.errors import InputError

DATA = {"data": True}  # marks a field that holds numbers, and is no hyperparameter


class Inner(Leaf):
    """a² φ(x)ᵀφ(x')."""

    def basis(self, X: Array) -> Array:
        """φ on this kernel's columns, shape (n, features)."""
        raise NotImplementedError

    def formula(self, X: Array, Z: Array) -> Array:
        return self.basis(X) @ self.basis(Z).T

    def own(self, X: Array) -> Array:
        return (self.basis(X) ** 2).sum(axis=1)


class Linear(Inner):
    """k = a² ⟨x, x'⟩.

    With the amplitude left out the columns are centred and scaled first. `ard=True` divides each column by a
    length-scale of its own.

    Args:
        amplitude: a, the prior sd of each slope.
        lengthscale, columns, name, ard: as for `RBF`.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.Linear(1.0)([2.0], [0.0, 1.0, 3.0]).tolist()
        [[0.0, 2.0, 6.0]]
    """

    amplitude: Hyper = None
    _: dataclasses.KW_ONLY
    lengthscale: Hyper = eqx.field(default=None, metadata=DATA)
    ard: bool = eqx.field(default=False, static=True)
    centre: Array = eqx.field(default=0.0, metadata=DATA)

    def basis(self, X: Array) -> Array:
        return (X - self.centre) / self.lengthscale

    @property
    def is_free(self) -> bool:
        left_out = self.ard and self.lengthscale is None
        return super().is_free or left_out or isinstance(self.lengthscale, dist.Distribution)

    def draw(self, X: Array, key: str, prefix: str) -> Self:
        centre = self.centre
        lengthscale: Scalar = 1.0
        if self.amplitude is None:
            columns = ColumnScales.of(X, key)
            centre, lengthscale = columns.centre, columns.spread * columns.varying**0.5
        if self.ard or self.lengthscale is not None:
            lengthscale = draw_length(prefix + "lengthscale", self.lengthscale, self.ard, X, key)
        return self.changed(centre=centre, lengthscale=lengthscale)


class Polynomial(Linear):
    """k = a² (⟨x, x'⟩ + offset)^degree, offset ≥ 0. The columns are treated as by `Linear`.

    Args:
        degree: the highest power.
        offset: weighs the lower powers. It is a number, a prior, or None for the default.
        lengthscale, amplitude, columns, name, ard: as for `RBF`.

    Raises:
        InputError: `degree` is not a whole number from 0 to 20.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.Polynomial(1.0, degree=2, offset=1.0)([2.0], [0.0, 1.0, 3.0]).round(2).tolist()
        [[1.0, 9.0, 49.0]]
    """

    _: dataclasses.KW_ONLY
    degree: int = eqx.field(default=2, static=True)
    offset: Hyper = None

    def __check_init__(self) -> None:
        if self.degree not in range(21):
            raise InputError(f"Polynomial's degree must be a whole number from 0 to 20, and is {self.degree}.")

    def formula(self, X: Array, Z: Array) -> Array:
        return (super().formula(X, Z) + self.offset) ** int(self.degree)

    def own(self, X: Array) -> Array:
        return (super().own(X) + self.offset) ** int(self.degree)

    def size(self, X: Array, key: str) -> Scalar:
        return 2.0 ** (self.degree / 2)

    def draw(self, X: Array, key: str, prefix: str) -> Self:
        kernel = super().draw(X, key, prefix)
        typical: Scalar = 1.0
        if self.offset is None and self.amplitude is not None and self.lengthscale is None and not self.ard:
            columns = ColumnScales.of(X, key)
            typical = jnp.sum(columns.centre**2 + columns.spread**2)
        offset = hyperparameter(prefix + "offset", self.offset, around(typical), NONNEGATIVE)
        return kernel.changed(offset=offset)


class Given(Inner):
    """An inner product of features that the user gives. Their size sets the default amplitude."""

    amplitude: Hyper = eqx.field(default=None, kw_only=True)

    needs_jax = True

    def size(self, X: Array, key: str) -> Scalar:
        return settled(key, lambda: jnp.sqrt(mean_of(self.own(jnp.asarray(X)))))


class Features(Given):
    """k = a² φ(x)ᵀ Σ φ(x'): Bayesian linear regression on φ(x), with weights drawn from N(0, a²Σ).

    Args:
        features: φ, which maps X, shape (n, d), to shape (n, p) in `jax.numpy`.
        covariance: Σ, shape (p, p) or its diagonal. If it is given and the amplitude is left out, a = 1.
        amplitude, columns, name: as for `RBF`.

    Raises:
        InputError: Σ is not symmetric and positive semi-definite.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.Features(lambda X: X**2, covariance=[1.0])([2.0], [0.0, 1.0, 3.0]).round(2).tolist()
        [[0.0, 4.0, 36.0]]
    """

    features: Callable[[Array], Array] = eqx.field(static=True)
    covariance: Array = eqx.field(default=None, metadata=DATA)

    def __post_init__(self) -> None:
        if self.covariance is not None and self.amplitude is None:
            self.amplitude = 1.0
        if isinstance(self.covariance, list | tuple | np.ndarray):
            self.covariance = np.array(self.covariance, dtype=float)
            matrix = np.diag(self.covariance) if self.covariance.ndim == 1 else self.covariance
            if not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] < -1e-10 * np.trace(matrix):
                raise InputError("The covariance of Features must be symmetric and positive semi-definite.")

    def basis(self, X: Array) -> Array:
        values = jnp.reshape(self.features(X), (len(X), -1))
        if self.covariance is None:
            return values
        if len(self.covariance) != values.shape[1]:
            raise InputError(f"Features gives {values.shape[1]} features, its covariance has {len(self.covariance)}.")
        if self.covariance.ndim == 1:
            return values * jnp.sqrt(self.covariance)
        eigenvalues, vectors = jnp.linalg.eigh(self.covariance)
        return values @ (vectors * jnp.sqrt(jnp.maximum(eigenvalues, 0.0)))


class ConditionalExpectation(Given):
    """k = a² Σ_c p(c) p(x | c) p(x' | c), for a NumPyro `MixtureSameFamily` over x.

    Args:
        mixture: gives p(c) and p(x | c).
        amplitude, columns, name: as for `RBF`.

    Example:
        >>> import numpy as np
        >>> import numpyro.distributions as dist
        >>> from bayesgp import kernels
        >>> clusters = dist.MixtureSameFamily(dist.Categorical(np.full(2, 0.5)), dist.Normal(np.array([0.0, 9.0])))
        >>> kernels.ConditionalExpectation(clusters, amplitude=1.0)([0.0], [0.0, 1.0, 9.0]).round(2).tolist()
        [[0.08, 0.05, 0.0]]
    """

    mixture: Any = eqx.field(metadata=DATA)

    def basis(self, X: Array) -> Array:
        components = self.mixture.component_distribution
        if X.shape[1] != (components.event_shape or (1,))[0]:
            raise InputError(f"The mixture has events of shape {components.event_shape}; X has {X.shape[1]} columns.")
        log_density = jax.vmap(components.log_prob)(X if components.event_shape else X[:, 0])
        return jnp.exp(log_density) * jnp.sqrt(self.mixture.mixing_distribution.probs)
