"""Runs a method under the chosen representation, and checks that choice at the extremes of the posterior."""

import dataclasses

import numpy as np

from bayesgp.inference.approximations import EP, Exact, Laplace, Method
from bayesgp.inference.checks import checked, posterior_points
from bayesgp.inference.representation.basis import Region, error, holds, interpolated
from bayesgp.inference.representation.choice import last_resort, may_narrow, narrowed, represented
from bayesgp.inference.representation.doubling import doubling_doubt
from bayesgp.inference.representation.limits import LIMITS
from bayesgp.inference.representation.structured import in_state_space
from bayesgp.inference.search.duration import cheaper_model, search_seconds
from bayesgp.inference.search.objective import slopes_and_curvatures
from bayesgp.posterior import Mixture, Outcome
from bayesgp.prediction.terms import Terms
from bayesgp.program import Program
from bayesgp.program.limits import check_memory
from bayesgp.utilities.errors import Doubt
from bayesgp.utilities.parallel import blas_for, one_blas_thread
from bayesgp.utilities.progress import announce

TAIL = 0.01  # of the posterior of each hyperparameter, that lies beyond each of its extremes
NOTABLE = 0.05  # of the noise variance, as for a rank that is too low


def _announce(method: Method, program: Program) -> None:
    """Say so if the method will take long, with what would be quicker."""
    seconds, search = method.seconds(program), search_seconds(program)
    cheap = next((each for each in (Exact(), Laplace(), EP()) if not each.obstacle(program)), None)
    remedy = cheaper_model(program)
    if cheap is not None and search < seconds / 3:
        remedy = f"The method bg.{type(cheap).__name__}() would take roughly {max(1, round(search / 60))} min."
    announce(seconds, remedy)


def _run(method: Method, program: Program, seed: int) -> Outcome:
    _announce(method, program)
    with blas_for(program.work if program.width < 1000 else np.inf):
        return method.run(program, np.random.default_rng(seed))


def _extremes(mixture: Mixture, tail: float) -> np.ndarray:
    """The components that are least and greatest in each coordinate, but for a tail. Shape (2d, d)."""
    found = []
    for values in mixture.theta.T:
        order = np.argsort(values)
        places = np.searchsorted(np.cumsum(mixture.weights[order]), [tail, 1 - tail])
        found += list(order[np.minimum(places, len(order) - 1)])
    return np.unique(mixture.theta[found], axis=0)


def _posterior_region(outcome: Outcome, tail: float) -> Region:
    program = outcome.mixture.program
    thetas, latents = posterior_points(outcome)
    curvatures = np.abs(slopes_and_curvatures(program, thetas[0], latents[0])[1])
    modes = thetas[:1] if program.starts is None else program.starts
    return Region(np.r_[thetas[:1], _extremes(outcome.mixture, tail)], curvatures, modes)


def _verified(method: Method, whole: Program, program: Program, seed: int) -> Outcome:
    """The outcome under `program`, or under a finer representation of `whole` if that one did not hold."""
    for attempt in range(LIMITS.refits + 1):
        outcome = _run(method, program, seed)
        if not program.representation.local or holds(program, _posterior_region(outcome, TAIL)):
            break
        region = _posterior_region(outcome, 0.0)
        # The basis may have held the posterior back, so the next reaches farther.
        wider = region._replace(thetas=np.r_[region.thetas, 1.5 * region.thetas[1:] - 0.5 * region.thetas[0]])
        finer, most = None, LIMITS.points(whole.shape[0])
        if attempt + 1 < LIMITS.refits:
            finer = (
                in_state_space(whole, wider) or interpolated(whole, wider, most) or interpolated(whole, region, most)
            )
        program = finer or last_resort(whole, wider)
    return dataclasses.replace(outcome, facts=outcome.facts | ({"refinements": attempt} if attempt else {}))


def _with_error_of_basis(outcome: Outcome) -> tuple[Outcome, list[Doubt]]:
    """For a basis that was cut to a budget: the variance that it misses, as a share of the noise's."""
    program, region = outcome.mixture.program, _posterior_region(outcome, TAIL)
    share = 2 * error(program, region, region.thetas[0]) / program.shape[0]
    message = f"A budget of work cut the basis short. It misses {share:.0%} as much variance as the noise has."
    doubts = [Doubt("approximated", message, against_noise=share)] if share > NOTABLE else []
    return dataclasses.replace(outcome, facts=outcome.facts | {"missed_against_noise": share}), doubts


def _by_term(mixture: Mixture) -> dict[str, str]:
    if mixture.program.layout.samples_all:
        return dict.fromkeys(mixture.program.layout.latent_sites, "dense")
    terms = Terms(mixture)
    words = [each.describe(kernel, terms.inputs) for each, kernel in zip(mixture.program.approx, terms.kernels)]
    return {
        name: " + ".join(dict.fromkeys(words[term.kernel][j] for j in term.summands))
        for name, term in terms.by_name.items()
        if term.summands
    }


def run(method: Method, program: Program, seed: int) -> Outcome:
    """The method's checked outcome, with the representation of each term among its facts."""
    doubts: list[Doubt] = []
    if program.chooses_approx and method.takes_any_representation:
        with one_blas_thread():
            first = represented(program)
            check_memory(first)
            if method.moves_often and not may_narrow(first):  # the notice need not wait for the pilot fit
                _announce(method, first)
            first = narrowed(first) if method.moves_often else first
        outcome = _verified(method, program, first, seed)
        if outcome.mixture.program.representation.approximates:
            doubts.append(doubling_doubt(outcome))
    else:
        if program.chooses_approx:
            check_memory(program)
        outcome = _run(method, program, seed)
        if program.representation.local and not program.representation.approximates:
            outcome, doubts = _with_error_of_basis(outcome)
    with one_blas_thread():
        outcome = checked(outcome, judges_rank=not doubts)
    facts = outcome.facts | {"representation": _by_term(outcome.mixture)}
    return dataclasses.replace(outcome.doubting(doubts), facts=facts)
