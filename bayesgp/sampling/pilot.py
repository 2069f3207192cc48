"""The cheap fit that a sampler starts from: it gives the sites that whiten t, and a first proposal for θ."""

import weakref
from typing import NamedTuple

import numpy as np

from bayesgp.approximate.ep import POSITIVE, ep_solver
from bayesgp.approximate.exact import exact
from bayesgp.approximate.outer import Point, Surface
from bayesgp.approximate.student import Student
from bayesgp.approximate.variational import variational_solver
from bayesgp.program import Program
from bayesgp.runtime import in_threads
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
    (n, C), layout = program.shape, program.layout
    swept = n <= FEW_ROWS and C == 1 and layout.continuous and layout.family not in ("normal", "mixing")
    nested = n <= FEW_ROWS and layout.family == "nested" and len(program.approx) > 1
    return Pilot(Target(program, field, sweeps=2 * swept, nested=nested), proposal, modes)


def _search(program: Program) -> Pilot:
    """EP with positive sites for one output, the variational Gaussian for several. It depends on no seed."""
    (n, C), d, family = program.shape, program.size, program.layout.family
    if family == "mixing":
        flat = SiteField(np.zeros(d), np.zeros((d, d)), np.zeros((1 + 2 * d, 3, n, C)), np.eye(C), 0)
        return Pilot(Target(program, flat), Student.of(np.zeros(d), np.eye(d)), [np.zeros(d)])
    solver = exact if family == "normal" else ep_solver(3e-3, floor=POSITIVE) if C == 1 else variational_solver(1e-4)
    surface = Surface(solver, program)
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


def _site_field(surface: Surface, top: Point, covariance: np.ndarray) -> SiteField:
    rotation, active = _rotation(surface.program, top)
    values, vectors = np.linalg.eigh(covariance)
    axes = PROBE * vectors * np.sqrt(values)

    def precision(point: Point) -> np.ndarray:
        return np.maximum(np.einsum("ac,nab,bc->nc", rotation, point.sites.precision, rotation), 0.0)

    floor = 1e-3 * np.median(precision(top), axis=0) + 1e-4 * np.mean(precision(top), axis=0) + 1e-100

    def features(point: Point) -> np.ndarray:
        point = point if point.height > -np.inf else top
        return np.stack(
            [np.log(precision(point) + floor), point.mean @ rotation, point.sites.slope(point.mean) @ rotation]
        )

    probes = in_threads(lambda step: surface.at(top.theta + step, top), [*axes.T, *-axes.T])
    middle = features(top)
    ahead, behind = np.reshape([features(probe) for probe in probes], (2, len(axes), *middle.shape))
    table = np.concatenate([middle[None], (ahead - behind) / 2, (ahead + behind) / 2 - middle])
    return SiteField(top.theta, np.linalg.inv(axes), table, rotation, active)
