"""The likelihood of the training rows at one θ, as a function of f. JAX gives its derivatives.

On the host the rows are padded to one of a few sizes, so that another table seldom needs another trace.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.likelihoods import quadrature
from bayesgp.linalg import Tape
from bayesgp.program.stages import Piece
from bayesgp.utilities.arrays import Array, ByRow, Latents, RowMatrices, Scalar, Tree, namespace, static
from bayesgp.utilities.runtime import staged

LEFT_OUT = 1e60  # the noise variance of a row left out under normal noise


class LastStage(Tree):
    """The part of a program that depends on f, with all that it needs of the earlier parts."""

    piece: Piece = static()
    given: list[Array]

    def __call__(self, f: Latents) -> list[Array]:
        return self.piece(f, *self.given)


class RowDensity(Tree):
    """The function from f to each row's log likelihood, as JAX traces it."""

    results: Any  # from f to the log likelihoods, and then y's location, scale and weight if it has those
    counts: ByRow | None  # how many times each row counts; None if the likelihood does not factorise

    def __call__(self, f: Latents) -> ByRow:
        terms = self.results(f)[0]
        return terms.ravel() if self.counts is None else jnp.where(self.counts > 0, self.counts * terms, 0.0)

    def derivatives(self, f: Latents) -> tuple[Array, Latents, RowMatrices]:
        """The sum over the rows, its gradient in f, and minus its Hessian by row."""
        first = jax.value_and_grad(lambda f: jnp.sum(self(f)))
        if f.shape[1] == 1:
            (value, slope), (_, bend) = jax.jvp(first, (f,), (np.ones(f.shape),))
            return value, slope, -bend[:, None]
        (value, slope), linear = jax.linearize(first, f)
        along = jax.vmap(lambda axis: linear(jnp.broadcast_to(axis, f.shape))[1], out_axes=1)
        return value, slope, -along(jnp.eye(f.shape[1]))


_log_lik = staged(RowDensity.__call__)
_derivatives = staged(RowDensity.derivatives)


@staged
def _noise(density: RowDensity, f: Latents) -> list[Array]:
    return density.results(f)[1:]


def site_variance(scale: ByRow, count: ByRow) -> ByRow:
    """That of the site of a row with normal noise which counts so many times."""
    xp = namespace(scale, count)
    return xp.where(count > 0, scale**2 / xp.where(count > 0, count, 1.0), LEFT_OUT)


@staged
def weights_constant(density: RowDensity, f: Latents) -> Array:
    """log Π_i N(y_i; t_i, σ_i²)^w_i less log Π_i N(y_i; t_i, σ_i² / w_i), which is the same at every t."""
    _, _, scale, weight = density.results(f)
    terms = jnp.log(2 * np.pi * site_variance(scale, weight)) - weight * jnp.log(2 * np.pi * scale**2)
    return 0.5 * jnp.sum(density.counts * terms)


@staged
def _along(density: RowDensity, f: Latents, step: Latents, lengths: Array) -> Array:
    return jax.vmap(lambda length: jnp.sum(density(f + length * step)))(lengths)


class Rows:
    """A `RowDensity` of n rows. Arrays go in and come out with n rows, whatever the padding."""

    def __init__(self, density: RowDensity, n: int, padding: np.ndarray | None = None) -> None:
        self.density, self.n = density, n
        self._padding = padding  # the row that stands in each padded place; None if there is no padding

    def padded(self, values: Array) -> Array:
        return values if self._padding is None else values[self._padding]

    def call(self, function: Callable[..., Any], *by_row: Array) -> Any:
        """`function(density, *by_row)`, whose results are single numbers or have a first axis over the rows."""
        found = function(self.density, *map(self.padded, by_row))
        if self._padding is None:
            return found
        return jax.tree.map(lambda part: part[: self.n] if part.ndim else part, found)

    def pull_back(self, tape: Tape, function: Callable[..., Array], *by_row: Array) -> None:
        """On the host: add the gradient of such a function, which gives one number, to the tape."""
        if tape.follows(self.density):
            tape.add(function, self.density, *map(self.padded, by_row))

    def scaled(self, factors: ByRow) -> "Rows":
        """These rows with each one's log likelihood multiplied by a factor."""
        assert self.density.counts is not None
        return Rows(self.density.replace(counts=self.density.counts * self.padded(factors)), self.n, self._padding)

    def log_lik(self, f: Latents) -> ByRow:
        """log p(y_i | f_i, θ). A likelihood that does not factorise may give another number of terms."""
        return self.call(_log_lik, f)

    def derivatives(self, f: Latents) -> tuple[Array, Latents, RowMatrices]:
        """log p(y | f, θ), its gradient in f, and minus its Hessian by row."""
        return self.call(_derivatives, f)

    def log_liks(self, f: Latents, step: Latents, lengths: Array) -> Array:
        """log p(y | f + length · step, θ) for each length."""
        return _along(self.density, self.padded(f), self.padded(step), lengths)

    def noise(self, f: Latents) -> list[Array]:
        """The location and scale of y by row, if it has them, and each row's weight."""
        return self.call(_noise, f)

    def tilted(self, mean: ByRow, sd: ByRow, tolerance: Scalar) -> quadrature.Tilted:
        """The likelihood of one output times a normal density for each row. Its `panels` keep their padding."""
        found = quadrature.tilt(self.density, self.padded(mean)[:, None], self.padded(sd), tolerance)
        return found._replace(
            log_mass=found.log_mass[: self.n], mean=found.mean[: self.n], variance=found.variance[: self.n]
        )

    def log_expectation(self, mean: Latents, covariance: RowMatrices, scores: Array) -> ByRow:
        """As `quadrature.log_expectation`."""
        return quadrature.log_expectation(self.density, self.padded(mean), self.padded(covariance), scores)[: self.n]
