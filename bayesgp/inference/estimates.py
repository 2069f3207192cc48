"""Checks on a fit's table of coefficients: whether a prior moves it, and whether an approximation holds for it."""

import dataclasses

import numpy as np
import pandas as pd

from bayesgp.inference.approximations import EP, Approximation, Laplace, Method
from bayesgp.inference.samplers.pilot import pilot_objective
from bayesgp.inference.search.objective import Evaluation, Objective
from bayesgp.posterior import Conjugate, Mixture, Outcome, SiteGaussian
from bayesgp.prediction import coefficient_priors, effects, summary
from bayesgp.prediction.state import FitState
from bayesgp.prediction.terms import Terms
from bayesgp.utilities.errors import Doubt
from bayesgp.utilities.messages import listed, quoted
from bayesgp.utilities.progress import step

# A table should be within 0.3 sds of the posterior's means, and 20% of its sds. The checks have errors of their own,
# so they ask for more. benchmarks/coefficients.py holds these limits against NUTS.
MEAN, SD = 0.18, 0.13
# The factor by which averaging over θ may widen an sd, before three points on each axis no longer reach its tail. Cut
# points carry the level of t, and the axes then miss that this level grows unsure as a group's sd grows.
WIDENING, ORDINAL_WIDENING = 1.35, 1.14
SKEWED = 0.1  # sds by which the correction moves t, up to which Laplace needs no second opinion
ONE_SIDED, LOOSE = 0.4, 0.2  # a correction of so many sds, to a coefficient that keeps this share of its prior's sd
INFORMED = 1e-8  # the data's precision over the prior's, below which the data say nothing that rounding does not


@step("checking the coefficients", "evaluations")
def doubts(method: Method, state: FitState) -> list[Doubt]:
    """Those about the coefficients, if the model has any."""
    program = state.program
    is_regular = method.factorises and program.likelihood.factorises and not program.likelihood.noise_free
    if not (program.layout.has_effects and is_regular and state.has_named_parts):
        return []
    if any(doubt.kind == "weights_leave_no_noise" for doubt in state.outcome.diagnostics.doubts):
        return []
    objective, gaussian = _typical_gaussian(method, state)
    moments = coefficient_priors.standardised(state, gaussian)
    found = _pulled_by_priors(objective, gaussian.theta[0], moments)
    if not isinstance(method, Approximation) or method.is_exact(program) or state.mixture.latent.plug_in:
        return found
    if unsure := _unsure_of_theta(state):
        return found + unsure
    if isinstance(method, Laplace) and method.corrects(program):
        mode = objective.at(gaussian.theta[0], gaussian.take(0)[1])
        found += _one_sided(state, mode, moments) or _skewed(method, state, objective, mode)
    return found


def _typical_gaussian(method: Method, state: FitState) -> tuple[Objective, Mixture]:
    """An evidence that the method has compiled, and a Gaussian posterior at a typical θ."""
    mixture, program = state.mixture, state.program
    objective = method.objective(program) if isinstance(method, Approximation) else pilot_objective(program)
    heaviest = int(state.outcome.stats.get("lp", mixture.weights).argmax()) if len(mixture) > 1 else 0
    theta, latent = mixture.take(heaviest)
    if isinstance(latent, Conjugate | SiteGaussian):
        return objective, Mixture.single(program, theta, dataclasses.replace(latent, plug_in=False))
    return objective, Mixture.single(program, theta, SiteGaussian(objective.at(theta, with_gradient=False).sites))


def _score(objective: Objective, theta: np.ndarray, name: str) -> float:
    """For a coefficient that is a hyperparameter: how many standard errors the data alone would move it."""
    evidence, program = dataclasses.replace(objective, prior=False), objective.program
    place = program.layout.slices[name].start
    thetas = theta + np.outer([-0.015, -0.005, 0.005, 0.015], np.arange(len(theta)) == place)
    values = summary.site_values(program, thetas)[name]
    rates = np.diff(values)[::2] / 0.01  # of the coefficient in θ, at the middle of each pair
    slopes = [evidence.at(each).gradient[place] for each in (thetas[::2] + thetas[1::2]) / 2] / rates
    information = (slopes[0] - slopes[1]) / (values[2:].mean() - values[:2].mean())
    pull = abs(slopes.mean())
    if information <= 0:  # far from the data's own estimate; its distance is then at least this
        return float(np.sqrt(pull * abs(rates.mean())))
    return float(pull / np.sqrt(information))


def _pulled_by_priors(objective: Objective, theta: np.ndarray, moments: pd.DataFrame) -> list[Doubt]:
    """Under a standard normal prior, a posterior N(μ, v) leaves the data a precision of 1/v - 1.

    Their own estimate lies μ over that precision beyond μ, and their standard error is its inverse root.
    """
    information = 1 / moments["sd"] ** 2 - 1
    pulls = dict((moments["mean"].abs() / information.where(information > INFORMED) ** 0.5).groupby(level=0).max())
    for name in pulls.keys() & objective.program.layout.slices.keys() if objective.prior else ():
        pulls[name] = _score(objective, theta, name)
    names = sorted((name for name, pull in pulls.items() if pull > 1), key=lambda name: -pulls[name])
    if not names:
        return []
    others = f" So do those of {listed(names[1:], 5)}, by less." if names[1:] else ""
    message = (
        f"The prior of {quoted(names[0])} moves its estimate by {pulls[names[0]]:.1f} standard errors from what the "
        f"data alone say.{others} If that is not meant, give a wider one in priors=."
    )
    return [Doubt("prior_moves_estimate", message, standard_errors=pulls[names[0]])]


def _unsure_of_theta(state: FitState) -> list[Doubt]:
    """Where averaging over θ would move a coefficient, or widens it by more than the table's rule can follow."""
    if state.outcome.curvature is None:
        return []
    limit = ORDINAL_WIDENING if state.target.kind == "ordinal" else WIDENING
    for rows in effects.coefficient_rows(state, Terms(state.mixture)):
        change = effects.from_theta(state, rows)
        first_order = change.own + change.of_means
        variance = first_order + np.maximum(change.of_variances, 0.0)
        with np.errstate(divide="ignore", invalid="ignore"):
            shifts = np.nan_to_num(np.abs(change.shift) / np.sqrt(variance)).max(axis=1)
            widenings = np.nan_to_num(np.sqrt(variance / first_order)).max(axis=1)
        is_nuisance = rows.index.isin(getattr(state.program.snapshot.original.program, "nuisance", ()))
        shifts, widenings = np.where(is_nuisance, 0.0, shifts), np.where(is_nuisance, 1.0, widenings)
        if shifts.max() > MEAN or widenings.max() > limit:
            name = rows.index[np.argmax(np.maximum(shifts / MEAN, (widenings - 1) / (limit - 1)))]
            message = (
                f"The data say too little about the hyperparameters for one estimate of them to give the mean and sd "
                f"of {quoted(name)}. Use bg.NUTS(), or hyper='integrate'."
            )
            return [Doubt("uncertain_hyperparameters", message, shift=shifts.max(), widening=widenings.max())]
    return []


def _one_sided(state: FitState, mode: Evaluation, moments: pd.DataFrame) -> list[Doubt]:
    """Where the data bound a coefficient on one side only, as with no case in one arm, no Gaussian has its shape."""
    at_mode = coefficient_priors.standardised(
        state, Mixture.single(state.program, mode.theta, SiteGaussian(mode.sites))
    )
    shifts = ((moments["mean"] - at_mode["mean"]).abs() / moments["sd"])[moments["sd"] > LOOSE]
    if not shifts.max() > ONE_SIDED:
        return []
    message = (
        f"The data bound {quoted(shifts.idxmax())} on one side only, so its posterior is too skewed for Laplace's "
        "table, and the other side comes from its prior. Use bg.NUTS()."
    )
    return [Doubt("skewed_posterior", message, shift=shifts.max())]


def _given_theta(state: FitState, outcome: Outcome) -> pd.DataFrame:
    """An outcome's coefficients, without the variance that an estimate of θ adds."""
    outcome = dataclasses.replace(outcome, curvature=None)
    return effects.coefficients([(1.0, dataclasses.replace(state, outcome=outcome))])


def _skewed(method: Laplace, state: FitState, objective: Objective, mode: Evaluation) -> list[Doubt]:
    """Where the posterior of t is skewed, EP is fitted from Laplace's estimate, and the two tables are compared."""
    if mode.skewness < SKEWED or EP().obstacle(state.program):
        return []
    curvature = state.outcome.curvature
    other = EP(method.hyper).near(objective, mode, None if curvature is None else curvature.value)
    if other is None:
        return []
    own, wanted = effects.coefficients([(1.0, state)]), _given_theta(state, other)
    from_theta = own["sd"] ** 2 - _given_theta(state, state.outcome)["sd"] ** 2  # which costs EP many more solves
    wanted["sd"] = np.sqrt(wanted["sd"] ** 2 + from_theta)
    shifts = ((own["mean"] - wanted["mean"]).abs() / wanted["sd"]).fillna(0.0)
    errors = (own["sd"] / wanted["sd"] - 1).abs().fillna(0.0)
    if not (shifts.max() > MEAN or errors.max() > SD):
        return []
    name = np.maximum(shifts / MEAN, errors / SD).idxmax()
    first, second = (f"{table['mean'][name]:.3g} ± {table['sd'][name]:.2g}" for table in (own, wanted))
    message = (
        f"The posterior is too skewed for Laplace's table: it has {quoted(name)} at {first}, and EP has {second}. Use "
        "bg.NUTS(), or bg.EP()."
    )
    return [Doubt("skewed_posterior", message, shift=shifts.max(), sd_error=errors.max())]
