"""The cheap fit that a sampler starts from: it gives the sites that whiten t, and a first proposal for θ."""

import dataclasses
import weakref
from typing import NamedTuple

import jax
import numpy as np

from bayesgp.approximate.ep import POSITIVE, ep_solver
from bayesgp.approximate.exact import exact
from bayesgp.approximate.outer import Point, Surface
from bayesgp.approximate.student import Student
from bayesgp.approximate.variational import variational_solver
from bayesgp.program import Program
from bayesgp.runtime import Array, compiled, in_threads
from bayesgp.sampling.target import SiteField, Target

PROBE = 1.5  # the distance of the probes from the mode, in posterior standard deviations
# With so few rows the posterior of θ can have arms far from its mode, such as a short length-scale with little noise.
# Chains leap to them from the prior, and under robust noise the sites are renewed there by EP.
# Nor do few rows keep a noise scale that varies away from 0, so the sites of the signal follow it.
FEW_ROWS = 50


class Pilot(NamedTuple):
    target: Target
    proposal: Student
    modes: list[np.ndarray]  # the maxima over θ that could hold some of the mass, best first


_KEPT: dict[int, tuple[SiteField | None, Student, list[np.ndarray]]] = {}


def pilot(program: Program) -> Pilot:
    """The pilot fit. It is kept while the program lives, since the evidence and leave-one-out need it again."""
    if id(program) not in _KEPT:
        found = _search(program)
        _KEPT[id(program)] = (found.target.field, found.proposal, found.modes)
        weakref.finalize(program, _KEPT.pop, id(program), None)
    field, proposal, modes = _KEPT[id(program)]
    return Pilot(_target(program, field), proposal, modes)


def stand_in(program: Program) -> Pilot:
    """A pilot that has learnt nothing. For one output it has the shapes of the real one."""
    d, family = program.size, program.layout.family
    field = None if family == "normal" else SiteField.flat(program, active=int(family != "mixing"))
    return Pilot(_target(program, field), Student.of(np.zeros(d), np.eye(d)), [np.zeros(d)])


def _target(program: Program, field: SiteField | None) -> Target:
    (n, C), layout = program.shape, program.layout
    swept = n <= FEW_ROWS and C == 1 and layout.continuous and layout.family not in ("normal", "mixing")
    nested = n <= FEW_ROWS and layout.family == "nested" and len(program.approx) > 1
    return Target(program, field, sweeps=2 * swept, nested=nested)


def _surface(program: Program) -> Surface:
    """EP with positive sites for one output, the variational Gaussian for several."""
    if program.layout.family == "normal":
        return Surface(exact, program)
    return Surface(ep_solver(3e-3, floor=POSITIVE) if program.shape[1] == 1 else variational_solver(1e-4), program)


def _search(program: Program) -> Pilot:
    """It depends on no seed."""
    if (family := program.layout.family) == "mixing":
        return stand_in(program)
    surface = _surface(program)
    tops = surface.maxima(None, np.random.default_rng(0), tolerance=0.1)
    covariance = surface.covariance(tops[0])
    field = None if family == "normal" else _site_field(surface, tops[0], covariance)
    modes = [top.theta for top in tops if top.height > tops[0].height - 6]
    return Pilot(Target(program, field), Student.of(tops[0].theta, covariance), modes)


def _rotation(program: Program, top: Point) -> tuple[np.ndarray, int]:
    """Axes among the outputs along which W is nearly diagonal, and how many of them the likelihood sees.

    Outputs that share a kernel have the same prior after any rotation. For softmax the last axis is their sum.
    """
    C = program.shape[1]
    if C == 1 or len(program.approx) > 1:
        return np.eye(C), C
    values, vectors = np.linalg.eigh(top.sites.precision.sum(axis=0))
    constant = np.abs(vectors[:, 0].sum()) > 0.99 * np.sqrt(C) and values[0] < 0.02 * values[-1]
    return vectors[:, ::-1], C - int(constant)


def _features(points: list[Point], rotation: np.ndarray) -> np.ndarray:
    """What a field interpolates, shape (points, 3, n, C). The first point stands in for any that failed."""

    def precision(point: Point) -> np.ndarray:
        return np.maximum(np.einsum("ac,nab,bc->nc", rotation, point.sites.precision, rotation), 0.0)

    first = precision(points[0])
    floor = 1e-3 * np.median(first, axis=0) + 1e-4 * np.mean(first, axis=0) + 1e-100
    sound = [point if point.height > -np.inf else points[0] for point in points]
    return np.array(
        [[np.log(precision(p) + floor), p.mean @ rotation, p.sites.slope(p.mean) @ rotation] for p in sound]
    )


def _site_field(surface: Surface, top: Point, covariance: np.ndarray) -> SiteField:
    rotation, active = _rotation(surface.program, top)
    values, vectors = np.linalg.eigh(covariance)
    axes = PROBE * vectors * np.sqrt(values)
    probes = in_threads(lambda step: surface.at(top.theta + step, top), [*axes.T, *-axes.T])
    middle, ahead, behind = np.split(_features([top, *probes], rotation), [1, 1 + len(axes)])
    table = np.concatenate([middle, (ahead - behind) / 2, (ahead + behind) / 2 - middle])
    return SiteField(top.theta, np.linalg.inv(axes), table, rotation, active)


@compiled
def _design(field: SiteField, theta: Array) -> Array:
    return jax.vmap(field.basis)(theta)


def refitted(target: Target, proposal: Student, draws: np.ndarray) -> Target:
    """The target with its field fitted, by ridge regression, to the sites at some draws of θ, shape (count, d).

    With many hyperparameters the draws lie far from the mode, where the errors along each axis add up.
    """
    assert target.field is not None
    surface, d = _surface(target.program), target.program.size
    middle = surface.at(proposal.centre)
    if middle.height == -np.inf:
        return target
    theta = draws[np.linspace(0, len(draws) - 1, 64 + d).astype(int)]
    features = _features([middle, *in_threads(lambda at: surface.at(at, middle), theta)], target.field.rotation)[1:]
    field = dataclasses.replace(target.field, origin=proposal.centre, inverse=np.linalg.inv(PROBE * proposal.root))
    design, ridge = _design(field, theta), np.diag(np.repeat([0.0, 2.0, 10.0], [1, d, d]))
    table = np.tensordot(np.linalg.solve(design.T @ design + ridge, design.T), features, 1)
    return dataclasses.replace(target, field=dataclasses.replace(field, table=table))
