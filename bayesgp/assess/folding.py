"""A fit's posterior without each fold. Rows are masked and no shape changes, so one compilation serves all folds."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bayesgp.assess.folds import Split
from bayesgp.assess.refitting import refit
from bayesgp.assess.transport import Moved, Transport, near
from bayesgp.fits import Fit
from bayesgp.inference import method_of
from bayesgp.inference.approximations import Approximation
from bayesgp.inference.search.climbing import with_known_curvature
from bayesgp.inference.search.objective import Evaluation, Objective
from bayesgp.posterior import Mixture, Outcome, SiteGaussian
from bayesgp.utilities.errors import Doubt
from bayesgp.utilities.parallel import Spread
from bayesgp.utilities.progress import advance

FEWEST, FEWEST_SOLVED, MOST_SOLVED = 64, 12, 64  # components; the last two where each needs its sites found again
SOLVE = 20  # factorisations that it takes to find the sites and the gradient at one θ
TOLERANCE, STEPS = 0.01, 40  # of refitting θ: the gradient in posterior sds at which it stops, and its most steps
COSTLY_WORK, ROUGH = 3e8, 0.2  # the work beyond which the tolerance is rougher, so that one step usually meets it
MOST_NUMBERS = 2e6  # values of f that a fold holds

# The estimates of θ in each fold. MAP and Laplace have the same, and under normal noise so has EP.
_ESTIMATES: WeakKeyDictionary[Split, dict[Any, list[Evaluation]]] = WeakKeyDictionary()


class Folded(NamedTuple):
    """A fit without one fold."""

    fit: Fit
    reliable: bool
    k: float = np.nan  # Pareto's, where draws were weighed again
    refitted: bool = False  # whether a run of its own took the place of those weights


def holds_hyperparameters(fit: Fit) -> bool:
    """Whether a fit has one value of θ."""
    return len(fit.state.mixture) == 1 and isinstance(method_of(fit), Approximation)


def affordable_draws(fit: Fit, split: Split, budget: float, most: int) -> int:
    """How many components can be moved to every fold for `budget` multiplications."""
    program = fit.state.program
    count = budget / (len(split) * program.work)
    if isinstance(fit.state.mixture.latent, SiteGaussian):
        return int(np.clip(count / SOLVE, FEWEST_SOLVED, MOST_SOLVED))
    if not program.likelihood.conjugate:
        count = min(count / 2, MOST_NUMBERS / np.prod(program.shape))
    return int(np.clip(count, FEWEST, max(most, FEWEST))) // 32 * 32


def without_folds(fit: Fit, split: Split, draws: int, refits: int) -> Iterator[tuple[int, Folded]]:
    """Each fold's number, and the fit as its method would have made it from the rows that the fold keeps."""
    for found in _estimated(fit, split) if holds_hyperparameters(fit) else _reweighted(fit, split, draws, refits):
        yield found
        advance("folds")


def doubts_about(flagged: int, split: Split, refitted: int) -> tuple[Doubt, ...]:
    """The warning for folds that are not reliable."""
    message = f"Cross-validation is unreliable in {flagged} of {len(split)} folds."
    if refitted:
        message += f" Try bg.cross_validate with refits={refitted + flagged}, or a longer run."
    return (Doubt("validation_unreliable", message, folds=flagged),) if flagged else ()


def _with(fit: Fit, mixture: Mixture) -> Fit:
    outcome = dataclasses.replace(
        fit.state.outcome, mixture=mixture, latent=None, fitted=None, stats={}, curvature=None
    )
    return dataclasses.replace(fit, state=dataclasses.replace(fit.state, outcome=outcome))


def _searcher(fit: Fit) -> tuple[Approximation, Approximation]:
    """The fit's method, and the one whose evidence gave its θ."""
    method = method_of(fit)
    assert isinstance(method, Approximation)
    return method, (method.smoother(fit.state.program) if "hyperparameters_from" in fit.info else None) or method


def estimates(fit: Fit, split: Split) -> list[Evaluation]:
    """θ, estimated again in each fold: one that has seen the held-out rows would flatter the method."""
    objective, theta = _searcher(fit)[1].objective(fit.state.program), fit.state.mixture.theta[0]
    key = (type(objective.solver), theta.tobytes(), float(fit.state.outcome.evidence or 0))
    known = _ESTIMATES.setdefault(split, {})
    if key not in known:
        mode = objective.at(theta)
        root = np.linalg.cholesky(objective.covariance(mode)) if len(theta) else np.zeros((0, 0))
        known[key] = Spread(_maximum, (objective, mode, root)).map(
            map(split.keep, range(len(split))), objective.program.work
        )
    return known[key]


def _estimated(fit: Fit, split: Split) -> Iterator[tuple[int, Folded]]:
    method, searcher = _searcher(fit)
    for fold, point in enumerate(estimates(fit, split)):
        masked = fit.state.program.replace(keep=split.keep(fold))
        if searcher is not method:
            point = method.objective(masked).at(point.theta, point)
        component, converged = method.component(masked, point)
        yield fold, Folded(_with(fit, Mixture.single(masked, point.theta, component)), converged)


def _maximum(start: tuple[Objective, Evaluation, np.ndarray], keep: np.ndarray) -> Evaluation:
    """By BFGS from the mode of all rows, in coordinates where the curvature there is 1."""
    objective, mode, root = start
    masked = dataclasses.replace(objective, program=objective.program.keeping(keep, mode.theta))
    best = masked.at(mode.theta, near(mode, keep))
    best = best if best.converged else masked.at(mode.theta)
    tolerance = ROUGH if masked.program.work > COSTLY_WORK else TOLERANCE
    return with_known_curvature(masked, best, root, tolerance, STEPS, least_step=1e-3) if len(root) else best


def _reweighted(fit: Fit, split: Split, draws: int, refits: int) -> Iterator[tuple[int, Folded]]:
    """Forward folds run from the last, and each starts from the latest refit. Bürkner, Gabry & Vehtari (2020)."""
    method, rng = method_of(fit), np.random.default_rng([fit.seed, 7])

    def transport_of(outcome: Outcome) -> Transport:
        return Transport(outcome, draws, method if isinstance(method, Approximation) else None)

    transport = transport_of(fit.state.outcome)
    for fold in reversed(range(len(split))):
        keep = split.keep(fold)
        moved: Moved = transport.to(keep)
        if moved.reliable or not refits:
            yield fold, Folded(_with(fit, moved.mixture), moved.reliable, moved.k)
            continue
        refits -= 1
        outcome = refit(fit, transport.without(keep), rng, draws)
        own = transport_of(outcome)
        transport = own if split.scheme == "forward" else transport
        mixed = (outcome.diagnostics.max_rhat or 1) < 1.1 if outcome.chains else outcome.diagnostics.converged
        yield fold, Folded(_with(fit, own.to(keep).mixture), mixed, 0.0 if own.are_draws else np.nan, True)
