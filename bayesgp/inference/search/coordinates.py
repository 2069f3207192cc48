"""What each coordinate of θ sets: a length-scale, a period, an amplitude or the noise. It is found by varying θ."""

from typing import Literal, NamedTuple

import numpy as np

from bayesgp.program import Program
from bayesgp.program.stages import THETA
from bayesgp.terms.structure import distinct_rows, grouping
from bayesgp.utilities.arrays import Theta

GRID = np.linspace(-1, 1, 241)  # the values of θ that are tabulated, as shares of its bound
# A "width" is the length-scale of a periodic kernel, which has no unit.
Role = Literal["period", "lengthscale", "width", "amplitude", "noise"]


class Coordinate(NamedTuple):
    """One entry of θ, and the parameter that grows with it."""

    place: int  # in θ
    role: Role
    kernel: int
    term: int
    columns: tuple[int, ...]  # of the GP's inputs, along which the parameter acts
    thetas: np.ndarray  # an increasing grid
    logs: np.ndarray  # the log of the parameter there, for each column

    def log_value(self, theta: Theta) -> float:
        """The log of the parameter, for its first column."""
        return float(np.interp(theta[self.place], self.thetas, self.logs[:, 0]))

    def set(self, theta: np.ndarray, log_value: float) -> np.ndarray:
        """θ with the parameter as near to exp(log_value) as its prior allows."""
        changed = np.array(theta)
        changed[self.place] = np.interp(log_value, self.logs[:, 0], self.thetas)
        return changed


def identify(program: Program, bound: np.ndarray) -> tuple[list[Coordinate], np.ndarray]:
    """The coordinates that alone set a parameter, and the GP's inputs."""
    d, evaluator = program.size, program.host.evaluator
    thetas = np.r_[np.zeros((1, d)), 0.5 * np.eye(d), GRID[:, None] * bound]
    parameters = evaluator.at_each("parameters", thetas)
    if program.likelihood.location and program.shape[1] == 1 and evaluator.split.last_stage("scale") == THETA:
        parameters = {(0, -1, 0, "noise", ()): evaluator.at_each("scale", thetas)} | parameters
    found: dict[int, Coordinate] = {}
    for (kernel, term, _, role, columns), values in parameters.items():
        logs = np.broadcast_to(np.log(values).reshape(len(thetas), -1), (len(thetas), len(columns) or 1))
        moves = logs[1 : d + 1] != logs[0]  # whether each coordinate moves each entry of the parameter
        for place in np.flatnonzero((moves & (moves.sum(axis=0) == 1)).any(axis=1)).tolist():
            table = logs[d + 1 :, moves[place]]
            finite = np.isfinite(table).all(axis=1)
            if place not in found and finite.sum() > 1 and np.all(np.diff(table[finite, 0]) >= 0):
                along = tuple(np.array(columns)[moves[place]].tolist()) if columns else ()
                found[place] = Coordinate(place, role, kernel, term, along, GRID[finite] * bound[place], table[finite])
    return [found[place] for place in sorted(found)], program.gp(np.zeros(d)).X


def informing_counts(program: Program) -> dict[int, int]:
    """For each entry of θ that sets the noise or a grouping's sd alone: how many rows or levels inform it."""
    coordinates, X = program.host.roles
    kernels, found = program.gp(np.zeros(program.size)).kernels, {}
    for each in coordinates:
        if each.role == "noise":
            found[each.place] = len(X)
        elif each.role == "amplitude" and (columns := grouping(kernels[each.kernel].terms[each.term], X.shape[1])):
            found[each.place] = len(distinct_rows(X, columns)[0])
    return found
