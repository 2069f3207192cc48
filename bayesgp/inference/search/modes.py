"""The modes over θ that hold mass, each with the Student-t that stands for it."""

from typing import NamedTuple

import numpy as np

from bayesgp.inference.search.objective import Evaluation, Objective
from bayesgp.inference.search.student import StudentMixture, StudentT

NEGLIGIBLE = 6.0  # nats of mass below the heaviest mode: a quarter of a percent
LOW = 12.0  # nats of height below the highest, which no greater width makes up
APART = 4.0  # standard deviations from a mode, beyond which its proposal seldom goes
MOST = 8  # modes that are kept apart


class Basin(NamedTuple):
    """Modes near enough to each other for one proposal, the highest first."""

    modes: list[Evaluation]
    covariance: np.ndarray  # at the highest

    @property
    def student(self) -> StudentT:
        return StudentT.of(self.modes[0].theta, self.covariance)

    @property
    def log_mass(self) -> float:
        """By Laplace's method, less a constant."""
        return self.modes[0].value + 0.5 * np.linalg.slogdet(self.covariance)[1]


def basins(objective: Objective, modes: list[Evaluation]) -> list[Basin]:
    """Group modes, given best first, into basins. Those that hold mass are returned, the heaviest first."""
    found = [Basin([modes[0]], objective.covariance(modes[0]))]
    for mode in modes[1:]:
        if mode.value < modes[0].value - LOW or not mode.converged:
            continue
        near = [basin for basin in found if np.linalg.norm(basin.student.whiten(mode.theta)) < APART]
        if near:
            near[0].modes.append(mode)
        else:
            found.append(Basin([mode], objective.covariance(mode)))
    found.sort(key=lambda basin: -basin.log_mass)
    return [basin for basin in found[:MOST] if basin.log_mass > found[0].log_mass - NEGLIGIBLE]


def proposal(found: list[Basin]) -> StudentMixture:
    """The mixture with a component for each basin."""
    masses = np.exp([basin.log_mass - found[0].log_mass for basin in found])
    return StudentMixture.of([basin.student for basin in found], masses)
