"""What a formula says, before it meets any data."""

from __future__ import annotations

from dataclasses import dataclass, field

from bayesgp.formulas.syntax import Place

Value = bool | float | str | tuple[float, ...]


@dataclass(frozen=True)
class Variable:
    """A column, or its "log" or "sqrt", or the column taken as a category by "factor"."""

    column: str
    function: str
    name: str = field(compare=False)  # as written
    place: Place = field(compare=False)


@dataclass(frozen=True, eq=False)
class Interaction:
    """The product of one or more variables. Their order does not count."""

    variables: tuple[Variable, ...]
    place: Place

    @property
    def name(self) -> str:
        return ":".join(variable.name for variable in self.variables)

    @property
    def key(self) -> tuple[tuple[str, str], ...]:
        return tuple(sorted((variable.column, variable.function) for variable in self.variables))


@dataclass(frozen=True)
class Smooth:
    """`gp`, `periodic`, `s`, `ti` or `ar1`; with `groups`, one curve for each of their levels."""

    function: str
    variables: tuple[Variable, ...]
    options: dict[str, Value]
    by: Variable | None
    name: str
    written: str  # with its options, for a name that another term has taken
    place: Place
    groups: tuple[Variable, ...] = ()


@dataclass(frozen=True)
class GroupEffects:
    """`(1 + x | g)`: coefficients that differ between the levels of `groups`."""

    intercept: bool
    slopes: tuple[Interaction, ...]
    groups: tuple[Variable, ...]
    correlated: bool
    name: str
    place: Place


@dataclass(frozen=True)
class Autoregression:
    """`car(region)`."""

    variable: Variable
    name: str
    place: Place


@dataclass(frozen=True)
class Known:
    """`offset(x)`."""

    variable: Variable
    name: str
    place: Place


Part = Interaction | Smooth | GroupEffects | Autoregression | Known


@dataclass(frozen=True)
class Predictor:
    """The right side of a formula."""

    intercept: bool
    parts: tuple[Part, ...]
    place: Place


def numbers_in(part: Part) -> tuple[Variable, ...]:
    """The variables of a part that enter by their values, if their columns hold numbers."""
    match part:
        case Interaction():
            return part.variables
        case Smooth():
            return part.variables if part.by is None else (*part.variables, part.by)
        case GroupEffects():
            return tuple(variable for slope in part.slopes for variable in slope.variables)
        case Known():
            return (part.variable,)
    return ()


def groups_in(part: Part) -> tuple[Variable, ...]:
    """The variables of a part that say which rows belong together."""
    if isinstance(part, Smooth | GroupEffects):
        return part.groups
    return (part.variable,) if isinstance(part, Autoregression) else ()
