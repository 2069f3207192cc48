"""A covariance that is a recursion over the rows, as the host sees it: each of its operations is compiled.

NumPy would take the rows one at a time. JAX also differentiates such a covariance whole, from how it is built.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax

from bayesgp.linalg.base import ExactPosterior, LatentPoint
from bayesgp.linalg.factored import Factored, SitePosterior
from bayesgp.linalg.roots import Root
from bayesgp.linalg.sites import AxisSites, ExactSites, Sites
from bayesgp.linalg.tape import Tape
from bayesgp.utilities.arrays import Array, ByRow, Latents, RowMatrices, Scalar, Tree, static
from bayesgp.utilities.runtime import compiled


class Recursive(Factored):
    """A covariance that is written in JAX alone."""

    def moving_log_det(self, held: SitePosterior, sites: Sites) -> Array:
        """A scalar with the gradient of log det R. `held` has R for these sites and an equal prior, without one."""
        return self.factorise(sites)[0].log_det


class Recipe(Tree):
    """How compiled code builds the covariance."""

    build: Callable[..., Any] = static()
    arguments: tuple[Any, ...]

    def __call__(self) -> Any:
        return self.build(*self.arguments)


@compiled
def _call(target: Any, name: str, *arguments: Any) -> Any:
    return getattr(target, name)(*arguments)


@compiled
def _factorised(covariance: Factored, sites: Sites | AxisSites) -> tuple[Root, Array, Array]:
    root, projected = covariance.factorise(sites)
    return root, root.log_det, projected


@compiled
def _regressed(recipe: Recipe, sites: ExactSites, name: str) -> Any:
    found = getattr(recipe().regress(sites), name)
    return found() if callable(found) else found


def _through_sites(recipe: Recipe, held: SitePosterior, sites: Sites, left: Latents, right: Latents) -> Array:
    covariance = recipe()
    quadratic = (covariance.project(left) * covariance.project(right)).sum()
    return 0.5 * quadratic - covariance.moving_log_det(held, sites)


def _log_normaliser(recipe: Recipe, sites: ExactSites) -> Array:
    return recipe().regress(sites).log_normaliser


class CompiledRoot(NamedTuple):
    """A `Root` whose solves are compiled."""

    root: Root
    log_det: Array

    def forward(self, x: Array) -> Array:
        return _call(self.root, "forward", x)

    def backward(self, x: Array) -> Array:
        return _call(self.root, "backward", x)

    def transposed_times(self, x: Array) -> Array:
        return _call(self.root, "transposed_times", x)


class CompiledCovariance(Factored):
    """What the solvers need. Predictions build the covariance inside their own compiled code."""

    recipe: Recipe

    @cached_property
    def built(self) -> Recursive:
        return _call(self.recipe, "__call__")

    @property
    def rank(self) -> int:
        return self.built.rank

    def _inner(self, posterior: SitePosterior) -> SitePosterior:
        return SitePosterior(self.built, posterior.root.root, posterior.offset)

    def latent(self, weights: Array) -> LatentPoint:
        return _call(self.built, "latent", weights)

    def project(self, v: Latents) -> Array:
        return _call(self.built, "project", v)

    def factorise(self, sites: Sites | AxisSites) -> tuple[Root, Array]:
        root, log_det, projected = _factorised(self.built, sites)
        return CompiledRoot(root, log_det), projected

    def marginals(self, posterior: SitePosterior) -> RowMatrices:
        return _call(self._inner(posterior), "marginals")

    def errors(self, rows: Array) -> Latents:
        return _call(self.built, "errors", rows)

    def pull_back(self, tape: Tape, posterior: SitePosterior, sites: Sites, left: Latents, right: Latents) -> None:
        tape.add(_through_sites, self.recipe, self._inner(posterior), sites, left, right)

    def regress(self, sites: ExactSites) -> ExactPosterior:
        return CompiledRegression(sites, self.recipe)


class CompiledRegression(ExactPosterior):
    """Each answer builds the covariance anew, so that XLA computes only the parts that it needs."""

    recipe: Recipe

    @cached_property
    def _known(self) -> dict[str, Scalar]:
        return {}

    @property
    def log_normaliser(self) -> Any:
        return self._known["value"] if self._known else _regressed(self.recipe, self.sites, "log_normaliser")

    @property
    def mean(self) -> Latents:
        return _regressed(self.recipe, self.sites, "mean")

    def leave_one_out(self) -> tuple[ByRow, ByRow]:
        return _regressed(self.recipe, self.sites, "leave_one_out")

    def pull_back(self, tape: Tape, shared_noise: bool) -> ExactSites:
        tape.watch(*self.sites)
        self._known["value"] = tape.add(_log_normaliser, self.recipe, self.sites)
        return jax.tree.map(tape.gradient, self.sites)
