"""Every posterior is a weighted mixture of components (θ, q(t)). A form says what q is."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance import Conditional, Conditioned, Covariance, Sites
from bayesgp.covariance.sites import each_output, expand
from bayesgp.program import Program
from bayesgp.runtime import Array

Predictor = Callable[[Array], Conditional]  # from the GP's inputs at new rows to f there


class Form(eqx.Module):
    """q(t). In a `Mixture` each array has a first axis over components; the methods see one component.

    With `plug_in`, q is cut down to a point at its mean, at new rows too.
    """

    plug_in: bool = eqx.field(default=False, static=True, kw_only=True)

    def predictor(self, program: Program, theta: Array) -> Predictor:
        """Factorise, and return the function that predicts."""
        raise NotImplementedError

    def draw(self, program: Program, theta: Array, noise: Array) -> Array:
        """f at the training rows, shape (n, C), from standard normal noise of shape (2, C(n + r))."""
        raise NotImplementedError

    def can_draw(self, program: Program) -> bool:
        """Whether `draw` works."""
        return type(self).draw is not Form.draw


class Conjugate(Form):
    """The exact posterior under normal noise, which θ alone determines."""

    def predictor(self, program: Program, theta: Array) -> Predictor:
        covariance, residual, variance = program.regression(theta)
        return covariance.regress(residual, variance)

    def draw(self, program: Program, theta: Array, noise: Array) -> Array:
        covariance, residual, variance = program.regression(theta)
        return covariance.draw(residual, variance, noise)[:, None]

    def can_draw(self, program: Program) -> bool:
        return program.approx[0].has_factor


class Points(Form):
    """A draw f = Φu. At new rows it keeps the variance that the prior leaves given u."""

    u: Array  # (C, r)

    def predictor(self, program: Program, theta: Array) -> Predictor:
        return _predictor(program.covariances(theta), self.u, None)

    def draw(self, program: Program, theta: Array, noise: Array) -> Array:
        return expand([covariance.factor for covariance in program.covariances(theta)], self.u)


class Gaussians(Form):
    """The prior times Gaussian sites. With `mean_field`, only the diagonal of the precision of u is kept."""

    sites: Sites
    mean_field: bool = eqx.field(default=False, static=True)

    def condition(self, covariances: Sequence[Covariance]) -> tuple[Array, Conditioned]:
        """The mean of u, shape (C, r), and its precision."""
        posterior = Conditioned.of([c.factor for c in covariances], self.sites.precision, covariances[0].triangular)
        return posterior.mean(self.sites.shift), posterior.mean_field() if self.mean_field else posterior

    def predictor(self, program: Program, theta: Array) -> Predictor:
        covariances = program.covariances(theta)
        return _predictor(covariances, *self.condition(covariances))

    def draw(self, program: Program, theta: Array, noise: Array) -> Array:
        u, posterior = self.condition(program.covariances(theta))
        return expand(posterior.factors, u + posterior.colour(noise[0, : u.size]))


def _predictor(covariances: Sequence[Covariance], u: Array, posterior: Conditioned | None) -> Predictor:
    covariances = [covariance.prepare() for covariance in covariances]

    def predict(X: Array) -> Conditional:
        features = [covariance.features(X) for covariance in covariances]
        residuals = [part for covariance, φ in zip(covariances, features) for part in covariance.residuals(X, φ)]
        loadings = None if posterior is None else posterior.loadings(features)
        return Conditional(expand(features, u), loadings, tuple(each_output(residuals, len(u))) if residuals else ())

    return predict


class Mixture(eqx.Module):
    """S components with their weights, which sum to 1."""

    program: Program
    theta: Array  # (S, d)
    weights: Array  # (S,)
    form: Form

    @classmethod
    def single(cls, program: Program, theta: Array, form: Form) -> "Mixture":
        """A mixture of one component."""
        return cls(program, np.asarray(theta)[None], np.ones(1), jax.tree.map(lambda a: np.asarray(a)[None], form))

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, index: Any) -> tuple[Array, Form]:
        """θ and the form of one component, or of several."""
        return jax.tree.map(lambda leaf: leaf[index], (self.theta, self.form))

    def stratified(self, count: int) -> np.ndarray:
        """The numbers of `count` equally weighted components that stand for all, in order."""
        return np.minimum(np.searchsorted(np.cumsum(self.weights), (np.arange(count) + 0.5) / count), len(self) - 1)


def conditional(program: Program, theta: Array, form: Form) -> Callable[[Array], tuple[Array, Conditional]]:
    """For one component, the function from new rows X to the prior mean of t there and the posterior of f."""
    predict = form.predictor(program, theta)

    def at(X: Array) -> tuple[Array, Conditional]:
        gp = program.read(theta, X=X).gp
        found = predict(gp.X)
        return jnp.asarray(gp.loc), Conditional(found.mean) if form.plug_in else found

    return at
