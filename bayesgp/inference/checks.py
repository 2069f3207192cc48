"""Checks on a finished fit that hold for every method."""

import dataclasses

import numpy as np

from bayesgp.inference import residuals
from bayesgp.inference.search.objective import latent_mean, slopes_and_curvatures
from bayesgp.kernels.coefficients import Offset
from bayesgp.kernels.smooths import Autoregressive
from bayesgp.posterior import Outcome
from bayesgp.program import Program
from bayesgp.program.contract import audit
from bayesgp.terms.shortfall import shortfall
from bayesgp.utilities.arrays import Latents, Theta
from bayesgp.utilities.errors import Doubt, InputError
from bayesgp.utilities.messages import row_numbers
from bayesgp.utilities.runtime import some_rows

ROWS = 4000  # on which a low-rank prior is checked
NOISELESS = 1e5  # the variance of t over that of the noise, from which a fit passes through its rows
POINTS = 8  # of the posterior, at which the program is audited


def _check_interpolation(program: Program, theta: Theta, fitted: Latents) -> None:
    """Refuse a fit without noise that does not pass through the data."""
    residual = program.exact_sites(theta).residual
    if np.any(bad := ~(np.abs(fitted[:, 0] - residual) <= 1e-3 * np.max(np.abs(residual)))):
        raise InputError(
            f"With noise=0 the fit must pass through y, and y lies outside the span of the kernel "
            f"({row_numbers(bad)}). Let noise be positive, or use a rougher kernel."
        )


def _covariates(program: Program, theta: Theta) -> list[int]:
    """The columns along which t may vary. Those of the noise model, and a formula's offsets, are not among them.

    Nor is the time of a series whose neighbours are opposed, since its residuals then rightly agree.
    """
    columns = list(range(len(program.layout.names)))
    if program.model.formula is None:
        return [j for j in columns if j not in dict(program.layout.row_data)]
    leaves = [leaf for kernel in program.gp(theta).kernels for leaf in kernel.leaves]
    opposed = {leaf.columns[0] for leaf in leaves if isinstance(leaf, Autoregressive) and leaf.rho < 0}
    columns = [j for j in columns if j not in opposed]
    return [j for j in columns if any(j in leaf.columns and not isinstance(leaf, Offset) for leaf in leaves)]


def _residual_doubts(program: Program, theta: Theta, slopes: np.ndarray, curvatures: np.ndarray) -> list[Doubt]:
    approx = program.representation
    remedy = "Try another term, such as a second RBF() or a Periodic(), a rougher kernel, ard=True, or wider priors."
    if program.model.formula is not None:
        remedy = "Try another term, such as gp() or periodic() of that column, an interaction, or a rougher kernel."
    if approx.low_rank:
        remedy = f"Under {approx!r} the {approx.resolution} is too low, or the kernel too smooth."
    columns = _covariates(program, theta)
    X = np.reshape(program.X, (len(slopes), -1))[:, columns]
    return residuals.structure(X, [program.layout.names[j] for j in columns], slopes, curvatures, remedy)


def _weight_doubts(program: Program, f: Latents, curvatures: np.ndarray) -> list[Doubt]:
    """Copies of a measurement that agree exactly say that there is no noise, and a flexible term can believe that."""
    weights = program.layout.weights(np.asarray(program.X))
    if not (program.likelihood.continuous and weights.max() > 1):
        return []
    ratio = float(np.quantile(np.abs(curvatures[weights > 1, 0]), 0.75) * np.var(f[:, 0]))
    message = (
        "The fit passes through the rows, because a weight of w stands for w measurements that agree exactly. If y is "
        "a mean of several, give its standard error as error= in place of weights."
    )
    return [Doubt("weights_leave_no_noise", message, signal_to_noise=ratio)] * (ratio > NOISELESS)


def _rank_doubts(program: Program, theta: Theta, curvatures: np.ndarray) -> tuple[list[Doubt], float]:
    """Doubts if the fit is likely to suffer from a low-rank prior, and the share of prior variance that it misses."""
    approx, doubts = program.representation, []
    rows = some_rows(len(curvatures), ROWS)
    missed, reachable, ratio, determined = shortfall(program.covariance(theta), rows, np.abs(curvatures[rows]))
    # Learnt hyperparameters hide a low rank behind more noise and a longer length-scale. Then every weight is in use.
    if ratio > (0.05 if determined > 0.87 else 0.25):
        message = (
            f"{approx!r} misses {reachable:.2%} of the prior variance, {ratio:.2g} times the noise's. "
            f"The {approx.resolution} is too low: raise it."
        )
        doubts.append(Doubt("rank_too_low", message, missed=reachable, against_noise=ratio))
    if (walls := missed - reachable) > 0.25:
        message = f"The walls of {approx!r} take {walls:.0%} of the prior variance. Raise boundary."
        doubts.append(Doubt("domain_too_small", message, missed=walls))
    return doubts, missed


def posterior_points(outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """Some values of θ from the posterior, each with an f near its own posterior. The first is typical."""
    mixture = outcome.mixture
    densest = outcome.stats.get("lp", mixture.weights).argmax()
    chosen = np.r_[densest, mixture.stratified(POINTS - 1)]
    if outcome.latent is not None:
        return mixture.theta[chosen], outcome.latent[chosen]
    fitted = latent_mean(mixture.program, *mixture.take(chosen[0])) if outcome.fitted is None else outcome.fitted
    return mixture.theta[chosen], np.broadcast_to(fitted, (POINTS, *fitted.shape))


def checked(outcome: Outcome, judges_rank: bool = True) -> Outcome:
    """The outcome with the doubts that the checks add. Raises if the fit is not that of the program as written."""
    program, facts = outcome.mixture.program, outcome.facts
    thetas, latents = posterior_points(outcome)
    if program.likelihood.noise_free:
        _check_interpolation(program, thetas[0], latents[0])
    audit(program, thetas, latents)
    doubts: list[Doubt] = []
    if program.likelihood.factorises and not program.likelihood.noise_free:
        slopes, curvatures = slopes_and_curvatures(program, thetas[0], latents[0])
        if program.representation.low_rank:
            found, missed = _rank_doubts(program, thetas[0], curvatures)
            facts = facts | {"missed_variance": missed}
            doubts += found if judges_rank else []
        doubts += _residual_doubts(program, thetas[0], slopes, curvatures)
        doubts += _weight_doubts(program, latents[0], curvatures)
    return dataclasses.replace(outcome.doubting(doubts), facts=facts)
