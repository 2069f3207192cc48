"""A whole model as the search names it: its noise and terms, its prior, and its neighbours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesgp.reporting.selection.moves import Space, has_independent_coefficients, main_effect
from bayesgp.reporting.selection.terms import ORDER, CandidateTerm, right_side
from bayesgp.reporting.selection.variables import Variable

SURE_CYCLES = 4  # a season that the record holds fewer times may be the wandering of a series
MOST_SCALES = 15  # inputs, up to which a joint GP is also tried with a length-scale for each
# Nats by which a noise model must beat the plain one, if not 3.
MARGINS = {"zero_inflated_negative_binomial": 6.0, "hurdle_negative_binomial": 6.0, "ordinal": 0.0}
TWO_STEPS = ("student_t", "heteroscedastic", "lognormal", "gamma")  # from counts, by way of normal noise
NOISE = {
    "gaussian": "normal noise",
    "student_t": "noise with outliers",
    "heteroscedastic": "noise whose spread changes",
    "lognormal": "log-normal noise",
    "gamma": "gamma noise",
    "beta": "beta noise",
    "ordered_beta": "shares with exact ends",
    "tweedie": "Tweedie amounts",
    "hurdle_gamma": "zeros or gamma amounts",
    "hurdle_lognormal": "zeros or log-normal amounts",
    "poisson": "Poisson counts",
    "negative_binomial": "overdispersed counts",
    "zero_inflated_poisson": "counts with excess zeros",
    "zero_inflated_negative_binomial": "overdispersed counts with excess zeros",
    "hurdle_negative_binomial": "zeros or overdispersed counts",
    "binomial": "binomial counts",
    "beta_binomial": "overdispersed binomial counts",
    "weibull": "Weibull times",
    "loglogistic": "log-logistic times",
    "cox": "proportional hazards",
    "probit": "two classes",
    "softmax": "classes without an order",
    "ordinal": "ordered classes",
}


@dataclass(frozen=True, eq=False)
class Recipe:
    """A built-in noise model by name, the terms of its mean, and those of its log spread."""

    noise: str
    terms: tuple[CandidateTerm, ...]
    noise_terms: tuple[CandidateTerm, ...] = ()

    @property
    def right_side(self) -> str:
        return right_side(self.terms)

    @property
    def second(self) -> dict[str, str]:
        """The formula of a changing spread, as an option."""
        return {"noise": f"~ {right_side(self.noise_terms)}"} if self.noise_terms else {}

    @property
    def key(self) -> tuple[object, ...]:
        """The same for two recipes of one model."""
        return self.noise, *(frozenset(right_side(each).split(" + ")) for each in (self.terms, self.noise_terms))

    @property
    def columns(self) -> set[str]:
        return {column for term in (*self.terms, *self.noise_terms) for column in term.columns}

    @property
    def words(self) -> str:
        terms = [term.words for term in sorted(self.terms, key=lambda term: ORDER.index(term.kind))]
        return f"{noise_in_words(self)}: {'; '.join(terms) or 'no input'}"

    def log_prior(self, space: Space, plain: str) -> float:
        """Up to a constant. `plain` names the noise model that pays nothing; if it is empty, none pays."""
        margin = 0.0 if plain in ("", self.noise) else MARGINS.get(self.noise, 3.0)
        margin += 3.0 * (plain == "poisson" and self.noise in TWO_STEPS)
        return space.log_prior(self.terms) + space.of_spread().log_prior(self.noise_terms) - margin

    def without(self, column: str) -> "Recipe":
        """With no term that reads a column."""
        return Recipe(self.noise, _without(self.terms, column), _without(self.noise_terms, column))

    def holding(self, column: str, space: Space, shrunken: bool = False) -> "Recipe | None":
        """With one more input, in its simplest form. None if other inputs determine it.

        A line is `shrunken` for a test of it: a coefficient's own prior is so vague that any small effect loses.
        """
        variable = next(each for each in space.variables if each.column == column)
        shared = next((term for term in self.terms if term.kind in ("lines", "joint")), None)
        if shared is not None and variable.kind != "group":
            terms = [
                _with_variables(term, [*term.variables, variable]) if term is shared else term for term in self.terms
            ]
        elif shrunken and variable.kind != "group":
            terms = [*self.terms, CandidateTerm("lines", (variable,))]
        else:
            terms = [*self.terms, main_effect(variable)]
        return replace(self, terms=tuple(terms)) if has_independent_coefficients(terms) else None


def noise_in_words(recipe: Recipe) -> str:
    """Such as "normal noise"."""
    words = NOISE.get(recipe.noise, f"{recipe.noise} noise")
    return words + (f" ({' and '.join(term.words for term in recipe.noise_terms)})" if recipe.noise_terms else "")


def _with_variables(term: CandidateTerm, variables: Sequence[Variable]) -> CandidateTerm:
    has_scales = term.stretch and len(variables) > 1
    return replace(term, variables=tuple(variables), stretch=(1.0,) * len(variables) if has_scales else ())


def _without(terms: Sequence[CandidateTerm], column: str) -> tuple[CandidateTerm, ...]:
    """A GP on several inputs loses one. Any other term that reads the column goes."""
    kept = [term for term in terms if column not in term.columns]
    for term in (term for term in terms if column in term.columns and term.kind in ("lines", "surface", "joint")):
        if rest := [each for each in term.variables if each.column != column]:
            smaller = _with_variables(term, rest)
            smaller = replace(smaller, kind="curve") if term.kind == "surface" and len(rest) == 1 else smaller
            if all((other.kind, other.columns) != (smaller.kind, smaller.columns) for other in kept):
                kept.append(smaller)
    return tuple(kept)


def full_models(space: Space, found: Sequence[CandidateTerm]) -> Iterator[tuple[CandidateTerm, ...]]:
    """The obvious models, which hold every input and let their priors shrink what is not needed.

    They have a level for each group, and keep the seasons that were `found`.
    """
    inputs = tuple(space.plain_forms(found))
    rest = [main_effect(each) for each in space.variables if each.kind == "group"]
    rest += [term for term in found if term.kind == "season" or term == space.trend]
    if len(inputs) > 1:
        yield (CandidateTerm("lines", inputs), *rest)
    if len(inputs) > 1 or any(each.distinct > 4 and each.kind == "number" for each in inputs):
        yield (CandidateTerm("joint", inputs), *rest)
    if 1 < len(inputs) <= MOST_SCALES and sum(each.kind == "number" or each.distinct == 2 for each in inputs) > 1:
        yield (CandidateTerm("joint", inputs, stretch=(1.0,) * len(inputs)), *rest)


def trends(space: Space, found: Sequence[CandidateTerm]) -> Iterator[tuple[CandidateTerm, ...]]:
    """The terms that were found, with other kinds of trend in place of their line and their curve in time."""
    if space.trend is None or space.trend.variables[0].distinct < 10:
        return
    products = [term for term in found if term.kind == "product" and space.time in term.columns]
    rest = [term for term in found if not (term.is_main_effect and term.columns == {space.time})]
    spline, series = replace(space.trend, kind="trend"), replace(space.trend, kind="series")
    span = np.ptp(space.trend.variables[0].values)
    quick = [term for term in rest if term.kind != "season" or term.period * SURE_CYCLES <= span]
    for trend in ([spline], [spline, series], [space.trend, series]):
        yield tuple(dict.fromkeys([*trend, *[space.trend] * bool(products), *(quick if series in trend else rest)]))
