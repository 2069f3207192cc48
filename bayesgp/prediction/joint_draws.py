"""Draws of θ and of a query's f that stand for a whole posterior, for summaries of what is not linear in them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesgp.linalg import Conditional, algebra
from bayesgp.linalg.functional import Remainder
from bayesgp.posterior.components import runner
from bayesgp.posterior.mixture import LatentDraw, LatentPosterior, Mixture, conditional
from bayesgp.posterior.query import Query
from bayesgp.prediction.state import FitState
from bayesgp.program import Program
from bayesgp.terms.base import ENTRY
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import UnsupportedError
from bayesgp.utilities.parallel import blas_for

BUDGET = 2e11  # multiplications for going through the components
COMPONENTS = (200, 1000)  # the least and the most that are gone through
PILOT = 8  # components, from which the size of each value's posterior is taken
NEGLIGIBLE = 1e-4  # of a value's posterior variance. What is left below this is drawn independently
WHOLE_ROWS = 6000  # up to which a remainder's covariance is factorised. Beyond, it must be the smaller part
MOST_FEATURES = 2.5e8  # values times weights, which are held at once


class JointDraws(NamedTuple):
    """Equally weighted draws. Those of chains keep their order."""

    theta: np.ndarray  # (S, d)
    f: np.ndarray  # (S, m, C)
    chains: int
    spare: np.ndarray  # further standard normal numbers, which are independent of those behind f, (S, k)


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
    if np.all(variance <= floor) or m > WHOLE_ROWS:
        return np.zeros((m, 0))
    covariance = np.asarray(run(_columns, remainder, np.arange(m))) / scale / scale[:, None]
    return scale[:, None] * algebra.truncated_root(covariance)[0]


def _too_large(m: int) -> UnsupportedError:
    return UnsupportedError(
        f"This average needs the joint posterior of {m:,} values of a rough term, which is too large to hold. Average "
        "over fewer rows, as with data=table.sample(2000)."
    )


def _scores(rng: np.random.Generator, count: int, size: int, in_pairs: bool) -> np.ndarray:
    """Standard normal numbers, shape (count, size). In pairs their mean is exact, and given enough their covariance."""
    if not in_pairs:
        return rng.standard_normal((count, size))
    half = rng.standard_normal((count // 2, size))
    if 0 < 4 * size <= len(half):
        half = np.asarray(algebra.forward_rows(algebra.cholesky(half.T @ half / len(half)), half))
    return np.r_[half, -half]


def around_estimate(state: FitState, query: Query) -> tuple[np.ndarray, np.ndarray]:
    """θ and the mean of f at the 2d points of a fit's `Curvature`. There are none unless its tables allow for that."""
    if state.outcome.curvature is None or not state.program.layout.has_effects:
        return np.zeros((0, state.program.size)), np.zeros((0, len(query), state.program.shape[1]))
    theta, weights, latent = state.outcome.curvature.value
    assert latent is not None
    near, run = Mixture(state.program, theta, weights, latent), runner(state.program, (latent,), len(theta))
    return theta, np.stack([run(_conditional, state.program, *near.take(s), query)[0].mean for s in range(len(near))])


def _posterior_variance(run: Callable[..., Any], mixture: Mixture, query: Query) -> tuple[np.ndarray, np.ndarray]:
    """Roughly that of each value, and the part of it that is in the remainders, shapes (m, C)."""
    found = [run(_conditional, mixture.program, *mixture.take(s), query) for s in np.unique(mixture.stratified(PILOT))]
    total = np.var([f.mean for f, _ in found], axis=0)
    total += np.mean([np.sum(f.loadings**2, axis=2) for f, _ in found if f.loadings is not None] or [0.0], axis=0)
    left = np.mean([np.transpose(variances) for _, variances in found if variances] or [0 * total], axis=0)
    return total + left, left


def joint_draws(state: FitState, query: Query, count: int, spare: int) -> JointDraws:
    """About `count` draws, or one for each component that is itself a draw."""
    program, m, rng = state.program, len(query), np.random.default_rng(0)
    is_dense = program.representation.accepts_sites and not program.representation.stays_on_host
    if m * (program.rank if is_dense else program.width) > MOST_FEATURES:
        raise _too_large(m)
    run = runner(program, (state.mixture.latent,), len(state.mixture))
    total, left = _posterior_variance(run, state.mixture, query)
    floor = NEGLIGIBLE * np.maximum(total, 1e-12 * total.max() + 1e-100)
    if m > WHOLE_ROWS and NEGLIGIBLE * np.mean(left / floor) > 0.5:
        raise _too_large(m)
    work = program.work + program.shape[1] * m * program.rank * (program.width + ENTRY)
    work += (m <= WHOLE_ROWS) * np.any(left > floor, axis=0).sum() * m**2 * (m / 3 + program.rank + ENTRY)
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

    draws, spares = [], []
    with blas_for(work):
        for s in np.flatnonzero(sizes):
            f, variances = run(_conditional, program, *mixture.take(s), query)
            loadings = np.zeros((*f.mean.shape, 0)) if f.loadings is None else f.loadings
            roots = [_root(run, *each) for each in zip(f.remainders, variances, floor.T)]
            widths = np.cumsum([spare, loadings.shape[2], *(root.shape[1] for root in roots)])
            others, shared, *own = np.split(_scores(rng, sizes[s], widths[-1], in_pairs), widths[:-1], axis=1)
            values = f.mean + (shared @ loadings.reshape(f.mean.size, -1).T).reshape(-1, *f.mean.shape)
            for c, (root, scores) in enumerate(zip(roots, own)):
                rest = np.sqrt(np.maximum(variances[c] - np.sum(root**2, axis=1), 0.0))
                independent = rng.standard_normal((sizes[s] // (1 + in_pairs), m))
                values[:, :, c] += scores @ root.T + rest * (
                    np.r_[independent, -independent] if in_pairs else independent
                )
            spares.append(others)
            draws.append(values)
    return JointDraws(np.repeat(mixture.theta, sizes, axis=0), np.concatenate(draws), chains, np.concatenate(spares))
