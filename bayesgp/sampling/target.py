"""The posterior in coordinates (θ, z) in which z is close to standard normal and nearly independent of θ.

With K = ΦΦᵀ, Gaussian sites (W, b) and I + ΦᵀWΦ = RRᵀ, put u = R⁻ᵀ(R⁻¹Φᵀb + z) and t = mean + Φu. Then

    log p(y, θ, z) = log p(y | t, θ) + log N(u; 0, I) - log det R + log p(θ).

Any sites, and any dependence of them on θ, give an exact sampler: only its speed depends on them. Murray & Adams
(2010) whiten in the same way with surrogate data. Under normal noise t is integrated out, and z is empty.
"""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.approximate.ep import POSITIVE, sweep_rows
from bayesgp.approximate.solution import conditioner
from bayesgp.covariance import Covariance, Sites
from bayesgp.covariance.algebra import LOG_2PI, backward, cholesky, forward, log_det
from bayesgp.covariance.sites import each_output, expand, project, weighted_gram
from bayesgp.program import Program
from bayesgp.runtime import Array


def bend(s: Array) -> Array:
    """An even function that is 0 at 0 and 1 at ±1, and grows only linearly."""
    return (jnp.sqrt(s**2 + 1) - 1) / (np.sqrt(2) - 1)


class SiteField(eqx.Module):
    """Sites as a smooth function of θ, interpolated between those found at the mode and along its principal axes.

    The outputs are rotated so that each can have sites of its own. Only the first `active` are seen by the likelihood.
    """

    origin: Array  # (d,)
    inverse: Array  # maps θ - origin to s, in which the probes lie at ±1 on each axis, (d, d)
    table: Array  # the coefficients of 1, s and bend(s) in log W, the mean of f, and K⁻¹ times that, (1 + 2d, 3, n, C)
    rotation: Array  # (C, C)
    active: int = eqx.field(static=True)

    @classmethod
    def flat(cls, program: Program, active: int) -> "SiteField":
        """Sites that do not depend on θ."""
        (n, C), d = program.shape, program.size
        return cls(np.zeros(d), np.zeros((d, d)), np.zeros((1 + 2 * d, 3, n, C)), np.eye(C), active)

    def basis(self, theta: Array) -> Array:
        """1, s and bend(s), which level off far from the origin."""
        s = self.inverse @ (theta - self.origin)
        s = s / (1 + (s / 4) ** 4) ** 0.25
        return jnp.concatenate([jnp.ones(1), s, bend(s)])

    def at(self, theta: Array) -> tuple[Array, Array]:
        """W and b, shapes (n, C)."""
        log_precision, mean, slope = jnp.tensordot(self.basis(theta), self.table, 1)
        precision = jnp.exp(log_precision)
        return precision, slope + precision * mean


class Frame(NamedTuple):
    """All that is factorised at one θ. Given it, the target costs matrix-vector products only."""

    theta: Array
    constant: Array  # the terms of the log target that do not depend on z
    factors: tuple[Array, ...] = ()  # Φ
    roots: tuple[Array, ...] = ()  # R, for each active output
    offsets: tuple[Array, ...] = ()  # R⁻¹Φᵀb
    sites: tuple[Array, ...] = ()  # W and b


class Target(eqx.Module):
    """log p(y, θ, z), with every normalising constant."""

    program: Program
    field: SiteField | None  # None under normal noise
    sweeps: int = eqx.field(static=True, default=0)  # of EP at each θ, after the field; they have no gradient
    nested: bool = eqx.field(static=True, default=False)  # whether the first output's sites follow the other outputs

    @property
    def size(self) -> int:
        """The length of z."""
        return 0 if self.field is None else self.program.shape[1] * self.program.layout.width

    def frame(self, theta: Array) -> Frame:
        constant = self.program.log_prior(theta)
        if self.field is None:
            covariance, residual, variance = self.program.regression(theta)
            return Frame(theta, constant + covariance.log_marginal(residual, variance))
        covariances, (precision, shift) = self.program.covariances(theta), self.field.at(theta)
        factors, triangular = tuple(covariance.factor for covariance in covariances), covariances[0].triangular
        if self.sweeps:
            precision, shift = self._swept(theta, covariances, precision, shift)
        each = each_output(factors, shift.shape[1])[: self.field.active]
        grams = [weighted_gram(Φ, W, Φ, triangular) for Φ, W in zip(each, precision.T)]
        roots = tuple(cholesky(gram + jnp.eye(len(gram))) for gram in grams)
        offsets = tuple(forward(R, pull) for R, pull in zip(roots, project(factors, shift)))
        return Frame(theta, constant - sum(map(log_det, roots)), factors, roots, offsets, (precision, shift))

    def _swept(self, theta: Array, covariances: Sequence[Covariance], precision: Array, shift: Array) -> Array:
        """The sites after sweeps of EP at θ. A sweep that fails changes nothing."""
        condition = conditioner(covariances)

        def sweep(_: Array, sites: Sites) -> Sites:
            found = sweep_rows(self.program, theta, condition(sites.precision), sites, POSITIVE, tolerance=0.03)
            return jax.tree.map(lambda new, old: jnp.where(jnp.isnan(found.mismatch), old, new), found.matched, sites)

        sites = jax.lax.fori_loop(0, self.sweeps, sweep, Sites(precision[:, :, None], shift))
        return sites.precision[:, 0], sites.shift

    def _given_rest(self, frame: Frame, u: Array) -> Frame:
        """The frame in which the first output is exactly whitened, given the others, for y normal about it.

        This opens the funnel where the noise nears 0. The map from z to u stays triangular, so only log det R changes.
        """
        Φ, noise = frame.factors[0], self.program.read(frame.theta, expand(frame.factors, u.at[0].set(0.0))).noise
        precision = self.program.keep / (noise.scale**2 + 1e-13 * jnp.sum(Φ**2))  # R must survive rounding
        R = cholesky(weighted_gram(Φ, precision, Φ, False) + jnp.eye(Φ.shape[1]))
        offset = forward(R, (precision * (self.program.y - noise.loc)) @ Φ)
        constant = frame.constant + log_det(frame.roots[0]) - log_det(R)
        return frame._replace(constant=constant, roots=(R, *frame.roots[1:]), offsets=(offset, *frame.offsets[1:]))

    def _coloured(self, frame: Frame, z: Array) -> Array:
        assert self.field is not None
        parts = z.reshape(self.program.shape[1], -1)
        active = [backward(R, offset + part) for R, offset, part in zip(frame.roots, frame.offsets, parts)]
        u = jnp.stack([*active, *parts[len(active) :]])
        return u if len(u) == 1 else self.field.rotation @ u

    def _at(self, frame: Frame, z: Array) -> Frame:
        return self._given_rest(frame, self._coloured(frame, z)) if self.nested else frame

    def colour(self, frame: Frame, z: Array) -> Array:
        """u, shape (C, r)."""
        return self._coloured(self._at(frame, z), z)

    def whiten(self, frame: Frame, u: Array) -> Array:
        """The inverse of `colour`."""
        assert self.field is not None
        frame, parts = self._given_rest(frame, u) if self.nested else frame, self.field.rotation.T @ u
        active = [part @ R - offset for R, offset, part in zip(frame.roots, frame.offsets, parts)]
        return jnp.concatenate([*active, *parts[len(active) :]])

    def log_density(self, frame: Frame, z: Array) -> Array:
        """-inf where it cannot be computed."""
        frame = self._at(frame, z)
        value = frame.constant
        if self.field is not None:
            u = self._coloured(frame, z)
            value += jnp.sum(self.program.log_lik(frame.theta, expand(frame.factors, u))) + log_normal(u)
        return jnp.where(value < jnp.inf, value, -jnp.inf)


def log_normal(x: Array) -> Array:
    """log N(x; 0, I)."""
    return -0.5 * (jnp.sum(x**2) + x.size * LOG_2PI)
