"""The posterior in coordinates (θ, z) in which z is close to standard normal and nearly independent of θ.

The prior conditioned on Gaussian sites with precision W maps z to f. Then

    log p(y, θ, z) = log p(y | f, θ) - ½ fᵀK⁻¹f - ½ log det(I + KW) - ½ len(z) log 2π + log p(θ).

Any sites, and any dependence of them on θ, give an exact sampler: only its speed depends on them. Murray & Adams
(2010) whiten in the same way with surrogate data. Under normal noise t is integrated out, and z is empty.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.inference.approximations.ep import POSITIVE, sweep_rows
from bayesgp.inference.samplers.field import ScaledSites, SiteField, nearest_sites
from bayesgp.linalg import AxisSites, Factored, LatentPoint, SitePosterior, Sites
from bayesgp.linalg.algebra import LOG_2PI
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array, Latents, Module, Scalar, Theta
from bayesgp.utilities.runtime import select


class Factorisation(NamedTuple):
    """All that is factorised at one θ. Given it, the density costs matrix-vector products only."""

    theta: Theta
    constant: Array  # the terms of the log density that do not depend on z
    posterior: SitePosterior | None = None  # None under normal noise

    @property
    def gaussian(self) -> SitePosterior:
        """The posterior, where there is one."""
        assert self.posterior is not None
        return self.posterior


class WhitenedPosterior(Module):
    """log p(y, θ, z), with every normalising constant."""

    program: Program
    fields: tuple[SiteField | ScaledSites, ...]  # one for each basin of θ; none under normal noise
    sweeps: int = eqx.field(static=True, default=0)  # of EP at each θ, after the field; they have no gradient
    nested: bool = eqx.field(static=True, default=False)  # whether the first output's sites follow the other outputs

    @property
    def size(self) -> int:
        """The length of z."""
        return self.program.shape[1] * self.program.rank if self.fields else 0

    def factorise(self, theta: Theta) -> Factorisation:
        log_prior = self.program.log_prior(theta)
        if not self.fields:
            exact = self.program.exact_posterior(theta)
            return Factorisation(
                theta, log_prior + self.program.exact_constant(theta) + exact.log_normaliser + exact.trace_term
            )
        covariance, sites = self.program.covariance(theta).without_terms(), nearest_sites(self.fields, theta)
        posterior = covariance.condition(self._swept(theta, covariance, sites) if self.sweeps else sites)
        return Factorisation(theta, log_prior - posterior.half_log_det - 0.5 * self.size * LOG_2PI, posterior)

    def _swept(self, theta: Theta, covariance: Factored, start: AxisSites) -> Sites:
        """The sites of one output after sweeps of EP at θ. A sweep that fails changes nothing."""

        def sweep(_: Array, sites: Sites) -> Sites:
            found = sweep_rows(self.program.rows(theta), covariance, sites, POSITIVE, tolerance=0.03)
            return select(jnp.isnan(found.mismatch), sites, found.matched)

        sites = Sites(start.precisions[0][:, None, None], start.shifts[0][:, None])
        return jax.lax.fori_loop(0, self.sweeps, sweep, sites)

    def _given_rest(self, at: Factorisation, f: Latents) -> Factorisation:
        """The factorisation in which the first output is exactly whitened, given the others, for y normal about it.

        This opens the funnel where the noise nears 0. The map from z to f stays triangular, so only the determinant
        changes.
        """
        assert at.posterior is not None
        trace = self.program.trace(at.theta, jnp.asarray(f).at[:, 0].set(0.0))
        noise, sites = trace.observation.distribution, nearest_sites(self.fields, at.theta)
        rounding = 1e-13 * jnp.sum(trace.gp.variance[:, 0])  # the least variance that a factorisation survives
        precision = self.program.keep * trace.observation.weight / (noise.scale**2 + rounding)
        shift = precision * (self.program.y - noise.loc)
        sites = sites._replace(precisions=(precision, *sites.precisions[1:]), shifts=(shift, *sites.shifts[1:]))
        posterior = at.posterior.covariance.condition(sites)
        return Factorisation(at.theta, at.constant + at.posterior.half_log_det - posterior.half_log_det, posterior)

    def _transform(self, at: Factorisation, z: Array) -> tuple[Factorisation, LatentPoint]:
        if self.nested:
            at = self._given_rest(at, at.gaussian.transform(z).f)
        return at, at.gaussian.transform(z)

    def transform(self, at: Factorisation, z: Array) -> LatentPoint:
        """f and its weights."""
        return self._transform(at, z)[1]

    def whiten(self, at: Factorisation, weights: Array) -> Array:
        """The z that `transform` takes to these weights."""
        if self.nested:
            at = self._given_rest(at, at.gaussian.covariance.latent(weights).f)
        return at.gaussian.whiten(weights)

    def stiffness(self, at: Factorisation) -> Scalar:
        """By how much the density of z is sharper than a standard normal, up to a constant factor.

        The likelihood of a label or of a zero count is a wall about one unit of t thick, which the sites smooth over.
        In z it grows thinner as the posterior sd of t grows, so a step size that suits one amplitude sticks at another.
        """
        if self.program.likelihood.continuous:
            return 1.0
        signs = np.random.default_rng(0).choice([-1.0, 1.0], self.size)
        deviation = at.gaussian.transform(signs).f - at.gaussian.mean
        return jnp.sqrt(1 + jnp.mean(deviation**2))

    def log_density(self, at: Factorisation, z: Array) -> Array:
        """-inf where it cannot be computed."""
        value = at.constant
        if at.posterior is not None:
            at, point = self._transform(at, z)
            value = at.constant + jnp.sum(self.program.log_lik(at.theta, point.f)) - point.penalty
        return jnp.where(value < jnp.inf, value, -jnp.inf)


def log_normal(x: Array) -> Array:
    """log N(x; 0, I)."""
    return -0.5 * (jnp.sum(x**2) + x.size * LOG_2PI)
