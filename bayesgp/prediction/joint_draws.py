"""Draws of θ and of a query's f that stand for a whole posterior, for summaries of what is not linear in them."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesgp.linalg import Conditional, algebra
from bayesgp.linalg.functional import Remainder
from bayesgp.posterior.components import runner
from bayesgp.posterior.curvature import NODE, Curvature
from bayesgp.posterior.mixture import LatentDraw, LatentPosterior, Mixture, conditional
from bayesgp.posterior.query import Query
from bayesgp.prediction.state import FitState
from bayesgp.program import Program
from bayesgp.terms.base import ENTRY
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import ConvergenceWarning
from bayesgp.utilities.parallel import blas_for

BUDGET = 2e11  # multiplications for going through the components
COMPONENTS = (200, 1000)  # the least and the most that are gone through
PILOT = 8  # components, from which the size of each value's posterior is taken
NEGLIGIBLE = 1e-4  # of a value's posterior variance. What is left below this is drawn independently
WHOLE_ROWS = 6000  # up to which a remainder's covariance is factorised at once
FACTOR = 30_000_000  # and the most numbers in its factor beyond that


class JointDraws(NamedTuple):
    """Equally weighted draws. Those of chains keep their order."""

    theta: np.ndarray  # (S, d)
    f: np.ndarray  # (S, m, C)
    chains: int


def _conditional(
    program: Program, theta: Array, latent: LatentPosterior, query: Query
) -> tuple[Conditional, list[Any]]:
    f = conditional(program, theta, latent)(query)[1]
    return f, [remainder.variance() for remainder in f.remainders]


def _columns(remainder: Remainder, rows: Array) -> Any:
    return remainder.columns(rows)


def _root(run: Callable[..., Any], remainder: Remainder, variance: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """R, shape (m, k), such that RRᵀ is the remainder's covariance but for variances below the `floor`."""
    m, scale = len(variance), np.sqrt(floor)
    if np.all(variance <= floor):
        return np.zeros((m, 0))
    if m <= WHOLE_ROWS:
        covariance = np.asarray(run(_columns, remainder, np.arange(m))) / scale / scale[:, None]
        return scale[:, None] * algebra.truncated_root(covariance)[0]
    factor, _, left = algebra.pivoted_cholesky(
        lambda rows: run(_columns, remainder, rows) / scale[rows] / scale[:, None],
        variance / floor,
        FACTOR // m,
        is_enough=lambda _, left: bool(left.max() <= 1),
    )
    if NEGLIGIBLE * left.mean() > 0.1:
        message = f"These {m:,} values treat over a tenth of their variance as independent. Give fewer rows as data=."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return scale[:, None] * factor.T


def _scores(rng: np.random.Generator, count: int, size: int, in_pairs: bool) -> np.ndarray:
    """Standard normal numbers, shape (count, size). In pairs their mean is exact, and given enough their covariance."""
    if not in_pairs:
        return rng.standard_normal((count, size))
    half = rng.standard_normal((count // 2, size))
    if 0 < 4 * size <= len(half):
        half = algebra.forward_rows(algebra.cholesky(half.T @ half / len(half)), half)
    return np.r_[half, -half]


def _error_of_theta(state: FitState, query: Query) -> tuple[np.ndarray, np.ndarray]:
    """For an estimate of θ: a root of its covariance, and how the mean of f moves along each axis of that root."""
    (_, C), d = state.program.shape, state.program.size
    if state.outcome.curvature is None or not state.program.layout.has_effects:
        return np.zeros((d, 0)), np.zeros((len(query), C, 0))
    curvature: Curvature = state.outcome.curvature.value
    assert curvature.latent is not None
    near = Mixture(state.program, curvature.theta, curvature.weights, curvature.latent)
    run = runner(state.program, (near.latent,), len(near))
    means = [run(_conditional, state.program, *near.take(s), query)[0].mean for s in range(len(near))]
    behind, ahead = np.split(np.stack(means, axis=2), 2, axis=2)
    return curvature.root, (ahead - behind) / (2 * NODE)


def _posterior_variance(run: Callable[..., Any], mixture: Mixture, query: Query) -> tuple[np.ndarray, np.ndarray]:
    """Roughly that of each value, and the part of it that is in the remainders, shapes (m, C)."""
    found = [run(_conditional, mixture.program, *mixture.take(s), query) for s in np.unique(mixture.stratified(PILOT))]
    total = np.var([f.mean for f, _ in found], axis=0)
    total += np.mean([np.sum(f.loadings**2, axis=2) for f, _ in found if f.loadings is not None] or [0.0], axis=0)
    left = np.mean([np.transpose(variances) for _, variances in found if variances] or [0 * total], axis=0)
    return total + left, left


def joint_draws(state: FitState, query: Query, count: int) -> JointDraws:
    """About `count` draws, or one for each component that is itself a draw. An estimate of θ adds its own error."""
    program, m, rng = state.program, len(query), np.random.default_rng(0)
    run = runner(program, (state.mixture.latent,), len(state.mixture))
    total, left = _posterior_variance(run, state.mixture, query)
    floor = NEGLIGIBLE * np.maximum(total, 1e-12 * total.max() + 1e-100)
    work = program.work + program.shape[1] * m * program.rank * (program.width + ENTRY)
    work += np.any(left > floor, axis=0).sum() * m**2 * (m / 3 + program.rank + ENTRY)
    state = state.thinned(int(np.clip(BUDGET / work, *COMPONENTS)))
    mixture, chains = state.mixture, state.outcome.chains

    is_fixed = mixture.latent.plug_in or program.layout.samples_all
    in_pairs = not (chains or is_fixed or isinstance(mixture.latent, LatentDraw))
    if in_pairs:
        sizes = 2 * np.bincount(mixture.stratified(count // 2), minlength=len(mixture))
    elif np.ptp(mixture.weights) > 0:
        sizes = np.bincount(mixture.stratified(count), minlength=len(mixture))
    else:
        is_point = is_fixed or (isinstance(mixture.latent, LatentDraw) and np.all(left <= floor))
        sizes = np.full(len(mixture), 1 if is_point else max(1, count // len(mixture)))

    axes, moves = _error_of_theta(state, query)
    thetas, draws = [], []
    with blas_for(work):
        for s in np.flatnonzero(sizes):
            f, variances = run(_conditional, program, *mixture.take(s), query)
            loadings = moves if f.loadings is None else np.concatenate([moves, f.loadings], axis=2)
            roots = [_root(run, *each) for each in zip(f.remainders, variances, floor.T)]
            widths = np.cumsum([loadings.shape[2], *(root.shape[1] for root in roots)])
            shared, *own = np.split(_scores(rng, sizes[s], widths[-1], in_pairs), widths[:-1], axis=1)
            values = f.mean + (shared @ loadings.reshape(f.mean.size, -1).T).reshape(-1, *f.mean.shape)
            for c, (root, scores) in enumerate(zip(roots, own)):
                rest = np.sqrt(np.maximum(variances[c] - np.sum(root**2, axis=1), 0.0))
                independent = rng.standard_normal((sizes[s] // (1 + in_pairs), m))
                values[:, :, c] += scores @ root.T + rest * (
                    np.r_[independent, -independent] if in_pairs else independent
                )
            thetas.append(mixture.theta[s] + shared[:, : axes.shape[1]] @ axes.T)
            draws.append(values)
    return JointDraws(np.concatenate(thetas), np.concatenate(draws), chains)
