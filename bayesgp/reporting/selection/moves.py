"""The models one step from a model, and the prior that makes the search pay for having many to choose from."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesgp.reporting.selection import seasons
from bayesgp.reporting.selection.bases import coefficient_columns
from bayesgp.reporting.selection.fitting import ScreenedModel
from bayesgp.reporting.selection.terms import CandidateTerm
from bayesgp.reporting.selection.variables import Variable

MOST_PAIRED = 8  # inputs among which pairs are tried: those in the model first
LEAST_FOR_A_CURVE = 5  # distinct values
CROWDING = 7.5  # nats that each smooth term of a large table pays: all share one basis, and too many leave it coarse
ANYTHING = 2.0  # nats that the first term pays unless one was asked for, so that noise alone seldom gets one
# A term pays for being harder to read, and to sample.
COSTS = {"line": 0.0, "trend": 0.0, "level": 0.5, "lines": 0.5, "own curve": 8.0}  # nats, if not 2
COSTS |= dict.fromkeys(("curve", "joint", "series", "own slope"), 1.0)


@dataclass(frozen=True)
class Move:
    """Terms to take out, and terms to put in, in order."""

    remove: tuple[CandidateTerm, ...] = ()
    add: tuple[CandidateTerm, ...] = ()

    @property
    def words(self) -> str:
        gone = " and ".join(term.words for term in self.remove if term not in self.add)
        new = " and ".join(term.words for term in self.add if term not in self.remove)
        if not new:
            return f"without {gone}"
        return f"{new}, in place of {gone}" if gone else new

    def applied(self, terms: Sequence[CandidateTerm]) -> tuple[CandidateTerm, ...]:
        return (*(term for term in terms if term not in self.remove), *self.add)


@dataclass(frozen=True)
class Space:
    """The models of one table. `needed` columns stay in each, and with `simple` only main effects are tried.

    Each has a trend that continues along a `time`, so that a forecast does not fall back to the mean.
    """

    variables: tuple[Variable, ...]
    needed: tuple[str, ...] = ()
    time: str | None = None
    simple: bool = False
    is_large: bool = False  # whether the table has so many rows that a fit needs a cheap representation

    @property
    def numbers(self) -> list[Variable]:
        return [each for each in self.variables if each.kind == "number" and not each.function]

    @property
    def trend(self) -> CandidateTerm | None:
        """The line in time."""
        return next((CandidateTerm("line", (each,)) for each in self.numbers if each.column == self.time), None)

    def of_spread(self) -> "Space":
        """The models of how the noise's spread changes."""
        return Space(
            tuple(each for each in self.variables if each.kind != "group"), simple=True, is_large=self.is_large
        )

    def plain_forms(self, terms: Sequence[CandidateTerm] = ()) -> list[Variable]:
        """Each input but the groups, as a number if it is one, and on the log scale if the terms have it so."""
        logs = {each.column: each for term in terms for each in term.variables if each.function == "log"}
        return [logs.get(each.column, each) for each in self.variables if each.kind != "group" and not each.function]

    def log_prior(self, terms: Sequence[CandidateTerm]) -> float:
        """Each kind of term pays for the choice among its like, less as more are in (Scott & Berger, 2010)."""
        inputs = len({each.column for each in self.variables})
        pairs = max(math.comb(min(inputs, MOST_PAIRED), 2), 1)
        cost = ANYTHING if terms and not self.needed else 0.0
        before: Counter[str] = Counter()
        for term in (term for term in terms if term not in self.start()):
            cost += COSTS.get(term.kind, 2.0)
            if self.is_large and term.kind in ("curve", "surface", "season", "own curve"):
                cost += CROWDING * (1 + term.rough + bool(term.stretch))
            if term.kind in ("lines", "joint"):
                cost += _cost_of_subset(len(self.plain_forms()), len(term.variables))
            elif term.kind == "surface" and len(term.variables) > 2:
                cost += _cost_of_subset(len(self.plain_forms()), len(term.variables)) + _cost_of_form(term)
            elif term.kind not in ("trend", "series"):
                kind = "main" if term.is_main_effect else term.kind
                choices = pairs if kind in ("product", "surface") else inputs
                cost += math.log(max((choices - before[kind]) / (before[kind] + 1), 1)) + _cost_of_form(term)
                before[kind] += 1
        return -cost

    def start(self) -> list[CandidateTerm]:
        """The least that a model holds."""
        return [main_effect(each) for each in self.variables if each.column in self.needed and not each.function]

    def full(self) -> list[CandidateTerm]:
        """A curve in every input that can have one, a level for every group, and a line in the others."""
        terms = self.start()
        for each in (each for each in self.variables if not each.function):
            term = main_effect(each, curved=True)
            kept = [other for other in terms if other == self.trend or other.columns != term.columns]
            if self.allows([*kept, term]) and has_independent_coefficients([*kept, term]):
                terms = [*kept, term]
        return terms

    def allows(self, terms: Sequence[CandidateTerm]) -> bool:
        """Whether a formula can hold these terms, and each interaction has the terms that it builds on."""
        names = [(term.kind, frozenset(term.columns), term.period) for term in terms]
        if len(set(names)) < len(names):
            return False
        if self.trend and self.trend not in terms and all(term.kind != "trend" for term in terms):
            return False
        if self.is_large and not _has_a_cheap_representation(terms):
            return False
        if any(_is_coarser(*pair) for term in terms for pair in itertools.permutations(term.variables, 2)):
            return False
        if not set(self.needed) & {each.column for each in self.variables} <= _columns(terms):
            return False
        return all(needed in terms for term in terms for needed in _margins(term)) and all(
            _has_mean_effect(term.variables[0], terms) for term in terms if term.kind == "own slope"
        )

    def moves(self, model: ScreenedModel, joint: bool) -> list[Move]:
        """Without `joint`, those that keep the model additive."""
        terms = model.terms
        found = [Move((term,)) for term in terms] + list(self._main_effects(terms))
        if not self.simple:
            found += [*self._groups(terms), *self._seasons(model)]
        if joint and not self.simple:
            found += [*self._pairs(terms), *self._surfaces(terms)]
        return [move for move in dict.fromkeys(found) if self.allows(move.applied(terms))]

    def refinements(self, terms: Sequence[CandidateTerm]) -> list[Move]:
        """Changes to the form of one term, which are tried once the terms are known."""
        found = []
        for term in terms:
            if term.kind in ("curve", "surface", "season") and not self.simple:
                found.append(Move((term,), (replace(term, rough=not term.rough),)))
            if term.kind == "surface" and len(term.variables) <= 6:
                for j, factor in itertools.product(range(len(term.variables)), (1 / 3, 3.0)):
                    stretch = list(term.stretch or [1.0] * len(term.variables))
                    stretch[j] *= factor
                    found.append(Move((term,), (replace(term, stretch=tuple(stretch)),)))
        return [move for move in found if self.allows(move.applied(terms))]

    def _main_effects(self, terms: Sequence[CandidateTerm]) -> Iterator[Move]:
        for each in self.variables:
            if each.kind == "group":
                yield Move(add=(CandidateTerm("level", group=each),))
                continue
            present = _main_effects_of({each.column}, terms)
            for term in {"line": CandidateTerm("line", (each,)), "curve": _curve(each)}.values():
                if term not in present:
                    yield Move(present, (term,))
                if (
                    term.kind == "curve"
                    and present
                    and present[0].kind == "line"
                    and present[0] in [*_all_margins(terms), self.trend]
                ):
                    yield Move(add=(term,))

    def _leading(self, terms: Sequence[CandidateTerm]) -> list[Variable]:
        """The inputs to pair, each in the form that the model has it."""
        forms = {each.column: each for each in self.variables if each.kind != "group" and not each.function}
        forms |= {term.variables[0].column: term.variables[0] for term in terms if term.is_main_effect}
        used = _columns(terms)
        leading = sorted(forms.values(), key=lambda each: each.column not in used)[:MOST_PAIRED]
        return [each for each in forms.values() if each in leading]

    def _pairs(self, terms: Sequence[CandidateTerm]) -> Iterator[Move]:
        for a, b in itertools.combinations(self._leading(terms), 2):
            product = CandidateTerm("product", (a, b))
            if math.prod(1 if each.kind == "number" else each.distinct - 1 for each in (a, b)) <= 24:
                yield _adding(product, terms)
            if _can_curve(a) and _can_curve(b):
                surface = CandidateTerm("surface", (a, b))
                yield Move(add=(surface,))
                within = [term for term in terms if term.columns <= surface.columns and term.kind != "season"]
                yield Move(tuple(within), (surface,))
            for x, by in ((a, b), (b, a)):
                if _can_curve(x) and by.kind == "category" and not by.function and x.column in _columns(terms):
                    yield Move(add=(CandidateTerm("own curve", (x,), by),))

    def _surfaces(self, terms: Sequence[CandidateTerm]) -> Iterator[Move]:
        """Surfaces of more than two inputs; and a surface with an input more or less, or taken apart."""

        def surface(chosen: Sequence[Variable]) -> CandidateTerm:
            order = [each.column for each in self.variables]
            ordered = tuple(sorted(chosen, key=lambda each: order.index(each.column)))
            return CandidateTerm("surface", ordered) if len(ordered) > 1 else _curve(ordered[0])

        used = [each for each in self.numbers if each.column in _columns(terms)]
        for chosen in (self.numbers, used):
            if len(chosen) > 2:
                joint = surface(chosen)
                within = [term for term in terms if term.columns <= joint.columns and term.kind != "season"]
                yield Move(tuple(within), (joint,))
                yield Move(tuple(term for term in within if not term.is_main_effect), (joint,))
        for term in (term for term in terms if term.kind == "surface"):
            for each in self._leading(terms):
                if each.kind == "number" and each.column not in term.columns:
                    gone = (term, *_main_effects_of({each.column}, terms))
                    yield Move(gone, (surface([*term.variables, each]),))
            if len(term.variables) > 12:
                continue
            apart = [each for each in term.variables if not _main_effects_of({each.column}, terms)]
            yield Move((term,), tuple(CandidateTerm("line", (each,)) for each in apart))
            yield Move((term,), tuple(_curve(each) for each in apart))
            for each in term.variables:
                smaller = surface([other for other in term.variables if other is not each])
                yield Move((term,), (smaller,))
                if each in apart:
                    yield Move((term,), (smaller, CandidateTerm("line", (each,))))
                    yield Move((term,), (smaller, _curve(each)))

    def _groups(self, terms: Sequence[CandidateTerm]) -> Iterator[Move]:
        for group in (term.group for term in terms if term.kind == "level" and term.group is not None):
            for x in (each for each in self._leading(terms) if each.kind == "number" and _varies_within(each, group)):
                slope = CandidateTerm("own slope", (x,), group)
                yield Move(add=(slope,) if _has_mean_effect(x, terms) else (CandidateTerm("line", (x,)), slope))
                if _can_curve(x) and x.column in _columns(terms):
                    yield _adding(CandidateTerm("own curve", (x,), group), terms)

    def _seasons(self, model: ScreenedModel) -> Iterator[Move]:
        """A curve may have absorbed a season. So its share is searched too, and it is fitted again after the season."""
        linear = model.linear
        for each in (each for each in self.numbers if each.is_time):
            trend = tuple(term for term in _main_effects_of({each.column}, model.terms) if term.kind == "curve")
            searched = [linear.residuals[:, 0]]
            if trend:
                searched.append(linear.without(trend).residuals[:, 0])
            for period in (period for residuals in searched for period in seasons.periods(each, residuals)):
                season = CandidateTerm("season", (each,), period=period)
                known = [term for term in model.terms if term.kind == "season" and term.variables == (each,)]
                like = tuple(term for term in known if abs(math.log(period / term.period)) < 0.1)
                if period in [term.period for term in like]:
                    continue
                yield Move((*like, *trend), (season, *trend))
                if trend:
                    line = CandidateTerm("line", trend[0].variables)
                    yield Move((*like, *trend), (season,) if line in model.terms else (season, line))


def main_effect(variable: Variable, curved: bool = False) -> CandidateTerm:
    """The simplest term that holds an input, or with `curved` a curve if it can have one."""
    if variable.kind == "group":
        return CandidateTerm("level", group=variable)
    return _curve(variable) if curved else CandidateTerm("line", (variable,))


def _cost_of_subset(inputs: int, chosen: int) -> float:
    """The term on all inputs has as much weight as all those on fewer, and each smaller size has an equal share."""
    return 0.0 if chosen >= inputs else math.log((inputs - 1) * math.comb(inputs, chosen))


def _cost_of_form(term: CandidateTerm) -> float:
    cost = 1.5 * term.rough + 1.5 * len(term.stretch) + 0.5 * any(each.function for each in term.variables)
    if term.kind == "season":
        cost += math.log(4 * seasons.frequencies(term.variables[0]))
    return cost


def has_independent_coefficients(terms: Sequence[CandidateTerm]) -> bool:
    """A formula refuses collinear columns."""
    columns = [coefficient_columns(term) for term in terms if term.has_coefficients]
    if not columns:
        return True
    X = np.hstack(columns)
    return X.shape[1] < len(X) - 1 and np.linalg.matrix_rank(X - X.mean(axis=0), rtol=1e-6) == X.shape[1]


def _has_a_cheap_representation(terms: Sequence[CandidateTerm]) -> bool:
    """Each surface multiplies a basis. A rough term has no small one, and needs a solver that serves it alone."""
    smooths = [term for term in terms if term.kind in ("curve", "surface", "season", "own curve")]
    has_rough = any(term.rough and term.kind != "season" for term in smooths)
    joint = sum(term.kind in ("surface", "own curve") for term in smooths)
    return joint <= 1 and not (has_rough and len(smooths) > 1)


def _columns(terms: Sequence[CandidateTerm]) -> set[str]:
    return set().union(*(term.columns for term in terms))


@functools.lru_cache(maxsize=4096)
def _is_coarser(a: Variable, b: Variable) -> bool:
    """Whether a is only b in larger steps, as a year is of a date. The two then have no joint effect."""
    return a.kind == b.kind == "number" and 5 * a.distinct < b.distinct and abs(np.mean(a.standard * b.standard)) > 0.99


def _can_curve(variable: Variable) -> bool:
    return variable.kind == "number" and variable.distinct >= LEAST_FOR_A_CURVE


def _curve(variable: Variable) -> CandidateTerm:
    """A curve, or a line where there are too few values for one."""
    return CandidateTerm("curve" if _can_curve(variable) else "line", (variable,))


def _main_effects_of(columns: set[str], terms: Sequence[CandidateTerm]) -> tuple[CandidateTerm, ...]:
    return tuple(term for term in terms if term.is_main_effect and term.columns <= columns)


def _margins(term: CandidateTerm) -> list[CandidateTerm]:
    if term.kind == "product":
        return [CandidateTerm("line", (each,)) for each in term.variables]
    if term.kind == "level" or term.group is None or term.group.kind != "group":
        return []
    level = CandidateTerm("level", group=term.group)
    return [level, replace(term, kind="own slope")] if term.kind == "own curve" else [level]


def _all_margins(terms: Sequence[CandidateTerm]) -> list[CandidateTerm]:
    return [margin for term in terms for margin in _margins(term)]


def _adding(term: CandidateTerm, terms: Sequence[CandidateTerm]) -> Move:
    return Move(add=(*(margin for margin in _margins(term) if margin not in terms), term))


def _has_mean_effect(variable: Variable, terms: Sequence[CandidateTerm]) -> bool:
    return any(term.group is None and variable.column in term.columns for term in terms)


def _varies_within(variable: Variable, group: Variable) -> bool:
    return len(np.unique(np.column_stack([variable.values, group.values]), axis=0)) >= 1.5 * group.distinct
