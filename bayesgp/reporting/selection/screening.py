"""The screen: terms under one noise model, then the noise models under those terms, until neither changes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesgp.reporting.selection.families import Family
from bayesgp.reporting.selection.fitting import Screen, ScreenedModel
from bayesgp.reporting.selection.moves import Space
from bayesgp.reporting.selection.record import Step
from bayesgp.reporting.selection.stepwise import Stepwise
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


def screen(space: Space, families: dict[str, Family], can_fit: Callable[[Candidate], bool]) -> Screened:
    """The terms and the noise model that the evidence favours. The first of the `families` is the plain one.

    No terms are sought for a noise model that could not be fitted afterwards.
    """
    work, names = Screen(), list(families)
    search = Stepwise(work, space, WORK)
    search.steps += [Step("terms", f"{term.words}, as asked", None, True) for term in space.start()]
    name = ROBUST[names[0]] if ROBUST.get(names[0]) in names else names[0]
    model = work.fit(families[name])
    if space.start():
        model = work.tune(work.settled(work.changed(model.linear, (), space.start()), model), space.start(), sweeps=6)
    model = search.run(model)
    is_complete = work.work < search.limit
    ranked = _rank(work, space, families, model)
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
        ranked = _rank(work, space, families, model)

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


def _rank(work: Screen, space: Space, families: dict[str, Family], model: ScreenedModel) -> list[Candidate]:
    """Each noise model under the terms of `model`. A changing spread needs an input that it changes with."""
    ranked, names = [], list(families)
    for name, family in families.items():
        fitted = work.with_curvature(model) if family is model.family else work.fit(family, model)
        is_plain = len(family.spreads) == 1
        ranked.append(Candidate(name, fitted, fitted.evidence) if is_plain else _changing_spread(work, space, fitted))

    def score(candidate: Candidate) -> float:
        if candidate.name == "heteroscedastic" and not candidate.noise_terms:
            return -np.inf
        return candidate.evidence - margin_of(candidate.name, names[0], model.family.program.shape[0])

    best = max(ranked, key=score)
    others = [each for each in ranked if each is not best and (score(each) > -np.inf or each.name == names[0])]
    return [best, *sorted(others, key=lambda each: -each.evidence)]


def _changing_spread(work: Screen, space: Space, model: ScreenedModel) -> Candidate:
    """Search the terms of the log spread, and then tune those of the mean under it."""
    space = replace(space, variables=tuple(v for v in space.variables if v.kind != "group"), needed=(), simple=True)
    spread = Stepwise(work, space, work.work + WORK / 4).run(model.searching(1))
    model = work.tune(spread.searching(0), model.terms, sweeps=2)
    return Candidate(model.family.name, model, model.evidence + space.log_prior(spread.terms), spread.terms)
