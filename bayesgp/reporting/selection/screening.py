"""The screen: terms under one noise model, then the noise models under those terms, until neither changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesgp.reporting.selection import families
from bayesgp.reporting.selection.families import Response
from bayesgp.reporting.selection.moves import Space
from bayesgp.reporting.selection.record import Step
from bayesgp.reporting.selection.stepwise import Stepwise
from bayesgp.reporting.selection.surrogate import Screen, ScreenedModel
from bayesgp.reporting.selection.terms import CandidateTerm

WORK = 6e10  # multiplications for the first search over terms. Each later one has half as many
MARGIN, MARGIN_A_ROW = 3.0, 0.01  # nats by which a noise model must beat the plain one
ROBUST = {"poisson": "negative_binomial", "binomial": "beta_binomial"}  # under which terms do not chase the noise
NOISE = {
    "gaussian": "normal noise",
    "student_t": "noise with outliers",
    "heteroscedastic": "noise whose spread changes",
    "lognormal": "log-normal noise, for a skewed positive y",
    "gamma": "gamma noise, for a skewed positive y",
    "beta": "beta noise, for shares",
    "poisson": "Poisson counts",
    "negative_binomial": "overdispersed counts",
    "zero_inflated_poisson": "counts with excess zeros",
    "zero_inflated_negative_binomial": "overdispersed counts with excess zeros",
    "binomial": "binomial counts",
    "beta_binomial": "overdispersed binomial counts",
    "weibull": "Weibull times",
    "loglogistic": "log-logistic times",
}


@dataclass(frozen=True, eq=False)
class Candidate:
    """A noise model with its terms. Its evidence allows for the search over the terms of a changing spread."""

    name: str
    model: ScreenedModel
    evidence: float
    noise_terms: tuple[CandidateTerm, ...] = ()


@dataclass(frozen=True, eq=False)
class Screened:
    """The candidates, with the screen's choice first and then by their evidence. All have the same terms."""

    candidates: tuple[Candidate, ...]
    steps: tuple[Step, ...]
    weighed: int
    is_complete: bool  # whether the search ended before its budget did

    @property
    def terms(self) -> tuple[CandidateTerm, ...]:
        return self.candidates[0].model.terms


def screen(space: Space, data: Response, names: Sequence[str], can_fit: Callable[[Candidate], bool]) -> Screened:
    """The terms and the noise model that the surrogate's evidence favours. The first of `names` is the plain one.

    No terms are sought for a noise model that could not be fitted afterwards.
    """
    work = Screen()
    search = Stepwise(work, space, WORK)
    search.steps += [Step("terms", f"{term.words}, as asked", None, True) for term in space.start()]
    name = ROBUST[names[0]] if ROBUST.get(names[0]) in names else names[0]
    model = search.run(work.fit(families.family(name, data), space.start()))
    is_complete = work.work < search.limit
    ranked = _rank(work, space, data, names, model)
    for _ in range(2):
        if not can_fit(ranked[0]) or (ranked[0].name == model.family.name and not ranked[0].noise_terms):
            break
        before = next((each for each in ranked if each.name == model.family.name), ranked[0])
        if before is not ranked[0] and ranked[0].name != names[0]:
            search.steps.append(_step(ranked[0], next(each for each in ranked if each.name == names[0]), True))
        search.limit = work.work + WORK / 2
        model = search.run(ranked[0].model)
        if model.terms == ranked[0].model.terms:
            break
        ranked = _rank(work, space, data, names, model)

    steps, winner = list(search.steps), ranked[0]
    taken = [step.change for step in steps if step.stage == "noise"]
    if len(ranked) > 1 and not (taken and taken[-1] == _step(winner, winner, True).change):
        plain = next((each for each in ranked[1:] if each.name == names[0]), ranked[1])
        if taken or winner.name != names[0]:
            steps.append(_step(winner, plain, True))
    steps += search.misses + [_step(each, winner, False) for each in ranked[1:]]
    return Screened(tuple(ranked), tuple(steps), work.weighed, is_complete)


def margin_of(name: str, plain: str, rows: int) -> float:
    """The nats by which a noise model must beat the plain one. Extra zeros with overdispersion count twice."""
    steps = 0 if name == plain else 2 if name == "zero_inflated_negative_binomial" else 1
    return steps * max(MARGIN, MARGIN_A_ROW * rows)


def _step(candidate: Candidate, before: Candidate, taken: bool) -> Step:
    words = NOISE.get(candidate.name, f"{candidate.name} noise")
    if candidate.noise_terms:
        words += f" ({' and '.join(term.words for term in candidate.noise_terms)})"
    return Step("noise", words, candidate.evidence - before.evidence, taken)


def _rank(work: Screen, space: Space, data: Response, names: Sequence[str], model: ScreenedModel) -> list[Candidate]:
    """Each noise model under the terms of `model`. A changing spread needs an input that it changes with."""
    ranked = []
    for name in names:
        is_known = name == model.family.name and name != "heteroscedastic"
        fitted = model if is_known else work.refit(families.family(name, data), model)
        candidate = Candidate(name, fitted, fitted.evidence)
        if name == "heteroscedastic":
            candidate = _changing_spread(work, space, data, candidate)
        ranked.append(candidate)

    def score(candidate: Candidate) -> float:
        if candidate.name == "heteroscedastic" and not candidate.noise_terms:
            return -np.inf
        return candidate.evidence - margin_of(candidate.name, names[0], len(data.y))

    best = max(ranked, key=score)
    others = [each for each in ranked if each is not best and (score(each) > -np.inf or each.name == names[0])]
    return [best, *sorted(others, key=lambda each: -each.evidence)]


def _changing_spread(work: Screen, space: Space, data: Response, constant: Candidate) -> Candidate:
    """Alternate between a model of the residuals' log spread, and of the mean under that spread."""
    space = replace(space, variables=tuple(v for v in space.variables if v.kind != "group"), needed=(), simple=True)
    best, model, terms = constant, constant.model, tuple[CandidateTerm, ...]()
    for turn in range(4):
        residuals = np.sqrt((data.y - model.t[0]) ** 2 + model.linear.variance[0])
        noise = work.fit(families.of_log_noise(residuals), terms)
        if turn < 2:
            noise = Stepwise(work, space, work.work + WORK / 8).run(noise)
        terms = noise.terms
        if not terms:
            break
        family = families.with_known_noise(data, np.exp(noise.t[0]))
        model = work.tune(family, model.linear, np.zeros(0), model.terms, sweeps=2)
        evidence = model.evidence + noise.evidence - noise.log_likelihood + space.log_prior(terms)
        if not best.noise_terms or evidence > best.evidence:
            best = Candidate("heteroscedastic", model, evidence, terms)
    return best
