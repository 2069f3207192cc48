"""The starts that a mode's residuals propose, for local features that a search on few rows or from afar cannot see."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from bayesgp.inference import residuals
from bayesgp.inference.search.objective import Evaluation, Objective, fitted, standard_residuals
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array, Latents
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.periodogram import peaks_of
from bayesgp.utilities.runtime import compiled

FINE, COARSE = 2048, 16  # quantiles of a parameter's prior: scored with f held, and by the evidence itself
SCANNED = 2e7  # the most rows times quantiles
PEAKS = 4  # of the fine scan
FEW_OWN = 20  # parameters of the user's; more are a vector of effects


def short_lengths(objective: Objective, mode: Evaluation) -> Iterator[np.ndarray]:
    """For each term along whose columns the residuals have a run of one sign, θ with that term as short as the run."""
    coordinates, X = objective.roles
    lengths = [each for each in coordinates if each.role == "lengthscale"]
    if not lengths or not objective.program.likelihood.factorises or objective.program.likelihood.noise_free:
        return
    scores = standard_residuals(objective.program, mode.theta, fitted(objective.program, mode))
    for term in dict.fromkeys((each.kernel, each.term) for each in lengths):
        own = [each for each in lengths if (each.kernel, each.term) == term]
        columns = [j for each in own for j in each.columns]
        logs = np.concatenate([each.log_value(mode.theta) + each.logs[0] - each.logs[0, 0] for each in own])
        run = residuals.clearest_run((X[:, columns] - X[0, columns]) / np.exp(logs), scores)
        if run.p_value < residuals.LEVEL and run.radius < 1:
            theta = np.array(mode.theta)
            theta[[c.place for c in coordinates if (c.kernel, c.term) == term and c.role == "amplitude"]] = 0.0
            for each in own:
                theta = each.set(theta, each.log_value(mode.theta) + np.log(run.radius))
            yield theta


@compiled
def _held(program: Program, f: Latents, thetas: Array) -> Array:
    return jax.lax.map(lambda theta: jnp.sum(program.log_lik(theta, f)) + program.log_prior(theta), thetas)


def _line(theta: np.ndarray, place: int, count: int) -> np.ndarray:
    line = np.tile(theta, (count, 1))
    line[:, place] = ndtri((np.arange(count) + 0.5) / count)
    return line


def _own_places(objective: Objective) -> list[int]:
    """The entries of θ to which the user's code gives a meaning, such as the place of a dip in the mean."""
    program = objective.program
    if not program.snapshot.has_code or not program.likelihood.factorises:
        return []
    return sorted(set(range(program.size)) - {each.place for each in objective.roles[0]})


def _scanned(program: Program, point: Evaluation, place: int) -> np.ndarray:
    """θ at the highest peaks along one entry, if there are several. With f held, this costs no factorisation."""
    f, line = fitted(program, point), _line(point.theta, place, int(np.clip(SCANNED / program.shape[0], COARSE, FINE)))
    peaks = peaks_of(in_batches(lambda batch: _held(program, f, batch), line, FINE // 8))
    return line[peaks[: PEAKS if len(peaks) > 1 else 0]]


def rugged_places(objective: Objective, mode: Evaluation) -> list[int]:
    """The user's parameters along which the likelihood has several peaks."""
    places = [] if objective.program.layout.draws_sites else _own_places(objective)
    return (
        [place for place in places if len(_scanned(objective.program, mode, place))] if len(places) <= FEW_OWN else []
    )


def before_the_gp_adapts(objective: Objective) -> list[Evaluation]:
    """The highest peak along each of the user's parameters, from the centre of the prior.

    At a mode the GP may already have taken over the shape that such a parameter should explain.
    """
    if not (places := _own_places(objective)):
        return []
    centre = objective.at(np.zeros(objective.program.size))
    return [objective.at(theta) for place in places for theta in _scanned(objective.program, centre, place)[:1]]


def across_priors(objective: Objective, mode: Evaluation, is_costly: bool) -> list[Evaluation]:
    """Other peaks along each of the user's parameters, best first.

    A scan with f held cannot see a parameter of the kernel, so unless it `is_costly` the evidence is scanned too.
    """
    found = list[Evaluation]()
    for place in _own_places(objective):
        found += [objective.at(theta, mode) for theta in _scanned(objective.program, mode, place)]
        if not is_costly:
            points = objective.values_at(_line(mode.theta, place, COARSE), mode)
            peaks = peaks_of(np.array([point.value for point in points]))
            found += [points[k] for k in peaks[: PEAKS if len(peaks) > 1 else 0]]
    return sorted(found, key=lambda point: point.merit, reverse=True)
