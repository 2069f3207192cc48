"""What each coordinate of θ sets: a length-scale, a period, an amplitude or the noise. It is found by varying θ."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.kernels import Periodic
from bayesgp.kernels.stationary import Stationary
from bayesgp.program import Program
from bayesgp.program.proof import location_and_scale
from bayesgp.utilities.arrays import Array, Theta
from bayesgp.utilities.runtime import seldom_called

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


@seldom_called
def _parameters(program: Program, thetas: Array) -> tuple[dict[tuple[Any, ...], Any], Any]:
    """At each θ, the log parameters by (kernel, term, leaf, role, columns); and the GP's inputs."""

    def at(theta: Theta) -> dict[tuple[Any, ...], Array]:
        trace, found = program.trace(theta), dict[tuple[Any, ...], Any]()
        for k, kernel in enumerate(trace.gp.kernels):
            for t, term in enumerate(kernel.terms):
                for i, leaf in enumerate(term.leaves):
                    values = {"amplitude": leaf.amplitude}
                    if isinstance(leaf, Periodic):
                        values |= {"period": leaf.period, "width": leaf.lengthscale}
                    elif isinstance(leaf, Stationary):
                        values["lengthscale"] = leaf.lengthscale
                    for role, value in values.items():
                        columns = () if role == "amplitude" else leaf.columns
                        found[k, t, i, role, columns] = jnp.broadcast_to(value, (len(columns) or 1,))
        if program.likelihood.location and program.shape[1] == 1:
            found[0, -1, 0, "noise", ()] = location_and_scale(trace)["scale"].mean(keepdims=True)
        return {key: jnp.log(value) for key, value in found.items()}

    return jax.vmap(at)(thetas), program.gp(jnp.zeros(program.size)).X


def identify(program: Program, bound: np.ndarray) -> tuple[list[Coordinate], np.ndarray]:
    """The coordinates that alone set a parameter, and the GP's inputs."""
    d = program.size
    parameters, X = _parameters(program, np.r_[np.zeros((1, d)), 0.5 * np.eye(d), GRID[:, None] * bound])
    found: dict[int, Coordinate] = {}
    for (kernel, term, _, role, columns), logs in parameters.items():
        moves = logs[1 : d + 1] != logs[0]  # whether each coordinate moves each entry of the parameter
        for place in np.flatnonzero((moves & (moves.sum(axis=0) == 1)).any(axis=1)).tolist():
            table = logs[d + 1 :, moves[place]]
            finite = np.isfinite(table).all(axis=1)
            if place not in found and finite.sum() > 1 and np.all(np.diff(table[finite, 0]) >= 0):
                along = tuple(np.array(columns)[moves[place]].tolist()) if columns else ()
                found[place] = Coordinate(place, role, kernel, term, along, GRID[finite] * bound[place], table[finite])
    return [found[place] for place in sorted(found)], X
