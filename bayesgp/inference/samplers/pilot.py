"""The cheap fit that a sampler starts from: it gives the sites that whiten t, and a first proposal for θ."""

from typing import NamedTuple

import numpy as np

from bayesgp.inference.approximations.ep import POSITIVE, EPSolver
from bayesgp.inference.approximations.variational import VariationalSolver
from bayesgp.inference.samplers.field import ScaledSites, SiteField
from bayesgp.inference.samplers.plan import PLAN
from bayesgp.inference.samplers.whitening import WhitenedPosterior
from bayesgp.inference.search.features import rugged_places
from bayesgp.inference.search.maxima import Search
from bayesgp.inference.search.modes import Basin, basins, proposal
from bayesgp.inference.search.objective import Evaluation, Objective, site_precision
from bayesgp.inference.search.solution import exact
from bayesgp.inference.search.starts import through_every_row
from bayesgp.inference.search.student import StudentMixture, StudentT
from bayesgp.program import Program
from bayesgp.utilities.progress import step


class Pilot(NamedTuple):
    """What a sampler needs of that fit. It serves every representation of the program."""

    fields: tuple[SiteField, ...]
    proposal: StudentMixture
    modes: list[tuple[int, np.ndarray]]  # the basin and θ of each mode, the heaviest basin's first
    precision: np.ndarray  # of the sites at that mode, (n, C)
    has_arms: bool  # whether the posterior of θ may reach far from its modes
    rugged: tuple[int, ...] = ()  # the entries of θ that may have more modes than the search has kept

    def target(self, program: Program) -> WhitenedPosterior:
        """The density that the samplers draw from."""
        (n, C), likelihood = program.shape, program.likelihood
        few = self.has_arms and likelihood.factorises and not likelihood.conjugate
        swept = few and C == 1 and likelihood.continuous and likelihood.support == "real"
        cheap = few or (program.representation.has_fixed_columns and n * program.width**2 <= PLAN.cheap_gram)
        nested = cheap and likelihood.normal_location and len(program.approx) > 1
        fixed = program.on_fixed_columns() if n * program.width**2 > PLAN.costly_gram else program
        if fixed.representation.has_fixed_columns and likelihood.conjugate:
            return WhitenedPosterior(fixed.with_exact_gram(self.modes[0][1]), ())
        is_costly = n * fixed.width**2 > max(PLAN.costly_gram, 2 * fixed.move_work)
        if fixed.representation.has_fixed_columns and is_costly and len(self.fields) == 1:
            scaled = ScaledSites.of(self.fields[0])
            return WhitenedPosterior(fixed.with_gram(scaled.sites.joined()), (scaled,))
        return WhitenedPosterior(program, self.fields, sweeps=2 if swept else 0, nested=nested)


def pilot(program: Program, known: Pilot | None = None) -> Pilot:
    """The pilot fit, unless it is `known`. The program keeps it, since the evidence and leave-one-out need it again."""
    return program.kept(_search if program.likelihood.factorises else stand_in, known)


def masked(program: Program, keep: np.ndarray) -> Program:
    """The program on the rows where `keep` is 1. It borrows the pilot, so that sampling it needs no search."""
    start = pilot(program)
    part = program.keeping(keep, start.modes[0][1])
    pilot(part, start._replace(fields=tuple(field.keeping(keep) for field in start.fields)))
    return part


def stand_in(program: Program) -> Pilot:
    """A pilot that has learnt nothing. For one output and one basin it has the shapes of the real one."""
    d, likelihood = program.size, program.likelihood
    fields = () if likelihood.conjugate else (SiteField.flat(program).keeping(np.zeros(program.shape[0])),)
    prior = StudentMixture.of([StudentT.of(np.zeros(d), np.eye(d))], np.ones(1))
    return Pilot(fields, prior, [(0, np.zeros(d))], np.zeros(program.shape), program.shape[0] <= PLAN.few_rows)


def pilot_objective(program: Program) -> Objective:
    """EP with positive sites for one output, the variational Gaussian for several."""
    if program.likelihood.conjugate:
        return Objective(exact, program)
    return Objective(EPSolver(3e-3, floor=POSITIVE) if program.shape[1] == 1 else VariationalSolver(1e-4), program)


@step("pilot fit")
def _search(program: Program) -> Pilot:
    """It depends on no seed."""
    objective = pilot_objective(program)
    if program.layout.draws_sites:  # a mode over a value for each row would fit the noise, and lie far from the mass
        found = [Basin([objective.at(np.zeros(program.size))], np.eye(program.size))]
    else:
        found = basins(objective, Search(objective, tolerance=0.1).modes(np.random.default_rng(0)))
    fields = [] if program.likelihood.conjugate else [SiteField.around(objective, basin, found[0]) for basin in found]
    modes = [(k, mode.theta) for k, basin in enumerate(found) for mode in basin.modes]
    best = found[0].modes[0]
    precision, rugged = site_precision(program, best), tuple(rugged_places(objective, best))
    return Pilot(tuple(fields), proposal(found), modes, precision, _has_arms(objective, best), rugged)


def _has_arms(objective: Objective, mode: Evaluation) -> bool:
    """With few rows it may have any. With more, it is looked for where the curve passes through every row."""
    program = objective.program
    if program.shape[0] <= PLAN.few_rows:
        return True
    thetas = through_every_row(*objective.roles, mode.theta) if program.representation.exact else ()
    return any(objective.at(theta, with_gradient=False).value > mode.value - PLAN.arm_depth for theta in thetas)
