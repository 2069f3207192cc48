"""The cheapest representation that matches the exact GP, or else the best approximation that can be afforded."""

from typing import NamedTuple

import numpy as np

from bayesgp.inference.approximations.laplace import LaplaceSolver
from bayesgp.inference.representation.basis import (
    Region,
    by_structure,
    error,
    holds,
    interpolated,
    is_sparse,
    may_interpolate,
)
from bayesgp.inference.representation.limits import LIMITS, Limits
from bayesgp.inference.representation.structured import in_state_space, nearest_neighbours
from bayesgp.inference.samplers.pilot import pilot, pilot_objective
from bayesgp.inference.search import features
from bayesgp.inference.search.maxima import Search
from bayesgp.inference.search.modes import Basin, basins
from bayesgp.inference.search.objective import Objective, site_precision, slopes_and_curvatures
from bayesgp.inference.search.subset import clustered_rows
from bayesgp.program import Program
from bayesgp.program.limits import check_memory
from bayesgp.terms import Nystrom
from bayesgp.terms.sparse_sum import cut_to_rank, has_levels, long_series
from bayesgp.utilities.parallel import one_blas_thread
from bayesgp.utilities.progress import step


def cheapest_objective(program: Program) -> Objective:
    """The cheapest evidence. It is the same whatever method follows."""
    if program.likelihood.has_curvature and not program.likelihood.conjugate:
        return Objective(LaplaceSolver(), program)
    return pilot_objective(program)


def _basins(program: Program) -> list[Basin]:
    objective = cheapest_objective(program)
    return basins(objective, Search(objective, tolerance=0.1).modes(np.random.default_rng(0)))


def _region(program: Program, found: list[Basin], reach: float) -> Region:
    precision = site_precision(program, found[0].modes[0])
    return Region.around([basin.student for basin in found], precision, reach)


def _centre(program: Program) -> Region:
    """The centre of the prior, with the likelihood's curvature at the prior mean."""
    theta = np.zeros(program.size)
    curvatures = np.nan_to_num(np.abs(slopes_and_curvatures(program, theta, np.zeros(program.shape))[1]), posinf=0.0)
    return Region(theta[None], np.broadcast_to(curvatures.mean(axis=0), program.shape))


def _whole_prior(program: Program) -> Region:
    d = program.size
    thetas = LIMITS.prior_reach * np.r_[np.zeros((1, d)), np.eye(d), -np.eye(d)]
    return Region(thetas, LIMITS.prior_margin * _centre(program).precision)


def _from_subset(program: Program) -> Region:
    """Where a dense fit to a few rows puts θ. Its sds are far wider than the posterior's."""
    if not program.size:
        return _centre(program)
    count = max(LIMITS.subset // program.shape[1], LIMITS.subset // 4)
    part = program.on_rows(clustered_rows(program.X, count, np.random.default_rng(0)))
    region = _region(part, _basins(part), 1.0)
    return region._replace(precision=np.broadcast_to(region.precision.mean(axis=0), program.shape))


class Choice(NamedTuple):
    """A program under a representation. None stands for the full matrix."""

    program: Program | None
    is_coarse: bool = False  # whether it is a basis that was taken though it does not hold


def _refined(program: Program, region: Region, limits: Limits) -> Choice | None:
    """Build a basis, search on it, and go on until it holds at the extremes of what the search found."""
    n, slack = program.shape[0], limits.slack
    most = limits.points(n)
    for _ in range(limits.rounds):
        typical = region._replace(thetas=region.thetas[:1])
        trial = in_state_space(program, region) or in_state_space(program, typical)
        if program.kept(is_sparse) and (terms := nearest_neighbours(program, region)):
            trial = program.represented(terms, region.thetas[:1])
            if not trial.representation.local or trial.representation.approximates:
                return Choice(trial)
        if trial is None and may_interpolate(program, typical, most, slack):
            trial = interpolated(program, region, most, slack) or interpolated(program, typical, most, slack)
        if trial is None:
            return None
        found = _basins(trial)
        region = _region(trial, found, LIMITS.reach)
        trial = trial.replace(starts=region.modes)
        if holds(trial, region):
            return Choice(trial)
        region = _region(trial, found, 1.5 * LIMITS.reach)
    assert trial is not None
    return Choice(trial, is_coarse=True) if slack and error(trial, region, region.thetas[0]) <= slack * n else None


def _local_feature(program: Program, basis: Program, limits: Limits) -> Region | None:
    """Around a better mode, at a length that the residuals propose. A basis cannot see it, so another prior looks."""
    assert basis.starts is not None
    smooth = cheapest_objective(basis)
    mode = smooth.at(basis.starts[0])
    if not (starts := list(features.short_lengths(smooth, mode))):
        return None
    if np.prod(program.shape) > limits.dense_size:
        region = Region(np.array(starts), site_precision(basis, mode))
        if not program.likelihood.conjugate or not (neighbours := nearest_neighbours(program, region)):
            return None
        program = program.represented(neighbours)
    objective = cheapest_objective(program)
    found = [Search(objective, tolerance=0.1).maximise(objective.at(theta), [mode]) for theta in starts]
    best = max(found, key=lambda point: point.merit)
    return _region(program, basins(objective, [best]), LIMITS.reach) if best.merit > (True, mode.value + 1) else None


def last_resort(program: Program, region: Region, limits: Limits = LIMITS) -> Program:
    """The full matrix if it can be afforded, and else an approximation that is settled for the region."""
    n, C = program.shape
    if n * C <= limits.dense_size and not program.kept(is_sparse):
        return program
    if found := nearest_neighbours(program, region):
        return program.represented(found, region.thetas[:1] if found[0].stays_on_host else None)
    if n * C <= limits.dense_size:
        return program
    rank = int(np.clip((LIMITS.most_work / (n * C**3)) ** 0.5, *limits.ranks))
    reference = region.reference(program)
    if has_levels(reference.kernels[0], reference.X):  # which no low rank can hold
        return program.represented(cut_to_rank(reference, rank))
    program = program.represented([Nystrom(rank)] * len(program.approx))
    check_memory(program, "Use fewer rows, or approx=bg.Nystrom(rank) with a low rank.")
    return program.settled(Nystrom(rank), region.thetas[0])


def _has_moving_designs(program: Program) -> bool:
    """Whether θ changes how the rows read the program's sites. A basis and a sparse term both hold that fixed."""
    return program.layout.plan is not None and program.host.inputs_move


@step("choosing a representation")
def _choice(program: Program, limits: Limits) -> Choice:
    n, C = program.shape
    if _has_moving_designs(program):
        return Choice(None)
    if n * C <= limits.fewest_rows and not program.kept(is_sparse):
        return Choice(None)
    if (found := by_structure(program)) or n * C <= limits.few_rows:
        return Choice(found)
    most = limits.points(n)
    has_lengths = any(each.role in ("lengthscale", "period", "width") for each in cheapest_objective(program).roles[0])
    region, count = _whole_prior(program), min(most, limits.prior_points) if has_lengths else most
    if found := in_state_space(program, region):
        return Choice(found)
    if may_interpolate(program, region, count) and (found := interpolated(program, region, count)):
        return Choice(found)
    centre = _centre(program)
    prior = program.gp(np.zeros(program.size))
    may_be_dense = n * C <= limits.dense_size and not any(long_series(kernel, prior.X) for kernel in prior.kernels)
    if may_be_dense and not (in_state_space(program, centre) or may_interpolate(program, centre, most)):
        return Choice(None)
    region = _from_subset(program)
    refined = _refined(program, region, limits)
    is_basis = refined and refined.program and not refined.program.representation.approximates
    if refined and refined.program and is_basis and (rival := _local_feature(program, refined.program, limits)):
        region = rival
        refined = _refined(program, region, limits)
    if refined:
        return refined
    found = last_resort(program, region, limits)
    return Choice(None if found is program else found)


def _chosen(program: Program) -> Program:
    return _choice(program, LIMITS).program or program


def within_budget(program: Program, work: float) -> Program:
    """The program, with its choice made so that a pass over the columns takes at most `work` multiplications.

    A basis that misses a little is then taken, and is held as if the user had given it.
    """
    n, C = program.shape
    limits = LIMITS.within(work / C**3, n)
    if not program.chooses_approx or n * C <= limits.dense_size:
        return program
    with one_blas_thread():
        found, is_coarse = _choice(program, limits)
    if found is not None and is_coarse:
        return found
    program.kept(_chosen, found or program)
    return program


def represented(program: Program) -> Program:
    """The program under the representation that a fit would search on."""
    return program.kept(_chosen) if program.chooses_approx else program


def starting_at(program: Program, modes: np.ndarray) -> Program:
    """The program with its representation chosen, for searches that begin at modes of θ which are known."""
    chosen = represented(program)
    if chosen.starts is not None or not program.size:
        return program
    started = program.replace(starts=modes)
    started.kept(_chosen, started if chosen is program else chosen.replace(starts=modes))
    return started


def _most_sampled(program: Program) -> int:
    n = program.shape[0]
    return min(LIMITS.points(n), 3 * program.width + 64) if n > LIMITS.few_rows else int(0.65 * n)


def _may_narrow(program: Program) -> bool:
    if program.shape[0] < LIMITS.fewest_sampled or _has_moving_designs(program):
        return False
    return program.representation.local or may_interpolate(program, _centre(program), _most_sampled(program))


def may_narrow(program: Program) -> bool:
    """Whether a sampler is likely to find a smaller basis."""
    return program.kept(_may_narrow)


def _narrowed(program: Program) -> Program:
    start, found = pilot(program), program
    if program.representation.exact:  # a sampler cannot truncate its roots, so the full matrix may be cheaper
        found = min(program, program.as_dense(), key=lambda each: each.move_work)
    if not start.has_arms and may_narrow(program):  # no basis around the modes would hold an arm
        # The margin is for a skewed posterior, where it saves a second run.
        wide, near = (Region.around(start.proposal.components, start.precision, k * LIMITS.reach) for k in (1.25, 1.0))
        most = _most_sampled(program)
        narrow = interpolated(program, wide, most) or interpolated(program, near, most)
        found = narrow if narrow is not None and narrow.move_work <= LIMITS.saving * found.move_work else found
    pilot(found, start)
    return found


def narrowed(program: Program) -> Program:
    """For a sampler, which moves θ many times: the program on a basis for its posterior alone, if that saves work."""
    return program.kept(_narrowed)
