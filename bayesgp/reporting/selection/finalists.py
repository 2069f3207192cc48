"""The finalists: models that are fitted to all rows, where their own evidence and their priors choose the winner."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesgp.reporting.choosing import Bound
from bayesgp.reporting.selection import recipes
from bayesgp.reporting.selection.moves import has_independent_coefficients
from bayesgp.reporting.selection.proposing import Proposal
from bayesgp.reporting.selection.recipes import Recipe
from bayesgp.reporting.selection.weighing import Weighed, weigh, weigh_near
from bayesgp.utilities.errors import InputError, UnsupportedError
from bayesgp.utilities.parallel import in_threads
from bayesgp.utilities.progress import step

MOST_ANSWERED = 40  # inputs that are each weighed in and out of the winner
CLOSE = 1.5  # nats behind the winner, within which a neighbour is a finalist
CLEAR = 7.0  # nats, which are odds of 1,000 to 1
ROUNDS = 3  # in which a neighbour of the winner may take its place


class Finalist(NamedTuple):
    """A model with its evidence."""

    recipe: Recipe
    weighed: Weighed
    log_prior: float

    @property
    def score(self) -> float:
        """The log of its probability, up to a constant."""
        return self.weighed.evidence + self.log_prior


class Support(NamedTuple):
    """What the data say of one input."""

    gain: float | None  # the log evidence of the winner with it, less that without; None if it could not be weighed
    holder: Finalist | None  # the winner, or else the winner with it


@dataclass(frozen=True, eq=False)
class Final:
    """The finalists, best first, and the support for each input."""

    finalists: list[Finalist]
    support: dict[str, Support]
    notes: tuple[str, ...]


class Contest:
    """`bind` gives a recipe's model on all rows."""

    def __init__(self, proposal: Proposal, bind: Callable[[Recipe], Bound], seed: int) -> None:
        self.proposal, self.space, self.bind, self.seed = proposal, proposal.space, bind, seed
        self.noises = [each.recipe for each in proposal.finalists]
        self.work = min(len(proposal.screened.candidates[0].model.family.program.y), 1000) ** 3  # of one, roughly
        self.entered: dict[object, Finalist] = {}
        self.refusals: list[InputError | UnsupportedError] = []

    @property
    def leader(self) -> Finalist:
        if not self.entered:
            raise self.refusals[0]
        return max(self.entered.values(), key=lambda each: each.score)

    def _weighed(self, recipe: Recipe, like: Finalist | None) -> Finalist | None:
        if recipe.noise == "heteroscedastic" and not recipe.noise_terms and self.proposal.plain:
            recipe = replace(recipe, noise="gaussian")
        if recipe.key in self.entered:
            return self.entered[recipe.key]
        try:
            bound = self.bind(recipe)
            found = weigh(bound, self.seed) if like is None else weigh_near(bound, like.weighed)
        except (InputError, UnsupportedError) as error:
            self.refusals.append(error)
            return None
        return Finalist(recipe, found, recipe.log_prior(self.space, self.proposal.plain))

    def _enter(self, offered: Iterable[Recipe], like: Finalist | None = None) -> None:
        def weighed(recipe: Recipe) -> Finalist | None:
            found = self._weighed(recipe, like)
            return found if found is not None and (found.score > -np.inf or not self.entered) else None

        distinct = {recipe.key: recipe for recipe in offered}.values()
        self.entered |= {each.recipe.key: each for each in filter(None, in_threads(weighed, distinct, self.work))}

    @step("weighing the finalists")
    def run(self) -> Final:
        """Structures compete under one noise model, and the best then meets the others, and its own neighbours."""
        screened = self.proposal.screened
        found = screened.candidates[0].recipe.terms
        base = next((each.recipe for each in screened.candidates if not each.recipe.noise_terms), self.noises[0])
        structures = [*recipes.full_models(self.space, found)][::-1]  # the slowest first, as they run side by side
        structures += [*recipes.trends(self.space, found), *screened.other_ends]
        first = self.noises
        if self.space.is_large and (normal := [each for each in first if each.noise == "gaussian"]):
            base, first = normal[0], normal  # its closed form is many times as quick
        self._enter([*(replace(base, terms=terms) for terms in structures), *first])
        leader = max(
            (each for each in self.entered.values() if each.recipe.noise == base.noise),
            key=lambda each: each.score,
            default=self.leader,
        )
        noises = list(self.noises)
        if (
            leader.recipe.terms != found and not self.space.is_large
        ):  # under other terms the screen's ranking of the noise may not hold
            noises += [each.recipe for each in screened.candidates if not each.recipe.noise_terms]
        self._enter((replace(noise, terms=leader.recipe.terms) for noise in noises), leader)
        for remaining in reversed(range(ROUNDS)):
            winner = self.leader
            neighbours = self._neighbours(winner)
            if remaining:
                self._enter(self._improved(winner, neighbours), winner)
            if self.leader is winner:
                break
        support = {column: self._support(winner, column, other) for column, other in neighbours.items()}
        notes = tuple(dict.fromkeys(f"A model could not be weighed. {error}" for error in self.refusals))
        return Final(sorted(self.entered.values(), key=lambda each: -each.score), support, notes)

    def _neighbours(self, winner: Finalist) -> dict[str, Finalist | None]:
        """By input: the winner without it, or with it if the winner lacks it. Those in the winner come first."""
        held = winner.recipe.columns
        columns = list(dict.fromkeys(each.column for each in self.space.variables))
        if len(columns) > MOST_ANSWERED:
            simple = {column for term in winner.recipe.terms if len(term.columns) <= 2 for column in term.columns}
            columns = sorted(columns, key=lambda column: column not in simple)[:MOST_ANSWERED]

        def neighbour(column: str) -> Finalist | None:
            recipe = (
                winner.recipe.without(column)
                if column in held
                else winner.recipe.holding(column, self.space, shrunken=True)
            )
            return None if recipe is None else self._weighed(recipe, winner)

        return dict(zip(columns, in_threads(neighbour, columns, self.work)))

    def _improved(self, winner: Finalist, neighbours: dict[str, Finalist | None]) -> list[Recipe]:
        """The best neighbour if it may have weight, and the model with every change that the evidence favours."""
        recipe, nets = winner.recipe, dict[Recipe, float]()
        together = recipe
        for column, other in neighbours.items():
            changed = recipe.without(column) if column in recipe.columns else recipe.holding(column, self.space)
            if other is None or changed is None or not self._allows(changed):
                continue
            gain = other.weighed.laplace - winner.weighed.laplace
            nets[changed] = gain + changed.log_prior(self.space, self.proposal.plain) - winner.log_prior
            if column in recipe.columns and gain > 0:
                together = together.without(column)
            elif column not in recipe.columns and gain > 0 and nets[changed] > -CLOSE:
                together = together.holding(column, self.space) or together
        found = [each for each in sorted(nets, key=lambda each: -nets[each])[:1] if nets[each] > -CLOSE]
        return [recipe for recipe in (*found, together) if self._allows(recipe)]

    def _allows(self, recipe: Recipe) -> bool:
        needed = {each.column for each in self.space.variables if each.column in self.space.needed}
        in_mean = {column for term in recipe.terms for column in term.columns}
        return needed <= in_mean and has_independent_coefficients(recipe.terms)

    def _support(self, winner: Finalist, column: str, other: Finalist | None) -> Support:
        """A line that is not clearly needed is tested in its shrunken form, whether the winner has it or not."""
        is_held = column in winner.recipe.columns
        if other is None or not np.isfinite(other.weighed.laplace):
            return Support(None, winner if is_held else None)
        if not is_held:
            return Support(other.weighed.laplace - winner.weighed.laplace, other)
        own = [term.kind for term in (*winner.recipe.terms, *winner.recipe.noise_terms) if column in term.columns]
        tested = winner
        if own == ["line"] and winner.weighed.laplace - other.weighed.laplace < CLEAR:
            shrunken = other.recipe.holding(column, self.space, shrunken=True)
            is_line = shrunken is not None and shrunken.terms[:-1] == other.recipe.terms
            tested = (shrunken and is_line and self._weighed(shrunken, other)) or winner
        return Support(tested.weighed.laplace - other.weighed.laplace, winner)
