"""Gaussian sites as a smooth function of θ. They affect only a sampler's speed."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.inference.samplers.plan import PLAN
from bayesgp.inference.search.modes import Basin
from bayesgp.inference.search.objective import Evaluation, Objective
from bayesgp.inference.search.student import StudentT
from bayesgp.linalg import AxisSites
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array, Module, Theta, namespace


def _soft_abs(s: Array) -> Array:
    """An even function that is 0 at 0 and 1 at ±1, and grows only linearly."""
    return ((s**2 + 1) ** 0.5 - 1) / (np.sqrt(2) - 1)


class SiteField(Module):
    """Sites interpolated between those found at the mode of θ and along its principal axes.

    The outputs are rotated so that each can have sites of its own. Only the first `active` are seen by the likelihood.
    """

    origin: Theta
    inverse: Array  # maps θ - origin to s, in which the probes lie at ±1 on each axis, (d, d)
    table: Array  # the coefficients of 1, s and soft |s| in each of the `_features`, (1 + 2d, 5, n, C)
    rotation: Array  # (C, C)
    active: int = eqx.field(static=True)

    @classmethod
    def flat(cls, program: Program) -> "SiteField":
        """Sites that do not depend on θ."""
        (n, C), d = program.shape, program.size
        return cls(np.zeros(d), np.zeros((d, d)), np.zeros((1 + 2 * d, 5, n, C)), np.eye(C), 1)

    @classmethod
    def around(cls, objective: Objective, basin: Basin, heaviest: Basin) -> "SiteField":
        """From the approximation at a basin's mode, and on both sides of it along each principal axis."""
        mode, (rotation, active) = basin.modes[0], _rotation(objective.program, heaviest.modes[0])
        values, vectors = np.linalg.eigh(basin.covariance)
        axes = PLAN.probe * vectors * np.sqrt(values)
        probes = objective.values_at(mode.theta + np.r_[axes.T, -axes.T], mode)
        middle, ahead, behind = np.split(_features([mode, *probes], rotation), [1, 1 + len(axes)])
        table = np.concatenate([middle, (ahead - behind) / 2, (ahead + behind) / 2 - middle])
        return cls(mode.theta, np.linalg.inv(axes), table, rotation, active)

    def refitted(self, objective: Objective, proposal: StudentT, draws: np.ndarray) -> "SiteField":
        """Fitted, by ridge regression, to the sites at some draws of θ, shape (count, d).

        With many hyperparameters the draws lie far from the mode, where the errors along each axis add up.
        """
        middle, d = objective.at(proposal.centre, with_gradient=False), draws.shape[1]
        if middle.value == -np.inf:
            return self
        theta = draws[np.linspace(0, len(draws) - 1, 64 + d).astype(int)]
        features = _features([middle, *objective.values_at(theta, middle)], self.rotation)[1:]
        field = dataclasses.replace(self, origin=proposal.centre, inverse=np.linalg.inv(PLAN.probe * proposal.root))
        design, ridge = np.array(list(map(field.basis, theta))), np.diag(np.repeat([0.0, 2.0, 10.0], [1, d, d]))
        table = np.tensordot(np.linalg.solve(design.T @ design + ridge, design.T), features, 1)
        return dataclasses.replace(field, table=table)

    def keeping(self, keep: np.ndarray) -> "SiteField":
        """This field without the sites of the rows where `keep` is 0."""
        table = self.table * keep[:, None]
        table[0, 0, keep == 0] = -200.0  # the log precision
        return dataclasses.replace(self, table=table)

    def basis(self, theta: Theta) -> Array:
        """1, s and soft |s|, which level off far from the origin."""
        s = self.inverse @ (theta - self.origin)
        s = s / (1 + (s / 4) ** 4) ** 0.25
        return namespace(s).concatenate([np.ones(1), s, _soft_abs(s)])

    def at(self, theta: Theta) -> AxisSites:
        """The sites of the active axes."""
        xp = namespace(theta, self.table)
        features = xp.tensordot(self.basis(theta), self.table, 1).mT[:, : self.active]
        precision, mean_size, slope_size = xp.exp(features[:3])
        mean, slope = features[3] * mean_size, features[4] * slope_size
        return AxisSites(tuple(precision), tuple(slope + precision * mean), self.rotation)


class ScaledSites(Module):
    """One set of sites, times a factor that follows θ, as a noise scale needs. Fixed columns then keep their Gram."""

    sites: AxisSites
    factor: SiteField  # whose table has the mean log precision over the rows

    @classmethod
    def of(cls, field: SiteField) -> "ScaledSites":
        """The sites at the field's origin."""
        logs = np.asarray(field.table)[:, 0, :, : field.active]
        weights = np.exp(logs[0] - logs[0].max())
        table = np.tensordot(logs, weights / weights.sum(), 2)
        return cls(field.at(field.origin), dataclasses.replace(field, table=np.r_[0.0, table[1:]]))

    @property
    def rotation(self) -> Array:
        return self.sites.rotation

    @property
    def active(self) -> int:
        return self.factor.active

    def at(self, theta: Theta) -> AxisSites:
        factor = jnp.exp(self.factor.basis(theta) @ self.factor.table)
        precisions, shifts = jax.tree.map(lambda part: factor * part, self.sites[:2])
        return AxisSites(precisions, shifts, self.sites.rotation)


def nearest_sites(fields: Sequence[Any], theta: Theta) -> AxisSites:
    """The sites of the field whose mode is nearest to θ, in its own standard deviations."""
    if len(fields) == 1:
        return fields[0].at(theta)
    nearest = jnp.argmin(jnp.stack([jnp.sum((field.inverse @ (theta - field.origin)) ** 2) for field in fields]))
    return jax.tree.map(lambda *parts: jnp.stack(parts)[nearest], *(field.at(theta) for field in fields))


def _rotation(program: Program, mode: Evaluation) -> tuple[np.ndarray, int]:
    """Axes among the outputs along which W is nearly diagonal, and how many of them the likelihood sees.

    Outputs that share a kernel have the same prior after any rotation. For softmax the last axis is their sum.
    """
    C = program.shape[1]
    if C == 1 or len(program.approx) > 1:
        return np.eye(C), C
    values, vectors = np.linalg.eigh(mode.sites.precision.sum(axis=0))
    constant = np.abs(vectors[:, 0].sum()) > 0.99 * np.sqrt(C) and values[0] < 0.02 * values[-1]
    return vectors[:, ::-1], C - int(constant)


def _features(points: list[Evaluation], rotation: Array) -> np.ndarray:
    """What a field interpolates, shape (points, 5, n, C). The first point stands in for any that failed.

    These are log W; the log sizes of the mean of f and of K⁻¹ times it, which follow the amplitude exponentially; and
    those two vectors at unit size.
    """

    def precision(point: Evaluation) -> np.ndarray:
        return np.maximum(np.einsum("ac,nab,bc->nc", rotation, point.sites.precision, rotation), 0.0)

    first = precision(points[0])
    floor = 1e-3 * np.median(first, axis=0) + 1e-4 * np.mean(first, axis=0) + 1e-100

    def features(point: Evaluation) -> np.ndarray:
        vectors = np.stack([point.mean, point.sites.slope(point.mean)]) @ rotation
        sizes = np.full(vectors.shape, 1e-100) + np.sqrt(np.mean(vectors**2, axis=(1, 2), keepdims=True))
        return np.concatenate([[np.log(precision(point) + floor)], np.log(sizes), vectors / sizes])

    return np.array([features(point if point.value > -np.inf else points[0]) for point in points])
