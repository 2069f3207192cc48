"""The screen: the noise model under a full model, then terms from both ends, and then the noise model again."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesgp.reporting.selection.families import Family
from bayesgp.reporting.selection.fitting import Screen, ScreenedModel
from bayesgp.reporting.selection.moves import Space
from bayesgp.reporting.selection.recipes import Recipe, noise_in_words
from bayesgp.reporting.selection.record import Step
from bayesgp.reporting.selection.stepwise import Stepwise
from bayesgp.reporting.selection.terms import CandidateTerm

WORK = 6e10  # multiplications for the first search over terms. Each later one has half as many
MOST_IN_FULL = 20  # inputs, beyond which the finalists alone stand for the full models
ROBUST = {"poisson": "negative_binomial", "binomial": "beta_binomial"}  # under which terms do not chase the noise


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model as the screen has fitted it."""

    recipe: Recipe
    model: ScreenedModel
    score: float  # the log of its evidence times its prior


@dataclass(frozen=True, eq=False)
class Screened:
    """The best terms under each noise model, best first; and the terms at which other searches ended."""

    candidates: tuple[Candidate, ...]
    other_ends: tuple[tuple[CandidateTerm, ...], ...]
    steps: tuple[Step, ...]
    weighed: int
    is_complete: bool  # whether the search ended before its budget did


class Screening:
    """One run of the screen. `plain` is as for `Recipe.log_prior`."""

    def __init__(self, space: Space, families: dict[str, Family], plain: str) -> None:
        self.space, self.families, self.plain = space, families, plain
        self.work, self.is_complete = Screen(), True

    def run(self) -> Screened:
        """The wrong noise misleads every step, so it is chosen first, under terms that leave nothing out."""
        first = next(iter(self.families))
        name = ROBUST[first] if ROBUST.get(first) in self.families else first
        is_narrow = len({each.column for each in self.space.variables}) <= MOST_IN_FULL
        full = self._with(self.families[name], self.space.full() if is_narrow else self.space.start())
        simple = [family for family in self.families.values() if len(family.spreads) == 1]
        full = self._ranked(simple, full)[0].model if simple else full
        asked = [Step("terms", f"{term.words}, as asked", None, True) for term in self.space.start()]
        ends = [self._search(self._with(full.family, self.space.start()), WORK, asked)]
        if set(full.terms) != set(self.space.start()) and not self.space.is_large:
            ends.append(self._search(full, WORK / 2, [Step("terms", "every input, as a start", None, True)]))
        ends.sort(key=lambda end: -self._candidate(end[0]).score)
        model, search = ends[0]
        ranked = self._ranked(list(self.families.values()), model)
        if ranked[0].model.family is not model.family or ranked[0].recipe.noise_terms:
            search.limit = self.work.work + WORK / 2
            better = search.run(ranked[0].model)
            ranked = ranked if better.terms == model.terms else self._ranked(list(self.families.values()), better)
        winner, plain = ranked[0], next((each for each in ranked if each.recipe.noise == self.plain), ranked[0])
        steps = search.steps + [_step(winner, plain, True)] * (winner is not plain)
        steps += search.misses + [_step(each, winner, False) for each in ranked[1:]]
        others = tuple(end.terms for end, _ in ends)
        return Screened(tuple(ranked), others, tuple(steps), self.work.weighed, self.is_complete)

    def _with(self, family: Family, terms: Sequence[CandidateTerm]) -> ScreenedModel:
        model, work = self.work.fit(family), self.work
        if not terms:
            return model
        return work.tune(work.settled(work.changed(model.linear, (), terms), model), terms, sweeps=4)

    def _search(self, start: ScreenedModel, budget: float, steps: list[Step]) -> tuple[ScreenedModel, Stepwise]:
        search = Stepwise(self.work, self.space, self.work.work + budget, steps=steps)
        model = search.run(start)
        self.is_complete &= self.work.work < search.limit
        return model, search

    def _candidate(self, model: ScreenedModel) -> Candidate:
        recipe = Recipe(model.family.name, model.terms, model.linear.terms(1))
        return Candidate(recipe, model, model.evidence + recipe.log_prior(self.space, self.plain))

    def _ranked(self, families: Sequence[Family], model: ScreenedModel) -> list[Candidate]:
        """Each noise model under the terms of `model`. A changing spread needs an input that it changes with."""
        ranked = []
        for family in families:
            fitted = self.work.with_curvature(model) if family is model.family else self.work.fit(family, model)
            found = self._candidate(fitted if len(family.spreads) == 1 else self._changing_spread(fitted))
            is_empty = len(family.spreads) > 1 and not found.recipe.noise_terms
            if self.plain in ("", family.name) or (found.score > -np.inf and not is_empty):
                ranked.append(found)
        return sorted(ranked, key=lambda each: -each.score) or [self._candidate(model)]

    def _changing_spread(self, model: ScreenedModel) -> ScreenedModel:
        """Search the terms of the log spread, and then tune those of the mean under it."""
        search = Stepwise(self.work, self.space.of_spread(), self.work.work + WORK / 4)
        return self.work.tune(search.run(model.searching(1)).searching(0), model.terms, sweeps=2)


def _step(candidate: Candidate, before: Candidate, taken: bool) -> Step:
    return Step("noise", noise_in_words(candidate.recipe), candidate.model.evidence - before.model.evidence, taken)
