"""Leave-one-out cross-validation of any fit: importance weights first, then repairs where they fail."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy.special import log_softmax, logsumexp

from bayesgp.assess import shifting
from bayesgp.assess.cavities import RowDensities, terms, unweighted
from bayesgp.assess.marginal import integral, once_per_fit
from bayesgp.assess.refitting import evenly, refit, without
from bayesgp.assess.transport import GOOD_K
from bayesgp.fits import Fit
from bayesgp.inference import METHODS, method_of, warn
from bayesgp.inference.approximations import Approximation
from bayesgp.inference.search.objective import Evaluation
from bayesgp.linalg import Sites
from bayesgp.posterior import Conjugate, LatentDraw, Outcome, SiteGaussian
from bayesgp.program.rows import LEFT_OUT
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import Doubt, UnsupportedError
from bayesgp.utilities.parallel import Spread
from bayesgp.utilities.progress import step

# Rows with k above the first of a pair are shifted to a cavity widened by the second.
SHIFTS = ((0.5, 1.3), (GOOD_K, 1.8), (GOOD_K, 2.5))
MOST_TERMS, BUDGET = 2e7, 5e10  # components times rows; and multiplications for going through the components
REFITS = {"held": 100, "integrated": 5}  # the default caps


@dataclass
class _Rows:
    """Each row's estimate so far."""

    elpd: np.ndarray
    risk: np.ndarray  # above 1 the estimate is doubtful
    k: np.ndarray | None = None  # Pareto's, where the components are random draws
    uneven: np.ndarray | bool = False  # whether the weights vary so much that a refit is better, though k is good


def loo(fit: Fit, *, refits: int | None = None) -> Any:
    """log p(y_i | the other rows) for each row. Vehtari, Simpson, Gelman, Yao & Gabry (2024).

    Each term is what the method's own `predict(...).log_prob` would give. Doubtful rows are repaired by refits; those
    left are in `flagged`, and warn. A row with a weight is left out wholly, and its term counts that many times.

    Args:
        fit: a result of `fit` or `load`.
        refits: the most refits; by default 100 if the hyperparameters are held, and 5 if they are integrated.

    Returns:
        ArviZ's `ELPDData`, with `elpd`, `se`, and `elpd_i` and `pareto_k` of shape (n,). Its `hyperparameters` is
        "held" at their estimate from all rows, which flatters the model, "integrated" again without each row, or
        "none".

    Raises:
        InputError: `fit` is not a fit, or `refits` is not a count.
        UnsupportedError: the fit is a kernel machine or a noise-free MAP, or its likelihood mixes rows.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
        >>> result = bg.loo(fit)
        >>> result.elpd_i.shape, result.hyperparameters
        ((6,), 'held')
    """
    if refits is not None:
        check_count("refits", refits, least=0)
    result = quiet_loo(fit, refits)
    warn(result.doubts)
    return result


@once_per_fit
@step("leaving each row out")
def quiet_loo(fit: Fit, refits: int | None = None) -> Any:
    """`loo` without its warnings."""
    check_can_leave_out(fit)
    mixture, rng = fit.state.mixture, np.random.default_rng([fit.seed, 3])
    kind = "held" if len(mixture) == 1 else "integrated"
    weights, found = _terms(fit, fit.state.outcome)
    rows = _reweighted(fit, weights, found)
    steps = ["cavities" if isinstance(mixture.latent, SiteGaussian) else "closed form"]
    if isinstance(mixture.latent, LatentDraw):
        steps = ["Pareto-smoothed importance sampling", f"{_shift(fit, rows)} rows shifted"]
    elif kind == "integrated":
        steps.append("importance weights")

    cap = REFITS[kind] if refits is None else refits
    if kind == "held" and mixture.latent.plug_in and not mixture.program.likelihood.has_curvature:
        rows.risk[:], cap, steps = np.inf, len(rows.risk), []  # this mode has no cavity
    order = np.argsort(-rows.risk, kind="stable")
    worst = order[((rows.risk > 1) | rows.uneven)[order]][:cap]
    results = (
        Spread(_held_refit, fit).map(worst, mixture.program.work) if kind == "held" else _free_refits(fit, worst, rng)
    )
    for i, (value, trusted) in zip(worst, results):
        if trusted or rows.risk[i] == np.inf:
            rows.elpd[i], rows.risk[i] = value, 0.0 if trusted else np.inf
        if trusted and rows.k is not None:
            rows.k[i] = 0.0

    if len(worst):
        steps.append(f"{len(worst)} rows refitted")
    flagged = np.flatnonzero((rows.risk > 1) | ~np.isfinite(rows.elpd))
    notes = {
        "hyperparameters": kind if mixture.program.size else "none",
        "method": ", ".join(steps),
        "refitted": np.sort(worst),
        "flagged": flagged,
        "doubts": _doubts(flagged, len(rows.elpd), len(worst)),
    }
    fitted = _average(np.log(weights)[:, None], found.fitted, None)
    density = rows.elpd if found.opposite is None else -_average(np.log(weights)[:, None], -found.held_out, None)
    counts = mixture.program.row_weights(mixture.theta[0])
    parameters = float(counts @ (fitted - density))
    return arviz_adapter.elpd_data(counts * rows.elpd, rows.k, GOOD_K, parameters, len(weights), notes)


def _doubts(flagged: np.ndarray, n: int, refitted: int) -> tuple[Doubt, ...]:
    if not len(flagged):
        return ()
    shown = ", ".join(map(str, flagged[:5])) + (", ..." if len(flagged) > 5 else "")
    message = (
        f"Leave-one-out is unreliable for {len(flagged)} of {n} rows ({shown}). "
        f"Try bg.loo(fit, refits={refitted + len(flagged)}), or a longer run."
    )
    return (Doubt("loo_unreliable", message, rows=len(flagged)),)


def check_can_leave_out(fit: Fit) -> None:
    """Refuse a fit whose rows cannot be left out and scored."""
    likelihood, component = fit.state.program.likelihood, fit.state.mixture.latent
    if fit.method not in METHODS or type(component) not in (Conjugate, SiteGaussian, LatentDraw):
        raise UnsupportedError(
            f"{fit.method} has no leave-one-out or cross-validation. Use bayesgp.fit, or held-out rows."
        )
    if likelihood.no_rows:
        raise UnsupportedError(f"No row of {fit.model.name} can be left out: {likelihood.no_rows}.")
    if likelihood.noise_free and component.plug_in:
        raise UnsupportedError("Without noise MAP predicts a point, which has no density. Use bg.Exact().")


def _terms(fit: Fit, outcome: Outcome) -> tuple[np.ndarray, RowDensities]:
    """The weights of a posterior's components, and their terms for all the fit's rows. Large problems are thinned."""
    mixture, program = outcome.mixture, fit.state.program
    most = min(MOST_TERMS / program.shape[0], np.inf if outcome.latent is not None else BUDGET / program.work)
    chosen = evenly(len(mixture), max(most, 400) if outcome.chains else np.inf)
    chosen = chosen[mixture.weights[chosen] > 0]
    latent = None if outcome.latent is None else outcome.latent[chosen]
    found = terms(fit.state.program, *mixture.take(chosen), fit.state.target.kind == "signs", latent)
    return mixture.weights[chosen] / mixture.weights[chosen].sum(), found


def _average(log_weights: np.ndarray, logs: Array, opposite: Array | None) -> np.ndarray:
    """The log of the weighted mean over the first axis; with `opposite`, its share of the two."""
    value = logsumexp(log_weights + logs, axis=0)
    return value if opposite is None else value - np.logaddexp(value, logsumexp(log_weights + opposite, axis=0))


def _reweighted(fit: Fit, weights: np.ndarray, found: RowDensities) -> _Rows:
    """Without row i, a component's weight is divided by its p(y_i | ...). Gelfand, Dey & Chang (1992)."""
    if len(weights) == 1:
        return _Rows(_average(np.zeros(1), found.held_out, found.opposite), np.array(found.cavity_risk[0]))
    counted = found.held_out if found.weighted is None else found.weighted
    log_weights, k = log_softmax(np.log(weights)[:, None] - np.maximum(counted, -1e300), axis=0), None
    if fit.state.outcome.rule == "quadrature":  # the sum is exact unless the mass moves to the rim
        lightest = np.argsort(weights)
        risk = np.exp(log_weights[lightest[np.cumsum(weights[lightest]) < 1e-3]]).sum(axis=0) / 0.2
    else:
        smoothed, k = arviz_adapter.pareto_smooth(log_weights.T)
        log_weights, risk = smoothed.T, k / GOOD_K
    risk = np.where(weights @ np.isinf(found.cavity_risk) > 0.01, np.inf, risk)
    # Without such a row θ may move to where no draw has been, which k cannot see. Draws of t are shifted instead.
    uneven = k is not None and isinstance(fit.state.mixture.latent, Conjugate) and _is_uneven(log_weights, weights)
    return _Rows(_average(log_weights, found.held_out, found.opposite), risk, k, uneven)


def _is_uneven(log_weights: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Whether leaving each row out more than halves the effective number of components."""
    return np.exp(2 * log_softmax(log_weights, axis=0)).sum(axis=0) > 2 * weights @ weights


def _shift(fit: Fit, rows: _Rows) -> int:
    """Repair the rows of high k by moving the draws, and return their number."""
    assert rows.k is not None
    mixture, (n, C) = fit.state.mixture, fit.state.program.shape
    repaired: set[int] = set()
    for limit, wider in SHIFTS:
        count = int(np.sum(rows.k > limit))
        if n <= shifting.CHUNK and not repaired:  # k can miss a heavy tail, and these rows cost no more than one
            count = n
        worst = np.argsort(-rows.k)[: min(shifting.MAX_ROWS, count)]
        if not len(worst):
            break
        chosen = evenly(len(mixture), max(400, BUDGET / (5 * fit.state.program.work + 1000 * C * n * len(worst))))
        theta, component = mixture.take(chosen)
        assert isinstance(component, LatentDraw)
        log_weights, log_lik = shifting.shifted(fit.state.program, theta, component.weights, worst, wider)
        log_lik = unweighted(log_lik, fit.state.program.row_weights(theta[0])[worst, None])
        smoothed, k = arviz_adapter.pareto_smooth(log_weights + np.tile(np.log(mixture.weights[chosen] + 1e-300), 2))
        better = k < np.maximum(rows.k[worst], GOOD_K)
        rows.elpd[worst[better]], rows.k[worst[better]] = logsumexp(smoothed + log_lik, axis=1)[better], k[better]
        repaired.update(worst[better])
    rows.risk = rows.k / GOOD_K
    return len(repaired)


def _held_refit(fit: Fit, row: int) -> tuple[float, bool]:
    """The row's term from the approximation without it at the same θ, and whether that converged."""
    method, masked, (theta, component) = method_of(fit), without(fit.state.program, row), fit.state.mixture.take(0)
    assert isinstance(method, Approximation) and isinstance(component, SiteGaussian)
    start = Sites(component.sites.precision * masked.keep[:, None, None], component.sites.shift * masked.keep[:, None])
    point = Evaluation(theta, 0.0, theta, 0.0, start, start.shift, True)
    if not (component.plug_in and not masked.likelihood.has_curvature):
        objective = method.objective(masked)
        point = objective.at(theta, point, with_gradient=False)
        point = point if point.converged else objective.at(theta, with_gradient=False)
    refitted, converged = method.component(masked, point)
    found = terms(
        fit.state.program, theta[None], jax.tree.map(lambda a: a[None], refitted), fit.state.target.kind == "signs"
    )
    value = _average(np.zeros(1), found.held_out, found.opposite)[row]
    return value, converged and bool(np.isfinite(found.cavity_risk[0, row]))


def _free_refits(fit: Fit, rows: np.ndarray, rng: np.random.Generator) -> list[tuple[float, bool]]:
    """Each row's term from a short run without it, and whether it is precise.

    For a row far in the tail of that posterior, the term is the difference of the two log evidences.
    """
    results, whole = [], None
    for row in rows:
        outcome = refit(fit, without(fit.state.program, row), rng)
        weights, found = _terms(fit, outcome)
        value = _average(np.log(weights)[:, None], found.held_out, found.opposite)[row]
        se = np.linalg.norm(np.exp(log_softmax(np.log(weights) + found.held_out[:, row])) - weights)
        is_density = found.opposite is None and not fit.state.program.likelihood.weighted
        if se > 0.04 and is_density and not outcome.mixture.latent.plug_in and len(weights) > 50:
            whole, rest = whole or integral(fit.state.outcome, rng), integral(outcome, rng)
            mask = 0.5 * np.log(2 * np.pi * LEFT_OUT) if fit.state.program.likelihood.conjugate else 0.0
            if not whole.bound and (error := np.hypot(whole.se, rest.se)) < 2 * se:
                value, se = whole.value - rest.value - mask, error
        results.append((value, bool(se < 0.25 and (outcome.diagnostics.max_rhat or 1) < 1.1)))
    return results
