"""The terms that the search can add: each in words, and in a formula."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from bayesgp.formulas.calls import PERIODS
from bayesgp.reporting.selection.variables import Variable

Kind = Literal[
    "line", "product", "lines", "trend", "curve", "surface", "joint", "season", "series",
    "level", "own slope", "own curve",
]  # fmt: skip
ORDER = get_args(Kind)
CALENDAR = {PERIODS[name]: name for name in ("year", "week", "day")}  # by their lengths in days


@dataclass(frozen=True)
class CandidateTerm:
    """One summand of t. A line of a category is a coefficient for each level.

    The screen does not know four kinds, which only finalists hold: "lines" that are shrunk together, one "joint" GP on
    numbers and categories, a "trend" that continues, and an autoregressive "series".
    """

    kind: Kind
    variables: tuple[Variable, ...] = ()
    group: Variable | None = None
    period: float = 0.0
    rough: bool = False  # Matérn 3/2 in place of RBF; for a season, that it drifts
    stretch: tuple[float, ...] = ()  # of a GP's length-scale along each variable, if they differ

    @property
    def columns(self) -> set[str]:
        return {each.column for each in (*self.variables, self.group) if each is not None}

    @property
    def is_main_effect(self) -> bool:
        return self.kind in ("line", "curve")

    @property
    def has_coefficients(self) -> bool:
        return self.kind in ("line", "product")

    @property
    def words(self) -> str:
        names = [each.words for each in self.variables]
        inputs = " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
        if len(names) > 6:
            inputs = f"{len(names)} inputs"
        group = "" if self.group is None else self.group.column
        rough = "rough " if self.rough else ""
        match self.kind:
            case "line":
                return f"a straight line in {inputs}" if self.variables[0].kind == "number" else f"levels of {inputs}"
            case "product":
                return f"an interaction of {inputs}"
            case "curve":
                return f"a {rough}curve in {inputs}"
            case "lines":
                return f"shrunken straight lines in {inputs}"
            case "trend":
                return f"a trend in {inputs} that continues"
            case "series":
                return f"a series that wanders along {inputs}"
            case "joint" if len(names) == 1:
                return (
                    f"a somewhat rough curve in {inputs}"
                    if self.variables[0].kind == "number"
                    else f"levels of {inputs}"
                )
            case "surface" | "joint":
                rough = rough or "smooth " * (self.kind == "surface")
                return f"a {rough}joint effect of {inputs}" + (", each at its own scale" if self.stretch else "")
            case "season":
                period = period_in_words(self.period, self.variables[0].is_date)
                return f"a {'drifting ' if self.rough else ''}season in {inputs} whose period is {period}"
            case "level":
                return f"a level for each {group}"
            case "own slope":
                return f"a slope in {inputs} for each {group}"
        return f"a curve in {inputs} for each {group}"


def period_in_words(period: float, is_date: bool) -> str:
    """Such as "a year", "29.5 days" or "12"."""
    if not is_date:
        return f"{period:.10g}"
    return f"a {CALENDAR[period]}" if period in CALENDAR else f"{period:.10g} days"


def right_side(terms: Iterable[CandidateTerm]) -> str:
    """The terms as a formula has them."""
    ordered = sorted(terms, key=lambda term: ORDER.index(term.kind))
    parts: list[str] = []
    for term in ordered:
        if term.kind == "level":
            slopes = [each.variables[0].text for each in ordered if each.group is term.group and _is_correlated(each)]
            parts.append(f"({' + '.join(['1', *slopes])} | {_group(term)})")
        elif not _is_correlated(term):
            seasons = [each for each in ordered if each.kind == "season" and each.variables == term.variables]
            parts.append(_text(term, needs_name=len(seasons) > 1))
    return " + ".join(parts) or "1"


def _group(term: CandidateTerm) -> str:
    assert term.group is not None
    return term.group.text


def _is_correlated(term: CandidateTerm) -> bool:
    """Whether a slope joins its group's intercept. That is where the input is 0, which must then be near the data."""
    if term.kind != "own slope":
        return False
    values = term.variables[0].values
    return bool(abs(values.mean()) < 4 * np.std(values))


def _text(term: CandidateTerm, needs_name: bool) -> str:
    inputs = ", ".join(each.text for each in term.variables)
    if term.has_coefficients:
        return ":".join(each.text for each in term.variables)
    if term.kind == "season":
        named = {days: repr(name) for days, name in CALENDAR.items()} if term.variables[0].is_date else {}
        options = [f"period={named.get(term.period, f'{term.period:.10g}')}"]
        if term.rough:
            options.append("decay=True")
        if needs_name:
            options.append(f"name='season {term.period:.10g}'")
        return f"periodic({inputs}, {', '.join(options)})"
    if term.kind in ("trend", "series"):
        return f"{'s' if term.kind == 'trend' else 'ar1'}({inputs})"
    if term.kind == "lines":
        return f"gp({inputs}, kernel='linear', name='lines')"
    if term.kind == "joint" and len(term.variables) == 1:
        return f"gp({inputs}, kernel='matern52')"
    if term.kind == "joint":
        return f"gp({inputs}, kernel='matern52', {'scale=' + repr('ard') + ', ' if term.stretch else ''}name='joint')"
    if term.kind == "own slope":
        return f"(gp({inputs}, kernel='linear', name='slope {_plain(inputs)}') | {_group(term)})"
    if term.kind == "own curve":
        return f"(gp({inputs}) | {_group(term)})"
    options = []
    if term.rough:
        options.append("kernel='matern32'")
    if term.stretch:
        options.append("scale='ard'")
    if len(term.variables) > 4:
        options.append(f"name='joint {_plain(term.variables[0].text)} to {_plain(term.variables[-1].text)}'")
    return f"gp({', '.join([inputs, *options])})"


def _plain(text: str) -> str:
    return "".join(character for character in text if character.isalnum() or character in "_. ")
