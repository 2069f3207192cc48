"""Every posterior is a weighted mixture of components (θ, q(t))."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np

from bayesgp.linalg import Conditional, ExactPosterior, Functional, Posterior, SitePosterior, Sites
from bayesgp.posterior.query import Query
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array, Latents, Module, Theta

Predictor = Callable[[Functional], Conditional]


class LatentPosterior(Module):
    """q(t), as it is stored: never with a factorisation. In a `Mixture` each array has a first axis over components.

    The methods see one component. With `plug_in`, q is cut down to a point at its mean, at new rows too.
    """

    plug_in: bool = eqx.field(default=False, static=True, kw_only=True)
    separates_terms: ClassVar[bool] = True  # whether its f is the sum of the kernel's terms, as a GP's is
    needs_jax: ClassVar[bool] = False  # whether its methods run only in compiled code

    @abstractmethod
    def predictor(self, program: Program, theta: Theta) -> Predictor:
        """Factorise, and return the function that gives the posterior of any linear functional of f."""

    def can_draw(self, program: Program) -> bool:
        """Whether `draws` works."""
        return False

    def mean(self, program: Program, theta: Theta) -> Latents:
        """The mean of f at the training rows."""
        raise NotImplementedError

    def draws(self, program: Program, theta: Theta, noise: Array) -> Array:
        """f at the training rows, from each row of 2C(n + rank) standard normal numbers."""
        raise NotImplementedError


class Gaussian(LatentPosterior):
    """The prior, conditioned on sites."""

    @abstractmethod
    def condition(self, program: Program, theta: Theta) -> Posterior:
        """Factorise."""

    def predictor(self, program: Program, theta: Theta) -> Predictor:
        return self.condition(program, theta).functional

    def can_draw(self, program: Program) -> bool:
        return program.representation.accepts_sites

    def mean(self, program: Program, theta: Theta) -> Latents:
        return self.condition(program, theta).mean

    def draws(self, program: Program, theta: Theta, noise: Array) -> Array:
        return self.condition(program, theta).draws(noise)


class Conjugate(Gaussian):
    """The exact posterior under normal noise, which θ alone determines."""

    def condition(self, program: Program, theta: Theta) -> ExactPosterior:
        return program.exact_posterior(theta)


class SiteGaussian(Gaussian):
    """The prior times approximate sites. With `mean_field`, the weights are made independent."""

    sites: Sites
    mean_field: bool = eqx.field(default=False, static=True)

    def condition(self, program: Program, theta: Theta) -> SitePosterior:
        posterior = program.covariance(theta, truncated=not self.mean_field).condition(self.sites)
        return posterior.mean_field() if self.mean_field else posterior


class LatentDraw(LatentPosterior):
    """One draw of f, held as its weights. At new rows it keeps the variance that the prior leaves given them."""

    weights: Array  # (C, rank)

    def predictor(self, program: Program, theta: Theta) -> Predictor:
        covariance = program.covariance(theta)
        return lambda functional: covariance.given(self.weights, functional)

    def can_draw(self, program: Program) -> bool:
        return True

    def mean(self, program: Program, theta: Theta) -> Latents:
        return program.covariance(theta).latent(self.weights).f

    def draws(self, program: Program, theta: Theta, noise: Array) -> Array:
        return self.mean(program, theta) + np.zeros((len(noise), 1, 1))


class Mixture(Module):
    """S components with their weights, which sum to 1."""

    program: Program
    theta: np.ndarray  # (S, d)
    weights: np.ndarray  # (S,)
    latent: LatentPosterior

    @classmethod
    def single(cls, program: Program, theta: Theta, latent: LatentPosterior) -> "Mixture":
        """A mixture of one component."""
        return cls(program, np.asarray(theta)[None], np.ones(1), jax.tree.map(lambda a: np.asarray(a)[None], latent))

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def separates_terms(self) -> bool:
        """Whether the posterior of one term of the kernel can be had."""
        return self.latent.separates_terms and self.program.representation.separates_terms

    def take(self, index: Any) -> tuple[np.ndarray, LatentPosterior]:
        """θ and q(t) of one component, or of several."""
        return jax.tree.map(lambda leaf: leaf[index], (self.theta, self.latent))

    def alone(self, index: int) -> "Mixture":
        """One component, as a mixture of its own."""
        return Mixture.single(self.program, *self.take(index))

    def stratified(self, count: int) -> np.ndarray:
        """The numbers of `count` equally weighted components that stand for all, in order."""
        return np.minimum(np.searchsorted(np.cumsum(self.weights), (np.arange(count) + 0.5) / count), len(self) - 1)


def conditional(
    program: Program, theta: Theta, latent: LatentPosterior
) -> Callable[[Query], tuple[Array, Conditional]]:
    """For one component, the function from a query to its prior mean and the posterior of its part of f."""
    predict = latent.predictor(program, theta)

    def at(query: Query) -> tuple[Array, Conditional]:
        loc, functional = query.functional(program, theta)
        found = predict(functional)
        return loc, Conditional(found.mean) if latent.plug_in else found

    return at
